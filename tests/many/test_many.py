"""fit_groups and fit_rolling, against `fit` on the same rows and against exact arithmetic."""

import datetime
import enum
import pickle
import pickletools
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import gramfit
from gramfit import AccuracyWarning, RankWarning, fit_groups, fit_rolling
from gramfit.api import many
from support.hard import Problem, draw, with_warnings
from support.problems import easy, exact_fit


def quietly(call, *args, **options):
    return with_warnings(call, *args, **options)[0]


def assert_same(fits, i, X, y, rows, weights=None, **options):
    """Fit i is that of `fit` on these rows."""
    weights = None if weights is None else weights[rows]
    fit = quietly(gramfit.fit, X[rows], y[rows], weights=weights, **options)
    assert (fits.n_rows[i], fits.rank[i]) == (fit.n_rows, fit.rank)
    np.testing.assert_allclose(fits.params[i], fit.params, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(fits.r2[i], fit.r2, rtol=1e-6, atol=1e-12)
    if not options.get("alpha"):
        np.testing.assert_allclose(fits.stderr[i], fit.stderr, rtol=1e-6, atol=1e-12)
    return fit


def assert_exact(coef, X, y):
    problem = Problem(X, y, None, True, 0.0, "")
    assert problem.error(coef, problem.exact().coef) < 1e-9


@pytest.fixture
def no_ladder(monkeypatch):
    monkeypatch.setattr(many, "fit_source", lambda *_: pytest.fail("a fit went to the ladder"))


OPTIONS = [{}, {"intercept": False}, {"alpha": 3.0}, {"alpha": 3.0, "intercept": False}]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_groups_of_any_size_equal_fit(backend, rng, no_ladder, options):
    labels = rng.permutation(np.repeat(np.arange(11), [1, 2, 3, 4, 5, 9, 33, 256, 257, 1400, 30]))
    X, y = easy(rng, len(labels), 3)
    y, weights = np.column_stack([y, rng.standard_normal(len(y))]), rng.uniform(0.1, 5, len(y))
    weights[(labels > 5) & (rng.random(len(y)) < 0.3)] = 0
    X[weights == 0] = np.nan
    fits = quietly(fit_groups, X, y, labels, weights=weights, **options)
    assert fits.labels.tolist() == list(range(11))
    assert fits.coef.shape == (11, 3, 2)
    for i in range(11):
        fit = assert_same(fits, i, X, y, labels == i, weights, **options)
        np.testing.assert_allclose(fits.intercept[i], fit.intercept, rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(fits[i].predict(np.eye(3)), fit.predict(np.eye(3)), atol=1e-8)
        assert fits[i].dependent == fit.dependent


@pytest.mark.parametrize("options", OPTIONS[:3], ids=str)
@pytest.mark.parametrize("window", [1, 7, 40, 301, 530, None])
@pytest.mark.sweep
def test_windows_equal_fit(either_backend, rng, no_ladder, window, options):
    X, y = easy(rng, 900, 2)
    weights = rng.integers(0, 4, 900).astype(float)
    weights[[0, 1, 2]] = 1
    wanted = {"weights": weights, "stderr": "alpha" not in options, **options}
    fits = quietly(fit_rolling, X, y, window, min_rows=1, **wanted)
    for i in [0, 1, 2, 39, 40, 149, 150, 299, 300, 301, 450, 527, 528, 529, 530, 704, 899]:
        rows = slice(max(i + 1 - (window or 900), 0), i + 1)
        if weights[rows].any():
            assert_same(fits, i, X, y, rows, weights, **options)
        else:
            assert np.isnan(fits.params[i]).all()
            assert fits.n_rows[i] == fits.rank[i] == 0


@pytest.mark.parametrize("window", [9, 270, None])
def test_every_window_within_groups_has_its_own_rows(backend, rng, window):
    labels = rng.choice(["a", "b", "c", "d"], 1100, p=[0.6, 0.3, 0.095, 0.005])
    x, y = rng.standard_normal((2, 1100))
    fits = fit_rolling(x, y, window, min_rows=3, groups=labels)
    for i in range(1100):
        rows = np.flatnonzero(labels[: i + 1] == labels[i])[-(window or 1100) :]
        own = x[rows] - x[rows].mean()
        slope = own @ y[rows] / (own @ own) if len(rows) >= 3 else np.nan
        assert fits.n_rows[i] == len(rows)
        assert fits.coef[i, 0] == pytest.approx(slope, rel=1e-9, nan_ok=True)


def test_hard_groups_keep_the_promise_or_warn(either_backend, seeds):
    silent = 0
    for seed in seeds(60):
        problem = draw(seed, n=(60, 24, 5)[seed % 3])
        X, y, labels = problem.X, problem.y, np.zeros(len(problem.y))
        fits, warned = with_warnings(fit_groups, X, y, labels, **problem.options)
        if AccuracyWarning in warned:  # `fit` may refuse such rows
            continue
        if (fit := quietly(gramfit.fit, X, y, **problem.options)).digits < 9:
            continue
        silent, exact = silent + 1, problem.exact()
        assert problem.error(fits.coef[0], exact.coef) < 1e-9, problem.traits
        weights = 1 if problem.weights is None else problem.weights
        slack = 1e-6 * exact.rss + 1e-33 * np.sum(weights * y**2)
        assert abs(fits[0].rss - exact.rss) <= slack, problem.traits
        if not problem.alpha:
            assert (fits.rank[0], fits[0].dependent) == (fit.rank, fit.dependent), problem.traits
            assert (RankWarning in warned) == (fit.rank < X.shape[1]), problem.traits
    assert silent > 0.75 * len(seeds(60))


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"alpha": 1e-12}], ids=str)
@pytest.mark.parametrize("noise", [0, 1e-14, 1e-12])
def test_nearly_exact_fits_have_their_rss(backend, rng, no_ladder, noise, options):
    X, weights = rng.standard_normal((900, 2)), rng.uniform(1, 3, 900)
    y = X @ [0.7, -1.3] + np.where(np.arange(900) < 500, 1, noise) * rng.standard_normal(900)
    options = options | {"weights": weights}
    groups = fit_groups(X, y, np.arange(900) // 300, **options)
    windows = fit_rolling(X, y, 300, stderr="alpha" not in options, **options)
    options["weights"] = weights[600:]
    exact = exact_fit(X[600:], y[600:], **options)
    assert groups[2].rss == pytest.approx(exact.rss, rel=1e-6, abs=0)
    if "alpha" not in options:
        fit = gramfit.fit(X[600:], y[600:], **options)
        stderr = fit.stderr * np.sqrt(exact.rss / fit.rss)
        np.testing.assert_allclose([groups.stderr[2], windows.stderr[-1]], [stderr] * 2, rtol=1e-6)


def test_an_exact_plane_leaves_no_residual(backend, rng, no_ladder):
    X = rng.integers(-999, 999, (60, 3))
    fits = fit_rolling(X, X @ [3, -1, 7] + 11, 9, stderr=True)
    assert (fits.stderr[8:, 1:] < 1e-19).all()


# An entry of a null vector looks like rounding when scaled, and yet moves the least norm.
SMALL_ENTRIES = [
    [[-3.2, -1.6, 0, 0], [0, 0.8, 1.6, 0], [1e15, 0.8, -6.4, -2457.6]],
    [[0, -2.4e-5, 0, 6.1e-6], [-3.2, 4.8e-5, 4.8e-5, 1e11], [0, 7.2e-5, -4.8e-5, -1.8e-5]],
]


@pytest.mark.parametrize("X", SMALL_ENTRIES)
def test_small_entries_of_null_vectors_count(backend, no_ladder, X):
    X, y = np.array(X), np.array([-0.1, -0.1, 0.6])
    assert_exact(quietly(fit_rolling, X, y, 3).coef[2], X, y)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_few_rows_in_unequal_units_meet_their_bounds(either_backend, monkeypatch, n, intercept):
    monkeypatch.setattr(many, "hardest", lambda *_: np.empty(0, int))
    rng, count = np.random.default_rng(n), 60
    X = rng.integers(-4, 5, (count, n, 4)) / 10 * 2.0 ** rng.integers(-20, 20, (count, 1, 4))
    X[::2, 0, 1] = 10.0 ** rng.integers(4, 16, count // 2)
    y, weights = rng.standard_normal((count, n)), 10 ** rng.uniform(-2, 2, (count, n))
    options = {"weights": weights.ravel(), "intercept": intercept}
    fits = quietly(fit_groups, np.vstack(X), y.ravel(), np.arange(count * n) // n, **options)
    sure = [i for i in range(count) if fits.rank[i] == n - intercept and fits[i].digits >= 9]
    assert len(sure) > 50
    for i in sure:
        problem = Problem(X[i], y[i], weights[i], intercept, 0.0, "")
        assert problem.error(fits.coef[i], problem.exact().coef) < 1e-9, i


@pytest.mark.parametrize("window", [20, 300])
@pytest.mark.parametrize("huge", [1e8, 1e15, 1e200])
def test_a_huge_value_leaves_no_trace(backend, rng, huge, window):
    X, y = easy(rng, 2 * window + 30, 3)
    clean = fit_rolling(X, y, window, stderr=True)
    X[5, 1], y[6] = huge, -huge
    fits, warned = with_warnings(fit_rolling, X, y, window, stderr=True)
    # Not to the bit: windows next to a hard one are solved again with it, in double-double.
    np.testing.assert_allclose(fits.params[window + 6 :], clean.params[window + 6 :], rtol=1e-11)
    np.testing.assert_allclose(fits.stderr[window + 6 :], clean.stderr[window + 6 :], rtol=1e-11)
    assert_exact(fits.coef[window + 6], X[7 : window + 7], y[7 : window + 7])
    if huge < 1e100:
        assert_exact(fits.coef[window], X[1 : window + 1], y[1 : window + 1])
    else:
        assert np.isnan(fits.params[window]).all()
        assert "too large" in warned[AccuracyWarning]


def test_timestamps_and_their_squares(backend, rng, no_ladder):
    time = 1.7e9 + np.cumsum(rng.uniform(0, 60, 400))
    X = np.column_stack([time, time**2, rng.standard_normal(400)])
    y = np.sin(time / 900) + X[:, 2]
    fits = fit_rolling(X, y, 50)
    for i in (49, 50, 99, 100, 399):
        assert_exact(fits.coef[i], X[i - 49 : i + 1], y[i - 49 : i + 1])


def test_a_column_that_is_constant_for_a_while(backend, rng, no_ladder):
    X, y = easy(rng, 120, 3)
    X[30:70, 1], X[80:110], y[80:110] = 0.1, X[80], y[80]
    with pytest.warns(
        RankWarning, match=r"of 120 windows \(the first is that of row 39\)"
    ) as caught:
        fits = fit_rolling(X, y, 10, stderr=True)
    assert len(caught) == 1
    assert (fits.coef[39:70, 1] == 0).all()
    assert (fits.rank[89:110] == 0).all()
    assert (fits.intercept[89:110] == y[80]).all()
    assert np.isnan(fits.r2[89:110]).all()
    for i in (38, 39, 69, 70, 86, 87, 88, 89, 110, 111, 119):
        assert_same(fits, i, X, y, slice(i - 9, i + 1))


def test_a_stale_price_beside_a_column_of_ones_is_not_doubted(backend, rng, no_ladder):
    time = 1.7e9 + np.cumsum(rng.integers(1, 60, 200))
    X, y = np.column_stack([np.ones(200), time]), np.repeat([100.01, 100.02], 100)
    fits = fit_rolling(X, y, 20, intercept=False)
    for flat in (slice(19, 100), slice(119, 200)):
        np.testing.assert_allclose(fits.coef[flat, 0], y[flat], rtol=1e-15)
        assert (np.abs(fits.coef[flat, 1]) * 1.7e9 < 1e-15 * y[flat]).all()


def test_ones_and_timestamps_beside_other_columns_are_not_doubted(backend, rng, no_ladder):
    time = 1.7e9 + np.cumsum(rng.integers(1, 60, 100))
    X = np.column_stack([np.ones(100), time, rng.standard_normal((100, 3))])
    y = np.round(100 + 0.01 * np.cumsum(rng.standard_normal(100)), 2)
    fits = fit_rolling(X, y, 20, intercept=False)
    for i in (19, 50, 99):
        assert_exact(fits.coef[i, 1:], X[i - 19 : i + 1, 1:], y[i - 19 : i + 1])


def dependent(rng, kind, n):
    X = rng.integers(-1000, 1000, (n, 4)).astype(float)
    if kind == "repeat":
        X[:, 2] = X[:, 0]
    elif kind == "levels":
        X[:, 1] = np.arange(n) % 2
        X[:, 2] = 1 - X[:, 1]
    elif kind == "rounded sum":
        X = rng.standard_normal((n, 4))
        X[:, 0] = X[:, 1] + X[:, 3]
    elif kind == "units":
        X *= [2.0**30, 1, 2.0**-10, 1]
        X[:, 3] = 2 * X[:, 1]
    return X, X @ (1 / X.std(axis=0)) + (kind != "exact") * rng.standard_normal(n)


@pytest.mark.parametrize("kind", ["repeat", "levels", "rounded sum", "units", "exact"])
def test_common_trouble_stays_off_the_ladder(either_backend, rng, no_ladder, kind):
    X, y = dependent(rng, kind, 900)
    fits = quietly(fit_rolling, X, y, 30, stderr=True)
    assert (fits.rank[29:] == 3 + (kind == "exact")).all()
    fits_of_few = quietly(fit_groups, X, y, np.arange(900) // 3)
    assert (fits_of_few.rank == 2).all()
    assert np.isnan(fits_of_few.stderr).all()
    for i in (29, 500):
        assert_same(fits, i, X, y, slice(i - 29, i + 1))
        if kind != "rounded sum":
            assert_exact(fits_of_few.coef[i // 3], X[i // 3 * 3 :][:3], y[i // 3 * 3 :][:3])


def nearly_dependent(rng, n):
    a, gap = rng.standard_normal((2, n))
    return np.column_stack([a, a + 3e-11 * gap]), gap + rng.standard_normal(n)


def test_what_double_double_cannot_vouch_for_goes_to_the_ladder(either_backend, rng):
    (X, y), labels = nearly_dependent(rng, 60), np.arange(60) % 3
    X[labels == 1], X[labels == 2, 0] = rng.standard_normal((20, 2)), 1e-60 * X[labels == 2, 0] ** 2
    fits = quietly(fit_groups, X, y, labels)
    assert [fits[i].solver for i in range(2)] == ["cholesky-qr", "cholesky"]
    windows = quietly(fit_rolling, X, y, 15, groups=labels)
    for i in range(3):
        assert_exact(fits.coef[i], X[i::3], y[i::3])
        assert_exact(windows.coef[57 + i], X[i::3][5:], y[i::3][5:])


def test_the_ladder_takes_no_warning_of_another_thread(monkeypatch):
    def beside_another_fit(*arguments):
        with ThreadPoolExecutor() as pool:
            pool.submit(gramfit.fit, np.ones((3, 1)), X3).result()
        return fit_source(*arguments)

    fit_source = many.fit_source
    monkeypatch.setattr(many, "fit_source", beside_another_fit)
    with pytest.warns(RankWarning):
        assert fit_groups(1e-60 * X3, X3**2, np.zeros(3)).coef[0, 0] == pytest.approx(2e60)


def test_means_that_hide_a_difference_are_doubted(backend, rng):
    X = 1e14 + rng.integers(0, 30, (40, 2))
    warned = with_warnings(fit_groups, X, X[:, 0] - X[:, 1], np.zeros(40), intercept=False)[1]
    assert AccuracyWarning in warned


def test_past_the_ladders_budget_fits_warn(either_backend, rng, monkeypatch):
    monkeypatch.setattr(many, "hardest", lambda *_: np.empty(0, int))
    X, y = nearly_dependent(rng, 40)
    with pytest.warns(AccuracyWarning, match=r"Trust about [5-8] digits of 11 of 40 windows"):
        fits = fit_rolling(X, y, 30)
    np.testing.assert_allclose(fits.coef[-1], exact_fit(X[10:], y[10:]).coef, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_a_group_out_of_range_spoils_no_other(backend, rng, scale):
    (X, y), labels = easy(rng, 40, 2), np.arange(40) % 2
    X[labels == 0, 1] = np.tile([scale, -scale], 10)
    with pytest.warns(AccuracyWarning, match=r"1 of 2 groups \(the first is 0\) are NaN"):
        fits = fit_groups(X, y, labels)
    assert np.isnan(fits.params[0]).all()
    assert_same(fits, 1, X, y, labels == 1)
    with pytest.raises(ValueError, match="Group 0 has no fit"):
        fits[0]


@pytest.mark.parametrize("kind", ["plain", "repeat", "levels"])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_groups_fit_has_every_statistic(either_backend, rng, kind, intercept):
    (X, y), labels = dependent(rng, kind, 90), np.arange(90) % 3
    X[7, 3], weights = np.nan, rng.uniform(1, 2, 90)
    options = {"missing": "drop", "intercept": intercept}
    ours = quietly(fit_groups, X, y, labels, weights=weights, **options)[1]
    fit = quietly(gramfit.fit, X[1::3], y[1::3], weights=weights[1::3], **options)
    assert (ours.n_dropped, ours.dependent, ours.terms) == (1, fit.dependent, fit.terms)
    for name in ("params", "cov", "pvalues", "loglik", "bic", "f_statistic", "mse", "r2_adjusted"):
        np.testing.assert_allclose(getattr(ours, name), getattr(fit, name), rtol=1e-6, err_msg=name)
    np.testing.assert_allclose(*(each.predict_interval(X[:5], weights=2) for each in (ours, fit)))
    assert ours.digits >= 9
    assert "x3" in ours.summary()


class Colour(enum.Enum):
    RED, BLUE, GREEN = 1, 2, 3


DAYS = [datetime.date(2024, 1, day) for day in (9, 10, 11)]
LABELS = {
    "text": (["a", "b", "é"], list),
    "large integers": ([-(2**63), 2**63 - 2, 2**63 - 1], np.array),
    "floats": ([-1.5, 0.0, 1e300], np.array),
    "mixed": ([2, 10.5, "1"], list),
    "tuples": ([(1, "a"), (1, "b"), (2, "a")], list),
    "enums": ([Colour.BLUE, Colour.GREEN, Colour.RED], list),
    "dates": (DAYS, pl.Series),
    "times": ([pd.Timestamp(day) + pd.Timedelta(1, "ns") for day in DAYS], pd.Series),
    "zoned times": ([pd.Timestamp(day, tz="Asia/Tokyo") for day in DAYS], pd.Series),
    "categories": (["a", "b", "c"], lambda v: pd.Categorical(v, ["c", "unused", "b", "a"])),
    "Arrow text": (["a", "b", "c"], pa.array),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type(either_backend, rng, kind):
    (levels, make), codes = LABELS[kind], np.array([2, 0, 1] * 10)
    X, y = easy(rng, 30, 2)
    fits = fit_groups(X, y, make([levels[code] for code in codes]))
    assert len(fits) == len(fits.to_frame()) == 3
    assert "unused" not in fits
    for i, (label, shown) in enumerate(zip(levels, fits, strict=True)):
        fit = assert_same(fits, i, X, y, codes == i)
        np.testing.assert_allclose([fits[label].coef, fits[shown].coef], [fit.coef] * 2)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_labels_in_several_columns(either_backend, rng, library):
    town, year = rng.choice(["west", "east"], 200), rng.choice([2021, 10**12, 1999], 200)
    year[town == "west"] = 2021
    X, y = easy(rng, 200, 2)
    fits = fit_groups(
        library({"rank": X[:, 0], "b": X[:, 1]}), y, library({"town": town, "b": year})
    )
    assert list(fits) == [("east", 1999), ("east", 2021), ("east", 10**12), ("west", 2021)]
    fit = assert_same(fits, 1, X, y, (town == "east") & (year == 2021))
    np.testing.assert_allclose(fits["east", 2021].coef, fit.coef)
    for absent in [("west", 1999), "east", ("east", 2021, 0), [[]]]:
        with pytest.raises(KeyError):
            fits[absent]
    frame = fits.to_frame("polars")
    assert frame.columns[:5] == ["town", "b", "intercept", "rank", "b_"]
    assert frame.row(1)[:3] == ("east", 2021, fits.intercept[1])
    assert frame["stderr_b"].to_list() == fits.stderr[:, 2].tolist()


def test_missing_values_and_labels(either_backend, rng):
    (X, y), labels = easy(rng, 60, 2), np.arange(60) % 3 + 0.0
    X[10, 1], y[labels == 2] = np.nan, np.nan
    for call in (lambda: fit_groups(X, y, labels), lambda: fit_rolling(X, y, 1000)):
        with pytest.raises(ValueError, match=r'y has NaN at row 2.*missing="drop"'):
            call()
    labels[4] = np.nan
    with pytest.raises(ValueError, match="groups has no label at row 4"):
        fit_groups(X[:5, 0], X[:5, 1], labels[:5])
    with pytest.warns(RankWarning, match=r"1 of 3 groups \(the first is 2.0\) have no rows left"):
        fits = fit_groups(X, y, labels, missing="drop")
    assert fits.n_rows.tolist() == [20, 18, 0]
    assert np.isnan(fits.params[2]).all()
    assert_same(fits, 1, X, y, labels == 1, missing="drop")
    fits = fit_rolling(X, y, 6, min_rows=5, groups=labels, missing="drop", stderr=True)
    assert np.isnan(fits.params[[4, 59]]).all()
    assert fits.n_rows[4] == 0
    assert_same(fits, 19, X, y, [1, 7, 10, 13, 16, 19], missing="drop")


def test_too_few_rows_for_a_window(backend, rng):
    X, y = easy(rng, 12, 2)
    for window in (13, 10**30):
        fits = fit_rolling(X, y, window)
        assert np.isnan(fits.params).all()
        assert fits.n_rows.tolist() == list(range(1, 13))
    assert np.isnan(fit_rolling(X, y, None).r2).tolist() == [True] * 2 + [False] * 10
    assert np.isnan(fit_rolling(X, y, 5).coef[:, 0]).tolist() == [True] * 4 + [False] * 8


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X.astype(np.int8),
        lambda X: X.astype(np.float32)[::-1].copy()[::-1],
        lambda X: pd.DataFrame(X).astype("Int64"),
        scipy.sparse.csr_array,
    ],
)
def test_any_table_of_numbers(either_backend, rng, monkeypatch, convert):
    monkeypatch.setattr("gramfit.sources.memory._COPIED_NUMBERS", 100)
    X, y = rng.integers(-99, 99, (150, 3)).astype(float), rng.standard_normal(150)
    labels = np.arange(150) // 40
    for call, which in ((fit_groups, labels), (fit_rolling, 20)):
        np.testing.assert_allclose(call(convert(X), y, which).params, call(X, y, which).params)


def test_rolling_frame_joins_on_the_index(rng):
    X, y = easy(rng, 20, 2)
    frame = pd.DataFrame(np.column_stack([X, y, -y]), rng.permutation(20), list("abuv"))
    fits = fit_rolling(frame[["a", "b"]], frame[["u", "v"]], 6)
    joined = frame.join(pickle.loads(pickle.dumps(fits)).to_frame())
    assert list(joined)[4:9] == ["u:intercept", "u:a", "u:b", "u:r2", "v:intercept"]
    np.testing.assert_array_equal(joined["v:b"], fits.coef[:, 1, 1])
    assert fits.labels is None
    assert not fits.params.flags.writeable
    with pytest.raises(ValueError, match="stderr=True"):
        _ = fits.stderr
    with pytest.raises(TypeError, match="no labels"):
        fits[7]


def test_rolling_frame_takes_the_index_of_any_argument():
    values = np.arange(1.0, 6)
    series = pd.Series(values, list("edcba"))
    plain = {"X": values, "y": values**2, "window": 3}
    for own in ({"X": {"a": series}}, {"weights": series}, {"groups": {"g": series * 0}}):
        assert list(fit_rolling(**plain | own).to_frame().index) == list("edcba")


def test_pickles_name_no_private_class(rng):
    X, y = nearly_dependent(rng, 40)
    X[::2] = rng.standard_normal((20, 2))
    fits = quietly(fit_groups, X, y, ["a", "b"] * 20)
    content = pickle.dumps(fits)
    words = {word for _, word, _ in pickletools.genops(content) if isinstance(word, str)}
    assert {word for word in words if "gramfit" in word} == {"gramfit.storage.pickles"}
    copy = pickle.loads(content)
    pd.testing.assert_frame_equal(copy.to_frame(), fits.to_frame())
    assert all(np.array_equal(copy[label].coef, fits[label].coef) for label in "ab")


def test_threads_change_no_bit(native, rng):
    X, y = easy(rng, 30_000, 3)
    X[9000:9500, 2], labels = X[9000:9500, 0], np.maximum(rng.integers(-500, 500, len(y)), 0)
    results = []
    for threads in (1, 3):
        with gramfit.config_context(n_threads=threads), warnings.catch_warnings():
            warnings.simplefilter("ignore", RankWarning)
            results.append([fit_groups(X, y, labels).params, fit_rolling(X, y, 300).params])
    for one, three in zip(*results, strict=True):
        np.testing.assert_array_equal(one, three)


X3, Y3 = np.arange(3.0), np.ones(3)
HUGE = np.broadcast_to(np.nan, (10**12, 5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_rolling(X3, Y3, 0), "window must be at least 1"),
        (lambda: fit_rolling(X3, Y3, 2.5), "window must be a whole number"),
        (lambda: fit_rolling(X3, Y3, 2, min_rows=3), "only 2 rows"),
        (lambda: fit_rolling(X3, Y3, 2, stderr=True, alpha=1), "stderr=True is not available"),
        (lambda: fit_rolling(X3, Y3, 2, weights=[1, -1, 1]), "negative value -1.0 at row 1"),
        (lambda: fit_rolling(X3[:0], Y3[:0], 2), "no rows"),
        (lambda: fit_rolling(HUGE, HUGE[:, 0], 9), "fits of 5 features need .* GB"),
        (lambda: fit_groups(np.ones((9, 10**5)), np.ones(9), range(9)), "features need .* GB"),
        (lambda: fit_groups(X3, [0, np.inf, 0], Y3), "y has inf at row 1"),
        (lambda: fit_groups(X3, Y3, [1, 2]), "one label for each of the 3 rows"),
        (lambda: fit_groups(X3, Y3, None), "label for each row"),
        (lambda: fit_groups(X3, Y3, [{}, {}, {}]), "groups must hold numbers, text"),
        (lambda: fit_groups(X3, Y3, [None] * 3, missing="drop"), "No rows are left|no rows"),
        (lambda: fit_groups(X3, Y3, Y3, alpha=1).stderr, "ridge penalty"),
        (lambda: fit_groups(X3, pd.Series(Y3), pd.Series(Y3)[::-1]), "different pandas indexes"),
        (
            lambda: fit_groups(X3, Y3, pd.Series(Y3), weights=pd.Series(Y3)[::-1]),
            "different pandas indexes",
        ),
        (lambda: fit_groups({"a": list("uvw")}, Y3, Y3), r"'a' holds text.*categorical"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_labels_of_mixed_types_are_text_where_a_column_has_one_type(rng):
    fits = fit_groups(*easy(rng, 20, 1), [1, "a"] * 10)
    assert set(fits.to_frame()["group"]) == {1, "a"}
    texts = list(map(str, fits.labels))
    assert fits.to_frame("polars")["group"].to_list() == texts
    assert fits.to_frame("pyarrow")["group"].to_pylist() == texts

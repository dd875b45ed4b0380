"""Rank is judged at the precision in which each column came."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gramfit
from support.hard import with_warnings

pytestmark = pytest.mark.usefixtures("either_backend")


def total_and_parts(rng, n, dtype=np.float32, mean=0.0):
    """The third column is the rounded sum of the first two. The fourth is unrelated."""
    a, b, other = (rng.standard_normal((3, n)) + np.array([[mean], [mean], [0]])).astype(dtype)
    y = 3.0 * a.astype(float) + other + rng.standard_normal(n)
    return np.column_stack([a, b, a + b, other]), y


def least_norm_of_the_exact_sum(X, y):
    X = X.astype(float)
    X[:, 2] = X[:, 0] + X[:, 1]
    return np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-9)[0]


def batches(X, y):
    return [(X[rows], y[rows]) for rows in (slice(1), slice(1, 20), slice(20, None))]


def from_moments(X, y):
    parts = [gramfit.Moments().update(*batch) for batch in batches(X, y)]
    return pickle.loads(pickle.dumps(sum(parts))).fit()


def frame(X):
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])


def with_an_exact_column(X, y):
    return gramfit.fit(frame(X).astype({"x0": float}), y)


DENSE = {
    "array": gramfit.fit,
    "last digit": lambda X, y: gramfit.fit(X, y, refine=True),
    "unrefined": lambda X, y: gramfit.fit(X, y, refine=False),
    "robust": lambda X, y: gramfit.fit(X, y, cov="HC1"),
    "dropping": lambda X, y: gramfit.fit(X, y, missing="drop"),
    "big-endian": lambda X, y: gramfit.fit(X.astype(X.dtype.newbyteorder()), y),
    "mixed frame": with_an_exact_column,
    "moments": from_moments,
    "batches": lambda X, y: gramfit.fit_batches(batches(X, y)),
    "iterator": lambda X, y: gramfit.fit_batches(iter(batches(X, y))),
    "one level absorbed": lambda X, y: gramfit.fit(X, y, absorb=np.zeros(len(y), int)),
}
SPARSE = {
    "csr": lambda X, y: gramfit.fit(scipy.sparse.csr_array(X), y),
    "coo": lambda X, y: gramfit.fit(scipy.sparse.coo_array(X), y),
}
ROUTES = DENSE | SPARSE
CASES = [(name, np.float32) for name in ROUTES] + [(name, np.float16) for name in DENSE]


@pytest.mark.parametrize(("route", "dtype"), CASES)
def test_a_rounded_sum_is_dependent(rng, route, dtype):
    for n, mean in [(60, 0), (9000, 0), (300, 1e4 if dtype == np.float32 else 10)]:
        X, y = total_and_parts(rng, n, dtype, mean)
        fit, warned = with_warnings(ROUTES[route], X, y)
        assert (fit.rank, fit.dependent) == (3, ("x0", "x1", "x2"))
        assert gramfit.RankWarning in warned
        one_pass = route in ("unrefined", "moments", "iterator")
        assert one_pass or gramfit.AccuracyWarning not in warned
        rounding = np.finfo(dtype).eps * (1 + mean)
        assert_allclose(fit.coef, least_norm_of_the_exact_sum(X, y), atol=4 * rounding)
        residuals = y - X.astype(float) @ fit.coef
        assert fit.rss == pytest.approx(n * residuals.var(), rel=1e-6)
        assert np.isfinite(fit.stderr[-1])


@pytest.mark.parametrize(("route", "dtype"), CASES)
def test_signal_above_the_rounding_stays(rng, route, dtype):
    for n in (60, 20_000):
        a, gap = rng.standard_normal((2, n))
        X = np.column_stack([a, a + 30 * np.finfo(dtype).eps * gap]).astype(dtype)
        fit, _ = with_warnings(ROUTES[route], X, gap + rng.standard_normal(n))
        assert fit.rank == 2


@pytest.mark.parametrize(("route", "dtype"), CASES)
def test_whole_numbers_are_exact(rng, route, dtype):
    top, flag = 2 / np.finfo(dtype).eps, np.arange(500) % 50 == 7
    count = top - rng.integers(2, 9, 500)
    X, y = np.column_stack([count, count + flag]).astype(dtype), flag + rng.standard_normal(500)
    assert_allclose(ROUTES[route](X, y).coef, gramfit.fit(X.astype(float), y).coef, rtol=1e-8)


def test_large_whole_numbers_were_rounded(rng):
    X, y = total_and_parts(rng, 200)
    with pytest.warns(gramfit.RankWarning, match="rank 3 of 4"):
        gramfit.fit(X * np.float32(2**60), y)


def test_the_same_numbers_in_float64_are_independent(rng):
    X, y = total_and_parts(rng, 200)
    assert gramfit.fit(X.astype(float), y).rank == 4


@pytest.mark.parametrize("n", [50, 9000])
def test_a_column_can_be_constant_but_for_rounding(rng, n):
    shares = rng.dirichlet(np.ones(5), n).astype(np.float32)
    x, y = rng.standard_normal((2, n)).astype(np.float32)
    with pytest.warns(gramfit.RankWarning, match="Columns 'x1' are"):
        fit = gramfit.fit(np.column_stack([x, shares.sum(axis=1)]), y)
    assert_allclose(fit.coef, [gramfit.fit(x, y).coef[0], 0], rtol=1e-9)
    with pytest.warns(gramfit.RankWarning, match="rank 0 of 1"):
        assert gramfit.fit(shares.sum(axis=1), y).coef[0] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("cov", ["classical", None])
def test_a_product_of_thin_matrices_has_their_rank(rng, dtype, cov):
    left, right = (rng.standard_normal(shape, np.float32) for shape in [(600, 40), (40, 100)])
    with pytest.warns(gramfit.RankWarning, match="rank 40 of 100"):
        fit = gramfit.fit((left @ right).astype(dtype), rng.standard_normal(600), cov=cov)
    assert np.abs(fit.coef).max() < 0.1


def test_fitted_rows_keep_their_intervals_when_saved(rng, tmp_path):
    X, y = total_and_parts(rng, 2000, mean=100)
    with pytest.warns(gramfit.RankWarning):
        gramfit.fit(X, y).save(tmp_path / "fit")
    fit = gramfit.load(tmp_path / "fit")
    assert np.isfinite(fit.predict_interval(X)).all()
    assert fit.stderr[0] == pytest.approx(gramfit.fit(X[:, [0, 1, 3]], y).stderr[0], rel=1e-4)
    X[0, 2] += 0.01
    assert np.isnan(with_warnings(fit.predict_interval, X[:1])[0]).any()


def test_effects_explain_a_feature_up_to_its_rounding(rng):
    firm, year = np.divmod(np.arange(600), 12)
    age = rng.uniform(0, 50, 50).astype(np.float32)[firm] + year.astype(np.float32) / 7
    x, y = rng.standard_normal((2, 600))
    absorb = {"firm": firm, "year": year}
    with pytest.warns(gramfit.RankWarning, match="'age'"):
        fit = gramfit.fit({"x": x, "age": age}, y, absorb=absorb)
    assert_allclose(fit.coef, [gramfit.fit(x, y, absorb=absorb).coef[0], 0], rtol=1e-8)


def test_moments_keep_the_precision_of_columns_as_levels_arrive(rng):
    X, y = total_and_parts(rng, 300, mean=1e4)
    table = pd.concat([pd.Series(np.arange(300) // 100, name="g"), frame(X)], axis=1)
    moments = gramfit.Moments()
    for rows in (slice(50), slice(50, None)):
        moments.update(table[rows], y[rows], categorical=["g"])
    with pytest.warns(gramfit.RankWarning):
        assert moments.fit().dependent == ("x0", "x1", "x2")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("solver", ["auto", "cg"])
@pytest.mark.parametrize(("n", "d"), [(300, 12), (40, 520)])
def test_wide_and_iterative_solvers_leave_the_rounding_unfitted(rng, dtype, solver, n, d):
    exact = rng.standard_normal((n, 6)) @ rng.standard_normal((6, d)) + 2
    X, y = exact.astype(dtype), exact[:, 0] + rng.standard_normal(n)
    fit, warned = with_warnings(gramfit.fit, X, y, solver=solver)
    assert (fit.rank, len(fit.dependent)) == (6 if solver == "auto" else None, d)
    assert (gramfit.AccuracyWarning in warned) == (solver == "cg")
    expected = np.linalg.lstsq(exact - exact.mean(axis=0), y - y.mean(), rcond=1e-9)[0]
    assert_allclose(fit.coef, expected, atol=10 * np.finfo(dtype).eps * np.abs(expected).max())
    assert fit.rss == pytest.approx(np.sum((y - fit.predict(X)) ** 2), rel=1e-6)


def test_wide_rows_keep_the_signal_of_whole_numbers(rng):
    X = (2**24 - rng.integers(0, 2, (20, 520))).astype(np.float32)
    with pytest.warns(gramfit.RankWarning, match="rank 19 of"):
        gramfit.fit(X, rng.standard_normal(20))


def test_conjugate_gradients_keep_the_signal_of_whole_numbers(rng):
    count, flag = 2**24 - rng.integers(2, 9, 200), rng.integers(0, 2, 200)
    X, y = np.column_stack([count, count + flag]), flag + rng.standard_normal(200)
    fit = gramfit.fit(X.astype(np.float32), y, solver="cg")
    assert_allclose(fit.coef, gramfit.fit(X, y).coef, rtol=1e-8)


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 0), (np.float32, 1e4), (np.float16, 3)])
@pytest.mark.parametrize("intercept", [True, False])
def test_groups_and_windows_agree_with_single_fits(rng, dtype, mean, intercept):
    X, y = total_and_parts(rng, 240, dtype, mean)
    X[160:, 2] += rng.standard_normal(80) * 40 * np.finfo(dtype).eps * (1 + mean)
    with pytest.warns(gramfit.RankWarning, match="2 of 3 groups"):
        groups = gramfit.fit_groups(X, y, np.arange(240) // 80, intercept=intercept)
    with pytest.warns(gramfit.RankWarning):
        windows = gramfit.fit_rolling(X, y, 80, intercept=intercept)
    assert list(groups.rank) == list(windows.rank[79::80]) == [3, 3, 4]
    assert_allclose(windows.params[79::80], groups.params, rtol=1e-7)
    alone, _ = with_warnings(gramfit.fit, X[:80], y[:80], intercept=intercept)
    rounding = 4 * np.finfo(dtype).eps * (1 + mean)
    assert_allclose(groups.coef[0], alone.coef, atol=rounding)
    assert_allclose(groups.stderr[0], alone.stderr, rtol=rounding + 1e-6)
    assert_allclose(groups[0].stderr, groups.stderr[0], rtol=1e-6)
    assert groups[0].rss == pytest.approx(np.sum((y - groups[0].predict(X))[:80] ** 2), rel=1e-6)


def test_groups_keep_the_signal_of_whole_numbers(rng):
    count, flag = 2**24 - rng.integers(2, 9, 200), rng.integers(0, 2, 200)
    X, y, labels = np.c_[count, count + flag], rng.standard_normal(200), np.arange(200) % 2
    fits = gramfit.fit_groups(X.astype(np.float32), y, labels)
    assert_allclose(fits.coef, gramfit.fit_groups(X, y, labels).coef, rtol=1e-8)


def test_groups_of_sparse_columns_and_those_that_the_ladder_takes(rng):
    X, y = total_and_parts(rng, 120)
    labels = np.arange(120) // 60
    sparse, _ = with_warnings(gramfit.fit_groups, scipy.sparse.csr_array(X), y, labels)
    huge, _ = with_warnings(gramfit.fit_groups, X, y * 1e100, labels)
    assert list(sparse.rank) == list(huge.rank) == [3, 3]
    assert_allclose(huge.coef / 1e100, sparse.coef, atol=1e-6)


@pytest.mark.parametrize("n", [100, 20_000])
def test_times_in_nanoseconds_are_rounded_as_they_are_read(rng, n):
    start, length = 17 * 10**17 + rng.integers(0, 10**13, n), rng.integers(0, 10**12, n)
    X, y = np.c_[start, start + length, length], 1e-12 * length + rng.standard_normal(n)
    with pytest.warns(gramfit.RankWarning, match="rank 2 of 3"):
        assert np.abs(gramfit.fit(X, y).coef).max() < 1e-11


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("terms", ["x0 + x1 + x2", "center(x0) + scale(x1) + I(x2 / 7)"])
def test_formulas_and_typed_files(rng, tmp_path, dtype, terms):
    X, y = total_and_parts(rng, 400, dtype, mean=1e4 if dtype == np.float32 else 10)
    table = frame(X).assign(y=y, g=np.arange(400) % 7)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    for data in (table, gramfit.scan(tmp_path / "rows.parquet")):
        for effects in ("", " | g"):
            with pytest.warns(gramfit.RankWarning, match="rank 3 of 4"):
                gramfit.fit_formula(f"y ~ {terms} + x3{effects}", data)


def test_centring_every_term_hides_no_rounding(rng):
    X, y = total_and_parts(rng, 400, mean=1e4)
    with pytest.warns(gramfit.RankWarning, match="rank 2 of 3"):
        gramfit.fit_formula("y ~ scale(x0) + scale(x1) + center(x2)", frame(X).assign(y=y))


def test_powers_of_one_column_keep_their_signal(rng):
    table = {"year": rng.uniform(1995, 2005, 300).astype(np.float32), "y": rng.random(300)}
    assert gramfit.fit_formula("y ~ year + I(year**2) + I(year**3)", table).rank == 3


@pytest.mark.parametrize("terms", ["(x0 + x1 + x2):x3", "(x0 + x1 + x2):k", "(x0 + x1 + x2) * x3"])
def test_products_keep_the_rounding_of_their_factors(rng, terms):
    X, y = total_and_parts(rng, 400)
    narrow = frame(X).assign(y=y, k=np.arange(400) % 7)
    exact = narrow.astype(float).assign(x2=lambda own: own.x0 + own.x1)
    with pytest.warns(gramfit.RankWarning):
        found, expected = (gramfit.fit_formula(f"y ~ {terms}", own) for own in (narrow, exact))
    assert_allclose(found.coef, expected.coef, atol=1e-5)


@pytest.mark.parametrize("spread", [1, 0.1, 0.03, 0.01, 0.001])
def test_the_product_of_coordinates_keeps_its_signal(rng, spread):
    north, east = rng.standard_normal((2, 400))
    table = pd.DataFrame({"lat": 40.7 + spread * north, "lon": -73.9 + spread * east})
    table = table.astype(np.float32).assign(y=north * east)
    fit = gramfit.fit_formula("y ~ lat * lon", table)
    assert fit.coef[2] == pytest.approx(spread**-2, rel=0.01)


@pytest.mark.parametrize(("size", "alpha"), [(1, 1e-12), (1, 1e-6), (1e5, 1), (1e5, 1e3)])
@pytest.mark.parametrize("n", [300, 20_000])
def test_ridge_does_not_fit_the_rounding(rng, n, size, alpha):
    X, y = total_and_parts(rng, n, mean=3)
    X, y = X * np.float32(size), np.column_stack([y, y[::-1]])
    X[:, 2] = X[:, 0] + X[:, 1]
    exact = X.astype(float)
    exact[:, 2] = exact[:, 0] + exact[:, 1]
    u, s, v = np.linalg.svd(exact - exact.mean(axis=0), full_matrices=False)
    expected = v[:3].T @ ((s / (s * s + alpha)) * u).T[:3] @ y
    fit = gramfit.fit(X, y, alpha=alpha)
    assert_allclose(fit.coef * size, expected * size, atol=1e-6)
    assert_allclose(fit.rss, np.square(y - fit.predict(X.astype(float))).sum(axis=0), rtol=1e-7)


def test_nor_does_ridge_where_conjugate_gradients_would_converge(rng, monkeypatch):
    monkeypatch.setattr("gramfit.solve.exact.plan.affordable_steps", lambda source: 1000)
    n, d, size = 2000, 520, 1e6
    entries = size * rng.standard_normal(10 * n), rng.integers(0, [[n], [d]], (2, 10 * n))
    parts = scipy.sparse.csr_matrix(entries)
    X = scipy.sparse.hstack([parts[:, 0] + parts[:, 1], parts], format="csr", dtype=np.float32)
    y = X @ np.full(d + 1, 1 / size) + rng.standard_normal(n)
    expected = gramfit.fit(parts, y).coef * size
    total = (expected[0] + expected[1]) / 3  # the share of least norm
    expected[:2] -= total
    assert_allclose(gramfit.fit(X, y, alpha=1.0).coef * size, [total, *expected], atol=1e-4)


@pytest.mark.parametrize(
    ("n", "d", "solver"), [(300, 12, "cg"), (300, 400, "auto"), (20, 520, "auto")]
)
@pytest.mark.parametrize(("mean", "alpha"), [(0, 1e-12), (0, 1e-7), (3000, 0.1)])
def test_with_no_factor_ridge_refuses_to_fit_it(rng, monkeypatch, n, d, solver, mean, alpha):
    monkeypatch.setattr("gramfit._limits.memory_bytes", lambda: 100_000)
    exact = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    X, y = (exact + mean).astype(np.float32), exact[:, 0] + rng.standard_normal(n)
    with pytest.raises(ValueError, match=r"their rounding.*Raise alpha"):
        gramfit.fit(X, y, alpha=alpha, solver=solver)
    assert np.abs(gramfit.fit(X, y, alpha=1e6 * alpha + 10, solver=solver).coef).max() < 1


@pytest.mark.parametrize("solver", ["auto", "cholesky"])
@pytest.mark.parametrize("alpha", [1e-5, 1e-2])
def test_standardised_wide_columns_need_no_square_matrix(rng, monkeypatch, solver, alpha):
    """Their rows add up to zero, but for rounding."""
    monkeypatch.setattr("gramfit._limits.memory_bytes", lambda: 1_000_000)
    exact, y, weights = rng.standard_normal((20, 900)), rng.normal(3, size=20), rng.random(20) + 1
    exact = (exact - exact.mean(axis=0)) / exact.std(axis=0)
    X, root = exact.astype(np.float32), np.sqrt(weights)
    fit = gramfit.fit(X, y, alpha=alpha, weights=weights, intercept=False, solver=solver)
    u, s, v = np.linalg.svd(exact * root[:, None], full_matrices=False)
    expected = v[:-1].T @ ((s / (s * s + alpha)) * u).T[:-1] @ (y * root)
    assert np.linalg.norm(fit.coef - expected) < 1e-6 * np.linalg.norm(expected)
    assert fit.rss == pytest.approx(weights @ (y - fit.predict(X)) ** 2, rel=1e-9)


@pytest.mark.parametrize("alpha", [0.0, 1e-3])
def test_wide_columns_that_vary_only_by_rounding_get_no_slope(rng, alpha):
    X, y = (3.3 + 1e-7 * rng.standard_normal((20, 600))).astype(np.float32), rng.normal(size=20)
    assert np.abs(with_warnings(gramfit.fit, X, y, alpha=alpha)[0].coef).max() < 1e-12


@pytest.mark.parametrize("real", [1, 3, 10])
def test_more_such_columns_than_rows_do_not_hide_real_ones(rng, real):
    signal, y = rng.standard_normal((20, real)).astype(np.float32), rng.normal(size=20)
    X = np.c_[3.3 + 1e-7 * rng.standard_normal((20, 100)), signal].astype(np.float32)
    fit, _ = with_warnings(gramfit.fit, X, y)
    assert fit.rank == real
    assert_allclose(fit.coef[100:], gramfit.fit(signal, y).coef, atol=1e-5)


@pytest.mark.parametrize("alpha", [1e-12, 1e-5])
def test_exact_twins_in_float32_are_not_refused(rng, alpha):
    X, y = total_and_parts(rng, 300)
    X[:, 2] = 2 * X[:, 0]
    fit, _ = with_warnings(gramfit.fit, X, y, alpha=alpha, solver="cg")
    assert_allclose(fit.coef, gramfit.fit(X, y, alpha=alpha).coef, rtol=1e-6)


@pytest.mark.parametrize(("n", "d", "mean"), [(300, 4, 3000), (20, 520, 300)])
def test_nor_do_the_dual_form_and_paths(rng, n, d, mean):
    exact = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    X, y, alpha = (exact + mean).astype(np.float32), exact[:, 0] + rng.standard_normal(n), 0.1
    u, s, v = np.linalg.svd(exact - exact.mean(axis=0), full_matrices=False)
    expected = v[:3].T @ ((s / (s * s + alpha)) * u).T[:3] @ y
    path = gramfit.ridge_cv(X, y, [alpha, 1e3], folds=2)
    for coef in (gramfit.fit(X, y, alpha=alpha).coef, path.coefs[0]):
        assert np.linalg.norm(coef - expected) < 2e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize(("n", "d"), [(200, 8), (12, 30)])
def test_exact_dependences_beside_rounded_ones(rng, n, d):
    exact = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d))
    exact, y = np.c_[exact, 2 * exact], exact[:, 0] + rng.standard_normal(n)
    expected = np.linalg.lstsq(exact - exact.mean(axis=0), y - y.mean(), rcond=1e-9)[0]
    with pytest.warns(gramfit.RankWarning, match="rank 3"):
        assert_allclose(gramfit.fit(exact.astype(np.float32), y).coef, expected, atol=1e-6)

"""Fits with `l1` and `bounds`, against exact arithmetic and other libraries' exact solvers."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import lsq_linear, nnls
from sklearn.linear_model import LassoLars

import gramfit
from gramfit.cli.main import main
from support.optimality import Conditions, violation

pytestmark = pytest.mark.usefixtures("either_backend")


def correlated(rng, n, d):
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1))
    coef = np.where(np.arange(d) < 12, rng.standard_normal(d), 0)
    return X, X @ coef + 3 + rng.standard_normal(n)


def top_of(X, y):
    return 2 * np.abs((X - X.mean(axis=0)).T @ (y - y.mean())).max()


def random_bounds(rng, d):
    ends = np.sort(rng.choice([-np.inf, -1, -0.25, 0, 0, 0.5, 2, np.inf], (2, d)), axis=0)
    return np.minimum(ends[0], 2), np.maximum(ends[1], -1)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sweep
def test_the_fit_is_the_exact_minimiser(seed):
    rng = np.random.default_rng(seed)
    X, y = correlated(rng, 14, 6)
    X = X * 10.0 ** rng.integers(-2, 3, 6) + rng.choice([0, 30], 6)
    options = {
        "l1": rng.choice([0, 1e-4, 0.01, 0.3]) * top_of(X, y),
        "alpha": rng.choice([0, 0, 2.5]),
        "bounds": random_bounds(rng, 6) if seed % 3 else ([-np.inf] * 6, None),
        "weights": rng.choice([0, 0.5, 1, 3], 14, p=[0.1, 0.3, 0.3, 0.3]) if seed % 2 else None,
        "intercept": seed % 4 > 0,
    }
    fit, conditions = gramfit.fit(X, y, **options), Conditions(X, y, **options)
    exact = conditions.minimiser(fit.coef)
    assert conditions.error(fit.coef) <= min(10.0**-fit.digits, 1e-9)
    assert conditions.error(gramfit.fit(X, y, refine=True, **options).coef) < 1e-15
    assert fit.rss == pytest.approx(conditions.rss(exact), rel=1e-12)
    assert fit.intercept == pytest.approx(conditions.intercept(exact), rel=1e-10)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.AccuracyWarning)
        rough = gramfit.fit(X, y, refine=False, **options)
    assert rough.passes == 1
    assert conditions.error(rough.coef) <= 10.0**-rough.digits


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sweep
def test_ties_and_dependent_columns_end_at_a_minimiser(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 4, 7, 12])
    X = rng.integers(-1, 2, (n, 5)).astype(float)
    X = np.c_[X, X[:, 0], -X[:, 1], X[:, 2] + X[:, 3], (X[:, 0] + X[:, 4]) / 2, np.full(n, 0.1)]
    X, y = X[:, rng.permutation(10)], rng.integers(-2, 3, n) * float(seed % 8 > 0)
    options = {
        "l1": rng.choice([0, 1e-3, 0.5, 1, 2, 4]),
        "bounds": [(0, None), (-1, 1), random_bounds(rng, 10), ([None] * 10, None)][seed % 4],
        "intercept": seed % 5 > 0,
    }
    fit = gramfit.fit(X, y, **options)
    if seed % 4 == 3:
        options["bounds"] = None
    assert Conditions(X, y, **options).violation(fit.coef) < 1e-14
    assert fit.rss == pytest.approx(((y - fit.predict(X)) ** 2).sum(), abs=1e-12)


@pytest.mark.parametrize(("n", "d"), [(2000, 70), (30, 90), (40, 700)])
@pytest.mark.parametrize("share", [0.3, 0.002])
def test_it_agrees_with_least_angle_regression(rng, n, d, share):
    X, y = correlated(rng, n, d)
    l1 = share * top_of(X, y)
    fit, lars = gramfit.fit(X, y, l1=l1), LassoLars(l1 / (2 * n), max_iter=5000).fit(X, y)
    assert np.allclose(fit.coef, lars.coef_, rtol=0, atol=1e-9)
    assert np.array_equal(fit.coef != 0, np.abs(lars.coef_) > 1e-12)
    assert fit.intercept == pytest.approx(lars.intercept_)
    assert fit.solver == "active-set"
    assert fit.passes == 1 or n < d


def test_it_agrees_with_scipys_bounded_solvers(rng):
    X, y = correlated(rng, 600, 60)
    fit, (coef, norm) = gramfit.fit(X, y, bounds=(0, None), intercept=False), nnls(X, y)
    assert np.allclose(fit.coef, coef, rtol=0, atol=1e-10)
    assert np.array_equal(fit.coef == 0, coef == 0)
    assert fit.rss == pytest.approx(norm**2)
    bounds = rng.uniform(-0.3, 0.1, 60), rng.uniform(0.1, 0.3, 60)
    fit = gramfit.fit(X, y, bounds=bounds, intercept=False)
    other = lsq_linear(X, y, bounds, method="bvls", tol=1e-14)
    assert np.allclose(fit.coef, other.x, rtol=0, atol=1e-10)
    assert np.array_equal(1 * (fit.coef == bounds[1]) - (fit.coef == bounds[0]), other.active_mask)


@pytest.mark.parametrize(
    "options",
    [
        {"l1": 20.0, "alpha": 5.0},
        {"l1": 0.0, "bounds": (0, np.inf)},
        {"l1": 1.0, "bounds": (np.r_[0.5, -0.1, np.full(598, -0.2)], 0.5)},
    ],
)
def test_wide_data_with_a_repeated_column_and_two_targets(rng, options):
    X, y = correlated(rng, 12, 600)
    X[:, 7], X[:, 8], Y = X[:, 0], 1.5, np.c_[y, -y]
    fit, (low, high) = gramfit.fit(X, Y, **options), options.get("bounds", (-np.inf, np.inf))
    for coef, target in zip(fit.coef.T, Y.T, strict=True):
        assert violation(X, target, coef, options["l1"], options.get("alpha", 0), low, high) < 1e-12
    assert np.allclose(fit.rss, ((Y - fit.predict(X)) ** 2).sum(axis=0))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array, pd.DataFrame])
@pytest.mark.parametrize("shape", [(300, 20), (40, 800)])
def test_sparse_matrices_and_frames_give_the_fit_of_the_array(rng, form, shape):
    X, y = correlated(rng, *shape)
    X *= rng.random(shape) < 0.2
    options = {"l1": top_of(X, y) / 8, "weights": rng.integers(0, 4, len(y))}
    expected = gramfit.fit(X, y, **options).coef
    assert np.allclose(gramfit.fit(form(X), y, **options).coef, expected, rtol=0, atol=1e-10)
    assert 0 < np.count_nonzero(expected) < shape[1]


@pytest.mark.parametrize("alpha", [0, 0.1])
def test_a_small_penalty_on_wide_data_is_reached_from_larger_ones(rng, alpha):
    X, y = correlated(rng, 30, 600)
    fit = gramfit.fit(X, y, l1=(l1 := top_of(X, y) / 2000), alpha=alpha)
    assert violation(X, y, fit.coef, l1, alpha, -np.inf, np.inf) < 1e-12
    assert np.isclose(fit.rss, ((y - fit.predict(X)) ** 2).sum(), rtol=1e-6, atol=0)


def test_an_exact_fit_has_exact_zeros(rng):
    X, coef = rng.integers(-9, 9, (5000, 8)), np.array([2, 0, 0, 1, 0, 3, 0, 0.5])
    fit = gramfit.fit(X, X @ coef + 1, bounds=(0, 3))
    assert fit.coef.tolist() == coef.tolist()
    assert fit.rss < 1e-20


def test_the_least_penalty_that_zeroes_everything(rng):
    X, y = correlated(rng, 6000, 8)
    moments, top = gramfit.Moments().update(X, y), top_of(X, y)
    assert not moments.fit(l1=top).coef.any()
    assert not gramfit.fit(X, y, l1=1e308).coef.any()
    assert np.count_nonzero(moments.fit(l1=top * (1 - 1e-9)).coef) == 1


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-6])
@pytest.mark.parametrize("options", [{"bounds": (-1e9, 1e9)}, {"l1": 1e-7}])
def test_close_columns_are_refined_or_get_a_warning(rng, gap, options):
    a, b, c, noise = rng.standard_normal((4, 50))
    X, y = np.c_[a, a + gap * b, c + 1e6], b + c + noise
    conditions = Conditions(X, y, **options)
    assert conditions.error(gramfit.fit(X, y, **options).coef) < 1e-12
    with pytest.warns(gramfit.AccuracyWarning, match="one pass"):
        gramfit.Moments().update(X, y).fit(**options)


def test_a_tiny_ridge_penalty_shares_between_repeated_columns(rng):
    X, y = correlated(rng, 30, 3)
    X, options = np.c_[X, X[:, 0]], {"l1": 4.0, "alpha": 1e-9}
    fit = gramfit.fit(X, y, **options)
    assert Conditions(X, y, **options).error(fit.coef) < 1e-12
    assert fit.coef[0] == pytest.approx(fit.coef[3], rel=1e-12)


@pytest.mark.parametrize("gap", [1e-8, 1e-10])
def test_columns_that_moments_cannot_tell_apart_get_a_warning(rng, gap):
    a, b = rng.standard_normal((2, 20_000))
    X = np.c_[a, a + gap * b]
    for y in (b, X.sum(axis=1)):
        with pytest.warns(gramfit.AccuracyWarning, match="too nearly dependent"):
            gramfit.fit(X, y, bounds=(-1e15, 1e15))


@pytest.mark.parametrize("gap", [1e-8, 1e-10])
def test_a_near_dependence_does_not_pass_for_a_tie_in_one_pass_or_on_a_path(rng, gap):
    a, b, c = rng.standard_normal((3, 20_000))
    X = np.c_[a, a + gap * b, c]
    # The exact fit is (1, 1, 1), and the residual does not see the gap.
    noise = rng.standard_normal(20_000)
    basis = np.c_[a, b, c, np.ones(20_000)]
    y = X.sum(axis=1) + noise - basis @ np.linalg.lstsq(basis, noise, None)[0]
    with pytest.warns(gramfit.AccuracyWarning, match="0 digits of the coefficients: one pass"):
        gramfit.Moments().update(X, y).fit(bounds=(0, 9))
    with pytest.warns(gramfit.AccuracyWarning, match="too nearly dependent"):
        gramfit.lasso_cv(X, X.sum(axis=1), [0], folds=None, bounds=(0, 9))


@pytest.mark.parametrize("options", [{"l1": 20.0}, {"bounds": (-9, 9)}])
def test_repeats_sums_and_dummies_need_no_second_pass(rng, options):
    (X, y), counts = correlated(rng, 3000, 2), rng.integers(0, 9, (3000, 2))
    codes, weights = rng.integers(0, [2, 4], (3000, 2)), rng.uniform(0.5, 2, 3000)
    X = np.c_[
        X, -X[:, 0], counts, counts.sum(axis=1), np.eye(2)[codes[:, 0]], np.eye(4)[codes[:, 1]]
    ]
    y = y + counts.sum(axis=1) + codes.sum(axis=1)
    once = gramfit.fit(X, y, weights=weights, refine=False, **options)
    assert once.digits >= 9
    assert np.allclose(once.predict(X), gramfit.fit(X, y, weights=weights, **options).predict(X))


def test_a_ridge_penalty_below_rounding_leaves_no_tie(rng):
    X, y = correlated(rng, 30, 3)
    with pytest.warns(gramfit.AccuracyWarning, match="0 digits"):
        gramfit.fit(np.c_[X, X[:, 0]], y, l1=4.0, alpha=1e-20)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.sweep
def test_digits_err_low_where_moments_begin_to_fail(seed):
    rng = np.random.default_rng(seed)
    a, b, c, noise = rng.standard_normal((4, 12))
    X, y = np.c_[a, a + 10 ** rng.uniform(-7.3, -6.3) * b, c], b + noise
    options = {"l1": rng.choice([0, 1e-9]), "bounds": (-1e30, 1e30)}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.AccuracyWarning)
        fit = gramfit.fit(X, y, **options)
    assert fit.digits == 0 or Conditions(X, y, **options).error(fit.coef) <= 10.0**-fit.digits


def test_every_way_of_fitting_gives_the_same(rng, tmp_path):
    import dask.array as da

    import gramfit.dask

    X, y = correlated(rng, 60, 3)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y})
    frame.to_parquet(tmp_path / "rows.parquet")
    options = {"l1": 9.0, "alpha": 1.0, "bounds": (-0.05, [1, 1, 0.1])}
    expected = gramfit.fit(X, y, **options)
    for fit in (
        gramfit.fit_formula("y ~ a + b + c", frame, **options),
        gramfit.fit_file(tmp_path / "rows.parquet", "y", **options),
        gramfit.fit_batches([(X[:9], y[:9]), (X[9:], y[9:])], **options),
        gramfit.fit_batches(iter([(X, y)]), **options),
        gramfit.dask.fit(da.from_array(X, (25, 3)), da.from_array(y, 25), **options),
        gramfit.Moments().update(X, y).fit(**options),
    ):
        assert np.allclose(fit.params, expected.params, rtol=1e-10, atol=0)
    assert expected.coef[2] in (-0.05, 0.1)


def test_bounds_are_matched_by_name(rng):
    X, y = correlated(rng, 60, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    expected = gramfit.fit(X, y, bounds=([None, 5, None], [-4, None, -3])).coef
    fit = gramfit.fit(frame, y, bounds=({"b": 5}, pd.Series({"c": -3, "a": -4})))
    assert np.allclose(fit.coef, expected)
    assert fit.coef[1] >= 5


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"bounds": ([0, 2], [1, 1])}, ValueError, "no value for column 'b'"),
        ({"bounds": (1, 0)}, ValueError, "no value for column 'a'"),
        ({"bounds": ([np.inf, 0], None)}, ValueError, "no value for column 'a'"),
        ({"bounds": ([0, 0, 0], None)}, ValueError, "3 value.* for 2 feature"),
        ({"bounds": ({"z": 0}, None)}, ValueError, "names 'z'"),
        ({"bounds": (np.nan, 1)}, ValueError, "no NaN"),
        ({"bounds": 0}, ValueError, "a pair"),
        ({"bounds": ("0", 1)}, TypeError, "real numbers"),
        ({"l1": -1}, ValueError, "l1 must be finite and at least 0"),
        ({"l1": 1, "cov": "HC1"}, ValueError, "not available"),
        ({"bounds": (0, 1), "solver": "cg"}, ValueError, 'solver="cg" cannot'),
    ],
)
def test_bad_options_are_refused_before_the_rows_are_read(options, error, match):
    frame = pd.DataFrame({"a": [np.nan, 1], "b": [1, 2]})
    with pytest.raises(error, match=match):
        gramfit.fit(frame, [1, 2], **options)


@pytest.mark.parametrize(
    ("options", "title"), [({"l1": 5.0}, "Lasso"), ({"bounds": ({"x1": 0.25}, 1)}, "Bounded")]
)
def test_statistics_are_as_for_ridge_and_survive_saving(rng, tmp_path, options, title):
    X, y = correlated(rng, 40, 3)
    fit = gramfit.fit(X, y, **options)
    fit.save(tmp_path / "model")
    for each in (fit, gramfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert each.summary().startswith(title)
        assert each.summary() == fit.summary()
        assert (each.rank, each.r2) == (3, pytest.approx(fit.score(X, y)))
        for name in ("stderr", "aic", "loglik", "sigma_mle", "df_resid"):
            with pytest.raises(ValueError, match="not available"):
                getattr(each, name)


def test_no_limits_are_no_bounds(rng):
    X, y = correlated(rng, 40, 3)
    fit = gramfit.fit(X, y, bounds=(None, np.inf))
    assert np.array_equal(fit.stderr, gramfit.fit(X, y).stderr)


def test_categories_give_the_fit_of_their_dummies(rng, tmp_path):
    X, y = correlated(rng, 90, 2)
    town = rng.choice(list("abcd"), 90)
    dummies, y = 1.0 * (town[:, None] == list("abcd")), y + 2 * (town == "b") - (town == "d")
    frame = pd.DataFrame({"u": X[:, 0], "town": pd.Categorical(town), "v": X[:, 1], "y": y})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    features, wide = ["u", "town", "v"], np.c_[X[:, 0], dummies, X[:, 1]]
    for l1, kept in ((3.0, [0, 1, 2, 3, 4, 5]), (0.0, [0, 2, 3, 4, 5])):
        low, high = np.array([-9, -0.2, -0.2, -0.2, -0.2, -9]), np.array([9, 1, 0.5, 1, 1, 9])
        conditions = Conditions(wide[:, kept], y, l1=l1, bounds=(low[kept], high[kept]))
        named = {"town": 1, "town[b]" if l1 else "town[T.b]": 0.5}
        options = {"l1": l1, "bounds": ([-9, -0.2, -9], named)}
        for fit in (
            gramfit.fit(frame[features], y, **options),
            gramfit.fit_file(tmp_path / "rows.csv", "y", features=features, **options),
            gramfit.Moments().update(frame[features], y).fit(**options),
        ):
            assert conditions.violation(fit.coef) < 1e-14
            assert {0.5, -0.2} <= set(fit.coef)
            twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fit))))
            assert np.allclose(twin.predict(frame), wide[:, kept] @ fit.coef + fit.intercept)


def test_a_category_with_more_levels_than_a_gram_matrix_is_worth(rng):
    X, y = correlated(rng, 400, 1)
    codes = np.c_[rng.permutation(400), rng.integers(0, 300, 400)]
    fit = gramfit.fit(np.c_[X, codes], y, l1=4.0, categorical=[1, 2])
    wide = np.c_[X, np.eye(400)[codes[:, 0]], codes[:, 1:] == np.unique(codes[:, 1])]
    assert violation(wide, y, fit.coef, 4.0) < 1e-13
    assert 1 < np.count_nonzero(fit.coef) < 100


def test_absorbed_effects_are_not_penalised(rng):
    X, y = correlated(rng, 120, 5)
    labels = rng.integers(0, 6, (120, 2))
    dummies = np.c_[np.eye(6)[labels[:, 0]], np.eye(6)[labels[:, 1]]]
    X[:, 4], y = dummies @ rng.standard_normal(12), y + labels.sum(axis=1)
    within = np.c_[X[:, :4], y] - dummies @ np.linalg.lstsq(dummies, np.c_[X[:, :4], y], None)[0]
    options = {"l1": 30.0, "bounds": (-0.1, None)}
    fit = gramfit.fit(X, y, absorb=labels, **options)
    expected = gramfit.fit(within[:, :4], within[:, 4], intercept=False, **options)
    assert np.allclose(fit.coef, [*expected.coef, 0], rtol=1e-9, atol=0)
    assert ((y - fit.predict(X, absorb=labels)) ** 2).sum() == pytest.approx(expected.rss)


def test_the_command_line(rng, tmp_path, capsys):
    X, y = correlated(rng, 50, 2)
    pd.DataFrame({"a": X[:, 0], "b=c": X[:, 1], "y": y}).to_csv(tmp_path / "rows.csv", index=False)
    command = ["fit", str(tmp_path / "rows.csv"), "-t", "y", "--json", "--l1", "2"]
    for flags, bounds in (
        (["--bounds=-0.01,0.01"], (-0.01, 0.01)),
        (["--bounds", "a=5,", "--bounds", "b=c=,-4"], ([5, None], [None, -4])),
    ):
        assert main([*command, *flags]) == 0
        coef = json.loads(capsys.readouterr().out)["coef"]
        assert list(coef.values()) == pytest.approx(gramfit.fit(X, y, l1=2, bounds=bounds).coef)
    assert main([*command, "--bounds", "a=1,0"]) != 0
    assert "--bounds leaves no value for column 'a'" in capsys.readouterr().err
    assert main([*command, "--bounds", "a=0,", "--bounds", "0,"]) != 0
    assert "once for all columns" in capsys.readouterr().err


@pytest.mark.parametrize("mean", [0.0, 1e12])
def test_a_wide_fit_with_as_many_nonzeros_as_rows(rng, mean):
    X, y = np.round(64 * rng.standard_normal((40, 600))) / 64, rng.standard_normal(40)
    fit = gramfit.fit(X + mean, y, l1=0.01)
    assert np.count_nonzero(fit.coef) == 39
    assert violation(X, y, fit.coef, 0.01) < 1e-10


def test_many_multiples_of_the_same_columns(rng):
    """As the words that only one document has."""
    X, y = rng.standard_normal((30, 20)), rng.standard_normal(30)
    wide = np.tile(X, 30) * rng.choice([1, -1, 0.5], 600)
    fit, plain = gramfit.fit(wide, y, l1=0.5), gramfit.fit(X, y, l1=0.5)
    assert fit.predict(wide) == pytest.approx(plain.predict(X), abs=1e-9)
    assert np.abs(fit.coef).sum() == pytest.approx(np.abs(plain.coef).sum(), rel=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("mean", [1e3, 1e13])
def test_a_working_set_is_centred_exactly(rng, form, mean):
    X, y = (np.rint(4 * each) for each in correlated(rng, 30, 600))
    X[:, 7], X[:, 8] = 0, 1
    options = {"l1": 0.05 * top_of(X, y), "weights": np.arange(30) % 4}
    near = gramfit.fit(X, y, refine=True, **options)
    far = gramfit.fit(form(X + mean), y + mean, **options)
    np.testing.assert_allclose(far.coef, near.coef, rtol=0, atol=1e-9)
    assert far.rss == pytest.approx(near.rss, rel=1e-6)

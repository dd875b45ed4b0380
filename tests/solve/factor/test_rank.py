"""Dependent columns: which are named, and the fit of least norm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit.solve.exact import plan
from support.problems import assert_promise, conditioned, easy, exact_fit, promise_error

pytestmark = pytest.mark.usefixtures("backend")
SIZES = [40, 9000]


def fit_dependent(X, y, **options):
    with pytest.warns(gramfit.RankWarning) as caught:
        fit = gramfit.fit(X, y, **options)
    assert len(caught) == 1
    assert all(repr(name) in str(caught[0].message) for name in fit.dependent[:12])
    return fit


@pytest.mark.parametrize("n", SIZES)
def test_all_levels_of_a_dummy(rng, n):
    X = np.column_stack([rng.standard_normal(n), np.eye(3)[np.arange(n) % 7 % 3]])
    y = X @ [2, 1, 5, 9] + rng.standard_normal(n)
    fit = fit_dependent(X, y)
    assert (fit.rank, fit.dependent, fit.solver) == (3, ("x1", "x2", "x3"), "pinv")
    assert fit.condition == np.inf
    assert fit.intercept == pytest.approx(assert_promise(fit, X, y).intercept, rel=1e-11)
    assert gramfit.fit(X, y, intercept=False).rank == 4


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("factor", [1, -3, 2.0**-30, 2.0**40])
@pytest.mark.parametrize("other", [1, 1e-9, 1e9])
@pytest.mark.sweep
def test_least_norm_is_in_the_users_units(rng, n, factor, other):
    X = np.round(rng.standard_normal((n, 3)) * 1024) / 1024
    y = X @ [1, 2, 3] + rng.standard_normal(n)
    X = np.column_stack([X * [1, other, 1], factor * X[:, 0]])
    fit = fit_dependent(X, y)
    assert fit.dependent == ("x0", "x3")
    assert_promise(fit, X, y)


@pytest.mark.parametrize("n", SIZES)
def test_a_shifted_copy_is_dependent_despite_its_rounding(rng, n):
    X, y = easy(rng, n, 2)
    alone = gramfit.fit(X, y)
    fit = fit_dependent(np.column_stack([X[:, 0], X[:, 0] + 2, X[:, 1]]), y)
    assert fit.dependent == ("x0", "x1")
    assert_allclose(fit.coef, alone.coef[[0, 0, 1]] * [0.5, 0.5, 1], rtol=1e-11)


@pytest.mark.parametrize(("refine", "mean"), [("auto", 1e4), (True, 1e4), (False, 1e6)])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.filterwarnings("ignore:.*may only be nearly dependent")
def test_a_rounded_sum_leaves_other_columns_their_errors(rng, refine, mean, cov):
    for _ in range(5):
        X, y = rng.standard_normal((30, 5)), rng.standard_normal(30)
        X[:, :2] += mean * 0.7
        with pytest.warns(gramfit.RankWarning, match="'x0', 'x1', 'x5' are"):
            fit = gramfit.fit(np.c_[X, X[:, 0] + X[:, 1]], y, refine=refine, cov=cov)
        assert_allclose(fit.stderr[3:6], gramfit.fit(X, y, cov=cov).stderr[3:], rtol=1e-6)


@pytest.mark.parametrize("n", SIZES)
def test_a_duplicate_beside_ill_conditioned_columns(rng, n):
    X, y = conditioned(rng, n, 3, 1e8)
    extra = rng.standard_normal(n)
    X, y = np.column_stack([X, extra, extra]), y + extra
    fit = fit_dependent(X, y)
    assert (fit.rank, fit.dependent) == (4, ("x3", "x4"))
    assert_promise(fit, X, y)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_column(rng, n, weighted):
    X, y = easy(rng, n, 4)
    weights = rng.uniform(0.1, 3, n) if weighted else None
    fit = fit_dependent(np.insert(X, 1, 0.1, axis=1), y, weights=weights)
    alone = gramfit.fit(X, y, weights=weights)
    assert (fit.coef[1], fit.rank, fit.dependent) == (0, 4, ("x1",))
    assert_allclose([*np.delete(fit.coef, 1), fit.intercept], [*alone.coef, alone.intercept], 1e-12)


@pytest.mark.parametrize(("n", "d"), [(5, 8), (2, 3), (8, 8), (6, 14)])
@pytest.mark.parametrize("intercept", [True, False])
def test_fewer_rows_than_columns(rng, n, d, intercept):
    X, y = easy(rng, n, d + (not intercept))
    X *= 10.0 ** rng.integers(-3, 4, X.shape[1])
    fit = fit_dependent(X, y, intercept=intercept)
    assert fit.rank == n - intercept
    assert_promise(fit, X, y, intercept=intercept)


def test_one_row():
    fit = fit_dependent([[1.0, 2.0]], [5.0])
    assert (list(fit.coef), fit.intercept, fit.rank) == ([0, 0], 5, 0)
    assert_allclose(fit_dependent([[1.0, 2.0]], [5.0], intercept=False).coef, [1, 2], rtol=1e-15)


def test_the_cholesky_solver_refuses_dependent_columns(rng):
    X, y = easy(rng)
    with pytest.raises(ValueError, match="'x0', 'x5' are constant or linearly dependent"):
        gramfit.fit(np.c_[X, X[:, 0]], y, solver="cholesky")


@pytest.mark.parametrize("alpha", [1e-30, 1e-12, 1.0])
def test_ridge_needs_no_warning_and_still_reports_rank(rng, alpha):
    X, y = easy(rng, 50, 2)
    X = np.c_[X, X[:, 0], np.ones(50)]
    fit = gramfit.fit(X, y, alpha=alpha)
    assert_allclose(fit.coef, exact_fit(X, y, alpha=alpha).coef, rtol=1e-10)
    assert (fit.rank, fit.dependent) == (2, ("x0", "x2", "x3"))


def test_ridge_names_only_the_columns_of_a_rounded_sum(rng):
    X, y = easy(rng, 40, 5)
    X[:, :2] += 1e6
    assert gramfit.fit(np.c_[X, X[:, 0] + X[:, 1]], y, alpha=1).dependent == ("x0", "x1", "x5")


def test_wide_panels_find_the_same_dependence(rng):
    X, y = easy(rng, 900, 210)
    X[:, 200] = X[:, 3] - 2 * X[:, 77]
    fit = fit_dependent(X, y)
    assert fit.dependent == ("x3", "x77", "x200")
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0]
    assert_allclose(fit.coef, expected, atol=1e-10)


@pytest.mark.parametrize("layout", ["C", "F"])
def test_dependence_is_seen_when_the_mean_is_coarsely_rounded(rng, layout):
    a, b = rng.integers(0, 40, (2, 200)).astype(float)
    X, y = np.array([4e15 + a, b, a - b], order=layout).T, a + rng.standard_normal(200)
    with pytest.warns(gramfit.RankWarning, match="rank 2 of 3"):
        assert_promise(gramfit.fit(X, y), X, y)


def test_a_small_column_decides_the_least_norm_of_few_rows():
    X = [[0, -2.4e-5, 0, 6.1e-6], [-3.2, 4.8e-5, 4.8e-5, 1e11], [0, 7.2e-5, -4.8e-5, -1.8e-5]]
    X, y = np.array(X), np.array([-0.1, -0.1, 0.6])
    assert promise_error(fit_dependent(X, y).coef, exact_fit(X, y).coef, X) < 1e-9


def sum_of_unequal_terms(rng, n, power):
    """The last column is exactly the sum of the first two, which differ by 2**power in size."""
    X = rng.integers(-4, 5, (n, 4)).astype(float)
    X[0, :2] = 2.0**power, 0
    X[:, 3] = X[:, 0] + X[:, 1]
    return X, rng.standard_normal(n)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("power", [48, 70])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_term_below_rounding_takes_part_in_an_exact_sum(rng, n, power, intercept):
    X, y = sum_of_unequal_terms(rng, n, power)
    options = {"intercept": intercept, "weights": rng.integers(1, 9, n)}
    fit = fit_dependent(X, y, **options)
    assert fit.dependent == ("x0", "x1", "x3")
    assert promise_error(fit.coef, exact_fit(X, y, **options).coef, X) < 1e-9


@pytest.mark.parametrize("power", [44, 70])
def test_the_same_sum_among_more_columns_than_rows(rng, monkeypatch, power):
    monkeypatch.setattr(plan, "WIDEST_ALWAYS_SQUARE", 0)
    for _ in range(4):
        X, y = sum_of_unequal_terms(rng, 12, power)
        X = np.c_[X, np.zeros((12, 9))]
        assert promise_error(fit_dependent(X, y).coef, exact_fit(X, y).coef, X) < 1e-9


def test_conjugate_gradients_warn_of_a_term_below_rounding(rng):
    with pytest.warns(gramfit.RankWarning), pytest.warns(gramfit.AccuracyWarning):
        gramfit.fit(*sum_of_unequal_terms(rng, 40, 60), solver="cg")


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("dummies", [True, False])
def test_small_columns_beside_a_dependence_cost_no_pass(rng, n, dummies):
    (p, q, z, y), unit = rng.standard_normal((4, n)), 2.0**-40
    tied = np.eye(3)[np.arange(n) % 3] if dummies else np.c_[p, q, p + q]
    alike, unlike = (fit_dependent(np.c_[tied, z * size], y) for size in (1, unit))
    assert (unlike.passes, unlike.dependent) == (alike.passes, alike.dependent)
    assert_allclose(unlike.coef * [1, 1, 1, unit], alike.coef, rtol=1e-9)
    assert_allclose(fit_dependent(np.c_[tied, z * unit], y, solver="cg").coef, unlike.coef, 1e-8)


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning", "ignore::gramfit.AccuracyWarning")
def test_digits_count_the_last_bit_of_nearly_parallel_dependences(rng):
    X = np.array([[3, 0, 2, 3, 0], [2, 0, 3, 2, 1], [1, 1, 3, 2, -1]]) / 10
    X *= 2.0 ** np.array([-11, 19, -19, 9, -15])
    X[0, 1], y = 1e13, rng.standard_normal(3)
    fit = gramfit.fit(X, y)
    assert promise_error(fit.coef, exact_fit(X, y).coef, X) < 10.0**-fit.digits


@pytest.mark.parametrize("near", [1.0, 1e-5, 1e-9])
def test_a_few_dependences_among_many_columns(rng, near):
    odds = 1 / np.arange(1, 61) ** 1.5
    levels = [np.eye(60)[np.r_[:60, rng.choice(60, 940, p=odds / odds.sum())]] for _ in range(2)]
    a, b, y = rng.standard_normal((3, 1000))
    X = np.c_[levels[0], a, levels[1][::-1], a + near * b, 2 * a]
    with pytest.warns(gramfit.RankWarning, match="rank 120 of 123"):
        fit = gramfit.fit(X, y)
    assert set(fit.feature_names) - set(fit.dependent) == {"x121"}
    expected = gramfit.fit(np.delete(X, [0, 61, 122], axis=1), y)
    np.testing.assert_allclose(fit.coef[121], expected.coef[-1], rtol=1e-9)
    np.testing.assert_allclose([fit.coef[:60].sum(), fit.coef[61:121].sum()], 0, atol=1e-9)

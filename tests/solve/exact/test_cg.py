import warnings

import numpy as np
import pytest

import gramfit
from gramfit import _limits as limits
from support.problems import assert_promise, conditioned, easy, exact_fit, promise_error

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 50.0])
@pytest.mark.parametrize("noise", [0.1, 1e-9, 0.0])
def test_keeps_the_promise(rng, intercept, alpha, noise):
    X, y = easy(rng, noise=noise)
    X = X * [1e7, 1, 1e-8, 1, 1] + [0, 1.7e9 * intercept, 0, 0, 0]
    options = {"intercept": intercept, "alpha": alpha, "weights": rng.integers(0, 4, len(y))}
    fit = gramfit.fit(X, y, solver="cg", **options)
    assert (fit.solver, fit.rank) == ("cg", None if alpha else 5)
    assert_promise(fit, X, y, **options)


@pytest.mark.parametrize("alpha", [1e-5, 1e-3, 1.0, 1e9])
def test_a_penalty_on_dependent_indicators_with_and_without_the_probe(rng, alpha):
    X = np.hstack([np.eye(k)[rng.integers(k, size=120)] for k in (3, 5, 6)])
    y = X @ rng.standard_normal(14) + rng.standard_normal(120)
    assert_promise(gramfit.fit(X, y, alpha=alpha, solver="cg"), X, y, alpha=alpha)


@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6])
def test_ill_conditioned_columns(rng, condition):
    X, y = conditioned(rng, 200, 8, condition)
    assert_promise(gramfit.fit(X, y, solver="cg"), X, y)


@pytest.mark.parametrize("condition", [1e7, 1e8, 1e9, 1e10, 1e11])
@pytest.mark.parametrize("noise", [0.1, 0.0])
def test_is_right_or_warns(rng, condition, noise):
    X, y = conditioned(rng, 100, 6, condition, noise)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = gramfit.fit(X, y, solver="cg")
    warned = any(w.category is gramfit.AccuracyWarning for w in caught)
    assert warned or promise_error(fit.coef, exact_fit(X, y).coef, X) <= 1e-9


def test_a_faint_signal_in_a_weak_direction_is_found(rng):
    X = rng.standard_normal((300, 4))
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    y = X @ [1 + 1e-6, 1 - 1e-6, 2, 3]
    assert_promise(gramfit.fit(X, y, solver="cg"), X, y)


def test_dependent_columns_are_named_and_get_the_least_norm(rng):
    X, y = easy(rng, d=3)
    levels = np.eye(3)[rng.integers(0, 3, len(y))]
    X = np.column_stack([1e6 * X[:, 0], X[:, 1:], 4 * X[:, 2], levels, np.full(len(y), 0.1)])
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(X, y, solver="cg")
    assert fit.dependent == ("x2", "x3", "x4", "x5", "x6", "x7")
    assert_promise(fit, X, y)


def test_each_group_of_dependent_columns_keeps_its_own_units(rng):
    large, levels = 1e13 * rng.random(400), np.eye(3)[rng.integers(0, 3, 400)]
    small = 2.0**-50 * rng.standard_normal(400)
    X = np.column_stack([large, levels, small, large, 4 * small])
    y = large / 1e13 + levels @ [1, 5, 2] + 1e15 * small + rng.standard_normal(400)
    with pytest.warns(gramfit.RankWarning):
        assert_promise(gramfit.fit(X, y, solver="cg"), X, y)


@pytest.mark.parametrize("mean", [1e6, 2e9, 3e15])
def test_dependence_is_seen_behind_a_large_mean(rng, mean):
    ticks = rng.integers(0, 90, 700)
    X, y = np.column_stack([mean + ticks, 24.0 * ticks]), ticks + rng.standard_normal(700)
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(X, y, solver="cg")
    assert fit.dependent == ("x0", "x1")
    assert_promise(fit, X, y)


def test_more_columns_than_rows(rng):
    X, y = rng.standard_normal((6, 11)), rng.standard_normal(6)
    with pytest.warns(gramfit.RankWarning):
        assert_promise(gramfit.fit(X, y, solver="cg"), X, y)


def test_several_targets_one_of_them_constant(rng):
    X, y = easy(rng)
    Y = np.column_stack([y, np.full(len(y), 2.0), 1e100 * X[:, 0]])
    fit = gramfit.fit(X, Y, solver="cg", refine=True)
    expected = gramfit.fit(X, Y).coef
    np.testing.assert_allclose(fit.coef / [1, 1, 1e100], expected / [1, 1, 1e100], atol=1e-15)


def test_a_matrix_too_large_is_avoided_or_refused(rng, monkeypatch):
    X, y = easy(rng, d=20)
    monkeypatch.setattr(limits, "memory_bytes", lambda: 10_000)
    assert gramfit.fit(X, y).solver == "cg"
    with pytest.raises(MemoryError, match=r'GB for matrices of 20 × 20.*solver="cg"'):
        gramfit.fit(X, y, solver="cholesky")


def test_a_huge_problem_is_refused_before_it_is_read():
    X = np.broadcast_to(np.nan, (2_000_000, 1_000_000))
    with pytest.raises(ValueError, match=r"needs 64,000\.0 GB"):
        gramfit.fit(X, X[:, 0], solver="pinv")


@pytest.mark.parametrize("distance", [1e-1, 1e-2, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11])
def test_a_near_dependence_is_not_lost_behind_an_exact_one(rng, distance):
    X = rng.standard_normal((80, 12))
    X[:, 1] = X[:, 0] + distance * X[:, 1]
    y = X @ rng.standard_normal(12) + 1e-6 * rng.standard_normal(80)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = gramfit.fit(twinned := np.c_[X, X[:, -1]], y, solver="cg")
    exact = exact_fit(X, y).coef
    shared = np.r_[exact[:-1], exact[-1] / 2, exact[-1] / 2]
    if any(w.category is gramfit.AccuracyWarning for w in caught):
        assert distance < 1e-2
    else:
        assert promise_error(fit.coef, shared, twinned) <= 1e-9


def test_twin_columns_cost_less_than_two_fits(rng):
    X = rng.standard_normal((2000, 200))
    y, twinned = X @ rng.standard_normal(200) + 1, np.c_[X, X[:, :3]]
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(twinned, y, solver="cg")
    assert fit.coef[:3] == pytest.approx(fit.coef[-3:], rel=1e-9)
    assert fit.passes < 2 * gramfit.fit(X, y, solver="cg").passes


def test_columns_that_differ_in_one_light_row_are_refused(rng):
    (a, b, y), weights = rng.standard_normal((3, 200)), np.r_[1e-30, np.ones(199)]
    X = np.c_[a, b, a + b]
    with pytest.warns(gramfit.RankWarning):
        gramfit.fit(X, y, weights=weights, solver="cg")
    X[0, 2] += 1
    with pytest.raises(ValueError, match="tiny weight"):
        gramfit.fit(X, y, weights=weights, solver="cg")


def test_ridge_counts_the_rounding_of_large_means(rng):
    X = rng.integers(0, 4, (300, 3))
    X, y = X + 2.0**52, X @ [1, 2, 3] + rng.integers(0, 4, 300) + 2.0**52
    assert_promise(gramfit.fit(X, y, alpha=50.0, solver="cg"), X, y, alpha=50.0)


def test_balanced_indicators_cost_less_than_two_fits(rng):
    X = np.hstack([np.eye(40)[rng.integers(40, size=3000)] for _ in range(3)])
    y = X @ rng.standard_normal(120) + rng.standard_normal(3000)
    with pytest.warns(gramfit.RankWarning):
        fit, expected = (gramfit.fit(X, y, solver=solver) for solver in ("cg", "auto"))
    assert promise_error(fit.coef, expected.coef, X) <= 1e-9
    assert fit.passes < 2 * gramfit.fit(X[:, :80][:, ::2], y, solver="cg").passes

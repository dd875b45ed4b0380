"""Each term of the bounds for dependent columns, on a case in which it is the one that counts."""

from dataclasses import replace

import numpy as np
import pytest

import gramfit
from gramfit import _doubled as doubled
from gramfit.moments.equations import EPS, Centring, Equations
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import merge
from gramfit.solve.exact import dependent
from gramfit.solve.exact.refine import Estimate
from gramfit.solve.factor.least_norm import least_norm
from gramfit.solve.factor.rank import Factored, by_whitening
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL
from gramfit.sources.memory import MemorySource
from support.hard import with_warnings
from support.problems import exact_fit, promise_error
from support.realistic import one_hot, targets


def orthogonal(scales, terms, alpha=0.0):
    """Orthogonal columns of those sizes, and a last one that is their sum with `terms`."""
    scales, terms, rank = np.array(scales, float), np.array(terms, float), len(scales)
    scale = np.append(scales, np.linalg.norm(scales * terms))
    expansion = (terms * scales / scale[-1])[None]
    factor = Factor(scale, np.arange(rank), np.eye(rank), 1.0, np.array([rank]), expansion)
    zeros = np.zeros(rank + 2)
    return Centring(True, alpha, 1.0, zeros, zeros, np.append(scale**2, 1), scale), factor


def shared(centring, factor, coef, error=0.0, rss_error=0.0, unseen=0.0):
    models = doubled.widen(np.array([[*coef, 0.0, 0.0]]))
    given = Estimate(models, np.ones(1), np.array([error]), np.array([rss_error]))
    return dependent.least_norm_estimate(centring, factor, given, unseen)


def distance(estimate, factor, coef):
    """From the fit of least norm that this factor and coef would give, as the promise has it."""
    other = least_norm(factor, np.array([[*coef, 0.0]]))
    size = np.linalg.norm(estimate.coef * factor.scale)
    return np.linalg.norm((estimate.coef - other) * factor.scale) / size


def cancelling(small, others=0):
    """Two small columns have large coefficients, whose shares of the sum cancel."""
    scales, terms = [1, small, small] + [1] * others, [1, 1, 1] + [0] * others
    return *orthogonal(scales, terms), [1, 1 / small, -1 / small] + [0] * others


def test_the_rounding_of_sharing_grows_with_the_columns():
    estimate = shared(*orthogonal([1] * 99, [1] * 99), np.arange(99.0))
    assert 100 * EPS * 16 < estimate.error[0] < 1e-12


def test_the_errors_of_the_kept_fit_stay():
    estimate = shared(*orthogonal([1, 1], [1, 1]), [1, 2], error=1e3, rss_error=1e-9)
    assert estimate.error[0] >= 1e3
    assert estimate.rss_error[0] >= 1e-9


def test_sharing_magnifies_the_error_of_the_kept_fit():
    centring, factor, coef = cancelling(2.0**-14)
    estimate = shared(centring, factor, coef, error=1e-12)
    assert estimate.error[0] > distance(estimate, factor, coef * np.array([1, 1 + 1e-12, 1])) > 1e-9


def test_the_last_bits_of_the_expansion_count_in_mildly_unequal_units():
    errors = [shared(*cancelling(2.0**-8, others)).error[0] for others in range(5)]
    assert np.median(errors) > 2 * 2**8 * EPS


def test_they_count_even_where_a_change_of_one_bit_rounds_away():
    errors = [shared(*cancelling(2.0**-30, others)).error[0] for others in range(40)]
    assert min(errors) > 2**30 * EPS / 8


def test_an_entry_that_passed_for_zero_counts():
    (centring, factor), coef = orthogonal([1, 1e-6], [1, 0]), [1, 1e6]
    estimate = shared(centring, factor, coef, unseen=1e-15)
    true = replace(factor, expansion=np.array([[1, 1e-15]]))
    assert estimate.error[0] > distance(estimate, true, coef) > 1e-4


def test_a_penalty_moves_both_the_kept_fit_and_the_expansion():
    """With u = 5 and z = 2, the fit is u (1, z) / (1 + z z). u gains 4 alpha, and z 2 alpha."""
    alpha, (centring, factor) = 1e-8, orthogonal([1], [2], alpha=1e-8)
    estimate = shared(centring, factor, [5])
    expected = distance(
        estimate, replace(factor, expansion=np.array([[1 + alpha]])), [5 + 4 * alpha]
    )
    assert estimate.error[0] == pytest.approx(16 * expected, rel=1e-4)
    assert estimate.rss_error[0] == pytest.approx(16 * alpha, rel=1e-4)


def test_a_distance_counts_beside_a_spread_as_the_resolution_does():
    centring, factor = orthogonal([1, 1], [1, 1])
    centring = replace(centring, spread=centring.spread / 2)
    factored = [
        Factored(factor, np.empty((0, 2)), 0.0, 1e-14, distance=distance) for distance in (0, 1e-12)
    ]
    assert [dependent.is_unresolved(centring, each) for each in factored] == [False, True]


@pytest.mark.parametrize(("distance", "error"), [(1e-18, 0), (1e-30, 4e-18)])
def test_a_rounded_dependence_has_no_terms_below_its_distance_or_its_error(
    monkeypatch, distance, error
):
    centring, factor = orthogonal([1, 1], [1, 3e-18], alpha=1e-30)
    regressed = factor.expansion, np.array([error]), np.array([distance]), np.array([distance])
    monkeypatch.setattr(dependent, "_regress_dropped", lambda *_: regressed)
    factored = Factored(factor, np.empty((0, 2)), 0.0, 1e-14)
    pruned = dependent.refine_expansion(None, centring, factored)[0]
    assert list(pruned.factor.dependent) == [True, False, True]


@pytest.mark.parametrize("intercept", [True, False])
def test_what_centring_a_residual_leaves_is_no_distance(monkeypatch, intercept):
    centring, factor = orthogonal([1, 1], [1, 1])
    models, none = doubled.widen(np.array([[1.0, 1, 0, 0]])), np.zeros(1)
    monkeypatch.setattr(
        dependent, "refine", lambda *_, **__: Estimate(models, none + 1e-48, none, none)
    )
    factored, centring = Factored(factor, none, 0.0, 1e-14), replace(centring, intercept=intercept)
    assert bool(dependent.refine_expansion(None, centring, factored)[1][0]) != intercept


def test_the_distances_that_are_allowed():
    def allows(distance, alpha=0.0, slack=None):
        centring, factor = orthogonal([1, 1], [1, 1], alpha)
        centring = replace(centring, spread=centring.spread * 1e-4)  # as beside large means
        factored = Factored(replace(factor, slack=slack), np.empty((0, 2)), 0.0, 1e-14)
        return dependent.are_dependent(centring, factored, np.array([distance]))

    assert [allows(distance) for distance in (2e-16, 3e-16)] == [True, False]
    assert [allows(distance, alpha=1e-30) for distance in (1e-21, 1e-19)] == [True, False]
    assert [allows(distance, slack=np.array([1e-7])) for distance in (9e-8, 2e-7)] == [True, False]


@pytest.mark.parametrize(("whitened", "growth"), [(True, 1e3), (False, 1e6)])
def test_the_error_of_an_unrefined_expansion_follows_condition_and_units(whitened, growth):
    centring, factor = orthogonal([1, 0.01], [1, 1])
    equations = Equations(centring, np.eye(3), np.empty((0, 3)), 1e-15, 100)
    factored = Factored(replace(factor, inverse_norm=1e6), np.empty((0, 2)), 0.0, 0.0, whitened)
    assert dependent.sharing_error(equations, factored) == pytest.approx(1e-11 * growth, rel=1e-3)
    assert dependent.goal_before_sharing(equations, factored.factor) < GOAL / 1e4 / 16


def refined(X, **options):
    """The refined factor, the distances, and the passes that they took."""
    source = MemorySource(X, np.zeros(len(X)))
    equations = Equations.of(
        source.run(measure, merge), **{"intercept": True, "alpha": 0} | options
    )
    factored = by_whitening(equations, source)
    return *dependent.refine_expansion(source, equations.centring, factored), source.passes - 2


@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"intercept": False, "alpha": 1e-30}]
)
@pytest.mark.parametrize("thirds", [False, True])
@pytest.mark.parametrize("unit", [1, 2.0**-50])
def test_an_exact_dependence_is_given_no_distance_and_no_false_terms(rng, options, thirds, unit):
    for _ in range(4):
        a, b, c = rng.integers(-1000, 1000, (3, 50)).astype(float)
        X = np.column_stack([3 * a if thirds else a, 7 * b if thirds else b, a + b, c * unit])
        factored, distances, passes = refined(X, **options)
        assert list(distances) == [0]
        assert list(factored.factor.dependent) == [True, True, True, False]
        assert passes <= 3  # none is spent on digits that double-double does not have


def test_a_rounded_dependence_is_given_its_distance_and_no_false_terms(rng):
    a, b, c = rng.standard_normal((3, 50))
    factored, distances, _ = refined(np.column_stack([a, b, a + b, c]))
    assert 1e-18 < distances[0] < 1e-15
    assert list(factored.factor.dependent) == [True, True, True, False]


@pytest.mark.parametrize("n", [40, 12_000])
def test_a_dependence_of_unequal_columns_beside_correlated_ones(rng, n):
    a, b, c = rng.integers(-1000, 1000, (3, n)).astype(float)
    X = np.column_stack([a * 2**12, b, a * 2**12 + b, c, c * 2**10 + a])
    y = X @ (1 / X.std(axis=0)) + rng.standard_normal(n)
    fit, _ = with_warnings(gramfit.fit, X, y)
    assert promise_error(fit.coef, exact_fit(X, y).coef, X) < 10.0**-fit.digits <= 1e-9


def test_a_first_estimate_that_only_just_meets_the_goal_leaves_room_for_sharing():
    X = one_hot(106_359, 4, 155)
    fit, warned = with_warnings(gramfit.fit, X, targets(X, used=20))
    assert list(warned) == [gramfit.RankWarning]
    assert fit.digits >= 9

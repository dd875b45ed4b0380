"""Each term of the bounds for dependent columns, on a case in which it is the one that counts."""

from dataclasses import replace

import numpy as np
import pytest

import gramfit
from gramfit import _doubled as doubled
from gramfit.data.sources.memory import MemorySource
from gramfit.moments.equations import EPS, Centring, Equations
from gramfit.moments.measure import measure
from gramfit.moments.state import merge
from gramfit.solve.exact import dependent
from gramfit.solve.exact.refine import Estimate
from gramfit.solve.factor.least_norm import least_norm
from gramfit.solve.factor.rank import Factored, by_whitening
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL
from support.hard import with_warnings
from support.problems import exact_fit, promise_error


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
    """For twins with u = 2, it adds alpha (1, 1) / 2 by the first and alpha (-1, 0) by the second."""
    alpha = 1e-8
    estimate = shared(*orthogonal([1], [1], alpha), [2])
    assert estimate.error[0] == pytest.approx(16 * alpha / 2, rel=1e-4)
    assert estimate.rss_error[0] == pytest.approx(4 * alpha, rel=1e-4)


def test_the_gaps_that_are_allowed():
    def allows(gap, alpha=0.0, slack=None):
        centring, factor = orthogonal([1, 1], [1, 1], alpha)
        centring = replace(centring, spread=centring.spread * 1e-4)  # as beside large means
        factored = Factored(replace(factor, slack=slack), np.empty((0, 2)), 0.0, 1e-14)
        return dependent.are_dependent(centring, factored, np.array([gap]))

    assert [allows(gap) for gap in (2e-16, 3e-16)] == [True, False]
    assert [allows(gap, alpha=1e-30) for gap in (1e-21, 1e-19)] == [True, False]
    assert [allows(gap, slack=np.array([1e-7])) for gap in (9e-8, 2e-7)] == [True, False]


@pytest.mark.parametrize(("whitened", "growth"), [(True, 1e3), (False, 1e6)])
def test_the_error_of_an_unrefined_expansion_follows_condition_and_units(whitened, growth):
    centring, factor = orthogonal([1, 0.01], [1, 1])
    equations = Equations(centring, np.eye(3), np.empty((0, 3)), 1e-15, 100)
    factored = Factored(replace(factor, inverse_norm=1e6), np.empty((0, 2)), 0.0, 0.0, whitened)
    assert dependent.sharing_error(equations, factored) == pytest.approx(1e-11 * growth, rel=1e-3)
    assert dependent.goal_before_sharing(equations, factored.factor) < GOAL / 1e4 / 16


def refined(X, alpha=0.0):
    source = MemorySource(X, np.zeros(len(X)))
    equations = Equations.of(source.run(measure, merge), intercept=True, alpha=alpha)
    return dependent.refine_expansion(source, equations.centring, by_whitening(equations, source))


@pytest.mark.parametrize("shift", [0, 2.0**40])
@pytest.mark.parametrize("near", [False, True])
def test_an_exact_dependence_is_given_no_gap_and_no_false_terms(rng, shift, near):
    for _ in range(10):
        a, b, c, e = rng.integers(-1000, 1000, (4, 50)).astype(float)
        X = np.column_stack([3 * a + shift, 7 * b, a + b, c, c * 2**20 + e if near else e])
        factored, gaps = refined(X)
        assert list(gaps) == [0]
        assert list(factored.factor.dependent) == [True, True, True, False, False]


def test_a_rounded_dependence_is_given_its_gap_and_no_false_terms(rng):
    a, b, c = rng.standard_normal((3, 50))
    factored, gaps = refined(np.column_stack([a, b, a + b, c]))
    assert 1e-18 < gaps[0] < 1e-15
    assert list(factored.factor.dependent) == [True, True, True, False]


@pytest.mark.parametrize("n", [40, 12_000])
def test_a_dependence_of_unequal_columns_beside_correlated_ones(rng, n):
    a, b, c = rng.integers(-1000, 1000, (3, n)).astype(float)
    X = np.column_stack([a * 2**12, b, a * 2**12 + b, c, c * 2**10 + a])
    y = X @ (1 / X.std(axis=0)) + rng.standard_normal(n)
    fit, _ = with_warnings(gramfit.fit, X, y)
    assert promise_error(fit.coef, exact_fit(X, y).coef, X) < 10.0**-fit.digits <= 1e-9

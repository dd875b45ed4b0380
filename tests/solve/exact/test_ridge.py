"""Penalties too small to matter beside the columns, and means too large."""

import numpy as np
import pytest

import gramfit
from gramfit.solve.exact import ladder
from support.hard import with_warnings
from support.problems import assert_promise, exact_fit, promise_error

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    monkeypatch.setattr(ladder, "_SMALL", 0)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_tiny_penalty_on_dependent_columns_is_right_or_warned(rng, intercept):
    X = rng.integers(-(10**7), 10**7, (500, 2)) @ np.array([[1.0, 0, 1], [0, 1, -1]])
    y = 1e-7 * X[:, 0] + 30 * rng.standard_normal(500)
    for alpha in np.geomspace(1e-9, 1e-3, 13):
        fit, warned = with_warnings(gramfit.fit, X, y, alpha=alpha, intercept=intercept)
        error = promise_error(fit.coef, exact_fit(X, y, alpha=alpha, intercept=intercept).coef, X)
        assert error <= 10.0**-fit.digits
        assert bool(warned) == (fit.digits < 9)


def test_a_negligible_penalty_needs_exact_dependence(rng):
    a, b, y = np.round(1e14 * rng.standard_normal((3, 300)))
    X = np.column_stack([a, b, a + b])
    assert_promise(gramfit.fit(X, y, alpha=1.0), X, y, alpha=1.0)
    X[0, 2] += 1
    with pytest.warns(gramfit.AccuracyWarning, match="alpha is too small"):
        assert gramfit.fit(X, y, alpha=1.0).digits == 0


@pytest.mark.parametrize("mean", [1e9, 1e13, 4e15])
@pytest.mark.parametrize("noise", [0, 1])
def test_large_means_with_no_intercept(rng, mean, noise):
    X = mean * np.array([1, 1, 2]) + rng.integers(-9, 9, (400, 3))
    Y = np.column_stack([X[:, 1] - X[:, 0], X[:, 0]]) + noise * rng.standard_normal((400, 2))
    options = {"alpha": 3.0, "intercept": False}
    weights = rng.uniform(1, 2, 400)
    both = gramfit.fit(X, Y, weights=weights, **options)
    once, _ = with_warnings(gramfit.Moments().update(X, Y, weights=weights).fit, **options)
    for target, y in enumerate(Y.T):
        exact = exact_fit(X, y, weights, **options)
        for fit in (both, once):
            assert promise_error(fit.coef[:, target], exact.coef, X) <= 10.0**-fit.digits <= 1e-9
        assert both.rss[target] == pytest.approx(exact.rss, rel=1e-6)
    assert not both.intercept.any()


@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_with_no_penalty_means_that_hide_the_columns_are_refused(rng, solver):
    X = 4e15 + rng.integers(-3, 3, (400, 2))
    with pytest.raises(ValueError, match=r"hide their differences\. Fit an intercept"):
        gramfit.fit(X, X[:, 0] - X[:, 1], intercept=False, solver=solver)

"""Changes to a problem whose effect on the fit is known, checked against exact arithmetic."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramfit
from gramfit.solve.exact import ladder
from gramfit.sources import memory
from support.problems import assert_promise, conditioned, exact_fit, promise_error


@pytest.fixture(autouse=True, params=["small", "large"])
def size(request, monkeypatch):
    """Small problems always refine. Large ones rely on the error estimate, so test that too."""
    if request.param == "large":
        monkeypatch.setattr(ladder, "_SMALL", 0)


@st.composite
def problems(draw, most_condition=9):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    d = draw(st.integers(1, 5))
    condition = 10.0 ** draw(st.integers(0, most_condition))
    noise = draw(st.sampled_from([0, 1e-9, 0.1, 100]))
    return (*conditioned(rng, draw(st.integers(d + 2, 60)), d, condition, noise), rng)


@given(problems(most_condition=4), st.integers(0, 9))
def test_shifting(either_backend, problem, digits):
    X, y, rng = problem
    X, y = X + rng.uniform(-1, 1, X.shape[1]) * 10.0**digits, y + 10.0**digits
    assert_promise(gramfit.fit(X, y), X, y)


@given(problems(), st.integers(0, 100))
def test_scaling(either_backend, problem, digits):
    X, y, rng = problem
    X = X * 10 ** rng.uniform(-digits, digits, X.shape[1])
    fit = gramfit.fit(X, y)
    assert fit.rank == X.shape[1]
    assert_promise(fit, X, y)


@given(problems())
def test_permuting(either_backend, problem):
    X, y, rng = problem
    rows, columns = rng.permutation(len(y)), rng.permutation(X.shape[1])
    coef = gramfit.fit(X[rows][:, columns], y[rows]).coef
    assert promise_error(coef[np.argsort(columns)], exact_fit(X, y).coef, X) <= 1e-9


@given(problems(most_condition=8))
def test_repeated_rows_are_weights(either_backend, problem):
    X, y, rng = problem
    counts = rng.integers(1, 5, len(y))
    assert_promise(gramfit.fit(X.repeat(counts, axis=0), y.repeat(counts)), X, y, weights=counts)
    assert_promise(gramfit.fit(X, y, weights=counts), X, y, weights=counts)


@given(problems(), st.integers(1, 100))
def test_chunking(either_backend, problem, numbers):
    X, y, _ = problem
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(memory, "_COPIED_NUMBERS", numbers)
        assert_promise(gramfit.fit(X.astype(object), y), X, y)


@given(problems(), st.integers(-12, 6), st.booleans())
def test_ridge(either_backend, problem, digits, intercept):
    X, y, _ = problem
    options = {"alpha": 10.0**digits, "intercept": intercept}
    assert_promise(gramfit.fit(X, y, **options), X, y, **options)


@given(st.integers(0, 2**32), st.integers(0, 30), st.sampled_from([np.float64, np.float32]))
def test_rank_does_not_depend_on_units_offsets_or_type(either_backend, seed, bits, dtype):
    rng = np.random.default_rng(seed)
    free = rng.integers(-50, 50, (int(rng.integers(12, 60)), 4))
    X = np.column_stack([free, free[:, 0] - 2 * free[:, 2]]) + rng.integers(0, 10**6, 5)
    X = (X * 2.0 ** rng.integers(-bits, bits + 1, 5)).astype(dtype)
    y = rng.standard_normal(len(X))
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(X, y)
    assert (fit.rank, fit.dependent) == (4, ("x0", "x2", "x4"))
    assert_promise(fit, X, y)


@given(problems(), st.sampled_from([{"refine": False}, {"solver": "cg"}]))
def test_weaker_methods_are_right_or_warn(either_backend, problem, options):
    X, y, _ = problem
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = gramfit.fit(X, y, **options)
    if not any(warning.category is gramfit.AccuracyWarning for warning in caught):
        assert_promise(fit, X, y)


def test_each_of_many_targets_gets_its_own_fit(backend, rng):
    X = rng.integers(-99, 99, (300, 3)).astype(float)
    coef, intercept = rng.integers(1, 9, (3, 70)), rng.integers(1, 10**6, 70)
    Y = X @ coef + intercept
    Y[:, ::3] += rng.standard_normal((300, 24))  # these need fewer steps of refinement
    fit = gramfit.fit(X, Y)
    exact = np.arange(70) % 3 > 0
    np.testing.assert_allclose(fit.coef[:, exact], coef[:, exact], rtol=1e-15)
    np.testing.assert_allclose(fit.intercept[exact], intercept[exact], rtol=1e-15)
    alone = [gramfit.fit(X, y).rss for y in Y.T[~exact]]
    np.testing.assert_allclose(fit.rss[~exact], alone, rtol=1e-6)

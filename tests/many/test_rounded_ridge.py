"""A small penalty does not fit the rounding of float32 columns that are otherwise dependent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gramfit
from gramfit import fit_groups, fit_rolling
from gramfit.api import many


@pytest.fixture(autouse=True)
def no_ladder(monkeypatch):
    monkeypatch.setattr(many, "fit_alone", lambda *_: pytest.fail("a fit went to the ladder"))


def columns(rng, unit):
    """The fourth is a rounded sum, but only in the first 200 rows. The first is unrelated."""
    X = rng.standard_normal((300, 5)) * [unit, 1, 1, 1, 1] + [0, 3, 0, 0, 0]
    X[:200, 3] = X[:200, 1] - 0.3 * X[:200, 2]
    y = X @ [1 / unit, 1, 2, 0, 1] + rng.standard_normal(300)
    return X.astype(np.float32), np.c_[y, rng.standard_normal(300)]


@pytest.mark.parametrize("alpha", [1e-12, 1e-7])
@pytest.mark.parametrize(("intercept", "unit"), [(True, 1), (False, 1), (True, 1e-4)])
def test_groups_and_windows_agree_with_fit(backend, rng, alpha, intercept, unit):
    (X, y), options = columns(rng, unit), {"alpha": alpha, "intercept": intercept}
    groups = fit_groups(X, y, np.arange(300) // 100, **options)
    windows = fit_rolling(X, y, 100, **options)
    for i in range(3):
        rows = slice(100 * i, 100 * i + 100)
        fit = gramfit.fit(X[rows], y[rows], **options)
        for params in (groups.params[i], windows.params[rows][-1]):
            assert_allclose(params, fit.params, rtol=1e-5, atol=1e-6)
        residuals = y[rows] - groups[i].predict(X[rows])
        assert_allclose(groups[i].rss, (residuals**2).sum(axis=0), rtol=1e-11)


def test_a_penalty_that_is_large_enough_takes_the_numbers_as_given(backend, rng):
    X, y = columns(rng, 1)
    found, exact = (fit_rolling(x, y, 100, alpha=0.5) for x in (X, X.astype(np.float64)))
    assert_allclose(found.params, exact.params, rtol=1e-9, atol=1e-11)

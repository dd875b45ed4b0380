"""Wide sparse data: conjugate gradients on the rows, and columns that are empty."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import gramfit
from gramfit.solve.exact import plan
from support.hard import draw, with_warnings
from support.plans import watch

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture
def tried(monkeypatch):
    monkeypatch.setattr(plan, "steps_on_rows", lambda *_: 200)
    return watch(monkeypatch, "dual_cg", "dual", "gram")


def scattered(rng, n, d, each=12):
    places = np.repeat(np.arange(n), each), rng.integers(0, d, n * each)
    return sp.csr_array((rng.uniform(0.5, 2, n * each), places), shape=(n, d))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 1e-9, 3.0])
@pytest.mark.parametrize("d", [600, 5000])
def test_agrees_with_the_factor(rng, tried, intercept, alpha, d):
    X, y = scattered(rng, 80, d), rng.normal(size=(80, 3)) + 5
    options = {"alpha": alpha, "intercept": intercept, "weights": rng.integers(0, 4, 80)}
    fit, warned = with_warnings(gramfit.fit, X, y, **options)
    assert tried == [("dual_cg", True)]
    dense, expected = with_warnings(gramfit.fit, X.toarray(), y, refine=True, **options)
    assert warned == expected
    assert np.linalg.norm(fit.coef - dense.coef) < 1e-9 * np.linalg.norm(dense.coef)
    assert_allclose(fit.rss, dense.rss, rtol=1e-6)
    assert_allclose(fit.predict(X), dense.predict(X), atol=1e-8)
    assert alpha or (fit.rank, fit.dependent) == (dense.rank, dense.dependent)


@pytest.mark.parametrize(("dtype", "distance"), [(float, 0), (float, 1e-9), (np.float32, 0)])
def test_dependent_rows_are_left_to_the_factor(rng, tried, dtype, distance):
    X = scattered(rng, 40, 600)
    X = sp.vstack([X, X[[0]] / 3 + 2 * X[[1]] / 3 + distance * scattered(rng, 1, 600)], "csr")
    with_warnings(gramfit.fit, X.astype(dtype), rng.normal(size=41))
    assert tried[0] == ("dual_cg", False)


def test_digits_are_never_too_high(tried):
    for seed in range(40):
        problem = draw(seed, n=6, d=8)
        # CSC keeps its empty columns, and so stays thin enough for this solver.
        X = sp.hstack([problem.X, sp.csc_array((6, 200))], "csc")
        fit, _ = with_warnings(gramfit.fit, X, problem.y, **problem.options)
        if tried[-1] == ("dual_cg", True):
            assert problem.error(fit.coef[:8], problem.exact().coef) <= 10.0**-fit.digits
    assert ("dual_cg", True) in tried


def test_a_bad_value_is_named_by_its_column_among_empty_ones(rng):
    X = scattered(rng, 20, 5000)
    X.data[-1] = np.nan
    with pytest.raises(ValueError, match=f"row 19, column {X.indices[-1]}"):
        gramfit.fit(X, rng.normal(size=20))


def test_repeated_rows_of_a_few_hundred_columns_keep_their_standard_errors(rng):
    X = np.c_[np.repeat(rng.normal(size=(20, 199)), 2, axis=0), np.arange(40) % 2]
    y = rng.normal(size=40)
    fit, _ = with_warnings(gramfit.fit, X, y)
    assert (fit.rank, np.isfinite(fit.stderr[-1])) == (20, True)
    assert with_warnings(gramfit.fit, X[::2], y[::2])[0].solver == "dual"


def test_rows_that_share_no_column(rng, tried):
    X, y = sp.csr_array(sp.kron(sp.eye(300), [[1.0, 2.0]])), rng.normal(size=300)
    fit, _ = with_warnings(gramfit.fit, X, y, intercept=False)
    assert tried == [("dual_cg", True)]
    assert_allclose(fit.coef, np.kron(y, [0.2, 0.4]), atol=1e-12)

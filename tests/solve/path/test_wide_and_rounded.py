"""Paths that take no Gram matrix, and paths on columns that are dependent but for rounding."""

import numpy as np
import pytest

import gramfit
from gramfit.sklearn import RidgeCV
from support.folds import dealt_splits
from support.realistic import targets, tf_idf

pytestmark = [
    pytest.mark.usefixtures("either_backend"),
    pytest.mark.filterwarnings("ignore:The best alpha"),
]


def refitted_mse(X, y, alphas, splits, weights=None, **options):
    w, scores = np.ones(len(y)) if weights is None else weights, []
    for train, test in splits:
        fits = (
            gramfit.fit(X[train], y[train], alpha=a, weights=w[train], **options) for a in alphas
        )
        errors = [(fit.predict(X[test]) - y[test]) ** 2 for fit in fits]
        scores.append(np.average(errors, axis=1, weights=w[test]))
    return np.mean(scores, axis=0)


@pytest.mark.parametrize(("intercept", "dtype"), [(True, "f8"), (False, "f4")])
def test_one_krylov_space_serves_every_penalty(rng, monkeypatch, intercept, dtype):
    X, alphas = tf_idf(600, 3000, 15).astype(dtype), [3, 0.01, 1000, 0.3, 3]
    Y = np.c_[targets(X, 2), np.zeros(600)]
    options = {"intercept": intercept, "weights": rng.integers(0, 3, 600).astype(float)}
    with monkeypatch.context() as patch:
        patch.setattr("gramfit.solve.path.shifted.affordable_steps", lambda _: 500)
        patch.delattr("gramfit.solve.path.ridge.RidgeProblem.solved")
        path = gramfit.ridge_cv(X, Y, alphas, folds=2, **options)
    expected = refitted_mse(X, Y, alphas, dealt_splits(600, 2), **options)
    np.testing.assert_allclose(path.cv_mse, expected, rtol=1e-8)
    for alpha, coef in zip(alphas, path.coefs, strict=True):
        exact = gramfit.fit(X, Y, alpha=alpha, **options).coef
        assert np.linalg.norm(coef - exact) <= 1e-9 * np.linalg.norm(exact)


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
def test_penalties_that_iteration_leaves_short_are_solved_directly(monkeypatch):
    X, alphas = tf_idf(120, 3000, 15), [0, 1e-3, 1e4]
    monkeypatch.setattr("gramfit.solve.path.shifted.affordable_steps", lambda _: 4)
    path = gramfit.ridge_cv(X, y := targets(X), alphas, folds=2)
    expected = refitted_mse(X, y, alphas, dealt_splits(120, 2))
    np.testing.assert_allclose(path.cv_mse, expected, rtol=1e-8)
    np.testing.assert_allclose(path.coefs[1], gramfit.fit(X, y, alpha=1e-3).coef, atol=1e-8)


def low_rank(rng, n, d):
    """Columns of rank 3 about large means, and what float32 makes of them."""
    X = rng.standard_normal((n, 3)) @ rng.standard_normal((3, d)) + 1000
    return X, X.astype(np.float32), X[:, 0] + rng.standard_normal(n)


@pytest.mark.parametrize("shape", [(60, 12), (30, 80)], ids=["tall", "wide"])
def test_folds_do_not_fit_the_rounding_of_dependent_columns(rng, monkeypatch, shape):
    monkeypatch.setattr("gramfit.solve.path.folds.WIDEST_ALWAYS_SQUARE", 0)
    (exact, X, y), alphas = low_rank(rng, *shape), [1e-7, 1e-5, 1]
    expected = gramfit.ridge_cv(exact, y, alphas, folds=2).cv_mse
    np.testing.assert_allclose(gramfit.ridge_cv(X, y, alphas, folds=2).cv_mse, expected, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:Trust about")
@pytest.mark.parametrize("shape", [(60, 12), (30, 50), (30, 520)], ids=["tall", "wide", "wider"])
def test_nor_does_leaving_one_out(rng, shape):
    exact, X, y = low_rank(rng, *shape)
    search = RidgeCV([1e-7, 1e-5, 1], store_cv_results=True)
    ours, expected = (search.fit(each, y).cv_results_.mean(axis=0) for each in (X, exact))
    np.testing.assert_allclose(ours, expected, rtol=1e-3)

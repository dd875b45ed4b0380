"""Sparse columns keep the promise with no pass that fills them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit.solve.exact import plan, unwhitened
from gramfit.solve.factor import rank
from gramfit.sources.transposed import WideRows
from support.plans import watch
from support.realistic import one_hot


@pytest.fixture
def dummies(rng, monkeypatch):
    """Towns within regions, and a third category, with every level kept."""
    monkeypatch.setattr(unwhitened, "_QUICK_WHITENING", 0)
    town, other = rng.integers(0, 90, 1500), rng.integers(0, 7, 1500)
    parts = np.eye(90)[town], np.eye(9)[town // 10], np.eye(7)[other], rng.normal(size=(1500, 1))
    return np.hstack(parts), town


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("by_town", [False, True])
def test_dependences_need_no_whitening(
    dummies, rng, either_backend, monkeypatch, intercept, by_town
):
    X, town = dummies
    X = np.c_[X, rng.normal(size=90)[town]] if by_town else X
    y, options = rng.normal(size=1500), {"intercept": intercept, "weights": rng.random(1500)}
    with pytest.warns(gramfit.RankWarning):
        expected = gramfit.fit(X, y, **options)
    monkeypatch.delattr(unwhitened, "by_whitening")
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(sp.csr_array(X), y, **options)
    assert fit.rank == expected.rank == 97 - intercept
    assert_array_equal(fit.dependent, expected.dependent)
    assert_allclose(fit.params, expected.params, rtol=0, atol=1e-10)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-8)


@pytest.mark.parametrize("factor", [1, 0.3])
def test_a_near_dependence_is_not_taken_for_one(dummies, rng, either_backend, factor):
    X, y = dummies[0][:, np.r_[1:90, -1]], rng.normal(size=1500)
    X = np.c_[X, factor * X[:, 0] * (1 + 1e-8 * rng.normal(size=1500))]
    fit = gramfit.fit(sp.csr_array(X), y)
    assert fit.rank == 91
    assert_allclose(fit.coef, gramfit.fit(X, y).coef, rtol=1e-8)


def scattered_matrix(rng, n, d, each):
    places = np.repeat(np.arange(n), each), rng.integers(0, d, n * each)
    return sp.csr_array((rng.normal(size=n * each), places), shape=(n, d))


@pytest.mark.parametrize(("n", "d"), [(3000, 900), (1500, 3000)])
def test_wide_columns_go_to_conjugate_gradients(rng, either_backend, n, d):
    X, y = scattered_matrix(rng, n, d, 4), rng.normal(size=n)
    fit = gramfit.fit(X, y, alpha=10.0)
    assert fit.solver == "cg"
    centred = X.toarray() - X.mean(axis=0)
    # The error is at most the residual over alpha.
    residual = centred.T @ (y - centred @ fit.coef) - 10 * fit.coef
    assert np.linalg.norm(residual) / 10 < 1e-9 * np.linalg.norm(fit.coef)


def test_the_matrix_takes_over_where_they_are_slow(rng, native, monkeypatch):
    X, y = scattered_matrix(rng, 1000, 900, 6), rng.normal(size=1000)
    X = X + sp.eye(1000, 900)
    tried = watch(monkeypatch)
    fit = gramfit.fit(X, y, cov=None)
    assert tried == [("trial_cg", False), ("gram", True)]
    assert_allclose(fit.coef, gramfit.fit(X.toarray(), y).coef, rtol=0, atol=1e-8)


def test_wide_columns_are_measured_once_when_they_give_up(rng, native, monkeypatch):
    X, y = scattered_matrix(rng, 60, 600, 20), rng.normal(size=60)
    measured, measure = [], plan.measure_columns
    monkeypatch.setattr(plan, "affordable_steps", lambda _: 1)
    monkeypatch.setattr(plan, "steps_on_rows", lambda *_: 1)
    monkeypatch.setattr(plan, "measure_columns", lambda b: measured.append(b) or measure(b))
    assert gramfit.fit(X, y, alpha=1.0).solver == "dual"
    assert len(measured) == 1


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 0.5])
@pytest.mark.parametrize("repeats", [0, 3])
def test_the_n_by_n_form_writes_no_column_out(
    rng, either_backend, monkeypatch, intercept, alpha, repeats
):
    X = scattered_matrix(rng, 40, 700, 6).tocsr()[np.r_[:40, :repeats]].astype(np.float32)
    y, weights = rng.normal(size=(X.shape[0], 2)), rng.integers(0, 4, X.shape[0])
    options = {"weights": weights, "alpha": alpha, "intercept": intercept}
    expected = gramfit.fit(X.toarray(), y, **options)
    monkeypatch.delattr(WideRows, "columns")
    fit = gramfit.fit(X, y, **options)
    assert (fit.solver, fit.rank) == ("dual", expected.rank)
    np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-11)


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize(("n", "iterates"), [(60, False), (1500, True)])
def test_wide_folds_share_one_eigensolve_or_iterate(rng, either_backend, monkeypatch, n, iterates):
    X, y, alphas = scattered_matrix(rng, n, 3000, 4).tocsr(), rng.normal(size=n), [3.0, 30.0]
    folds, errors = np.arange(n) % 2, np.zeros((2, 2))
    for fold, i in np.ndindex(2, 2):
        fit = gramfit.fit(X[folds != fold], y[folds != fold], alpha=alphas[i])
        errors[fold, i] = np.mean((fit.predict(X[folds == fold]) - y[folds == fold]) ** 2)
    monkeypatch.delattr(WideRows, "columns")
    if iterates:
        monkeypatch.delattr("gramfit.solve.path.kernel.Kernel.matrix")
    path = gramfit.ridge_cv(X, y, alphas, folds=folds)
    np.testing.assert_allclose(path.cv_mse, errors.mean(axis=0), rtol=1e-8)


@pytest.mark.parametrize("numbers", [0, 2])
def test_ridge_does_not_whiten_float32_dummies_to_look_for_rounding(
    rng, either_backend, monkeypatch, numbers
):
    X = sp.hstack([one_hot(1500, 4, 25), rng.standard_normal((1500, numbers))], "csr", "f4")
    y, options = rng.standard_normal(1500), {"alphas": [1e-3, 1e3, 1e9], "folds": 3}
    exact = gramfit.ridge_cv(X.astype("f8"), X @ np.ones(X.shape[1]) + y, **options)
    monkeypatch.setattr(unwhitened, "_QUICK_WHITENING", 0)
    monkeypatch.delattr(rank, "_whitened_sums")
    path = gramfit.ridge_cv(X, X @ np.ones(X.shape[1]) + y, **options)
    assert_allclose(path.cv_mse, exact.cv_mse, rtol=1e-6)

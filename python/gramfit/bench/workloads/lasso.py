"""Lasso paths and non-negative fits, beside exact solvers and the fastest inexact ones."""

from functools import partial
from typing import Any, Literal

import numpy as np

from gramfit._types import Array
from gramfit.api.fitting import fit
from gramfit.api.lasso_path import lasso_cv
from gramfit.backends.settings import info
from gramfit.bench.peers import installed
from gramfit.bench.problems import Shape
from gramfit.bench.workloads.workload import Call, Workload, quietly


def _sample(n: float, d: int, correlation: float) -> tuple[Array, Array]:
    """Twenty features matter, and explain three quarters of y."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((round(n), d))
    X *= (1 - correlation) ** 0.5
    X += correlation**0.5 * rng.standard_normal((len(X), 1))
    signal = X[:, :20] @ rng.standard_normal(20)
    return X, signal + signal.std() / 3**0.5 * rng.standard_normal(len(X))


def _grid(X: Array, y: Array, least: float) -> Any:
    return 2 * np.abs(X.T @ (y - y.mean())).max() * np.geomspace(1, least, 100)


def _lars_on_gram(models: Any, X: Array, y: Array, l1s: Array) -> Array:
    n, mean = len(y), X.mean(axis=0)
    gram, rhs = X.T @ X - n * np.outer(mean, mean), X.T @ (y - y.mean())
    knots, _, coefs = models.lars_path_gram(
        rhs, gram, n_samples=n, method="lasso", alpha_min=l1s[-1] / (2 * n)
    )
    return np.transpose([np.interp(-l1s, -2 * n * knots, path) for path in coefs])


def tall_path(scale: float) -> Workload:
    X, y = _sample(200_000 * scale, 200, 0.5)
    l1s = _grid(X, y, 1e-3)
    peers: dict[str, Call] = {}
    if models := installed("sklearn.linear_model"):
        peers["LARS on NumPy's Gram"] = partial(_lars_on_gram, models, X, y, l1s)
    ours = partial(lasso_cv, X, y, l1s, folds=None)
    return Workload(f"lasso path, {Shape(len(X), 200)}", (X, y), ours, peers)


def folded_path(scale: float) -> Workload:
    X, y = _sample(200_000 * scale, 200, 0.5)
    peers: dict[str, Call] = {}
    if models := installed("sklearn.linear_model"):
        peers["LassoCV"] = quietly(partial(models.LassoCV(alphas=100, cv=5).fit, X, y))
    label = f"lasso path with 5 folds, {Shape(len(X), 200)}"
    return Workload(label, (X, y), partial(lasso_cv, X, y, folds=5), peers)


def wide_path(scale: float, correlation: float = 0.5, order: Literal["C", "F"] = "C") -> Workload:
    X, y = _sample(1000 * scale, 20_000, correlation)
    X, l1s = np.asarray(X, order=order), _grid(X, y, 1e-2)
    peers: dict[str, Call] = {}
    if adelie := installed("adelie"):
        columns, threads = np.asfortranarray(X), info()["n_threads"]
        options = {"lmda_path": l1s / (2 * len(y)), "early_exit": False, "progress_bar": False}
        peers["adelie, F order"] = lambda: adelie.grpnet(
            columns, adelie.glm.gaussian(y), n_threads=threads, **options
        )
    label = f"lasso path, correlation {correlation}, {order} order, {Shape(len(X), 20_000)}"
    return Workload(label, (X, y), partial(lasso_cv, X, y, l1s, folds=None), peers)


def non_negative(scale: float) -> Workload:
    from scipy.optimize import nnls

    X, y = _sample(200_000 * scale, 100, 0.5)
    y += X[:, 20:70].sum(axis=1)  # so that about half of the coefficients are positive

    def on_gram() -> Array:
        lower = np.linalg.cholesky(X.T @ X)
        return nnls(lower.T, np.linalg.solve(lower, X.T @ y))[0]

    ours = partial(fit, X, y, bounds=(0, None), intercept=False)
    peers: dict[str, Call] = {"nnls": partial(nnls, X, y), "nnls on NumPy's Gram": on_gram}
    return Workload(f"non-negative, {Shape(len(X), 100)}", (X, y), ours, peers)

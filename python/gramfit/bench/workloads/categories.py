"""Categories, from the frame as a user holds it, and sparse X."""

from functools import partial
from typing import Any

import numpy as np

from gramfit._errors import missing_extra
from gramfit._types import Array
from gramfit.api.fitting import fit
from gramfit.bench.peers import installed
from gramfit.bench.problems import Shape
from gramfit.bench.workloads.workload import Call, Workload

_LEVELS, _ALPHA = (10, 30, 100, 300, 1000), 1.0


def _table(scale: float) -> tuple[Array, dict[int, Array], Array]:
    """Ten numbers, the codes of a category of each size, and y."""
    rng, n = np.random.default_rng(0), round(1_000_000 * scale)
    numbers, codes = rng.standard_normal((10, n)).T, {}
    y = numbers @ rng.standard_normal(10) + rng.standard_normal(n)
    for count in _LEVELS:
        codes[count] = rng.integers(0, count, n)
        y += rng.standard_normal(count)[codes[count]]
    return numbers, codes, y


def _ridge_by_sandwich(matrix: Any, y: Array, ones: Array) -> Any:
    import scipy.linalg

    mean = matrix.transpose_matvec(ones) / len(y)
    gram = matrix.sandwich(ones) - len(y) * np.outer(mean, mean) + _ALPHA * np.eye(len(mean))
    return scipy.linalg.solve(gram, matrix.transpose_matvec(y - y.mean()), assume_a="pos")


def frame(scale: float) -> Workload:
    if not (pd := installed("pandas")):
        raise missing_extra("io", "The workload with categories")
    numbers, codes, y = _table(scale)
    X = pd.DataFrame({f"x{j}": column for j, column in enumerate(numbers.T)})
    for count, column in codes.items():
        X[f"c{count}"] = pd.Categorical.from_codes(column, [f"level {i}" for i in range(count)])
    peers: dict[str, Call] = {}
    if tabmat := installed("tabmat"):
        matrix = tabmat.from_pandas(X, cat_threshold=0)
        peers["tabmat and a solve"] = partial(_ridge_by_sandwich, matrix, y, np.ones(len(y)))
    if glum := installed("glum"):
        model = glum.GeneralizedLinearRegressor(alpha=_ALPHA / len(y), l1_ratio=0)
        peers["glum"] = partial(model.fit, X, y)
    label = f"ridge with {len(codes)} categories, {Shape(*X.shape)}"
    return Workload(label, (X, y), partial(fit, X, y, alpha=_ALPHA), peers)


def one_hot(scale: float) -> Workload:
    import scipy.sparse as sp

    numbers, codes, y = _table(scale)
    dummies = [sp.csr_matrix(sp.eye(count))[column] for count, column in codes.items()]
    X: Any = sp.hstack([sp.csr_matrix(numbers), *dummies], format="csr")
    peers: dict[str, Call] = {}
    if models := installed("sklearn.linear_model"):
        peers["scikit-learn"] = partial(models.Ridge(_ALPHA).fit, X, y)
    label = f"ridge on one-hot CSR, {Shape(*X.shape)}"
    return Workload(label, (X, y), partial(fit, X, y, alpha=_ALPHA), peers)


def _scattered(scale: float) -> tuple[Any, Array]:
    import scipy.sparse as sp

    rng, n, d, per_row = np.random.default_rng(0), round(500_000 * scale), 2000, 20
    # Sorted draws, moved apart by their ranks, are distinct.
    columns = np.sort(rng.integers(0, d - per_row + 1, (n, per_row)), axis=1) + np.arange(per_row)
    X = sp.csr_matrix(
        (rng.random(n * per_row), columns.ravel(), per_row * np.arange(n + 1)), (n, d)
    )
    return X, X @ rng.standard_normal(d) + rng.standard_normal(n)


def coefficients(scale: float) -> Workload:
    X, y = _scattered(scale)
    peers: dict[str, Call] = {}
    if models := installed("sklearn.linear_model"):
        peers["scikit-learn"] = partial(models.LinearRegression(tol=1e-10).fit, X, y)
    label = f"CSR, coefficients only, {Shape(*X.shape)}"
    return Workload(label, (X, y), partial(fit, X, y, cov=None), peers)


def standard_errors(scale: float) -> Workload:
    X, y = _scattered(scale)
    peers: dict[str, Call] = {}
    if tabmat := installed("tabmat"):
        peers["tabmat"] = partial(tabmat.SparseMatrix(X.tocsc()).sandwich, np.ones(len(y)))
    label = f"CSR, standard errors, {Shape(*X.shape)}"
    return Workload(label, (X, y), lambda: fit(X, y).stderr, peers)

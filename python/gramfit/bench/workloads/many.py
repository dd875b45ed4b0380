"""A fit for each group, and for each window."""

from functools import partial

import numpy as np

from gramfit._types import Array
from gramfit.api.groups import fit_groups
from gramfit.api.rolling import fit_rolling
from gramfit.bench.peers import installed
from gramfit.bench.problems import Shape, generate
from gramfit.bench.workloads.workload import Call, Workload

GROUPS, WINDOWS = Shape(2_000_000, 5), Shape(1_000_000, 5)
_NAMES = [f"x{j}" for j in range(5)]
_WINDOW = 250


def _by_bincount(X: Array, y: Array, labels: Array) -> Array:
    """The normal equations of each group, with no centring and no check."""
    columns, count = [None, *X.T, y], labels.max() + 1
    sums = np.empty((count, len(columns), len(columns)))
    for i, first in enumerate(columns):
        for j, second in enumerate(columns[: min(i + 1, len(columns) - 1)]):
            products = first if second is None else first * second
            sums[:, i, j] = sums[:, j, i] = np.bincount(labels, products, count)
    return np.linalg.solve(sums[:, :-1, :-1], sums[:, :-1, -1:])[..., 0]


def groups(scale: float) -> Workload:
    shape, count = GROUPS.scaled(scale), round(20_000 * scale)
    (X, y), labels = generate(shape), np.random.default_rng(1).integers(0, count, shape.n)
    peers: dict[str, Call] = {"NumPy bincount": partial(_by_bincount, X, y, labels)}
    if pl := installed("polars"):
        agg = pl.DataFrame(X, _NAMES).with_columns(y=y, g=labels).group_by("g").agg
        if pds := installed("polars_ds"):
            peers["polars-ds"] = partial(agg, pds.lin_reg(*_NAMES, target="y", add_bias=True))
        if installed("polars_ols"):
            ols = pl.col("y").least_squares.ols(*_NAMES, add_intercept=True, mode="coefficients")
            peers["polars-ols"] = partial(agg, ols)
    ours = partial(fit_groups, X, y, labels)
    return Workload(f"{count:,} unsorted groups, {shape}", (X, y, labels), ours, peers)


def windows(scale: float) -> Workload:
    X, y = generate(shape := WINDOWS.scaled(scale))
    peers: dict[str, Call] = {}
    if pl := installed("polars"):
        select = pl.DataFrame(X, _NAMES).with_columns(y=y).select
        if pds := installed("polars_ds"):
            of_ds = pds.rolling_lin_reg(*_NAMES, target="y", window_size=_WINDOW, add_bias=True)
            peers["polars-ds"] = partial(select, of_ds)
        if installed("polars_ols"):
            of_ols = pl.col("y").least_squares.rolling_ols(
                *_NAMES, window_size=_WINDOW, add_intercept=True, mode="coefficients"
            )
            peers["polars-ols"] = partial(select, of_ols)
    slow: dict[str, Call] = {}
    if rolling := installed("statsmodels.regression.rolling"):
        design = np.column_stack([np.ones(len(y)), X])
        slow["statsmodels"] = lambda: rolling.RollingOLS(y, design, _WINDOW).fit(params_only=True)
    ours = partial(fit_rolling, X, y, _WINDOW)
    return Workload(f"windows of {_WINDOW}, {shape}", (X, y), ours, peers, slow)

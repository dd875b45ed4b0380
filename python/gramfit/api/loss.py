"""The loss, its gradient and the likelihood that it stands for.

With several targets, each returns a value for each target, on a last axis.
"""

import math
from typing import Any

import numpy as np

from gramfit._checks import check_number, check_real
from gramfit._tables import dense, spans
from gramfit._types import DataLike, Floats
from gramfit.columns.reader import Reader
from gramfit.solve.surface import gradient_pass
from gramfit.sources.bad_values import FILL_ADVICE, raise_for_bad_value
from gramfit.sources.memory import MemorySource

_NUMBERS_AT_ONCE = 1 << 16


def _mean_square(prediction: DataLike, target: DataLike) -> tuple[Any, int]:
    given = {"prediction": prediction, "target": target}
    a, b = (Reader([v] if np.isscalar(v) else v, name) for name, v in given.items())
    if (a.n_rows, a.n_cols) != (b.n_rows, b.n_cols) or a.n_rows * a.n_cols == 0:
        raise ValueError(
            "prediction and target must have the same shape, and not be empty; got "
            f"{np.shape(prediction)} and {np.shape(target)}."
        )
    total = np.zeros(a.n_cols)
    for rows in spans(a.n_rows, _NUMBERS_AT_ONCE // a.n_cols):
        values = dense(a.read(rows)), dense(b.read(rows))
        with np.errstate(all="ignore"):
            total += ((values[0] - values[1]) ** 2).sum(axis=0)
        for name, part in zip(given, values, strict=True) if not np.isfinite(total).all() else ():
            for row, column in np.argwhere(~np.isfinite(part))[:1]:
                word = "NaN" if np.isnan(part[row, column]) else part[row, column]
                raise ValueError(f"{name} has {word} at row {rows.start + row}, column {column}.")
    mean = total / a.n_rows
    return float(mean[0]) if a.flat or b.flat else mean, a.n_rows


def mse(prediction: DataLike, target: DataLike) -> Any:
    """The mean of r**2."""
    return _mean_square(prediction, target)[0]


def quadratic_loss(prediction: DataLike, target: DataLike) -> Any:
    """The mean of r**2 / 2. Every learning rate refers to this loss."""
    return mse(prediction, target) / 2


def log_likelihood(prediction: DataLike, target: DataLike, sigma: float) -> Any:
    """The log of the density of all the targets, if each is normal about its prediction."""
    sigma = check_number("sigma", sigma, positive=True)
    mean, n = _mean_square(prediction, target)
    return -n * (math.log(2 * math.pi) / 2 + math.log(sigma) + mean / sigma / sigma / 2)


def gradient(X: DataLike, y: DataLike, w: DataLike) -> Floats:
    """X.T @ (X @ w - y) / n, the gradient of the quadratic loss, from one reading of X."""
    source = MemorySource(X, y)
    d, k, flat = source.schema.n_features, source.schema.n_targets, source.schema.single_target
    coef, shape = np.atleast_1d(check_real("w", w)), (d,) if flat else (d, k)
    if coef.shape != shape or not np.isfinite(coef).all():
        raise ValueError(
            f"w must be finite, and of shape {shape} to match X and y; got shape {coef.shape}."
        )
    if source.n_rows == 0:
        raise ValueError("X has no rows.")
    models = coef.reshape(d, k).T
    total, _ = gradient_pass(source, np.zeros(d + k), models, np.arange(k, dtype=np.int64))
    if not np.isfinite(total).all():
        for block in source.blocks():
            raise_for_bad_value(block, FILL_ADVICE)
        raise ValueError("The gradient overflows float64. Rescale X, y or w.")
    return np.asarray((total[0] if flat else total.T) / source.n_rows)

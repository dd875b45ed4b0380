"""The raw Gram matrix, for users who want the building block."""

import functools

import numpy as np

from gramfit._limits import check_memory
from gramfit._types import DataLike, Floats
from gramfit.backends.protocol import Sums
from gramfit.moments.sums import add_sums, sum_block
from gramfit.sources.bad_values import FILL_ADVICE, raise_for_bad_value
from gramfit.sources.memory import NO_TARGETS, MemorySource
from gramfit.sources.source import Block


def _checked_sums(origin: Floats, block: Block) -> Sums:
    sums = sum_block(origin, None, block)
    if not np.isfinite(sums.squares).all():
        raise_for_bad_value(block, FILL_ADVICE)
    return sums


def gram(X: DataLike, weights: DataLike = None) -> Floats:
    """X.T @ diag(weights) @ X, summed in float64 with no copy of X."""
    source = MemorySource(X, NO_TARGETS, weights)
    d = source.schema.n_features
    check_memory(d, "Take fewer columns at a time.", matrices=3)
    with np.errstate(over="ignore", invalid="ignore"):
        product = source.run(functools.partial(_checked_sums, np.zeros(d)), add_sums).cross
    for column in np.flatnonzero(~np.isfinite(product.diagonal()))[:1]:
        _, name = source.schema.describe(int(column))
        raise ValueError(f"X {name} has values whose squares overflow float64. Rescale it.")
    return product

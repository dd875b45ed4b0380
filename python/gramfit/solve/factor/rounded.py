"""Columns that are dependent but for their rounding to float32 or float16.

See "Rank" in docs/derivations.md.
"""

import math

import numpy as np

from gramfit._types import Floats, Ints
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import row_norms
from gramfit.moments.rounding import Rounding
from gramfit.solve.factor.triangular import Factor, estimate_inverse_norm

# Power iteration understates the norm of the inverse, but seldom its root by this much.
_MARGIN = 4
# Stands for the rounding of an exact column, so that pivoting takes all of those first.
_EXACT = 1e-30
# The same where exact columns may depend on each other, which leaves float64's rounding.
_FINEST = 1e-8


def may_be_rounding(factor: Factor, rounding: Rounding | None) -> bool:
    """In O(d): whether the kept columns come near enough to dependence to be looked at."""
    if rounding is None:
        return False
    return _MARGIN * rounding.largest_allowance(factor.scale) * math.sqrt(factor.inverse_norm) >= 1


def _rounded_columns(root: Floats, kept: Ints, scale: Floats, rounding: Rounding) -> Ints:
    """Some of the `kept` columns that lie within rounding of the others, if there are any.

    Row j of `root` stands for the scaled column j. Pivoting in units of each column's rounding
    leaves such columns to the end, and the coarsest of them last.
    """
    backend, units = current_backend(), np.maximum(rounding.sizes / scale, _EXACT)[kept]
    reduced, order = backend.pivoted_qr(root[kept] / units[:, None], len(kept))
    lower, columns = reduced[:, : len(kept)] * units[order, None], kept[order]

    def allowance(combinations: Floats) -> Floats:
        vectors = np.zeros((len(combinations), len(scale)))
        vectors[:, columns] = combinations / scale[columns]
        return rounding.allowance(vectors)

    # Row i of the inverse combines the first i + 1 columns into a vector of unit length.
    within = allowance(backend.solve_lower(lower, np.eye(len(kept)), transposed=True)) >= 1
    if not within.any():
        return kept[:0]
    rank = int(within.argmax())
    expansion = backend.solve_lower(
        lower[:rank, :rank].copy(), lower[rank:, :rank], transposed=True
    )
    residuals = np.hstack([-expansion, np.eye(len(expansion))])
    near = row_norms(lower[rank:, rank:]) <= allowance(residuals)
    near[0] = True
    return np.asarray(columns[rank:][near])


def without_rounded(
    factor: Factor, whitened_rhs: Floats, rounding: Rounding
) -> tuple[Factor, Floats, Floats] | None:
    """The factor with such columns dropped too, or None if there are none.

    Also returns its right-hand sides, and each dropped column's distance from the kept ones.
    """
    backend, kept, dropped = current_backend(), factor.kept, factor.dropped
    root = factor.scaled_columns()
    if len(dropped):
        # Start from the most precise columns, or one would be lost with the noise that it equals.
        live = np.append(kept, dropped)
        units = np.maximum(rounding.sizes / factor.scale, _FINEST)[live, None]
        order = backend.pivoted_qr(root[live] / units, len(live))[1]
        kept, dropped = np.split(live[order], [factor.rank])
    while len(kept) and len(more := _rounded_columns(root, kept, factor.scale, rounding)):
        kept, dropped = np.setdiff1d(kept, more), np.append(dropped, more)
    if (rank := len(kept)) == factor.rank:
        return None
    reduced, order = backend.pivoted_qr(np.vstack([root[kept], root[dropped], whitened_rhs]), rank)
    lower, rest, rhs = np.split(reduced, [rank, rank + len(dropped)])
    lower = lower[:, :rank].copy()
    expansion = backend.solve_lower(lower, rest[:, :rank], transposed=True)
    smaller = Factor(
        factor.scale, kept[order], lower, estimate_inverse_norm(lower), dropped, expansion
    )
    return smaller, rhs[:, :rank], row_norms(rest[:, rank:])

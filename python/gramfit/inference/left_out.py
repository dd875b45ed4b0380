"""How the coefficients move when a cluster is left out, from that cluster's moments.

Write H for a cluster's products of whitened rows, T for those of all rows, and s for its sum of
scores. Leaving it out moves the coefficients by -(T - H)^-1 s. T is the identity but for rounding.
Symmetric matrices are packed: a row for each cluster holds the lower triangle.
"""

import math
from typing import NamedTuple

import numpy as np

from gramfit._options import Options
from gramfit._types import Floats
from gramfit.backends.many import PARAMS
from gramfit.backends.settings import current_backend
from gramfit.many.solve import Batch
from gramfit.moments.equations import row_norms
from gramfit.sources.source import Schema

# If H has a smaller norm, T - H is far from singular. The traces of all H add up to the number of
# columns, so only about that many clusters can exceed it.
_INFLUENTIAL = 0.9


class Shifts(NamedTuple):
    values: Floats  # (clusters, k, columns), with the opposite sign
    lone: list[Floats]  # the null vectors of each T - H that has any
    least: float  # their least eigenvalue that is not zero
    gain: float = 1.0  # by which H carries more rounding than a sum of products does


def products_of(moments: Floats, d: int, k: int) -> tuple[Floats, Floats]:
    """H, and (clusters, k, d + 1): each target's s, and then its squares."""
    i, j = np.nonzero(np.tri(d + k, d + 1))  # the columns of each product; j = d is a square
    weight, mean, products = moments[:, 1:2], moments[:, 2 : 2 + d + k], moments[:, -len(i) :]
    products = products + (weight * mean)[:, i] * mean[:, np.where(j == d, i, j)]
    grams, sums = np.split(products, [d * (d + 1) // 2], axis=1)
    return grams, sums.reshape(-1, k, d + 1)


def shifts_of(total: Floats, grams: Floats, sums: Floats, zero: float) -> Shifts:
    """From T and the `products_of` the clusters. An eigenvalue up to `zero` counts as none."""
    backend, (count, k, _), d = current_backend(), sums.shape, len(total)
    lower, batch = np.tril_indices(d), Batch(Schema(d, k, False), Options(intercept=False), PARAMS)
    # These are the moments, with means of zero, of a regression whose solution is the shift.
    others = np.zeros((count, batch.shape(1).state_size))
    left, right = np.split(others[:, -grams.shape[1] - k * (d + 1) :], [grams.shape[1]], axis=1)
    others[:, :2], left[:], right[:] = (d + 1, 1), total[lower] - grams, sums.reshape(count, -1)
    table = backend.solve_moments(others, batch.rule(1, 0, None), batch.shape(1))
    shifts, lone, least = table[:, batch.columns["params"]].reshape(-1, k, d), [], 1.0
    squares = np.einsum("gi,gi,i->g", grams, grams, 2.0 - np.equal(*lower))
    for g in np.flatnonzero(squares > _INFLUENTIAL**2):
        matrix = np.empty((d, d))
        matrix[lower] = matrix.T[lower] = left[g]
        values, vectors = backend.eigh(matrix)
        kept = values > zero
        along = backend.cross_product(vectors[kept].T, sums[g, :, :d].T) / values[kept, None]
        shifts[g] = backend.cross_product(along, vectors[kept])
        # A null vector is less sure beside a small eigenvalue, so its overlaps count for less.
        smallest = values[kept].min(initial=1)
        lone.append(vectors[~kept] * math.sqrt(smallest))
        least = min(least, smallest)
    return Shifts(shifts, lone, least)


def two_stage_shifts(
    total: Floats, grams: Floats, sums: Floats, zero: float, loadings: Floats, size: float
) -> Shifts:
    """The features are the whitened predictions u, and then the surplus instruments.

    The targets are the first stage's residuals v, and then the second's. The features themselves
    are u + v @ loadings, where the second term has the norm `size`. `sums` are less their totals.
    """
    (p, d), (i, j) = loadings.shape, np.tril_indices(loadings.shape[1])
    first = shifts_of(total, grams, sums[:, :p], zero).values
    # Without a cluster, the predictions are u - [u | surplus] @ first' @ loadings.
    moved = np.einsum("gpa,gta->gpt", first, sums[..., :-1])
    half = sums[:, :p, :d] - np.einsum("gpq,qd->gpd", moved[..., :p], loadings) / 2
    grams = grams[:, : len(i)].copy()
    for row, column in ((i, j), (j, i)):
        grams += np.einsum("gpi,pi->gi", half[..., row], loadings[:, column])
    second = np.delete(sums[:, p:], np.s_[d:-1], axis=2)
    second[..., :d] -= np.einsum("gpk,pd->gkd", moved[..., p:], loadings)
    reach = 1 + float((row_norms(first) @ row_norms(loadings)).max())
    gain = reach * (reach + size)
    return shifts_of(total[:d, :d], grams, second, zero * gain)._replace(gain=gain)

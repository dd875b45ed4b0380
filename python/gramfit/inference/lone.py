"""Directions that rest on one row or cluster: fitted values along them are zero in all the others.

The fit then leaves no residual along them, so the scores say nothing of their noise, and the meat
is singular there. Only if it is singular are they sought, by one more pass.

Each row or cluster gets a tag a of its own. The fitted values along a unit vector v weigh the tags,
with the mean v'Av and the mean square v'Bv, where A and B sum w a u u' and w a^2 u u'. So v rests
on one of them if it is an eigenvector of A, along which the tags have no variance.
"""

import math
import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from gramfit._types import Floats
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.inference.fit_results import FitResults
from gramfit.inference.roots import congruent
from gramfit.inference.scores import CarefulScores, Scores, with_constant
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Source

# For each row of a block, the number of its cluster, or NaN if it stands for several.
Owners = Callable[[Block], Floats]

# The eigenvectors that are kept lie this far below the others, so that rounding mixes them little.
_WEAK = 1e-4
# Its multiples, modulo 1, are the most evenly spread of any number's.
GOLDEN = (math.sqrt(5) - 1) / 2
# Safety factors: on the error in A and B, and on its square where a variance is summed from rows.
MARGIN, _SQUARED_MARGIN = 16, 1e10


def each_row(copies: bool, block: Block) -> Floats:
    """With `copies`, a weight counts rows."""
    owners = np.arange(len(block), dtype=np.float64) + block.first_row
    if copies and block.weights is not None:
        owners[block.weights > 1] = np.nan
    return owners


def tags_of(owners: Owners, block: Block) -> tuple[Floats, Floats]:
    """The mean and the variance of each row's tags."""
    tags = owners(block) * GOLDEN % 1
    return np.nan_to_num(tags, nan=0.5), np.isnan(tags) / 4


def _tagged_moments(scores: Scores, owners: Owners, block: Block) -> Floats:
    (x, shift), (tags, spread) = scores.regressors(block), tags_of(owners, block)
    weights, none = 1 if block.weights is None else block.weights, np.empty((len(block), 0))
    weighted = (Rows(x, none, weights * factors) for factors in (tags, tags**2 + spread))
    moments = partial(current_backend().moments, origin=shift, centre=False)
    return np.array([with_constant(moments(rows)) for rows in weighted])


def _variances(
    scores: CarefulScores, owners: Owners, directions: Floats, means: Floats, block: Block
) -> Floats:
    fitted = current_backend().cross_product(directions.T, scores.regressors(block)[0].T)
    (tags, spread), weights = tags_of(owners, block), 1 if block.weights is None else block.weights
    return np.asarray((fitted**2 * ((tags - means[:, None]) ** 2 + spread) * weights).sum(axis=1))


def lone_directions(
    results: FitResults, scores: Scores, source: Source, owners: Owners, meat: Floats, error: float
) -> Floats:
    """Orthonormal rows in the Basis. `error` bounds that of a standard deviation from `meat`."""
    backend, size = current_backend(), len(meat)
    product, floor, none = backend.cross_product, 4 * error**2, np.empty((0, size))
    if not np.isfinite(meat).all() or backend.cholesky(meat, np.full(size, -floor)) is not None:
        return none
    pieces = DerivedSource(source, 4 * scores.width)
    moments = pieces.run(partial(_tagged_moments, scores, owners), operator.add)
    rounding = max(scores.moment_rounding, results.solution.factor_error, results.noise)
    if 0 < results.n_clusters <= size:
        # So few clusters always make the meat singular. This test is cheaper than eigenvectors.
        first, second = (congruent(matrix, scores.to_basis) for matrix in moments)
        spread = second - product(first, first)
        if backend.cholesky(spread, np.full(size, -MARGIN * rounding)) is not None:
            return none
    values, vectors = backend.eigh(meat)
    weak = vectors[values <= max(_WEAK * values[-1], floor / _WEAK)]
    to_weak = product(scores.to_basis.T, weak.T)
    first, second = (congruent(matrix, to_weak) for matrix in moments)
    means, axes = backend.eigh(first)
    variances = (product(axes.T, second) * axes).sum(axis=1) - means**2
    lone = variances <= MARGIN * rounding
    directions = product(axes[lone].T, weak)
    if lone.any() and isinstance(scores, CarefulScores):
        # That difference cannot tell a lone row from one with a dominant weight.
        visit = partial(_variances, scores, owners, directions, means[lone])
        directions = directions[pieces.run(visit, operator.add) <= _SQUARED_MARGIN * rounding**2]
    return directions

"""Features that are zero in all rows or clusters but one, as the treatment of a single firm is.

Taking absorbed effects off spreads such a feature over all the rows, which hides it from `lone.py`.
So it is sought in the rows as they were given, by the same test of the variance of their tags.
The test also covers 1 - x for each feature x, and the dummy of each category's reference level.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._tables import dense
from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.effects.tapped import TappedSource
from gramfit.effects.within import Demeaning, WithinSource
from gramfit.inference.basis import Basis, directions
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone import GOLDEN, MARGIN, Owners, tags_of
from gramfit.moments.equations import EPS
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Schema

# The sampled rows, as shares of a block. They clear most features, which then need no pass.
_SAMPLE = np.sort(np.arange(1024) * GOLDEN % 1)


def _candidates(schema: Schema) -> list[tuple[Sequence[int], float]]:
    """Each is the sum of some features, plus a constant."""
    features = [[j] for j in range(schema.n_features)]
    categories = [columns for columns in schema.term_map().values() if len(columns) > 1]
    return [(columns, 0.0) for columns in features] + [
        (columns, -1.0) for columns in [*features, *categories]
    ]


def _in_several(demeaning: Demeaning, block: Block) -> Flags:
    """(sets, candidates): whether it is nonzero in two sampled clusters, periods or rows."""
    rows = (
        np.arange(len(block))
        if len(block) <= len(_SAMPLE)
        else (_SAMPLE * len(block)).astype(np.int64)
    )
    if len(rows) and (weights := demeaning.placer.place(block)[0].weights) is not None:
        rows = rows[weights[rows] != 0]
    x, by_set = dense(block.x, rows).T, []
    sums = [x[list(columns)].sum(axis=0) for columns, _ in _candidates(block.schema)[2 * len(x) :]]
    present = np.vstack([x != 0, x != 1, *(total != 1 for total in sums)])
    sets = block.sets("clusters") or block.sets("time")
    for owners in [column.labels().codes[rows] for column in sets] or [rows]:
        first = owners[present.argmax(axis=1), None] if len(rows) else 0
        by_set.append((present & (owners != first)).any(axis=1))
    return np.array(by_set)


def _tag_sums(owners: Owners, coef: Floats, constants: Floats, block: Block) -> Floats:
    values = current_backend().project(block.x, np.zeros(coef.shape[1]), coef, constants)
    present = (values != 0) & (block.weights is None or block.weights != 0)
    tags, spread = tags_of(owners, block)
    factors = np.column_stack([np.ones(len(block)), tags, tags**2 + spread])
    return current_backend().cross_product(factors, present.T.astype(np.float64))


def _fitted(demeaning: Demeaning, block: Block) -> list[Block]:
    return [demeaning.placer.place(block)[0]]


def sampled(within: WithinSource) -> TappedSource[Flags]:
    """The rows as they were given. Their first pass also takes the sample."""
    return TappedSource(within.raw, partial(_in_several, within.demeaning), operator.or_)


def lone_features(
    results: FitResults, basis: Basis, within: WithinSource, owners: Owners, several: Flags
) -> list[Floats]:
    """For each row or cluster that has any, their unit vectors in the Basis.

    `several` is what the sample showed for this set of clusters.
    """
    if several.all():
        return []
    candidates, dependent = _candidates(within.schema), basis.factor.dependent
    suspects = [candidates[i] for i in np.flatnonzero(~several)]
    if not (suspects := [suspect for suspect in suspects if not dependent[list(suspect[0])].all()]):
        return []
    coef = np.zeros((len(suspects), len(dependent)))
    constants = np.array([constant for _, constant in suspects])
    for row, (columns, _) in zip(coef, suspects, strict=True):
        row[list(columns)] = 1
    rows = DerivedSource(within.raw.map(partial(_fitted, within.demeaning)), 2 * len(coef) + 4)
    sums = rows.run(partial(_tag_sums, owners, coef, constants), operator.add)
    with np.errstate(all="ignore"):
        mean, square = sums[1:] / sums[0]
    if not len(lone := np.flatnonzero(square - mean**2 <= (slack := MARGIN * results.noise))):
        return []
    lone = lone[np.argsort(mean[lone])]
    vectors = directions(basis.factor.times(coef[lone]))[0]
    return np.split(vectors, np.flatnonzero(np.diff(mean[lone]) > slack) + 1)


def with_lone_instruments(second: FitResults, first: FitResults, predictors: Floats) -> FitResults:
    """Add the second stage's directions that one row or cluster's lone features span in the first.

    Its rows do not show them, as a prediction also has a share of each exogenous feature.
    """
    if not first.lone_features:
        return second
    backend, factor, of_first = current_backend(), second.solution.factor, first.solution.factor
    assert factor is not None
    assert of_first is not None
    product, to_second = backend.cross_product, factor.forward(of_first.times(predictors).T)
    slack = MARGIN * max(second.solution.factor_error, second.noise)
    lone = [np.empty((0, factor.rank)) if second.lone_rows is None else second.lone_rows]
    for vectors in first.lone_features:
        values, axes = backend.eigh(product(vectors.T, vectors.T))
        kept = values > math.sqrt(EPS)
        orthonormal = product(axes[kept].T, vectors) / np.sqrt(values[kept, None])
        images = product(orthonormal.T, to_second)
        shares, axes = backend.eigh(product(images.T, images.T))
        lone.append(product(axes[shares >= 1 - slack].T, images))
    return replace(second, lone_rows=rows) if len(rows := np.vstack(lone)) else second

"""Features that are zero in all rows or clusters but one, as the treatment of a single firm is.

Taking absorbed effects off spreads such a feature over all the rows, which hides it from `lone.py`.
So it is sought in the rows as they were given, by the same test of the variance of their tags.
The test also covers 1 - x for each feature x, and the dummy of each category's reference level.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from gramfit._tables import dense
from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.effects.within import Demeaning, WithinSource
from gramfit.inference.basis import Basis, directions
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone import GOLDEN, MARGIN, Owners, tags_of
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, MappedSource, Schema, T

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


def _visit(demeaning: Demeaning, visit: Callable[[Block], T], block: Block) -> tuple[T, Flags]:
    return visit(block), _in_several(demeaning, block)


def _merge(merge: Callable[[T, T], T], a: tuple[T, Flags], b: tuple[T, Flags]) -> tuple[T, Flags]:
    return merge(a[0], b[0]), a[1] | b[1]


def _tag_sums(owners: Owners, coef: Floats, constants: Floats, block: Block) -> Floats:
    values = current_backend().project(block.x, np.zeros(coef.shape[1]), coef, constants)
    present = (values != 0) & (block.weights is None or block.weights != 0)
    tags, spread = tags_of(owners, block)
    factors = np.column_stack([np.ones(len(block)), tags, tags**2 + spread])
    return current_backend().cross_product(factors, present.T.astype(np.float64))


def _fitted(demeaning: Demeaning, block: Block) -> list[Block]:
    return [demeaning.placer.place(block)[0]]


class Sampled(MappedSource):
    """The given rows of a WithinSource. Its first pass also takes the sample."""

    def __init__(self, within: WithinSource) -> None:
        super().__init__(within.raw, lambda block: [block], within.schema)
        self.demeaning = within.demeaning
        self._several: Flags | None = None

    def run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        if self._several is not None:
            return self.parent.run(visit, merge)
        both = partial(_visit, self.demeaning, visit), partial(_merge, merge)
        result: T
        result, self._several = self.parent.run(*both)
        return result

    def lone_features(
        self, results: FitResults, basis: Basis, owners: Owners, index: int
    ) -> Floats:
        """Their unit vectors in the Basis. `index` is that of the set of clusters."""
        assert self._several is not None
        candidates, dependent = _candidates(self.schema), basis.factor.dependent
        suspects = [candidates[i] for i in np.flatnonzero(~self._several[index])]
        if not (
            suspects := [suspect for suspect in suspects if not dependent[list(suspect[0])].all()]
        ):
            return np.empty((0, basis.size))
        coef = np.zeros((len(suspects), len(dependent)))
        constants = np.array([constant for _, constant in suspects])
        for row, (columns, _) in zip(coef, suspects, strict=True):
            row[list(columns)] = 1
        rows = DerivedSource(self.map(partial(_fitted, self.demeaning)), 2 * len(coef) + 4)
        sums = rows.run(partial(_tag_sums, owners, coef, constants), operator.add)
        with np.errstate(all="ignore"):
            mean, square = sums[1:] / sums[0]
        lone = square - mean**2 <= MARGIN * results.noise
        return directions(basis.factor.times(coef[lone]))[0]

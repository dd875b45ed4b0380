"""Features that are zero in all rows or clusters but one, as the treatment of a single firm is.

Taking absorbed effects off spreads such a feature over all the rows, which hides it from `lone.py`.
So it is sought in the rows as they were given, by the same test of the variance of their tags.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._tables import dense
from gramfit._types import Flags, Floats
from gramfit.data.bad_values import labels_of
from gramfit.data.source import Block, MappedSource, T
from gramfit.data.sources.derived import DerivedSource
from gramfit.inference.basis import Basis, directions
from gramfit.inference.lone import GOLDEN, MARGIN, Owners, tags_of
from gramfit.inference.record import Record
from gramfit.moments.sums import sum_columns
from gramfit.moments.within import Demeaning, WithinSource

# Rows at these shares of each block show that most features are not lone, which spares them a pass.
_SAMPLE = np.sort(np.arange(1024) * GOLDEN % 1)


def _in_several(demeaning: Demeaning, block: Block) -> Flags:
    """(sets, d): whether a sample has the feature in two clusters, or with none in two rows."""
    rows = (
        np.arange(len(block))
        if len(block) <= len(_SAMPLE)
        else (_SAMPLE * len(block)).astype(np.int64)
    )
    if len(rows) and (weights := demeaning.placer.place(block)[0].weights) is not None:
        rows = rows[weights[rows] != 0]
    found, present = [], (dense(block.x, rows) != 0).T
    for owners in [labels.codes[rows] for labels in labels_of(block, "clusters")] or [rows]:
        first = owners[present.argmax(axis=1), None] if len(rows) else 0
        found.append((present & (owners != first)).any(axis=1))
    return np.array(found)


def _visit(demeaning: Demeaning, visit: Callable[[Block], T], block: Block) -> tuple[T, Flags]:
    return visit(block), _in_several(demeaning, block)


def _merge(merge: Callable[[T, T], T], a: tuple[T, Flags], b: tuple[T, Flags]) -> tuple[T, Flags]:
    return merge(a[0], b[0]), a[1] | b[1]


def _tagged_squares(owners: Owners, block: Block) -> Floats:
    tags, spread = tags_of(owners, block)
    present = np.ones(len(block)) if block.weights is None else block.weights != 0
    zeros = np.zeros(block.schema.n_features + block.schema.n_targets)
    blocks = (replace(block, weights=present * each) for each in (1.0, tags, tags**2 + spread))
    return np.array([sum_columns(each, zeros).squares for each in blocks])


def _fitted(demeaning: Demeaning, block: Block) -> list[Block]:
    return [demeaning.placer.place(block)[0]]


class Sampled(MappedSource):
    """The given rows of a WithinSource. Its first pass also takes the sample."""

    def __init__(self, within: WithinSource) -> None:
        super().__init__(within.parent, lambda block: [block], within.schema)
        self.demeaning = within.demeaning
        self._several: Flags | None = None

    def run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        if self._several is not None:
            return self.parent.run(visit, merge)
        both = partial(_visit, self.demeaning, visit), partial(_merge, merge)
        result: T
        result, self._several = self.parent.run(*both)
        return result

    def lone_features(self, record: Record, basis: Basis, owners: Owners, index: int) -> Floats:
        """Their unit vectors in the Basis. `index` is that of the set of clusters."""
        assert self._several is not None
        suspects = ~self._several[index] & ~basis.factor.dependent
        if not suspects.any():
            return np.empty((0, basis.size))
        rows = DerivedSource(self.map(partial(_fitted, self.demeaning)), 4)
        squares = rows.run(partial(_tagged_squares, owners), operator.add)[:, : len(suspects)]
        with np.errstate(all="ignore"):
            mean, square = squares[1:] / squares[0]
        lone = suspects & (square - mean**2 <= MARGIN * record.noise)
        return directions(basis.of_slopes(np.eye(len(lone))[lone]))[0]

"""Slopes for each level: an orthonormal basis of each level's columns, and so its rank.

In that basis the normal equations of one set are diagonal, as they are without slopes. A table over
the levels has a block of rows for each set, and then one for each slope.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramfit._types import Array, Floats
from gramfit.backends.effects import Cells, split
from gramfit.solve.factor.rank import DEPENDENT_BELOW

# A column is dependent in a level if no more than this many of its rounding errors are left.
_ROUNDINGS = 4
# Gram-Schmidt is repeated if it leaves less than this share of a column's norm in some level.
_REPEAT_BELOW = 0.1


class _Column(NamedTuple):
    """A slope's column, or the part of it that is orthogonal to the earlier ones of its set."""

    block: int
    parts: dict[int, Floats]  # by block, the multiple of that raw column in each level
    norms: Floats  # in each level; 0 where it is dependent
    error: Floats  # the norm of the rounding in its raw values, in each level
    values: Floats  # on the cells. Once it is orthogonal, they are divided by `norms`

    @property
    def scale(self) -> Floats:
        return np.divide(1, self.norms, out=np.zeros(len(self.norms)), where=self.norms > 0)


class _LevelSums:
    def __init__(self, codes: Array, size: int, weights: Floats | None) -> None:
        self.codes, self._size, self._weights = codes.astype(np.intp), size, weights
        self.totals: Floats = np.bincount(self.codes, weights, size).astype(np.float64)

    def of(self, values: Floats) -> Floats:
        weighted = values if self._weights is None else values * self._weights
        return np.asarray(np.bincount(self.codes, weighted, self._size), np.float64)


class Slopes:
    """The values in `cells` are less their level's `shifts`, and came with these `roundoffs`."""

    def __init__(
        self,
        cells: Cells,
        sizes: Sequence[int],
        shifts: Sequence[Floats],
        roundoffs: Sequence[float],
    ) -> None:
        self.sizes = [*sizes, *(sizes[owner] for owner in cells.owners)]
        self._columns: list[_Column] = []
        self._roots: list[Floats] = []  # of the weights of the levels, for each slope
        sums = {j: _LevelSums(cells.codes[j], sizes[j], cells.weights) for j in set(cells.owners)}
        for owner, values, shift, roundoff in zip(
            cells.owners, cells.values, shifts, roundoffs, strict=True
        ):
            block, roots = len(sizes) + len(self._columns), np.sqrt(sums[owner].totals)
            earlier = [column for column in self._columns if owner in column.parts]
            norms = np.sqrt(sums[owner].of(values * values))
            error = roundoff * (np.abs(shift) * roots + norms)
            given = _Column(block, {}, norms, error, values)
            self._columns.append(_orthonormal(given, owner, earlier, sums[owner]))
            self._roots.append(roots)
        self.values = tuple(column.values for column in self._columns)
        self.rank = sum(int(np.count_nonzero(column.norms)) for column in self._columns)

    def units(self) -> Floats:
        """For each row of a table in the basis, the effect that fits values near 1, or else 0."""
        pairs = zip(self._roots, self._columns, strict=True)
        slopes = [roots * (column.norms > 0) for roots, column in pairs]
        return np.concatenate([np.ones(sum(self.sizes) - sum(map(len, slopes))), *slopes])

    def sums_in_basis(self, sums: Floats) -> Floats:
        if not self._columns:
            return sums
        raw, out = split(sums, self.sizes), sums.copy()
        for column in self._columns:
            block, parts, scale = column.block, column.parts, column.scale
            terms = ((share * scale)[:, None] * raw[j] for j, share in parts.items())
            split(out, self.sizes)[block][:] = sum(terms)
        return out

    def effects_from_basis(self, effects: Floats) -> Floats:
        if not self._columns:
            return effects
        given, out = split(effects, self.sizes), effects.copy()
        raw = split(out, self.sizes)
        for column in self._columns:
            block, parts, scale = column.block, column.parts, column.scale
            raw[block][:] = 0
            for j, share in parts.items():
                raw[j] += (share * scale)[:, None] * given[block]
        return out

    def null(self, spreads: Sequence[float]) -> Floats:
        """A random mix of each level's dependences as a column, or no column if there is none."""
        if self.rank == sum(map(len, self._roots)):
            return np.empty((sum(self.sizes), 0))
        out, random = np.zeros((sum(self.sizes), 1)), np.random.default_rng(0)
        raw = split(out[:, 0], self.sizes)
        for column, spread in zip(self._columns, spreads, strict=True):
            amounts = (column.norms == 0) * random.uniform(1, 2) / spread
            for j, share in column.parts.items():
                raw[j] += amounts * share
        return out


def _orthonormal(
    given: _Column, owner: int, earlier: Sequence[_Column], sums: _LevelSums
) -> _Column:
    size, codes, values = len(sums.totals), sums.codes, given.values
    parts = {j: np.zeros(size) for j in (owner, *(column.block for column in earlier))}
    parts[given.block] = np.ones(size)
    for _ in range(2):
        means = sums.of(values) / sums.totals
        values = values - means.take(codes)
        parts[owner] -= means
        for column in earlier:
            overlap = sums.of(values * column.values)
            values -= overlap.take(codes) * column.values
            for j, share in column.parts.items():
                parts[j] -= overlap * column.scale * share
        norms = np.sqrt(sums.of(values * values))
        if (norms >= _REPEAT_BELOW * given.norms).all():
            break
    rounding = sum(np.abs(parts[column.block]) * column.error for column in (*earlier, given))
    norms[norms <= DEPENDENT_BELOW * given.norms + _ROUNDINGS * rounding] = 0
    left = _Column(given.block, parts, norms, given.error, values)
    values *= left.scale.take(codes)
    return left

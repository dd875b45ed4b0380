"""Clusters by two sets of labels: V1 + V2 - V12, where V12 clusters by cell, a pair of labels.

In a panel most cells are one row, and sums by cell would be a copy of X. So a row that is alone in
its cell goes straight into a product, as for HC0. The first pass takes every row to be alone, and
keeps a key for each cell to check that. If some cells have more rows, a second pass sums those.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._types import Array, Floats
from gramfit.columns.levels import Codes, Levels, compact
from gramfit.columns.merging import join
from gramfit.inference import clustered
from gramfit.inference.clustered import LabelSums
from gramfit.inference.fit_results import FitResults
from gramfit.inference.sandwich import Meat
from gramfit.inference.scores import Scores
from gramfit.sources.parts import add_parts
from gramfit.sources.source import Block, Source

# A table over all pairs of labels may take this many bytes for each key.
_TABLE_BYTES = 16


class _Cells(NamedTuple):
    """A key is i * len(second) + j, for the labels first[i] and second[j]."""

    keys: Array  # one that has several rows is there at least twice
    first: Levels
    second: Levels

    @property
    def size(self) -> int:
        return len(self.first) * len(self.second)


def _keys(i: Array, j: Array, first: Levels, second: Levels) -> Array:
    dtype = np.int32 if len(first) * len(second) < 2**31 else np.int64
    keys = np.multiply(i, len(second), dtype=dtype, casting="unsafe")
    return np.add(keys, j, out=keys, casting="unsafe")


def _repeated(cells: _Cells) -> tuple[Array, Array]:
    """The keys, with none more than twice, and in order those that are there twice."""
    keys = cells.keys
    if len(keys) <= cells.size <= _TABLE_BYTES * len(keys):
        seen = np.zeros(cells.size, np.bool_)
        seen[keys] = True
        if np.count_nonzero(seen) == len(keys):
            return keys, keys[:0]
    keys = np.sort(keys)
    if (third := keys[2:] == keys[:-2]).any():
        keys = keys[np.r_[True, True, ~third]]
    return keys, keys[1:][keys[1:] == keys[:-1]]


def _join(parts: tuple[_Cells, ...]) -> _Cells:
    _, first, second = parts[0]
    if all(part.first is first and part.second is second for part in parts):
        return _Cells(np.concatenate([part.keys for part in parts]), first, second)
    pairs = [np.divmod(part.keys, len(part.second)) for part in parts]
    i, first = join([Codes(pair[0], part.first) for pair, part in zip(pairs, parts, strict=True)])
    j, second = join([Codes(pair[1], part.second) for pair, part in zip(pairs, parts, strict=True)])
    return _Cells(_keys(i, j, first, second), first, second)


def _combine(parts: tuple[_Cells, ...]) -> _Cells:
    cells = _join(parts)
    return cells._replace(keys=_repeated(cells)[0])


class _Totals(NamedTuple):
    first: tuple[LabelSums, ...] = ()
    second: tuple[LabelSums, ...] = ()
    cells: tuple[_Cells, ...] = ()
    shared: tuple[LabelSums, ...] = ()  # of the cells that have several rows
    alone: Floats | None = None  # the total of the other rows


def _add(scores: Scores, a: Floats | None, b: Floats | None) -> Floats | None:
    return b if a is None else a if b is None else scores.add(a, b)


def _merge(scores: Scores, a: _Totals, b: _Totals) -> _Totals:
    return _Totals(
        clustered.add_sums(a.first, b.first),
        clustered.add_sums(a.second, b.second),
        add_parts(_combine, a.cells, b.cells),
        clustered.add_sums(a.shared, b.shared),
        _add(scores, a.alone, b.alone),
    )


def _first_pass(scores: Scores, block: Block) -> _Totals:
    if not (sets := clustered.sets_of(block)):
        return _Totals()
    a, b = sets
    keys = _keys(a.codes, b.codes, a.levels, b.levels)
    cells = _Cells(keys if block.weights is None else keys[block.weights != 0], a.levels, b.levels)
    summed = scores.sums(block, sets, by_row=len(cells.keys) <= cells.size)
    first, second = clustered.label_sums(summed, sets)
    return _Totals(first, second, (cells,), alone=summed.by_row)


def _places(repeated: _Cells, keys: Array) -> Array:
    """Each key's place among the repeated ones, or -1."""
    sorted_keys = repeated.keys
    if 4 * repeated.size <= _TABLE_BYTES * len(keys):
        table = np.full(repeated.size, -1, np.int32)
        table[sorted_keys] = np.arange(len(sorted_keys))
        return np.asarray(table[keys])
    places = np.searchsorted(sorted_keys, keys)
    return np.where(sorted_keys.take(places, mode="clip") == keys, places, -1)


def _second_pass(scores: Scores, repeated: _Cells, block: Block) -> _Totals:
    if not (sets := clustered.sets_of(block)):
        return _Totals()
    _, first, second = repeated
    i, j = map(clustered.places_of, (first, second), sets)
    places = _places(repeated, _keys(i, j, first, second))
    rows, totals = places >= 0, _Totals()
    del i, j
    if rows.any():
        cells = [compact(Codes(places, Levels(repeated.keys)))]
        totals = _Totals(
            shared=clustered.label_sums(scores.sums(block.only(rows), cells), cells)[0]
        )
    if rows.all():
        return totals
    return totals._replace(alone=scores.sums(block.only(~rows), [], by_row=True).by_row)


def two_way(results: FitResults, scores: Scores, source: Source) -> Meat:
    """Repeats of a row lie in one cell, so a frequency is squared like any other weight."""
    merge = partial(_merge, scores)
    totals = scores.run(source, partial(_first_pass, scores), merge)
    sets, overlap = (
        [clustered.combine(totals.first), clustered.combine(totals.second)],
        totals.alone,
    )
    cells = totals.cells[0] if len(totals.cells) == 1 else _join(totals.cells)
    cells = cells._replace(keys=_repeated(cells)[1])
    del totals
    if len(cells.keys):
        totals = scores.run(source, partial(_second_pass, scores, cells), merge)
        shared = clustered.combine(totals.shared).total(scores) if totals.shared else None
        overlap = _add(scores, totals.alone, shared)
    return clustered.meat_of(results, scores, sets, overlap)

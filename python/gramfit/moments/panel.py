"""The first pass for absorbed effects: the levels, the cells that have rows, and the singletons."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Name
from gramfit._types import Array, Flags, Floats, readonly
from gramfit.backends.effects import Cells, split
from gramfit.backends.settings import current_backend
from gramfit.data.bad_values import labels_of
from gramfit.data.levels import Codes, Levels, compact, join
from gramfit.data.parts import add_parts
from gramfit.data.source import Block, Source
from gramfit.moments.checks import check_state
from gramfit.moments.measure import measure_columns
from gramfit.moments.state import State, merge

_MOST_LEVELS = 2**31 - 2
# Sorted rows serve as cells if merging would keep more than this share of a sample of them.
_SAMPLE_ROWS, _KEPT_SHARE = 1 << 11, 0.75


def _are_cells(codes: Sequence[Array], sizes: Sequence[int], weights: Array | None) -> bool:
    """Whether rows are in order of their first set, all present, and seldom share their levels."""
    first, middle = codes[0], max(len(codes[0]) - _SAMPLE_ROWS, 0) // 2
    sample = [own[middle : middle + _SAMPLE_ROWS] for own in codes]
    if any((own[1:] < own[:-1]).any() for own in (sample[0], first)):
        return False
    if weights is not None and not weights.all():
        return False
    merged = current_backend().merge_cells(sample, sizes, None, None)
    return len(merged.codes[0]) > _KEPT_SHARE * len(sample[0])


def merge_cells(
    codes: Sequence[Array], sizes: Sequence[int], weights: Array | None, lone: Flags | None = None
) -> Cells:
    """They come in order of the first set that has the most levels. They may be the rows."""
    if (most := max(sizes)) > _MOST_LEVELS:
        raise InputError(Name("absorb"), f" takes {_MOST_LEVELS:,} levels a set; got {most:,}.")
    order = sorted(range(len(sizes)), key=lambda j: -sizes[j])
    own, counts = [codes[j] for j in order], [sizes[j] for j in order]
    if _are_cells(own, counts, weights):
        return Cells(tuple(codes), None if weights is None else weights.astype(np.float64), lone)
    cells = current_backend().merge_cells(own, counts, weights, lone)
    return cells._replace(codes=tuple(cells.codes[order.index(j)] for j in range(len(order))))


def _packed(labels: Codes) -> Codes:
    codes, levels = compact(labels)
    return Codes(np.require(codes, np.int32, ["C", "A"]), levels)


class Coder:
    """Reads the labels of blocks. For rows in memory it keeps the codes, to convert them once."""

    def __init__(self, *, keep: bool) -> None:
        self.keep, self._kept = keep, dict[int, list[Codes]]()

    def codes(self, block: Block) -> list[Codes]:
        sets = self._kept.get(block.first_row) or list(map(_packed, labels_of(block, "absorb")))
        if self.keep:
            self._kept[block.first_row] = sets
        return sets


class _Part(NamedTuple):
    """The cells of some rows, with levels of their own."""

    first: Array  # the codes of the first set, by whose length `add_parts` weighs a part
    cells: Cells
    levels: list[Levels]

    @property
    def sets(self) -> list[Codes]:
        return list(map(Codes, self.cells.codes, self.levels))


def _part(sets: list[Codes], weights: Array | None, lone: Flags | None) -> _Part:
    levels = [labels.levels for labels in sets]
    cells = merge_cells([labels.codes for labels in sets], list(map(len, levels)), weights, lone)
    return _Part(cells.codes[0], cells, levels)


def _stacked(arrays: Sequence[Array | None], counts: list[int], dtype: type) -> Array | None:
    """None stands for ones."""
    if all(own is None for own in arrays):
        return None
    pairs = zip(arrays, counts, strict=True)
    return np.concatenate([np.ones(count, dtype) if own is None else own for own, count in pairs])


def _combine(parts: Sequence[_Part]) -> _Part:
    joined = list(map(join, zip(*(part.sets for part in parts), strict=True)))
    counts = [len(part.first) for part in parts]
    weights = _stacked([part.cells.weights for part in parts], counts, np.float64)
    return _part(joined, weights, _stacked([part.cells.lone for part in parts], counts, np.bool_))


class _Counts(NamedTuple):
    state: State
    parts: tuple[_Part, ...]


def _count(coder: Coder, frequency: bool, block: Block) -> _Counts:
    if not (state := measure_columns(block, scan=True)).n_rows:
        return _Counts(state, ())
    # A row of frequency 2 is two rows.
    lone = block.weights <= 1 if frequency and block.weights is not None else None
    sets = coder.codes(block)
    if not coder.keep:  # a stream may reuse the memory of its blocks
        sets = [Codes(codes.copy(), levels) for codes, levels in sets]
    return _Counts(state, (_part(sets, block.weights, lone),))


def _add_counts(a: _Counts, b: _Counts) -> _Counts:
    return _Counts(merge(a.state, b.state), add_parts(_combine, a.parts, b.parts))


@readonly
class Panel:
    """What is left once singletons are gone. Every level has rows."""

    lookups: tuple[Levels, ...]
    cells: Cells  # in order of the first set that has the most levels
    weights: Floats  # of each level
    n_singletons: int

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.lookups))


def _renumber(codes: Array, used: Flags) -> Array:
    return codes if used.all() else (np.cumsum(used, dtype=np.int32) - 1).take(codes)


def find_panel(source: Source, coder: Coder, *, frequency: bool) -> tuple[State, Panel]:
    """The means and squares of all the rows, singletons included, and the Panel."""
    state, parts = source.run(partial(_count, coder, frequency), _add_counts)
    check_state(state, source.schema, centred=True)
    _, cells, levels = parts[0] if len(parts) == 1 else _combine(parts)
    del parts
    sizes = list(map(len, levels))
    kept, totals = current_backend().peel_singletons(cells, sizes)
    if not kept.any():
        raise InputError(
            "No rows are left: each is a singleton, alone in a level of ",
            Name("absorb"),
            " or alone once other singletons are gone, so its effect fits it exactly.",
        )
    if n_singletons := len(kept) - int(np.count_nonzero(kept)):
        weights = None if cells.weights is None else cells.weights[kept]
        lone = None if cells.lone is None else cells.lone[kept]
        cells = Cells(tuple(codes[kept] for codes in cells.codes), weights, lone)
    used = split(totals > 0, sizes)
    cells = cells._replace(codes=tuple(map(_renumber, cells.codes, used)))
    lookups = tuple(
        own if flags.all() else own[flags] for own, flags in zip(levels, used, strict=True)
    )
    if np.argmax(left := list(map(len, lookups))) != np.argmax(sizes):
        cells = merge_cells(cells.codes, left, cells.weights, cells.lone)
    return state, Panel(lookups, cells, totals[totals > 0], n_singletons)

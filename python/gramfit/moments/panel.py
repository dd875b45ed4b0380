"""The first pass for absorbed effects: the levels, the cells that have rows, and the singletons."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Name
from gramfit._types import Array, Flags, Floats, Ints, readonly
from gramfit.backends.effects import Cells
from gramfit.backends.settings import current_backend
from gramfit.data.bad_values import labels_of
from gramfit.data.lookup import Lookup
from gramfit.data.parts import add_parts
from gramfit.data.source import Block, Source
from gramfit.data.views import Codes, compact, unite
from gramfit.moments.checks import check_state
from gramfit.moments.measure import measure_columns
from gramfit.moments.state import State, merge

_MOST_LEVELS = 2**31 - 2


def merge_cells(
    codes: Sequence[Array], sizes: Sequence[int], weights: Array | None, lone: Flags | None = None
) -> Cells:
    """They come in order of the first set that has the most levels."""
    if (most := max(sizes)) > _MOST_LEVELS:
        raise InputError(Name("absorb"), f" takes {_MOST_LEVELS:,} levels a set; got {most:,}.")
    order = sorted(range(len(sizes)), key=lambda j: -sizes[j])
    own, counts = [codes[j] for j in order], [sizes[j] for j in order]
    cells = current_backend().merge_cells(own, counts, weights, lone)
    return cells._replace(codes=tuple(cells.codes[j] for j in np.argsort(order)))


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
    weights: Floats
    lone: Flags
    sets: list[Codes]


def _part(sets: list[Codes], weights: Array | None, lone: Flags | None) -> _Part:
    sizes = [len(labels.levels) for labels in sets]
    cells = merge_cells([labels.codes for labels in sets], sizes, weights, lone)
    sets = [Codes(codes, labels.levels) for codes, labels in zip(cells.codes, sets, strict=True)]
    return _Part(cells.weights, cells.lone, sets)


def _join(parts: Sequence[Codes]) -> Codes:
    places, levels = unite([part.levels for part in parts])
    ends = np.cumsum([len(part.levels) for part in parts])
    own = zip(np.split(places.astype(np.int32), ends[:-1]), parts, strict=True)
    return Codes(np.concatenate([place[part.codes] for place, part in own]), levels)


def _combine(parts: Sequence[_Part]) -> _Part:
    weights, lone, sets = zip(*parts, strict=True)
    joined = list(map(_join, zip(*sets, strict=True)))
    return _part(joined, np.concatenate(weights), np.concatenate(lone))


class _Counts(NamedTuple):
    state: State
    parts: tuple[_Part, ...]


def _count(coder: Coder, frequency: bool, block: Block) -> _Counts:
    if not (state := measure_columns(block, scan=True)).n_rows:
        return _Counts(state, ())
    # A row of frequency 2 is two rows.
    lone = block.weights <= 1 if frequency and block.weights is not None else None
    return _Counts(state, (_part(coder.codes(block), block.weights, lone),))


def _add_counts(a: _Counts, b: _Counts) -> _Counts:
    return _Counts(merge(a.state, b.state), add_parts(_combine, a.parts, b.parts))


@readonly
class Panel:
    """What is left once singletons are gone. Every level has rows."""

    lookups: tuple[Lookup, ...]
    cells: Cells  # in order of the first set that has the most levels
    weights: Floats  # of each level
    n_singletons: int

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.lookups))


def split(table: Array, sizes: Sequence[int]) -> list[Array]:
    """Views of a table over the levels, one for each set."""
    return np.split(table, np.cumsum(sizes)[:-1])


def _renumber(codes: Array, used: Flags) -> Array:
    places: Ints = np.cumsum(used) - 1
    return codes if used.all() else places.astype(np.int32)[codes]


def find_panel(source: Source, coder: Coder, *, frequency: bool) -> tuple[State, Panel]:
    """The means and squares of all the rows, singletons included, and the Panel."""
    state, parts = source.run(partial(_count, coder, frequency), _add_counts)
    check_state(state, source.schema, centred=True)
    weights, lone, sets = parts[0] if len(parts) == 1 else _combine(parts)
    del parts
    cells = Cells(tuple(labels.codes for labels in sets), weights, lone)
    sizes = [len(labels.levels) for labels in sets]
    kept, totals = current_backend().peel_singletons(cells, sizes)
    if not kept.any():
        raise InputError(
            "No rows are left: each is a singleton, alone in a level of ",
            Name("absorb"),
            " or alone once other singletons are gone, so its effect fits it exactly.",
        )
    if n_singletons := len(kept) - int(np.count_nonzero(kept)):
        cells = Cells(tuple(codes[kept] for codes in cells.codes), weights[kept], lone[kept])
    used = split(totals > 0, sizes)
    cells = cells._replace(codes=tuple(map(_renumber, cells.codes, used)))
    lookups = tuple(
        Lookup(labels.levels if own.all() else labels.levels[own])
        for labels, own in zip(sets, used, strict=True)
    )
    if np.argmax(left := list(map(len, lookups))) != np.argmax(sizes):
        cells = merge_cells(cells.codes, left, cells.weights, cells.lone)
    return state, Panel(lookups, cells, totals[totals > 0], n_singletons)

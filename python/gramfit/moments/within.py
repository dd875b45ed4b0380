"""Rows with their absorbed effects taken off: as a Source, and summed by level."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gramfit._tables import dense, shape_of
from gramfit._types import Array, Flags, Floats, Ints, Mixed, Table, readonly
from gramfit.backends.effects import Within
from gramfit.backends.settings import current_backend
from gramfit.data.lookup import Lookup
from gramfit.data.parts import add_parts
from gramfit.data.source import Block, MappedSource, Source, T
from gramfit.data.sources.derived import pieces
from gramfit.moments.measure import measure
from gramfit.moments.panel import Coder
from gramfit.moments.state import State
from gramfit.moments.state import merge as merge_states

# Sums by level or cluster cost a table for each piece and thread. So a piece grows from the usual
# 8 MB, up to 64 MB, to have this many rows for each level.
_LEAST_ROWS_PER_LEVEL = 8
_USUAL_NUMBERS, _MOST_NUMBERS = 1 << 20, 1 << 23


class Placed(NamedTuple):
    """The labels of a block, in codes of its own."""

    codes: tuple[Array, ...]
    places: list[Ints]  # for each set and code, its row in a table over all levels, or -1
    kept: Flags | None  # the rows that are not singletons


class Placer:
    """Finds the labels of blocks among the levels of a Panel."""

    def __init__(self, coder: Coder, lookups: Sequence[Lookup]) -> None:
        self._coder, self._lookups, self._kept = coder, lookups, dict[int, Placed]()
        self.n_levels = sum(map(len, lookups))

    def _find(self, block: Block) -> Placed:
        sets, places, kept, offset = self._coder.codes(block), [], None, 0
        for (codes, levels), lookup in zip(sets, self._lookups, strict=True):
            known = (found := lookup.find(levels)) >= 0
            if not known.all() and not (own := known[codes]).all():
                kept = own if kept is None else kept & own
            places.append(np.where(known, found + offset, -1))
            offset += len(lookup)
        return Placed(tuple(labels.codes for labels in sets), places, kept)

    def place(self, block: Block) -> tuple[Block, Placed]:
        """In the block that is returned, a singleton has weight zero."""
        placed = self._kept.get(block.first_row) or self._find(block)
        if self._coder.keep:
            self._kept[block.first_row] = placed
        return block if placed.kept is None else block.only(placed.kept), placed


class LevelSums(NamedTuple):
    places: Ints  # distinct, but for -1, which is no level
    sums: Floats


def total_sums(n_levels: int, parts: Sequence[LevelSums]) -> LevelSums:
    everywhere = np.arange(n_levels, dtype=np.int64)
    if len(parts) == 1 and np.array_equal(parts[0].places, everywhere):
        return parts[0]
    total = np.zeros((n_levels + 1, parts[0].sums.shape[1]))
    for places, sums in parts:
        total[places] += sums
    return LevelSums(everywhere, total[:-1])


def _plain(table: Table) -> Array | tuple[Array, ...]:
    return dense(table) if isinstance(table, Mixed) else table


@readonly
class Demeaning:
    """Takes from [X | y] an origin, and then the effects in each layer."""

    placer: Placer
    origin: Floats
    layers: tuple[Floats, ...] = ()
    explained: Flags | None = None  # columns of which nothing is left

    def _parts(
        self, block: Block, placed: Placed, *, cut: bool, grow: bool = True
    ) -> Iterator[tuple[Block, Within]]:
        places, sizes = np.concatenate(placed.places), list(map(len, placed.places))
        layers = self.layers
        if len(places) != self.placer.n_levels or (places != np.arange(len(places))).any():
            layers = tuple(layer.take(places, axis=0) for layer in layers)
        numbers = min(_LEAST_ROWS_PER_LEVEL * len(places) * len(self.origin), _MOST_NUMBERS) * grow
        width = max(len(self.origin) * _USUAL_NUMBERS // max(numbers, _USUAL_NUMBERS), 1)
        for piece in pieces(block, width) if cut else [block]:
            start = piece.first_row - block.first_row
            codes = tuple(own[start : start + len(piece)] for own in placed.codes)
            x, y = _plain(piece.x), _plain(piece.y)
            yield piece, Within(x, y, piece.weights, self.origin, codes, sizes, layers)

    def sums(self, block: Block, placed: Placed) -> tuple[LevelSums, ...]:
        take = partial(current_backend().take_effects, keep=False, add=True)
        parts = self._parts(block, placed, cut=isinstance(block.x, Mixed))
        sums = reduce(np.add, (take(within)[1] for _, within in parts))
        return (LevelSums(np.concatenate(placed.places), sums),)

    def add_sums(self, a: tuple[LevelSums, ...], b: tuple[LevelSums, ...]) -> tuple[LevelSums, ...]:
        return add_parts(partial(total_sums, self.placer.n_levels), a, b)

    def blocks(self, block: Block, placed: Placed) -> Iterator[Block]:
        return (self._take(*part, add=False)[0] for part in self._parts(block, placed, cut=True))

    def _take(self, piece: Block, within: Within, *, add: bool) -> tuple[Block, Floats]:
        z, sums = current_backend().take_effects(within, keep=True, add=add)
        if self.explained is not None:
            z[:, self.explained] = 0
        d = shape_of(piece.x)[1]
        return replace(piece, x=z[:, :d], y=z[:, d:]), sums

    def scores(
        self, centre: Floats, models: Floats, block: Block, clusters: Array, count: int
    ) -> tuple[Array, list[Floats]]:
        """Each cluster's rows, and its scores by target, in one reading with no copy."""
        block, placed = self.placer.place(block)
        add_up = partial(current_backend().within_scores, centre=centre, models=models, count=count)
        parts = self._parts(block, placed, cut=isinstance(block.x, Mixed))
        each = (
            add_up(within, clusters=clusters[piece.first_row - block.first_row :][: len(piece)])
            for piece, within in parts
        )
        sums = reduce(np.add, each)
        by_target = sums[:, 1:].reshape(count, len(models), -1)
        return sums[:, 0], list(by_target.swapaxes(0, 1))

    def measure(self, block: Block, placed: Placed) -> tuple[State, tuple[LevelSums, ...]]:
        """The moments and the sums: in one reading, if a piece has many rows for each level."""
        places, state, sums = np.concatenate(placed.places), None, None
        together = _LEAST_ROWS_PER_LEVEL * len(places) * len(self.origin) <= _MOST_NUMBERS
        for part in self._parts(block, placed, cut=True, grow=together):
            piece, more = self._take(*part, add=together)
            state = measure(piece) if state is None else merge_states(state, measure(piece))
            sums = more if sums is None else np.add(sums, more, out=more)
            del piece
        assert state is not None
        assert sums is not None
        return state, (LevelSums(places, sums),) if together else self.sums(block, placed)


def _within(demeaning: Demeaning, block: Block) -> Iterator[Block]:
    return demeaning.blocks(*demeaning.placer.place(block))


class WithinSource(MappedSource):
    """By Frisch, Waugh and Lovell, its fit has the slopes and residuals of the fit with dummies."""

    def __init__(self, source: Source, demeaning: Demeaning) -> None:
        super().__init__(source, partial(_within, demeaning), None)
        self.demeaning = demeaning

    def run_raw(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """As `run`, for a visit that itself takes the effects off."""
        return self.parent.run(visit, merge)

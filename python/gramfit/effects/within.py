"""Rows with their absorbed effects taken off: as a Source, and summed by level."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gramfit._tables import dense, parts_of, shape_of
from gramfit._types import Array, Flags, Floats, Ints, Mixed, Sparse, Table, readonly
from gramfit.backends.effects import Within, WithinScores
from gramfit.backends.settings import current_backend
from gramfit.effects.panel import Panel, absorbed_sets
from gramfit.effects.slope_variables import read_slopes
from gramfit.moments.recombined import Recombination
from gramfit.moments.sums import add_sums, sum_block
from gramfit.sources.derived import pieces
from gramfit.sources.parts import add_parts
from gramfit.sources.source import Block, MappedSource, Source

# Up to this many columns, products are summed in the same reading as the sums by level. Each thread
# then has a matrix of its own, which for wider data is slower than writing the rows out.
_WIDEST_FUSED = 128


class Placed(NamedTuple):
    """A block's labels, as it codes them: those of each set, then again for each slope."""

    codes: tuple[Array, ...]
    places: list[Ints]  # for each set and code, its row in a table over all levels, or -1
    values: tuple[Floats, ...]  # of each slope's variable, shifted
    kept: Flags | None  # the rows that are not singletons
    moved: Ints | None  # all the places, unless they are the rows of that table in order


class Placer:
    """Finds the labels of blocks among the levels of a Panel. With `keep`, once for each block."""

    def __init__(self, panel: Panel, *, keep: bool) -> None:
        self._lookups, self._owners, self._shifts = panel.lookups, panel.cells.owners, panel.shifts
        self._keep, self._cache = keep, dict[int, Placed]()
        self.n_levels = sum(panel.sizes) + sum(map(len, panel.shifts))

    def _find(self, block: Block) -> Placed:
        sets, kept = absorbed_sets(block), None
        indices = [
            lookup.find(levels, codes).astype(np.int64)
            for lookup, (codes, levels) in zip(self._lookups, sets, strict=True)
        ]
        for (codes, _), fitted in zip(sets, (array >= 0 for array in indices), strict=True):
            if not fitted.all() and not (rows := fitted.take(codes)).all():
                kept = rows if kept is None else kept & rows
        owners, places, offset = [*range(len(sets)), *self._owners], [], 0
        for j in owners:
            places.append(np.where(indices[j] >= 0, indices[j] + offset, -1))
            offset += len(self._lookups[j])
        values = []
        for j, shifts, array in zip(self._owners, self._shifts, read_slopes(block), strict=True):
            # An absent row has the code -1.
            values.append(array - np.append(shifts[indices[j]], 0).take(sets[j].codes))
        moved = np.concatenate(places)
        in_order = np.array_equal(moved, np.arange(self.n_levels))
        by_block = tuple(sets[j].codes for j in owners)
        return Placed(by_block, places, tuple(values), kept, None if in_order else moved)

    def place(self, block: Block) -> tuple[Block, Placed]:
        """In the block that is returned, a singleton has weight zero."""
        placed = self._cache.get(block.first_row) or self._find(block)
        if self._keep:
            self._cache[block.first_row] = placed
        return block if placed.kept is None else block.only(placed.kept), placed

    def fitted(self, block: Block) -> Flags | None:
        """The rows that are not singletons. None stands for all."""
        return self.place(block)[1].kept


class LevelSums(NamedTuple):
    sums: Floats
    places: Ints | None  # distinct, but for -1, which is no level. None for all levels in order


def total_sums(n_levels: int, parts: Sequence[LevelSums]) -> LevelSums:
    if len(parts) == 1 and parts[0].places is None:
        return parts[0]
    total = np.zeros((n_levels + 1, parts[0].sums.shape[1]))
    for sums, places in parts:
        total[slice(-1) if places is None else places] += sums
    return LevelSums(total[:-1], None)


class Summed(NamedTuple):
    """Sums over the rows z of [X | y], less their effects."""

    by_level: tuple[LevelSums, ...]
    cross: Floats  # (d + k, d): of w z[i] z[j]. It and `squares` are empty unless asked for
    squares: Floats
    n_rows: int
    merges: int = 0


def add_summed(n_levels: int, a: Summed, b: Summed) -> Summed:
    by_level = add_parts(partial(total_sums, n_levels), a.by_level, b.by_level)
    merges = a.merges + b.merges + 1
    return Summed(by_level, a.cross + b.cross, a.squares + b.squares, a.n_rows + b.n_rows, merges)


def _add_scores(a: WithinScores, b: WithinScores) -> WithinScores:
    sums, used = map(np.add, a.sums, b.sums), map(np.logical_or, a.used, b.used)
    return WithinScores(list(sums), list(used), a.products + b.products)


def _is_sparse(table: Table) -> bool:
    return any(isinstance(part, Sparse) for part in parts_of(table))


@readonly
class Demeaning:
    """Takes from [X | y] an origin, and then the effects in each layer."""

    placer: Placer
    origin: Floats
    layers: tuple[Floats, ...] = ()
    explained: Flags | None = None  # columns of which nothing is left

    @property
    def narrow(self) -> bool:
        """Whether products of the columns are summed as the rows are read."""
        return len(self.origin) <= _WIDEST_FUSED

    def _parts(
        self, block: Block, placed: Placed, *, cut: bool = False
    ) -> Iterator[tuple[Block, slice, Within]]:
        """The block whole, or in pieces if it is `cut` or sparse. Each comes with its rows."""
        sizes, layers, sparse = list(map(len, placed.places)), self.layers, _is_sparse(block.x)
        if placed.moved is not None:
            layers = tuple(layer.take(placed.moved, axis=0) for layer in layers)
        for piece in pieces(block, len(self.origin)) if cut or sparse else [block]:
            rows = slice(start := piece.first_row - block.first_row, start + len(piece))
            codes = tuple(array[rows] for array in placed.codes)
            values = tuple(array[rows] for array in placed.values)
            x = dense(piece.x) if sparse else piece.x
            y = dense(piece.y) if isinstance(piece.y, Mixed) else piece.y
            within = Within(x, y, piece.weights, self.origin, codes, sizes, layers, values)
            yield piece, rows, within

    def blocks(self, block: Block) -> Iterator[Block]:
        """The rows written out, a piece at a time."""
        return self._written(*self.placer.place(block))

    def _written(self, block: Block, placed: Placed) -> Iterator[Block]:
        d = shape_of(block.x)[1]
        for piece, _, within in self._parts(block, placed, cut=True):
            z = current_backend().take_effects(within)
            if self.explained is not None:
                z[:, self.explained] = 0
            yield replace(piece, x=z[:, :d], y=z[:, d:])

    def sums(self, block: Block, placed: Placed, *, products: bool) -> Summed:
        d, fused = shape_of(block.x)[1], products and self.narrow

        def add_up(within: Within) -> Summed:
            sums, cross, n_rows = current_backend().level_sums(within, products=fused)
            return Summed((LevelSums(sums, None),), cross[:, :d], cross.diagonal(), n_rows)

        by_part = (add_up(within) for _, _, within in self._parts(block, placed))
        summed = reduce(partial(add_summed, sum(map(len, placed.places))), by_part)
        if products and not fused:
            zeros = np.zeros(len(self.origin))
            wide = (sum_block(zeros, None, piece) for piece in self._written(block, placed))
            cross, _, squares, *_ = reduce(add_sums, wide)
            summed = summed._replace(cross=cross, squares=squares)
        return summed._replace(by_level=(LevelSums(summed.by_level[0].sums, placed.moved),))

    def scores(
        self,
        block: Block,
        coef: Floats,
        clusters: Sequence[tuple[Array, int]],
        units: Floats | None = None,
        *,
        precision: bool = True,
    ) -> WithinScores:
        """The back end's `within_scores` of a block that still has its effects."""
        add_up = partial(current_backend().within_scores, units=units, precision=precision)
        by_part = (
            add_up(within, coef, [(codes[rows], count) for codes, count in clusters])
            for _, rows, within in self._parts(*self.placer.place(block))
        )
        scores = reduce(_add_scores, by_part)
        if self.explained is not None:
            features, targets = np.split(~self.explained, [-len(coef)])
            left = np.outer(targets, np.append(True, features))
            for sums in scores.sums:
                sums *= left
            if units is not None:
                scores.products[:] *= left[:, None] & left[:, :, None]
        return scores


def _recombined(recombination: Recombination, origin: Floats, block: Block) -> Iterator[Block]:
    yield recombination.block(origin, block)


class WithinSource(MappedSource):
    """By Frisch, Waugh and Lovell, its fit has the slopes and residuals of the fit with dummies."""

    def __init__(self, source: Source, demeaning: Demeaning) -> None:
        super().__init__(source, demeaning.blocks, None)
        self.raw, self.demeaning = source, demeaning

    def recombined(self, recombination: Recombination) -> "WithinSource":
        """Effects are linear in the columns, so they are recombined as the raw rows are."""
        origin, explained = self.demeaning.origin, self.demeaning.explained
        if explained is not None:
            combinations = recombination.combinations * ~explained
            recombination = replace(recombination, combinations=combinations)
            explained = np.pad(explained, (0, len(combinations)))[recombination.picked]
        demeaning = Demeaning(
            self.demeaning.placer,
            recombination.apply(origin, origin),
            tuple(map(recombination.apply, self.demeaning.layers)),
            explained if explained is not None and explained.any() else None,
        )
        rows = self.raw.map(partial(_recombined, recombination, origin), recombination.schema)
        return WithinSource(rows, demeaning)

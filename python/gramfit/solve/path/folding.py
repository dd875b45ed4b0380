"""Which fold each row is in, and the rows inside and outside a fold as Sources."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._tables import parts_of, row_size, rows_of, spans
from gramfit._types import Array, Ints, Sparse, Table
from gramfit.data.bad_values import labels_of
from gramfit.data.levels import names_of
from gramfit.data.source import Block, SerialSource, Source

# Yields each block of a source, with the fold of each of its rows or one fold for them all.
Folding = Callable[[Source], Iterator[tuple[Block, Array | int]]]
# The fold of a row whose weight is 0.
ABSENT = -1
# Folds are worked out for this many rows at once.
_PIECE_ROWS = 1 << 16
# The rows of a fold are copied together, this many numbers at a time: 4 MB.
_COPIED_NUMBERS = 1 << 19


def take_rows(block: Block, rows: slice | Ints) -> Block:
    """Without labels, or a count of the rows that were dropped."""
    weights = None if block.weights is None else block.weights[rows]
    first_row = block.first_row + (rows.start if isinstance(rows, slice) else 0)
    x, y = rows_of(block.x, rows), rows_of(block.y, rows)
    return Block(x, y, weights, block.schema, first_row, block.place)


def _pieces(block: Block) -> Iterator[tuple[slice, Block]]:
    if len(block) <= _PIECE_ROWS:
        yield slice(None), block
        return
    for rows in spans(len(block), _PIECE_ROWS):
        piece = take_rows(block, rows)
        yield rows, piece if rows.start else replace(piece, dropped=block.dropped, gaps=block.gaps)


def _hashed(numbers: Array) -> Array:
    """Mixes 64-bit numbers, so that no period in the rows can follow the result."""
    for odd in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        numbers = numbers * np.uint64(odd)
        numbers ^= numbers >> np.uint64(32)
    return numbers


def deal(start: int, stop: int, folds: int) -> Array:
    """The folds of the rows at these positions.

    Each run of `folds` rows gives one row to every fold, starting at one that a hash of the run's
    number picks. So the folds are even, and each spans the data however that is sorted.
    """
    runs = np.arange(start // folds, -(-stop // folds), dtype=np.uint64)
    firsts = (_hashed(runs) % np.uint64(folds)).astype(np.int64)
    positions = np.arange(start, stop)
    turned = firsts[positions // folds - start // folds] + positions
    return np.asarray(turned - turned // folds * folds)  # several times faster than %


def dealt(folds: int, source: Source) -> Iterator[tuple[Block, Array]]:
    """By position among the rows whose weight is not 0, so that blocks do not move the folds."""
    done = 0
    for _, piece in itertools.chain.from_iterable(map(_pieces, source.blocks())):
        present = slice(None) if piece.weights is None else np.flatnonzero(piece.weights)
        codes = np.full(len(piece), ABSENT, dtype=np.int32)
        count = len(codes[present])
        codes[present] = deal(done, done + count, folds)
        done += count
        yield piece, codes


def labelled(source: Source) -> Iterator[tuple[Block, Array]]:
    """A fold for each of the labels that have the role "folds"."""
    numbers: dict[str, int] = {}
    for block in source.blocks():
        ((codes, levels),) = labels_of(block, "folds")
        folds = [numbers.setdefault(name, len(numbers)) for name in names_of(levels)]
        for rows, piece in _pieces(block):
            own = np.array([*folds, ABSENT], dtype=np.int32)[codes[rows]]
            yield piece, own if piece.weights is None else np.where(piece.weights, own, ABSENT)


def contiguous(cuts: list[int], source: Source) -> Iterator[tuple[Block, int]]:
    """Fold i has the rows from cuts[i] up to cuts[i + 1], of a source in memory."""
    for block in source.blocks():
        for fold, (start, stop) in enumerate(itertools.pairwise(cuts)):
            rows = slice(max(start - block.first_row, 0), min(stop - block.first_row, len(block)))
            if rows.start < rows.stop:
                yield take_rows(block, rows), fold


def by_fold(block: Block, codes: Array | int, least_rows: int = 0) -> Iterator[tuple[int, Block]]:
    """The rows of each fold, in copies of a bounded size. Rows of no fold are left out."""
    if isinstance(codes, int):
        yield codes, block
        return
    if any(isinstance(part, Sparse) for part in parts_of(block.x)):
        # Picking rows of a sparse matrix costs more than passing over those of weight 0.
        for fold in np.unique(codes[codes != ABSENT]).tolist():
            yield fold, replace(block.only(codes == fold), dropped=0, gaps=None)
        return
    step = max(_COPIED_NUMBERS // (row_size(block.x) + row_size(block.y)), least_rows)
    counts = np.bincount(keys := codes - ABSENT, minlength=1)
    order = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")  # a radix sort
    _, *members = np.split(order, np.cumsum(counts)[:-1])
    for fold, rows in enumerate(members):
        for part in spans(len(rows), step):
            yield fold, take_rows(block, rows[part])


class _Part(SerialSource):
    def __init__(self, whole: Source, folding: Folding, fold: int) -> None:
        self.schema, self.rereadable = whole.schema, whole.rereadable
        self._whole, self._folded, self._fold = whole, partial(folding, whole), fold


class Inside(_Part):
    """The rows of a fold."""

    def blocks(self) -> Iterator[Block]:
        for block, codes in self._folded():
            if not isinstance(codes, int):
                yield from (part for _, part in by_fold(block, (codes == self._fold) + ABSENT))
            elif codes == self._fold:
                yield block


class Outside(_Part):
    """All the rows, with weight 0 for those of a fold."""

    def __init__(self, whole: Source, folding: Folding, fold: int) -> None:
        super().__init__(whole, folding, fold)
        self.n_rows = whole.n_rows

    def features(self, columns: slice) -> Table:
        return self._whole.features(columns)

    def blocks(self) -> Iterator[Block]:
        for block, codes in self._folded():
            outside = np.broadcast_to(codes != self._fold, len(block))
            yield block if outside.all() else block.only(np.array(outside))

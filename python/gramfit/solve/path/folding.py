"""Which fold each row is in, and the rows inside and outside a fold as Sources."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gramfit._tables import parts_of, row_size, rows_of, spans
from gramfit._types import Array, Ints, Sparse, Table
from gramfit.sources.bad_values import labels_of
from gramfit.sources.source import Block, MappedSource, Schema, Source

# A fold's number, or the name of its label.
Fold = int | str
# Folds are worked out for this many rows at once, at a byte or so for each.
_PIECE_ROWS = 1 << 21
# They are sorted by fold in shorter pieces, since positions take eight bytes.
_SORTED_ROWS = 1 << 18
# The deal repeats after this many runs, a prime, since hashing them all takes as long as a fit.
_PERIOD = 12_007
# The rows of a fold are copied together, this many numbers at a time: 2 MB.
_COPIED_NUMBERS = 1 << 18


def take_rows(block: Block, rows: slice | Ints) -> Block:
    """Without labels, or a count of the rows that were dropped."""
    weights = None if block.weights is None else block.weights[rows]
    first_row = block.first_row + (rows.start if isinstance(rows, slice) else 0)
    x, y = rows_of(block.x, rows), rows_of(block.y, rows)
    return Block(x, y, weights, block.schema, first_row, block.find_row)


class Folded(NamedTuple):
    """Some rows of a block, and their folds."""

    whole: Block
    rows: slice
    folds: Sequence[Fold]
    codes: Array | None  # each row's place in `folds`, or -1; None if all are in the first

    @property
    def block(self) -> Block:
        return take_rows(self.whole, self.rows)

    def members(self, fold: Fold) -> Array:
        if fold not in self.folds or self.codes is None:
            return np.full(self.rows.stop - self.rows.start, fold in self.folds)
        return np.asarray(self.codes == self.folds.index(fold))

    def by_fold(self, least_rows: int = 0) -> Iterator[tuple[Fold, Block]]:
        """The rows of each fold, in copies of a bounded size."""
        block, folds, codes = self.block, self.folds, self.codes
        if codes is None:
            yield folds[0], block
        elif any(isinstance(part, Sparse) for part in parts_of(block.x)):
            # Picking rows of a sparse matrix costs more than passing over those of weight 0.
            for code in np.unique(codes[codes >= 0]):
                yield folds[code], block.only(codes == code)
        else:
            step = max(_COPIED_NUMBERS // (row_size(block.x) + row_size(block.y)), least_rows)
            for span in spans(len(codes), _SORTED_ROWS):
                counts = np.bincount(keys := codes[span].astype(np.int64) + 1)
                # Narrow keys get a radix sort.
                order = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")
                for fold, rows in zip(folds, np.split(order, np.cumsum(counts))[1:], strict=False):
                    for part in spans(len(rows), step):
                        yield fold, take_rows(block, span.start + rows[part])


# It must pickle, and depend on the block alone, since blocks may be visited anywhere in any order.
Folding = Callable[[Block], Iterator[Folded]]


def _hashed(numbers: Array) -> Array:
    """Mixes 64-bit numbers, so that no period in the rows can follow the result."""
    for odd in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        numbers = numbers * np.uint64(odd)
        numbers ^= numbers >> np.uint64(32)
    return numbers


@lru_cache(maxsize=4)
def _first_folds(folds: int) -> Ints:
    """The fold that each run of a period starts at."""
    return (_hashed(np.arange(_PERIOD, dtype=np.uint64)) % np.uint64(folds)).astype(np.int64)


def deal(start: int, stop: int, folds: int) -> Array:
    """The folds of the rows at these positions.

    Each run of `folds` rows gives one row to every fold, starting at one that a hash of the run's
    number picks. So the folds are even, and each spans the data however that is sorted.
    """
    runs = np.arange(start // folds, min(-(-stop // folds), start // folds + _PERIOD))
    twice = np.tile(np.arange(folds, dtype=np.min_scalar_type(-folds)), 2)
    turned = sliding_window_view(twice, folds)[_first_folds(folds)[runs % _PERIOD]].ravel()
    repeated = np.tile(turned, (stop - start) // max(len(turned), 1) + 2)
    return repeated[start % folds :][: stop - start]


def dealt(folds: int, block: Block) -> Iterator[Folded]:
    """By position in the whole table, so that chunks do not move the folds."""
    for rows in spans(len(block), _PIECE_ROWS):
        codes = deal(block.first_row + rows.start, block.first_row + rows.stop, folds)
        yield Folded(block, rows, range(folds), codes)


def labelled(block: Block) -> Iterator[Folded]:
    """A fold for each of the labels that have the role "folds"."""
    ((codes, levels),) = labels_of(block, "folds")
    for rows in spans(len(block), _PIECE_ROWS):
        yield Folded(block, rows, levels.names, codes[rows])


def contiguous(cuts: Sequence[int], block: Block) -> Iterator[Folded]:
    """Fold i has the rows from cuts[i] up to cuts[i + 1]."""
    first, count = block.first_row, len(block)
    for fold, (start, stop) in enumerate(itertools.pairwise(cuts)):
        rows = slice(max(start - first, 0), min(stop - first, count))
        if rows.start < rows.stop:
            yield Folded(block, rows, [fold], None)


def _inside(folding: Folding, fold: Fold, block: Block) -> Iterator[Block]:
    empty = True
    for piece in folding(block):
        if not (members := piece.members(fold)).any():
            continue
        selected = piece._replace(folds=[fold], codes=None if members.all() else members - 1)
        for _, part in selected.by_fold():
            empty = False
            yield part
    if empty:
        yield take_rows(block, slice(0, 0))


def inside(whole: Source, folding: Folding, fold: Fold) -> Source:
    """The rows of a fold."""
    return whole.map(partial(_inside, folding, fold))


def _outside(folding: Folding, fold: Fold, block: Block) -> list[Block]:
    members = [piece.members(fold) for piece in folding(block)]
    return [block.only(~np.concatenate(members)) if members else block]


class SameFeatures(MappedSource):
    """The rows and features of `whole`. `change` gives one block, with other weights or targets."""

    def __init__(
        self, whole: Source, change: Callable[[Block], list[Block]], schema: Schema | None = None
    ) -> None:
        super().__init__(whole, change, schema)
        self.n_rows, self._whole, self._change = whole.n_rows, whole, change

    def whole(self) -> Block | None:
        return None if (block := self._whole.whole()) is None else self._change(block)[0]

    def features(self, columns: slice) -> Table:
        return self._whole.features(columns)


def outside(whole: Source, folding: Folding, fold: Fold) -> Source:
    """All the rows, with weight 0 for those of a fold."""
    return SameFeatures(whole, partial(_outside, folding, fold))

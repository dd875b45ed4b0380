"""Sources and passes that work on a function of the rows, a bounded piece at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from gramfit._tables import rows_of, spans
from gramfit.sources.source import Block, MappedSource, Schema, Source

# What a pass computes for each row of a piece fills 8 MB.
_PIECE_NUMBERS = 1 << 20
# Shorter pieces of wide data would spend their time merging d by d sums.
_LEAST_PIECE_ROWS = 1024


def pieces(block: Block, width: int) -> Iterator[Block]:
    """Views of a block, short enough to keep `width` numbers for each row. At least one."""
    if len(block) <= (step := max(_PIECE_NUMBERS // width, _LEAST_PIECE_ROWS)):
        yield block
        return
    for rows in spans(len(block), step):
        yield replace(
            block,
            x=rows_of(block.x, rows),
            y=rows_of(block.y, rows),
            weights=None if block.weights is None else block.weights[rows],
            labels=tuple(labels[rows] for labels in block.labels),
            first_row=block.first_row + rows.start,
            dropped=0 if rows.start else block.dropped,
            dropped_rows=None if block.dropped_rows is None else block.dropped_rows[rows],
            gaps=None if rows.start else block.gaps,
        )


def _derived(width: int, derive: Callable[[Block], Block] | None, block: Block) -> Iterator[Block]:
    return map(derive, pieces(block, width)) if derive else pieces(block, width)


class DerivedSource(MappedSource):
    """`derive` of each piece of another Source. It must pickle, and keep `width` numbers a row."""

    def __init__(
        self,
        source: Source,
        width: int,
        derive: Callable[[Block], Block] | None = None,
        schema: Schema | None = None,
    ) -> None:
        super().__init__(source, partial(_derived, width, derive), schema)

"""Sources and passes that work on a function of the rows, a bounded piece at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce

from gramfit._tables import rows_of, spans
from gramfit.data.source import Block, Schema, Source, T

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
            clusters=tuple(labels[rows] for labels in block.clusters),
            absorb=tuple(labels[rows] for labels in block.absorb),
            first_row=block.first_row + rows.start,
            dropped=0 if rows.start else block.dropped,
            gaps=None if rows.start else block.gaps,
        )


class DerivedSource(Source):
    """`derive` of each piece of another Source. It must pickle, and keep `width` numbers a row."""

    def __init__(
        self,
        source: Source,
        width: int,
        derive: Callable[[Block], Block] | None = None,
        schema: Schema | None = None,
    ) -> None:
        self.schema, self._own_schema = schema or source.schema, schema
        self.rereadable, self.passes = source.rereadable, source.passes
        self._source, self._width, self._derive = source, width, derive

    def _run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        result = self._source.run(partial(_visit, self._width, self._derive, visit, merge), merge)
        # Reading may have taught the source the names of its columns.
        self.schema = self._own_schema or self._source.schema
        return result


def _visit(
    width: int,
    derive: Callable[[Block], Block] | None,
    visit: Callable[[Block], T],
    merge: Callable[[T, T], T],
    block: Block,
) -> T:
    parts = pieces(block, width)
    return reduce(merge, map(visit, map(derive, parts) if derive else parts))

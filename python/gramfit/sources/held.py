"""Keeping the used columns of a table that is slow to read, for a fit of several passes."""

import bisect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gramfit._types import DataLike
from gramfit.columns.column import Column, open_column
from gramfit.columns.libraries import CATEGORIES
from gramfit.columns.merging import join
from gramfit.sources.table import Chunk, MemoryTable, SerialTable, TableSource

# Past this many bytes, each pass reads the table again.
BUDGET = 1 << 28


def _size(column: Column) -> int:
    data = column.data
    return int(data.estimated_size() if hasattr(data, "estimated_size") else data.nbytes)


def _type(column: Column) -> tuple[Any, ...]:
    data = column.data
    return column.holds, type(data), getattr(data, "dtype", getattr(data, "type", None))


def _joined(parts: Sequence[Column]) -> DataLike:
    """Columns of one type, end to end."""
    first = parts[0].data
    if hasattr(first, "chunks"):
        chunks = [chunk for part in parts for chunk in part.data.chunks]
        joined = sys.modules["pyarrow"].chunked_array(chunks, first.type).combine_chunks()
        return parts[0].holding(sys.modules["pyarrow"].chunked_array([joined]))
    if not isinstance(first, np.ndarray):
        return sys.modules["polars"].concat([part.data for part in parts], rechunk=True)
    if parts[0].holds != CATEGORIES:
        return np.concatenate([part.data for part in parts])
    return Column.of(join([part.labels() for part in parts]))


def find_row(starts: list[int], finders: list[Callable[[int], str]], row: int) -> str:
    at = bisect.bisect_right(starts, row) - 1
    return finders[at](row - starts[at])


class HeldTable(SerialTable):
    """Its chunks can be kept. Batches cannot, since the caller may reuse their buffers."""

    def held(self) -> TableSource:
        chunks, size = list[dict[str, Column]](), 0
        for chunk in self._shown(self.look_ahead()):
            chunks.append({name: open_column(values) for name, values in chunk.columns.items()})
            size += sum(map(_size, chunks[-1].values()))
            pairs = zip(chunks[0].values(), chunks[-1].values(), strict=True)
            if size > BUDGET or any(_type(a) != _type(b) for a, b in pairs):
                return self
        starts, finders = zip(*((c.first_row, c.find_row) for c in self._ahead), strict=True)
        self._ahead, self._rest = [], None
        # One column at a time, so that the table is never held twice.
        columns = {name: _joined([kept.pop(name) for kept in chunks]) for name in list(chunks[0])}
        return MemoryTable(Chunk(columns, locate=partial(find_row, [*starts], [*finders])))

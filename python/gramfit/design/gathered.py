"""A whole table at hand, for lags by time: a row's neighbour may lie in any chunk."""

import itertools
import operator
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from gramfit._types import DataLike
from gramfit.columns.column import Column, open_column, require_columns
from gramfit.columns.levels import Codes
from gramfit.columns.libraries import CATEGORIES, TEXT
from gramfit.columns.merging import join
from gramfit.design.frame import as_series
from gramfit.design.stages import named_columns
from gramfit.sources.held import find_row
from gramfit.sources.table import Chunk, MemoryTable, TableSource


def _coded(labels: Codes, holds: str) -> Column:
    column = Column.of(labels)
    column.holds = holds
    return column


def copied(column: Column) -> Column | pd.Series:
    """A copy, so that its chunk can be freed. Levels keep their order and a file's spelling."""
    if column.holds in (TEXT, CATEGORIES):
        codes, levels = column.labels()
        return _coded(Codes(codes.copy(), levels), column.holds)
    series = as_series(column, number=False)
    if not (gaps := column.gaps()).any():
        return series.copy()
    return (series.convert_dtypes() if series.dtype.kind in "biu" else series).mask(gaps)


def _copy(names: Collection[str], chunk: Chunk) -> list[Chunk]:
    def copies(columns: Mapping[str, DataLike]) -> dict[str, Any]:
        return {
            name: copied(open_column(data, f"Column {name!r}")) for name, data in columns.items()
        }

    with chunk.placed():
        require_columns("The table", chunk.columns, names)
        beside = {
            role: copies(named_columns(data, role, role)) for role, data in chunk.beside.items()
        }
        table = copies({name: chunk.columns[name] for name in names})
    return [Chunk(table, beside, locate=chunk.find_row)]


def _joined(parts: Sequence[Any]) -> Column:
    if coded := [part for part in parts if isinstance(part, Column)]:
        return _coded(join([open_column(part).labels() for part in parts]), coded[0].holds)
    # A part with no values does not show the column's type.
    typed = next((part for part in parts if part.notna().any()), parts[0])[:0]
    parts = [part if part.notna().any() else typed.reindex(part.index) for part in parts]
    return open_column(pd.concat(parts, ignore_index=True))


def _table(parts: Sequence[dict[str, Any]]) -> dict[str, Column]:
    """One column at a time, so that the table is never held twice."""
    return {name: _joined([part.pop(name) for part in parts]) for name in list(parts[0])}


def gathered(table: TableSource, names: Collection[str]) -> TableSource:
    """Read these columns into memory, with the values that come beside them. It takes a pass."""
    chunks = table.run(partial(_copy, names), operator.add)
    starts = [0, *itertools.accumulate(len(chunk.table[next(iter(names))]) for chunk in chunks)]
    locate = partial(find_row, starts, [chunk.find_row for chunk in chunks])
    beside = {role: _table([chunk.beside[role] for chunk in chunks]) for role in chunks[0].beside}
    return MemoryTable(Chunk(_table([chunk.table for chunk in chunks]), beside, locate=locate))

"""Reading and slicing a Table, whichever of its three forms it has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gramfit._types import Floats, Indicators, Ints, Mixed, Part, Sparse, Table


def shape_of(table: Table | Part) -> tuple[int, int]:
    if isinstance(table, np.ndarray):
        return table.shape[0], table.shape[1]
    if isinstance(table, tuple):
        return len(table[0]), len(table)
    if isinstance(table, Mixed):
        return shape_of(table.parts[0])[0], sum(shape_of(part)[1] for part in table.parts)
    if isinstance(table, Sparse):
        return len(table.rows), len(table.columns)
    return len(table.codes), table.width


def row_size(table: Table | Part) -> int:
    """About how many numbers a row stores."""
    if isinstance(table, Mixed):
        return sum(map(row_size, table.parts))
    if isinstance(table, Sparse):
        return int(1 + table.matrix.nnz // max(table.matrix.shape[0], 1))
    return 1 if isinstance(table, Indicators) else shape_of(table)[1]


def parts_of(table: Table) -> tuple[Part, ...]:
    return table.parts if isinstance(table, Mixed) else (table,)


def placed(table: Mixed) -> Iterator[tuple[slice, Part]]:
    """Each part, after the columns that it covers."""
    stop = 0
    for part in table.parts:
        start, stop = stop, stop + shape_of(part)[1]
        yield slice(start, stop), part


def side_by_side(*tables: Table) -> Table:
    """A view of the columns of them all."""
    if any(isinstance(table, Mixed) for table in tables):
        return Mixed(tuple(part for table in tables for part in parts_of(table)))
    plain = (table for table in tables if not isinstance(table, Mixed))
    return tuple(
        column for table in plain for column in (table if isinstance(table, tuple) else table.T)
    )


def _columns_of_part(part: Part, columns: slice) -> Part:
    if isinstance(part, Sparse):
        return replace(part, columns=part.columns[columns])
    if isinstance(part, Indicators):
        kept = range(part.width)[columns]
        inside = (part.columns >= kept.start) & (part.columns < kept.stop)
        places = np.where(inside, part.columns.astype(np.int64) - kept.start, -1)
        return replace(part, columns=places, width=len(kept))
    return part[columns] if isinstance(part, tuple) else part[:, columns]


def columns_of(table: Table, columns: slice) -> Table:
    """A view of some adjacent columns."""
    if not isinstance(table, Mixed):
        return table[columns] if isinstance(table, tuple) else table[:, columns]
    n, d = shape_of(table)
    start, stop, _ = columns.indices(d)
    if stop - start == d:
        return table
    parts = tuple(
        _columns_of_part(part, slice(max(start - span.start, 0), stop - span.start))
        for span, part in placed(table)
        if max(start, span.start) < min(stop, span.stop)
    )
    return Mixed(parts) if parts else np.empty((n, 0))


def _pick_of_part(part: Part, columns: Ints) -> Part:
    if isinstance(part, Sparse):
        picked = part.matrix[part.rows.start : part.rows.stop, columns + part.columns.start]
        return Sparse.of(picked)
    if isinstance(part, Indicators):
        places = np.full(part.width + 1, -1)
        places[columns] = np.arange(len(columns))
        return replace(part, columns=places[part.columns], width=len(columns))
    if isinstance(part, tuple):
        return tuple(part[j] for j in columns)
    # np.take would first copy the whole of an array that is not in C order.
    return part.take(columns, axis=1) if part.flags.c_contiguous else part[:, columns]


def pick_columns(table: Table, columns: Ints) -> Table:
    """One or more columns, given in rising order. Those of an array are copied."""
    if not isinstance(table, Mixed):
        return cast(Table, _pick_of_part(table, columns))
    inside = [
        (part, columns[(span.start <= columns) & (columns < span.stop)] - span.start)
        for span, part in placed(table)
    ]
    return Mixed(tuple(_pick_of_part(part, picked) for part, picked in inside if len(picked)))


def _rows_of_part(part: Part, rows: slice | Ints) -> Part:
    if isinstance(part, Indicators):
        values = None if part.values is None else part.values[rows]
        return replace(part, codes=part.codes[rows], values=values)
    if not isinstance(part, Sparse):
        return tuple(column[rows] for column in part) if isinstance(part, tuple) else part[rows]
    if isinstance(rows, slice):
        if (kept := part.rows[rows]).step == 1:
            return replace(part, rows=range(kept.start, kept.start + len(kept)))
        rows = np.arange(len(part.rows))[rows]
    index = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
    return Sparse(part.matrix[index + part.rows.start, :].tocsr(), range(len(index)), part.columns)


def rows_of(table: Table, rows: slice | Ints) -> Table:
    """Some rows: a view, if they are given by a slice."""
    if isinstance(table, Mixed):
        return Mixed(tuple(_rows_of_part(part, rows) for part in table.parts), table.names)
    return tuple(column[rows] for column in table) if isinstance(table, tuple) else table[rows]


def entries_of(part: Sparse | Indicators) -> tuple[Any, Any, Floats]:
    """The row, column and value of each entry. Those in one place add up."""
    if isinstance(part, Sparse):
        rows, columns = (slice(span.start, span.stop) for span in (part.rows, part.columns))
        window = part.matrix[rows, columns].tocoo()
        return window.row, window.col, window.data.astype(np.float64)
    codes = np.maximum(part.codes.astype(np.int64), -1)
    values = np.where(codes < 0, np.nan, 1.0 if part.values is None else part.values).astype(float)
    places = np.append(part.columns, -1).astype(np.int64)[codes]
    shown = np.flatnonzero(((places >= 0) | ~np.isfinite(values)) & (part.width > 0))
    return shown, np.maximum(places[shown], 0), values[shown]


def dense(table: Table, rows: slice | Ints = slice(None)) -> Floats:
    """Some rows as one float64 array, which may be a view: never write to it."""
    if isinstance(table, tuple):
        return np.array([column[rows] for column in table], dtype=np.float64).T
    if not isinstance(table, Mixed):
        return np.asarray(table[rows], dtype=np.float64)
    table = Mixed(tuple(_rows_of_part(part, rows) for part in table.parts))
    out = np.zeros(shape_of(table))
    for span, part in placed(table):
        if isinstance(part, Sparse | Indicators):
            i, j, values = entries_of(part)
            with np.errstate(all="ignore"):
                np.add.at(out[:, span], (i, j), values)
        else:
            out[:, span] = dense(part)
    return out


def spans(count: int, step: int) -> Iterator[slice]:
    """Cut range(count) into slices of `step`, which is raised to 1 if it is less."""
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def with_full(table: Table, full: Ints) -> Table:
    return replace(table, full=full) if isinstance(table, Mixed) else table

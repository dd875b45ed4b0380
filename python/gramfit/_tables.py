"""Reading and slicing a Table, whichever of its two forms it has."""

from collections.abc import Iterator

import numpy as np

from gramfit._types import Floats, Ints, Table


def shape_of(table: Table) -> tuple[int, int]:
    if isinstance(table, tuple):
        return len(table[0]), len(table)
    return table.shape[0], table.shape[1]


def columns_of(table: Table, columns: slice) -> Table:
    """A view of some columns."""
    return table[columns] if isinstance(table, tuple) else table[:, columns]


def rows_of(table: Table, rows: slice | Ints) -> Table:
    """Some rows: a view, if they are given by a slice."""
    return tuple(column[rows] for column in table) if isinstance(table, tuple) else table[rows]


def dense(table: Table, rows: slice | Ints = slice(None)) -> Floats:
    """Some rows as one float64 array, which may be a view: never write to it."""
    if isinstance(table, tuple):
        return np.array([column[rows] for column in table], dtype=np.float64).T
    return np.asarray(table[rows], dtype=np.float64)


def spans(count: int, step: int) -> Iterator[slice]:
    """Cut range(count) into slices of `step`, which is raised to 1 if it is less."""
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))

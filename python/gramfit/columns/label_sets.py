"""Arguments such as `clusters` and `absorb`, which hold one or more named sets of labels."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from gramfit._errors import InputError, Name, list_names
from gramfit._types import DataLike
from gramfit.columns.column import Column, open_column, open_frame
from gramfit.columns.levels import cross

Names = tuple[str, ...]


def _unnamed(argument: str, count: int) -> Names:
    return tuple(f"{argument}{j}" for j in range(count))


def check_sets(argument: str, names: Sequence[str]) -> None:
    if not names:
        raise InputError(Name(argument), " has no columns. Give at least one set of labels.")
    if argument == "clusters" and len(names) > 2:
        raise InputError(Name(argument), f" takes one or two sets of labels; got {len(names)}.")
    if argument in ("unit", "time") and len(names) > 1:
        raise InputError(Name(argument), f" takes one column; got {list_names(names)}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(Name(argument), f" has {list_names(repeated)} more than once.")


def _columns(data: DataLike, argument: str) -> tuple[Names, list[Column]]:
    if frame := open_frame(data, argument):
        names = _unnamed(argument, 1) if list(frame.columns) == [""] else tuple(frame.columns)
        return names, [open_column(column, argument) for column in frame.columns.values()]
    if isinstance(data, list) and data and isinstance(data[0], list):
        data = np.array(data, dtype=object)
    columns = [open_column(data, argument)]
    if len(columns[0].shape) == 2:
        columns = [open_column(column) for column in columns[0].data.T]
    return _unnamed(argument, len(columns)), columns


def open_sets(
    data: DataLike, argument: str, n_rows: int, expected: Names = ()
) -> dict[str, Column]:
    """One label for each row, or a frame or 2-D array with a column for each set.

    The sets take the `expected` names, in that order. They match by name if both sides have names.
    """
    if data is None:
        return {}
    names, columns = _columns(data, argument)
    check_sets(argument, names)
    for column in columns:
        if column.shape != (n_rows,):
            raise InputError(
                f"{argument} must have one label for each of the {n_rows} rows; got shape "
                f"{column.shape}. Pass the labels themselves: a frame or a 2-D array for several."
            )
    sets = dict(zip(names, columns, strict=True))
    if not expected or set(names) == set(expected):
        return {name: sets[name] for name in expected or names}
    by_position = len(expected) == 1 or _unnamed(argument, len(expected)) in (names, expected)
    if len(names) != len(expected) or not by_position:
        raise InputError(
            f"{argument} has the set(s) {list_names(names)}, where {list_names(expected)} "
            "were expected. All rows must have the same sets."
        )
    return dict(zip(expected, columns, strict=True))


def columns_of_set(name: str, has: Callable[[str], bool]) -> list[str]:
    """The name a:b crosses two columns of a table, unless it has a column of that name."""
    return name.split(":") if not has(name) and all(map(has, name.split(":"))) else [name]


def crossed(columns: Sequence[Column]) -> Column:
    """A label such as "north:2024" for each combination of the labels in some columns."""
    if len(columns) == 1:
        return columns[0]
    return Column.of(cross([column.labels() for column in columns]))

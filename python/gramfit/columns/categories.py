"""Reading an X that has category columns, before their levels are known."""

import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gramfit._errors import InputError, InputTypeError, Name, list_names
from gramfit._tables import parts_of
from gramfit._types import Array, DataLike, Table
from gramfit.columns.column import Named, as_array, open_column, open_frame, require_columns
from gramfit.columns.levels import Codes
from gramfit.columns.libraries import CATEGORIES
from gramfit.columns.reader import Labels, Reader, check_dimensions, check_width
from gramfit.columns.sparse import is_sparse

Keys: TypeAlias = Sequence[str | int]
Categorical: TypeAlias = str | int | Iterable[str | int] | None


def columns_in(table: Table) -> list[Array | Codes]:
    """Each column of a table that has only dense parts and `Labels`."""
    columns: list[Array | Codes] = []
    for part in parts_of(table):
        if isinstance(part, Labels):
            columns.append(Codes(part.codes, part.levels))
        else:
            assert isinstance(part, np.ndarray | tuple)
            columns.extend(part if isinstance(part, tuple) else part.T)
    return columns


def category_keys(categorical: Any, argument: str = "categorical") -> Keys:
    """The user's `categorical`, as names and positions."""
    several = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    keys = list(categorical) if several else [] if categorical is None else [categorical]
    for key in keys:
        if isinstance(key, bool) or not isinstance(key, str | numbers.Integral):
            fault = f" must name columns, or give their positions; got {key!r}."
            raise InputTypeError(Name(argument), fault)
    return [key if isinstance(key, str) else int(key) for key in keys]


def position_of(key: str | int, names: Sequence[str], argument: str = "categorical") -> int:
    if key in names:
        return names.index(key)
    if isinstance(key, int) and -len(names) <= key < len(names):
        return key % len(names)
    fault = f" has {key!r}, but the {len(names)} column(s) of X are {list_names(names)}."
    raise InputError(Name(argument), fault, column=key)


def _as_table(data: DataLike) -> Array:
    if is_sparse(data):
        raise InputError(Name("categorical"), " needs a frame or a dense array, and X is sparse.")
    # NumPy would turn the numbers of a nested list into text, or round its integers.
    array = np.array(data, object) if isinstance(data, list | tuple) else as_array(data, "X")
    check_dimensions("X", data, array.shape)
    return array


def open_table(
    data: DataLike, keys: Keys, wanted: Sequence[str] | None = None, width: int | None = None
) -> Reader:
    """An X whose categories are the columns in `keys`, and those of a categorical type.

    Given the `width` that was fitted, and maybe the names `wanted`, only `keys` count.
    """
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.Categorical):
        data = pandas.Series(data)  # NumPy would see its values, and not its type
    if (frame := open_frame(data, "X")) is None:
        if not keys:
            return Reader(data, "X")
        array = _as_table(data)
        names = [f"x{j}" for j in range(array.shape[1] if array.ndim == 2 else 1)]
        check_width(len(names), width)
        return Reader(array, "X", categorical={position_of(key, names) for key in keys})
    names = list(frame.columns if frame.flat else wanted or frame.columns)
    require_columns("X", frame.columns, names)
    check_width(len(names), width)
    columns = {name: open_column(frame.columns[name], f"X column {name!r}") for name in names}
    categorical = {position_of(key, names) for key in keys}
    if width is None:
        categorical |= {j for j, name in enumerate(names) if columns[name].holds == CATEGORIES}
    return Reader(Named(columns, frame.flat), "X", categorical=categorical)

"""Reading an X that has category columns, before their levels are known."""

import itertools
import numbers
import sys
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np

from gramfit._errors import InputError, InputTypeError, Name, list_names
from gramfit._tables import parts_of
from gramfit._types import Array, DataLike, Indicators, Mixed, Table, readonly
from gramfit.columns.column import Column, as_array, open_column, open_frame, require_columns
from gramfit.columns.levels import Codes, Levels
from gramfit.columns.libraries import CATEGORIES
from gramfit.columns.reader import Reader, check_dimensions, check_width
from gramfit.columns.sparse import is_sparse

Keys: TypeAlias = Sequence[str | int]
Categorical: TypeAlias = str | int | Iterable[str | int] | None


@readonly
class Labels(Indicators):
    """A category as one column of a table: 1 where it has a value, and else missing.

    So bad values are found, named and dropped as in any other column.
    """

    levels: Levels = field(kw_only=True)

    @classmethod
    def of(cls, view: Codes) -> "Labels":
        return cls(view.codes, np.zeros(len(view.levels), np.int64), 1, levels=view.levels)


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


class _LabelReader(Reader):
    def __init__(self, name: str, column: Column) -> None:
        self._name, self._column, self.copied_cols = name, column, 0

    def read(self, rows: slice, columns: slice = slice(None)) -> Table:
        name, column = self._name, self._column[rows]
        try:
            return Mixed((Labels.of(column.labels()),))
        except TypeError as error:
            fault = f"X column {name!r} must hold numbers, text or the like to be a category"
            raise InputTypeError(f"{fault}: {error}.", column=name) from error


class CategoryReader(Reader):
    """Reads a Mixed table in which each category is `Labels`."""

    def __init__(
        self, columns: dict[str, Column], categorical: set[int], array: Array | None = None
    ) -> None:
        """`array` holds the same columns, so that runs of numbers can be views of it."""
        names, self.categorical = tuple(columns), tuple(sorted(categorical))
        self.n_rows, self.n_cols = len(columns[names[0]]), len(names)
        for name, column in columns.items():
            if column.shape != (self.n_rows,):
                fault = f"X column {name!r} must have one value for each row."
                raise InputError(fault, column=name)
        runs: list[Reader] = []
        for coded, group in itertools.groupby(range(self.n_cols), categorical.__contains__):
            places = list(group)
            run = {names[j]: columns[names[j]] for j in places}
            if coded:
                runs += itertools.starmap(_LabelReader, run.items())
            else:
                values = run if array is None else array[:, places[0] : places[-1] + 1]
                runs.append(Reader(values, "X"))
        self._join(runs)


def _open_array(data: DataLike, keys: Keys, width: int | None) -> Reader:
    if is_sparse(data):
        raise InputError(Name("categorical"), " needs a frame or a dense array, and X is sparse.")
    # NumPy would turn the numbers of a nested list into text, or round its integers.
    array = np.array(data, object) if isinstance(data, list | tuple) else as_array(data, "X")
    check_dimensions("X", data, array.shape)
    table = array[:, None] if array.ndim == 1 else array
    names = [f"x{j}" for j in range(table.shape[1])]
    columns = dict(zip(names, map(open_column, table.T), strict=True))
    check_width(len(names), width)
    categorical = {position_of(key, names) for key in keys}
    reader = CategoryReader(columns, categorical, table if table.dtype.kind in "fiub" else None)
    reader.flat = array.ndim == 1
    return reader


def open_table(
    data: DataLike, keys: Keys, wanted: Sequence[str] | None = None, width: int | None = None
) -> Reader:
    """An X whose categories are the columns in `keys`, and those of a categorical type.

    Given the `width` that was fitted, and maybe the names `wanted`, only `keys` count.
    """
    if (pandas := sys.modules.get("pandas")) and isinstance(data, pandas.Categorical):
        data = pandas.Series(data)  # NumPy would see its values, and not its type
    if (frame := open_frame(data, "X")) is None:
        return _open_array(data, keys, width) if keys else Reader(data, "X")
    names = tuple(frame.columns if frame.flat else wanted or frame.columns)
    require_columns("X", frame.columns, names)
    check_width(len(names), width)
    columns = {name: open_column(frame.columns[name], f"X column {name!r}") for name in names}
    categorical = {position_of(key, names) for key in keys}
    if width is None:
        categorical |= {j for j, name in enumerate(names) if columns[name].holds == CATEGORIES}
    if not categorical:
        return Reader(data if frame.flat else columns, "X")
    reader = CategoryReader(columns, categorical)
    reader.flat, reader.names = frame.flat, None if frame.flat and names == ("",) else names
    return reader

"""One argument, such as X, as a table of numbers that is read a range of rows at a time."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import field
from functools import partial

import numpy as np

from gramfit._errors import InputError, InputTypeError, Message, Option, list_names
from gramfit._tables import columns_of, rows_of, shape_of, side_by_side
from gramfit._types import Array, DataLike, Indicators, Mixed, Table, readonly
from gramfit.columns import libraries
from gramfit.columns.column import Column, as_array, open_column, open_frame, require_columns
from gramfit.columns.levels import Levels, about
from gramfit.columns.sparse import is_sparse, is_sparse_series, join_series, open_sparse
from gramfit.columns.views import IN_PLACE

# Joining chunks shorter than this costs less than a call for each.
_LEAST_CHUNK = 16384
_CONVERT = "Convert it to real numbers"
_AS_CATEGORY = Message(
    "fit, ridge_cv and lasso_cv take it as a category if ",
    Option("categorical"),
    " names it or its type is categorical. Else convert it to numbers",
)
_ADVICE = {
    libraries.DATES: "Convert it to numbers, such as days since a start",
    libraries.DURATIONS: "Convert it to numbers, such as seconds",
    libraries.COMPLEX: "Fit the real and imaginary parts as separate columns",
    libraries.RECORDS: "Pass a frame, or use numpy.lib.recfunctions.structured_to_unstructured",
}


def open_numbers(data: DataLike, argument: str, name: str | int | None = None) -> Column:
    """Refuses a column that holds anything else. One with no value at all may have any type."""
    subject = argument if name is None else f"{argument} column {name!r}"
    column = open_column(data, subject)
    if column.holds == libraries.NUMBERS:
        return column
    if not isinstance(column.data, np.ndarray) and column[:1].gaps().all() and column.gaps().all():
        return open_column(np.broadcast_to(np.nan, len(column)))
    if len(column.shape) == 2 and column.shape[1] > 1 and column.data.dtype == object:
        for j, values in enumerate(column.data.T):
            open_numbers(values, argument, j)
    fault, advice = f"{subject} holds {column.holds}. ", _ADVICE.get(column.holds, _CONVERT)
    if argument == "X" and column.holds in (libraries.TEXT, libraries.CATEGORIES):
        advice = _AS_CATEGORY
    raise InputTypeError(fault, advice, ", or leave it out.", column=name)


@contextlib.contextmanager
def numbers_only(advice: str) -> Iterator[None]:
    """For a caller that takes no categories: this `advice` replaces that of `open_numbers`."""
    try:
        yield
    except InputTypeError as error:
        if Option("categorical") not in error.options:
            raise
        raise InputTypeError(error.args[0].parts[0], advice, column=error.column) from None


def check_dimensions(argument: str, data: DataLike, shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2):
        raise InputError(
            f"{argument} must have 1 or 2 dimensions, with a row for each observation; "
            f"got {type(data).__name__} of shape {shape}."
        )


def check_length(argument: str, n_rows: int, in_x: int) -> None:
    if n_rows != in_x:
        raise InputError(f"X has {in_x} rows but {argument} has {n_rows}. They must be equal.")


def check_width(n_cols: int, fitted: int | None, *, flat: bool = False) -> None:
    if fitted not in (None, n_cols):
        hint = " For one row, pass a 2-D array such as [row]." if flat else ""
        raise InputError(f"X has {n_cols} column(s), but {fitted} were fitted.{hint}")


@readonly
class Labels(Indicators):
    """A category as one column of a table: 1 where it has a value, and else missing.

    So bad values are found, named and dropped as in any other column.
    """

    levels: Levels = field(kw_only=True)


def _read_labels(name: str, column: Column, rows: slice) -> Table:
    with about(f"X column {name!r}", name):
        codes, levels = column[rows].labels()
    return Mixed((Labels(codes, np.zeros(len(levels), np.int64), 1, levels=levels),))


class Reader:
    """An array, or the `wanted` columns of a frame in that order.

    The columns at the `categorical` positions are read as `Labels`.
    """

    names: tuple[str, ...] | None = None
    cuts: Sequence[int] = ()  # rows that a read should not cross, if it is to avoid a copy
    categorical: tuple[int, ...] = ()
    copied_cols = 0
    _mixed: Mixed | None = None
    # Each reads some adjacent columns, if there are sparse ones or categories.
    _runs: Sequence[Callable[[slice], Table]] = ()

    def __init__(
        self,
        data: DataLike,
        argument: str,
        wanted: Sequence[str] | None = None,
        categorical: Collection[int] = (),
    ) -> None:
        self._argument, self._columns = argument, list[Column]()
        self.categorical = tuple(sorted(categorical))
        if (
            type(data) is np.ndarray
            and data.ndim == 2
            and data.dtype in IN_PLACE
            and not categorical
        ):
            self.flat, self._array = False, open_column(data)
            self.n_rows, self.n_cols = data.shape
            return
        if isinstance(data, Mixed) or (argument == "X" and is_sparse(data)):
            self._open_mixed(data, wanted)
            return
        if frame := open_frame(data, argument):
            self.flat = frame.flat  # it was given with one dimension
            self._open_columns(frame.columns, list(frame.columns) if frame.flat else wanted)
            return
        array = as_array(data, argument)
        check_dimensions(argument, data, array.shape)
        self.flat = array.ndim == 1
        table = array[:, None] if self.flat else array
        self.n_rows, self.n_cols = table.shape
        if categorical:
            columns = {f"x{j}": open_column(column) for j, column in enumerate(table.T)}
            self._open_runs(columns, table if table.dtype.kind in "fiub" else None)
            return
        self._array = open_numbers(table, argument)
        self.copied_cols = 0 if self._array.chunk_starts() else self.n_cols

    def _open_mixed(self, data: DataLike, wanted: Sequence[str] | None) -> None:
        self.flat = is_sparse(data) and data.ndim == 1
        if not isinstance(data, Mixed):
            check_dimensions(self._argument, data, data.shape)
            data = Mixed((open_sparse(data, self._argument),))
        if wanted and data.names and tuple(wanted) != tuple(data.names):
            raise InputError(f"{self._argument} must have the columns {list_names(wanted)}.")
        self._mixed, self.names = data, data.names and tuple(data.names)
        self.n_rows, self.n_cols = shape_of(data)

    def _open_columns(self, given: dict[str, DataLike], wanted: Sequence[str] | None) -> None:
        argument, names = self._argument, tuple(wanted or given)
        require_columns(argument, given, names)
        if not names:
            raise InputError(f"{argument} has no columns.")
        self.names = None if self.flat and names == ("",) else names
        for j, name in enumerate(names):
            key, coded = name if self.names else None, j in self.categorical
            column = open_column(given[name]) if coded else open_numbers(given[name], argument, key)
            self._columns.append(column)
            if len(shape := column.shape) != 1 or shape != self._columns[0].shape:
                fault = f"{argument} column {name!r} must have one value for each row."
                raise InputError(fault, column=name)
        self.n_rows, self.n_cols = len(self._columns[0]), len(names)
        sparse = argument == "X" and any(is_sparse_series(column.data) for column in self._columns)
        if sparse or self.categorical:
            self._open_runs(dict(zip(names, self._columns, strict=True)), None)
            return
        layouts = []
        for j, column in enumerate(self._columns):
            if starts := column.chunk_starts():
                layouts.append(starts)
                if len(starts) == 2:  # NumPy slices its view faster than a library would
                    self._columns[j] = open_column(column.numbers())
        cuts = sorted(set(itertools.chain.from_iterable(layouts)))
        self.copied_cols = self.n_cols - len(layouts)
        if (len(cuts) - 2) * _LEAST_CHUNK <= self.n_rows:
            self.cuts = cuts
        else:
            self.copied_cols += sum(len(starts) > 2 for starts in layouts)

    def _open_runs(self, columns: dict[str, Column], array: Array | None) -> None:
        """`array` holds the same columns, so that runs of numbers can be views of it."""
        names, runs = list(columns), list[Callable[[slice], Table]]()
        kinds = [
            (j in self.categorical, is_sparse_series(columns[n].data)) for j, n in enumerate(names)
        ]
        for (coded, sparse), group in itertools.groupby(range(len(names)), kinds.__getitem__):
            places = list(group)
            run: DataLike = {names[j]: columns[names[j]] for j in places}
            if coded:
                runs += (partial(_read_labels, *item) for item in run.items())
                continue
            if sparse:
                run = Mixed((join_series([column.data for column in run.values()]),))
            reader = Reader(run if array is None else array[:, places[0] : places[-1] + 1], "X")
            runs.append(reader.read)
            self.cuts = sorted({*self.cuts, *reader.cuts})
            self.copied_cols += reader.copied_cols
        self._runs = runs

    def read(self, rows: slice, columns: slice = slice(None)) -> Table:
        if self._mixed is not None:
            return rows_of(columns_of(self._mixed, columns), rows)
        if self._runs:
            return columns_of(side_by_side(*(read(rows) for read in self._runs)), columns)
        try:
            if self._columns:
                return tuple(column[rows].numbers() for column in self._columns[columns])
            return self._array[rows, columns].numbers()
        except (TypeError, ValueError, OverflowError) as error:
            fault = f"{self._argument} holds a value that is not a number: {error}."
            raise InputTypeError(fault) from error

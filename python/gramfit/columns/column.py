"""The one converter: any column of NumPy, pandas, polars or Arrow, or a list, as typed views."""

import functools
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit._errors import InputError, InputTypeError, list_names
from gramfit._types import Array, DataLike, Flags
from gramfit.columns import libraries
from gramfit.columns.label_values import objects
from gramfit.columns.levels import Codes, Levels
from gramfit.columns.sparse import is_sparse
from gramfit.columns.views import IN_PLACE, Dictionary, Numbers, View, as_codes, declare, gaps_of

# The types of polars and Arrow that NumPy can view. Their booleans are bits.
_VIEWED = {dtype.name for dtype in IN_PLACE if dtype.kind != "b"} | {"float", "double"}
_LIBRARIES = {"pandas": "pandas", "modin": "pandas", "polars": "polars", "pyarrow": "pyarrow"}


def _encoded(levels: Levels, codes: Array, holds: str, exact: bool) -> Codes:
    return Codes(codes, levels)


class Column:
    """A column where the user holds it. Slice it first: only numbers that are read are converted.

    Labels are encoded once for the whole column, and its slices share them.
    """

    def __init__(
        self, data: Any, holds: str, convert: Callable[[Any, str, bool], View | Dictionary]
    ) -> None:
        self.data, self.holds, self._convert = data, holds, convert
        self._labels: Codes | None = None
        self._part_of: tuple[Column, Any] | None = None

    @classmethod
    def of(cls, labels: Codes) -> "Column":
        """Labels that are already encoded."""
        return cls(labels.codes, libraries.CATEGORIES, functools.partial(_encoded, labels.levels))

    def holding(self, data: Any) -> "Column":
        """A column of the same type with other data."""
        return Column(data, self.holds, self._convert)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape if isinstance(self.data, np.ndarray) else (len(self.data),)

    def __getitem__(self, rows: Any) -> "Column":
        part = Column(getattr(self.data, "iloc", self.data)[rows], self.holds, self._convert)
        part._part_of = self, rows
        return part

    def _view(self, *, exact: bool) -> View:
        view = self._convert(self.data, self.holds, exact)
        if isinstance(view, Dictionary):
            return declare(view.codes, open_column(view.values).labels(), ordered=view.ordered)
        return view

    def read(self) -> View:
        if self.holds in (libraries.TEXT, libraries.CATEGORIES):
            return self.labels()
        view = self._view(exact=False)
        # pandas, and so a formula, can do little with half or extended precision.
        if isinstance(view, Numbers) and view.values.dtype.char in "eg":
            return Numbers(view.filled())
        return view

    def numbers(self) -> Array:
        """For a column that holds numbers. A missing one is NaN."""
        if type(self.data) is np.ndarray and self.data.dtype in IN_PLACE:
            return self.data
        view = self.read()
        assert isinstance(view, Numbers)
        return view.filled()

    def labels(self) -> Codes:
        if self._part_of:
            whole, rows = self._part_of
            codes, levels = whole.labels()
            return Codes(codes[rows], levels)
        if self._labels is None:
            self._labels = as_codes(self._view(exact=True))
        return self._labels

    def gaps(self) -> Flags:
        return gaps_of(self.read())

    def chunk_starts(self) -> list[int] | None:
        """The boundaries of the chunks that NumPy can view, or None if reading must copy."""
        data = self.data
        if type(data) is np.ndarray:
            return [0, len(data)] if data.dtype in IN_PLACE else None
        if self._convert is libraries.from_polars:
            nulls, kind, chunks = data.null_count(), data.dtype, data.get_chunks()
        elif self._convert is libraries.from_arrow:
            nulls, kind, chunks = data.null_count, data.type, data.chunks
        else:
            return None
        viewed = not nulls and str(kind).lower() in _VIEWED
        return [0, *itertools.accumulate(map(len, chunks))] if viewed else None


class Named(NamedTuple):
    """The columns of a frame, still unopened."""

    columns: dict[str, DataLike]
    flat: bool  # it was a single series, whose name may be blank


@functools.lru_cache
def _library(kind: type) -> str:
    """Subclasses count, and so does Modin, which has pandas' interface."""
    homes = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next(filter(None, map(_LIBRARIES.get, homes)), "")


def as_array(data: DataLike, argument: str) -> Array:
    """Whatever NumPy can see, with its mask if it has one."""
    if hasattr(data, "toarray") and hasattr(data, "nnz"):
        raise InputTypeError(
            f"{argument} is a sparse matrix. Only X may be one, and only of SciPy's. "
            f"Pass {argument}.toarray()."
        )
    if data is None:
        raise InputTypeError(f"{argument} must be an array or a data frame; got None.")
    masked = sys.modules.get("numpy.ma")
    try:
        if masked and isinstance(data, list | tuple) and masked.MaskedArray in map(type, data):
            data = masked.array(data)
        return data if masked and isinstance(data, masked.MaskedArray) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"{argument} has rows of different lengths.") from error
    except (TypeError, RuntimeError):
        refuse_gpu(data, argument)
        raise


def refuse_gpu(data: DataLike, argument: str) -> None:
    """For data that NumPy could not read."""
    # In DLPack, device 1 is the CPU.
    if hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] != 1:
        raise InputTypeError(
            f"{argument} is on a GPU, and gramfit runs on the CPU. Move it first: "
            f"{argument}.cpu() in PyTorch, or {argument}.get() in CuPy."
        )


def open_column(data: DataLike, argument: str = "A column") -> Column:
    """An array of two dimensions counts as one column here, so that it stays one view."""
    if isinstance(data, Column):
        return data
    if type(data) is np.ndarray and data.ndim:
        return Column(data, libraries.numpy_holds(data), libraries.from_numpy)
    library = _library(data.__class__)
    if library == "pandas" and data.ndim == 1:
        if not hasattr(data, "iloc"):
            data = data.to_flat_index() if hasattr(data, "to_flat_index") else data
            data = sys.modules["pandas"].Series(data, copy=False)
        if isinstance(data.dtype, np.dtype):
            return open_column(data.to_numpy())
        if getattr(data.dtype, "storage", "").startswith("pyarrow"):
            return open_column(data.array.__arrow_array__())
        return Column(data, libraries.pandas_holds(data), libraries.from_pandas)
    if library == "polars" and hasattr(data, "dtype"):
        if str(data.dtype) != "Object":
            return Column(data, libraries.polars_holds(data), libraries.from_polars)
        data = data.to_list()
    elif library == "pyarrow" and hasattr(data, "type"):
        data = data if hasattr(data, "chunks") else sys.modules["pyarrow"].chunked_array([data])
        return Column(data, libraries.arrow_holds(data), libraries.from_arrow)
    array = objects(data) if isinstance(data, list | tuple) else as_array(data, argument)
    return Column(array, libraries.numpy_holds(np.atleast_1d(array)), libraries.from_numpy)


def require_columns(argument: str, present: Container[str], wanted: Iterable[str]) -> None:
    if absent := [name for name in wanted if name not in present]:
        raise InputError(f"{argument} lacks the column(s) {list_names(absent)}.", column=absent[0])


def open_frame(data: DataLike, argument: str) -> Named | None:
    """A frame, a series or a dict of columns. Returns None for anything else."""
    if isinstance(data, Named):
        return data
    if isinstance(data, np.ndarray | list | tuple) or is_sparse(data):  # DOK is a Mapping
        return None
    names: Sequence[object]
    columns: Sequence[DataLike]
    if isinstance(data, Mapping):
        names, columns = list(data), list(data.values())
    elif (library := _library(data.__class__)) == "pandas" and hasattr(data, "iloc"):
        if data.ndim == 1:
            return Named({"" if data.name is None else str(data.name): data}, True)
        names, columns = zip(*data.items(), strict=True) if data.shape[1] else ((), ())
    elif library == "pyarrow":
        if not hasattr(data, "columns"):
            return Named({"": data}, True) if hasattr(data, "type") else None
        names, columns = data.schema.names, data.columns
    else:
        # Imported here because it is slow to load, and arrays do not need it.
        import narwhals.stable.v2 as nw

        frame = nw.from_native(data, allow_series=True, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise InputTypeError(
                f"{argument} is a lazy frame. Collect it, or pass one table that has all the "
                "columns, and give their names."
            )
        if isinstance(frame, nw.Series):
            return Named({"" if frame.name is None else str(frame.name): frame.to_native()}, True)
        if not isinstance(frame, nw.DataFrame):
            return None
        names, columns = frame.columns, [series.to_native() for series in frame.iter_columns()]
    named = dict(zip(map(str, names), columns, strict=True))
    if len(named) < len(names):
        twins = [name for name, count in Counter(map(str, names)).items() if count > 1]
        raise InputError(f"{argument} has repeated column names: {list_names(twins)}.")
    return Named(named, False)

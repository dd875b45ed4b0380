"""pandas, polars and Arrow data, column by column."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gramfit._errors import list_names
from gramfit._types import Array, DataLike, Table
from gramfit.data.arrays import ArrayReader, reads_in_place
from gramfit.data.reader import Reader

# Joining chunks shorter than this costs less than a call for each.
_LEAST_CHUNK = 16384


class _Viewed:
    """A column that NumPy can see where it lies, in one chunk or several."""

    def __init__(self, chunks: list[Array]) -> None:
        self.chunks = chunks
        self.starts = [0, *itertools.accumulate(map(len, chunks))]

    def read(self, rows: slice) -> Array:
        first = min(bisect.bisect_right(self.starts, rows.start), len(self.chunks)) - 1
        end = max(bisect.bisect_left(self.starts, rows.stop), first + 1)
        parts = [
            self.chunks[i][max(rows.start - self.starts[i], 0) : rows.stop - self.starts[i]]
            for i in range(first, end)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


class _Converted:
    """A column with nulls, or in a form that NumPy cannot view."""

    def __init__(self, series: nw.Series[Any], argument: str) -> None:
        self.series, self.argument = series, argument

    def read(self, rows: slice) -> Array:
        part = self.series[rows]
        if part.implementation.is_pandas_like():
            try:
                return np.asarray(part.to_native().to_numpy(dtype=np.float64, na_value=np.nan))
            except (TypeError, ValueError) as error:
                raise _refuse(self.series, self.argument) from error
        return np.asarray(part.cast(nw.Float64).to_numpy(), dtype=np.float64)


def _refuse(series: nw.Series[Any], argument: str) -> TypeError:
    if series.dtype.is_temporal():
        kind, advice = "dates or times", "Convert it to a number, such as days since a start"
    elif series.dtype in (nw.String, nw.Categorical, nw.Enum):
        kind = "text" if series.dtype == nw.String else "categories"
        advice = "Convert it to numbers, or encode it with gramfit.fit_formula"
    else:
        native = getattr(series.to_native(), "dtype", series.dtype)
        kind, advice = f"values of type {native}", "Convert it to real numbers"
    return TypeError(f"{argument} column {series.name!r} holds {kind}. {advice}, or leave it out.")


def _open_column(series: nw.Series[Any], argument: str) -> _Viewed | _Converted:
    native = series.to_native()
    pandas_like = series.implementation.is_pandas_like()
    if pandas_like and isinstance(native.dtype, np.dtype):
        if reads_in_place(values := native.to_numpy()):
            return _Viewed([values])
        if values.dtype.kind in "fO":
            # Raises if the objects are not numbers.
            ArrayReader(values, f"{argument} column {series.name!r}")
            return _Converted(series, argument)
    dtype = series.dtype
    if not (dtype.is_numeric() or dtype == nw.Boolean or series.null_count() == len(series)):
        raise _refuse(series, argument)
    plain = dtype in (nw.Float64, nw.Float32) or (
        dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    )
    if pandas_like or not plain or series.null_count() or not len(series):
        return _Converted(series, argument)
    chunks = native.get_chunks() if series.implementation.is_polars() else native.chunks
    return _Viewed([chunk.to_numpy() for chunk in chunks if len(chunk)])


class FrameReader(Reader):
    def __init__(self, columns: Sequence[nw.Series[Any]], argument: str, *, flat: bool) -> None:
        self.flat = flat
        self.n_rows, self.n_cols = len(columns[0]), len(columns)
        if not flat or columns[0].name not in (None, ""):
            self.names = tuple(str(series.name) for series in columns)
        self._columns = [_open_column(series, argument) for series in columns]
        layouts = [c.starts for c in self._columns if isinstance(c, _Viewed)]
        cuts = sorted(set(itertools.chain.from_iterable(layouts)))
        self.copied_cols = self.n_cols - len(layouts)
        if (len(cuts) - 2) * _LEAST_CHUNK <= self.n_rows:
            self.cuts = cuts
        else:
            self.copied_cols += sum(len(starts) > 2 for starts in layouts)

    def read(self, rows: slice, columns: slice = slice(None)) -> Table:
        return tuple(column.read(rows) for column in self._columns[columns])


def _as_narwhals(data: DataLike, argument: str) -> Any:
    if type(data).__module__.startswith("pyarrow"):
        import pyarrow as pa

        if isinstance(data, pa.RecordBatch):
            data = pa.Table.from_batches([data])
        elif isinstance(data, pa.Array):
            data = pa.chunked_array([data])
    try:
        wrapped = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} has repeated column names. {error}") from error
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(
            f"{argument} is a lazy frame. Collect it first, or use gramfit.fit_batches or "
            "gramfit.dask.fit."
        )
    return wrapped


def open_frame(data: DataLike, argument: str, wanted: Sequence[str] | None) -> Reader | None:
    """Read the `wanted` columns of a frame, or all. Returns None if `data` is no frame."""
    frame = _as_narwhals(data, argument)
    if isinstance(frame, nw.Series):
        return FrameReader([frame], argument, flat=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    columns: dict[str, Any] = {str(series.name): series for series in frame.iter_columns()}
    if len(columns) < len(frame.columns):
        raise ValueError(f"{argument} has column names that are the same as text. Rename them.")
    if absent := [name for name in wanted or () if name not in columns]:
        raise ValueError(f"{argument} lacks the column(s) {list_names(absent)}.")
    if not columns:
        raise ValueError(f"{argument} has no columns.")
    return FrameReader([columns[name] for name in wanted or columns], argument, flat=False)

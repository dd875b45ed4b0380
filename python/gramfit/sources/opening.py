"""The one place that asks what kind of table a user has passed."""

import copy
import functools
from collections.abc import Callable

from gramfit._types import DataLike
from gramfit.sources.lazy import open_dataset, open_duckdb, open_polars, open_stream
from gramfit.sources.table import Chunk, MemoryTable, TableSource

Opener = Callable[[DataLike], TableSource]

# The classes of lazy tables, by library and name, so that no library has to be imported.
_LAZY: dict[tuple[str, str], Opener] = {
    ("polars", "LazyFrame"): open_polars,
    ("duckdb", "DuckDBPyRelation"): open_duckdb,
    ("pyarrow", "Dataset"): open_dataset,
    ("pyarrow", "Scanner"): open_stream,
    ("pyarrow", "RecordBatchReader"): open_stream,
}


def _open_dask(data: DataLike) -> TableSource:
    from gramfit.sources.dask.table import DaskTable

    return DaskTable(data)


@functools.lru_cache
def _opener_of(kind: type) -> Opener | None:
    if issubclass(kind, TableSource):
        return copy.copy  # a user may hold it, and pass it again
    if hasattr(kind, "to_delayed"):
        return _open_dask
    for base in kind.__mro__:
        if opener := _LAZY.get((base.__module__.partition(".")[0].lstrip("_"), base.__name__)):
            return opener
    # Frames that are at hand can be streamed too, but they have a length.
    streams = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__len__")
    return open_stream if streams else None


def is_lazy(data: DataLike) -> bool:
    """Whether it is read a chunk at a time."""
    return _opener_of(data.__class__) is not None


def open_source(data: DataLike, progress: bool | None = False) -> TableSource:
    if (opener := _opener_of(data.__class__)) is None:
        return MemoryTable(Chunk(data))
    source = opener(data)
    source.progress = progress
    return source

"""The one place that asks what kind of table a user has passed."""

import copy
import functools

import numpy as np

from gramfit._types import DataLike
from gramfit.sources.table import Chunk, MemoryTable, TableSource

# The classes of lazy tables, by library and name, so that no library has to be imported.
_LAZY = {
    ("polars", "LazyFrame"): "PolarsTable",
    ("duckdb", "DuckDBPyRelation"): "DuckDBTable",
    ("pyarrow", "Dataset"): "ArrowDataset",
    ("pyarrow", "Scanner"): "ArrowStream",
    ("pyarrow", "RecordBatchReader"): "ArrowStream",
}
_DASK = "DaskTable"


@functools.lru_cache
def _reader_of(kind: type) -> str | None:
    if hasattr(kind, "to_delayed"):
        return _DASK
    for base in kind.__mro__:
        if name := _LAZY.get((base.__module__.partition(".")[0].lstrip("_"), base.__name__)):
            return name
    # Frames that are at hand can be streamed too, but they have a length.
    streams = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__len__")
    return "ArrowStream" if streams else None


def is_lazy(data: DataLike) -> bool:
    """Whether it is read a chunk at a time."""
    if type(data) is np.ndarray:
        return False
    return isinstance(data, TableSource) or _reader_of(data.__class__) is not None


def open_source(data: DataLike, progress: bool | None = False) -> TableSource:
    if not is_lazy(data):
        return MemoryTable(Chunk(data))
    source: TableSource
    if isinstance(data, TableSource):
        source = copy.copy(data)  # a user may hold it, and pass it again
    elif (reader := _reader_of(data.__class__)) == _DASK:
        from gramfit.sources.dask.table import DaskTable

        source = DaskTable(data)
    else:
        from gramfit.sources import lazy

        source = getattr(lazy, str(reader))(data)
    source.progress = progress
    return source

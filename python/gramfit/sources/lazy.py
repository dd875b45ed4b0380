"""Tables that another library computes or reads on request: polars, DuckDB and Arrow.

A user has already imported the library of their table, so importing this loads none of them.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from gramfit._errors import missing_extra
from gramfit._types import DataLike
from gramfit.sources.held import HeldTable
from gramfit.sources.table import Chunk, Needs

# A chunk has about this many values, or at least this many rows.
_CHUNK_VALUES, _LEAST_ROWS = 1 << 21, 1 << 12


# The named columns, in at least one frame, of about so many rows each.
Frames = Callable[[list[str], int], Iterable[DataLike]]


class LazyTable(HeldTable):
    if_changed = "Make the query give the same rows each time (seed a sample), or collect it first."

    def __init__(self, names: Sequence[str], frames: Frames, *, rereadable: bool = True) -> None:
        self._names, self._wanted = names, list(names)
        self._frames, self.rereadable = frames, rereadable

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        super().select(needs, beside)
        if needs is not None:
            # One column is read in any case, to count the rows by.
            self._wanted = list(map(self.find, needs.names)) or self._wanted[:1]

    def read(self) -> Iterator[Chunk]:
        count, n_rows = 0, max(_CHUNK_VALUES // max(len(self._wanted), 1), _LEAST_ROWS)
        for frame in self._frames(self._wanted, n_rows):
            yield Chunk.within("", count, frame, {})
            count += len(frame)


def open_polars(lazy: Any) -> LazyTable:
    if not hasattr(lazy, "collect_batches"):
        raise TypeError("A LazyFrame needs polars 1.34 or later. Upgrade it, or collect().")
    names = lazy.collect_schema().names()

    def frames(wanted: list[str], n_rows: int) -> Iterator[DataLike]:
        # By position, since polars takes some names for patterns.
        query = lazy.select(sys.modules["polars"].nth([*map(names.index, wanted)]))
        empty = True
        for frame in query.collect_batches(chunk_size=n_rows):
            empty = False
            yield frame
        if empty:
            yield query.clear().collect()

    return LazyTable(names, frames)


def _gathered(reader: Any, names: Sequence[str], n_rows: int) -> Iterator[DataLike]:
    """Record batches may be tiny, and each chunk has a fixed cost."""
    table = sys.modules["pyarrow"].Table.from_batches
    waiting, count, empty = [], 0, True
    for batch in reader:
        waiting.append(batch.select(names))
        if (count := count + len(batch)) >= n_rows:
            yield table(waiting).combine_chunks()
            waiting, count, empty = [], 0, False
    if count:
        yield table(waiting).combine_chunks()
    elif empty:
        yield reader.schema.empty_table().select(names)


def _record_batch_reader(feature: str) -> Any:
    try:
        import pyarrow
    except ModuleNotFoundError as error:
        raise missing_extra("io", feature) from error
    return pyarrow.RecordBatchReader


def open_duckdb(relation: Any) -> LazyTable:
    readers = _record_batch_reader("A DuckDB relation")

    def frames(wanted: list[str], n_rows: int) -> Iterator[DataLike]:
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in wanted)
        return _gathered(readers.from_stream(relation.project(quoted)), wanted, n_rows)

    return LazyTable(relation.columns, frames)


def open_dataset(dataset: Any) -> LazyTable:
    def frames(wanted: list[str], n_rows: int) -> Iterator[DataLike]:
        # With threads, Arrow reads up to a gigabyte ahead of a slower consumer.
        scanner = dataset.scanner(
            wanted, batch_readahead=2, fragment_readahead=1, use_threads=False
        )
        return _gathered(scanner.to_reader(), wanted, n_rows)

    return LazyTable(dataset.schema.names, frames)


def open_stream(stream: Any) -> LazyTable:
    readers = _record_batch_reader("An Arrow stream")
    reader = stream.to_reader() if hasattr(stream, "to_reader") else stream
    reader = reader if isinstance(reader, readers) else readers.from_stream(reader)
    return LazyTable(reader.schema.names, partial(_gathered, reader), rereadable=False)

"""Tables that another library computes or reads on request: polars, DuckDB and Arrow.

A user has already imported the library of their table, so importing this loads none of them.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gramfit._errors import missing_extra
from gramfit._types import DataLike
from gramfit.sources.held import HeldTable
from gramfit.sources.table import Chunk, Needs

# A chunk has about this many values, or at least this many rows.
_CHUNK_VALUES, _LEAST_ROWS = 1 << 21, 1 << 12


class _LazyTable(HeldTable):
    if_changed = (
        "Make the query give the same rows each time (seed any sample), or collect it first."
    )

    def __init__(self, data: Any, names: Sequence[str]) -> None:
        self._data, self._names, self._wanted = data, names, list(names)

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        super().select(needs, beside)
        if needs is not None:
            # One column is read in any case, to count the rows by.
            self._wanted = list(map(self.find, needs.names)) or self._wanted[:1]

    def frames(self, n_rows: int) -> Iterable[DataLike]:
        """The wanted columns, in at least one frame, of about `n_rows` rows each."""
        raise NotImplementedError

    def read(self) -> Iterator[Chunk]:
        count = 0
        for frame in self.frames(max(_CHUNK_VALUES // max(len(self._wanted), 1), _LEAST_ROWS)):
            yield Chunk.within("", count, frame, {})
            count += len(frame)


class PolarsTable(_LazyTable):
    def __init__(self, frame: Any) -> None:
        super().__init__(frame, frame.collect_schema().names())

    def frames(self, n_rows: int) -> Iterable[DataLike]:
        # By position, since polars takes some names for patterns.
        wanted = sys.modules["polars"].nth([self._names.index(name) for name in self._wanted])
        query, empty = self._data.select(wanted), True
        if not hasattr(query, "collect_batches"):
            raise TypeError("A LazyFrame needs polars 1.34 or later. Upgrade it, or collect().")
        for frame in query.collect_batches(chunk_size=n_rows):
            empty = False
            yield frame
        if empty:
            yield query.clear().collect()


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


def _arrow(feature: str) -> Any:
    try:
        import pyarrow
    except ModuleNotFoundError as error:
        raise missing_extra("io", feature) from error
    return pyarrow


class DuckDBTable(_LazyTable):
    def __init__(self, relation: Any) -> None:
        _arrow("A DuckDB relation")
        super().__init__(relation, relation.columns)

    def frames(self, n_rows: int) -> Iterable[DataLike]:
        quoted = ('"' + name.replace('"', '""') + '"' for name in self._wanted)
        query = self._data.project(", ".join(quoted))
        return _gathered(_arrow("").RecordBatchReader.from_stream(query), self._wanted, n_rows)


class ArrowDataset(_LazyTable):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset, dataset.schema.names)

    def frames(self, n_rows: int) -> Iterable[DataLike]:
        # Arrow's defaults read far ahead of a slower consumer.
        scanner = self._data.scanner(self._wanted, batch_readahead=2, fragment_readahead=1)
        return _gathered(scanner.to_reader(), self._wanted, n_rows)


class ArrowStream(_LazyTable):
    rereadable = False

    def __init__(self, stream: Any) -> None:
        readers = _arrow("An Arrow stream").RecordBatchReader
        reader = stream.to_reader() if hasattr(stream, "to_reader") else stream
        reader = reader if isinstance(reader, readers) else readers.from_stream(reader)
        super().__init__(reader, reader.schema.names)

    def frames(self, n_rows: int) -> Iterable[DataLike]:
        return _gathered(self._data, self._wanted, n_rows)

"""Files whose columns have types. A format is a function that gives their schema and batches."""

import contextlib
import io
import itertools
import json
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gramfit._errors import InputError
from gramfit._tables import spans
from gramfit.columns.column import open_column
from gramfit.columns.libraries import DATES, NUMBERS, TEXT
from gramfit.sources.formats.cells import EMPTY, Kind
from gramfit.sources.formats.table import Piece, ReadOptions, TableFile

# 16 MB of float64 in a piece.
_PIECE_NUMBERS = 1 << 21
_LEAST_ROWS, _MOST_ROWS = 1024, 1 << 19
# Read buffers for all columns together. With none, a whole row group is held at once.
_BUFFER_BYTES = 1 << 23
_LEAST_BUFFER = 1 << 12
_TEXT = pa.string(), pa.large_string()
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}

# The schema, and batches that have the given columns and about so many rows, each with the share
# of the file that has been read.
Contents = tuple[pa.Schema, Iterable[tuple[pa.RecordBatch, float]]]
Format = Callable[[pa.NativeFile, list[int], int], Contents]


def parquet(file: pa.NativeFile, columns: list[int], rows: int) -> Contents:
    buffer = max(_BUFFER_BYTES // max(len(columns), 1), _LEAST_BUFFER)
    reader = pq.ParquetFile(file, pre_buffer=False, buffer_size=buffer)
    schema, step = reader.schema_arrow, rows / max(reader.metadata.num_rows, 1)
    batches = reader.iter_batches(rows, columns=[schema.field(j).name for j in columns])
    return schema, ((batch, min(i * step, 1)) for i, batch in enumerate(batches, 1))


def feather(file: pa.NativeFile, columns: list[int], rows: int) -> Contents:
    reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=columns))
    count = reader.num_record_batches
    return reader.schema, ((reader.get_batch(i), (i + 1) / count) for i in range(count))


def arrow_stream(file: pa.NativeFile, columns: list[int], rows: int) -> Contents:
    reader = pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(included_fields=columns))
    return reader.schema, ((batch, file.tell() / file.size()) for batch in reader)


def _stata_batches(file: pa.NativeFile, columns: list[int], rows: int) -> Iterator[pa.RecordBatch]:
    """The reader of pandas has no options for what is overridden here."""
    from pandas.io.stata import StataReader  # slow to load

    # As in Stata's regressions, a value that has a label counts as its number.
    with StataReader(io.BufferedReader(file), convert_categoricals=False) as reader:
        names = list(reader.variable_labels())
        # A year is shown as a date, but it is the number itself.
        reader._fmtlist = ["%g" if spec.startswith("%ty") else spec for spec in reader._fmtlist]
        reader._read_strls = cache(reader._read_strls)  # or each chunk reads all long strings
        # It reads whole rows, whichever columns are wanted.
        rows = min(rows, _BUFFER_BYTES // 2 // max(reader._setup_dtype().itemsize, 1) + 1)
        if not reader._nobs:
            yield pa.record_batch([pa.nulls(0)] * len(names), names=names)
        for _ in range(0, reader._nobs, rows):
            frame = reader.read(rows, columns=[names[j] for j in columns] or None)
            cells = (pa.array(frame[name]) for name in frame)
            # Its missing text is the empty string.
            kept = [pc.if_else(pc.equal(c, ""), None, c) if c.type in _TEXT else c for c in cells]
            yield pa.record_batch(kept, names=list(frame))


def stata(file: pa.NativeFile, columns: list[int], rows: int) -> Contents:
    first = next(batches := _stata_batches(file, columns, rows))
    return first.schema, ((b, file.tell() / file.size()) for b in itertools.chain([first], batches))


def _is_period(field: pa.Field) -> bool:
    """Arrow knows the type only once pandas has told it."""
    stored = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return str(getattr(field.type, "extension_name", stored)) == "pandas.period"


def _as_meant(cells: pa.Array, field: pa.Field) -> pa.Array:
    """Undo the encodings that pandas and polars record beside a column."""
    metadata = field.metadata or {}
    # Few of Arrow's routines take views of text.
    if (kind := cells.type) in [*_VIEWS]:
        return cells.cast(_VIEWS[kind])
    if pa.types.is_dictionary(kind) and kind.value_type in [*_VIEWS]:
        cells = cells.cast(pa.dictionary(kind.index_type, _VIEWS[kind.value_type], kind.ordered))
    if _is_period(field):
        import pandas as pd

        step = getattr(field.type, "freq", None)
        step = step or json.loads(metadata[b"ARROW:extension:metadata"])["freq"]
        counts = getattr(cells, "storage", cells).fill_null(pd.NaT.value).to_numpy()
        return pa.array(pd.arrays.PeriodArray(counts, dtype=pd.PeriodDtype(step)).to_timestamp())
    if any(key.startswith(b"_PL_CATEGORICAL") for key in metadata):
        return cells.dictionary_decode()  # its levels are listed as they came, which is no order
    return cells


def _kind(field: pa.Field) -> Kind:
    holds = DATES if _is_period(field) else open_column(pa.chunked_array([], field.type)).holds
    return Kind(EMPTY if pa.types.is_null(field.type) else None if holds == NUMBERS else holds)


class TypedFile(TableFile):
    """`constants` are further columns: the one value, as spelt, and whether it is a number."""

    def __init__(
        self,
        path: str,
        options: ReadOptions,
        read: Format,
        constants: Mapping[str, tuple[str | None, bool]],
    ) -> None:
        super().__init__(path, options)
        with self._open() as file:
            self._schema, _ = read(file, [], 1)
        stored = self._schema.names
        index = (self._schema.pandas_metadata or {}).get("index_columns", [])
        constants = {name: constant for name, constant in constants.items() if name not in stored}
        self.names, self._read = [*stored, *constants], read
        self._constants = [pa.scalar(value, pa.string()) for value, _ in constants.values()]
        self.spelt = range(len(stored), len(self.names))
        self.kinds = [Kind("a row index") if f.name in index else _kind(f) for f in self._schema]
        self.kinds += [Kind(None if number else TEXT) for _, number in constants.values()]

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        with pa.OSFile(self.path) as file:
            try:
                yield file
            except (ValueError, pa.ArrowNotImplementedError, OSError, struct.error) as error:
                fault = f"{self.path} cannot be read; it may be damaged or cut short. {error}"
                raise InputError(fault) from None

    def _locate(self, first: int, row: int) -> str:
        return f"{self.path}, row {first + row + 1}"

    def _column(self, batch: pa.RecordBatch, j: int, *, number: bool = False) -> pa.Array:
        if j not in self.spelt:
            return _as_meant(batch[self.names[j]], self._schema.field(j))
        value = self._constants[self.spelt.index(j)]
        return pa.repeat(value.cast(pa.float64()) if number else value, len(batch))

    def _pieces(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Piece]:
        stored, first = sorted(j for j in {*numbers, *texts} if j not in self.spelt), 0
        nested = [j for j in stored if pa.types.is_nested(self._schema.field(j).type)]
        for j in (*numbers, *nested):
            kind = self.kinds[j] if j in self.spelt else _kind(self._schema.field(j))
            if kind.instead not in (None, EMPTY):
                fault = f"{self.path}, column {self.names[j]!r} holds {kind.instead}. Convert it"
                raise InputError(fault, " to numbers, or leave it out.", column=self.names[j])
        rows = min(max(_PIECE_NUMBERS // max(len(stored), 1), _LEAST_ROWS), _MOST_ROWS)
        with self._open() as file:
            for batch, progress in self._read(file, stored or [0], rows)[1]:
                for part in (batch[span] for span in spans(len(batch), rows)):
                    values = [self._as_numbers(self._column(part, j, number=True)) for j in numbers]
                    cells = [self._column(part, j) for j in texts]
                    yield Piece(values, cells, partial(self._locate, first), progress)
                    first += len(part)

    def as_labels(self, cells: pa.Array) -> pa.Array:
        """Only a null is missing, unless `na_values` names more."""
        if not (absent := self._options.na_values):
            return cells
        if pa.types.is_dictionary(cells.type):  # if_else would reorder its levels
            gaps = self.as_labels(cells.dictionary).is_null().take(cells.indices)
            codes = pc.if_else(gaps, None, cells.indices)
            return pa.DictionaryArray.from_arrays(codes, cells.dictionary)
        if open_column(cells).holds == NUMBERS:
            return pc.if_else(np.isnan(self._as_numbers(cells)), None, cells)
        spelt = cells.cast(pa.large_string())
        return pc.if_else(pc.is_in(spelt, pa.array(absent, spelt.type)), None, cells)

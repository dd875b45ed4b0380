"""Stata files, by pandas. Its reader has no options for what is overridden here."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pandas.io.stata import StataReader

# pandas reads whole rows, whichever columns are wanted.
_CHUNK_BYTES = 1 << 22


class _Reader(StataReader):  # type: ignore[misc]
    has_long_text = False

    def _read_strls(self) -> None:
        """pandas would read all the long strings again for each chunk."""
        if not self.has_long_text:
            super()._read_strls()
            self.has_long_text = True


def _batch(frame: Any) -> pa.RecordBatch:
    """Stata's missing text is the empty string."""
    columns = [pa.array(frame[name]) for name in frame]
    columns = [
        pc.if_else(pc.equal(c, ""), None, c) if "string" in str(c.type) else c for c in columns
    ]
    return pa.record_batch(columns, names=list(frame))


def read_stata(file: pa.NativeFile, columns: list[int], rows: int) -> Iterator[pa.RecordBatch]:
    # As in Stata's own regressions, a value that has a label counts as its number.
    with _Reader(io.BufferedReader(file), convert_categoricals=False) as reader:
        names = list(reader.variable_labels())
        # A year is shown as a date, but it is the number itself.
        reader._fmtlist = ["%g" if spec.startswith("%ty") else spec for spec in reader._fmtlist]
        rows = min(rows, _CHUNK_BYTES // max(reader._setup_dtype().itemsize, 1) + 1)
        if not reader._nobs:
            yield pa.record_batch([pa.nulls(0)] * len(names), names=names)
        for _ in range(0, reader._nobs, rows):
            yield _batch(reader.read(rows, columns=[names[j] for j in columns] or None))

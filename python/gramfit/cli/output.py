"""Tables that the commands write, whole or not at all. Users' text stays text in a spreadsheet."""

import contextlib
import gzip
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Sequence
from typing import IO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramfit._atomic import atomic_write
from gramfit._tables import spans
from gramfit._types import Array
from gramfit.cli.messages import printable
from gramfit.sources.ahead import map_ahead

# Their text stays in the cache.
_ROWS_AT_ONCE = 1 << 15
# White space, controls, and characters that are drawn with no width or as a blank.
_INVISIBLE = (
    r"\s\0-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u202a-\u202e\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
# A cell starts after a semicolon or a tab too, for a spreadsheet that splits at those.
_FORMULA = re.compile(rf"""(^|[;\t\n])(?=[{_INVISIBLE}"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
# For Arrow: a wider net than that and the control characters, so that Python sees few cells.
_SUSPECT = r"(^|;)[^!#-~]*[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}]|[\x00-\x1f\x7f-\x9f]"
_HARMLESS = bytes(range(32, 127)).translate(None, b';,"')
_SIGNED_NUMBER = r"^[-+][0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$"
_OTHER_FORMATS = re.compile(
    r"\.(xlsx?|ods|jsonl?|tsv|arrows?|feather|dta|npy|zip|bz2|xz|zst)(\.gz)?$"
)

# Arrow arrays are copied from the user's files. NumPy arrays are results, with NaN for none.
Columns = Sequence[pa.Array | Array]


def _inert(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, and a terminal from obeying it."""
    return printable(_FORMULA.sub(r"\1'", text.replace("\r\n", "\n").replace("\r", "\n")))


def _all_harmless(cells: pa.Array) -> bool:
    """From the bytes alone, which is far quicker than a regular expression for each cell."""
    starts = np.frombuffer(cells.buffers()[1], np.int32)[cells.offset :][: len(cells) + 1]
    text = bytes((cells.buffers()[2] or b"")[starts[0] : starts[-1]])
    firsts = np.frombuffer(text + b".", np.uint8)[starts - starts[0]].tobytes()
    return not text.translate(None, _HARMLESS) and not any(sign in firsts for sign in b" -=+@")


def _text_cells(cells: pa.Array) -> pa.Array:
    if _all_harmless(cells):
        return cells
    suspects = cells.filter(pc.match_substring_regex(cells, _SUSPECT))
    suspects = suspects.filter(pc.invert(pc.match_substring_regex(suspects, _SIGNED_NUMBER)))
    if len(suspects := suspects.unique()):
        safe = pa.array(map(_inert, suspects.to_pylist()), cells.type)
        cells = pc.coalesce(safe.take(pc.index_in(cells, suspects)), cells)
    if (special := pc.match_substring_regex(cells, '[,"\n]')).true_count:
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
        cells = pc.if_else(special, quoted, cells)
    return cells


def _as_arrow(column: pa.Array | Array) -> pa.Array:
    if not isinstance(column, np.ndarray):
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    if column.dtype != np.float64:
        return pa.array(column, from_pandas=True)
    # From buffers, here and for the names, since pa.array imports pandas.
    buffers = np.packbits(column == column, bitorder="little"), np.ascontiguousarray(column)
    return pa.Array.from_buffers(pa.float64(), len(column), [*map(pa.py_buffer, buffers)])


def _cells(given: pa.Array | Array) -> pa.Array:
    kind = (column := _as_arrow(given)).type
    if isinstance(given, np.ndarray) and given.dtype.kind == "f":
        cells = column.cast(pa.string())
        if (given == np.rint(given)).any():  # 2.0, so that no reader takes the column for integers
            cells = pc.replace_substring_regex(cells, "^-?[0-9]+$", r"\0.0")
        return cells
    if pa.types.is_floating(kind):
        with contextlib.suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())  # or a long ID would get an exponent
    elif "binary" in str(kind):
        values = (v and v.decode(errors="backslashreplace") for v in column.to_pylist())
        column = pa.array(values, pa.string())
    cells = column.cast(pa.string())
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return cells if is_number else _text_cells(cells)


def _lines(columns: Columns) -> pa.Buffer | bytes:
    # Alone on its line, an empty cell would be taken for no row.
    blank = '""' if len(columns) == 1 else ""
    cells = [col.fill_null(blank) if col.null_count else col for col in map(_cells, columns)]
    text = pa.BufferOutputStream()
    plain = csv.WriteOptions(include_header=False, quoting_style="none", batch_size=_ROWS_AT_ONCE)
    try:
        csv.write_csv(pa.record_batch(cells, [""] * len(cells)), text, plain)
    except pa.ArrowInvalid:  # Arrow's writer would quote these cells again, and all others too.
        lines = pc.binary_join_element_wise(*cells, ",")
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        return whole[0].as_buffer().to_pybytes() + b"\n"
    return text.getvalue()


def _write_csv(file: IO[bytes], names: Sequence[str], parts: Iterable[Columns]) -> None:
    texts = [(np.array([0, len(text)], np.int32), text) for text in map(str.encode, names)]
    file.write(_lines([pa.StringArray.from_buffers(1, *map(pa.py_buffer, t)) for t in texts]))
    pieces = (
        [c[rows] for c in part] for part in parts for rows in spans(len(part[0]), _ROWS_AT_ONCE)
    )
    file.writelines(map_ahead(_lines, pieces))


def _write_parquet(file: IO[bytes], names: Sequence[str], parts: Iterable[Columns]) -> None:
    import pyarrow.parquet as pq

    tables = (pa.table([*map(_as_arrow, columns)], names=list(names)) for columns in parts)
    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                fault = "A kept column has another type in a later file, so write CSV instead."
                raise ValueError(f"{fault} {error}") from None


def write_table(path: str | None, names: Sequence[str], parts: Iterable[Columns]) -> None:
    """As CSV on stdout, or in the format of the path's suffix. There is at least one part."""
    if path is None:
        with tempfile.TemporaryFile() as spool:
            _write_csv(spool, names, parts)
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
        return
    if _OTHER_FORMATS.search(name := path.lower()):
        raise ValueError(f"{path} cannot be written. End its name in .csv, .csv.gz or .parquet.")
    with atomic_write(path) as file:
        if name.endswith((".parquet", ".pq")):
            _write_parquet(file, names, parts)
        elif name.endswith(".gz"):
            with gzip.GzipFile("", "wb", 1, file) as packed:
                _write_csv(cast(IO[bytes], packed), names, parts)
        else:
            _write_csv(file, names, parts)

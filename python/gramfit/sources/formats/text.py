"""A text file as chunks of whole rows, and a chunk as records."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError, advice
from gramfit._tables import spans

CHUNK_BYTES = 1 << 22
# The longest row. Past it, a quote is unclosed or the file is no table.
MOST_ROW_BYTES = 1 << 24
_SAMPLE_BYTES = 1 << 16
# A table of numbers has too few words to choose among more, or to be judged as prose.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
OPEN_QUOTE = "opens a quote that its row does not close. Close it, or remove it."
_UNKNOWN = advice("Unpack it, or if it is text name its encoding, as in {encoding}.", "cp932")


class TextRow(NamedTuple):
    line: int  # where it starts
    next_line: int
    cells: list[str]
    source: str


def count(data: bytes, character: str = "\n") -> int:
    """Several times as fast as bytes.count."""
    values, step = np.frombuffer(data, np.uint8), 1 << 16  # a part at a time, in the cache
    return sum(int(np.count_nonzero(values[s] == ord(character))) for s in spans(len(data), step))


def has_match(data: bytes, pattern: str) -> bool:
    """Arrow's regular expressions are quicker than Python's, and let other threads run."""
    buffers = None, pa.py_buffer(np.array([0, len(data)], np.int32)), pa.py_buffer(data)
    whole = pa.Array.from_buffers(pa.binary(), 1, buffers)  # pa.scalar would import pandas
    return bool(pc.match_substring_regex(whole, pattern).true_count)


class TextChunk(NamedTuple):
    data: bytes
    line: int  # where it starts
    progress: float
    last: bool

    @property
    def text(self) -> str:
        return self.data.decode().replace("\r\n", "\n").replace("\r", "\n")


def quoted_cell(sep: str) -> bytes:
    """Group 1 is the closing quote. A quote inside a cell, as in 5" pipe, opens nothing."""
    edge = re.escape(sep.replace(" ", " \t"))
    return rf'(?<![^\n{edge}]) *"[^"]*(?:""[^"]*)*("?)'.encode()


def _whole_rows(data: bytes, sep: str) -> int:
    """How many bytes come before a last row that has a quote still open."""
    if b'"' not in data or count(data, '"') % 2 == 0:
        return len(data)
    start = outside = 0
    for cell in re.finditer(quoted_cell(sep), data):
        start, outside = data.rfind(b"\n", outside, cell.start()) + 1 or start, cell.end()
        if not cell[1]:
            return start
    return len(data)


def without_comments(data: bytes, sep: str) -> bytes:
    """Lines that start with "# " become blank, unless they are inside a quoted cell."""
    if b"#" not in data or not has_match(data, r"(?m)^#\s"):
        return data
    comment = rb"(?m)^#(?: .*|\r?$)|"
    return re.sub(comment + b"(" + quoted_cell(sep) + b")", rb"\1", data)


def squeeze(text: str) -> str:
    """Make each run of spaces and tabs one space, with none at the ends of a line."""
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def records(text: str, sep: str, line: int = 1, *, empty: bool = False) -> Iterator[TextRow]:
    """The rows, with cells stripped. A row of empty cells is skipped unless `empty` is set.

    The csv module would limit the length of a cell, by a setting that the whole process shares.
    """
    text, edge = (squeeze(text) if sep == " " else text).replace("\0", ""), re.escape(sep)
    cell = rf' *(?:"([^"]*(?:""[^"]*)*)"?)?([^{edge}\n]*)'
    for row in re.finditer(rf'([^"\n]*|{cell}(?:{edge}{cell})*)(?:\n|\Z)', text):
        if '"' in (source := row[1]):
            pairs = re.findall(edge + cell, sep + source)
            cells = [(inside.replace('""', '"') + rest).strip() for inside, rest in pairs]
        else:
            cells = [value.strip() for value in source.split(sep)]
        start, line = line, line + source.count("\n") + 1
        if any(cells) or (empty and source.strip(" ")):
            yield TextRow(start, line, cells, source)


class TextFile:
    """It is given out as UTF-8, without a byte-order mark. `content` is a converted sheet's."""

    def __init__(self, path: str, encoding: str | None, content: bytes | None) -> None:
        self.path, self._content = path, content
        with self._open() as (file, _):
            # Whole lines hold whole characters, but for the rest of a line end in UTF-16 or 32.
            sample = file.read(_SAMPLE_BYTES) + file.readline(MOST_ROW_BYTES)
            sample += file.read(-len(sample) % 4) if b"\0" in sample else b""
        if encoding is None:
            matches = charset_normalizer.from_bytes(
                sample, cp_isolation=_ENCODINGS, threshold=1, steps=1, chunk_size=len(sample)
            )
            if (match := matches.best()) is None:
                raise InputError(f"{path} is in no format that gramfit reads. ", _UNKNOWN)
            encoding = match.encoding.replace("ascii", "utf_8")  # the sample is only the start
        self.encoding = encoding
        # Recoding would add a third to the work, and most files need none.
        self._as_is = encoding in ("utf_8", "utf-8") and not re.search(rb"\r[^\n]", sample)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[Any, IO[bytes]]]:
        """The content, and the file on disk that it comes from."""
        with io.BytesIO(self._content) if self._content else open(self.path, "rb") as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            try:
                yield gzip.GzipFile(fileobj=raw) if zipped else raw, raw
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise ValueError(f"{self.path} is damaged or cut short: {error}.") from None
            except (UnicodeError, LookupError) as error:
                fault = f"{self.path} is not {self.encoding} text: {error}. "
                raise InputError(
                    fault, advice("Name its encoding, as in {encoding}.", "cp1252")
                ) from None

    def _blocks(self, first_line: int, size: int) -> Iterator[tuple[bytes, float]]:
        """Whole lines, of about `size` bytes, each with the share of the file read so far."""
        total = len(self._content or b"") or os.path.getsize(self.path)
        with self._open() as (content, raw):
            file: Any = content if self._as_is else io.TextIOWrapper(content, self.encoding)
            if not all(file.readline(MOST_ROW_BYTES) for _ in range(first_line - 1)):
                return
            while data := file.read(size):
                if len(rest := file.readline(MOST_ROW_BYTES)) >= MOST_ROW_BYTES:
                    raise ValueError(f"{self.path} has a line longer than 16 MB.")
                data = data + rest if self._as_is else (data + rest).encode()
                if not data.isascii():
                    data.decode()  # raises unless it is UTF-8
                yield data.removeprefix(codecs.BOM_UTF8), raw.tell() / total

    def head(self, first_line: int, size: int, least_lines: int) -> str:
        data = b""
        for block, _ in self._blocks(first_line, size):
            data += block
            if count(data) >= least_lines or len(data) >= MOST_ROW_BYTES:
                break
        return TextChunk(data, first_line, 0, False).text

    def chunks(self, line: int, sep: str, size: int) -> Iterator[TextChunk]:
        """Whole rows from a line on, of about `size` bytes."""
        blocks = self._blocks(line, size)
        data, _ = next(blocks, (b"", 1.0))
        while data:
            ahead, progress = next(blocks, (b"", 1.0))
            # A short end joins the chunk before it, so that a footer is in one chunk.
            if last := len(ahead) < size - len(codecs.BOM_UTF8):
                data, ahead = data + ahead, b""
            end = _whole_rows(data, sep)
            if rows := data[:end]:
                yield TextChunk(rows, line, progress, last)
            line += count(rows)
            if len(data) - end > (0 if last else MOST_ROW_BYTES):
                raise InputError(f"{self.path}, line {line} {OPEN_QUOTE}")
            data = data[end:] + ahead

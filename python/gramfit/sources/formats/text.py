"""A text file as chunks of whole rows, and a chunk as records."""

import codecs
import contextlib
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, cast

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError, advice
from gramfit._tables import spans

CHUNK_BYTES = 1 << 22
# The longest row. Past it, a quote is unclosed or the file is no table.
MOST_ROW_BYTES = 1 << 24
_ENCODING_SAMPLE = 1 << 16
# A table of numbers has too few words to choose among more, or to be judged as prose.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
OPEN_QUOTE = "opens a quote that its row does not close. Close it, or remove it."
_LONE_CR = re.compile(rb"\r[^\n]")


class TextRow(NamedTuple):
    line: int  # where it starts
    next_line: int
    cells: list[str]
    source: str


def _decode(data: bytes) -> str:
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")


def _count(data: bytes, character: str) -> int:
    # Several times as fast as bytes.count.
    values, step = np.frombuffer(data, np.uint8), 1 << 16  # a part at a time, in the cache
    return sum(int(np.count_nonzero(values[s] == ord(character))) for s in spans(len(data), step))


def count_lines(data: bytes) -> int:
    return _count(data, "\n")


def contains(data: bytes, line: str) -> bool:
    """Single bytes are sought many times faster, and rows of numbers lack most letters."""
    wanted = line.encode()
    return all(byte in data for byte in sorted(set(wanted), reverse=True)) and wanted in data


def has_match(data: bytes, pattern: str) -> bool:
    """Arrow's regular expressions are quicker than Python's, and let other threads run."""
    return bool(pc.match_substring_regex(pa.scalar(data), pattern).as_py())


class TextChunk(NamedTuple):
    data: bytes
    line: int  # where it starts
    progress: float
    last: bool

    @property
    def text(self) -> str:
        return _decode(self.data)


@contextlib.contextmanager
def _open_bytes(path: str, in_memory: bytes | None) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file on disk that it comes from."""
    with open(path, "rb") if in_memory is None else io.BufferedReader(io.BytesIO(in_memory)) as raw:
        zipped = raw.peek(2).startswith(b"\x1f\x8b")
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if zipped else raw, raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is damaged or cut short: {error}.") from None


def _guess_encoding(path: str, sample: bytes) -> str:
    if len(sample) == _ENCODING_SAMPLE:
        # End the sample on a whole character: a byte below "0" never leaves one unfinished.
        ends = (end for end in range(len(sample), 0, -4) if sample[end - 1] < ord("0"))
        sample = sample[: next(ends, None)]
    match = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=1, steps=1, chunk_size=_ENCODING_SAMPLE
    ).best()
    if match is None:
        remedy = advice("If it is text, name its encoding, as in {encoding}.", "cp932")
        raise InputError(f"{path} is in no format that gramfit reads. ", remedy)
    return match.encoding.replace("ascii", "utf_8")  # the sample is only the start of the file


def _quoted_cell(sep: str) -> bytes:
    edge = re.escape(sep.replace(" ", " \t"))
    return rf'(?<![^\n{edge}]) *"[^"]*(?:""[^"]*)*("?)'.encode()


def quoted_cells(data: bytes, sep: str) -> Iterator[re.Match[bytes]]:
    """Group 1 is the closing quote. A quote inside a cell, as in 5" pipe, opens nothing."""
    return re.finditer(_quoted_cell(sep), data)


def _whole_rows(data: bytes, sep: str) -> int:
    """How many bytes come before a last row that has a quote still open."""
    if b'"' not in data or _count(data, '"') % 2 == 0:
        return len(data)
    start = outside = 0
    for cell in quoted_cells(data, sep):
        start, outside = data.rfind(b"\n", outside, cell.start()) + 1 or start, cell.end()
        if not cell[1]:
            return start
    return len(data)


def without_comments(data: bytes, sep: str) -> bytes:
    """Lines that start with "# " become blank, unless they are inside a quoted cell."""
    if b"#" not in data or not has_match(data, r"(?m)^#\s"):
        return data
    comment = rb"(?m)^#(?: .*|\r?$)|"
    return re.sub(comment + b"(" + _quoted_cell(sep) + b")", rb"\1", data)


def last_line(text: str, end: int, sep: str) -> int:
    """Where the last line before `end` starts that is not blank, or -1."""
    while end and text[end - 1] in f' \t\n"\0{sep}':
        end -= 1
    return text.rfind("\n", 0, end) + 1 if end else -1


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
    """Read as UTF-8, without a byte-order mark. `in_memory` is the content of a converted sheet."""

    def __init__(self, path: str, encoding: str | None, in_memory: bytes | None) -> None:
        with _open_bytes(path, in_memory) as (content, _):
            sample = content.read(_ENCODING_SAMPLE)
        self.path, self.encoding, self._in_memory = (
            path,
            encoding or _guess_encoding(path, sample),
            in_memory,
        )
        self._size = len(in_memory or b"") or os.path.getsize(path)
        # Recoding would add a third to the work, and most files need none.
        self._as_is = codecs.lookup(self.encoding).name == "utf-8" and not _LONE_CR.search(sample)

    def _blocks(self, first_line: int, size: int) -> Iterator[tuple[bytes, float]]:
        """Whole lines, of about `size` bytes, each with the share of the file read so far."""
        with (
            _open_bytes(self.path, self._in_memory) as (content, raw),
            io.TextIOWrapper(content, self.encoding) as text,
        ):
            file: IO[Any] = content if self._as_is else text
            try:
                for _ in range(first_line - 1):
                    if not file.readline(MOST_ROW_BYTES):
                        return
                while data := file.read(size):
                    if len(rest := file.readline(MOST_ROW_BYTES)) >= MOST_ROW_BYTES:
                        raise ValueError(f"{self.path} has a line longer than 16 MB.")
                    data = data + rest if self._as_is else (data + rest).encode()
                    if not data.isascii():
                        data.decode()  # raises unless it is UTF-8
                    yield data.removeprefix(codecs.BOM_UTF8), raw.tell() / self._size
            except UnicodeError as error:
                fault = f"{self.path} is not {self.encoding} text throughout: {error}. "
                remedy = advice("Name its encoding, as in {encoding}.", "cp1252")
                raise InputError(fault, remedy) from None

    def head(self, first_line: int, size: int, least_lines: int) -> str:
        data = b""
        for block, _ in self._blocks(first_line, size):
            data += block
            if count_lines(data) >= least_lines or len(data) >= MOST_ROW_BYTES:
                break
        return _decode(data)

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
            line += count_lines(rows)
            if len(data) - end > (0 if last else MOST_ROW_BYTES):
                raise InputError(f"{self.path}, line {line} {OPEN_QUOTE}")
            data = data[end:] + ahead

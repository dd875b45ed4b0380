"""A text file as chunks of whole rows, and a chunk as records."""

import contextlib
import csv
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple, cast

import charset_normalizer

CHUNK_CHARS = 1 << 21
# The longest row. Past it, a quote is unclosed or the file is no table.
MOST_ROW_CHARS = 1 << 24
_ENCODING_SAMPLE = 1 << 16
# A table of numbers has too few words to choose among more, or to be judged as prose.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


class Record(NamedTuple):
    line: int  # where it starts
    next_line: int
    cells: list[str]


class Chunk(NamedTuple):
    text: str
    offset: int  # in characters, from the start of the file
    progress: float
    last: bool


@contextlib.contextmanager
def _open_bytes(path: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content, and the file on disk that it comes from."""
    with open(path, "rb") as raw:
        zipped = raw.peek(2).startswith(b"\x1f\x8b")
        try:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if zipped else raw, raw
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is damaged or cut short: {error}.") from None


def _guess_encoding(path: str) -> str:
    with _open_bytes(path) as (content, _):
        sample = content.read(_ENCODING_SAMPLE)
    if len(sample) == _ENCODING_SAMPLE:
        # End the sample on a whole character: a byte below "0" never leaves one unfinished.
        ends = (end for end in range(len(sample), 0, -4) if sample[end - 1] < ord("0"))
        sample = sample[: next(ends, None)]
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None:
        raise ValueError(
            f"{path} is not CSV, Parquet or Arrow. If it is text, name its encoding, "
            'as in encoding="cp932".'
        )
    return match.encoding


def _open_quote(text: str, sep: str) -> int | None:
    """Where a quoted cell starts that has not ended when the text does."""
    if '"' not in text or text.count('"') % 2 == 0:
        return None
    # A quote inside a cell, as in 5" pipe, opens nothing.
    for cell in re.finditer(rf'(?<![^\n{re.escape(sep)}]) *"[^"]*(?:""[^"]*)*("?)', text):
        if not cell[1]:
            return cell.start()
    return None


def squeeze(text: str) -> str:
    """Make each run of spaces and tabs one space, with none at the ends of a line."""
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def records(text: str, sep: str, first_line: int = 1) -> Iterator[Record]:
    """The rows that are not blank, with the padding taken off their cells."""
    lines = io.StringIO((squeeze(text) if sep == " " else text).replace("\0", ""))
    reader, line = csv.reader(lines, delimiter=sep, skipinitialspace=True), first_line
    for row in reader:
        cells, next_line = [cell.strip() for cell in row], first_line + reader.line_num
        if any(cells):
            yield Record(line, next_line, cells)
        line = next_line


class TextFile:
    """Every kind of line end reads as a line feed, and a byte-order mark as nothing."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding or _guess_encoding(path)

    @contextlib.contextmanager
    def _open(self) -> Iterator[tuple[IO[str], IO[bytes]]]:
        with (
            _open_bytes(self.path) as (content, raw),
            io.TextIOWrapper(content, self.encoding, errors="backslashreplace") as file,
        ):
            try:
                yield file, raw
            except UnicodeError as error:
                raise ValueError(f"{self.path} is not {self.encoding} text: {error}.") from None

    def _read_lines(self, file: IO[str], size: int) -> str:
        text, rest = file.read(size), file.readline(MOST_ROW_CHARS)
        if len(rest) == MOST_ROW_CHARS:
            raise ValueError(f"{self.path} has a line of over {MOST_ROW_CHARS:,} characters.")
        return text + rest

    def head(self, skip_lines: int, size: int, least_lines: int) -> str:
        with self._open() as (file, _):
            self._skip(file, skip_lines)
            text = self._read_lines(file, size)
            while text.count("\n") < least_lines and len(text) < MOST_ROW_CHARS:
                if not (more := self._read_lines(file, len(text))):
                    break
                text += more
        return text.removeprefix("\ufeff")

    def _skip(self, file: IO[str], lines: int) -> int:
        skipped = 0
        for _ in range(lines):
            if not (line := self._read_lines(file, 0)):
                break
            skipped += len(line)
        return skipped

    def line_at(self, offset: int) -> int:
        """Lines are counted only for a message, by reading the file again."""
        line = 1
        with self._open() as (file, _):
            while offset and (text := file.read(min(offset, CHUNK_CHARS))):
                line, offset = line + text.count("\n"), offset - len(text)
        return line

    def chunks(self, first_line: int, sep: str, size: int) -> Iterator[Chunk]:
        """Whole rows, of about `size` characters. Only a small file's last chunk is smaller."""
        with self._open() as (file, raw):
            total = max(os.fstat(raw.fileno()).st_size, 1)
            offset, text = self._skip(file, first_line - 1), self._read_lines(file, size)
            if offset == 0 and text.startswith("\ufeff"):
                offset, text = 1, text[1:]
            while text:
                ahead = self._read_lines(file, size)
                if last := len(ahead) < size:
                    text, ahead = text + ahead, ""
                end = len(text)
                if (quote := _open_quote(text, sep)) is not None:
                    end = text.rfind("\n", 0, quote + 1) + 1
                    if last or len(text) - end > MOST_ROW_CHARS:
                        raise ValueError(
                            f"{self.path}, line {self.line_at(offset + quote)} opens a quote "
                            "that is never closed. Close it, or remove it."
                        )
                if end:
                    yield Chunk(text[:end], offset, raw.tell() / total, last)
                offset, text = offset + end, text[end:] + ahead

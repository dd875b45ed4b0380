"""The table in a text file as rows and cells, without comments, repeated headers or a footer."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gramfit._errors import InputError, Message, Option, advice
from gramfit.sources.formats import cells, text
from gramfit.sources.formats.cells import EMPTY
from gramfit.sources.formats.layout import find_layout, has_numbers
from gramfit.sources.formats.table import Key, ReadOptions, TableFile
from gramfit.sources.formats.text import TextChunk, TextFile, TextRow

# Wide rows get longer chunks, or merging d by d sums would take most of the time.
_BYTES_PER_COLUMN = 1 << 12
_LONGEST_CHUNK = 1 << 23
_CLOSED_CELL = re.compile(r'\B"\w[^"]*[\w.)]"\B')
# The header of a second table, such as ",2019,2020", would pass for data.
_YEARS = re.compile(r"(?:\W+[0-9]{4}){2,}\Z")


class TextTable(TableFile):
    def __init__(
        self, path: str, options: ReadOptions, keys: Sequence[Key], content: bytes | None = None
    ) -> None:
        super().__init__(path, options)
        self._text = TextFile(path, options.encoding, content)
        # A sheet's errors are missing in any case.
        least = ("", cells.NULL) if content else ("",)
        usual = cells.MISSING if options.keep_default_na else least
        self._nulls = usual + options.na_values
        self._missing = frozenset(value.strip().lower() for value in self._nulls)
        whole = [str(int(code)) for code in self._codes if code.is_integer()]
        # "None" and "?" are often real labels, so they are missing only among numbers.
        self._no_label = [*({*usual} - {"None", "?"}), *options.na_values, *whole]
        layout = find_layout(self._text, options, keys, self._missing)
        self._sep, self.names, header, self._first_line, self._doubtful, self.kinds, notes = layout
        self.notes.update(notes)
        self.spelt, self.has_header = range(len(self.names)), header is not None
        self._decimals: dict[tuple[int, ...], str] = {}  # for each choice of columns
        # A repeated header is skipped, unless it is all numbers and so looks like data.
        self._header = header.source if header and re.search(r"[^\W\d]", header.source) else ""
        self._years = "".join(_YEARS.findall(header.source[-99:])) if header else ""
        self.read_as = Message(
            f" It was read as {self._text.encoding} with {'' if header else 'no header, '}"
            f"the separator {self._sep!r} and data from line {self._first_line}; ",
            advice("to change that, use {header}, {encoding}, {sep} or {skip_rows}.", True),
        )
        if header:
            self._check_quotes(header.source.encode(), header.line, least=1)

    def _chunks(self) -> Iterator[TextChunk]:
        wide = min(len(self.names) * _BYTES_PER_COLUMN, _LONGEST_CHUNK)
        for chunk in self._text.chunks(self._first_line, self._sep, max(text.CHUNK_BYTES, wide)):
            chunk = chunk._replace(data=chunk.data.replace(b"\0", b""))  # padding to a fixed width
            if len(data := text.without_comments(chunk.data, self._sep)) < len(chunk.data):
                self.notes.add(f"Skipped lines of {self.path} that start with '# ', as comments.")
                chunk = chunk._replace(data=data)
            cut = chunk.last and (self._options.skip_footer or self.every_row)
            yield self._without_footer(chunk) if cut else chunk

    def _without_footer(self, chunk: TextChunk) -> TextChunk:
        """Drop `skip_footer` lines, and the rows of empty cells that a spreadsheet leaves."""
        lines, count = chunk.data.splitlines(keepends=True), self._options.skip_footer or 0
        blank = f' \t\r\n"{self._sep}'.encode()
        ends = (end for end in range(len(lines), -1, -1) if not end or lines[end - 1].strip(blank))
        for end in itertools.islice(ends, count, None):
            return chunk._replace(data=b"".join(lines[:end]))
        raise InputError(Option("skip_footer", count), f" is too many for {self.path}.")

    def _may_repeat_header(self, data: bytes) -> bool:
        """Single bytes are sought many times faster, and rows of numbers lack most letters."""
        sign = (self._years or self._header).encode()
        return bool(sign) and all(b in data for b in sorted({*sign}, reverse=True)) and sign in data

    def _or_footer(self, chunk: TextChunk, line: int) -> str:
        """Suggest the `skip_footer` that ends the table at the last numbers above this line."""
        rows = list(text.records(chunk.text, self._sep, chunk.line))
        end = max((row.line for row in rows if row.line < line and has_numbers(row)), default=0)
        if not end and chunk.line == self._first_line:
            return ""  # no row would be left
        count = sum(row.line > end for row in rows) + (self._options.skip_footer or 0)
        return advice(" If the table ends above, pass {skip_footer}.", count if chunk.last else ...)

    def _rows(self, chunk: TextChunk) -> Iterator[TextRow]:
        """The rows of data, each of which has a cell for every named column."""
        width, above = len(self.names), None
        named = max((j + 1 for j, name in enumerate(self.names) if name), default=width)
        for row in text.records(chunk.text, self._sep, chunk.line, empty=self.every_row):
            extra, where = "".join(row.cells[width:]).lower(), f"{self.path}, line {row.line}"
            again = row.source.lstrip("\ufeff") == self._header
            if again and (not above or (above.next_line == row.line and has_numbers(above))):
                self.notes.add(f"Skipped lines of {self.path} that repeat its header.")
                continue
            if again or (self._years and row.source.endswith(self._years)):
                fault = f"{where} is the header again. Remove it to fit the rows below it too."
                raise InputError(fault, self._or_footer(chunk, row.line))
            # Had a cell been split in two, the last number would have been pushed off the end.
            remark = extra.isalpha() and extra not in self._missing
            numeric = (self.kinds[-1].instead or cells.MARKED).startswith(cells.MARKED)
            if remark and numeric and cells.has_number(row.cells[width - 1]):
                self.notes.add(f"Ignored words after the last column of {self.path}.")
            elif extra or (len(row.cells) < named and any(row.cells)):
                fault = f"{where} has {len(row.cells)} cell(s), but the table has {width} columns: "
                remedy = f"{cells.quoted(row.source)}. Correct it, or put a split cell in quotes."
                raise InputError(fault, remedy, self._or_footer(chunk, row.line), self.read_as)
            yield (above := row)

    def _locate(self, line: int, row: int) -> str:
        """The chunk that starts at `line` is read again, so that no piece has to hold its text."""
        chunk = next(chunk for chunk in self._chunks() if chunk.line == line)
        return f"{self.path}, line {list(self._rows(chunk))[row].line}"

    def _describe(self, chunk: TextChunk, row: int, j: int) -> str:
        record = list(self._rows(chunk))[row]
        where = f"{self.path}, line {record.line}, column {self.names[j]!r}"
        return f"{where} has {cells.quoted(record.cells[j])}"

    def _is_row(self, line: str) -> bool:
        """Whether it has enough cells, with digits in the numeric columns and words in few."""
        line = _CLOSED_CELL.sub(lambda cell: cell[0].replace(self._sep, ""), line)
        row = [c.strip(' "\r').lower() for c in line.split(self._sep.strip(" ") or None)]
        numeric = [c for c, k in zip(row, self.kinds, strict=False) if not k.instead]
        words = sum(c[:1].isalpha() for c in {*numeric} - self._missing - {"true", "false", "inf"})
        digits = any(map(str.isdigit, "".join(numeric)))
        return len(row) >= len(self.names) and digits and 2 * words < len(numeric)

    def _check_quotes(self, data: bytes, line: int, least: int = 2) -> None:
        """A quoted cell may run over several lines, unless they look like whole rows."""
        for cell in (c for c in re.finditer(text.quoted_cell(self._sep), data) if b"\n" in c[0]):
            start, end = data.rfind(b"\n", 0, cell.start()) + 1, data.find(b"\n", cell.end()) + 1
            lines = re.findall(r"[^\r\n]+", data[start : end or None].decode(errors="replace"))
            if sum(map(self._is_row, lines)) >= max(least, len(lines) / 2):
                line += text.count(data[:start])
                raise InputError(f"{self.path}, line {line} {text.OPEN_QUOTE}")

    def _parse(
        self, chunk: TextChunk, types: dict[int, pa.DataType], decimal: str = "."
    ) -> dict[int, pa.Array] | None:
        """Returns None if a cell is not of its type, or a row may be uneven or no data."""
        data, sep = chunk.data, self._sep
        if sep == " ":
            data = text.squeeze(chunk.text).encode()
        # pyarrow takes a quote after a space for part of the cell.
        padded = sep != " " and b'"' in data and (f'{sep} "'.encode() in data or b'  "' in data)
        if padded or self._may_repeat_header(data):
            return None
        names = [str(j) for j in range(len(self.names))]
        try:
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=sep, newlines_in_values=True),
                csv.ConvertOptions(
                    column_types={names[j]: kind for j, kind in types.items()},
                    include_columns=[names[j] for j in types],
                    null_values=self._nulls,
                    check_utf8=False,
                    decimal_point=decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        parsed = dict(zip(types, columns, strict=True))
        if self.every_row and not text.has_match(data, r"(?m)^ +\r?$"):
            return parsed
        # A row of empty cells is no data. It has a gap in every column, which is quicker to see.
        full = (column for column in columns if not column.null_count)
        gaps = (c.type == pa.string() and pc.less(c, "!").true_count for c in full)
        blank = rf'(?m)^[ \t"{re.escape(sep)}]+\r?$'
        return None if all(gaps) and text.has_match(data, blank) else parsed

    def _split(self, chunk: TextChunk, columns: Iterable[int]) -> dict[int, pa.Array]:
        """Columns as text."""
        types, width = dict.fromkeys(columns, pa.string()), len(self.names)
        if parsed := self._parse(chunk, types):
            return parsed
        rows = [row.cells + [""] * (width - len(row.cells)) for row in self._rows(chunk)]
        return {j: pa.array([row[j] for row in rows], pa.string()) for j in types}

    def why_not_numbers(self, columns: Sequence[int]) -> list[str | None]:
        """Columns that start empty are judged by the first values that they have."""
        empty = [j for j in columns if self.kinds[j].instead == EMPTY]
        for chunk in self._chunks() if empty else ():
            for j, column in self._split(chunk, empty).items():
                values = cells.tidy(column, self._missing)[0].drop_null()[:1000].to_pylist()
                self.kinds[j] = cells.kind_of(values, self._missing)
            if not (empty := [j for j in empty if self.kinds[j].instead == EMPTY]):
                break
        return super().why_not_numbers(columns)

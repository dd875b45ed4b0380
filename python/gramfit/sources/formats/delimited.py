"""CSV and its relatives. Chunks are parsed in parallel: by the core if plain, else by Arrow."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError, Message, advice
from gramfit.backends.protocol import Backend
from gramfit.backends.settings import current_backend
from gramfit.columns.label_values import is_scaled
from gramfit.sources.ahead import map_ahead
from gramfit.sources.formats import cells, text, totals
from gramfit.sources.formats.layout import has_numbers
from gramfit.sources.formats.table import Piece
from gramfit.sources.formats.text import TextChunk
from gramfit.sources.formats.text_table import TextTable

_SCALED = "whose suffix may scale it. Write the numbers out, or for labels pass {categorical}."
_NO_NUMBER = "Correct it, list it in {na_values}, or leave a column of text out of {features}."


class DelimitedFile(TextTable):
    """Converts the cells to numbers and labels, and sets rows of totals aside."""

    def _find_decimal(self, columns: Sequence[int]) -> str:
        """Read until a number shows which mark is the decimal one."""
        whole, real = (dict.fromkeys(columns, kind) for kind in (pa.int64(), pa.float64()))
        # In a file of commas, only a quoted cell can hold one.
        signs = b'."' if self._sep == "," else b".,"
        # Spreadsheets for which 1.234 is over a thousand save with these separators.
        unclear, doubt = "[.,]" if self._sep in ";\t" else ",", None
        for chunk in self._chunks() if columns else ():
            marked = any(sign in chunk.data for sign in signs)
            plain = marked and self._sep == "," and b'"' not in chunk.data
            start = chunk._replace(data=chunk.data[: chunk.data.find(b"\n", 1 << 14) + 1 or None])
            if plain and not doubt and not self._parse(start, whole) and self._parse(start, real):
                return "."
            if not marked or self._parse(chunk, whole):
                continue
            lead = 0  # of the cells that need a point over those that need a comma
            for j, column in self._split(chunk, columns).items():
                bare, _ = cells.tidy(column, self._missing, self.kinds[j].unit)
                point, comma = (pc.match_substring_regex(bare, cells.NUMBER[mark]) for mark in ".,")
                lead += point.true_count - comma.true_count
                either = pc.and_(pc.and_(point, comma), pc.match_substring_regex(bare, unclear))
                if either.true_count and not doubt:
                    doubt = partial(self._describe, chunk, pc.index(either, True).as_py(), j)
            if lead:
                return "." if lead > 0 else ","
        if doubt:
            fault = f"{doubt()}, whose mark could be decimal or stand between thousands. Pass "
            raise InputError(fault, advice("{decimal} if 3/2 is 1.5, or {decimal} if 1,5.", *".,"))
        return "."

    def _convert(self, chunk: TextChunk, j: int, column: pa.Array, decimal: str) -> pa.Array:
        kind = self.kinds[j]
        bare, guesses = cells.tidy(column, self._missing, kind.unit)
        self.notes.update(f"In {self.path}, read {guess}." for guess in guesses)
        if not isinstance(row := cells.read_numbers(bare, kind, decimal), int):
            return row
        if is_scaled(column[row].as_py().strip()):
            fault = advice(_SCALED)
        elif not kind.boolean and cells.is_number(bare[row].as_py()):
            remedy = "but the decimal mark of this file differs. Correct it, or pass {decimal}."
            fault = advice(remedy, cells.OTHER_MARK[decimal])
        else:
            number = f"a number with {kind.unit!r}" if kind.unit else "a number"
            expected = "true or false" if kind.boolean else number
            fault = Message(f"which is not {expected}. ", advice(_NO_NUMBER))
        if not has_numbers(record := list(self._rows(chunk))[row]):
            fault = Message(fault, self._or_footer(chunk, record.line))
        raise InputError(f"{self._describe(chunk, row, j)}, ", fault, column=self.names[j])

    def _total_labels(
        self, chunk: TextChunk, columns: dict[int, pa.Array], texts: Sequence[int]
    ) -> dict[int, str]:
        """The rows that are labelled as totals, outside the columns of labels that are used."""
        unread = [j for j in range(len(self.names)) if j not in columns]
        words = {j: c for j, c in columns.items() if c.type == pa.string()}
        words = {j: c for j, c in words.items() if j not in texts or not self.kinds[j].instead}
        if self._totals == "keep" or not (unread or words) or not totals.may_have_label(chunk.data):
            return {}
        labels: dict[int, str] = {}
        for column in (words | (self._split(chunk, unread) if unread else {})).values():
            rows = pc.indices_nonzero(pc.match_substring_regex(column, totals.LABEL))
            labels |= {row: column[row].as_py().strip() for row in rows.to_pylist()}
        return dict(sorted(labels.items()))

    def _read_plain(
        self, backend: Backend, numbers: Sequence[int], texts: Sequence[int], chunk: TextChunk
    ) -> Piece | None:
        """By the back end's parser. None if the chunk has anything that needs `_read`."""
        wanted = np.array(numbers, np.int64), np.array([*{*texts}], np.int64)
        nulls = tuple(null.encode() for null in self._nulls)
        rows = backend.parse_csv(chunk.data, self._sep, len(self.names), *wanted, nulls)
        if rows is None or self._may_repeat_header(chunk.data):
            return None
        packed = dict(zip(wanted[1].tolist(), rows.texts, strict=True))
        among_numbers = [packed[j][1] for j in packed if not self.kinds[j].instead]
        if self._totals != "keep" and any(map(totals.may_have_label, [rows.words, *among_numbers])):
            return None
        values = [self._as_numbers(pa.array(col)) if self._codes else col for col in rows.numbers]
        buffers = ((len(packed[j][0]) - 1, *map(pa.py_buffer, packed[j])) for j in texts)
        labels = [pc.utf8_trim_whitespace(pa.StringArray.from_buffers(*b)) for b in buffers]
        return Piece(values, labels, partial(self._locate, chunk.line), chunk.progress)

    def _read(
        self, numbers: Sequence[int], texts: Sequence[int], decimal: str, chunk: TextChunk
    ) -> Piece:
        types = dict.fromkeys([*numbers, *texts], pa.string())
        plain = {j for j in numbers if not (self.kinds[j].unit or self.kinds[j].boolean)}
        columns = self._parse(chunk, types | dict.fromkeys(plain - {*texts}, pa.float64()), decimal)
        n_rows = len(next(iter(columns.values()))) if columns else 0
        if b'"' in chunk.data and n_rows <= text.count(chunk.data.rstrip()):
            self._check_quotes(chunk.data, chunk.line)
        columns = columns or self._split(chunk, types)
        aside = self._total_labels(chunk, columns, texts)
        values = []
        for j in numbers:
            if (column := columns[j]).type == pa.string():
                if aside:
                    column = pc.replace_substring_regex(column, totals.LABEL, "")
                column = self._convert(chunk, j, column, decimal)
            values.append(self._as_numbers(column))
        labels = [pc.utf8_trim_whitespace(columns[j]) for j in texts]
        for label in [*aside.values()][:1]:
            self.notes.add(f"Skipped rows of {self.path} that are labelled {label!r} or the like.")
        return Piece(values, labels, partial(self._locate, chunk.line), chunk.progress, aside)

    def _pieces(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Piece]:
        if self.every_row and self._doubtful:
            fault = f"{self.path}, line {self._doubtful} could be units or data. Remove it, or "
            raise InputError(fault, advice("list its words in {na_values} to keep a row for it."))
        self._totals = self._options.totals or ("keep" if self.every_row else None)
        if (key := tuple(numbers)) not in self._decimals:
            self.why_not_numbers(numbers)
            self._decimals[key] = self._options.decimal or self._find_decimal(numbers)
        read = partial(self._read, numbers, texts, mark := self._decimals[key])
        quick = partial(self._read_plain, current_backend(), numbers, texts)
        bare = not any(self.kinds[j].unit or self.kinds[j].boolean for j in numbers)
        plain = bare and len({*numbers}) == len(numbers) and mark == "." and self._sep in ",;\t|"
        pieces = map_ahead(lambda chunk: (plain and quick(chunk)) or read(chunk), self._chunks())
        if self._totals:
            return map(totals.without_totals, pieces)
        return totals.check_totals(pieces, len(numbers), last_row=self._options.skip_footer is None)

    def as_labels(self, column: pa.Array) -> pa.Array:
        column = cells.plain_form(column)
        absent = pc.is_in(column, pa.array(self._no_label))
        return pc.if_else(absent, None, column) if absent.true_count else column

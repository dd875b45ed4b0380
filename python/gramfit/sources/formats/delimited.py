"""CSV and its relatives. Chunks are parsed in parallel: by the core if plain, else by Arrow."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError, Message, Option, advice
from gramfit.backends.protocol import Backend
from gramfit.backends.settings import current_backend
from gramfit.columns.label_values import is_scaled
from gramfit.sources.ahead import map_ahead
from gramfit.sources.formats import cells, text, totals
from gramfit.sources.formats.cells import EMPTY
from gramfit.sources.formats.layout import has_numbers
from gramfit.sources.formats.table import Piece
from gramfit.sources.formats.text import TextChunk
from gramfit.sources.formats.text_table import TextTable


class DelimitedFile(TextTable):
    """Converts the cells to numbers and labels, and sets rows of totals aside."""

    def _find_decimal(self, columns: Sequence[int]) -> str:
        """Read until a number shows which mark is the decimal one."""
        doubt = None
        whole, real = (dict.fromkeys(columns, kind) for kind in (pa.int64(), pa.float64()))
        # In a file of commas, only a quoted cell can hold one.
        signs = b'."' if self._sep == "," else b".,"
        for chunk in self._chunks() if columns else ():
            marked = any(sign in chunk.data for sign in signs)
            plain = marked and self._sep == "," and b'"' not in chunk.data
            start = chunk._replace(data=chunk.data[: chunk.data.find(b"\n", 1 << 14) + 1 or None])
            if plain and not doubt and not self._parse(start, whole) and self._parse(start, real):
                return "."
            if not marked or self._parse(chunk, whole):
                continue
            votes: Counter[str] = Counter()
            points = False
            for j, column in self._split(chunk, columns).items():
                bare, _ = cells.tidy(column, self._missing, self.kinds[j].unit)
                for mark, count, unsure in cells.marks_in(bare):
                    votes[mark] += count
                    # Spreadsheets for which 1.234 is over a thousand save with these.
                    if unsure >= 0 and mark == "." and self._sep not in ";\t":
                        points = True
                    elif unsure >= 0 and doubt is None:
                        doubt = partial(self._describe, chunk, unsure, j)
            if any(votes.values()):
                return "," if votes[","] > votes["."] else "."
            if points and not doubt:
                return "."
        if doubt:
            raise InputError(
                f"{doubt()}, whose mark could be decimal or stand between thousands. Pass ",
                advice("{decimal} if the file writes 3/2 as 1.5, or {decimal} if as 1,5.", *".,"),
            )
        return "."

    def _convert(self, chunk: TextChunk, j: int, column: pa.Array, decimal: str) -> pa.Array:
        if column.type != pa.string():
            return column
        kind = self.kinds[j]
        bare, guesses = cells.tidy(column, self._missing, kind.unit)
        for guess in guesses:
            self.note(f"In {self.path}, read {guess}.")
        if not isinstance(row := cells.read_numbers(bare, kind, decimal), int):
            return row
        fault: str
        if is_scaled(cell := column[row].as_py().strip()):
            fault = advice(
                "whose suffix may scale the number. Write the numbers out, or leave the column out "
                "with {features}. If these are labels, pass {categorical}."
            )
        elif totals.are_labels(pa.array([cell])).true_count:
            fault = advice("which is not a number. Pass {totals} to leave out such rows.", "skip")
        elif kind.instead not in (None, EMPTY):
            fault = f"which is not a number. The column holds {kind.instead}: leave it out."
        elif kind.unit or kind.boolean:
            usual = f"numbers with {kind.unit!r}" if kind.unit else "true or false"
            fault = f"but its other cells are {usual}. Correct the cell."
        elif cells.is_number(bare[row].as_py()):
            fault = f'but the decimal mark of this file is "{decimal}". Correct the cell, or pass '
            fault = Message(fault, Option("decimal", cells.OTHER_MARK[decimal]), ".")
        else:
            fault = advice(
                "which is not a number. Correct the cell, declare it missing "
                "with {na_values}, or leave the column out with {features}."
            )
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
            if (is_total := totals.are_labels(column)).true_count:
                rows = pc.indices_nonzero(is_total).to_pylist()
                labels |= zip(rows, column.filter(is_total).to_pylist(), strict=True)
        return dict(sorted(labels.items()))

    def _read_plain(
        self, backend: Backend, numbers: Sequence[int], texts: Sequence[int], chunk: TextChunk
    ) -> Piece | None:
        """By the back end's parser. None if the chunk has anything that needs `_read`."""
        if self._years or (self._header and text.contains(chunk.data, self._header)):
            return None
        wanted = np.array(numbers, np.int64), np.array([*{*texts}], np.int64)
        nulls = tuple(null.encode() for null in self._nulls)
        rows = backend.parse_csv(chunk.data, self._sep, len(self.names), *wanted, nulls)
        if rows is None:
            return None
        packed = dict(zip(wanted[1].tolist(), rows.texts, strict=True))
        among_numbers = [packed[j][1] for j in packed if not self.kinds[j].instead]
        if self._totals != "keep" and any(map(totals.may_have_label, [rows.words, *among_numbers])):
            return None
        values = [self._as_numbers(pa.array(col)) if self._codes else col for col in rows.numbers]
        labels = [
            pa.StringArray.from_buffers(len(packed[j][0]) - 1, *map(pa.py_buffer, packed[j]))
            for j in texts
        ]
        labels = [*map(pc.utf8_trim_whitespace, labels)]
        return Piece(values, labels, partial(self._locate, chunk.line), chunk.progress)

    def _read(
        self, numbers: Sequence[int], texts: Sequence[int], decimal: str, chunk: TextChunk
    ) -> Piece:
        types = dict.fromkeys([*numbers, *texts], pa.string())
        plain = {j for j in numbers if not (self.kinds[j].unit or self.kinds[j].boolean)}
        columns = self._parse(chunk, types | dict.fromkeys(plain - {*texts}, pa.float64()), decimal)
        n_rows = len(next(iter(columns.values()))) if columns else 0
        if b'"' in chunk.data and n_rows <= text.count_lines(chunk.data.rstrip()):
            self._check_quotes(chunk.data, chunk.line)
        if self._years and (at := chunk.data.find(self._years[0].encode())) >= 0:
            line = chunk.line + text.count_lines(chunk.data[:at])
            if chunk.text.split("\n")[line - chunk.line] != self._header:
                fault = f"{self.path}, line {line} repeats the years in the header."
                raise InputError(fault, self._or_footer(chunk, line))
        columns = columns or self._split(chunk, types)
        aside = self._total_labels(chunk, columns, texts)
        values = []
        for j in numbers:
            column = columns[j]
            if aside and column.type == pa.string():
                column = pc.if_else(totals.are_labels(column), None, column)
            values.append(self._as_numbers(self._convert(chunk, j, column, decimal)))
        labels = [pc.utf8_trim_whitespace(columns[j]) for j in texts]
        piece = Piece(values, labels, partial(self._locate, chunk.line), chunk.progress)
        for label in itertools.islice(aside.values(), 1):
            self.note(
                f"Skipped rows of {self.path} that are labelled {label.strip()!r} or the like."
            )
        return totals.set_aside(piece, aside) if aside else piece

    def _pieces(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Piece]:
        if self.every_row and (row := self._doubtful):
            fault = (
                f"{self.path}, line {row.line} could be units or data: {cells.quoted(row.source)}. "
            )
            remedy = "Remove it, or list its words in {na_values} to keep a row for it."
            raise InputError(fault, advice(remedy))
        if (key := tuple(numbers)) not in self._decimals:
            self.why_not_numbers(numbers)
            self._decimals[key] = self._options.decimal or self._find_decimal(numbers)
        read = partial(self._read, numbers, texts, self._decimals[key])
        quick = partial(self._read_plain, current_backend(), numbers, texts)
        bare = not any(self.kinds[j].unit or self.kinds[j].boolean for j in numbers)
        plain = (
            bare
            and len({*numbers}) == len(numbers)
            and self._decimals[key] == "."
            and self._sep in ",;\t|"
        )
        pieces = map_ahead(lambda chunk: (plain and quick(chunk)) or read(chunk), self._chunks())
        if self._totals:
            return pieces
        return totals.check_totals(pieces, len(numbers), last_row=self._options.skip_footer is None)

    def as_labels(self, column: pa.Array) -> pa.Array:
        column = cells.plain_form(column)
        absent = pc.is_in(column, self._no_label)
        return pc.if_else(absent, None, column) if absent.true_count else column

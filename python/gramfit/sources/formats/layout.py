"""Finding the table in a text file: its separator, its header, and where its rows start and end."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gramfit._errors import InputError, advice
from gramfit.sources.formats.cells import Kind, has_number, is_number, kind_of, quoted
from gramfit.sources.formats.table import Key, ReadOptions, fold, position_in
from gramfit.sources.formats.text import TextFile, TextRow, records, without_comments

_SEPARATORS = ",;\t| "  # a tie goes to the earlier
_HEAD_CHARS = 1 << 18
_LEAST_LINES = 16
_SAMPLE_ROWS = 300
_HEADER_ROWS = 100  # the header is among this many
_SCORED_CELLS = 32
_SIGNS = ".:*-=_–—…"
_COMMENTS = re.compile(r"(?:\s*#.*\n?)*")
_MOST_LABEL_ROWS = 4  # of units or questions, under the header

Rows = list[TextRow]


class Layout(NamedTuple):
    sep: str
    names: list[str]
    header: TextRow | None
    first_line: int  # of the data
    doubtful: int  # the line of a row that was taken for units but could be data, or 0
    kinds: list[Kind]
    notes: list[str]


def _filled(record: TextRow) -> int:
    return sum(map(bool, record.cells))


def has_numbers(record: TextRow) -> bool:
    return any(map(is_number, record.cells[:_SCORED_CELLS]))


def _usual_width(rows: Rows) -> int:
    widths = Counter(len(row.cells) for row in [row for row in rows if has_numbers(row)] or rows)
    return max(widths, key=lambda width: (widths[width], width))


def _named_header(rows: Rows, wanted: frozenset[str]) -> int | None:
    """The row that has most of the wanted names. A title may have one too, but is narrower."""
    best, header = (0, 0, False), None
    for i, row in enumerate(rows[:_HEADER_ROWS]):
        if hits := len(wanted.intersection(map(fold, row.cells))):
            score = (hits, _filled(row), any(map(has_numbers, rows[i + 1 : i + 2])))
            if score > best:
                best, header = score, i
            if score[2] and hits == len(wanted) and len(row.cells) >= _usual_width(rows):
                break
    return header


def _score(rows: Rows, wanted: frozenset[str]) -> tuple[bool, float]:
    """How much like a table of numbers the rows are, split as they are."""
    width, header = _usual_width(rows), _named_header(rows, wanted)
    named = header is not None and (len(rows[header].cells) > 1 or width == 1)
    even = [row for row in rows if len(row.cells) == width]
    numeric = sum(sum(map(is_number, row.cells[:_SCORED_CELLS])) for row in even)
    # The header's width counts too, for a file that has no rows or no numbers.
    return named, (numeric / min(width, _SCORED_CELLS) + 0.01 * len(even) * (width > 1)) / len(rows)


def _uncommented(names: list[str], width: int, sep: str) -> list[str]:
    """Names without a mark before them, such as # or "Data:". Between commas, # may be a name."""
    spare = len(names) > width or (sep == " " and names[0] == "#")
    return names[1:] if spare and re.fullmatch("#+|.*:", names[0]) else names


def _sample(head: str, line: int, sep: str, keys: Sequence[Key] | None) -> Rows:
    """The first rows, with the last comments if they may name the columns or give their units."""
    body = _COMMENTS.sub("", head, count=1) or head
    comments = head[: len(head) - len(body)].split("\n")
    start = line + len(comments) - 1
    body = without_comments(body.encode(), sep).decode()
    rows = list(itertools.islice(records(body, sep, start), _SAMPLE_ROWS))
    last = [row for k, comment in enumerate(comments, line) for row in records(comment, sep, k)]
    if keys is None or not rows:
        return rows
    width, filled, numeric = _usual_width(rows), max(map(_filled, rows)), has_numbers(rows[0])
    for row in reversed(last[-2:]):
        names = _uncommented([row.cells[0].lstrip("# ") or "#", *row.cells[1:]], width, sep)
        if len(names) != width and sum(map(bool, names)) != filled:
            break
        over_units = any(cell.startswith(("(", "[")) for cell in rows[0].cells)
        unasked = (over_units or (row is last[-1] and numeric)) and not has_numbers(row)
        if unasked or {*map(fold, names)} & {fold(key) for key in keys if isinstance(key, str)}:
            rows.insert(0, row._replace(next_line=start, cells=names))
    return rows


def _is_tabbed(rows: Rows, wanted: frozenset[str]) -> bool:
    """Whether the tabs that split these rows are more than padding, as spaces would be."""
    top = _named_header(rows, wanted)
    first, *body = rows[_table_top(rows) if top is None else top :]
    table = [first, *(row for row in body if _filled(row) > 1)]
    spaced = [cell.split() for row in table for cell in row.cells if " " in cell]
    if has_numbers(first) and any(sum(map(is_number, words)) > 1 for words in spaced):
        return False
    return _filled(first) > 1 < len(table) and (bool(spaced) or len(set(map(_filled, table))) > 1)


def _split(
    file: TextFile, options: ReadOptions, keys: Sequence[Key], wanted: frozenset[str]
) -> tuple[str, Rows]:
    sep, line = options.sep, (options.skip_rows or 0) + 1
    head = file.head(line, _HEAD_CHARS, _LEAST_LINES)
    if hint := re.match(r'"?sep=([ -~\t])"?[,;\t]*\n', head, re.IGNORECASE):
        sep, head, line = sep or hint[1], head[hint.end() :], line + 1
    names = None if options.header is False else keys
    # A semicolon that is absent still competes, for a lone column with decimal commas.
    seps = sep or [char for char in _SEPARATORS if char in ",;" or char in head]
    if not (tables := {char: rows for char in seps if (rows := _sample(head, line, char, names))}):
        raise InputError(f"{file.path} has no rows.")
    if "\t" in tables and _is_tabbed(tables["\t"], wanted):
        tables.pop(" ", None)
    best = max(tables, key=lambda char: _score(tables[char][: _HEADER_ROWS + 20], wanted))
    return best, tables[best]


def _kind(rows: Rows, j: int, missing: frozenset[str]) -> Kind:
    return kind_of([row.cells[j] for row in rows if j < len(row.cells) and row.cells[j]], missing)


def _over_numbers(rows: Rows, missing: frozenset[str]) -> tuple[list[str], int]:
    """The first row's words that stand over numeric columns, and its count of numbers there."""
    first, *below = rows[:_LEAST_LINES]
    over = [cell for j, cell in enumerate(first.cells) if _kind(below, j, missing) == Kind()]
    present = [cell for cell in over if cell.lower() not in missing]
    return [cell for cell in present if not is_number(cell)], sum(map(is_number, present))


def _table_top(rows: Rows) -> int:
    """The first row that is no title: it is about as wide as the table, or starts with a number."""
    width = _usual_width(rows)
    full = max(_filled(row) for row in rows if len(row.cells) == width)
    for i, row in enumerate(rows):
        if is_number(row.cells[0]) or (len(row.cells) == width and has_numbers(row)):
            return i
        if _filled(row) >= max(full - 1, min(full, 2)):
            # Of several rows of words, the header is the last that names every column.
            below = rows[i + 1 : i + 2]
            if not any(not has_numbers(b) and _filled(b) > _filled(row) for b in below):
                return i
    return 0


def _is_header(path: str, rows: Rows, keys: Sequence[Key], missing: frozenset[str]) -> bool:
    """Judge a first row that has none of the wanted names, unless those are numbers."""
    first = rows[0]
    words, numbers = _over_numbers(rows, missing)
    words = [word for word in words if word.strip(_SIGNS)]
    if not numbers:
        return bool(words) or not any(map(is_number, first.cells))
    typed = [key for key in keys if key in first.cells]
    if any(position_in(key, len(first.cells)) is None for key in typed):
        return True
    labels = [cell for cell in first.cells if cell]
    counting = len(labels) > 1 and labels == [str(j) for j in range(len(labels))]
    if words or counting or typed:
        doubt = f"could be a header or data: {quoted(' '.join(first.cells))}. "
        ask = advice("Pass {header} if it is the header, or {header} if it is data.", True, False)
        raise InputError(f"{path}, line {first.line} {doubt}", ask)
    return False


def _is_units_row(rows: Rows, missing: frozenset[str]) -> bool:
    if any(map(is_number, rows[0].cells)):
        return False
    words, _ = _over_numbers(rows, missing)
    if all(has_number(word) and word[0] not in "([" for word in words):
        return False  # Cells such as <5 are data.
    # A lone word is more likely to be a bad cell, and signs beside a label to be missing values.
    gaps = not "".join(words).strip(_SIGNS) and "".join(rows[0].cells).strip(_SIGNS)
    return (len(words) > 1 and not gaps) or any(word[0] in "([" for word in words)


def _names(header: TextRow, rows: Rows, sep: str) -> list[str]:
    """Make the header as wide as the rows, where the cells that differ carry no data."""
    width = _usual_width(rows or [header])
    names = _uncommented([name.replace("\n", " ") for name in header.cells], width, sep) or [""]
    if not any(names[width:]):
        names = names[:width]
    if width > len(names) and not any(any(row.cells[len(names) :]) for row in rows):
        return names + [""] * (width - len(names))
    # R writes no name over the row labels. With bare commas, a decimal comma is as likely.
    even = all(len(row.cells) == len(names) + 1 for row in rows if has_numbers(row))
    labels = {row.cells[0] for row in rows if not re.fullmatch(r"-?[0-9]*[.,][0-9]+", row.cells[0])}
    labelled = even and width > len(names) and len(labels) == len(rows)
    if labelled and header.cells[0] != "#" and (sep != "," or rows[0].source.startswith('"')):
        return ["", *names]
    return names


def find_layout(
    file: TextFile, options: ReadOptions, keys: Sequence[Key], missing: frozenset[str]
) -> Layout:
    """`keys` are columns that the file should have. Their names tell which row is the header."""
    wanted = frozenset(fold(key) for key in keys if isinstance(key, str) and not is_number(key))
    sep, rows = _split(file, options, keys, wanted)
    candidates = rows if options.skip_rows is None else rows[:1]
    top = None if options.header is False else _named_header(candidates, wanted)
    has_header = top is not None or bool(options.header)
    if top is None:
        top = _table_top(candidates)
        if options.header is None:
            has_header = _is_header(file.path, rows[top:], keys, missing)
    first, notes, doubtful = rows[top], [], 0
    if any(sum(map(is_number, row.cells)) > (_filled(row) < _filled(first)) for row in rows[:top]):
        notes.append(f"Skipped what stands above line {first.line} of {file.path}, as a title.")
    if has_header:
        rows, first_line = rows[top + 1 :], first.next_line
        least = len(rows) - _MOST_LABEL_ROWS
        while len(rows) > max(least, 1) and _is_units_row(rows, missing):
            first_line = (units := rows.pop(0)).next_line
            notes.append(f"Skipped line {units.line} of {file.path}, as a row of units or labels.")
            if not any(cell.startswith(("(", "[")) for cell in units.cells):
                doubtful = doubtful or units.line
        names = _names(first, rows, sep)
        if names[1:] == first.cells and not rows[0].source.startswith('"'):
            notes.append(f"Took the first cell of each row of {file.path} as a label with no name.")
    else:
        rows, first_line = rows[top:], first.line
        names = [f"x{j}" for j in range(_usual_width(rows))]
    kinds = [_kind(rows, j, missing) for j in range(len(names))]
    return Layout(sep, names, first if has_header else None, first_line, doubtful, kinds, notes)

"""Cells of text as numbers or labels. The patterns are read by both Python and pyarrow."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.columns.column import open_column
from gramfit.columns.label_values import CURRENCY, WHOLE_WITH_POINT, is_scaled
from gramfit.columns.levels import Codes, recode
from gramfit.columns.libraries import DATES

EMPTY, MARKED = "no values", "numbers with marks"
NULL = "#N/A"  # what any error in a sheet becomes
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?", ".")
_GROUPING = "[ '\u2019\u00a0\u202f\u2009]"
_MINUS = "\u2212\u2013"
# Statistical offices mark a value as a break, an estimate, provisional and so on.
_FLAG = "([0-9:]) ([bcdefnprsuz]{1,3})$"
# Such as 40K, 50.3# and <5, but not 1st.
_MARKED = re.compile(r"[^\w\s]{0,2} ?[0-9][0-9.,]* ?(?!st$|nd$|rd$|th$)[^\d\s]{0,8}")


def _pattern(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{thousands}]|{_GROUPING})[0-9]{{3}})+)"
    size = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    signed = f"[-+{_MINUS}]?(?:{size}(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity|nan))"
    return rf"^(?:{signed}|\({size}\)|{size}-)$"


NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
OTHER_MARK = {".": ",", ",": "."}
_ANY_NUMBER = re.compile("|".join(NUMBER.values()))
_UNIT = re.compile(rf"{CURRENCY}|[%‰]$|°[CF]?$|(?<=\s)[^\W\d][\w/]{{0,7}}$|(?<=\d)[a-z]{{1,3}}$")
_DATE = re.compile(
    r"[0-9]{1,4}([-/. ])(?:[0-9]{1,2}|[A-Za-z]{3,9})\1[0-9]{1,4}(?![0-9])|[0-9]+:[0-9]{2}"
    r"|(?:19|20)[0-9]{2}-(?:0[1-9]|1[0-2])$|[A-Za-z]{3,9}\.? [0-9]{1,2}, [0-9]{4}"
)
# Spaces other than the plain one, and what Unicode's composed form may change.
_ODD_SPACES = r"[\x{a0}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}]"
_UNCOMPOSED = r"[\pM\x{1100}-\x{11ff}\x{1f70}-\x{1fff}\x{2126}-\x{212b}\x{f900}-\x{faff}]"


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return _ANY_NUMBER.match(cell) is not None


def has_number(cell: str) -> bool:
    """Maybe with a unit or a mark beside it."""
    return is_number(cell) or _MARKED.fullmatch(cell) is not None


def quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 40 else cell[:37] + "...")


class Kind(NamedTuple):
    """What a column holds."""

    instead: str | None = None  # of numbers
    unit: str = ""  # written beside every number
    boolean: bool = False


def kind_of(cells: Sequence[str], missing: frozenset[str]) -> Kind:
    """Judge a column by some cells. A few bad ones leave it numeric, so that they are reported."""
    if cells and missing.isdisjoint(map(str.lower, cells)) and all(map(is_number, cells)):
        return Kind()
    if any(map(is_number, cells)):
        cells = [re.sub(_FLAG, r"\1", cell) if " " in cell else cell for cell in cells]
    counts = Counter(cell for cell in cells if cell.lower() not in missing)
    signs = Counter({cell: counts[cell] for cell in counts if not any(map(str.isalnum, cell))})
    # They stand for missing values, unless they are most of what varies, as in +, - and 0.
    if 2 * len(signs) <= max(len(counts), 2):
        counts -= signs
    if not counts:
        return Kind(EMPTY)
    words = [cell for cell in counts if not is_number(cell)]
    n_words, total = sum(counts[word] for word in words), sum(counts.values())
    if 2 * n_words <= total or 2 * len(words) <= len(counts):
        return Kind()
    if 2 * sum(counts[word] for word in words if word.lower() in ("true", "false")) > total:
        return Kind(boolean=True)
    if 2 * sum(counts[cell] for cell in counts if is_scaled(cell) or is_number(cell)) > total:
        return Kind()  # 40K is refused when it is read, and not left out
    units: Counter[str] = Counter()
    for word in words:
        if (unit := _UNIT.search(word)) and is_number(word.replace(unit[0], "", 1).strip()):
            units[unit[0]] += counts[word]
    # Several units are more likely to be labels, as in 1st and 2nd.
    if len(units) == 1 and 2 * sum(units.values()) > total:
        return Kind(unit=next(iter(units)))
    for holds, test in ((DATES, _DATE.match), (MARKED, has_number)):
        if 2 * sum(counts[cell] for cell in counts if test(cell)) > total:
            return Kind(f"{holds}, such as {quoted(next(filter(test, words), words[0]))}")
    return Kind(f"{'mostly ' if n_words < total else ''}text, such as {quoted(words[0])}")


def plain_form(cells: pa.Array) -> pa.Array:
    """Text with one kind of space, in Unicode's composed form."""
    if not pc.string_is_ascii(cells).false_count:
        return cells
    cells = pc.replace_substring_regex(cells, _ODD_SPACES, " ")
    odd = cells.filter(pc.match_substring_regex(cells, _UNCOMPOSED)).unique()
    # Arrow's normalisation does not compose in every version.
    composed = pa.array([unicodedata.normalize("NFC", cell) for cell in odd.to_pylist()], odd.type)
    return pc.coalesce(composed.take(pc.index_in(cells, odd)), cells)


def tidy(cells: pa.Array, missing: frozenset[str], unit: str = "") -> tuple[pa.Array, list[str]]:
    """Take off padding, flags and the unit, and make missing values null. Says what it guessed.

    A cell that lacks the unit comes back as no number.
    """
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(sorted(missing))), None, cells)
    guesses = []
    if not unit and (flagged := pc.match_substring_regex(cells, _FLAG)).true_count:
        flagged = pc.and_not(flagged, pc.match_substring_regex(cells, " (bn|cr)$"))  # these scale
        flags = pc.replace_substring_regex(cells.filter(flagged), ".* ", "").unique()[:5]
        guesses += [f"{flag!r} after a value as a flag" for flag in flags.to_pylist()]
        cells = pc.if_else(flagged, pc.replace_substring_regex(cells, _FLAG, r"\1"), cells)
    signs = pc.match_substring_regex(cells, r"^[^0-9A-Za-z]+$")
    if signs.true_count:  # Unicode's classes take milliseconds to compile, for each column.
        signs = pc.match_substring_regex(cells, r"^[^\pL\pN]+$")
    examples = cells.filter(signs).unique()[:5].to_pylist()
    guesses += [f"{quoted(cell)} as a missing value" for cell in examples]
    cells = pc.if_else(signs, None, cells)
    if unit:
        bare = pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, "", max_replacements=1))
        cells = pc.if_else(pc.match_substring(cells, unit), bare, "")
    return cells, guesses


def read_numbers(cells: pa.Array, kind: Kind, decimal: str) -> pa.Array | int:
    """Convert tidy cells, or return the row of the first that is no number."""
    if kind.boolean:
        place = pc.index_in(pc.utf8_lower(cells), pa.array(["false", "true", "0", "1"]))
        row = pc.index(pc.or_(place.is_valid(), cells.is_null()), False).as_py()
        return row if row >= 0 else pc.bit_wise_and(place, 1)
    if (row := pc.index(pc.match_substring_regex(cells, NUMBER[decimal]), False).as_py()) >= 0:
        return row
    cells = pc.replace_substring_regex(cells, f"[{OTHER_MARK[decimal]}]|{_GROUPING}", "")
    cells = pc.replace_substring_regex(cells, rf"^(?:[{_MINUS}(]([^)]*)\)?|(.*)-)$", r"-\1\2")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def read_labels(tidy: Callable[[pa.Array], pa.Array], cells: pa.ChunkedArray, *_: object) -> Codes:
    """They match as spelt, but 7.0 is 7. `tidy` sees each distinct cell once."""
    codes, levels = open_column(cells).labels()
    buffers = None, *map(pa.py_buffer, levels.data)
    spelt = pa.Array.from_buffers(pa.large_string(), len(levels), buffers)
    pointed = pc.match_substring(spelt, ".0").true_count
    texts = tidy(pc.replace_substring_regex(spelt, WHOLE_WITH_POINT, r"\1") if pointed else spelt)
    with contextlib.suppress(pa.ArrowInvalid):
        texts[:1].cast(pa.int64())  # Arrow would word an error for each cell that is no number
        if (numbers := texts.cast(pa.int64())).cast(texts.type).equals(texts):
            texts = numbers
    if not texts.equals(spelt):
        places, levels = open_column(texts).labels()
        codes = recode(codes, places)
    return Codes(codes, replace(levels, spelt=True))

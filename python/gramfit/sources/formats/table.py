"""What all formats have in common."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from gramfit._cached import cached_property
from gramfit._checks import check_choice, check_count, check_flag
from gramfit._errors import InputError, Message, Name, advice, list_names
from gramfit._types import Array
from gramfit.columns.column import open_column
from gramfit.columns.label_values import are_numerals
from gramfit.columns.views import Numbers
from gramfit.sources.formats.cells import Kind

# A column's name, or its position: from 0, or from the end if negative.
Key = str | int
_SEPARATOR = r'[^"\r\n\0\x80-\U0010ffff]'


def fold(name: str) -> str:
    """A name without what people do not see as a difference: case, padding, composed accents."""
    # numpy.savetxt starts a header with "# ".
    folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return folded.lstrip("# ") or folded


def position_in(key: Key, width: int) -> int | None:
    """The column that `key` means if it is read as a position."""
    if isinstance(key, str) and not re.fullmatch(r"-?[0-9]{1,9}", key):
        return None
    return int(key) % width if -width <= int(key) < width else None


@dataclass(frozen=True)
class ReadOptions:
    """See `gramfit.scan`. What is None is worked out from each file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_footer: int | None = None
    na_values: tuple[str, ...] = ()
    keep_default_na: bool = True
    totals: str | None = None
    sheet: Key | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "ReadOptions":
        """Pick the options from the arguments of `fit_file` or of a command."""
        given = {field.name: arguments[field.name] for field in fields(cls)}
        codes = given.pop("na_values")
        several = isinstance(codes, Iterable) and not isinstance(codes, str)
        return cls(**given, na_values=tuple(map(str, codes if several else [codes])))

    def __post_init__(self) -> None:
        sep = self.sep
        if sep is not None and not (isinstance(sep, str) and re.fullmatch(_SEPARATOR, sep)):
            raise InputError(Name("sep"), f" must be one ASCII character; got {sep!r}.")
        check_choice("decimal", self.decimal or ".", (".", ","))
        check_choice("totals", "skip" if self.totals is None else self.totals, ("skip", "keep"))
        check_flag("keep_default_na", self.keep_default_na)
        if self.header is not None:
            object.__setattr__(self, "header", check_flag("header", self.header))
        check_count("skip_rows", self.skip_rows or 0, least=0)
        check_count("skip_footer", self.skip_footer or 0, least=0)


class Piece(NamedTuple):
    """Some rows of a file."""

    numbers: list[Array]  # a missing value is NaN
    texts: list[pa.Array]  # as they are, less their padding
    locate: Callable[[int], str]  # says where a row of this piece is, for messages
    progress: float  # the share of the file that has been read
    totals: Mapping[int, str] = {}  # the rows that are labelled as totals, and their labels


def _stamp(path: str) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class TableFile:
    """One file, which can be read any number of times. It is open only while it is read."""

    names: Sequence[str]
    kinds: list[Kind]  # as far as the rows seen so far show
    spelt: range  # the columns that hold text with no type, in which 7 may be a number
    has_header = True
    every_row = False  # to predict: totals and rows of empty cells are rows like any other
    read_as = ""  # what was guessed, for when a column is not found

    def __init__(self, path: str, options: ReadOptions) -> None:
        self.path, self._options = path, options
        self.notes: set[str] = set()  # decisions that the user should hear of
        if options.sheet is not None:
            self.notes.add(Message(advice("{sheet} is for workbooks, not "), f"{path}."))
        self.aliases: dict[str, int] = {}  # names that come before those in the file
        self._stamp = _stamp(path)
        self.size = self._stamp[1]
        # Such as -999, which are missing however they are spelt.
        self._codes = [float(v) for v in options.na_values if are_numerals([v.strip().lower()])]

    def _as_numbers(self, column: pa.Array) -> Array:
        values, nulls = cast(Numbers, open_column(column).read())
        if self._codes:
            # A code is rounded as the column's values were.
            dtype = f"f{column.type.byte_width}" if pa.types.is_floating(column.type) else float
            with np.errstate(over="ignore"):
                codes = np.array(self._codes, dtype)
            nulls = np.isin(values, codes) | (False if nulls is None else nulls)
        return Numbers(values, nulls).filled()

    def why_not_numbers(self, columns: Sequence[int]) -> list[str | None]:
        """For each column, what it holds instead of numbers, or None if it holds numbers."""
        return [self.kinds[j].instead for j in columns]

    def _pieces(self, numbers: Sequence[int], texts: Sequence[int]) -> Iterator[Piece]:
        raise NotImplementedError

    def pieces(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Iterator[Piece]:
        """Read some columns as numbers and some as text."""
        self._check_unchanged()
        try:
            yield from self._pieces(numbers, texts)
        except Exception:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def as_labels(self, cells: pa.Array) -> pa.Array:
        """One of a piece's `texts`, with null where a label is missing."""
        raise NotImplementedError

    def _check_unchanged(self) -> None:
        if _stamp(self.path) != self._stamp:
            raise InputError(f"{self.path} changed while it was being read. Wait, or use a copy.")

    @cached_property
    def labels(self) -> list[str]:
        """The names, with x0, x1, ... for those that are blank or repeated."""
        counts = Counter(self.names)
        return [n if n and counts[n] == 1 else f"x{j}" for j, n in enumerate(self.names)]

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            columns.setdefault(fold(name), []).append(j)
        return {fold(label): [j] for j, label in enumerate(self.labels)} | columns

    def matches(self, name: str) -> list[int]:
        """The columns of this name. An exact match comes before a folded one."""
        if name in self.aliases:
            return [self.aliases[name]]
        alike = self._by_name.get(fold(name), [])
        return [j for j in alike if self.names[j] == name] or alike

    def find(self, key: Key, *, by_position: bool = False) -> int:
        """The position of the column that a user means."""
        matches = self.matches(key) if isinstance(key, str) else []
        if len(matches) > 1:
            fault = f"{self.path} has more than one column named {key!r}. Rename them, or choose "
            raise InputError(fault, advice("by position with {features}."), column=key)
        if matches:
            return matches[0]
        if by_position and (position := position_in(key, len(self.names))) is not None:
            return position
        fault = f"{self.path} has no column {key!r}. Its columns are {list_names(self.names, 30)}."
        raise InputError(fault, self.read_as, column=key)

"""The levels of a category, which are learnt a block at a time and merge by value.

A level is known by its name, as a term shows it. So 7, 7.0 and "7" are one level, whichever library
or file holds them, and a saved model needs only text.
"""

import datetime
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from gramfit._errors import InputTypeError
from gramfit._types import Array

# What levels were made from. A file's cells are numbers if they all look like numbers.
KINDS = NUMBERS, BOOLEANS, TEXT, CELLS = "numbers", "booleans", "text", "cells of a file"
_NUMERAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?|inf)")
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "\u200b\ufeff")


def _name_of_time(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    time = value.to_datetime64() if hasattr(value, "to_datetime64") else np.datetime64(value)
    return str(np.datetime_as_string(time, "auto"))


def _name(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.date | np.datetime64):
        return _name_of_time(value)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        timed = isinstance(value, datetime.timedelta)
        return _name(value / (datetime.timedelta(seconds=1) if timed else np.timedelta64(1, "s")))
    if isinstance(value, float | np.floating | Decimal) and np.isfinite(float(value)):
        if value == int(value):
            return str(int(value))
        return format(value, "f").rstrip("0") if isinstance(value, Decimal) else str(value)
    return str(value)


def names_of(values: Array) -> list[str]:
    if values.dtype.kind in "iubU":
        return list(map(str, values.tolist()))
    return [value if type(value) is str else _name(value) for value in values]


def kind_of(values: Array) -> str:
    types = set(map(type, values)) if values.dtype == object else {values.dtype.type}
    if types <= {bool, np.bool_}:
        return BOOLEANS
    return (
        NUMBERS if all(issubclass(t, numbers.Number | datetime.timedelta) for t in types) else TEXT
    )


def lookalikes(names: Iterable[str]) -> list[str]:
    """Two that differ only in case, spacing, a final stop, or the form of a character."""
    seen: dict[str, str] = {}
    for name in names:
        plain = name.replace("\0", "")
        if not plain.isascii():
            plain = unicodedata.normalize("NFKC", plain).translate(_PLAIN)
        plain = " ".join(plain.casefold().split()).removesuffix(".")
        if (twin := seen.setdefault(plain, name)) != name:
            return [twin, name]
    return []


def _sorted(names: Iterable[str], kind: str) -> tuple[str, ...]:
    names = sorted(names)
    if kind in (NUMBERS, CELLS) and all(map(_NUMERAL.fullmatch, names)):
        names.sort(key=Decimal)
    return tuple(names)


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]  # of those that have rows, in order
    kind: str
    order: tuple[str, ...] = ()  # all that a categorical type lists, unless they are sorted

    @classmethod
    def of(cls, used: Collection[str], kind: str, listed: Iterable[str] = ()) -> "Levels":
        """`listed` is empty, or holds all that are `used`."""
        if (order := tuple(dict.fromkeys(listed))) == _sorted(order, kind):
            return cls(tuple(filter(used.__contains__, order)) or _sorted(used, kind), kind)
        return cls(tuple(filter(used.__contains__, order)), kind, order)

    def union(self, other: "Levels", column: str | int) -> "Levels":
        if other == self or not other.names:
            return self
        if not self.names:
            return other
        if self.kind != other.kind:
            raise InputTypeError(
                f"X column {column!r} holds {self.kind} in some rows and {other.kind} in others, "
                "so its levels may not match. Give it one type.",
                column=column,
            )
        first, second = self.order, other.order
        if set(first) < set(second):
            first, second = second, first
        listed = [*first, *second, *self.names, *other.names] if first else []
        return Levels.of({*self.names, *other.names}, self.kind, listed)


@dataclass(frozen=True)
class Category:
    """A column that has a term for each of its levels, or for all but a first `reference`."""

    column: int
    levels: Levels
    reference: bool = False

    @property
    def shown(self) -> tuple[str, ...]:
        """The levels that have a term."""
        return self.levels.names[self.reference :]

    @cached_property
    def places(self) -> dict[str, int]:
        """Each level's place among the terms of this column. The reference has -1."""
        return {name: j for j, name in enumerate(self.levels.names, -self.reference)}

"""The times of rows, and spans of time."""

import datetime
import re
from fractions import Fraction
from typing import Any

import numpy as np

from gramfit._errors import InputError, InputTypeError, Name
from gramfit._types import Array
from gramfit.columns.column import Column
from gramfit.columns.label_values import are_numerals, meaning_of
from gramfit.columns.levels import Codes, Levels

_SECOND = 10**9
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": _SECOND, "min": 60 * _SECOND}
_NANOSECONDS |= {"h": 3600 * _SECOND, "d": 86_400 * _SECOND, "w": 7 * 86_400 * _SECOND}
_PART = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(ns|us|ms|s|min|h|d|D|w|W)\s*")
_QUARTER = re.compile(r"^(\d{4})-?[Qq]([1-4])$")


def is_duration(value: object) -> bool:
    return isinstance(value, str | datetime.timedelta | np.timedelta64)


def tick_of(dtype: np.dtype[Any]) -> Fraction:
    """The unit of dates or durations, in nanoseconds."""
    unit, count = np.datetime_data(dtype)
    unit = "min" if unit == "m" else unit
    if unit.lower() not in _NANOSECONDS:
        raise InputError(f"A time in units of {unit!r} has no fixed length. Count it in days.")
    return Fraction(count * _NANOSECONDS[unit.lower()])


def nanoseconds(name: str, duration: Any) -> Fraction:
    """Of text such as "90d" or "1h30min", or of any library's timedelta."""
    if isinstance(duration, str):
        if _PART.sub("", duration) or not duration:
            raise InputError(
                Name(name),
                f' must be a number of rows, or a duration such as "90d"; got {duration!r}. The '
                f"units are {', '.join(_NANOSECONDS)}. Months and years have no fixed length.",
            )
        parts = _PART.findall(duration)
        length = Fraction(sum(Fraction(n) * _NANOSECONDS[unit.lower()] for n, unit in parts))
    else:
        value = np.timedelta64(getattr(duration, "asm8", duration))  # keeps pandas' nanoseconds
        length = int(value.astype(np.int64)) * tick_of(value.dtype)
    if length <= 0:
        raise InputError(Name(name), f" must be longer than 0; got {duration!r}.")
    return length


def _parsed(levels: Levels) -> Array:
    if levels.values.dtype != object:
        return levels.values
    if are_numerals(levels.names):  # as yearly periods are
        numbers = [float(name) if re.search(r"[.eE]", name) else int(name) for name in levels.names]
        return np.array(numbers)
    # The name of an instant is in UTC, and that of a date is as in ISO 8601.
    names = [key[1] if type(key := meaning_of(name)) is tuple else name for name in levels.names]
    names = [_QUARTER.sub(lambda at: f"{at[1]}-{3 * int(at[2]) - 2:02}", name) for name in names]
    for name in names:
        if not re.fullmatch(r"\d{4}-\d\d(-\d\d([T ][\d:.]+)?)?", name):
            raise InputTypeError(
                Name("time"), f" must hold dates, times or numbers; got {name!r}. Convert it."
            )
    return np.array(names, "datetime64")


def times_of(column: Column) -> Array:
    """Numbers, durations, or dates in UTC. Where one is missing, the value means nothing."""
    view = column.read()
    if isinstance(view, Codes) or view.values.dtype.kind not in "iufMm":
        codes, levels = column.labels()
        times: Array = _parsed(levels)[codes] if len(levels) else np.zeros(len(codes))
    else:
        times = view.values
    if times.dtype.kind == "M" and np.datetime_data(times.dtype)[0] in "YM":
        return times.astype("datetime64[D]")
    return times

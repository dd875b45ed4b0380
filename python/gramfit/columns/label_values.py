"""Single labels as Python holds them: their names, and the rule of which are equal.

`levels.py` applies the same rule to whole arrays.
"""

import contextlib
import datetime
import numbers
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from gramfit._types import Array

CURRENCY = "[$€£¥₹₩₽]"
WHOLE_WITH_POINT = r"^(-?[0-9]+)\.0+$"  # how pandas writes 7 in a column that has gaps
_SCALE = (
    "(?:MM|[千万億亿]|(?i:[kmb]|(?:m|b|tr?)l?n|mio|mill?|m[lr]d|cr|tsd|ths|thous"
    "|(?:lakh|crore|thousand|(?:m|b|tr)illion)s?))"
)
_SCALED = re.compile(rf"{CURRENCY}?[-+]?[0-9][0-9.,]* ?{_SCALE}")
_NUMERAL = re.compile(r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,4})?|inf)")
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+)?)(?:Z|([-+])(\d\d):?(\d\d)?)?")
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "\u200b\ufeff")
_TIMES = datetime.date, np.datetime64
_DURATIONS = datetime.timedelta, np.timedelta64
_SECOND = np.timedelta64(1, "s")


def objects(values: Sequence[object]) -> Array:
    """NumPy's conversion would turn 1 into "1", round large integers and unpack tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


def scalars(values: Array) -> list[Any]:
    """`tolist` would turn some times into integers, and give a float32 more digits."""
    return list(values if values.dtype.kind in "Mmf" else values.tolist())


def in_numpy(time: Any) -> Any:
    """A date, a time in UTC, or a duration."""
    if getattr(time, "tzinfo", None):
        time = time.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    if hasattr(time, "to_numpy"):  # of pandas, which may have nanoseconds
        return time.to_numpy()
    return np.datetime64(time) if isinstance(time, _TIMES) else np.timedelta64(time)


def with_zone(times: Array, zone: str) -> Array:
    """Python's times in a zone such as "Asia/Tokyo" or "+09:00". They stay in UTC if that fails."""
    micro = times.astype("datetime64[us]")
    with contextlib.suppress(ArithmeticError, AttributeError, LookupError, OSError, ValueError):
        offset = zone[0] in "+-"
        place = datetime.datetime.strptime(zone, "%z").tzinfo if offset else ZoneInfo(zone)
        if (micro == times).all():
            utc = (time.replace(tzinfo=datetime.timezone.utc) for time in micro.tolist())
            return objects([time.astimezone(place) for time in utc])
    return times


def name_of(label: Any) -> str:
    """As a term shows it. Equal numbers have one name, and so have equal times."""
    if type(label) is str:
        return label
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, _TIMES):
        return str(np.datetime_as_string(in_numpy(label), "auto"))
    if isinstance(label, _DURATIONS):
        return name_of(in_numpy(label) / _SECOND)
    if isinstance(label, float | np.floating | Decimal) and np.isfinite(float(label)):
        if label == int(label):
            return str(int(label))
        return format(label, "f").rstrip("0") if isinstance(label, Decimal) else str(label)
    return str(label)


def key_of(label: Any) -> Any:
    """Labels are equal if their keys are. A fraction is the shortest decimal that gives it."""
    if isinstance(label, bytes):
        return name_of(label)
    if isinstance(label, _TIMES):
        return np.datetime64, name_of(label)
    if isinstance(label, _DURATIONS):
        seconds, rest = divmod(in_numpy(label), _SECOND)
        return np.timedelta64, int(seconds), float(rest / _SECOND)
    if isinstance(label, float | np.floating):
        return Decimal(name_of(label))
    return label.item() if isinstance(label, np.generic) else label


def meaning_of(text: str) -> Any:
    """The key of the number, time or boolean that some text spells, or else the text."""
    if _NUMERAL.fullmatch(text):
        return Decimal(text)
    if match := _ISO_TIME.fullmatch(text):
        clock, sign, hours, minutes = match.groups("0")
        ahead = np.timedelta64((60 * int(hours) + int(minutes)) * (-1 if sign == "-" else 1), "m")
        with contextlib.suppress(ValueError):
            return np.datetime64, name_of(np.datetime64(clock) - ahead)
    return {"true": True, "false": False}.get(text.lower(), text)


def is_naive_time(text: str) -> bool:
    return (match := _ISO_TIME.fullmatch(text)) is not None and match[1] == text


def is_scaled(text: str) -> bool:
    """Whether it is a number with a suffix of scale, such as 40K or 1.5 bn."""
    return _SCALED.fullmatch(text) is not None


def are_numerals(names: Iterable[str]) -> bool:
    return all(map(_NUMERAL.fullmatch, names))


def sort_key(label: Any) -> tuple[str, Any]:
    """For mixed types. Numbers come first, and labels that cannot be compared go by name."""
    if isinstance(label, numbers.Real | Decimal) and not isinstance(label, np.timedelta64):
        return "", key_of(label)
    return type(label).__name__, name_of(label)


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

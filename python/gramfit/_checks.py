"""Checks of small arguments."""

import csv
import math
import numbers
from collections.abc import Sequence

import numpy as np

from gramfit._errors import InputError, Name
from gramfit._types import DataLike, Floats


def split_names(text: str) -> list[str]:
    """Split A,B at its commas. A name that has one goes in double quotes."""
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_number(name: str, value: object, *, positive: bool = False) -> float:
    """Return a finite number that is at least zero, or with `positive` above it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    number = float(value)
    if not math.isfinite(number) or number < 0 or (positive and number == 0):
        bound = "above 0" if positive else "at least 0"
        raise InputError(Name(name), f" must be finite and {bound}; got {value!r}.")
    return number


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if int(value) < least:
        raise InputError(Name(name), f" must be at least {least}; got {value!r}.")
    return int(value)


def check_real(name: str, data: DataLike) -> Floats:
    values = np.asarray(data)
    if values.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers; got dtype {values.dtype}.")
    return values.astype(np.float64)


def check_finite(name: str, data: DataLike) -> Floats:
    if not np.isfinite(values := check_real(name, data)).all():
        raise ValueError(f"{name} has NaN or an infinite value.")
    return values

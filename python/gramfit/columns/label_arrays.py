"""Arrays of labels that are numbers or times: exact casts, and codes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfit._errors import InputTypeError
from gramfit._types import Array, Flags, Ints
from gramfit.backends.settings import current_backend

MOST_CODES = 2**31 - 1


def bits(values: Array) -> Ints:
    """Integers that are equal where the values are. Adding zero gives -0.0 the bits of 0.0."""
    if values.dtype.kind == "f":
        return np.asarray(np.add(values, 0.0, dtype=np.float64)).view(np.int64)
    if values.itemsize == 8 and values.dtype.isnative:
        return values.view(np.int64)
    return values.astype(np.int64)


def cast(values: Array, dtype: np.dtype[Any]) -> tuple[Array, Flags]:
    """The values in that dtype, and which of them it holds exactly."""
    if values.dtype == dtype:
        return values, np.ones(len(values), np.bool_)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        return converted, (converted == values) & (converted.astype(values.dtype) == values)


def float_types(arrays: Sequence[Array]) -> set[np.dtype[Any]]:
    return {array.dtype for array in arrays if array.dtype.kind == "f"}


def _check_widening(array: Array, dtype: np.dtype[Any]) -> None:
    """In a wider type, a float32 0.1 could be 0.1 or 0.10000000149."""
    fractions = array[array != np.round(array)]
    for label in fractions[fractions.astype(str).astype(dtype) != fractions][:1]:
        raise InputTypeError(
            f"Labels such as {label!s} are {array.dtype} in some rows and {dtype} in others, so "
            "they may not match. Give them one type."
        )


def concatenate(arrays: Sequence[Array]) -> Array | None:
    """In one type that holds them all exactly, if there is one."""
    dtype, floats = np.result_type(*{array.dtype for array in arrays}), float_types(arrays)
    for array in arrays:
        if len(floats) > 1 and array.dtype in floats - {dtype}:
            _check_widening(array, dtype)
    converted, exact = zip(*(cast(array, dtype) for array in arrays), strict=True)
    return np.concatenate(converted) if all(map(np.all, exact)) else None


def _code_close_integers(values: Array) -> tuple[Array, Ints] | None:
    """Codes by subtracting the minimum, with no hashing. None if the range exceeds the rows."""
    most = min(len(values), MOST_CODES)
    # The first and last few often show that the range is too wide, with no pass over the rest.
    ends = [*values[:8].tolist(), *values[-8:].tolist()]
    if not ends or max(ends) - min(ends) >= most:
        return None
    if values.itemsize == 8:
        codes, low, high = current_backend().narrow_integers(bits(values))
    else:
        codes, low, high = values.astype(np.int32, copy=False), int(values.min()), int(values.max())
    low = 0 if 0 <= low <= high - low and high < most else low
    if high - low >= most:
        return None
    if low:  # the low 32 bits wrap around to the right difference
        out = None if codes is values else codes
        codes = np.subtract(codes, np.int64(low).astype(np.int32), out=out)
    return codes, np.arange(high - low + 1) + low


def code_array(values: Array) -> tuple[Array, Array]:
    """The codes, and the levels in the type of the values."""
    kind = values.dtype.kind
    close = _code_close_integers(values) if kind in "biu" else None
    codes, distinct = close or current_backend().code_integers(bits(values))
    levels = distinct.view(np.float64) if kind == "f" else distinct
    return codes, levels.astype(values.dtype.newbyteorder("="))


def code_keys(keys: Array) -> tuple[Array, Ints]:
    """Codes and distinct values of integers in which -1 means missing."""
    codes, distinct = current_backend().code_integers(bits(keys))
    if (kept := distinct >= 0).all():
        return codes, distinct
    return np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32).take(codes), distinct[kept]


def pair_keys(first: Array, second: Array, count: int, dtype: type = np.int64) -> Array:
    """first * count + second, or -1 where either code is -1."""
    keys: Array = np.multiply(first, count, dtype=dtype)
    keys += second
    if min(first.min(initial=0), second.min(initial=0)) < 0:
        keys[(first < 0) | (second < 0)] = -1
    return keys

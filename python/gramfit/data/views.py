"""The three forms that some rows of any column are read as."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gramfit._errors import list_names
from gramfit._types import Array, Flags
from gramfit.backends.settings import current_backend
from gramfit.data.precision import widened

IN_PLACE = frozenset(map(np.dtype, "df?" + np.typecodes["AllInteger"]))


class Numbers(NamedTuple):
    """In their own dtype, and where the user holds them if NumPy can see them there."""

    values: Array
    nulls: Flags | None = None  # NaN is missing too

    def filled(self) -> Array:
        """In a dtype that the back ends read, with NaN where a value is missing."""
        values = self.values if self.nulls is None else np.where(self.nulls, np.nan, self.values)
        return values if values.dtype in IN_PLACE else widened(values)


class Codes(NamedTuple):
    """Row i holds levels[codes[i]], or nothing if its code is -1. A level may have no rows.

    The levels of a categorical type are in that type's order.
    """

    codes: Array
    levels: Array


class Other(NamedTuple):
    """Dates and objects. Times that have a `zone` are in UTC."""

    values: Array
    nulls: Flags | None = None  # NaT is missing too
    zone: str | None = None


View: TypeAlias = Numbers | Codes | Other


def objects(values: Sequence[object]) -> Array:
    """NumPy's own conversion would turn 1 into "1", round large integers and unpack tuples."""
    return np.fromiter(values, dtype=object, count=len(values))


def gaps_of(view: View) -> Flags:
    if isinstance(view, Codes):
        return np.asarray(view.codes < 0)
    if view.nulls is None:
        return np.asarray(view.values != view.values)
    gaps = view.nulls.copy()
    gaps[~view.nulls] = gaps_of(Other(view.values[~view.nulls]))
    return gaps


def _range_of(values: Array) -> int:
    return int(values.max()) - int(values.min())


def _code_values(values: Array) -> Codes:
    kind = values.dtype.kind
    if kind == "O":
        places: dict[object, int] = {}
        found = [places.setdefault(label, len(places)) for label in values.tolist()]
        return Codes(np.array(found, dtype=np.int64), objects(list(places)))
    # The first and last few often show that the range is too wide, with no pass over the rest.
    if kind in "iu" and len(values) and _range_of(np.r_[values[:8], values[-8:]]) < len(values):
        low, high = int(values.min()), int(values.max())
        # Integers that lie close together are their own codes, with no copy if they start near 0.
        low = 0 if 0 <= low <= high - low else low
        if high - low < len(values):
            codes = values.astype(np.int64, copy=False)
            levels = np.arange(high - low + 1).astype(values.dtype) + values.dtype.type(low)
            return Codes(codes - levels[:1].astype(np.int64) if low else codes, levels)
    if kind in "iufMm" and values.itemsize <= 8:
        levels, codes = current_backend().unique(values)
    else:
        levels, codes = np.unique(values, return_inverse=True)
    return Codes(codes, levels)


def as_codes(view: View) -> Codes:
    """Equal values get one code. None of them passes through float64."""
    if isinstance(view, Codes):
        return view
    whole = view.nulls is None and view.values.dtype.kind in "iu"
    if whole or not (gaps := gaps_of(view)).any():
        return _code_values(view.values)
    codes = np.full(len(gaps), -1)
    codes[~gaps], levels = _code_values(view.values[~gaps])
    return Codes(codes, levels)


def compact(labels: Codes) -> Codes:
    """With no more levels than rows. A row with no label may get any code."""
    if len(labels.levels) <= len(labels.codes):
        return labels
    found, codes = current_backend().unique(np.maximum(labels.codes, 0))
    return Codes(codes, labels.levels[found])


def _refuse_twins(parts: Sequence[Array]) -> None:
    """A reader of CSV chunks gives 7 in one and "7" in the next. They may or may not be one."""
    kinds = [set(map(type, part)) for part in parts]
    texts = [part for part, own in zip(parts, kinds, strict=True) if own == {str}]
    others = [part for part, own in zip(parts, kinds, strict=True) if texts and str not in own]
    spelt = {str(level).removesuffix(".0") for part in others for level in part}
    if twins := [level for part in texts if spelt for level in part if level in spelt]:
        raise TypeError(
            f"The labels {list_names(twins)} are text in some rows and numbers in others. "
            "Give them one type."
        )


def unite(parts: Sequence[Array]) -> Codes:
    """Merge the levels of several blocks by value. The codes are of all the parts, end to end."""
    parts = [part for part in parts if len(part)] or parts
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1 and kinds & set("Mm"):
        raise TypeError("Labels are dates in some rows but not in others. Give them one type.")
    if len(kinds) > 1 or kinds == {"O"}:
        parts = [part.astype(object) for part in parts]
        _refuse_twins(parts)
    return _code_values(np.concatenate(parts))

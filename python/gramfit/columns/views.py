"""The forms that some rows of any column are read as."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from gramfit._types import Array, DataLike, Flags
from gramfit.columns.label_arrays import code_keys
from gramfit.columns.levels import Codes, encode, recode
from gramfit.columns.precision import widened

IN_PLACE = frozenset(map(np.dtype, "df?" + np.typecodes["AllInteger"]))


class Numbers(NamedTuple):
    """In the dtype that they came in, and where the user holds them if NumPy can see them there."""

    values: Array
    nulls: Flags | None = None  # NaN is missing too

    def filled(self) -> Array:
        """In a dtype that the back ends read, with NaN where a value is missing."""
        values = self.values if self.nulls is None else np.where(self.nulls, np.nan, self.values)
        return values if values.dtype in IN_PLACE else widened(values)


class Dictionary(NamedTuple):
    """A categorical type. Row i holds values[codes[i]], or nothing if its code is -1."""

    codes: Array
    values: DataLike
    ordered: bool


class Other(NamedTuple):
    """Dates and objects. Times that have a `zone` are in UTC."""

    values: Array
    nulls: Flags | None = None  # NaT is missing too
    zone: str | None = None


View: TypeAlias = Numbers | Codes | Other


def gaps_of(view: View) -> Flags:
    if isinstance(view, Codes):
        return np.asarray(view.codes < 0)
    if view.nulls is None:
        return np.asarray(view.values != view.values)
    gaps = view.nulls.copy()
    gaps[~view.nulls] = gaps_of(Other(view.values[~view.nulls]))
    return gaps


def as_codes(view: View) -> Codes:
    """Equal values get one code. None of them passes through float64."""
    if isinstance(view, Codes):
        return view
    whole = view.nulls is None and view.values.dtype.kind in "biuSU"
    if whole or not (gaps := gaps_of(view)).any():
        codes, levels = encode(view.values)
    else:
        codes = np.full(len(gaps), -1, np.int32)
        codes[~gaps], levels = encode(view.values[~gaps])
    zone = view.zone if isinstance(view, Other) else None
    return Codes(codes, replace(levels, zone=zone) if zone else levels)


def declare(codes: Array, dictionary: Codes, *, ordered: bool) -> Codes:
    """Rows of a categorical type, whose dictionary may hold a null, or a value twice."""
    places, distinct = code_keys(dictionary.codes)
    levels = dictionary.levels
    if not np.array_equal(distinct, np.arange(len(levels))):
        levels = levels[distinct]
    codes = codes if len(distinct) == len(places) else recode(codes, places)
    return Codes(codes, replace(levels, declared=levels, ordered=ordered))

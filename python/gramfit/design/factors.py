"""The values of a formula's factors: numbers, or categories as codes. Each covers all the rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues

from gramfit._errors import InputTypeError
from gramfit._types import Array, Flags
from gramfit.columns.column import Column
from gramfit.columns.levels import Codes, Levels
from gramfit.columns.libraries import NUMBERS, as_series
from gramfit.design.formulaic_internals import has_encoder, is_categorical, metadata_of, unwrapped


class Factors(NamedTuple):
    """A value is `Categories`, a `Column` of numbers as the user holds it, or what code gave."""

    values: dict[str, Any]
    rows: Flags  # those that are present, and not known to lack a value
    gaps: dict[str, Flags]  # the rows that a factor is missing in, where its values do not show it


def listed(levels: Levels) -> list[Any]:
    """As Python objects. A float32 stays one, since it stands for the shorter decimal."""
    if levels.family in ("dates", "durations"):
        return list(as_series(replace(levels, declared=None), "pandas"))
    values = levels.values
    return list(values if values.dtype == np.float32 else values.tolist())


class Categories(NamedTuple):
    labels: Codes
    metadata: Any = None  # formulaic's, if it has a coding of its own

    @classmethod
    def of_result(cls, data: Any, gaps: Flags) -> "Categories":
        series, metadata = pd.Series(unwrapped(data)), metadata_of(data)
        if isinstance(series.dtype, pd.CategoricalDtype):
            codes, levels = series.cat.codes, Levels.of(list(series.cat.categories))
            levels = replace(levels, declared=levels)
        else:
            codes, uniques = series.factorize()
            levels = Levels.of(list(uniques))
        metadata = metadata if has_encoder(metadata) else None
        return cls(Codes(np.where(gaps, -1, codes), levels), metadata)


class Matched(NamedTuple):
    """Categories among the levels of a fit."""

    codes: Array
    places: Array  # of each code among the levels, or -1
    levels: list[Any]
    metadata: Any
    stated: list[int] | None = None  # the places of the references, if the formula names them
    all_levels: bool = False  # even a reference has a column, since it may not remain one


def cells_of(factors: Sequence[Matched]) -> Array:
    """A number for each row's combination of levels."""
    cells = factors[0].places[factors[0].codes]
    for factor in factors[1:]:
        cells = cells * len(factor.levels) + factor.places[factor.codes]
    return cells


def holds_categories(data: Any) -> bool:
    """Whether the result of some code is to be coded as a category."""
    if (declared := is_categorical(metadata_of(data))) is not None:
        return declared
    return not isinstance(data, dict) and data.ndim == 1 and data.dtype.kind in "OSU"


def is_flag(data: Any) -> bool:
    if isinstance(data, Column):
        return data[:1].read().values.dtype.kind == "b"  # type: ignore[union-attr]
    return getattr(getattr(data, "dtype", None), "kind", "") == "b"


def is_narrow(column: Column) -> bool:
    """Whether it holds floats that are coarser than float64."""
    if column.holds != NUMBERS:
        return False
    values = column.data if type(column.data) is np.ndarray else column[:1].numbers()
    return bool(values.dtype.kind == "f" and values.dtype.itemsize < 8)


def as_numbers(name: str, data: Any) -> Any:
    if isinstance(data, Column | FactorValues | dict | pd.DataFrame):
        return data
    if data.dtype.kind not in "mMc" and pd.api.types.infer_dtype(data) != "string":
        try:
            return np.asarray(data, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            pass
    raise InputTypeError(f"{name} must give real numbers, but gives {data.dtype}.")

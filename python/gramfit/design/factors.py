"""The values of a formula's factors: numbers, or categories as codes. Each covers all the rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gramfit._errors import InputTypeError
from gramfit._types import Array, Flags
from gramfit.columns.column import Column
from gramfit.columns.levels import Codes, Levels
from gramfit.columns.libraries import as_series
from gramfit.design import formulaic_internals as internals


def array_of(values: Array | Column) -> Array:
    return values.numbers() if isinstance(values, Column) else values


def _filled(values: Array | Column, rows: Flags, value: float) -> Array:
    """A copy, in the same dtype if that can hold NaN, since it may tell of the precision."""
    array = array_of(values)
    array = array.astype(array.dtype if array.dtype.kind == "f" else np.float64)
    array[rows] = value
    return array


class Numbers(NamedTuple):
    """A missing value is NaN. A column of the table stays unread."""

    columns: dict[str, Array | Column]
    spare: str | None = None  # if they span the intercept, the column to leave out beside it
    were_flags: bool = False  # code gave booleans

    @classmethod
    def of_result(cls, name: str, data: Any) -> "Numbers":
        if internals.metadata_of(data) or np.ndim(data) != 1:
            columns, spare = internals.named_columns(name, data)
        else:
            columns, spare = {name: data}, None
        for key, column in columns.items():
            try:
                dtype = (column if hasattr(column, "dtype") else np.asarray(column)).dtype
                if dtype.kind in "mMc" or pd.api.types.infer_dtype(column) == "string":
                    raise TypeError
                columns[key] = np.asarray(column, dtype=np.float64)
            except (TypeError, ValueError, OverflowError):
                raise InputTypeError(f"{name} must give real numbers, but gives {dtype}.") from None
        return cls(columns, spare, hasattr(data, "dtype") and data.dtype.kind == "b")

    @property
    def is_flag(self) -> bool:
        if isinstance(column := next(iter(self.columns.values()), None), Column):
            return column[:1].read().values.dtype.kind == "b"  # type: ignore[union-attr]
        return self.were_flags

    def filled(self, rows: Flags, value: float) -> "Numbers":
        if not rows.any():
            return self
        return self._replace(columns={k: _filled(v, rows, value) for k, v in self.columns.items()})

    def missing_at(self, gaps: Flags) -> "Numbers":
        return self.filled(gaps, np.nan)


class Categories(NamedTuple):
    labels: Codes
    metadata: Any = None  # formulaic's, if it is to code them
    # Once they are matched: the levels of the fit, and the place of each code among them, or -1.
    levels: Sequence[Any] = ()
    places: Any = None

    @classmethod
    def of_result(cls, data: Any) -> "Categories":
        series, metadata = pd.Series(internals.unwrapped(data)), internals.metadata_of(data)
        if isinstance(series.dtype, pd.CategoricalDtype):
            codes, levels = series.cat.codes, Levels.of(list(series.cat.categories))
            levels = replace(levels, declared=levels)
        else:
            codes, uniques = series.factorize()
            levels = Levels.of(list(uniques))
        metadata = metadata if internals.has_encoder(metadata) else None
        return cls(Codes(np.asarray(codes), levels), metadata)

    def missing_at(self, gaps: Flags) -> "Categories":
        return self._replace(
            labels=Codes(np.where(gaps, -1, self.labels.codes), self.labels.levels)
        )


class Factors(NamedTuple):
    values: dict[str, Numbers | Categories]  # by text. There are none if there are no `rows`
    rows: Flags  # those that are present, and not known to lack a value

    @property
    def categories(self) -> dict[str, Categories]:
        return {name: data for name, data in self.values.items() if isinstance(data, Categories)}

    @property
    def numbers(self) -> dict[str, Numbers]:
        return {name: data for name, data in self.values.items() if isinstance(data, Numbers)}


def listed(levels: Levels) -> list[Any]:
    """As Python objects. A float32 stays one, since it stands for the shorter decimal."""
    if levels.family in ("dates", "durations"):
        return list(as_series(replace(levels, declared=None), "pandas"))
    values = levels.values
    return list(values if values.dtype == np.float32 else values.tolist())


def holds_categories(data: Any) -> bool:
    """Whether the result of some code is to be coded as a category."""
    if (declared := internals.is_categorical(internals.metadata_of(data))) is not None:
        return declared
    return not isinstance(data, dict) and data.ndim == 1 and data.dtype.kind in "OSU"

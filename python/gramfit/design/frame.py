"""A user's frame as formulas see it: pandas columns, made from the converter's views."""

from collections.abc import Mapping, Sequence
from os import PathLike

import numpy as np
import pandas as pd

from gramfit._types import DataLike, Flags
from gramfit.columns.column import Column, open_column, open_frame, require_columns
from gramfit.columns.label_sets import crossed
from gramfit.columns.levels import Codes
from gramfit.columns.libraries import CATEGORIES
from gramfit.columns.views import Numbers, gaps_of
from gramfit.sources.memory import NO_TARGETS, MemorySource, check_indexes
from gramfit.sources.roles import Roles
from gramfit.sources.table import Chunk


def as_series(column: Column, *, number: bool) -> pd.Series:
    """A `number` is float64, which neither wraps nor rounds. Integers hold any value at a gap."""
    view = column.read()
    dtype = getattr(column.data, "dtype", getattr(column.data, "type", None))
    if isinstance(view, Codes):
        kind = pd.CategoricalDtype(view.levels.values, view.levels.ordered)
        series = pd.Series(pd.Categorical.from_codes(view.codes, dtype=kind))
        return series if column.holds == CATEGORIES else series.astype(object)
    values = view.values
    if values.dtype == object and (gaps := gaps_of(view)).any():
        values = np.where(gaps, np.nan if gaps.all() else values[[gaps.argmin()]], values)
    series = pd.Series(values, copy=False).infer_objects()
    if isinstance(view, Numbers):
        exact = series.dtype == bool or (series.dtype != object and not number)
        return series if exact else series.astype(np.float64)
    if view.zone:
        return series.dt.tz_localize("UTC").dt.tz_convert(getattr(dtype, "tz", view.zone))
    return series


def long_integers(column: Column, series: pd.Series) -> pd.Series | None:
    """The exact values of a column, if as a `series` of float64 they may have been rounded."""
    if series.dtype != np.float64 or not series.abs().max() >= 2**53:
        return None
    codes, levels = column.labels()
    return pd.Series(levels.values[codes]).infer_objects() if len(levels) else None


class Frame:
    """A column is opened only if it is asked for."""

    def __init__(self, frame: DataLike, opened: Mapping[str, DataLike] | None = None) -> None:
        """`opened` are its columns, if they have been taken out already."""
        if isinstance(frame, Mapping) and any(
            isinstance(value, pd.Series | Mapping) or np.isscalar(value) for value in frame.values()
        ):
            frame, opened = pd.DataFrame(frame), None  # aligns the indexes, repeats the scalars
        if (named := open_frame(opened or frame, "The frame")) is None or named.flat:
            advice = " For files, pass gramfit.scan(path)." * isinstance(frame, str | PathLike)
            raise TypeError(
                "A formula needs a pandas, polars or Arrow frame, or a dict of columns; got "
                f"{type(frame).__name__}.{advice}"
            )
        self.columns = named.columns
        self._indexed = frame if isinstance(frame, pd.DataFrame) else None
        self._opened: dict[str, Column] = {}
        lengths = set(map(len, self.columns.values())) or {len(frame)}
        if len(lengths) > 1:
            raise ValueError(f"The frame's columns have different lengths: {sorted(lengths)}.")
        self.n_rows = lengths.pop()

    @classmethod
    def of(cls, chunk: Chunk) -> "Frame":
        return cls(chunk.table, chunk.columns)

    def __getitem__(self, name: str) -> Column:
        if name not in self._opened:
            require_columns("The frame", self.columns, [name])
            self._opened[name] = open_column(self.columns[name], f"Column {name!r}")
        return self._opened[name]

    def add(self, name: str, values: DataLike) -> None:
        self.check_indexes({name: values})
        if values.ndim != 1:
            raise ValueError(f"{name} is a table, not a column. Use columns of the frame instead.")
        self.columns[name] = values

    def crossed(self, names: Sequence[str]) -> DataLike:
        return crossed([self[name] for name in names])

    def values(self, roles: Roles, chunk: Chunk) -> dict[str, DataLike]:
        """What each role has for these rows. A column that is a factor too is encoded only once."""
        self.check_indexes(chunk.beside)
        return roles.values(Chunk({name: self[name] for name in roles.columns()}, chunk.beside))

    def check_indexes(self, given: Mapping[str, DataLike]) -> None:
        """Of the values that come beside the frame, by role."""
        if self._indexed is not None and given:
            check_indexes({"the frame": self._indexed, **given})

    def present(self, given: Mapping[str, DataLike], *, labelled: bool) -> Flags:
        """The rows that have a weight above 0, and if `labelled` all their labels too."""
        present = np.ones(self.n_rows, dtype=np.bool_)
        roles = {k: v for k, v in given.items() if k == "weights" or (labelled and k != "y")}
        if not roles:
            return present
        block = MemorySource(present, NO_TARGETS, **roles).block(slice(0, self.n_rows))
        if block.weights is not None:
            present &= block.weights > 0
        for labels in block.labels:
            present &= ~labels.gaps()
        return present

"""What code in a formula gives for each row: a series, an array, or a dict or frame of them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues

from gramfit._types import Array, Flags
from gramfit.design.formulaic_internals import metadata_of, unwrapped

ARRAYS = np.ndarray | pd.Series | pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
# Code that is run on other rows may add in another order. This is a share of the spread.
_ROUNDING = 1e-7


class Values(NamedTuple):
    """A gap may hold any value, so that integers and booleans keep their type."""

    data: Any
    gaps: Flags

    def part(self, rows: slice) -> "Values":
        return Values(take(self.data, rows), self.gaps[rows])

    def masked(self) -> Any:
        """With the gaps missing in the data itself."""
        if not self.gaps.any():
            return self.data
        table = as_frame(self.data)
        table = table.astype(dict.fromkeys(table.select_dtypes(bool), "boolean"))
        table = table.mask(pd.Series(self.gaps), axis=0)
        return table.iloc[:, 0] if np.ndim(self.data) == 1 else table


def has_rows(data: Any, n_rows: int) -> bool:
    if isinstance(data, dict):
        return bool(data) and all(has_rows(part, n_rows) for part in data.values())
    if isinstance(data, list):
        return len(data) == n_rows
    return isinstance(data, ARRAYS) and data.shape[:1] == (n_rows,) and data.ndim < 3


def as_frame(data: Any) -> pd.DataFrame:
    return pd.DataFrame(unwrapped(data), copy=False)


def find_gaps(data: Any) -> Flags:
    gaps = np.asarray(pd.isna(as_frame(data) if isinstance(data, dict) else unwrapped(data)))
    return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=1))


def take(data: Any, rows: Array | slice, *, renumber: bool = True) -> Any:
    if isinstance(data, FactorValues):
        return FactorValues(take(unwrapped(data), rows), metadata=metadata_of(data))
    if isinstance(data, dict):
        return {name: take(part, rows) for name, part in data.items()}
    if isinstance(data, np.ndarray):
        return data[rows]
    taken = (data if isinstance(data, pd.DataFrame) else pd.Series(data, copy=False)).iloc[rows]
    return taken.reset_index(drop=True) if renumber else taken


def rows_in(flags: Flags) -> Array | slice:
    """An index that copies nothing if it takes every row."""
    return slice(None) if flags.all() else np.flatnonzero(flags)


def agree(first: Any, second: Any) -> bool:
    """Whether two results are the same, rounding apart, wherever neither is missing."""
    one, other = as_frame(first), as_frame(second)
    if one.shape != other.shape or list(one.columns) != list(other.columns):
        return False
    both = ~find_gaps(one) & ~find_gaps(other)
    a, b = one.to_numpy()[both], other.to_numpy()[both]
    if a.dtype.kind != "f" or b.dtype.kind != "f":
        return bool((a == b).all())
    finite = a[np.isfinite(a)]
    slack = _ROUNDING * finite.std() if finite.size else 0
    return bool(np.allclose(a, b, rtol=1e-13, atol=slack))

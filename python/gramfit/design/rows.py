"""One row to predict, given as scalars or as a pandas Series."""

import sys
from collections.abc import Mapping, Sequence, Sized

import numpy as np

from gramfit._types import DataLike
from gramfit.columns.sparse import is_sparse


def _is_scalar(value: object) -> bool:
    unsized = not isinstance(value, Sized) or getattr(value, "ndim", None) == 0
    return unsized or isinstance(value, str | bytes)


def as_rows(X: DataLike, names: Sequence[str] | None, width: int) -> DataLike:
    """A table of one row, if X is a row of `width` columns with these names. Else X itself."""
    if isinstance(X, np.ndarray) or is_sparse(X):
        return X
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.Series):
        if not names and all(f"x{j}" in X.index for j in range(width)):
            names = [f"x{j}" for j in range(width)]
        # With one feature, a Series is that feature's column unless its index names it.
        labelled = names and X.name not in names and any(name in X.index for name in names)
        if labelled or len(X) == width > 1:
            return X.to_frame().T if names else X.to_numpy()[None]
    if isinstance(X, Mapping) and any(map(_is_scalar, X.values())):
        n_rows = max((len(value) for value in X.values() if not _is_scalar(value)), default=1)
        return {name: [value] * n_rows if _is_scalar(value) else value for name, value in X.items()}
    return [[X]] if width == 1 and isinstance(X, int | float | np.number) else X

"""Type names that every layer shares."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    _T = TypeVar("_T")

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def readonly(cls: type[_T]) -> type[_T]:
        """A private dataclass that only mypy freezes. Freezing it at run time slows small fits."""
else:
    readonly = dataclass(eq=False)
# For a fit of files: each column whose numbers had a unit beside them, and that unit.
Units: TypeAlias = tuple[tuple[str, str], ...] | None


@readonly
class Sparse:
    """A window on a SciPy CSR array, or on a CSC array whose indices are sorted.

    Entries in one place add up. `columns.sparse.open_sparse` makes one from a user's matrix.
    """

    matrix: Any
    rows: range
    columns: range

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        return cls(matrix, range(matrix.shape[0]), range(matrix.shape[1]))


@readonly
class Indicators:
    """Row i has values[i], or 1, in column columns[codes[i]] of `width`, and zeros elsewhere.

    Column -1 is none, as for a reference level. Code -1 is a missing value. That, or a value that
    is not finite and has no column, shows in the first column.
    """

    codes: Array
    columns: Array
    width: int
    values: Array | None = None


Part: TypeAlias = Array | tuple[Array, ...] | Sparse | Indicators


@readonly
class Mixed:
    """One or more parts side by side. As an argument X, it may name its columns."""

    parts: tuple[Part, ...]
    names: tuple[str, ...] | None = None
    # The sparse columns that a pass must shift as dense ones, if that is known without counting.
    full: Ints | None = None


# Numbers where the user holds them: a 2-D array of any strides, a tuple of 1-D columns, or Mixed.
Table: TypeAlias = Array | tuple[Array, ...] | Mixed

# An array, a nested list, or a pandas, polars or Arrow object.
DataLike: TypeAlias = Any

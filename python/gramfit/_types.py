"""Type names that every layer shares."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Flags: TypeAlias = NDArray[np.bool_]

# Numbers where the user holds them: a 2-D array of any strides, or a tuple of 1-D columns.
Table: TypeAlias = Array | tuple[Array, ...]

# An array, a nested list, or a pandas, polars or Arrow object.
DataLike: TypeAlias = Any

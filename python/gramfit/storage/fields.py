"""The fields of a saved file, each checked for its type and shape as it is read."""

from typing import Any

import numpy as np

from gramfit._types import Array
from gramfit.storage.container import FLOAT, INT, DamagedError

_NEVER_NEGATIVE = {"rss", "total_squares"}


def require(holds: object, name: str) -> None:
    if not holds:
        raise DamagedError(f"{name!r} is missing, or does not agree with the rest")


class Fields:
    def __init__(self, header: dict[str, Any], arrays: dict[str, Array]) -> None:
        self.header, self.arrays = header, arrays

    def value(self, name: str, *types: type) -> Any:
        require(name in self.header and type(self.header[name]) in types, name)
        return self.header[name]

    def names(self, name: str, count: int | None = None) -> tuple[str, ...] | None:
        if self.header.get(name) is None:
            return None
        names = self.value(name, list)
        require(all(isinstance(each, str) for each in names), name)
        require(len(names) == len(set(names)) and count in (None, len(names)), name)
        return tuple(names)

    def array(self, name: str, *shape: int, dtype: str = FLOAT) -> Array:
        require(name in self.arrays, name)
        array = self.arrays[name]
        require(array.shape == shape and array.dtype.kind == np.dtype(dtype).kind, name)
        require(dtype != INT or (array >= 0).all(), name)
        require(name not in _NEVER_NEGATIVE or not (array < 0).any(), name)
        return array

    def optional(self, name: str, *shape: int, dtype: str = FLOAT) -> Array | None:
        return self.array(name, *shape, dtype=dtype) if name in self.arrays else None

    def length(self, name: str, axis: int = 0) -> int:
        """Of an axis that no other field fixes."""
        shape = np.shape(self.arrays.get(name, 0))
        return shape[axis] if axis < len(shape) else 0

    def indexes(self, name: str) -> Array:
        return self.array(name, self.length(name), dtype=INT)

    def count(self, name: str) -> int:
        return int(self.array(name, dtype=INT))

    def number(self, name: str, default: float | None = None) -> float:
        return float(self.array(name)) if default is None or name in self.arrays else default

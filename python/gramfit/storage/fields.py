"""How a stored field is declared, written, and checked as it is read."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gramfit._types import Array
from gramfit.storage.container import FLOAT, INT, DamagedError

REQUIRED: Any = object()


class Key(NamedTuple):
    """A key of the header. A list of distinct names is read as a tuple."""

    name: str
    types: tuple[type, ...]
    default: Any = REQUIRED


class Values(NamedTuple):
    """An array, or with no axes a number. Integers are never negative.

    `axes` has a word for each axis. The first array to use a word fixes its length, unless the
    reader already has.
    """

    name: str
    axes: str = ""
    dtype: str = FLOAT
    default: Any = REQUIRED
    signed: bool = True
    convert: Callable[[Array], Any] | None = None


# For each attribute of a class, the field that stores it.
Layout: TypeAlias = Mapping[str, Key | Values]


def require(holds: object, name: str) -> None:
    if not holds:
        raise DamagedError(f"{name!r} is missing, or does not agree with the rest")


class Fields:
    """The header and the arrays of one file."""

    def __init__(self, header: dict[str, Any], arrays: dict[str, Array] | None = None) -> None:
        self.header, self.arrays = header, arrays or {}
        self.lengths: dict[str, int] = {}

    def write(self, field: Key | Values, value: Any) -> None:
        """An array that has its default is left out."""
        if isinstance(field, Key):
            self.header[field.name] = value
        elif isinstance(value, np.ndarray | np.generic) or value != field.default:
            self.arrays[field.name] = np.asarray(value, field.dtype)

    def put(self, layout: Layout, owner: object) -> None:
        for attribute, field in layout.items():
            self.write(field, getattr(owner, attribute))

    def nest(self, key: Key, inner: "Fields") -> None:
        self.header[key.name] = inner.header
        self.arrays |= {f"{key.name}.{name}": array for name, array in inner.arrays.items()}

    def nested(self, key: Key) -> "Fields":
        prefix = f"{key.name}."
        arrays = {n.removeprefix(prefix): a for n, a in self.arrays.items() if n.startswith(prefix)}
        return Fields(self.read(key) | {"version": self.header["version"]}, arrays)

    def has(self, field: Key | Values) -> bool:
        return field.name in (self.header if isinstance(field, Key) else self.arrays)

    def read(self, field: Key | Values) -> Any:
        if not self.has(field):
            require(field.default is not REQUIRED, field.name)
            return field.default
        return self._key(field) if isinstance(field, Key) else self._values(field)

    def take(self, layout: Layout) -> dict[str, Any]:
        """The arguments that make the owner again."""
        return {attribute: self.read(field) for attribute, field in layout.items()}

    def _key(self, field: Key) -> Any:
        value = self.header[field.name]
        if tuple in field.types and type(value) is list:
            require({*map(type, value)} <= {str} and len({*value}) == len(value), field.name)
            return tuple(value)
        require(type(value) in field.types, field.name)
        return value

    def _values(self, field: Values) -> Any:
        array, axes = self.arrays[field.name], field.axes.split()
        require(array.dtype.kind == np.dtype(field.dtype).kind, field.name)
        require(array.ndim == len(axes), field.name)
        for axis, length in zip(axes, array.shape, strict=True):
            expected = int(axis) if axis.isdigit() else self.lengths.setdefault(axis, length)
            require(length == expected, field.name)
        if field.dtype == INT or not field.signed:
            require(not (array < 0).any(), field.name)
        if field.convert:
            return field.convert(array)
        return array if axes else array.item()

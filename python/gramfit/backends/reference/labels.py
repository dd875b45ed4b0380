"""Labels in NumPy and dictionaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gramfit._types import Array, Ints
from gramfit.backends.labels import Texts, utf8

_LISTED_AT_ONCE = 1 << 14


def _listed(column: Any) -> Iterator[Any]:
    """As Python objects, a few at a time."""
    if isinstance(column, Texts):
        yield from column.split()
        return
    method = next(name for name in ("to_pylist", "to_list", "tolist") if hasattr(column, name))
    for start in range(0, len(column), _LISTED_AT_ONCE):
        yield from getattr(column[start : start + _LISTED_AT_ONCE], method)()


def _code(texts: Iterable[str | bytes | None]) -> tuple[Array, Texts]:
    places: dict[bytes, int] = {}
    codes = (-1 if text is None else places.setdefault(utf8(text), len(places)) for text in texts)
    return np.fromiter(codes, np.int32), Texts.of(list(places))


class ReferenceLabels:
    def narrow_integers(self, values: Ints) -> tuple[Array, int, int]:
        return values.astype(np.int32), int(values.min()), int(values.max())

    def code_integers(self, values: Ints) -> tuple[Array, Ints]:
        levels, first_rows, codes = np.unique(values, return_index=True, return_inverse=True)
        order = np.argsort(first_rows)
        return np.argsort(order).astype(np.int32)[codes], levels[order]

    def code_texts(self, columns: Sequence[Any]) -> tuple[Array, Texts]:
        return _code(text for column in columns for text in _listed(column))

    def code_objects(self, values: Array) -> tuple[Array, Texts] | None:
        texts = [None if isinstance(v, float) and v != v else v for v in values.tolist()]
        return _code(texts) if set(map(type, texts)) <= {str, type(None)} else None

    def label_finder(self, levels: Texts | Ints) -> Callable[[Any], Array]:
        listed = list(_listed(levels))
        places = {level: j for j, level in enumerate(listed)}
        if len(places) < len(listed):
            raise ValueError("levels must be distinct")
        return lambda labels: np.array([places.get(v, -1) for v in _listed(labels)], np.int32)

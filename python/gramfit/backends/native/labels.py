"""Labels on the compiled core."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._types import Array, Ints
from gramfit.backends.labels import Texts


def _native_order(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return np.require(column, column.dtype.newbyteorder("="), ["C", "A"])
    return column


class NativeLabels:
    engine: Engine

    def narrow_integers(self, values: Ints) -> tuple[Array, int, int]:
        return self.engine.narrow_integers(_native_order(values))

    def code_integers(self, values: Ints) -> tuple[Array, Ints]:
        codes, _, levels = self.engine.code_labels((_native_order(values),))
        return codes, np.frombuffer(levels, np.int64)

    def code_texts(self, columns: Sequence[Any]) -> tuple[Array, Texts]:
        codes, offsets, data = self.engine.code_labels(tuple(map(_native_order, columns)))
        return codes, Texts(offsets, data)

    def code_objects(self, values: Array) -> tuple[Array, Texts] | None:
        coded = self.engine.code_objects(_native_order(values))
        return coded and (coded[0], Texts(*coded[1:]))

    def label_finder(self, levels: Texts | Ints) -> Callable[[Any], Array]:
        find = self.engine.label_finder(_native_order(levels))
        return lambda labels: find(self.engine, _native_order(labels))

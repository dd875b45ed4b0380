"""Labels on the compiled core."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._types import Array, Ints
from gramfit.backends.labels import Texts


def _packed(column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return np.require(column, column.dtype.newbyteorder("="), ["C", "A"])
    return column


class NativeLabels:
    engine: Engine

    def narrow_integers(self, values: Ints) -> tuple[Array, int, int]:
        return self.engine.narrow_integers(_packed(values))

    def code_integers(self, values: Ints) -> tuple[Array, Ints]:
        codes, _, levels = self.engine.code_labels((_packed(values),))
        return codes, np.frombuffer(levels, np.int64)

    def code_texts(self, columns: Sequence[Any]) -> tuple[Array, Texts]:
        codes, offsets, data = self.engine.code_labels(tuple(map(_packed, columns)))
        return codes, Texts(offsets, data)

    def code_objects(self, values: Array) -> tuple[Array, Texts] | None:
        found = self.engine.code_objects(_packed(values))
        return found and (found[0], Texts(*found[1:]))

    def label_finder(self, levels: Texts | Ints) -> Callable[[Any], Array]:
        find = self.engine.label_finder(_packed(levels))
        return lambda labels: find(self.engine, _packed(labels))

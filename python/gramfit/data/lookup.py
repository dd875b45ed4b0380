"""Finding labels among known levels, in time that does not grow with the number of levels."""

import numpy as np

from gramfit._cached import cached_property
from gramfit._types import Array, Ints
from gramfit.data.levels import names_of


class Lookup:
    def __init__(self, levels: Array) -> None:
        self.levels = levels

    def __len__(self) -> int:
        return len(self.levels)

    def __reduce__(self) -> tuple[type["Lookup"], tuple[Array]]:
        return Lookup, (self.levels,)

    @cached_property
    def _sorted(self) -> tuple[Ints, Array]:
        order = np.argsort(self.levels, kind="stable")
        return order, self.levels[order]

    @cached_property
    def _places(self) -> dict[object, int]:
        return {level: j for j, level in enumerate(self.levels.tolist())}

    @cached_property
    def _named(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(names_of(self.levels))}

    def match(self, labels: Array) -> Ints:
        """As `find`, but a label of another type may match by its name, as "7" does 7."""
        found = self.find(labels)
        if self.levels.dtype.kind != labels.dtype.kind or labels.dtype == object:
            absent = np.flatnonzero(found < 0)
            found[absent] = [self._named.get(name, -1) for name in names_of(labels[absent])]
        return found

    def find(self, labels: Array) -> Ints:
        """The position of the level that equals each label, or -1."""
        kinds = {self.levels.dtype.kind, labels.dtype.kind}
        if labels is self.levels:
            return np.arange(len(labels))
        if len(kinds) == 1 and kinds != {"O"}:
            order, ranked = self._sorted
            at = np.minimum(np.searchsorted(ranked, labels), len(order) - 1)
            return np.where(ranked[at] == labels, order[at], -1)
        if kinds & set("Mm"):
            return np.full(len(labels), -1)
        places = self._places
        return np.array([places.get(label, -1) for label in labels.tolist()], dtype=np.int64)

"""Wide data turned on its side, so that passes run over its columns."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfit._tables import dense, spans
from gramfit._types import Array, Floats, Ints
from gramfit.data.source import Block, Schema, Source

_COPIED_NUMBERS = 1 << 20


def _targets_and_weights(block: Block) -> list[tuple[Floats, Array]]:
    return [(dense(block.y), np.ones(len(block)) if block.weights is None else block.weights)]


class WideRows(NamedTuple):
    """The rows whose weight is not zero. With an intercept, the first is the base: the heaviest."""

    source: Source
    used: Ints
    y: Floats  # (k, rows)
    weights: Floats
    intercept: bool
    whole: Array | None  # X itself, if it is one array that holds just these rows, in this order

    @classmethod
    def of(cls, source: Source, *, intercept: bool) -> "WideRows":
        parts = source.run(_targets_and_weights, operator.add)
        source.passes -= 1  # X was not looked at
        y, weights = (np.concatenate(part, dtype=np.float64) for part in zip(*parts, strict=True))
        used = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        block = source.whole() if np.array_equal(used, np.arange(len(y))) else None
        whole = block.x if block is not None and isinstance(block.x, np.ndarray) else None
        return cls(source, used, y[used].T, weights[used], intercept, whole)

    def columns(self) -> Iterator[tuple[slice, Floats]]:
        """Copies of a few columns at a time. Fewer would spend their time merging sums."""
        count = len(self.used)
        for part in spans(self.source.schema.n_features, max(_COPIED_NUMBERS // count, 2 * count)):
            table = self.source.features(part)
            yield part, dense(table, self.used if self.whole is None else slice(None))

    def differences(self, values: Floats) -> Floats:
        """Rows less the base row. Unlike centring, this keeps independent rows independent."""
        return values[1:] - values[0] if self.intercept else values


class TransposedSource(Source):
    """Each of its rows is a column of differences, and has that column's `importance` as weight.

    With `slack`, each data row gets a column of its own, whose square is its slack.
    """

    def __init__(
        self, rows: WideRows, *, slack: Floats | None = None, importance: Floats | None = None
    ) -> None:
        self.schema = Schema(len(rows.used) - rows.intercept, 0, False)
        self._rows, self._slack, self._importance = rows, slack, importance

    def _block(self, values: Floats, weights: Floats | None) -> Block:
        x = self._rows.differences(values).T
        return Block(x, np.empty((len(x), 0)), weights, self.schema)

    def parts(self) -> Iterator[Block]:
        self._rows.source.passes += 1
        for part, values in self._rows.columns():
            yield self._block(values, None if self._importance is None else self._importance[part])
        if self._slack is not None:
            yield self._block(np.diag(np.sqrt(self._slack)), None)

"""Wide data turned on its side, so that passes run over its columns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gramfit._tables import dense, parts_of, row_size, spans
from gramfit._types import Array, Floats, Ints, Mixed, Sparse, Table
from gramfit.sources.source import Block, Schema, Source

_COPIED_NUMBERS = 1 << 20
# Above a density of 1 / _THIN, dense products are faster.
_THIN = 10


def thin_part(x: Table) -> Sparse | None:
    """X as one sparse matrix, if it is that and is mostly empty."""
    part, *others = parts_of(x)
    if others or not isinstance(part, Sparse):
        return None
    return part if _THIN * row_size(part) <= len(part.columns) else None


class WideRows(NamedTuple):
    """The rows whose weight is not zero. With an intercept, the first is the base: the heaviest."""

    source: Source
    used: Ints
    y: Floats  # (k, rows)
    weights: Floats
    intercept: bool
    whole: Array | None  # X itself, if it is one array that holds just these rows, in this order
    entries: Any  # if X is thinly filled, these rows of it as a SciPy matrix, turned: d by rows

    @classmethod
    def of(cls, source: Source, *, intercept: bool) -> "WideRows":
        parts = [
            (dense(block.y), np.ones(len(block)) if block.weights is None else block.weights)
            for block in source.blocks()
        ]
        y, weights = (np.concatenate(part, dtype=np.float64) for part in zip(*parts, strict=True))
        used = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        block = source.whole() if np.array_equal(used, np.arange(len(y))) else None
        whole = block.x if block is not None and isinstance(block.x, np.ndarray) else None
        entries = None
        if source.is_mixed() and (part := thin_part(source.features(slice(None)))):
            columns = slice(part.columns.start, part.columns.stop)
            entries = part.matrix[used + part.rows.start][:, columns].T.tocsr()
            entries.data = entries.data.astype(np.float64)  # before repeated entries add up
        return cls(source, used, y[used].T, weights[used], intercept, whole, entries)

    def turned(self) -> Table | None:
        """X' for a pass, if it can be had with no column written out."""
        if self.entries is None and self.whole is None:
            return None
        self.source.passes += 1
        return Mixed((Sparse.of(self.entries),)) if self.whole is None else self.whole.T

    def columns(self) -> Iterator[tuple[slice, Floats]]:
        """A pass: copies of a few columns at a time. Fewer would spend their time merging sums."""
        self.source.passes += 1
        count = len(self.used)
        for part in spans(self.source.schema.n_features, max(_COPIED_NUMBERS // count, 2 * count)):
            table = self.source.features(part)
            yield part, dense(table, self.used if self.whole is None else slice(None))

    def differences(self, values: Floats) -> Floats:
        """Rows less the base row. Unlike centring, this keeps independent rows independent."""
        return values[1:] - values[0] if self.intercept else values


class TransposedSource(Source):
    """X' less the base row: a row for each feature, weighted by its `importance`.

    `slack` appends the features diag(sqrt(slack)), which adds diag(slack) to X X'.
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
        x, intercept = self._rows.entries, self._rows.intercept
        # Each difference has the entries of the base row too.
        if x is not None and intercept * _THIN * x[:, :1].nnz <= x.shape[0]:
            self._rows.source.passes += 1
            x = x[:, 1:] - x[:, np.zeros(x.shape[1] - 1, np.int64)] if intercept else x
            no_targets = np.empty((x.shape[0], 0))
            yield Block(Mixed((Sparse.of(x),)), no_targets, self._importance, self.schema)
        else:
            for part, values in self._rows.columns():
                weights = None if self._importance is None else self._importance[part]
                yield self._block(values, weights)
        if self._slack is not None:
            yield self._block(np.diag(np.sqrt(self._slack)), None)

"""Wide sparse data without its empty columns, which would cost more than its entries do."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from gramfit._tables import columns_of
from gramfit._types import Flags, Floats, Mixed, Sparse, Table
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.solution import Solution
from gramfit.sources.source import Block, MappedSource, Source
from gramfit.sources.transposed import thin_part

_Values = TypeVar("_Values", Floats, Flags)


class StoredColumns(MappedSource):
    """The columns of a CSR matrix that have entries. Only its indices are copied."""

    def __init__(self, parent: Source, block: Block, part: Sparse, stored: Flags) -> None:
        self._columns, self._width, x = np.flatnonzero(stored), len(stored), part.matrix
        places = np.empty(len(stored), x.indices.dtype)
        places[self._columns] = np.arange(d := len(self._columns))
        matrix = type(x)((x.data, places[x.indices], x.indptr), shape=(x.shape[0], d))
        schema = replace(parent.schema, n_features=d, feature_names=None)
        self._block = replace(block, x=Mixed((Sparse(matrix, part.rows, range(d)),)), schema=schema)
        super().__init__(parent, lambda _: [self._block], schema)
        self.n_rows = parent.n_rows

    @classmethod
    def of(cls, source: Source) -> "StoredColumns | None":
        """None unless most columns are empty."""
        block = source.whole() if source.is_mixed() else None
        if block is None or (part := thin_part(block.x)) is None:
            return None
        x, d = part.matrix, len(part.columns)
        if x.format != "csr" or x.shape[1] != d:
            return None
        stored = np.zeros(d, np.bool_)
        stored[x.indices] = True
        return cls(source, block, part, stored) if 0 < np.count_nonzero(stored) <= d // 2 else None

    def whole(self) -> Block:
        return self._block

    def features(self, columns: slice) -> Table:
        return columns_of(self._block.x, columns)

    def _widened(self, values: _Values, empty: bool = False) -> _Values:
        """With `empty` for the other columns. Any entries for y stay at the end."""
        d = len(self._columns)
        out = np.full((*values.shape[:-1], values.shape[-1] - d + self._width), empty, values.dtype)
        out[..., self._columns], out[..., self._width :] = values[..., :d], values[..., d:]
        return out

    def widen(self, moments: SampleMoments, solution: Solution) -> tuple[SampleMoments, Solution]:
        """A fit of these columns, with no factor, as one of them all."""
        wide, rounding, predictor = self._widened, moments.rounding, solution.predictor
        moments = replace(
            moments,
            mean=(mean := wide(moments.mean)),
            mean_error=wide(moments.mean_error),
            cross=np.empty((len(mean), 0)),
            squares=wide(moments.squares),
            varies=wide(moments.varies),
            rounding=rounding and replace(rounding, roundoff=wide(rounding.roundoff)),
        )
        predictor = replace(predictor, coef=wide(predictor.coef), centre=wide(predictor.centre))
        dependent = None if solution.dependent is None else wide(solution.dependent, empty=True)
        return moments, replace(solution, predictor=predictor, dependent=dependent)

"""Dense linear algebra on the compiled core."""

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._types import Floats, Ints
from gramfit.backends.native.mixed import packed


class NativeLinalg:
    engine: Engine

    def cross_product(self, a: Floats, b: Floats) -> Floats:
        return self.engine.cross_product(a, b)

    def cholesky(
        self, a: Floats, boost: Floats | None = None, scale: Floats | None = None
    ) -> Floats | None:
        boost, scale = (None if each is None else packed(each) for each in (boost, scale))
        lower, bad = self.engine.cholesky(packed(a), boost, scale)
        return lower if bad < 0 else None

    def solve_lower(
        self, lower: Floats, rows: Floats, *, transposed: bool = False, overwrite: bool = False
    ) -> Floats:
        solved = packed(rows) if overwrite else np.array(rows, dtype=np.float64, order="C")
        self.engine.solve_lower(packed(lower), solved, transposed)
        return solved

    def pivoted_qr(self, columns: Floats, pivoted: int) -> tuple[Floats, Ints]:
        reduced = np.array(columns, dtype=np.float64, order="C")
        return reduced, self.engine.pivoted_qr(reduced, pivoted)

    def eigh(self, a: Floats) -> tuple[Floats, Floats]:
        return self.engine.eigh(packed(a))

    def pinv(self, a: Floats, cutoff: float) -> Floats:
        return self.engine.pinv(packed(a), cutoff)

"""The lasso's active-set method on the compiled core."""

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._types import Floats
from gramfit.backends.native.mixed import packed
from gramfit.backends.protocol import LassoPoints, LassoProgram


class NativeLasso:
    engine: Engine

    def lasso(
        self, program: LassoProgram, penalties: Floats, start: Floats, probe: Floats
    ) -> LassoPoints:
        vectors = np.array([*program[1:6], *program.linear, start, probe], dtype=np.float64)
        x, product, error, tied, steps = self.engine.lasso(
            packed(program.gram), vectors, packed(penalties), *program[7:]
        )
        return LassoPoints(x, product, error, tied > 0, tied > 1, steps)

"""The back end on the compiled core. Each module has its namesake in `reference`."""

from gramfit._gramfit_core import Engine
from gramfit.backends.native.descent import NativeDescent
from gramfit.backends.native.effects import NativeEffects
from gramfit.backends.native.labels import NativeLabels
from gramfit.backends.native.lasso import NativeLasso
from gramfit.backends.native.linalg import NativeLinalg
from gramfit.backends.native.many import NativeManyFits
from gramfit.backends.native.mixed import MixedPasses
from gramfit.backends.native.passes import NativePasses
from gramfit.backends.native.scores import NativeScores


class NativeBackend(
    NativePasses,
    NativeLinalg,
    NativeLasso,
    NativeDescent,
    NativeScores,
    NativeEffects,
    NativeLabels,
    NativeManyFits,
):
    def __init__(self, isa: str, threads: int) -> None:
        self.engine = Engine(isa, threads)
        self.pass_cost = self.engine.pass_cost()
        self._mixed = MixedPasses(self.engine)

"""Linear least squares for large data: fast, and right on hard input."""

from gramfit import linalg
from gramfit._errors import (
    AccuracyWarning,
    ConvergenceWarning,
    DivergenceError,
    FallbackWarning,
    RankWarning,
)
from gramfit._version import __version__
from gramfit.backends.settings import config_context, info
from gramfit.model.fit import Fit
from gramfit.model.fitting import fit
from gramfit.solve.gram import gram

__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "DivergenceError",
    "FallbackWarning",
    "Fit",
    "RankWarning",
    "__version__",
    "config_context",
    "fit",
    "gram",
    "info",
    "linalg",
]

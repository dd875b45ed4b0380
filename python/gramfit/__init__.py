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

_LAZY = {
    "Diagnostics": "gramfit.model.diagnostics",
    "diagnose": "gramfit.model.diagnostics",
    "fit_formula": "gramfit.model.formula",
    "Moments": "gramfit.model.moments",
    "fit_batches": "gramfit.model.streaming",
    "load": "gramfit.model.loading",
    "fit_file": "gramfit.model.files",
    "RidgePath": "gramfit.model.ridge_path",
    "ridge_cv": "gramfit.model.ridge_path",
    "Quadratic": "gramfit.model.quadratic",
    "quadratic_loss": "gramfit.model.loss",
    "mse": "gramfit.model.loss",
    "gradient": "gramfit.model.loss",
    "log_likelihood": "gramfit.model.loss",
    "Descent": "gramfit.model.descent",
    "descend": "gramfit.model.descent",
    "sweep": "gramfit.model.descent",
}


def __getattr__(name: str) -> object:
    import importlib

    if name not in _LAZY:
        raise AttributeError(name)
    return getattr(importlib.import_module(_LAZY[name]), name)

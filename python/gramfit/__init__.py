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
from gramfit.model.descent import Descent, descend, sweep
from gramfit.model.diagnostics import Diagnostics, diagnose
from gramfit.model.files import fit_file
from gramfit.model.fit import Fit
from gramfit.model.fitting import fit
from gramfit.model.formula import fit_formula
from gramfit.model.loading import load
from gramfit.model.loss import gradient, log_likelihood, mse, quadratic_loss
from gramfit.model.moments import Moments
from gramfit.model.quadratic import Quadratic
from gramfit.model.ridge_path import RidgePath, ridge_cv
from gramfit.model.streaming import fit_batches
from gramfit.solve.gram import gram

__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "Descent",
    "Diagnostics",
    "DivergenceError",
    "FallbackWarning",
    "Fit",
    "Moments",
    "Quadratic",
    "RankWarning",
    "RidgePath",
    "__version__",
    "config_context",
    "descend",
    "diagnose",
    "fit",
    "fit_batches",
    "fit_file",
    "fit_formula",
    "gradient",
    "gram",
    "info",
    "linalg",
    "load",
    "log_likelihood",
    "mse",
    "quadratic_loss",
    "ridge_cv",
    "sweep",
]

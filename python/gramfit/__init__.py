"""Linear least squares for large data: fast, and right on hard input."""

import importlib as _importlib
import typing as _typing

from gramfit import linalg
from gramfit._errors import (
    AccuracyWarning,
    ConvergenceWarning,
    DivergenceError,
    FallbackWarning,
    RankWarning,
)
from gramfit._version import __version__
from gramfit.api.fitting import fit
from gramfit.api.loading import load
from gramfit.api.moments import Moments
from gramfit.api.quadratic import Quadratic
from gramfit.backends.settings import config_context, info
from gramfit.results.descent import Descent
from gramfit.results.diagnostics import Diagnostics
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.results.paths import LassoPath, RidgePath
from gramfit.storage.pickles import publish as _publish

# These load on first use, which keeps `import gramfit` quick. Classes cannot wait: see `publish`.
_LATER = {
    "descend": "descent",
    "sweep": "descent",
    "diagnose": "diagnostics",
    "fit_file": "files",
    "scan": "files",
    "fit_formula": "formula",
    "gram": "gram",
    "lasso_cv": "lasso_path",
    "gradient": "loss",
    "log_likelihood": "loss",
    "mse": "loss",
    "quadratic_loss": "loss",
    "fit_groups": "groups",
    "fit_rolling": "rolling",
    "ridge_cv": "ridge_path",
    "fit_batches": "streaming",
}

if _typing.TYPE_CHECKING:
    from gramfit.api.descent import descend, sweep
    from gramfit.api.diagnostics import diagnose
    from gramfit.api.files import fit_file, scan
    from gramfit.api.formula import fit_formula
    from gramfit.api.gram import gram
    from gramfit.api.groups import fit_groups
    from gramfit.api.lasso_path import lasso_cv
    from gramfit.api.loss import gradient, log_likelihood, mse, quadratic_loss
    from gramfit.api.ridge_path import ridge_cv
    from gramfit.api.rolling import fit_rolling
    from gramfit.api.streaming import fit_batches
else:

    def __getattr__(name):
        if name not in _LATER:
            raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
        function = getattr(_importlib.import_module(f"gramfit.api.{_LATER[name]}"), name)
        function.__module__, globals()[name] = __name__, function
        return function

    def __dir__():
        return sorted({*globals(), *_LATER})


__all__ = [
    "AccuracyWarning",
    "ConvergenceWarning",
    "Descent",
    "Diagnostics",
    "DivergenceError",
    "FallbackWarning",
    "Fit",
    "Fits",
    "LassoPath",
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
    "fit_groups",
    "fit_rolling",
    "gradient",
    "gram",
    "info",
    "lasso_cv",
    "linalg",
    "load",
    "log_likelihood",
    "mse",
    "quadratic_loss",
    "ridge_cv",
    "scan",
    "sweep",
]

_publish(globals())

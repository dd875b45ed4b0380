"""Pictures of fits, paths and descent. Each takes `ax=` and returns the axes it drew on."""

from gramfit._errors import missing_extra

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise missing_extra("plot", "gramfit.plot") from error

from gramfit.plot._coefficients import coefficients
from gramfit.plot._descent import convergence, learning_rates, surface
from gramfit.plot._fits import fit, residuals
from gramfit.plot._paths import path

__all__ = ["coefficients", "convergence", "fit", "learning_rates", "path", "residuals", "surface"]

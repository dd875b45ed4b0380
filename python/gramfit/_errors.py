"""The package's exceptions and warnings."""

import os
import sys
import warnings
from collections.abc import Sequence


class RankWarning(UserWarning):
    """Some columns depend on others, so their coefficients are not identified."""


class AccuracyWarning(UserWarning):
    """The result may have fewer correct digits than gramfit promises."""


class ConvergenceWarning(UserWarning):
    """Descent ran out of epochs."""


class FallbackWarning(UserWarning):
    """The compiled core is not installed, and a large fit ran on NumPy."""


class DivergenceError(ArithmeticError):
    """The learning rate is too large. Rates below `max_lr` are stable."""

    def __init__(self, message: str, max_lr: float = float("nan")) -> None:
        super().__init__(message)
        self.max_lr = max_lr


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into the package."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def list_names(names: Sequence[str], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def missing_extra(extra: str, feature: str) -> ImportError:
    return ImportError(
        f"{feature} needs gramfit's '{extra}' extra. "
        f'Run pip install ".[{extra}]" in the gramfit source folder.'
    )

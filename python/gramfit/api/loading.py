"""Opening a saved file."""

import os

from gramfit.api.moments import Moments
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.storage.loading import read


def load(path: str | os.PathLike[str]) -> Fit | Fits | Moments:
    """Open a file that the `save` of one of these wrote. Nothing in it is ever run as code."""
    with open(path, "rb") as file:
        saved = read(file, repr(os.fspath(path)), ("fit", "groups", "moments"))
    return saved if isinstance(saved, Fit | Fits) else Moments._holding(saved)

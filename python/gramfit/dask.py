"""Fitting Dask arrays and data frames, on any scheduler."""

from importlib.util import find_spec

from gramfit._errors import missing_extra
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.driver import check_formula
from gramfit.api.fitting import fit_table
from gramfit.columns.categories import Categorical
from gramfit.results.fit import Fit

__all__ = ["fit"]


@answers_spellings
def fit(
    X: DataLike,
    y: DataLike = None,
    *,
    formula: str | None = None,
    intercept: bool = True,
    weights: DataLike = None,
    weight_kind: str = "precision",
    alpha: float = 0.0,
    l1: float = 0.0,
    bounds: DataLike = None,
    solver: str = "auto",
    refine: bool | str = "auto",
    missing: str = "raise",
    cov: str | None = "classical",
    clusters: DataLike = None,
    lags: int | None = None,
    absorb: DataLike = None,
    unit: DataLike = None,
    time: DataLike = None,
    endogenous: Categorical = None,
    instruments: DataLike = None,
    categorical: Categorical = None,
    progress: bool | None = False,
) -> Fit:
    """`gramfit.fit` for Dask arrays and data frames. It computes at once.

    The arguments may be chunked differently, and some may be in memory: rows pair by position.
    Each pass computes them again, so persist data that is costly to make. A task uses one thread,
    unless `config_context` asks for more. If X is a frame, `clusters` and `absorb` may be the names
    of some of its columns, which are then no features.

    With a `formula`, X is one frame, y is left out, and `weights` is the name of a column too. Its
    terms must work row by row, or learn as center() and categories do.
    """
    if find_spec("dask") is None:
        raise missing_extra("dask", "gramfit.dask.fit")
    check_formula(formula, y=y)
    arguments = dict(locals())
    from gramfit.sources.dask.table import DaskTable

    return fit_table(DaskTable(X), arguments, Options.of(arguments))

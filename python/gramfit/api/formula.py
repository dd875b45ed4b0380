"""Fitting a formula: powers, splines, interactions and categories."""

from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.fitting import fit_table
from gramfit.columns.categories import Categorical
from gramfit.results.fit import Fit


@answers_spellings
def fit_formula(
    formula: str,
    frame: DataLike,
    *,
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
    categorical: Categorical = None,
    progress: bool | None = False,
) -> Fit:
    """Fit a formula such as "y ~ x + I(x**2) + C(group)" to the columns of a frame.

    Parameters
    ----------
    formula : str
        In formulaic's language. It is run as Python, so it must come from someone you trust. It
        can use `np`, `pd` and the caller's variables. "- 1" leaves out the intercept, and
        "| a + b:c" absorbs the effects of those columns.
    frame : any table that `gramfit.fit` takes
        On one that is read a chunk at a time, the terms must work row by row, or learn as center()
        and categories do.
    weights, clusters, absorb, unit, time : names of columns, or as in `gramfit.fit`, optional
        With `time`, lag(x), lag(x, k) and diff(x) go by time within each unit, and a row that has
        no such neighbour is left out.
    categorical : names of columns, optional
        Numbers that are categories, as if they stood in C().

    The other options are those of `gramfit.fit`. The result's `predict`, `predict_interval` and
    `score` take a raw frame.
    """
    if not isinstance(formula, str):
        raise TypeError(f'formula must be text such as "y ~ x"; got {type(formula).__name__}.')
    return fit_table(frame, locals(), Options.of(locals()))

"""Fitting rows that come a batch at a time."""

from gramfit._errors import InputError
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.fitting import fit_table
from gramfit.columns.categories import Categorical
from gramfit.results.fit import Fit
from gramfit.sources.batches import Batches, BatchTable, SetNames
from gramfit.sources.opening import is_lazy


@answers_spellings
def fit_batches(
    batches: Batches,
    *,
    formula: str | None = None,
    intercept: bool = True,
    weights: str | None = None,
    weight_kind: str = "precision",
    alpha: float = 0.0,
    l1: float = 0.0,
    bounds: DataLike = None,
    solver: str = "auto",
    refine: bool | str = "auto",
    missing: str = "raise",
    cov: str | None = "classical",
    clusters: SetNames = None,
    lags: int | None = None,
    absorb: SetNames = None,
    unit: str | None = None,
    time: str | None = None,
    endogenous: Categorical = None,
    instruments: SetNames = None,
    categorical: Categorical = None,
    progress: bool | None = False,
) -> Fit:
    """Fit any number of rows, holding one batch at a time.

    Parameters
    ----------
    batches : iterable of (X, y) or (X, y, weights, clusters, absorb), or a function
        The last three may each be None, or be left off.
        A list, a tuple, or a function that returns such an iterable is read again if the accuracy
        promise or an option needs that. Anything else is read once, with an AccuracyWarning if
        once is not enough. A frame's columns are matched by name.
    formula : str, optional
        Each batch is then one frame, and `weights` may name a column. As in `gramfit.fit_formula`,
        but its terms must work row by row, or learn as center() and categories do.
    clusters, absorb : name or list of names, optional
        Columns of each X that hold labels, in place of labels in the batches. They are no features.
    unit, time : name, optional
        Columns of each X too.

    The other options are those of `gramfit.fit`.
    """
    arguments = dict(locals())
    if formula is None and weights is not None:
        raise InputError("Without a formula, weights come in the batches, as (X, y, weights).")
    if formula is None and clusters is None:
        del arguments["clusters"]  # they may come in the batches
    options = Options.of(arguments)
    if formula is not None and is_lazy(batches):
        return fit_table(batches, arguments, options)
    clustered = options.clustered and clusters is None
    table = BatchTable(batches, frames=formula is not None, clustered=clustered)
    return fit_table(table, arguments, options)

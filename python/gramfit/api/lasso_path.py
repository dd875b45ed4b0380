"""`lasso_cv`."""

import numbers
from dataclasses import replace

import numpy as np

from gramfit._checks import check_count
from gramfit._errors import ConvergenceWarning, InputError
from gramfit._options import Options
from gramfit._progress import progress_bar
from gramfit._types import DataLike
from gramfit.api.ridge_path import best_fit, check_alphas, open_rows, split_into
from gramfit.backends.settings import hold_backend
from gramfit.columns.categories import Categorical
from gramfit.results.fit import per_target
from gramfit.results.paths import LassoPath
from gramfit.solve.lasso import search
from gramfit.solve.lasso.penalty import limits_of
from gramfit.solve.path.edges import warn_of_edges
from gramfit.solve.path.folds import Sample, Splits, sample_of
from gramfit.sources.bad_values import DROP_ADVICE

_LEAST_SHARE = 1e-3


def lasso_cv(
    X: DataLike,
    y: DataLike = None,
    l1s: DataLike = 100,
    *,
    formula: str | None = None,
    folds: DataLike = 5,
    alpha: float = 0.0,
    standardize: bool = False,
    bounds: DataLike = None,
    intercept: bool = True,
    weights: DataLike = None,
    missing: str = "raise",
    categorical: Categorical = None,
    progress: bool | None = False,
) -> LassoPath:
    """Fit a path of l1 penalties exactly, and choose one by k-fold cross-validation.

    With more rows than columns, the whole path and all folds come from one pass. The scores are
    those of refitting the other rows with `gramfit.fit` at the same penalties.

    Parameters
    ----------
    X, y, alpha, bounds, intercept, weights, missing, categorical
        As for `gramfit.fit`, so X may be any table. Weights also weigh the held-out errors.
    l1s : int or (m,)
        The penalties, or how many to spread geometrically from the least that zeroes every
        coefficient down to 1e-3 of it. With folds, that grid goes on in the same steps until the
        score stops improving. If the best of a list is at an edge of three or more, and the
        score is still improving there, a ConvergenceWarning says so.
    formula : str, optional
        In place of y, as for `gramfit.fit_formula`.
    folds : int, (n,), a column's name or None
        How many, or a label for each row, as for `gramfit.ridge_cv`. None gives the path alone.
    standardize : bool
        Penalise each coefficient times its column's standard deviation in the rows being fitted.
        The coefficients and `bounds` stay in the units of X.
    progress : bool or None
        Show a bar on stderr. None shows it only on a terminal.
    """
    options, given = Options.of(arguments := dict(locals())), None
    if isinstance(l1s, numbers.Real):
        size = check_count("l1s, unless it is a list of penalties,", l1s)
    else:
        size = len(given := np.sort(check_alphas(l1s, "l1s"))[::-1].copy())
    with hold_backend():
        problem = open_rows(X, arguments, replace(options, l1=1.0 if given is None else given[0]))
        source, options = problem.source, replace(problem.options, l1=0.0)
        if not source.schema.n_features:
            raise InputError("There is no feature to penalise. Use fit for the mean alone.")
        if not source.schema.categorical:
            limits_of(source.schema, options)  # to refuse them before the moments are taken
        splits: Splits | tuple[()] = ()
        if folds is not None:
            whole, splits = split_into(problem, folds)
        elif problem.moments:
            whole = Sample(problem.moments, source)
        else:
            whole = sample_of(source, DROP_ADVICE)
        lasso, schema = search.problem_of(whole, options), whole.source.schema
        first = search.grid(lasso, size, _LEAST_SHARE) if given is None else given
        with progress_bar(size * schema.n_targets * (1 + len(splits)), "fit", progress) as bar:
            path = search.scored_path(lasso, splits, first, bar.update)
            if given is None and splits:
                path = search.extended(path, lasso, splits, bar.update)
        flat, l1, best, cv_mse = schema.single_target, None, None, None
        if splits:
            losses = path.mse.mean(axis=0)
            l1, cv_mse = float(path.l1s[losses.argmin()]), per_target(path.mse, flat)
            if given is not None and l1 < lasso.top():  # unlike ridge, the path has an end
                warn_of_edges(given, losses, ConvergenceWarning, "l1")
            best = best_fit(problem, whole, replace(options, l1=l1))
    problem.warn_of_notes()
    path.l1s.flags.writeable = False
    coefs, intercepts = per_target(path.coefs, flat), per_target(path.intercepts, flat)
    squares = whole.moments.squares_about(mean=options.intercept)[: schema.n_features]
    spread = np.sqrt(squares / whole.moments.weight)
    return LassoPath(l1, best, path.l1s, coefs, intercepts, cv_mse, schema.labels(), spread)

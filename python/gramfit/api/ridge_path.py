"""`ridge_cv`."""

import numbers
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._checks import check_count, check_number
from gramfit._errors import ConvergenceWarning, InputError, Name
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.fitting import fit_state
from gramfit.backends.settings import hold_backend
from gramfit.data.bad_values import DROP_ADVICE
from gramfit.data.categories import Categorical, category_keys
from gramfit.data.source import Source
from gramfit.data.sources.memory import MemorySource
from gramfit.design.categories import learn_levels
from gramfit.results.fit import Fit, per_target
from gramfit.results.paths import RidgePath
from gramfit.solve.exact.choice import solve_source
from gramfit.solve.path.edges import warn_of_edges
from gramfit.solve.path.folding import dealt, labelled
from gramfit.solve.path.folds import Sample, Splits, split_rows
from gramfit.solve.path.ridge import RidgeProblem
from gramfit.solve.path.validation import held_out_mse


def check_alphas(alphas: DataLike, name: str = "alphas") -> Floats:
    values = np.atleast_1d(np.asarray(alphas, dtype=object))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a flat list of penalties; got shape {values.shape}.")
    return np.array([check_number(f"Each of {name}", value) for value in values])


def fit_sample(sample: Sample, options: Options) -> Fit:
    (state, source), solution = sample, None
    with hold_backend():
        if not sample.has_gram:
            state, solution = solve_source(source, options, state)
        return fit_state(state, source.schema, source, options, solution)


def check_folds(folds: DataLike) -> tuple[int | None, DataLike]:
    """Their number, or else their labels."""
    if isinstance(folds, numbers.Number) or folds is None:
        return check_count("folds", folds, 2), None
    return None, folds


def split_into(source: Source, count: int | None) -> tuple[Sample, Splits]:
    """Into so many folds, or with None by the source's labels."""
    if not count and len(source.schema.set_names("folds")) != 1:
        raise InputError(Name("folds"), " must be a number, or one label for each row.")
    whole, splits = split_rows(source, partial(dealt, count) if count else labelled, DROP_ADVICE)
    if count and count > (rows := whole.state.n_rows):
        raise ValueError(f"{count} folds need at least as many usable rows, and there are {rows}.")
    if len(splits) < 2:
        fault = f" has {len(splits)} label(s) in the usable rows. Give at least two."
        raise InputError(Name("folds"), fault)
    return whole, splits


def ridge_cv(
    X: DataLike,
    y: DataLike,
    alphas: DataLike,
    *,
    folds: DataLike = 5,
    intercept: bool = True,
    weights: DataLike = None,
    missing: str = "raise",
    categorical: Categorical = None,
) -> RidgePath:
    """Choose a ridge penalty by k-fold cross-validation, for all `alphas` from one pass.

    The scores are those of refitting. Where moments cannot give that, the rows are read again.
    With more columns than rows, and more than 512, each fold is refitted for each penalty.

    Parameters
    ----------
    X, y, intercept, weights, missing, categorical
        As for `gramfit.fit`. Weights also weigh the held-out errors.
    alphas : (m,)
        The penalties to try, each at least 0. If the best is at an edge of three or more, and the
        score is still improving there, a ConvergenceWarning says so.
    folds : int or (n,)
        How many, or a label for each row. A number deals each run of that many rows out, one to
        each fold, so sorted rows need no shuffling. Rows that are dropped, or whose weight is 0,
        do not count. Give labels to keep related rows, such as those of one person, together.
    """
    options, penalties = Options.of(locals()), check_alphas(alphas)
    count, labels = check_folds(folds)
    keys = category_keys(categorical)
    source = MemorySource(X, y, weights, categorical=keys, drop=options.drop, folds=labels)
    source = learn_levels(source, replace(options, alpha=penalties.max()))
    whole, splits = split_into(source, count)
    problem = RidgeProblem(whole, options)
    mse = np.mean([held_out_mse(split, penalties, options) for split in splits], axis=0)
    alpha = float(penalties[mse.mean(axis=1).argmin()])
    warn_of_edges(penalties, mse.mean(axis=1), ConvergenceWarning)
    best = fit_sample(whole, replace(options, alpha=alpha))
    coefs, flat = problem.coefs(penalties), source.schema.single_target
    penalties.flags.writeable = False
    return RidgePath(
        alpha, best, penalties, per_target(coefs.swapaxes(0, 1), flat), per_target(mse.T, flat)
    )

"""`ridge_cv`."""

import numbers
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gramfit._checks import check_count, check_number
from gramfit._errors import ConvergenceWarning, InputError, Name
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.driver import Problem, check_formula, open_problem
from gramfit.api.fitting import fit_moments, fit_of
from gramfit.backends.settings import hold_backend
from gramfit.columns.categories import Categorical
from gramfit.design.categories import choose_terms
from gramfit.results.fit import Fit, per_target
from gramfit.results.paths import RidgePath
from gramfit.solve.exact.plan import solve_source
from gramfit.solve.path.edges import warn_of_edges
from gramfit.solve.path.folding import dealt, labelled
from gramfit.solve.path.folds import Sample, Splits, measure_folds
from gramfit.solve.path.ridge import RidgeProblem
from gramfit.solve.path.validation import held_out_mse
from gramfit.solve.solution import Solution
from gramfit.sources.bad_values import DROP_ADVICE
from gramfit.sources.coding import encode
from gramfit.sources.derived import DerivedSource


def check_alphas(alphas: DataLike, name: str = "alphas") -> Floats:
    values = np.atleast_1d(np.asarray(alphas, dtype=object))
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} must be a flat list of penalties; got shape {values.shape}.")
    return np.array([check_number(f"Each of {name}", value) for value in values])


def fit_sample(sample: Sample, options: Options, solution: Solution | None = None) -> Fit:
    moments, source = sample
    if not (solution or sample.has_gram):
        moments, solution = solve_source(source, options, moments)
    return fit_moments(moments, source.schema, source, options, solution)


def open_rows(data: DataLike, arguments: Mapping[str, Any], penalised: Options) -> Problem:
    """`arguments` are an entry point's. A penalty makes a category keep every level."""
    check_formula(arguments["formula"], y=arguments["y"])
    if isinstance(folds := arguments["folds"], numbers.Number):
        check_count("folds", folds, 2)
        arguments = {**arguments, "folds": None, "positions": True}
    problem = open_problem(data, arguments, penalised, measure=folds is None, finds_levels=True)
    if problem.options.absorbed:
        fault = " cannot absorb effects in cross-validation. Write them as terms, such as C(firm)."
        raise InputError(Name("formula"), fault)
    return problem


def _check_rows(folds: int, rows: int) -> None:
    if folds > rows:
        raise ValueError(f"{folds} folds need at least as many usable rows, and there are {rows}.")


def split_into(problem: Problem, folds: DataLike) -> tuple[Sample, Splits]:
    """Into so many folds, or else by the source's labels."""
    source, counted = problem.source, isinstance(folds, numbers.Integral)
    if not counted and len(source.schema.set_names("folds")) != 1:
        raise InputError(Name("folds"), " must be a number, or one label for each row.")
    folding = partial(dealt, int(folds)) if counted else labelled
    if counted and source.n_rows is not None:
        _check_rows(folds, source.n_rows)
    measured = measure_folds(source, folding, DROP_ADVICE)
    if source.schema.categorical:  # a stream, whose one pass has found the levels too
        schema, moments = measured.whole
        levels = [category.levels for category in schema.categories]
        schema = choose_terms(source.schema, levels, moments.n_rows, problem.options)
        source = DerivedSource(source, 1, partial(encode, schema), schema)
    whole, splits = measured.split(source, folding)
    if counted:
        _check_rows(folds, whole.moments.n_rows)
    if len(splits) < 2:
        fault = f" leaves {len(splits)} fold(s) with usable rows. Give labels for two or more."
        raise InputError(Name("folds"), fault)
    return whole, splits


def best_fit(problem: Problem, whole: Sample, options: Options) -> Fit:
    return fit_of(problem, fit_sample(whole, options)._results)


def ridge_cv(
    X: DataLike,
    y: DataLike = None,
    alphas: DataLike = None,
    *,
    formula: str | None = None,
    folds: DataLike = 5,
    intercept: bool = True,
    weights: DataLike = None,
    missing: str = "raise",
    categorical: Categorical = None,
    progress: bool | None = False,
) -> RidgePath:
    """Choose a ridge penalty by k-fold cross-validation, for all `alphas` from one pass.

    The scores are those of refitting. Where moments cannot give that, the rows are read again.
    With more columns than rows, and more than 512, each fold takes one n by n matrix.

    Parameters
    ----------
    X, y, intercept, weights, missing, categorical, progress
        As for `gramfit.fit`, so X may be any table. Weights also weigh the held-out errors.
    alphas : (m,)
        The penalties to try, each at least 0. If the best is at an edge of three or more, and the
        score is still improving there, a ConvergenceWarning says so.
    formula : str, optional
        In place of y, as for `gramfit.fit_formula`.
    folds : int, (n,) or a column's name
        How many, or a label for each row. A number deals each run of that many rows out, one to
        each fold, so sorted rows need no shuffling. Give labels to keep related rows, such as
        those of one person, together.
    """
    options = Options.of(arguments := dict(locals()))
    if alphas is None:
        raise TypeError("Give alphas, the penalties to try, such as np.geomspace(1e-3, 1e3, 20).")
    penalties = check_alphas(alphas)
    with hold_backend():
        problem = open_rows(X, arguments, replace(options, alpha=penalties.max()))
        options, flat = replace(problem.options, alpha=0.0), problem.source.schema.single_target
        whole, splits = split_into(problem, folds)
        ridge = RidgeProblem(whole, options)
        mse = np.mean([held_out_mse(split, penalties, options) for split in splits], axis=0)
        alpha = float(penalties[mse.mean(axis=1).argmin()])
        warn_of_edges(penalties, mse.mean(axis=1), ConvergenceWarning)
        best = best_fit(problem, whole, replace(options, alpha=alpha))
        coefs = per_target(ridge.coefs(penalties).swapaxes(0, 1), flat)
    problem.warn_of_notes()
    penalties.flags.writeable = False
    return RidgePath(alpha, best, penalties, coefs, per_target(mse.T, flat))

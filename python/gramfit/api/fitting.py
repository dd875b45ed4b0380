"""From data to a Fit."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.driver import Problem, open_problem
from gramfit.api.finishing import finish
from gramfit.backends.settings import hold_backend
from gramfit.columns.categories import Categorical
from gramfit.inference.fit_results import FitResults
from gramfit.moments.sample_moments import SampleMoments
from gramfit.results.fit import Fit
from gramfit.solve.exact.plan import solve_moments, solve_source
from gramfit.solve.solution import Solution
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Schema, Source

if TYPE_CHECKING:
    from gramfit.effects.fitting import Absorption


def _with_effects(absorb: Callable[[Options], "Absorption"], options: Options) -> FitResults:
    options = replace(options, intercept=False)  # the effects hold the constant
    effects = absorb(options)
    within, solved = effects.source, effects.put_back(effects.solve(options), options)
    return finish(effects.demeaned.moments, within.schema, within, options, *solved)


def fit_source(source: Source, options: Options) -> Fit:
    """Fit any Source. It must already drop missing values if `options` asks for that."""
    with hold_backend():
        if options.absorbed:
            from gramfit.effects.fitting import absorb  # loads on first use

            return Fit(_with_effects(partial(absorb, source), options))
        moments, solution = solve_source(source, options)
        return Fit(finish(moments, source.schema, source, options, solution))


def fit_moments(
    moments: SampleMoments,
    schema: Schema,
    source: Source | None,
    options: Options,
    solution: Solution | None = None,
) -> Fit:
    """Fit moments that are already known. `source` holds their rows, if they are at hand."""
    solution = solution or solve_moments(moments, schema, source, options)
    return Fit(finish(moments, schema, source, options, solution))


def _fit_instrumented(problem: Problem) -> Fit:
    from gramfit.api.two_stage import fit_two_stages  # loads on first use

    second, first, stages = fit_two_stages(problem)
    problem.warn_of_notes()
    first_stage = fit_of(problem._replace(design=stages.first[1]), first)
    return Fit(fit_of(problem, second)._results, stages.second[1], first_stage)


def fit_problem(problem: Problem) -> Fit:
    if problem.stages:
        return _fit_instrumented(problem)
    source, options, moments = problem.source, problem.options, problem.moments
    if options.absorbed:
        results = _with_effects(problem.absorb, options)
    elif moments is None:
        results = fit_source(source, options)._results
    else:
        results = fit_moments(moments, source.schema, source, options)._results
    problem.warn_of_notes()
    return fit_of(problem, results)


def fit_of(problem: Problem, results: FitResults) -> Fit:
    """The Fit, with its design and the units of a file's columns, so as to read other tables."""
    if (units := problem.table.units) is not None:
        results = replace(results, schema=replace(results.schema, units=units))
    return Fit(results, problem.design)


def fit_table(data: DataLike, arguments: Mapping[str, Any], options: Options) -> Fit:
    """`arguments` are an entry point's: see `open_problem`."""
    with hold_backend():
        return fit_problem(open_problem(data, arguments, options))


@answers_spellings
def fit(
    X: DataLike,
    y: DataLike,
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
    endogenous: Categorical = None,
    instruments: DataLike = None,
    categorical: Categorical = None,
    progress: bool | None = False,
) -> Fit:
    """Minimise sum(weights * residuals**2) + alpha * sum(coef**2) + l1 * sum(abs(coef)).

    Parameters
    ----------
    X : (n, d) or (n,) array, memmap, list, sparse matrix, or table
        It is neither copied nor written to. A table is a pandas, polars or Arrow frame, a dict of
        columns, or one that is read a chunk at a time: `gramfit.scan`, a polars LazyFrame, a DuckDB
        relation, an Arrow dataset or stream, or a Dask frame.
    y : (n,) or (n, k)
        This, `weights` and any labels may name columns of X, which are then no features.
    intercept : bool
        The intercept is never penalised.
    weights : (n,), optional
        A row of weight 0 is as if absent.
    weight_kind : "precision" or "frequency"
        Changes the statistics, not the coefficients.
    alpha : float
        The ridge penalty.
    l1 : float
        The lasso penalty. scikit-learn's `Lasso(a)` is l1 = 2 * n * a.
    bounds : (low, high), optional
        Limits on `coef`. Each is None, a number, a value for each feature, or a dict by name.
    solver : "auto", "cholesky", "pinv" or "cg"
        "cholesky" raises on dependent columns, where the others give the fit of least norm.
    refine : "auto", True or False
        Read the data again as the accuracy promise needs, until the last digit, or never.
    missing : "raise" or "drop"
    cov : "classical", "HC0" to "HC3", "cluster", "CR3", "HAC", "DK", or None
        The covariance behind standard errors. A robust one reads the data once more.
        With None there are no standard errors, and no work is done for them.
    clusters : (n,) or (n, 2), optional
        With cov="cluster": a label for each row, or a frame or array with two sets of them.
        cov="CR3", the jackknife for few or uneven clusters, takes one set.
    lags : int, optional
        With cov="HAC" or "DK": how many steps of `time` apart noise may be correlated. Without
        `time`, the rows are the steps. For "DK" it defaults to the fourth root of the periods.
    absorb : (n,) or (n, sets), optional
        Labels whose levels each get an effect, as dummies would give them.
    unit, time : (n,), optional
        The series that each row belongs to, and its number or date. cov="HAC" then stays within
        units, and cov="DK" (Driscoll-Kraay) sums over them. `time` alone is one series.
    endogenous : names or positions, optional
        Features that are correlated with the noise. The fit is then two-stage least squares.
    instruments : (n,) or (n, q), or names of columns of X, optional
        At least one for each endogenous term. The other features are their own instruments.
    categorical : names or positions, optional
        Columns of text or codes to fit as categories, besides those of a categorical type.
    progress : bool or None
        Show a bar on stderr while a table is read. With None, only if that is a terminal.
    """
    options = Options.of(arguments := locals())
    arrays = type(X) is type(y) is np.ndarray and not isinstance(weights, str | list | tuple)
    if arrays and clusters is absorb is time is categorical is endogenous is instruments is None:
        # Nothing is to be learnt, and the layers would slow a small fit.
        return fit_source(MemorySource(X, y, weights, drop=options.drop), options)
    return fit_table(X, arguments, options)

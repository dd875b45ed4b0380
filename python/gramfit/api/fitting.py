"""From data to a Fit."""

from dataclasses import replace

from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.backends.settings import hold_backend
from gramfit.data.categories import Categorical, category_keys
from gramfit.data.dropped import warn_of_harm
from gramfit.data.source import Schema, Source
from gramfit.data.sources.memory import MemorySource
from gramfit.design.categories import learn_levels
from gramfit.inference.covariance import covariance_of
from gramfit.inference.record import Record
from gramfit.inference.statistics import check_frequencies
from gramfit.moments.state import State
from gramfit.results.fit import Fit
from gramfit.solve.effects.absorbed import Absorbed
from gramfit.solve.exact.choice import solve_source, solve_state
from gramfit.solve.solution import Solution


def _finish(
    state: State,
    schema: Schema,
    source: Source | None,
    options: Options,
    solution: Solution,
    absorbed: Absorbed | None = None,
) -> Fit:
    record = Record(
        schema,
        options,
        solution,
        state.mean,
        state.squares_about(mean=options.intercept),
        state.weight,
        state.log_weight,
        state.n_rows,
        state.n_dropped,
        source.passes if source else 1,
        mean_error=state.mean_error,
        gaps=state.gaps,
        absorbed=absorbed,
    )
    warn_of_harm(state, schema)
    if options.weight_kind == "frequency":
        check_frequencies(record)
    if source:
        record = covariance_of(options).estimate(record, source)
        if source.passes > record.passes:
            record = replace(record, passes=source.passes)
    fit = Fit(record)
    if record.robust_root is not None:
        _ = fit.stderr  # They were asked for and hard to get, so any warning is due now.
    return fit


def fit_source(source: Source, options: Options) -> Fit:
    """Fit any Source. It must already drop missing values if `options` asks for that."""
    if not source.rereadable:
        options.check_one_pass("these can be read only once. Pass a list, or a function.")
    with hold_backend():
        if options.absorbed:
            from gramfit.solve.effects.fitting import solve_absorbed  # loads on first use

            options = replace(options, intercept=False)  # the effects hold the constant
            state, within, solution, absorbed = solve_absorbed(source, options)
            return _finish(state, within.schema, within, options, solution, absorbed)
        state, solution = solve_source(source, options)
        return _finish(state, source.schema, source, options, solution)


def fit_state(
    state: State,
    schema: Schema,
    source: Source | None,
    options: Options,
    solution: Solution | None = None,
) -> Fit:
    """Fit moments that are already known. `source` holds their rows, if they are at hand."""
    solution = solution or solve_state(state, schema, source, options)
    return _finish(state, schema, source, options, solution)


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
    categorical: Categorical = None,
) -> Fit:
    """Minimise sum(weights * residuals**2) + alpha * sum(coef**2) + l1 * sum(abs(coef)).

    Parameters
    ----------
    X : (n, d) or (n,) array, memmap, list, sparse matrix, or pandas, polars or Arrow frame
        It is neither copied nor written to.
    y : (n,) or (n, k)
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
    cov : "classical", "HC0" to "HC3", "cluster", "HAC", or None
        The covariance behind standard errors. A robust one reads the data once more.
        With None there are no standard errors, and no work is done for them.
    clusters : (n,) or (n, 2), optional
        With cov="cluster": a label for each row, or a frame or array with two sets of them.
    lags : int, optional
        With cov="HAC": how many rows apart, in their given order, noise may be correlated.
    absorb : (n,) or (n, sets), optional
        Labels whose levels each get an effect of their own, as dummies would give them.
    categorical : names or positions, optional
        Columns of text or codes to fit as categories, besides those of a categorical type.
    """
    options = Options.of(locals())
    source = MemorySource(
        X,
        y,
        weights,
        clusters=clusters,
        absorb=absorb,
        categorical=() if categorical is None else category_keys(categorical),
        drop=options.drop,
    )
    return fit_source(learn_levels(source, options), options)

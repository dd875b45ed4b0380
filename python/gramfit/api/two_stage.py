"""From a problem whose features include instruments to a Fit and its first stage.

Each stage is a recombination of the problem's columns, so effects and covariances need know nothing
of instruments.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._errors import AccuracyWarning, InputError, hold_warnings, list_names, warn
from gramfit._limits import check_memory
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.api.driver import Problem
from gramfit.api.finishing import finish, results_of
from gramfit.design.stages import Stages
from gramfit.effects.absorbed import Absorbed
from gramfit.effects.fitting import Absorption
from gramfit.inference import accuracy
from gramfit.inference.both_stages import presummed
from gramfit.inference.covariance import Covariance, covariance_of
from gramfit.inference.fit_results import FitResults
from gramfit.inference.instruments import FirstStage, classical_tests
from gramfit.inference.lone_features import with_lone_instruments
from gramfit.inference.statistics import with_robust_errors
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import EPS, Equations, row_norms
from gramfit.moments.measure import measure
from gramfit.moments.recombined import Recombination, picking
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.exact.plan import solve_moments
from gramfit.solve.exact.refine import RSS_GOAL
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL, PROMISE, Solution, warn_of_dependence, warn_of_error
from gramfit.solve.two_stage import Positions, SecondStage, solve_second_stage
from gramfit.sources.dropped import warn_of_harm
from gramfit.sources.source import Schema, Source

_WEAK = "the instruments are too weak, or the columns too nearly dependent."
_ONE_PASS = (
    "one pass over the data cannot give more. Leave refine on, with rows that can be reread."
)


class _Rows(NamedTuple):
    """Rows with their moments, and with any effects taken off."""

    source: Source
    moments: SampleMoments
    effects: Absorption | None

    def picked(self, schema: Schema, columns: Ints) -> "_Rows":
        pick = picking(schema, columns, len(self.moments.mean))
        if self.effects is None:
            return _Rows(
                pick.source(self.source, self.moments.mean), pick.moments(self.moments), None
            )
        effects = self.effects.picked(pick)
        return _Rows(effects.source, effects.moments, effects)

    def with_effects(
        self, solution: Solution, options: Options
    ) -> tuple[Solution, Absorbed | None]:
        return self.effects.put_back(solution, options) if self.effects else (solution, None)


def _measured(problem: Problem, options: Options) -> _Rows:
    source = problem.source
    if options.absorbed:
        effects = problem.absorb(options)
        return _Rows(effects.source, effects.moments, effects)
    check_memory(source.schema.n_features, "Absorb categories, or fit fewer columns.")
    moments = problem.moments or source.run_first(measure, merge)
    check_moments(moments, source.schema, centred=options.intercept)
    return _Rows(source, moments, None)


def _check_count(schema: Schema, stages: Stages) -> None:
    if len(stages.excluded) < len(stages.endogenous) or not len(stages.endogenous):
        endogenous, instruments = (
            list_names([schema.labels()[j] for j in columns]) or "none" for columns in stages[:2]
        )
        raise InputError(
            f"Too few instruments: each endogenous term needs one. The endogenous terms are "
            f"{endogenous}, and the instruments are {instruments}."
        )


def _check_instruments(rows: _Rows, first: Solution, excluded: Ints) -> None:
    assert first.dependent is not None
    if len(lost := excluded[first.dependent[excluded]]):
        schema = rows.source.schema
        names, cause = list_names([schema.labels()[j] for j in lost]), "the other columns"
        if schema.absorb_names:
            cause = f"the effects of {list_names(schema.absorb_names)}, alone or with other columns"
        raise InputError(
            f"The instrument(s) {names} are constant or are explained by {cause}, so they predict "
            "nothing new. Remove what is redundant, or use other instruments."
        )


def _first_stage(
    results: FitResults, rows: _Rows, at: Positions, second: SecondStage
) -> FirstStage:
    """Its projection has X^ in place of X, and y - (X - X^) b in place of y.

    Least squares on those rows has the coefficients b, and the residuals y - X b.
    """
    schema, moments, intercept = results.schema, rows.moments, results.options.intercept
    k, width, inside = schema.n_targets, len(moments.mean), np.isin(at.second, at.endogenous)
    predicted = np.zeros((len(at.endogenous), width))
    predicted[:, at.first] = second.predictors[inside]
    left = np.eye(width)[at.endogenous] - predicted
    targets = np.eye(k, width, width - k)
    targets -= np.einsum("kp,pw->kw", second.solution.predictor.coef[:, inside], left)
    columns = np.append(at.second, width + len(predicted) + np.arange(k))
    columns[np.flatnonzero(inside)] = width + np.arange(len(predicted))
    projection = Recombination(schema, columns, np.vstack([predicted, targets]))
    origin, offset = moments.mean * intercept, moments.mean_error * intercept
    return FirstStage(projection, origin, offset, inside, left[:, :-k], second.surplus)


def _sharing_a_pass(
    rows: _Rows, schema: Schema, options: Options, at: Positions, first: Factor, second: SecondStage
) -> tuple[Covariance | None, Covariance | None]:
    """Each stage's covariance, if one pass sums the scores of both. `schema` is the first's."""
    one_way = options.cov == "cluster" and len(schema.cluster_names) == 1
    if not (rows.effects and one_way) or options.refine is True:
        return None, None
    width = len(rows.moments.mean)
    targets = np.append(at.endogenous, np.arange(rows.source.schema.n_features, width))
    schema = replace(schema, n_targets=len(targets), single_target=False, target_names=None)
    both = rows.effects.source.recombined(picking(schema, np.append(at.first, targets), width))
    return presummed(both, at, first, second)


def _with_covariance(
    results: FitResults,
    rows: _Rows,
    at: Positions,
    second: SecondStage,
    covariance: Covariance | None,
) -> tuple[FitResults, Floats]:
    """Also gives the norm of the rounding in each target's residuals, as the scores see them."""
    moments, factor = rows.moments, second.solution.factor
    assert factor is not None
    first = _first_stage(results, rows, at, second)
    projection, origin = first.projection, first.origin
    mean, mean_error = projection.means(origin, moments.mean, moments.mean_error)
    d = len(at.second)
    squares = np.where(results.squares[:d] > 0, factor.scale**2, 0)
    squares = np.append(squares, second.explained + second.solution.rss)
    projected = replace(results, mean=mean, mean_error=mean_error, squares=squares)
    if rows.effects:
        source: Source = rows.effects.source.recombined(projection)
    else:
        source = projection.source(rows.source, origin)
    covariance = covariance or covariance_of(results.options, first, rows.source)
    projected = covariance.estimate(projected, source)
    raw = rows.effects.demeaned.before if rows.effects else moments
    norms = np.sqrt(raw.squares_about(mean=results.centred and results.centred_total is None))
    rounding = EPS * row_norms(projection.combinations[-len(second.explained) :] * norms)
    restored = replace(projected, mean=results.mean, mean_error=results.mean_error)
    return replace(restored, squares=results.squares, stderr=None), rounding


def _gaps(moments: SampleMoments, schema: Schema, second: Schema) -> Ints | None:
    """The counts of missing values, for the columns of the second stage."""
    if moments.gaps is None:
        return None
    places = {name: j for j, name in enumerate(schema.columns.labels())}
    features = [places[name] for name in second.columns.labels()]
    gaps = np.append(moments.gaps[features], moments.gaps[len(places) :])
    return gaps if gaps.any() else None


def fit_two_stages(problem: Problem) -> tuple[FitResults, FitResults, Stages]:
    """The results of the fit and of its first stage."""
    assert problem.stages is not None
    options = (
        replace(problem.options, intercept=False) if problem.options.absorbed else problem.options
    )
    _check_count(problem.source.schema, problem.stages(problem.source.schema))
    rows = _measured(problem, options)
    schema, moments = rows.source.schema, rows.moments
    _check_count(schema, stages := problem.stages(schema))  # singletons may have taken levels
    at = Positions.of(schema.n_features, stages.endogenous, stages.excluded)
    first_rows = rows.picked(stages.first[0], np.append(at.first, at.endogenous))
    row_error = 2 * EPS + float(rows.effects.demeaned.errors.max()) ** 2 if rows.effects else 0.0
    again = rows.source.rereadable and options.refine

    # Weak instruments magnify the first stage's error, so it may be solved again to its last digit.
    for attempt in (options, replace(options, refine=True)):
        with hold_warnings() as of_first:
            first = solve_moments(first_rows.moments, stages.first[0], first_rows.source, attempt)
        _check_instruments(first_rows, first, np.searchsorted(at.first, stages.excluded))
        second, estimate = solve_second_stage(moments, rows.source, options, at, first, row_error)
        solution = second.solution
        enough = solution.error <= GOAL and solution.factor_error <= accuracy.PROMISE / 16
        if enough or not again or first.error <= EPS:
            break

    targets = np.arange(schema.n_features, len(moments.mean))
    structural = rows.picked(stages.second[0], np.append(at.second, targets))
    assert first.factor is not None
    assert solution.dependent is not None
    if solution.dependent.any():
        warn_of_dependence(stages.second[0], solution.dependent, solution.rank)
    warn_of_harm(moments, schema)
    solution, absorbed = structural.with_effects(solution, options)
    results = results_of(structural.moments, stages.second[0], options, solution, absorbed)
    shared = _sharing_a_pass(rows, stages.first[0], options, at, first.factor, second)
    with hold_warnings() as more:
        with_effects = first_rows.with_effects(first, options)
        first_results = finish(
            first_rows.moments,
            stages.first[0],
            first_rows.source,
            options,
            *with_effects,
            shared[0],
        )
    results, rounding = _with_covariance(results, rows, at, second, shared[1])
    results = with_lone_instruments(results, first_results, second.predictors)

    noisy = np.sqrt(solution.rss) > 16 * rounding
    of_errors = max(second.solution.factor_error, float((estimate.rss_error * noisy).max()) / 2)
    if options.robust and noisy.any():
        of_errors = max(of_errors, float((rounding[noisy] / np.sqrt(solution.rss[noisy])).max()))
    if not second.solution.error <= PROMISE:
        warn_of_error(solution.error, _WEAK if again else _ONE_PASS)
    elif of_errors > 10 * RSS_GOAL and not math.isnan(of_errors):
        warn_of_error(of_errors, _WEAK if again else _ONE_PASS, "RSS and the standard errors")
    for warning in (caught for caught in (*of_first, *more) if isinstance(caught, AccuracyWarning)):
        warn(f"In the first stage: {warning}", AccuracyWarning)
    gram = Equations.of(moments, intercept=options.intercept, alpha=0.0).gram
    names = tuple(schema.labels()[j] for j in stages.excluded)
    results = replace(
        results,
        gaps=_gaps(moments, schema, stages.second[0]),
        passes=rows.source.passes,
        instrumented=classical_tests(gram, first.factor, second, at, names),
    )
    return with_robust_errors(results), first_results, stages

"""From a solution to the results of a fit, with their covariance."""

from dataclasses import replace

from gramfit._options import Options
from gramfit.effects.absorbed import Absorbed
from gramfit.inference.constant import spans_constant
from gramfit.inference.covariance import Covariance, covariance_of
from gramfit.inference.fit_results import FitResults
from gramfit.inference.statistics import check_frequencies, with_robust_errors
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.solution import Solution
from gramfit.sources.dropped import warn_of_harm
from gramfit.sources.source import Schema, Source


def results_of(
    moments: SampleMoments,
    schema: Schema,
    options: Options,
    solution: Solution,
    absorbed: Absorbed | None,
    passes: int = 1,
) -> FitResults:
    centred_total = None
    if not (options.intercept or absorbed) and spans_constant(moments, schema, solution.factor):
        centred_total = moments.squares_about(mean=True)[schema.n_features :]
    results = FitResults(
        schema,
        options,
        solution,
        moments.mean,
        moments.squares_about(mean=options.intercept),
        moments.weight,
        moments.log_weight,
        moments.n_rows,
        moments.n_dropped,
        passes,
        mean_error=moments.mean_error,
        gaps=moments.gaps,
        absorbed=absorbed,
        centred_total=centred_total,
    )
    if options.weight_kind == "frequency":
        check_frequencies(results)
    return results


def finish(
    moments: SampleMoments,
    schema: Schema,
    source: Source | None,
    options: Options,
    solution: Solution,
    absorbed: Absorbed | None = None,
    covariance: Covariance | None = None,
) -> FitResults:
    warn_of_harm(moments, schema)
    results = results_of(
        moments, schema, options, solution, absorbed, source.passes if source else 1
    )
    if source:
        results = (covariance or covariance_of(options)).estimate(results, source)
        if source.passes != results.passes:
            results = replace(results, passes=source.passes)
    return with_robust_errors(results)

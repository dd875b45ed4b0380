"""From a solution to the record of a fit, with its covariance."""

from dataclasses import replace

from gramfit._options import Options
from gramfit.effects.absorbed import Absorbed
from gramfit.inference.constant import spans_constant
from gramfit.inference.covariance import covariance_of
from gramfit.inference.record import Record
from gramfit.inference.statistics import check_frequencies, with_robust_errors
from gramfit.moments.state import State
from gramfit.solve.solution import Solution
from gramfit.sources.dropped import warn_of_harm
from gramfit.sources.source import Schema, Source


def record_of(
    state: State, schema: Schema, options: Options, solution: Solution, absorbed: Absorbed | None
) -> Record:
    centred_total = None
    if not (options.intercept or absorbed) and spans_constant(state, schema, solution.factor):
        centred_total = state.squares_about(mean=True)[schema.n_features :]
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
        passes=1,
        mean_error=state.mean_error,
        gaps=state.gaps,
        absorbed=absorbed,
        centred_total=centred_total,
    )
    if options.weight_kind == "frequency":
        check_frequencies(record)
    return record


def with_covariance(record: Record, source: Source) -> Record:
    record = covariance_of(record.options).estimate(record, source)
    return replace(record, passes=source.passes) if source.passes != record.passes else record


def finish(
    state: State,
    schema: Schema,
    source: Source | None,
    options: Options,
    solution: Solution,
    absorbed: Absorbed | None = None,
) -> Record:
    warn_of_harm(state, schema)
    record = record_of(state, schema, options, solution, absorbed)
    return with_robust_errors(with_covariance(record, source) if source else record)

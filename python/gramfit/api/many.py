"""What groups and windows share: the ladder for the hardest fits, and the warnings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from gramfit._errors import AccuracyWarning, RankWarning, hold_warnings, warn
from gramfit._options import Options
from gramfit._tables import dense, rows_of
from gramfit._types import Array, DataLike, Flags, Floats, Ints, Table
from gramfit.api.driver import Problem, check_formula, open_problem
from gramfit.api.fitting import fit_source
from gramfit.backends.many import DETAILS, STDERR
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import note_size
from gramfit.columns import precision
from gramfit.design.cells import CellForms, category_products, cell_forms
from gramfit.design.plain import PLAIN
from gramfit.design.protocol import Design
from gramfit.inference.constant import spans_constant
from gramfit.many.rows import written_out
from gramfit.many.solve import Batch
from gramfit.moments.checks import check_moments
from gramfit.moments.sample_moments import SampleMoments
from gramfit.results.fit import Fit
from gramfit.solve.solution import GOAL, PROMISE, digits_of
from gramfit.sources.dropped import warn_of_harm
from gramfit.sources.memory import MemorySource
from gramfit.sources.roles import Roles
from gramfit.sources.source import Schema, Source

# The ladder takes the worst fits only, so that time stays linear. A call costs about as much as
# this many rows. There is time for a thousand calls, and for this many times the rows besides.
_CALL_ROWS = 2000
_LADDER_PASSES = 4


class Opened(NamedTuple):
    """What many fits need of a `Problem`."""

    source: Source
    options: Options
    schema: Schema  # with the units of a file's columns, which later files must match
    design: Design = PLAIN
    roles: Roles = Roles({})
    cells: CellForms | None = None
    warn_of_notes: Callable[[], None] = lambda: None

    @classmethod
    def of(cls, problem: Problem) -> "Opened":
        source, options = problem.source, problem.options
        if options.absorbed:
            raise ValueError("Groups and windows absorb no effects. Write the labels as C(name).")
        schema = replace(source.schema, units=problem.table.units)
        products = category_products(schema) or problem.learner.products
        cells = cell_forms(products, schema.n_features, intercept=options.intercept)
        design, roles = problem.design, problem.roles
        return cls(source, options, schema, design, roles, cells, problem.warn_of_notes)


def open_many(X: DataLike, arguments: Mapping[str, Any], options: Options) -> Opened:
    check_formula(arguments["formula"], y=arguments["y"])
    given: dict[str, Any] = {
        role: arguments.get(role) for role in ("y", "weights", "groups", "time")
    }
    arrays = all(value is None or type(value) is np.ndarray for value in given.values())
    if (
        arrays
        and type(X) is np.ndarray
        and arguments["formula"] is arguments["categorical"] is None
    ):
        # Nothing is to be learnt, and the layers would slow a small fit.
        source = MemorySource(X, drop=options.drop, **given)
        return Opened(source, options, source.schema)
    return Opened.of(open_problem(X, arguments, options, measure=False))


def check_rows(moments: SampleMoments, batch: Batch) -> Batch:
    """Check all the rows together. If the terms span a constant there, they do in each fit."""
    if not moments.n_rows:
        check_moments(moments, batch.schema, centred=True)
    warn_of_harm(moments, batch.schema)
    note_size(moments.n_rows * batch.schema.n_features)
    if batch.options.intercept:
        return batch
    return replace(batch, centred=spans_constant(moments, batch.schema, None))


def take(rows: Rows, index: Ints) -> Rows:
    """`index` rises. Consecutive rows are not copied."""
    consecutive = len(index) and index[-1] - index[0] == len(index) - 1
    selection = slice(index[0], index[-1] + 1) if consecutive else index
    weights = None if rows.weights is None else rows.weights[selection]
    return Rows(written_out(rows_of(rows.x, selection)), rows_of(rows.y, selection), weights)


def copied(rows: Rows) -> Rows:
    """The buffers of a batch may be used again. Each column keeps its precision."""
    x, y = (np.array(dense(side)) for side in (rows.x, rows.y))
    weights = np.ones(len(y)) if rows.weights is None else rows.weights.astype(np.float64)
    return Rows(precision.written_out(x, precision.roundoff_by_type(rows.x)), y, weights)


def joined(copies: Sequence[Rows]) -> Rows:
    roundoff = reduce(precision.coarser, (precision.roundoff_by_type(copy.x) for copy in copies))
    parts = ((dense(copy.x), copy.y, copy.weights) for copy in copies)
    x, y, weights = map(np.concatenate, zip(*parts, strict=True))
    return Rows(precision.written_out(x, roundoff), y, weights)


def hardest(batch: Batch, table: Floats, n_rows: int, most_rows: float = np.inf) -> Ints:
    """The fits that miss the accuracy goal, worst first, as many as there is time to refit."""
    error, sizes = batch.field(table, "error"), batch.field(table, "n_rows")
    if not len(hard := ((error > GOAL) & (sizes <= most_rows)).nonzero()[0]):
        return hard
    hard = hard[np.argsort(-error[hard], kind="stable")]
    in_time = np.cumsum(sizes[hard] + _CALL_ROWS) <= 1000 * _CALL_ROWS + _LADDER_PASSES * n_rows
    return np.asarray(hard[in_time & (np.cumsum(sizes[hard]) <= most_rows)])


def _as_argument(x: Table) -> DataLike:
    """Each column keeps its precision, at which rank is judged."""
    return {str(j): column for j, column in enumerate(x)} if isinstance(x, tuple) else x


def fit_alone(batch: Batch, table: Floats, i: int, rows: Rows) -> Fit | None:
    """Fit one group or window by itself, and put that in the table. None if it is out of range."""
    (x, y, weights), schema = rows, batch.schema
    y = dense(y)[:, 0] if schema.single_target else dense(y)
    with hold_warnings() as warnings:
        try:
            source = MemorySource(_as_argument(x), y, weights, needs_features=False)
            fit = fit_source(source, batch.options)
        except ValueError:
            return None
        fields = {"n_rows": fit.n_rows, "r2": fit.r2, "params": fit.params, "rank": fit.rank or 0}
        if batch.level >= STDERR and not batch.options.alpha:
            fields["stderr"] = fit.stderr
    results = fit._results
    if batch.level >= DETAILS:
        rest = 0.0 if results.mean_error is None else results.mean_error
        fields |= {"mean": results.mean, "mean_error": rest, "squares": results.squares}
        fields["weight"] = results.weight
    doubted = any(isinstance(warning, AccuracyWarning) for warning in warnings)
    fields["error"] = min(max(results.solution.error, 2 * PROMISE), 0.5) if doubted else 0.0
    for name, values in fields.items():
        table[i, batch.columns[name]] = np.ravel(values, order="F")
    return Fit(replace(results, schema=schema))


def _some(flags: Flags, noun: str, name: Callable[[int], str]) -> str:
    count = np.count_nonzero(flags)
    return f"{count:,} of {len(flags):,} {noun} (the first is {name(int(flags.argmax()))})"


def warn_of_fits(
    batch: Batch, table: Floats, lost_rank: Floats | int, noun: str, name: Callable[[int], str]
) -> None:
    """At most one warning of each kind for all the fits. Those with no sure digit become NaN."""
    n_rows, rank, error = (batch.field(table, key) for key in ("n_rows", "rank", "error"))
    short = (rank + lost_rank < batch.schema.n_features) & (n_rows >= batch.least_rows)
    short, faults = short & (not batch.options.alpha), []
    if (inexact := error > PROMISE).any():
        lost = error >= 1
        table[lost, batch.columns["r2"].start :], rank[lost] = np.nan, 0
        short &= ~lost
        if (inexact := inexact & ~lost).any():
            faults.append(
                f"Trust about {digits_of(error[inexact].max())} digits of "
                f"{_some(inexact, noun, name)}: their columns are too nearly dependent."
            )
        if lost.any():
            faults.append(
                f"{_some(lost, noun, name)} are NaN: their columns are too nearly dependent, or "
                "their squares too large or small for float64. Rescale or remove such columns."
            )
        warn(" ".join(faults), AccuracyWarning)
    faults = []
    if short.any():
        faults.append(
            f"{_some(short, noun, name)} have too few rows, or columns that are constant or "
            "linearly dependent. Each has the fit of least norm, and its rank shows it."
        )
    if noun == "groups" and (empty := n_rows == 0).any():
        faults.append(f"{_some(empty, noun, name)} have no rows left, and are NaN.")
    if faults:
        warn(" ".join(faults), RankWarning)


def fields_of(batch: Batch, table: Floats) -> dict[str, Array]:
    return {name: table[:, columns] for name, columns in batch.columns.items()}

"""A fit for every group of the rows."""

from functools import partial
from operator import add

import numpy as np

from gramfit._errors import InputError
from gramfit._options import Options
from gramfit._types import Array, DataLike, Floats, Ints
from gramfit.api import many
from gramfit.api.lacking import absent_from_groups, lacking_fields
from gramfit.backends.many import DETAILS
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend, hold_backend
from gramfit.columns.categories import Categorical
from gramfit.columns.levels import Levels, used
from gramfit.many.groups import numbered, places_in, solve_groups, sum_groups
from gramfit.many.rows import describe, groups_in
from gramfit.many.solve import Batch
from gramfit.moments.sample_moments import SampleMoments
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Block, Source

# The most numbers of a streamed table that are held for the ladder.
_HELD_NUMBERS = 1 << 23
# The kernels of one fit are several times quicker than lanes from about this many features. They
# repay the cost of a call once a group takes this many multiply-adds.
_WIDE = 24
_WORTH_A_CALL = 4_000_000


def _suits_a_loop(source: Source) -> bool:
    if not isinstance(source, MemorySource) or (d := source.schema.n_features) < _WIDE:
        return False
    count = np.count_nonzero(used(groups_in(source.block(slice(0, source.n_rows)))))
    return bool((source.n_rows + count * d) * d * d > count * _WORTH_A_CALL)


def _copy_rows(groups: Levels, places: Ints, block: Block) -> list[tuple[Rows, Ints]]:
    codes = places_in(block, groups, places)
    index = np.flatnonzero(codes >= 0)
    return [(many.copied(many.take(block.rows, index)), codes[index])]


def _fit_each(
    batch: Batch, table: Floats, source: Source, groups: Levels, chosen: Ints
) -> dict[int, Fit]:
    """Fit the chosen groups one by one, with one more reading."""
    if not len(chosen):
        return {}
    places = numbered(chosen, len(groups))
    if isinstance(source, MemorySource):
        block = source.block(slice(0, source.n_rows))
        rows, codes = block.rows, places_in(block, groups, places)
    else:
        copies = source.run(partial(_copy_rows, groups, places), add)
        rows = many.joined([copy for copy, _ in copies])
        codes = np.concatenate([part for _, part in copies])
    order, edges = current_backend().sort_codes(codes, len(chosen))
    fits = {}
    for j, i in enumerate(chosen.tolist()):
        if len(index := order[edges[j] : edges[j + 1]]):
            batch.field(table, "n_rows")[i] = len(index)
            if fit := many.fit_alone(batch, table, i, many.take(rows, index)):
                fits[i] = fit
            elif np.isnan(table[i, batch.columns["params"]]).all():
                batch.field(table, "error")[i] = np.inf
    return fits


def _set_names(problem: many.Opened, count: int) -> tuple[str, ...]:
    if named := problem.roles.named.get("groups"):
        return tuple(column for columns in named.values() for column in columns)
    names = problem.schema.set_names("groups")
    if len(names) != count:
        return tuple(f"groups{j}" for j in range(count))
    return ("group",) if names == ("groups0",) else names


def fit_each_group(problem: many.Opened) -> tuple[Fits, SampleMoments]:
    """Also returns the counts of the rows that were fitted and dropped."""
    source = problem.source
    batch = Batch(problem.schema, problem.options, DETAILS)
    batch.check_groups(1)
    in_memory = isinstance(source, MemorySource)
    # What is slow to read starts in double-double, which seldom has to read it again.
    parts = 0 if _suits_a_loop(source) else 1 if in_memory else 2
    survey = sum_groups(batch, source, parts)
    (groups, _, totals), moments = survey.sums[0], survey.moments
    assert moments is not None
    batch = many.check_rows(moments, batch)
    if parts:
        table = solve_groups(batch, source, survey, parts)
        width = batch.schema.n_features + batch.schema.n_targets
        most_rows = np.inf if in_memory else _HELD_NUMBERS / width * source.rereadable
        chosen = many.hardest(batch, table, moments.n_rows, most_rows)
    else:
        table, chosen = np.tile(batch.no_fit, (len(groups), 1)), np.arange(len(groups))
    alone = _fit_each(batch, table, source, groups, chosen)
    fields, lost_rank = dict[str, Array](), np.zeros(len(table))
    if cells := problem.cells:
        absent, sizes = absent_from_groups(batch, table, cells, source, groups)
        fields, lost_rank = lacking_fields(batch, table, cells, absent, sizes)
    many.warn_of_fits(batch, table, lost_rank, "groups", partial(describe, groups))
    problem.warn_of_notes()
    fields |= many.fields_of(batch, table)
    del fields["remainder"]  # groups predict about their means
    fields |= {"n_dropped": totals[:, :1], "log_weight": totals[:, 1:]}
    names = _set_names(problem, len(groups.parts) or 1)
    fits = Fits(batch.schema, batch.options, problem.design, fields, groups, names, alone=alone)
    return fits, moments


def fit_groups(
    X: DataLike,
    y: DataLike = None,
    groups: DataLike = None,
    *,
    formula: str | None = None,
    intercept: bool = True,
    weights: DataLike = None,
    alpha: float = 0.0,
    missing: str = "raise",
    categorical: Categorical = None,
    progress: bool | None = False,
) -> Fits:
    """Fit each group of rows by itself, as `gramfit.fit` would, in one call.

    A group with too few rows or dependent columns shows in `rank`, and spoils no other. A level of
    a category that a group lacks has NaN there.

    Parameters
    ----------
    X, y, intercept, weights, alpha, missing, categorical, progress
        As in `gramfit.fit`, so X may be any table.
    groups : names of columns, or an (n,) or (n, sets) array or frame
        A label of any type for each row, in any order. With several columns, each combination that
        occurs is a group.
    formula : str, optional
        In place of y, as for `gramfit.fit_formula`. It learns its levels, means and knots from all
        the rows, so that its terms mean the same in every group.
    """
    options = Options.of(arguments := dict(locals()))
    if groups is None:
        raise InputError("groups must name a column, or have a label for each row; got None.")
    with hold_backend():
        return fit_each_group(many.open_many(X, arguments, options))[0]

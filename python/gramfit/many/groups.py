"""The moments of every group, as a pass whose results merge, and their solutions."""

import math
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gramfit._types import Floats, Ints
from gramfit.backends.many import merge_ranges
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Levels, compact, recode, trimmed
from gramfit.columns.merging import unite
from gramfit.columns.precision import coarser
from gramfit.many.rows import groups_in, plain_pieces
from gramfit.many.solve import MOST_PARTS, RUN, Batch, cut
from gramfit.moments.measure import measure, measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.moments.sums import sum_columns
from gramfit.solve.solution import GOAL
from gramfit.sources.bad_values import labels_of, raise_for_bad_value
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Block, Source


class Sums(NamedTuple):
    """Of the groups that have a row among some rows."""

    groups: Levels
    moments: Floats  # a row for each group, as the back ends pack it
    totals: Floats  # (groups, 2): the rows dropped, and the sum of the logarithms of the weights


class Survey(NamedTuple):
    """The result of a pass. A group may be in several of the `sums`, until they are `united`."""

    sums: tuple[Sums, ...]
    moments: SampleMoments | None  # of all the rows, in the first pass
    roundoff: Floats | None = None  # of the features, as they came
    blocks: int = 1


def _run_length(batch: Batch) -> int:
    """Long enough that the moments of all runs are small beside X."""
    return max(RUN, 8 * batch.schema.n_features)


def _group_moments(
    batch: Batch, parts: int, rows: Rows, order: Ints, start: Ints, stop: Ints
) -> Floats:
    backend, shape, run = current_backend(), batch.shape(parts), _run_length(batch)
    middle = np.minimum(start + run, stop)
    moments = backend.run_moments(rows, order, start, middle, shape)
    if len(long := (middle < stop).nonzero()[0]):
        starts, stops, first = cut(middle[long], stop[long], run)
        runs, merge = backend.run_moments(rows, order, starts, stops, shape), batch.merge(parts)
        moments[long] = merge(moments[long], merge_ranges(merge, runs, first[:-1], first[1:]))
    return moments


def _totals(block: Block, order: Ints, start: Ints) -> Floats:
    totals = np.zeros((len(start), 2))
    if (weights := block.weights) is not None and len(start):
        if block.dropped_rows is not None:
            totals[:, 0] = np.add.reduceat(block.dropped_rows[order], start, dtype=np.int64)
        if weights.dtype != np.bool_:
            logs = np.log(weights + (weights == 0), dtype=np.float64)
            totals[:, 1] = np.add.reduceat(logs[order], start)
    return totals


def places_in(block: Block, groups: Levels, places: Ints) -> Ints:
    """For each row, the entry of `places` for its group. It is -1 if the row has no weight."""
    codes, levels = compact(groups_in(block))
    codes = recode(
        codes, places if levels is groups else recode(groups.find(levels, codes), places)
    )
    return codes if block.weights is None else np.where(block.weights != 0, codes, -1)


def _sums(batch: Batch, parts: int, only: tuple[Levels, Ints] | None, block: Block) -> Sums:
    """With 0 `parts` there are no moments. `only` numbers the groups to sum, and others -1."""
    if only is None:
        codes, groups = compact(groups_in(block))
    else:
        codes, groups = places_in(block, *only), Levels(np.arange(only[1].max() + 1))
    order, edges = current_backend().sort_codes(codes, len(groups))
    (present,) = (edges[:-1] < edges[1:]).nonzero()
    start, stop = edges[present], edges[present + 1]
    batch.check_groups(len(present))
    moments = np.empty((len(present), 0))
    if parts:
        moments = _group_moments(batch, parts, block.rows, order, start, stop)
    groups = groups if len(present) == len(groups) else groups[present]
    return Sums(groups, moments, _totals(block, order, start))


def _united(batch: Batch, parts: int, sums: tuple[Sums, ...]) -> Sums:
    if len(sums) == 1:
        return sums[0]
    codes, groups = trimmed(unite([part.groups for part in sums]))
    batch.check_groups(len(groups))
    order, edges = current_backend().sort_codes(codes, len(groups))
    moments = np.concatenate([part.moments for part in sums])
    totals = np.concatenate([part.totals for part in sums])[order]
    united, start, stop = moments[order[edges[:-1]]], edges[:-1] + 1, edges[1:]
    if parts and len(again := np.flatnonzero(start < stop)):
        # With each group's first entry removed, its others are still adjacent.
        later, merge = moments[np.delete(order, edges[:-1])], batch.merge(parts)
        ranges = start[again] - again - 1, stop[again] - again - 1
        united[again] = merge(united[again], merge_ranges(merge, later, *ranges))
    return Sums(groups, united, np.add.reduceat(totals, edges[:-1]) if len(groups) else totals)


def _merged(batch: Batch, parts: int, a: Survey, b: Survey) -> Survey:
    """Sums wait until they are as many as those already united, so that time stays linear."""
    sums = a.sums + b.sums
    if sum(len(part.groups) for part in sums[1:]) >= len(sums[0].groups):
        sums = (_united(batch, parts, sums),)
    moments = merge(a.moments, b.moments) if a.moments and b.moments else a.moments or b.moments
    return Survey(sums, moments, coarser(a.roundoff, b.roundoff), a.blocks + b.blocks)


def measure_all(batch: Batch, block: Block, *, counts_only: bool) -> SampleMoments:
    """Raises for a bad value. With no intercept, the products show if a constant is spanned.

    With one, `counts_only` gives a result with no columns, which is quicker for a small call.
    """
    if not batch.options.intercept:
        return measure(block)
    if not counts_only:
        return measure_columns(block)
    sums = sum_columns(block, np.zeros(batch.schema.n_features + batch.schema.n_targets))
    if not (np.isfinite(sums.squares).all() and math.isfinite(sums.weight)):
        raise_for_bad_value(block)
    none, n = np.empty(0), sums.n_rows
    return SampleMoments(
        none, none, np.empty((0, 0)), none, none > 0, n, n, 0.0, block.dropped, gaps=block.gaps
    )


def _survey(
    batch: Batch, parts: int, only: tuple[Levels, Ints] | None, block: Block, *, in_memory: bool
) -> Survey:
    moments = None
    if not only:
        labels_of(block, "groups")  # raises if a row has none
        # Later readings of a lazy table are checked against the moments of its columns.
        moments = measure_all(batch, block, counts_only=in_memory)
    pieces = plain_pieces(block) if parts else [block]
    surveys = (Survey((_sums(batch, parts, only, piece),), None) for piece in pieces)
    sums, _, _, blocks = reduce(partial(_merged, batch, parts), surveys)
    return Survey(sums, moments, batch.roundoff(block.rows, max(parts, 1)), blocks)


def sum_groups(
    batch: Batch, source: Source, parts: int, only: tuple[Levels, Ints] | None = None
) -> Survey:
    """One pass. The result has one Sums, in which the groups are sorted."""
    visit = partial(_survey, batch, parts, only, in_memory=isinstance(source, MemorySource))
    survey: Survey = source.run(visit, partial(_merged, batch, parts))
    sums = _united(batch, parts, survey.sums)
    order = sums.groups.sorting()
    if (order[1:] < order[:-1]).any():
        sums = Sums(sums.groups[order], sums.moments[order], sums.totals[order])
    return survey._replace(sums=(sums,))


def numbered(chosen: Ints, count: int) -> Ints:
    """The place of each of `count` groups among those chosen, or -1."""
    places = np.full(count, -1)
    places[chosen] = np.arange(len(chosen))
    return places


def _solved(batch: Batch, survey: Survey, parts: int) -> Floats:
    rule = batch.rule(parts, 2 * _run_length(batch) + survey.blocks, survey.roundoff)
    return current_backend().solve_moments(survey.sums[0].moments, rule, batch.shape(parts))


def solve_groups(batch: Batch, source: Source, survey: Survey, parts: int) -> Floats:
    """The table. Groups that miss their bounds in these `parts` are read again, with more."""
    table, groups = _solved(batch, survey, parts), survey.sums[0].groups
    for more in range(parts + 1, MOST_PARTS + 1) if source.rereadable else ():
        if not len(hard := (batch.field(table, "error") > GOAL).nonzero()[0]):
            break
        again = sum_groups(batch, source, more, (groups, numbered(hard, len(table))))
        table[hard] = _solved(batch, again, more)
    return table

"""The rows of rolling fits, read into memory, with their groups and times."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Name
from gramfit._types import Array, Flags, Ints
from gramfit.api import many
from gramfit.backends.protocol import Rows
from gramfit.columns.levels import Codes, compact
from gramfit.columns.merging import join
from gramfit.columns.times import times_of
from gramfit.many.groups import measure_all
from gramfit.many.rows import describe, groups_in, written_out
from gramfit.many.solve import Batch
from gramfit.many.windows import check_windows
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.sources.bad_values import DROP_ADVICE
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Block, Source


class Series(NamedTuple):
    """Rows in their given order."""

    rows: Rows
    moments: SampleMoments
    groups: Codes | None
    times: Array | None
    timeless: Flags | None  # the rows whose time is missing
    locate: Callable[[int], str]


def _series_of(batch: Batch, block: Block) -> Series:
    moments, times, timeless = measure_all(batch, block, counts_only=True), None, None
    if len(clocks := block.sets("time")) > 1:
        raise InputError(Name("time"), f" must be one column; got {len(clocks)}.")
    if clocks:
        times, timeless = times_of(clocks[0]), clocks[0].gaps()
        for row in np.flatnonzero(timeless & (block.weights is None or block.weights != 0))[:1]:
            raise InputError(f"time is missing at {block.locate(int(row))}. ", DROP_ADVICE)
    rows = block.rows._replace(x=written_out(block.x))
    groups = compact(groups_in(block)) if block.sets("groups") else None
    return Series(rows, moments, groups, times, timeless, block.locate)


def _copied(batch: Batch, block: Block) -> list[Series]:
    series = _series_of(batch, block)
    times = None if series.times is None else series.times.copy()
    groups = series.groups and Codes(series.groups.codes.copy(), series.groups.levels)
    rows = many.copied(series.rows)
    return [series._replace(rows=rows, groups=groups, times=times, locate="row {}".format)]


def read_series(batch: Batch, source: Source) -> Series:
    """The result has a row for each row, so a streamed table is held as well."""
    if isinstance(source, MemorySource):
        check_windows(batch, source.n_rows)
        return _series_of(batch, source.block(slice(0, source.n_rows)))
    blocks = source.run(partial(_copied, batch), add)
    rows, moments, groups, times, timeless, _ = zip(*blocks, strict=True)
    check_windows(batch, sum(len(part.y) for part in rows))
    whole: Series = blocks[0]._replace(rows=many.joined(rows), moments=reduce(merge, moments))
    if whole.times is not None:
        typed = [part for part in times if len(part)] or times
        whole = whole._replace(times=np.concatenate(typed), timeless=np.concatenate(timeless))
    return whole._replace(groups=whole.groups and join(groups))


def series_codes(series: Series) -> tuple[Array | None, int]:
    """Each row's group, or -1 if it has no place in one, and their number. None if all are one."""
    codes, count = (series.groups.codes, len(series.groups.levels)) if series.groups else (None, 1)
    if series.timeless is not None and series.timeless.any():
        codes = np.where(series.timeless, -1, 0 if codes is None else codes)
    return codes, count


def tied_places(series: Series, times: Array, order: Ints | None, edges: Ints) -> Flags:
    """Which places have the time of the one before, in their group. Raises if time runs back."""
    follows = np.ones(len(times) + 1, np.bool_)
    follows[edges] = False
    follows = follows[1:-1]
    for place in np.flatnonzero(follows & (times[1:] < times[:-1]))[:1].tolist():
        before, row = (place, place + 1) if order is None else order[place : place + 2].tolist()
        group = series.groups and describe(series.groups.levels, series.groups.codes[row])
        raise InputError(
            f"Rows are out of time order{f' in group {group}' if group else ''}: "
            f"{series.locate(row)} has the time {times[place + 1]}, and {series.locate(before)} "
            f"has {times[place]}. Sort the rows by time"
            + ("." if group else ", or pass groups= if they are several series."),
            row=row,
        )
    return np.append(False, follows & (times[1:] == times[:-1]))


def last_of_ties(tied: Flags) -> Ints:
    """For each place, the last that has its time."""
    lasts = np.flatnonzero(~np.append(tied[1:], False))
    return np.repeat(lasts, np.diff(lasts, prepend=-1))

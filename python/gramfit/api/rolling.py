"""A fit for the window that ends at each row."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gramfit._checks import check_count, check_flag, check_number
from gramfit._doubled import affine
from gramfit._errors import InputError, InputTypeError, Name, Option
from gramfit._options import Options
from gramfit._tables import shape_of
from gramfit._types import Array, DataLike, Flags, Floats, Ints
from gramfit.api import many
from gramfit.api.lacking import absent_from_windows, lacking_fields
from gramfit.backends.many import PARAMS, STDERR
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend, hold_backend
from gramfit.columns.categories import Categorical
from gramfit.columns.levels import Codes, compact
from gramfit.columns.merging import join
from gramfit.columns.times import is_duration, nanoseconds, tick_of, times_of
from gramfit.design.cells import CellForms
from gramfit.many.groups import measure_all
from gramfit.many.rows import describe, groups_in, written_out
from gramfit.many.solve import Batch
from gramfit.many.windows import Windows, check_windows, solve_windows
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.results.fits import Fits
from gramfit.results.row_order import RowOrder
from gramfit.solve.solution import GOAL
from gramfit.sources.bad_values import DROP_ADVICE
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Block, Source

_NOT_GIVEN: Any = ...


class _Series(NamedTuple):
    """Rows in their given order."""

    rows: Rows
    moments: SampleMoments
    groups: Codes | None
    times: Array | None
    timeless: Flags | None  # the rows whose time is missing
    locate: Callable[[int], str]


def _series_of(batch: Batch, block: Block) -> _Series:
    moments, times, timeless = measure_all(batch, block), None, None
    if len(clocks := block.sets("time")) > 1:
        raise InputError(Name("time"), f" must be one column; got {len(clocks)}.")
    if clocks:
        times, timeless = times_of(clocks[0]), clocks[0].gaps()
        for row in np.flatnonzero(timeless & (block.weights is None or block.weights != 0))[:1]:
            raise InputError(f"time is missing at {block.locate(int(row))}. ", DROP_ADVICE)
    rows = block.rows._replace(x=written_out(block.x))
    groups = compact(groups_in(block)) if block.sets("groups") else None
    return _Series(rows, moments, groups, times, timeless, block.locate)


def _copied(batch: Batch, block: Block) -> list[_Series]:
    series = _series_of(batch, block)
    times = None if series.times is None else series.times.copy()
    groups = series.groups and Codes(series.groups.codes.copy(), series.groups.levels)
    rows = many.copied(series.rows)
    return [series._replace(rows=rows, groups=groups, times=times, locate="row {}".format)]


def _read(batch: Batch, source: Source) -> _Series:
    """The result has a row for each row, so a streamed table is held as well."""
    if isinstance(source, MemorySource):
        check_windows(batch, source.n_rows)
        return _series_of(batch, source.block(slice(0, source.n_rows)))
    blocks = source.run(partial(_copied, batch), add)
    rows, moments, groups, times, timeless, _ = zip(*blocks, strict=True)
    check_windows(batch, sum(len(part.y) for part in rows))
    return _Series(
        many.joined(rows),
        reduce(merge, moments),
        groups[0] and join(groups),
        None
        if times[0] is None
        else np.concatenate([part for part in times if len(part)] or times),
        None if times[0] is None else np.concatenate(timeless),
        blocks[0].locate,
    )


def _codes_of(series: _Series) -> tuple[Array | None, int]:
    """Each row's group, or -1 if it has no place in one, and their number. None if all are one."""
    codes, count = (series.groups.codes, len(series.groups.levels)) if series.groups else (None, 1)
    if series.timeless is not None and series.timeless.any():
        codes = np.where(series.timeless, -1, 0 if codes is None else codes)
    return codes, count


def _ties(series: _Series, times: Array, order: Ints | None, edges: Ints) -> Flags:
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


def _last_of_ties(tied: Flags) -> Ints:
    """For each place, the last that has its time."""
    lasts = np.flatnonzero(~np.append(tied[1:], False))
    return np.repeat(lasts, np.diff(lasts, prepend=-1))


def _fit_hardest(batch: Batch, table: Floats, rows: Rows, windows: Windows) -> None:
    place_of, places = np.empty(len(table), np.int64), np.arange(windows.edges[-1])
    place_of[windows.rows_at(places)] = places
    for row in many.hardest(batch, table, len(table)).tolist():
        end = place_of[row : row + 1]
        places = np.arange(windows.start_of(end)[0], end[0] + 1)
        window = many.take(rows, windows.rows_at(places))
        if growth := windows.growth:
            fading = growth.at(places, end) / growth.fraction[end]
            window = window._replace(
                weights=fading if window.weights is None else window.weights * fading
            )
        if fit := many.fit_alone(batch, table, row, window):
            predictor = fit._results.solution.predictor
            hi, lo = affine(predictor.intercept, predictor.coef, predictor.centre)
            table[row, batch.columns["remainder"]] = (predictor.level - hi) - lo


def _absent(series: _Series, cells: CellForms, windows: Windows, ends: Ints | None) -> Flags:
    """`ends` has the place at which each place's window ends, if that is not itself."""
    (x, _, weights), places = series.rows, np.arange(windows.edges[-1])
    index, ends = windows.rows_at(places), places if ends is None else ends
    start = windows.start_of(places)

    def never(flags: Flags) -> Flags:
        usable = (flags if weights is None else flags & (weights != 0))[index]
        absent = np.zeros(len(flags), np.bool_)
        absent[index] = np.maximum.accumulate(np.where(usable, places, -1))[ends] < start
        return absent

    return absent_from_windows(x, cells, never)


def _pandas_index(*arguments: DataLike) -> Any:
    for data in arguments:
        for column in data.values() if isinstance(data, Mapping) else [data]:
            if hasattr(column, "iloc") and not hasattr(column, "to_delayed"):
                return column.index
    return None


def _lengths(window: Any, halflife: Any, time: DataLike) -> list[Fraction | None]:
    """In rows, or both in nanoseconds."""
    given = {"window": window, "halflife": halflife}
    timed = [name for name, value in given.items() if is_duration(value)]
    if not timed:
        rows = None if window is None else Fraction(check_count("window", window))
        if halflife is None:
            return [rows, None]
        return [rows, Fraction(check_number("halflife", halflife, positive=True))]
    if len(timed) < sum(value is not None for value in given.values()):
        raise InputError("window and halflife must both be durations, or both count rows.")
    lengths = [None if value is None else nanoseconds(name, value) for name, value in given.items()]
    if time is None:
        raise InputError(Name(timed[0]), " is a duration, so pass ", Option("time"), " too.")
    return lengths


def _windows_of_time(
    batch: Batch, order: Ints | None, edges: Ints, times: Array, lengths: list[Fraction | None]
) -> Windows:
    if times.dtype.kind not in "Mm":
        raise InputTypeError(
            "A duration needs dates or times, but ", Name("time"), " holds numbers. Convert them."
        )
    window, halflife = (length and length / tick_of(times.dtype) for length in lengths)
    ticks = np.ascontiguousarray(times.astype(np.int64))
    return Windows.of_time(batch, order, edges, ticks, window, halflife)


def _solve(
    batch: Batch,
    series: _Series,
    cells: CellForms | None,
    lengths: list[Fraction | None],
    *,
    timed: bool,
) -> dict[str, Array]:
    """The fields of the result."""
    n_rows, (codes, count) = shape_of(series.rows.y)[0], _codes_of(series)
    order, edges, fields, ends = None, np.array([0, n_rows]), dict[str, Array](), None
    if codes is not None:
        order, edges = current_backend().sort_codes(codes, count)
        fields["series"] = np.array(codes)
    if series.times is not None:
        times = series.times if order is None else series.times[order]
        if (tied := _ties(series, times, order, edges)).any():
            fields["tied"], ends = tied, _last_of_ties(tied) if timed else None
    if timed:
        windows = _windows_of_time(batch, order, edges, times, lengths)
    else:
        windows = Windows.of_rows(batch, order, edges, *lengths)
    table, error, rank = solve_windows(batch, series.rows, n_rows, windows)
    if ends is not None:
        # A window of time holds all the rows of its last instant, so they share one fit.
        early = np.flatnonzero(ends != np.arange(len(ends)))
        early, last = windows.rows_at(early), windows.rows_at(ends[early])
        batch.field(table, "error")[early] = 0
    if error > GOAL:
        _fit_hardest(batch, table, series.rows, windows)
    if ends is not None:
        table[early] = table[last]
    lacking, lost = (
        lacking_fields(batch, table, cells, _absent(series, cells, windows, ends))
        if cells
        else ({}, 0)
    )
    if error > GOAL or rank < batch.schema.n_features:
        many.warn_of_fits(batch, table, lost, "windows", lambda i: f"that of {series.locate(i)}")
    return fields | lacking | many.fields_of(batch, table)


def fit_rolling(
    X: DataLike,
    y: DataLike = None,
    window: Any = _NOT_GIVEN,
    *,
    formula: str | None = None,
    halflife: Any = None,
    time: DataLike = None,
    min_rows: int | None = None,
    groups: DataLike = None,
    stderr: bool = False,
    intercept: bool = True,
    weights: DataLike = None,
    alpha: float = 0.0,
    missing: str = "raise",
    categorical: Categorical = None,
    progress: bool | None = False,
) -> Fits:
    """For each row, fit the window that ends there. Time does not grow with the window.

    Parameters
    ----------
    X, y, intercept, weights, alpha, missing, categorical, progress
        As in `gramfit.fit`. A row that is dropped, or has weight 0, keeps its place in a window.
    window : int, duration or None
        A number of rows, or with None all so far. A duration, such as "90d" or a timedelta, takes
        the rows whose `time` is in (t - window, t].
    formula : str, optional
        In place of y, as for `gramfit.fit_formula`.
    halflife : number or duration, optional
        A row's weight halves with each so many rows, or so much time, of its age.
    time : (n,) or a column's name, optional
        Dates, times or numbers, which must not fall within a group.
    min_rows : int, optional
        With fewer usable rows a fit is NaN. By default `window` if that counts rows and there is no
        half-life, and else the number of terms.
    groups : optional
        Labels, as in `fit_groups`. A window then holds rows of its own group only.
    stderr : bool
        Keep the standard errors, which take as much memory as the parameters.
    """
    options = Options.of(arguments := dict(locals()))
    if window is _NOT_GIVEN and halflife is None:
        raise InputTypeError("Give a window or a halflife. window=None takes all the rows so far.")
    window = None if window is _NOT_GIVEN else window
    if check_flag("stderr", stderr):
        fading = "fading weights are no precisions, so the classical errors would be too small."
        if reason := options.why_no_inference("auto") or (halflife is not None and fading):
            raise InputError(Option("stderr", True), " is not available: ", reason)
    lengths = _lengths(window, halflife, time)
    timed = is_duration(window) or is_duration(halflife)
    if min_rows is not None:
        min_rows = check_count("min_rows", min_rows)
        if window and not timed and min_rows > window:
            raise InputError(f"min_rows is {min_rows}, but a window has only {window} rows.")
    elif halflife is None and not timed:
        min_rows = window
    with hold_backend():
        problem = many.open_many(X, arguments, options)
        schema, options = many.schema_of(problem), problem.options
        least = min(min_rows or max(schema.n_features + options.intercept, 1), 2**53)
        series = _read(Batch(schema, options, STDERR if stderr else PARAMS), problem.source)
        cells = many.cells_of(problem)
        # With categories, the standard errors show which terms a window identifies.
        batch = Batch(schema, options, STDERR if stderr or cells else PARAMS, least)
        fields = _solve(many.check_rows(series.moments, batch), series, cells, lengths, timed=timed)
    problem.warn_of_notes()
    if not stderr:
        fields.pop("stderr", None)
    index = _pandas_index(X, y, weights, groups, time)
    order = RowOrder.of(problem.roles, series.groups)
    return Fits(schema, options, problem.design, fields, index=index, order=order)

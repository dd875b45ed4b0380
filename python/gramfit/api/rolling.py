"""A fit for the window that ends at each row."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from gramfit._checks import check_count, check_flag, check_number
from gramfit._doubled import affine
from gramfit._errors import InputError, InputTypeError, Name, Option
from gramfit._options import Options
from gramfit._tables import shape_of
from gramfit._types import Array, DataLike, Flags, Floats, Ints
from gramfit.api import many
from gramfit.api.lacking import in_cell, lacking_fields
from gramfit.api.series import Series, last_of_ties, read_series, series_codes, tied_places
from gramfit.backends.many import PARAMS, STDERR
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend, hold_backend
from gramfit.columns.categories import Categorical
from gramfit.columns.times import is_duration, nanoseconds, tick_of
from gramfit.design.cells import CellForms
from gramfit.many.solve import Batch
from gramfit.many.windows import Lengths, Windows, solve_windows
from gramfit.results.fits import Fits
from gramfit.results.row_order import RowOrder
from gramfit.solve.solution import GOAL

_NOT_GIVEN: Any = ...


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


def _absent(
    series: Series, cells: CellForms, windows: Windows, ends: Ints | None
) -> tuple[Flags, Floats]:
    """As `absent_from_groups`. `ends` has where each place's window ends, if not at that place."""
    (x, _, weights), places = series.rows, np.arange(windows.edges[-1])
    index, ends = windows.rows_at(places), places if ends is None else ends
    start = windows.start_of(places)

    absent = np.zeros((shape_of(x)[0], len(cells.forms)), np.bool_)
    sizes = np.zeros(len(cells.forms))
    for j, form in enumerate(cells.forms):
        size = (in_cell(x, form) * (weights is None or weights != 0))[index]
        absent[index, j] = np.maximum.accumulate(np.where(size > 0, places, -1))[ends] < start
        sizes[j] = size.max(initial=0)
    return absent, sizes


def _pandas_index(*arguments: DataLike) -> Any:
    for data in arguments:
        for column in data.values() if isinstance(data, Mapping) else [data]:
            if hasattr(column, "iloc") and not hasattr(column, "to_delayed"):
                return column.index
    return None


def _lengths(window: Any, halflife: Any, time: DataLike) -> Lengths:
    """In rows, or both in nanoseconds."""
    given = {"window": window, "halflife": halflife}
    timed = [name for name, value in given.items() if is_duration(value)]
    if not timed:
        rows = None if window is None else Fraction(check_count("window", window))
        if halflife is None:
            return rows, None
        return rows, Fraction(check_number("halflife", halflife, positive=True))
    if len(timed) < sum(value is not None for value in given.values()):
        raise InputError("window and halflife must both be durations, or both count rows.")
    span, fading = (None if v is None else nanoseconds(name, v) for name, v in given.items())
    if time is None:
        raise InputError(Name(timed[0]), " is a duration, so pass ", Option("time"), " too.")
    return span, fading


def _in_ticks(lengths: Lengths, times: Array) -> tuple[Lengths, Ints]:
    if times.dtype.kind not in "Mm":
        raise InputTypeError(
            "A duration needs dates or times, but ", Name("time"), " holds numbers. Convert them."
        )
    window, halflife = (length and length / tick_of(times.dtype) for length in lengths)
    return (window, halflife), np.ascontiguousarray(times.astype(np.int64))


def _solve(
    batch: Batch, series: Series, cells: CellForms | None, lengths: Lengths, *, timed: bool
) -> dict[str, Array]:
    """The fields of the result."""
    n_rows, (codes, count) = shape_of(series.rows.y)[0], series_codes(series)
    order, edges, fields, ends = None, np.array([0, n_rows]), dict[str, Array](), None
    if codes is not None:
        order, edges = current_backend().sort_codes(codes, count)
        fields["series"] = np.array(codes)
    if series.times is not None:
        times = series.times if order is None else series.times[order]
        if (tied := tied_places(series, times, order, edges)).any():
            fields["tied"], ends = tied, last_of_ties(tied) if timed else None
    lengths, ticks = _in_ticks(lengths, times) if timed else (lengths, None)
    windows = Windows.of(batch, order, edges, lengths, ticks)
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
    lost: Floats | int = 0
    if cells:
        lacking, lost = lacking_fields(batch, table, cells, *_absent(series, cells, windows, ends))
        fields |= lacking
    if error > GOAL or rank < batch.schema.n_features:
        many.warn_of_fits(batch, table, lost, "windows", lambda i: f"that of {series.locate(i)}")
    return fields | many.fields_of(batch, table)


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
        Labels, as in `fit_groups`. A window then holds rows of one group only.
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
        schema, options, cells = problem.schema, problem.options, problem.cells
        least = min(min_rows or max(schema.n_features + options.intercept, 1), 2**53)
        # With categories, the standard errors show which terms a window identifies.
        batch = Batch(schema, options, STDERR if stderr or cells else PARAMS, least)
        series = read_series(batch, problem.source)
        fields = _solve(many.check_rows(series.moments, batch), series, cells, lengths, timed=timed)
    problem.warn_of_notes()
    if not stderr:
        fields.pop("stderr", None)
    index = _pandas_index(X, y, weights, groups, time)
    order = RowOrder.of(problem.roles, series.groups)
    return Fits(schema, options, problem.design, fields, index=index, order=order)

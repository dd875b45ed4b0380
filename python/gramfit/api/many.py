"""A fit for every group or window of the rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit._checks import check_count, check_flag
from gramfit._errors import AccuracyWarning, InputError, Option, RankWarning, hold_warnings, warn
from gramfit._options import Options
from gramfit._tables import dense, parts_of, rows_of, spans
from gramfit._types import DataLike, Floats, Ints, Mixed
from gramfit.api.fitting import fit_source
from gramfit.backends.many import DETAILS, PARAMS, STDERR
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend, hold_backend, note_size
from gramfit.data.dropped import warn_of_harm
from gramfit.data.groups import Groups, check_labels, group_rows
from gramfit.data.label_sets import open_sets
from gramfit.data.precision import coarser, roundoff_by_type, written_out
from gramfit.data.reader import numbers_only
from gramfit.data.source import Block
from gramfit.data.sources.derived import pieces
from gramfit.data.sources.memory import MemorySource, check_indexes
from gramfit.inference.constant import spans_constant
from gramfit.moments.checks import check_state
from gramfit.moments.measure import measure
from gramfit.moments.state import State, merge
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits, describe
from gramfit.solve.many import Batch, Reading, only
from gramfit.solve.solution import GOAL, PROMISE, digits_of

# The ladder takes the worst fits only, so that time stays linear. A call costs about as much as
# this many rows. There is time for a thousand calls, and for this many times the rows besides.
_CALL_ROWS = 2000
_LADDER_PASSES = 4
# The most numbers of a file that are held for the ladder.
_HELD_NUMBERS = 1 << 23
# Rows of the table that stay in the cache while several fields are read.
_CACHED_FITS = 4096


def _open(X: DataLike, y: DataLike, weights: DataLike, options: Options) -> MemorySource:
    with numbers_only("Groups and windows take only numbers: make a 0/1 column for each level."):
        return MemorySource(X, y, weights, drop=options.drop)


def _written_out(block: Block) -> Rows:
    x = block.x
    return block.rows._replace(x=written_out(x, roundoff_by_type(x)) if isinstance(x, Mixed) else x)


def dense_pieces(block: Block) -> Iterator[tuple[slice, Rows]]:
    """A sparse X is written out a few rows at a time."""
    for piece in pieces(block, block.schema.n_features) if isinstance(block.x, Mixed) else [block]:
        start = piece.first_row - block.first_row
        yield slice(start, start + len(piece)), _written_out(piece)


def check_rows(state: State, batch: Batch) -> Batch:
    """Terms that span a constant over all the rows do so in each group and window."""
    if not state.n_rows:
        check_state(state, batch.schema, centred=True)
    warn_of_harm(state, batch.schema)
    note_size(state.n_rows * batch.schema.n_features)
    if batch.options.intercept:
        return batch
    return replace(batch, centred=spans_constant(state, batch.schema, None))


def _take(rows: Rows, index: Ints | slice) -> Rows:
    weights = None if rows.weights is None else rows.weights[index]
    return Rows(rows_of(rows.x, index), rows_of(rows.y, index), weights)


def _hardest(batch: Batch, table: Floats, n_rows: int, most_rows: float = np.inf) -> Ints:
    error, sizes = batch.field(table, "error"), batch.field(table, "n_rows")
    hard = np.flatnonzero(error > GOAL)
    hard = hard[sizes[hard] <= most_rows]
    hard = hard[np.argsort(-error[hard], kind="stable")]
    in_time = np.cumsum(sizes[hard] + _CALL_ROWS) <= 1000 * _CALL_ROWS + _LADDER_PASSES * n_rows
    return np.asarray(hard[in_time & (np.cumsum(sizes[hard]) <= most_rows)])


def _climb(batch: Batch, table: Floats, i: int, rows: Rows) -> Fit | None:
    """Fit one group or window by itself, and put that in the table. None if it is out of range."""
    (x, y, weights), schema = rows, batch.schema
    y = dense(y)[:, 0] if schema.single_target else dense(y)
    given = dense(x) if roundoff_by_type(x) is None else Mixed(parts_of(x))
    with hold_warnings() as held:
        try:
            fit = fit_source(MemorySource(given, y, weights), batch.options)
        except ValueError:
            return None
        fields = {"rank": fit.rank or 0, "r2": fit.r2, "params": fit.params}
        if batch.level >= STDERR and not batch.options.alpha:
            fields["stderr"] = fit.stderr
    doubted = any(isinstance(each, AccuracyWarning) for each in held)
    fields["error"] = min(max(fit._record.solution.error, 2 * PROMISE), 0.5) if doubted else 0.0
    for name, values in fields.items():
        table[i, batch.columns[name]] = np.ravel(values, order="F")
    return Fit(replace(fit._record, schema=schema))


def climb_groups(batch: Batch, table: Floats, read: Reading, *, in_memory: bool) -> dict[int, Fit]:
    """Give the hardest groups to the ladder, with one more reading."""
    n_rows, d = int(batch.field(table, "n_rows").sum()), batch.schema.n_features
    most_rows = np.inf if in_memory else _HELD_NUMBERS / (d + batch.schema.n_targets)
    if not len(hard := _hardest(batch, table, n_rows, most_rows)):
        return {}
    parts, roundoff = [], None
    for rows, codes, _ in only(read, hard, len(table))():
        index = np.flatnonzero((codes >= 0) & (rows.weights is None or rows.weights != 0))
        x, y, weights = _take(rows, index)
        weights = np.ones(len(index)) if weights is None else weights
        parts.append((dense(x), dense(y), weights, codes[index]))
        roundoff = coarser(roundoff, roundoff_by_type(x))
    x, y, weights, codes = map(np.concatenate, zip(*parts, strict=True))
    x = written_out(x, roundoff)
    order, edges = current_backend().sort_codes(codes, len(hard))
    fits = {
        i: _climb(batch, table, i, _take(Rows(x, y, weights), order[edges[j] : edges[j + 1]]))
        for j, i in enumerate(hard.tolist())
    }
    return {i: fit for i, fit in fits.items() if fit}


def _some(flags: Any, noun: str, name: Callable[[int], str]) -> str:
    count = np.count_nonzero(flags)
    return f"{count:,} of {len(flags):,} {noun} (the first is {name(int(flags.argmax()))})"


def finish(batch: Batch, table: Floats, noun: str, name: Callable[[int], str]) -> dict[str, Any]:
    """The table's fields by name, after at most one warning of each kind for all the fits."""
    (n_rows, rank), inexact = np.empty((2, len(table)), np.int64), np.empty(len(table), np.bool_)
    for part in spans(len(table), _CACHED_FITS):
        inexact[part] = batch.field(table[part], "error") > PROMISE
        n_rows[part], rank[part] = (batch.field(table[part], key) for key in ("n_rows", "rank"))
    error, d, faults = batch.field(table, "error"), batch.schema.n_features, []
    short = (rank < d) & (n_rows >= batch.least_rows) & (not batch.options.alpha)
    if inexact.any():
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
    fields = {key: table[:, column] for key, column in batch.columns.items()}
    return fields | {"n_rows": n_rows, "rank": rank}


def _open_groups(data: DataLike, n_rows: int, **others: DataLike) -> tuple[list[str], Groups]:
    sets = open_sets(data, "groups", n_rows)
    check_indexes(others | {"groups": data})
    return ["group"] if list(sets) == ["groups0"] else list(sets), group_rows(list(sets.values()))


def _totals(X: DataLike, y: DataLike, weights: DataLike, groups: Groups, drop: bool) -> Floats:
    """For each group: its dropped rows, and the sum of the logarithms of the others' weights."""
    totals = np.zeros((2, groups.size + 1))
    for block in MemorySource(X, y, weights).blocks():
        codes = groups.codes[block.first_row :][: len(block)] + 1
        given = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        if drop:
            gaps = current_backend().find_gaps(block.rows)[0]
            totals[0] += np.bincount(codes[gaps], minlength=groups.size + 1)
            given[gaps] = 1
        if weights is not None:
            totals[1] += np.bincount(codes, np.log(given + (given == 0)), groups.size + 1)
    return totals[:, 1:]


def _pandas_index(*arguments: DataLike) -> Any:
    for data in arguments:
        for column in data.values() if isinstance(data, Mapping) else [data]:
            if hasattr(column, "iloc"):
                return column.index
    return None


def fit_groups(
    X: DataLike,
    y: DataLike,
    groups: DataLike,
    *,
    intercept: bool = True,
    weights: DataLike = None,
    alpha: float = 0.0,
    missing: str = "raise",
) -> Fits:
    """Fit each group of rows by itself, as `gramfit.fit` would, in one call.

    A group with too few rows or dependent columns shows in `rank`, and spoils no other.

    Parameters
    ----------
    X, y, intercept, weights, alpha, missing
        As in `gramfit.fit`. The columns of X must hold numbers.
    groups : (n,) or (n, sets) array or frame
        A label of any type for each row, in any order. With several columns, each combination that
        occurs is a group.
    """
    options = Options.of(locals())
    if groups is None:
        raise InputError("groups must have a label for each row; got None.")
    source = _open(X, y, weights, options)
    batch = Batch(source.schema, options, DETAILS)

    def read() -> Iterator[tuple[Rows, Ints, int]]:
        for block in source.blocks():
            for part, rows in dense_pieces(block):
                yield rows, found.codes[block.first_row :][part], found.size

    def check(block: Block) -> State:
        check_labels(block, found.codes[block.first_row :][: len(block)], drop=options.drop)
        return measure(block)

    with hold_backend():
        names, found = _open_groups(groups, source.n_rows, X=X, y=y, weights=weights)
        batch.check_groups(found.size)
        batch = check_rows(state := source.run_first(check, merge), batch)
        if not found.size:
            raise InputError("No rows are left: none has a label in groups.")
        table = batch.solve_groups(read)
        alone = climb_groups(batch, table, read, in_memory=True)
        totals = np.zeros((2, found.size))
        if weights is not None or state.n_dropped:
            totals = _totals(X, y, weights, found, bool(state.n_dropped))
    fields = finish(batch, table, "groups", lambda i: describe(found.labels, i))
    fields |= {"n_dropped": totals[0], "log_weight": totals[1]}
    labels = dict(zip(names, found.labels, strict=True))
    return Fits(source.schema, options, fields, labels=labels, alone=alone)


def fit_rolling(
    X: DataLike,
    y: DataLike,
    window: int | None,
    *,
    min_rows: int | None = None,
    groups: DataLike = None,
    stderr: bool = False,
    intercept: bool = True,
    weights: DataLike = None,
    alpha: float = 0.0,
    missing: str = "raise",
) -> Fits:
    """For each row, fit the `window` rows that end there. Time does not grow with the window.

    Parameters
    ----------
    X, y, intercept, weights, alpha, missing
        As in `gramfit.fit`. A row that is dropped, or has weight 0, keeps its place in a window.
    window : int or None
        None takes all the rows so far.
    min_rows : int, optional
        With fewer usable rows a fit is NaN. By default `window`, or with None the number of terms.
    groups : (n,) or (n, sets) array or frame, optional
        Labels, as in `fit_groups`. A window then holds rows of its own group only.
    stderr : bool
        Keep the standard errors, which take as much memory as the parameters.
    """
    options = Options.of(locals())
    if check_flag("stderr", stderr) and (reason := options.why_no_inference("auto")):
        raise InputError(Option("stderr", True), " is not available: ", reason)
    window = None if window is None else check_count("window", window)
    min_rows = window if min_rows is None else check_count("min_rows", min_rows)
    if window and min_rows and min_rows > window:
        raise InputError(f"min_rows is {min_rows}, but a window has only {window} rows.")
    source = _open(X, y, weights, options)
    schema, n_rows = source.schema, source.n_rows
    least = min(min_rows or schema.n_features + options.intercept, n_rows + 1)
    batch = Batch(schema, options, STDERR if stderr else PARAMS, least)
    length = max(min(window or n_rows, n_rows), 1)
    batch.check_windows(n_rows, length)
    with hold_backend():
        block = source.block(slice(0, n_rows))
        batch = check_rows(measure(block), batch)
        rows, order, edges = _written_out(block), None, np.array([0, n_rows])
        if groups is not None:
            found = _open_groups(groups, n_rows, X=X, y=y, weights=weights)[1]
            check_labels(block, found.codes, drop=options.drop)
            order, edges = current_backend().sort_codes(found.codes, found.size)
            length = max(min(length, len(order)), 1)
        table, easy = batch.solve_windows(rows, n_rows, order, edges, length)
        for i in [] if easy else _hardest(batch, table, n_rows).tolist():
            so_far = np.arange(max(i + 1 - length, 0), i + 1)
            if order is not None:
                own = order[edges[found.codes[i]] : edges[found.codes[i] + 1]]
                so_far = own[: np.searchsorted(own, i) + 1][-length:]
            _climb(batch, table, i, _take(rows, so_far))
    fields = finish(batch, table, "windows", lambda i: f"that of row {i}")
    return Fits(schema, options, fields, index=_pandas_index(X, y, weights, groups))

"""The first pass: a block's moments, about an origin near its mean."""

import functools
import math
from collections.abc import Callable

import numpy as np

from gramfit._doubled import exact_sum
from gramfit._tables import (
    dense,
    entries_of,
    pick_columns,
    placed,
    row_size,
    rows_of,
    shape_of,
    spans,
)
from gramfit._types import Array, Flags, Floats, Ints, Mixed, Sparse, Table
from gramfit.backends.protocol import Sums
from gramfit.backends.settings import current_backend
from gramfit.moments.rounding import Rounding
from gramfit.moments.sample_moments import SampleMoments
from gramfit.moments.sums import sum_columns
from gramfit.sources.bad_values import DROP_ADVICE, drop_missing, raise_for_bad_value
from gramfit.sources.dropped import check_target_gaps
from gramfit.sources.source import Block

# Sums of squares below this may have lost terms to underflow.
TINY = 1e-280
_SAMPLE_ROWS = 31
# On very wide data, a full sample would be a large part of X.
_WIDEST_FULL_SAMPLE = 1 << 15
_SHORT_SAMPLE_ROWS = 7
# If centring shrinks a sum of squares by more than this, the pass is run again about the mean.
MOST_CANCELLED = 16
# The bounds assume a factor of about 2, which a median gives. But the sample ignores the weights.
_MOST_CANCELLED_WEIGHTED = 4
_MOST_TRIES = 4
_ROWS_AT_ONCE = 1 << 18


@functools.lru_cache(maxsize=16)
def _sample_rows(count: int) -> Ints:
    """Rows spread by the golden ratio, which no period in the data can follow."""
    if count <= _SAMPLE_ROWS:
        return np.arange(count, dtype=np.int64)
    return (np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1 * count).astype(np.int64)


def _mostly_stored(x: Table) -> tuple[Ints | slice, Floats]:
    """The columns whose median may not be zero, and their values."""
    n, d = shape_of(x)
    if not isinstance(x, Mixed):
        return slice(d), dense(x)
    chosen = np.ones(d, np.bool_)
    for span, part in placed(x):
        if isinstance(part, Sparse):
            chosen[span] = np.bincount(entries_of(part)[1], minlength=len(part.columns)) >= n // 2
    columns = np.flatnonzero(chosen)
    return columns, dense(pick_columns(x, columns)) if len(columns) else np.empty((n, 0))


def _guess_origin(block: Block, *, average: bool = False) -> Floats:
    """The median of a few rows, or their `average`: near the mean, and exact for a constant."""
    rows = _sample_rows(len(block))
    if block.weights is not None:
        rows = rows[np.abs(block.weights[rows]) > 0]
        for part in spans(len(block) if not len(rows) else 0, _ROWS_AT_ONCE):
            if len(used := np.flatnonzero(block.weights[part])):
                rows = part.start + used[_sample_rows(len(used))]
                break
    if block.schema.n_features > _WIDEST_FULL_SAMPLE:
        rows = rows[:_SHORT_SAMPLE_ROWS]
    d = shape_of(block.x)[1]
    columns, x = _mostly_stored(rows_of(block.x, rows))
    sample = np.concatenate([x, dense(block.y, rows)], axis=1)
    origin = np.zeros(d + shape_of(block.y)[1])
    if block.to_drop:
        sample = sample[~np.isnan(sample).any(axis=1)]
    if not len(sample):
        return _guess_origin(drop_missing(block)) if block.to_drop else origin
    sample.sort(axis=0)
    median = np.array(sample[len(sample) // 2])
    if average and np.isfinite(sample).all():
        with np.errstate(all="ignore"):
            median += (sample - median).mean(axis=0)
    origin[columns], origin[d:] = median[: x.shape[1]], median[x.shape[1] :]
    return origin


def _all_sums(block: Block, origin: Floats, *, single: bool = False) -> Sums:
    return current_backend().moments(block.rows, origin, centre=True, single=single)


def _dropped(block: Block) -> Block:
    return drop_missing(block) if block.to_drop else block


def _find_varying(block: Block, origin: Floats, squares: Floats) -> Flags:
    """Tell constant columns from those whose squares underflow, by magnifying them."""
    varies = squares > 0
    if varies.all():
        return varies
    # About an origin above 1e-100, even a difference of one bit has a square in range.
    unsure = ~varies & ((np.abs(origin) < 1e-100) | (block.weights is not None))
    if not unsure.any():
        return varies
    block, d = _dropped(block), shape_of(block.x)[1]
    for table, columns in ((block.x, slice(d)), (block.y, slice(d, None))):
        for part in spans(len(block) if unsure[columns].any() else 0, _ROWS_AT_ONCE):
            norms = current_backend().squared_norms(
                rows_of(table, part), origin[columns], np.where(unsure[columns], 1e300, 0.0)
            )
            used = True if block.weights is None else block.weights[part] != 0
            moved = part.start + np.flatnonzero((norms > 0) & used)
            for rows in spans(len(moved), _ROWS_AT_ONCE // len(origin)):
                varies[columns] |= (dense(table, moved[rows]) != origin[columns]).any(axis=0)
    return varies


def _measure(
    block: Block,
    add_up: Callable[[Block, Floats], Sums],
    advice: str,
    *,
    average: bool = False,
    scan: bool = False,
    first: tuple[Floats, Sums] | None = None,
) -> SampleMoments:
    """`first` is an origin and the sums about it, if they have been taken."""
    mean, first_sums = first or (_guess_origin(block, average=average), None)
    dropped, gaps = block.dropped, block.gaps
    most = MOST_CANCELLED if block.weights is None else _MOST_CANCELLED_WEIGHTED
    for _ in range(_MOST_TRIES):
        origin = mean
        if block.to_drop:
            sums, counts, dropped = current_backend().moments_without_gaps(block.rows, origin)
            check_target_gaps(block, counts)
            gaps = np.append(counts, 0) if dropped else None
        else:
            sums, first_sums = first_sums or add_up(block, origin), None
        finite = bool(np.isfinite(sums.squares).all()) and math.isfinite(sums.weight)
        if sums.n_rows and not finite:
            raise_for_bad_value(_dropped(block), advice)
        # Overflow is reported, with its column, by `check_moments`.
        with np.errstate(all="ignore"):
            offset = sums.sums / (sums.weight or 1)
            squares = sums.squares - offset * sums.sums
            mean, mean_error = exact_sum(origin, offset)
            if not finite or (sums.squares / most <= squares + TINY).all():
                break
    varies = _find_varying(block, origin, sums.squares) if finite else sums.squares != 0
    return SampleMoments(
        mean,
        mean_error,
        sums.cross,
        squares,
        varies,
        sums.weight,
        sums.n_rows,
        sums.log_weight,
        dropped,
        gaps=gaps,
        stored=len(block) * row_size(block.x) if isinstance(block.x, Mixed) else 0,
        rounding=Rounding.of(_dropped(block) if scan and dropped else block, mean, scan=scan),
    )


def measure(block: Block, advice: str = DROP_ADVICE, *, scan: bool = False) -> SampleMoments:
    """All the moments, in O(n d^2). `advice` ends the message about a missing value.

    `scan` finds the float32 columns that hold whole numbers, for a solver that gets no more passes.
    """
    return _measure(block, _all_sums, advice, scan=scan)


def measure_by_code(block: Block, codes: Array, count: int, advice: str) -> list[SampleMoments]:
    """The moments of the rows with each code below `count`, from one reading of a dense block."""
    origin, by_code = _guess_origin(block), []
    for code, sums in enumerate(current_backend().fold_moments(block.rows, origin, codes, count)):
        with np.errstate(all="ignore"):
            sums.cross[:] -= np.outer(
                sums.sums / (sums.weight or 1), sums.sums[: sums.cross.shape[1]]
            )
        by_code.append(_measure(block.only(codes == code), _all_sums, advice, first=(origin, sums)))
    return by_code


def measure_single(block: Block) -> SampleMoments:
    """The same, but with only float32's digits in the products of two different features."""
    # About their medians, flags give equal terms of one sign, which round alike in every entry.
    return _measure(block, functools.partial(_all_sums, single=True), DROP_ADVICE, average=True)


def measure_columns(
    block: Block, advice: str = DROP_ADVICE, *, scan: bool = False
) -> SampleMoments:
    """Means and squares alone, in O(n d)."""
    return _measure(block, sum_columns, advice, scan=scan)

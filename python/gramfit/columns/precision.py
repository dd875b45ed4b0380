"""The precision in which each column of a table came, where that is coarser than float64.

The dtype carries it, so it follows every view and slice of a column. Numbers that were widened
keep their first roundoff in the dtype's metadata.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from gramfit._tables import (
    columns_of,
    dense,
    entries_of,
    parts_of,
    row_size,
    rows_of,
    shape_of,
    spans,
)
from gramfit._types import Array, Flags, Floats, Indicators, Mixed, Part, Sparse, Table

# Unit roundoffs. Each format holds every whole number up to 1 / its roundoff.
DOUBLE, SINGLE, HALF = 2.0**-53, 2.0**-24, 2.0**-11
_BY_SIZE = {4: SINGLE, 2: HALF}
# A scan stays in cache. Its first few rows settle nearly every column that has fractions.
_SCANNED_NUMBERS, _FIRST_ROWS = 1 << 16, 16
_SCANNED_ENTRIES = 1 << 20
# The factors' rounding may be at most this share of what their product adds to them.
_HIDING = 0.02


def _roundoff(values: Array | None) -> float:
    if values is None or (dtype := values.dtype).kind != "f":
        return 0.0
    marked = dtype.metadata and dtype.metadata.get("roundoff")
    return float(marked or _BY_SIZE.get(dtype.itemsize, 0.0))


def _marked(values: Array, roundoff: float) -> Array:
    return values.view(np.dtype(values.dtype, metadata={"roundoff": roundoff}))


def widened(values: Array) -> Array:
    """In a dtype that the back ends read, and still known to have come in a coarser one."""
    if roundoff := _roundoff(values):
        return _marked(values.astype(np.float32), roundoff)
    with np.errstate(over="ignore"):
        return values.astype(np.float64)


def _size_over_spread(values: Array) -> float:
    """The root mean square over the standard deviation, or NaN if they do not vary."""
    with np.errstate(all="ignore"):
        deviation = values.std(dtype=np.float64) if len(values) else 0.0
        mean = values.mean(dtype=np.float64) if deviation else np.nan
        return float(np.hypot(1, np.divide(mean, deviation)))


def computed_from(term: Array, inputs: Iterable[Array]) -> Array:
    """A view of a float64 term that counts as rounded like the coarsest of its `inputs`.

    A function of one input keeps its rounding as a share of the spread, which centring magnifies.
    """
    if (roundoffs := roundoff_by_value(inputs := tuple(inputs), None)) is None:
        return term
    roundoff = float(roundoffs.max())
    if len(inputs) == 1 and len(inputs[0]) == len(term):
        rows = np.isfinite(term) & np.isfinite(inputs[0])
        roundoff *= np.fmax(_size_over_spread(inputs[0][rows]) / _size_over_spread(term[rows]), 1)
    return _marked(term, float(roundoff))


def hide_their_product(factors: Sequence[Array]) -> bool:
    """Whether they vary so little that what their product adds to them would pass for rounding.

    It is no rounding: the product is of the same rounded numbers, as with latitude and longitude.
    """
    if len(factors) < 2 or not (roundoff := max(map(_roundoff, factors))):
        return False
    ratios = (_size_over_spread(factor[np.isfinite(factor)]) for factor in factors)
    return not math.prod(ratios) * roundoff < _HIDING


def _by_type(part: Part) -> list[float]:
    if isinstance(part, tuple):
        return list(map(_roundoff, part))
    if isinstance(part, np.ndarray):
        return [_roundoff(part)]
    return [_roundoff(part.matrix.data if isinstance(part, Sparse) else part.values)]


def roundoff_by_type(table: Table) -> Floats | None:
    """For each column, its dtype's roundoff, or 0 for float64 and integers. None if all are 0."""
    if isinstance(table, np.ndarray) and not _roundoff(table):
        return None
    parts = parts_of(table)
    roundoffs = list(map(_by_type, parts))
    if not any(map(any, roundoffs)):
        return None
    widths = (shape_of(part)[1] for part in parts)
    return np.concatenate(list(map(np.broadcast_to, roundoffs, widths)))


def roundoff_of_long_integers(table: Table, mean: Floats) -> Floats | None:
    """Reading rounds a column of integers past 2**53, such as times in nanoseconds, to float64."""
    if not (long := np.abs(mean) >= 1 / DOUBLE).any():
        return None
    for j in np.flatnonzero(long).tolist():
        (part,) = parts_of(columns_of(table, slice(j, j + 1)))
        values = part[0] if isinstance(part, tuple) else part
        long[j] = isinstance(values, np.ndarray) and values.dtype.kind in "iu"
    return np.where(long, DOUBLE, 0.0) if long.any() else None


def written_out(table: Table, roundoff: Floats | None) -> Table:
    """As `dense`, with columns that are still known to have that `roundoff`."""
    array = dense(table)
    if roundoff is None:
        return array
    return tuple(map(_marked, array.T, roundoff.tolist()))


def _is_rounded(values: Array, roundoff: float) -> Flags:
    """Which values may be rounded: fractions, and integers past the exact range. NaN is not."""
    with np.errstate(invalid="ignore"):
        return np.asarray(abs(np.rint(values).clip(-1 / roundoff, 1 / roundoff) - values) > 0)


def _scan_array(array: Array, weights: Array | None) -> Flags:
    (n, d), start, step = array.shape, 0, _FIRST_ROWS
    has_rounding, roundoff = np.zeros(d, np.bool_), _roundoff(array)
    while roundoff and start < n and len(unsettled := np.flatnonzero(~has_rounding)):
        rows = slice(start, start + step)
        piece = array[rows] if len(unsettled) == d else array[rows, unsettled]
        if (rounded := _is_rounded(piece, roundoff)).any():
            used = slice(None) if weights is None else weights[rows] != 0
            has_rounding[unsettled] = rounded[used].any(0)
        start, step = start + step, max(_SCANNED_NUMBERS // len(unsettled), 1)
    return has_rounding


def _scan(part: Part, weights: Array | None) -> Flags:
    if isinstance(part, np.ndarray):
        return _scan_array(part, weights)
    if isinstance(part, tuple):
        return np.array([_scan_array(column[:, None], weights)[0] for column in part])
    (n, d), (roundoff,) = shape_of(part), _by_type(part)
    has_rounding = np.zeros(d, np.bool_)
    for rows in spans(n if roundoff else 0, _SCANNED_ENTRIES // row_size(part)):
        (piece,) = parts_of(rows_of(Mixed((part,)), rows))
        assert isinstance(piece, Sparse | Indicators)
        i, j, values = entries_of(piece)
        used = True if weights is None else weights[rows][i] != 0
        has_rounding[j[_is_rounded(values, roundoff) & used]] = True
    return has_rounding


def roundoff_by_value(table: Table, weights: Array | None) -> Floats | None:
    """As `roundoff_by_type`, but 0 for a column of whole numbers, which has to be read through."""
    if (roundoff := roundoff_by_type(table)) is None:
        return None
    rounded = np.concatenate([_scan(part, weights) for part in parts_of(table)])
    return roundoff * rounded if rounded.any() else None


def coarser(a: Floats | None, b: Floats | None) -> Floats | None:
    """The roundoffs of two sets of rows together."""
    return b if a is None else a if b is None else np.maximum(a, b)

"""Refusing moments with no rows, or too large or small for float64."""

import numpy as np

from gramfit.moments.measure import TINY
from gramfit.moments.sample_moments import SampleMoments
from gramfit.sources.dropped import by_column
from gramfit.sources.source import Schema

# Leaves room for products of sums, and for the splitting in double-double arithmetic.
_HUGE = 1e280


def check_moments(moments: SampleMoments, schema: Schema, *, centred: bool) -> None:
    """Raise unless there are rows, and their squares are well within the range of float64."""
    if moments.n_rows == 0:
        if moments.n_dropped:
            fault = f"No rows are left: all {moments.n_dropped} have a missing value."
            raise ValueError(f"{fault} {by_column(moments, schema)}".rstrip())
        raise ValueError("There is nothing to fit: X has no rows, or all weights are zero.")
    if not TINY < moments.weight < _HUGE:
        raise ValueError(f"The weights sum to {moments.weight:g}. Rescale them to be nearer 1.")
    squares, matters = moments.squares, moments.varies
    if not centred:
        with np.errstate(over="ignore"):
            squares = squares + moments.weight * moments.mean**2
        matters = matters | (moments.mean != 0)
    large = ~(squares < _HUGE * min(moments.weight, 1))
    small = matters & (squares < TINY * max(moments.weight, 1))
    for column in (large | small).nonzero()[0][:1]:
        argument, name = schema.describe(int(column))
        fault = "large that their squares overflow"
        if small[column]:
            fault = "small that their squares underflow"
        raise ValueError(
            f"{argument} {name} has values so {fault} float64. Rescale that column to be nearer 1."
        )

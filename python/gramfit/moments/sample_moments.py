"""The moments that one pass leaves, and how those of two sets of rows merge."""

from dataclasses import replace

import numpy as np

from gramfit._doubled import exact_sum
from gramfit._types import Flags, Floats, Ints, readonly
from gramfit.moments.rounding import Rounding, merge_rounding
from gramfit.sources.dropped import add_gaps


@readonly
class SampleMoments:
    """Weighted moments of the d + k columns of [X | y], about their means."""

    mean: Floats
    mean_error: Floats  # the exact mean is mean + mean_error
    cross: Floats  # (d + k, d); (d + k, 0) if only columns were measured
    squares: Floats
    varies: Flags  # squares can underflow to zero, so this is kept apart
    weight: float
    n_rows: int  # whose weight is not zero
    log_weight: float  # the sum of the logarithms of those weights
    n_dropped: int = 0
    merges: int = 0  # each adds a rounding error
    gaps: Ints | None = None  # as in a Block
    row_error: float = 0.0  # the relative error in the rows themselves, if they were computed
    stored: int = 0  # about how many numbers X holds, if it is Mixed and was read here
    rounding: Rounding | None = None  # None if every feature is exact in float64

    def squares_about(self, *, mean: bool) -> Floats:
        """About the means, or else about zero. The spread of a constant column is exactly 0."""
        squares = np.where(self.varies, self.squares, 0.0)
        return squares if mean else squares + self.weight * self.mean**2

    def feature_rounding(self) -> Rounding | None:
        """`rounding`, with its norms."""
        if self.rounding is None or self.rounding.norms is not None:
            return self.rounding
        return replace(self.rounding, norms=self.norms(len(self.rounding.roundoff)))

    def norms(self, d: int) -> Floats:
        """Of the first d columns, about zero."""
        spread = np.sqrt(np.abs(self.squares[:d]))
        return np.asarray(np.hypot(spread, self.mean[:d] * np.sqrt(self.weight)))


def merge(a: SampleMoments, b: SampleMoments) -> SampleMoments:
    """The moments of both sets of rows. They are exact in any order, but for rounding."""
    dropped, gaps = a.n_dropped + b.n_dropped, add_gaps(a.gaps, b.gaps)
    if b.weight > a.weight:
        a, b = b, a
    if b.n_rows == 0:
        return replace(a, n_dropped=dropped, gaps=gaps)
    weight = a.weight + b.weight
    share = b.weight / weight
    # Overflow is reported, with its column, by `check_moments`.
    with np.errstate(all="ignore"):
        shift = (b.mean - a.mean) + (b.mean_error - a.mean_error)
        mean, mean_error = exact_sum(a.mean, a.mean_error + shift * share)
        between = shift * np.sqrt(a.weight * share)
        cross = np.outer(between, between[: a.cross.shape[1]])
        cross += b.cross
        cross += a.cross
        squares = a.squares + b.squares + between**2
        if rounding := a.rounding or b.rounding:
            d = len(rounding.roundoff)
            rounding = merge_rounding(a.rounding, b.rounding, np.array([a.norms(d), b.norms(d)]))
    return SampleMoments(
        mean,
        mean_error,
        cross,
        squares,
        a.varies | b.varies | (shift != 0),
        weight,
        a.n_rows + b.n_rows,
        a.log_weight + b.log_weight,
        dropped,
        a.merges + b.merges + 1,
        gaps,
        stored=a.stored + b.stored,
        rounding=rounding,
    )

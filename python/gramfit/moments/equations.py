"""The normal equations of a problem, and how much rounding they carry."""

import math

import numpy as np

from gramfit._cached import cached_property
from gramfit._types import Floats, Ints, readonly
from gramfit.moments.rounding import Rounding
from gramfit.moments.sample_moments import SampleMoments

EPS = 2.0**-53
LEAST_NORMAL = 2.0**-1022


def row_norms(rows: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("...i,...i", rows, rows)))


@readonly
class Centring:
    """Where a problem is solved from. Each array covers the d + k columns of [X | y]."""

    intercept: bool
    alpha: float
    weight: float
    origin: Floats  # the means with an intercept, else zeros
    offset: Floats  # what the exact means add to `origin`
    squares: Floats  # about the origin; zero for a column that can explain nothing
    spread: Floats  # (d,): the norms that the accuracy promise scales coefficients by
    rounding: Rounding | None = None  # None with a penalty, under which rank does not matter

    @property
    def targets(self) -> Ints:
        """The positions of y in [X | y]."""
        return np.arange(len(self.spread), len(self.squares), dtype=np.int64)

    @cached_property
    def lopsided(self) -> Ints:
        """The features whose origin exceeds their spread. If sparse, they must be shifted too."""
        d = len(self.spread)
        return np.flatnonzero(np.abs(self.origin[:d]) > np.sqrt(self.squares[:d] / self.weight))

    def relative(self, error: Floats, coef: Floats, targets: Ints | None = None) -> Floats:
        """An error as a share of the coefficients, or of rounding in y if they are zero."""
        floor = EPS * np.sqrt(self.squares[self.targets if targets is None else targets])
        if not self.intercept and self.spread.any():
            # Rounding in y moves coef times norm, and beside a large mean the spread is far less.
            varies = np.flatnonzero(self.spread)
            floor *= (self.spread[varies] / np.sqrt(self.squares[varies])).max()
        if self.alpha:
            largest = self.squares[: coef.shape[1]].max()
            floor *= largest / (largest + self.alpha)  # the penalty shrinks even that column so
        with np.errstate(over="ignore"):
            return error / np.maximum(row_norms(coef * self.spread), floor + LEAST_NORMAL)

    @classmethod
    def of(cls, moments: SampleMoments, d: int, *, intercept: bool, alpha: float) -> "Centring":
        squares = moments.squares_about(mean=True)
        spread, rounding = np.sqrt(squares[:d]), None if alpha else moments.feature_rounding()
        if intercept:
            origin, offset = moments.mean, moments.mean_error
            return cls(True, alpha, moments.weight, origin, offset, squares, spread, rounding)
        squares = moments.squares_about(mean=False)
        spread = spread if spread.any() else np.sqrt(squares[:d])
        zeros = np.zeros_like(squares)
        return cls(False, alpha, moments.weight, zeros, zeros, squares, spread, rounding)


@readonly
class Equations:
    """(gram + alpha I) coef = rhs, for each row of `rhs`."""

    centring: Centring
    gram: Floats
    rhs: Floats
    noise: float  # bounds the rounding in `gram`, in norm, once it is scaled to a unit diagonal
    n_rows: int

    @classmethod
    def of(cls, moments: SampleMoments, *, intercept: bool, alpha: float) -> "Equations":
        cross, d = moments.cross, moments.cross.shape[1]
        if not intercept:
            means = moments.mean * math.sqrt(moments.weight)
            cross = cross + np.outer(means, means[:d])
        centring = Centring.of(moments, d, intercept=intercept, alpha=alpha)
        noise = rounding_noise(moments.n_rows, d, moments.merges) + moments.row_error
        return cls(centring, cross[:d], cross[d:], noise, moments.n_rows)

    def has_full_row_rank(self, rank: int) -> bool:
        """Then any further column is exactly dependent, however it was rounded."""
        return rank >= self.n_rows - self.centring.intercept


def unevenness(weight: float, log_weight: float, n_rows: int) -> float:
    """The mean of the weights over their geometric mean. It is large if a few dominate."""
    return math.exp(min(math.log(weight / n_rows) - log_weight / n_rows, 700))


def rounding_noise(n_rows: int, d: int, merges: int = 0) -> float:
    """See "Rounding in the moments" in docs/derivations.md."""
    independent = (32 + math.sqrt(n_rows / 1024 + merges)) * math.sqrt(d)
    return EPS * max(independent, min(n_rows, 1024) / 3)

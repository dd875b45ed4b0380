"""Coordinates in which the fitted rows are orthonormal, so that a variance is a sum of squares."""

import math
from dataclasses import replace

import numpy as np

from gramfit._cached import cached_property
from gramfit._types import Flags, Floats, readonly
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, LEAST_NORMAL, rounding_noise, row_norms
from gramfit.solve.factor.rank import DEPENDENT_BELOW
from gramfit.solve.factor.triangular import Factor

# However ill-conditioned X is, a row that misses a dependence by this share is outside the span.
_MOST_SPAN_SLACK = 1e-6
# The same, for columns that came in float32 or float16.
_MOST_ROUNDED_SLACK = 1e-2
# Up to this, and down to its inverse, squares neither overflow nor lose digits.
_SAFE_LENGTH = 1e140


def directions(rows: Floats) -> tuple[Floats, Floats]:
    """Make `rows` unit vectors in place, and give their lengths too. A row of zeros stays."""
    with np.errstate(over="ignore"):
        lengths = row_norms(rows)
    # Squares may have overflowed or underflowed.
    if not (safe := (lengths > 1 / _SAFE_LENGTH) & (lengths < _SAFE_LENGTH)).all():
        lengths[~safe] = np.hypot.reduce(rows[~safe], axis=1, initial=0.0)
    rows /= np.maximum(lengths, LEAST_NORMAL)[:, None]
    return rows, lengths


@readonly
class Basis:
    """Maps a row x to u = [1 / sqrt(weight), factor.forward(x - mean)], so that sum w u u' = I.

    Without an intercept, the first entry is left out and the mean is zero.
    """

    factor: Factor
    origin: Floats
    offset: Floats  # what the exact mean adds to `origin`; along a weak direction it is not small
    weight: float
    intercept: bool

    @cached_property
    def size(self) -> int:
        return self.intercept + self.factor.rank

    def _with_constant(self, whitened: Floats, count: int) -> Floats:
        """The first `count` rows have the constant 1, and the others 0."""
        if not self.intercept:
            return whitened
        constant = np.zeros((len(whitened), 1))
        constant[:count] = 1 / math.sqrt(self.weight)
        return np.concatenate([constant, whitened], axis=1)

    def of_rows(self, x: Floats) -> Floats:
        return self._with_constant(self.factor.forward(x - self.origin - self.offset), len(x))

    def from_centred(self) -> Floats:
        """The (d + 1, size) matrix that maps [1, x - origin] to u.

        Transposed solves give an inverse W with a small residual W L - I. So a product with it is
        as accurate as a solve with L, which would not hold if only L W - I were small.
        """
        inverse = self.factor.backward(np.eye(self.factor.rank)).T
        shift = current_backend().cross_product(-self.offset[:, None], inverse)
        return self._with_constant(np.concatenate([shift, inverse]), 1)

    def of_terms(self) -> Floats:
        """A row for each term: its estimate is that row times the coefficients of u."""
        rows = self.factor.forward_identity(-self.origin[None])
        return self._with_constant(rows, 1)[1 - self.intercept :]

    def identified_directions(self) -> tuple[Floats, Floats]:
        """The `directions` of the rows of `of_terms`, for the terms that the data determines."""
        rows, full_rank = self.of_terms(), self.factor.rank == len(self.origin)
        return directions(rows if full_rank else rows[self.identified()])

    def identified(self) -> Flags:
        """For each term, whether the data determines it."""
        slopes = ~self.factor.dependent
        if not self.intercept:
            return slopes
        return np.concatenate([self.obeys_dependences(np.zeros((1, len(slopes)))), slopes])

    def obeys_dependences(self, x: Floats) -> Flags:
        """For each row, whether its dropped columns follow from its kept ones as in the data."""
        backend, factor = current_backend(), self.factor
        if not len(factor.dropped):
            return np.ones(len(x), dtype=np.bool_)
        noise = rounding_noise(0, len(factor.scale)) * factor.inverse_norm
        share = min(max(noise, DEPENDENT_BELOW), _MOST_SPAN_SLACK)
        z = (x - self.origin) / factor.scale
        slack = share * (np.abs(z) + 1 / math.sqrt(self.weight))
        slack += 4 * EPS * (np.abs(x) + np.abs(self.origin)) / factor.scale
        implied = backend.cross_product(z[:, factor.kept].T, factor.expansion.T)
        allowed = backend.cross_product(slack[:, factor.kept].T, np.abs(factor.expansion).T)
        if factor.slack is not None:  # a few times the rounding of a typical row, or of this one
            size = np.abs(z[:, factor.dependent]).max(axis=1, keepdims=True)
            allowed += factor.slack * 4 / math.sqrt(self.weight)
            allowed += np.minimum(2 * factor.slack, _MOST_ROUNDED_SLACK) * size
        distance = np.abs(z[:, factor.dropped] - implied)
        return np.asarray((distance <= allowed + slack[:, factor.dropped]).all(axis=1))

    def determines(self, combinations: Floats) -> Flags:
        """For each row, with a factor for each term, whether the data determines that sum."""
        constant, slopes = combinations[:, :1] * self.intercept, combinations[:, self.intercept :]
        # A sum with no intercept is the difference of two predictions, one of them at the origin.
        size = np.abs(slopes / np.where(self.factor.scale > 0, self.factor.scale, 1)).max(
            axis=1, initial=0
        )
        steps = slopes / np.where(size > 0, size, 1)[:, None]
        spread = replace(self, origin=np.zeros_like(self.origin), weight=1.0)
        rows = np.divide(slopes, constant, out=np.zeros_like(slopes), where=constant != 0)
        return np.where(constant[:, 0] != 0, self.spans(rows), spread.spans(steps))

    def spans(self, x: Floats) -> Flags:
        """For each row, whether the data determines the prediction there."""
        constant = np.ones(len(self.origin), dtype=np.bool_)
        constant[self.factor.kept] = constant[self.factor.dropped] = False
        values = self.origin[constant]
        same = (np.abs(x[:, constant] - values) <= 4 * EPS * np.abs(values)).all(axis=1)
        return np.asarray(same & self.obeys_dependences(x))

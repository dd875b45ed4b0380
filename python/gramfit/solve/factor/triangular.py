"""A triangular factor of the Gram matrix, with the one decision about rank."""

import functools
import math
from dataclasses import field

import numpy as np

from gramfit._cached import cached_property
from gramfit._types import Flags, Floats, Ints, readonly
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS
from gramfit.solve.factor.lanczos import largest_eigenvalue, start_vector

POWER_STEPS = 3


@readonly
class Factor:
    """On the `kept` columns, in that order, (gram + alpha I) / outer(scale, scale) = lower lower'.

    The `dropped` columns, each divided by its scale, are `expansion` times the scaled kept ones.
    Any other column is zero about the origin: constant with an intercept, all zeros without.
    """

    scale: Floats  # (d,)
    kept: Ints
    lower: Floats
    inverse_norm: float  # an estimate of the norm of (lower lower')^-1
    dropped: Ints = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    expansion: Floats = field(default_factory=lambda: np.empty((0, 0)))
    # For each dropped column, how far from its expansion float32 or float16 may have rounded it.
    slack: Floats | None = None

    def __post_init__(self) -> None:
        if not len(self.dropped):
            object.__setattr__(self, "expansion", np.empty((0, self.rank)))

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def solve_error(self) -> float:
        """The relative error that rounding leaves in `forward`, however good the factor is."""
        return 2 * EPS * math.sqrt(self.rank * self.inverse_norm)

    @property
    def units(self) -> Floats:
        """What turns `expansion` into the user's units."""
        return self.scale[self.dropped, None] / self.scale[self.kept]

    def scaled_columns(self) -> Floats:
        """(d, rank): each scaled column of X, in an orthonormal basis of the kept ones."""
        columns = np.zeros((len(self.scale), self.rank))
        columns[self.kept] = self.lower
        if len(self.dropped):
            columns[self.dropped] = current_backend().cross_product(self.expansion.T, self.lower)
        return columns

    def dependences(self) -> Floats:
        """A row for each dropped column: its coefficients on all d columns, in the user's units."""
        coef = np.zeros((len(self.dropped), len(self.scale)))
        coef[:, self.kept] = self.expansion * self.units
        return coef

    def null_vectors(self) -> Floats:
        """For each dropped column, the v with X v = 0 that gives its scaled form the weight 1."""
        vectors = np.zeros((len(self.dropped), len(self.scale)))
        vectors[:, self.kept] = -self.expansion
        vectors[np.arange(len(self.dropped)), self.dropped] = 1
        return vectors / self.scale

    @cached_property
    def dependent(self) -> Flags:
        """The columns whose coefficients the data does not determine."""
        flags = np.ones(len(self.scale), dtype=np.bool_)
        flags[self.kept] = self.expansion.any(axis=0) if len(self.dropped) else False
        return flags

    def forward(self, rows: Floats) -> Floats:
        """Whiten (m, d) rows: for each row b, |forward(b)|^2 = b' gram^-1 b on the kept columns."""
        scaled = np.take(rows, self.kept, axis=1)
        scaled /= self.scale[self.kept]
        return current_backend().solve_lower(self.lower, scaled, overwrite=True)

    def forward_identity(self, above: Floats) -> Floats:
        """`forward` of the rows `above`, followed by those of the identity, which is not formed."""
        count, scale = len(above), self.scale[self.kept]
        scaled = np.zeros((count + len(self.scale), self.rank))
        scaled[:count] = above[:, self.kept] / scale
        scaled[count + self.kept, np.arange(self.rank)] = 1 / scale
        return current_backend().solve_lower(self.lower, scaled, overwrite=True)

    def backward(self, whitened: Floats) -> Floats:
        """From whitened rows to coefficients, with zeros for the columns not kept."""
        solved = current_backend().solve_lower(self.lower, whitened, transposed=True)
        coef = np.zeros((len(whitened), len(self.scale)))
        coef[:, self.kept] = solved / self.scale[self.kept]
        return coef

    def times(self, coef: Floats) -> Floats:
        """The inverse of `backward`: (m, rank) rows whose norms are those of X coef."""
        backend, scaled = current_backend(), coef * self.scale
        kept = scaled[:, self.kept]
        if len(self.dropped):
            kept += backend.cross_product(scaled[:, self.dropped].T, self.expansion)
        return backend.cross_product(kept.T, self.lower)

    def solve(self, rows: Floats) -> Floats:
        return self.backward(self.forward(rows))

    def condition(self) -> float:
        """Of the scaled X, to about three digits."""
        if self.rank < len(self.scale):
            return math.inf
        backend = current_backend()

        def gram_times(vector: Floats) -> Floats:
            inner = backend.cross_product(self.lower, vector[:, None])
            return backend.cross_product(self.lower.T, inner)[:, 0]

        largest = largest_eigenvalue(gram_times, self.rank)
        inverse = largest_eigenvalue(functools.partial(_inverse_times, self.lower), self.rank)
        return math.sqrt(largest * inverse)


def _inverse_times(lower: Floats, vector: Floats) -> Floats:
    backend = current_backend()
    half = backend.solve_lower(lower, vector[None])
    return backend.solve_lower(lower, half, transposed=True).ravel()


def estimate_inverse_norm(lower: Floats) -> float:
    """By power iteration, which is quickest where it matters: on one very weak direction."""
    if not len(lower):
        return 0.0
    vector, norm = start_vector(len(lower)), 1.0
    with np.errstate(all="ignore"):
        for _ in range(POWER_STEPS):
            vector = _inverse_times(lower, vector / norm)
            norm = math.sqrt(vector.dot(vector))
    return norm if math.isfinite(norm) else math.inf

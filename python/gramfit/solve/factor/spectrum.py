"""The eigenvalues of a factored Gram matrix, small ones included."""

import numpy as np

from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.solve.factor.least_norm import least_norm
from gramfit.solve.factor.triangular import Factor


def _squared_singular_values(rows: Floats) -> Floats:
    backend = current_backend()
    return backend.eigh(backend.cross_product(rows.T, rows.T))[0]


def gram_root(factor: Factor) -> Floats:
    """The (rank, d) matrix R for which R' R is the Gram matrix."""
    return np.multiply(factor.scaled_columns().T, factor.scale, order="C")


def inverse_root(factor: Factor) -> Floats:
    """The (rank, d) matrix B for which B' B is the pseudoinverse."""
    return least_norm(factor, factor.backward(np.eye(factor.rank)))


def spectrum(factor: Factor) -> Floats:
    """Ascending, and exactly zero beyond the rank.

    An eigensolver's error is relative to the largest value, which would wipe out the curvature of
    a column in small units. So the small values come from the largest of the inverse.
    """
    values = np.zeros(len(factor.scale))
    if not factor.rank:
        return values
    direct = _squared_singular_values(gram_root(factor))
    inverse = _squared_singular_values(inverse_root(factor))[::-1]
    small = inverse / inverse[0] > np.abs(direct) / direct[-1]
    direct[small] = 1 / inverse[small]
    values[-factor.rank :] = np.sort(np.abs(direct))
    return values

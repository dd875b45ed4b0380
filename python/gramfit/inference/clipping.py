"""Setting the negative eigenvalues of a covariance to zero, in the units of the terms.

Those units can differ so much that one decomposition loses the small eigenvalues. So the large ones
are taken off a few decades at a time, and the covariance itself stays in the Basis.
"""

import numpy as np

from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.inference.basis import Basis
from gramfit.moments.equations import row_norms
from gramfit.solve.factor.least_norm import least_norm

# An eigenvalue this far below the largest one waits for the next round.
_SMALL = 1e-3


def _terms(basis: Basis) -> Floats:
    """As `of_terms`, but dependent columns share as in `params`, whichever of them was kept."""
    terms = basis.of_terms()
    slopes = terms[basis.intercept :]
    shared = least_norm(basis.factor, slopes.T).T
    if basis.intercept:
        terms[0] -= current_backend().cross_product(basis.origin[:, None], shared - slopes)[0]
    slopes[:] = shared
    return terms


def _positive_root(cov: Floats, terms: Floats) -> Floats:
    """R, such that terms R R' terms' is terms cov terms' without its negative eigenvalues."""
    backend, root, rows, done = current_backend(), np.zeros_like(cov), terms, 0
    product = backend.cross_product
    while done < len(cov) and rows.any():
        rows = rows / np.abs(rows).max()
        values, vectors = backend.eigh(product(product(cov, rows.T), rows.T))
        order = np.argsort(-np.abs(values))
        values, rows = values[order], product(vectors[order].T, rows)
        count = int(np.count_nonzero(np.abs(values[: len(cov) - done]) > _SMALL * abs(values[0])))
        if not count:
            break
        values, large, rows = values[:count], rows[:count], rows[count:]
        columns = product(cov, large.T)
        root[:, done : done + count] = columns * (values > 0) / np.sqrt(np.abs(values))
        done += count
        if done < len(cov):  # Rounding leaves a trace of the large directions in the others.
            rows -= product(product(columns / values, rows.T), large)
    return root


def clip(cov: Floats, basis: Basis, error: float) -> tuple[Floats, float, bool]:
    """A root of the result, its error, and whether an eigenvalue was further below 0 than `error`.

    Errors are those of a variance, and 0 stands for a covariance that is nothing but rounding.
    """
    backend = current_backend()
    if not np.isfinite(cov).all():
        return np.full_like(cov, np.nan), error, False
    values, vectors = backend.eigh(cov)
    if not values[0] < -2 * error < 0:
        return vectors.T * np.sqrt(np.maximum(values, 0)), error, False
    terms, size = _terms(basis), np.abs(values).max()
    shifts = (shift * np.eye(len(cov)) for shift in (0, error))
    root, moved = (_positive_root((cov + shift) / size, terms) for shift in shifts)
    # In the Basis this is no projection, so it can magnify an error. Give the least variance of a
    # term the largest relative change of any.
    rows, _ = basis.identified_directions()
    first, second = (row_norms(backend.cross_product(rows.T, r)) ** 2 for r in (root, moved))
    if len(rows) and (least := first.min()) > 0:
        error = max(error, size * least * np.abs(second / first - 1).max())
    return root * np.sqrt(size), error, True

"""Factorisations of symmetric matrices, on the current back end."""

import numpy as np

from gramfit._tables import dense, spans
from gramfit._types import DataLike, Floats
from gramfit.backends.settings import current_backend
from gramfit.columns.reader import Reader

__all__ = ["cho_solve", "cholesky", "eigh", "pinv"]

# Far above the rounding in any computed Gram matrix, even one in float32.
_ASYMMETRY = 1e-5
_BAND = 64


def _finite(data: DataLike, name: str) -> Floats:
    reader = Reader(data, name)
    values = dense(reader.read(slice(0, reader.n_rows)))
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        word = "NaN" if np.isnan(values[row, column]) else values[row, column]
        raise ValueError(f"{name} has {word} at row {row}, column {column}.")
    return values


def _square(data: DataLike, name: str) -> Floats:
    values = _finite(data, name)
    if np.ndim(data) != 2 or values.shape[0] != values.shape[1]:
        raise ValueError(f"{name} must be a square matrix; got shape {np.shape(data)}.")
    return values


def _symmetric(data: DataLike) -> Floats:
    values = _square(data, "A")
    gap = size = 0.0
    for band in spans(len(values), _BAND):
        lower, upper = values[band, : band.stop], values[: band.stop, band].T
        gap, size = max(gap, np.abs(lower / 2 - upper / 2).max()), max(size, np.abs(lower).max())
    if gap > _ASYMMETRY * size:
        raise ValueError("A must be symmetric. For a general matrix, use numpy.linalg.")
    return values


def cholesky(A: DataLike) -> Floats:
    """The lower triangular L with L @ L.T == A. Raises unless A is positive definite."""
    lower = current_backend().cholesky(_symmetric(A))
    if lower is None:
        raise np.linalg.LinAlgError("A is not positive definite. Use gramfit.linalg.pinv.")
    return lower


def cho_solve(L: DataLike, B: DataLike) -> Floats:
    """Solve (L @ L.T) @ X == B, for B of shape (d,) or (d, k)."""
    backend, lower, sides = current_backend(), _square(L, "L"), _finite(B, "B")
    if len(sides) != len(lower):
        raise ValueError(f"L has {len(lower)} rows but B has {len(sides)}. They must be equal.")
    if any(row[i + 1 :].any() for i, row in enumerate(lower)) or not lower.diagonal().all():
        raise ValueError("L must be lower triangular, with no zero on its diagonal.")
    solved = backend.solve_lower(lower, backend.solve_lower(lower, sides.T), transposed=True)
    return solved[0] if np.ndim(B) == 1 else solved.T


def eigh(A: DataLike) -> tuple[Floats, Floats]:
    """The eigenvalues in ascending order, and the eigenvectors as columns."""
    values, vectors = current_backend().eigh(_symmetric(A))
    return values, vectors.T


def pinv(A: DataLike) -> Floats:
    """The pseudoinverse. Eigenvalues up to max(d, 16) * eps times the largest count as zero."""
    values = _symmetric(A)
    return current_backend().pinv(values, max(len(values), 16) * float(np.finfo(float).eps))

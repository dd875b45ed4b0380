"""Dense factorisations. The Protocol states what each returns."""

import numpy as np

from gramfit._types import Floats, Ints

_SMALL_TRIANGLE = 16


def cross_product(a: Floats, b: Floats) -> Floats:
    return a.T @ b


def cholesky(a: Floats, boost: Floats | None = None, scale: Floats | None = None) -> Floats | None:
    try:
        lower = np.asarray(np.linalg.cholesky(a if boost is None else a + np.diag(boost)))
    except np.linalg.LinAlgError:
        return None
    if scale is not None:
        lower /= scale[:, None]
    return lower


def _substitute(lower: Floats, columns: Floats) -> None:
    # NumPy has no triangular solve, and its general one pivots, which costs accuracy here.
    if len(lower) <= _SMALL_TRIANGLE:
        for i, row in enumerate(lower):
            columns[i] = (columns[i] - row[:i] @ columns[:i]) / row[i]
        return
    half = len(lower) // 2
    _substitute(lower[:half, :half], columns[:half])
    columns[half:] -= lower[half:, :half] @ columns[:half]
    _substitute(lower[half:, half:], columns[half:])


def solve_lower(
    lower: Floats, rows: Floats, *, transposed: bool = False, overwrite: bool = False
) -> Floats:
    if transposed:
        # With both indices reversed, the transpose is lower triangular again.
        return solve_lower(lower.T[::-1, ::-1].copy(), rows[:, ::-1])[:, ::-1].copy()
    columns = np.array(rows.T, dtype=np.float64, order="C")
    with np.errstate(all="ignore"):
        _substitute(lower, columns)
    return columns.T


def _norms(rows: Floats) -> Floats:
    """Euclidean norms, safe from overflow and underflow."""
    largest = np.abs(rows).max(axis=1, initial=np.finfo(float).tiny)
    return np.asarray(largest * np.linalg.norm(rows / largest[:, None], axis=1))


def pivoted_qr(columns: Floats, pivoted: int) -> tuple[Floats, Ints]:
    work, order = np.array(columns, dtype=np.float64), np.arange(pivoted, dtype=np.int64)
    for step in range(min(pivoted, work.shape[1])):
        norms = _norms(work[step:pivoted, step:])
        best = step + int(norms.argmax())
        work[[step, best]], order[[step, best]] = work[[best, step]], order[[best, step]]
        if norms.max() < 1e-300:
            break
        rest = work[step:, step:]
        lead = int(np.abs(rest[0]).argmax())
        rest[:, [0, lead]] = rest[:, [lead, 0]]
        image = -np.copysign(norms.max(), rest[0, 0])
        v = rest[0] / (rest[0, 0] - image)
        v[0] = 1
        rest[1:] -= np.outer(rest[1:] @ v * ((image - rest[0, 0]) / image), v)
        rest[0] = 0
        rest[0, 0] = image
    return work, order


def eigh(a: Floats) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(a)
    return np.asarray(values), np.asarray(vectors).T


def pinv(a: Floats, cutoff: float) -> Floats:
    values, vectors = eigh(a)
    kept = np.abs(values) > cutoff * np.abs(values).max(initial=0)
    return np.asarray((vectors[kept].T / values[kept]) @ vectors[kept])

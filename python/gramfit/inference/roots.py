"""Sums of outer products, and their roots. QR keeps the small directions that squaring loses."""

import numpy as np

from gramfit._types import Floats, Ints
from gramfit.backends.settings import current_backend


def triangle_of(rows: Floats) -> tuple[Floats, Ints]:
    """A lower triangle and an order, such that rows[order] is it times orthonormal rows."""
    count, width = rows.shape
    if width < count:
        rows = np.pad(rows, [(0, 0), (0, count - width)])
    reduced, order = current_backend().pivoted_qr(rows, count)
    return reduced[:, :count], order


def root_of(columns: Floats) -> Floats:
    """A square matrix R with R R' = columns columns'."""
    lower, order = triangle_of(columns)
    return lower[np.argsort(order)]


def congruent(matrix: Floats, basis: Floats) -> Floats:
    """basis' matrix basis."""
    product = current_backend().cross_product
    return product(product(matrix, basis), basis)

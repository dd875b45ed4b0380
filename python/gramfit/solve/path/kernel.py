"""The n by n form of ridge: with the rows centred and weighted, K = X X'.

The fit is coef = X' a, where the multipliers a solve (K + alpha I) a = y.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from gramfit._cached import cached_property
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring, rounding_noise
from gramfit.moments.sums import gram_of
from gramfit.solve.exact.row_products import RowProducts, centred
from gramfit.solve.path.folds import Sample
from gramfit.sources.transposed import WideRows

# Centring after multiplying may cancel this factor of the sums of squares.
_MOST_CANCELLED = 4


def times(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix, for rows with any leading axes."""
    flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    product = current_backend().cross_product(flat.T, matrix)
    return product.reshape(*rows.shape[:-1], matrix.shape[1])


def _norm(matrix: Floats) -> float:
    return float(np.sqrt(np.einsum("ij,ij", matrix, matrix))) or 1.0


class Kernel:
    """Products with X' and K, for rows that are at hand."""

    def __init__(self, sample: Sample, centring: Centring) -> None:
        self.centring, d = centring, len(centring.spread)
        self.rows = rows = WideRows.of(sample.source, intercept=centring.intercept)
        self.root = np.sqrt(rows.weights)
        self.y = (rows.y - centring.origin[d:, None] - centring.offset[d:, None]) * self.root
        self.rounding = 3 * rounding_noise(d, 1)
        self.x_norm = np.sqrt(centring.squares[:d].sum())
        raw = sample.moments.squares_about(mean=False)[:d].sum()
        # Stored entries are centred after they are multiplied, unless that would cancel.
        self.is_sparse = rows.entries is not None and raw <= _MOST_CANCELLED * self.x_norm**2
        self._turned = rows.turned() if self.is_sparse else None

    def columns(self) -> Iterator[tuple[slice, Floats]]:
        """Centred and weighted, a few at a time."""
        for part, values in self.rows.columns():
            shifted = values - self.centring.origin[part]
            shifted -= self.centring.offset[part]
            shifted *= self.root[:, None]
            yield part, shifted

    def _centred(self, rows: Floats) -> Floats:
        return centred(rows, self.root, intercept=self.centring.intercept)

    def matrix(self) -> tuple[Floats, float]:
        """K, and the norm that its rounding is relative to."""
        if self._turned is None:
            kernel = functools.reduce(np.add, (gram_of(values.T) for _, values in self.columns()))
            return kernel, _norm(kernel)
        kernel = gram_of(self._turned)
        kernel *= self.root
        kernel *= self.root[:, None]
        return self._centred(self._centred(kernel).T).T, _norm(kernel)

    @cached_property
    def _products(self) -> RowProducts:
        return RowProducts(self.rows, self.root)

    def times(self, multipliers: Floats) -> tuple[Floats, Floats]:
        """K a and |X' a|^2 for each row a, if X is sparse."""
        return self._products.times(self._centred(multipliers))

    def coefs(self, multipliers: Floats) -> Floats:
        """X' a, with any leading axes."""
        flat, d = multipliers.reshape(-1, len(self.root)), len(self.centring.spread)
        if self._turned is None:
            coefs = np.empty((len(flat), d))
            for part, values in self.columns():
                coefs[:, part] = times(flat, values)
        else:
            coefs = current_backend().project(
                self._turned, 0 * self.root, self._centred(flat) * self.root, np.zeros(len(flat))
            )
        coefs[:, self.centring.squares[:d] == 0] = 0
        return coefs.reshape(*multipliers.shape[:-1], d)

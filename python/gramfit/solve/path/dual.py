"""Ridge fits of wide data for many penalties, from one eigensolve of the n by n form.

With the rows centred and weighted, K = X X' and A = (K + alpha I)^-1, the fit is coef = X' A y.
An error E in K moves it by X' A E A y, and X' A has the singular values sqrt(t) / (t + alpha),
where t runs over the eigenvalues of K.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfit._tables import columns_of, dense
from gramfit._types import Floats, Table
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring, rounding_noise, row_norms
from gramfit.moments.rounding import Rounding
from gramfit.moments.sums import gram_of
from gramfit.solve.exact.refine import RSS_GOAL, models_of
from gramfit.solve.path.folds import Sample
from gramfit.solve.solution import GOAL, LinearPredictor, Solution
from gramfit.sources.source import Block
from gramfit.sources.transposed import WideRows

# Centring after multiplying may cancel this factor of the sums of squares.
_MOST_CANCELLED = 4
# An eigenvalue of this many times the rounding is not zero.
_INDEPENDENT = 1e3


def times(rows: Floats, matrix: Floats) -> Floats:
    """rows @ matrix, for rows with any leading axes."""
    flat = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    product = current_backend().cross_product(flat.T, matrix)
    return product.reshape(*rows.shape[:-1], matrix.shape[1])


class LeftOut(NamedTuple):
    sse: Floats  # (m, k): the weighted sums of squared errors
    errors: Floats | None  # (m, k, n): predictions less y, if asked for; NaN at a weight of 0
    bound: float  # on the relative error of their norm


def _norm(matrix: Floats) -> float:
    return float(np.sqrt(np.einsum("ij,ij", matrix, matrix))) or 1.0


class Dual:
    """The eigenvectors of K, for rows that are at hand."""

    def __init__(self, sample: Sample, centring: Centring) -> None:
        self._centring, d = centring, len(centring.spread)
        self._rows = rows = WideRows.of(sample.source, intercept=centring.intercept)
        self._root = root = np.sqrt(rows.weights)
        raw, centred = (
            sample.moments.squares_about(mean=False)[:d].sum(),
            centring.squares[:d].sum(),
        )
        # Stored entries are centred after they are multiplied, unless that would cancel.
        self._stored = (
            rows.turned if rows.entries is not None and raw <= _MOST_CANCELLED * centred else None
        )
        kernel, size = (
            self._dense_kernel() if self._stored is None else self._sparse_kernel(self._stored)
        )
        if centring.intercept:
            # The constant is not shrunk. As the top eigenvector it is easily told from the others.
            kernel += np.outer(root, root * (2 * size / centring.weight))
        shrunk = len(root) - centring.intercept
        self._values, self._vectors = (part[:shrunk] for part in current_backend().eigh(kernel))
        y = rows.y - centring.origin[d:, None] - centring.offset[d:, None]
        self._y = times(y * root, self._vectors.T)
        self._rounding = 3 * rounding_noise(d, 1)
        self._noise = size * self._rounding

    def _columns(self) -> Iterator[tuple[slice, Floats]]:
        """Centred and weighted, a few at a time."""
        self._rows.source.passes += 1
        for part, values in self._rows.columns():
            centred = values - self._centring.origin[part]
            centred -= self._centring.offset[part]
            centred *= self._root[:, None]
            yield part, centred

    def _dense_kernel(self) -> tuple[Floats, float]:
        """K, and the norm that its rounding is relative to."""
        kernel = functools.reduce(np.add, (gram_of(values.T) for _, values in self._columns()))
        return kernel, _norm(kernel)

    def _sparse_kernel(self, turned: Table) -> tuple[Floats, float]:
        self._rows.source.passes += 1
        kernel, centring, root = gram_of(turned), self._centring, self._root
        kernel *= root
        kernel *= root[:, None]
        size = _norm(kernel)
        if centring.intercept:
            unit = root / np.sqrt(centring.weight)
            kernel -= np.outer(unit, np.einsum("i,ij", unit, kernel))
            kernel -= np.outer(np.einsum("ij,j", kernel, unit), unit)
        return kernel, size

    def _inverses(self, alphas: Floats) -> Floats:
        return np.asarray(1 / np.maximum(self._values + alphas[:, None], self._noise))

    def may_be_dependent(self, rounding: Rounding | None) -> bool:
        """Whether that rounding of the columns could hide a dependence among the rows."""
        hidden = 0.0 if rounding is None else float(np.square(rounding.sizes).sum())
        return bool(self._values.min() <= hidden + self._noise)

    def errors(self, alphas: Floats) -> Floats:
        """(m, k): bounds the norm of the error in each fit's coefficients."""
        inverses, centring = self._inverses(alphas), self._centring
        gain = (np.sqrt(np.abs(self._values) + self._noise) * inverses).max(axis=1, initial=0)
        size = np.sqrt(times(inverses**2, self._y.T**2))  # of A y
        x_norm = np.sqrt(centring.squares[: len(centring.spread)].sum())
        errors = gain[:, None] * (self._noise * size + self._rounding * row_norms(self._y))
        errors += self._rounding * x_norm * size
        # The bound is of the first order, so rounding must be small beside every t + alpha.
        return np.where(
            self._noise * inverses.max(axis=1, initial=0)[:, None] < 0.01, errors, np.inf
        )

    def coefs(self, alphas: Floats, *, paired: bool) -> Floats:
        """(m, k, d). If `paired`, penalty i is for target i alone, so that k is 1."""
        shrunk = self._inverses(alphas)[:, None] * (self._y[:, None] if paired else self._y)
        multipliers, d = times(shrunk, self._vectors), len(self._centring.spread)
        coefs = np.empty((*shrunk.shape[:2], d))
        if self._stored is not None:
            self._rows.source.passes += 1
            flat = (multipliers * self._root).reshape(-1, len(self._root))
            sums = current_backend().project(
                self._stored, 0 * self._root, flat, np.zeros(len(flat))
            )
            coefs[:] = (sums - np.outer(flat.sum(axis=1), self._centring.origin[:d])).reshape(
                coefs.shape
            )
        for part, values in self._columns() if self._stored is None else ():
            coefs[..., part] = times(multipliers, values)
        coefs[..., self._centring.squares[:d] == 0] = 0
        return coefs

    def solution(self, alpha: float) -> Solution | None:
        """The fit at one penalty, if it keeps the promise and the rows are independent."""
        alphas, centring = np.array([alpha]), self._centring
        if not (alpha and self._values.min() > _INDEPENDENT * self._noise):
            return None
        inverse, coef = self._inverses(alphas)[0], self.coefs(alphas, paired=False)[0]
        error = centring.relative(self.errors(alphas)[0] * centring.spread.max(), coef).max()
        # The residuals are alpha A y.
        if not (error <= GOAL and 2 * self._noise * inverse.max() <= RSS_GOAL):
            return None
        rss, rank = row_norms(self._y * (alpha * inverse)) ** 2, len(self._values)
        predictor = LinearPredictor.of(centring, models_of(centring, coef, centring.targets))
        live = centring.squares[: coef.shape[1]] > 0
        dependent = ~live | (rank < np.count_nonzero(live))
        return Solution(predictor, rss, "dual", rank=rank, dependent=dependent, error=float(error))

    def test_rss(self, alphas: Floats, block: Block) -> Floats:
        """(m, k), for other rows. Their products with these rows serve every penalty."""
        centring, d, backend = self._centring, len(self._centring.spread), current_backend()
        used = slice(None) if block.weights is None else np.flatnonzero(block.weights)
        products = np.zeros((len(self._root), len(block)))
        for part, values in self._columns():
            bias = -np.einsum("ij,j", values, centring.offset[part])
            products += backend.project(
                columns_of(block.x, part), centring.origin[part], values, bias
            )
        images = times(self._vectors, products[:, used])
        y = (dense(block.y, used) - centring.origin[d:] - centring.offset[d:]).T
        root = 1.0 if block.weights is None else np.sqrt(block.weights[used], dtype=np.float64)
        fitted = (times(self._y * inverse, images) for inverse in self._inverses(alphas))
        return np.array([row_norms((y - predicted) * root) ** 2 for predicted in fitted])

    def left_out(self, alphas: Floats, *, keep: bool) -> LeftOut:
        """Every leverage is near 1, so r / (1 - leverage) would cancel above and below. Both have
        a factor of alpha, and without it the errors are A y / diagonal(A).
        """
        rows, inverses = self._rows, self._inverses(alphas)
        sse, bound = np.empty((len(alphas), len(self._y))), 0.0
        errors = np.full((*sse.shape, rows.source.n_rows or 0), np.nan) if keep else None
        for i, diagonal in enumerate(times(inverses, self._vectors**2)):
            dual = times(self._y * inverses[i], self._vectors)
            sse[i] = row_norms(dual / diagonal) ** 2
            if errors is not None:
                errors[i][:, rows.used] = -dual / (diagonal * self._root)
            # A is off by this share of itself, which moves A y in norm, and each diagonal entry.
            most = (row_norms(dual) / diagonal.min()) ** 2 / np.where(sse[i] > 0, sse[i], 1)
            bound = max(bound, self._noise * inverses[i].max() * (1 + np.sqrt(most.max())))
        return LeftOut(sse, errors, bound)

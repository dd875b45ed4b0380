"""Ridge fits of wide data for many penalties, from one eigensolve of the n by n form.

With A = (K + alpha I)^-1, the fit is coef = X' A y.
An error E in K moves it by X' A E A y, and X' A has the singular values sqrt(t) / (t + alpha),
where t runs over the eigenvalues of K.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gramfit._tables import columns_of
from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import row_norms
from gramfit.moments.rounding import Rounding
from gramfit.solve.exact.refine import RSS_GOAL, models_of
from gramfit.solve.path.kernel import Kernel, times
from gramfit.solve.solution import GOAL, LinearPredictor, Solution
from gramfit.sources.source import Block

# An eigenvalue of this many times the rounding is not zero.
_INDEPENDENT = 1e3


class LeftOut(NamedTuple):
    sse: Floats  # (m, k): the weighted sums of squared errors
    errors: Floats | None  # (m, k, n): predictions less y, if asked for; NaN at a weight of 0
    bound: float  # on the relative error of their norm


class Dual:
    """The eigenvectors of K."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._centring, root = kernel, kernel.centring, kernel.root
        matrix, size = kernel.matrix()
        if self._centring.intercept:
            # The constant is not shrunk. As the top eigenvector it is easily told from the others.
            matrix += np.outer(root, root * (2 * size / self._centring.weight))
        shrunk = len(root) - self._centring.intercept
        self._values, self._vectors = (part[:shrunk] for part in current_backend().eigh(matrix))
        self._y, self._noise = times(kernel.y, self._vectors.T), size * kernel.rounding

    def _inverses(self, alphas: Floats) -> Floats:
        return np.asarray(1 / np.maximum(self._values + alphas[:, None], self._noise))

    def rounded(self, rounding: Rounding) -> Flags:
        """For each eigenvector u, whether X may be zero along X' u but for that rounding."""
        values = self._values - self._noise
        if (small := values <= np.square(rounding.sizes).sum()).any():
            directions = self._kernel.coefs(self._vectors[small])
            small[small] = values[small] <= rounding.allowance(directions)
        return np.asarray(small)

    def errors(self, alphas: Floats) -> Floats:
        """(m, k): bounds the norm of the error in each fit's coefficients."""
        inverses, kernel = self._inverses(alphas), self._kernel
        gain = (np.sqrt(np.abs(self._values) + self._noise) * inverses).max(axis=1, initial=0)
        size = np.sqrt(times(inverses**2, self._y.T**2))  # of A y
        errors = gain[:, None] * (self._noise * size + kernel.rounding * row_norms(self._y))
        errors += kernel.rounding * kernel.x_norm * size
        # The bound is of the first order, so rounding must be small beside every t + alpha.
        return np.where(
            self._noise * inverses.max(axis=1, initial=0)[:, None] < 0.01, errors, np.inf
        )

    def coefs(self, alphas: Floats, *, paired: bool) -> Floats:
        """(m, k, d). If `paired`, penalty i is for target i alone, so that k is 1."""
        shrunk = self._inverses(alphas)[:, None] * (self._y[:, None] if paired else self._y)
        return self._kernel.coefs(times(shrunk, self._vectors))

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

    def predictions(self, alphas: Floats, block: Block) -> Iterator[Floats]:
        """(k, rows) at each penalty, for other rows. Their products with these serve them all."""
        centring, backend = self._centring, current_backend()
        products = np.zeros((len(self._kernel.root), len(block)))
        for part, values in self._kernel.columns():
            bias = -np.einsum("ij,j", values, centring.offset[part])
            products += backend.project(
                columns_of(block.x, part), centring.origin[part], values, bias
            )
        images = times(self._vectors, products)
        return (times(self._y * inverse, images) for inverse in self._inverses(alphas))

    def left_out(self, alphas: Floats, *, keep: bool, rounding: Rounding | None) -> LeftOut:
        """Every leverage is near 1, so r / (1 - leverage) would cancel above and below. Both have
        a factor of alpha, and without it the errors are A y / diagonal(A). A dependence that only
        `rounding` breaks is taken as exact.
        """
        rows, inverses = self._kernel.rows, self._inverses(alphas)
        if rounding:
            inverses[:, self.rounded(rounding)] = 1 / np.maximum(alphas, self._noise)[:, None]
        sse, bound = np.empty((len(alphas), len(self._y))), 0.0
        errors = np.full((*sse.shape, rows.source.n_rows or 0), np.nan) if keep else None
        for i, diagonal in enumerate(times(inverses, self._vectors**2)):
            dual = times(self._y * inverses[i], self._vectors)
            sse[i] = row_norms(dual / diagonal) ** 2
            if errors is not None:
                errors[i][:, rows.used] = -dual / (diagonal * self._kernel.root)
            # A is off by this share of itself, which moves A y in norm, and each diagonal entry.
            most = (row_norms(dual) / diagonal.min()) ** 2 / np.where(sse[i] > 0, sse[i], 1)
            bound = max(bound, self._noise * inverses[i].max() * (1 + np.sqrt(most.max())))
        return LeftOut(sse, errors, bound)

"""Products with X X' for a thinly filled X, which is never formed."""

import numpy as np

from gramfit._types import Floats, Mixed, Sparse
from gramfit.backends.protocol import Regression
from gramfit.backends.settings import current_backend
from gramfit.solve.conjugate import row_dots
from gramfit.sources.transposed import WideRows


def centred(vectors: Floats, scale: Floats, *, intercept: bool) -> Floats:
    """With an intercept, the multipliers `vectors * scale` must add up to zero: project them so."""
    if not intercept:
        return vectors
    along = np.einsum("ij,j", vectors, scale) / np.einsum("j,j", scale, scale)
    return np.asarray(vectors - np.outer(along, scale))


class RowProducts:
    """X X' + diag(slack), with each side multiplied by `scale`."""

    def __init__(self, rows: WideRows, scale: Floats, slack: Floats | float = 0.0) -> None:
        x, n = rows.entries, len(scale)
        lengths = np.minimum(np.diff(x.indptr), 255).astype(np.uint8)
        # A column with one entry, like most words of a text, only adds to the diagonal.
        lone = x.indptr[:-1][lengths == 1]
        self._added = slack + np.bincount(x.indices[lone], x.data[lone] ** 2, n)
        # Loops over a few entries run twice as fast if each is as long as the last.
        order = np.argsort(lengths, kind="stable")[np.count_nonzero(lengths < 2) :]
        self._turned = Mixed((Sparse.of(x[order]),)), np.empty((len(order), 0)), None, np.zeros(n)
        self._rows, self._scale = rows, scale

    def times(self, vectors: Floats) -> tuple[Floats, Floats]:
        """A v and v' A v, for rows v that are `centred`. So are the results."""
        self._rows.source.passes += 1
        dual, no_targets = vectors * self._scale, np.full(len(vectors), -1, np.int64)
        image, squares = current_backend().gradient(Regression(*self._turned, no_targets), dual)
        added = self._added * dual
        image = centred((image + added) * self._scale, self._scale, intercept=self._rows.intercept)
        return image, squares + row_dots(added, dual)

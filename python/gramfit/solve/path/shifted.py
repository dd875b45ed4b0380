"""Ridge fits of wide, sparse data for many penalties, from one run of conjugate gradients.

K + alpha I has the same Krylov space for every alpha, and the residuals stay parallel. So the
products for the least penalty serve the others, which need only their own scalars.

For any multipliers a with the residual r = y - (K + alpha I) a, X' a is off by
X' (K + alpha I)^-1 r, and that matrix has no singular value above 1 / (2 sqrt(alpha)).
"""

import numpy as np

from gramfit._types import Floats
from gramfit.moments.equations import LEAST_NORMAL, row_norms
from gramfit.solve.conjugate import row_dots
from gramfit.solve.exact.krylov import MOST_STEPS, REDUCTION
from gramfit.solve.path.kernel import Kernel
from gramfit.solve.solution import GOAL

# Rough nanoseconds on one core: for a step, and for an eigensolve.
_STEP, _STEP_ENTRY, _CUBE = 40_000, 0.5, 0.1
# Well-conditioned rows take about this many.
_LEAST_STEPS = 25


def affordable_steps(kernel: Kernel) -> int:
    """The steps that cost as much as an eigensolve, or 0 if they are too few."""
    if not kernel.is_sparse:
        return 0
    k, n = kernel.y.shape
    steps = int(n**3 * _CUBE / (_STEP + (2 + k) * kernel.rows.entries.nnz * _STEP_ENTRY))
    return min(steps, MOST_STEPS) if steps >= _LEAST_STEPS else 0


def _multipliers(kernel: Kernel, alphas: Floats, steps: int) -> Floats:
    """(m, k, n), for rising penalties."""
    unit = np.maximum(row_norms(kernel.y), LEAST_NORMAL)[:, None]
    residual, shifts = kernel.y / unit, (alphas - alphas[0])[:, None]
    directions = np.repeat(residual[None], len(alphas), axis=0)
    solutions, squares = np.zeros_like(directions), row_dots(residual, residual)
    # Each penalty's residual as a share of the first's, and the factor by which that last fell.
    shares, fall = np.ones((2, len(alphas), len(residual)))
    carried, m = np.zeros(len(residual)), len(alphas)
    # The coefficients are about |y| / sqrt(t + alpha), for the mean eigenvalue t.
    mean = kernel.x_norm**2 / len(kernel.root)
    goals = np.maximum(GOAL / 20 * np.sqrt(alphas * mean) / (mean + alphas), REDUCTION)[:, None]
    for _ in range(steps):
        short = np.flatnonzero((shares[:m] * np.sqrt(squares) > goals[:m]).any(axis=1))
        if not len(short):
            break
        m = short[-1] + 1  # large penalties finish first
        image = kernel.times(directions[0])[0] + alphas[0] * directions[0]
        rate = squares / np.maximum(row_dots(directions[0], image), LEAST_NORMAL)
        fall = 1 / (1 + rate * (shifts[:m] + carried * (1 - fall[:m])))
        solutions[:m] += (rate * fall)[..., None] * directions[:m]
        residual -= rate[:, None] * image
        before, squares = squares, row_dots(residual, residual)
        momentum = squares / np.maximum(before, LEAST_NORMAL)
        carried = momentum / np.maximum(rate, LEAST_NORMAL)
        shares[:m] *= fall
        directions[:m] *= (momentum * fall**2)[..., None]
        directions[:m] += shares[:m, :, None] * residual
    return np.asarray(solutions * unit)


def shifted_fits(kernel: Kernel, alphas: Floats, steps: int) -> tuple[Floats, Floats]:
    """For positive penalties, the (m, k, d) coefficients and bounds on their errors' norms."""
    rising, places = np.unique(alphas, return_inverse=True)
    with np.errstate(all="ignore"):  # a failure shows in the bounds
        multipliers, penalties = _multipliers(kernel, rising, steps)[places], alphas[:, None]
        images, squares = kernel.times(multipliers.reshape(-1, len(kernel.root)))
        residuals = (
            kernel.y - images.reshape(multipliers.shape) - penalties[..., None] * multipliers
        )
        coef_norms = np.sqrt(squares).reshape(len(alphas), -1)
        left = row_norms(residuals)
        left += kernel.rounding * (kernel.x_norm * coef_norms + row_norms(kernel.y))
        gain = np.minimum(1 / (2 * np.sqrt(penalties)), kernel.x_norm / penalties)
        errors = gain * left + kernel.rounding * kernel.x_norm * row_norms(multipliers)
        return kernel.coefs(multipliers), errors

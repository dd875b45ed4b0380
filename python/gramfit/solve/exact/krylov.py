"""The normal equations as an operator for conjugate gradients: a pass for each product."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from gramfit._tables import with_full
from gramfit._types import Flags, Floats, Ints
from gramfit.backends.protocol import Regression
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring, row_norms
from gramfit.solve.conjugate import ConjugateGradients, row_dots
from gramfit.solve.factor.rank import DEPENDENT_BELOW
from gramfit.sources.source import Block, Source

# As far as one solve can shrink a residual before rounding makes it untrue.
REDUCTION = 1e-13
# Exact arithmetic needs d steps at most. Rounding multiplies that on ill-conditioned data.
_STEPS_PER_COLUMN = 50
MOST_STEPS = 2000
# Shifting even one sparse column stops a pass from reading the entries in place. A mean of up to
# this many spreads is taken off the sums instead, which costs two bits.
_MOST_UNSHIFTED = 4


class Solved(NamedTuple):
    """A row or entry for each right-hand side."""

    solution: Floats  # the iterate of least residual
    left: Floats  # its residual, as a share of the first
    converged: Flags
    flat: Flags  # it stopped on a direction that has no curvature
    direction: Floats  # the last one
    direction_trace: Floats  # the sum of 1 / root, for the polynomial that gives it


def _products(origin: Floats, coef: Floats, full: Ints, of_y: bool, block: Block) -> Floats:
    """Unless `of_y` the targets are zeros, so their `origin` is added to the predictions."""
    y = block.y if of_y else np.broadcast_to(0.0, (len(block), len(coef)))
    x, targets = with_full(block.x, full), np.arange(len(coef), dtype=np.int64)
    problem = Regression(x, y, block.weights, origin, targets)
    return np.column_stack(current_backend().gradient(problem, coef))


class ScaledHessian(NamedTuple):
    """X' W X + alpha I, with each side multiplied by `scale`, which is the preconditioner."""

    source: Source
    centring: Centring
    scale: Floats
    patience: int = MOST_STEPS  # fewer, if another solver can take over

    def _pass(self, origin: Floats, coef: Floats, *, of_y: bool) -> Floats:
        centring, lopsided = self.centring, self.centring.lopsided
        spread = np.sqrt(centring.squares[lopsided] / centring.weight)
        full = lopsided[np.abs(origin[lopsided]) > _MOST_UNSHIFTED * spread]
        return self.source.run(functools.partial(_products, origin, coef, full, of_y), operator.add)

    def rhs(self) -> Floats:
        """X' W y in float64, not scaled."""
        centring, d = self.centring, len(self.scale)
        sums = -self._pass(centring.origin, np.zeros((len(centring.targets), d)), of_y=True)
        return sums[:, :d] - centring.weight * np.outer(centring.offset[d:], centring.offset[:d])

    def times(self, rows: Floats) -> tuple[Floats, Floats]:
        """H v, and v' H v. The second is a sum of squares, so it is right even when tiny."""
        centring, coef, d = self.centring, rows * self.scale, len(self.scale)
        # About the rounded means alone, dependent columns would differ by a constant.
        origin = np.append(centring.origin[:d], -np.einsum("ij,j", coef, centring.offset[:d]))
        sums, penalty = self._pass(origin, coef, of_y=False), centring.alpha * coef
        return (sums[:, :d] + penalty) * self.scale, sums[:, d] + row_dots(penalty, coef)

    def negligible(self, rows: Floats) -> Floats:
        """For each v, the largest |X v| at which its columns count as dependent."""
        least, rounding = DEPENDENT_BELOW * row_norms(rows), self.centring.rounding
        return least + rounding.allowance(rows * self.scale) if rounding else least

    def _times_unless_flat(self, rows: Floats) -> tuple[Floats, Floats]:
        image, curvature = self.times(rows)
        return image, np.where(curvature > self.negligible(rows) ** 2, curvature, 0.0)

    def solve(self, rhs: Floats, reductions: Floats, steps: int = MOST_STEPS) -> Solved:
        """From zero, until each residual has shrunk by its factor in `reductions`."""
        unit = np.maximum(row_norms(rhs), np.finfo(float).tiny)[:, None]
        run = ConjugateGradients(self._times_unless_flat, rhs / unit)
        converged = run.run(
            reductions, min(_STEPS_PER_COLUMN * len(self.scale), steps), self.patience
        )
        left = np.sqrt(run.least)
        return Solved(
            run.solution * unit, left, converged, run.flat, run.direction, run.direction_trace
        )

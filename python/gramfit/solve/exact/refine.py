"""Iterative refinement: the one loop, and its step for a factor of the Gram matrix.

The bounds are derived under "Refinement" in docs/accuracy.md.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._tables import with_full
from gramfit._types import Floats, Ints
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.data.source import Block, Source
from gramfit.moments.equations import EPS, LEAST_NORMAL, Centring, row_norms
from gramfit.solve.factor.rank import Factored
from gramfit.solve.solution import warn_of_error

# A tenth of the promise on RSS.
RSS_GOAL = 1e-7
# Times the squares of y, it is added to RSS, so that an error well below their rounding passes.
_RSS_FLOOR = (EPS / 16) ** 2 / RSS_GOAL
# Of a sum of squared residuals, each rounded from double-double.
RSS_ROUNDING = 8 * EPS
# Of a sum in double-double, relative to the product of the norms of its factors.
DOUBLED_ROUNDING = 4 * EPS**2
MOST_STEPS = 12


class Estimate(NamedTuple):
    """A row or entry for each target. The errors are relative bounds, as in the promise."""

    models: Doubled  # the coefficients, then the prediction at the origin less the target's origin
    rss: Floats
    error: Floats
    rss_error: Floats

    @classmethod
    def of(
        cls, centring: Centring, targets: Ints, models: Doubled, rss: Floats, *errors: Floats
    ) -> "Estimate":
        """From absolute bounds on the coefficients and on RSS."""
        floor = _RSS_FLOOR * centring.squares[targets] + LEAST_NORMAL
        error = centring.relative(errors[0], models.hi[:, :-1], targets)
        return cls(models, rss, error, errors[1] / (rss + floor))

    def rss_bound(self, centring: Centring, targets: Ints) -> Floats:
        """The absolute error of RSS."""
        return self.rss_error * (self.rss + _RSS_FLOOR * centring.squares[targets])

    def warn_of_rss(self, centring: Centring, reason: str) -> None:
        """If it misses the promise, and by more than rounding in y."""
        squares = centring.squares[centring.targets]
        error = self.rss_bound(centring, centring.targets)
        squares = squares + centring.weight * centring.origin[centring.targets] ** 2
        if (missed := error > 10 * RSS_GOAL * self.rss + (4 * EPS) ** 2 * squares).any():
            subject = "RSS and the standard errors (the coefficients are right)"
            warn_of_error(
                self.rss_error[missed].max(), f"the fit is nearly exact, and {reason}", subject
            )

    @property
    def coef(self) -> Floats:
        return self.models.hi[:, :-1]


class Step(NamedTuple):
    """What one residual shows. A correction can be costly, so it is made only on request."""

    estimate: Estimate
    size: Floats  # of the residual, in a norm that is the same at every step
    advance: Callable[[Ints], Doubled]  # these rows of the unknowns, corrected


def iterate(
    step_from: Callable[[Doubled, Ints, Floats], Step], unknowns: Doubled, goal: float, steps: int
) -> Estimate:
    """Correct each row of `unknowns` until its error is below `goal`, or stops falling.

    `step_from` gets the unfinished rows, their positions, and the sizes of their last residuals.
    """
    active, last = np.arange(len(unknowns.hi), dtype=np.int64), np.full(len(unknowns.hi), np.inf)
    step = step_from(unknowns, active, last)
    result = step.estimate
    for _ in range(steps - 1):
        short = (step.estimate.error > goal) | (step.estimate.rss_error > RSS_GOAL)
        if not len(going := np.flatnonzero(short & (step.size < last / 2))):
            break
        active, last = active[going], step.size[going]
        step = step_from(step.advance(going), active, last)
        result.models.hi[active], result.models.lo[active] = step.estimate.models
        result.rss[active], result.error[active], result.rss_error[active] = step.estimate[1:]
    return result


def models_of(centring: Centring, coef: Floats, targets: Ints) -> Doubled:
    constant = centring.offset[targets] - coef @ centring.offset[: coef.shape[1]]
    return doubled.widen(np.concatenate([coef, constant[:, None]], axis=1))


def block_residual_sums(
    centring: Centring, models: Doubled, targets: Ints, block: Block
) -> Doubled:
    rows = Rows(with_full(block.x, centring.lopsided), block.y, block.weights)
    return current_backend().residual_sums(rows, centring.origin, models, targets)[0]


def residual_pass(
    source: Source, centring: Centring, models: Doubled, targets: Ints
) -> tuple[Floats, Floats, Floats]:
    """Each model's residual of the normal equations, X' W r - alpha coef; its mean r; its RSS.

    With an intercept, the first and last are taken about that mean.
    """
    d = len(centring.spread)
    visit = functools.partial(block_residual_sums, centring, models, targets)
    sums = source.run(visit, doubled.add)
    normal = sums.hi[:, :d]
    if centring.alpha:
        penalty = doubled.scale(doubled.take(models, np.s_[:, :d]), -centring.alpha)
        normal = doubled.add(doubled.take(sums, np.s_[:, :d]), penalty).hi
    total = sums.hi[:, d] * centring.intercept
    mean = total / centring.weight
    return normal - total[:, None] * centring.offset[:d], mean, sums.hi[:, d + 1] - total * mean


def corrected(centring: Centring, models: Doubled, step: Floats, mean: Floats) -> Doubled:
    shift = mean - step @ centring.offset[: step.shape[1]]
    return doubled.add(models, doubled.widen(np.concatenate([step, shift[:, None]], axis=1)))


class Residuals(NamedTuple):
    """A way to take residuals, its rounding, and how many steps are worth taking with it."""

    run: Callable[[Source, Centring, Doubled, Ints], tuple[Floats, Floats, Floats]]
    rounding: float
    steps: int


_DOUBLED = Residuals(residual_pass, DOUBLED_ROUNDING, MOST_STEPS)


def refine(
    source: Source,
    centring: Centring,
    factored: Factored,
    coef: Floats,
    targets: Ints,
    goal: float,
    residuals: Residuals = _DOUBLED,
) -> Estimate:
    """Improve `coef` until its error is below `goal`, or stops falling.

    Each target is a column of [X | y].
    """
    factor = factored.factor
    gain = math.sqrt(factor.inverse_norm) * float((centring.spread / factor.scale).max())

    def step_from(models: Doubled, active: Ints, last: Floats) -> Step:
        normal, mean, before = residuals.run(source, centring, models, own := targets[active])
        whitened = factor.forward(normal)
        step, size = factor.backward(whitened), row_norms(whitened)
        moved = corrected(centring, models, step, mean)
        # The step lowers RSS + penalty by size^2. Whatever the penalty gained, the RSS lost too.
        penalty = (centring.alpha * step * (2 * models.hi[:, :-1] + step)).sum(axis=1)
        rss = np.maximum(before - size**2 - penalty, 0)
        contraction = np.minimum(np.maximum(factored.contraction, size / (last + LEAST_NORMAL)), 1)
        coef, residual = moved.hi[:, :-1], np.sqrt(np.abs(before))
        fitted = row_norms(coef * factor.scale)
        rounding = residuals.rounding * (math.sqrt(factor.inverse_norm) * residual + fitted)
        left = contraction * size + rounding
        # RSS is flat at the least-squares fit, but has a slope at a ridge fit.
        slope = 2 * np.minimum(residual, row_norms(math.sqrt(centring.alpha) * coef))
        rss_error = contraction * size * (size + slope) + RSS_ROUNDING * before
        rss_error += 2 * residuals.rounding * residual * (residual + fitted)
        estimate = Estimate.of(centring, own, moved, rss, left * gain, rss_error)
        return Step(estimate, size, functools.partial(doubled.take, moved))

    return iterate(step_from, models_of(centring, coef, targets), goal, residuals.steps)

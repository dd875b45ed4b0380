"""Iterative refinement: the one loop, and its step for a factor of the Gram matrix.

The bounds are derived under "Refinement" in docs/derivations.md.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._tables import with_full
from gramfit._types import Floats, Ints
from gramfit.backends.protocol import Regression, Rows
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, LEAST_NORMAL, Centring, row_norms
from gramfit.solve.factor.rank import Factored
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL, warn_of_error
from gramfit.sources.source import Block, Source

# A tenth of the promise on RSS.
RSS_GOAL = 1e-7
# RSS is judged relative to itself plus this share of the squares of y, since it may be zero.
_RSS_FLOOR = (EPS / 16) ** 2 / RSS_GOAL
# The relative error of a sum of squared residuals, each rounded from double-double.
RSS_ROUNDING = 8 * EPS
# The error of a sum in double-double, relative to the product of the norms of its factors.
DOUBLED_ROUNDING = 4 * EPS**2
MOST_STEPS = 12
# The share of a goal that rounding may take. The rest is for what the last step leaves.
_FLOOR_SHARE = 0.8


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

    def meets_goal(self, goal: float = GOAL) -> bool:
        return bool(self.error.max() <= goal and self.rss_error.max() <= RSS_GOAL)

    def rss_bound(self, centring: Centring, targets: Ints) -> Floats:
        """The absolute error of RSS."""
        return self.rss_error * (self.rss + _RSS_FLOOR * centring.squares[targets])

    def warn_of_rss(self, centring: Centring, reason: str) -> None:
        """Warn if RSS misses the promise by more than rounding in y would explain."""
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
    size: Floats  # of the residual, in the same norm at every step; inf if no step would help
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


def _at_offset(centring: Centring, coef: Floats) -> Floats:
    # Unlike `@`, this wakes no BLAS threads, which would spin on our cores.
    return np.asarray(np.einsum("ij,j->i", coef, centring.offset[: coef.shape[1]]))


def models_of(centring: Centring, coef: Floats, targets: Ints) -> Doubled:
    constant = centring.offset[targets] - _at_offset(centring, coef)
    return doubled.widen(np.concatenate([coef, constant[:, None]], axis=1))


def block_residual_sums(
    centring: Centring, models: Doubled, targets: Ints, block: Block, *, compensated: bool = False
) -> Doubled:
    rows = Rows(with_full(block.x, centring.lopsided), block.y, block.weights)
    backend, origin = current_backend(), centring.origin
    return backend.residual_sums(rows, origin, models, targets, compensated=compensated)[0]


def residual_pass(
    source: Source, centring: Centring, models: Doubled, targets: Ints, *, compensated: bool = False
) -> tuple[Floats, Floats, Floats]:
    """Each model's residual of the normal equations, X' W r - alpha coef; its mean r; its RSS.

    With an intercept, the first and last are taken about that mean.
    """
    d = len(centring.spread)
    visit = functools.partial(
        block_residual_sums, centring, models, targets, compensated=compensated
    )
    sums = source.run(visit, doubled.add)
    normal = sums.hi[:, :d]
    if centring.alpha:
        penalty = doubled.scale(doubled.take(models, np.s_[:, :d]), -centring.alpha)
        normal = doubled.add(doubled.take(sums, np.s_[:, :d]), penalty).hi
    total = sums.hi[:, d] * centring.intercept
    mean = total / centring.weight
    return normal - total[:, None] * centring.offset[:d], mean, sums.hi[:, d + 1] - total * mean


def corrected(centring: Centring, models: Doubled, step: Floats, mean: Floats) -> Doubled:
    shift = mean - _at_offset(centring, step)
    return doubled.add(models, doubled.widen(np.concatenate([step, shift[:, None]], axis=1)))


def _gradient(centring: Centring, coef: Floats, targets: Ints, block: Block) -> Floats:
    x, columns = with_full(block.x, centring.lopsided), targets - block.schema.n_features
    problem = Regression(x, block.y, block.weights, centring.origin, columns)
    return np.column_stack(current_backend().gradient(problem, coef))


def _float64_pass(
    source: Source, centring: Centring, models: Doubled, targets: Ints
) -> tuple[Floats, Floats, Floats]:
    """As `residual_pass` for targets in y, by matrix products. The means give the constant."""
    coef = models.hi[:, :-1].copy()
    sums = source.run(functools.partial(_gradient, centring, coef, targets), operator.add)
    offset = centring.offset[: coef.shape[1]]
    mean = _at_offset(centring, coef) - centring.offset[targets]
    normal = centring.weight * np.outer(mean, offset) - sums[:, :-1] - centring.alpha * coef
    return normal, np.zeros(len(coef)), sums[:, -1] - centring.weight * mean**2


class Residuals(NamedTuple):
    """A way to take residuals r and their products X' r, and its relative rounding in each."""

    run: Callable[[Source, Centring, Doubled, Ints], tuple[Floats, Floats, Floats]]
    in_residuals: float
    in_products: float
    of_itself: float = 0.0  # the last rounding of r, which is not relative to its terms

    def floors(self, factor: Factor, coef: Floats, residual: Floats) -> tuple[Floats, Floats]:
        """The errors that no step removes: of the fitted values, and of RSS."""
        fitted = self.in_residuals * (residual + row_norms(coef * factor.scale))
        fitted += self.of_itself * residual
        products = self.in_products * math.sqrt(factor.inverse_norm) * residual
        return fitted + products, 2 * residual * fitted + RSS_ROUNDING * residual**2


DOUBLED_RESIDUALS = Residuals(residual_pass, DOUBLED_ROUNDING, DOUBLED_ROUNDING)


def compensated_residuals(centring: Centring) -> Residuals:
    """Their sums are taken about zero, so their rounding grows with the means."""
    d = len(centring.spread)
    squares = np.where(centring.squares[:d] > 0, centring.squares[:d], np.inf)
    means = float((np.abs(centring.origin[:d]) / np.sqrt(squares / centring.weight)).max())
    lost = ((1024 + d) * EPS) ** 2 * (1 + means)
    return Residuals(functools.partial(residual_pass, compensated=True), lost, lost, 4 * EPS)


def error_gain(centring: Centring, factor: Factor) -> float:
    """From an error in the fitted values to one in the coefficients, as the promise scales them."""
    return math.sqrt(factor.inverse_norm) * float((centring.spread / factor.scale).max())


def refine(
    source: Source,
    centring: Centring,
    factored: Factored,
    coef: Floats,
    targets: Ints,
    goal: float,
    residuals: Residuals = DOUBLED_RESIDUALS,
    start: Doubled | None = None,
) -> Estimate:
    """Improve `coef` until its error is below `goal`, or stops falling.

    Each target is a column of [X | y]. `start` adds constants to `coef`, if the means should not.
    """
    factor, gain = factored.factor, error_gain(centring, factored.factor)

    def step_from(models: Doubled, active: Ints, last: Floats) -> Step:
        # The others read only the high parts of the coefficients.
        if residuals is not DOUBLED_RESIDUALS:
            models.lo[:, :-1] = 0
        normal, mean, before = residuals.run(source, centring, models, chosen := targets[active])
        whitened = factor.forward(normal)
        step, size = factor.backward(whitened), row_norms(whitened)
        moved = corrected(centring, models, step, mean)
        # The step lowers RSS + penalty by size^2, so RSS falls by that plus the penalty's rise.
        penalty = (centring.alpha * step * (2 * models.hi[:, :-1] + step)).sum(axis=1)
        rss = np.maximum(before - size**2 - penalty, 0)
        # The constant's error counts too: through rounding in the means, it leaks into the step.
        size = np.hypot(size, math.sqrt(centring.weight) * mean)
        contraction = np.minimum(np.maximum(factored.contraction, size / (last + LEAST_NORMAL)), 1)
        coef, residual = moved.hi[:, :-1], np.sqrt(np.abs(before))
        floor, rss_floor = residuals.floors(factor, coef, residual)
        left = contraction * size + floor
        # RSS is flat at the least-squares fit, but has a slope at a ridge fit.
        slope = 2 * np.minimum(residual, row_norms(math.sqrt(centring.alpha) * coef))
        rss_error = contraction * size * (size + slope) + rss_floor
        estimate = Estimate.of(centring, chosen, moved, rss, left * gain, rss_error)
        return Step(estimate, size, functools.partial(doubled.take, moved))

    return iterate(step_from, start or models_of(centring, coef, targets), goal, MOST_STEPS)


def _cheaper_residuals(
    centring: Centring, coef: Floats, rss: Floats, noise: float
) -> list[Residuals]:
    """Those that cost less than double-double, the cheapest first."""
    d, cheaper = len(centring.spread), [compensated_residuals(centring)]
    # The float64 pass takes what the rounded means leave off its sums, which must not cancel.
    left = np.abs(coef * centring.offset[:d]).sum(axis=1) + np.abs(centring.offset[d:])
    if (centring.weight * left**2 <= rss).all():
        cheaper.insert(0, Residuals(_float64_pass, noise, noise))
    return cheaper


def refine_cheaply(
    source: Source,
    centring: Centring,
    factored: Factored,
    coef: Floats,
    rss: Floats,
    noise: float,
    goal: float = GOAL,
) -> Estimate:
    """Refine the fit of y in the cheapest arithmetic whose rounding leaves room for the goal.

    `rss` is a guess, and `noise` bounds the relative rounding of sums over the rows in float64.
    """
    factor, targets = factored.factor, centring.targets
    for residuals in _cheaper_residuals(centring, coef, rss, noise):
        floor, rss_floor = residuals.floors(factor, coef, np.sqrt(rss))
        error = centring.relative(floor * error_gain(centring, factor), coef)
        if (error < _FLOOR_SHARE * goal).all() and (
            rss_floor < _FLOOR_SHARE * RSS_GOAL * rss
        ).all():
            estimate = refine(source, centring, factored, coef, targets, goal, residuals)
            if estimate.meets_goal(goal):
                return estimate
            coef = estimate.coef
            break
    return refine(source, centring, factored, coef, targets, goal)

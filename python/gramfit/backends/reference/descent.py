"""Gradients and steps. The Protocol states what each returns."""

from collections.abc import Callable

import numpy as np

from gramfit._tables import spans
from gramfit._types import Floats, Ints
from gramfit.backends.protocol import (
    CONVERGED,
    DIVERGED,
    NESTEROV,
    RUNNING,
    Batches,
    BatchState,
    Bowl,
    Regression,
    Rows,
    StepRule,
    StopRule,
    Walkers,
)
from gramfit.backends.reference.passes import present, row_spans

# Maps coefficients to each model's gradient and loss, without the penalty.
Surface = Callable[[Floats], tuple[Floats, Floats]]

_BATCH_PIECE = 1 << 18


def _gradient_of(problem: Regression, coef: Floats, part: slice | Ints) -> tuple[Floats, Floats]:
    x, y, weights = present(Rows(problem.x, problem.y, problem.weights), part)
    d, aimed = x.shape[1], problem.targets >= 0
    z = x - problem.origin[:d]
    residuals = coef @ z.T
    residuals[aimed] -= (y - problem.origin[d:]).T[problem.targets[aimed]]
    pull = residuals if weights is None else residuals * weights
    return pull @ z, np.einsum("ij,ij->i", pull, residuals)


def gradient(problem: Regression, coef: Floats) -> tuple[Floats, Floats]:
    total, squares = np.zeros(coef.shape), np.zeros(len(coef))
    with np.errstate(all="ignore"):
        for part in row_spans(problem.x, len(coef)):
            slope, size = _gradient_of(problem, coef, part)
            total += slope
            squares += size
    return total, squares


def _take_step(step: StepRule, walkers: Walkers, live: Ints) -> None:
    coef, memory, slope = walkers.coef[live], walkers.memory[live], walkers.gradient[live]
    plain = coef - step.rates[live, None] * step.scale * slope
    if step.momentum != NESTEROV:
        walkers.coef[live], walkers.memory[live] = plain + step.momentum * (coef - memory), coef
        return
    uphill = (slope * (plain - memory)).sum(axis=1) > 0
    streak = np.where(uphill, 0, walkers.streak[live])
    walkers.coef[live] = plain + (streak / (streak + 3))[:, None] * (plain - memory)
    walkers.memory[live], walkers.streak[live] = plain, streak + 1


def descend(
    surface: Surface, step: StepRule, stop: StopRule, walkers: Walkers, steps: int
) -> Floats:
    losses = np.zeros((steps, len(walkers.coef)))
    with np.errstate(all="ignore"):
        for loss in losses:
            live = np.flatnonzero(walkers.status == RUNNING)
            if not live.size:
                break
            _take_step(step, walkers, live)
            slope, value = surface(walkers.coef)
            pull = step.penalty * walkers.coef
            walkers.gradient[:] = slope + pull
            loss[:] = value + (pull * walkers.coef).sum(axis=1) / 2
            flat = ((walkers.gradient * stop.scale) ** 2).sum(axis=1) <= stop.goals
            status = np.where(loss <= stop.ceilings, np.where(flat, CONVERGED, RUNNING), DIVERGED)
            walkers.status[live] = status[live]
            walkers.epochs[live] += 1
    return losses


def descend_bowl(
    bowl: Bowl, step: StepRule, stop: StopRule, walkers: Walkers, steps: int
) -> Floats:
    def surface(coef: Floats) -> tuple[Floats, Floats]:
        slope = coef @ bowl.hessian - bowl.linear
        return slope, np.maximum(bowl.constants + (coef * (slope - bowl.linear)).sum(axis=1) / 2, 0)

    return descend(surface, step, stop, walkers, steps)


def descend_rows(
    problem: Regression, weight: float, step: StepRule, stop: StopRule, walkers: Walkers, steps: int
) -> Floats:
    def surface(coef: Floats) -> tuple[Floats, Floats]:
        slope, squares = gradient(problem, coef)
        return slope / weight, squares / (2 * weight)

    return descend(surface, step, stop, walkers, steps)


def descend_batches(
    problem: Regression, batches: Batches, step: StepRule, state: BatchState
) -> None:
    coef, velocity, total, drift = state
    rates = step.rates[:, None] * step.scale
    with np.errstate(all="ignore"):
        for batch in spans(len(batches.order), batches.size):
            rows = batches.order[batch]
            pieces = spans(len(rows), _BATCH_PIECE // coef.shape[1])
            slope = sum(_gradient_of(problem, coef, rows[piece])[0] for piece in pieces)
            velocity *= step.momentum
            velocity -= rates * (
                slope / (len(rows) * batches.mean_weight) + step.penalty * coef + drift
            )
            coef += velocity
            total += coef

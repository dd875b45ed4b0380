"""Gradients and steps. The Protocol states what each returns."""

from collections.abc import Callable

import numpy as np

from gramfit._tables import row_size, spans
from gramfit._types import Floats, Ints, Mixed
from gramfit.backends.protocol import (
    CONVERGED,
    DIVERGED,
    NESTEROV,
    RUNNING,
    BatchState,
    Iterates,
    Minibatches,
    QuadraticForm,
    Regression,
    Rows,
    StepRule,
    StopRule,
)
from gramfit.backends.reference import mixed
from gramfit.backends.reference.passes import present, row_spans

# Maps coefficients to each model's gradient and loss, without the penalty.
Surface = Callable[[Floats], tuple[Floats, Floats]]

_BATCH_PIECE = 1 << 18
# Each block adds to every model's sums, so more models must not mean ever more blocks.
_LEAST_SHARED_ROWS = 32


def _gradient_of(problem: Regression, coef: Floats, part: slice | Ints) -> tuple[Floats, Floats]:
    if isinstance(problem.x, Mixed):
        return mixed.gradient_of(problem, coef, part)
    x, y, weights = present(Rows(problem.x, problem.y, problem.weights), part)
    d, aimed = x.shape[1], problem.targets >= 0
    z = x - problem.origin[:d]
    residuals = coef @ z.T
    residuals[aimed] -= (y - problem.origin[d:]).T[problem.targets[aimed]]
    weighted = residuals if weights is None else residuals * weights
    return weighted @ z, np.einsum("ij,ij->i", weighted, residuals)


def gradient(problem: Regression, coef: Floats) -> tuple[Floats, Floats]:
    if isinstance(problem.x, Mixed):
        parts = mixed.row_spans(problem.x)
    else:
        parts = row_spans(problem.x, len(coef), least=min(len(coef), _LEAST_SHARED_ROWS))
    total, squares = np.zeros(coef.shape), np.zeros(len(coef))
    with np.errstate(all="ignore"):
        for part in parts:
            slope, size = _gradient_of(problem, coef, part)
            total += slope
            squares += size
    return total, squares


def _take_step(step: StepRule, iterates: Iterates, live: Ints) -> None:
    coef, memory, slope = iterates.coef[live], iterates.memory[live], iterates.gradient[live]
    plain = coef - step.rates[live, None] * step.scale * slope
    if step.momentum != NESTEROV:
        iterates.coef[live], iterates.memory[live] = plain + step.momentum * (coef - memory), coef
        return
    uphill = (slope * (plain - memory)).sum(axis=1) > 0
    streak = np.where(uphill, 0, iterates.streak[live])
    iterates.coef[live] = plain + (streak / (streak + 3))[:, None] * (plain - memory)
    iterates.memory[live], iterates.streak[live] = plain, streak + 1


def descend(
    surface: Surface,
    step: StepRule,
    stop: StopRule,
    iterates: Iterates,
    steps: int,
    take_step: Callable[[StepRule, Iterates, Ints], None] = _take_step,
) -> Floats:
    """`take_step` moves the models that are still running."""
    losses = np.zeros((steps, len(iterates.coef)))
    with np.errstate(all="ignore"):
        for loss in losses:
            live = np.flatnonzero(iterates.status == RUNNING)
            if not live.size:
                break
            take_step(step, iterates, live)
            slope, value = surface(iterates.coef)
            shrinkage = step.penalty * iterates.coef
            iterates.gradient[:] = slope + shrinkage
            loss[:] = value + (shrinkage * iterates.coef).sum(axis=1) / 2
            flat = ((iterates.gradient * stop.scale) ** 2).sum(axis=1) <= stop.goals
            status = np.where(loss <= stop.ceilings, np.where(flat, CONVERGED, RUNNING), DIVERGED)
            iterates.status[live] = status[live]
            iterates.epochs[live] += 1
    return losses


def descend_quadratic(
    form: QuadraticForm, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
) -> Floats:
    def surface(coef: Floats) -> tuple[Floats, Floats]:
        slope = coef @ form.hessian - form.linear
        return slope, np.maximum(form.constants + (coef * (slope - form.linear)).sum(axis=1) / 2, 0)

    return descend(surface, step, stop, iterates, steps)


def descend_rows(
    problem: Regression,
    weight: float,
    step: StepRule,
    stop: StopRule,
    iterates: Iterates,
    steps: int,
    sums: Callable[[Regression, Floats], tuple[Floats, Floats]] = gradient,
) -> Floats:
    def surface(coef: Floats) -> tuple[Floats, Floats]:
        slope, squares = sums(problem, coef)
        return slope / weight, squares / (2 * weight)

    return descend(surface, step, stop, iterates, steps)


def descend_batches(
    problem: Regression, batches: Minibatches, step: StepRule, state: BatchState
) -> None:
    coef, velocity, total, anchor = state
    rates = step.rates[:, None] * step.scale
    with np.errstate(all="ignore"):
        for batch in spans(len(batches.order), batches.size):
            rows = batches.order[batch]
            pieces = spans(len(rows), _BATCH_PIECE // row_size(problem.x))
            slope = sum(_gradient_of(problem, coef, rows[piece])[0] for piece in pieces)
            velocity *= step.momentum
            velocity -= rates * (
                slope / (len(rows) * batches.mean_weight) + step.penalty * coef + anchor
            )
            coef += velocity
            total += coef

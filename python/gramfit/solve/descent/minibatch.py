"""Mini-batch descent that settles.

Plain steps with a fixed rate wander for ever. So each epoch is anchored (SVRG): a batch estimates
only how the gradient has changed since the epoch began, which makes the noise shrink with the
error, and the epoch's move is the average of its steps.
"""

from collections import deque
from functools import partial

import numpy as np

from gramfit._tables import rows_of, spans
from gramfit._types import Floats, Ints, readonly
from gramfit.backends.protocol import (
    BatchState,
    Iterates,
    Minibatches,
    Regression,
    StepRule,
    StopRule,
)
from gramfit.backends.reference.descent import descend
from gramfit.backends.settings import current_backend
from gramfit.solve.descent.shuffle import epoch_order, independent_rows
from gramfit.solve.surface import Surface
from gramfit.sources.memory import MemorySource

# One native call takes at most this many rows, and this many numbers for each model, so that its
# list of rows is small and Ctrl-C is soon seen.
_PIECE_ROWS = 1 << 17
_PIECE_NUMBERS = 1 << 25
_REMEMBERED_MOVES = 16
_SPANNED = 1e-8


@readonly
class Batching:
    source: MemorySource
    size: int
    mean_weight: float
    rng: "np.random.Generator | None"

    def curvature(self, surface: Surface, scale: Floats, whole: float) -> float:
        """Bounds what a batch sees: between the `whole` data's and the steepest single row's."""
        backend, d, steepest = current_backend(), len(scale), 0.0
        for block in self.source.blocks():
            for part in spans(len(block), _PIECE_ROWS * 4):
                norms = backend.squared_norms(
                    rows_of(block.x, part), surface.centring.origin[:d], scale
                )
                if block.weights is not None:
                    weights = block.weights[part]
                    norms = np.where(weights != 0, norms, 0) * (weights / self.mean_weight)
                steepest = max(steepest, float(norms.max()))
        count = independent_rows(self.size, self.source.n_rows, d)
        return whole + max(steepest - whole, 0) / count

    def run_epoch(self, origin: Floats, targets: Ints, step: StepRule, state: BatchState) -> int:
        """Returns the number of steps taken."""
        backend, parts, steps = current_backend(), self.source.spans, 0
        piece = max(min(_PIECE_ROWS, _PIECE_NUMBERS // state.coef.size), self.size)
        for index in self.rng.permutation(len(parts)) if self.rng else range(len(parts)):
            block, d = self.source.block(parts[index]), len(step.scale)
            problem = Regression(*block.rows, origin, targets)
            for order in epoch_order(len(block), d, block.weights, self.size, piece, self.rng):
                batches = Minibatches(order, self.size, self.mean_weight)
                backend.descend_batches(problem, batches, step, state)
                steps += -(-len(order) // self.size)
        return steps


def _dots(a: Floats, b: Floats) -> Floats:
    return np.asarray((a * b).sum(axis=1, keepdims=True))


def _quotient(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))


class MinibatchDescent:
    """Runs epochs. `mode` is "plain", "anchored" or "accelerated"."""

    def __init__(self, surface: Surface, batching: Batching, mode: str, iterates: Iterates) -> None:
        self._surface, self._batching, self._mode = surface, batching, mode
        self._velocity = np.zeros_like(iterates.coef)
        self._moves: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED_MOVES)

    def _plain_move(self, targets: Ints, step: StepRule, coef: Floats) -> Floats:
        state = BatchState(coef.copy(), self._velocity, np.zeros_like(coef), np.zeros_like(coef))
        self._batching.run_epoch(self._surface.centring.origin, targets, step, state)
        return state.coef

    def _anchored_move(self, step: StepRule, gradient: Floats) -> Floats:
        move, velocity, total = np.zeros((3, *gradient.shape))
        state, no_targets = BatchState(move, velocity, total, gradient), np.full(len(move), -1)
        steps = self._batching.run_epoch(self._surface.centring.origin, no_targets, step, state)
        return np.asarray(total / steps)

    def _accelerate(self, move: Floats, gradient: Floats, step: StepRule) -> Floats:
        """The best point along this move and the last few, so that the loss never rises."""
        image = self._surface.hessian_times(move)
        # A move that overshoots tenfold came from steps that were too long for these batches.
        overshot = ~(_dots(move, image) <= -10 * _dots(move, gradient))[:, 0]
        step.rates[overshot] /= 2
        broken = ~np.isfinite(_dots(move, image))[:, 0]
        move[broken] = image[broken] = 0
        first_move, first_image, before = move, image, _dots(move, image)
        for old_move, old_image in self._moves:
            share = _quotient(_dots(move, old_image), _dots(old_move, old_image))
            move, image = move - share * old_move, image - share * old_image
        # If the others already span this move, what is left of it is rounding. Start afresh.
        spanned = (_dots(move, image) <= _SPANNED * before)[:, 0]
        move[spanned], image[spanned] = first_move[spanned], first_image[spanned]
        for old_move, old_image in self._moves:
            old_move[spanned] = old_image[spanned] = 0
        self._moves.append((move, image))
        return move * _quotient(-_dots(move, gradient), _dots(move, image))

    def _take_epoch(self, targets: Ints, step: StepRule, iterates: Iterates, live: Ints) -> None:
        if self._mode == "plain":
            point = self._plain_move(targets, step, iterates.coef)
        else:
            move = self._anchored_move(step, iterates.gradient)
            if self._mode == "accelerated":
                move = self._accelerate(move, iterates.gradient, step)
            point = iterates.coef + move
        iterates.coef[live] = point[live]

    def descend(
        self, targets: Ints, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        surface = partial(self._surface.unpenalised, targets=targets)
        return descend(surface, step, stop, iterates, steps, partial(self._take_epoch, targets))

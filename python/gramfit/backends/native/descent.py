"""Gradient descent on the compiled core."""

from gramfit._gramfit_core import Engine
from gramfit._types import Floats, Mixed
from gramfit.backends.native.mixed import MixedPasses, packed
from gramfit.backends.protocol import (
    BatchState,
    Iterates,
    Minibatches,
    QuadraticForm,
    Regression,
    StepRule,
    StopRule,
)
from gramfit.backends.reference import descent


class NativeDescent:
    engine: Engine
    _mixed: MixedPasses

    def gradient(self, problem: Regression, coef: Floats) -> tuple[Floats, Floats]:
        if isinstance(problem.x, Mixed):
            return self._mixed.gradient(problem, coef)
        return self.engine.gradient(problem, packed(coef))

    def descend_quadratic(
        self, form: QuadraticForm, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        return self.engine.descend_quadratic(form, step, stop, iterates, steps)

    def descend_rows(
        self,
        problem: Regression,
        weight: float,
        step: StepRule,
        stop: StopRule,
        iterates: Iterates,
        steps: int,
    ) -> Floats:
        if isinstance(problem.x, Mixed):
            return descent.descend_rows(problem, weight, step, stop, iterates, steps, self.gradient)
        return self.engine.descend_rows(problem, weight, step, stop, iterates, steps)

    def descend_batches(
        self, problem: Regression, batches: Minibatches, step: StepRule, state: BatchState
    ) -> None:
        if isinstance(problem.x, Mixed):
            return self._mixed.descend_batches(problem, batches, step, state)
        self.engine.descend_batches(problem, batches, step, state)

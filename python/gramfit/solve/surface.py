"""The quadratic loss of a problem, evaluated from its Gram matrix or from its rows.

The loss is (sum of w r^2 + alpha |coef|^2) / (2 sum of w), about the centring's origin.
"""

import functools
from abc import ABC, abstractmethod

import numpy as np

from gramfit._types import Floats, Ints
from gramfit.backends.protocol import Iterates, QuadraticForm, Regression, StepRule, StopRule
from gramfit.backends.reference.descent import descend
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring, Equations
from gramfit.solve.factor.lanczos import largest_eigenvalue
from gramfit.sources.source import Block, Source


class Surface(ABC):
    """A target is a column of y, or -1 for zeros."""

    def __init__(self, centring: Centring) -> None:
        self.centring = centring
        self.penalty = centring.alpha / centring.weight
        squares = centring.squares[: len(centring.spread)]
        # The diagonal of the Hessian, and one over its root; zero where a column is constant.
        self.diagonal = np.where(squares > 0, squares / centring.weight + self.penalty, 0.0)
        self.standard = (squares > 0) / np.sqrt(np.where(squares > 0, self.diagonal, 1.0))

    @abstractmethod
    def unpenalised(self, coef: Floats, targets: Ints) -> tuple[Floats, Floats]: ...

    @abstractmethod
    def descend(
        self, targets: Ints, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        """Take full-batch steps, and return the loss after each."""

    def at(self, coef: Floats, targets: Ints) -> tuple[Floats, Floats]:
        """Each model's gradient and loss."""
        gradient, loss = self.unpenalised(coef, targets)
        weighted = self.penalty * coef
        return gradient + weighted, loss + (weighted * coef).sum(axis=1) / 2

    def hessian_times(self, rows: Floats) -> Floats:
        return self.at(rows, np.full(len(rows), -1, dtype=np.int64))[0]

    def curvature(self, scale: Floats, tolerance: float) -> float:
        """The largest eigenvalue of the Hessian with each side multiplied by `scale`."""
        return largest_eigenvalue(
            lambda v: self.hessian_times((v * scale)[None])[0] * scale, len(scale), tolerance
        )


class GramSurface(Surface):
    """Each evaluation costs O(d^2)."""

    def __init__(self, equations: Equations) -> None:
        super().__init__(centring := equations.centring)
        d = len(equations.gram)
        self._hessian = equations.gram / centring.weight
        # The last row serves target -1.
        self._linear = np.vstack([equations.rhs, np.zeros(d)]) / centring.weight
        self._constants = np.append(centring.squares[d:], 0) / (2 * centring.weight)

    def unpenalised(self, coef: Floats, targets: Ints) -> tuple[Floats, Floats]:
        linear = self._linear[targets]
        origin = np.zeros(len(self._hessian))
        gradient = current_backend().project(self._hessian, origin, coef, np.zeros(len(coef)))
        gradient -= linear
        loss = self._constants[targets] + (coef * (gradient - linear)).sum(axis=1) / 2
        return gradient, np.maximum(loss, 0)

    def descend(
        self, targets: Ints, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        form = QuadraticForm(self._hessian, self._linear[targets], self._constants[targets])
        return current_backend().descend_quadratic(form, step, stop, iterates, steps)


def _block_gradient(
    origin: Floats, coef: Floats, targets: Ints, block: Block
) -> tuple[Floats, Floats]:
    return current_backend().gradient(Regression(*block.rows, origin, targets.copy()), coef)


def _add_pairs(a: tuple[Floats, Floats], b: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    return a[0] + b[0], a[1] + b[1]


def gradient_pass(
    source: Source, origin: Floats, coef: Floats, targets: Ints
) -> tuple[Floats, Floats]:
    """For each model, the sums of w r (x - origin) and of w r r."""
    origin = np.array(origin)
    return source.run(functools.partial(_block_gradient, origin, coef, targets), _add_pairs)


class RowSurface(Surface):
    """Each evaluation is a pass, and nothing larger than O(d) is kept."""

    def __init__(self, source: Source, centring: Centring) -> None:
        super().__init__(centring)
        self._source = source

    def unpenalised(self, coef: Floats, targets: Ints) -> tuple[Floats, Floats]:
        gradient, squares = gradient_pass(self._source, self.centring.origin, coef, targets)
        return gradient / self.centring.weight, squares / (2 * self.centring.weight)

    def descend(
        self, targets: Ints, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        centring = self.centring
        if (block := self._source.whole()) is not None:
            problem = Regression(*block.rows, centring.origin, targets)
            return current_backend().descend_rows(
                problem, centring.weight, step, stop, iterates, steps
            )
        # The blocks are not all at hand, so only the O(d) update between passes is left to NumPy.
        return descend(lambda coef: self.unpenalised(coef, targets), step, stop, iterates, steps)

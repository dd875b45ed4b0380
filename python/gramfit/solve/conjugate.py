"""Preconditioned conjugate gradients, for several right-hand sides in the same products."""

from collections.abc import Callable

import numpy as np

from gramfit._types import Flags, Floats

# From rows v to A v and v' A v. The second is given as 0 where A has no curvature to trust.
Operator = Callable[[Floats], tuple[Floats, Floats]]


def row_dots(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", a, b))


def _ratio(a: Floats, b: Floats, where: Flags) -> Floats:
    return np.asarray(np.divide(a, b, out=np.zeros_like(a), where=where))


class ConjugateGradients:
    """Solves A x = b from zero for each row b, where A is positive semidefinite.

    The caller steps it, and decides when each row is done. Arrays keep the memory order of `rhs`.
    A direction is flat if its curvature is at most `flat_below` times the preconditioner's.
    """

    def __init__(
        self,
        times: Operator,
        rhs: Floats,
        precondition: Callable[[Floats], Floats] = lambda r: r,
        flat_below: float = 0.0,
    ) -> None:
        self._times, self._precondition, self._flat_below = times, precondition, flat_below
        self._point, self._residual = np.zeros_like(rhs), rhs.copy("K")
        self.direction = precondition(rhs).copy("K")
        # The squared residual, in the preconditioner's norm: now, and at its least.
        self.squares = self.least = row_dots(rhs, self.direction)
        self.solution = np.zeros_like(rhs)  # the iterate of least residual
        self.flat = np.zeros(len(rhs), np.bool_)  # it ended on a `direction` with no curvature
        # The trace of the inverse of Lanczos' matrix, at `solution`. It bounds that inverse's norm,
        # which estimates the norm of the preconditioned A's pseudoinverse.
        self.inverse_trace = np.zeros(len(rhs))
        self._trace, self._length = np.zeros(len(rhs)), np.ones(len(rhs))
        # `direction` is a polynomial in A times b. This is the sum of 1 / root over its roots.
        self.direction_trace = np.zeros(len(rhs))

    def _products(self, active: Flags) -> tuple[Floats, Floats]:
        if active.all():
            return self._times(self.direction)
        image, curvature = np.zeros_like(self.direction), np.zeros(len(active))
        image[active], curvature[active] = self._times(self.direction[active])
        return image, curvature

    def step(self, active: Flags) -> None:
        """One product, for the `active` rows. A row that is left out must stay out."""
        image, curvature = self._products(active)
        # The preconditioner's curvature along the direction is `squares` times `_length`.
        moves = active & (curvature > self._flat_below * self.squares * self._length)
        self.flat |= active & ~moves
        rate = _ratio(self.squares, curvature, moves)
        self._point += rate[:, None] * self.direction
        self._residual -= rate[:, None] * image
        solved = self._precondition(self._residual)
        before, self.squares = self.squares, row_dots(self._residual, solved)
        self._trace += rate * self._length

        better = moves & (self.squares < self.least)
        self.least = np.where(better, self.squares, self.least)
        self.inverse_trace[better] = self._trace[better]
        np.copyto(self.solution, self._point, where=True if better.all() else better[:, None])

        momentum = _ratio(self.squares, before, moves)
        self._length = 1 + momentum * self._length
        self.direction_trace += moves * (self._trace - self.direction_trace) / self._length
        self.direction *= np.where(moves, momentum, 1)[:, None]
        self.direction += solved if moves.all() else solved * moves[:, None]

    def run(self, reductions: Floats, steps: int, patience: int) -> Flags:
        """Step until the residuals fall from 1 to `reductions`, and return which of them did.

        Give up after `patience` steps unless half of the digits are there: then take as many again.
        """
        for step in range(min(steps, 2 * patience)):
            active = (self.least > reductions**2) & ~self.flat
            if not active.any() or (step == patience and (self.least > reductions)[active].any()):
                break
            self.step(active)
        return np.asarray(self.least <= reductions**2)

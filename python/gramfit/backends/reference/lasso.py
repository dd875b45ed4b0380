"""The active-set method for a LassoProgram.

A variable is at a stop (a bound or its kink), or it is free. On the face where the free ones keep
their sides of their kinks, the objective is quadratic. Each round minimises it there, and then
coordinate descent moves the variables that are not optimal off their stops. The objective falls,
so no face comes twice.
"""

import collections
import math

import numpy as np

from gramfit._types import Floats, Ints
from gramfit.backends.protocol import LassoPoints, LassoProgram
from gramfit.backends.reference.linalg import solve_lower

# With rounding a face can come again, and the second visit refines the first.
_MOST_VISITS = 3
# A round multiple has this many bits. One whose scaled size is below the second number is zero.
_ROUND_BITS, _LEAST_MULTIPLE = 12, 1e-5


class _ActiveSet:
    def __init__(self, program: LassoProgram, start: Floats) -> None:
        self.program, self.x = program, start.copy()
        self.matrix = program.gram + np.diag(program.ridge)
        self.scale = np.sqrt(self.matrix.diagonal())
        self.face, self.lower = np.empty(0, dtype=np.int64), np.empty((0, 0))
        self.penalty, self.side = np.zeros(len(start)), np.ones(len(start))
        self._multiply()

    def _multiply(self) -> None:
        self.product = self.matrix @ self.x
        self.rounding = self.program.noise * float(np.linalg.norm(self.x * self.scale))
        self.tolerance = self.rounding + self.program.slack

    def _descent(self, side: Floats | float) -> Floats:
        """Minus the derivative, on one side of the kink."""
        hi, lo = self.program.linear
        return (hi - side * self.penalty) + (lo - self.product)

    def _violations(self) -> Floats:
        """How steeply the objective falls along the better way that each variable may move."""
        x, p = self.x, self.program
        up = np.where(x < p.high, self._descent(np.where(x >= p.kink, 1.0, -1.0)), -np.inf)
        down = np.where(x > p.low, -self._descent(np.where(x > p.kink, 1.0, -1.0)), -np.inf)
        return np.asarray(np.maximum(up, down) / self.scale)

    def _ends(self) -> tuple[Floats, Floats]:
        """Between these, the objective is quadratic."""
        p, kinked = self.program, self.side * (self.penalty > 0)
        low = np.where(kinked > 0, np.maximum(p.kink, p.low), p.low)
        return low, np.where(kinked < 0, np.minimum(p.kink, p.high), p.high)

    def _append(self, j: int, column: Floats, square: float) -> None:
        self.lower = np.block([[self.lower, 0 * column[:, None]], [column, math.sqrt(square)]])
        self.face = np.append(self.face, j)

    def _remove(self, j: int) -> None:
        kept = self.face != j
        self.face = self.face[kept]
        self.lower = np.transpose(np.linalg.qr(self.lower[kept].T, mode="r"))

    def _dependence(self, j: int) -> tuple[Floats, Floats, float] | None:
        """Append j if it is independent. Else give its row of the factor, its regression on the
        face, and the scaled norm of that dependence."""
        column = solve_lower(self.lower, self.matrix[j, self.face][None])
        regression = solve_lower(self.lower, column, transposed=True)[0]
        norm = math.hypot(1, *(regression * self.scale[self.face] / self.scale[j]))
        square = self.matrix[j, j] - column[0] @ column[0]
        if not square > self.program.noise * norm**2 * self.matrix[j, j]:
            return column[0], regression, norm
        self._append(j, column[0], square)
        return None

    def _room(self, moving: Ints, step: Floats) -> tuple[Floats, Floats]:
        """The end that each variable moves towards, and the multiple of `step` that reaches it."""
        low, high = self._ends()
        ends = np.where(step > 0, high[moving], low[moving])
        return ends, np.where(step == 0, np.inf, (ends - self.x[moving]) / step)

    def _advance(self, moving: Ints, change: Floats) -> None:
        low, high = self._ends()
        self.x[moving] = np.clip(self.x[moving] + change, low[moving], high[moving])

    def _minimise_on_face(self) -> None:
        """Newton's step, as far as it can go. A member that stops it leaves, and the rest go on."""
        descent = self._descent(self.side)
        while len(self.face):
            half = solve_lower(self.lower, descent[None, self.face])
            step = solve_lower(self.lower, half, transposed=True)[0]
            ends, room = self._room(self.face, step)
            first = int(room.argmin())
            self._advance(self.face, step * min(1, room[first]))
            if not room[first] < 1:
                break
            self.x[self.face[first]] = ends[first]
            descent *= 1 - room[first]
            self._remove(self.face[first])
        self._multiply()

    def _slide(self, j: int, *, fresh: bool) -> None:
        """Move j and the face along their dependence, where the objective is linear: downhill, or
        if it is level, until j is at its kink. `fresh` says that the slope can be trusted."""
        p = self.program
        while dependence := self._dependence(j):
            column, regression, norm = dependence
            moving, step = np.append(j, self.face), np.append(1, -regression)
            slope = step @ self._descent(self.side)[moving]
            level = not abs(slope) > self.tolerance * norm * self.scale[j]
            step *= 1 if (p.kink[j] - self.x[j] if level else slope) > 0 else -1
            ends, room = self._room(moving, step)
            if level:
                ends[0] = np.clip(p.kink[j], p.low[j], p.high[j])
                room[0] = abs(ends[0] - self.x[j])
            first, curvature = int(room.argmin()), p.noise * norm**2 * self.matrix[j, j]
            # So far off, a curvature that rounding hides could turn the slope round.
            if not level and not room[first] * curvature < abs(slope):
                if fresh:
                    self._append(j, column, curvature)
                return
            self._advance(moving, room[first] * step)
            self.x[moving[first]], fresh = ends[first], False
            if first == 0:
                return
            self._remove(moving[first])

    def _sweep(self, candidates: Ints) -> None:
        p = self.program
        for j in candidates:
            if self._violations()[j] > self.tolerance:
                old, curvature = self.x[j], self.matrix[j, j]
                above, below = (old + self._descent(side)[j] / curvature for side in (1, -1))
                self.x[j] = np.clip(max(above, min(below, p.kink[j])), p.low[j], p.high[j])
                self.product += (self.x[j] - old) * self.matrix[j]

    def solve(self, penalty: float) -> int:
        """Returns the number of steps."""
        p, seen = self.program, collections.Counter[bytes]()
        self.penalty = penalty * p.factors
        while True:
            free = (self.x != p.low) & (self.x != p.kink) & (self.x != p.high)
            self.side = np.where(self.x > p.kink, 1.0, -1.0)
            for j in self.face[~free[self.face]]:
                self._remove(j)
            free[self.face] = False
            dependent = [j for j in np.flatnonzero(free).tolist() if self._dependence(j)]
            self._minimise_on_face()
            key = np.sign(self.x - [p.low, p.kink, p.high]).astype(np.int8).tobytes()
            seen[key] += 1
            violated = np.flatnonzero(self._violations() > self.tolerance)
            optimal = not (dependent or len(violated))
            if optimal or seen[key] >= _MOST_VISITS or seen.total() > 1000 + 20 * len(free):
                return seen.total()
            for j in dependent:
                self._slide(j, fresh=j == dependent[0])
            if dependent:
                self._multiply()
            else:
                self._sweep(np.setdiff1d(violated, self.face))

    def _inverse_norm(self) -> float:
        scaled = self.lower / self.scale[self.face, None]
        return float(np.linalg.svd(scaled, compute_uv=False)[-1] ** -2) if len(scaled) else 0.0

    def _is_round_sum(self, j: int, regression: Floats, norm: float) -> bool:
        """Whether j is the sum of round multiples of the face, as each row of the matrix has it."""
        p, (mantissas, exponents) = self.program, np.frexp(regression)
        multiples = np.ldexp(np.rint(np.ldexp(mantissas, _ROUND_BITS)), exponents - _ROUND_BITS)
        multiples[np.abs(regression) * self.scale[self.face] < _LEAST_MULTIPLE * self.scale[j]] = 0
        left = (p.gram[j] - multiples @ p.gram[self.face]) / self.scale
        return bool(np.linalg.norm(left[p.low < p.high]) <= p.noise * norm * self.scale[j])

    def error(self) -> tuple[float, bool, bool]:
        """See "Lasso and bounds" in docs/derivations.md."""
        face, lower, violations = self.face, self.lower, self._violations()
        rounding, excess = self.rounding + self.program.linear_error, np.maximum(violations, 0)
        inverse, tied, doubtful, optimal = self._inverse_norm(), False, False, True
        margin = self.tolerance + (rounding + np.linalg.norm(excess[face])) * (1 + inverse**0.5)
        for j in np.setdiff1d(np.flatnonzero(violations > -margin), face):
            if dependence := self._dependence(j):
                tied, optimal = True, optimal and excess[j] <= 2 * self.tolerance * dependence[2]
                doubtful = doubtful or not self._is_round_sum(j, *dependence[1:])
        inverse = self._inverse_norm() if len(self.face) > len(face) else inverse
        error = inverse * (rounding + float(np.linalg.norm(excess[self.face])))
        self.face, self.lower = face, lower
        return error if optimal and self.program.noise * inverse < 0.5 else math.inf, tied, doubtful


def lasso(program: LassoProgram, penalties: Floats, start: Floats, probe: Floats) -> LassoPoints:
    points = []
    with np.errstate(all="ignore"):
        solver = _ActiveSet(program, start)
        for penalty in penalties:
            steps = solver.solve(penalty)
            points.append((solver.x.copy(), solver.product.copy(), *solver.error(), steps))
    return LassoPoints(*map(np.array, zip(*points, strict=True)))

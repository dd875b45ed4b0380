"""The normal equations of the effects, D'WD a = g, solved on the cells and not on the rows.

The set with the most levels has a diagonal block, and is eliminated exactly. That leaves a matrix S
on the other sets, for conjugate gradients. Slopes must be in the basis of `Slopes`.
See "Absorbed effects" in docs/derivations.md.
"""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from gramfit._types import Array, Floats
from gramfit.backends.effects import Cells, Stars, split
from gramfit.backends.settings import current_backend
from gramfit.effects.panel import merge_cells
from gramfit.solve.conjugate import ConjugateGradients, row_dots

Solver = Callable[[Floats], Floats]

# A sparse factor costs about 60 steps. So from the sixth step on, it replaces the diagonal as the
# preconditioner if the rate of convergence predicts more than 60.
_DIAGONAL_STEPS, _TRIAL_STEPS = 60, 6
MOST_STEPS = 5000
# A set of m levels with this many times m² cells has a dense graph, and a factor gains nothing.
_DENSE = 16
# If weights differ by more than this factor, the diagonal can miss the error across a light cell.
_EVEN = 1e5
# S is singular, so the iteration diverges once the residual is only rounding. A column stops if its
# squared residual came within _NEAR_GOAL times the goal's, and has since grown _REBOUND times.
_NEAR_GOAL, _REBOUND = 1e6, 1e4
# A direction whose curvature is below this share of the preconditioner's is a null vector of S.
_FLAT = 1e-12
# A sweep of up to this many columns costs as much as one of a single column.
_LANES = 8
# S is written out where that costs this many sweeps or fewer.
_SWEEPS_FOR_MATRIX, _MOST_MATRIX_LEVELS = 3, 128


def is_even(weights: Floats | None) -> bool:
    return weights is None or bool(weights.max() <= _EVEN * weights.min())


def _movers(stars: Stars) -> Stars:
    """Stars of one cell add nothing to S. They are left out if that is over half of the stars."""
    counts = np.diff(stars.starts)
    if not 0 < 2 * np.count_nonzero(moves := counts > 1) < len(counts):
        return stars
    cells = np.flatnonzero(moves.repeat(counts))

    def kept(arrays: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(array[cells] for array in arrays)

    weights = None if stars.weights is None else stars.weights[cells]
    starts, codes = np.append(0, counts[moves].cumsum()), kept(stars.codes)
    return Stars(starts, codes, stars.sizes, weights, kept(stars.values), kept(stars.basis))


def _joined(blocks: Sequence[Array]) -> Array:
    return np.ascontiguousarray(blocks[0]) if len(blocks) == 1 else np.concatenate(blocks)


class System:
    """`cells` are in order of the first set that has the most levels, and every level has some.

    `totals` is each level's weight. If the cells have no weights, it spares a pass over them.
    """

    def __init__(self, cells: Cells, sizes: Sequence[int], totals: Floats | None = None) -> None:
        first, sets = int(np.argmax(sizes)), len(sizes)
        owners = [*range(sets), *cells.owners]  # of each block of a table over the levels
        self._sizes = [sizes[owner] for owner in owners]
        self._first = [j for j, owner in enumerate(owners) if owner == first]
        self._rest = [j for j, owner in enumerate(owners) if owner != first]
        if cells.weights is None and totals is not None:
            starts = np.append(0, split(totals, sizes)[first].astype(np.int64).cumsum())
        else:
            codes = cells.codes[first]
            starts = np.flatnonzero(np.concatenate([[True], codes[1:] != codes[:-1], [True]]))
        self._stars = Stars(
            starts,
            tuple(cells.codes[owners[j]] for j in self._rest),
            [self._sizes[j] for j in self._rest],
            cells.weights,
            tuple(cells.values[j - sets] for j in self._rest[sets - 1 :]),
            tuple(cells.values[j - sets] for j in self._first[1:]),
        )
        self._movers = stars = _movers(self._stars)
        weights = (
            np.diff(starts)
            if cells.weights is None
            else np.add.reduceat(cells.weights, starts[:-1])
        )
        # The inverse of the eliminated block's diagonal, which is 1 for slopes.
        self._inverse = np.append(1 / weights, np.ones(len(weights) * len(stars.basis)))
        self._by_set = [
            Stars(stars.starts, stars.codes[j : j + 1], stars.sizes[j : j + 1], stars.weights)
            for j in range(sets - 1)
        ]
        self._blocks: list[Solver] = []
        self._pairs: list[tuple[int, int, System]] = []
        self._factored = False
        self._matrix: Floats | None = None  # S
        self._gain = 1.0  # about the largest factor by which the preconditioner understates errors
        self.converged = True

    # Elimination

    def _eliminated(self, table: Floats) -> Floats:
        blocks = split(table, self._sizes)
        return _joined([blocks[j] for j in self._first])

    def remaining(self, table: Array) -> Array:
        """The rows of a table over the levels that S has."""
        blocks = split(table, self._sizes)
        return _joined([blocks[j] for j in self._rest])

    def _table(self, eliminated: Floats, rest: Floats) -> Floats:
        """The inverse of `_eliminated` and `remaining`."""
        blocks = split(eliminated, [self._sizes[j] for j in self._first]) + split(
            rest, self._stars.sizes
        )
        return np.concatenate([blocks[j] for j in np.argsort(self._first + self._rest)])

    def _reduce(self, eliminated: Floats, rest: Floats) -> Floats:
        """The right-hand side of S, from the sums of the eliminated set and of the others."""
        return rest - current_backend().eliminate(self._stars, eliminated)

    def _expand(self, eliminated: Floats, effects: Floats) -> Floats:
        """All the effects, from the sums of the eliminated set and the effects of the others."""
        return self._table(
            current_backend().back_substitute(self._stars, effects, eliminated), effects
        )

    def with_sums(self, effects: Floats) -> tuple[Floats, Floats]:
        """All effects, given the `remaining` ones, and their fitted values' sums by level."""
        zeros = np.zeros((len(self._inverse), effects.shape[1]))
        return self._expand(zeros, effects), self._table(zeros, self._image(effects))

    def _written_out(self, columns: int) -> Floats | None:
        """S, if it costs only a few sweeps of this many columns."""
        levels = sum(self._stars.sizes)
        most = min(_SWEEPS_FOR_MATRIX * max(columns, _LANES), _MOST_MATRIX_LEVELS)
        if self._matrix is None and levels <= most:
            self._matrix = current_backend().schur_product(self._movers, np.eye(levels))
        return self._matrix

    def _image(self, effects: Floats) -> Floats:
        """S effects."""
        if (matrix := self._written_out(effects.shape[1])) is None:
            return current_backend().schur_product(self._movers, effects)
        return np.asarray(np.einsum("ij,jk->ik", matrix, effects))

    # Preconditioners

    def _by_diagonal(self, stars: Stars) -> Solver:
        is_laplacian = len(self._rest) == len(self._first) == 1
        if is_laplacian and (matrix := self._written_out(1)) is not None:
            # Each row sums to zero. Unlike the diagonal itself, the other entries do not cancel.
            diagonal = (np.diag(matrix.diagonal()) - matrix).sum(axis=1, keepdims=True)
        else:
            diagonal = current_backend().schur_diagonal(stars)
        inverse = np.divide(1, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
        return lambda residual: residual * inverse

    def _factor(self) -> None:
        """Give each pair of sets an approximate inverse. Their sum preconditions S."""
        stars, most = self._stars, self._stars.starts[-1] / _DENSE
        sizes = stars.sizes[: len(self._by_set)]
        sparse = [len(sizes) == 1 or size**2 > most for size in sizes]
        self._factored, self._gain = True, 1.0
        self._blocks = [
            current_backend().laplacian_solver(single) if factor else self._by_diagonal(single)
            for single, factor in zip(self._by_set, sparse, strict=True)
        ]
        for i, j in itertools.combinations(np.flatnonzero(sparse).tolist(), 2):
            both = sizes[i], sizes[j]
            cells = merge_cells(Cells((stars.codes[i], stars.codes[j]), stars.weights, None), both)
            self._pairs.append((i, j, pair := System(cells, both)))
            pair._factor()

    def _precondition(self, residual: Floats) -> Floats:
        self._blocks = self._blocks or list(map(self._by_diagonal, self._by_set))
        parts = split(residual, self._stars.sizes)
        solved = [solve(part) for solve, part in zip(self._blocks, parts, strict=False)]
        solved += parts[len(solved) :]  # slopes, whose diagonal is at most 1
        for i, j, pair in self._pairs:
            sums = np.concatenate([parts[i], parts[j]])
            eliminated = pair._eliminated(sums)
            both = pair._expand(
                eliminated, pair._precondition(pair._reduce(eliminated, pair.remaining(sums)))
            )
            solved[i] += both[: len(parts[i])]
            solved[j] += both[len(parts[i]) :]
        return solved[0] if len(solved) == 1 else np.concatenate(solved)

    # Conjugate gradients

    def _iterate(self, rhs: Floats, goal: float) -> tuple[Floats, bool]:
        """All columns step together. Returns each one's best point, and whether all have ended."""

        def times(rows: Floats) -> tuple[Floats, Floats]:
            image = np.ascontiguousarray(self._image(np.ascontiguousarray(rows.T)).T)
            return image, row_dots(rows, image)

        # NumPy is several times slower along a short last axis.
        start = np.ascontiguousarray(rhs.T)
        run = ConjugateGradients(times, start, lambda rows: self._precondition(rows.T).T, _FLAT)
        first = run.squares
        active = first > goal**2
        for step in range(1, MOST_STEPS + 1):
            if not active.any():
                break
            run.step(active)
            self._gain = run.inverse_trace.max(initial=self._gain)
            rebounds = (run.least <= _NEAR_GOAL * goal**2) & (run.squares >= _REBOUND * run.least)
            active &= (run.squares > goal**2) & ~run.flat & ~rebounds
            if not self._factored and step >= _TRIAL_STEPS:
                due = (goal**2 / first[active]) ** (step / _DIAGONAL_STEPS)
                if (run.least[active] > due * first[active]).any():
                    break
        return run.solution.T, not active.any()

    def solve(self, sums: Floats, scale: Floats, goal: float) -> Floats:
        """Effects whose preconditioned residual is about `goal` times each column's `scale`."""
        if not self._by_set:
            return np.asarray(sums * self._inverse[:, None])
        if not self._factored and not is_even(self._stars.weights):
            self._factor()
        eliminated = self._eliminated(sums)
        rhs = self._reduce(eliminated, self.remaining(sums)) / scale
        rest, self.converged = self._iterate(rhs, goal)
        if not self.converged and not self._factored:
            self._factor()
            rhs -= self._image(rest)
            more, self.converged = self._iterate(rhs, goal)
            rest += more
        return self._expand(eliminated, np.ascontiguousarray(rest * scale))

    def errors(self, sums: Floats, scale: Floats) -> Floats:
        """For columns with these sums by level: the norm that effects still explain, by `scale`."""
        eliminated = self._eliminated(sums)
        squares = np.einsum("ij,i,ij->j", eliminated, self._inverse, eliminated) / scale**2
        if self._by_set:
            rhs = self._reduce(eliminated, self.remaining(sums)) / scale
            squares += self._gain * np.abs(row_dots(rhs.T, self._precondition(rhs).T))
        return np.asarray(np.sqrt(squares))

"""What the data identifies of the effects: the rank of the dummies, and their null vectors.

Within a connected component of two sets, a constant can move from one set to the other and change
no fitted value. With two sets, that is all the freedom there is. With more, random probes find the
rest, as among ages, years and cohorts.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gramfit._errors import AccuracyWarning, warn
from gramfit._types import Floats, Ints
from gramfit.backends.effects import Cells, Within, split
from gramfit.backends.settings import current_backend
from gramfit.moments.panel import Panel
from gramfit.solve.effects.system import System, is_even

# Two probes serve predictions. If both find more freedom, others follow, up to this many and up to
# this many numbers for all the cells.
_PROBES, _MOST_PROBES, _MOST_PROBE_NUMBERS = 2, 128, 1 << 24
_PROBE_GOAL = 1e-13
# A probe has entries near 1, so what is left of it below this is error.
_PROBE_ERROR = 1e-5
_UNCOUNTED = (
    "The absorbed sets have at least {} dependences that involve three or more of them, and no "
    "more were counted. So df_resid may be too small, and the standard errors too large."
)


class _Link(NamedTuple):
    """Two sets, and the component of each of their levels."""

    components: int
    parent: int
    child: int
    of_parent: Ints
    of_child: Ints


def _link(panel: Panel, a: int, b: int) -> tuple[_Link, _Link]:
    codes, sizes = panel.cells.codes, (panel.sizes[a], panel.sizes[b])
    roots = current_backend().components((codes[a], codes[b]), sizes)
    numbers = np.cumsum(roots == np.arange(len(roots))) - 1
    of_a, of_b = split(numbers[roots], sizes)
    count = int(numbers[-1]) + 1
    return _Link(count, a, b, of_a, of_b), _Link(count, b, a, of_b, of_a)


def _spanning_tree(panel: Panel) -> list[_Link]:
    """From the first set outward, the links that have the most components in all."""
    pairs = itertools.combinations(range(len(panel.sizes)), 2)
    links, tree, joined = [link for pair in pairs for link in _link(panel, *pair)], [], {0}
    while outward := [link for link in links if link.parent in joined and link.child not in joined]:
        tree.append(max(outward, key=lambda link: link.components))
        joined.add(tree[-1].child)
    return tree


def _level_sums(cells: Cells, sizes: list[int], effects: Floats) -> Floats:
    """For each level, the weighted sum over its cells of their effects."""
    x = np.broadcast_to(0.0, (len(cells.codes[0]), effects.shape[1]))
    within = Within(
        x, x[:, :0], cells.weights, np.zeros(x.shape[1]), cells.codes, sizes, (-effects,)
    )
    return current_backend().level_sums(within, products=False)[0]


class Structure:
    """Levels from each set make an identified sum if their rows of `null` add up to zero.

    `null` and `rank` are complete after `solve_and_probe`.
    """

    def __init__(self, panel: Panel, system: System) -> None:
        self._panel, self._system, self._tree = panel, system, _spanning_tree(panel)
        self.rank = sum(panel.sizes) - sum(link.components for link in self._tree)
        self.null: Floats = np.empty((sum(panel.sizes), 0))
        if len(self._tree) == 1 and (link := self._tree[0]).components > 1:
            self.null = np.concatenate([link.of_parent, -link.of_child])[:, None].astype(np.float64)

    def normalised(self, effects: Floats) -> Floats:
        """A later set gets the weighted mean 0 in each component that it has with its parent."""
        effects, sizes = effects.copy(), self._panel.sizes
        values, weights = split(effects, sizes), split(self._panel.weights, sizes)
        for _, parent, child, of_parent, of_child in reversed(self._tree):
            totals = np.bincount(of_child, weights[child])
            for column, other in zip(values[child].T, values[parent].T, strict=True):
                means = np.bincount(of_child, weights[child] * column) / totals
                column -= means[of_child]
                other += means[of_parent]
        return effects

    def solve_and_probe(self, sums: Floats, scale: Floats, goal: float) -> Floats:
        """The System's solution. The first probes join it, as a sweep has lanes to spare."""
        cells, system = self._panel.cells, self._system
        if len(self._tree) > 1:
            if is_even(cells.weights):
                return self._probe(cells, system, sums, scale, min(goal, _PROBE_GOAL))
            cells = cells._replace(weights=None)
            self._probe(
                cells, System(cells, self._panel.sizes), sums[:, :0], scale[:0], _PROBE_GOAL
            )
        return system.solve(sums, scale, goal)

    def _probe(
        self, cells: Cells, system: System, sums: Floats, scale: Floats, goal: float
    ) -> Floats:
        """Random effects, less others that fit the same values, are a random null vector."""
        sizes, first = self._panel.sizes, None
        norm, random = (
            math.sqrt(len(cells.codes[0]) if cells.weights is None else cells.weights.sum()),
            np.random.default_rng(0),
        )
        most = min(_MOST_PROBES, _MOST_PROBE_NUMBERS // len(cells.codes[0]), sum(sizes))
        probes, count, found = self.null, _PROBES, 0
        while count > 0 and found == probes.shape[1]:
            effects = random.standard_normal((sum(sizes), count))
            solved = system.solve(
                np.hstack([_level_sums(cells, sizes, effects), sums]),
                np.append([norm] * count, scale),
                goal,
            )
            first, sums, scale = (
                first or (solved[:, count:], system.converged),
                sums[:, :0],
                scale[:0],
            )
            probes = np.hstack([probes, effects - solved[:, :count]])
            if system.converged:
                reduced, _ = current_backend().pivoted_qr(self.normalised(probes).T, len(probes.T))
                found = int(np.count_nonzero(np.abs(reduced.diagonal()) > _PROBE_ERROR))
            count = min(3 * found, most - found)
        if found == probes.shape[1] > 0:
            warn(_UNCOUNTED.format(found), AccuracyWarning)
        self.rank -= found
        self.null = probes[:, :_PROBES]
        assert first is not None
        solution, system.converged = first
        return solution

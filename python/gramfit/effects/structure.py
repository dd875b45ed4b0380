"""What the data identifies of the effects: the rank of the dummies, and their null vectors.

Within a connected component of two sets, a constant can move from one set to the other and change
no fitted value. With two sets and no slopes, that is all the freedom there is. Otherwise random
probes find the rest, as among ages, years and cohorts, or between unit trends and years.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from gramfit._cached import cached_property
from gramfit._errors import AccuracyWarning, warn
from gramfit._types import Array, Floats, Ints
from gramfit.backends.effects import Cells, split
from gramfit.backends.settings import current_backend
from gramfit.effects.panel import Panel
from gramfit.effects.slopes import Slopes
from gramfit.effects.system import System, is_even

# Two probes serve predictions. While some connected piece has as many dependences as there are
# probes, others follow: up to this many, and to these numbers of them times cells and levels.
_PROBES, _MOST_PROBES, _MOST_PROBED_CELLS, _MOST_PROBED_LEVELS = 2, 128, 1 << 28, 1 << 24
_PROBE_GOAL = 1e-13
# A probe has entries near 1, so what is left of it below this is error.
_PROBE_ERROR = 1e-5
_UNCOUNTED = (
    "Some connected levels of the absorbed sets have at least {} dependences that involve slopes "
    "or three sets, and no more were counted. So df_resid may be too small, and the standard "
    "errors too large."
)


class _Link(NamedTuple):
    """Two sets, and the component of each of their levels."""

    components: int
    parent: int
    child: int
    of_parent: Ints
    of_child: Ints


def _components(a: Array, b: Array, sizes: tuple[int, int]) -> tuple[int, Ints, Ints]:
    """How many the graph with these edges has, and that of each level of the two sets."""
    roots = current_backend().components((a, b), sizes)
    numbers = np.cumsum(roots == np.arange(len(roots))) - 1
    of_a, of_b = split(numbers[roots], sizes)
    return int(numbers[-1]) + 1, of_a, of_b


def _link(panel: Panel, a: int, b: int) -> tuple[_Link, _Link]:
    codes, sizes = panel.cells.codes, (panel.sizes[a], panel.sizes[b])
    count, of_a, of_b = _components(codes[a], codes[b], sizes)
    return _Link(count, a, b, of_a, of_b), _Link(count, b, a, of_b, of_a)


def _spanning_tree(links: list[_Link]) -> list[_Link]:
    """From the first set outward, the links that have the most components in all."""
    tree, joined = [], {0}
    while outward := [link for link in links if link.parent in joined and link.child not in joined]:
        tree.append(max(outward, key=lambda link: link.components))
        joined.add(tree[-1].child)
    return tree


def _ranks(columns: Floats, pieces: Ints) -> Ints:
    """The rank of each piece's rows, by Gram-Schmidt with pivoting in all pieces at once."""
    order = np.argsort(pieces, kind="stable")
    columns, pieces, counts = columns[order], pieces[order], np.bincount(pieces)
    starts, ranks = counts.cumsum() - counts, np.zeros(len(counts), np.int64)
    for _ in range(columns.shape[1]):
        squares = np.add.reduceat(columns * columns, starts)
        largest = squares.max(axis=1)
        if not (independent := largest > _PROBE_ERROR**2).any():
            break
        ranks += independent
        pivot = np.take_along_axis(columns, squares.argmax(axis=1)[pieces, None], axis=1)
        shares = (
            np.add.reduceat(pivot * columns, starts)
            / np.where(independent, largest, np.inf)[:, None]
        )
        columns -= pivot * shares[pieces]
    return ranks


class Structure:
    """The equations of a panel's effects, and what they leave free.

    Levels from each set make an identified sum if their rows of `null` add up to zero. `null` and
    `rank` are complete after `solve_and_probe`.
    """

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self.slopes, self.system = self._equations(panel.cells, panel.weights)
        pairs = itertools.combinations(range(len(panel.sizes)), 2)
        self._links = [link for pair in pairs for link in _link(panel, *pair)]
        self._tree = _spanning_tree(self._links)
        self.rank = (
            sum(panel.sizes) + self.slopes.rank - sum(edge.components for edge in self._tree)
        )
        self.null = self.slopes.null(panel.spreads)
        self._probed = len(self._tree) > 1 or bool(self._tree and panel.cells.owners)
        if self._tree and not self._probed and (link := self._tree[0]).components > 1:
            self.null = np.concatenate([link.of_parent, -link.of_child])[:, None].astype(np.float64)

    def _equations(self, cells: Cells, totals: Floats | None = None) -> tuple[Slopes, System]:
        slopes = Slopes(cells, self._panel.sizes, self._panel.shifts, self._panel.roundoffs)
        return slopes, System(cells._replace(values=slopes.values), self._panel.sizes, totals)

    @cached_property
    def _pieces(self) -> Ints:
        """For each row of a table over the levels, its connected piece of the whole panel."""
        links, size = [link for link in self._links if link.parent == 0], self._panel.sizes[0]
        ends = np.cumsum([link.components for link in links])
        offsets = list(zip(links, ends - [link.components for link in links], strict=True))
        # The graph that joins each level of the first set to its component with every other set.
        levels = np.tile(np.arange(size, dtype=np.int32), len(links))
        joined = np.concatenate([link.of_parent + at for link, at in offsets]).astype(np.int32)
        _, first, others = _components(levels, joined, (size, int(ends[-1])))
        by_set = [first, *(others[link.of_child + at] for link, at in offsets)]
        return np.concatenate(by_set + [by_set[owner] for owner in self._panel.cells.owners])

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

    def solve(self, sums: Floats, scale: Floats, goal: float) -> Floats:
        """As the System's, with slopes as the rows have them."""
        effects = self.system.solve(self.slopes.sums_in_basis(sums), scale, goal)
        return self.slopes.effects_from_basis(effects)

    def errors(self, sums: Floats, scale: Floats) -> Floats:
        return self.system.errors(self.slopes.sums_in_basis(sums), scale)

    def solve_and_probe(self, sums: Floats, scale: Floats, goal: float) -> Floats:
        """As `solve`. The first probes join it, since a sweep has lanes to spare."""
        cells, slopes = self._panel.cells, self.slopes
        if self._probed and is_even(cells.weights):
            sums, goal = slopes.sums_in_basis(sums), min(goal, _PROBE_GOAL)
            weight = self._panel.weights[: self._panel.sizes[0]].sum()
            effects = self._probe(slopes, self.system, weight, sums, scale, goal)
            return slopes.effects_from_basis(effects)
        if self._probed:  # weights do not change the rank, and uneven ones would hide it
            unweighted = self._equations(cells._replace(weights=None))
            self._probe(*unweighted, len(cells.codes[0]), sums[:, :0], scale[:0], _PROBE_GOAL)
        return self.solve(sums, scale, goal)

    def _probe(
        self,
        slopes: Slopes,
        system: System,
        weight: float,
        sums: Floats,
        scale: Floats,
        goal: float,
    ) -> Floats:
        """Random effects, less others that fit the same values, are a random null vector."""
        random, units = np.random.default_rng(0), system.remaining(slopes.units())[:, None]
        cells, levels = len(self._panel.cells.codes[0]), len(sums)
        most = min(_MOST_PROBES, _MOST_PROBED_CELLS // cells, _MOST_PROBED_LEVELS // levels)
        probes, count, first = sums[:, :0], _PROBES, None
        ranks = np.zeros(1, np.int64)
        while count > 0 and ranks.max() == probes.shape[1]:
            effects, images = system.with_sums(units * random.standard_normal((len(units), count)))
            scale = np.append([math.sqrt(weight)] * count, scale)
            solved = system.solve(np.hstack([images, sums]), scale, goal)
            first = first or (solved[:, count:], system.converged)
            sums, scale = sums[:, :0], scale[:0]
            probes = np.hstack([probes, effects - solved[:, :count]])
            if system.converged:
                free = system.remaining(self.normalised(probes)) / np.where(
                    units > 0, units, np.inf
                )
                ranks = _ranks(free, system.remaining(self._pieces))
            count = min(3 * int(ranks.max()), most - int(ranks.max()))
        if ranks.max() == probes.shape[1]:
            warn(_UNCOUNTED.format(ranks.max()), AccuracyWarning)
        self.rank -= int(ranks.sum())
        self.null = np.hstack([self.null, slopes.effects_from_basis(probes[:, :_PROBES])])
        assert first is not None
        solution, system.converged = first
        return solution

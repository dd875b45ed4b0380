"""Every group or window at once: in float64, then with more digits where that is not enough.

No row is ever subtracted, so a fit's moments hold the rounding of its own rows alone. The bounds
are derived under "Many fits" in docs/accuracy.md.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gramfit._limits import TooLargeError, memory_bytes
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.backends.many import Shape, SolveRule, Tiles, merge_ranges, result_columns
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.data.precision import coarser, roundoff_by_type, roundoff_by_value
from gramfit.data.source import Schema
from gramfit.moments.equations import EPS, rounding_noise
from gramfit.moments.measure import TINY
from gramfit.moments.rounding import ROUNDINGS
from gramfit.solve.factor.rank import DEPENDENT_BELOW
from gramfit.solve.solution import GOAL

# The most rows that are summed one after another. Longer runs merge as a tree.
_RUN = 256
# A thread holds a state for each row of a tile and each of 8 lanes, so wide data has short tiles.
_WIDEST_FULL_TILE = 16
# The promise on the coefficients, over that on RSS.
_RSS_SHARE = 1e-3
# Times the squares of y, it is added to RSS, so that an error well below their rounding passes.
_RSS_FLOOR = (EPS / 16) ** 2 * _RSS_SHARE / GOAL
# Floats to a number. Triple-double is for the RSS of exact fits, and least norms in unequal units.
_MOST_PARTS = 3
# A product or ratio of three such sums is still in range.
_LEAST_SUM = TINY ** (1 / 3)

# One reading of the data: each block's rows, their groups or -1, and the number of groups so far.
Reading = Callable[[], Iterable[tuple[Rows, Ints, int]]]


def only(read: Reading, chosen: Ints, count: int) -> Reading:
    """The chosen ones of `count` groups, numbered from 0."""
    places = np.full(count + 1, -1)
    places[chosen] = np.arange(len(chosen))
    return lambda: ((rows, places[codes], len(chosen)) for rows, codes, _ in read())


def _cut(start: Ints, stop: Ints, length: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Cut ranges into tiles. Returns their starts, stops and ranges, and each range's first."""
    counts = -((start - stop) // length)
    first = np.append(0, np.cumsum(counts))
    owner = np.repeat(np.arange(len(start)), counts)
    starts = start[owner] + (np.arange(len(owner)) - first[owner]) * length
    return starts, np.minimum(starts + length, stop[owner]), owner, first


@dataclass(frozen=True)
class Batch:
    """Many fits of the same columns and options. Their results are the rows of one table."""

    schema: Schema
    options: Options
    level: int
    least_rows: int = 1
    centred: bool = False  # there is no intercept, but the terms span a constant

    @functools.cached_property
    def columns(self) -> dict[str, slice]:
        d, k = self.schema.n_features, self.schema.n_targets
        return result_columns(d, k, self.options.intercept, self.level)

    @property
    def width(self) -> int:
        return int(max(column.stop for column in self.columns.values()))

    def field(self, table: Floats, name: str) -> Floats:
        """A view of a field that is one number for each fit."""
        return table[:, self.columns[name].start]

    def _shape(self, parts: int) -> Shape:
        return Shape(self.schema.n_features, self.schema.n_targets, parts)

    def _roundoff(self, rows: Rows, parts: int) -> Floats | None:
        """Float64 only passes fits on to more digits, so for it a bound by dtype will do."""
        if self.options.alpha:
            return None
        return roundoff_by_type(rows.x) if parts == 1 else roundoff_by_value(rows.x, rows.weights)

    def _rule(self, parts: int, merges: int, roundoff: Floats | None) -> SolveRule:
        d, options = self.schema.n_features, self.options
        noise = rounding_noise(0, d, merges)
        return SolveRule(
            options.intercept,
            self.level,
            options.alpha,
            self.least_rows,
            noise * (4 * EPS) ** (parts - 1),
            # Nearer to dependence than double-double reaches, rank takes the ladder's pivoting.
            noise if parts == 1 else 4 * EPS * noise,
            DEPENDENT_BELOW**2,
            rounding_noise(0, d) * (16 + d),
            _LEAST_SUM,
            _RSS_FLOOR,
            _RSS_SHARE,
            self.centred,
            None if roundoff is None else ROUNDINGS * roundoff,
        )

    def _merge(self, parts: int) -> Callable[[Floats, Floats], Floats]:
        return functools.partial(current_backend().merge_moments, shape=self._shape(parts))

    def _check_memory(self, fits: int, states: int, way_out: str) -> None:
        size = 8 * (fits * self.width + states * self._shape(_MOST_PARTS).state_size)
        if size > memory_bytes():
            raise TooLargeError(
                f"{fits:,} fits of {self.schema.n_features:,} features need {size / 1e9:,.1f} GB, "
                f"and this process may use {memory_bytes() / 1e9:,.1f} GB of memory. {way_out}"
            )

    # Groups

    @property
    def _run(self) -> int:
        """Long enough that the states of all runs are small beside X."""
        return max(_RUN, 8 * self.schema.n_features)

    def _block_states(self, rows: Rows, codes: Ints, count: int, parts: int) -> tuple[Ints, Floats]:
        """The groups that have rows here, and their states."""
        backend, shape = current_backend(), self._shape(parts)
        order, edges = backend.sort_codes(codes, count)
        present = np.flatnonzero(np.diff(edges))
        start, stop = edges[present], edges[present + 1]
        middle = np.minimum(start + self._run, stop)
        states = backend.run_moments(rows, order, start, middle, shape)
        if len(long := np.flatnonzero(middle < stop)):
            starts, stops, _, first = _cut(middle[long], stop[long], self._run)
            runs, merge = backend.run_moments(rows, order, starts, stops, shape), self._merge(parts)
            states[long] = merge(states[long], merge_ranges(merge, runs, first[:-1], first[1:]))
        return present, states

    def check_groups(self, count: int) -> None:
        self._check_memory(count, 2 * count + 64, "Fit fewer groups or features at once.")

    def _groups_once(self, read: Reading, parts: int) -> Floats:
        shape, merges, count = self._shape(parts), 2 * self._run, 0
        total, roundoff = np.zeros((0, shape.state_size)), None
        for rows, codes, count in read():
            self.check_groups(count)
            present, states = self._block_states(rows, codes, count, parts)
            merges, roundoff = merges + 1, coarser(roundoff, self._roundoff(rows, parts))
            if not len(total) and len(present) == count:
                total = states
                continue
            if count > len(total):
                total = np.pad(total, ((0, max(count - len(total), len(total) // 2)), (0, 0)))
            total[present] = self._merge(parts)(total[present], states)
        rule = self._rule(parts, merges, roundoff)
        return current_backend().solve_moments(total[:count], rule, shape)

    def solve_groups(self, read: Reading, first_parts: int = 1) -> Floats:
        """Data that is slow to read may start in double-double, which is seldom read again."""
        table = self._groups_once(read, first_parts)
        for parts in range(first_parts + 1, _MOST_PARTS + 1):
            if len(hard := np.flatnonzero(self.field(table, "error") > GOAL)):
                table[hard] = self._groups_once(only(read, hard, len(table)), parts)
        return table

    # Windows

    def _tile_length(self, window: int) -> int:
        """Near a whole fraction of the window, so that few rows are left over."""
        longest = _RUN if self.schema.n_features <= _WIDEST_FULL_TILE else _RUN // 4
        return window // -(-window // longest)

    def check_windows(self, n_rows: int, window: int) -> None:
        length = self._tile_length(window)
        states = 32 * length + (length < window) * 3 * n_rows // length
        self._check_memory(n_rows, states, "Fit a stretch of the rows at a time.")

    def solve_windows(
        self, rows: Rows, n_rows: int, order: Ints | None, edges: Ints, window: int
    ) -> tuple[Floats, bool]:
        """The table, and whether all of it meets the bounds.

        The groups start at the places `edges`. A row that has no place gets no fit.
        A window is a suffix of the rows behind its tile, whole tiles, and a prefix of its own.
        """
        backend, length = current_backend(), self._tile_length(window)
        start, stop, group, first = _cut(edges[:-1], edges[1:], length)
        own = np.arange(len(start))
        inner = np.maximum(own + 1 - window // length, first[group])
        back_start = np.maximum(start + 1 - window, edges[group])
        table = np.empty((n_rows, self.width))
        if edges[-1] < n_rows:
            table[:] = np.where(np.arange(self.width) < self.columns["r2"].start, 0, np.nan)

        chosen = own
        for parts in range(1, _MOST_PARTS + 1):
            shape, middles = self._shape(parts), None
            if (inner[chosen] < chosen).any():
                # A tile is summed only if the next chosen one holds it whole.
                after = chosen[np.searchsorted(chosen[:-1], own, side="right")]
                ends = np.where((inner[after] <= own) & (own < after), stop, start)
                whole = backend.run_moments(rows, order, start, ends, shape)
                middles = merge_ranges(self._merge(parts), whole, inner[chosen], chosen)
            behind = back_start[chosen], start[inner[chosen]]
            tiles = Tiles(start[chosen], stop[chosen], *behind, window)
            rule = self._rule(parts, 2 * _RUN, self._roundoff(rows, parts))
            backend.solve_windows(rows, order, tiles, middles, rule, shape, table)
            if not (hard := self.field(table, "error") > GOAL).any():
                return table, True
            hard = hard if order is None else hard[order]
            chosen = np.flatnonzero(np.logical_or.reduceat(hard, start))
        return table, False

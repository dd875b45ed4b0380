"""The fit of the window that ends at each row.

The rows of each group stand in order, at consecutive places, and the places are cut into tiles. A
window is a suffix of the places behind its tile, whole tiles, and a prefix of that tile.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from gramfit._types import Array, Floats, Ints
from gramfit.backends.many import Growth, Shape, Tiles, doubled, merge_ranges
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.many.solve import MOST_PARTS, RUN, Batch, cut
from gramfit.solve.solution import GOAL

# A row leaves the fit after so many half-lives. Its weight of 1e-77 is then far too small to count,
# and still large enough for float64 to hold its products.
HALF_LIVES = 256
# A thread holds moments for each row of a tile and each of 8 lanes, so wide data has short tiles.
_WIDEST_FULL_TILE = 16

# The window and the half-life.
Lengths = tuple[Fraction | None, Fraction | None]


def _longest_tile(batch: Batch) -> int:
    return RUN if batch.schema.n_features <= _WIDEST_FULL_TILE else RUN // 4


def _growth(count: int, times: Ints | None, halflife: Fraction) -> Growth:
    """The remainder is exact, so the weights keep their digits however long the series is."""
    whole = halflife.denominator == 1 and halflife < 2**63
    if times is None and whole and halflife < count:
        # The fractions repeat, which saves a division and a power for each row.
        rows, periods = int(halflife), math.ceil(count / halflife)
        fractions = np.tile(np.exp2(np.arange(rows) / rows), periods)
        return Growth(np.arange(periods).repeat(rows)[:count], fractions[:count])
    elapsed: Array = np.arange(count) if times is None else (times - times.min()).view(np.uint64)
    length = elapsed.dtype.type(int(halflife)) if whole else float(halflife)
    doublings, rest = np.divmod(elapsed, length)
    return Growth(doublings.astype(np.int64), np.exp2(rest / length))


def _reach(window: Fraction | None, halflife: Fraction | None, most: int) -> int:
    """A window holds the rows that are younger than this."""
    limits = [window, halflife and HALF_LIVES * halflife, most]
    return max(math.ceil(min(limit for limit in limits if limit is not None)), 1)


@dataclass(frozen=True)
class Windows:
    order: Ints | None  # the row at each place, unless that is the place itself
    edges: Ints  # the places where groups start, and the end
    tiles: Ints  # the places where tiles start, and the end
    length: int  # of every window, unless `first` is given
    first: Ints | None = None  # where the window of each place starts
    growth: Growth | None = None

    @classmethod
    def of(
        cls, batch: Batch, order: Ints | None, edges: Ints, lengths: Lengths, times: Ints | None
    ) -> "Windows":
        """`lengths` count rows, or else the ticks of `times`, which are by place."""
        count, longest, halflife = int(edges[-1]), _longest_tile(batch), lengths[1]
        reach = _reach(*lengths, count if times is None else 2**63 - 1)
        growth = _growth(count, times, halflife) if halflife and reach > 1 else None
        if times is not None:
            first, tiles = current_backend().time_windows(times, edges, reach, longest)
            return cls(order, edges, np.append(tiles, count), 1, first, growth)
        # A tile is near a whole fraction of the window, so that few rows are left over.
        tiles = cut(edges[:-1], edges[1:], reach // -(-reach // longest))[0]
        return cls(order, edges, np.append(tiles, count), reach, None, growth)

    def start_of(self, places: Ints) -> Ints:
        """Where the windows start that end at these places."""
        if self.first is not None:
            return self.first[places]
        group_start = self.edges[self.edges.searchsorted(places, side="right") - 1]
        return np.asarray(np.maximum(places + 1 - self.length, group_start))

    def rows_at(self, places: Ints) -> Ints:
        return places if self.order is None else self.order[places]


def check_windows(batch: Batch, n_rows: int) -> None:
    length = _longest_tile(batch)
    moments = 64 * min(length, n_rows) + 3 * n_rows // length
    batch.check_memory(n_rows, moments, "Fit a stretch of the rows at a time.")


def _merge_grown(
    merge: Callable[[Floats, Floats], Floats], shape: Shape, a: Floats, b: Floats
) -> Floats:
    """The last column of `a` and `b` is the power of 2 that their weights are divided by."""
    later = np.maximum(a[:, -1], b[:, -1])
    pair = (doubled(side[:, :-1], side[:, -1] - later, shape) for side in (a, b))
    return np.column_stack([merge(*pair), later])


def _middles(
    batch: Batch, parts: int, rows: Rows, windows: Windows, inner: Ints, chosen: Ints
) -> Floats | None:
    """For each chosen tile, the moments of the tiles from its `inner` one up to it."""
    if not (inner[chosen] < chosen).any():
        return None
    start, stop, tile = windows.tiles[:-1], windows.tiles[1:], np.arange(len(inner))
    shape, merge, growth = batch.shape(parts), batch.merge(parts), windows.growth
    # A tile is summed only if the next chosen one holds it whole.
    after = chosen[np.searchsorted(chosen[:-1], tile, side="right")]
    ends = np.where((inner[after] <= tile) & (tile < after), stop, start)
    whole = current_backend().run_moments(rows, windows.order, start, ends, shape, growth)
    if growth is None:
        return merge_ranges(merge, whole, inner[chosen], chosen)
    whole = np.column_stack([whole, doublings := growth.doublings[start]])
    merged = merge_ranges(partial(_merge_grown, merge, shape), whole, inner[chosen], chosen)
    return doubled(merged[:, :-1], merged[:, -1] - doublings[chosen], shape)


def solve_windows(
    batch: Batch, rows: Rows, n_rows: int, windows: Windows
) -> tuple[Floats, float, int]:
    """The table, its greatest error and its least rank. A row that has no place gets no fit."""
    start, stop = windows.tiles[:-1], windows.tiles[1:]
    back_start, inner = windows.start_of(start), start.searchsorted(windows.start_of(stop - 1))
    table, worst = np.empty((n_rows, batch.width)), np.empty((len(start), 2))
    if windows.edges[-1] < n_rows:
        table[:] = batch.no_fit
    chosen = np.arange(len(start))
    for parts in range(1, MOST_PARTS + 1):
        middles = _middles(batch, parts, rows, windows, inner, chosen)
        # In a panel that is sorted by time, tiles that start together share their cache lines.
        turn = windows.rows_at(start[chosen]).argsort(kind="stable")
        ordered, merges = chosen[turn], 2 * RUN if windows.first is None else 3 * RUN
        behind = back_start[ordered], start[inner[ordered]]
        worst[ordered] = current_backend().solve_windows(
            rows,
            windows.order,
            Tiles(start[ordered], stop[ordered], *behind, windows.length, windows.first),
            None if middles is None else middles[turn],
            batch.rule(parts, merges, batch.roundoff(rows, parts)),
            batch.shape(parts),
            table,
            windows.growth,
        )
        if not len(chosen := (worst[:, 0] > GOAL).nonzero()[0]):
            break
    return table, float(worst[:, 0].max()), int(worst[:, 1].min())

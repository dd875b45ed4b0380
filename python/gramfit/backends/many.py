"""The arrays of many small fits, and the methods that a back end has for them.

A row of `moments` holds the weighted moments of [x | y] over some rows, with p = d + k columns:

    the number of rows, their weight, p means, p remainders of those means,
    and for each column its centred products with the earlier features, then its squares.

Each number has `parts` floats side by side: 1 in float64, 2 in double-double and 3 in
triple-double. No rows give all zeros.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from gramfit._types import Array, Floats, Ints, Table

if TYPE_CHECKING:
    from gramfit.backends.protocol import Rows

# How much of a result is wanted.
PARAMS, STDERR, DETAILS = range(3)


class Shape(NamedTuple):
    features: int
    targets: int
    parts: int

    @property
    def state_size(self) -> int:
        d, k, parts = self
        return (2 + 2 * (d + k) + d * (d + 1) // 2 + k * (d + 1)) * parts


class SolveRule(NamedTuple):
    """The options, and the ladder's thresholds. The core sets none."""

    intercept: bool
    level: int
    alpha: float
    least_rows: int  # with fewer, the fit is NaN, and its rank and error are 0
    noise: float  # bounds the rounding in the scaled moments
    rank_noise: float  # at least that; a fit whose rank it could change is doubted
    tolerance: float  # a column is dropped if the earlier ones leave this share of its squares
    ridge_tolerance: float  # the same, for the rank that is reported beside a penalty
    least_sum: float  # of weights or of squares; its inverse is the greatest
    rss_floor: float  # times the squares of y, it is added to RSS to judge its error
    rss_share: float  # how much of RSS's relative error counts in `error`
    centred: bool = False  # R-squared is about the mean, as it is in any fit with a constant column
    rounding: Floats | None = None  # bounds each feature's relative rounding


@lru_cache(maxsize=64)
def result_columns(d: int, k: int, intercept: bool, level: int) -> Mapping[str, slice]:
    """Where each field lies in the row of a fit.

    `error` bounds the relative error, and is infinite if it cannot. `triangle` holds the rows of
    L D L', with D on the diagonal. The row of a dropped column that varies is a null vector, which
    ends in -1 less its `Factor.slack`. With a penalty, it is the Gram matrix instead.
    `remainder` is how far the line of the rounded `params` passes below the means.
    """
    p, params = d + k, k * (d + intercept)
    sizes = {"n_rows": 1, "rank": 1, "error": 1, "r2": k, "params": params, "remainder": k}
    if level >= STDERR:
        sizes["stderr"] = params
    if level >= DETAILS:
        sizes |= {"rss": k, "weight": 1, "inverse_norm": 1, "mean": p, "mean_error": p}
        sizes |= {"squares": p, "triangle": d * (d + 1) // 2}
    stops = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(stop - sizes[name], stop) for name, stop in zip(sizes, stops, strict=True)}


class Lines(NamedTuple):
    """For each fit and target, a constant if `intercept`, then slopes.

    Either of the last two keeps the digits of a prediction where x is far from zero.
    """

    models: Floats
    intercept: bool
    centres: Floats | None = None  # are taken from x first
    remainders: Floats | None = None  # are added, in double-double


class Tiles(NamedTuple):
    """A window ends at each place in [start, stop). It holds the tile's places up to its end, the
    places in [back_start, back_stop) that are not before its start, and the tile's middle."""

    start: Ints
    stop: Ints
    back_start: Ints  # within the first window
    back_stop: Ints
    window: int  # its length, unless `first` is given
    first: Ints | None = None  # for each place, where the window that ends there starts


def _power_of_2(exponents: Array) -> Floats:
    return np.ldexp(1.0, np.clip(exponents, -1022, 1023).astype(np.intc))


class Growth(NamedTuple):
    """With a half-life, the weight at place i is multiplied by fraction[i] * 2**doublings[i].

    Moments hold their weights over 2**doublings[i] of a place i nearby, so that they stay in range.
    """

    doublings: Ints
    fraction: Floats

    def at(self, places: Ints, origins: Ints) -> Floats:
        return self.fraction[places] * _power_of_2(self.doublings[places] - self.doublings[origins])


def doubled(moments: Floats, doublings: Array, shape: Shape) -> Floats:
    """The moments with their weights times 2**doublings, which is exact."""
    means = slice(2 * shape.parts, 2 * (1 + shape.features + shape.targets) * shape.parts)
    with np.errstate(over="ignore"):
        scaled = moments * _power_of_2(doublings)[:, None]
    scaled[:, : shape.parts], scaled[:, means] = moments[:, : shape.parts], moments[:, means]
    return scaled


def merge_ranges(
    merge: Callable[[Floats, Floats], Floats], moments: Floats, start: Ints, stop: Ints
) -> Floats:
    """The moments of each range of `moments`, from the nodes of a binary tree over them."""
    total, active = np.zeros((len(start), moments.shape[1])), np.arange(len(start))
    while (going := start < stop).any():
        active, start, stop = active[going], start[going], stop[going]
        for odd, node in ((start % 2 == 1, start), (stop % 2 == 1, stop - 1)):
            total[active[odd]] = merge(total[active[odd]], moments[node[odd]])
        start, stop, moments = (start + 1) // 2, stop // 2, merge(moments[:-1:2], moments[1::2])
    return total


class ManyFits(Protocol):
    """Place i stands for the row order[i], or for row i if `order` is None. X is dense."""

    def sort_codes(self, codes: Ints, count: int) -> tuple[Ints, Ints]:
        """The rows in stable order of code, and the count + 1 places where the codes start.

        Rows with a negative code are left out.
        """

    def run_moments(
        self,
        rows: "Rows",
        order: Ints | None,
        start: Ints,
        stop: Ints,
        shape: Shape,
        growth: Growth | None = None,
    ) -> Floats:
        """The moments of each short run of places, in the weights of its first."""

    def merge_moments(self, a: Floats, b: Floats, shape: Shape) -> Floats:
        """The moments of the rows of a[i] and b[i]."""

    def solve_moments(self, moments: Floats, rule: SolveRule, shape: Shape) -> Floats:
        """A row of `result_columns` for each row of `moments`. Float64 finds no least norm."""

    def solve_windows(
        self,
        rows: "Rows",
        order: Ints | None,
        tiles: Tiles,
        middles: Floats | None,
        rule: SolveRule,
        shape: Shape,
        out: Floats,
        growth: Growth | None = None,
    ) -> Floats:
        """Write each window's result to the row of `out` that it ends at.

        `middles` are in the weights of each tile's first place. Returns each tile's greatest error,
        and the least rank of its windows that have enough rows.
        """

    def time_windows(self, times: Ints, edges: Ints, span: int, longest: int) -> tuple[Ints, Ints]:
        """Where each window of `span` ticks starts, and where tiles start.

        The times rise within each group, and groups start at `edges`. A tile has at most `longest`
        places. Its windows all hold its first place, and start at most `longest` apart.
        """

    def predict_many(self, x: Table, codes: Ints, lines: Lines, k: int) -> Floats:
        """(n, k): row i by line codes[i], or NaN if that is negative."""

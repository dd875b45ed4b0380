"""The moments of many runs and windows of rows. The last axis of a Real counts the fits."""

import functools
import itertools

import numpy as np

from gramfit._doubled import affine, exact_sum
from gramfit._tables import dense, spans
from gramfit._types import Floats, Ints, Table
from gramfit.backends.many import Growth, Lines, Shape, SolveRule, Tiles, merge_ranges
from gramfit.backends.protocol import Rows
from gramfit.backends.reference.many.reals import Real
from gramfit.backends.reference.many.solve import TRACE, Solver, entries_of

_NUMBERS_AT_ONCE = 1 << 19


def _opened(moments: Floats, shape: Shape) -> Real:
    return Real(
        moments.reshape(len(moments), shape.state_size // shape.parts, shape.parts).T.copy()
    )


def _merge(first: Floats, second: Floats, shape: Shape) -> Floats:
    """The mean moves from that of the heavier side, so nothing cancels."""
    p, (i, j) = shape.features + shape.targets, entries_of(shape)
    mean, rest, cross = slice(2, 2 + p), slice(2 + p, 2 + 2 * p), slice(2 + 2 * p, None)
    one, other = _opened(first, shape), _opened(second, shape)
    swap = other[1].high > one[1].high
    a, b = other.where(swap, one), one.where(swap, other)
    out = a + b
    share = b[1] * out[1].reciprocal(out[1].high != 0)
    gap = ((b[mean] - a[mean]) + (b[rest] - a[rest])).where(b[1].high != 0)
    moved = a[rest] + gap * share
    rounded, remainder = map(a.like, exact_sum(a[mean].high, moved.high))
    out[mean], out[rest] = rounded, remainder + (moved - a.like(moved.high))
    trace = a.like(TRACE * ((i == j)[:, None] & (gap.high[i] != 0)))
    out[cross] += (gap * (a[1] * share))[i] * gap[j] + trace
    return out.parts.T.reshape(first.shape)


def _shrunk(moments: Floats, divisors: Floats, shape: Shape) -> Floats:
    p, (i, j), numbers = shape.features + shape.targets, entries_of(shape), _opened(moments, shape)
    cross, factor = slice(2 + 2 * p, None), numbers.like(1 / divisors)
    trace = numbers.like(TRACE * ((i == j)[:, None] & (numbers.high[cross] != 0)))
    numbers[1], numbers[cross] = numbers[1] * factor, numbers[cross] * factor + trace
    return numbers.parts.T.reshape(moments.shape)


def _places(start: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """The places of runs, end to end, and where each run starts among them."""
    first = np.cumsum(stop - start) - (stop - start)
    return np.repeat(start - first, stop - start) + np.arange((stop - start).sum()), first


def _row_moments(
    rows: Rows, order: Ints | None, places: Ints, shape: Shape, growth: Growth | None, origins: Ints
) -> Floats:
    index = places if order is None else order[places]
    values = np.hstack([dense(rows.x, index), dense(rows.y, index)])
    weights = np.ones(len(index)) if rows.weights is None else rows.weights[index]
    if growth:
        weights = weights * growth.at(places, origins)
    moments = np.zeros((len(index), shape.state_size))
    leading = moments[:, :: shape.parts]
    leading[:, 0], leading[:, 1] = weights != 0, weights
    leading[:, 2 : 2 + values.shape[1]] = np.where(leading[:, :1], values, 0)
    return moments


def _batches(start: Ints, stop: Ints, shape: Shape) -> list[slice]:
    longest = int((stop - start).max(initial=1))
    return list(spans(len(start), _NUMBERS_AT_ONCE // (longest * shape.state_size)))


class ReferenceManyFits:
    def sort_codes(self, codes: Ints, count: int) -> tuple[Ints, Ints]:
        order = np.argsort(codes, kind="stable")
        starts = np.searchsorted(codes[order], np.arange(count + 1))
        return order[starts[0] :], starts - starts[0]

    def merge_moments(self, a: Floats, b: Floats, shape: Shape) -> Floats:
        out = np.empty(a.shape)
        with np.errstate(all="ignore"):
            for part in spans(len(a), _NUMBERS_AT_ONCE // 8 // shape.state_size):
                out[part] = _merge(a[part], b[part], shape)
        return out

    def run_moments(
        self,
        rows: Rows,
        order: Ints | None,
        start: Ints,
        stop: Ints,
        shape: Shape,
        growth: Growth | None = None,
    ) -> Floats:
        merge = functools.partial(self.merge_moments, shape=shape)
        out = np.empty((len(start), shape.state_size))
        for part in _batches(start, stop, shape):
            places, first = _places(start[part], stop[part])
            origins = np.repeat(start[part], (stop - start)[part])
            moments = _row_moments(rows, order, places, shape, growth, origins)
            out[part] = merge_ranges(merge, moments, first, first + (stop - start)[part])
        return out

    def solve_moments(self, moments: Floats, rule: SolveRule, shape: Shape) -> Floats:
        parts = list(spans(len(moments), _NUMBERS_AT_ONCE // shape.state_size)) or [slice(0)]
        with np.errstate(all="ignore"):
            return np.vstack(
                [Solver(_opened(moments[s], shape), rule, shape).solve() for s in parts]
            )

    def solve_windows(
        self,
        rows: Rows,
        order: Ints | None,
        tiles: Tiles,
        middles: Floats | None,
        rule: SolveRule,
        shape: Shape,
        out: Floats,
        growth: Growth | None = None,
    ) -> Floats:
        merge = functools.partial(self.merge_moments, shape=shape)
        worst = np.empty((len(tiles.start), 2))
        for part in _batches(tiles.start, tiles.stop, shape):
            start, stop, back_start, back_stop = (each[part] for each in tiles[:4])
            (ends, first), (back, behind) = _places(start, stop), _places(back_start, back_stop)
            tile = np.repeat(np.arange(len(start)), stop - start)
            prefixes = first[tile], np.arange(len(ends)) + 1
            oldest = ends - tiles.window + 1 if tiles.first is None else tiles.first[ends]
            gone = np.maximum(oldest - back_start[tile], 0)
            suffixes = behind[tile] + gone, (behind + back_stop - back_start)[tile]
            inside = _row_moments(rows, order, ends, shape, growth, start[tile])
            origins = np.repeat(start, back_stop - back_start)
            earlier = _row_moments(rows, order, back, shape, growth, origins)
            moments = merge(
                merge_ranges(merge, inside, *prefixes), merge_ranges(merge, earlier, *suffixes)
            )
            if middles is not None:
                moments = merge(moments, middles[part][tile])
            if growth:
                with np.errstate(all="ignore"):
                    moments = _shrunk(moments, growth.at(ends, start[tile]), shape)
            results = self.solve_moments(moments, rule, shape)
            out[ends if order is None else order[ends]] = results
            count, rank, error = results[:, :3].T
            rank = np.where(count >= rule.least_rows, rank, shape.features)
            worst[part, 0] = np.maximum.reduceat(error, first)
            worst[part, 1] = np.minimum.reduceat(rank, first)
        return worst

    def time_windows(self, times: Ints, edges: Ints, span: int, longest: int) -> tuple[Ints, Ints]:
        first = np.empty(len(times), np.int64)
        for start, stop in itertools.pairwise(edges.tolist()):
            ages = (times[start:stop] - times[start : start + 1]).view(np.uint64)
            oldest = ages - np.minimum(ages, np.uint64(span - 1))
            first[start:stop] = start + np.searchsorted(ages, oldest)
        places = np.arange(len(times))
        past = np.searchsorted(first, np.minimum(places, first + longest), side="right")
        following, tiles = np.minimum(past, places + longest).tolist(), [0]
        while tiles[-1] < len(times):
            tiles.append(following[tiles[-1]])
        return first, np.array(tiles[:-1], np.int64)

    def predict_many(self, x: Table, codes: Ints, lines: Lines, k: int) -> Floats:
        (models, intercept, centres, remainders), out = lines, np.full((len(codes), k), np.nan)
        coded = np.flatnonzero(codes >= 0)
        for part in spans(len(coded), _NUMBERS_AT_ONCE // (models.shape[1] + 1)):
            index = coded[part]
            of_rows = models[codes[index]].reshape(len(index), k, -1)
            with np.errstate(all="ignore"):
                values = dense(x, index) - (0 if centres is None else centres[codes[index]])
                constants = of_rows[:, :, 0] if intercept else np.zeros(1)
                hi, lo = affine(constants, of_rows[:, :, int(intercept) :], values[:, None])
                out[index] = hi + (lo if remainders is None else lo + remainders[codes[index]])
        return out

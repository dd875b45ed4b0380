"""The error of ridge fits that each leave out one row: e = r / (1 - leverage).

The residuals r of k targets at m penalties would take 2 n d k m operations. But the fits are
linear in the shrink factors, which are smooth in the penalty and so span few dimensions. Only the
q penalties that a pivoted QR picks are multiplied by X, and the others are combinations of them.
"""

import functools
from typing import NamedTuple

import numpy as np

from gramfit._tables import dense, rows_of, spans
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring
from gramfit.solve.exact.refine import RSS_GOAL
from gramfit.solve.path.dual import LeftOut
from gramfit.solve.path.kernel import times
from gramfit.solve.path.ridge import RidgeProblem, Segment
from gramfit.solve.solution import warn_of_error
from gramfit.sources.source import Block

# A tile of residuals stays in cache, and has enough rows for the products to share among threads.
_TILE_NUMBERS = 1 << 19
_LEAST_TILE_ROWS, _MOST_TILE_ROWS = 1024, 8192
# The relative error of a score that needs no warning.
_GOAL = 10 * RSS_GOAL
# The share of the residuals by which combining may move them.
_COMBINED_WITHIN = _GOAL / 100


class _Skeleton(NamedTuple):
    coef: Floats  # (q, k, d)
    mix: Floats | None  # (m, q): gives the fits at all penalties; None if q is m
    error: float  # of the predictions, as a share of the target's norm


def _skeleton(centring: Centring, segment: Segment) -> _Skeleton:
    backend, m, total = current_backend(), len(segment.shrink), centring.squares[centring.targets]
    unexplained = 1 - (segment.explained / np.where(total > 0, total, 1)).max()
    reduced, order = backend.pivoted_qr(segment.shrink, m)
    pivots = np.abs(reduced.diagonal())
    q = int(np.count_nonzero(pivots > _COMBINED_WITHIN * np.sqrt(max(unexplained, 0))))
    if q in (0, m):
        return _Skeleton(segment.coef, None, 0.0)
    mix = np.empty((m, q))
    mix[order] = backend.solve_lower(reduced[:q, :q], reduced[:, :q], transposed=True)
    error = np.abs(times(mix, segment.shrink[order[:q]]) - segment.shrink).max()
    return _Skeleton(segment.coef[order[:q]], mix, float(error))


def _residuals(skeleton: _Skeleton, fitted: Floats, y: Floats) -> Floats:
    """(m, targets, rows), from the skeleton's predictions, which it may overwrite."""
    flat, target = fitted.reshape(len(skeleton.coef), y.size), y.ravel()
    if skeleton.mix is None:
        flat -= target
    else:
        (m, q), mix = skeleton.mix.shape, np.c_[skeleton.mix, -np.ones(len(skeleton.mix))]
        flat = current_backend().project((*flat, target), np.zeros(q + 1), mix, np.zeros(m))
    return flat.reshape(len(flat), *y.shape)


def _block_errors(
    centring: Centring, segment: Segment, skeleton: _Skeleton, kept: Floats | None, block: Block
) -> tuple[Floats, float]:
    """The (m, k) sums of w e e, and the least 1 - leverage. Each e goes to `kept`."""
    backend, (m, k, d) = current_backend(), segment.coef.shape
    origin, offset = centring.origin, centring.offset
    height = max(min(_TILE_NUMBERS // (m * k + d), _MOST_TILE_ROWS), _LEAST_TILE_ROWS)
    groups = list(spans(k, _TILE_NUMBERS // (m * height)))
    models = [segment.basis, *(skeleton.coef[:, group].reshape(-1, d) for group in groups)]
    biases = [-np.einsum("ij,j", part, offset[:d]) for part in models]
    total, least = np.zeros((m, k)), 1.0
    for span in spans(len(block), height):
        rows = span if block.weights is None else span.start + np.flatnonzero(block.weights[span])
        weights = 1.0 if block.weights is None else block.weights[rows]
        x, y = rows_of(block.x, rows), dense(block.y, rows) - origin[d:]
        y -= offset[d:]
        images = (
            backend.project(x, origin[:d], *pair) for pair in zip(models, biases, strict=True)
        )
        squares, of_mean = next(images) ** 2, np.full(m, centring.intercept / centring.weight)
        leverage = backend.project(squares.T, np.zeros(len(squares)), segment.shrink, of_mean)
        complement = 1 - weights * leverage
        least = min(least, complement.min(initial=1))
        with np.errstate(all="ignore"):
            scales, zeros = np.sqrt(weights) / complement, np.zeros(len(y))
            for group, fitted in zip(groups, images, strict=True):
                residuals = _residuals(skeleton, fitted, y[:, group].T)
                for at_alpha, scale, sums in zip(residuals, scales, total, strict=True):
                    sums[group] += backend.squared_norms(at_alpha, zeros, scale)
                if kept is not None:
                    places = np.ix_(segment.which, np.r_[group], block.first_row + np.r_[rows])
                    kept[places] = residuals / complement[:, None]
    return total, least


def _left_out_tall(problem: RidgeProblem, alphas: Floats, *, keep: bool, weak: bool) -> LeftOut:
    source, centring, worst = problem.sample.source, problem.centring, 0.0
    norms = np.sqrt(centring.squares[centring.targets])
    sse = np.empty((len(alphas), len(norms)))
    kept = np.full((*sse.shape, source.n_rows or 0), np.nan) if keep else None
    for segment in problem.segments(alphas, null=problem.rounded_null if weak else None):
        skeleton = _Skeleton(segment.coef, None, 0.0) if keep else _skeleton(centring, segment)
        total, least = source.run(
            functools.partial(_block_errors, centring, segment, skeleton, kept),
            lambda a, b: (a[0] + b[0], min(a[1], b[1])),
        )
        sse[segment.which] = total
        with np.errstate(all="ignore"):
            error = segment.energy_error + skeleton.error * norms / least
            moved = np.where(error > 0, error / np.sqrt(total), 0).max()
        worst = max(worst, segment.contraction / least + moved if least > 0 else np.inf)
    return LeftOut(np.where(np.isnan(sse), np.inf, sse), kept, worst)


def _left_out(problem: RidgeProblem, alphas: Floats, *, keep: bool, weak: bool) -> LeftOut:
    """By the form with the best bound. `weak` penalties would fit the rounding of the columns."""
    sample, d = problem.sample, len(problem.centring.spread)
    tall = functools.partial(_left_out_tall, alphas=alphas, keep=keep, weak=weak)
    if sample.moments.n_rows <= d + problem.options.intercept or not sample.has_gram:
        rounding = sample.moments.feature_rounding() if weak else None
        first = problem.dual.left_out(alphas, keep=keep, rounding=rounding)
        # The n by n form loses columns in small units.
        second = problem if sample.has_gram else None
    else:
        first = tall(problem)
        second = None if problem.svd else RidgeProblem(sample, problem.options, svd=True)
    if second is None or first.bound <= _GOAL:
        return first
    return min(tall(second), first, key=lambda one: one.bound)


def leave_one_out(problem: RidgeProblem, alphas: Floats, *, keep: bool) -> LeftOut:
    """Moments cannot give these, so it is a pass. With `keep`, each row's errors are returned."""
    if problem.sample.moments.n_rows < 2:
        raise ValueError("Leaving one row out needs more than 1 sample whose weight is above zero.")
    weak = problem.fit_rounding(alphas)
    best = _left_out(problem, alphas, keep=keep, weak=bool(weak.any()))
    if not best.bound <= _GOAL:
        reason = "the fit is nearly singular or exact. Try larger alphas, or k folds."
        warn_of_error(best.bound, reason, "the leave-one-out scores")
    return best

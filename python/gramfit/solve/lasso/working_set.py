"""A path with no d by d matrix. Each round solves a few penalties on the Gram matrix of the columns
that are likely to matter, and one gradient pass shows which of those fits need no other column."""

import math
from collections.abc import Callable

import numpy as np

from gramfit._limits import check_memory
from gramfit._types import Flags, Floats
from gramfit.moments.equations import Centring, rounding_noise, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.lasso.gram import Points, Rereading, gram_path
from gramfit.solve.lasso.passes import descents, equations_of, narrowed, narrowed_centring
from gramfit.solve.lasso.penalty import Penalty
from gramfit.solve.lasso.proximal import iteration_plan, proximal_fit
from gramfit.solve.solution import GOAL
from gramfit.sources.source import Source

# Besides the columns in use, a working set holds this many, and this share of their number.
_LEAST_SPARE, _SPARE_SHARE = 256, 0.5
# Or fewer, so that their Gram matrix has at most this many entries for each column of X.
_SPARE_ENTRIES = 8
# A round takes this many penalties at most, and none below this share of the first.
_MOST_PENALTIES, _LEAST_SHARE = 24, 0.3
# A path that starts low is led down from the top by that share a round, in at most this many.
_MOST_LEAD = 8
# After this many rounds on one penalty no column leaves the set, so that the search must end.
_MOST_PRUNED = 30
_WAY_OUT = "So many coefficients are not zero. Raise l1, or use fewer columns."


def _most_urgent(kept: Flags, urgency: Floats, spare: int) -> Flags:
    """The kept columns, and so many others."""
    chosen, ranks = kept.copy(), np.where(kept, np.inf, -urgency)
    chosen[np.argpartition(ranks, min(spare, len(kept) - 1))[:spare]] = True
    return chosen


def working_path(
    source: Source,
    moments: SampleMoments,
    centring: Centring,
    penalty: Penalty,
    l1s: Floats,
    target: int,
    descent: Floats,
    rereading: Rereading,
    advance: Callable[[int], object],
    alphas: Floats | None,
) -> tuple[Points, Floats]:
    """For one target, whose X' W r is `descent` at rest. Also gives that of the last fit."""
    m, d, targets = len(l1s), len(descent), np.array([target])
    path = Points(np.zeros((m, d)), np.zeros(m), np.zeros(m), np.zeros(m), np.zeros(m, np.int64))
    start, scale, done, rounds = penalty.rest, np.where(penalty.scale, penalty.scale, 1), 0, 0
    y_norm = np.sqrt(centring.squares[d + target])

    def violations(descents: Floats, l1s: Floats) -> Floats:
        excess = penalty.slope(descents)
        excess -= np.outer(l1s, penalty.factors)
        excess /= scale
        return excess

    # From cold, far more columns come and go than when each fit starts from a rough one above it.
    top = (penalty.slope(descent) / penalty.factors).max()
    above = top * _LEAST_SHARE ** np.arange(2, 2 + _MOST_LEAD)
    lead = above[2 * l1s[0] < above].tolist() if l1s[0] else []
    kept, urgency = start != 0, violations(descent[None], l1s[:1])[0]
    least = min(_LEAST_SPARE, math.isqrt(_SPARE_ENTRIES * d))
    # A ridge penalty lets more columns in than there are rows, and makes iteration quick. But
    # iteration cannot reach the last digit, which `refine=True` asks for.
    has_ridge = penalty.ridge.any() if alphas is None else alphas.all()
    may_iterate, steps_wasted = has_ridge and rereading.goal >= GOAL, 0
    while done < m:
        count = int(np.count_nonzero(kept))
        size = min(count + least + int(_SPARE_SHARE * count), d)
        sharing = min(m - done, _MOST_PENALTIES) if alphas is None else 1  # fits to a factor
        wider, steps = iteration_plan(source, size, warm=m > 1) if may_iterate else (d, 0)
        steps //= sharing
        iterates = steps > 2 * steps_wasted
        chosen = _most_urgent(kept, urgency, (wider if iterates else size) - count)
        columns = np.flatnonzero(chosen)
        if iterates:
            net = penalty
            if alphas is not None:
                net = penalty.with_alpha(alphas[done], centring.squares[:d])
            points = proximal_fit(source, centring, net, l1s[done], columns, target, start, steps)
            if points is None:
                steps_wasted = steps
                continue
            batch, lead, noise = l1s[[done]], [], rounding_noise(source.n_rows or 0, size)
        else:
            check_memory(size, _WAY_OUT)
            part = narrowed(source, columns, targets)
            sums = equations_of(part, narrowed_centring(centring, columns, targets), moments)
            batch = np.array(lead[:1]) if lead else l1s[done : done + _MOST_PENALTIES]
            batch, begin = batch[batch >= _LEAST_SHARE * batch[0]], start[None, columns]
            ridges = None if alphas is None else alphas[done : done + len(batch)]
            wanted = rereading._replace(goal=np.inf) if lead else rereading
            points = gram_path(sums, part, penalty.take(columns), batch, begin, wanted, ridges)
            noise = sums.noise

        rows = slice(done, done + len(batch))
        coef = path.coef[rows]
        coef[:], coef[:, columns] = 0, points.coef
        path.rss[rows], path.error[rows], path.rss_error[rows] = points[1:4]
        path.steps[rows] += points.steps
        found = descents(source, centring, coef, targets.repeat(len(batch)))
        slopes = violations(found, batch)
        rounding = noise * (row_norms(coef * penalty.scale) + y_norm)
        wrong = np.flatnonzero(((slopes > rounding[:, None]) & ~chosen).any(axis=1))
        right = int(wrong[0]) if len(wrong) else len(batch)
        if lead:
            right, lead = 0, lead[1:]

        # The fits that were wrong are still the best guide to the columns that come next.
        first = min(right, len(batch) - 1)
        done, rounds, start = done + right, 0 if right else rounds + 1, coef[first].copy()
        kept = chosen if rounds > _MOST_PRUNED else coef[first:].any(axis=0)
        urgency = slopes[first:].max(axis=0)
        advance(right)
    return path, found[-1]

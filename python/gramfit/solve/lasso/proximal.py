"""An elastic net by accelerated proximal gradients, for active sets too large to factor.

The ridge penalty makes the objective strongly convex, so one subgradient bounds the error, with no
matrix. See "Lasso and bounds" in docs/derivations.md.
"""

import math
import operator
from collections.abc import Iterator

import numpy as np

from gramfit._tables import row_size
from gramfit._types import Floats, Ints
from gramfit.moments.equations import EPS, Centring, row_norms
from gramfit.solve.conjugate import row_dots
from gramfit.solve.exact.krylov import MOST_STEPS, ScaledHessian
from gramfit.solve.exact.refine import (
    DOUBLED_ROUNDING,
    RSS_GOAL,
    RSS_ROUNDING,
    Estimate,
    models_of,
    residual_pass,
)
from gramfit.solve.lasso.gram import Points
from gramfit.solve.lasso.passes import narrowed, narrowed_centring
from gramfit.solve.lasso.penalty import Penalty
from gramfit.solve.solution import GOAL
from gramfit.sources.source import Block, Source

# Rough nanoseconds on one core: for a step, and for the Gram matrix and factors of a working set.
_STEP, _STEP_ENTRY, _STEP_COLUMN = 80_000, 1, 15
_CELL, _CUBE = 60, 0.02
# Along a path few columns come or go, so a round costs this share of one from a cold start.
_WARM_SHARE = 0.3
# Even well-conditioned columns take about this many.
_LEAST_STEPS = 150
# A step that meets more curvature than was assumed is taken again, assuming this much more.
_CURVATURE_MARGIN = 1.2
# A step costs little more for a column, so its set is this many times the active-set method's.
_WIDER = 6
# The most numbers that are copied: 32 MB.
_MOST_HELD = 1 << 22


class _Held(Source):
    """A copy of some columns, which would otherwise be picked anew for each step."""

    def __init__(self, source: Source) -> None:
        self.schema = source.schema
        self._blocks: list[Block] = source.run(lambda block: [block], operator.add)

    def parts(self) -> Iterator[Block]:
        return iter(self._blocks)


def iteration_plan(source: Source, size: int, *, warm: bool) -> tuple[int, int]:
    """In place of one round on a working set of this size: the columns to iterate on, and the
    steps that cost as much, or 0 if they are too few."""
    direct = size**2 * (_CELL + size * _CUBE) * (_WARM_SHARE if warm else 1)
    d = source.schema.n_features
    if direct < _LEAST_STEPS * _STEP or (block := source.whole()) is None:
        return d, 0
    columns, stored = min(_WIDER * size, d), row_size(block.x)
    if len(block) * min(columns, stored) > _MOST_HELD:
        columns = d
    entries = len(block) * min(columns, stored)
    steps = int(direct / (_STEP + entries * _STEP_ENTRY + columns * _STEP_COLUMN))
    return columns, min(steps, MOST_STEPS) if steps >= _LEAST_STEPS else 0


def _least_subgradient(penalty: Penalty, l1: float, coef: Floats, descent: Floats) -> Floats:
    """The size of each of its entries, where `descent` is X' W r."""
    descent, threshold = descent - penalty.ridge * coef, l1 * penalty.factors
    up = (descent - np.where(coef >= 0, threshold, -threshold)) * (coef < penalty.high)
    down = (np.where(coef > 0, threshold, -threshold) - descent) * (coef > penalty.low)
    return np.asarray(np.maximum(np.maximum(up, down), 0))


def proximal_fit(
    source: Source,
    centring: Centring,
    penalty: Penalty,
    l1: float,
    columns: Ints,
    target: int,
    start: Floats,
    most_steps: int,
) -> Points | None:
    """FISTA on `columns`, scaled by the diagonal. None if so many steps do not reach the goal."""
    if len(columns) < len(start):
        chosen = columns, np.array([target])
        source, centring = _Held(narrowed(source, *chosen)), narrowed_centring(centring, *chosen)
        penalty, start, target = penalty.take(columns), start[columns], 0
    live, targets = penalty.scale > 0, centring.targets[[target]]
    per_root = live / np.sqrt(np.where(live, penalty.ridge, 1))
    gain = float((centring.spread * per_root).max())
    gram = ScaledHessian(source, centring, live.astype(np.float64))
    per_diagonal = penalty.per_scale**2

    def measure(coef: Floats) -> tuple[Estimate, Floats]:
        models = models_of(centring, coef, targets)
        descent, _, rss = residual_pass(source, centring, models, targets)
        rss, subgradient = np.maximum(rss, 0), _least_subgradient(penalty, l1, coef, descent)
        subgradient += 4 * EPS * (np.abs(descent) + penalty.ridge * np.abs(coef))
        subgradient += DOUBLED_ROUNDING * penalty.scale * math.sqrt(centring.squares[targets[0]])
        error = row_norms(subgradient * per_root)  # in the norm of the Hessian
        rss_error = error * (2 * np.sqrt(rss) + error) + RSS_ROUNDING * rss
        return Estimate.of(centring, targets, models, rss, gain * error, rss_error), descent

    coef = point = start[None]
    first = measure(coef)[1]
    # Minus the gradient of the smooth part, at `coef` and at the extrapolated `point`.
    slope = ahead = first - penalty.ridge * coef
    curvature, since_restart, aim = 1.0, 0, GOAL / 2
    for steps in range(1, most_steps + 1):
        rate = per_diagonal / curvature
        moved, threshold = point + rate * ahead, rate * (l1 * penalty.factors)
        moved -= np.minimum(np.maximum(moved, -threshold), threshold)
        moved = np.minimum(np.maximum(moved, penalty.low), penalty.high)
        new_slope = first - gram.times(moved - start)[0] - penalty.ridge * moved
        step, change = moved - point, ahead - new_slope
        pull = step * penalty.scale**2
        if not (length := row_dots(step, pull)[0]):
            aim = math.inf
        elif (met := row_dots(step, change)[0] / length) > curvature:
            curvature = _CURVATURE_MARGIN * met
            continue
        # The step's optimality condition gives a subgradient at `moved`.
        error = gain * row_norms((change - curvature * pull) * per_root)
        if centring.relative(error, moved, targets)[0] <= aim:
            estimate = measure(moved)[0]
            if estimate.error[0] <= GOAL and estimate.rss_error[0] <= RSS_GOAL:
                return Points(estimate.coef, *estimate[1:], np.array([steps]))
            return None
        travelled = moved - coef
        since_restart = 0 if row_dots(pull, travelled)[0] < 0 else since_restart + 1
        momentum = since_restart / (since_restart + 3)
        point, ahead = moved + momentum * travelled, new_slope + momentum * (new_slope - slope)
        coef, slope = moved, new_slope
    return None

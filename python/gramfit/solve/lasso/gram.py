"""A path from the Gram matrix, refined against the rows where its error bound asks for that.

The bounds are derived under "Lasso and bounds" in docs/derivations.md.
"""

import functools
from typing import NamedTuple

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._types import Floats, Ints
from gramfit.backends.protocol import LassoPoints, LassoProgram
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Equations, row_norms
from gramfit.solve.exact.refine import (
    DOUBLED_ROUNDING,
    MOST_STEPS,
    RSS_GOAL,
    RSS_ROUNDING,
    Estimate,
    Step,
    block_residual_sums,
    iterate,
    models_of,
)
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.lasso.penalty import Penalty
from gramfit.sources.source import Source

# A coefficient that is within its error of zero or a bound is put there, up to this error.
_MOST_SNAPPED = 1e-12
# A column whose slope is this share of its penalty, or more, is held back by the whole of it.
_NEARLY = 0.999


class Points(NamedTuple):
    """A row or an entry for each of k targets and, within it, each of m penalties."""

    coef: Floats
    rss: Floats
    error: Floats  # this and the next are relative bounds, as in the promise
    rss_error: Floats
    steps: Ints


class Rereading(NamedTuple):
    """When to read the rows again."""

    goal: float  # for the error of the coefficients; infinite for never
    whole: bool  # also for RSS, and for columns that the Gram matrix cannot tell apart
    exact_ties: bool = False  # such columns are known to be dependent


def _joined(parts: list[LassoPoints]) -> LassoPoints:
    if len(parts) == 1:
        return parts[0]
    return LassoPoints(*map(np.concatenate, zip(*parts, strict=True)))


class _Solver:
    def __init__(self, equations: Equations, penalty: Penalty, rereading: Rereading) -> None:
        self.equations, self.centring, self.penalty = equations, equations.centring, penalty
        self.rereading, self.d = rereading, len(penalty.factors)
        # At most 1: the share of a column's diagonal entry that is not the ridge penalty.
        self.longest = (np.sqrt(self.centring.squares[: self.d]) * penalty.per_scale).max(initial=0)

    def _program(
        self, fits: slice | int, base: Floats, linear: Doubled, *errors: float
    ) -> LassoProgram:
        """For the change from `base`, where minus the gradient of the smooth part is `linear`.

        `errors` are the program's `linear_error` and `slack`.
        """
        ridge, factors, low, high = self.penalty.of_fits(fits)[:4]
        stops, limits = (low - base, -base, high - base), (self.equations.noise, *errors)
        return LassoProgram(self.equations.gram, ridge, factors, *stops, linear, *limits)

    def _minimise(self, program: LassoProgram, l1s: Floats, start: Floats) -> LassoPoints:
        """With a row of `ridge` for each l1, each needs a factor, but starts from the last fit."""
        solve, probe, ridges = current_backend().lasso, start_vector(self.d), program.ridge
        if ridges.ndim == 1:
            minima = solve(program, l1s, start, probe)
        else:
            parts = []
            for ridge, l1 in zip(ridges, l1s[:, None], strict=True):
                parts.append(solve(program._replace(ridge=ridge), l1, start, probe))
                start = parts[-1].x[0]
            minima = _joined(parts)
        # A ridge penalty leaves no true tie, only one whose curvature rounding hides.
        minima.error[minima.tied & ridges.any(axis=-1)] = np.inf
        return minima

    def _estimate(
        self,
        base: Floats,
        minima: LassoPoints,
        l1s: Floats,
        targets: Ints,
        normal: Floats,
        rss: Floats,
        rss_error: Floats,
    ) -> Estimate:
        """`normal`, which is X' W r, and `rss` are those at `base`."""
        penalty, centring, change = self.penalty, self.centring, minima.x
        coef = np.clip(base + change, penalty.low, penalty.high)
        size = row_norms(coef * penalty.scale)
        near, moved = np.minimum(minima.error, _MOST_SNAPPED * size) + 2 * EPS * size, coef
        for stop in (penalty.low, penalty.high, penalty.rest):
            close = np.abs(coef - stop) <= near[:, None] * penalty.per_scale
            moved = np.where(close, stop, moved)
        error = minima.error + row_norms((moved - coef) * penalty.scale)

        after = normal - (minima.product - penalty.ridge * change)
        rss = np.maximum(rss - np.einsum("ij,ij->i", change, normal + after), 0)
        threshold = np.outer(l1s, penalty.factors)
        threshold[np.abs(after - penalty.ridge * coef) < _NEARLY * threshold] = 0
        free = (moved != penalty.low) & (moved != penalty.high) & (moved != 0)
        slope = row_norms(free * (threshold + penalty.ridge * np.abs(coef)) * penalty.per_scale)
        rss_error = rss_error + self.equations.noise * row_norms(change * penalty.scale) ** 2
        rss_error += minima.error * (2 * slope + minima.error)

        models, shares = models_of(centring, moved, targets), centring.spread * penalty.per_scale
        error *= np.where(shares.any(axis=-1), shares.max(axis=-1, initial=0), 1)
        rss_error *= self.rereading.whole
        estimate = Estimate.of(centring, targets, models, rss, error, rss_error)
        # Near the top of a path the coefficients are a small difference of large terms.
        shrinkage = (threshold * penalty.per_scale * shares).max(axis=1, initial=0)
        return estimate._replace(error=np.fmin(estimate.error, error / shrinkage))

    def first(self, l1s: Floats, targets: Ints, start: Floats) -> tuple[Estimate, LassoPoints]:
        rhs, noise, zero = self.equations.rhs, self.equations.noise, np.zeros(self.d)
        errors = noise * self.longest * np.sqrt(self.centring.squares[self.d :])
        programs = (
            self._program(slice(len(l1s)), zero, doubled.widen(linear), error, error)
            for linear, error in zip(rhs, errors, strict=True)
        )
        minima = _joined([self._minimise(each, l1s, start[i]) for i, each in enumerate(programs)])
        minima.error[minima.doubtful & (not self.rereading.exact_ties)] = np.inf
        in_y, total = targets - self.d, self.centring.squares[targets]
        rounding = noise * total + 2 * errors[in_y] * row_norms(minima.x * self.penalty.scale)
        fit_l1s = np.tile(l1s, len(rhs))
        return self._estimate(zero, minima, fit_l1s, targets, rhs[in_y], total, rounding), minima

    def step(self, source: Source, l1s: Floats, targets: Ints, models: Doubled) -> Step:
        centring, penalty, d, base = self.centring, self.penalty, self.d, models.hi[:, :-1]
        visit = functools.partial(block_residual_sums, centring, models, targets)
        sums = source.run(visit, doubled.add)
        total = sums.hi[:, d] * centring.intercept
        before = np.maximum(sums.hi[:, d + 1] - total * (total / centring.weight), 0)
        off_centre = doubled.widen(-np.outer(total, centring.offset[:d]))
        normal = doubled.add(doubled.take(sums, np.s_[:, :d]), off_centre)
        linear = doubled.add(normal, doubled.exact_product(base, -penalty.ridge))
        residual = np.sqrt(before) * self.longest
        errors = DOUBLED_ROUNDING * (residual + row_norms(base * penalty.scale))
        # Columns that differ only by their rounding count as dependent.
        slack = errors + self.equations.noise * residual
        points = []
        for i, coef in enumerate(base):
            program = self._program(i, coef, doubled.take(linear, i), errors[i], slack[i])
            points.append(self._minimise(program, l1s[[i]], 0 * coef))
        minima = _joined(points)
        size = row_norms(minima.x * penalty.scale)
        # A long step is rounded too, which can make a near dependence pass for a tie.
        minima = minima._replace(error=minima.error + minima.tied * size)
        rounding = RSS_ROUNDING * before + 2 * errors * size
        estimate = self._estimate(base, minima, l1s, targets, normal.hi, before, rounding)
        return Step(estimate, size, functools.partial(doubled.take, estimate.models))


def gram_path(
    equations: Equations,
    source: Source | None,
    penalty: Penalty,
    l1s: Floats,
    start: Floats,
    rereading: Rereading,
    alphas: Floats | None = None,
) -> Points:
    """`start` has a row for each target. `equations` must have no ridge penalty.

    With `alphas`, each l1 takes one as its ridge penalty, in place of that in `penalty`.
    """
    if alphas is not None:
        squares = equations.centring.squares[: start.shape[1]]
        penalty = penalty.with_alpha(np.tile(alphas, len(start)), squares)
    solver = _Solver(equations, penalty, rereading)
    targets = equations.centring.targets.repeat(len(l1s))
    with np.errstate(all="ignore"):  # an error may be infinite
        estimate, minima = solver.first(l1s, targets, start)
    points = Points(estimate.coef, *estimate[1:], minima.steps)
    short = (
        ~(points.error <= rereading.goal)
        | (points.rss_error > RSS_GOAL)
        | (minima.tied & rereading.whole)
    )
    if source and rereading.goal < np.inf and len(again := np.flatnonzero(short)):
        fit_l1s = np.tile(l1s, len(start))

        def step(models: Doubled, active: Ints, _: Floats) -> Step:
            fits = again[active]
            subset = _Solver(equations, penalty.of_fits(fits), rereading)
            return subset.step(source, fit_l1s[fits], targets[fits], models)

        with np.errstate(all="ignore"):
            refined = iterate(
                step, doubled.take(estimate.models, again), rereading.goal, MOST_STEPS
            )
        points.coef[again], points.rss[again] = refined.coef, refined.rss
        points.error[again], points.rss_error[again] = refined.error, refined.rss_error
    return points._replace(error=np.fmin(points.error, 1))

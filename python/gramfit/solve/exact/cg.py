"""The exact fit with no d by d matrix: conjugate gradients, checked against the data.

A small residual says nothing of the error until the weakest curvature is known. So a random
right-hand side, the probe, is solved beside the targets. The size of its solution bounds the
inverse of the Hessian; and if it has no solution, it ends on a direction that names the dependent
columns. A large enough ridge penalty gives that bound with no probe. See "Conjugate gradients"
in docs/derivations.md.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._options import Options
from gramfit._types import Flags, Floats, Ints
from gramfit.moments.equations import EPS, LEAST_NORMAL, Centring, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.krylov import MOST_STEPS, REDUCTION, ScaledHessian
from gramfit.solve.exact.null_space import (
    NULL_ROUNDING,
    hides_columns,
    is_null,
    is_only_rounding,
    least_norm_scale,
    null_part,
)
from gramfit.solve.exact.refine import (
    DOUBLED_ROUNDING,
    RSS_GOAL,
    Estimate,
    Step,
    corrected,
    iterate,
    models_of,
    residual_pass,
)
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.rank import DEPENDENT_BELOW
from gramfit.solve.solution import (
    GOAL,
    PROMISE,
    LinearPredictor,
    Solution,
    warn_of_dependence,
    warn_of_error,
)
from gramfit.sources.source import Source

_MOST_ROUNDS = 6
# The probe has a part of about 1 along each eigenvector. It is solved once none of this size can be
# left, and the margin allows for a weakest direction that it happens to touch lightly.
_PROBE_LEFT = 1e-7
_PROBE_MARGIN = 10
# A ridge penalty bounds the inverse too. Up to this, that costs fewer steps than the probe would.
_MOST_UNPROBED = 1e5
# Past this, rounding may have moved the roots that bound the inverse on the range.
_MOST_RANGE_BOUND = 1e8
# Entries of a flat direction below this share of the largest are rounding.
_NAMED_ABOVE = 1e-7
# Sums of squares within this factor gain nothing from being scaled apart.
_ALIKE = 4


class _Start(NamedTuple):
    hessian: ScaledHessian
    solution: Floats  # for each target, scaled
    inverse_norm: float  # of the scaled Hessian, on its range; infinite if it was not found
    dependent: Flags  # the columns that take part in a dependence
    distance: float = 0.0  # of those from exact dependence, if float32 or float16 rounded them
    flat: Floats | None = None  # the direction without curvature that the probe ended on
    # If that is a null vector, this bounds the inverse on the range. Infinite if the probe or a
    # target stopped short.
    range_bound: float = math.inf


def _solve_with_probe(
    hessian: ScaledHessian, rhs: Floats, probe: Floats, distance: float = 0.0
) -> _Start:
    """Columns at a `distance` from dependence stop the solve there, before it fits that noise."""
    centring, sizes = hessian.centring, row_norms(rhs * hessian.scale) + LEAST_NORMAL
    left = np.minimum(distance * np.sqrt(centring.squares[centring.targets]), sizes) / sizes
    probe_left = max(_PROBE_LEFT / math.sqrt(len(probe)), distance)
    reductions = np.r_[np.maximum(left, REDUCTION), probe_left]
    solved = hessian.solve(np.vstack([rhs * hessian.scale, probe]), reductions)
    image, last, inverse_norm = solved.solution[-1], np.abs(solved.direction[-1]), math.inf
    if solved.converged[-1]:
        size = float(np.linalg.norm(image))
        # The Rayleigh quotient shows a very weak direction however lightly it was touched.
        inverse_norm = size * max(_PROBE_MARGIN, 2 * size / (abs(image @ probe) or 1))
    dependent = solved.flat[-1] & (last > _NAMED_ABOVE * last.max())
    start = _Start(
        hessian, solved.solution[:-1], inverse_norm, dependent, distance, solved.direction[-1]
    )
    if solved.flat[-1] and solved.converged[:-1].all():
        return start._replace(range_bound=_PROBE_MARGIN * float(solved.direction_trace[-1]))
    return start


def _solve_without_probe(hessian: ScaledHessian, inverse_norm: float, goal: float) -> _Start:
    rhs, reduction = hessian.rhs() * hessian.scale, max(goal / (4 * inverse_norm), REDUCTION)
    solved = hessian.solve(rhs, np.full(len(rhs), reduction))
    # Steps too few to solve a probe are too few to refine with.
    if not solved.converged.all():
        left = row_norms(rhs - hessian.times(solved.solution)[0])
        inverse_norm = inverse_norm if (left <= _PROBE_LEFT * row_norms(rhs)).all() else math.inf
    return _Start(hessian, solved.solution, inverse_norm, np.zeros(len(hessian.scale), np.bool_))


def _null_part_of_probe(start: _Start, probe: Floats) -> tuple[Floats, float, bool]:
    """As `null_part`, and whether `start` already holds the solution and bound on the range."""
    hessian, flat = start.hessian, start.flat
    if flat is None or hessian.centring.rounding or not start.dependent.any():
        return *null_part(hessian, probe), False
    # The probe's Krylov space holds one null vector, its own part there, so `flat` is nearly that.
    flat = flat / np.abs(flat).max()
    flat *= (flat @ probe) / (flat @ flat)
    null, distance = null_part(hessian, flat)
    # An eigenvalue below 1 / range_bound would have left most of its part of the probe in `flat`.
    clean = distance <= NULL_ROUNDING and np.linalg.norm(flat - null) <= _PROBE_LEFT
    return null, distance, bool(clean and 0 < start.range_bound <= _MOST_RANGE_BOUND)


def _share_out(start: _Start, rhs: Floats, probe: Floats) -> tuple[_Start, bool]:
    """Solve on the range of a singular Hessian. Also, whether that has least norm."""
    hessian = start.hessian
    null, distance, is_solved = _null_part_of_probe(start, probe)
    if not is_null(hessian, null, distance):
        return start, False
    if is_solved:
        standard = start._replace(inverse_norm=start.range_bound)
    else:
        standard = _solve_with_probe(
            hessian, rhs, probe - null, distance * (distance > DEPENDENT_BELOW)
        )
    if math.isinf(standard.inverse_norm):
        return standard._replace(dependent=start.dependent), False
    dependent, scale = least_norm_scale(hessian, null, distance, standard.inverse_norm)
    # Past this, a direction that the data determines could pass for a null one.
    least = 100 * DEPENDENT_BELOW * math.sqrt(standard.inverse_norm)
    if not dependent.any() or (scale < least * hessian.scale).any():
        return standard._replace(dependent=dependent | start.dependent), False
    hidden = hides_columns(hessian, null, dependent, standard.inverse_norm)
    rounded = is_only_rounding(hessian, null, dependent, distance)
    if np.array_equal(scale, hessian.scale):  # as for repeated columns
        return standard._replace(dependent=dependent), rounded and not hidden
    shared = hessian._replace(scale=scale)
    # What took one solve in the first scale is likely to in this one.
    solved = (
        _solve_with_probe(shared, rhs, probe)
        if is_solved
        else standard._replace(hessian=shared, flat=None)
    )
    null, shared_distance, is_solved = _null_part_of_probe(solved, probe)
    sure = not hidden and is_null(shared, null, shared_distance) and rounded
    if is_solved:
        solved = solved._replace(inverse_norm=solved.range_bound)
    else:
        solved = _solve_with_probe(
            shared, rhs, probe - null, shared_distance * bool(standard.distance)
        )
    return solved._replace(dependent=dependent), sure


def _diagonal(centring: Centring, n_rows: int) -> Floats:
    """What to precondition a ridge fit by, less alpha.

    Where X is singular, the Hessian has one eigenvalue, alpha, many times over, which costs one
    step. Scaling each column by its own norm spreads it out. So columns of like norm share one,
    and so do the small columns of wide data.
    """
    squares = centring.squares[: len(centring.spread)]
    live = squares[squares > 0]
    if len(live) and (len(live) > n_rows or live.max() <= _ALIKE * live.min()):
        return np.asarray(np.maximum(squares, min(_ALIKE * live.mean(), live.max())))
    return squares


def _start(
    source: Source, centring: Centring, n_rows: int, steps: int, goal: float
) -> tuple[_Start, bool]:
    d, targets = len(centring.spread), centring.targets
    live = centring.squares[:d] > 0
    scale = live / np.sqrt(np.where(live, centring.squares[:d] + centring.alpha, 1))
    hessian, longest = ScaledHessian(source, centring, scale, steps), centring.squares[:d].max()
    if centring.alpha > longest / _MOST_UNPROBED:
        hessian = hessian._replace(
            scale=live / np.sqrt(_diagonal(centring, n_rows) + centring.alpha)
        )
        return _solve_without_probe(hessian, 1 + float(longest) / centring.alpha, goal), True
    # In double-double, since rounding would leave a part that a singular Hessian cannot reach.
    zero = models_of(centring, np.zeros((len(targets), d)), targets)
    rhs = residual_pass(source, centring, zero, targets)[0]
    probe = start_vector(d) * math.sqrt(d) * live
    start = _solve_with_probe(hessian, rhs, probe)
    if start.dependent.any() and (rounding := centring.rounding) and not rounding.scanned:
        confirmed = rounding.confirmed(source)
        if (confirmed.roundoff != rounding.roundoff)[start.dependent].any():
            hessian = hessian._replace(centring=replace(centring, rounding=confirmed))
            start = _solve_with_probe(hessian, rhs, probe)
    return _share_out(start, rhs, probe) if start.dependent.any() else (start, True)


def _refine(
    source: Source, centring: Centring, start: _Start, goal: float, rounds: int
) -> Estimate:
    """Measure the error by a residual in double-double, and solve again for what is left."""
    hessian, inverse_norm = start.hessian, start.inverse_norm
    gain = inverse_norm * float((hessian.scale * centring.spread).max())

    def step_from(models: Doubled, active: Ints, _: Floats) -> Step:
        normal, mean, rss = residual_pass(
            source, centring, models, targets := centring.targets[active]
        )
        rss, rhs = np.maximum(rss, 0), normal * hessian.scale
        size, coef = row_norms(rhs), models.hi[:, :-1]
        if math.isinf(inverse_norm):
            return Step(Estimate(models, rss, np.ones(len(rss)), 0 * rss), size, lambda _: models)
        # RSS is flat at the least-squares fit, but has a slope at a ridge fit.
        slope = 2 * row_norms(centring.alpha * coef * hessian.scale)
        rss_error = inverse_norm * size * (size + slope)
        error = gain * (size + DOUBLED_ROUNDING * np.sqrt(rss))
        estimate = Estimate.of(centring, targets, models, rss, error, rss_error)

        def advance(rows: Ints) -> Doubled:
            excess = np.maximum(estimate.error / goal, np.sqrt(estimate.rss_error / RSS_GOAL))[rows]
            step = hessian.solve(rhs[rows], np.maximum(0.1 / excess.clip(1, 1e9) ** 2, REDUCTION))
            current = doubled.take(models, rows)
            return corrected(centring, current, step.solution * hessian.scale, mean[rows])

        return Step(estimate, size, advance)

    models = models_of(centring, start.solution * hessian.scale, centring.targets)
    estimate = iterate(step_from, models, goal, rounds if math.isfinite(gain) else 1)
    if start.dependent.any() and math.isfinite(gain):
        # Rounding accumulates in the null space, where no residual shows it.
        size = row_norms(estimate.coef / np.where(hessian.scale > 0, hessian.scale, 1))
        estimate.error[:] += centring.relative(2 * EPS * gain * size, estimate.coef)
    return estimate


def _solve(
    moments: SampleMoments, source: Source, options: Options, steps: int
) -> tuple[_Start, Estimate, bool]:
    d = source.schema.n_features
    centring = Centring.of(moments, d, intercept=options.intercept, alpha=options.alpha)
    goal = EPS if options.refine is True else GOAL
    start, sure = _start(source, centring, moments.n_rows, steps, goal if options.refine else 0.0)
    rounds = _MOST_ROUNDS if options.refine and not start.distance else 1
    return start, _refine(source, centring, start, goal, rounds), sure


def solve_by_cg(moments: SampleMoments, source: Source, options: Options) -> Solution:
    """`moments` need hold only means and squares."""
    return _report(options, *_solve(moments, source, options, MOST_STEPS))


def try_cg(moments: SampleMoments, source: Source, options: Options, steps: int) -> Solution | None:
    """The same, or None if solves of so many `steps` do not keep the promise."""
    start, estimate, sure = _solve(moments, source, options, min(steps, MOST_STEPS))
    kept = sure and estimate.error.max() <= PROMISE and estimate.rss_error.max() <= 10 * RSS_GOAL
    return _report(options, start, estimate, sure) if kept else None


def _report(options: Options, start: _Start, estimate: Estimate, sure: bool) -> Solution:
    schema, centring = start.hessian.source.schema, start.hessian.centring
    constant = start.hessian.scale == 0
    full_rank = math.isfinite(start.inverse_norm) and not start.dependent.any()
    rank = int(np.count_nonzero(~constant)) if full_rank and not options.alpha else None
    dependent = None if options.alpha else constant | start.dependent
    if dependent is not None and dependent.any():
        warn_of_dependence(schema, dependent, rank)
    error = float(estimate.error.max()) if sure else 1.0
    if not error <= PROMISE and start.distance:
        reason = "conjugate gradients stop at the rounding of dependent float32 or float16 columns."
        warn_of_error(error, f'{reason} Set alpha, or use solver="auto" on fewer columns.')
    elif not error <= PROMISE:
        warn_of_error(
            error,
            "the columns are too nearly dependent for conjugate gradients. Raise alpha, or use "
            'solver="auto" on fewer columns.',
        )
    else:
        estimate.warn_of_rss(
            centring, 'conjugate gradients left it short. Leave refine on, or use solver="auto".'
        )
    predictor = LinearPredictor.of(centring, estimate.models)
    return Solution(predictor, estimate.rss, "cg", rank=rank, dependent=dependent, error=error)

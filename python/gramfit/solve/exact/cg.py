"""The exact fit with no d by d matrix: conjugate gradients, checked against the data.

The error is at most the residual times the norm of the Hessian's inverse. A large enough ridge
penalty bounds that norm, and otherwise a probe does. See "Conjugate gradients" in
docs/derivations.md.
"""

import math
from dataclasses import replace

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.moments.equations import EPS, Centring, rounding_noise, row_norms
from gramfit.moments.measure import measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.conjugate import row_dots
from gramfit.solve.exact.krylov import MOST_STEPS, REDUCTION, ScaledHessian
from gramfit.solve.exact.large_means import check_means
from gramfit.solve.exact.light_rows import LIGHT_ROWS, with_equal_weights
from gramfit.solve.exact.probe import PROBE_LEFT, Start, solve_on_range, solve_with_probe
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
from gramfit.solve.exact.rounded_ridge import fits_rounding
from gramfit.solve.factor.lanczos import start_vector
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
# A ridge penalty bounds the inverse too. Up to this, that costs fewer steps than the probe would.
_MOST_UNPROBED = 1e5
# Sums of squares within this factor gain nothing from being scaled apart.
_ALIKE = 4


def _estimate(
    hessian: ScaledHessian,
    inverse_norm: float,
    targets: Ints,
    models: Doubled,
    rss: Floats,
    size: Floats,
) -> Estimate:
    """`size` bounds the scaled residual of the normal equations."""
    centring, scale = hessian.centring, hessian.scale
    # RSS is flat at the least-squares fit, but has a slope at a ridge fit.
    slope = 2 * row_norms(centring.alpha * models.hi[:, :-1] * scale)
    error = (
        inverse_norm * (scale * centring.spread).max() * (size + DOUBLED_ROUNDING * np.sqrt(rss))
    )
    return Estimate.of(centring, targets, models, rss, error, inverse_norm * size * (size + slope))


def _solve_without_probe(
    hessian: ScaledHessian, inverse_norm: float, n_rows: int, goal: float
) -> Start:
    centring, d = hessian.centring, len(hessian.scale)
    rhs, reduction = hessian.rhs() * hessian.scale, max(goal / (4 * inverse_norm), REDUCTION)
    solved = hessian.solve(rhs, np.full(len(rhs), reduction))
    start = Start(hessian, solved.solution, inverse_norm, np.zeros(d, np.bool_))
    # Steps too few to solve a probe are too few to refine with.
    if not (solved.converged | (solved.left <= PROBE_LEFT)).all():
        return start._replace(inverse_norm=math.inf)
    # The products round as a Gram matrix would, so the bounds of one pass hold.
    coef, total = solved.solution * hessian.scale, centring.squares[d:]
    terms, models = (
        row_norms(solved.solution) + np.sqrt(total),
        models_of(centring, coef, centring.targets),
    )
    size = solved.left * row_norms(rhs) + rounding_noise(n_rows, d) * terms
    rss = total - row_dots(solved.solution, rhs) - centring.alpha * row_dots(coef, coef)
    estimate = _estimate(hessian, inverse_norm, centring.targets, models, rss.clip(0), size)
    fine = estimate.meets_goal() and (size * terms <= RSS_GOAL * rss).all()
    return start._replace(estimate=estimate) if fine and goal == GOAL else start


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


def _are_like_indicators(centring: Centring) -> bool:
    """Of like norm. They tend to add up to the intercept, and dependent columns must share one
    scale in the end, so starting with it saves a solve."""
    d = len(centring.spread)
    mean, squares = (
        values[:d][centring.spread > 0] for values in (centring.origin, centring.squares)
    )
    alike = len(squares) > 0 and squares.max() <= _ALIKE * squares.min()
    return bool(alike and np.allclose(squares / centring.weight, mean * (1 - mean), atol=0))


def _start(
    source: Source, centring: Centring, n_rows: int, steps: int, goal: float
) -> tuple[Start, bool]:
    d, targets = len(centring.spread), centring.targets
    live = centring.squares[:d] > 0
    scale = live / np.sqrt(np.where(live, centring.squares[:d] + centring.alpha, 1))
    hessian, longest = ScaledHessian(source, centring, scale, steps), centring.squares[:d].max()
    if centring.alpha > longest / _MOST_UNPROBED:
        hessian = hessian._replace(
            scale=live / np.sqrt(_diagonal(centring, n_rows) + centring.alpha)
        )
        return _solve_without_probe(
            hessian, 1 + float(longest) / centring.alpha, n_rows, goal
        ), True
    if _are_like_indicators(centring):
        hessian = hessian._replace(scale=live * scale[live].min())
    # In double-double, since rounding would leave a part that a singular Hessian cannot reach.
    zero = models_of(centring, np.zeros((len(targets), d)), targets)
    rhs = residual_pass(source, centring, zero, targets)[0]
    probe = start_vector(d) * math.sqrt(d) * live
    start = solve_with_probe(hessian, rhs, probe)
    if start.dependent.any() and (rounding := centring.rounding) and not rounding.scanned:
        confirmed = rounding.confirmed(source)
        if (confirmed.roundoff != rounding.roundoff)[start.dependent].any():
            hessian = hessian._replace(centring=replace(centring, rounding=confirmed))
            start = solve_with_probe(hessian, rhs, probe)
    # A trial that has not solved for the targets would run out of steps on the null space too.
    hopeless = steps < MOST_STEPS and math.isinf(start.range_bound)
    if hopeless or not start.dependent.any():
        return start, not start.dependent.any()
    return solve_on_range(start, rhs, probe)


def _refine(source: Source, centring: Centring, start: Start, goal: float, rounds: int) -> Estimate:
    """Measure the error by a residual in double-double, and solve again for what is left."""
    hessian, inverse_norm = start.hessian, start.inverse_norm
    gain = inverse_norm * float((hessian.scale * centring.spread).max())

    def step_from(models: Doubled, active: Ints, _: Floats) -> Step:
        normal, mean, rss = residual_pass(
            source, centring, models, targets := centring.targets[active]
        )
        rss, rhs = np.maximum(rss, 0), normal * hessian.scale
        size = row_norms(rhs)
        if math.isinf(inverse_norm):
            return Step(Estimate(models, rss, np.ones(len(rss)), 0 * rss), size, lambda _: models)
        estimate = _estimate(hessian, inverse_norm, targets, models, rss, size)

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
) -> tuple[Start, Estimate, bool]:
    d = source.schema.n_features
    centring = Centring.of(moments, d, intercept=options.intercept, alpha=options.alpha)
    goal = EPS if options.refine is True else GOAL
    start, sure = _start(source, centring, moments.n_rows, steps, goal if options.refine else 0.0)
    if (
        start.dependent.any()
        and not options.alpha
        and (rows := with_equal_weights(moments, source))
    ):
        even = Centring.of(
            rows.run(measure_columns, merge), d, intercept=options.intercept, alpha=0
        )
        other = _start(rows, even, moments.n_rows, steps, goal)[0]
        if math.isfinite(other.inverse_norm) and (start.dependent & ~other.dependent).any():
            raise np.linalg.LinAlgError(LIGHT_ROWS)
    rounds = _MOST_ROUNDS if options.refine and not start.distance else 1
    return start, start.estimate or _refine(source, centring, start, goal, rounds), sure


def solve_by_cg(moments: SampleMoments, source: Source, options: Options) -> Solution:
    """`moments` need hold only means and squares."""
    start, estimate, sure = _solve(moments, source, options, MOST_STEPS)
    if fits_rounding(moments, start.hessian, estimate.coef, start.inverse_norm):
        raise np.linalg.LinAlgError(
            "Some columns are dependent but for their rounding to float32 or float16, and alpha "
            "is too small to keep conjugate gradients from fitting that rounding. Raise alpha, "
            'remove the redundant columns, or use solver="auto" on fewer columns.'
        )
    return _report(options, start, estimate, sure)


def try_cg(moments: SampleMoments, source: Source, options: Options, steps: int) -> Solution | None:
    """The same, or None if solves of so many `steps` do not keep the promise."""
    start, estimate, sure = _solve(moments, source, options, min(steps, MOST_STEPS))
    kept = sure and estimate.error.max() <= PROMISE and estimate.rss_error.max() <= 10 * RSS_GOAL
    # Only a factor can tell the rounding of dependent float32 columns from signal.
    if not kept or fits_rounding(moments, start.hessian, estimate.coef, start.inverse_norm):
        return None
    return _report(options, start, estimate, sure)


def _report(options: Options, start: Start, estimate: Estimate, sure: bool) -> Solution:
    schema, centring = start.hessian.source.schema, start.hessian.centring
    constant = start.hessian.scale == 0
    full_rank = math.isfinite(start.inverse_norm) and not start.dependent.any()
    rank = int(np.count_nonzero(~constant)) if full_rank and not options.alpha else None
    dependent = None if options.alpha else constant | start.dependent
    error = float(estimate.error.max()) if sure else 1.0
    check_means(schema, centring, start.dependent, error)
    if dependent is not None and dependent.any():
        warn_of_dependence(schema, dependent, rank)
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

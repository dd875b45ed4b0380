"""More columns than rows: the n by n form.

The fit of least norm is coef = X' a, where (X X') a = y. `row_factor` factors that matrix.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._limits import fits_in_memory
from gramfit._options import Options
from gramfit._tables import shape_of
from gramfit._types import Flags, Floats, Ints
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Centring, row_norms
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.exact.ladder import climb, is_small
from gramfit.solve.exact.refine import (
    MOST_STEPS,
    RSS_GOAL,
    Estimate,
    Step,
    iterate,
    models_of,
    residual_pass,
)
from gramfit.solve.exact.rounded_ridge import may_fit_rounding
from gramfit.solve.exact.row_factor import factor_rows, row_slack
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.rank import Factored
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import (
    GOAL,
    PROMISE,
    LinearPredictor,
    Solution,
    warn_of_error,
)
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Source
from gramfit.sources.transposed import WideRows

# Copying dense columns takes as long as the double-double residuals of about this many targets.
_RESIDUALS_PER_COPY = 4


def exact_differences(rows: WideRows) -> Doubled:
    y = rows.y
    return doubled.exact_sum(y[:, 1:], -y[:, :1]) if rows.intercept else doubled.widen(y)


def _fitted(rows: WideRows, factor: Factor) -> tuple[Doubled, Floats]:
    """The differences of the best predictions, and their RSS.

    Independent rows are all met exactly. Otherwise the predictions for the kept rows settle those
    for the rest, and are found by a small weighted fit.
    """
    y, size = rows.y, len(factor.scale)
    if factor.rank == size:
        return exact_differences(rows), np.zeros(len(y))
    design = np.zeros((len(rows.used), factor.rank))
    design[rows.intercept + factor.kept, np.arange(factor.rank)] = 1
    design[rows.intercept + factor.dropped] = factor.expansion * factor.units
    small = MemorySource(design, y.T, rows.weights)
    options = Options(intercept=rows.intercept, refine=True)
    solution = climb(small.run(measure, merge), small.schema, small, options)
    fitted = current_backend().cross_product(solution.predictor.coef.T, design[rows.intercept :].T)
    return doubled.widen(fitted), solution.rss


def with_base(rows: WideRows, dual: Doubled) -> Doubled:
    """Multipliers of the rows themselves, from those of their differences."""
    if not rows.intercept:
        return dual
    base = doubled.total(dual)
    return Doubled(np.c_[-base.hi, dual.hi], np.c_[-base.lo, dual.lo])


def expand(
    rows: WideRows, live: Flags, multipliers: Doubled, slack: Floats
) -> tuple[Floats, Doubled]:
    """coef = X' a, and the differences of X coef + slack a, in one pass in double-double."""
    backend, (k, count) = current_backend(), multipliers.hi.shape
    models = Doubled(*(np.c_[-part, np.zeros(k)] for part in multipliers))
    coef = np.empty((k, rows.source.schema.n_features))
    predicted = doubled.scale(multipliers, slack)
    whole = rows.turned()
    parts = ((part, x.T) for part, x in rows.columns()) if whole is None else [(np.s_[:], whole)]
    for part, x in parts:
        turned = Rows(x, np.empty((shape_of(x)[0], 0)), None)
        sums, coef[:, part] = backend.residual_sums(
            turned, np.zeros(count), models, np.full(k, -1, dtype=np.int64), keep=True
        )
        predicted = doubled.add(predicted, doubled.take(sums, np.s_[:, :count]))
    if rows.intercept:
        base = doubled.scale(doubled.take(predicted, np.s_[:, :1]), -1.0)
        predicted = doubled.add(doubled.take(predicted, np.s_[:, 1:]), base)
    coef *= live
    return coef, predicted


def _goal(centring: Centring) -> float:
    """With no intercept, predictions feel an error in coef times the means, not just the spread."""
    longest = math.sqrt(centring.squares[: len(centring.spread)].max())
    return GOAL * float(centring.spread.max()) / longest


def _by_one_product(
    rows: WideRows, centring: Centring, factored: Factored, fitted: Doubled
) -> Estimate | None:
    """coef = X' a in float64 with no residual, if the factor's bound meets the goal."""
    factor, slack = factored.factor, row_slack(rows, centring.alpha)
    if factored.whitened or len(factor.dropped) or factored.contraction > RSS_GOAL:
        return None
    dual, d = factor.solve(fitted.hi), len(centring.spread)
    # For few targets, a residual where X lies costs less than writing its columns out.
    if rows.entries is not None and len(dual) * rows.entries.nnz < d * len(rows.used):
        return None
    if rows.whole is not None and len(dual) < _RESIDUALS_PER_COPY:
        return None
    multipliers = np.c_[-dual.sum(axis=1), dual] if rows.intercept else dual
    coef = np.empty((len(dual), d))
    for part, values in rows.columns():
        coef[:, part] = current_backend().cross_product(dual.T, rows.differences(values))
    coef[:, centring.squares[:d] == 0] = 0
    # See "The n × n form" in docs/derivations.md.
    noise, root = factored.contraction / factor.inverse_norm, math.sqrt(factor.inverse_norm)
    size = row_norms(dual * factor.scale)
    error = noise * (1 + root) * size
    rss = (multipliers * slack) ** 2 @ rows.weights
    moved = math.sqrt(centring.alpha) * noise * root * size
    errors = error * centring.spread.max(), moved * (moved + 2 * np.sqrt(rss))
    models = models_of(centring, coef, centring.targets)
    estimate = Estimate.of(centring, centring.targets, models, rss, *errors)
    return estimate if estimate.meets_goal(_goal(centring)) else None


def _interpolate(
    rows: WideRows, centring: Centring, factor: Factor, fitted: Doubled, options: Options
) -> Estimate:
    """Refine the multipliers until the predictions are `fitted`. The RSS is that of the slack."""
    slack, live = row_slack(rows, options.alpha), centring.squares[: len(centring.spread)] > 0

    def step_from(dual: Doubled, active: Ints, _: Floats) -> Step:
        multipliers, targets = with_base(rows, dual), centring.targets[active]
        coef, predicted = expand(rows, live, multipliers, slack)
        residual = doubled.add(doubled.take(fitted, active), doubled.scale(predicted, -1.0))
        # This bounds the error in coef: see "The n × n form" in docs/derivations.md.
        size = row_norms(whitened := factor.forward(residual.hi))
        moved = doubled.add(dual, doubled.widen(factor.backward(whitened)))
        before, rss = (
            (part.hi * slack) ** 2 @ rows.weights for part in (multipliers, with_base(rows, moved))
        )
        errors = size * centring.spread.max(), np.abs(rss - before)
        estimate = Estimate.of(centring, targets, models_of(centring, coef, targets), rss, *errors)
        return Step(estimate, size, functools.partial(doubled.take, moved))

    start = doubled.widen(factor.solve(fitted.hi))
    goal = EPS if options.refine is True else _goal(centring)
    return iterate(step_from, start, goal, MOST_STEPS if options.refine else 1)


def _error_of_dependent_rows(
    rows: WideRows, centring: Centring, factored: Factored, coef: Floats
) -> float:
    """The fitted values are rounded. See how far such rounding moves coef."""
    d, factor = len(centring.spread), factored.factor
    spread = math.sqrt(centring.squares[:d].sum() / centring.weight)
    offset = np.linalg.norm(centring.origin[:d]) / spread
    if factored.distance > factored.resolution + 8 * EPS * (1 + offset):
        return 1.0
    sizes = row_norms(rows.differences(rows.y.T).T)
    rounding = np.outer(4 * EPS * sizes, start_vector(len(factor.scale)))
    dual = doubled.widen(factor.solve(rounding))
    live = centring.squares[:d] > 0
    moved, _ = expand(rows, live, with_base(rows, dual), np.zeros(len(rows.used)))
    return float(centring.relative(row_norms(moved * centring.spread), coef).max())


def dual_solution(
    centring: Centring, estimate: Estimate, solver: str, rank: int | None
) -> Solution:
    """The rows do not show which columns take part in a dependence, so all are named."""
    dependent = None
    if rank is not None:
        live = centring.squares[: len(centring.spread)] > 0
        dependent = ~live | (rank < np.count_nonzero(live))
    predictor, error = LinearPredictor.of(centring, estimate.models), float(estimate.error.max())
    return Solution(predictor, estimate.rss, solver, rank=rank, dependent=dependent, error=error)


def solve_wide(
    moments: SampleMoments, source: Source, options: Options, *, full_rank: bool = False
) -> Solution | None:
    """`moments` need hold only means and squares. None means that the d by d form is better.

    With `full_rank` it is, unless the rows are clearly independent.
    """
    schema, d = source.schema, source.schema.n_features
    centring = Centring.of(moments, d, intercept=options.intercept, alpha=options.alpha)
    if centring.rounding:
        centring = replace(centring, rounding=centring.rounding.confirmed(source))
    if not centring.squares[:d].any():
        models = models_of(centring, np.zeros((schema.n_targets, d)), centring.targets)
        exact = Estimate(models, centring.squares[d:], *np.zeros((2, schema.n_targets)))
        return None if full_rank else dual_solution(centring, exact, "dual", 0)
    rows = WideRows.of(source, intercept=options.intercept)
    rounding = moments.feature_rounding() if may_fit_rounding(moments, centring) else None
    if (factored_rows := factor_rows(rows, centring, rounding, full_rank=full_rank)) is None:
        return None
    factored, rank, rounded = factored_rows
    factor, may_give_way = factored.factor, options.refine and fits_in_memory(d)
    # If a large row is a combination of far smaller ones, its rounding swamps them.
    blur = EPS * float(np.abs(factor.expansion * factor.units).max(initial=0))
    if not factor.rank or (blur > PROMISE and may_give_way):
        return None
    # Ridge on exactly dependent rows would ignore the part of y that they cannot fit.
    (fitted, rss), estimate = _fitted(rows, rounded or factor), None
    if options.refine == "auto" and not is_small(moments.n_rows, schema):
        estimate = _by_one_product(rows, centring, factored, fitted)
    estimate = estimate or _interpolate(rows, centring, factor, fitted, options)
    # The expansion of the dependent rows is rounded, which moves their residuals.
    moved, residual = factored.resolution * np.sqrt(centring.squares[d:]), np.sqrt(rss)
    estimate.rss_error[:] += 2 * moved / np.where(residual > moved, residual, np.inf)
    estimate.rss[:] += rss
    if rank > factor.rank:  # units so unequal that the large columns hide the small ones
        estimate.error[:] = 1
    elif factor.rank < len(factor.scale):
        error = max(blur, _error_of_dependent_rows(rows, centring, factored, estimate.coef))
        np.maximum(estimate.error, error, out=estimate.error)

    advice = "Rescale the columns to similar sizes" if options.refine else "Leave refine on"
    reason = f"the rows are too nearly dependent in these units. {advice}."
    if (error := float(estimate.error.max())) <= PROMISE:
        estimate.warn_of_rss(centring, reason)
    elif may_give_way:
        return None
    else:
        warn_of_error(error, reason)
    if rounded or factor.slack is not None:  # the dropped rows are met only to their rounding
        rss = residual_pass(source, centring, estimate.models, centring.targets)[2]
        estimate = estimate._replace(rss=np.maximum(rss, 0))
    return dual_solution(centring, estimate, "dual", rank)

"""A first step in float32, for fits that need no standard errors.

Its factor only preconditions refinement. See "Single precision" in docs/accuracy.md.
"""

import functools
import operator
from dataclasses import replace

import numpy as np

from gramfit._doubled import Doubled
from gramfit._options import Options
from gramfit._tables import rows_of
from gramfit._types import Floats, Ints
from gramfit.backends.protocol import Regression
from gramfit.backends.settings import current_backend
from gramfit.data.source import Block, Source
from gramfit.moments.equations import Centring, Equations
from gramfit.moments.measure import measure_single
from gramfit.moments.state import State
from gramfit.solve.exact.refine import RSS_GOAL, Estimate, Residuals, refine
from gramfit.solve.factor.rank import Factored, plain_factor
from gramfit.solve.factor.rounded import may_be_rounding
from gramfit.solve.solution import GOAL, Line, Solution

# float32's rounding, in units of float64's.
_COARSER = 2.0**29
# Mean squares below this have products that underflow in float32.
_LEAST_SQUARE = 1e-25
# Past this bound, the float64 factor would need refinement too.
_MOST_CONTRACTION = 0.1
_FLOAT64_STEPS = 2
# A sample of 4 d rows has about 4 times the norm of the inverse. It is a sixteenth of X at most.
_PILOT_ROWS_PER_COLUMN, _PILOT_INFLATION, _LEAST_PILOT_STRIDE = 4, 4, 16


def _factor(state: State, options: Options, most: float) -> tuple[Equations, Factored] | None:
    """Without the penalty. None unless float32 shows that the columns are independent."""
    d = state.cross.shape[1]
    small = state.varies[:d] & (state.squares[:d] < _LEAST_SQUARE * state.n_rows)
    if not state.n_rows or small.any() or not np.isfinite(state.cross).all():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        equations = Equations.of(state, intercept=options.intercept, alpha=0.0)
        equations = replace(equations, noise=equations.noise * _COARSER)
        factored = plain_factor(equations)
    return (equations, factored) if factored and factored.contraction <= most else None


def _looks_easy(block: Block, options: Options) -> bool:
    """Judge by a sample, so that hard data seldom pays for both products."""
    stride = len(block) // (_PILOT_ROWS_PER_COLUMN * block.schema.n_features)
    if stride < _LEAST_PILOT_STRIDE:
        return True
    rows = slice(None, None, stride)
    weights = None if block.weights is None else block.weights[rows]
    sample = replace(block, x=rows_of(block.x, rows), y=rows_of(block.y, rows), weights=weights)
    try:
        state = measure_single(sample)
    except ValueError:  # The whole pass names the first bad row.
        return False
    return _factor(state, options, _PILOT_INFLATION * _MOST_CONTRACTION) is not None


def measure_if_easy(source: Source, options: Options) -> State | None:
    """The moments in float32, unless a sample shows that they would not serve."""
    if (block := source.whole()) is None or not _looks_easy(block, options):
        return None
    source.passes += 1
    return measure_single(block)


def _gradient(origin: Floats, coef: Floats, targets: Ints, block: Block) -> Floats:
    problem = Regression(*block.rows, origin, targets - block.schema.n_features)
    sums, squares = current_backend().gradient(problem, coef)
    return np.column_stack([sums, squares])


def _float64_pass(
    source: Source, centring: Centring, models: Doubled, targets: Ints
) -> tuple[Floats, Floats, Floats]:
    """As `residual_pass`, at the speed of memory. The means already give the constant."""
    coef = models.hi[:, :-1].copy()
    sums = source.run(functools.partial(_gradient, centring.origin, coef, targets), operator.add)
    offset = centring.offset[: coef.shape[1]]
    mean = coef @ offset - centring.offset[targets]
    normal = centring.weight * np.outer(mean, offset) - sums[:, :-1] - centring.alpha * coef
    return normal, np.zeros(len(coef)), sums[:, -1] - centring.weight * mean**2


def _is_done(estimate: Estimate) -> bool:
    return bool(estimate.error.max() <= GOAL and estimate.rss_error.max() <= RSS_GOAL)


def solve_single(state: State, source: Source, options: Options) -> Solution | None:
    """From the moments of `measure_if_easy`. None leaves the fit to the ladder."""
    found, d = _factor(state, options, _MOST_CONTRACTION), source.schema.n_features
    if found is None or (found[1].factor.rank < d and not options.alpha):
        return None
    if not options.alpha and may_be_rounding(found[1].factor, found[0].centring.rounding):
        return None
    equations, centring = found[0], replace(found[0].centring, alpha=options.alpha)
    factored = plain_factor(replace(equations, centring=centring)) if options.alpha else found[1]
    if factored is None:
        return None
    factor, targets = factored.factor, centring.targets
    coef = factor.backward(factored.whitened_rhs)
    float64 = Residuals(_float64_pass, equations.noise / _COARSER, _FLOAT64_STEPS)
    estimate = refine(source, centring, factored, coef, targets, GOAL, float64)
    if not _is_done(estimate):
        estimate = refine(source, centring, factored, estimate.coef, targets, GOAL)
    if not _is_done(estimate):
        return None
    line, error = Line.of(centring, estimate.models), float(estimate.error.max())
    if options.alpha:
        return Solution(line, estimate.rss, "cholesky", gram=equations.gram, error=error)
    known = factor, None, d, factor.dependent
    return Solution(line, estimate.rss, "cholesky", *known, error, factored.contraction)

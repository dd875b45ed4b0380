"""The n by n form by conjugate gradients, for a thinly filled X.

X' X is singular on wide data, but X X' seldom is. So there is no null space to find, and no vector
has d entries. See "The n × n form" in docs/derivations.md.
"""

import math

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.moments.equations import EPS, LEAST_NORMAL, Centring, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.conjugate import ConjugateGradients
from gramfit.solve.exact.probe import PROBE_LEFT, inverse_norm_from
from gramfit.solve.exact.refine import MOST_STEPS, Estimate, Step, iterate, models_of
from gramfit.solve.exact.rounded_ridge import may_fit_rounding
from gramfit.solve.exact.row_factor import above_rounding, row_slack
from gramfit.solve.exact.row_products import RowProducts, centred
from gramfit.solve.exact.wide import dual_solution, exact_differences, expand, with_base
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.solution import GOAL, Solution
from gramfit.sources.source import Source
from gramfit.sources.transposed import WideRows

# Enough to meet the goal in one solve, unless the rows are nearly dependent.
_REDUCTION = 2e-12
# Past this norm of the inverse, products in float64 are too rough to measure it.
_MOST_INVERSE_NORM = 1e10


class _RowEquations:
    """(X X' + diag(slack)) a = y, scaled to a unit diagonal."""

    def __init__(self, rows: WideRows, slack: Floats) -> None:
        diagonal = slack + np.bincount(rows.entries.indices, rows.entries.data**2, len(slack))
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, diagonal.max()))
        self._times, self._intercept = RowProducts(rows, self.scale, slack).times, rows.intercept

    def scaled(self, differences: Floats) -> Floats:
        """A right-hand side, from its differences with the base row."""
        values = np.hstack([np.zeros((len(differences), int(self._intercept))), differences])
        return centred(values * self.scale, self.scale, intercept=self._intercept)

    def solve(self, rhs: Floats, reductions: Floats, steps: int) -> Floats | None:
        """None unless each residual shrinks by its factor within so many steps."""
        unit = row_norms(rhs)[:, None] + LEAST_NORMAL
        run = ConjugateGradients(self._times, rhs / unit, flat_below=1 / _MOST_INVERSE_NORM)
        return run.solution * unit if run.run(reductions, 2 * steps, steps).all() else None

    def multipliers(self, solution: Floats) -> Doubled:
        return doubled.widen((solution * self.scale)[:, self._intercept :])


def try_dual_cg(
    moments: SampleMoments, source: Source, options: Options, steps: int
) -> Solution | None:
    """None if the rows are dependent, or solves of so many `steps` do not meet the goal."""
    d, k = source.schema.n_features, source.schema.n_targets
    centring = Centring.of(moments, d, intercept=options.intercept, alpha=options.alpha)
    live, rows = centring.squares[:d] > 0, WideRows.of(source, intercept=options.intercept)
    if rows.entries is None or np.count_nonzero(live) < len(rows.used):
        return None
    system = _RowEquations(rows, slack := row_slack(rows, options.alpha))
    fitted, n, scale = exact_differences(rows), len(slack), system.scale
    probe = centred(start_vector(n)[None] * math.sqrt(n), scale, intercept=options.intercept)
    reductions = np.append(np.full(k, _REDUCTION), PROBE_LEFT / math.sqrt(n))
    solved = system.solve(np.vstack([system.scaled(fitted.hi), probe]), reductions, steps)
    if solved is None:
        return None
    inverse_norm, rounding = inverse_norm_from(probe[0], solved[-1]), moments.feature_rounding()
    # This is at most the least singular value of X, once the penalty's share is taken off.
    distance = math.sqrt(max(1 / (inverse_norm * scale.max() ** 2) - slack.max(), 0))
    if inverse_norm > _MOST_INVERSE_NORM or (
        (not options.alpha or may_fit_rounding(moments, centring))
        and not above_rounding(distance, rounding)
    ):
        return None

    def step_from(dual: Doubled, active: Ints, _: Floats) -> Step:
        multipliers, targets = with_base(rows, dual), centring.targets[active]
        coef, predicted = expand(rows, live, multipliers, slack)
        left = doubled.add(doubled.take(fitted, active), doubled.scale(predicted, -1.0))
        size = row_norms(rhs := system.scaled(left.hi))
        rss = (multipliers.hi * slack) ** 2 @ rows.weights
        moved = inverse_norm * size * (np.sqrt(rows.weights) * slack * scale).max()
        error = math.sqrt(inverse_norm) * size * centring.spread.max()
        models, rss_error = models_of(centring, coef, targets), moved * (moved + 2 * np.sqrt(rss))

        def advance(going: Ints) -> Doubled:
            step = system.solve(rhs[going], np.full(len(going), math.sqrt(_REDUCTION)), steps)
            step = 0 * rhs[going] if step is None else step
            return doubled.add(doubled.take(dual, going), system.multipliers(step))

        return Step(Estimate.of(centring, targets, models, rss, error, rss_error), size, advance)

    goal = EPS if options.refine is True else GOAL
    estimate = iterate(step_from, system.multipliers(solved[:-1]), goal, MOST_STEPS)
    if not estimate.meets_goal():
        return None
    rank = None if options.alpha else n - options.intercept
    return dual_solution(centring, estimate, "cg", rank)

"""Ridge with no intercept, on columns whose means dwarf their spreads.

The Gram matrix is the centred one plus m m', where m is the means times the root of the total
weight. Adding them would round the first away, so the sum is inverted by Sherman and Morrison's
formula instead. See "Large means" in docs/derivations.md.
"""

import functools
import math

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._types import Floats, Ints
from gramfit.moments.equations import Equations, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.refine import (
    MOST_STEPS,
    Estimate,
    Step,
    corrected,
    error_gain,
    iterate,
    models_of,
    residual_pass,
)
from gramfit.solve.factor.rank import plain_factor
from gramfit.solve.solution import GOAL, LinearPredictor
from gramfit.sources.source import Source


def solve_about_means(
    moments: SampleMoments, source: Source | None, alpha: float
) -> Estimate | None:
    """None if the centred columns are no better. Only the coefficients of the models apply."""
    equations = Equations.of(moments, intercept=True, alpha=alpha)
    centring, factored, d = equations.centring, plain_factor(equations), len(equations.gram)
    if factored is None or factored.factor.rank < d or factored.contraction > GOAL:
        return None
    factor, root = factored.factor, math.sqrt(centring.weight)
    means = factor.forward(root * centring.origin[None, :d])[0]
    gain = error_gain(centring, factor)

    def correct(
        models: Doubled, chosen: Ints, normal: Floats, mean: Floats, before: Floats
    ) -> Step:
        """A step from the centred residual, and from the intercept that the fit would imply."""
        models = corrected(centring, models, 0 * normal, mean)
        intercept = root * LinearPredictor.of(centring, models, chosen).intercept
        centred = factor.forward(normal)
        left = (intercept - centred @ means) / (1 + means @ means)
        whitened = centred + np.outer(left, means)
        step, size = factor.backward(whitened), row_norms(whitened)
        penalty = alpha * (step * (2 * models.hi[:, :-1] + step)).sum(axis=1)
        rss = before - 2 * (whitened * centred).sum(axis=1) + size**2 - penalty + left**2
        moved = corrected(centring, models, step, 0 * mean)
        terms = size + np.sqrt(np.abs(before)) + row_norms(centred) + np.abs(left)
        errors = factored.contraction * terms * gain, 4 * factored.contraction * terms**2
        estimate = Estimate.of(centring, chosen, moved, np.maximum(rss, 0), *errors)
        return Step(estimate, size, functools.partial(doubled.take, moved))

    targets, total = centring.targets, centring.squares[d:]
    zero = models_of(centring, 0 * equations.rhs, targets)
    first = correct(zero, targets, equations.rhs, np.zeros(len(targets)), total).estimate
    if source is None:
        return first

    def step_from(models: Doubled, active: Ints, _: Floats) -> Step:
        chosen = targets[active]
        return correct(models, chosen, *residual_pass(source, centring, models, chosen))

    return iterate(step_from, first.models, GOAL, MOST_STEPS)

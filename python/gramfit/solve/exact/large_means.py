"""Fits with no intercept, on columns whose means dwarf their spreads.

The Gram matrix is the centred one plus m m', where m is the means times the root of the total
weight. Adding them would round the first away, so ridge inverts the sum by Sherman and Morrison's
formula instead. See "Large means" in docs/derivations.md.
"""

import functools
import math

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._types import Flags, Floats, Ints
from gramfit.moments.equations import EPS, Centring, Equations, row_norms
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
from gramfit.solve.factor.rank import DEPENDENT_BELOW, MOST_CONTRACTION, usable_factor
from gramfit.solve.solution import GOAL, LinearPredictor, names_of
from gramfit.sources.source import Schema, Source

# Coefficients that may be off by more than this are refused, and not only warned of.
_MOST_ERROR = 1e-4


def hidden_by_means(centring: Centring) -> Flags:
    """The columns whose norm is rounded more coarsely than the test of rank needs their spread."""
    spread, norms = centring.spread, np.sqrt(centring.squares[: len(centring.spread)])
    return (spread > 0) & (DEPENDENT_BELOW * spread < EPS * norms)


def check_means(schema: Schema, centring: Centring, dependent: Flags, error: float) -> None:
    """Refuse a fit that is wrong because such columns seem to be `dependent`."""
    if error > _MOST_ERROR and (dependent & hidden_by_means(centring)).any():
        raise np.linalg.LinAlgError(
            f"Columns {names_of(schema, dependent)} cannot be told apart with no intercept: their "
            "means are so large that they hide their differences. Fit an intercept, or replace "
            "all but one of the large columns by their differences from it."
        )


def solve_about_means(
    moments: SampleMoments, source: Source | None, alpha: float
) -> Estimate | None:
    """None if the centred columns are no better. Only the coefficients of the models apply."""
    equations = Equations.of(moments, intercept=True, alpha=alpha)
    centring, d = equations.centring, len(equations.gram)
    if (factored := usable_factor(equations, MOST_CONTRACTION)) is None or factored.factor.rank < d:
        return None
    factor, root = factored.factor, math.sqrt(centring.weight)
    means = factor.forward(root * centring.origin[None, :d])[0]
    gain = error_gain(centring, factor)

    def correct(
        models: Doubled, chosen: Ints, noise: float, normal: Floats, mean: Floats, before: Floats
    ) -> Step:
        """A step from the centred residual, and from the intercept that the fit would imply.

        `noise` is the relative error of that residual, once it is whitened.
        """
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
        error = factored.contraction * size + noise * terms
        errors = error * gain, 4 * error * terms
        estimate = Estimate.of(centring, chosen, moved, np.maximum(rss, 0), *errors)
        return Step(estimate, size, functools.partial(doubled.take, moved))

    targets, total = centring.targets, centring.squares[d:]
    zero = models_of(centring, 0 * equations.rhs, targets)
    first = correct(zero, targets, factored.contraction, equations.rhs, 0 * total, total).estimate
    if source is None:
        return first

    def step_from(models: Doubled, active: Ints, _: Floats) -> Step:
        sums = residual_pass(source, centring, models, chosen := targets[active])
        return correct(models, chosen, factor.solve_error, *sums)

    return iterate(step_from, first.models, GOAL, MOST_STEPS)

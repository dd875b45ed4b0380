"""Ridge on columns that are dependent but for their rounding. See "Rank" in docs/derivations.md."""

import math

import numpy as np

from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring, Equations, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.refine import Estimate, models_of
from gramfit.solve.factor.rank import MOST_CONTRACTION, factorise
from gramfit.solve.factor.triangular import Factor
from gramfit.sources.source import Source

# Rounding that moves the scaled coefficients by less than this share of y is left in them.
_NEGLIGIBLE = 1e-4
# The factor is inexact, so each projection leaves a little for the next.
_PROJECTIONS = 3


def without_rounding(
    moments: SampleMoments,
    centring: Centring,
    factor: Factor,
    estimate: Estimate,
    source: Source | None,
) -> Estimate:
    """The best ridge fit with no part along such a dependence. An exact one would give it none."""
    rounding, backend = moments.feature_rounding(), current_backend()
    if rounding is None or len(factor.dropped):
        return estimate
    moved = rounding.largest_allowance(factor.scale) * factor.inverse_norm
    if moved < _NEGLIGIBLE * math.sqrt(moments.n_rows):
        return estimate
    equations = Equations.of(moments, intercept=centring.intercept, alpha=0.0)
    plain = factorise(equations, source, MOST_CONTRACTION).factor
    if plain.slack is None or not plain.slack.any() or equations.has_full_row_rank(plain.rank):
        return estimate
    null = plain.null_vectors()
    whitened = factor.forward(null)
    if (lower := backend.cholesky(backend.cross_product(whitened.T, whitened.T), None)) is None:
        return estimate
    basis, coef = backend.solve_lower(lower, whitened.T), estimate.coef
    for _ in range(_PROJECTIONS):
        along = backend.solve_lower(lower, backend.cross_product(coef.T, null.T))
        coef = coef - factor.backward(backend.cross_product(along.T, basis.T))
    penalty = centring.alpha * (np.square(estimate.coef) - np.square(coef)).sum(axis=1)
    rss = estimate.rss + row_norms(factor.times(coef - estimate.coef)) ** 2 + penalty
    return estimate._replace(models=models_of(centring, coef, centring.targets), rss=rss)

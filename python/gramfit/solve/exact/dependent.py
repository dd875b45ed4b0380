"""The columns that a factor dropped: their share of the fit, and whether they are truly dependent.

See "Dependent columns" in docs/accuracy.md.
"""

import math
from dataclasses import replace

import numpy as np

from gramfit import _doubled as doubled
from gramfit._types import Floats
from gramfit.data.source import Source
from gramfit.moments.equations import EPS, Centring, row_norms
from gramfit.solve.exact.refine import Estimate, refine
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.least_norm import least_norm
from gramfit.solve.factor.rank import DEPENDENT_BELOW, Factored, prune_expansion
from gramfit.solve.factor.triangular import Factor

# A distance between columns that is rounding even in double-double, and the goal that resolves it.
_EXACT_BELOW = 1e-20
_EXACT_GOAL = 1e-26
# One random perturbation can have less effect than the rounding that it stands for.
_SAMPLE_MARGIN = 16


def _allowed_gaps(centring: Centring, factor: Factor) -> Floats:
    """How far each dropped column may be from the kept ones. With a penalty, nowhere."""
    share = centring.spread / factor.scale * (not centring.alpha)
    near = DEPENDENT_BELOW * (share[factor.dropped] + np.abs(factor.expansion) @ share[factor.kept])
    return near + _EXACT_BELOW


def is_unresolved(centring: Centring, factored: Factored) -> bool:
    """Whether what the factor cannot resolve could matter: to a penalty, or beside a spread."""
    share = centring.spread / factored.factor.scale
    coarse = (share > 0) & (DEPENDENT_BELOW * share < factored.resolution + factored.gap)
    return bool(centring.alpha or (coarse & (share < 1)).any())


def refine_expansion(
    source: Source, centring: Centring, factored: Factored
) -> tuple[Factored, bool]:
    """Regress the dropped columns on the kept ones, and say whether they are dependent."""
    factor, unresolved = factored.factor, is_unresolved(centring, factored)
    goal = _EXACT_GOAL if unresolved else EPS
    estimate = refine(source, centring, factored, factor.dependences(), factor.dropped, goal)
    factor = replace(factor, expansion=estimate.coef[:, factor.kept] / factor.units)
    gaps, resolution = np.sqrt(estimate.rss) / factor.scale[factor.dropped], factored.resolution
    if unresolved:
        resolution = min(resolution, 4 * gaps.max() + _EXACT_BELOW)
    factor = prune_expansion(replace(factored, factor=factor, resolution=resolution), gaps).factor
    dependent = not unresolved or bool((gaps <= _allowed_gaps(centring, factor)).all())
    return replace(factored, factor=factor), dependent


def least_norm_estimate(centring: Centring, factor: Factor, estimate: Estimate) -> Estimate:
    """The fit of least norm. Its error is found by sharing again, from perturbed numbers."""
    coef, (count, rank), d = estimate.coef, factor.expansion.shape, len(factor.scale)
    shared = least_norm(factor, coef)
    noise = start_vector((count + 2) * d).reshape(-1, d) * math.sqrt((count + 2) * d)
    size = np.minimum(estimate.error, 1) * row_norms(coef * centring.spread)
    size /= (centring.spread / factor.scale).max() * math.sqrt(rank)
    moved = coef * (1 + EPS * noise[-1])
    moved[:, factor.kept] += np.outer(size, (noise[-2] / factor.scale)[factor.kept])
    expansion, rss_error = factor.expansion * (1 + 2 * EPS * noise[:count, :rank]), 0 * size
    if centring.alpha:
        # The penalty fell on the coefficients before they were shared, and on the expansion.
        whitened = factor.forward(centring.alpha * (coef - shared))
        moved += factor.backward(whitened)
        rss_error = row_norms(whitened) * (row_norms(whitened) + 2 * np.sqrt(estimate.rss))
        shrinkage = factor.solve(centring.alpha * factor.dependences())
        expansion += shrinkage[:, factor.kept] / factor.units
    change = np.abs(least_norm(replace(factor, expansion=expansion), moved) - shared)
    error = _SAMPLE_MARGIN * row_norms((change + d * EPS * np.abs(coef)) * centring.spread)
    models = doubled.widen(np.concatenate([shared, estimate.models.hi[:, d:]], axis=1))
    own = Estimate.of(centring, centring.targets, models, estimate.rss, error, 2 * rss_error)
    return own._replace(
        error=own.error + estimate.error, rss_error=own.rss_error + estimate.rss_error
    )

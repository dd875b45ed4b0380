"""Small, easy fits in one call to the core. The ladder's NumPy calls cost more than their sums."""

import functools
from dataclasses import replace

import numpy as np

from gramfit._options import Options
from gramfit._types import Array
from gramfit.backends.protocol import SmallFitLimits
from gramfit.backends.settings import current_backend
from gramfit.columns.precision import roundoff_by_type
from gramfit.moments.equations import Equations, rounding_noise
from gramfit.moments.measure import _SAMPLE_ROWS, MOST_CANCELLED, TINY
from gramfit.moments.rounding import Rounding
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.ladder import MOST_FINE_CONTRACTION
from gramfit.solve.exact.refine import RSS_GOAL, RSS_ROUNDING
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.rounded import may_be_rounding
from gramfit.solve.factor.triangular import POWER_STEPS, Factor
from gramfit.solve.solution import LAST_DIGIT, LinearPredictor, Solution
from gramfit.sources.source import Source

# A product or ratio of three such sums is still in the range that the ladder accepts.
_LEAST_SUM = TINY ** (1 / 3)
_LIMITS = MOST_CANCELLED, MOST_FINE_CONTRACTION, RSS_ROUNDING, _LEAST_SUM, _SAMPLE_ROWS, POWER_STEPS
# Past this width, whitening the terms would slow a fit whose standard errors are never asked for.
_MOST_TERMS = 32


@functools.lru_cache(maxsize=8)
def _of_full_rank(d: int, k: int) -> tuple[Array, ...]:
    """What all such fits share: `varies`, `kept`, `dependent`, `dropped`, `expansion`."""
    kept = np.arange(d)
    arrays = np.ones(d + k, np.bool_), kept, np.zeros(d, np.bool_), kept[:0], np.empty((0, d))
    for array in arrays:
        array.flags.writeable = False
    return arrays


def solve_small(source: Source, options: Options) -> tuple[SampleMoments, Solution] | None:
    """What the ladder would give, or None if it must be climbed."""
    n, d = source.n_rows or 0, source.schema.n_features
    if (block := source.whole()) is None:
        return None
    alpha, intercept = options.alpha, options.intercept
    limits = SmallFitLimits(rounding_noise(n, d), *_LIMITS)
    terms = options.cov == "classical" and not alpha and d <= _MOST_TERMS
    fit = current_backend().fit_small(
        block.rows, alpha, start_vector(d), limits, intercept=intercept, terms=terms
    )
    if fit is None or fit.error > LAST_DIGIT or fit.rss_error > RSS_GOAL:
        return None
    varies, kept, dependent, dropped, expansion = _of_full_rank(d, len(fit.rss))
    varies = varies if intercept else fit.squares > 0
    totals = fit.weight, fit.n_rows, fit.log_weight, block.dropped
    moments = SampleMoments(
        fit.mean, fit.mean_error, fit.cross, fit.squares, varies, *totals, 0, block.gaps
    )
    factor = Factor(fit.scale, kept, fit.lower, fit.inverse_norm, dropped, expansion)
    if (roundoff := roundoff_by_type(block.x)) is not None:
        moments = replace(moments, rounding=Rounding(roundoff, scanned=False))
        if not alpha and may_be_rounding(factor, moments.feature_rounding()):
            return None
    source.passes += 2
    predictor = LinearPredictor(
        fit.coef, fit.intercept, fit.mean[:d] if intercept else np.zeros(d), fit.level
    )
    if alpha:
        gram = Equations.of(moments, intercept=intercept, alpha=alpha).gram
        return moments, Solution(predictor, fit.rss, "cholesky", gram=gram, error=fit.error)
    return moments, Solution(
        predictor,
        fit.rss,
        "cholesky",
        factor,
        rank=d,
        dependent=dependent,
        error=fit.error,
        factor_error=limits.noise * fit.inverse_norm,
        terms=fit.terms if terms else None,
    )

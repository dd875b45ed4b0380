"""Ridge on columns that are dependent but for their rounding. See "Rank" in docs/derivations.md."""

import math
from dataclasses import replace

import numpy as np

from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, LEAST_NORMAL, Centring, Equations, row_norms
from gramfit.moments.rounding import Rounding
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.conjugate import row_dots
from gramfit.solve.exact.krylov import REDUCTION, ScaledHessian
from gramfit.solve.exact.refine import Estimate, models_of
from gramfit.solve.exact.unwhitened import factor_of_rows
from gramfit.solve.factor.rank import MOST_CONTRACTION
from gramfit.solve.factor.triangular import Factor
from gramfit.sources.source import Source

# Rounding that moves the scaled coefficients by less than this share of y is left in them.
_NEGLIGIBLE = 1e-4
# The factor is inexact, so each projection leaves a little for the next.
_PROJECTIONS = 3
_MOST_INVERSE_STEPS = 8


def may_fit_rounding(
    moments: SampleMoments, centring: Centring, inverse_norm: float = math.inf
) -> bool:
    """In O(d): whether the penalty is too small to keep ridge from fitting such rounding.

    `inverse_norm` is that of the scaled equations, if it is known.
    """
    if not centring.alpha or (rounding := moments.feature_rounding()) is None:
        return False
    squares = centring.squares[: len(centring.spread)]
    scale = np.sqrt(np.where(squares > 0, squares + centring.alpha, np.inf))
    inverse_norm = min(inverse_norm, 1 + float(squares.max()) / float(centring.alpha))
    moved = rounding.largest_allowance(scale) * inverse_norm
    return moved >= _NEGLIGIBLE * math.sqrt(moments.n_rows)


def is_slight(rounding: Rounding, centring: Centring, n_rows: int) -> bool:
    """Whether the rounding is small beside each column's spread, and a row's share beside alpha.

    Then ridge fits it only through the part of y that exactly dependent rows could not fit.
    """
    live = centring.squares[: len(centring.spread)] > 0
    fine = (rounding.sizes <= _NEGLIGIBLE * centring.spread)[live].all()
    return bool(fine and np.sum(rounding.sizes**2) / n_rows <= _NEGLIGIBLE * centring.alpha)


def fits_rounding(
    moments: SampleMoments, hessian: ScaledHessian, coef: Floats, inverse_norm: float
) -> bool:
    """With no factor: whether the ridge fit `coef` has a part along such a dependence.

    Inverse iteration turns `coef` towards the weakest direction that it has a part along.
    """
    centring, scale, rounding = hessian.centring, hessian.scale, moments.feature_rounding()
    if not (centring.alpha and rounding):
        return False
    # Sparse rows are too short for their roundings to add up as `may_fit_rounding` allows.
    least = _NEGLIGIBLE * math.sqrt(moments.n_rows) / (rounding.sizes * scale).max(initial=EPS)
    if min(inverse_norm, 1 + centring.squares[: len(scale)].max() / centring.alpha) < least:
        return False
    rounding = rounding.confirmed(hessian.source)
    plain = ScaledHessian(hessian.source, replace(centring, alpha=0.0), np.ones(len(scale)))
    norms, y_norms = (
        np.sqrt(centring.squares[: len(scale)]),
        np.sqrt(centring.squares[len(scale) :]),
    )
    weak, last = coef, np.full(len(coef), np.inf)
    for _ in range(_MOST_INVERSE_STEPS * bool(rounding.sizes.any())):
        weak = hessian.solve(weak * scale, np.full(len(coef), REDUCTION)).solution * scale
        weak /= row_norms(weak)[:, None] + LEAST_NORMAL
        matters = np.abs(row_dots(coef, weak)) * row_norms(weak * norms) > _NEGLIGIBLE * y_norms
        distance = np.sqrt(plain.times(weak)[1])
        if (matters & (distance <= rounding.allowance(weak))).any():
            return True
        if not (matters & (distance < last / 2)).any():
            break
        last = distance
    return False


def rounded_null_vectors(
    moments: SampleMoments, source: Source | None, *, intercept: bool
) -> Floats | None:
    """A basis of the null space of X, if some of it may be null only up to rounding."""
    # Dummies are dependent too, but exact in any dtype.
    rounding = moments.rounding and moments.rounding.confirmed(source)
    if not (rounding and rounding.roundoff.any()):
        return None
    moments = replace(moments, rounding=rounding)
    equations = Equations.of(moments, intercept=intercept, alpha=0.0)
    factor = factor_of_rows(moments, equations, source, MOST_CONTRACTION).factor
    if factor.slack is None or not factor.slack.any() or equations.has_full_row_rank(factor.rank):
        return None
    return factor.null_vectors()


def without_rounding(
    moments: SampleMoments,
    centring: Centring,
    factor: Factor,
    estimate: Estimate,
    source: Source | None,
) -> Estimate:
    """The best ridge fit with no part along such a dependence. An exact one would give it none."""
    if len(factor.dropped) or not may_fit_rounding(moments, centring, factor.inverse_norm):
        return estimate
    if (null := rounded_null_vectors(moments, source, intercept=centring.intercept)) is None:
        return estimate
    backend = current_backend()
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

"""Dependent columns, found with no matrix: from one random vector of the Hessian's null space."""

import math

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.moments.equations import EPS
from gramfit.solve.exact.krylov import REDUCTION, ScaledHessian
from gramfit.solve.exact.large_means import hidden_by_means
from gramfit.solve.exact.refine import models_of, residual_pass
from gramfit.solve.factor.rank import DEPENDENT_BELOW
from gramfit.solve.solution import GOAL

_MOST_ROUNDS = 6
# The rounding error of X v for a unit vector v, with X scaled.
NULL_ROUNDING = 8 * EPS
_MOST_GROUPS = 8
# A null vector with this relative error, as float16 leaves, clears no column of taking part.
_COARSE = 1e-3
# A dependence is exact if the columns explain all but this share of the squares that it leaves.
_UNEXPLAINED = 1e-6


def null_part(hessian: ScaledHessian, probe: Floats) -> tuple[Floats, float]:
    """The probe's part v in the null space, and |X v| / |v|, which shows if there is one."""
    rest, best = probe[None], (probe, math.inf)
    for _ in range(_MOST_ROUNDS):
        image, curvature = hessian.times(rest)
        distance = math.sqrt(curvature[0]) / float(np.linalg.norm(rest))
        if not distance < best[1] / 2:
            break
        best = rest[0], distance
        if distance <= NULL_ROUNDING:
            break
        solved = hessian.solve(image, np.array([max(REDUCTION, NULL_ROUNDING / 4 / distance)]))
        if not (solved.converged[0] or solved.flat[0]):
            break
        rest = rest - solved.solution
    return best


def is_null(hessian: ScaledHessian, null: Floats, distance: float) -> bool:
    """Whether what `null_part` returned shows a dependence."""
    return bool(distance * np.linalg.norm(null) <= hessian.negligible(null[None])[0])


def is_only_rounding(
    hessian: ScaledHessian, null: Floats, dependent: Flags, distance: float
) -> bool:
    """Whether columns this near to dependence may be taken as exactly dependent."""
    centring, scale = hessian.centring, hessian.scale[dependent]
    means = np.abs(centring.origin[: len(dependent)][dependent]) * math.sqrt(centring.weight)
    # If the Hessian is singular despite a penalty, that is so small that rounding decides the fit.
    if centring.alpha or hidden_by_means(centring)[dependent].any():
        return False
    allowed = 8 * NULL_ROUNDING * (1 + float((means * scale).max()))
    if centring.rounding:
        allowed += centring.rounding.allowance(null[None] * hessian.scale)[0] / np.linalg.norm(null)
    return distance <= allowed


def hides_columns(
    hessian: ScaledHessian, null: Floats, dependent: Flags, inverse_norm: float
) -> bool:
    """Whether a column too small to show in `null` takes part, and would move the least norm."""
    centring, scale = hessian.centring, hessian.scale
    sensitivity = np.minimum(~dependent * scale / scale[dependent].min(), 1e100) ** 2
    if NULL_ROUNDING * math.sqrt(inverse_norm) * sensitivity.max() <= GOAL:
        return False
    # Express one dependent column by the other named ones, and regress the residual on all of X.
    target = np.abs(null * dependent).argmax(axis=0, keepdims=True)
    coef = -null * dependent * scale / (null * scale)[target]
    coef[target] = 0
    models = models_of(centring, coef[None], target)
    normal, _, rss = residual_pass(hessian.source, centring, models, target)
    rhs = normal * scale
    if not rhs.any():
        return False
    step = hessian.solve(rhs, np.array([REDUCTION])).solution[0]
    if rss[0] - step @ rhs[0] > _UNEXPLAINED * rss[0]:
        return False
    real = np.abs(step) > 16 * REDUCTION * inverse_norm * np.linalg.norm(rhs)
    return bool((real * np.abs(step) * scale[target] * sensitivity > GOAL).any())


def least_norm_scale(
    hessian: ScaledHessian, null: Floats, distance: float, inverse_norm: float
) -> tuple[Flags, Floats]:
    """The dependent columns, and a scale in which the iterates have least norm in the user's units.

    Columns that depend on each other must share a scale, which costs the smaller ones curvature.
    So they are split where their sizes differ, if each side has a dependence of its own.
    """
    scale = hessian.scale.copy()
    noise = 2 * max(distance, NULL_ROUNDING) * float(np.linalg.norm(null))
    dependent = np.abs(null) > noise * math.sqrt(inverse_norm)
    if (
        distance > DEPENDENT_BELOW
        and noise * math.sqrt(inverse_norm) > _COARSE * np.abs(null).max()
    ):
        dependent = scale > 0
    # Errors are larger along weak directions. Clear those entries only if X v stays near zero.
    harmless = hessian.times((null * dependent)[None])[1][0] <= noise**2
    involved = np.flatnonzero(dependent if harmless else np.abs(null) > noise)
    order = involved[np.argsort(scale[involved], kind="stable")]
    cuts = np.sort(1 + np.argsort(np.diff(np.log(scale[order])))[-_MOST_GROUPS:])
    if len(cuts):
        heads = np.zeros((len(cuts), len(scale)))
        heads[:, order] = null[order] * (np.arange(len(order)) < cuts[:, None])
        for group in np.split(order, cuts[hessian.times(heads)[1] <= noise**2]):
            scale[group] = scale[group[0]]
    return dependent, scale

"""The columns that a factor dropped: their share of the fit, and whether they are truly dependent.

A dropped column's distance is that from the span of the kept ones, relative to its norm.
See "Dependent columns" in docs/derivations.md.
"""

import math
from dataclasses import replace

import numpy as np

from gramfit import _doubled as doubled
from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Centring, Equations, row_norms
from gramfit.solve.exact.refine import (
    DOUBLED_RESIDUALS,
    DOUBLED_ROUNDING,
    RSS_GOAL,
    Estimate,
    Residuals,
    compensated_residuals,
    models_of,
    refine,
    residual_pass,
)
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.least_norm import hidden_sensitivity, least_norm, sensitivity
from gramfit.solve.factor.rank import DEPENDENT_BELOW, Factored, prune_expansion
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL, LAST_DIGIT
from gramfit.sources.source import Source

# A distance below the first counts as zero. Refining to the second measures distances that small.
_EXACT_BELOW = 1e-20
_EXACT_GOAL = 1e-26
# What centring the residuals can leave of a distance of zero, for an expansion of unit size.
_CANCELLED = 16 * EPS**1.5
# One random perturbation can have less effect than the rounding that it stands for.
_SAMPLE_MARGIN = 16
# A perturbation of this many units in the last place does not round away.
_MAGNIFIED = 256


def _allowed_distances(centring: Centring, factor: Factor) -> Floats:
    """How far each dropped column may be from the span of the kept. A penalty allows none."""
    share = centring.spread / factor.scale * (not centring.alpha)
    near = DEPENDENT_BELOW * (share[factor.dropped] + np.abs(factor.expansion) @ share[factor.kept])
    return near + _EXACT_BELOW + (0 if factor.slack is None else factor.slack)


def is_unresolved(centring: Centring, factored: Factored) -> bool:
    """Whether distances too small for the factor to show could change the fit.

    They can under a tiny penalty, or with no intercept if a column's mean dwarfs its spread.
    """
    share = centring.spread / factored.factor.scale
    coarse = (share > 0) & (DEPENDENT_BELOW * share < factored.resolution + factored.distance)
    return bool(centring.alpha or (coarse & (share < 1)).any())


def zeros_matter(factored: Factored) -> bool:
    """Whether an entry of the expansion that passed for zero could move the fit of least norm."""
    factor = factored.factor
    return not factor.expansion.all() and factored.unseen * hidden_sensitivity(factor) > GOAL


def sharing_error(equations: Equations, factored: Factored) -> float:
    """What the error in the expansion may do to the fit of least norm."""
    if factored.checked:
        return 0.0
    # Where a pass measured it, its error grows with the condition and not with its square.
    inverse_norm = factored.factor.inverse_norm
    growth = math.sqrt(inverse_norm) if factored.whitened or factored.measured else inverse_norm
    return equations.noise * growth * sensitivity(factored.factor)


def goal_before_sharing(equations: Equations, factor: Factor) -> float:
    """How accurate the fit on the kept columns must be, since sharing magnifies its error."""
    magnified = sensitivity(factor)
    if equations.noise * max(factor.inverse_norm, 1) * magnified <= GOAL:
        return GOAL / _SAMPLE_MARGIN
    return max(GOAL / _SAMPLE_MARGIN**2 / magnified, LAST_DIGIT)


def _regress_dropped(
    source: Source,
    centring: Centring,
    factored: Factored,
    rows: Flags,
    goal: float,
    residuals: Residuals,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Regress the dropped columns that `rows` picks on the kept ones.

    Returns the expansion, its errors, the distances (0 if within error), and upper bounds on them.
    """
    factor, dropped = factored.factor, factored.factor.dropped[rows]
    coef, scale = factor.dependences()[rows], factor.scale[dropped]
    # Most dependences have whole coefficients. Started from those, refinement ends in one pass.
    near = np.abs(coef - np.rint(coef)) * factor.scale <= factored.unseen * scale[:, None]
    coef, origin = np.where(near, np.rint(coef), coef), centring.origin
    start = models_of(centring, coef, dropped)
    # Their intercept is whole too, which the means give only to their rounding.
    total = doubled.total(doubled.widen(np.c_[coef * origin[: coef.shape[1]], -origin[dropped]]))
    constant = total.hi - np.rint(total.hi) + total.lo
    close = np.abs(constant - start.hi[:, -1]) <= factored.unseen * scale / centring.weight**0.5
    start.hi[close, -1] = constant[close]
    estimate = refine(source, centring, factored, coef, dropped, goal, residuals, start)
    size = np.maximum(row_norms(estimate.coef * centring.spread) / scale, EPS)
    errors = 4 * estimate.error * size / (centring.spread / factor.scale).max()
    expansion = estimate.coef[:, factor.kept] / factor.units[rows]
    # The mean residual is pure rounding here, and subtracting its square leaves an error in RSS.
    cancelled = (
        _CANCELLED * (1 + row_norms(expansion)) * (centring.intercept and not centring.alpha)
    )
    rss, rss_error = estimate.rss, 4 * estimate.rss_bound(centring, dropped)
    noise = rss_error + ((errors + cancelled) * scale) ** 2
    distances = (rss > noise) * np.sqrt(rss) / scale
    return expansion, errors, distances, np.sqrt(rss + rss_error) / scale


def refine_expansion(
    source: Source, centring: Centring, factored: Factored, exact: Flags | None = None
) -> tuple[Factored, Floats]:
    """Regress the dropped columns on the kept ones, but for those known to be `exact`.

    Also returns their distances.
    """
    factor, unresolved = factored.factor, is_unresolved(centring, factored)
    rows = np.ones(len(factor.dropped), np.bool_) if exact is None else ~exact
    errors, distances, bounds = np.zeros((3, len(rows)))
    growth = 16 * math.sqrt(factor.inverse_norm)  # from the rounding in r to the least error
    needed = max(GOAL / _SAMPLE_MARGIN / hidden_sensitivity(factor), growth * DOUBLED_ROUNDING)
    goals, residuals = (_EXACT_GOAL if unresolved else EPS, needed), compensated_residuals(centring)
    if growth * residuals.in_residuals > min(goals):
        residuals = DOUBLED_RESIDUALS
    for goal in goals:
        if rows.any():
            expansion = factored.factor.expansion.copy()
            regressed = _regress_dropped(source, centring, factored, rows, goal, residuals)
            expansion[rows], errors[rows], distances[rows], bounds[rows] = regressed
            factored = replace(factored, factor=replace(factor, expansion=expansion))
        # Go on only with exact dependences: a distance limits how well the others are defined.
        rows &= (distances == 0) & (errors > 4 * needed * row_norms(factored.factor.expansion))
    # An exact dependence keeps every entry above its error. A rounded one also loses those that
    # its distance could have caused.
    rounded = 4 * distances.max() + errors if unresolved else np.inf
    errors = np.minimum(np.where(distances > 0, rounded, errors), factored.resolution)
    if centring.alpha:
        factored = replace(factored, distance=float(bounds.max()))
    return prune_expansion(factored, distances, errors), distances


def _least_distance_of_a_shift(centring: Centring, factor: Factor) -> float:
    """With no intercept, the distance of a combination of the kept columns plus a constant.

    The constant may be one rounding of its mean. A column with a large mean then explains all of
    that constant but the share that its spread has of its norm.
    """
    involved = np.flatnonzero(factor.dependent & (centring.spread > 0))
    shares = centring.spread[involved] / np.sqrt(centring.squares[involved])
    return EPS / 16 * float(shares.min(initial=1))


def are_dependent(centring: Centring, factored: Factored, distances: Floats) -> bool:
    """Whether the dropped columns still count as dependent, now that their distances are known."""
    shifts_matter = centring.alpha and not centring.intercept
    if shifts_matter and factored.distance > _least_distance_of_a_shift(centring, factored.factor):
        return False
    allowed = _allowed_distances(centring, factored.factor)
    return not is_unresolved(centring, factored) or bool((distances <= allowed).all())


def least_norm_estimate(
    centring: Centring, factor: Factor, estimate: Estimate, unseen: float
) -> Estimate:
    """The fit of least norm. Its error is found by sharing again, from perturbed numbers.

    Any entry of the expansion, even a zero, may be off by `unseen`.
    """
    coef, (count, rank), d = estimate.coef, factor.expansion.shape, len(factor.scale)
    shared = least_norm(factor, coef)
    noise = start_vector((count + 2) * d).reshape(-1, d) * math.sqrt((count + 2) * d)
    size = np.minimum(estimate.error, 1) * row_norms(coef * centring.spread)
    size /= (centring.spread / factor.scale).max() * math.sqrt(max(rank, 1))
    moved = coef.copy()  # its last bit needs no perturbing: that of the expansion stands for it
    moved[:, factor.kept] += np.outer(size, (noise[-2] / factor.scale)[factor.kept])
    expansion, rss_error = factor.expansion.copy(), 0 * size
    expansion += (2 * EPS * np.abs(expansion) + unseen) * noise[:count, :rank]
    if centring.alpha:
        # Ridge was applied to the unshared coefficients, and it shrank the expansion. Undo both.
        whitened = factor.forward(centring.alpha * (coef - shared))
        moved += factor.backward(whitened)
        rss_error = row_norms(whitened) * (row_norms(whitened) + 2 * np.sqrt(estimate.rss))
        shrinkage = factor.solve(centring.alpha * factor.dependences())
        expansion += shrinkage[:, factor.kept] / factor.units
    change = np.abs(least_norm(replace(factor, expansion=expansion), moved) - shared)
    if _SAMPLE_MARGIN * EPS * sensitivity(factor) > GOAL:
        # A change of about one bit can round away. Make a larger one, and scale back its effect.
        expansion = factor.expansion * (1 + _MAGNIFIED * EPS * noise[::-1, ::-1][:count, :rank])
        other = least_norm(replace(factor, expansion=expansion), coef)
        change = np.maximum(change, np.abs(other - shared) / _MAGNIFIED)
    error = _SAMPLE_MARGIN * row_norms((change + d * EPS * np.abs(coef)) * centring.spread)
    models = doubled.widen(np.concatenate([shared, estimate.models.hi[:, d:]], axis=1))
    sharing = Estimate.of(centring, centring.targets, models, estimate.rss, error, 2 * rss_error)
    return sharing._replace(
        error=sharing.error + estimate.error, rss_error=sharing.rss_error + estimate.rss_error
    )


def with_rss_of_shared(
    equations: Equations, factor: Factor, estimate: Estimate, source: Source | None
) -> Estimate:
    """Sharing among float32 columns moves the predictions by their rounding, and so RSS too."""
    centring, coef, targets = equations.centring, estimate.coef, equations.centring.targets
    moved = np.abs(coef * factor.scale)[:, factor.dropped] @ factor.slack
    if (moved * (moved + 2 * np.sqrt(estimate.rss)) <= RSS_GOAL * estimate.rss).all():
        return estimate
    fitted = current_backend().cross_product(coef.T, equations.gram)
    rss = centring.squares[targets] - ((2 * equations.rhs - fitted) * coef).sum(axis=1)
    error = (
        equations.noise * (row_norms(coef * factor.scale) + centring.squares[targets] ** 0.5) ** 2
    )
    if (error <= RSS_GOAL * rss).all():
        return estimate._replace(rss=rss)
    if source is None:  # the estimate already has that error
        return estimate._replace(rss=np.where(rss > error, rss, estimate.rss))
    rss = residual_pass(source, centring, estimate.models, targets)[2]
    return estimate._replace(rss=np.maximum(rss, 0))

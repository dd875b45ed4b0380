"""A factor without the whitening pass, which costs O(n d^2) even for sparse columns.

The Gram matrix proposes which columns are dependent, and a pass of residuals checks that.
See "Dependent columns" and "Sparse columns" in docs/derivations.md.
"""

from dataclasses import replace

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.moments.equations import Centring, Equations, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.dependent import is_unresolved, refine_expansion, zeros_matter
from gramfit.solve.exact.krylov import ScaledHessian
from gramfit.solve.exact.refine import DOUBLED_ROUNDING, RSS_ROUNDING, models_of, residual_pass
from gramfit.solve.factor.rank import (
    DEPENDENT_BELOW,
    Factored,
    at_input_precision,
    by_whitening,
    factorise,
    from_gram_alone,
    prune_expansion,
    rounding_distances,
    usable_factor,
)
from gramfit.solve.solution import GOAL
from gramfit.sources.source import Source

# Below this many multiplications, whitening is quick, and it makes the better factor.
_QUICK_WHITENING = 1e9
# A pass in double-double costs about this many multiplications for each stored number.
_PASS_COST = 200
# Refinement still gains two digits a pass.
_MOST_CONTRACTION = 1e-2
# Up to this, a factor needs no more passes than a whitened one, even for its standard errors.
_MOST_DENSE_CONTRACTION = 1e-7
# Up to this many dependences are refined at once, with no pass to test for whole coefficients.
_FEW = 4
# A float64 pass for each dependence is cheaper than whitening with this many columns for each.
_COLUMNS_PER_DEPENDENCE = 4
_WHOLE_WITHIN = 1e-4
# Keeps a random sum of whole numbers exact.
_LARGEST_WHOLE = 1 << 20


def _whole_rows(source: Source, centring: Centring, factored: Factored, coef: Floats) -> Flags:
    """The dependences whose coefficients are whole numbers, as those of indicators are.

    One random sum of them checks them all in a single pass.
    """
    factor, whole = factored.factor, np.rint(coef)
    is_whole = ((np.abs(coef - whole) < _WHOLE_WITHIN) & (np.abs(whole) < _LARGEST_WHOLE)).all(
        axis=1
    )
    if not is_whole.any():
        return np.asarray(is_whole)
    dropped = factor.dropped[is_whole]
    shares = np.random.default_rng(0).integers(1, _LARGEST_WHOLE, len(dropped))
    total: Floats = (shares.astype(np.float64) @ whole[is_whole])[None]
    total[0, dropped] -= shares
    first = dropped[:1]
    total[0, first] += 1  # that column is also the target
    _, (mean,), (rss,) = residual_pass(source, centring, models_of(centring, total, first), first)
    # A residual above double-double's rounding could be a real term in a much smaller column.
    rounding = (256 * DOUBLED_ROUNDING * float(np.linalg.norm(total * factor.scale))) ** 2
    rounding += 8 * RSS_ROUNDING * centring.weight * mean**2
    allowed = DEPENDENT_BELOW / 8 * factor.scale[dropped].min()
    return np.asarray(is_whole & (abs(rss) <= min(rounding, allowed**2)))


def _checked(
    source: Source, centring: Centring, factored: Factored, most_refined: float, *, whole: bool
) -> Factored | None:
    """The factor, if double-double confirms its dependences. `whole` first tries `_whole_rows`."""
    factor, coef = factored.factor, factored.factor.dependences()
    exact = _whole_rows(source, centring, factored, coef) if whole else np.zeros(len(coef), bool)
    if not exact.all() and ((~exact).sum() > most_refined or is_unresolved(centring, factored)):
        return None
    expansion = factor.expansion.copy()
    expansion[exact] = (np.rint(coef[:, factor.kept]) / factor.units)[exact]
    factored = replace(factored, factor=replace(factor, expansion=expansion))
    factored, distances = refine_expansion(source, centring, factored, exact)
    distance = float(distances.max())
    return (
        replace(factored, distance=distance, unverified=False, checked=True)
        if distance <= DEPENDENT_BELOW
        else None
    )


def _of_sparse(moments: SampleMoments, equations: Equations, source: Source) -> Factored | None:
    """None unless it saves time, and shows as much as whitening would."""
    centring, d = equations.centring, len(equations.gram)
    whitening, pass_cost = float(moments.n_rows) * d * d, _PASS_COST * moments.stored
    if not pass_cost or whitening < max(_QUICK_WHITENING, 2 * pass_cost):
        return None
    factored = usable_factor(equations, _MOST_CONTRACTION) or from_gram_alone(equations)
    factor = factored.factor
    if factored.contraction > _MOST_CONTRACTION or (len(factor.dropped) and centring.alpha):
        return None
    if not len(factor.dropped):
        return factored
    factored = replace(factored, resolution=equations.noise, distance=0.0)
    return _checked(source, centring, factored, whitening / (2 * pass_cost), whole=True)


def _checked_in_float64(
    source: Source, equations: Equations, factored: Factored
) -> Factored | None:
    """One product with the null vectors measures the distances as finely as whitening would.

    It also refines the expansion by one step. None unless rounding explains the distances.
    """
    centring, factor = equations.centring, factored.factor
    hessian = ScaledHessian(source, centring, np.ones(len(factor.scale)))
    image, squares = hessian.times(factor.null_vectors())
    whitened = factor.forward(image)
    step = (factor.backward(whitened) * factor.scale)[:, factor.kept]
    factor = replace(factor, expansion=factor.expansion + step)
    # The step explains part of the squares. The rest is the distance, within this error.
    error = (factored.contraction + equations.noise) * squares
    left = squares - row_norms(whitened) ** 2
    distances, most = np.sqrt(np.maximum(left - error, 0)), np.sqrt(np.abs(left) + error)
    in_float64 = rounding_distances(replace(centring, rounding=None), factor)
    exact = (distances <= equations.noise + in_float64) & (most <= DEPENDENT_BELOW)
    if not exact.all():
        rounding = centring.rounding and centring.rounding.confirmed(source)
        if not (rounding and (exact | (most <= rounding.allowance(factor.null_vectors()))).all()):
            return None
    measured = replace(factored, factor=factor, unverified=False, measured=True)
    pruned = prune_expansion(measured, distances)
    # As in `at_input_precision`, no pass looks for entries that the input's rounding hides.
    return replace(pruned, unseen=prune_expansion(measured, distances * exact).unseen)


def _of_dense(equations: Equations, source: Source, most: float) -> Factored | None:
    """None unless the columns that are kept are well conditioned, and whitening would cost more."""
    if equations.centring.alpha:
        return None
    factored = from_gram_alone(equations)
    count = len(factored.factor.dropped)
    if not count or factored.contraction > min(most, _MOST_DENSE_CONTRACTION):
        return None
    factored = replace(factored, resolution=equations.noise, distance=0.0)
    # In unequal units, the expansion would need double-double even after whitening.
    squares = equations.centring.squares[: len(equations.gram)]
    least = squares.min(initial=np.inf, where=squares > 0)
    if equations.noise * squares.max() >= GOAL / 64 * least and zeros_matter(factored):
        return _checked(source, equations.centring, factored, np.inf, whole=count > _FEW)
    if count > max(len(squares) // _COLUMNS_PER_DEPENDENCE, 1):
        return None
    return _checked_in_float64(source, equations, factored)


def factor_of_rows(
    moments: SampleMoments, equations: Equations, source: Source | None, most_contraction: float
) -> Factored:
    """As `factorise`, but with residuals in place of whitening, where they do better."""
    if source is None:
        return factorise(equations, None, most_contraction)
    factored = (
        _of_sparse(moments, equations, source)
        or usable_factor(equations, most_contraction)
        or _of_dense(equations, source, most_contraction)
        or by_whitening(equations, source)
    )
    return at_input_precision(factored, equations, source)

"""A factor without the whitening pass, which fills sparse columns, and blurs unequal units.

The Gram matrix proposes which columns are dependent, and residuals in double-double check that.
See "Dependent columns" and "Sparse columns" in docs/accuracy.md.
"""

from dataclasses import replace

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.data.source import Source
from gramfit.moments.equations import Centring, Equations
from gramfit.moments.state import State
from gramfit.solve.exact.dependent import is_unresolved, refine_expansion, zeros_matter
from gramfit.solve.exact.refine import DOUBLED_ROUNDING, RSS_ROUNDING, models_of, residual_pass
from gramfit.solve.factor.rank import (
    DEPENDENT_BELOW,
    Factored,
    at_input_precision,
    by_whitening,
    factorise,
    from_gram_alone,
    usable_factor,
)
from gramfit.solve.solution import GOAL

# Below this many multiplications, whitening is quick, and it makes the better factor.
_QUICK_WHITENING = 1e9
# A pass in double-double spends this many of those on a stored number.
_PASS_COST = 200
# Refinement still gains two digits a pass.
_MOST_CONTRACTION = 1e-2
# Up to this, a factor needs no more passes than a whitened one, even for its standard errors.
_MOST_DENSE_CONTRACTION = 1e-7
# So few dependences of dense columns are refined together, with no pass to look for whole ones.
_FEW = 4
_WHOLE_WITHIN = 1e-4
# Keeps a random sum of whole numbers exact.
_LARGEST_WHOLE = 1 << 20


def _whole_rows(source: Source, centring: Centring, factored: Factored, coef: Floats) -> Flags:
    """The dependences whose coefficients are whole numbers, as those of indicators are.

    One random sum of them checks them all in a single pass.
    """
    factor, whole = factored.factor, np.rint(coef)
    found = ((np.abs(coef - whole) < _WHOLE_WITHIN) & (np.abs(whole) < _LARGEST_WHOLE)).all(axis=1)
    if not found.any():
        return np.asarray(found)
    dropped = factor.dropped[found]
    shares = np.random.default_rng(0).integers(1, _LARGEST_WHOLE, len(dropped))
    total: Floats = (shares.astype(np.float64) @ whole[found])[None]
    total[0, dropped] -= shares
    first = dropped[:1]
    total[0, first] += 1  # the target supplies the rest of that column
    _, (mean,), (rss,) = residual_pass(source, centring, models_of(centring, total, first), first)
    # Anything above rounding in double-double could be the entry of a much smaller column.
    rounding = (256 * DOUBLED_ROUNDING * float(np.linalg.norm(total * factor.scale))) ** 2
    rounding += 8 * RSS_ROUNDING * centring.weight * mean**2
    allowed = DEPENDENT_BELOW / 8 * factor.scale[dropped].min()
    return np.asarray(found & (abs(rss) <= min(rounding, allowed**2)))


def _checked(
    source: Source, centring: Centring, factored: Factored, most_refined: float, *, whole: bool
) -> Factored | None:
    """The factor, if the rows bear out its dependences. `whole` looks for such ones first."""
    factor, coef = factored.factor, factored.factor.dependences()
    exact = _whole_rows(source, centring, factored, coef) if whole else np.zeros(len(coef), bool)
    if not exact.all() and ((~exact).sum() > most_refined or is_unresolved(centring, factored)):
        return None
    expansion = factor.expansion.copy()
    expansion[exact] = (np.rint(coef[:, factor.kept]) / factor.units)[exact]
    factored = replace(factored, factor=replace(factor, expansion=expansion))
    factored, gaps = refine_expansion(source, centring, factored, exact)
    gap = float(gaps.max())
    return replace(factored, gap=gap, checked=True) if gap <= DEPENDENT_BELOW else None


def _of_sparse(state: State, equations: Equations, source: Source) -> Factored | None:
    """None unless it saves time, and shows as much as whitening would."""
    centring, d = equations.centring, len(equations.gram)
    whitening, each_pass = float(state.n_rows) * d * d, _PASS_COST * state.stored
    if not each_pass or whitening < max(_QUICK_WHITENING, 2 * each_pass):
        return None
    factored = usable_factor(equations, _MOST_CONTRACTION) or from_gram_alone(equations)
    factor = factored.factor
    if factored.contraction > _MOST_CONTRACTION or (len(factor.dropped) and centring.alpha):
        return None
    if not len(factor.dropped):
        return factored
    factored = replace(factored, resolution=equations.noise, gap=0.0)
    return _checked(source, centring, factored, whitening / (2 * each_pass), whole=True)


def _of_unequal_units(equations: Equations, source: Source, most: float) -> Factored | None:
    """None unless the expansion would have to be refined even after whitening."""
    squares = equations.centring.squares[: len(equations.gram)]
    # Columns of like size are told from their squares, with no factor.
    least = squares.min(initial=np.inf, where=squares > 0)
    if equations.centring.alpha or equations.noise * squares.max() < GOAL / 64 * least:
        return None
    factored = from_gram_alone(equations)
    count = len(factored.factor.dropped)
    if not count or factored.contraction > min(most, _MOST_DENSE_CONTRACTION):
        return None
    factored = replace(factored, resolution=equations.noise, gap=0.0)
    if not zeros_matter(factored):
        return None
    return _checked(source, equations.centring, factored, np.inf, whole=count > _FEW)


def factor_of_rows(
    state: State, equations: Equations, source: Source | None, most_contraction: float
) -> Factored:
    """As `factorise`, but with residuals in place of whitening, where they do better."""
    if source is None:
        return factorise(equations, None, most_contraction)
    factored = (
        _of_sparse(state, equations, source)
        or usable_factor(equations, most_contraction)
        or _of_unequal_units(equations, source, most_contraction)
        or by_whitening(equations, source)
    )
    return at_input_precision(factored, equations, source)

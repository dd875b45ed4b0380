"""The factor of sparse columns, without the whitening pass, which would fill them all.

The Gram matrix proposes which columns are dependent, and residuals in double-double check that.
See "Sparse columns" in docs/accuracy.md.
"""

from dataclasses import replace

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.data.source import Source
from gramfit.moments.equations import EPS, Centring, Equations
from gramfit.moments.state import State
from gramfit.solve.exact.dependent import is_unresolved
from gramfit.solve.exact.refine import models_of, refine, residual_pass
from gramfit.solve.factor.rank import DEPENDENT_BELOW, Factored, factorise, prune_expansion

# Below this many multiplications, whitening is quick, and it makes the better factor.
_QUICK_WHITENING = 1e9
# A pass in double-double spends this many of those on a stored number.
_PASS_COST = 200
# Refinement still gains two digits a pass.
_MOST_CONTRACTION = 1e-2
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
    rss = residual_pass(source, centring, models_of(centring, total, first), first)[2][0]
    allowed = DEPENDENT_BELOW / 8 * factor.scale[dropped].min()
    return np.asarray(found & (abs(rss) <= allowed**2))


def _unwhitened(state: State, equations: Equations, source: Source) -> Factored | None:
    """None unless it saves time, and shows as much as whitening would."""
    centring, d = equations.centring, len(equations.gram)
    whitening, each_pass = float(state.n_rows) * d * d, _PASS_COST * state.stored
    if not each_pass or whitening < max(_QUICK_WHITENING, 2 * each_pass):
        return None
    factored = factorise(equations, None, 0.0)
    factor = factored.factor
    if factored.contraction > _MOST_CONTRACTION or (len(factor.dropped) and centring.alpha):
        return None
    if not len(factor.dropped):
        return factored
    coef = factor.dependences()
    whole = _whole_rows(source, centring, factored, coef)
    coef[whole], gaps = np.rint(coef[whole]), np.zeros(len(coef))
    factored = replace(factored, resolution=equations.noise, gap=0.0, checked=True)
    if len(rest := factor.dropped[~whole]):
        if 2 * each_pass * len(rest) > whitening or is_unresolved(centring, factored):
            return None
        estimate = refine(source, centring, factored, coef[~whole], rest, EPS)
        coef[~whole], gaps[~whole] = estimate.coef, np.sqrt(estimate.rss) / factor.scale[rest]
    if not (gap := float(gaps.max())) <= DEPENDENT_BELOW:
        return None
    factor = replace(factor, expansion=coef[:, factor.kept] / factor.units)
    return prune_expansion(replace(factored, factor=factor, gap=gap), gaps)


def factor_of_rows(
    state: State, equations: Equations, source: Source | None, most_contraction: float
) -> Factored:
    """As `factorise`, but sparse columns are whitened only as a last resort."""
    factored = _unwhitened(state, equations, source) if source else None
    return factored or factorise(equations, source, most_contraction)

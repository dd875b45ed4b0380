"""The factor of X X', for the n by n form.

An intercept is removed by taking differences of rows. A ridge penalty gives each row a slack of
alpha / weight, added to the diagonal. X X' is the Gram matrix of X', so `rank` factors it as it
does any other.
"""

import functools
import math
import operator
from dataclasses import replace

import numpy as np

from gramfit._types import Floats
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Centring, Equations
from gramfit.moments.measure import MOST_CANCELLED
from gramfit.moments.rounding import Rounding
from gramfit.moments.sums import add_sums, sum_block
from gramfit.solve.exact.dependent import refine_expansion
from gramfit.solve.exact.rounded_ridge import is_slight
from gramfit.solve.factor.least_norm import hidden_sensitivity
from gramfit.solve.factor.rank import (
    MOST_CONTRACTION,
    Factored,
    equations_of_gram,
    factorise,
    usable_factor,
)
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL
from gramfit.sources.source import Block
from gramfit.sources.transposed import TransposedSource, WideRows

# A row with this much slack already has no effect, and more would overflow.
_MOST_SLACK = 1e250
# Allows for differences of rows, and for an estimate of the inverse's norm that is too low.
_MARGIN = 4


def row_slack(rows: WideRows, alpha: float) -> Floats:
    with np.errstate(over="ignore"):
        return np.minimum(alpha / rows.weights, _MOST_SLACK)


def _measure_rows(source: TransposedSource) -> Equations:
    origin = np.zeros(source.schema.n_features)
    sums = source.run(functools.partial(sum_block, origin, None), add_sums)
    return equations_of_gram(sums.cross, sums.squares, sums.n_rows)


def _measure_in_place(rows: WideRows, centring: Centring) -> Equations | None:
    """The same as X is stored: multiply, and then take differences, if few bits cancel."""
    d = len(centring.spread)
    means = np.linalg.norm(centring.origin[:d]) * math.sqrt(centring.weight)
    most = math.sqrt(MOST_CANCELLED / 2 * centring.squares[:d].sum())
    if means > most or (x := rows.turned()) is None:
        return None
    turned = Rows(x, np.empty((d, 0)), None)
    sums = current_backend().moments(turned, np.zeros(len(rows.used)), centre=False)
    if not rows.intercept:
        return equations_of_gram(sums.cross, sums.squares, d)
    gram = sums.cross[1:, 1:] - sums.cross[1:, :1]
    gram -= sums.cross[0, 1:] - sums.cross[0, 0]
    squares, before = gram.diagonal().copy(), sums.squares[1:] + sums.squares[0]
    if not (before < MOST_CANCELLED * squares).all():
        return None
    equations = equations_of_gram(gram, squares, d)
    return replace(equations, noise=equations.noise * 2 * float((before / squares).max()))


def _squared_norms(scale: Floats, block: Block) -> list[Floats]:
    return [current_backend().squared_norms(block.x, np.zeros(len(scale)), scale)]


def _with_rounding(
    equations: Equations, rows: WideRows, columns: Rounding | None, importance: Floats | float = 1.0
) -> Equations:
    """The equations of the rows, with the rounding that each gets from its `columns`."""
    if columns is None or not (coarsest := columns.roundoff.max()):
        return equations
    scale = columns.roundoff / coarsest * np.sqrt(importance)
    squares = rows.source.run(functools.partial(_squared_norms, scale), operator.add)
    norms = np.sqrt(np.concatenate(squares)[rows.used])
    norms = np.hypot(norms[1:], norms[0]) if rows.intercept else norms
    rounding = Rounding(np.full(len(norms), coarsest), scanned=True, norms=norms)
    return replace(equations, centring=replace(equations.centring, rounding=rounding))


def above_rounding(distance: float, columns: Rounding | None) -> bool:
    """Whether rows this far from dependence are set apart by more than rounding in the input."""
    return columns is None or bool(distance > _MARGIN * np.linalg.norm(columns.sizes))


def _are_independent(equations: Equations, rounding: Rounding | None) -> bool:
    """Whether Cholesky shows that of the rows, and by more than the `rounding` of the columns."""
    plain = usable_factor(equations, MOST_CONTRACTION)
    if plain is None or plain.factor.rank < len(equations.gram):
        return False
    return above_rounding(plain.factor.scale.min() / math.sqrt(plain.factor.inverse_norm), rounding)


def factor_rows(
    rows: WideRows, centring: Centring, rounding: Rounding | None, *, full_rank: bool
) -> tuple[Factored, int, Factor | None] | None:
    """The factor, slack included, and the rank of X. Independent rows take one product.

    If rows are dependent but for the `rounding`, which ridge must not fit, a third value is the
    factor that drops them. None if that rounding is too coarse, or with `full_rank` if the rows may
    be dependent at all.
    """
    equations = _measure_in_place(rows, centring) or _measure_rows(TransposedSource(rows))
    if full_rank and not _are_independent(equations, centring.rounding):
        return None
    size = rank = len(equations.gram)
    slack = rounded = None
    if centring.alpha and not _are_independent(equations, rounding):
        rank = _standard_factor(rows, centring).rank
        if rounding := rounding and rounding.confirmed(rows.source):
            coarse = _standard_factor(rows, replace(centring, rounding=rounding))
            if coarse.rank < rank:
                if not is_slight(rounding, centring, len(rows.used)):
                    return None
                rank, rounded = coarse.rank, coarse
    if centring.alpha:
        gram, slack = equations.gram, row_slack(rows, centring.alpha)
        gram[np.diag_indices(size)] += slack[-size:]
        gram += slack[0] * rows.intercept
        slackened = equations_of_gram(gram, gram.diagonal().copy(), 0)
        equations = replace(slackened, noise=equations.noise)
    turned = TransposedSource(rows, slack=slack)
    equations = _with_rounding(equations, rows, centring.rounding)
    factored = factorise(equations, turned, MOST_CONTRACTION)
    if not centring.alpha and factored.factor.rank < size:
        rank = _standard_factor(rows, centring).rank
    if len(factored.factor.dropped):
        error = max(factored.resolution * factored.factor.inverse_norm, factored.unseen)
        if error * math.sqrt(hidden_sensitivity(factored.factor)) > GOAL:
            factored = refine_expansion(turned, equations.centring, factored)[0]
    return factored, rank, rounded


def _standard_factor(rows: WideRows, centring: Centring) -> Factor:
    """With every column scaled alike, so that its rank does not depend on units."""
    squares = centring.squares[: len(centring.spread)]
    if rounding := centring.rounding:  # so that no large mean's rounding outweighs other columns
        squares = np.where(squares > 0, np.maximum(squares, rounding.rounded_norms**2), 0)
    importance = np.divide(centring.weight, squares, out=np.zeros_like(squares), where=squares > 0)
    source = TransposedSource(rows, importance=importance)
    equations = _with_rounding(_measure_rows(source), rows, rounding, importance)
    return factorise(equations, source, MOST_CONTRACTION).factor

"""HC2 and HC3: the scores summed by row, each enlarged for its leverage h.

A row of leverage 1 has the score 0 / 0. It adds nothing, and is listed as lone.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._tables import dense
from gramfit._types import Flags, Floats, Mixed
from gramfit.backends.settings import current_backend
from gramfit.inference.fit_results import FitResults
from gramfit.inference.heteroskedastic import magnitude_of
from gramfit.inference.robust import overlaps
from gramfit.inference.roots import root_of
from gramfit.inference.sandwich import Meat, Part, Sandwich
from gramfit.inference.scores import CarefulScores, QuickScores, Scores
from gramfit.moments.equations import EPS
from gramfit.sources.source import Block, Source

# With a larger error in the factor, a distant outlier cannot be told from a lone row.
_MOST_ROUNDING = 1e-9
# Above this, the careful pass finds 1 - h without subtracting.
_HIGH = 0.99


class _Rule(NamedTuple):
    power: int  # that of 1 - h, by which a squared residual is divided
    copies: bool  # a weight counts rows
    slack: float  # a leverage this near 1 counts as 1


class _Totals(NamedTuple):
    total: Floats  # of the other rows
    leverage: float  # the greatest among them
    lone: Floats  # (m, size)
    high: Floats  # (m, size + k): rows that wait for their 1 - h, and their residuals


def _merge(scores: Scores, a: _Totals, b: _Totals) -> _Totals:
    lone, high = np.vstack([a.lone, b.lone]), np.vstack([a.high, b.high])
    # Only fractional frequencies make more than a basis of them.
    if len(lone) > lone.shape[1]:
        lone = root_of(lone.T).T
    return _Totals(scores.add(a.total, b.total), max(a.leverage, b.leverage), lone, high)


def _quick(scores: QuickScores, rule: _Rule, block: Block) -> _Totals:
    """Finds a category's lone rows itself, as the careful pass would write out its dummies."""
    by_row, to_basis = partial(scores.by_row, copies=rule.copies, power=rule.power), scores.to_basis
    none = np.empty((0, to_basis.shape[1]))
    total, greatest = by_row(block)
    if greatest <= 1 - rule.slack or not isinstance(block.x, Mixed):
        return _Totals(total, greatest, none, none)
    backend, origin = current_backend(), scores.origin[: len(to_basis)]
    weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
    leverage = backend.leverages(block.rows, origin, to_basis)
    leverage *= weights == 1 if rule.copies else weights
    lone = np.flatnonzero(np.abs(leverage - 1) < rule.slack)
    u = backend.project(dense(block.x, lone), origin[:-1], to_basis[1:].T, to_basis[0])
    u *= np.sqrt(weights[lone])
    weights[lone] = 0
    return _Totals(*by_row(replace(block, weights=weights)), u.T, none)


def _leverages(
    scores: CarefulScores, rule: _Rule, block: Block
) -> tuple[Floats, Floats, Floats, Flags]:
    """The roots of the weights, the rows times those, the leverages, and which are high."""
    weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
    u, root = scores.regressors(block)[0], np.sqrt(weights)
    weighted = u if rule.copies else u * root[:, None]
    leverage = np.einsum("ij,ij->i", weighted, weighted)
    return root, u, leverage, (leverage > _HIGH) & ((weights == 1) | (not rule.copies))


def _careful(scores: CarefulScores, rule: _Rule, block: Block) -> _Totals:
    root, u, leverage, high = _leverages(scores, rule, block)
    residuals, lone = scores.residuals(block) * root, (leverage > 1 - rule.slack) & ~high
    u *= 1 if rule.copies else root[:, None]
    waiting = np.hstack([u[high], residuals.T[high]])
    leverage[high | lone] = residuals[:, high | lone] = 0
    roots = [root_of(u.T * factors) for factors in residuals / (1 - leverage) ** (rule.power / 2)]
    return _Totals(np.array(roots), leverage.max(initial=0), u[lone], waiting)


def _overlaps(scores: CarefulScores, rule: _Rule, rows: Floats, block: Block) -> Floats:
    root, u, _, high = _leverages(scores, rule, block)
    products = current_backend().cross_product(rows.T, u.T) * (root * ~high)
    return np.asarray((products**2).sum(axis=1))


def _with_high_rows(
    scores: CarefulScores, rule: _Rule, source: Source, totals: _Totals
) -> tuple[_Totals, float]:
    """Also the least 1 - h. The hat matrix is a projection: h (1 - h) sums H[i, j]^2, j != i."""
    u, residuals = np.split(totals.high, [scores.basis.size], axis=1)
    among = current_backend().cross_product(u.T, u.T)
    leverage = among.diagonal().copy()
    np.fill_diagonal(among, 0)
    others = scores.run(source, partial(_overlaps, scores, rule, u), operator.add)
    complements = (others + (among**2).sum(axis=1)) / leverage
    kept = complements > rule.slack**2
    factors = residuals[kept].T / complements[kept] ** (rule.power / 2)
    roots = np.array([root_of(u[kept].T * factor) for factor in factors])
    totals = _merge(scores, totals, _Totals(roots, 0, u[~kept], totals.high))
    return totals, complements[kept].min(initial=1)


@dataclass(frozen=True)
class Leveraged(Sandwich):
    power: int

    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        error, least = results.solution.factor_error, 1.0
        rule = _Rule(self.power, results.options.weight_kind == "frequency", 8 * error)
        if isinstance(scores, CarefulScores):
            totals = scores.run(source, partial(_careful, scores, rule), partial(_merge, scores))
            if len(totals.high):
                totals, least = _with_high_rows(scores, rule, source, totals)
        else:
            assert isinstance(scores, QuickScores)
            totals = scores.run(source, partial(_quick, scores, rule), partial(_merge, scores))
        matrices, complement = scores.in_basis(totals.total, 1), max(1 - totals.leverage, EPS)
        return Meat(
            [Part(matrices, None)],
            magnitude_of(scores, matrices),
            gain=1 / complement,
            residual_gain=1 / min(complement, least),
            leverage_error=rule.slack / np.sqrt(least) if least < 1 else 0.0,
            lone_rows=totals.lone,
        )

    def is_surely_lone(self, results: FitResults) -> bool:
        return results.solution.factor_error <= _MOST_ROUNDING and super().is_surely_lone(results)

    def moved(self, results: FitResults, rows: Floats) -> Flags:
        """A score that was left out may be huge, so any overlap beyond rounding counts."""
        error = results.solution.factor_error
        doubt = results.lone_rows is not None and error > _MOST_ROUNDING
        return (overlaps(results, rows) > error) | doubt

"""HC0 to HC3: each row is its own cluster."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._tables import dense
from gramfit._types import Floats, Mixed
from gramfit.backends.protocol import ScoreWeights
from gramfit.backends.settings import current_backend
from gramfit.data.source import Block, Source
from gramfit.data.sources.derived import DerivedSource
from gramfit.inference.accuracy import Refined
from gramfit.inference.basis import Basis, whiten_products
from gramfit.inference.record import Record
from gramfit.inference.sandwich import Meat, Sandwich, add_roots, residual_units, root_of
from gramfit.inference.scores import each_target
from gramfit.moments.equations import EPS


def score_products(
    origin: Floats, models: Floats, weightings: list[ScoreWeights], block: Block
) -> tuple[Floats, float]:
    """For each target, the weighted products of [1, x - origin]. Also the greatest leverage."""
    total = np.empty((len(models), models.shape[1], models.shape[1]))
    targets = each_target(block.rows, origin, models)
    for out, target, weighting in zip(total, targets, weightings, strict=True):
        sums, leverage = current_backend().score_moments(*target, weighting)
        out[0, 0], out[0, 1:], out[1:, 0] = sums.weight, sums.sums, sums.sums
        out[1:, 1:] = sums.cross
    return total, leverage


class _Totals(NamedTuple):
    matrices: Floats  # the products, or from a careful pass their roots
    leverage: float  # the greatest below 1
    lone_rows: Floats  # those of leverage 1, which add nothing to the matrices
    first_lone: str


def _products(
    basis: Basis,
    origin: Floats,
    models: Floats,
    weightings: list[ScoreWeights],
    slack: float,
    block: Block,
) -> _Totals:
    """A level with one row is common, and the careful pass would write out every dummy for it."""
    sums, greatest = score_products(origin, models, weightings, block)
    none = _Totals(sums, greatest, np.empty((0, basis.size)), "")
    if greatest <= 1 - slack or not isinstance(block.x, Mixed):
        return none
    _, to_basis, _, precision = weightings[0]
    weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
    leverage = current_backend().leverages(block.rows, origin[: len(to_basis)], to_basis)
    leverage *= weights if precision else weights == 1
    if not len(lone := np.flatnonzero(np.abs(leverage - 1) < slack)):
        return none
    u = basis.of_rows(dense(block.x, lone)) * np.sqrt(weights[lone, None])
    weights[lone] = 0
    sums, greatest = score_products(origin, models, weightings, replace(block, weights=weights))
    return _Totals(sums, greatest, u, block.locate(int(lone[0])))


def _merge(matrices: Floats, a: _Totals, b: _Totals) -> _Totals:
    lone_rows = np.vstack([a.lone_rows, b.lone_rows])
    # Only fractional frequencies make more than a basis of them.
    if len(lone_rows) > lone_rows.shape[1]:
        lone_rows = root_of(lone_rows.T).T
    return _Totals(matrices, max(a.leverage, b.leverage), lone_rows, a.first_lone or b.first_lone)


def _add_products(a: _Totals, b: _Totals) -> _Totals:
    return _merge(a.matrices + b.matrices, a, b)


def _roots(refined: Refined, power: int, precision: bool, slack: float, block: Block) -> _Totals:
    u, residuals = refined.rows(block)
    if block.weights is not None:
        root = np.sqrt(block.weights, dtype=np.float64)
        residuals *= root
        u *= root[:, None] if precision else 1
    leverage = np.einsum("ij,ij->i", u, u) * bool(power)
    lone = np.flatnonzero(leverage > 1 - slack)
    leverage[lone] = residuals[:, lone] = 0
    roots = np.array([root_of(u.T * each) for each in residuals / (1 - leverage) ** (power / 2)])
    first = block.locate(int(lone[0])) if len(lone) else ""
    return _Totals(roots, leverage.max(initial=0), u[lone], first)


def _add_roots(a: _Totals, b: _Totals) -> _Totals:
    return _merge(add_roots(a.matrices, b.matrices), a, b)


def _slack(record: Record) -> float:
    """A leverage this near 1 counts as 1."""
    return 8 * record.solution.factor_error


def _meat(matrices: Floats, magnitude: Floats, totals: _Totals) -> Meat:
    _, leverage, lone_rows, first = totals
    meat = Meat(matrices, magnitude, 1 / max(1 - leverage, EPS))
    return meat._replace(lone_rows=lone_rows, first_lone=first) if first else meat


@dataclass(frozen=True)
class Heteroskedastic(Sandwich):
    power: int = 0  # that of 1 - leverage, by which a squared residual is divided
    corrected: bool = False  # for the degrees of freedom

    def _correction(self, record: Record) -> float:
        return record.sample_size / record.df_resid if self.corrected else 1.0

    def _quick(self, record: Record, basis: Basis, source: Source) -> Meat:
        to_basis, units = basis.from_centred(), residual_units(record)
        precision = record.options.weight_kind == "precision"
        weightings = [ScoreWeights(unit, to_basis, self.power, precision) for unit in units]
        visit = partial(_products, basis, *record.models(), weightings, _slack(record))
        totals = DerivedSource(source, 1).run(visit, _add_products)
        cov = whiten_products(
            to_basis, totals.matrices, math.sqrt(self._correction(record)) * units
        )
        return _meat(cov, np.sqrt(np.einsum("kii->k", cov)), totals)

    def _careful(self, record: Record, refined: Refined, source: Source) -> Meat:
        precision = record.options.weight_kind == "precision"
        visit = partial(_roots, refined, self.power, precision, _slack(record))
        totals = DerivedSource(source, refined.width).run(visit, _add_roots)
        roots = totals.matrices * math.sqrt(self._correction(record))
        return _meat(roots, np.linalg.norm(roots, axis=(1, 2)), totals)

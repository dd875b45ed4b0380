"""Checks of a linear model's assumptions. Each is a regression on columns derived from the rows."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._tables import columns_of, dense, side_by_side
from gramfit._types import Floats, Mixed
from gramfit.backends.settings import current_backend
from gramfit.inference.accuracy import residuals
from gramfit.inference.basis import Basis
from gramfit.inference.constant import spans_constant
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import EPS, Centring, Equations
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.moments.sums import sum_columns
from gramfit.solve.exact.refine import refine
from gramfit.solve.exact.unwhitened import factor_of_rows
from gramfit.solve.factor import rank
from gramfit.solve.solution import GOAL
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Schema, Source

# Sums of squares come from the factor alone, so it is whitened sooner than a fit's is.
_MOST_CONTRACTION = 1e-7
# Residuals this small, beside the terms that they are a difference of, are rounding.
_ROUNDING = 32 * EPS


class _Regression(NamedTuple):
    centring: Centring
    factored: rank.Factored

    @classmethod
    def of(cls, source: Source, moments: SampleMoments, *, intercept: bool) -> "_Regression":
        equations = Equations.of(moments, intercept=intercept, alpha=0.0)
        return cls(
            equations.centring, factor_of_rows(moments, equations, source, _MOST_CONTRACTION)
        )

    @property
    def rank(self) -> int:
        return self.factored.factor.rank

    @property
    def explained(self) -> Floats:
        return np.asarray((self.factored.whitened_rhs**2).sum(axis=1))

    @property
    def total(self) -> Floats:
        return self.centring.squares[len(self.centring.spread) :]


def _with_powers(origin: Floats, models: Floats, target: int, unit: float, block: Block) -> Block:
    """The residuals, against X and the square and cube of the fitted values."""
    column, d = slice(target, target + 1), models.shape[1] - 1
    block = replace(block, y=columns_of(block.y, column))
    fitted = current_backend().project(block.x, origin[:d], models[column, :d] / unit, np.zeros(1))[
        0
    ]
    with np.errstate(all="ignore"):
        powers = fitted**2, fitted**2 * fitted
    mixed = isinstance(block.x, Mixed)
    x = side_by_side(block.x, powers) if mixed else np.column_stack([dense(block.x), *powers])
    y = residuals(block.rows, np.append(origin[:d], origin[d + target]), models[column])
    return replace(block, x=x, y=y.T)


def _with_squared_residuals(
    origin: Floats, models: Floats, units: Floats, precision: bool, block: Block
) -> Block:
    scaled, weights = residuals(block.rows, origin, models) / units[:, None], block.weights
    if precision and weights is not None:
        scaled, weights = scaled * np.sqrt(weights, dtype=np.float64), weights != 0
    return replace(block, y=(scaled**2).T, weights=weights)


class _Lagged(NamedTuple):
    """Of a run of rows, with v = sqrt(w) [1, x - origin] and e = sqrt(w) r / unit."""

    sums: Floats  # (k, d + 2): of [v, e] times the e of the row before
    first: Floats  # (k, d + 2): the first row's [v, e]
    last: Floats  # (k, 1): the last row's e


def _lagged(origin: Floats, models: Floats, units: Floats, block: Block) -> _Lagged | None:
    weights = np.ones(len(block)) if block.weights is None else block.weights
    if not len(present := np.flatnonzero(weights)):
        return None
    root, d, k = np.sqrt(weights[present], dtype=np.float64), models.shape[1] - 1, len(models)
    e = residuals(block.rows, origin, models)[:, present] * root / units[:, None]
    before = np.column_stack([np.zeros(len(e)), e[:, :-1]])
    y = np.zeros((len(block), k))
    y[present] = (before / root).T
    products = sum_columns(replace(block, y=y), np.append(origin[:d], np.zeros(k)), partners=k)
    sums = np.column_stack([products.sums[d:], products.cross[:d].T, (before * e).sum(axis=1)])
    first = np.append(1, dense(block.x, present[:1]) - origin[:d]) * root[0]
    return _Lagged(sums, np.column_stack([np.tile(first, (k, 1)), e[:, 0]]), e[:, -1:])


def _join_lagged(a: _Lagged | None, b: _Lagged | None) -> _Lagged | None:
    if a is None or b is None:
        return a or b
    return _Lagged(a.sums + b.sums + a.last * b.first, a.first, b.last)


class ResidualTests:
    """The least-squares fit of some rows, and the tests of its residuals."""

    def __init__(self, source: Source, *, intercept: bool, precision: bool) -> None:
        self.source, self.intercept, self.precision = source, intercept, precision
        d = source.schema.n_features
        self.moments = moments = source.run(partial(measure, advice=FILL_ADVICE), merge)
        check_moments(moments, source.schema, centred=intercept)
        self.base = centring, factored = _Regression.of(source, moments, intercept=intercept)
        coef = factored.factor.backward(factored.whitened_rhs)
        estimate = refine(source, centring, factored, coef, centring.targets, GOAL)
        self.fitted, self.rss = (centring.origin, estimate.models.hi), estimate.rss
        self.n = moments.n_rows if precision else moments.weight
        self.df = self.n - intercept - factored.factor.rank
        sizes = np.sqrt(np.abs(moments.squares)) + math.sqrt(moments.weight) * np.abs(moments.mean)
        rounding = _ROUNDING * (np.abs(estimate.coef) @ sizes[:d] + sizes[d:])
        self.noisy = (np.sqrt(self.rss) > rounding) & (self.df > 0)

    def reset(self, target: int) -> float:
        """Ramsey's F test of the square and cube of the fitted values."""
        from scipy.special import fdtrc

        base, d = self.base, self.source.schema.n_features
        unit = math.sqrt(base.explained[target]) / math.sqrt(base.centring.weight)
        if not self.noisy[target] or base.explained[target] <= _ROUNDING**2 * base.total[target]:
            return math.nan
        derive = partial(_with_powers, *self.fitted, target, unit)
        copied = 0 if self.moments.stored else 2 * d
        source = DerivedSource(self.source, copied + 6, derive, Schema(d + 2, 1, True))
        wider = _Regression.of(source, source.run(measure, merge), intercept=self.intercept)
        added = wider.rank - base.rank
        if not 0 < added < self.df:
            return math.nan
        gain, left = wider.explained[0], wider.total[0] - wider.explained[0]
        statistic = gain / left * (self.df - added) / added if left > 0 else math.inf
        return float(fdtrc(added, self.df - added, statistic))

    def breusch_pagan(self) -> Floats:
        """Koenker's form: n times the R² of the squared residuals on X."""
        from scipy.special import chdtrc

        units = np.where(self.noisy, np.sqrt(self.rss) / math.sqrt(self.n), np.inf)
        derive = partial(_with_squared_residuals, *self.fitted, units, self.precision)
        source = DerivedSource(self.source, 3 * len(units) + 1, derive)
        fit = _Regression.of(source, source.run(measure, merge), intercept=True)
        # The squares have mean 1. If all are equal, their R² is that of rounding.
        testable = (fit.total > EPS * self.n) & (0 < fit.rank < self.n - 1)
        share = fit.explained / np.where(testable, fit.total, np.nan)
        return np.asarray(chdtrc(fit.rank, self.n * share))

    def breusch_godfrey(self) -> tuple[Floats, Floats]:
        """Each residual's correlation with the one before, and the test of adding that one to X."""
        from scipy.special import chdtrc

        centring, factor = self.base.centring, self.base.factored.factor
        d, units = len(factor.scale), np.where(self.noisy, np.sqrt(self.rss), np.inf)
        pieces = DerivedSource(self.source, 5 * len(units) + 3)
        lagged = pieces.run(partial(_lagged, *self.fitted, units), _join_lagged)
        # Rows that stand for many have no order.
        if lagged is None or not self.precision or self.df <= 1:
            return (np.full(len(units), np.nan),) * 2
        origin, offset = centring.origin[:d], centring.offset[:d]
        to_basis = Basis(factor, origin, offset, centring.weight, self.intercept).from_centred()
        explained = current_backend().cross_product(lagged.sums[:, :-1].T, to_basis)
        # In these units, the squares of the residuals sum to 1.
        left = 1 - lagged.last[:, 0] ** 2 - (explained**2).sum(axis=1)
        correlation = lagged.sums[:, -1]
        share = correlation**2 / np.where(self.noisy & (left > _MOST_CONTRACTION), left, np.nan)
        return correlation, np.asarray(chdtrc(1, self.n * share))

    def inflation(self) -> Floats:
        """About the means if the terms span a constant, as they would be with an intercept."""
        factor, moments = self.base.factored.factor, self.moments
        vif = (factor.forward(np.diag(factor.scale)) ** 2).sum(axis=1)
        if not self.intercept and spans_constant(moments, self.source.schema, factor):
            vif = np.maximum(
                vif * moments.squares_about(mean=True)[: len(vif)] / factor.scale**2, 1
            )
        return np.where(factor.dependent, np.inf, vif)

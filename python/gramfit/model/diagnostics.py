"""Checks of a linear model's assumptions. Each is a regression on columns derived from the rows."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gramfit._errors import list_names
from gramfit._tables import columns_of, dense
from gramfit._types import DataLike, Floats
from gramfit.backends.settings import current_backend
from gramfit.data.bad_values import FILL_ADVICE
from gramfit.data.derived import DerivedSource
from gramfit.data.source import Block, Schema, Source
from gramfit.model.fit import Fit, per_target
from gramfit.model.page import Page, Section, Summary, format_number, format_pvalue
from gramfit.model.robust import residuals
from gramfit.model.summary import target_labels
from gramfit.solve import rank
from gramfit.solve.equations import EPS, Equations, Frame
from gramfit.solve.factor import Factor
from gramfit.solve.limits import check_memory, check_state
from gramfit.solve.measure import measure
from gramfit.solve.refine import refine
from gramfit.solve.solution import GOAL, Line
from gramfit.solve.state import State, merge

_SIGNIFICANT = 0.05
_HIGH_INFLATION = 10
# Sums of squares come from the factor alone, so it is whitened sooner than a fit's is.
_MOST_CONTRACTION = 1e-7
# Residuals this small, beside the terms that they are a difference of, are rounding.
_ROUNDING = 32 * EPS


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    """What `diagnose` found. With a 2-D y, each p-value is (k,). A test that cannot run is NaN.

    Attributes
    ----------
    reset_pvalue : small if y bends away from the fitted plane
    breusch_pagan_pvalue : small if the size of the noise depends on X
    vif : (d,), by how much the other features inflate the variance of each coefficient
    findings : a sentence on each of these
    """

    reset_pvalue: Any
    breusch_pagan_pvalue: Any
    vif: Floats
    feature_names: tuple[str, ...]
    findings: tuple[str, ...]

    def _page(self) -> Summary:
        rows = zip(self.feature_names, (format_number(value, 4) for value in self.vif), strict=True)
        table = Section("Model checks", [], [("feature", "variance inflation"), *rows])
        return Page([table], self.findings).render()

    def __repr__(self) -> str:
        return str(self._page())

    def _repr_html_(self) -> str:
        return self._page()._repr_html_()


class _Regression(NamedTuple):
    frame: Frame
    factored: rank.Factored

    @classmethod
    def of(cls, source: Source, state: State, *, intercept: bool) -> "_Regression":
        equations = Equations.of(state, intercept=intercept, alpha=0.0)
        return cls(equations.frame, rank.factorise(equations, source, _MOST_CONTRACTION))

    @property
    def rank(self) -> int:
        return self.factored.factor.rank

    @property
    def explained(self) -> Floats:
        return np.asarray((self.factored.whitened_rhs**2).sum(axis=1))

    @property
    def total(self) -> Floats:
        return self.frame.squares[len(self.frame.spread) :]


def _with_powers(line: Line, target: int, unit: float, block: Block) -> Block:
    """The residuals, against X and the square and cube of the fitted values."""
    own = slice(target, target + 1)
    line = Line(line.coef[own], line.intercept[own], line.centre, line.level[own])
    block = replace(block, y=columns_of(block.y, own))
    fitted = current_backend().project(block.x, line.centre, line.coef / unit, np.zeros(1))[0]
    with np.errstate(all="ignore"):
        x = np.column_stack([dense(block.x), fitted**2, fitted**2 * fitted])
    return replace(block, x=x, y=residuals(line, block).T)


def _with_squared_residuals(line: Line, units: Floats, precision: bool, block: Block) -> Block:
    scaled, weights = residuals(line, block) / units[:, None], block.weights
    if precision and weights is not None:
        scaled, weights = scaled * np.sqrt(weights, dtype=np.float64), weights != 0
    return replace(block, y=(scaled**2).T, weights=weights)


class _Checks:
    """The least-squares fit of some rows, and the tests of its residuals."""

    def __init__(self, source: Source, *, intercept: bool, precision: bool) -> None:
        self.source, self.intercept, self.precision = source, intercept, precision
        d, k = source.schema.n_features, source.schema.n_targets
        state = source.run(partial(measure, advice=FILL_ADVICE), merge)
        check_state(state, source.schema, centred=intercept)
        self.base = frame, factored = _Regression.of(source, state, intercept=intercept)
        coef = factored.factor.backward(factored.whitened_rhs)
        estimate = refine(source, frame, factored, coef, np.arange(d, d + k, dtype=np.int64), GOAL)
        self.line, self.rss = Line.of(frame, estimate.models), estimate.rss
        self.n = state.n_rows if precision else state.weight
        self.df = self.n - intercept - factored.factor.rank
        sizes = np.sqrt(np.abs(state.squares)) + math.sqrt(state.weight) * np.abs(state.mean)
        rounding = _ROUNDING * (np.abs(self.line.coef) @ sizes[:d] + sizes[d:])
        self.noisy = (np.sqrt(self.rss) > rounding) & (self.df > 0)

    def reset(self, target: int) -> float:
        """Ramsey's F test of the square and cube of the fitted values."""
        from scipy.special import fdtrc

        base, d = self.base, self.source.schema.n_features
        unit = math.sqrt(base.explained[target]) / math.sqrt(base.frame.weight)
        if not self.noisy[target] or base.explained[target] <= _ROUNDING**2 * base.total[target]:
            return math.nan
        derive = partial(_with_powers, self.line, target, unit)
        source = DerivedSource(self.source, 2 * d + 6, derive, Schema(d + 2, 1, True))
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
        derive = partial(_with_squared_residuals, self.line, units, self.precision)
        source = DerivedSource(self.source, 3 * len(units) + 1, derive)
        fit = _Regression.of(source, source.run(measure, merge), intercept=True)
        # The squares have mean 1. If all are equal, their R² is that of rounding.
        testable = (fit.total > EPS * self.n) & (0 < fit.rank < self.n - 1)
        share = fit.explained / np.where(testable, fit.total, np.nan)
        return np.asarray(chdtrc(fit.rank, self.n * share))


def _inflation(factor: Factor) -> Floats:
    vif = (factor.forward(np.diag(factor.scale)) ** 2).sum(axis=1)
    return np.where(factor.dependent, np.inf, vif)


def _on_shape(pvalue: float, name: str) -> str:
    if math.isnan(pvalue):
        return (
            f"RESET cannot test {name}: the fit is exact, or has too few rows or distinct "
            "fitted values."
        )
    evidence = f"(RESET p-value {format_pvalue(pvalue)})"
    if pvalue >= _SIGNIFICANT:
        return f"There is no sign that {name} bends away from a linear fit {evidence}."
    return (
        f"The relation of {name} to the features is not linear {evidence}. Add powers, splines or "
        "interactions with gramfit.fit_formula."
    )


def _on_noise(pvalue: float, name: str, cov: str) -> str:
    if math.isnan(pvalue):
        return (
            f"Breusch-Pagan cannot test {name}: the residuals or the features do not vary, or "
            "there are too few rows."
        )
    evidence = f"(Breusch-Pagan p-value {format_pvalue(pvalue)})"
    if pvalue >= _SIGNIFICANT:
        return f"There is no sign that the noise in {name} changes with the features {evidence}."
    advice = f'The standard errors of cov="{cov}" allow for that.'
    if cov == "classical":
        advice = 'Classical standard errors are then wrong: fit with cov="HC3".'
    return f"The size of the noise in {name} changes with the features {evidence}. {advice}"


def _on_inflation(vif: Floats, names: tuple[str, ...]) -> str:
    worst = [names[j] for j in np.argsort(-vif, kind="stable") if vif[j] > _HIGH_INFLATION]
    evidence = f"(the largest variance inflation is {format_number(vif.max(), 3)})"
    if not worst:
        return f"No feature is nearly a combination of the others {evidence}."
    return (
        f"The other terms largely determine {list_names(worst)} {evidence}, so each such "
        "coefficient is uncertain, though predictions may be good. Remove some, or set alpha."
    )


def diagnose(fit: Fit, X: DataLike, y: DataLike = None, *, weights: DataLike = None) -> Diagnostics:
    """Test for curvature, for uneven noise and for collinearity. Print the result to read it.

    The tests are of the least-squares fit of `fit`'s model to these rows, so they hold for a ridge
    fit and for new rows too. For a formula fit, X is the raw frame and y may be left out. A
    weighted fit needs its `weights` again.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"diagnose needs a Fit, as gramfit.fit returns; got {type(fit).__name__}.")
    record = fit._record
    schema, options = record.schema, record.options
    check_memory(schema.n_features, "Diagnose a fit of fewer columns.")
    source = fit._source(X, y, weights)
    weighted = record.log_weight != 0 or record.weight != record.n_rows
    if weighted and source.block(slice(0, 0)).weights is None:
        raise ValueError("This fit is weighted. Pass the weights of these rows as weights=.")
    precision = options.weight_kind == "precision"
    checks = _Checks(source, intercept=options.intercept, precision=precision)
    reset = np.array([checks.reset(target) for target in range(schema.n_targets)])
    noise, vif = checks.breusch_pagan(), _inflation(checks.base.factored.factor)
    vif.flags.writeable = False
    findings = []
    for name, bend, spread in zip(target_labels(schema), reset, noise, strict=True):
        findings += [_on_shape(bend, name), _on_noise(spread, name, options.cov)]
    return Diagnostics(
        per_target(reset, schema.single_target),
        per_target(noise, schema.single_target),
        vif,
        schema.labels(),
        (*findings, _on_inflation(vif, schema.labels())),
    )

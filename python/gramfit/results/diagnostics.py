"""The result of `diagnose`, and its findings in words."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramfit._errors import list_names
from gramfit._types import Floats
from gramfit.results.page import Section, Summary, format_number, format_pvalue, render

_SIGNIFICANT = 0.05
_HIGH_INFLATION = 10
_MOST_LISTED = 5


@dataclass(frozen=True, repr=False, eq=False)
class Diagnostics:
    """What `diagnose` found. With a 2-D y, each p-value is (k,). A test that cannot run is NaN.

    Attributes
    ----------
    reset_pvalue : small if y bends away from the fitted plane
    breusch_pagan_pvalue : small if the size of the noise depends on X
    breusch_godfrey_pvalue : small if each residual is correlated with the one before it
    vif : (d,), by how much the other features inflate the variance of each coefficient
    findings : a sentence on each of these
    """

    reset_pvalue: Any
    breusch_pagan_pvalue: Any
    vif: Floats
    feature_names: tuple[str, ...]
    findings: tuple[str, ...]
    breusch_godfrey_pvalue: Any = math.nan  # which older pickles lack

    def _page(self) -> Summary:
        worst = np.argsort(-self.vif, kind="stable")[:_MOST_LISTED]
        rows = [(self.feature_names[j], format_number(self.vif[j], 4)) for j in worst]
        title = f"The largest variance inflations ({len(rows)} of {len(self.vif):,})"
        table = Section(title, [], [("feature", "variance inflation"), *rows])
        return render(*self.findings, *([table] if rows else []))

    def __repr__(self) -> str:
        return str(self._page())

    def _repr_html_(self) -> str:
        return self._page()._repr_html_()


def on_shape(pvalue: float, name: str) -> str:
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


def on_noise(pvalue: float, name: str, cov: str | None) -> str:
    if math.isnan(pvalue):
        return (
            f"Breusch-Pagan cannot test {name}: the residuals or the features do not vary, or "
            "there are too few rows."
        )
    evidence = f"(Breusch-Pagan p-value {format_pvalue(pvalue)})"
    if pvalue >= _SIGNIFICANT:
        return f"There is no sign that the noise in {name} changes with the features {evidence}."
    advice = f'The standard errors of cov="{cov}" allow for that.'
    if cov in ("classical", None):
        advice = 'Classical standard errors are then wrong: fit with cov="HC3".'
    return f"The size of the noise in {name} changes with the features {evidence}. {advice}"


def on_order(pvalue: float, correlation: float, name: str) -> str:
    if math.isnan(pvalue):
        return (
            f"Breusch-Godfrey cannot test {name}: the fit is exact, the weights are frequencies, "
            "or there are too few rows."
        )
    evidence = (
        f"(correlation {format_number(correlation, 2)} with the row before, Breusch-Godfrey "
        f"p-value {format_pvalue(pvalue)})"
    )
    if pvalue >= _SIGNIFICANT:
        return f"There is no sign of autocorrelation in the noise in {name} {evidence}."
    return (
        f"The noise in {name} has autocorrelation {evidence}. If the rows are in order of time or "
        "group, standard errors that take them as independent are wrong: add lagged terms, or fit "
        'with cov="HAC" for a series, or with cov="cluster" and a label for each group.'
    )


def on_inflation(vif: Floats, names: tuple[str, ...]) -> str:
    worst = [names[j] for j in np.argsort(-vif, kind="stable") if vif[j] > _HIGH_INFLATION]
    evidence = f"(the largest variance inflation is {format_number(vif.max(), 3)})"
    if not worst:
        return f"No feature is nearly a combination of the others {evidence}."
    return (
        f"The other terms largely determine {list_names(worst)} {evidence}, so each such "
        "coefficient is uncertain, though predictions may be good. Remove some, or set alpha."
    )

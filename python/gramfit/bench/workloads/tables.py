"""The whole call, from a panel in a frame and a formula to standard errors."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gramfit._errors import hold_warnings
from gramfit._types import Array
from gramfit.api.formula import fit_formula
from gramfit.bench.peers import installed
from gramfit.bench.workloads.workload import Call, Workload, quietly

_UNITS, _FIRMS, _YEARS = 100_000, 1000, 20


def panel(scale: float, *, text: bool = False, shuffled: bool = False) -> dict[str, Array]:
    """Units in firms, over years, with a few rows lacking. The features are correlated.

    `e` is endogenous, `z` is its instrument, `near` is nearly a + b.
    Half the units are treated.
    """
    rng, units = np.random.default_rng(0), round(_UNITS * scale)
    unit, t = np.divmod(np.flatnonzero(rng.random(units * _YEARS) < 0.97), _YEARS)
    if shuffled:
        order = rng.permutation(len(unit))
        unit, t = unit[order], t[order]
    firm = rng.integers(max(round(_FIRMS * scale), 10), size=units)[unit]
    unit_effect, common = rng.standard_normal(units)[unit], rng.standard_normal(_YEARS)[t]
    a, b, c, z, noise = rng.standard_normal((5, len(unit)))
    a, b, c = a + unit_effect, a + b + common, 50 + a + b + c
    e, treated = z + a + noise + unit_effect, unit % 2
    y = a + 2 * b - c + e + treated * (t > 10) + unit_effect + common + noise
    labels = {"unit": unit, "firm": firm}
    if text:
        names = np.array([f"id-{k * 7919 % 1_000_003:07}" for k in range(units)], dtype=object)
        labels = {"unit": names[unit], "firm": names[firm]}
    columns = {"y": y, "a": a, "b": b, "c": c, "e": e, "z": z, "treated": treated}
    columns["near"] = a + b + rng.standard_normal(len(unit)) / 1000
    return {**columns, **labels, "year": 2000 + t, "t": t.astype(float)}


class Model(NamedTuple):
    label: str
    formula: str
    theirs: str = ""  # in fixest's spelling, if that differs
    options: Mapping[str, Any] = {"cov": "cluster", "clusters": "unit"}
    their_options: Mapping[str, Any] = {"vcov": {"CRV1": "unit"}}
    text: bool = False


_TWO_SETS = "y ~ a + b + c | unit + year"
MODELS = {
    "integers": Model("unit + year, integer labels", _TWO_SETS),
    "text": Model("unit + year, text labels", _TWO_SETS, text=True),
    "collinear": Model("unit + year, condition 5,000", "y ~ a + b + near | unit + year"),
    "crossed": Model(
        "unit + firm:year", "y ~ a + b + c | unit + firm:year", "y ~ a + b + c | unit + firm^year"
    ),
    "two-way": Model(
        "two-way clusters",
        _TWO_SETS,
        options={"cov": "cluster", "clusters": ["unit", "year"]},
        their_options={"vcov": {"CRV1": "unit+year"}},
    ),
    "interacted": Model(
        "C(year)*treated beside effects",
        "y ~ a + C(year)*treated | unit + year",
        "y ~ a + i(year, treated, ref=2000) | unit + year",
    ),
    "instruments": Model("instruments", "y ~ a + b | unit + year | e ~ z"),
    "events": Model("i(year, treated)", "y ~ a + i(year, treated, ref=2007) | unit + year"),
    "slopes": Model("unit[t] + year", "y ~ a + b | unit[t] + year"),
    "driscoll-kraay": Model(
        "Driscoll-Kraay",
        _TWO_SETS,
        options={"cov": "DK", "time": "year"},
        their_options={"vcov": "DK", "vcov_kwargs": {"time_id": "year", "panel_id": "unit"}},
    ),
    "jackknife": Model(
        "CR3 by year",
        "y ~ a + b + c | year",
        options={"cov": "CR3", "clusters": "year"},
        their_options={"vcov": {"CRV3": "year"}},
    ),
}


def workload(
    model: Model, scale: float, *, library: str = "pandas", shuffled: bool = False
) -> Workload:
    columns = panel(scale, text=model.text, shuffled=shuffled)
    frame = installed(library).DataFrame(columns)

    def ours() -> Any:
        with hold_warnings():  # of the terms that the effects explain
            fit = fit_formula(model.formula, frame, **model.options)
            _ = fit.stderr
        return fit

    def by(peer: Any) -> Any:
        formula = model.theirs or model.formula
        fit = peer.feols(formula, frame, lean=True, copy_data=False, **model.their_options)
        return fit.coef(), fit.se()

    def calls(name: str) -> dict[str, Call]:
        return {name: quietly(partial(by, peer))} if (peer := installed(name)) else {}

    rows = float(f"{len(frame):.2g}")
    size = f"{rows / 1e6:g}M" if rows >= 1e6 else f"{rows:,.0f}"
    label = f"{model.label}, {library}{', shuffled' * shuffled}, {size} rows"
    return Workload(label, (frame,), ours, calls("fereg"), calls("pyfixest"))

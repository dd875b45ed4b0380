"""Clustered errors with instruments and absorbed effects, against explicit dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit

pytestmark = pytest.mark.usefixtures("either_backend")
BY_FIRM = {"cov": "cluster", "clusters": "firm"}


@pytest.fixture
def data(rng):
    firm, year = np.divmod(np.arange(400), 10)
    data = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("xzuv")).assign(
        firm=firm, year=year, one=1.0 * (firm == 3) * (year > 4), w=rng.integers(4, size=400)
    )
    data["other"], data["late"] = 1.0 * (firm == 8) * (year > 2), data.one * (year > 7)
    data["p"] = data.eval("5 * one + 4 * other + 3 * late + z + x + u")
    data["q"] = data.eval("z - 4 * one + v")
    return data.eval("y = p + q + x + u + v").eval("rest = 1 - one")


def unknown(data, features, stage):
    """Whether the error of p is NaN with absorbed effects, and with their dummies."""
    formulas = f"y ~ {features} | firm + year", f"y ~ {features} + C(firm) + C(year)"
    fits = [gramfit.fit_formula(f"{formula} | {stage}", data, **BY_FIRM) for formula in formulas]
    return [bool(np.isnan(fit.stderr[fit.terms.index("p")])) for fit in fits]


@pytest.mark.parametrize("stage", ["p ~ one", "p ~ rest", "p ~ one + late", "p + q ~ one + z"])
def test_instruments_that_rest_on_one_cluster_give_no_error(data, stage):
    assert unknown(data, "x", stage) == [True, True]


def test_a_feature_that_rests_on_one_cluster_has_no_error(data):
    fit = gramfit.fit_formula("y ~ one | firm + year | p ~ z", data, **BY_FIRM)
    assert np.isnan(fit.stderr[fit.terms.index("one")])


@pytest.mark.parametrize("stage", ["p ~ one + other", "p ~ one + z"])
def test_instruments_in_several_clusters_give_one(data, stage):
    assert unknown(data, "x", stage) == [False, False]


@pytest.mark.filterwarnings("ignore:.*digits of the coefficients")
@pytest.mark.parametrize("apart", [1, 1e-4])
@pytest.mark.parametrize("stage", ["p ~ z", "p + q ~ z + one + other + u"])
def test_one_pass_serves_both_stages(data, stage, apart):
    data["near"], data["y2"] = data.x + apart * np.cos(data.index), data.y**2
    formula = f"y + y2 ~ x + near | firm + year | {stage}"
    fit, careful = (
        gramfit.fit_formula(formula, data, weights="w", **BY_FIRM, **more)
        for more in ({}, {"refine": True})
    )
    assert_allclose(fit.stderr, careful.stderr, rtol=1e-6)
    assert_allclose(fit.first_stage.stderr, careful.first_stage.stderr, rtol=1e-6)
    if apart == 1 and stage == "p ~ z":
        assert fit.passes == gramfit.fit_formula(formula, data, weights="w").passes + 1


@pytest.mark.filterwarnings("ignore:.*digits of the coefficients")
def test_refinement_stops_where_rounding_in_the_rows_is_all_that_is_left(data):
    data["wave"] = np.cos(data.index)
    data["near"] = data.x + 1e-4 * data.wave
    fit, plain = (
        gramfit.fit_formula(f"y ~ x + {feature} | firm + year | p ~ z", data)
        for feature in ("near", "wave")
    )
    at = fit.terms.index("p")
    assert_allclose(fit.params[at], plain.params[at], rtol=1e-9)
    assert fit.passes <= plain.passes + 4

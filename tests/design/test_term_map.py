"""A factor's name stands for all its terms, whatever their levels are called."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.design.term_map import read_from_names
from support.statistics import assert_close

BANDS = ["(0, 18]", "[18, 40]:x", "a:b", "over\n65"]


@pytest.fixture
def data(rng):
    numbers = {name: rng.normal(size=120) for name in "yxz"}
    return pd.DataFrame(numbers | {"band": np.tile(BANDS, 30), "k": np.arange(120) % 3})


@pytest.mark.parametrize(
    ("right", "name", "without"),
    [
        ("x + band", "band", "x"),
        ("x * band", "x:band", "x + band"),
        ("x + C(k, contr.sum)", "k", "x"),
        ("C(k) * band", "k:band", "C(k) + band"),
        ("band + poly(z, 3)", "poly(z,3)", "band"),
    ],
)
def test_a_name_tests_all_its_terms(data, tmp_path, right, name, without):
    fit, smaller = (gramfit.fit_formula(f"y ~ {terms}", data) for terms in (right, without))
    count = len(fit.terms) - len(smaller.terms)
    fit.save(tmp_path / "model")
    for each in (fit, gramfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert each.test(name).df == (count, fit.df_resid)
        assert_close(each.test(name).statistic, (smaller.rss - fit.rss) / count / fit.sigma**2)


@pytest.mark.parametrize("term", ["band", "C(band)"])
def test_bounds_name_a_category(data, term):
    bounds = {"band": 0.1}, {"x": -0.2}
    expected = gramfit.fit(data[["x", "band"]], data.y, categorical="band", bounds=bounds)
    assert_close(gramfit.fit_formula(f"y ~ x + {term}", data, bounds=bounds).coef, expected.coef)
    bounds = {f"{term}[T.a:b]": 9, "band": 5}, None
    assert_close(gramfit.fit_formula(f"y ~ {term}", data, bounds=bounds).coef, [5, 9, 5])


def test_the_map_of_an_old_formula_is_read_from_its_names(data):
    data = data.replace({"band": {BANDS[1]: "[18, 40]"}})
    design = gramfit.fit_formula("y ~ band * C(k) + poly(z, 2):x + x", data)._design
    assert read_from_names(design.names["rhs"], design.sides["rhs"]) == design.products

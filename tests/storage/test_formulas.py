"""A saved formula predicts as it did, and holds no code that could do anything but compute."""

import math  # noqa: F401
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy import sqrt  # noqa: F401

import gramfit
from gramfit.storage.container import read_container, write_container


def double(values):
    return 2 * values


@pytest.fixture
def data(rng):
    frame = pd.DataFrame({name: rng.uniform(1, 3, 90) for name in ("y", "x", "a b")})
    days = pd.date_range("2024-03-01", periods=90, tz="Europe/Paris")
    return frame.assign(g=list("abc") * 30, k=np.arange(90) % 5, t=days, day=days.date[0])


@pytest.mark.parametrize(
    "formula",
    [
        "log(y) + x ~ poly(`a b`, 2) * g + C(k, contr.sum)",
        "y ~ bs(x, knots=knots) + cr(`a b`, df=3, constraints='center') + scale(sqrt(k))",
        "y ~ I(x / x.std() * 10**-3) + I((t - t.min()).dt.days) + g.map(y.groupby(g).mean())",
        "y ~ pd.cut(x, [0, 2, np.inf]) + g.map(worth) + C(t.dt.month) + C(day) + C(k > 2)",
        "y ~ center(bs(x, df=4)) + Q('a b')",
        "y ~ g.str.contains('a|b') + np.interp(x, np.linspace(0, 4, 2), knots)",
        "y ~ I(g.str[:1].str.len() % 2 * x.clip(x.min(), 2)) + g.str.replace('a', 'b')",
        "y ~ x | g:k",
        "y ~ 1",
    ],
)
def test_a_saved_formula_predicts_the_same_bits(either_backend, data, tmp_path, formula):
    knots, worth = np.array([1.5, 2.5]), {"a": 1, "b": 2.5, "c": np.float32(4)}  # noqa: F841
    fit = gramfit.fit_formula(formula, data)
    fit.save(path := tmp_path / "model")
    content, loaded = path.read_bytes(), gramfit.load(path)
    np.testing.assert_array_equal(loaded.predict(data[40:47]), fit.predict(data[40:47]))
    assert loaded.summary() == fit.summary()
    loaded.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("term", "named"),
    [
        ("double(x)", "double"),
        ("x.apply(lambda v: v**2)", "x.apply"),
        ("I(x * math.pi)", "math.pi"),
        ("g.map(odd)", "frozenset"),
        ("I(x * long)", "longdouble"),
    ],
)
def test_other_code_is_refused_at_save_and_still_pickles(data, tmp_path, term, named):
    odd, long = {"a": 1, "b": 2, "c": 4, frozenset(): 0}, np.longdouble(2)  # noqa: F841
    fit = gramfit.fit_formula(f"y ~ {term}", data)
    with pytest.raises(ValueError, match=f"uses .*{re.escape(named)}.*never runs code"):
        fit.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(data), fit.predict(data))


TEXT = {"s": {"series": [["open('made', 'w').close()"], [0]]}}
# `in` looks at the index of a Series, and a loop at its values.
DISGUISED = {"series": [["x"], ["eval"]]}


def craft(data, path, change):
    gramfit.fit_formula("y ~ x", data).save(path)
    with path.open("rb") as file:
        header, arrays = read_container(file, "model")
    header["formula"] |= change
    with path.open("wb") as file:
        write_container(file, header, arrays)


def with_code(code, **more):
    return {"sides": {"lhs": [[["y", "lookup"]]], "rhs": [[[code, "python"]]]}} | more


@pytest.mark.parametrize(
    "change",
    [
        with_code("open('made', 'w')"),
        with_code("open('made', 'w')", reads={"lhs": ["y"], "rhs": ["open"]}),
        with_code("x.map(open)"),
        with_code("x.to_csv('made')"),
        with_code("x.agg('to_csv', 0, 'made')"),
        with_code("Q('x', open('made', 'w'))"),
        with_code("np.save('made', x)"),
        with_code("x.__class__"),
        with_code("[v for v in x]"),
        with_code("f'{x}'"),
        with_code("np.log(x, x)"),
        with_code("[np][0].abs(x, x)"),
        with_code("x.fillna(0, inplace=True)"),
        with_code("x + 9**9**9"),
        with_code("x +"),
        {"modules": {"np": "this"}},
        {"variables": {"f": {"ufunc": ["numpy.save"]}}},
        {"variables": {"f": {"eval": ["1"]}}},
        {"names": {"lhs": ["y"], "rhs": ["other"]}},
        {"levels": None},
        {"levels": {"x": [[1]]}},
        {"sides": {"lhs": [[["y", "lookup"]]]}},
        {"variables": {"r": {"range": [0, 10**11, 1]}}},
        {"variables": {"a": {"array": ["<U99999999", [1], ["a"]]}}},
        with_code("s.map(eval)", reads={"lhs": ["y"], "rhs": "eval"}, variables=TEXT),
        with_code("s.map(eval)", reads={"lhs": ["y"], "rhs": DISGUISED}, variables=TEXT),
        {"transforms": {"center(x)": [1]}},
    ],
    ids=str,
)
def test_load_refuses_a_file_with_other_code(data, tmp_path, monkeypatch, change):
    monkeypatch.chdir(tmp_path)
    craft(data, path := tmp_path / "model", change)
    with pytest.raises(ValueError, match="formula is not one that gramfit saves"):
        gramfit.load(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "code",
    [
        "s.map(eval)",
        "s.map(eval).fillna(0)",
        "s.groupby(eval).sum().shift()",
        "I(1 + Q('s', s.map(eval)))",
        "I(1 + Q('s', value=s.map(eval)))",
    ],
)
def test_a_column_never_stands_for_the_builtin_of_its_name(data, tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    change = with_code(code, reads={"lhs": ["y"], "rhs": ["eval"]}, variables=TEXT)
    craft(data, path := tmp_path / "model", change)
    with pytest.raises(ValueError, match=r"value for each|cannot be used"):
        gramfit.load(path).predict(data.assign(eval=1.0))
    assert list(tmp_path.iterdir()) == [path]


def with_term(data, path, code):
    """A model that loads, and whose first term is this code."""
    gramfit.fit_formula("y ~ x + g", data).save(path)
    with path.open("rb") as file:
        header, arrays = read_container(file, "model")
    header["formula"]["sides"]["rhs"][1] = [[code, "python"]]
    header["formula"]["transforms"][code] = {"dict": []}
    with path.open("wb") as file:
        write_container(file, header, arrays)
    return gramfit.load(path)


# Each is only a little past its limit, so that it ends soon if the limit fails.
@pytest.mark.parametrize(
    "code",
    [
        "x + 9 ** int('99999')",
        "x.astype(int).astype('O') ** 99999",
        "np.left_shift(10**30, 99999)",
        "[[0] * 2000] * 2000",
        "g * 99999",
        "'%9999999d' % 1",
        "range(2000000)",
        "np.arange(0, 2, 1e-6)",
        "np.linspace(0, 1, 2000000)",
        "np.arange(2000)[:, None] > np.arange(2000)",
        "(x * 2000).map(np.arange)",
        "poly(x, 101)",
        "bs(x, df=1001)",
        "hashed(g, levels=2000000)",
        "round(1, -99999)",
        "g.astype('U9999')",
        "g.str.contains('(.*)*!')",
        "g.str.replace('', 'a' * 101)",
    ],
)
def test_a_loaded_formula_refuses_a_costly_step(data, tmp_path, code):
    fit = with_term(data, tmp_path / "model", code)
    with pytest.raises(ValueError, match="saved formula may not ask for more than"):
        fit.predict(data)


@pytest.mark.parametrize(
    "term",
    [
        "k.isin(range(1100000))",
        "I(t.dt.month + np.linspace(0, 1, 1100000)[0])",
        "pd.cut(x, bins, labels=False)",
        "bs(t.dt.day * x, knots=np.linspace(2, 3, 1001))",
        "C(g.astype('U9999'))",
        "I(g.str.upper().str.contains('(?:A|B)+'))",
        "g.str.replace('a', 'a' * 101)",
        "I(x * (2**999 * 1000 ** int('9999') > 0))",
    ],
)
def test_save_refuses_a_step_that_the_loaded_formula_would(data, tmp_path, term):
    bins = 1001  # noqa: F841
    fit = gramfit.fit_formula(f"y ~ {term}", data, alpha=1.0)
    with pytest.raises(ValueError, match=r"cannot be saved.*may not ask for more than.*pickle"):
        fit.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_term_that_gives_no_numbers_is_named(data, tmp_path):
    with pytest.raises(TypeError, match=r"g.map.* must give real numbers"):
        with_term(data, tmp_path / "model", "g.map({'a': (), 'b': (), 'c': ()})").predict(data)
    with pytest.raises(ValueError, match="does not give a value for each"):
        with_term(data, tmp_path / "model", "np.array(x)[:, None, None]").predict(data)

"""The terms that a formula's text stands for, and the slips that are refused."""

import re

import formulaic
import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.design.parser import parse
from support.statistics import assert_close, assert_same_statistics


@pytest.fixture
def data(rng):
    return pd.DataFrame({name: rng.uniform(1, 3, 40) for name in ("y", "a", "b", "x", "z")})


def fit_batches(formula, frame, **options):
    return gramfit.fit_batches([frame[:9], frame[9:]], formula=formula, **options)


@pytest.fixture(params=[gramfit.fit_formula, fit_batches], ids=["memory", "batches"])
def fit(request):
    return request.param


@pytest.mark.parametrize(
    "right",
    [
        "",
        "a*b*x - b:a + 0",
        "-1 + (a + b + x)**2 + z",
        "(a + b + x + z)^3 - a:b:z",
        "a/b + x %in% z + (a + x)/z",
        "2.5:y:x + (a + b):(x + z) + b:a",
        "x - 1 + 1 - 0 + -1",
        ". - a + a:b",
        "(.)**2",
        "{x+1} + I(x**2):C(a,contr.sum) + np.log( `a b` ) + `c+d` + e.f + 2nd + x[0]",
        "C(a, levels=['p', \"q\"]) + log(`x`)",
    ],
)
def test_terms_are_formulaics(right):
    columns = ("y", "a", "b", "x", "z")
    context = {"__formulaic_variables_available__": columns}
    terms = formulaic.Formula(f"y ~ {right}", _context=context).rhs
    expected = [[(f.expr, f.eval_method.value) for f in term.factors] for term in terms]
    assert parse(f"y ~ {right}", columns, frozenset()).right == expected


@pytest.mark.parametrize(
    "left", ["y - a", "y / a", "100 * (y + a)", "(y + a)", "-y", "y ** 2", "y > 2", "y / 1e3"]
)
def test_the_left_side_is_arithmetic(fit, data, left):
    expected = gramfit.fit(data.x, data.eval(left))
    assert_same_statistics(fit(f"{left} ~ x", data), expected)


def test_only_an_outer_plus_separates_targets(fit, data):
    targets = np.column_stack([data.y / data.a, data.b - data.a, np.log(data.y) ** 2])
    found = fit("y / a + (b - a) + log(y)^2 ~ .", data)
    assert_close(found.params, gramfit.fit(data[["x", "z"]], targets).params)


@pytest.mark.parametrize(
    ("formula", "meant"),
    [
        ("y + a - b ~ x", "y + a - b"),
        ("y + 1 ~ x", "y + 1"),
        ("y + a > 4 ~ x", "y + a > 4"),
        ("y ~ x + x**2", "x**2"),
        ("y ~ x^3", "x**3"),
        ("y ~ x**0.5", "x**0.5"),
        ("y ~ x**-1", "x**-1"),
        ("y ~ 2**x", "2**x"),
        ("y ~ x*x", "x*x"),
        ("y ~ x:z:x", "x*z*x"),
        ("y ~ log(x)**2", "log(x)**2"),
        ("y ~ (x:z)**2", "(x*z)**2"),
        ("y ~ (x + 1)**2", "(x+1)**2"),
        ("y ~ (x - 1)**2", "(x-1)**2"),
        ("y ~ a + (x - z)**2 + b", "(x-z)**2"),
        ("y ~ 1/x", "1/x"),
        ("y ~ x/100", "x/100"),
        ("y ~ 2*x", "2*x"),
        ("y ~ x + 5", "x+5"),
        ("y ~ x - z", "... - z"),
    ],
)
def test_arithmetic_among_terms_is_refused(fit, data, formula, meant):
    with pytest.raises(ValueError, match=re.escape(f"write I({meant})")):
        fit(formula, data)


def test_only_a_term_that_is_there_can_be_removed(fit, data):
    with pytest.raises(ValueError, match="removes A, which is not among"):
        fit("y ~ . - A", data)
    assert fit("y ~ . - a - b", data, weights="b").feature_names == ("x", "z")


@pytest.mark.parametrize("name", ["return", "class", "yield", "lambda", "in"])
def test_columns_named_like_keywords(fit, data, name):
    expected = gramfit.fit_formula("log(x) ~ scale(x):z + I(x * 2)", data)
    for spelt in (name, f"`{name}`"):
        formula = f"log({spelt}) ~ scale({spelt}):z + I(({spelt}) * 2)"
        assert_same_statistics(fit(formula, data.rename(columns={"x": name})), expected)


def test_methods_can_be_chained(data):
    found = gramfit.fit_formula("y ~ x.rolling(3).mean()", data, missing="drop")
    assert_same_statistics(found, gramfit.fit(data.x.rolling(3).mean(), data.y, missing="drop"))


@pytest.mark.parametrize(
    "right", ["x z", "x +", "x > 2", "(1 | a)", "log(x", "`x", "'x'", "x)", "I(x +)"]
)
def test_errors_are_plain_text(data, right):
    with pytest.raises(ValueError, match="cannot be used") as caught:
        gramfit.fit_formula(f"y ~ {right}", data)
    assert str(caught.value).isprintable()


def test_a_long_sum_is_read():
    names = tuple(f"x{j}" for j in range(3000))
    assert len(parse("y ~ " + " + ".join(names), names, frozenset()).right) == 3001

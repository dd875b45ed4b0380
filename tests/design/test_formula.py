import decimal
import math
import pickle
import re
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

import gramfit
from support.statistics import assert_close, assert_same_statistics

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture
def data(rng):
    x, group = rng.uniform(1, 3, 90), rng.choice(["a", "b", "c"], 90)
    y = x**2 + (group == "b") + rng.standard_normal(90)
    columns = {"y": y, "x": x, "z": rng.standard_normal(90), "group": group}
    return pd.DataFrame(columns | {"k": np.arange(90) % 9, "w": rng.uniform(1, 2, 90)})


@pytest.fixture(params=[pd.DataFrame, pl.from_pandas, pa.Table.from_pandas], ids=["pd", "pl", "pa"])
def convert(request):
    return request.param


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + I(x**2) + C(group)",
        "np.exp(y / 9) ~ x * group + z",
        "y ~ cr(x, df=5, constraints='center')",
        "y ~ 0 + np.log(x) + x:z",
        "y ~ bs(x, df=5) + C(k) + center(z)",
    ],
)
def test_agrees_with_statsmodels(data, convert, formula):
    fit, peer = gramfit.fit_formula(formula, convert(data)), smf.ols(formula, data).fit()
    assert_close(np.sort(fit.params), np.sort(peer.params))
    assert_close(np.sort(fit.stderr), np.sort(peer.bse))
    assert_close(fit.r2, peer.rsquared)
    new = data[data.group == "c"].iloc[:4].drop(columns="y")
    assert_close(fit.predict(convert(new)), peer.predict(new))
    assert_close(fit.predict_interval(convert(new)), peer.get_prediction(new).conf_int(obs=True).T)


def test_names_and_score(data):
    fit = gramfit.fit_formula("y ~ I(x**2) + group + C(k > 4)", data)
    assert fit.terms == ("intercept", "I(x ** 2)", "group[T.b]", "group[T.c]", "C(k > 4)[T.True]")
    assert isinstance(fit, gramfit.Fit)
    assert_close([fit.score(data), fit.score(data, data.y)], fit.r2)
    assert fit.predict(data[:0]).shape == (0,)
    assert fit.predict({"x": [2], "group": ["a"], "k": [0]}) == pytest.approx(
        fit.intercept + 4 * fit.coef[0]
    )


def test_intercept_option_several_targets_and_quoted_names(data):
    assert gramfit.fit_formula("y ~ x", data, intercept=False).terms == ("x",)
    both = gramfit.fit_formula("y + z ~ x", data, alpha=2)
    assert_close(both.coef, gramfit.fit(data.x, data[["y", "z"]], alpha=2).coef)
    spaced = data.rename(columns={"x": "a b"})
    expected = gramfit.fit_formula("y ~ x + log(x) + I(x**2)", data).params
    fit = gramfit.fit_formula("y ~ `a b` + log(`a b`) + I(Q('a b')**2)", spaced)
    assert_close(fit.params, expected)


def test_weights_and_clusters_by_name(data, convert):
    options = {"cov": "cluster", "weights": "w", "clusters": "k"}
    fit = gramfit.fit_formula("y ~ .", convert(data.drop(columns="group")), **options)
    options |= {"weights": data.w, "clusters": data.k}
    assert_same_statistics(fit, gramfit.fit(data[["x", "z"]], data.y, **options))


def test_indexes(data):
    repeated = data.set_axis(np.arange(90) % 4).assign(x=data.x.mask(data.k == 0).to_numpy())
    fit = gramfit.fit_formula("y ~ x + C(group)", repeated, weights="w", missing="drop")
    expected = gramfit.fit_formula("y ~ x + C(group)", data[data.k > 0], weights="w")
    assert_same_statistics(fit, expected)
    with pytest.raises(ValueError, match="different pandas indexes"):
        gramfit.fit_formula("y ~ x", data, weights=data.w[::-1])


@pytest.mark.parametrize("dtype", ["int8", "Int16", "float32"])
def test_small_types_neither_wrap_nor_round(data, convert, dtype):
    whole = data.assign(x=(40 * data.x).round())
    fit = gramfit.fit_formula("y ~ x + I(x**5)", convert(whole.astype({"x": dtype})))
    assert_same_statistics(fit, gramfit.fit(np.column_stack([whole.x, whole.x**5]), data.y))


def test_decimals_are_numbers(data, convert):
    exact = data.assign(x=[decimal.Decimal(f"{x:.2f}") for x in data.x])
    fit = gramfit.fit_formula("y ~ x", convert(exact))
    assert_same_statistics(fit, gramfit.fit(data.x.round(2), data.y))


@pytest.mark.parametrize("column", ["y", "x", "group", "k", "flag"])
def test_missing_values(data, convert, column):
    formula, gap = "y ~ center(x) + group + C(k) + flag", data.index.isin([4, 60])
    data = data.assign(flag=data.z > 0).convert_dtypes()
    data.loc[4, "group"] = "only in a dropped row"
    spoilt = convert(data.assign(**{column: data[column].mask(gap)}))
    with pytest.raises(ValueError, match=f"row 4, column '{column}'.* Pass missing="):
        gramfit.fit_formula(formula, spoilt)
    expected = gramfit.fit_formula(formula, data[~gap])
    dropped = gramfit.fit_formula(formula, spoilt, missing="drop")
    assert (dropped.n_rows, dropped.n_dropped, dropped.terms) == (88, 2, expected.terms)
    assert_same_statistics(dropped, expected)
    assert_same_statistics(gramfit.fit_formula(formula, spoilt, weights=~gap), expected)
    with pytest.raises(ValueError, match=f"row 4, column '{column}'.* Remove"):
        dropped.score(spoilt)


def test_values_that_the_formula_spoils(data):
    first, bad = (data.z < 0).argmax(), (data.z < 0).sum()
    for term in ("log(z)", "C(pd.cut(z, [0, 1, 9]))"):
        with pytest.raises(ValueError, match=rf"z.*\) is NaN at row {first}\."):
            gramfit.fit_formula(f"y ~ {term}", data)
        assert gramfit.fit_formula(f"y ~ {term}", data, missing="drop").n_dropped == bad
    with pytest.raises(ValueError, match=r"-inf at row 0, column 'log\(k\)'"):
        gramfit.fit_formula("y ~ log(k)", data)


@pytest.mark.parametrize("term", ["group", "C(group)", "x:C(group)"])
def test_an_unseen_category_is_an_error(data, convert, term):
    fit = gramfit.fit_formula(f"y ~ {term}", data)
    with pytest.raises(ValueError, match=r"has not seen: 'd'\. It knows 'a', 'b', 'c'"):
        fit.predict(convert(data.assign(group="d")))
    with pytest.raises(ValueError, match="has not seen: 1"):
        fit.predict_interval(convert(data.assign(group=1)))


def test_categories_keep_their_order_and_lose_unused_levels(data):
    order = ["unused", "c", "b", "a"]
    for frame in (
        data.assign(group=pd.Categorical(data.group, order)),
        pl.from_pandas(data).cast({"group": pl.Enum(order)}),
    ):
        fit = gramfit.fit_formula("y ~ group", frame)
        assert fit.feature_names == ("group[T.b]", "group[T.a]")
        assert_close(fit.predict(data), data.groupby("group").y.transform("mean"))


def test_the_callers_variables(data):
    power, knots, unused = 3, [2.0], np.zeros(10**5)
    formula = "y ~ I(math.pi * np.abs(z) ** power) + bs(x, knots=knots)"
    fit = gramfit.fit_formula(formula, data)
    expected = smf.ols(formula, data).fit().fittedvalues
    knots[0] = power / math.pi
    stored = pickle.dumps(fit)
    assert_close(pickle.loads(stored).predict(data), expected)
    assert len(stored) < unused.nbytes / 50


def test_a_variable_with_a_value_for_each_row_is_a_column(data):
    outside, gap = data.z.to_numpy(), data.k == 0
    fit = gramfit.fit_formula("y ~ outside", data.assign(y=data.y.mask(gap)), missing="drop")
    assert_close(fit.params, gramfit.fit(outside[~gap], data.y[~gap]).params)
    with pytest.raises(ValueError, match=r"lacks the column.*'outside'"):
        fit.predict(data)


def test_holds_no_rows(data):
    formula = "y ~ poly(x, 2) + C(group) + bs(z, df=4)"
    small, large = (gramfit.fit_formula(formula, pd.concat([data] * n)) for n in (1, 50))
    assert len(pickle.dumps(large)) < len(pickle.dumps(small)) + 50


def test_diagnose_takes_the_frame(data):
    data = data.assign(y=data.y + 5 * data.x**2, x=data.x.mask(data.k == 0))
    line, curve = (
        gramfit.fit_formula(formula, data, weights="w", missing="drop")
        for formula in ("y ~ x + group", "y ~ x + I(x**2) + group")
    )
    assert gramfit.diagnose(line, data).reset_pvalue < 1e-6
    assert gramfit.diagnose(curve, data, data.y).reset_pvalue > 0.05


@pytest.mark.parametrize(
    ("formula", "error", "message"),
    [
        ("x + z", ValueError, "has the form"),
        ("y ~ x | k | z", ValueError, "has the form"),
        ("y ~ x | log(z)", ValueError, "names of columns"),
        ("y ~ log(nope)", ValueError, "nope is neither a column nor a variable"),
        ("y ~ `no pe`", ValueError, "`no pe` is neither a column nor a variable"),
        ("y ~ x + (", ValueError, "cannot be used"),
        ("y ~ I(x +)", ValueError, "cannot be used"),
        ("y ~ absent", ValueError, "absent"),
        ("y ~ I(data.x)", ValueError, "Use columns of the frame"),
        ("y ~ 0", ValueError, "no terms"),
        ("y ~ I(day - day.min())", TypeError, "must give real numbers"),
        ("y ~ np.diff(x)", ValueError, "value for each of the 90 rows"),
        ("y ~ center(log(k))", ValueError, "infinite value at row 0"),
        ("y ~ Intercept", ValueError, "Rename"),
        ("y ~ day", TypeError, "'day' holds dates"),
        ("y ~ C(group, levels=['a', 'b'])", ValueError, "not among the levels"),
        ("group ~ x", TypeError, "target group holds categories"),
        (None, TypeError, "must be text"),
    ],
)
def test_bad_formulas(data, formula, error, message):
    data = data.assign(Intercept=data.z, day=pd.date_range("2020", periods=90))
    with pytest.raises(error, match=message):
        gramfit.fit_formula(formula, data)


def test_bad_frames_and_options(data):
    fit = gramfit.fit_formula("y ~ x", data)
    with pytest.raises(TypeError, match="held numbers"):
        fit.predict(data.astype(str))
    with pytest.raises(TypeError, match="needs a pandas"):
        fit.predict(np.ones((3, 1)))
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'v'"):
        gramfit.fit_formula("y ~ x", data, weights="v")
    with pytest.raises(ValueError, match=r"negative value .* row 3"):
        gramfit.fit_formula("y ~ x", data, weights=data.w.mask(data.index == 3, -1))
    with pytest.raises(ValueError, match="nothing to fit"):
        gramfit.fit_formula("y ~ x", data[:0])
    with pytest.raises(TypeError, match="unexpected keyword argument 'ridge'"):
        gramfit.fit_formula("y ~ x", data, ridge=1)


@pytest.mark.parametrize(
    "term",
    ["C(x)", "C(2 * x)", "C(k):C(k + 1):group", "bs(x, df=80)", "poly(x, 80)", "bs(x, df=9):C(k)"],
)
def test_a_design_too_large_for_memory_is_refused(data, monkeypatch, term):
    monkeypatch.setattr("gramfit.design.sizes.memory_bytes", lambda: 10**5)
    gramfit.fit_formula("y ~ x * C(k)", data)
    with pytest.raises(MemoryError, match=f"largest term is {re.escape(term)}"):
        gramfit.fit_formula(f"y ~ x + {term}", data)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_only_an_intercept(data, cov):
    fit = gramfit.fit_formula("y ~ 1", data, weights="w", cov=cov)
    peer = smf.wls("y ~ 1", data, weights=data.w).fit(
        cov_type=cov.replace("classical", "nonrobust")
    )
    assert (fit.terms, fit.coef.shape, fit.r2, fit.df_resid) == (("intercept",), (0,), 0, 89)
    assert_close([fit.intercept, *fit.stderr, fit.aic], [*peer.params, *peer.bse, peer.aic])
    assert_close(pickle.loads(pickle.dumps(fit)).predict(data[:2]), [fit.intercept] * 2)
    assert_close(np.ravel(fit.predict_interval(data[:1], kind="mean")), fit.conf_int()[0])
    y = data.y[:9]
    assert_close(fit.score(data[:9]), 1 - ((y - fit.intercept) ** 2).mean() / y.var(ddof=0))
    assert "intercept" in fit.summary()
    assert math.isnan(fit.condition)
    with pytest.raises(ValueError, match="only an intercept"):
        gramfit.diagnose(fit, data)


def test_a_power_of_a_sum_crosses_its_terms(data):
    assert gramfit.fit_formula("y ~ (x + z)**2", data).feature_names == ("x", "z", "x:z")


def test_columns_named_like_functions_or_numbers(data):
    expected = gramfit.fit_formula("y ~ log(x) + z + C(k)", data)
    renamed = data.rename(columns={"x": "log", "z": "C"})
    assert_same_statistics(gramfit.fit_formula("y ~ log(log) + C + C(k)", renamed), expected)
    numbered = data[["y", "x", "z"]].set_axis(["y", 0, 2], axis=1)
    assert_same_statistics(
        gramfit.fit_formula("y ~ .", numbered), gramfit.fit(data[["x", "z"]], data.y)
    )
    for formula in ("y ~ .", "y ~ `1`"):
        with pytest.raises(ValueError, match="named 1"):
            gramfit.fit_formula(formula, numbered.rename(columns={2: 1}))


def test_names_that_differ_in_punctuation_learn_apart(data):
    formula = "y ~ scale({}) + bs({}, df=4) + center({}):scale({})"
    expected = gramfit.fit_formula(formula.format("x", "z", "z", "w"), data)
    named = data.rename(columns={"x": "a+b", "z": "a-b", "w": "a_b"})
    fit = gramfit.fit_formula(formula.format("`a+b`", "`a-b`", "`a-b`", "a_b"), named)
    assert_same_statistics(fit, expected)
    assert_close(fit.predict(named[:3]), expected.predict(data[:3]))


def test_unseen_categories_are_nan_on_request(data, convert):
    fit = gramfit.fit_formula("y ~ x * group + C(k, contr.sum, levels=range(9))", data)
    new = data[:5].assign(group=["a", "new", "b", "c", "a"], k=[1, 2, 99, 3, 4])
    got = fit.predict(convert(new), unseen="nan")
    assert np.isnan(got).tolist() == [False, True, True, False, False]
    assert_close(got[[0, 3, 4]], fit.predict(new.iloc[[0, 3, 4]]))
    assert np.isnan(fit.predict_interval(convert(new[1:3]), unseen="nan")).all()
    with pytest.raises(ValueError, match="has not seen: 'new'"):
        fit.predict(convert(new), missing="nan")


def test_predict_leaves_the_warning_filters_alone(data):
    """They are shared by all threads, so one thread would undo another's."""
    seen = []

    def watched(values):
        seen.append(list(warnings.filters))
        return values

    fit = gramfit.fit_formula("y ~ watched(x) + group", data)
    seen.clear()
    fit.predict(data)
    assert seen == [warnings.filters]


def test_predict_from_threads(data):
    fit = gramfit.fit_formula("y ~ center(x) + group", data)
    frames = [data[:4], data[:4].assign(group="new")] * 8
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda rows: fit.predict(rows, unseen="nan"), frames))
    np.testing.assert_array_equal(got, [fit.predict(data[:4]), np.full(4, np.nan)] * 8)


def test_a_missing_extra_is_named(data, monkeypatch):
    for module in (
        "learning",
        "formula",
        "evaluate",
        "coding",
        "syntax",
        "values",
        "allowed",
        "streamed",
        "formulaic_internals",
    ):
        monkeypatch.delitem(sys.modules, f"gramfit.design.{module}", raising=False)
    monkeypatch.delattr("gramfit.design.coding", raising=False)
    monkeypatch.setitem(sys.modules, "formulaic", None)
    with pytest.raises(ImportError, match="'formula' extra"):
        gramfit.fit_formula("y ~ x", data)

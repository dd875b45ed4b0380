"""Which rows the code in a formula sees, and what it keeps from them."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import gramfit
from support.statistics import assert_close, assert_same_statistics

pytestmark = pytest.mark.usefixtures("either_backend")


def demean(values):
    return values - np.mean(values.to_numpy())


def previous(values):
    return np.r_[np.nan, values.to_numpy()[:-1]]


@pytest.fixture
def whole(rng):
    columns = {name: rng.uniform(1, 3, 60) for name in ("y", "x", "z")}
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(60), "D")
    return pd.DataFrame(columns | {"g": rng.choice(["a", "b"], 60), "t": days, "w": 1.0})


@pytest.fixture
def gappy(whole):
    gaps = {"y": [5, 30], "x": [11, 12, 40], "g": [20], "t": [25]}
    frame = whole.assign(
        **{name: whole[name].mask(whole.index.isin(at)) for name, at in gaps.items()}
    )
    return frame.assign(
        w=np.where(whole.index.isin([17, 50]), 0, 1.0),
        flag=(whole.z > 2).astype("boolean").mask(whole.index == 33),
    )


ON_ALL_ROWS = {
    "lag(x, 2)": lambda d: d.x.shift(2),
    "x - x.shift()": lambda d: d.x.diff(),
    "x.rolling(3).mean()": lambda d: d.x.rolling(3).mean(),
    "x.groupby(g).shift()": lambda d: d.x.groupby(d.g).shift(),
    "x.groupby(g).rolling(2).sum().droplevel(0)": lambda d: d.x + d.x.groupby(d.g).shift(),
    "previous(x)": lambda d: d.x.shift().where(d.x.notna()),
    "z.cumsum()": lambda d: d.z.cumsum(),
    "np.arange(len(z))": lambda d: np.arange(60),
    "lag(x) > 2": lambda d: (d.x.shift() > 2).astype(float).where(d.x.shift().notna()),
    "~lag(flag)": lambda d: 1 - d.flag.astype(float).shift(),
    "x.ffill()": lambda d: d.x.ffill(),
    "x.fillna(z)": lambda d: d.x.fillna(d.z),
    "x.isna()": lambda d: d.x.isna(),
    "flag.fillna(True)": lambda d: d.flag.fillna(True),
    "np.where(np.isnan(x), 0, log(x))": lambda d: np.log(d.x).fillna(0),
    "g.fillna('a') == 'a'": lambda d: d.g != "b",
}


@pytest.mark.parametrize("code", ON_ALL_ROWS)
def test_lags_and_fills_come_before_rows_are_dropped(gappy, code):
    options = {"weights": gappy.w, "missing": "drop"}
    fit = gramfit.fit_formula(f"y ~ I({code})", gappy, **options)
    expected = gramfit.fit(ON_ALL_ROWS[code](gappy), gappy.y, **options)
    assert (fit.n_rows, fit.n_dropped) == (expected.n_rows, expected.n_dropped)
    assert_same_statistics(fit, expected)


@pytest.mark.parametrize(
    "term",
    [
        "I(x > 2) + I(g == 'a') + I(~flag)",
        "C(x.astype(int)) + g.map(str.upper) + C(t.dt.month)",
        "x.apply(lambda x: int(9 * x)) + np.where(x > 2, z, 0)",
        "bs(x, knots=np.quantile(x, [0.5])) + scale(z)",
        "g.str.replace('a', 'c') + I(x * ~g.str.contains('a'))",
        "demean(x) + pd.qcut(z, 3)",
        "I(x - x.mean()) + I(z.groupby(g).rank())",
    ],
)
def test_other_code_is_as_if_dropped_rows_were_absent(gappy, term):
    names = [
        name for name in ("y", "x", "g", "t", "flag") if name in re.findall(r"\w+", f"y {term}")
    ]
    fit = gramfit.fit_formula(f"y ~ {term}", gappy, weights="w", missing="drop")
    expected = gramfit.fit_formula(f"y ~ {term}", gappy[gappy.w > 0].dropna(subset=names))
    assert fit.terms == expected.terms
    assert_same_statistics(fit, expected)


def test_a_gap_that_is_filled_is_no_error(gappy, whole):
    fit = gramfit.fit_formula("z ~ x.fillna(x.mean())", gappy)
    assert_same_statistics(fit, gramfit.fit(gappy.x.fillna(gappy.x.mean()), gappy.z))
    assert_close(fit.predict({"x": None}), [fit.intercept + fit.coef[0] * gappy.x.mean()])
    with pytest.raises(ValueError, match=r"lag\(z\) is NaN at row 0\. Pass missing="):
        gramfit.fit_formula("y ~ lag(z)", whole)


def test_a_transform_learns_around_gaps_that_the_formula_makes(whole):
    step = whole.x.diff()
    fit = gramfit.fit_formula("y ~ scale(x.diff())", whole, missing="drop")
    expected = gramfit.fit((step - step.mean()) / step.std(), whole.y, missing="drop")
    assert_close([fit.params, fit.stderr], [expected.params, expected.stderr])
    got = fit.predict(whole[20:30], missing="nan")
    assert np.isnan(got[0])
    assert_close(got[1:], fit.predict(whole, missing="nan")[21:30])


@pytest.mark.parametrize(
    "code",
    [
        "(x - x.mean()) / np.std(x)",
        "x > x.median()",
        "(t - t.min()).dt.days",
        "x / x.iloc[0]",
        "x - x[g == 'a'].max()",
        "x / x.diff().std()",
        "np.digitize(x, np.quantile(x, [0.3, 0.6]))",
        "g.map(y.groupby(g).mean())",
        "center(x) * center(x)",
    ],
)
def test_summaries_keep_their_fitted_values(whole, code):
    fit = pickle.loads(pickle.dumps(gramfit.fit_formula(f"z ~ I({code})", whole)))
    fitted = fit.predict(whole)
    assert_close(((whole.z - fitted) ** 2).sum(), fit.rss)
    for rows in (slice(7, 8), slice(40, 55)):
        assert_close(fit.predict(whole[rows]), fitted[rows])


@pytest.mark.parametrize(
    "code",
    [
        "x.rank()",
        "demean(x)",
        "x / len(x)",
        "x.cumsum()",
        "pd.cut(x, 3, labels=False)",
        "x.groupby(g).transform('mean')",
        "g.astype('category').cat.codes",
    ],
)
def test_code_that_would_learn_anew_applies_only_to_the_fitted_rows(whole, code):
    whole = whole.sort_values("g")
    fit = gramfit.fit_formula(f"y ~ I({code})", whole)
    assert_close(fit.score(whole), fit.r2)
    for other in (whole[40:], whole.assign(x=whole.x + 1, g=whole.g + "2")):
        with pytest.raises(ValueError, match="depends on all the rows"):
            fit.predict(other)


def test_bins_do_not_pass_for_rowwise_by_chance():
    """The halves have the whole range, and the first and last rows alternate between its ends."""
    x = np.r_[np.tile([0.0, 9], 3), np.arange(48) * 7 % 10, np.tile([0.0, 9], 3)]
    table = pd.DataFrame({"x": x, "y": np.sin(x)})
    fit = gramfit.fit_formula("y ~ I(pd.cut(x, 3, labels=False))", table)
    with pytest.raises(ValueError, match="depends on all the rows"):
        fit.predict(table[table.x < 5])


def test_a_column_that_is_mostly_gaps_is_no_summary(whole):
    fit = gramfit.fit_formula(
        "y ~ I(x.fillna(z).abs() + few.abs())", whole.assign(few=whole.z[:9]), missing="drop"
    )
    expected = gramfit.fit((whole.x + whole.z)[:9].to_numpy(), whole.y[:9])
    assert_close(fit.predict(whole.assign(few=whole.z)), expected.predict(whole.x + whole.z))


@pytest.mark.parametrize("code", ["pd.factorize(day)[0]", "day.astype('category').cat.codes"])
def test_codes_learnt_from_periodic_rows_are_refused_on_new_ones(code):
    frame = pd.DataFrame({"day": list("abcde") * 12, "y": np.arange(60.0) % 5})
    fit = gramfit.fit_formula(f"y ~ I({code})", frame)
    with pytest.raises(ValueError, match="depends on all the rows"):
        fit.predict({"day": ["c"]})

"""Categories stay codes, and have the names and columns that formulaic gives them."""

import tracemalloc

import formulaic
import numpy as np
import pandas as pd
import pytest

import gramfit
from support.statistics import assert_close, assert_same_statistics

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture
def data(rng):
    rows = np.arange(420)
    numbers = {name: rng.uniform(1, 3, 420) for name in ("y", "x", "z", "w")}
    labels = {"a": np.array(list("fedcba"))[rows % 6], "b": np.array(list("pqrst"))[rows % 5]}
    return pd.DataFrame(numbers | labels | {"k": rows % 7, "one": "same"})


@pytest.mark.parametrize(
    "terms",
    [
        "x + a * b + z",
        "0 + a:b + x:C(k)",
        "b:a + one + 2.5:a:x",
        "a * poly(x, 2) + bs(z, df=3):b",
        "C(a, contr.treatment('c')) * x + C(k, contr.sum) + C(b, contr.helmert):z",
        "C(k, contr.poly) + x:C(b, contr.diff):C(k > 3) + bs(z, df=4, include_intercept=True)",
        "C(k, levels=[6, 5, 4, 3, 2, 1, 0]) + C(a, contr.SAS)",
    ],
)
def test_names_and_columns_are_formulaics(data, terms):
    fit = gramfit.fit_formula(f"y ~ {terms}", data, weights="w", cov="HC1")
    X = pd.DataFrame(formulaic.model_matrix(terms, data))
    intercept, X = "Intercept" in X, X.drop(columns="Intercept", errors="ignore")
    expected = gramfit.fit(X, data.y, weights=data.w, intercept=intercept, cov="HC1")
    assert fit.terms == expected.terms
    assert_close([fit.params, fit.stderr], [expected.params, expected.stderr])
    assert_close(
        fit.predict_interval(data[:9], weights=2), expected.predict_interval(X[:9], weights=2)
    )
    assert_close(fit.score(data), expected.score(X, data.y))


@pytest.mark.parametrize("terms", ["a * x + z", "poly(z, 2):a + x", "one + x + a + z"])
def test_gaps_among_codes(data, terms):
    gaps = {"a": [3, 4, 5], "x": [5, 9], "y": [30], "one": [40]}
    gappy = data.assign(**{k: data[k].mask(data.index.isin(at)) for k, at in gaps.items()})
    gappy.loc[[30, 50], ["a", "w"]] = [["rare", 1], ["rare", 0]]
    fit = gramfit.fit_formula(f"y ~ {terms}", gappy, weights="w", missing="drop")
    lost = [3, 4, 5, 9, 30] + [40] * ("one" in terms)
    expected = gramfit.fit_formula(f"y ~ {terms}", data.drop([*lost, 50]), weights="w")
    assert (fit.terms, fit.n_dropped) == (expected.terms, len(lost))
    assert_same_statistics(fit, expected)
    got = fit.predict(gappy, missing="nan", unseen="nan")
    assert np.flatnonzero(np.isnan(got)).tolist() == [*lost, 50]
    assert np.isnan(fit.predict(gappy[3:6], missing="nan")).all()


def test_the_summary_names_the_terms_that_cost_rows(data):
    gappy = data.assign(x=data.x.mask(data.index < 3), y=data.y.mask(data.index == 9))
    summary = gramfit.fit_formula("y ~ log(x) + z", gappy, missing="drop").summary()
    assert "3 in 'log(x)', 1 in 'y'." in " ".join(summary.split())


def test_no_dummies_are_built(rng):
    n, levels = 100_000, 300
    frame = {"g": rng.integers(levels, size=n), "x": rng.random(n), "y": rng.random(n)}
    gramfit.fit_formula("y ~ x + C(g > 9)", frame)
    tracemalloc.start()
    fit = gramfit.fit_formula("y ~ x + C(g)", frame)
    fitted = fit.predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * n * levels / 4
    assert_close(np.bincount(frame["g"], fitted), np.bincount(frame["g"], frame["y"]))


def test_options_of_fit(data):
    X = pd.DataFrame(formulaic.model_matrix("x + z + C(k)", data)).iloc[:, 1:]
    for options in ({"bounds": (0, None)}, {"cov": "HAC", "lags": 2}):
        fit = gramfit.fit_formula("y ~ x + z + k", data, categorical=["k"], **options)
        expected = gramfit.fit(X, data.y, **options)
        assert_close(fit.params, expected.params)
    assert_close(fit.stderr, expected.stderr)
    assert fit.terms[3] == "k[T.1]"


def test_absorbed_effects_are_those_of_dummies(data):
    data = data.assign(b=data.b.mask(data.index == 7), cell=data.b + data.k.astype(str))
    data = data.assign(cell=data.cell.mask(data.b.isna()), g=list("uvw") * 70 + ["u"] * 210)
    options = {"missing": "drop", "weights": "w"}
    fit = gramfit.fit_formula("y ~ 0 + log(x) + g | a + b:k", data, **options)
    dummies = gramfit.fit_formula("y ~ log(x) + g + a + cell", data, **options)
    assert (fit.terms, list(fit.effects), fit.n_dropped) == (dummies.terms[1:4], ["a", "b:k"], 1)
    assert_close([fit.coef, fit.stderr], [dummies.coef[:3], dummies.stderr[1:4]])
    assert_close(fit.predict(data[20:29]), dummies.predict(data[20:29]))
    assert_close(fit.predict(data.iloc[0]), dummies.predict(data[:1]))
    assert np.isnan(fit.predict(data[:1].assign(k=99), unseen="nan")).all()

    options |= {"cov": "cluster", "clusters": ["a", "k"]}
    frame = data[["y", "x", "w", "a", "k", "cell"]]
    by_bar = gramfit.fit_formula("y ~ . | a + cell", frame, **options)
    for absorb in (["a", "cell"], data[["a", "cell"]]):
        other = gramfit.fit_formula("y ~ x", frame, absorb=absorb, **options)
        assert_close([other.coef, other.stderr], [by_bar.coef, by_bar.stderr])
        assert_close(other.predict(frame[:3]), by_bar.predict(frame[:3]))
    with pytest.raises(ValueError, match="Use one"):
        gramfit.fit_formula("y ~ x | a", data, absorb="k")


def test_crossed_labels_stay_apart_and_a_bar_in_code_is_or(data):
    frame = data.assign(a=["p:q", "p"] * 210, b=["r", "q:r"] * 210)
    assert len(gramfit.fit_formula("y ~ x | a:b", frame).effects["a:b"][0]) == 2
    fit = gramfit.fit_formula("y ~ I((x > 2) | (z > 2))", data)
    assert_same_statistics(fit, gramfit.fit((data.x > 2) | (data.z > 2), data.y))


def test_an_instrument_keeps_the_margins_that_it_makes(data):
    """Beside an intercept, a:b also makes the columns of b."""
    crossed, written = (
        gramfit.fit_formula(f"y ~ z | x ~ {instruments}", data) for instruments in ("a:b", "a * b")
    )
    assert crossed.terms == written.terms == ("intercept", "z", "x")
    assert_close([crossed.params, crossed.stderr], [written.params, written.stderr])


def test_a_refit_without_singletons_runs_no_code_again(data):
    calls = []

    def counted(values):
        calls.append(len(values))
        return 2 * values

    lone = pd.concat([data, data[:1].assign(k=99, a="rare")], ignore_index=True)
    fit = gramfit.fit_formula("y ~ counted(x) + a | k", lone)
    assert calls.count(len(lone)) == 1
    assert_same_statistics(fit, gramfit.fit_formula("y ~ I(2 * x) + a | k", data))

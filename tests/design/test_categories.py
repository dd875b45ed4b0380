"""Categories in memory, against the dense fit of explicit dummies."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import _limits
from gramfit.sources import memory
from support.categories import NAMED, SIZES, assert_same_fit, dummies, houses
from support.memory import peak_growth

pytestmark = pytest.mark.usefixtures("either_backend")

X, Y = houses()
ALL = [*NAMED, "size"]
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)) * 1.0


def fit(X=X, y=Y, **options):
    return gramfit.fit(X, y, categorical=NAMED, **options)


def test_terms_stand_where_their_column_stood():
    assert fit().feature_names == (
        *("area", "town[T.north]", "town[T.south]", "town[T.west]", "age"),
        *("size[T.medium]", "size[T.large]", "floor[T.10]", "floor[T.33]"),
    )


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ({}, []),
        ({"intercept": False}, ["town"]),
        ({"alpha": 3.0}, ALL),
        ({"alpha": 3.0, "intercept": False, "weights": WEIGHTS}, ALL),
        ({"l1": 30.0}, ALL),
        ({"solver": "cg"}, []),
        ({"solver": "pinv", "refine": True}, []),
        ({"weights": WEIGHTS, "weight_kind": "frequency"}, []),
        ({"weights": WEIGHTS, "cov": "HC3"}, []),
        ({"cov": "cluster", "clusters": np.arange(len(X)) % 30}, []),
        ({"cov": None}, []),
    ],
)
def test_options(options, keep):
    y = np.column_stack([Y, Y**2])
    stderr = not (keep == ALL or options.get("solver") == "cg" or options == {"cov": None})
    expected = gramfit.fit(dummies(X, keep=keep), y, **options)
    assert_same_fit(found := fit(y=y, **options), expected, stderr)
    assert_allclose(found.predict(X), expected.predict(dummies(X, keep=keep)), 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC2"},
        {"cov": "HC3", "weights": 0.3 * np.r_[1, 1, WEIGHTS[2:]]},
        {"cov": "HC3", "weights": np.r_[1, 2, WEIGHTS[2:]], "weight_kind": "frequency"},
    ],
)
def test_a_level_with_one_row_costs_no_pass(options):
    table = X.assign(town=["x", "y", *X["town"][2:]])
    with pytest.warns(gramfit.RankWarning, match="row of leverage 1"):
        found, expected = fit(table, **options), gramfit.fit(dummies(table), Y, **options)
    assert np.isnan(found.stderr).sum() == (1 if "weight_kind" in options else 2)
    assert_allclose(found.stderr, expected.stderr, 1e-9)
    assert found.passes == fit(table, **options | {"cov": "classical"}).passes + 1


def test_a_formula_with_no_term_predicts_nothing_for_an_unknown_level():
    found = gramfit.fit_formula("y ~ town", {"y": [1.0, 2, 6], "town": ["a"] * 3})
    assert_allclose(found.predict({"town": ["a"]}, unseen="nan"), [3])
    for level in ("b", None):
        with pytest.raises(ValueError, match="town is missing or unseen"):
            found.predict({"town": ["a", level]}, missing="nan", unseen="nan")


def test_ridge_is_that_of_one_hot_encoding():
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import OneHotEncoder

    expected = Ridge(2.0).fit(OneHotEncoder(sparse_output=False).fit_transform(X[NAMED]), Y)
    assert_allclose(fit(X[NAMED], alpha=2.0).coef, expected.coef_, 1e-9)


def test_penguins(public_data):
    import statsmodels.formula.api as smf

    path, names = public_data / "real" / "penguins_raw.csv", ["Species", "Island", "Sex"]
    frame = pd.read_csv(path).rename(columns={"Body Mass (g)": "mass"})
    expected = smf.ols("mass ~ Species + Island + Sex", frame).fit()
    found = gramfit.fit(frame[names], frame["mass"], categorical=names, missing="drop")
    assert list(found.feature_names) == list(expected.params.index[1:])
    assert_allclose([found.params, found.stderr], [expected.params, expected.bse], 1e-9)
    assert found.n_rows == expected.nobs


@pytest.mark.parametrize(
    "make",
    [
        lambda: pl.from_pandas(X).with_columns(pl.col("size").cast(pl.String).cast(pl.Enum(SIZES))),
        lambda: pa.concat_tables(map(pa.Table.from_pandas, [X[:100], X[100:]])),
        lambda: {name: column.array for name, column in X.items()},
    ],
)
def test_libraries_in_short_blocks(make, monkeypatch):
    monkeypatch.setattr(memory, "_COPIED_NUMBERS", 64)
    found, expected = fit(make()), gramfit.fit(dummies(X), Y)
    assert_same_fit(found, expected)
    assert_allclose(found.predict(make()), expected.predict(dummies(X)))


def test_positions_in_arrays_and_lists():
    plain = X[["area", "floor", "age"]].set_axis(["x0", "x1", "x2"], axis=1)
    expected = gramfit.fit(dummies(plain, ["x1"]), Y)
    for table in (plain.to_numpy(), plain.to_numpy(object), plain.to_numpy().tolist(), plain):
        assert_same_fit(found := gramfit.fit(table, Y, categorical=[-2]), expected)
        assert_allclose(found.predict(plain.to_numpy()), expected.predict(dummies(plain, ["x1"])))
    rows = X[["area", "town"]].to_numpy().tolist()
    assert gramfit.fit(rows, Y, categorical=1).feature_names[:2] == ("x0", "x1[T.north]")
    assert gramfit.fit(X["size"], Y).feature_names == ("size[T.medium]", "size[T.large]")


def test_names_of_levels():
    day = datetime.datetime(2024, 3, 9)
    for column, names in [
        (np.array([0.1, 2, -3], "f4"), ["-3", "0.1", "2"]),
        ([True, False, True], ["False", "True"]),
        ([2**62 + 1, 2**62, 7], ["7", str(2**62), str(2**62 + 1)]),
        (["10", "2", "b"], ["10", "2", "b"]),
        ([day, day, day.replace(hour=5)], ["2024-03-09", "2024-03-09T05:00"]),
        (pd.cut([1, 6, 11], [0, 5, 10, 15]), ["(0, 5]", "(5, 10]", "(10, 15]"]),
    ]:
        found = gramfit.fit({"v": column}, [1, 2, 4], categorical="v", alpha=1.0)
        assert list(found.feature_names) == [f"v[{name}]" for name in names]


def test_no_term_for_a_level_with_no_rows():
    table, y, weights = X.copy(), Y.copy(), np.ones(len(X))
    table["size"] = table["size"].cat.set_categories(["tiny", *SIZES, "huge", "vast"])
    table["only"] = pd.Categorical(["one"] * len(X))
    table.loc[0, "size"], y[0] = "huge", np.nan
    table.loc[1, "town"], weights[1] = "abbey", 0
    table.loc[2, "town"] = table.loc[3, "only"] = None
    found = fit(table, y, weights=weights, missing="drop")
    assert_same_fit(found, gramfit.fit(dummies(X[4:]), Y[4:]))
    assert found.n_dropped == 3
    assert "1 in 'town', 1 in 'only', 1 in 'price'" in " ".join(found.summary().split())
    assert_allclose(
        gramfit.diagnose(found, table, y, weights=weights).vif,
        gramfit.diagnose(found, table[4:], y[4:]).vif,
    )
    predicted = found.predict(table[:5], missing="nan", unseen="nan")
    assert_array_equal(np.isnan(predicted), [1, 1, 1, 1, 0])
    with pytest.raises(ValueError, match="NaN at row 0, column 'only'"):
        fit(table[3:], y[3:])
    with pytest.raises(ValueError, match=r"all 240 have a missing value.*240 in 'town'"):
        fit(X.assign(town=None), missing="drop")


def test_nested_categories_are_named():
    table = X.assign(side=X["town"].isin(["east", "west"]).astype("category"))
    with pytest.warns(gramfit.RankWarning, match=r"'town\[T.north\]', .*'side\[T.True\]'"):
        found = fit(table)
    with pytest.warns(gramfit.RankWarning):
        assert_same_fit(found, gramfit.fit(dummies(table), Y))


@pytest.mark.parametrize(
    "twin", ["O\u2019H\xe9", "O'He\u0301", "O'H\xe9 ", "O'H\xe9\0", "o'h\xc9", "\uff2f'H\xe9."]
)
def test_levels_that_look_alike_are_pointed_out(twin):
    with pytest.warns(UserWarning, match=r"'town' has the levels .* look alike"):
        found = fit(X.assign(town=X["town"].replace({"east": "O'H\xe9", "west": twin})))
    assert_allclose(found.rss, fit().rss)


def test_a_column_is_tested_by_its_name():
    table = X.assign(**{"town[extra]": X["age"] ** 2})
    full, without = fit(table), gramfit.fit(dummies(table.drop(columns="town")), Y)
    found = full.test(["town"])
    assert found.df == (3, full.df_resid)
    assert_allclose(found.statistic, (without.rss - full.rss) / 3 / full.sigma**2)


def test_large_means_beside_categories():
    table = X.assign(age=X["age"] + 1.7e9)
    assert_allclose(fit(table).coef, fit(table.assign(age=table["age"] - 1.7e9)).coef, 1e-9)


def test_more_levels_than_rows_with_a_penalty(rng):
    table = pd.DataFrame({name: pd.Categorical(rng.integers(0, 999, 250)) for name in "abc"})
    y = rng.normal(size=250)
    found = gramfit.fit(table, y, alpha=1.0)
    assert_same_fit(found, gramfit.fit(dummies(table, keep="abc"), y, alpha=1.0), stderr=False)


def test_predict_matches_levels_by_value():
    model, dense = fit(), gramfit.fit(dummies(X), Y)
    expected = dense.predict(dummies(X))
    for changed in (
        X.assign(size=X["size"].cat.set_categories(["unused", *SIZES[::-1]])),
        X.assign(size=X["size"].astype(str), town=X["town"].astype("category")),
        X.assign(floor=X["floor"] * 1.0),
        X.assign(floor=X["floor"].astype(str), other="ignored").iloc[:, ::-1],
    ):
        assert_allclose(model.predict(changed), expected)
    for row in (X.iloc[7], X.iloc[7].to_dict()):
        assert_allclose(model.predict(row), expected[[7]])
    assert model.predict(X[:0]).shape == (0,)
    assert_allclose(model.predict_interval(X), dense.predict_interval(dummies(X)))
    assert_allclose(model.score(X[:9], Y[:9]), dense.score(dummies(X)[:9], Y[:9]))


def test_unseen_and_missing_are_separate():
    model, new = fit(), X[:4].copy()
    new.loc[1, "town"] = "abbey"
    with pytest.raises(ValueError, match=r"row 1: 'abbey'.*unseen=\"nan\"") as caught:
        model.predict(new, missing="nan")
    assert (caught.value.row, caught.value.column) == (1, "town")
    with pytest.raises(ValueError, match="has not seen"):
        model.score(new, Y[:4])
    expected = np.where([0, 1, 0, 0], np.nan, model.predict(X[:4]))
    assert_allclose(model.predict(new, unseen="nan"), expected)
    assert_array_equal(np.isnan(model.predict_interval(new, unseen="nan")[0]), [0, 1, 0, 0])
    for name in ("size", "age"):
        (gap := new.copy()).loc[2, name] = np.nan
        with pytest.raises(ValueError, match=f"NaN at row 2, column '{name}'"):
            model.predict(gap, unseen="nan")
        assert_array_equal(np.isnan(model.predict(gap, missing="nan", unseen="nan")), [0, 1, 1, 0])


def test_ridge_cv_and_diagnose():
    alphas, options = [0.1, 10.0], {"folds": 3, "weights": WEIGHTS}
    found = gramfit.ridge_cv(X, Y, alphas, categorical=NAMED, **options)
    expected = gramfit.ridge_cv(dummies(X, keep=ALL), Y, alphas, **options)
    assert_allclose(found.cv_mse, expected.cv_mse, 1e-9)
    assert_allclose(found.fit.predict(X), expected.fit.predict(dummies(X, keep=ALL)), 1e-9)
    dense = gramfit.fit(dummies(X), Y)
    assert str(gramfit.diagnose(fit(), X, Y)) == str(gramfit.diagnose(dense, dummies(X), Y))


@pytest.mark.parametrize(
    ("table", "categorical", "message"),
    [
        (X, None, r"'town' holds text.*categorical=\.\.\."),
        (X, ["town", "twon"], "categorical has 'twon'"),
        (X, ["town", 5], "categorical has 5"),
        (X, [False, True], "must name columns"),
        (X.assign(**{"town[T.west]": 1.0}), NAMED, "Two terms"),
        (X.assign(town=[[1]] * len(X)), NAMED, "'town' must hold numbers, text"),
        ({"a": Y, "b": ["x"]}, "b", "one value for each row"),
    ],
)
def test_refusals(table, categorical, message):
    with pytest.raises(ValueError, match=message):
        gramfit.fit(table, Y, categorical=categorical)


def test_a_lone_category_of_one_level_fits_the_mean(tmp_path):
    table, options = X[["town"]].assign(town="a"), {"categorical": "town"}
    for found in (
        gramfit.fit(table, Y, **options),
        gramfit.fit_batches([(table, Y)], **options),
        gramfit.Moments().update(table, Y, **options).fit(),
    ):
        found.save(tmp_path / "model")
        for fit in found, gramfit.load(tmp_path / "model"):
            np.testing.assert_allclose(fit.stderr, [np.std(Y, ddof=1) / len(Y) ** 0.5])
            np.testing.assert_allclose(fit.predict(table[:1], unseen="nan"), [np.mean(Y)])
    with pytest.raises(ValueError, match=r"'town' is missing or unseen.*only an intercept"):
        found.predict({"town": ["a", "b"]}, unseen="nan")


def test_an_id_in_a_formula_is_fitted_as_released(rng):
    table = pd.DataFrame({"x": rng.normal(size=600), "y": rng.normal(size=600), "id": range(600)})
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit_formula("y ~ x + C(id)", table)
    np.testing.assert_allclose(fit.predict(table), table["y"], atol=1e-9)


def test_an_id_is_refused_where_it_cannot_fit(rng, monkeypatch):
    table = {"x": rng.normal(size=3000), "id": np.arange(3000)}
    with pytest.raises(ValueError, match=r"'id' has 3,000 levels in 3,000 rows.*Leave it out"):
        gramfit.fit(table, table["x"], categorical="id")
    monkeypatch.setattr(_limits, "memory_bytes", lambda: 1e8)
    with pytest.raises(MemoryError, match="'id' has 3,000 levels"):
        gramfit.fit(table, table["x"], categorical="id", alpha=1.0)


def test_summary_shows_every_column_among_many_levels(rng):
    table = {"a": rng.integers(0, 150, 2000), "x": rng.normal(size=2000), "b": np.arange(2000) % 70}
    found = gramfit.fit(table, rng.normal(size=2000), categorical=["a", "b"])
    lines = found.summary().splitlines()
    assert len(lines) < 70
    assert {"intercept", "a[T.1]", "x", "b[T.1]", "..."} <= {line.split(" ")[0] for line in lines}
    assert "Reference levels: a = 0, b = 0." in lines
    assert "a[T.149]" in found.summary(full=True)


def test_codes_are_not_copied(either_backend):
    if either_backend == "numpy":
        pytest.skip("the reference makes its dummies a few rows at a time")
    setup = """
        import pandas as pd
        codes, y = rng.integers(0, 20, (2, 4_000_000), np.int8), rng.normal(size=4_000_000)
        table = pd.DataFrame({j: pd.Categorical.from_codes(codes[j], range(21)) for j in range(2)})
        gramfit.fit(table[:99_999], y[:99_999])
    """
    assert peak_growth(setup, "gramfit.fit(table, y)") < 4_000_000


def test_a_categorical_of_numbers_is_a_category_outside_a_series_too(either_backend):
    X = pd.Categorical([1, 2, 3, 1, 2, 3])
    fit = gramfit.fit(X, [1, 5, 2, 1, 5, 2])
    assert_allclose(fit.params, [1, 4, 1])
    assert_allclose(fit.predict(X[1:3]), [5, 2])

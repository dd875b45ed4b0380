"""Groups from any table, with formulas and categories: their rows, frames and files."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import fit_groups
from gramfit.many import groups as group_sums
from support.problems import easy

FORMULA = "y ~ x + sector"


@pytest.fixture
def frame(rng):
    """Day 1 lacks a level, day 2 the reference level, and day 3 all but one."""
    frame = pd.DataFrame({"day": rng.integers(0, 4, 300), "x": rng.standard_normal(300)})
    choices = ["abc", "ab", "bc", "c"]
    frame["sector"] = [rng.choice(list(choices[day])) for day in frame.day]
    return frame.assign(y=frame.x * frame.day + (frame.sector == "b") + rng.standard_normal(300))


def residuals_by_loop(frame, formula=FORMULA):
    fitted = pd.Series(np.nan, frame.index)
    for _, own in frame.groupby("day"):
        fitted[own.index] = gramfit.fit_formula(formula, own).predict(own)
    return (frame.y - fitted).to_numpy()


@pytest.mark.parametrize("formula", [FORMULA, "y ~ x * sector", "y ~ 0 + sector + x", None])
def test_residuals_are_those_of_each_groups_own_fit(backend, frame, formula):
    columns = {"formula": formula} if formula else {"y": "y", "categorical": ["sector"]}
    fits = fit_groups(frame, groups="day", **columns)
    expected = residuals_by_loop(frame, formula or FORMULA)
    assert_allclose(fits.residuals(frame), expected, atol=1e-12)
    assert_allclose(fits.predict(frame.drop(columns="y")), frame.y - expected, atol=1e-12)
    assert_allclose(
        fits.residuals(frame[["sector", "x"]], frame.y, frame.day), expected, atol=1e-12
    )


def test_what_rests_on_a_level_that_a_group_lacks_is_nan(backend, frame):
    fits = fit_groups(frame, formula=FORMULA, groups="day")
    assert fits.terms == ("intercept", "x", "sector[T.b]", "sector[T.c]")
    expected = [[0, 0, 0, 0], [0, 0, 0, 1], [1, 0, 1, 1], [1, 0, 1, 1]]
    assert_array_equal(np.isnan(fits.params), expected)
    assert_array_equal(np.isnan(fits.stderr), expected)
    for day, own in frame.groupby("day"):
        fit = gramfit.fit_formula(FORMULA, own)
        assert_allclose([fits.coef[day, 0], fits.stderr[day, 1]], [fit.coef[0], fit.stderr[1]])
    new = {"day": [0, 1, 2, 2, 3], "x": 1.0, "sector": list("ccacb")}
    assert np.isnan(fits.predict(new, unseen="nan")).tolist() == [False, True, True, False, True]
    with pytest.raises(ValueError, match="at row 1 is one that its group had no row of"):
        fits.predict(new)
    assert fits.predict(frame.iloc[7]) == fits.predict(frame)[7]


def test_a_lacking_level_excuses_no_other_dependence(frame):
    frame.loc[frame.day == 1, "x"] = 2.0
    with pytest.warns(gramfit.RankWarning, match=r"1 of 4 groups \(the first is 1\)"):
        fit_groups(frame, formula=FORMULA, groups="day")


def test_residuals_keep_their_digits_beside_large_means(backend, rng):
    (X, y), labels = easy(rng, 90, 2), np.arange(90) % 3
    X = np.round(X * 1024) / 1024
    far = fit_groups(X + 2.0**40, y, labels).residuals(X + 2.0**40, y, labels)
    assert_allclose(far, fit_groups(X, y, labels).residuals(X, y, labels), atol=1e-12)


def test_unknown_groups_and_missing_values(either_backend, frame):
    fits = fit_groups(frame[["day", "x", "y"]], "y", "day")
    new = pd.DataFrame({"day": [0, 9, None, 1], "x": [1, 1, 1, None]})
    assert np.isnan(fits.predict(new, missing="nan", unseen="nan")).tolist() == [False] + [True] * 3
    for rows, message in ([0, 1], "group 9.0 at row 1"), ([2], "no label"), ([3], "X has NaN"):
        with pytest.raises(ValueError, match=message):
            fits.predict(new.iloc[rows])
    with pytest.raises(ValueError, match=r"Give groups, or a table with the column\(s\) 'day'"):
        fits.predict(frame[["x"]])
    with pytest.raises(ValueError, match="'day' more than once"):
        fit_groups(frame, "y", ["day", "day"])
    with pytest.raises(TypeError, match="Use fit_rolling"):
        fits.forecast(frame)


@pytest.mark.parametrize("columns", [{"formula": FORMULA}, {"y": "y", "categorical": ["sector"]}])
def test_a_dropped_row_has_no_residual(either_backend, frame, columns):
    frame.loc[[3, 5], "day"] = 0
    frame.loc[3, "x"], frame.loc[5, "y"], frame.loc[8, "sector"] = np.nan, np.nan, None
    fits = fit_groups(frame, groups="day", missing="drop", **columns)
    residuals = fits.residuals(frame)
    assert np.flatnonzero(np.isnan(residuals)).tolist() == [3, 5, 8]
    assert_allclose(residuals[~np.isnan(residuals)], residuals_by_loop(frame.dropna()), atol=1e-12)
    assert fits[0].n_dropped == np.count_nonzero(frame.day[[3, 5, 8]] == 0)


def as_files(frame, folder):
    ordered = frame.reset_index(drop=True)
    for i in range(5):
        ordered[60 * i : 60 * i + 60].to_csv(folder / f"{i}.csv", index=False)
    return gramfit.scan(folder / "*.csv")


TABLES = {
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy": lambda frame, _: pl.from_pandas(frame).lazy(),
    "dask": lambda frame, _: dd.from_pandas(frame, npartitions=3),
    "files": as_files,
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("groups", ["day", ["day", "side"], "day:side"], ids=str)
def test_any_table_gives_the_same_fits(frame, tmp_path, kind, groups):
    frame = frame.sort_values("day", ascending=False, ignore_index=True)
    frame["side"] = np.where(np.arange(300) % 2, "left", "right")
    table, fits = TABLES[kind](frame, tmp_path), fit_groups(frame, formula=FORMULA, groups=groups)
    found = fit_groups(table, formula=FORMULA, groups=groups)
    assert list(found.to_frame()) == list(fits.to_frame())
    assert_allclose(found.params, fits.params, rtol=1e-9)
    assert_allclose(found.residuals(frame), fits.residuals(frame), atol=1e-12)
    assert_allclose(np.asarray(fits.residuals(table)), fits.residuals(frame), atol=1e-12)


@pytest.mark.parametrize("kind", TABLES)
def test_any_table_can_be_read_again(either_backend, frame, tmp_path, kind):
    """An exact fit needs more digits, and a slope at a lacking reference needs the rows."""
    frame["line"] = 3.0 + 2 * frame.x.round()
    table = TABLES[kind](frame.assign(whole=frame.x.round()), tmp_path)
    assert_allclose(fit_groups(table, formula="line ~ whole", groups="day").params, [[3, 2]] * 4)
    model = {"formula": "y ~ x * sector", "groups": "day"}
    assert_allclose(fit_groups(table, **model).params, fit_groups(frame, **model).params)


def test_a_stream_that_can_be_read_once(frame):
    table = pa.table(frame[["day", "x", "y"]])
    stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(7))
    assert_allclose(fit_groups(stream, "y", "day").params, fit_groups(table, "y", "day").params)


KEYS = {
    "categorical": pl.Series(["B", "A"] * 10, dtype=pl.Categorical),
    "enum": pl.Series(["B", "A"] * 10, dtype=pl.Enum(["B", "C", "A"])),
    "zoned": pl.Series([0, 10**12] * 10, dtype=pl.Datetime("us", "Asia/Tokyo")),
    "date": pl.Series([1, 2] * 10, dtype=pl.Date),
    "small": pl.Series([1, 2] * 10, dtype=pl.UInt8),
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_frame_joins_back_to_its_input(rng, kind):
    rows = pl.DataFrame({"key": KEYS[kind], "x": rng.random(20), "y": rng.random(20)})
    table = fit_groups(rows, "y", "key").to_frame("polars")
    assert table["key"].dtype == rows["key"].dtype
    assert len(rows.join(table, on="key")) == 20
    rows = rows.to_pandas()
    assert len(rows.merge(fit_groups(rows, "y", "key").to_frame(), on="key")) == 20


def test_streamed_groups_keep_their_categorical_type(frame, tmp_path):
    kind = pd.CategoricalDtype(["c", "unused", "b", "a"], ordered=True)
    frame = frame.astype({"sector": kind}).sort_values("sector", ignore_index=True)
    frame[:100].to_parquet(tmp_path / "1.parquet")
    frame[100:].to_parquet(tmp_path / "2.parquet")
    for table in (dd.from_pandas(frame, 3), gramfit.scan(tmp_path / "*.parquet")):
        found = fit_groups(table, formula="y ~ x", groups="sector").to_frame()
        pd.testing.assert_frame_equal(
            found, fit_groups(frame, formula="y ~ x", groups="sector").to_frame()
        )


def test_what_is_not_known_is_null(rng):
    fits = gramfit.fit_rolling(*easy(rng, 9, 1), 4)
    assert fits.to_frame("polars")["x0"].null_count() == 3
    assert fits.to_frame("pyarrow")["x0"].null_count == 3


@pytest.mark.parametrize("groups", ["day", "when", ["when", "side"]], ids=str)
@pytest.mark.parametrize("options", [{}, {"alpha": 1.0}, {"intercept": False}], ids=str)
def test_saved_and_pickled_groups_are_the_same(either_backend, frame, tmp_path, groups, options):
    frame["when"] = pd.to_datetime(frame.day, unit="D").dt.tz_localize("Asia/Tokyo")
    frame["side"] = pd.Categorical(["right", "left"] * 150, ["right", "secret", "left"])
    fits = fit_groups(frame, formula="y ~ scale(x) + sector", groups=groups, **options)
    fits.save(path := tmp_path / "model")
    assert b"secret" not in path.read_bytes() + pickle.dumps(fits)
    for twin in (gramfit.load(path), pickle.loads(pickle.dumps(fits))):
        pd.testing.assert_frame_equal(twin.to_frame(), fits.to_frame(), check_categorical=False)
        assert_array_equal(twin.residuals(frame), fits.residuals(frame))
        assert twin[fits.labels[0]].summary() == fits[fits.labels[0]].summary()


@pytest.mark.parametrize("options", [{}, {"alpha": 2.0}, {"intercept": False}], ids=str)
def test_few_wide_groups_are_fitted_one_by_one(either_backend, rng, monkeypatch, tmp_path, options):
    monkeypatch.setattr(
        group_sums, "_group_moments", lambda *_: pytest.fail("they went to the lanes")
    )
    (X, y), labels = easy(rng, 2400, 90), np.r_[np.zeros(800), rng.integers(1, 3, 1595), [3] * 5]
    weights = rng.uniform(1, 2, 2400) * (labels < 3)
    with pytest.warns(gramfit.RankWarning, match="1 of 4 groups .* have no rows left"):
        fit_groups(X, y, labels, weights=weights, **options).save(tmp_path / "model")
    fits = gramfit.load(tmp_path / "model")
    for i in range(3):
        own = labels == i
        fit = gramfit.fit(X[own], y[own], weights=weights[own], **options)
        assert_allclose([fits.params[i], fits[i].params], [fit.params] * 2, rtol=1e-9)
        assert_allclose(fits.predict(X, labels)[own], fit.predict(X[own]), atol=1e-10)
        assert (fits.n_rows[i], fits.rank[i], fits[i].rss) == (
            own.sum(),
            90,
            pytest.approx(fit.rss),
        )
    assert np.isnan(fits.params[3]).all()

"""Any table gives the fit, the predictions and the checks of the same rows in a pandas frame."""

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import gramfit
from support.statistics import assert_close, assert_same_statistics

pytestmark = pytest.mark.usefixtures("either_backend")


def arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def stream(frame):
    return arrow(frame).to_reader(max_chunksize=7)


class Capsule:
    """Any library's stream, by the Arrow C interface alone."""

    def __init__(self, frame):
        self._reader = stream(frame)

    def __arrow_c_stream__(self, requested_schema=None):
        return self._reader.__arrow_c_stream__(requested_schema)


LAZY = {
    "LazyFrame": lambda frame: pl.from_pandas(frame).lazy(),
    "DuckDB": lambda frame: duckdb.connect().from_arrow(arrow(frame)),
    "dataset": lambda frame: ds.dataset(list(stream(frame)), arrow(frame).schema),
    "Dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}
AT_HAND = {"polars": pl.from_pandas, "Arrow": arrow, "dict": lambda frame: dict(frame.items())}
ONCE = {
    "reader": stream,
    "capsule": Capsule,
    "scanner": lambda frame: LAZY["dataset"](frame).scanner(),
}
AGAIN = LAZY | AT_HAND
TABLES = AGAIN | ONCE


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr("gramfit.sources.lazy._CHUNK_VALUES", 1)
    monkeypatch.setattr("gramfit.sources.lazy._LEAST_ROWS", 50)


@pytest.fixture
def frame(rng):
    rows = np.arange(180)
    frame = pd.DataFrame({name: rng.normal(size=180) for name in ("x", 'a "b".c', "^z$", "y")})
    # The reference level comes last.
    town = np.where(rows > 170, "ayr", rng.choice(["bath", "cork", "derry"], 180))
    return frame.assign(w=rng.uniform(1, 2, 180), town=town, firm=rows % 13, year=rows % 4)


@pytest.mark.parametrize("kind", TABLES)
def test_roles_by_name_in_one_pass(frame, kind):
    table = TABLES[kind](frame.drop(columns="firm"))
    fit = gramfit.fit(table, "y", weights="w", categorical=["town", "year"], refine=False)
    X = frame.drop(columns=["y", "w", "firm"])
    expected = gramfit.fit(X, frame.y, weights=frame.w, categorical=["town", "year"])
    assert (fit.terms, fit.passes) == (expected.terms, 1)
    assert_same_statistics(fit, expected)


@pytest.mark.parametrize("budget", [0, 3000, 1 << 20])
@pytest.mark.parametrize("kind", AGAIN)
def test_effects_and_clusters_whether_or_not_the_rows_are_kept(frame, kind, budget, monkeypatch):
    monkeypatch.setattr("gramfit.sources.held.BUDGET", budget)
    options = {"cov": "cluster", "clusters": "firm:year"}
    fit = gramfit.fit_formula("y ~ center(x) + town | firm", AGAIN[kind](frame), **options)
    X = pd.DataFrame({"x": frame.x - frame.x.mean(), "town": frame.town})
    options["clusters"] = 10 * frame.firm + frame.year
    expected = gramfit.fit(X, frame.y, absorb=frame.firm, categorical="town", **options)
    assert_close(fit.params, expected.params)
    assert_close(fit.stderr, expected.stderr)


def test_a_lazy_table_is_computed_once_and_only_in_the_used_columns(frame):
    calls = []

    def counted(name):
        def count(series):
            calls.append((name, len(series)))
            return series

        return pl.col(name).map_batches(count, pl.Float64, is_elementwise=True)

    lazy = pl.from_pandas(frame).lazy().with_columns(counted("x"), counted("w"))
    assert gramfit.fit_formula("y ~ x | firm + year", lazy, cov="HC1").passes > 1
    assert {name for name, _ in calls} == {"x"}
    assert sum(count for _, count in calls) == 180


@pytest.mark.parametrize("formula", [None, "y ~ x + town", "y ~ x | firm + town"])
@pytest.mark.parametrize("kind", TABLES)
def test_predict(frame, kind, formula):
    if formula:
        fit = gramfit.fit_formula(formula, frame)
    else:
        fit = gramfit.fit(frame[["town", "x", "y", "w"]], ["y", "w"], categorical="town")
    found = fit.predict(TABLES[kind](frame))
    assert isinstance(found, da.Array if kind == "Dask" else np.ndarray)
    assert_close(np.asarray(found), fit.predict(frame))


@pytest.mark.parametrize("k", [None, 2])
def test_predict_of_a_dask_array_is_lazy(rng, k):
    X = rng.normal(size=(60, 3))
    fit = gramfit.fit(X, rng.normal(size=(60, k) if k else 60))
    found = fit.predict(da.from_array(X, (25, 2)))
    assert isinstance(found, da.Array)
    assert_close(found.compute(), fit.predict(X))


@pytest.mark.parametrize("formula", [None, "y ~ x + town"])
@pytest.mark.parametrize("kind", TABLES)
def test_score_and_diagnose(frame, kind, formula):
    if formula:
        fit = gramfit.fit_formula(formula, frame, weights="w")
    else:
        fit = gramfit.fit(frame[["x", "town", "y", "w"]], "y", weights="w", categorical="town")
    assert_close(fit.score(TABLES[kind](frame)), fit.score(frame, frame.y))
    if kind in ONCE:
        with pytest.raises(ValueError, match="only once"):
            gramfit.diagnose(fit, TABLES[kind](frame), weights="w")
        return
    found = gramfit.diagnose(fit, TABLES[kind](frame), weights="w")
    expected = gramfit.diagnose(fit, frame, frame.y, weights=frame.w)
    for name in ("reset_pvalue", "breusch_pagan_pvalue", "breusch_godfrey_pvalue", "vif"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-8)


def test_a_stream_is_not_read_for_what_needs_a_second_pass(frame):
    reader = stream(frame)
    for formula, options in (("y ~ x | firm", {}), ("y ~ x", {"cov": "HC1"})):
        with pytest.raises(ValueError, match="read only once"):
            gramfit.fit_formula(formula, reader, **options)
    assert len(reader.read_all()) == 180


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("kind", ["LazyFrame", "dataset"])
def test_a_bad_value_is_located(frame, kind, cov):
    frame.loc[165, "x"] = np.inf
    with pytest.raises(ValueError, match="inf at row 165, column 'x'"):
        gramfit.fit(LAZY[kind](frame[["x", "y"]]), "y", cov=cov)
    with pytest.raises(ValueError, match="inf at row 165, column 'x'"):
        gramfit.fit(frame.x[:99], frame.y[:99]).predict(LAZY[kind](frame))


@pytest.mark.parametrize("kind", TABLES)
def test_bad_requests(frame, kind):
    with pytest.raises(ValueError, match=r"lacks the column.*'price'"):
        gramfit.fit(TABLES[kind](frame), "price")
    with pytest.raises(ValueError, match=r"no rows|nothing to fit"):
        gramfit.fit(TABLES[kind](frame[["x", "y"]][:0]), "y")
    with pytest.raises(TypeError, match="'town' holds text"):
        gramfit.fit(TABLES[kind](frame), "y")


def test_categories_by_group_are_refused_for_a_stream(rng):
    rows = {"y": rng.normal(size=24), "g": [0, 1] * 12, "s": list("abc") * 8}
    with pytest.raises(ValueError, match=r"extra pass.*read only once"):
        gramfit.fit_groups(pa.table(rows).to_reader(), "y", "g", categorical="s")


def test_names_need_a_table(rng):
    with pytest.raises(ValueError, match="X has no named columns"):
        gramfit.fit(rng.normal(size=(9, 2)), "y")


def test_a_query_that_changes_is_caught(frame, rng):
    noise = pl.col("x").map_batches(lambda x: x + rng.random(len(x)), pl.Float64)
    with pytest.raises(ValueError, match="changed between readings"):
        gramfit.fit_formula("y ~ x", pl.from_pandas(frame).lazy().with_columns(noise))


@pytest.mark.parametrize("kind", LAZY)
def test_progress(frame, kind, capsys):
    gramfit.fit_formula("y ~ x", LAZY[kind](frame))
    assert not capsys.readouterr().err
    gramfit.fit_formula("y ~ x", LAZY[kind](frame), progress=True)
    assert capsys.readouterr().err

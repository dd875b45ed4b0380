"""Sets of labels reach the blocks of every Source, under their names."""

import operator

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gramfit
from gramfit._options import Options
from gramfit.api.driver import open_problem
from gramfit.cli.main import main
from gramfit.sources.bad_values import labels_of
from gramfit.sources.batches import BatchTable
from gramfit.sources.derived import DerivedSource
from gramfit.sources.memory import MemorySource

CLUSTERS, ABSORB = ["firm", "year"], ["town", "firm", "year"]


@pytest.fixture
def frame(rng):
    rows = np.arange(30)
    towns = np.array(["007", "east", "west"], dtype=object)[rows % 3]
    columns = {"firm": 10**15 + rows // 4, "year": 2000 + rows % 5, "town": towns}
    return pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30), **columns})


def labelled_rows(block):
    sets = [*labels_of(block, "clusters"), *labels_of(block, "absorb")]
    present = np.ones(len(block), bool) if block.weights is None else block.weights > 0
    return list(
        zip(*(levels.values[codes[present]].tolist() for codes, levels in sets), strict=True)
    )


def open_source(kind, frame, folder, drop):
    def opened(table, **roles):
        return open_problem(table, roles, Options(missing="drop" if drop else "raise")).source

    if kind in ("pandas", "polars", "arrow"):
        convert = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table}[kind]
        sets = {"clusters": convert(frame[CLUSTERS]), "absorb": convert(frame[ABSORB])}
        return MemorySource(frame.x, frame.y, **sets, drop=drop)
    parts = frame[:11], frame[11:]
    if kind == "batches":
        orders = zip(parts, (1, -1), strict=True)
        batches = [(p.x, p.y, None, p[CLUSTERS[::way]], p[ABSORB[::way]]) for p, way in orders]
        return opened(BatchTable(batches, frames=False, clustered=True))
    if kind == "batches by name":
        batches = [([], []), *((p.drop(columns="y"), p.y) for p in parts)]
        return opened(BatchTable(batches, frames=False), clusters=CLUSTERS, absorb=ABSORB)
    if kind == "files":
        parts[0].to_csv(folder / "a", index=False)
        parts[1].to_parquet(folder / "b", index=False)
        return opened(gramfit.scan(folder / "*"), y="y", clusters=CLUSTERS, absorb=ABSORB)
    lazy = dd.from_pandas(frame, npartitions=3)
    if kind == "dask":
        return opened(lazy.x, y=lazy.y, clusters=lazy[CLUSTERS], absorb=frame[ABSORB])
    return opened(lazy, y="y", clusters=CLUSTERS, absorb=ABSORB)


@pytest.mark.parametrize(
    "kind",
    ["pandas", "polars", "arrow", "batches", "batches by name", "files", "dask", "dask by name"],
)
def test_every_source_carries_the_sets(kind, frame, tmp_path):
    frame.loc[13, "town"] = None
    source = open_source(kind, frame, tmp_path, drop=True)
    assert source.schema.feature_names == ("x",)
    assert [*source.schema.cluster_names, *source.schema.absorb_names] == CLUSTERS + ABSORB
    expected = list(frame.dropna()[CLUSTERS + ABSORB].itertuples(index=False, name=None))
    assert DerivedSource(source, 1).run(labelled_rows, operator.add) == expected
    with pytest.raises(ValueError, match="column 'town' has no label"):
        open_source(kind, frame, tmp_path, drop=False).run(labelled_rows, operator.add)


def test_an_array_has_a_set_in_each_column_and_a_list_is_one_set(frame):
    pairs = frame[CLUSTERS].to_numpy()
    source = MemorySource(frame.x, frame.y, clusters=[*map(tuple, pairs)], absorb=pairs.tolist())
    assert source.schema.cluster_names == ("clusters0",)
    assert source.schema.absorb_names == ("absorb0", "absorb1")
    assert source.run(labelled_rows, operator.add) == [((a, b), a, b) for a, b in pairs]


def test_sets_that_cannot_work_are_refused(frame):
    for clusters, fault in (
        (frame[ABSORB], "one or two sets"),
        (frame[[]], "no columns"),
        ([frame.firm, frame.year], "a frame or a 2-D array"),
        (frame[CLUSTERS][::-1], "different pandas indexes"),
    ):
        with pytest.raises(ValueError, match=fault):
            gramfit.fit(frame.x, frame.y, cov="cluster", clusters=clusters)
    first = (frame.x, frame.y, None, None, frame[CLUSTERS])
    for absorb, fault in ((None, "none for others"), (frame[ABSORB[:2]], "the same sets")):
        with pytest.raises(ValueError, match=fault):
            gramfit.fit_batches([first, (*first[:4], absorb)])


def test_a_column_whose_name_has_a_comma_is_one_set(frame, tmp_path):
    frame.rename(columns={"town": "firm, year"}).to_csv(tmp_path / "a.csv", index=False)
    flags = ["-t", "y", "-f", "x", "--clusters", "firm, year", "--save", str(tmp_path / "model")]
    main(["fit", str(tmp_path / "a.csv"), *flags])
    expected = gramfit.fit(frame.x, frame.y, cov="cluster", clusters=frame.town)
    np.testing.assert_allclose(gramfit.load(tmp_path / "model").stderr, expected.stderr, rtol=1e-9)


def test_two_columns_of_one_name_are_not_taken_for_one_set(frame, tmp_path):
    frame.rename(columns={"year": "firm"}).to_csv(tmp_path / "a.csv", index=False)
    fit = gramfit.fit_file(
        tmp_path / "a.csv", "y", features="x", cov="cluster", clusters=2, absorb=3
    )
    expected = gramfit.fit(frame.x, frame.y, cov="cluster", clusters=frame.firm, absorb=frame.year)
    np.testing.assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)

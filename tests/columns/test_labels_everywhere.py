"""The same labels give the same fit, in every role and from every source."""

import datetime
import itertools
import pickle
from decimal import Decimal
from functools import cache

import dask
import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import gramfit

N = 24
RNG = np.random.default_rng(0)
PICKS, YEAR = RNG.permutation(N) % 3, np.arange(N) % 2
X = RNG.normal(size=N)
Y = X + 3 * PICKS**2 + YEAR + RNG.normal(size=N)
HOURS = [datetime.datetime(2024, 1, 2, hour) for hour in (0, 9, 18)]
LABELS = {
    "zeros": pa.array(["007", "7", "70"]),
    "versions": pa.array(["1.1", "1.10", "1.2"]),
    "long text": pa.array([str(10**19 * 3 + i) for i in range(3)]),
    "long numbers": pa.array([10**19 + i for i in range(3)], pa.uint64()),
    "float32": pa.array(np.array([123456784, 123456792, 123456800], np.float32)),
    "decimals": pa.array([Decimal("0.10"), Decimal("0.25"), Decimal("3.00")]),
    "brackets": pa.array(["a]", "[T.b]", "c[1]:\xe9"]),
    "dates": pa.array([datetime.date(2024, 1, day) for day in (1, 2, 3)]),
    "times": pa.array(HOURS, pa.timestamp("us")),
    "zoned": pa.array(HOURS, pa.timestamp("us", "Asia/Tokyo")),
    "booleans": pa.array([True, False, True]),
}


def table_of(labels):
    return pa.table({"y": Y, "x": X, "g": labels.take(PICKS), "year": YEAR})


def in_another_type(table):
    """The same values, as another program might have stored them."""
    kind = table["g"].type
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("ns", kind.tz and "America/Lima")
    others = {
        pa.string(): pa.large_string(),
        pa.float32(): pa.int64(),
        pa.uint64(): pa.decimal128(20, 0),
        pa.decimal128(3, 2): pa.decimal128(9, 4),
        pa.date32(): pa.timestamp("ms"),
    }
    return table.set_column(2, "g", table["g"].cast(others.get(kind, kind)))


def csv(table, folder):
    frame = table.to_pandas()
    if table["g"].type == pa.float32():
        frame["g"] = frame["g"].astype(float)  # pandas would round its digits
    frame.to_csv(folder / "all.csv", index=False)
    return gramfit.scan(folder / "all.csv")


def parquet(table, folder):
    pq.write_table(table[:9], folder / "a.parquet")
    pq.write_table(in_another_type(table[9:]), folder / "b.parquet")
    return gramfit.scan(folder / "*.parquet")


def csv_and_parquet(table, folder):
    csv(table[:9], folder)
    pq.write_table(table[9:], folder / "b.parquet")
    return gramfit.scan([folder / "all.csv", folder / "b.parquet"])


def partitions(table, _):
    with dask.config.set({"dataframe.convert-string": table["g"].type == pa.string()}):
        return dd.from_pandas(table.to_pandas(), 2)


def batches(table, _):
    return [table[:1], in_another_type(table[1:2]), table[2:3].to_pandas(), pl.DataFrame(table[3:])]


SOURCES = {
    "pandas": lambda table, _: table.to_pandas(),
    "pandas categories": lambda table, _: table.to_pandas().astype({"g": "category"}),
    "polars": lambda table, _: pl.DataFrame(table),
    "Arrow": lambda table, _: pa.concat_tables([table[:1], table[1:2], table[2:]]),
    "dict": lambda table, _: table.to_pydict(),
    "batches": batches,
    "CSV": csv,
    "Parquet": parquet,
    "CSV and Parquet": csv_and_parquet,
    "Dask": partitions,
    "LazyFrame": lambda table, _: pl.DataFrame(table).lazy(),
    "DuckDB": lambda table, _: duckdb.from_arrow(table),
    "dataset": lambda table, _: ds.dataset([table[:1], table[1:]]),
}


def fit(data, formula=None, **options):
    if isinstance(data, list):
        if formula:
            return gramfit.fit_batches(data, formula=formula, **options)
        return gramfit.fit_batches(
            [(pl.DataFrame(each).drop("y"), each["y"]) for each in data], **options
        )
    if formula:
        return gramfit.fit_formula(formula, data, **options)
    return gramfit.fit(data, "y", **options)


def fit_groups(data):
    if isinstance(data, list):  # groups take batches as a stream, which has one schema
        first, *_ = tables = [pa.table(each) for each in data]
        if any(own.schema != first.schema for own in tables):
            pytest.importorskip("pyarrow", "18", reason="older ones cannot cast views of text")
        parts = [part for own in tables for part in own.cast(first.schema).to_batches()]
        data = pa.RecordBatchReader.from_batches(first.schema, parts)
    return gramfit.fit_groups(data, formula="y ~ x", groups="g")


ROLES = {
    "category": lambda data: fit(data, categorical="g"),
    "formula term": lambda data: fit(data, "y ~ x + C(g)"),
    "effect and cluster": lambda data: fit(data, absorb="g", cov="cluster", clusters="g"),
    "crossed effect": lambda data: fit(data, "y ~ x | g:year"),
    "group": fit_groups,
}


def slope_errors(model):
    return np.sort(np.atleast_1d(model.stderr.T[model.terms.index("x")]))


def numbered(kind):
    """With small integers for labels, whose equality is beyond doubt."""
    return table_of(pa.array([0, 1, 0] if kind == "booleans" else [0, 1, 2])).to_pandas()


@cache
def expected(role, kind):
    model = ROLES[role](numbered(kind))
    return slope_errors(model), model.predict(numbered(kind))


@cache
def saved_from_pandas(role, kind):
    return pickle.loads(pickle.dumps(ROLES[role](table_of(LABELS[kind]).to_pandas())))


def predictions(model, data):
    parts = data if isinstance(data, list) else [data]
    return np.concatenate([np.asarray(model.predict(part)) for part in parts])


def cases():
    """To save time the roles take turns, which still gives each all the labels and sources."""
    for (i, role), (j, kind), (k, source) in itertools.product(
        *map(enumerate, (ROLES, LABELS, SOURCES))
    ):
        if source == "CSV and Parquet" or (i + j + k) % len(ROLES) == 0:
            backend = "numpy" if (j + k) % 2 else "auto"
            yield pytest.param(role, kind, source, backend, id=f"{role}-{kind}-{source}")


@pytest.mark.parametrize(("role", "kind", "source", "backend"), list(cases()))
def test_the_same_values_give_the_same_fit(tmp_path, role, kind, source, backend):
    table = table_of(LABELS[kind])
    data, (stderr, fitted) = SOURCES[source](table, tmp_path), expected(role, kind)
    with gramfit.config_context(backend=backend):
        model = ROLES[role](data)
        assert_allclose(slope_errors(model), stderr, 1e-8)
        for own in (model, pickle.loads(pickle.dumps(model))):
            assert_allclose(own.predict(in_another_type(table)), fitted, 1e-8)
        assert_allclose(predictions(saved_from_pandas(role, kind), data), fitted, 1e-8)

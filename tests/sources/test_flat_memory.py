"""A lazy table is never in memory whole."""

import time

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from gramfit.sources.lazy import open_dataset
from support.memory import peak_growth

ROWS, COLUMNS, COPIES = 125_000, 8, 120
TABLES = {
    "LazyFrame": "import polars; table = polars.scan_parquet(paths)",
    "DuckDB": "import duckdb; duckdb.sql('SET threads = 2; SET enable_progress_bar = false')\n"
    "table = duckdb.read_parquet(paths)",
    "dataset": "import pyarrow.dataset; table = pyarrow.dataset.dataset(paths)",
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_fit_holds_a_small_part_of_the_table(rng, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("POLARS_MAX_THREADS", "2")
    table = pa.table({f"x{j}": rng.normal(size=ROWS) for j in range(COLUMNS)})
    pq.write_table(table, path := str(tmp_path / "part"), use_dictionary=False, compression="none")
    setup = f"paths = [{path!r}] * {COPIES}\n{TABLES[kind]}"
    work = f"assert gramfit.fit(table, 'x0').n_rows == {ROWS * COPIES}"
    assert peak_growth(setup, work) < table.nbytes * COPIES / 2


def test_a_dataset_is_not_read_far_ahead_of_a_slow_fit(tmp_path):
    table = pa.table({"x": np.arange(2.0**18), "y": np.ones(2**18)})
    pq.write_table(table, path := str(tmp_path / "part"), use_dictionary=False, compression="none")
    before = pa.total_allocated_bytes()
    chunks = open_dataset(pyarrow.dataset.dataset([path] * 100)).read()
    next(chunks)
    time.sleep(0.5)
    assert pa.total_allocated_bytes() - before < 25 * table.nbytes

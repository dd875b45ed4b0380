import subprocess
import sys
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import gramfit
import gramfit.dask
from gramfit.bench.problems import SHAPES

TALL = SHAPES[1]
# The kernel's own high-water mark starts afresh in a new program; ru_maxrss does not.
PEAK_MEMORY = """
import re, sys, gramfit
print(gramfit.fit_file(sys.argv[1:], "y").n_rows)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.fixture(scope="module", params=["csv", "parquet"])
def path(request, problem, tmp_path_factory):
    X, y = problem(TALL)
    path = tmp_path_factory.mktemp("files") / f"tall.{request.param}"
    frame = pl.DataFrame(X).with_columns(y=y)
    frame.write_csv(path) if request.param == "csv" else frame.to_pandas().to_parquet(path)
    yield path
    path.unlink()


def with_pandas(path):
    frame = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    y = frame.pop("y")
    return LinearRegression().fit(frame, y)


@pytest.mark.parametrize(
    "path", [pytest.param("csv", marks=pytest.mark.manual), "parquet"], indirect=True
)
def test_file(race, problem, path):
    fit = race(
        f"{path.suffix[1:]} file, {TALL}",
        partial(gramfit.fit_file, path, "y", progress=False),
        {"pandas and scikit-learn": partial(with_pandas, path)},
        at_least=1.3 if path.suffix == ".csv" else 3,
        rounds=3,
    )
    np.testing.assert_allclose(fit.coef, gramfit.fit(*problem(TALL)).coef, rtol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.slow
def test_file_memory(benchmark, report, path, copies):
    command = [sys.executable, "-c", PEAK_MEMORY, *[path] * copies]
    rows, kilobytes = map(int, benchmark.pedantic(subprocess.check_output, (command,)).split())
    label = f"peak memory, {path.suffix[1:]}, {TALL._replace(n=rows)}"
    report(label, kilobytes / 1000, at_most=600, unit="MB")
    assert rows == copies * TALL.n


def test_update(race, problem):
    X, y = problem(TALL)

    def in_chunks():
        moments = gramfit.Moments()
        for first in range(0, len(X), 100_000):
            moments.update(X[first : first + 100_000], y[first : first + 100_000])
        return moments.fit()

    rival = {"fit": partial(gramfit.fit, X, y)}
    fit = race(f"Moments.update by 100k rows, {TALL}", in_chunks, rival, at_least=0.7)
    np.testing.assert_allclose(fit.coef, rival["fit"]().coef, rtol=1e-9)


@pytest.mark.slow
def test_a_billion_rows(benchmark, report):
    coef, rng = np.arange(1.0, 9), np.random.default_rng(0)

    def batches():
        for _ in range(10_000):
            columns = rng.random((9, 100_000))
            yield columns[:8].T, np.einsum("j,ji->i", np.r_[coef, 1], columns)

    fit = benchmark.pedantic(gramfit.fit_batches, (batches(),))
    report("fit_batches, 1 billion × 8, generation included", benchmark.stats.stats.median)
    assert fit.n_rows == 10**9
    assert (np.abs(fit.coef - coef) < 5 * fit.stderr[1:]).all()


@pytest.mark.manual
def test_dask(race, problem):
    X, y = (da.from_array(a, chunks=(100_000, -1)[: a.ndim], name=False) for a in problem(TALL))
    rival = {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(X, y)[0].compute()}
    fit = race(f"Dask, 20 partitions, {TALL}", partial(gramfit.dask.fit, X, y), rival, rounds=3)
    np.testing.assert_allclose(fit.coef, gramfit.fit(*problem(TALL)).coef, rtol=1e-9)

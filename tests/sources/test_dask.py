import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from dask.callbacks import Callback
from distributed import Client, LocalCluster

import gramfit
import gramfit.dask
from gramfit.sources.dask.table import DaskTable
from support.pieces import HARD, assert_same_statistics
from support.problems import assert_promise, easy

UNEVEN = (1, 0, 120, 79)


def bytes_per_partition(d, k=1):
    """The bound that docs/streaming.md states."""
    return 8 * (d + k) * (d + 4) + 600


def unsized(array, chunks):
    """The same rows in chunks whose sizes Dask does not know."""
    lazy = da.from_array(array, chunks=(chunks, *array.shape[1:]))
    return lazy[da.ones(len(array), chunks=(chunks,), dtype=bool)]


def table(rng):
    X, y = easy(rng, 200, 3)
    return pd.DataFrame(X, columns=list("abc")).assign(y=y, w=rng.integers(0, 4, 200))


LAYOUTS = {
    "alike": lambda X, y: (da.from_array(X, (UNEVEN, 5)), da.from_array(y, (UNEVEN,))),
    "unlike": lambda X, y: (da.from_array(X, (70, 5)), da.from_array(y, (UNEVEN,))),
    "by columns": lambda X, y: (da.from_array(X, (70, 2)), da.from_array(y, 70)),
    "deep tree": lambda X, y: (da.from_array(X, (20, 5)), da.from_array(y, 20)),
    "unknown": lambda X, y: (unsized(X, UNEVEN), unsized(y, UNEVEN)),
    "unknown, unlike": lambda X, y: (unsized(X, UNEVEN), unsized(y, 50)),
    "unknown, fewer": lambda X, y: (unsized(X, UNEVEN), da.from_array(y, 150)),
    "unknown, by columns": lambda X, y: (da.from_array(X, (70, 2))[da.ones(200, chunks=70) > 0], y),
    "unknown width": lambda X, y: (unsized(X.T, 2).T, y.tolist()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_in_any_chunks(rng, layout):
    X, y = easy(rng)
    assert_same_statistics(gramfit.dask.fit(*LAYOUTS[layout](X, y)), gramfit.fit(X, y))


@pytest.mark.parametrize("name", HARD)
def test_hard_data_keeps_the_promise(either_backend, rng, name):
    X, y = HARD[name](rng)
    assert_promise(gramfit.dask.fit(unsized(X, 110), unsized(y, 110)), X, y)


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_options(either_backend, rng, cov):
    X, y = easy(rng)
    Y, weights = np.column_stack([y, y**2]), rng.integers(0, 4, 200)
    X[[0, 80], 1] = np.nan
    clusters = [None, *rng.integers(0, 20, 199)] if cov == "cluster" else None
    options = {"cov": cov, "missing": "drop", "weight_kind": "frequency", "clusters": clusters}
    fit = gramfit.dask.fit(
        da.from_array(X, (UNEVEN, 5)),
        da.from_array(Y, (100, 1)),
        weights=da.from_array(weights, 150),
        **options,
    )
    assert_same_statistics(fit, gramfit.fit(X, Y, weights=weights, **options))


def test_ridge_by_conjugate_gradients(rng):
    X, y = easy(rng)
    options = {"alpha": 2.0, "intercept": False}
    fit = gramfit.dask.fit(da.from_array(X, (100, 5)), y, solver="cg", **options)
    assert_promise(fit, X, y, **options)


@pytest.mark.parametrize("cov", ["classical", "cluster"])
def test_frames_with_empty_partitions(rng, cov):
    frame = table(rng).assign(row=range(200), group=rng.choice(list("pqrstuv"), 200))

    def fit(function, data):
        data = data[(data.row >= 60) & (data.row < 150)]
        clusters = data.group if cov == "cluster" else None
        return function(data[list("abc")], data.y, weights=data.w, cov=cov, clusters=clusters)

    lazy = dd.from_pandas(frame, npartitions=4)
    assert_same_statistics(fit(gramfit.dask.fit, lazy), fit(gramfit.fit, frame))


def test_frames_pair_with_other_frames_and_arrays(rng):
    frame = table(rng)
    X, expected = dd.from_pandas(frame[list("abc")], 3), gramfit.fit(frame[list("abc")], frame.y)
    uneven = dd.from_pandas(frame.y, 1).repartition(divisions=[0, 5, 20, 199])
    for y in (dd.from_pandas(frame.y, 2), uneven, da.from_array(frame.y.to_numpy(), 90), frame.y):
        assert_same_statistics(gramfit.dask.fit(X, y), expected)
    with pytest.raises(ValueError, match="different pandas indexes"):
        gramfit.dask.fit(X, dd.from_pandas(frame.y[::-1], 3, sort=False))


@pytest.mark.parametrize("unused", [0, 30])
def test_parquet_whose_partitions_dask_regroups(rng, tmp_path, unused):
    frame = table(rng).assign(**{f"unused{j}": 0.0 for j in range(unused)})
    dd.from_pandas(frame, 6).to_parquet(tmp_path / "all")
    dd.from_pandas(frame[["y"]], 6).to_parquet(tmp_path / "y")
    lazy, expected = dd.read_parquet(tmp_path / "all"), gramfit.fit(frame[["a", "b"]], frame.y)
    for y in (lazy.y, dd.read_parquet(tmp_path / "y").y):
        assert_same_statistics(gramfit.dask.fit(lazy[["a", "b"]], y), expected)
    for X in (lazy.persist()[["a", "b"]], dd.from_pandas(frame[["a", "b"]], 6)):
        assert_same_statistics(gramfit.dask.fit(X, lazy.y), expected)


@pytest.mark.parametrize("weights", [None, np.ones(200)])
def test_columns_of_one_shuffled_frame_stay_paired(rng, weights):
    frame = table(rng)
    lazy = dd.from_pandas(frame, 5).shuffle("w").reset_index(drop=True)
    fit = gramfit.dask.fit(lazy[list("abc")], lazy.y, weights=weights)
    assert_same_statistics(fit, gramfit.fit(frame[list("abc")], frame.y))


REORDERINGS = {
    "shuffle": lambda lazy: lazy.shuffle("w"),
    "sort": lambda lazy: lazy.sort_values("w"),
    "join": lambda lazy: lazy.merge(
        dd.from_pandas(pd.DataFrame({"w": range(4)}), 4), on="w", broadcast=False
    ),
}


def assert_paired_or_refused(frame, reordering):
    lazy, expected = (
        REORDERINGS[reordering](dd.from_pandas(frame, 5)),
        gramfit.fit(frame.a, frame.y),
    )
    values, kept = lazy[["a", "y"]].values, lazy.persist()
    for X, y in [(lazy.a, lazy.y), (values[:, 0], values[:, 1]), (kept.a.values, kept.y.values)]:
        np.testing.assert_allclose(gramfit.dask.fit(X, y).params, expected.params, rtol=1e-12)
    again = REORDERINGS[reordering](dd.from_pandas(frame.assign(copy=1), 5))
    for X, y in [
        (lazy.a.values, lazy.y.values),
        (lazy.a, lazy.y.values),
        (lazy.a, lazy.y.compute().to_numpy()),
        (lazy.a.reset_index(drop=True), again.y.reset_index(drop=True)),
    ]:
        with pytest.raises(ValueError, match="cannot be shown to line up"):
            gramfit.dask.fit(X, y)


@pytest.mark.parametrize("reordering", REORDERINGS)
def test_reordered_rows_are_paired_or_refused(rng, reordering):
    assert_paired_or_refused(table(rng), reordering)


def test_an_index_of_keys_pairs_rows_that_were_shuffled_apart(rng):
    frame = table(rng).assign(key=rng.permutation(200))
    X, y = (
        dd.from_pandas(frame[[name, "key"]], 4).set_index("key", divisions=[0, 70, 199])[name]
        for name in "ay"
    )
    assert_same_statistics(gramfit.dask.fit(X, y), gramfit.fit(frame.a, frame.y))


def test_an_array_pairs_with_a_frame_that_is_sorted_by_unique_keys(rng):
    frame = table(rng).assign(key=rng.permutation(200))
    lazy, ordered = dd.from_pandas(frame, 4), frame.sort_values("key")
    indexed, weights = lazy.set_index("key"), ordered.w.to_numpy()
    expected = gramfit.fit(ordered.a, ordered.y, weights=weights)
    assert_same_statistics(gramfit.dask.fit(indexed.a, indexed.y, weights=weights), expected)
    for X, y in [(lazy.set_index("w").a, weights), (indexed.a, lazy.set_index("w").y.values)]:
        with pytest.raises(ValueError, match="cannot be shown to line up"):
            gramfit.dask.fit(X, y)


@pytest.mark.parametrize("kind", ["array", "frame"])
def test_large_easy_data_is_computed_once(rng, kind):
    data, calls = np.column_stack(easy(rng, 20_000, 2)), []

    def part(start):
        calls.append(start)
        rows = data[start : start + 10_000]
        return rows if kind == "array" else pd.DataFrame(rows, columns=list("aby"))

    parts = [dask.delayed(part)(start) for start in (0, 10_000)]
    if kind == "array":
        lazy = da.concatenate([da.from_delayed(each, (np.nan, 3), float) for each in parts])
        fit = gramfit.dask.fit(lazy[:, :2], lazy[:, 2])
    else:
        lazy = dd.from_delayed(parts, meta=dict.fromkeys("aby", float))
        fit = gramfit.dask.fit(lazy[["a", "b"]], lazy.y)
    assert (fit.n_rows, fit.passes, sorted(calls)) == (20_000, 1, [0, 10_000])


def test_bad_input(rng):
    X, y = easy(rng)
    lazy = da.from_array(X, (100, 5))
    with pytest.raises(ValueError, match="X has 200 rows but y has 199"):
        gramfit.dask.fit(unsized(X, 100), unsized(y[1:], 100))
    with pytest.raises(ValueError, match="nothing to fit"):
        gramfit.dask.fit(lazy[:0], y[:0])
    with pytest.raises(ValueError, match="needs clusters"):
        gramfit.dask.fit(lazy, y, cov="cluster")
    with pytest.raises(ValueError, match="1 or 2 dimensions"):
        gramfit.dask.fit(lazy[:, :, None], y)
    with pytest.raises(TypeError, match="y must be an array or a data frame; got Delayed"):
        gramfit.dask.fit(lazy, dask.delayed(y))
    with pytest.raises(TypeError, match="column 'a' holds text"):
        gramfit.dask.fit(dd.from_pandas(pd.DataFrame({"a": ["p"] * 200}), 2), y)
    with pytest.raises(ValueError, match="changed between readings"):
        gramfit.dask.fit(lazy.map_blocks(lambda x: x + rng.random(x.shape)), y)
    X[165, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 65 of partition 1, column 3"):
        gramfit.dask.fit(da.from_array(X, (100, 5)), da.from_array(y, 30))


def test_a_missing_extra_is_named(rng, monkeypatch):
    monkeypatch.setattr(gramfit.dask, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="'dask' extra"):
        gramfit.dask.fit(*easy(rng))


@pytest.mark.parametrize(("d", "k"), [(1, 1), (8, 1), (32, 1), (128, 3)])
def test_a_partition_leaves_no_more_bytes_than_documented(rng, d, k):
    sizes = []

    def record(key, result, *_):
        if "visit_partition" in str(key):
            sizes.append(len(pickle.dumps(result)))

    X, Y = da.from_array(rng.random((2000, d)), (1000, d)), rng.random((2000, k))
    with Callback(posttask=record):
        gramfit.dask.fit(X, Y, refine=False)
    assert len(sizes) == 2
    assert 8 * d * d < min(sizes) <= max(sizes) <= bytes_per_partition(d, k)


def settings_in_tasks():
    caller = os.getpid()

    def visit(block):
        info = gramfit.info()
        return {(info["backend"], info["isa"], info["n_threads"], os.getpid() != caller)}

    (source := DaskTable(da.ones((8, 2), chunks=2))).select(None, {})
    return source.run(visit, set.union)


def test_blas_is_limited_in_tasks_and_restored_after():
    def blas_threads(*_):
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas")
        return {pool["num_threads"] for pool in pools.info()}

    (source := DaskTable(da.ones(8, chunks=1))).select(None, {})
    with threadpoolctl.threadpool_limits(2, "blas"), gramfit.config_context(backend="numpy"):
        before = blas_threads()
        assert source.run(blas_threads, set.union) <= {1}
        assert blas_threads() == before


@pytest.fixture(scope="module")
def cluster():
    with (
        # An idle worker could otherwise take a task, and with it rows, from a busy one.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            # Tasks must keep to one thread even on a worker whose default is more.
            env={"GRAMFIT_NUM_THREADS": "4"},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster):
    with cluster.as_current():
        yield cluster


def test_a_cluster_fits_hard_data_and_frames(client, rng):
    X, y = HARD["condition 1e9"](rng)
    assert_promise(gramfit.dask.fit(client.persist(unsized(X, 110)), unsized(y, 120)), X, y)
    frame = table(rng)
    lazy = client.persist(dd.from_pandas(frame, 3))
    fit = gramfit.dask.fit(lazy[list("abc")], lazy.y, cov="HC1")
    assert_same_statistics(fit, gramfit.fit(frame[list("abc")], frame.y, cov="HC1"))


@pytest.mark.parametrize("reordering", ["shuffle", "join"])
def test_a_cluster_pairs_or_refuses_reordered_rows(client, rng, reordering):
    with dask.config.set({"dataframe.shuffle.method": "p2p"}):
        assert_paired_or_refused(table(rng), reordering)


def test_settings_reach_the_workers(client, backend):
    name, isa = ("numpy", None) if backend == "numpy" else ("native", backend)
    assert settings_in_tasks() == {(name, isa, 1, True)}
    with gramfit.config_context(n_threads=3):
        assert settings_in_tasks() == {(name, isa, 3, True)}


def test_only_states_travel_between_workers(client):
    def make(seed):
        return np.random.default_rng(seed).random((20_000, 9))

    def sent(dask_worker):
        return sum(entry["total"] for entry in dask_worker.transfer_outgoing_log)

    workers = list(client.nthreads())
    parts = [client.submit(make, seed, workers=workers[seed % 2]) for seed in range(10)]
    data = da.concatenate([da.from_delayed(part, (20_000, 9), float) for part in parts])
    client.gather(client.map(len, parts))
    before = sum(client.run(sent).values())
    fit = gramfit.dask.fit(data[:, :8], data[:, 8])
    assert (fit.n_rows, fit.passes) == (200_000, 1)
    assert 0 < sum(client.run(sent).values()) - before <= 12 * bytes_per_partition(8)


def test_a_worker_killed_in_mid_fit(client, rng, tmp_path):
    X, y = HARD["condition 1e5"](rng)
    visits, before = tmp_path / "visits", set(client.run(os.getpid).values())

    def die_in_the_second_pass(rows, block_id=None):
        if block_id[0] == 3:
            with visits.open("a") as file:
                file.write(f"{os.getpid()}\n")
            if len(visits.read_text().split()) == 2:
                os._exit(1)
        return rows

    lazy = da.from_array(X, (50, 5)).map_blocks(die_in_the_second_pass, meta=X[:0])
    assert_promise(gramfit.dask.fit(lazy, da.from_array(y, 50)), X, y)
    client.wait_for_workers(2, timeout=30)
    killed = int(visits.read_text().split()[1])
    assert before - set(client.run(os.getpid).values()) == {killed}

"""The calls that users make: a frame or a file, a formula, and labels."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.bench.workloads import tables
from gramfit.bench.workloads.workload import quietly

MANUAL, SMALL = pytest.mark.manual, 0.013
EFFECTS, CLUSTERED = "y ~ a + b + c | unit + year", {"cov": "cluster", "clusters": "unit"}


def run(race, work, goal, rounds=7):
    fit = race(work.label, work.ours, work.peers, at_least=goal, rounds=rounds)
    coef, stderr = work.peers["fereg"]()
    at = fit.terms.index("a")
    np.testing.assert_allclose(fit.params[at], coef["a"], rtol=1e-6)
    # For CR3, fereg scales the variance by G / (G - 1), and we by its inverse.
    factor = 1 - 1 / min(fit.n_clusters) if "CR3" in work.label else 1
    np.testing.assert_allclose(fit.stderr[at], factor * stderr["a"], rtol=0.03)


@pytest.mark.parametrize("name", tables.MODELS)
@pytest.mark.manual
def test_panel(race, scale, name):
    run(race, tables.workload(tables.MODELS[name], scale), 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["integers", "instruments", "slopes"])
def test_large_panel(race, scale, name):
    run(race, tables.workload(tables.MODELS[name], 10 * scale), 2, rounds=3)


@pytest.mark.parametrize(
    "name", [pytest.param("integers", marks=MANUAL), "text", "crossed", "two-way", "interacted"]
)
def test_small_panel(race, name):
    run(race, tables.workload(tables.MODELS[name], SMALL), 1, rounds=11)


@pytest.mark.parametrize("name", ["integers", pytest.param("text", marks=MANUAL)])
@pytest.mark.parametrize("way", [{"library": "polars"}, {"shuffled": True}], ids=str)
def test_other_frames(race, scale, name, way):
    run(race, tables.workload(tables.MODELS[name], scale, **way), 2)


@pytest.mark.parametrize(("extra", "goal"), [([], 1.5), (["town"], 1.3)])
def test_formula_beside_fit(race, scale, extra, goal):
    frame = pd.DataFrame(tables.panel(scale, text=True))
    frame["town"] = "town " + frame.firm.str[-2:]
    names = ["a", "b", "c", *extra]
    formula = partial(gramfit.fit_formula, "y ~ " + " + ".join(names), frame)
    plain = partial(gramfit.fit, frame[names], frame.y, categorical=extra)
    label = "formula with a text category" if extra else "formula of plain columns"
    fit = race(label, lambda: formula().stderr, {"fit": lambda: plain().stderr}, at_most=goal)
    np.testing.assert_allclose(fit, plain().stderr, rtol=1e-9)


@pytest.fixture(scope="module")
def files(scale, tmp_path_factory):
    folder = tmp_path_factory.mktemp("panel")
    frame = pl.DataFrame(tables.panel(scale, text=True)).select("y", "a", "b", "c", "unit", "year")
    frame.write_csv(folder / "panel.csv")
    frame.write_parquet(folder / "panel.parquet")
    return {"CSV": folder / "panel.csv", "Parquet": folder / "panel.parquet"}


@pytest.mark.parametrize(("kind", "read"), [("CSV", pl.read_csv), ("Parquet", pl.read_parquet)])
@pytest.mark.manual
def test_file_with_effects(race, files, kind, read):
    def in_memory():
        return gramfit.fit_formula(EFFECTS, read(files[kind]), **CLUSTERED)

    ours = partial(gramfit.fit_file, files[kind], formula=EFFECTS, **CLUSTERED)
    rival = {"polars, then gramfit": in_memory}
    fit = race(f"{kind} file with effects", ours, rival, at_most=1.5)
    np.testing.assert_allclose(fit.stderr, in_memory().stderr, rtol=1e-9)


@pytest.mark.manual
def test_parquet_out_of_core(race, files):
    stream = pytest.importorskip("hdfe_stream").feols_stream
    path = str(files["Parquet"])
    theirs = quietly(partial(stream, EFFECTS, path, vcov={"CRV1": "unit"}, verbose=False))
    ours = partial(gramfit.fit_file, path, formula=EFFECTS, **CLUSTERED)
    fit = race("Parquet file, text labels", ours, {"hdfe-stream": theirs}, at_least=4, rounds=5)
    coef = theirs().coef()
    np.testing.assert_allclose(fit.coef, [coef[name] for name in "abc"], rtol=1e-6)


@pytest.mark.manual
def test_plain_csv(race, files):
    def theirs():
        z = pl.read_csv(files["CSV"], columns=["a", "b", "c", "y"]).with_columns(one=1.0)
        X = z.select("one", "a", "b", "c").to_numpy()
        return np.linalg.solve(X.T @ X, X.T @ z["y"].to_numpy())

    ours = partial(gramfit.fit_file, files["CSV"], "y", features=["a", "b", "c"])
    fit = race("CSV file, plain fit", ours, {"polars and NumPy": theirs}, at_least=1)
    np.testing.assert_allclose(fit.params, theirs(), rtol=1e-5)


BY_POLARS = """
import sys, gramfit, polars as pl
rows = pl.read_parquet(sys.argv[2])
found = gramfit.load(sys.argv[1]).predict(rows)
rows.select("unit", "year", "y", prediction=found).write_csv(sys.argv[3])
"""


@pytest.mark.manual
def test_predict_command(race, files, tmp_path):
    rows, model = tmp_path / "rows.parquet", tmp_path / "model"
    frame = pl.concat([pl.read_parquet(files["Parquet"])] * 2)
    frame.write_parquet(rows)
    gramfit.fit(frame.select("a", "b", "c"), frame["y"]).save(model)
    outputs = tmp_path / "ours.csv", tmp_path / "theirs.csv"
    ours = ["-m", "gramfit", "predict", model, rows, "--keep", "unit,year,y", "-o", outputs[0]]
    theirs = ["-c", BY_POLARS, model, rows, outputs[1]]
    ours, theirs = (partial(subprocess.check_call, [sys.executable, *a]) for a in (ours, theirs))
    race("gramfit predict --keep", ours, {"polars and predict": theirs}, at_most=1.5, rounds=5)
    found, expected = (pl.read_csv(path)["prediction"] for path in outputs)
    np.testing.assert_allclose(found, expected, rtol=1e-12)

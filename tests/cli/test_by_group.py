import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.cli import by_group
from gramfit.sources.files import FileTable
from support.problems import exact_fit


@pytest.fixture(autouse=True)
def frame(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.standard_normal((120, 3)), columns=["a", "b", "y"])
    frame["town"], frame["year"] = rng.choice(["west", "east"], 120), rng.choice([9, 10, 100], 120)
    frame["w"] = rng.uniform(1, 2, 120)
    frame.to_csv("data.csv", index=False)
    return frame


def table_of(output):
    return pd.read_csv(io.StringIO(output.out))


def test_groups_span_files_that_are_read_once(either_backend, run, frame, monkeypatch):
    ordered = frame.sort_values("year", ascending=False)
    ordered[:30].to_csv("first.csv", index=False)
    ordered[30:].astype({"year": float}).to_parquet("second.parquet", index=False)
    readings, read = [], FileTable.read
    monkeypatch.setattr(FileTable, "read", lambda self: readings.append(1) or read(self))
    table = table_of(run("fit first.csv second.parquet -t y --weights w --by town,year"))
    assert len(readings) == 1
    assert list(table)[:6] == ["town", "year", "intercept", "a", "b", "stderr_intercept"]
    for (_, row), (label, own) in zip(
        table.iterrows(), frame.groupby(["town", "year"]), strict=True
    ):
        fit = gramfit.fit(own[["a", "b"]], own.y, weights=own.w)
        assert tuple(row.iloc[:2]) == label
        expected = [*fit.params, *fit.stderr, fit.r2, fit.n_rows, fit.rank]
        np.testing.assert_allclose(row.iloc[2:].astype(float), expected, rtol=1e-9)


def test_json_has_the_same_rows(run, monkeypatch):
    monkeypatch.setattr(by_group, "_ROWS_AT_ONCE", 2)
    command = "fit data.csv -t y -t b -f a --by year --ridge 2 --no-intercept"
    records = json.loads(run(f"{command} --json").out)
    assert list(records[0]) == ["year", "y:a", "y:r2", "b:a", "b:r2", "n_rows", "rank"]
    pd.testing.assert_frame_equal(pd.DataFrame(records), table_of(run(command)))


def test_labels_and_names_stay_text(run):
    labels = ["=1+1", "@x", "007", "a,b", "-5", "7"]
    with Path("odd.csv").open("w", newline="") as file:
        rows = [[label, x, x * x] for label in labels for x in range(3)]
        csv.writer(file).writerows([["+id", "=x", "y"], *rows])
    header, *rows = csv.reader(io.StringIO(run("fit odd.csv -t y --by +id").out))
    assert header[:3] == ["'+id", "intercept", "'=x"]
    assert [row[0] for row in rows] == ["-5", "007", "7", "'=1+1", "'@x", "a,b"]
    records = json.loads(run("fit odd.csv -t y --by +id --json").out)
    assert [record["+id"] for record in records] == [-5, "007", 7, "=1+1", "@x", "a,b"]


def test_labels_that_look_alike_are_pointed_out(run):
    rows = (f"{label},{x},{x * x}\n" for label in ("a", "A") for x in range(3))
    Path("alike.csv").write_text("g,x,y\n" + "".join(rows), encoding="utf-8")
    output = run("fit alike.csv -t y --by g")
    assert len(table_of(output)) == 2
    assert "'A' and 'a' in column 'g' are different groups" in output.err


def test_gaps_and_small_groups(either_backend, run):
    Path("gaps.csv").write_text("g,x,y\n10.5,1,1\n10.5,2,3\n10.5,3,4\n,1,1\n9.5,1,2\n11.5,1,\n")
    assert "no label at gaps.csv, line 5" in run("fit gaps.csv -t y --by g", 1).err
    output = run("fit gaps.csv -t y --by g --drop-missing")
    assert output.out.splitlines()[1::2] == ["9.5,2.0,0.0,,,,1,0", "11.5,,,,,,0,0"]
    assert "1 in 'y', 1 in --by" in output.err
    assert output.err.count("warning: 1 of 3 groups (the first is '9.5') have too few rows") == 1


@pytest.mark.parametrize("kept", [0, 3])
def test_a_great_loss_of_labels_is_put_down_to_by(run, frame, kept):
    frame.assign(year=frame.year[:kept]).to_parquet("few.parquet")
    output = run("fit few.parquet -t y -f a --by year --drop-missing", int(not kept))
    assert f"{120 - kept} in --by" in output.err
    assert "rows are left" in output.err
    assert "absorb" not in output.err


def test_a_hard_group_is_read_again_for_the_ladder(either_backend, run, frame):
    east = frame.town == "east"
    frame.loc[east, "b"] = frame.a + 3e-11 * frame.b
    frame.to_parquet("hard.parquet")
    output = run("fit hard.parquet -t y -f a,b --by town")
    exact = exact_fit(frame[east][["a", "b"]], frame[east].y.to_numpy())
    np.testing.assert_allclose(table_of(output).loc[0, ["a", "b"]].tolist(), exact.coef, rtol=1e-9)


def test_an_exact_group_is_read_again_for_its_errors(either_backend, run, frame):
    east = frame.town == "east"
    frame.loc[east, "y"] = 0.3 * frame.a - frame.b + 1e-15 * frame.y
    frame.to_parquet("exact.parquet")
    row = table_of(run("fit exact.parquet -t y -f a,b --by town")).loc[0]
    fit = gramfit.fit(frame[east][["a", "b"]], frame[east].y)
    np.testing.assert_allclose([row.stderr_a, row.stderr_b], fit.stderr[1:], rtol=1e-6)


@pytest.mark.parametrize("columns", ["-t y -f a,town", "--formula y~a+town"])
def test_saved_groups_predict_each_row_by_its_own(run, frame, columns):
    run(f"fit data.csv {columns} --by year --save model")
    expected = gramfit.fit_groups(frame, formula="y ~ a + town", groups="year").predict(frame)
    np.testing.assert_allclose(table_of(run("predict model data.csv")).prediction, expected)
    frame.assign(year=[9, 7] * 60).to_csv("new.csv", index=False)
    assert "group 7 at new.csv, line 3 has no fit" in run("predict model new.csv", 1).err
    output = run("predict model new.csv --allow-unseen --keep year")
    assert table_of(output).prediction.isna().tolist() == [False, True] * 60


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cov HC1", "--cov cannot be used with --by"),
        ("--absorb town", "--absorb cannot be used with --by"),
        ("--l1 1", "--l1 cannot be used with --by"),
        ("--bounds 0,", "--bounds cannot be used with --by"),
        ("--by year", "--by has 'year' more than once"),
        ("--by nothing", "nothing"),
    ],
)
def test_refusals(run, flags, message):
    output = run(f"fit data.csv -t y --by year {flags}", 1)
    assert message in output.err
    assert not output.out

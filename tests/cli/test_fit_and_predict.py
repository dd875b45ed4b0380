import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit.cli import picture
from gramfit.cli.main import main
from gramfit.sources.memory import MemorySource

X = np.array([[1, 4], [2, 1], [3, 5], [4, 2], [5, 9], [6, 3.5]])
Y = np.array([2, 5, 6, 9, 8.5, 13])


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{'pq'[i % 2]},{a},{b},{y}\n" for i, (a, b, y) in enumerate(np.c_[X, Y]))
    Path("data.csv").write_text("id,a,b,y\n" + "".join(rows))


@pytest.fixture
def model(run):
    run("fit data.csv -t y --save model")
    return gramfit.fit(X, Y)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def table(text):
    return list(csv.reader(io.StringIO(text)))


def test_results_go_to_stdout_and_notes_to_stderr(run, model):
    out, err = run("fit data.csv --target Y")
    assert out.strip() == gramfit.load("model").summary().strip()
    assert err == "gramfit: note: Left out of the features: 'id' (text, such as 'p').\n"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--cov hc1", {"cov": "HC1"}),
        ("--clusters id", {"cov": "cluster", "clusters": [0, 1] * 3}),
        ("--refine", {"refine": True}),
        ("--no-intercept", {"intercept": False}),
        ("--weights a --weight-kind frequency", {"weights": X[:, 0], "weight_kind": "frequency"}),
    ],
)
def test_json(either_backend, run, flags, options):
    result = strict_json(run(f"fit data.csv -t y --features a,b --json {flags}").out)
    expected = gramfit.fit(X, Y, **options)
    assert result["coef"] == pytest.approx(dict(zip("ab", expected.coef, strict=True)))
    assert list(result["stderr"].values()) == pytest.approx(expected.stderr)
    for name in ("intercept", "n_rows", "rank", "r2"):
        assert result[name] == pytest.approx(getattr(expected, name))
    assert result["cov"] == options.get("cov", "classical")


@pytest.mark.parametrize("flags", ["-t y --endogenous a --instruments b", "--formula y~1|a~b"])
def test_instruments(either_backend, run, flags):
    result = strict_json(run(f"fit data.csv {flags} --json --save model").out)
    slope = np.cov(X[:, 1], Y)[0, 1] / np.cov(X.T)[0, 1]
    assert result["coef"] == pytest.approx({"a": slope})
    weak = gramfit.fit(X[:, 1], X[:, 0]).f_statistic
    assert result["iv_tests"]["weak: a"]["statistic"] == pytest.approx(weak)
    predicted = pd.read_csv(io.StringIO(run("predict model data.csv").out)).iloc[:, -1]
    np.testing.assert_allclose(predicted, Y.mean() + slope * (X[:, 0] - X[:, 0].mean()))
    for other in ("--by b", "--l1 cv"):
        assert re.search("instruments|endogenous", run(f"fit data.csv {flags} {other}", 1).err)


def test_json_of_absorbed_effects(run):
    Path("panel.csv").write_text("g,x,y\na,0,0\na,2,4\nb,0,5\nb,2,7\nc,9,9\n")
    result = strict_json(run("fit panel.csv -t y --absorb g --json").out)
    assert result["n_singletons"] == 1
    assert result["r2_within"] == pytest.approx(0.9)


@pytest.mark.parametrize("flag", ["--cov none", "--alpha 1", "--solver cg"])
def test_a_summary_names_no_python_argument(run, flag):
    out = run(f"fit data.csv -t y {flag}").out
    assert not re.search(r"\w=", out[out.index("Standard errors and tests are not") :])


def test_json_has_null_for_what_does_not_exist(run):
    ridge = strict_json(run("fit data.csv -t y --json --alpha 2").out)
    assert ridge["stderr"] is ridge["cov"] is None
    assert list(ridge["coef"].values()) == pytest.approx(gramfit.fit(X, Y, alpha=2).coef)
    Path("flat.csv").write_text("intercept,b,y\n1,1,3\n2,2,3\n4,4,3\n")
    out, err = run("fit flat.csv -t y --json")
    assert strict_json(out)["r2"] is None
    assert list(strict_json(out)["stderr"]) == ["(intercept)", "intercept", "b"]
    assert "gramfit: warning:" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv -t y", "absent.csv: No such file"),
        ("fit data.csv -t z", "no column 'z'"),
        ("fit data.csv -t sep=x", "no column 'sep=x'"),
        ("fit gap.csv -t y --save m", "Pass --drop-missing"),
        ("fit either.csv -t y", '--decimal ","'),
        ("fit data.csv -t y --alpha -1", "--alpha must be"),
        ("fit data.csv -t y --sep ab", "--sep must be"),
        ("fit data.csv -t y --skip-rows -1", "--skip-rows must be"),
        ("fit data.csv -t y --cov cluster", '--cov "cluster" needs --clusters'),
        ("fit flat.csv -t y --solver cholesky", 'use --solver "auto"'),
        ("fit flat.csv -t y --weights w --weight-kind frequency -f a", '--weight-kind "precision"'),
        ("fit data.csv -t y --save data.csv", "also an input"),
        ("fit data.csv -t y --save no/m --plot p.png", "no folder"),
        ("fit data.csv -t y --save m --plot p.txt", ".png"),
        ("predict data.csv data.csv", "data.csv"),
        ("predict model gap.csv", "gap.csv, line 3, column 'b'. A value is missing"),
        ("predict model gap.csv -o either.csv", "--allow-missing"),
        ("predict model either.csv", "no column 'b'"),
        ("predict model data.csv -o model", "also an input"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, model, command, message):
    Path("gap.csv").write_text("a,b,y\n1,2,3\n4,,6\n")
    Path("flat.csv").write_text("a,w,y\n1,0.5,3\n4,0.5,6\n5,0.5,2\n")
    Path("either.csv").write_text("a;y\n1,234;2\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(command, status=1)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("columns", ["-t y -f b,a", "--formula y~b+a"])
def test_cross_validation_chooses_the_penalty(run, columns):
    out, err = run(f"fit data.csv {columns} --l1 cv --json --save m")
    path = gramfit.lasso_cv(X[:, ::-1], Y)
    assert "chose --l1" in err
    assert strict_json(out)["l1"] == pytest.approx(path.l1)
    assert gramfit.load("m").coef == pytest.approx(path.fit.coef)
    assert "--absorb cannot" in run(f"fit data.csv {columns} --l1 cv --absorb id", status=1).err


def test_plot(run):
    run("fit data.csv -t y --plot fit.PNG")
    assert Path("fit.PNG").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("model", "label"),
    [
        ("--formula y~x+i(year,treated,ref=1)|unit+year", "year (○ reference)"),
        ("-t y -f x --absorb unit", "coefficient for y"),
    ],
)
def test_with_absorbed_effects_the_plot_shows_coefficients(run, rng, model, label):
    unit, year = np.divmod(np.arange(40), 4)
    panel = pd.DataFrame({"unit": unit, "year": year, "treated": unit % 2})
    panel.assign(x=rng.normal(size=40), y=rng.normal(size=40)).to_csv("panel.csv", index=False)
    run(f"fit panel.csv {model} --plot fit.svg")
    assert label in Path("fit.svg").read_text(encoding="utf-8")


def test_the_plot_samples_only_fitted_rows():
    x = np.arange(10_000.0)
    sample = picture.sample_rows(MemorySource(x, x, x % 2), 0.1)[0]["x0"]
    assert 400 < len(sample) < 600
    assert (sample % 2 == 1).all()


def test_progress(run):
    assert "%|" in run("fit data.csv -t y --progress").err


@pytest.mark.parametrize(
    "content", ["B;A\n4;1\n3,5;6\n", "1,4\n6,3.5\n", "y,a,b\n,1,4\n\n,6,3.5\n,,\n"]
)
def test_predict(either_backend, run, model, content):
    Path("new.csv").write_text(content)
    out = run("predict model new.csv").out
    assert out.startswith("prediction\n")
    assert np.array(out.split()[1:], float) == pytest.approx(model.predict(X[[0, 5]]), rel=1e-13)
    assert run("predict model new.csv -o out.csv").out == ""
    assert Path("out.csv").read_text() == out


def test_both_commands_take_a_sheet(run, model):
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"about": ["prices"]}).to_excel(book, sheet_name="Cover")
        pd.read_csv("data.csv").to_excel(book, sheet_name="Rows", index=False)
    assert "--sheet among 'Cover', 'Rows'" in run("fit book.xlsx -t y --sheet 0", status=1).err
    assert run("fit book.xlsx -t y").out == run("fit data.csv -t y").out
    assert run("fit book.xlsx -t y --sheet 1").out == run("fit data.csv -t y").out
    assert run("predict model book.xlsx --sheet rows").out == run("predict model data.csv").out


def test_predict_keeps_rows_in_line(run, model):
    Path("new.csv").write_text("id,a,b\n007,1,NA\n8,1,4\n")
    rows = table(run("predict model new.csv --keep id --allow-missing").out)
    assert rows[:2] == [["id", "prediction"], ["007", ""]]
    assert float(rows[2][1]) == pytest.approx(model.predict(X)[0])


def test_predict_from_one_column(run):
    run("fit data.csv -t y -f a --save line")
    Path("new.csv").write_text('a\n1,5\n""\n2\n')
    assert "line 3, column 'a'" in run("predict line new.csv", status=1).err
    first, gap, last = table(run("predict line new.csv --allow-missing").out)[1:]
    expected = gramfit.fit(X[:, 0], Y).predict([1.5, 2])
    assert np.array(first + last, float) == pytest.approx(expected)
    assert gap == [""]


def test_predict_gives_a_row_for_a_total(run, model):
    Path("new.csv").write_text("id,a,b\np,1,4\nq,1,4\nAverage,1,4\n")
    assert len(table(run("predict model new.csv").out)) == 4
    assert len(table(run("predict model new.csv --totals skip").out)) == 3


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.PARQUET"])
def test_the_suffix_chooses_the_format(run, model, name):
    rows = pd.DataFrame(X, columns=["a", "b"]).assign(
        id=np.arange(6) + 1e14, town=pd.Categorical(['a "b", c', "d\ne", None] * 2)
    )
    rows.to_parquet("new.parquet")
    run(f"predict model new.parquet --keep id,town -o {name}")
    out = pd.read_csv(name) if "csv" in name else pd.read_parquet(name)
    assert out["prediction"].to_numpy() == pytest.approx(model.predict(X))
    assert list(out["id"]) == list(rows["id"])
    assert list(out["town"].fillna("")) == ['a "b", c', "d\ne", ""] * 2
    assert ".csv.gz or .parquet" in run("predict model new.parquet -o out.xlsx", status=1).err


@pytest.mark.parametrize(
    "command",
    ["fit odd.csv -t y -f id", "fit odd.csv -t y --by id", "predict model odd.csv --keep id"],
)
def test_control_characters_do_not_reach_the_terminal(run, model, command):
    content = Path("data.csv").read_text().replace("q,", "q\x1b[2J\x9b,")
    Path("odd.csv").write_text(content, "utf-8")
    out, err = run(command + " --encoding utf-8")
    assert r"q\x1b[2J\x9b" in out
    assert not {"\x1b", "\x9b"} & {*out, *err}


def test_predict_with_a_model_of_arrays_and_two_targets(run):
    fit = gramfit.fit(X, np.c_[Y, -Y])
    fit.save("arrays")
    Path("new.csv").write_text("p,q\n1,4\n")
    out, err = run("predict arrays new.csv")
    assert table(out)[0] == ["predicted y0", "predicted y1"]
    assert np.array(table(out)[1], float) == pytest.approx(fit.predict(X)[0])
    assert "in that order" in err


def test_text_stays_text_in_a_spreadsheet(run, model):
    written = {"=1+1": "'=1+1", "@x": "'@x", "-a": "'-a", "a;=1": "a;'=1", "-5": "-5", "a-b": "a-b"}
    written |= {f"{blank}=1": f"'{blank}=1" for blank in ("\u200b", "\u2060 \ufeff")}
    written["\x01=1"] = r"'\x01=1"
    Path("new.csv").write_text("+id,a,b\n" + "".join(f"{cell},1,2\n" for cell in written), "utf-8")
    rows = table(run("predict model new.csv --keep +id").out)
    assert [row[0] for row in rows] == ["'+id", *written.values()]


@pytest.mark.parametrize("command", ["", "fit", "predict", "demo", "bench", "info"])
def test_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"usage: gramfit {command}" in capsys.readouterr().out


def test_predicting_from_parquet_loads_no_pandas(model):
    pd.read_csv("data.csv").to_parquet("new.parquet")
    command = [
        "-X",
        "importtime",
        "-m",
        "gramfit",
        "predict",
        "model",
        "new.parquet",
        "--keep=id,y",
    ]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=True)
    assert [row[0] for row in table(done.stdout)] == ["id", *"pq" * 3]
    assert not re.search(r"\| +pandas$", done.stderr, re.MULTILINE)


def test_as_a_module_on_an_ascii_terminal():
    Path("data.csv").write_text("größe,y\n1,2\n2,3\n4,9\n", encoding="utf-8")
    command = [sys.executable, "-m", "gramfit", "fit", "data.csv", "-t", "y"]
    out = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"gr\xf6\xdfe" in out

"""Formulas on files, batches and Dask give the answer of the same rows in memory."""

import csv
import io
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gramfit
import gramfit.dask
from gramfit.cli.main import main
from support.statistics import assert_close, assert_same_statistics

CUTS = [(0, 1), (1, 1), (1, 70), (70, 200)]


@pytest.fixture
def data(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.arange(200)
    frame = pd.DataFrame({name: rng.uniform(1, 3, 200).round(6) for name in "yxzw"})
    return frame.assign(
        x=frame.x.mask(np.isin(rows, [0, 80])),
        w=frame.w.mask(rows == 90, 0),
        # The reference comes last, and one level is only in a row that is dropped.
        g=pd.Series(np.where(rows > 180, "a", rng.choice(list("bcdef"), 200)))
        .mask(rows == 80, "z")
        .mask(rows == 100),
        k=2**60 + rows % 3,
        firm=rows % 11,
        flag=frame.z > 2,
    )


def parts(frame):
    return [frame[start:stop] for start, stop in CUTS]


def on_files(suffix):
    def fit(formula, frame, **options):
        for i, part in enumerate(filter(len, parts(frame))):
            getattr(part, f"to_{suffix}")(f"{i}.{suffix}", index=False)
        return gramfit.fit_file(f"*.{suffix}", formula=formula, **options)

    return fit


def on_batches(formula, frame, **options):
    return gramfit.fit_batches(parts(frame), formula=formula, **options)


def on_dask(formula, frame, **options):
    return gramfit.dask.fit(dd.from_pandas(frame, npartitions=3), formula=formula, **options)


WAYS = {"csv": on_files("csv"), "parquet": on_files("parquet"), "batches": on_batches}
WAYS["dask"] = on_dask


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(y) ~ poly(x, 3) + g * scale(z) + C(k) + I(~flag)", {"cov": "HAC", "lags": 2}),
        ("y ~ x + g | firm + k:flag", {"cov": "cluster", "clusters": ["firm"]}),
    ],
)
@pytest.mark.sweep
def test_each_source(either_backend, data, way, formula, options):
    options = options | {"weights": "w", "missing": "drop"}
    fit, expected = (f(formula, data, **options) for f in (WAYS[way], gramfit.fit_formula))
    assert (fit.terms, fit.n_rows, fit.n_dropped) == (expected.terms, 196, 3)
    assert_same_statistics(fit, expected)
    assert_close(fit.predict(data[5:9]), expected.predict(data[5:9]))


@pytest.mark.parametrize(
    ("terms", "passes"),
    [
        ("poly(z, 2, raw=True) + C(firm, levels=range(11))", 0),
        ("center(z + 1e6) + standardize(w) + scale(firm, center=False) + poly(k % 3, 2)", 1),
        ("bs(z, knots=[2]) + cr(w, knots=[2], constraints=[1, 0, 0])", 1),
        ("scale(center(z) ** 2) + pd.cut(w, [-1, 2, 3])", 3),
    ],
)
def test_what_must_see_all_rows_takes_a_pass(either_backend, data, terms, passes):
    fit = on_batches(f"y ~ {terms}", data, refine=False)
    expected = gramfit.fit_formula(f"y ~ {terms}", data)
    assert (fit.terms, fit.passes) == (expected.terms, passes + 1)
    assert_same_statistics(fit, expected, 1e-7)


def test_the_order_of_a_categorical_type_is_kept(data):
    frame = data.dropna().astype({"g": pd.CategoricalDtype(list("zfedcba"))})
    expected = gramfit.fit_formula("y ~ g", frame)
    assert on_batches("y ~ g", frame).terms == WAYS["parquet"]("y ~ g", frame).terms
    assert on_batches("y ~ g", frame).terms == expected.terms


@pytest.mark.parametrize(
    ("term", "named"),
    [
        ("lag(z)", "lag(z) must see other rows"),
        ("I(z - z.mean())", "z.mean() must see other rows"),
        ("I(z / z[0])", "z[0] must see other rows"),
        ("z.isin(w)", "z.isin(w) must see other rows"),
        ("pd.cut(z, 3)", "pd.cut(z, 3) must see other rows"),
        ("bs(z, df=5)", "bs() with df="),
        ("z.rank()", "z.rank is neither"),
        ("parts(z)", "parts is neither"),
        ("absent", "absent is neither a column"),
    ],
)
def test_other_terms_are_refused_by_name(data, term, named):
    with pytest.raises(ValueError, match=re.escape(named)):
        on_batches(f"y ~ {term}", data)


def test_batches_that_are_read_once(either_backend, data):
    power = 2
    fit = gramfit.fit_batches(iter(parts(data)), formula="y ~ I(z**power)")
    assert_same_statistics(fit, gramfit.fit(data.z**power, data.y))
    with pytest.raises(ValueError, match=r"contr.sum\) needs a pass of its own"):
        gramfit.fit_batches(iter(parts(data)), formula="y ~ C(firm, contr.sum)")
    batches = iter(parts(data))
    with pytest.raises(ValueError, match="second reading gave no rows"):
        gramfit.fit_batches(lambda: batches, formula="y ~ center(z)")


@pytest.mark.parametrize("options", [{}, {"alpha": 2.0}])
@pytest.mark.parametrize(
    "right",
    [
        "x + g + C(firm)",
        "0 + g:z + C(k)",
        "log(x) * g + C(z > 2):C(firm, contr.sum, levels=range(11))",
        "C(k):C(flag) + pd.cut(w, [0, 1.5, 2, 9])",
    ],
)
def test_categories_need_no_second_reading(either_backend, data, right, options):
    options = options | {"weights": "w", "missing": "drop"}
    batches = [data[5:6], data[:5], data[80:81], data[6:80], data[81:].astype({"firm": float})]
    fit = gramfit.fit_batches(iter(batches), formula=f"y ~ {right}", **options)
    expected = gramfit.fit_batches(batches, formula=f"y ~ {right}", **options)
    assert (fit.terms, fit.passes, fit.n_dropped) == (expected.terms, 1, expected.n_dropped)
    assert_close([*fit.params, fit.rss], [*expected.params, expected.rss])
    assert_close(fit.predict(data[5:9]), expected.predict(data[5:9]))


def test_faults_are_placed(data):
    with pytest.raises(ValueError, match=r"missing value at 2\.csv, line 32, column 'g'"):
        WAYS["csv"]("y ~ g", data)
    with pytest.raises(ValueError, match="at row 30 of batch 3, column 'g'"):
        on_batches("y ~ g", data)
    with pytest.raises(ValueError, match="inf at row 20 of batch 3"):
        on_batches("y ~ log(w)", data)
    with pytest.raises(TypeError, match="text in some rows and numbers in others"):
        gramfit.fit_batches([data, data.astype({"firm": str})], formula="y ~ C(firm)")
    with pytest.raises(ValueError, match="must name columns"):
        on_batches("y ~ z", data, weights=data.w)
    with pytest.raises(ValueError, match="leave out target"):
        gramfit.fit_file("0.csv", "y", formula="y ~ z")
    with pytest.raises(TypeError, match="iterable of frames"):
        gramfit.fit_batches([(data, data.y)], formula="y ~ z")


def predicted(capsys, *flags):
    capsys.readouterr()
    assert main(["predict", "model", "data.csv", "--keep", "firm", *flags]) == 0
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:]
    return np.array([float(value or "nan") for _, value in rows])


@pytest.mark.parametrize("formula", ["y ~ center(x) * g + C(k)", "y ~ x + g | firm:flag"])
def test_the_command_line_fits_and_predicts(data, capsys, formula):
    data.to_csv("data.csv")
    flags = ["--drop-missing", "--weights", "W", "--save", "model"]
    assert main(["fit", "data.csv", "--formula", formula, *flags]) == 0
    fit = gramfit.fit_formula(formula, data, weights="w", missing="drop")
    expected = fit.predict(data, missing="nan")
    np.testing.assert_allclose(predicted(capsys, "--allow-missing"), expected, rtol=1e-9)
    assert main(["predict", "model", "data.csv"]) != 0
    gap = "line (2, column 'x'|102, column 'g')"
    assert re.search(f"data.csv, {gap}.*--allow-missing", capsys.readouterr().err)


def test_predict_reads_columns_as_they_were_fitted(data, capsys):
    data = data.assign(t=pd.date_range("2024-01-01", periods=200), code=["01", "02"] * 100)
    data = data.astype({"firm": "category"})
    data.to_csv("data.csv")
    for formula in ("y ~ firm + C(code) + I((t - t.min()).dt.days)", "y ~ 1"):
        (fit := gramfit.fit_formula(formula, data)).save("model")
        assert_close(predicted(capsys), fit.predict(data))
    gramfit.fit_formula("y ~ lag(z)", data, missing="drop").save("model")
    assert main(["predict", "model", "data.csv"]) != 0
    assert "lag(z) must see other rows" in capsys.readouterr().err

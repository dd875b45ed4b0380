"""Lags by time, Driscoll-Kraay and Newey-West within units, against their definitions."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gramfit
import gramfit.dask
from gramfit.cli.main import main

pytestmark = pytest.mark.usefixtures("either_backend")

PANEL = {"unit": "firm", "time": "year"}


def panel(rng, firms=9, periods=12, kept=0.8):
    """Shuffled, with gaps, a period that no firm has, and a step of two years."""
    firm, period = np.divmod(rng.permutation(firms * periods), periods)
    data = pd.DataFrame({"firm": [f"f{i}" for i in firm], "period": period})
    data["year"] = 1990 + 2 * period
    for name in ("x", "z", "y"):
        data[name] = rng.normal(size=len(data)) + rng.normal(size=periods)[period] + firm / 3
    data["x"] += data.z
    data["w"], data["kind"] = rng.uniform(0.5, 2, len(data)), rng.choice([*"abc"], len(data))
    return data[(rng.random(len(data)) < kept) & (period != 5)].reset_index(drop=True)


def as_dates(years):
    return pd.to_datetime(years.astype(str), format="%Y")


def lagged(data, values, steps=1):
    known = dict(zip(zip(data.firm, data.period, strict=True), values, strict=True))
    return pd.Series(
        [known.get((f, p - steps)) for f, p in zip(data.firm, data.period, strict=True)]
    )


def errors(data, X, lags, *, within, weights=1.0, Z=None):
    """Every pair of rows, one by one."""
    w, y, period = np.ones(len(X)) * weights, data.y.to_numpy(), data.period.to_numpy()
    root = np.sqrt(w)[:, None]
    U = X if Z is None else Z @ np.linalg.lstsq(Z * root, X * root, rcond=None)[0]
    solver = np.linalg.pinv(U * root) * root.T
    scores = solver * (y - X @ (solver @ y))
    kernel = np.maximum(1 - abs(period[:, None] - period) / (lags + 1), 0)
    kernel *= data.firm.to_numpy()[:, None] == data.firm.to_numpy() if within else 1
    n, T = len(y), len(set(period))
    factor = T / (T - 1) * (n - 1) / (n - np.linalg.matrix_rank(X))
    return np.sqrt(factor * np.einsum("ij,jk,ik->i", scores, kernel, scores))


@pytest.mark.parametrize("refine", ["auto", True])
@pytest.mark.parametrize("lags", [0, 1, 4])
@pytest.mark.parametrize("cov", ["DK", "HAC"])
def test_covariances_follow_their_definition(rng, cov, lags, refine):
    data = panel(rng)
    options = {"cov": cov, "lags": lags, "refine": refine, "weights": "w", **PANEL}
    firms = pd.get_dummies(data.firm).to_numpy(float)
    x, z, trends = data[["x"]], data[["z"]], firms * data[["period"]].to_numpy()
    for formula, X, Z in [
        ("y ~ x", [x, np.ones((len(x), 1))], None),
        ("y ~ x | firm", [x, firms], None),
        ("y ~ x | firm[year]", [x, firms, trends], None),
        ("y ~ 1 | firm | x ~ z", [x, firms], np.hstack([z, firms])),
    ]:
        fit = gramfit.fit_formula(formula, data, **options)
        expected = errors(data, np.hstack(X), lags, within=cov == "HAC", weights=data.w.array, Z=Z)
        assert_allclose(fit.stderr[-1], expected[0], rtol=1e-8, err_msg=formula)
        assert fit.test("x").df[1] == data.year.nunique() - 1


@pytest.mark.parametrize("cov", ["DK", "HAC"])
def test_few_cells_of_many_and_several_targets(rng, cov):
    data = panel(rng, firms=40, periods=60, kept=0.1)
    options = {"unit": data.firm.to_numpy(), "time": data.year.to_numpy(), "cov": cov, "lags": 7}
    fit = gramfit.fit(data.x, data[["z", "y"]], **options)
    X = np.column_stack([np.ones(len(data)), data.x])
    assert_allclose(fit.stderr[:, 1], errors(data, X, 7, within=cov == "HAC"), rtol=1e-9)
    made = data.assign(before=lagged(data, data.x, -2))
    fit = gramfit.fit_formula("y ~ lag(x, -2)", data, **PANEL)
    assert_allclose(fit.params, gramfit.fit_formula("y ~ before", made, missing="drop").params)


@pytest.mark.parametrize("cov", ["DK", "HAC"])
def test_a_period_of_dropped_rows_keeps_its_place_among_dates(rng, cov):
    data = panel(rng)
    blank = pd.DataFrame({"firm": ["f0"], "period": 5, "year": 2000})
    dated = pd.concat([data, blank]).assign(year=lambda d: as_dates(d.year))
    options = {"cov": cov, "lags": 2, "missing": "drop", **PANEL}
    fits = [gramfit.fit_formula("y ~ x | firm", own, **options) for own in (data, dated)]
    assert_allclose(fits[0].stderr, fits[1].stderr, rtol=1e-12)


def test_time_alone_is_one_series(rng):
    data = pd.DataFrame(rng.normal(size=(150_000, 2)), columns=["x", "y"]).rename_axis("t")
    shuffled = data.reset_index().sample(frac=1, random_state=0)
    options = {"cov": "HAC", "lags": 3}
    fit = gramfit.fit_formula("diff(y) ~ lag(x)", shuffled, time="t", **options)
    expected = gramfit.fit_formula("diff(y) ~ lag(x)", data, missing="drop", **options)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)
    assert_allclose(fit.pvalues, expected.pvalues, rtol=1e-9)


def test_default_lags_show_and_save(rng, tmp_path):
    data = panel(rng, periods=20)
    fit = gramfit.fit_formula("y ~ x | firm", data, time="year", cov="DK")
    expected = gramfit.fit_formula("y ~ x | firm", data, time="year", cov="DK", lags=2)
    fit.save(tmp_path / "fit")
    for own in fit, gramfit.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(own.pvalues, expected.pvalues)
        assert "DK, 2 lags" in str(own.summary())


@pytest.mark.parametrize("effects", ["", " | firm"])
def test_a_term_of_one_period_has_no_error(rng, effects):
    data = panel(rng).assign(once=lambda d: 1.0 * (d.period == 3))
    fit = gramfit.fit_formula("y ~ x + once" + effects, data, time="year", cov="DK")
    assert np.isfinite(fit.stderr[-2])
    assert np.isnan(fit.stderr[-1])
    assert "single period" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("form", [lambda p: p, lambda p: p.astype(str), lambda p: p.start_time])
@pytest.mark.parametrize("frequency", ["M", "Q", "Y"])
def test_months_quarters_and_years(rng, frequency, form):
    data = panel(rng).query("period < 5")
    times = form(pd.period_range("2020-11", periods=5, freq=frequency)[data.period])
    fit = gramfit.fit_formula("y ~ lag(x)", data.assign(year=times), cov="DK", **PANEL)
    assert_allclose(fit.stderr, gramfit.fit_formula("y ~ lag(x)", data, cov="DK", **PANEL).stderr)


@pytest.mark.parametrize(
    ("term", "made"),
    [
        ("lag(x)", lambda d: lagged(d, d.x)),
        ("x.shift(2)", lambda d: lagged(d, d.x, 2)),
        ("lag(x, offset=-1)", lambda d: lagged(d, d.x, -1)),
        ("diff(log(w))", lambda d: np.log(d.w / lagged(d, d.w))),
        ("lag(diff(x))", lambda d: lagged(d, d.x) - lagged(d, d.x, 2)),
        ("diff(x > 1, 2)", lambda d: (d.x > 1) - lagged(d, 1.0 * (d.x > 1), 2)),
        ("I(z * lag(x) - lag(x).mean())", lambda d: d.z * (x := lagged(d, d.x)) - x.mean()),
        ("lag(x).fillna(0)", lambda d: lagged(d, d.x).fillna(0)),
        ("lag(kind)", lambda d: lagged(d, d.kind)),
    ],
)
def test_lags_go_by_time_within_units(rng, term, made):
    data = panel(rng)
    fit = gramfit.fit_formula(f"y ~ {term}", data, **PANEL)
    expected = gramfit.fit_formula("y ~ v", data := data.assign(v=made(data)), missing="drop")
    assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert (fit.n_rows, fit.n_dropped) == (expected.n_rows, expected.n_dropped)
    assert_allclose(fit.predict(data), expected.predict(data, missing="nan"), rtol=1e-9)
    assert_allclose(fit.score(data), fit.r2)


def test_the_first_period_predicts_nan_though_it_has_no_effect():
    data = pd.DataFrame({"firm": np.arange(12) // 4, "year": np.arange(12) % 4})
    data["x"] = np.arange(12.0) ** 2
    data["y"] = 2 * data.groupby("firm").x.shift() + data.year
    fit = gramfit.fit_formula("y ~ lag(x) | year", data.fillna(0), unit="firm", time="year")
    assert_allclose(fit.predict(data), data.y)
    with pytest.raises(ValueError, match="level '4' of 'year'"):
        fit.predict(data.assign(year=data.year + 1))


def test_lags_on_the_left_and_among_instruments(rng):
    data = panel(rng, firms=30)
    fit = gramfit.fit_formula("diff(y) ~ C(year) | diff(x) ~ lag(x, 2)", data, **PANEL)
    made = data.assign(
        dy=data.y - lagged(data, data.y),
        dx=data.x - lagged(data, data.x),
        v=lagged(data, data.x, 2),
    )
    expected = gramfit.fit_formula("dy ~ C(year) | dx ~ v", made, missing="drop")
    assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert_allclose(fit.residuals(data), expected.residuals(made), rtol=1e-9)


def sources(data, folder):
    data.to_csv(folder / "all.csv", index=False)
    parts = [data[at : at + 25] for at in range(0, len(data), 25)]
    for i, part in enumerate(parts):
        part.to_parquet(folder / f"{i}.parquet")
    yield gramfit.scan(folder / "all.csv")
    yield gramfit.scan(folder / "*.parquet")
    yield pl.from_pandas(data).lazy()
    yield dd.from_pandas(data, npartitions=3)


@pytest.mark.parametrize("cov", ["DK", "HAC"])
@pytest.mark.parametrize("formula", ["y ~ x + kind | firm", "diff(y) ~ lag(x) + lag(kind) | firm"])
@pytest.mark.parametrize("dated", [False, True])
def test_every_source(rng, tmp_path, monkeypatch, formula, cov, dated):
    monkeypatch.setattr("gramfit.sources.held.BUDGET", 0)
    data = panel(rng, firms=12)
    data["year"] = as_dates(data.year) if dated else data.year.astype("Int64")
    data.loc[3, "year"] = data.loc[40, "firm"] = data.loc[60, "x"] = None
    options = {"cov": cov, "lags": 2, "weights": "w", "missing": "drop", **PANEL}
    expected = gramfit.fit_formula(formula, data, **options)
    predicted = expected.predict(data, missing="nan")
    residuals = expected.residuals(data)
    assert_allclose(np.nansum(data.w * residuals**2), expected.rss)
    for table in sources(data, tmp_path):
        fit = gramfit.fit_formula(formula, table, **options)
        assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)
        assert_allclose(np.asarray(fit.predict(table, missing="nan")), predicted, rtol=1e-9)
        assert_allclose(np.asarray(fit.residuals(table)), residuals, rtol=1e-9, atol=1e-12)
    for fit in (
        gramfit.fit_batches([data[:30], data[30:]], formula=formula, **options),
        gramfit.fit_file(tmp_path / "all.csv", formula=formula, **options),
        gramfit.dask.fit(table, formula=formula, **options | {"time": table.year}),
    ):
        assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)


def test_values_and_a_stream_that_is_read_once(rng):
    data = panel(rng)
    expected = gramfit.fit_formula("y ~ lag(x)", data, **PANEL)
    fit = gramfit.fit_batches(iter([data[:30], data[30:]]), formula="y ~ lag(x)", **PANEL)
    assert_allclose(fit.params, expected.params)
    fit = gramfit.fit_formula("y ~ lag(x)", data, unit=data.firm, time=data.year // 2)
    new = data.assign(unit0=data.firm, time0=data.year // 2)
    assert_allclose(fit.predict(new), expected.predict(data))


def test_windows_take_their_groups_for_units(rng):
    data = panel(rng).sort_values("year", ignore_index=True)
    options = {"groups": "firm", "time": "year", "window": None}
    fits = gramfit.fit_rolling(data, formula="y ~ lag(x)", **options)
    made = data.assign(v=lagged(data, data.x))
    expected = gramfit.fit_rolling(made, formula="y ~ v", missing="drop", **options)
    assert_allclose(fits.params, expected.params)


@pytest.mark.parametrize("dated", [False, True])
def test_predictions_keep_the_step_of_the_fit(rng, tmp_path, dated):
    def timed(data):
        return data.assign(year=as_dates(data.year)) if dated else data

    fit = gramfit.fit_formula("y ~ lag(x)", timed(panel(rng)), **PANEL)
    new = timed(
        pd.DataFrame({"firm": "new", "year": [2014, 1990, 2012, 1994, 1995], "x": range(5)})
    )
    fit.save(tmp_path / "fit")
    for own in fit, gramfit.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)):
        assert_allclose(own.predict(new), [fit.params @ [1, 2], *[np.nan] * 4])
        assert np.isnan(own.predict(new[:1])).all()
        assert not len(own.predict(new[:0]))
    other = new.assign(year=range(5) if dated else pd.date_range("2000", periods=5))
    with pytest.raises(TypeError, match="when fitted"):
        fit.predict(other)


def test_command_line(rng, tmp_path, capsys):
    data, path, model = panel(rng), str(tmp_path / "panel.csv"), str(tmp_path / "fit")
    data.to_csv(path, index=False)
    formula = "y ~ lag(x) | firm"
    flags = ["--unit", "firm", "--time", "year", "--cov", "DK", "--save", model]
    assert not main(["fit", path, "--formula", formula, *flags])
    assert "DK, 1 lag" in capsys.readouterr().out
    expected = gramfit.fit_formula(formula, data, cov="DK", **PANEL)
    assert_allclose(gramfit.load(model).stderr, expected.stderr)
    assert not main(["predict", model, path, "--keep", "kind", "-o", str(tmp_path / "out.csv")])
    found = pd.read_csv(tmp_path / "out.csv")
    assert_allclose(found.prediction, expected.predict(data))
    assert list(found.kind) == list(data.kind)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x) | firm", {}, "groupby"),
        ("diff(y) ~ x", {"absorb": "firm"}, "order of the rows"),
        ("y ~ x.shift()", {"cov": "cluster", "clusters": "firm"}, "order of the rows"),
        ("y ~ x.groupby(firm).cumsum().shift() | firm", {}, "order of the rows"),
        ("y ~ x.rolling(2).mean()", PANEL, "order of the rows"),
        ("y ~ x.cumsum() | firm", {}, "order of the rows"),
        ("y ~ np.maximum.accumulate(x) | firm", {}, "order of the rows"),
        ("y ~ x | firm", {"cov": "HAC", "lags": 1}, "across units"),
        ("y ~ x", {"cov": "DK"}, "needs time"),
        ("y ~ x", {"unit": "firm"}, "needs time"),
        ("y ~ x", {"time": ["year", "period"]}, "one column"),
        ("y ~ lag(x)", {"time": "year"}, "not one series"),
        ("y ~ x", {"time": "year", "cov": "HAC", "lags": 1}, "not one series"),
        ("y ~ lag(x)", {"unit": "kind", "time": "year"}, "more than once"),
        ("y ~ x", {"unit": "kind", "time": "year", "cov": "HAC", "lags": 1}, "more than once"),
        ("y ~ x", {"time": "year", "cov": "DK", "lags": 11}, "11 periods"),
        ("y ~ x", {"time": "one", "cov": "DK"}, "2 periods"),
        ("y ~ x", {"time": "kind", "cov": "DK"}, "dates, times or numbers"),
        ("y ~ lag(x, 0.5)", PANEL, "integer"),
        ("y ~ lag(gappy)", PANEL, "is NaN at row"),
        ("y ~ lag(x) + gappy", PANEL, "missing value"),
        ("y ~ lag(x) | firm[gappy]", PANEL, "slopes has no"),
        ("y ~ lag(x)", {"weights": "gappy", **PANEL}, "weights has NaN"),
        ("y ~ lag(x)", {"unit": "firm", "time": "gappy"}, "time has no label"),
    ],
)
def test_refusals(rng, formula, options, message):
    data = panel(rng).assign(one=1, gappy=lambda d: d.period.where(d.period != 2))
    with pytest.raises((ValueError, TypeError), match=message):
        gramfit.fit_formula(formula, data, **options)


@pytest.mark.parametrize("term", ["shift()", "transform(lambda own: own.shift())"])
def test_a_formula_may_group_for_itself(rng, term):
    data = panel(rng, kept=1).query("period < 5").sort_values("year")
    fit = gramfit.fit_formula(f"y ~ x.groupby(firm).{term} | firm", data, missing="drop")
    assert_allclose(fit.coef, gramfit.fit_formula("y ~ lag(x) | firm", data, **PANEL).coef)


@pytest.mark.parametrize(
    ("name", "cov"), [("dk_munnell_twfe_lag2", "DK"), ("panel_nw_munnell_lag2", "HAC")]
)
def test_published_data_gives_the_values_of_fixest(public_data, name, cov):
    case = json.loads((public_data / "panels.json").read_text())[name]
    data = pytest.importorskip("linearmodels.datasets.munnell").load()
    fit = gramfit.fit_formula(case["formula"], data, unit="STATE", time="YR", cov=cov, lags=2)
    assert_allclose(fit.coef, list(case["coef"].values()), rtol=1e-9)
    assert_allclose(fit.stderr, list(case["stderr"].values()), rtol=1e-8)
    assert fit.test("UNEMP").df[1] == case["df_t"]

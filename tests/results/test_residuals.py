"""Residuals row by row, and tables of several fits."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from support.statistics import assert_close

pytestmark = pytest.mark.usefixtures("either_backend")
CLUSTERED = {"cov": "cluster", "clusters": "zone:year"}


@pytest.fixture
def data(rng):
    """A fit leaves out the first seven rows, each for another reason."""
    data = pd.DataFrame({"unit": np.arange(90) // 6, "year": np.arange(90) % 3})
    data[["x", "z", "y", "e"]] = rng.normal(size=(90, 4))
    data = data.assign(e=data.e + data.z, w=rng.uniform(1, 2, 90), zone=np.arange(90.0) % 4)
    data = data.sample(frac=1, random_state=0, ignore_index=True)
    for row, name in enumerate(["x", "y", "w", "zone", "z"]):
        data.loc[row, name] = np.nan
    data.loc[5, "w"], data.loc[6, "unit"] = 0, 99
    return data


SOURCES = {
    "pandas": lambda data, folder: data,
    "LazyFrame": lambda data, folder: pl.from_pandas(data).lazy(),
    "Dask": lambda data, folder: dd.from_pandas(data, 3),
    "CSV": lambda data, folder: (
        data.to_csv(path := folder / "a", index=False) or gramfit.scan(path)
    ),
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("written", [True, False])
def test_structural_residuals_of_the_fitted_rows(data, tmp_path, kind, written):
    table, options = SOURCES[kind](data, tmp_path), {"weights": "w", "missing": "drop", **CLUSTERED}
    if written:
        fit = gramfit.fit_formula("y ~ x | unit + year | e ~ z", table, **options)
    else:
        roles = {"absorb": ["unit", "year"], "endogenous": "e", "instruments": "z"}
        fit = gramfit.fit(table, "y", **roles, **options)
    fit.save(tmp_path / "model")
    kept, root = data[7:], np.sqrt(data.w[7:].to_numpy())
    dummies = pd.get_dummies(kept[["unit", "year"]].astype(str)).to_numpy(float)
    left = (kept.y - kept[["x", "e"]] @ fit.coef).to_numpy()
    left = left - dummies @ np.linalg.lstsq(dummies * root[:, None], left * root, rcond=1e-10)[0]
    for same in (fit, gramfit.load(tmp_path / "model")):
        found = np.asarray(same.residuals(table))
        assert np.isnan(found[:7]).all()
        assert_close(found[7:], left)
    assert fit.n_clusters == (12,)


def test_new_rows_need_no_weights_clusters_or_instruments(data):
    fit = gramfit.fit_formula("exp(y) ~ x | e ~ z", data[7:], weights="w", **CLUSTERED)
    new = data[["y", "x", "e"]][2:]
    assert_close(fit.residuals(new), np.exp(new.y) - fit.predict(new))
    assert_close(fit.residuals(new[["x", "e"]], new.y), new.y - fit.predict(new))


def test_arrays_and_several_targets(data):
    data = data[7:]
    X, Y, units = data[["x"]].to_numpy(), data[["y", "e"]].to_numpy(), data.unit.to_numpy()
    fit = gramfit.fit(X, Y, absorb=units)
    assert_close(fit.residuals(X, Y, absorb=units), Y - fit.predict(X, absorb=units))
    assert fit.n_clusters == ()
    with pytest.raises(ValueError, match="Give y"):
        fit.residuals(X, absorb=units)
    with pytest.raises(ValueError, match="rows"):
        fit.residuals(X, Y[1:], absorb=units)
    named = gramfit.fit(data[["x"]], data[["y", "e"]])
    assert_close(named.residuals(data, data[["e", "y"]]), Y - named.predict(data))
    assert_close(gramfit.fit_formula("y ~ 1", data).residuals(data), data.y - data.y.mean())


def test_a_table_of_several_fits(data):
    maketables, data = pytest.importorskip("maketables"), data[7:]
    two_way = {"cov": "cluster", "clusters": ["unit", "zone"]}
    fits = [
        gramfit.fit_formula("y ~ x", data, cov="HC1"),
        gramfit.fit_formula("y ~ x | unit + year | e ~ z", data, **two_way),
        gramfit.fit_formula("y ~ x", data, alpha=1.0),
    ]
    assert fits[1].n_clusters == (15, 4)
    stats = ["N", "r2", "r2_within", "se_type", "n_clusters", "aic"]
    table = maketables.ETable(fits, coef_fmt="b:.4f (se:.4f)", model_stats=stats).df.droplevel(0)
    assert table.loc["x"].iloc[1] == f"{fits[1].params[0]:.4f} ({fits[1].stderr[0]:.4f})"
    assert table.loc["Intercept"].iloc[2] == f"{fits[2].intercept:.4f} (-)"
    assert list(table.loc["unit"]) == ["-", "x", "-"]
    assert list(table.loc["Observations"]) == ["83"] * 3
    assert list(table.loc["S.E. type"]) == ["HC1", "by: unit+zone", "-"]
    with pytest.raises(ValueError, match="one target"):
        maketables.ETable([gramfit.fit_formula("y + e ~ x", data)])

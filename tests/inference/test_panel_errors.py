"""Absorbed effects with each covariance, from each kind of data, against pyfixest."""

import functools
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gramfit
import gramfit.dask
from gramfit.cli.main import main
from support.pieces import cut
from support.statistics import assert_close

pytestmark = pytest.mark.usefixtures("either_backend")
FEATURES, SETS = ["a", "b"], ["worker", "firm"]
# Our options, and pyfixest's.
KINDS = {
    "classical": ({"cov": "classical"}, {"vcov": "iid"}),
    "HC1": ({"cov": "HC1"}, {"vcov": "hetero"}),
    "cluster": ({"cov": "cluster", "clusters": ["firm"]}, {"vcov": {"CRV1": "firm"}}),
    "two-way": (
        {"cov": "cluster", "clusters": ["year", "worker"]},
        {"vcov": {"CRV1": "year+worker"}},
    ),
    "HAC": (
        {"cov": "HAC", "lags": 5, "time": "time"},
        {"vcov": "NW", "vcov_kwargs": {"lag": 5, "time_id": "time"}},
    ),
}


@functools.cache
def panel():
    """The rows that are dropped or alone are at the ends, since pyfixest closes gaps in time."""
    rng = np.random.default_rng(0)
    worker, firm, year = (rng.integers(size, size=600) for size in (40, 12, 25))
    values = rng.normal(size=(600, 3)) + rng.normal(size=(25, 3))[year]
    values *= 1 + rng.normal(size=(40, 3))[worker] / 2
    frame = pd.DataFrame(values + firm[:, None], columns=[*FEATURES, "y"])
    frame = frame.assign(worker=worker, firm=[f"f{j}" for j in firm], year=year)
    frame.loc[0, "a"], frame.loc[1, "firm"], frame.loc[599, "worker"] = np.nan, None, 99
    return frame.assign(w=rng.uniform(1, 3, 600), time=np.arange(600))


@functools.cache
def by_pyfixest(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import pyfixest

        return pyfixest.feols("y ~ a + b | worker + firm", panel(), weights="w", **KINDS[kind][1])


def fits(frame, folder, options):
    names, clusters = {"absorb": SETS, **options}, options.get("clusters", [])
    named = [role for role in ("absorb", "clusters", "time") if role in names]
    labels = names | {role: frame[names[role]] for role in named}
    for refine in ("auto", True):
        yield gramfit.fit(
            frame[FEATURES], frame.y, weights=frame.w, missing="drop", refine=refine, **labels
        )
    formula = "y ~ a + b | worker + firm"
    yield gramfit.fit_formula(formula, frame, weights="w", missing="drop", **options)
    used, parts = (
        list(dict.fromkeys(FEATURES + SETS + clusters + ["time"] * ("time" in names))),
        cut([1, 3, 250, 252, 599], frame),
    )
    yield gramfit.fit_batches([(p[used], p.y, p.w) for (p,) in parts], missing="drop", **names)
    lazy = dd.from_pandas(frame, npartitions=3)
    yield gramfit.dask.fit(lazy[used], lazy.y, weights=lazy.w, missing="drop", **names)
    frame[:300].to_csv(folder / "0.part", index=False)
    frame[300:].to_parquet(folder / "1.part")
    files = str(folder / "*.part")
    yield gramfit.fit_file(files, "y", features=FEATURES, weights="w", missing="drop", **names)
    yield gramfit.fit_file(files, formula=formula, weights="w", missing="drop", **options)
    flags = [f"--{k}={','.join(v) if isinstance(v, list) else v}" for k, v in names.items()]
    flags += ["--drop-missing", "--weights=w", f"--save={folder / 'fit'}"]
    main(["fit", files, "-t", "y", "-f", "a,b", *flags])
    yield gramfit.load(folder / "fit")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sweep
def test_every_source_agrees_with_pyfixest(kind, tmp_path):
    theirs = by_pyfixest(kind)
    for fit in fits(panel(), tmp_path, KINDS[kind][0]):
        assert (fit.n_rows, fit.n_dropped, fit.n_singletons) == (597, 2, 1)
        assert_close(fit.params, theirs.coef(), 1e-6)
        assert_close(fit.cov, theirs._vcov, 1e-6)
        if kind != "HAC":  # There pyfixest gives t one degree of freedom less than the rows.
            assert_close(fit.pvalues, theirs.pvalue(), 1e-6)
        assert_close(fit.test("a = 0").pvalue, fit.to_frame().p[0])


def test_a_singleton_keeps_its_place_in_time():
    frame = panel()[2:].copy()
    frame.loc[[100, 301], "worker"] = 97, 98
    fit = gramfit.fit(
        frame[FEATURES], frame.y, absorb=frame[SETS], cov="HAC", lags=5, time=frame.time
    )
    options = {"weights": frame.worker < 97, "categorical": SETS, "cov": "HAC", "lags": 5}
    dummies = gramfit.fit(frame[FEATURES + SETS], frame.y, **options)
    assert_close(fit.stderr, dummies.stderr[1:3])
    assert_close(fit.test("a = b").statistic, dummies.test("a = b").statistic)


def test_a_feature_that_the_effects_explain_leaves_the_other_tests_as_they_were():
    frame = panel()[2:]
    options = {"absorb": frame.worker, "cov": "cluster", "clusters": frame[["year", "worker"]]}
    with pytest.warns(
        gramfit.RankWarning, match="effects of 'worker' explain the columns 'worker'"
    ):
        fit = gramfit.fit(frame[[*FEATURES, "worker"]], frame.y, **options)
    without = gramfit.fit(frame[FEATURES], frame.y, **options)
    assert_close(fit.test(FEATURES).statistic, without.f_statistic)
    with pytest.warns(gramfit.RankWarning, match="not identified"):
        assert np.isnan(fit.test("worker").statistic)

"""cov=None, and the options of other libraries, in every way of fitting."""

import inspect
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import gramfit
import gramfit.dask
from support.problems import assert_promise, conditioned
from support.statistics import assert_close, uneven


@pytest.fixture(params=["fit", "formula", "batches", "file", "dask", "moments"])
def fitter(request, rng, tmp_path):
    X, y = uneven(rng)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    frame.to_parquet(tmp_path / "rows.parquet")
    function, *arguments = {
        "fit": (gramfit.fit, X, y),
        "formula": (gramfit.fit_formula, "y ~ x0 + x1 + x2", frame),
        "batches": (gramfit.fit_batches, [(X[:50], y[:50]), (X[50:], y[50:])]),
        "file": (gramfit.fit_file, tmp_path / "rows.parquet", "y"),
        "dask": (gramfit.dask.fit, da.from_array(X, chunks=60), y),
        "moments": (gramfit.Moments().update(X, y).fit,),
    }[request.param]
    return lambda **options: function(*arguments, **options)


@pytest.mark.usefixtures("either_backend")
def test_no_covariance(fitter):
    fit, usual = pickle.loads(pickle.dumps(fitter(cov=None))), fitter()
    for name in ("params", "r2", "r2_adjusted", "sigma", "df_resid", "aic"):
        assert_close(getattr(fit, name), getattr(usual, name))
    for name in ("cov", "stderr", "tvalues", "pvalues", "f_statistic", "f_pvalue"):
        with pytest.raises(ValueError, match="made with cov=None"):
            getattr(fit, name)
    with pytest.raises(ValueError, match="made with cov=None"):
        fit.conf_int()
    with pytest.raises(ValueError, match="made with cov=None"):
        fit.predict_interval(pd.DataFrame(np.ones((1, 3))).add_prefix("x"))
    words = " ".join(fit.summary().split())
    assert "made with no covariance" in words
    assert f"x2 {fit.coef[2]:.6g}" in words
    assert "std err " not in words


@pytest.mark.usefixtures("either_backend")
def test_no_covariance_spends_no_pass_on_the_factor(rng, tmp_path):
    X, y = conditioned(rng, 12_000, 3, 3e4)
    gramfit.fit(X, y, cov=None).save(tmp_path / "fit")
    fit = gramfit.load(tmp_path / "fit")
    assert_promise(fit, X, y)
    assert fit.passes < gramfit.fit(X, y).passes
    with pytest.raises(ValueError, match="made with cov=None"):
        fit.conf_int()


def test_no_covariance_goes_with_any_solver(rng):
    X, y = uneven(rng)
    for options in ({"alpha": 1.0}, {"solver": "cg"}):
        assert_promise(gramfit.fit(X, y, cov=None, **options), X, y, alpha=options.get("alpha", 0))
    assert_promise(gramfit.fit_batches(iter([(X, y)]), cov=None), X, y)


def test_other_spellings_are_answered(fitter):
    for options, answer in [
        ({"cov_type": "HC3"}, "no argument 'cov_type'. Write cov=\"HC3\""),
        ({"use_t": True, "cov_type": "nonrobust"}, 'Write cov="classical"'),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}, 'Write cov="HAC", lags='),
        ({"cov_type": "hac-panel"}, "Write cov=, with one of 'classical'"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": [1]}}, 'cov="cluster", .*clusters'),
        ({"cov_kwds": {"groups": [1]}}, 'cov="cluster", .*clusters'),
        ({"groups": "town"}, 'gramfit.fit_groups.*cov="cluster"'),
        ({"use_t": True}, "always use Student's t"),
    ]:
        with pytest.raises(TypeError, match=answer):
            fitter(**options)
    for cov, answer in [("hc1", '"HC1"'), ("robust", '"HC1"'), ("None", "None")]:
        with pytest.raises(ValueError, match=f"Write cov={answer}"):
            fitter(cov=cov)
    with pytest.raises((TypeError, ValueError), match='cov="cluster"'):
        fitter(clusters="x0")


def test_signatures_stay_visible():
    for function in (gramfit.fit, gramfit.fit_file, gramfit.dask.fit, gramfit.Moments.fit):
        assert inspect.signature(function).parameters["cov"].default == "classical"
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_level_that_may_be_statsmodels_alpha_needs_its_keyword(rng):
    X, y = uneven(rng)
    fit = gramfit.fit(X, y)
    for call in (lambda: fit.conf_int(0.05), lambda: fit.predict_interval(X, np.float32(0.25))):
        with pytest.raises(ValueError, match=r"Pass level=0\.[79]5 for a [79]5% interval"):
            call()
    assert (np.diff(fit.conf_int(level=0.05)) < np.diff(fit.conf_int(0.5))).all()
    assert (fit.predict_interval(X, level=0.05)[1] < fit.predict_interval(X, 0.5)[1]).all()

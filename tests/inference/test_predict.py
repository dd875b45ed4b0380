import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import gramfit
from support.statistics import assert_close

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.standard_normal((30, 4)), columns=["a", "b", "y", "z"])


@pytest.fixture(params=["plain", "formula"])
def fit_on(request, frame):
    if request.param == "plain":
        return lambda *names: gramfit.fit(frame[list(names)], frame.y)
    return lambda *names: gramfit.fit_formula("y ~ " + " + ".join(names), frame)


def test_a_row_with_a_gap_is_nan_on_request(frame, fit_on):
    fit, gap = fit_on("a", "b"), frame.index.isin([2, 29])
    spoilt = frame.assign(b=frame.b.mask(gap))
    for method in (fit.predict, fit.predict_interval):
        got, whole = np.array(method(spoilt, missing="nan")), np.array(method(frame))
        assert np.isnan(got[..., gap]).all()
        assert_close(got[..., ~gap], whole[..., ~gap])
        assert np.isnan(method(spoilt[gap], missing="nan")).all()
        with pytest.raises(ValueError, match=r"row 2, column 'b'.*missing=\"nan\""):
            method(spoilt, unseen="nan")
    with pytest.raises(ValueError, match="inf at row 5, column 'a'"):
        fit.predict(spoilt.assign(a=frame.a.mask(frame.index == 5, np.inf)), missing="nan")
    for option in ("missing", "unseen"):
        with pytest.raises(ValueError, match=f"{option} must be one of 'raise', 'nan'"):
            fit.predict(frame, **{option: "drop"})


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
def test_a_gap_reaches_every_target_through_a_zero_coefficient(frame):
    fit = gramfit.fit(frame[["a"]].assign(flat=1.0), frame[["y", "z"]])
    got = fit.predict([[1, np.nan], [1, 1]], missing="nan")
    assert np.isnan(got).tolist() == [[True, True], [False, False]]


@pytest.mark.parametrize("names", [["a"], ["b", "a"]])
def test_one_row(frame, fit_on, names):
    fit, frame = fit_on(*names), frame.assign(note="text")
    for row in (frame.iloc[3], frame.iloc[3].to_dict(), frame[sorted(names)].iloc[3]):
        assert_close(fit.predict(row), fit.predict(frame)[3:4])
        assert_close(fit.predict_interval(row), fit.predict_interval(frame[3:4]))
    assert np.isnan(fit.predict({"a": None, "b": 1}, missing="nan")).all()
    assert_close(fit.predict({"a": frame.a, "b": 2}), fit.predict(frame.assign(b=2)))


def test_a_series_is_still_a_column_of_one_feature(frame):
    fit = gramfit.fit(frame.a, frame.y)
    assert_close(fit.predict(frame.b), fit.intercept + fit.coef[0] * frame.b)
    assert_close(fit.predict(2), [fit.intercept + 2 * fit.coef[0]])


def test_a_series_is_a_row_of_features_without_names(frame):
    fit = gramfit.fit(frame.to_numpy()[:, :2], frame.y)
    assert_close(fit.predict(frame.iloc[3, :2]), fit.predict(frame.iloc[3:4, :2]))


def test_the_names_that_a_fit_of_an_array_reports_are_matched(frame):
    X = frame.to_numpy()[:, :2]
    fit, named = gramfit.fit(X, frame.y), pd.DataFrame({"x1": X[:, 1], "id": 7, "x0": X[:, 0]})
    assert_close(fit.predict(named), fit.predict(X))
    assert_close(fit.predict_interval(named), fit.predict_interval(X))
    assert_close(fit.score(named, frame.y), fit.r2)
    for row in (named.iloc[3], named.iloc[3].to_dict()):
        assert_close(fit.predict(row), fit.predict(X)[3:4])
    assert_close(fit.predict({"x1": X[:, 0], "x2": X[:, 1]}), fit.predict(X))
    X = np.column_stack([X[:, 0], X[:, 1] > 0])
    fit = gramfit.fit(X, frame.y, categorical=[1])
    assert_close(fit.predict({"x1": X[:, 1], "x0": X[:, 0]}), fit.predict(X))


def test_an_observation_needs_its_precision_weight(frame, tmp_path):
    frame["w"] = np.linspace(1e5, 1e6, 30)
    gramfit.fit_formula("y ~ a", frame, weights="w").save(tmp_path / "fit")
    fit = gramfit.load(tmp_path / "fit")
    with pytest.raises(ValueError, match="Pass weights="):
        fit.predict_interval(frame)
    peer = sm.WLS(frame.y, sm.add_constant(frame.a), frame.w).fit()
    expected = peer.get_prediction().conf_int(obs=True).T
    for weights in ("w", frame.w, frame.w.tolist()):
        assert_close(fit.predict_interval(frame, weights=weights), expected)
    assert_close(fit.predict_interval(frame.iloc[0], weights=1e5), expected[:, :1])
    for wrong in (0, [1, 2], np.nan, "v"):
        with pytest.raises(ValueError, match="weights"):
            fit.predict_interval(frame, weights=wrong)
    with pytest.raises(ValueError, match="Leave them out"):
        fit.predict_interval(frame, kind="mean", weights=1)

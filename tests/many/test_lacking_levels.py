"""A level that a group or window lacks gets no made-up value, however its category is coded."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import fit_groups, fit_rolling

LEVELS = ["abcd", "abd", "bcd", "c"]
PRODUCTS = ["S*x", "x + S:x", "S:h", "S + S:h", "0 + S*h", "x:h + S:x:h", "S:h:g", "0 + h:g + S*h"]


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"day": np.arange(1200) // 300, "x": rng.standard_normal(1200)})
    frame["s"] = [rng.choice(list(LEVELS[day])) for day in frame.day]
    frame["h"], frame["g"] = rng.choice(["u", "v"], 1200), rng.choice(["p", "q"], 1200)
    return frame.assign(y=frame.x + (frame.s == "b") + rng.standard_normal(1200))


@pytest.fixture
def new():
    rows = pd.DataFrame(itertools.product(range(4), "abcd", "uv"), columns=["day", "s", "h"])
    lacked = [level not in LEVELS[day] for day, level in zip(rows.day, rows.s, strict=True)]
    return rows.assign(x=1.3, g="p", y=np.arange(32.0), lacked=lacked)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("coding", ["s", "C(s, Poly)", "C(s, Helmert)"])
@pytest.mark.parametrize("terms", PRODUCTS)
def test_only_lacking_levels_are_predicted_as_nan(frame, new, terms, coding, alpha):
    model = {"formula": "y ~ " + terms.replace("S", coding), "alpha": alpha}
    fits = fit_groups(frame, groups="day", **model)
    assert_array_equal(np.isnan(fits.predict(new, unseen="nan")), new.lacked)


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("terms", ["x + C(s, Poly):x", "s:h"])
def test_windows_lack_what_groups_lack(either_backend, frame, terms):
    groups = fit_groups(frame, formula=f"y ~ {terms}", groups="day")
    windows = fit_rolling(frame, formula=f"y ~ {terms}", window=300)
    assert_allclose(windows.params[299::300], groups.params, atol=1e-12)


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_level_whose_numbers_cancel_is_not_lacking(either_backend, frame, new, alpha):
    frame["x"] -= frame.groupby(["day", "s"]).x.transform("mean")
    fits = fit_groups(frame, formula="y ~ x + C(s, Poly):x", groups="day", alpha=alpha)
    assert_array_equal(np.isnan(fits.predict(new, unseen="nan")), new.lacked)


@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize("model", [{"formula": "y ~ x + s"}, {"y": "y", "categorical": "s"}])
@pytest.mark.parametrize("day", [1, 2])
def test_the_fit_of_such_a_group(either_backend, frame, new, tmp_path, model, day, alpha):
    fits = fit_groups(frame[["day", "x", "s", "y"]], groups="day", alpha=alpha, **model)
    alone = gramfit.fit_formula("y ~ x + s", frame[frame.day == day], alpha=alpha)
    new = new[new.day == day]
    seen = new[~new.lacked]
    fits[day].save(tmp_path / "model")
    for fit in (fits[day], gramfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fits[day]))):
        assert np.isnan(fit.coef).any()
        assert_array_equal(np.r_[fit.intercept, fit.coef], fits.params[day])
        assert_array_equal(fit.to_frame().estimate, fit.params)
        assert_allclose(fit.predict(seen), alone.predict(seen))
        assert_allclose([fit.score(seen), fit.r2], [alone.score(seen), alone.r2])
        assert_array_equal(np.isnan(fit.predict(new, unseen="nan")), new.lacked)
        assert_array_equal(np.isnan(fit.residuals(new)), new.lacked)
        assert "lacks a level" in fit.summary()
        for use in (fit.predict, fit.score, *[fit.predict_interval] * (not alpha)):
            with pytest.raises(ValueError, match="its group had no row of"):
                use(new)
        if not alpha:
            assert_allclose(fit.predict_interval(seen), alone.predict_interval(seen))
            assert_allclose(
                [fit.aic, fit.f_statistic, fit.test(["x"]).pvalue],
                [alone.aic, alone.f_statistic, alone.test(["x"]).pvalue],
            )
            low, _ = fit.predict_interval(new, unseen="nan")
            assert_array_equal(np.isnan(low), new.lacked)


@pytest.mark.parametrize("coding", ["Poly", "Helmert"])
def test_a_group_of_two_cells_predicts_them(coding):
    """The forms of the other cells cancel there, but for rounding."""
    rows = [*itertools.product([0, 1], "abcd", "uvw"), *itertools.product([2], "a", "uv")]
    frame = pd.DataFrame(rows * 2, columns=["day", "s", "h"]).assign(y=np.arange(52.0))
    fits = fit_groups(frame, formula=f"y ~ 0 + C(s, {coding}) * h", groups="day")
    assert_allclose(fits.predict(frame), frame.groupby(["day", "s", "h"]).y.transform("mean"))


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("unit", [1e-15, 1e18])
def test_the_units_of_a_slope_hide_no_lacking_level(frame, unit):
    """Day 2 lacks the references of s and h. Row 900 has one, and row 901 the other."""
    frame.loc[frame.day == 2, "h"] = "v"
    frame.loc[900:902, ["s", "h"]] = [["a", "v"], ["b", "u"], ["b", "v"]]
    frame["x"] *= unit
    model = {"formula": "y ~ s + x + h:x", "weights": 1.0 * (frame.day < 3)}
    groups = fit_groups(frame, groups="day", **model)
    windows = fit_rolling(frame, window=300, min_rows=10, **model)
    for found in (groups.predict(frame.assign(day=2), unseen="nan"), windows.forecast(frame)):
        assert np.isnan(found[900:903]).tolist() == [True, True, False]


def test_one_reading_does_not_take_numbers_that_cancel_for_a_lacking_level(frame):
    frame = frame[frame.day < 3].copy()
    model = {"formula": "y ~ x * C(s, levels=['b', 'a', 'c', 'd'])", "groups": "day"}
    found = fit_groups(pa.table(frame).to_reader(500), **model)
    assert_allclose(found.params, fit_groups(frame, **model).params)
    frame["x"] -= frame.groupby(["day", "s"]).x.transform("mean")
    with pytest.raises(ValueError, match="can be read only once"):
        fit_groups(pa.table(frame).to_reader(500), **model)

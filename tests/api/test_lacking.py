"""A group or window that lacks a level makes up no value for it, however the level is coded."""

import itertools

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit

pytestmark = pytest.mark.usefixtures("either_backend")
RIGHT_SIDES = [
    "x + x:a",
    "x * a",
    "x:b + x:a",
    "x + C(a, Sum)",
    "x * C(a, Helmert)",
    "x + x:C(a, Poly)",
    "x + a * b",
    "0 + a * b",
    "C(a, Sum) * C(b, Sum)",
]


@pytest.fixture
def frame(rng):
    """Group 0 is whole. The next three each lack a level of a, and the last the cell (u, s)."""
    frame = pd.DataFrame(itertools.product(range(5), range(6), "uvw", "st"), columns=[*"giab"])
    frame[["x", "y"]] = rng.normal(size=(len(frame), 2))
    lacks = frame.g == frame.a.map({"u": 1, "v": 2, "w": 3})
    return frame[~lacks & ~((frame.g == 4) & (frame.a + frame.b == "us"))].reset_index(drop=True)


def estimable(X, y, new):
    """Least-squares predictions, with NaN for a row outside the span of the fitted ones."""
    inverse = np.linalg.pinv(X, rcond=1e-10)
    outside = abs(new - new @ inverse @ X).max(axis=1) > 1e-8
    return np.where(outside, np.nan, new @ inverse @ y)


@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_groups_give_just_what_is_estimable(frame, right, tmp_path):
    fits = gramfit.fit_groups(frame, formula=f"y ~ {right}", groups="g")
    fits.save(tmp_path / "fits")
    new = pd.DataFrame(itertools.product([-1.0, 0.3], "uvw", "st"), columns=[*"xab"])
    X = formulaic.model_matrix(right, frame)
    rows, X = X.model_spec.get_model_matrix(new).to_numpy(), X.to_numpy()
    for g in range(5):
        fitted = X[frame.g == g], frame.y[frame.g == g].to_numpy()
        assert_allclose(fits.params[g], estimable(*fitted, np.eye(X.shape[1])), atol=1e-10)
        for same in (fits, gramfit.load(tmp_path / "fits")):
            predicted = same.predict(new.assign(g=g), unseen="nan")
            assert_allclose(predicted, estimable(*fitted, rows), atol=1e-10)
    assert np.isfinite(fits.residuals(frame)).all()


@pytest.mark.parametrize("right", RIGHT_SIDES)
def test_a_window_is_as_the_group_of_its_rows(frame, right):
    frame = frame[frame.g.between(1, 3)]
    windows = gramfit.fit_rolling(frame, formula=f"y ~ {right}", window=24, groups="g")
    groups = gramfit.fit_groups(frame, formula=f"y ~ {right}", groups="g")
    assert_allclose(windows.params[23::24], groups.params, atol=1e-10)


def test_numbers_that_add_up_to_zero_at_a_level_do_not_hide_it(frame):
    frame = frame[frame.g == 0].assign(x=lambda rows: rows.i - 2.5)
    fits = gramfit.fit_groups(frame, formula="y ~ x + x:a", groups="g")
    assert_array_equal(np.isnan(fits.params), False)
    saturated = pd.DataFrame({"g": 0, "a": [*"uuv"], "x": [1.0, -1, 0], "y": [3.0, -1, 1]})
    fits = gramfit.fit_groups(saturated, formula="y ~ x:a", groups="g")
    assert_allclose(fits.params, [[1, 2, np.nan]])

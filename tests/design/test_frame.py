"""What a column's type says reaches the formula, from every library."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gramfit
from support.statistics import assert_close, assert_same_statistics

pytestmark = pytest.mark.usefixtures("either_backend")

LIBRARIES = {
    "arrow": lambda table: table,
    "pandas-on-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "lists": lambda table: table.to_pydict(),
}
Y = np.sin(np.arange(12.0))


@pytest.fixture(params=LIBRARIES)
def frame_of(request):
    return lambda **columns: LIBRARIES[request.param](pa.table({"y": Y} | columns))


def test_decimals_are_numbers_on_both_sides(frame_of):
    frame, x = frame_of(x=[decimal.Decimal(k) / 4 for k in range(12)]), np.arange(12) / 4
    assert_same_statistics(gramfit.fit_formula("y ~ x", frame), gramfit.fit(x, Y))
    assert_same_statistics(gramfit.fit_formula("x ~ y", frame), gramfit.fit(Y, x))


@pytest.mark.parametrize("library", ["arrow", "pandas-on-arrow"])
@pytest.mark.parametrize("levels", [[30, 10, 20], ["low", "mid", "high"]])
def test_a_dictionary_keeps_its_order_and_its_nulls(library, levels):
    grade = pa.DictionaryArray.from_arrays(pa.array([2, None, 0, 1] * 3), levels)
    frame = LIBRARIES[library](pa.table({"y": Y, "grade": grade}))
    fit = gramfit.fit_formula("y ~ 0 + grade", frame, missing="drop")
    assert fit.terms == tuple(f"grade[{level}]" for level in levels)
    assert_close(fit.params, Y.reshape(3, 4).mean(axis=0)[[2, 3, 0]])
    with pytest.raises(ValueError, match="row 1, column 'grade'"):
        gramfit.fit_formula("y ~ grade", frame)


def test_long_integers_beside_a_null_stay_apart(frame_of):
    short = [None, 1, 2, 3] * 3
    frame = frame_of(key=[k and 2**62 + k for k in short], x=np.arange(12.0))
    fit = gramfit.fit_formula("y ~ 0 + C(key)", frame, missing="drop")
    assert fit.terms == tuple(f"C(key)[{2**62 + k}]" for k in (1, 2, 3))
    for term in (f"I(key == {2**62 + 2})", "I(key % 2)"):
        assert_close(
            gramfit.fit_formula(f"y ~ {term}", frame, missing="drop").rss,
            gramfit.fit([0, 1, 0] * 3, Y[np.arange(12) % 4 > 0]).rss,
        )
    options = {"cov": "cluster", "missing": "drop"}
    assert_same_statistics(
        gramfit.fit_formula("y ~ x", frame, clusters="key", **options),
        gramfit.fit(np.arange(12.0), Y, clusters=short, **options),
    )


def test_times_keep_their_zone(frame_of):
    times = pd.date_range("2021-03-28", periods=12, freq="3h", tz="Europe/Oslo")
    fit = gramfit.fit_formula("y ~ I(t.dt.hour)", frame_of(t=pa.array(times)))
    assert_same_statistics(fit, gramfit.fit(times.hour.to_numpy(), Y))


@pytest.mark.parametrize(
    "make", [lambda k: datetime.date(2020, 1, k), datetime.time, datetime.timedelta]
)
def test_dates_are_categories_only_on_request(frame_of, make):
    frame = frame_of(when=[make(k) for k in (1, 2, 3)] * 4)
    with pytest.raises(TypeError, match=r"'when' holds (dates|durations)"):
        gramfit.fit_formula("y ~ when", frame)
    fit = gramfit.fit_formula("y ~ 0 + C(when)", frame)
    assert_close(fit.predict(frame)[:3], Y.reshape(4, 3).mean(axis=0))


def test_periods_held_as_objects_are_dates():
    months = pd.Series(pd.period_range("2020", periods=len(Y), freq="M")).astype(object)
    with pytest.raises(TypeError, match="'when' holds dates"):
        gramfit.fit_formula("y ~ when", pd.DataFrame({"y": Y, "when": months}))


@pytest.mark.parametrize("cells", [["7", "08", "9"], ["1.5", "n/a", "-2e3"], ["1,200", "$3", "4%"]])
def test_numbers_held_as_text_are_categories_only_on_request(frame_of, cells):
    frame = frame_of(size=cells * 4)
    with pytest.raises(TypeError, match=r"'size' holds numbers as text.*C\(size\)"):
        gramfit.fit_formula("y ~ size", frame)
    fit = gramfit.fit_formula("y ~ size", frame, categorical="size")
    assert_same_statistics(fit, gramfit.fit_formula("y ~ C(size)", frame))
    assert_close(fit.predict(frame)[:3], Y.reshape(4, 3).mean(axis=0))


def test_a_path_in_place_of_a_table_points_to_scan():
    with pytest.raises(TypeError, match=r"gramfit\.scan\(path\)"):
        gramfit.fit_formula("y ~ x", "sales.csv")

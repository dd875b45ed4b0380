"""Half-lives, windows of time, and forecasts, against `fit` on the rows that each should hold."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import fit_rolling
from support.hard import Problem
from support.problems import easy

START = np.datetime64("2024-01-01", "s")


def bursty(rng, n):
    """Times with ties, bursts and long pauses."""
    steps = rng.choice([0, 1, 40, 3000], n, p=[0.3, 0.55, 0.145, 0.005])
    return START + np.cumsum(steps)


def assert_fit(fits, i, X, y, rows, weights=None, **options):
    assert fits.n_rows[i] == len(rows)
    if len(rows) < 5:
        assert np.isnan(fits.params[i]).all()
    else:
        expected = gramfit.fit(X[rows], y[rows], weights=weights, **options)
        assert_allclose(fits.params[i], expected.params, rtol=1e-8, atol=1e-10)
        assert_allclose(fits.r2[i], expected.r2, rtol=1e-6)


def assert_promise(fits, i, X, y, rows, weights):
    problem = Problem(X[rows], y[rows], weights, True, 0.0, "")
    assert problem.error(fits.coef[i], problem.exact().coef) < 1e-9


@pytest.mark.parametrize("seconds", [20, 700, 10**6])
@pytest.mark.parametrize("d", [1, 2])
def test_a_window_of_time_holds_its_groups_rows_in_that_span(backend, rng, seconds, d):
    (X, y), times = easy(rng, 1500, d), bursty(rng, 1500)
    labels = rng.choice(["a", "b", "c"], 1500, p=[0.8, 0.19, 0.01])
    fits = fit_rolling(X, y, f"{seconds}s", time=times, groups=labels, min_rows=5)
    ages = (times[:, None] - times).astype(int)
    held = (ages >= 0) & (ages < seconds) & (labels[:, None] == labels)
    assert_array_equal(fits.n_rows, held.sum(axis=1))
    for i in range(0, 1500, 37):
        assert_fit(fits, i, X, y, np.flatnonzero(held[i]))


@pytest.mark.parametrize("options", [{}, {"alpha": 2.0}, {"intercept": False}], ids=str)
@pytest.mark.parametrize(("halflife", "window"), [(1.5, None), (60, None), (9, 40), (7, 700)])
def test_a_half_life_of_rows(backend, rng, halflife, window, options):
    (X, y), labels = easy(rng, 1200, 2), rng.random(1200) < 0.2
    weights, extra = rng.uniform(1, 3, 1200), {"groups": labels, "min_rows": 5, **options}
    fits = fit_rolling(X, y, window, halflife=halflife, weights=weights, **extra)
    for i in [*range(0, 1200, 97), 1199]:
        rows = np.flatnonzero(labels[: i + 1] == labels[i])[-(window or int(256 * halflife)) :]
        fading = 0.5 ** (np.arange(len(rows))[::-1] / halflife)
        assert_fit(fits, i, X, y, rows, weights[rows] * fading, **options)


@pytest.mark.parametrize(("halflife", "seconds"), [("5min", 300), ("90500ms", 90.5)])
def test_a_half_life_of_time(backend, rng, halflife, seconds):
    (X, y), times, labels = easy(rng, 1200, 2), bursty(rng, 1200), rng.random(1200) < 0.2
    times[900:] += 10**8  # all is forgotten
    fits = fit_rolling(X, y, halflife=halflife, time=times, groups=labels, min_rows=5, alpha=0.5)
    for i in [*range(0, 1200, 53), 900]:
        ages = (times[i] - times).astype(int) / seconds
        rows = np.flatnonzero((ages >= 0) & (ages < 256) & (labels == labels[i]))
        assert_fit(fits, i, X, y, rows, 0.5 ** ages[rows], alpha=0.5)


@pytest.mark.parametrize("spike", [1e8, 1e15])
def test_fading_keeps_the_promise_with_large_means_and_after_a_spike(either_backend, rng, spike):
    X, y = easy(rng, 420, 2)
    X, y = X + np.array([1.7e9, 0]), y + 1e6
    X[100, 1], y[101] = spike, -spike
    fits = fit_rolling(X, y, halflife=2, min_rows=9)
    for i in (99, 100, 101, 130, 200, 300, 419):
        assert_promise(fits, i, X, y, slice(i + 1), 0.5 ** (np.arange(i + 1)[::-1] / 2))


def test_a_spike_leaves_a_window_of_time_without_trace(either_backend, rng):
    (X, y), times = easy(rng, 200, 2), START + np.cumsum(rng.integers(1, 4, 200))
    X += 1.7e9
    X[50, 1] = 1e15
    fits = fit_rolling(X, y, "60s", time=times, min_rows=9)
    for i in range(50, 110, 6):
        rows = np.flatnonzero((times <= times[i]) & (times > times[i] - 60))
        assert_promise(fits, i, X, y, rows, None)


@pytest.mark.parametrize("timed", [False, True])
def test_a_million_rows_leave_the_last_fit_as_good_as_the_first(rng, timed):
    if not gramfit.info()["available_isas"]:
        pytest.skip("this install has no compiled core")
    x, y = rng.standard_normal((2, 1_000_000)) + 1e7
    times = START.astype("M8[ns]") + np.arange(len(y)) * (10**9 + 1)
    options = {"halflife": f"{3 * (10**9 + 1)}ns", "time": times} if timed else {"halflife": 3}
    with gramfit.config_context(backend="native"):
        fits = fit_rolling(x, y, min_rows=9, **options)
    assert_promise(fits, -1, x[:, None], y, slice(-400, None), 0.5 ** (np.arange(400)[::-1] / 3))


def test_the_ladder_gets_the_fading_weights(either_backend, rng):
    a, gap = rng.standard_normal((2, 30))
    X, y = np.column_stack([a, a + 3e-11 * gap]), gap + rng.standard_normal(30)
    fits = fit_rolling(X, y, halflife=8, min_rows=30)
    assert_promise(fits, 29, X, y, slice(30), fading := 0.5 ** (np.arange(30)[::-1] / 8))
    expected = gramfit.fit(X, y, weights=fading).predict(X)[29]
    assert fits.predict(X)[29] == pytest.approx(expected, abs=1e-4)


def test_threads_change_no_bit(native, rng):
    (X, y), times, results = easy(rng, 30_000, 2), bursty(rng, 30_000), []
    for threads in (1, 3):
        with gramfit.config_context(n_threads=threads):
            results.append(fit_rolling(X, y, "1h", halflife="9min", time=times, min_rows=9).params)
    assert_array_equal(*results)


DAYS = pd.date_range("2024-01-01", periods=40)
CLOCKS = {
    "pandas": DAYS,
    "zoned": pd.Series(DAYS.tz_localize("Asia/Tokyo")),
    "days": DAYS.to_numpy().astype("M8[D]"),
    "objects": list(DAYS.date),
    "polars": pl.Series(list(DAYS.date)),
    "text": [str(day) for day in DAYS.date],
    "offsets": [f"{day + pd.Timedelta(hours=i % 3)}+0{i % 3}:00" for i, day in enumerate(DAYS)],
    "elapsed": DAYS - DAYS[0],
}
SPANS = ["7d", "1w", "6d1h", datetime.timedelta(7), np.timedelta64(168, "h"), pd.Timedelta("7D")]


@pytest.mark.parametrize("kind", CLOCKS)
def test_any_kind_of_time_and_duration(rng, kind):
    X, y = easy(rng, 40, 2)
    for span in SPANS:
        fits = fit_rolling(X, y, span, time=CLOCKS[kind])
        assert_allclose(fits.params, fit_rolling(X, y, 7, min_rows=3).params, rtol=1e-9)


@pytest.fixture
def panel(rng):
    """Sorted by day, with two rows for each stock on each."""
    frame = pd.DataFrame({"day": DAYS.repeat(6), "stock": list("abcabc") * 40})
    frame["x"], frame["sector"] = rng.standard_normal(240), rng.choice(["u", "v"], 240)
    return frame.assign(y=frame.x * frame.stock.map({"a": 1, "b": 2, "c": 3}) + rng.random(240))


@pytest.mark.parametrize("window", [8, "5d"])
def test_a_forecast_has_seen_no_row_of_its_time(either_backend, panel, window):
    fits = fit_rolling(panel, formula="y ~ x", window=window, groups="stock", time="day")
    forecast = pickle.loads(pickle.dumps(fits)).forecast(panel)
    for i, row in panel.iterrows():
        earlier = panel.index[(panel.stock == row.stock) & (panel.day < row.day)]
        expected = fits.params[earlier[-1]] @ [1, row.x] if len(earlier) else np.nan
        assert forecast[i] == pytest.approx(expected, nan_ok=True)
    assert np.isfinite(forecast[24:]).all()
    fitted = fits.intercept + fits.coef[:, 0] * panel.x
    assert_allclose(fits.predict(panel), fitted)
    assert_allclose(fits.residuals(panel), panel.y - fitted, atol=1e-12)


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("options", [{"window": 9}, {"halflife": 4, "min_rows": 9}], ids=str)
def test_predictions_keep_their_digits_beside_large_means(backend, rng, d, options):
    X, y = np.round(rng.standard_normal((60, d)) * 1024) / 1024, rng.standard_normal((60, 2))
    near, far = fit_rolling(X, y, **options), fit_rolling(X + 2.0**40, y, **options)
    far = pickle.loads(pickle.dumps(far))
    assert_allclose(far.residuals(X + 2.0**40, y), near.residuals(X, y), atol=1e-11)
    assert_allclose(far.forecast(X + 2.0**40), near.forecast(X), atol=1e-11)


def test_without_times_a_forecast_is_by_the_row_before(backend, rng):
    X, y = easy(rng, 30, 2)
    fits = fit_rolling(X, np.column_stack([y, -y]), 5)
    expected = fits.intercept[:-1] + np.einsum("ij,ijk->ik", X[1:], fits.coef[:-1])
    assert_allclose(fits.forecast(X), [[np.nan] * 2, *expected])


def test_a_streamed_table_gives_the_same_windows(panel, tmp_path):
    options = {"formula": "y ~ x + sector", "window": "20d", "groups": "stock", "time": "day"}
    panel[:100].to_csv(tmp_path / "1.csv", index=False)
    panel[100:].to_csv(tmp_path / "2.csv", index=False)
    fits = fit_rolling(panel, min_rows=9, **options)
    for table in (gramfit.scan(tmp_path / "*.csv"), pl.from_pandas(panel).lazy()):
        streamed = fit_rolling(table, min_rows=9, **options)
        assert_allclose(streamed.params, fits.params, rtol=1e-9)
        assert_allclose(streamed.forecast(table), fits.forecast(panel), rtol=1e-9)


def test_a_level_that_a_window_lacks_is_nan_and_is_not_forecast(either_backend, panel):
    panel["sector"] = np.repeat(["u", "v", "u", "w"], 60)
    fits = fit_rolling(panel, formula="y ~ x + sector", window=20)
    assert np.isnan(fits.params[[59, 70, 119, 190]]).tolist() == [
        [False, False, True, True],
        [False, False, False, True],
        [True, False, True, True],
        [False, False, True, False],
    ]
    assert np.flatnonzero(np.isnan(fits.forecast(panel)))[20:].tolist() == [60, 120, 180]
    last = gramfit.fit_formula("y ~ x", panel[100:120])
    assert fits.predict(panel)[119] == pytest.approx(last.predict(panel[119:120])[0])


def test_a_row_that_lacks_its_time_is_in_no_window(either_backend, panel):
    options = {"formula": "y ~ x", "window": "5d", "time": "day"}
    panel.loc[50, "day"] = pd.NaT
    with pytest.raises(ValueError, match="time is missing at row 50"):
        fit_rolling(panel, **options)
    fits, rest = fit_rolling(panel, missing="drop", **options), panel.drop(50)
    assert_allclose(np.delete(fits.params, 50, 0), fit_rolling(rest, **options).params)
    assert np.isnan(fits.forecast(panel)[50])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_table_in_another_order_is_not_forecast(either_backend, panel, lazy):
    table = pl.from_pandas(panel).cast({"stock": pl.Enum(["secret", "a", "b", "c"])})
    fits = fit_rolling(table, formula="y ~ x", window=8, groups="stock", time="day")
    assert b"secret" not in pickle.dumps(fits)
    fits = pickle.loads(pickle.dumps(fits))
    for other, message in (
        (table.sort("stock", maintain_order=True), "row 1 is of another group"),
        (table[np.arange(240).reshape(-1, 3)[:, ::-1].ravel()], "row 0 is of another group"),
        (table.sort("day", descending=True, maintain_order=True), "row 6 is out of time order"),
    ):
        for use in (fits.forecast, fits.predict, fits.residuals):
            with pytest.raises(ValueError, match=message):
                use(other.lazy() if lazy else other)
    assert_array_equal(fits.forecast(table.select("x")), fits.forecast(table))


def test_rows_out_of_order_are_named(panel):
    options = {"formula": "y ~ x", "window": 5, "time": "day"}
    by_stock = panel.sort_values(["stock", "day"])
    fit_rolling(by_stock, groups="stock", **options)
    with pytest.raises(ValueError, match=r"order: row 80 has .*2024-01-01.* row 79 .*groups="):
        fit_rolling(by_stock, **options)
    panel.loc[100, "day"] = DAYS[0]
    with pytest.raises(ValueError, match=r"order in group 'b': row 100 has .* row 97 has"):
        fit_rolling(panel, groups="stock", **options)


def test_a_lag_never_crosses_groups(panel):
    options = {"window": 9, "groups": "stock", "missing": "drop"}
    with pytest.raises(ValueError, match=r"lag\(x\) would go by the order of the rows"):
        fit_rolling(panel, formula="y ~ lag(x)", **options)
    fits = fit_rolling(panel, formula="y ~ I(x.groupby(stock).shift())", **options)
    lagged = panel.assign(x=panel.x.groupby(panel.stock).shift())
    assert_allclose(fits.params, fit_rolling(lagged, formula="y ~ x", **options).params)


X5, T5 = np.arange(5.0), DAYS[:5]
FITS = {"X": pd.DataFrame({"x": X5}), "y": X5**2, "window": 3}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_rolling(X5, X5), "Give a window or a halflife"),
        (lambda: fit_rolling(X5, X5, "3d"), "window is a duration, so pass time="),
        (lambda: fit_rolling(X5, X5, "3m", time=T5), "Months and years have no fixed length"),
        (lambda: fit_rolling(X5, X5, "0d", time=T5), "longer than 0"),
        (lambda: fit_rolling(X5, X5, np.timedelta64(1, "M"), time=T5), "no fixed length"),
        (lambda: fit_rolling(X5, X5, "3d", time=X5), "holds numbers"),
        (lambda: fit_rolling(X5, X5, 3, time=list("abcde")), "got 'a'"),
        (lambda: fit_rolling(X5, X5, 3, halflife="1d", time=T5), "both be durations"),
        (lambda: fit_rolling(X5, X5, halflife=0), "halflife"),
        (lambda: fit_rolling(X5, X5, halflife=2, stderr=True), "errors would be too small"),
        (lambda: fit_rolling(**FITS).forecast(X5[:4]), "4 rows, but 5"),
        (lambda: fit_rolling(**FITS).forecast(FITS["X"][::-1]), "another pandas index"),
        (lambda: fit_rolling(**FITS).predict(X5, X5), "leave out groups"),
        (lambda: fit_rolling(**FITS).residuals(X5), "Give y"),
        (lambda: fit_rolling(**FITS).save("never"), "not saved as a model"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("order", ["C", "F"])
def test_consecutive_rows_give_the_fits_of_scattered_ones(native, rng, dtype, order):
    """Consecutive rows reach the lanes by another route, if they fill all of them."""
    X, y = np.asarray(rng.integers(-99, 99, (1400, 2)), dtype, order), rng.standard_normal(1400)
    weights, mixed = (
        rng.integers(0, 9, 1400).astype(dtype),
        np.arange(1400).reshape(2, -1).T.ravel(),
    )
    labels, options = np.arange(1400) // 700, {"window": 70, "halflife": 9, "min_rows": 9}
    fits = fit_rolling(X, y, groups=labels, weights=weights, **options)
    dealt = fit_rolling(X[mixed], y[mixed], groups=labels[mixed], weights=weights[mixed], **options)
    assert_array_equal(dealt.params, fits.params[mixed])

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit.solve.descent.shuffle import epoch_order
from support.problems import conditioned, easy

pytestmark = pytest.mark.usefixtures("backend")
RAW = {"standardize": False, "intercept": False, "tol": 0}


def assert_same_model(run, fit, rtol=1e-6):
    assert run.converged
    assert not run.diverged
    assert_allclose(run.coef, fit.coef, rtol=rtol)
    assert_allclose(run.intercept, fit.intercept, rtol=100 * rtol)


# The first shape steps on the Gram matrix, the others on the rows.
@pytest.mark.parametrize(("n", "d"), [(300, 4), (30, 41), (700, 330)])
@pytest.mark.parametrize("momentum", [0.0, 0.6])
@pytest.mark.parametrize("dtype", [np.float64, np.float16])
def test_a_given_rate_takes_the_textbook_steps(rng, n, d, momentum, dtype):
    X, y = rng.standard_normal((n, d)).astype(dtype), rng.standard_normal(n)
    start = rng.standard_normal(d)
    run = gramfit.descend(X, y, lr=0.1, momentum=momentum, max_epochs=6, start=start, **RAW)
    X, w, velocity, losses = X.astype(float), start, 0, []
    for _ in range(6):
        velocity = momentum * velocity - 0.1 * X.T @ (X @ w - y) / n
        w = w + velocity
        losses.append(np.mean((X @ w - y) ** 2) / 2)
    assert_allclose(run.coef, w, atol=1e-13)
    assert_allclose(run.losses, losses, rtol=1e-12)
    assert (run.epochs, run.lr, run.intercept, run.converged) == (6, 0.1, 0, False)


@pytest.mark.parametrize("batch_size", [1, 7, 300])
@pytest.mark.parametrize("order", "CF")
def test_a_given_rate_takes_the_textbook_minibatch_steps(rng, batch_size, order):
    X, y = np.array(rng.standard_normal((331, 9)), order=order), rng.standard_normal(331)
    run = gramfit.descend(X, y, lr=0.02, batch_size=batch_size, shuffle=False, max_epochs=2, **RAW)
    w = np.zeros(9)
    for first in [*range(0, 331, batch_size)] * 2:
        rows = slice(first, first + batch_size)
        w -= 0.02 * X[rows].T @ (X[rows] @ w - y[rows]) / len(y[rows])
    assert_allclose(run.coef, w, atol=1e-13)


@pytest.mark.parametrize("batch_size", [None, 1, 32])
def test_defaults_find_the_price_of_an_area(rng, batch_size):
    area = rng.uniform(500, 4000, 400)
    run = gramfit.descend(area, 150 * area, batch_size=batch_size)
    assert run.coef[0] == pytest.approx(150, rel=1e-7)
    assert_allclose(run.predict([1000.0]), 150_000, rtol=1e-7)


@pytest.mark.parametrize("batch_size", [None, 16, 250])
@pytest.mark.parametrize("options", [{}, {"alpha": 30.0}, {"intercept": False}])
def test_defaults_reach_the_exact_fit(rng, batch_size, options):
    X, y = easy(rng, 500, 6)
    X = X * 10.0 ** np.arange(-3, 3)
    weights = rng.choice([0, 1, 5.0], 500)
    X[weights == 0] = np.nan
    Y = np.column_stack([y, 1e6 * y[::-1]])
    run = gramfit.descend(X, Y, weights=weights, batch_size=batch_size, tol=1e-11, **options)
    assert_same_model(run, gramfit.fit(X, Y, weights=weights, **options))
    assert run.losses.shape == (run.epochs, 2)


@pytest.mark.parametrize("dtype", [np.float32, np.longdouble])
def test_wide_data_steps_on_its_rows(rng, monkeypatch, dtype):
    monkeypatch.setattr("gramfit.sources.memory._COPIED_NUMBERS", 500)
    X, y = easy(rng, 40, 60)
    X = X.astype(dtype)
    assert_same_model(gramfit.descend(X, y, alpha=20, tol=1e-12), gramfit.fit(X, y, alpha=20))


def test_acceleration_saves_most_of_the_epochs(rng):
    X, y = conditioned(rng, 300, 6, 30)
    plain = gramfit.descend(X, y, momentum=0, max_epochs=100_000)
    assert gramfit.descend(X, y).epochs < plain.epochs / 8


def test_the_stopping_test_has_no_units(rng):
    X, y = easy(rng)
    scaled = gramfit.descend(X * 2.0 ** np.arange(-40, 60, 20), y * 2.0**-70)
    assert scaled.epochs == gramfit.descend(X, y).epochs


def test_a_warm_start_stops_at_once(rng):
    X, y = easy(rng)
    assert gramfit.descend(X, y, start=gramfit.fit(X, y).coef).epochs == 1


@pytest.mark.parametrize("batch_size", [None, 8])
def test_constant_columns_and_targets(rng, batch_size):
    X, y = easy(rng)
    run = gramfit.descend(
        np.c_[X, np.full(200, 0.1)], np.c_[y, np.full(200, 7)], batch_size=batch_size
    )
    assert_allclose(run.coef[:, 0], [*gramfit.fit(X, y).coef, 0], rtol=1e-6)
    assert_array_equal([*run.coef[:, 1], run.intercept[1]], [0] * 6 + [7])


@pytest.mark.parametrize("shuffle", [True, False])
def test_minibatches_converge_on_sorted_data(rng, shuffle):
    time = np.linspace(0, 1, 30_000)
    X = np.column_stack([time, time**2, np.sin(9 * time), time > 0.9])
    y = X @ [1, 2, 3, 4] + rng.standard_normal(len(time))
    run = gramfit.descend(X, y, batch_size=64, shuffle=shuffle, max_epochs=40, tol=1e-10)
    assert_same_model(run, gramfit.fit(X, y))
    assert (np.diff(run.losses) <= 1e-12).all()


def test_minibatches_at_a_given_rate_settle(rng):
    X, y = easy(rng, 1000, noise=3)
    assert_same_model(gramfit.descend(X, y, lr=0.05, batch_size=10), gramfit.fit(X, y))


def test_huge_batches_are_shared_between_threads(rng):
    X, y = easy(rng, 40_000, 30)
    assert_same_model(gramfit.descend(X, y, batch_size=18_000), gramfit.fit(X, y))


def test_a_seed_gives_the_same_batches_everywhere(rng):
    X, y = easy(rng, 20_000, 3)
    options = {"batch_size": 50, "lr": 0.01, "max_epochs": 1, **RAW}
    run = gramfit.descend(X, y, seed=5, **options)
    with gramfit.config_context(backend="numpy"):
        assert_allclose(run.coef, gramfit.descend(X, y, seed=5, **options).coef, rtol=1e-12)
    assert np.abs(run.coef - gramfit.descend(X, y, seed=6, **options).coef).max() > 1e-4


@pytest.mark.parametrize("n", [1, 33, 50_001])
def test_an_epoch_visits_each_used_row_once_in_whole_batches(rng, n):
    weights = np.arange(n) % 5 != 1
    pieces = list(epoch_order(n, 8, weights, 7, 1000, rng))
    assert_array_equal(np.sort(np.concatenate(pieces)), np.flatnonzero(weights))
    assert all(len(piece) % 7 == 0 for piece in pieces[:-1])


@pytest.mark.parametrize(("excess", "epochs"), [(1.01, 300), (3, 1000), (1e200, 5), (1.5, 4)])
def test_divergence_names_the_largest_stable_rate(rng, excess, epochs):
    X, y = easy(rng)
    limit = 2 / np.linalg.eigvalsh(X.T @ X / len(X))[-1]
    with pytest.raises(gramfit.DivergenceError, match=f"{limit:.4g}") as caught:
        gramfit.descend(X, y, lr=excess * limit, max_epochs=epochs, **RAW)
    assert caught.value.max_lr == pytest.approx(limit, rel=1e-6)
    assert not gramfit.descend(X, y, lr=0.99 * limit, **RAW).diverged


@pytest.mark.parametrize("options", [{}, RAW])
def test_minibatch_divergence_names_a_rate_that_is_safe(rng, options):
    X, y = easy(rng)
    with pytest.raises(gramfit.DivergenceError) as caught:
        gramfit.descend(X, y, lr=1.5, batch_size=2, **options)
    safe = {"lr": 0.9 * caught.value.max_lr, "batch_size": 2, "max_epochs": 5, **options, "tol": 0}
    assert gramfit.descend(X, y, **safe).losses[-1] < np.mean(y**2) / 2


def test_running_out_of_epochs_warns(rng):
    with pytest.warns(gramfit.ConvergenceWarning, match="in 2 epochs"):
        assert not gramfit.descend(*easy(rng), max_epochs=2).converged


@pytest.mark.parametrize("batch_size", [None, 20])
def test_a_sweep_equals_its_single_runs_and_flags_divergence(rng, batch_size):
    X, y = easy(rng)
    *runs, wild = gramfit.sweep(X, np.c_[y, y[::-1]], [0.1, 0.2, 0.5, 1e9], batch_size=batch_size)
    for run in runs:
        alone = gramfit.descend(X, np.c_[y, y[::-1]], lr=run.lr, batch_size=batch_size)
        assert run.epochs == alone.epochs
        assert_allclose(run.coef, alone.coef, rtol=1e-12)
        assert_allclose(run.losses, alone.losses, rtol=1e-10)
    assert (wild.diverged, wild.converged) == (True, False)
    with pytest.raises(gramfit.DivergenceError):
        wild.predict(X)


def test_frames_and_the_progress_bar(rng, capsys):
    X, y = easy(rng, d=3)
    frame = pd.DataFrame(X, columns=list("abc"))
    run = gramfit.descend(frame, y, batch_size=16, progress=True)
    assert_allclose(run.predict(frame[list("cab")]), gramfit.fit(X, y).predict(X), atol=1e-6)
    printed = capsys.readouterr()
    assert (printed.out, "epoch" in printed.err) == ("", True)


@pytest.mark.parametrize(
    "option",
    [
        {"lr": 0},
        {"lr": "fast"},
        {"lr": np.nan},
        {"momentum": 1},
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"max_epochs": 0},
        {"tol": -1},
        {"start": [1, 2]},
        {"start": [np.nan] * 5},
        {"start": [1e300] * 5},
        {"alpha": -1},
    ],
)
def test_bad_options_are_named(rng, option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        gramfit.descend(*easy(rng), **option)


def test_a_missing_value_is_located(rng):
    X, y = easy(rng)
    X[17, 2] = np.nan
    with pytest.raises(ValueError, match="X has NaN at row 17, column 2"):
        gramfit.descend(X, y)

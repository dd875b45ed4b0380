from functools import partial

import numpy as np
import pytest
from sklearn.linear_model import SGDRegressor

import gramfit
from gramfit.bench.problems import SHAPES, Shape
from gramfit.bench.timing import race as median_times

PLAIN = {"standardize": False, "intercept": False, "tol": 0}
TALL = SHAPES[1]


def numpy_steps(X, y, lr, batch, epochs):
    w = np.zeros(X.shape[1])
    for _ in range(epochs):
        for first in range(0, len(X), batch):
            rows = X[first : first + batch]
            w -= lr / len(rows) * (rows.T @ (rows @ w - y[first : first + batch]))
    return w


def sgd_epochs(X, y, epochs):
    return SGDRegressor(max_iter=epochs, tol=None, penalty=None, random_state=0).fit(X, y)


def excess_loss(model, X, y):
    return gramfit.mse(model.predict(X), y) / gramfit.fit(X, y).mse - 1


@pytest.mark.parametrize(
    ("shape", "goal"), [*zip(SHAPES, [3.5, 2.5, 1.9, 1.5], strict=False)], ids=str
)
def test_gradient(race, problem, shape, goal):
    (X, y), w = problem(shape), np.ones(shape.d)
    rival = {"NumPy": lambda: X.T @ (X @ w - y)}
    found = race(f"gradient, {shape}", partial(gramfit.gradient, X, y, w), rival, at_least=goal)
    np.testing.assert_allclose(found * len(X), rival["NumPy"](), rtol=1e-8)


@pytest.mark.manual
def test_full_batch(race, problem):
    X, y = problem(TALL)
    ours = partial(gramfit.descend, X, y, lr=0.1, max_epochs=200, **PLAIN)
    rival = {"NumPy loop": partial(numpy_steps, X, y, 0.1, len(X), 200)}
    assert excess_loss(race(f"200 steps, {TALL}", ours, rival, at_least=50, rounds=2), X, y) < 1e-4


@pytest.mark.parametrize(("against", "goal"), [("NumPy loop", 3), ("SGDRegressor", 10)])
def test_epoch(benchmark, report, problem, against, goal):
    """An epoch is the time that further ones add. The rest of a one-epoch run is its set-up."""
    X, y = problem(TALL)
    ours = partial(gramfit.descend, X, y, batch_size=32, tol=0)
    rival = partial(numpy_steps, X, y, 0.01, 32) if goal == 3 else partial(sgd_epochs, X, y)
    calls = {
        "one": partial(ours, max_epochs=1),
        "five": partial(ours, max_epochs=5),
        "rival, one": partial(rival, 1),
        "rival, two": partial(rival, 2),
    }
    one, five, rival_one, rival_two = benchmark.pedantic(median_times, (calls, 5)).values()
    own, other = (five - one) / 4, rival_two - rival_one
    report(f"shuffled epoch beside {against}, batch 32, {TALL}", own, against, other, at_least=goal)
    if against == "NumPy loop":
        report(f"set-up of shuffled epochs, {TALL}", one - own)
    assert excess_loss(calls["five"](), X, y) < 1e-3


@pytest.mark.slow
def test_time_to_near_the_least_loss(race, problem):
    X, y = problem(TALL)

    def fewest_epochs(run):
        return next((n for n in range(1, 9) if excess_loss(run(n), X, y) <= 1e-3), 8)

    def ours(epochs):
        return gramfit.descend(X, y, batch_size=32, tol=0, max_epochs=epochs)

    theirs = partial(sgd_epochs, X, y)
    epochs = fewest_epochs(theirs)
    name = f"SGDRegressor, {epochs} epochs, {excess_loss(theirs(epochs), X, y):.2%} over"
    label = f"to within 0.1% of the least loss, batch 32, {TALL}"
    run = race(label, partial(ours, fewest_epochs(ours)), {name: partial(theirs, epochs)}, rounds=3)
    assert excess_loss(run, X, y) <= 1e-3


@pytest.mark.parametrize("batch", [None, 32])
def test_sweep(race, problem, batch):
    X, y = problem(TALL)
    options = {"batch_size": batch, "max_epochs": 3 if batch else 200, "tol": 0}
    runs = race(
        f"16 rates, {f'batch {batch}' if batch else 'full batch'}, {TALL}",
        partial(gramfit.sweep, X, y, np.geomspace(0.001, 0.1, 16), **options),
        {"one rate": partial(gramfit.descend, X, y, lr=0.1, **options)},
        at_most=4,
    )
    assert excess_loss(runs[-1], X, y) < 1e-3


OPTIMISERS = {"cg": partial(gramfit.fit, solver="cg"), "descend": gramfit.descend}


@pytest.mark.parametrize("name", OPTIMISERS)
@pytest.mark.parametrize("shape", [TALL, SHAPES[3], Shape(40_000, 4096)], ids=str)
@pytest.mark.slow
def test_which_optimiser(race, problem, shape, name):
    X, y = problem(shape)
    exact = partial(gramfit.fit, X, y)
    found = race(
        f"{name}, {shape}", partial(OPTIMISERS[name], X, y), {"gramfit.fit": exact}, rounds=3
    )
    np.testing.assert_allclose(found.coef, exact().coef, atol=1e-5)

"""What the usual options cost, as multiples of a plain fit, and what going without errors saves."""

from functools import partial

import numpy as np
import pytest

import gramfit
from gramfit.bench.problems import SHAPES, Shape

NARROW = [Shape(2_000_000, 8), Shape(2_000_000, 32)]


def with_gaps(X, rng):
    X = X.copy()
    rows = rng.choice(len(X), len(X) // 100, replace=False)
    X[rows, rng.integers(0, X.shape[1], len(rows))] = np.nan
    return {"X": X, "missing": "drop"}


def clustered(X, rng, labels):
    return {"X": X, "cov": "cluster", "clusters": rng.choice(labels, len(X))}


OPTIONS = {
    "1% of rows dropped": (with_gaps, 1.6),
    "HC1": (lambda X, rng: {"X": X, "cov": "HC1"}, 2.5),
    "HC3": (lambda X, rng: {"X": X, "cov": "HC3"}, 4.5),
    "clusters 0 to 9,999": (lambda X, rng: clustered(X, rng, 10_000), 4),
    "10,000 clusters with 12-digit labels": (
        lambda X, rng: clustered(X, rng, rng.integers(10**11, 10**12, 10_000)),
        4,
    ),
    "weights": (lambda X, rng: {"X": X, "weights": rng.uniform(0.9, 1.1, len(X))}, None),
}


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("shape", NARROW, ids=str)
def test_option(race, problem, shape, option):
    (X, y), (make, cost) = problem(shape), OPTIONS[option]
    ours = partial(gramfit.fit, y=y, **make(X, np.random.default_rng(1)))
    plain = partial(gramfit.fit, X, y)
    fit = race(f"{option}, {shape}", ours, {"plain fit": plain}, at_most=cost, rounds=11)
    np.testing.assert_allclose(fit.stderr, plain().stderr, rtol=0.05)


@pytest.mark.parametrize("shape", SHAPES[2:5], ids=str)
def test_no_standard_errors(race, problem, shape):
    default = partial(gramfit.fit, *problem(shape))
    goal = 1.25 if shape.d < 512 else 1.5
    fit = race(
        f"cov=None, {shape}", partial(default, cov=None), {"default": default}, at_least=goal
    )
    np.testing.assert_allclose(fit.coef, default().coef, atol=1e-9)


@pytest.mark.parametrize("condition", [30, 1e3, 1e6])
@pytest.mark.parametrize("shape", SHAPES[2:5], ids=str)
def test_no_standard_errors_on_hard_data(race, problem, shape, condition):
    rng, d = np.random.default_rng(1), shape.d
    mixing = np.geomspace(1, 1 / condition, d)[:, None] * np.linalg.qr(rng.normal(size=(d, d)))[0]
    X = problem(shape)[0] @ mixing
    y = X @ rng.standard_normal(d) + 0.1 * rng.standard_normal(shape.n)
    default = partial(gramfit.fit, X, y)
    label = f"cov=None, condition {condition:g}, {shape}"
    fit = race(label, partial(default, cov=None), {"default": default}, at_most=1.5, rounds=3)
    assert np.linalg.norm(fit.coef - default().coef) < 1e-8 * np.linalg.norm(fit.coef)

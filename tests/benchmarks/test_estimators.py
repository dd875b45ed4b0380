"""The estimators beside scikit-learn's, with the same arguments."""

from functools import partial

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.preprocessing import OneHotEncoder

import gramfit.sklearn


def race_twins(race, label, name, options, data, *, repeats=1, **goal):
    """Returns both fitted estimators."""
    ours, twin = (getattr(module, name)(**options) for module in (gramfit.sklearn, linear_model))

    def fit(model):
        for _ in range(repeats):
            model.fit(*data)

    race(label, partial(fit, ours), {"scikit-learn": partial(fit, twin)}, **goal)
    return ours, twin


@pytest.fixture(scope="module")
def many_targets():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10_000, 500))
    Y = X @ (rng.standard_normal((500, 1000)) * np.geomspace(0.003, 0.3, 1000))
    return X, Y + rng.standard_normal(Y.shape)


@pytest.mark.manual
def test_a_small_fit(race):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 10))
    data = X, X.sum(axis=1) + rng.standard_normal(1000)
    label = "LinearRegression, 1,000 × 10, 100 times"
    ours, twin = race_twins(race, label, "LinearRegression", {}, data, repeats=100, at_least=1.5)
    np.testing.assert_allclose(ours.coef_, twin.coef_)


@pytest.mark.parametrize(
    ("label", "name", "options"),
    [
        ("Leave-one-out, 20 alphas", "RidgeCV", {"alphas": np.geomspace(1, 1e5, 20), "cv": None}),
        ("Ridge, an alpha for each target", "Ridge", {"alpha": np.geomspace(1, 1e5, 1000)}),
    ],
    ids=["leave-one-out", "an alpha each"],
)
@pytest.mark.manual
def test_many_targets(race, many_targets, label, name, options):
    label += ", 10k × 500, 1,000 targets"
    ours, twin = race_twins(race, label, name, options, many_targets, at_least=2, rounds=3)
    np.testing.assert_allclose(ours.coef_, twin.coef_, atol=1e-9)


def test_many_targets_in_float32(race):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 768), dtype=np.float32)
    Y = X @ rng.standard_normal((768, 1000), dtype=np.float32)
    Y += rng.standard_normal(Y.shape, dtype=np.float32)
    label = "Ridge, 30k × 768 float32, 1,000 targets"
    ours, twin = race_twins(race, label, "Ridge", {}, (X, Y), at_least=1.1, rounds=5)
    np.testing.assert_allclose(ours.coef_, twin.coef_, atol=1e-3)


def test_balanced_one_hot_columns(race):
    """scikit-learn's best case: its conjugate gradients reach its tolerance in a few steps."""
    rng, n = np.random.default_rng(0), 200_000
    X = OneHotEncoder().fit_transform(rng.integers(0, 1000, (n, 3)))
    y = X @ rng.standard_normal(3000) + rng.standard_normal(n)
    label = "Ridge on balanced one-hot CSR, 200k × 3000"
    ours, twin = race_twins(race, label, "Ridge", {}, (X, y), rounds=5)
    np.testing.assert_allclose(ours.predict(X), twin.predict(X), atol=1e-2)

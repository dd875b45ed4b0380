"""Elastic nets that iterate, beside the same fits by active sets."""

import numpy as np
import pytest

import gramfit
from gramfit.sklearn import ElasticNet
from gramfit.solve.lasso import working_set
from support.optimality import violation
from support.problems import promise_error
from support.realistic import targets, tf_idf

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture
def iterated(monkeypatch):
    """Whether each try at iterating gave a fit."""
    outcomes, proximal_fit = [], working_set.proximal_fit

    def spy(*args):
        outcomes.append((fit := proximal_fit(*args)) is not None)
        return fit

    monkeypatch.setattr(working_set, "proximal_fit", spy)
    return outcomes


def allow_steps(monkeypatch, steps, widening=6):
    def plan(source, size, warm):
        return min(widening * size, source.schema.n_features), steps

    monkeypatch.setattr(working_set, "iteration_plan", plan)


@pytest.fixture
def text():
    X = tf_idf(150, 900, 20)
    return X, targets(X)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"bounds": (0, 0.2)},
        {"weights": np.arange(150) % 3},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_agrees_with_the_active_set(monkeypatch, iterated, text, options):
    (X, y), options = text, {"l1": 0.8, "alpha": 0.5} | options
    exact = gramfit.fit(X, y, refine=True, **options)
    allow_steps(monkeypatch, 2000, widening=1)  # so that columns are missed, and added
    fit = gramfit.fit(X, y, **options)
    assert set(iterated) == {True}
    assert promise_error(fit.coef, exact.coef, X.toarray()) <= 1e-9
    assert np.array_equal(fit.coef == 0, exact.coef == 0)
    assert fit.rss == pytest.approx(exact.rss, rel=1e-7)


def test_too_few_steps_give_way_to_the_active_set(monkeypatch, iterated, text):
    X, y = text
    allow_steps(monkeypatch, 3)
    fit = gramfit.fit(X, y, l1=0.8, alpha=0.5)
    assert iterated == [False]
    assert violation(X.toarray(), y, fit.coef, 0.8, 0.5) < 1e-12


def test_a_path_iterates_at_each_ridge_penalty(monkeypatch, iterated, text):
    (X, y), alphas = text, [0.01, 0.007, 0.005]
    exact = ElasticNet.path(X, y, alphas=alphas)[1]
    allow_steps(monkeypatch, 2000)
    assert ElasticNet.path(X, y, alphas=alphas)[1] == pytest.approx(exact, abs=1e-8)
    assert len(iterated) >= 3
    assert all(iterated)

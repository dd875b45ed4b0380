"""Each term of the bound on a robust standard error is needed, and is enough.

Real rounding stays far below its bound. So each test makes one known error, declares it where
rounding of that kind would be declared, and compares what it does with what the fit reports.
"""

from dataclasses import replace

import numpy as np
import pytest

import gramfit
from gramfit.effects.absorbed import Absorbed
from gramfit.inference import accuracy
from gramfit.inference.covariance import covariance_of
from gramfit.inference.scores import CarefulScores, QuickScores
from gramfit.sources.memory import MemorySource
from support.covariances import KINDS, options_of

pytestmark = pytest.mark.usefixtures("either_backend")
SIZE = 1e-7


class Case:
    def __init__(self, rng, kind, far=0, weight=1):
        X, self.y = rng.standard_normal((40, 2)), rng.standard_normal(40)
        X[0, 0] += far
        options, self.weights = options_of(kind, np.arange(40) % 7), np.r_[weight, np.ones(39)]
        self.X, self.clusters = X, options.get("clusters")
        self.results = gramfit.fit(X, self.y, weights=self.weights, refine=True, **options)._results
        self.covariance, self.basis = covariance_of(self.results.options), self.results.basis()
        self.rows = self.basis.identified_directions()[0]
        self.right = self.covariance.deviations(self.results, self.rows)[0]

    def source(self, change=0):
        return MemorySource(self.X, self.y + change, self.weights, clusters=self.clusters)

    def check(self, scores, results=None, change=0):
        results = self.covariance.with_covariance(
            results or self.results, self.basis, scores, self.source(change)
        )
        found, bound = self.covariance.deviations(results, self.rows)
        error = np.abs(found / self.right - 1)
        assert error.max() > SIZE / 1000
        assert (error <= bound).all()


@pytest.fixture(params=KINDS[1:])
def case(request, rng):
    return Case(rng, request.param)


def spoil_factor(case, size):
    factor = replace(case.basis.factor, lower=case.basis.factor.lower * (1 + size / 2))
    solution = replace(case.results.solution, factor=factor, factor_error=size)
    return replace(case.results, solution=solution), replace(case.basis, factor=factor)


@pytest.mark.parametrize(("kind", "far"), [*((kind, 0) for kind in KINDS[1:]), ("HC3", 40)])
def test_an_error_in_the_factor(rng, kind, far):
    results, basis = spoil_factor(case := Case(rng, kind, far), SIZE)
    case.check(QuickScores(results, basis), results)


@pytest.mark.parametrize(("kind", "far"), [*((kind, 0) for kind in KINDS[1:]), ("HC3", 40)])
def test_an_error_in_the_residuals(rng, kind, far):
    scores = QuickScores((case := Case(rng, kind, far)).results, case.basis)
    scores.residual_error = np.array([SIZE])
    case.check(scores, change=SIZE * np.eye(40)[0])


def test_an_error_in_absorbed_effects(case):
    absorbed = Absorbed.__new__(Absorbed)
    vars(absorbed).update(rank=1, cluster_rank=1, score_error=np.array([SIZE]))
    results = replace(case.results, absorbed=absorbed)
    case.check(QuickScores(case.results, case.basis), results, SIZE * np.eye(40)[0])


def test_rounding_in_the_scores(case, monkeypatch):
    monkeypatch.setattr(accuracy, "least_error", lambda *_: SIZE)
    scores = QuickScores(case.results, case.basis)
    scores.to_basis = scores.to_basis * (1 + SIZE / 2)
    case.check(scores)


def test_rounding_in_their_sums(case):
    class Rounded(QuickScores):
        def in_basis(self, total, factor):
            return super().in_basis(total, factor) * (1 + SIZE)

    scores = Rounded(case.results, case.basis)
    scores.rounding = SIZE
    case.check(scores)


def test_refactoring_measures_the_error_in_the_fitted_values(case):
    solution = case.results.solution
    step = case.basis.factor.backward(np.array([[0.6, 0.8]]) * SIZE)
    predictor = replace(solution.predictor, coef=solution.predictor.coef + step)
    results = replace(case.results, solution=replace(solution, predictor=predictor))
    error = accuracy.refactor(results, case.basis, case.source())[2]
    assert SIZE <= error[0] <= 1.001 * SIZE


def test_rounding_in_the_difference_of_careful_two_way_sums(rng, monkeypatch):
    class Rounded(CarefulScores):
        def in_basis(self, total, factor):
            return super().in_basis(total, factor) * (1 + SIZE / 2)

    case = Case(rng, "two-way")
    scores = Rounded(case.results, case.basis, case.source())
    monkeypatch.setattr(accuracy, "least_error", lambda *_: 0)
    monkeypatch.setattr(type(case.results), "noise", SIZE)
    case.check(scores)


def test_an_error_in_a_leverage_near_one(rng):
    case = Case(rng, "HC3", weight=1e6)

    class Turned(CarefulScores):
        def regressors(self, block):
            u, shift = super().regressors(block)
            u[1:] += SIZE * np.outer(np.sign(u[1:] @ u[0]), u[0] / np.linalg.norm(u[0])) / 40**0.5
            return u, shift

    results = replace(case.results, solution=replace(case.results.solution, factor_error=SIZE))
    case.check(Turned(case.results, case.basis, case.source()), results)

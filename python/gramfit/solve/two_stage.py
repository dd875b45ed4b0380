"""Two-stage least squares, from the moments of all the columns and the fit of the first stage.

Write A for the exogenous features and the instruments, and X^ = A T' for the features as the first
stage predicts them. The coefficients solve T A'(y - X b) = 0, and the Gram matrix of X^ is that of
the small matrix G = L'T', where A'A = L L'. "Instruments" in docs/derivations.md has the bounds.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._errors import InputError, hold_warnings, list_names
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, LEAST_NORMAL, Equations, rounding_noise, row_norms
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.exact import refine
from gramfit.solve.exact.ladder import climb, is_small
from gramfit.solve.exact.refine import Estimate, Step
from gramfit.solve.factor.least_norm import least_norm
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import GOAL, LAST_DIGIT, LinearPredictor, Solution
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Schema, Source

# A prediction that is not this many times its own error identifies nothing.
_LEAST_SIGNAL = 16
# Nor does one below this share of its column's spread.
_LEAST_SHARE = 1e-13
# No pass is made to remove less than this share of a bound.
_NEGLIGIBLE = 0.01


class Positions(NamedTuple):
    """Among the features of the whole problem."""

    endogenous: Ints
    first: Ints  # of A
    second: Ints  # of X

    @classmethod
    def of(cls, count: int, endogenous: Ints, excluded: Ints) -> "Positions":
        every = np.arange(count, dtype=np.int64)
        return cls(endogenous, np.delete(every, endogenous), np.delete(every, excluded))


class SecondStage(NamedTuple):
    solution: Solution  # its factor is that of X^
    predictors: Floats  # (d, a): T
    explained: Floats  # (k,): the squares of X^ b
    normal: Floats  # (k, all the features): their sums with the residuals
    surplus: Floats  # rows of combinations of all the features: a basis of A less X^, orthonormal


def refuse_weak(schema: Schema, columns: Ints) -> InputError:
    names = list_names([schema.labels()[j] for j in columns])
    others = "the other features" + " and the effects" * bool(schema.absorb_names)
    return InputError(
        f"The instruments do not identify {names}: what they predict is explained by {others}. "
        "Each endogenous column needs an instrument of its own that moves it."
    )


def _factor_of(rows: Floats) -> Factor:
    source = MemorySource(rows, np.zeros(len(rows)))
    options = Options(intercept=False, refine=True)
    with hold_warnings():  # they are of a problem that the user has not seen
        factor = climb(source.run(measure, merge), source.schema, source, options).factor
    assert factor is not None
    return factor


class _Problem:
    def __init__(
        self,
        moments: SampleMoments,
        schema: Schema,
        at: Positions,
        first: Solution,
        *,
        intercept: bool,
    ) -> None:
        assert first.factor is not None
        self.equations = Equations.of(moments, intercept=intercept, alpha=0.0)
        self.centring, self.at, self.first = self.equations.centring, at, first.factor
        self.predictors = np.equal.outer(at.second, at.first).astype(np.float64)
        inside = np.isin(at.second, at.endogenous)
        self.predictors[inside] = first.predictor.coef
        self.whitened = first.factor.times(self.predictors)
        self.factor = _factor_of(np.ascontiguousarray(self.whitened.T))
        if (lost := inside & self.factor.dependent).any():
            raise refuse_weak(schema, at.second[lost])

        self.norms = np.sqrt(self.centring.squares)
        shrunk = (self.norms[at.second] / self.factor.scale)[self.factor.kept].max()
        # The norm of the inverse of the Gram matrix of X^, in units of X's spread.
        self.weakness = self.factor.inverse_norm * float(shrunk) ** 2
        # The error in T, scaled by the norms of A and X.
        sizes = row_norms(first.predictor.coef * first.factor.scale) / self.norms[at.endogenous]
        self.first_error = max(first.error, EPS) * float(np.linalg.norm(sizes))
        signal = max(_LEAST_SIGNAL * self.first_error, _LEAST_SHARE)
        if self.weakness * signal**2 > 1:
            raise refuse_weak(schema, at.endogenous)
        self.factor_error = first.factor_error + self.factor.solve_error
        self.factor_error += 2 * self.first_error * math.sqrt(len(at.first) * self.weakness)

    def surplus(self) -> Floats:
        count = self.first.rank - self.factor.rank
        combinations = np.zeros((count, len(self.equations.gram)))
        if count:
            backend, predicted = current_backend(), self.factor.forward(self.whitened.T).T
            others = backend.eigh(backend.cross_product(predicted, predicted))[1][:count]
            combinations[:, self.at.first] = self.first.backward(others)
        return combinations

    def _times_gram(self, coef: Floats) -> Floats:
        return current_backend().cross_product(coef.T, self.equations.gram)

    def from_moments(self, models: Doubled, targets: Ints) -> tuple[Floats, Floats, Floats]:
        """As `refine.residual_pass`."""
        coef, rhs = models.hi[:, :-1], self.equations.rhs[targets - len(self.equations.gram)]
        normal = rhs - self._times_gram(coef)
        rss = self.centring.squares[targets] - (coef * (rhs + normal)).sum(axis=1)
        return normal, np.zeros(len(coef)), rss

    def step(
        self, source: Source | None, noise: float, models: Doubled, active: Ints, last: Floats
    ) -> Step:
        """From the rows, or else the moments. `noise` bounds the error in their sums."""
        centring, at, factor = self.centring, self.at, self.factor
        targets, product = centring.targets[active], current_backend().cross_product
        if source is None:
            normal, mean, rss = self.from_moments(models, targets)
        else:
            normal, mean, rss = refine.residual_pass(source, centring, models, targets)
        whitened = factor.forward(product(normal[:, at.first].T, self.predictors.T))
        step, size = np.zeros_like(normal), row_norms(whitened)
        step[:, at.second] = least_norm(factor, factor.backward(whitened))
        moved, change = refine.corrected(centring, models, step, mean), self._times_gram(step)
        rss = np.maximum(rss - (step * (2 * normal - change)).sum(axis=1), 0)
        self.normal[active] = normal = normal - change

        d, root = step.shape[1], math.sqrt(self.weakness)
        terms = row_norms(moved.hi[:, :-1] * self.norms[:d]) + self.norms[targets]
        contraction = np.minimum(np.maximum(self.factor_error, size / (last + LEAST_NORMAL)), 1)
        # With more instruments than endogenous columns, A'u is not zero, and an error in T counts.
        surplus = row_norms(normal[:, at.first] / self.first.scale)
        error = root * (contraction * size + math.sqrt(self.first.inverse_norm) * noise * terms)
        error += self.weakness * self.first_error * surplus
        # RSS is not least at this fit, so it moves with the coefficients.
        rss_error = (2 * np.sqrt(rss) + error) * error + refine.RSS_ROUNDING * rss
        stepped = row_norms(step * self.norms[:d])
        in_moments = self.equations.noise * (terms if source is None else stepped) ** 2
        rss_error += in_moments
        if source is not None:
            # The residual would go on shrinking, but no step removes the rest of the bounds.
            settled = root * contraction * size < _NEGLIGIBLE * error
            size[settled & (in_moments < _NEGLIGIBLE * rss_error)] = np.inf
        share = float((centring.spread / np.maximum(self.norms[:d], LEAST_NORMAL)).max())
        estimate = Estimate.of(centring, targets, moved, rss, share * error, rss_error)
        return Step(estimate, size, functools.partial(doubled.take, moved))

    def solve(self, source: Source | None, row_error: float, goal: float) -> Estimate:
        centring, d = self.centring, len(self.equations.gram)
        self.normal = np.zeros_like(self.equations.rhs)
        start = refine.models_of(centring, np.zeros_like(self.normal), centring.targets)
        noise = rounding_noise(self.equations.n_rows, d) + row_error
        estimate = refine.iterate(functools.partial(self.step, None, noise), start, LAST_DIGIT, 2)
        if source and (estimate.error.max() > goal or estimate.rss_error.max() > refine.RSS_GOAL):
            step = functools.partial(self.step, source, refine.DOUBLED_ROUNDING + row_error)
            estimate = refine.iterate(step, estimate.models, goal, refine.MOST_STEPS)
        return estimate


def solve_second_stage(
    moments: SampleMoments,
    source: Source,
    options: Options,
    at: Positions,
    first: Solution,
    row_error: float,
) -> tuple[SecondStage, Estimate]:
    """`row_error` is the relative error in the rows themselves, if they were computed."""
    problem = _Problem(moments, source.schema, at, first, intercept=options.intercept)
    fine = options.refine is True or is_small(moments.n_rows, source.schema)
    again = source if source.rereadable and options.refine else None
    estimate = problem.solve(again, row_error, 4 * EPS if fine else GOAL)
    predictor, factor = LinearPredictor.of(problem.centring, estimate.models), problem.factor
    predictor = replace(
        predictor, coef=predictor.coef[:, at.second].copy(), centre=predictor.centre[at.second]
    )
    solver = "cholesky" if factor.rank == len(at.second) else "pinv"
    solution = Solution.of_factor(
        predictor, estimate.rss, solver, factor, float(estimate.error.max()), problem.factor_error
    )
    explained = row_norms(current_backend().cross_product(predictor.coef.T, problem.whitened)) ** 2
    stage = SecondStage(solution, problem.predictors, explained, problem.normal, problem.surplus())
    return stage, estimate

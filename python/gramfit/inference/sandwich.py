"""Estimating a robust covariance: a quick pass, and careful ones if that misses the promise.

In the coordinates u of the Basis the bread is the identity, so the covariance is the meat: the sum
of s s', where s is a sum of scores. Each kind says only how they are summed.
"Standard errors" in docs/derivations.md derives the bounds.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.effects.within import WithinSource
from gramfit.inference import accuracy
from gramfit.inference.basis import Basis
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone import Owners, lone_directions
from gramfit.inference.lone_features import lone_features, sampled
from gramfit.inference.robust import Robust
from gramfit.inference.roots import congruent
from gramfit.inference.scores import CarefulScores, Scores, quick_scores
from gramfit.moments.equations import EPS
from gramfit.sources.source import Source

# An error in the factor below this leaves room in the promise for the other terms of the bound.
_EASY_BELOW = accuracy.PROMISE / 4
# With weights more uneven than this, a heavy row may pass for a lone one.
_UNEVEN_WEIGHTS = 100


class Part(NamedTuple):
    matrices: Floats  # as `Scores.in_basis` gives them
    owners: Owners | None  # of the rows, unless the Meat lists its lone rows itself


class Meat(NamedTuple):
    """The sum of one or two parts, less their overlap."""

    parts: list[Part]
    magnitude: Floats  # (k,): of the terms in the scores, before any cancel
    gain: float = 1.0  # the most by which an error in the factor is multiplied
    residual_gain: float = 1.0  # and one in the residuals
    leverage_error: float = 0.0
    clusters: tuple[int, ...] = ()  # how many each set has
    overlap: Floats | None = None
    lone_rows: Floats | None = None
    periods: int = 0
    several: Flags | None = None  # the sample for `lone_features`, if it made no pass to take one


def _squares(roots: Floats) -> Floats:
    return np.array([current_backend().cross_product(root.T, root.T) for root in roots])


def _norms(matrices: Floats) -> Floats:
    """For each target, a bound on the largest standard deviation."""
    by_columns = np.abs(matrices).sum(axis=1).max(axis=1)
    return np.asarray(np.sqrt(np.minimum(by_columns, matrices.trace(axis1=1, axis2=2))))


def _error_bounds(
    results: FitResults, basis: Basis, scores: Scores, meat: Meat, norm: Floats
) -> Floats:
    """`FitResults.robust_error`. `norm` is that of the parts and their overlap, added up."""
    residual = scores.residual_error
    if results.absorbed and results.absorbed.score_error is not None:
        residual = residual + results.absorbed.score_error
    error = meat.gain * results.solution.factor_error * norm + meat.residual_gain * residual
    error += accuracy.least_error(results, basis) * meat.magnitude
    if meat.overlap is None:
        return np.array([error, math.sqrt(scores.rounding) * norm]).T.copy()
    # Variances are subtracted, so their errors stay while they cancel.
    square = np.sqrt(norm) * np.sqrt(2 * error + max(scores.rounding, results.noise) * norm)
    return np.column_stack([np.zeros_like(square), square])


def _indefinite(cov: Floats, error: float, lone: Floats) -> bool:
    """Whether a variance is below zero by more than `error`, the lone directions aside."""
    if not (error > 0 and np.isfinite(cov).all()):
        return False
    backend = current_backend()
    if len(lone):
        values, vectors = backend.eigh(backend.cross_product(lone, lone))
        rest = vectors[values < math.sqrt(EPS)].T
        cov = congruent(cov, rest)
    return bool(len(cov)) and backend.cholesky(cov, np.full(len(cov), 2 * error)) is None


def _one_way(parts: list[Floats], counts: tuple[int, ...], negative: list[bool]) -> Floats | None:
    """`FitResults.one_way_cov`, in which each part has the small-sample factor of its own set."""
    if not any(negative):
        return None
    factors = np.array([count / (count - 1) for count in counts])
    scales = np.outer(negative, factors / factors.max())
    return np.asarray(np.stack(parts, axis=1) * scales[..., None, None])


class Sandwich(Robust, ABC):
    @abstractmethod
    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        """Sum the scores."""

    def estimate(self, results: FitResults, source: Source) -> FitResults:
        if (basis := results.basis()) is None or not basis.size or results.df_resid <= 0:
            return results
        error = max(results.solution.factor_error, accuracy.whitening_error(results, basis))
        may_be_quick = results.options.refine is not True
        if may_be_quick and error < _EASY_BELOW:
            if quick := self._quick(results, basis, source):
                return quick
        elif may_be_quick and accuracy.least_error(results, basis) < _EASY_BELOW:
            # A robust standard deviation is about sigma, so this foresees most failures.
            residual_error, most = (
                accuracy.residual_error(results, basis),
                accuracy.PROMISE * results.sigma,
            )
            if accuracy.is_improvable(results, basis) or (residual_error > most / 16).any():
                results, basis, residual_error = accuracy.refactor(results, basis, source)
            hopeful = (residual_error < most).all()
            if hopeful and (quick := self._quick(results, basis, source, residual_error)):
                return quick
        if accuracy.is_improvable(results, basis):
            results, basis, _ = accuracy.refactor(results, basis, source)
        return self.with_covariance(results, basis, CarefulScores(results, basis, source), source)

    def _quick(
        self,
        results: FitResults,
        basis: Basis,
        source: Source,
        residual_error: Floats | None = None,
    ) -> FitResults | None:
        """None if it misses the promise. An ill-conditioned fit comes with its `residual_error`."""
        with np.errstate(all="ignore"):
            scores = quick_scores(results, basis, source, whiten_first=residual_error is not None)
            if residual_error is not None:
                scores.residual_error = residual_error
            quick = self.with_covariance(results, basis, scores, source)
        if quick.lone_rows is not None and (scores.whiten_first or not self.is_surely_lone(quick)):
            return None
        terms, lengths = basis.identified_directions()
        deviations, errors = self.deviations(quick, terms)
        settled = np.isfinite(deviations) | self.moved(quick, terms)
        if not (settled.all() and (errors <= accuracy.PROMISE).all()):
            return None
        full_rank = basis.factor.rank == results.schema.n_features
        return replace(quick, stderr=deviations * lengths) if full_rank else quick

    def with_covariance(
        self, results: FitResults, basis: Basis, scores: Scores, source: Source
    ) -> FitResults:
        """Add the covariance from these scores, with its error bounds and lone directions."""
        within = source if isinstance(source, WithinSource) else None
        if within:
            source = WithinSource(raw := sampled(within), within.demeaning)
        meat, careful = self.meat(results, scores, source), isinstance(scores, CarefulScores)
        if meat.clusters:
            results = replace(results, n_clusters=min(meat.clusters))
        square = _squares if careful else np.asarray
        parts = [square(part.matrices) for part in meat.parts]
        added = sum(parts[1:], parts[0])
        overlap = 0 if meat.overlap is None else square(meat.overlap)
        cov, norm = added - overlap, _norms(added + overlap)
        errors = _error_bounds(results, basis, scores, meat, norm)
        # The promise leaves out residuals that are smaller than rounding in a typical row's y.
        rounding = (EPS / 16) ** 2 * results.squares[len(basis.origin) :] / results.unevenness
        errors[exact := results.solution.rss <= rounding] = 0

        directions = [np.empty((0, basis.size)) if meat.lone_rows is None else meat.lone_rows]
        target = int(exact.argmin())  # any that has residuals shows the lone directions
        error = errors[target].sum() + math.sqrt(results.noise) * norm[target]
        features: list[Floats] = []
        for index, (_, owners) in enumerate(meat.parts):
            if owners and not exact[target]:
                matrix = parts[index][target]
                directions.append(lone_directions(results, scores, source, owners, matrix, error))
            if owners and within:
                several = meat.several if raw.result is None else raw.result
                assert several is not None
                features += lone_features(results, basis, within, owners, several[index])
        if not exact[target]:
            directions += features
        lone, one_way = np.concatenate(directions), None
        if meat.overlap is not None:
            negative = [_indefinite(cov[i], errors[i, 1] ** 2, lone) for i in range(len(cov))]
            one_way = _one_way(parts, meat.clusters, negative)

        stored = np.zeros((len(cov), *[len(basis.origin) + basis.intercept] * 2))
        stored[:, : basis.size, : basis.size] = cov / 2 + cov.transpose(0, 2, 1) / 2
        return replace(
            results,
            robust_cov=stored,
            robust_root=meat.parts[0].matrices if careful and meat.overlap is None else None,
            robust_error=errors,
            leverage_error=meat.leverage_error,
            one_way_cov=one_way,
            lone_rows=lone if len(lone) else None,
            n_periods=meat.periods,
            lone_features=tuple(features),
            two_way=meat.clusters if len(meat.clusters) > 1 else (),
        )

    def is_surely_lone(self, results: FitResults) -> bool:
        """Whether what the quick pass takes for a lone row or cluster is one."""
        return results.unevenness <= _UNEVEN_WEIGHTS

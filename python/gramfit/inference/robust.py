"""Standard errors and tests from the robust covariance that a fit keeps, with their errors."""

import math

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.inference.fit_results import FitResults
from gramfit.inference.roots import congruent
from gramfit.moments.equations import row_norms

# An eigenvalue this far below the largest one, or the classical variance, is only rounding.
_SINGULAR_BELOW = 1e-13
# A standard deviation below its error counts as zero, if that is under this share of the largest.
_ZERO_BELOW = 1e-9


class Robust:
    """All of a Covariance but `estimate`."""

    def moved(self, results: FitResults, rows: Floats) -> Flags:
        """For each of these unit vectors, whether it rests in part on a lone row or cluster."""
        if results.lone_rows is None:
            return np.zeros(len(rows), np.bool_)
        # The square of the overlap is the share of the classical variance that is left out.
        return overlaps(results, rows) > math.sqrt(
            max(results.solution.factor_error, results.noise)
        )

    def deviations(self, results: FitResults, rows: Floats) -> tuple[Floats, Floats]:
        variances = [
            [(left * right).sum(axis=1) for left, right in _halves(rival, rows)]
            for rival in results.rivals()
        ]
        deviations = np.sqrt(np.maximum(np.maximum.reduce(variances), 0))
        errors = _errors(results, deviations) * rows.any(axis=1)
        if results.lone_rows is None and (errors < deviations).all():
            return deviations, errors / deviations
        lost = errors > deviations
        unknown = lost & (errors <= _ZERO_BELOW * _largest(results)[:, None])
        unknown |= self.moved(results, rows)
        relative = np.divide(errors, deviations, out=1.0 * lost, where=deviations > errors)
        return np.where(lost | unknown, np.nan, deviations), np.where(unknown, 0, relative)

    def between(self, results: FitResults, rows: Floats) -> Floats:
        product = current_backend().cross_product
        cov, *one_way = (
            np.array([product(left.T, right.T) for left, right in _halves(rival, rows)])
            for rival in results.rivals()
        )
        for two_way, first, second in zip(cov, *one_way, strict=True) if one_way else ():
            if (both := first + second).any():
                # No matrix has the largest variance in every direction. This has it along the rows.
                largest = np.max([rival.diagonal() for rival in (two_way, first, second)], axis=0)
                with np.errstate(all="ignore"):
                    scale = np.sqrt(largest / both.diagonal())
                two_way[:] = both * scale * scale[:, None]
        return cov

    def wald(self, results: FitResults) -> Floats:
        return np.asarray(np.fmin.reduce([_wald(rival) for rival in results.rivals()]))

    def test_df(self, results: FitResults) -> float:
        count = results.n_clusters or results.n_periods
        return count - 1 if count else results.df_resid


def overlaps(results: FitResults, rows: Floats) -> Floats:
    """For each of these unit vectors, the length of its part along the lone directions."""
    if results.lone_rows is None:
        return np.zeros(len(rows))
    return row_norms(current_backend().cross_product(rows.T, results.lone_rows.T))


def _wald(results: FitResults) -> Floats:
    wald, basis = np.full(results.schema.n_targets, np.nan), results.basis()
    if basis is None or results.robust_cov is None or results.lone_rows is not None:
        return wald
    if not results.n_slopes or 0 < results.n_clusters <= results.n_slopes:
        return wald
    backend, tested = current_backend(), slice(basis.intercept, basis.size)
    product, covs = backend.cross_product, results.robust_cov[:, tested, tested]
    slopes = basis.factor.times(results.solution.predictor.coef)
    if results.centred_total is not None:  # The constant that the terms span is left free.
        constant = basis.of_rows(results.mean[None, : len(basis.origin)])
        rest = backend.eigh(product(constant, constant))[1][:-1].T
        slopes, covs = product(slopes.T, rest), np.array([congruent(cov, rest) for cov in covs])
    errors = _errors(results, np.zeros((len(wald), 1)))[:, 0]
    floors = np.maximum(_SINGULAR_BELOW * _largest(results) ** 2, errors**2)
    for i, cov in enumerate(covs):
        if np.isfinite(cov).all():
            values, vectors = backend.eigh(cov)
            if values[0] > floors[i]:
                wald[i] = (product(vectors.T, slopes[i][:, None]).T ** 2 / values).sum()
    return wald


def _halves(results: FitResults, rows: Floats) -> list[tuple[Floats, Floats]]:
    """For each target, two matrices such that left right' = rows cov rows'."""
    product, size = current_backend().cross_product, rows.shape[1]
    if results.robust_root is not None:
        return [(half := product(rows.T, root), half) for root in results.robust_root]
    if results.robust_cov is None:
        return [(np.full((len(rows), 1), np.nan),) * 2] * results.schema.n_targets
    return [(product(rows.T, cov[:size, :size]), rows) for cov in results.robust_cov]


def _largest(results: FitResults) -> Floats:
    """For each target, about the largest standard deviation, or the classical one if it is more."""
    if results.robust_cov is None:
        return results.sigma
    largest = np.abs(results.robust_cov).max(axis=(1, 2))
    return np.asarray(np.sqrt(np.maximum(largest, results.sigma**2)))


def _errors(results: FitResults, deviations: Floats) -> Floats:
    if results.robust_error is None:  # saved without them
        linear, square = np.outer([0, _SINGULAR_BELOW**0.5], _largest(results))[..., None]
    else:
        linear, square = results.robust_error.T[..., None]
    share = np.divide(square, deviations, out=np.ones(deviations.shape), where=deviations > square)
    return np.asarray(linear + square * share + results.leverage_error * deviations)

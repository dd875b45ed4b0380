"""Wald's test of linear restrictions, with any covariance."""

import numpy as np

from gramfit._errors import InputError, RankWarning, warn
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.inference.accuracy import PROMISE
from gramfit.inference.basis import directions
from gramfit.inference.covariance import covariance_of
from gramfit.inference.fit_results import FitResults
from gramfit.inference.roots import triangle_of
from gramfit.inference.statistics import params_of
from gramfit.moments.equations import EPS
from gramfit.solve.solution import warn_of_error

# A restriction that is this near to a combination of the others follows from them.
_IMPLIED_BELOW = 1e-12
_WHY_INEXACT = "the restrictions, or their estimates, are too nearly dependent."


def _independent(R: Floats, q: Floats) -> tuple[Floats, Floats]:
    """Leave out the restrictions that follow from the others."""
    if not (used := R.any(axis=0)).any():
        raise InputError("The hypothesis restricts no term.")
    rows, lengths = directions(R[:, used] / np.abs(R[:, used]).max(axis=0))
    lower, order = triangle_of(rows)
    rank = int(np.count_nonzero(np.abs(lower.diagonal()) > _IMPLIED_BELOW))
    values = (q / np.where(lengths > 0, lengths, 1))[order]
    solved = current_backend().solve_lower(lower[:rank, :rank], values[None, :rank])[0]
    misfits = np.abs(values[rank:] - (lower[rank:, :rank] * solved).sum(axis=1))
    if (misfits > _IMPLIED_BELOW * np.abs(solved).sum()).any():
        raise InputError("The restrictions of the hypothesis contradict one another.")
    return R[order[:rank]], q[order[:rank]]


def _no_test(results: FitResults, reason: str) -> Floats:
    warn(f"The test is NaN: {reason}", RankWarning)
    return np.full(results.schema.n_targets, np.nan)


def _along_axes(results: FitResults, rows: Floats, departures: Floats) -> tuple[Floats, Floats]:
    """For each target, F for orthonormal restrictions, and its relative error."""
    backend, covariance, departures = (
        current_backend(),
        covariance_of(results.options),
        departures.copy(),
    )
    deviations, errors = (
        np.broadcast_to(a, departures.shape).copy() for a in covariance.deviations(results, rows)
    )
    if results.options.robust and len(rows) > 1:
        for i, cov in enumerate(covariance.between(results, rows)):
            if np.isfinite(cov).all():
                axes = backend.eigh(cov)[1].T
                departures[i] = backend.cross_product(axes, departures[i][:, None])[:, 0]
                along = covariance.deviations(results, backend.cross_product(axes, rows))
                deviations[i], errors[i] = along[0][i], along[1][i]
    with np.errstate(all="ignore"):
        return ((departures / deviations) ** 2).mean(axis=1), errors.max(axis=1)


def _statistic(results: FitResults, R: Floats, q: Floats) -> Floats:
    backend, covariance, basis = current_backend(), covariance_of(results.options), results.basis()
    covariance.deviations(results, np.zeros((1, basis.size if basis else 0)))  # raises for cov=None
    if basis is None or not basis.determines(R).all():
        reason = "it is of terms that are not identified, as their columns are dependent."
        return _no_test(results, reason)
    if results.df_resid <= 0:
        return _no_test(results, "no degrees of freedom are left.")
    if 0 < results.n_clusters <= len(R):
        reason = f"{results.n_clusters} clusters are too few for {len(R)} restrictions."
        return _no_test(results, reason)
    # Orthonormal restrictions, since their covariance would square how nearly dependent they are.
    rows, lengths = directions(backend.cross_product(R.T, basis.of_terms()))
    departures = (backend.cross_product(params_of(results).T, R.T) - q) / lengths
    lower, order = triangle_of(rows)
    if not (least := np.abs(lower.diagonal()).min()) > EPS:
        return _no_test(results, _WHY_INEXACT)
    rows = backend.solve_lower(lower, rows[order].T).T
    departures = backend.solve_lower(lower, departures[:, order])
    by_rival = [_along_axes(rival, rows, departures) for rival in results.rivals()]
    statistics, errors = map(np.array, zip(*by_rival, strict=True))
    statistic, errors = np.fmin.reduce(statistics), np.where(np.isnan(statistics), 0, errors)
    exact = np.sqrt(results.solution.rss) <= (
        rounding := EPS * np.sqrt(results.squares[results.schema.n_features :])
    )
    if (np.isnan(statistic) & ~exact).any():
        reason = "is singular, as when they rest on one row or cluster."
        _no_test(results, f"the {results.options.cov} covariance of these estimates {reason}")
    if (error := errors.max(initial=0) + EPS / least) > PROMISE:
        warn_of_error(error, _WHY_INEXACT, "the test's statistic")
    # In an exact fit, a restriction that holds but for rounding gives 0 / 0.
    holds = (np.abs(departures).max(axis=1) <= rounding) | (rounding == 0)
    return np.where(exact & holds, np.nan, statistic)


def wald_test(results: FitResults, R: Floats, q: Floats) -> tuple[Floats, int]:
    """For each target, F for R @ params = q. Also how many restrictions are independent."""
    R, q = _independent(R, q)
    return _statistic(results, R, q), len(R)

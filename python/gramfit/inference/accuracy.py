"""What standard errors need beyond the coefficients.

See "Standard errors" in docs/derivations.md.
"""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._tables import dense, shape_of
from gramfit._types import Floats, Mixed
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.inference.basis import Basis
from gramfit.inference.fit_results import FitResults
from gramfit.moments.equations import row_norms
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Source

# The relative error that a standard error stays within.
PROMISE = 1e-6


def least_error(results: FitResults, basis: Basis) -> float:
    """The relative error of the best factor in float64, and of a row that is whitened by it."""
    return results.noise + basis.factor.solve_error


def whitening_error(results: FitResults, basis: Basis) -> float:
    """The relative error of products that are summed first, and whitened afterwards."""
    return results.noise * max(basis.factor.inverse_norm, 1)


def _residual_rounding(results: FitResults, basis: Basis) -> tuple[Floats, Floats]:
    """The norms of the scaled coefficients, and of the rounding in float64 residuals."""
    size = row_norms(results.solution.predictor.coef * basis.factor.scale)
    return size, results.noise * (size + np.sqrt(results.squares[len(basis.origin) :]))


def residual_error(results: FitResults, basis: Basis) -> Floats:
    """Bounds the weighted norm of the error in residuals that are taken in float64."""
    size, rounding = _residual_rounding(results, basis)
    one_pass = rounding * math.sqrt(basis.factor.inverse_norm)
    # What the effects add to the solver's error is in their `score_error`.
    error = results.absorbed.solver_error if results.absorbed else results.solution.error
    refined = error * size * math.sqrt(len(basis.origin))
    return np.asarray(rounding + np.fmin(one_pass, refined))


def residuals(rows: Rows, origin: Floats, models: Floats) -> Floats:
    """(k, rows). They are zero in rows that are absent."""
    d = shape_of(rows.x)[1]
    fitted = current_backend().project(rows.x, origin[:d], models[:, :d], models[:, d])
    with np.errstate(all="ignore"):
        np.subtract(dense(rows.y).T - origin[d:, None], fitted, out=fitted)
    if rows.weights is not None:
        fitted[:, rows.weights == 0] = 0
    return fitted


def whitened(origin: Floats, to_basis: Floats, rows: Rows) -> Floats:
    """(rows, size), from `Basis.from_centred`. They are zero in rows that are absent."""
    # A sparse product would take the origin off afterwards, which can cancel.
    x = dense(rows.x) if isinstance(rows.x, Mixed) else rows.x
    u = current_backend().project(x, origin[: len(to_basis) - 1], to_basis[1:].T, to_basis[0]).T
    if rows.weights is not None:
        u[rows.weights == 0] = 0
    return u


def _whitened_products(to_basis: Floats, origin: Floats, models: Floats, block: Block) -> Floats:
    """(size + k, size): the weighted products of [u | r] with u."""
    u, r = whitened(origin, to_basis, block.rows), residuals(block.rows, origin, models)
    zeros = np.zeros(u.shape[1] + len(r))
    return current_backend().moments(Rows(u, r.T, block.weights), origin=zeros, centre=False).cross


def refactor(results: FitResults, basis: Basis, source: Source) -> tuple[FitResults, Basis, Floats]:
    """Correct the factor by a pass over whitened rows (CholeskyQR2).

    The pass also projects the residuals on the Basis, which measures the error in the fitted
    values. So the last result is a `residual_error` that does not rest on the coefficients'.
    """
    least, backend = least_error(results, basis), current_backend()
    visit = partial(_whitened_products, basis.from_centred(), *results.models())
    products = DerivedSource(source, 2 * len(results.mean)).run(visit, operator.add)
    gram, projected = np.split(products, [basis.size])
    if (second := backend.cholesky(gram[basis.intercept :, basis.intercept :])) is None:
        return results, basis, residual_error(results, basis)
    projected[:, basis.intercept :] = backend.solve_lower(second, projected[:, basis.intercept :])
    # Rounding in the residuals counts once in the scores, and once in this measurement.
    error = row_norms(projected) + least * np.sqrt(results.solution.rss)
    error += 2 * _residual_rounding(results, basis)[1]
    if is_improvable(results, basis):
        factor = replace(basis.factor, lower=backend.cross_product(basis.factor.lower.T, second))
        solution = replace(results.solution, factor=factor, factor_error=least)
        results, basis = replace(results, solution=solution), replace(basis, factor=factor)
    return results, basis, error


def is_improvable(results: FitResults, basis: Basis) -> bool:
    """Whether `refactor` would gain a digit."""
    return results.solution.factor_error > 10 * least_error(results, basis)

"""What standard errors need beyond the coefficients.

See "Standard errors" in docs/derivations.md.
"""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._tables import dense
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.inference.basis import Basis
from gramfit.inference.fit_results import FitResults
from gramfit.moments.equations import row_norms
from gramfit.moments.sums import gram_of
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Source

# The relative error that a standard error stays within.
PROMISE = 1e-6


def least_error(results: FitResults, basis: Basis) -> float:
    """Of the best factor that float64 holds, and of a row that is whitened by it."""
    return results.noise + basis.factor.solve_error


def whitening_error(results: FitResults, basis: Basis) -> float:
    """Whitening sums rather than each row multiplies their rounding by the inverse's norm."""
    return results.noise * max(basis.factor.inverse_norm, 1)


def residual_error(results: FitResults, basis: Basis) -> Floats:
    """Bounds the weighted norm of the error in residuals that are taken in float64."""
    solution, d = results.solution, len(basis.origin)
    size = row_norms(solution.predictor.coef * basis.factor.scale)
    rounding = results.noise * (size + np.sqrt(results.squares[d:]))
    one_pass = rounding * math.sqrt(basis.factor.inverse_norm)
    return np.asarray(rounding + np.fmin(one_pass, solution.error * size * math.sqrt(d)))


def whitened(basis: Basis, block: Block) -> Floats:
    """(rows, size). They are zero in rows that are absent."""
    with np.errstate(all="ignore"):
        u = basis.of_rows(dense(block.x))
    if block.weights is not None:
        u[block.weights == 0] = 0
    return u


def _whitened_gram(basis: Basis, block: Block) -> Floats:
    return gram_of(whitened(basis, block), block.weights)


def refactor(results: FitResults, basis: Basis, source: Source) -> tuple[FitResults, Basis]:
    """Correct the factor by a pass over whitened rows (CholeskyQR2), if that gains a digit."""
    least, backend = least_error(results, basis), current_backend()
    if results.solution.factor_error <= 10 * least:
        return results, basis
    pieces = DerivedSource(source, 4 * len(basis.origin))
    gram = pieces.run(partial(_whitened_gram, basis), operator.add)
    if (second := backend.cholesky(gram[basis.intercept :, basis.intercept :])) is None:
        return results, basis
    factor = replace(basis.factor, lower=backend.cross_product(basis.factor.lower.T, second))
    solution = replace(results.solution, factor=factor, factor_error=least)
    return replace(results, solution=solution), replace(basis, factor=factor)

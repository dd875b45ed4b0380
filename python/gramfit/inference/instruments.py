"""What inference needs of a first stage: its rows for the jackknife, and the classical tests."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gramfit._types import Flags, Floats, readonly
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import row_norms
from gramfit.moments.recombined import Recombination
from gramfit.solve.factor.triangular import Factor
from gramfit.sources.source import Block

if TYPE_CHECKING:
    from gramfit.solve.two_stage import Positions, SecondStage

# A combination of endogenous columns with less than this share of its squares left by the first
# stage is exogenous: experience, say, when age is an instrument and schooling is endogenous.
_PREDICTED_BELOW = 1e-11


@readonly
class Instrumented:
    """What a fit with instruments knows beside its first stage."""

    instruments: tuple[str, ...]  # their terms
    explained: Floats  # (k,): the squares of the fitted values that the first stage predicts
    control_gain: Floats  # (k,): the fall in least squares' RSS from adding its residuals
    control_rss: Floats  # (k,): the RSS then
    n_controls: int  # the rank of those residuals
    overlap: Floats  # (k,): the squares of the residuals that the instruments explain


class FirstStage(NamedTuple):
    """What to make of rows that have all the columns."""

    projection: Recombination  # to the rows of the second stage
    origin: Floats
    offset: Floats  # what the exact means add to `origin`
    inside: Flags  # which features of the second stage are endogenous
    # Combinations of all the features:
    residuals: Floats  # of the first stage
    surplus: Floats  # whitened instruments, orthogonal to the predictions

    def columns(self, block: Block) -> tuple[Block, Floats, Floats]:
        """The block of the second stage, and the surplus instruments and residuals in rows."""
        both, d = np.vstack([self.surplus, self.residuals]), self.residuals.shape[1]
        made = current_backend().project(block.x, self.origin[:d], both, -both @ self.offset[:d])
        surplus, residuals = np.split(made, [len(self.surplus)])
        return self.projection.block(self.origin, block), surplus, residuals


def classical_tests(
    gram: Floats,
    first: Factor,
    second: "SecondStage",
    at: "Positions",
    instruments: tuple[str, ...],
) -> Instrumented:
    """`gram` is of all the features. V are the first stage's residuals, and u the second's."""
    backend, factor = current_backend(), second.solution.factor
    assert factor is not None
    product, inside = backend.cross_product, np.isin(at.second, at.endogenous)
    endogenous = gram[np.ix_(at.endogenous, at.endogenous)]
    scale = np.sqrt(endogenous.diagonal())
    fitted = first.times(second.predictors[inside]).T / scale
    left = endogenous / np.outer(scale, scale) - product(fitted, fitted)  # V'V
    rows = factor.forward(np.eye(len(inside))[inside] * scale[:, None]).T
    partial = backend.pinv(product(rows, rows), 0.0)  # of X^, once the exogenous features are off
    sums = second.normal[:, at.endogenous] / scale  # V'u

    values, vectors = backend.eigh(left)
    kept = values > _PREDICTED_BELOW
    half = vectors[kept] / np.sqrt(values[kept])[:, None]
    solved = product(sums.T, product(half, half))
    # Least squares on X gains sums (left + partial)^-1 sums', and with V too, sums left^-1 sums'.
    plain = product(sums.T, backend.pinv(left + partial, 0.0))
    gain = np.maximum((product(solved.T, partial) * plain).sum(axis=1), 0)
    rss = np.maximum(second.solution.rss - (solved * sums).sum(axis=1), 0)
    overlap = row_norms(first.forward(second.normal[:, at.first])) ** 2
    return Instrumented(instruments, second.explained, gain, rss, int(kept.sum()), overlap)


def wu_hausman(tests: Instrumented, df_resid: float) -> tuple[Floats, float]:
    """F for the first stage's residuals as further features, and its second degrees of freedom."""
    df = df_resid - tests.n_controls
    with np.errstate(all="ignore"):
        statistic = tests.control_gain / tests.control_rss * df / tests.n_controls
    return statistic * (1 if df > 0 and tests.n_controls else math.nan), df

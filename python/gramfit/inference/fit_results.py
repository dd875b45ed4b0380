"""Everything that a Fit knows, as plain numbers. It holds no rows."""

import math
from dataclasses import field, replace

import numpy as np

from gramfit._cached import cached_property
from gramfit._options import Options
from gramfit._types import Flags, Floats, Ints, readonly
from gramfit.effects.absorbed import Absorbed
from gramfit.inference.basis import Basis
from gramfit.inference.instruments import Instrumented
from gramfit.moments.equations import Centring, rounding_noise, unevenness
from gramfit.solve.exact.refine import models_of
from gramfit.solve.solution import Solution
from gramfit.sources.source import Schema


def lags_for(options: Options, n_periods: int) -> int:
    return math.isqrt(math.isqrt(n_periods)) if options.lags is None else options.lags


@readonly
class FitResults:
    schema: Schema
    options: Options
    solution: Solution
    mean: Floats  # (d + k,): weighted, of [X | y]
    squares: Floats  # (d + k,): about the means with an intercept, else about zero
    weight: float
    log_weight: float
    n_rows: int
    n_dropped: int
    passes: int
    # (k, terms, terms), if options.cov is not "classical" and the covariance exists. It is in the
    # coordinates of the Basis, where it cannot overflow or cancel, and padded with zeros.
    robust_cov: Floats | None = None
    n_clusters: int = 0  # in the set that has fewest
    mean_error: Floats | None = None  # (d + k,): the exact mean is mean + mean_error
    # (k, size, size), with robust_cov = root root'. Kept where that matrix loses small variances.
    robust_root: Floats | None = None
    # (k, 2): along a unit vector, rounding moves a standard deviation s by up to a + b^2 / s.
    robust_error: Floats | None = None
    leverage_error: float = 0.0  # and rounding in the leverages by this share of s
    # (m, size): unit vectors that rest on one row or cluster. Nothing is known of their noise.
    lone_rows: Floats | None = None
    gaps: Ints | None = None  # as in a Block
    # With this, the moments and the factor are of the rows less their effects, with no intercept.
    absorbed: Absorbed | None = None
    two_way: tuple[int, ...] = ()  # with two sets of clusters, how many each has
    # (k, 2, size, size): the covariance by each of them, for the targets whose robust_cov has a
    # negative eigenvalue. It is zero for the others.
    one_way_cov: Floats | None = None
    clipped: bool = False  # only in fits of 0.1.0, which set those eigenvalues to zero
    # (k,): the squares of y about its mean, if there is no intercept but the terms span a constant.
    centred_total: Floats | None = None
    # With this, the factor is of the features as the first stage predicts them.
    instrumented: Instrumented | None = None
    n_periods: int = 0  # that have a fitted row, if the covariance's tests go by them
    # In the fit of a group that lacks a level. (1 + d,): a line that is not 0 at just such rows.
    lacking: Floats | None = None
    hidden: Flags | None = None  # (terms,): those that rest on such a level, and are shown as NaN
    # Those of `lone_rows` that `lone_features` found, by row or cluster. They are not saved.
    lone_features: tuple[Floats, ...] = ()
    # (k, terms): a cache, once they have been checked against the promise.
    stderr: Floats | None = field(default=None, compare=False)

    @property
    def terms(self) -> tuple[str, ...]:
        return ("intercept",) * self.options.intercept + self.schema.labels()

    @property
    def sample_size(self) -> float:
        return self.weight if self.options.weight_kind == "frequency" else self.n_rows

    @property
    def weighted(self) -> bool:
        """Weights are all 1 only if both their mean and their geometric mean are."""
        return self.weight != self.n_rows or self.log_weight != 0

    @property
    def unevenness(self) -> float:
        return unevenness(self.weight, self.log_weight, self.n_rows)

    @property
    def centred(self) -> bool:
        """Whether R-squared is about the mean of y."""
        return self.options.intercept or self.options.absorbed or self.centred_total is not None

    @property
    def total(self) -> Floats:
        """The squares of y that the slopes may explain."""
        plain = self.squares[self.schema.n_features :]
        return plain if self.centred_total is None else self.centred_total

    @property
    def n_slopes(self) -> int:
        """How many restrictions the F test of the whole fit has."""
        return (self.solution.rank or 0) - (self.centred_total is not None)

    @property
    def n_parameters(self) -> int:
        constants = self.absorbed.rank if self.absorbed else self.options.intercept
        return constants + (self.solution.rank or 0)

    @cached_property
    def df_resid(self) -> float:
        return self.sample_size - self.n_parameters

    @property
    def df_clustered(self) -> float:
        """For the factor of a clustered covariance, where effects nested in clusters are free."""
        spared = self.absorbed.rank - self.absorbed.cluster_rank if self.absorbed else 0
        return self.df_resid + spared

    @cached_property
    def sigma(self) -> Floats:
        return np.sqrt(self.solution.rss / (df if (df := self.df_resid) > 0 else math.nan))

    @cached_property
    def noise(self) -> float:
        return rounding_noise(self.n_rows, self.schema.n_features)

    def rivals(self) -> list["FitResults"]:
        """One for each covariance. Errors and tests are the weakest that any of them gives."""
        if self.one_way_cov is None:
            return [self]
        covs = self.robust_cov, *self.one_way_cov.swapaxes(0, 1)
        return [replace(self, robust_cov=cov, one_way_cov=None) for cov in covs]

    def _origin(self) -> tuple[Floats, Floats]:
        zeros = np.zeros(len(self.mean))
        if not self.options.intercept:
            return zeros, zeros
        return self.mean, zeros if self.mean_error is None else self.mean_error

    def basis(self) -> Basis | None:
        if self.solution.factor is None:
            return None
        (origin, offset), d = self._origin(), self.schema.n_features
        intercept = self.options.intercept
        return Basis(self.solution.factor, origin[:d], offset[:d], self.weight, intercept)

    def centring(self) -> Centring:
        """With errors measured in the factor's scale."""
        intercept, scale = self.options.intercept, np.sqrt(self.squares[: self.schema.n_features])
        return Centring(intercept, 0.0, self.weight, *self._origin(), self.squares, scale)

    def models(self) -> tuple[Floats, Floats]:
        """An origin, and the fit about it, which passes through the exact means."""
        centring, coef = self.centring(), self.solution.predictor.coef
        targets = np.arange(coef.shape[1], len(self.mean), dtype=np.int64)
        return centring.origin, models_of(centring, coef, targets).hi

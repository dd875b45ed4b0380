"""What a back end provides. It keeps no state: all that lasts is in NumPy arrays.

There are n rows, d features, k targets and m models. A matrix of models has a row for each. A row
whose weight is zero is absent, whatever it holds.
"""

from typing import NamedTuple, Protocol

from gramfit._doubled import Doubled
from gramfit._types import Array, Flags, Floats, Ints, Table
from gramfit.backends.csv import CsvBackend
from gramfit.backends.effects import EffectsBackend
from gramfit.backends.labels import LabelsBackend
from gramfit.backends.many import ManyFits

RUNNING, CONVERGED, DIVERGED = 0, 1, 2
NESTEROV = -1.0


class Rows(NamedTuple):
    x: Table
    y: Table
    weights: Array | None


class Sums(NamedTuple):
    """Weighted sums over the rows of z = [x | y] - origin."""

    cross: Floats  # (d + k, d): of w z[i] z[j]
    sums: Floats  # (d + k,): of w z
    squares: Floats  # (d + k,): of w z z, never centred
    weight: float
    n_rows: int  # whose weight is not zero
    log_weight: float  # the sum of the logarithms of those weights


class ScoreWeights(NamedTuple):
    """A row counts for w c (r / unit)^2 / (1 - h)^power, where c is w if `precision` and else 1.

    The leverage h is c |[1, z[:d]] to_basis|^2, or 0 if `power` is. 1 - h counts as at least 2^-53.
    """

    unit: float
    to_basis: Floats
    power: int
    precision: bool


class SmallFitLimits(NamedTuple):
    """The ladder's thresholds. The core has none of its own."""

    noise: float
    most_cancelled: float
    most_contraction: float
    rss_rounding: float
    least_sum: float  # of weights or of squares; its inverse is the greatest
    sample_rows: int
    power_steps: int


class SmallFit(NamedTuple):
    """A fit that is refined once."""

    cross: Floats  # this and the next are about the mean
    squares: Floats
    mean: Floats
    mean_error: Floats
    scale: Floats
    lower: Floats  # the factor of the penalised Gram matrix, once scaled to a unit diagonal
    terms: Floats  # `Basis.of_terms`, with no rows unless it was asked for
    coef: Floats
    intercept: Floats
    level: Floats  # the prediction at `mean`, or 0 with no intercept
    rss: Floats
    weight: float
    n_rows: int
    log_weight: float
    inverse_norm: float
    error: float  # this and the next are relative bounds, for the worst target
    rss_error: float


class Regression(NamedTuple):
    """With z = [x | y] - origin, model i has the residual z[:d] . coef[i] - z[d + targets[i]]."""

    x: Table
    y: Table
    weights: Array | None
    origin: Floats
    targets: Ints  # -1 stands for a target of zeros


class QuadraticForm(NamedTuple):
    """The loss w' hessian w / 2 - linear[i] . w + constants[i] of model i."""

    hessian: Floats
    linear: Floats
    constants: Floats


class StepRule(NamedTuple):
    """A step subtracts rates[i] * scale * (gradient + penalty * coef)."""

    rates: Floats
    scale: Floats
    penalty: float
    momentum: float  # the heavy ball's, or NESTEROV for his with restarts


class StopRule(NamedTuple):
    """Converged when |gradient * scale|^2 <= goal; diverged unless loss <= ceiling."""

    scale: Floats
    goals: Floats
    ceilings: Floats


class Iterates(NamedTuple):
    """The state of full-batch descent, which a back end advances in place."""

    coef: Floats
    memory: Floats  # the point that momentum is measured from
    gradient: Floats  # at coef, penalty included
    streak: Ints  # steps since momentum last restarted
    status: Ints
    epochs: Ints


class Minibatches(NamedTuple):
    order: Ints  # rows whose weight is not zero
    size: int
    mean_weight: float


class BatchState(NamedTuple):
    """The state of mini-batch descent, which a back end advances in place."""

    coef: Floats
    velocity: Floats
    total: Floats  # the sum of the points visited
    anchor: Floats  # added to every batch's gradient, and never changed


class LassoProgram(NamedTuple):
    """Minimise x' A x / 2 - linear . x + penalty * factors . |x - kink|, with low <= x <= high.

    A is gram + diag(ridge). The last three fields are in units that give it a unit diagonal.
    """

    gram: Floats
    ridge: Floats
    factors: Floats
    low: Floats
    kink: Floats
    high: Floats
    linear: Doubled
    noise: float  # the error in A
    linear_error: float
    slack: float  # a slope below this, plus what the noise can cause, counts as none


class LassoPoints(NamedTuple):
    """A row or an entry for each penalty."""

    x: Floats
    product: Floats  # A x
    error: Floats  # bounds the distance to a minimiser, in those units
    tied: Flags  # a variable that depends on the free ones could move at no cost
    doubtful: Flags  # and it is no sum of round multiples of them, so it may be only near
    steps: Ints


class Backend(CsvBackend, EffectsBackend, LabelsBackend, ManyFits, Protocol):
    pass_cost: int  # of reading memory, beside a matrix product; 1 with AVX2

    def moments(
        self,
        rows: Rows,
        origin: Floats,
        *,
        centre: bool,
        lower: Floats | None = None,
        single: bool = False,
    ) -> Sums:
        """Sum in one pass. A value that is not finite, or a negative weight, shows in `squares`.

        With `centre`, `cross` is taken about the mean of z. With `lower`, each row's features are
        first replaced by lower^-1 z[:d]. With `single`, the products of two different features may
        be taken, and added in short runs, in float32.
        """

    def column_moments(self, rows: Rows, origin: Floats, partners: int) -> Sums:
        """For a Mixed x, in O(entries): `cross` has only the products with y[:partners]."""

    def column_products(self, rows: Rows, shift: Floats) -> Floats:
        """The (k, d) sums of w y[i] (x[j] - shift[j]), for a wide x and a narrow y."""

    def fold_moments(self, rows: Rows, origin: Floats, codes: Array, count: int) -> list[Sums]:
        """For a dense x: the moments, not centred, of the rows with each code below `count`."""

    def moments_without_gaps(self, rows: Rows, origin: Floats) -> tuple[Sums, Ints, int]:
        """Centred moments of the rows with no NaN, the counts of `find_gaps`, and rows lost."""

    def score_moments(
        self, rows: Rows, origin: Floats, model: Floats, weighting: ScoreWeights
    ) -> tuple[Sums, float]:
        """For one target, with r = z[d] - z[:d] . model[:d] - model[d]: the moments of z[:d] under
        that weighting, not centred, and the greatest leverage. Rows and logarithms are not counted.
        """

    def leverages(self, rows: Rows, origin: Floats, to_basis: Floats) -> Floats:
        """For a Mixed x: |[1, z[:d]] to_basis|^2 for each row that is present."""

    def cluster_sums(
        self, rows: Rows, origin: Floats, model: Floats, codes: Array, count: int
    ) -> Floats:
        """With the same r, for each code: its number of rows, and their sums of w r [1, z[:d]]."""

    def residual_sums(
        self,
        rows: Rows,
        origin: Floats,
        models: Doubled,
        targets: Ints,
        *,
        keep: bool = False,
        compensated: bool = False,
    ) -> tuple[Doubled, Floats]:
        """In double-double, take r = z[target] - z[:d] . model[:d] - model[d].

        A target is a column of z, or -1 for zeros. Returns the (m, d + 2) sums of w r z[:d], w r
        and w r r, and with `keep` the (m, n) residuals. With `compensated`, the coefficients, r and
        w r may be rounded to float64, and sums may be taken about zero, to about 86 bits.
        """

    def fit_small(
        self,
        rows: Rows,
        alpha: float,
        start: Floats,
        limits: SmallFitLimits,
        *,
        intercept: bool,
        terms: bool,
    ) -> SmallFit | None:
        """The ladder's usual route in one call, with power iteration from `start`.

        None leaves the fit to the ladder, which is the specification of this method.
        """

    def project(self, x: Table, shift: Floats, models: Floats, bias: Floats) -> Floats:
        """The (m, n) values of models @ (x - shift)' + bias."""

    def squared_norms(self, x: Table, shift: Floats, scale: Floats) -> Floats:
        """For each row, the sum of ((x - shift) * scale)^2."""

    def find_gaps(self, rows: Rows) -> tuple[Flags, Ints]:
        """Which rows have a NaN, and how many each column of [x | y | weights] has.

        A row whose weight is zero or negative counts nothing.
        """

    def group_sums(
        self, x: Table, shift: Floats, factor: Floats, groups: Ints, count: int
    ) -> Floats:
        """The (count, d) sums of factor * (x - shift) by group. A factor of 0 skips its row."""

    def moving_sums(self, x: Table, shift: Floats, factor: Floats, span: int) -> Floats:
        """Column t is the sum of factor * [1, x - shift] over rows t to t + span - 1.

        There is one for each such run within x. A factor of 0 skips its row.
        """

    def cross_product(self, a: Floats, b: Floats) -> Floats:
        """a' b."""

    def cholesky(
        self, a: Floats, boost: Floats | None = None, scale: Floats | None = None
    ) -> Floats | None:
        """The lower factor of a + diag(boost), or None if that is not positive definite.

        Each of its rows is then divided by an entry of `scale`.
        """

    def solve_lower(
        self, lower: Floats, rows: Floats, *, transposed: bool = False, overwrite: bool = False
    ) -> Floats:
        """For each row b, the x that solves lower x = b, or lower' x = b.

        With `overwrite`, the result may take the place of `rows`, which must be writable float64.
        """

    def pivoted_qr(self, columns: Floats, pivoted: int) -> tuple[Floats, Ints]:
        """Given [A | B]', where A has `pivoted` columns, return [R | Q' B]' and `order`.

        A[:, order] = Q R, and the diagonal of R never grows in size.
        """

    def eigh(self, a: Floats) -> tuple[Floats, Floats]:
        """Ascending eigenvalues of a symmetric matrix, and its eigenvectors as rows."""

    def pinv(self, a: Floats, cutoff: float) -> Floats:
        """The pseudoinverse, where eigenvalues up to `cutoff` times the largest count as zero."""

    def lasso(
        self, program: LassoProgram, penalties: Floats, start: Floats, probe: Floats
    ) -> LassoPoints:
        """Solve for each penalty from the solution before. `probe` is a random vector."""

    def gradient(self, problem: Regression, coef: Floats) -> tuple[Floats, Floats]:
        """For each model, the sums of w r z[:d] and of w r r."""

    def descend_quadratic(
        self, form: QuadraticForm, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        """Step each running model up to `steps` times. Returns the (steps, m) losses."""

    def descend_rows(
        self,
        problem: Regression,
        weight: float,
        step: StepRule,
        stop: StopRule,
        iterates: Iterates,
        steps: int,
    ) -> Floats:
        """The same, on the sum of w r r over twice the total `weight`."""

    def descend_batches(
        self, problem: Regression, batches: Minibatches, step: StepRule, state: BatchState
    ) -> None:
        """Take one heavy-ball step for each batch of `batches.order`."""

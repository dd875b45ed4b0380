"""The statistics of a Record. In every array here, the first axis is the target.

docs/statistics.md states the conventions.
"""

import math
from dataclasses import replace

import numpy as np

from gramfit._cached import cached_property
from gramfit._checks import check_choice, check_finite, check_number
from gramfit._errors import InputError, RankWarning, advice, list_names, warn
from gramfit._limits import check_memory
from gramfit._tables import dense, spans
from gramfit._types import DataLike, Flags, Floats
from gramfit.inference.accuracy import PROMISE
from gramfit.inference.basis import Basis, directions
from gramfit.inference.covariance import covariance_of
from gramfit.inference.predict import predict
from gramfit.inference.record import Record
from gramfit.moments.equations import EPS, row_norms
from gramfit.solve.solution import warn_of_error
from gramfit.sources.memory import block_spans, open_features

_ROW_NUMBERS = 1 << 18
# Far above the rounding in a sum of weights.
_COUNT_SLACK = 1e-12
_WHY_INEXACT = advice(
    "the columns are too nearly dependent, a leverage is too near 1, or some variances are tiny "
    "beside others. {refine}, on data that can be read again, gives all that float64 allows.",
    True,
)


def why_no_inference(record: Record) -> str | None:
    return record.options.why_no_inference(record.solution.solver)


def check_frequencies(record: Record) -> None:
    """Counts that leave nothing to estimate the noise from are nearly always not counts."""
    if why_no_inference(record) or record.df_resid > _COUNT_SLACK * record.weight:
        return
    fitted = record.n_parameters
    raise InputError(
        f"The frequency weights sum to {record.weight:g}, which leaves no degrees of freedom after "
        f"{fitted} fitted term(s). They must count rows; for relative weights, use ",
        advice("{weight_kind}.", "precision"),
    )


def with_robust_errors(record: Record) -> Record:
    """Robust errors were asked for, so any warning about them is due when the fit is made."""
    by_row = not record.n_clusters and record.options.cov != "DK"
    lone_row = by_row and record.lone_rows is not None
    if record.robust_cov is None or (record.stderr is not None and not lone_row):
        return record
    stats = Inference(record)
    unknown = np.isnan(stats.stderr).all(axis=0) & stats.identified
    if lone_row and unknown.any():
        terms = ("intercept",) * record.options.intercept + record.schema.labels()
        warn(
            f"The {record.options.cov} standard errors of "
            f"{list_names([terms[j] for j in np.flatnonzero(unknown)])} are NaN. They rest on a "
            "row of leverage 1, such as the only row of a category, which leaves no residual to "
            "judge its noise by. Remove such rows, or merge rare categories.",
            RankWarning,
        )
    return replace(record, stderr=stats.stderr)


def total_squares(record: Record) -> Floats:
    """NaN for a target that leaves nothing to explain."""
    return np.where(record.total > 0, record.total, np.nan)


def unexplained(record: Record) -> Floats:
    """1 - R-squared. Absorbed effects count among what explains."""
    total = record.absorbed.total if record.absorbed else total_squares(record)
    return record.solution.rss / np.where(total > 0, total, np.nan)


def params_of(record: Record) -> Floats:
    line = record.solution.line
    if not record.options.intercept:
        return line.coef
    return np.concatenate([line.intercept[:, None], line.coef], axis=1)


def sigma_mle(record: Record) -> Floats:
    if record.options.alpha or record.options.lasso:
        raise ValueError(f"This statistic is not available: {why_no_inference(record)}")
    return np.asarray(np.sqrt(record.solution.rss / record.sample_size))


def loglik(record: Record) -> Floats:
    if record.instrumented:
        raise ValueError("This statistic is not available: two stages maximise no likelihood.")
    with np.errstate(divide="ignore"):
        value = -record.sample_size * (np.log(sigma_mle(record)) + math.log(2 * math.pi) / 2 + 0.5)
    if record.options.weight_kind == "precision":
        value += record.log_weight / 2
    return np.where((record.df_resid > 0) & (total_squares(record) > 0), value, np.nan)


def _check(error: float, subject: str) -> None:
    if error > PROMISE:
        warn_of_error(error, _WHY_INEXACT, subject)


class Inference:
    """What needs the rank of X. Raises if the fit has no such statistics."""

    def __init__(self, record: Record) -> None:
        if reason := why_no_inference(record):
            raise ValueError(f"This statistic is not available: {reason}")
        self.record, self.rank, self.df_resid = record, record.solution.rank or 0, record.df_resid
        self._covariance, self.sigma = covariance_of(record.options), record.sigma
        self._params = params_of(record)

    @cached_property
    def basis(self) -> Basis | None:
        return self.record.basis()

    @property
    def df_test(self) -> float:
        return self._covariance.test_df(self.record) if self.df_resid > 0 else math.nan

    def r2_adjusted(self) -> Floats:
        record = self.record
        df = self.df_resid if self.df_resid > 0 else math.nan
        return 1 - unexplained(record) * (record.sample_size - record.centred) / df

    def _criterion(self, price: float) -> Floats:
        return price * self.record.n_parameters - 2 * loglik(self.record)

    def aic(self) -> Floats:
        return self._criterion(2)

    def bic(self) -> Floats:
        return self._criterion(math.log(self.record.sample_size))

    # Covariance

    @cached_property
    def identified(self) -> Flags:
        if self.basis is None:
            return np.zeros(self._params.shape[1], dtype=np.bool_)
        return self.basis.identified()

    @cached_property
    def _terms(self) -> tuple[Floats, Floats]:
        rows = self.basis.of_terms() if self.basis else np.empty((len(self.identified), 0))
        return directions(rows)

    @cached_property
    def stderr(self) -> Floats:
        if self.record.stderr is not None:
            return self.record.stderr
        if (terms := self.record.solution.terms) is not None:
            return self.sigma[:, None] * row_norms(terms)
        rows, lengths = self._terms
        deviations, errors = self._covariance.deviations(self.record, rows)
        if self.basis is None or self.rank < self.record.schema.n_features:
            lengths, errors = np.where(self.identified, lengths, np.nan), errors * self.identified
        _check(errors.max(initial=0), "the standard errors")
        return deviations * lengths

    @cached_property
    def cov(self) -> Floats:
        k, count = self._params.shape
        check_memory(count, "Use stderr, which needs no such matrix.", matrices=k + 2)
        rows, size = self._terms
        cov = self._covariance.between(self.record, rows)
        with np.errstate(over="ignore"):
            for each, scale in zip(cov, np.where(np.isnan(self.stderr), np.nan, size), strict=True):
                half = each / 2 * scale * scale[:, None]
                each[:] = half + half.T
        return cov

    # Tests

    @cached_property
    def tvalues(self) -> Floats:
        with np.errstate(all="ignore"):
            t = self._params / self.stderr
        # In an exact fit, a coefficient that is zero but for rounding gives 0 / 0.
        totals = self.record.squares[self.record.schema.n_features :].tolist()
        for i, (rss, total) in enumerate(
            zip(self.record.solution.rss.tolist(), totals, strict=True)
        ):
            rounding = EPS * math.sqrt(total) if total > 0 else math.nan
            if not math.sqrt(rss) > rounding:
                t[i, ~(np.abs(self._params[i]) > rounding * self._terms[1])] = np.nan
        return t

    @cached_property
    def pvalues(self) -> Floats:
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.df_test, -np.abs(self.tvalues)))

    @cached_property
    def f_statistic(self) -> Floats:
        wald = self._covariance.wald(self.record)
        count = self.record.n_slopes or math.nan
        return np.where(self.record.total > 0, wald / count, np.nan)

    def f_pvalue(self) -> Floats:
        from scipy.special import fdtrc

        return np.asarray(fdtrc(self.record.n_slopes, self.df_test, self.f_statistic))

    # Intervals

    def _quantile(self, level: float) -> float:
        from scipy.special import stdtrit

        if not (level := check_number("level", level, positive=True)) < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
        return -float(stdtrit(self.df_test, (1 - level) / 2))

    def conf_int(self, level: float) -> Floats:
        half = self._quantile(level) * self.stderr
        return np.stack([self._params - half, self._params + half], axis=-1)

    def _noise(self, kind: str, weights: DataLike, n_rows: int) -> Floats:
        """The standard deviation that an interval of this kind adds for each new row."""
        precision = self.record.options.weight_kind == "precision"
        if weights is not None and not (precision and kind == "observation"):
            raise InputError(
                'weights give the precision of a new observation. Leave them out with kind="mean", '
                "and for a fit whose weights are frequencies."
            )
        if kind == "mean":
            return np.zeros(1)
        if weights is None and precision and self.record.weighted:
            raise InputError(
                "This fit has precision weights, so the noise in a new observation depends on its "
                'weight. Pass weights=, a number or one for each row, or kind="mean".'
            )
        weights = check_finite("weights", 1.0 if weights is None else weights)
        if weights.shape not in ((), (n_rows,)) or (weights <= 0).any():
            raise InputError(
                f"weights must be a positive number, or one for each of {n_rows} rows."
            )
        return np.asarray(self.sigma[:, None] / np.sqrt(weights))

    def predict_interval(
        self, X: DataLike, advice: str | None, level: float, kind: str, weights: DataLike
    ) -> tuple[Floats, Floats]:
        """Shaped as the predictions are."""
        check_choice("kind", kind, ("observation", "mean"))
        quantile, schema = self._quantile(level), self.record.schema
        centre = predict(self.record.solution.line, schema, X, advice)
        half, error = np.full((schema.n_targets, len(centre)), np.nan), 0.0
        if self.basis is not None:
            reader = open_features(X, schema)
            for block in block_spans([reader]):
                table = reader.read(block)
                for part in spans(block.stop - block.start, _ROW_NUMBERS // (reader.n_cols or 1)):
                    x = dense(table, part)
                    spanned = self.basis.spans(x)
                    rows, lengths = directions(self.basis.of_rows(x))
                    deviations, errors = self._covariance.deviations(self.record, rows)
                    half[:, block][:, part] = np.where(spanned, deviations * lengths, np.nan)
                    error = (errors * spanned).max(initial=error)
        _check(error, "the widths of the intervals")
        np.hypot(half, self._noise(kind, weights, len(centre)), out=half)
        half *= quantile
        half = half[0] if schema.single_target else half.T
        return centre - half, centre + half

"""The statistics of a FitResults. In every array here, the first axis is the target.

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
from gramfit.inference.fit_results import FitResults
from gramfit.inference.predict import predict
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


def why_no_inference(results: FitResults) -> str | None:
    return results.options.why_no_inference(results.solution.solver)


def check_frequencies(results: FitResults) -> None:
    """Frequencies that leave no degrees of freedom are nearly always relative weights."""
    if why_no_inference(results) or results.df_resid > _COUNT_SLACK * results.weight:
        return
    fitted = results.n_parameters
    raise InputError(
        f"The frequency weights sum to {results.weight:g}, which leaves no degrees of freedom "
        f"after {fitted} fitted term(s). They must count rows; for relative weights, use ",
        advice("{weight_kind}.", "precision"),
    )


def with_robust_errors(results: FitResults) -> FitResults:
    """Robust errors were asked for, so any warning about them is due when the fit is made."""
    by_row = not results.n_clusters and results.options.cov != "DK"
    lone_row = by_row and results.lone_rows is not None
    if results.robust_cov is None or (results.stderr is not None and not lone_row):
        return results
    stats = Inference(results)
    unknown = np.isnan(stats.stderr).all(axis=0) & stats.identified
    if lone_row and unknown.any():
        names = list_names([results.terms[j] for j in np.flatnonzero(unknown)])
        warn(
            f"The {results.options.cov} standard errors of {names} are NaN. They rest on a "
            "row of leverage 1, such as the only row of a category, which leaves no residual to "
            "judge its noise by. Remove such rows, or merge rare categories.",
            RankWarning,
        )
    return replace(results, stderr=stats.stderr)


def total_squares(results: FitResults) -> Floats:
    """NaN for a target that leaves nothing to explain."""
    return np.where(results.total > 0, results.total, np.nan)


def unexplained(results: FitResults) -> Floats:
    """1 - R-squared. Absorbed effects count among what explains."""
    total = results.absorbed.total if results.absorbed else total_squares(results)
    return results.solution.rss / np.where(total > 0, total, np.nan)


def params_of(results: FitResults) -> Floats:
    predictor = results.solution.predictor
    if not results.options.intercept:
        return predictor.coef
    return np.concatenate([predictor.intercept[:, None], predictor.coef], axis=1)


def shown_params(results: FitResults) -> Floats:
    """NaN for a term that rests on a level which the fitted group lacks."""
    params = params_of(results)
    return params if results.hidden is None else np.where(results.hidden, np.nan, params)


def sigma_mle(results: FitResults) -> Floats:
    if results.options.alpha or results.options.lasso:
        raise ValueError(f"This statistic is not available: {why_no_inference(results)}")
    return np.asarray(np.sqrt(results.solution.rss / results.sample_size))


def loglik(results: FitResults) -> Floats:
    if results.instrumented:
        raise ValueError("This statistic is not available: two stages maximise no likelihood.")
    with np.errstate(divide="ignore"):
        value = -results.sample_size * (
            np.log(sigma_mle(results)) + math.log(2 * math.pi) / 2 + 0.5
        )
    if results.options.weight_kind == "precision":
        value += results.log_weight / 2
    return np.where((results.df_resid > 0) & (total_squares(results) > 0), value, np.nan)


def _check(error: float, subject: str) -> None:
    if error > PROMISE:
        warn_of_error(error, _WHY_INEXACT, subject)


class Inference:
    """The statistics that need the rank of X. Raises if the fit has no such statistics."""

    def __init__(self, results: FitResults) -> None:
        if reason := why_no_inference(results):
            raise ValueError(f"This statistic is not available: {reason}")
        self.results, self.df_resid = results, results.df_resid
        self.rank = results.solution.rank or 0
        self._covariance, self.sigma = covariance_of(results.options), results.sigma
        self._params = params_of(results)

    @cached_property
    def basis(self) -> Basis | None:
        return self.results.basis()

    @property
    def df_test(self) -> float:
        return self._covariance.test_df(self.results) if self.df_resid > 0 else math.nan

    def r2_adjusted(self) -> Floats:
        results = self.results
        df = self.df_resid if self.df_resid > 0 else math.nan
        return 1 - unexplained(results) * (results.sample_size - results.centred) / df

    def _criterion(self, price: float) -> Floats:
        return price * self.results.n_parameters - 2 * loglik(self.results)

    def aic(self) -> Floats:
        return self._criterion(2)

    def bic(self) -> Floats:
        return self._criterion(math.log(self.results.sample_size))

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
        if self.results.stderr is not None:
            return self.results.stderr
        if (terms := self.results.solution.terms) is not None:
            return self.sigma[:, None] * row_norms(terms)
        rows, lengths = self._terms
        deviations, errors = self._covariance.deviations(self.results, rows)
        if self.basis is None or self.rank < self.results.schema.n_features:
            lengths, errors = np.where(self.identified, lengths, np.nan), errors * self.identified
        _check(errors.max(initial=0), "the standard errors")
        return deviations * lengths

    @cached_property
    def cov(self) -> Floats:
        k, count = self._params.shape
        check_memory(count, "Use stderr, which needs no such matrix.", matrices=k + 2)
        rows, size = self._terms
        cov = self._covariance.between(self.results, rows)
        with np.errstate(over="ignore"):
            for matrix, stderr in zip(cov, self.stderr, strict=True):
                scale = np.where(np.isnan(stderr), np.nan, size)
                half = matrix / 2 * scale * scale[:, None]
                matrix[:] = half + half.T
        return cov

    # Tests

    @cached_property
    def tvalues(self) -> Floats:
        with np.errstate(all="ignore"):
            t = self._params / self.stderr
        # In an exact fit, a coefficient that is zero but for rounding gives 0 / 0.
        totals = self.results.squares[self.results.schema.n_features :].tolist()
        for i, total in enumerate(totals):
            rounding = EPS * math.sqrt(total) if total > 0 else math.nan
            if not math.sqrt(self.results.solution.rss[i]) > rounding:
                t[i, ~(np.abs(self._params[i]) > rounding * self._terms[1])] = np.nan
        return t

    @cached_property
    def pvalues(self) -> Floats:
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.df_test, -np.abs(self.tvalues)))

    @cached_property
    def f_statistic(self) -> Floats:
        wald = self._covariance.wald(self.results)
        count = self.results.n_slopes or math.nan
        return np.where(self.results.total > 0, wald / count, np.nan)

    def f_pvalue(self) -> Floats:
        from scipy.special import fdtrc

        return np.asarray(fdtrc(self.results.n_slopes, self.df_test, self.f_statistic))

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
        precision = self.results.options.weight_kind == "precision"
        if weights is not None and not (precision and kind == "observation"):
            raise InputError(
                'weights give the precision of a new observation. Leave them out with kind="mean", '
                "and for a fit whose weights are frequencies."
            )
        if kind == "mean":
            return np.zeros(1)
        if weights is None and precision and self.results.weighted:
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
        quantile, schema = self._quantile(level), self.results.schema
        centre = predict(self.results.solution.predictor, schema, X, advice)
        half, error = np.full((schema.n_targets, len(centre)), np.nan), 0.0
        if self.basis is not None:
            reader = open_features(X, schema)
            for block in block_spans([reader]):
                table = reader.read(block)
                for part in spans(block.stop - block.start, _ROW_NUMBERS // (reader.n_cols or 1)):
                    x = dense(table, part)
                    spanned = self.basis.spans(x)
                    rows, lengths = directions(self.basis.of_rows(x))
                    deviations, errors = self._covariance.deviations(self.results, rows)
                    half[:, block][:, part] = np.where(spanned, deviations * lengths, np.nan)
                    error = (errors * spanned).max(initial=error)
        _check(error, "the widths of the intervals")
        np.hypot(half, self._noise(kind, weights, len(centre)), out=half)
        half *= quantile
        half = half[0] if schema.single_target else half.T
        return centre - half, centre + half

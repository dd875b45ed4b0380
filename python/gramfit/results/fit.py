"""The result of an exact fit."""

import math
import numbers
import os
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from gramfit._cached import cached_property
from gramfit._checks import check_choice, check_flag
from gramfit._errors import InputError
from gramfit._types import Array, DataLike, Floats
from gramfit.columns.column import open_frame
from gramfit.design.applying import predict_lazily, rows_to_check
from gramfit.design.categories import design_for
from gramfit.design.plain import PLAIN
from gramfit.design.protocol import Design
from gramfit.design.rows import as_rows
from gramfit.inference import effects, predict, statistics
from gramfit.inference.fit_results import FitResults
from gramfit.inference.restrictions import restrictions
from gramfit.inference.wald import wald_test
from gramfit.many.predict import lacking_rows, refusing_lacked
from gramfit.results import saving
from gramfit.results.etable import ETableModel
from gramfit.results.instruments import iv_tests, stage_sections
from gramfit.results.page import Summary
from gramfit.results.residuals import residuals
from gramfit.results.summary import summarise, target_labels, term_columns
from gramfit.results.wald import WaldTest
from gramfit.solve.factor.rank import factor_of_gram
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import digits_of
from gramfit.sources.memory import check_indexes
from gramfit.sources.opening import is_lazy
from gramfit.sources.source import Source

Method = TypeVar("Method", bound=Callable[..., Any])


def per_target(values: Floats, single_target: bool) -> Any:
    """Show values whose first axis is the target as users see them: read-only, that axis last."""
    if single_target and values.ndim == 1:
        return float(values[0])
    shown = values[0] if single_target else np.moveaxis(values, 0, -1)
    shown.flags.writeable = False
    return shown


def _low_level_by_keyword(method: Method) -> Method:
    """statsmodels takes 0.05 in the place of `level` for a 95% interval."""
    place = method.__code__.co_varnames.index("level")

    @wraps(method)
    def checked(*args: Any, **options: Any) -> Any:
        level = args[place] if len(args) > place else None
        if isinstance(level, numbers.Real) and 0 < (low := float(level)) < 0.5:
            raise InputError(
                f"level is the coverage, not statsmodels' alpha. Pass level={1 - low:.15g} for a "
                f"{100 - 100 * low:g}% interval, or level={low:g} for a {100 * low:g}% one."
            )
        return method(*args, **options)

    return cast(Method, checked)


class Fit(ETableModel):
    """A fitted linear model. It is immutable and holds no rows.

    With a 2-D y, each per-target value has a last axis of length k. Statistics are computed on
    first use. One that does not exist for the data is NaN; one that does not apply to the fit
    (a penalty, bounds, solver "cg" or cov=None) raises ValueError.
    """

    _results: FitResults
    _design: Design = PLAIN
    _first_stage: "Fit | None" = None

    def __init__(
        self, results: FitResults, design: Design = PLAIN, first_stage: "Fit | None" = None
    ) -> None:
        design = design_for(results.schema, design)
        self.__dict__.update(_results=results, _design=design, _first_stage=first_stage)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name} cannot be set.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name} cannot be deleted.")

    def __repr__(self) -> str:
        schema = self._results.schema
        return (
            f"<gramfit.Fit: {self.n_rows} rows, {schema.n_features} features, "
            f"{schema.n_targets} target(s), solver {self.solver!r}>"
        )

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _show(self, values: Floats) -> Any:
        return per_target(values, self._results.schema.single_target)

    def _refuse_absorbed(self, subject: str) -> None:
        if self._results.absorbed:
            advice = "fit.residuals(X, y) gives each row's residual."
            raise ValueError(f"{subject} not available with absorbed effects. {advice}")

    def _source(
        self,
        X: DataLike,
        y: DataLike,
        weights: DataLike,
        *,
        drop: bool = False,
        progress: bool | None = False,
    ) -> Source:
        """Rows to check the model on. Those with a missing value drop if they did when fitting."""
        self._refuse_absorbed("Checks of a fit on rows are")
        drop, design = drop or self._results.options.drop, self._design
        if weights is None and design.state() is not None:
            weights = design.weight_column
        results = self._results
        rows = rows_to_check(design, results.schema, X, y, weights, drop=drop, progress=progress)
        return refusing_lacked(results.lacking, rows)

    def _regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        check_choice("missing", missing, ("raise", "nan"))
        check_choice("unseen", unseen, ("raise", "nan"))
        X, advice = self._design.regressors(X, missing, unseen)
        schema = self._results.schema
        return as_rows(X, schema.feature_names, schema.n_features), advice

    # The model

    @property
    def coef(self) -> Any:
        """(d,), or (d, k)."""
        first = int(self._results.options.intercept)
        return self._show(statistics.shown_params(self._results)[:, first:])

    @property
    def intercept(self) -> Any:
        """0.0 if none was fitted."""
        if self._results.options.intercept:
            return self._show(statistics.shown_params(self._results)[:, 0])
        return self._show(self._results.solution.predictor.intercept)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A frame's column names, or x0, x1, ... A category has a name for each of its terms."""
        return self._results.schema.labels()

    @property
    def effects(self) -> dict[str, tuple[Array, Floats]]:
        """Each absorbed set's levels, and their effects: (levels,), or (levels, k).

        The first set holds the constant. In each other set the effects have a weighted mean of
        zero, within each group of levels that rows connect. Slopes have names such as "firm[year]".
        """
        results = self._results
        if results.absorbed is None:
            return {}
        by_set = effects.effects_of(results.absorbed, results.schema, results.solution.predictor)
        return {name: (levels, self._show(values)) for name, (levels, values) in by_set.items()}

    def predict(
        self,
        X: DataLike,
        *,
        absorb: DataLike = None,
        missing: str = "raise",
        unseen: str = "raise",
        progress: bool | None = False,
    ) -> Any:
        """Predict each row of X. A table's columns are matched by name, and others ignored.

        The result is a NumPy array, or for a Dask collection a Dask array.

        One row may be a dict of scalars or a pandas Series. With "nan" in place of "raise", a row
        gets NaN if it has a `missing` value, or a category that is `unseen` by the fit.

        A fit with absorbed effects needs each row's labels: in `absorb`, or in columns of X with
        the names of the sets. A row whose prediction the data does not identify counts as unseen.
        """
        results = self._results
        if is_lazy(X):
            of_chunk = partial(self.predict, missing=missing, unseen=unseen)
            return predict_lazily(self._design, results.schema, of_chunk, X, absorb, progress)
        regressors = self._regressors(X, missing, unseen)
        if results.absorbed is not None:
            if absorb is not None and results.schema.set_names("slopes"):
                raise ValueError("This fit has slopes, so give the labels as columns of X too.")
            if (labels := absorb) is None:
                labels = effects.labels_in(self._design.labels(X), results.schema)
            predicted = effects.predict_absorbed(results, *regressors, labels, missing, unseen)
            if len(predicted) > 1:  # The index of a Series that is one row names its columns.
                check_indexes({"X": X, "absorb": absorb})
            return predicted
        if absorb is not None:
            raise ValueError("This fit absorbed no effects, so predict takes no absorb.")
        predicted = predict.predict(results.solution.predictor, results.schema, *regressors)
        if results.lacking is not None:
            predicted[lacking_rows(results.lacking, results.schema, regressors[0], unseen)] = np.nan
        return predicted

    def residuals(
        self, X: DataLike, y: DataLike = None, *, weights: DataLike = None, absorb: DataLike = None
    ) -> Any:
        """y less the prediction, for each row of X. y may be left out if it is in the table X.

        A row that the fit would leave out gets NaN: a singleton, or one with a missing value, a
        level that was not fitted or a weight of 0. Named `weights` are found in X again.
        With instruments these are the structural residuals. `absorb` is as in `predict`.
        """
        return residuals(self, X, y, weights, absorb)

    def score(self, X: DataLike, y: DataLike = None, *, progress: bool | None = False) -> Any:
        """R² on these rows, always about their mean. y may be left out if it is in the table X."""
        self._refuse_absorbed("score is")
        results = self._results
        rows = rows_to_check(
            self._design, results.schema, X, y, None, drop=False, progress=progress
        )
        rows = refusing_lacked(results.lacking, rows)
        return self._show(predict.score(results.solution.predictor, rows))

    # How it went

    @property
    def n_rows(self) -> int:
        """The rows used: those not dropped or singletons, and whose weight is not zero."""
        return self._results.n_rows

    @property
    def n_dropped(self) -> int:
        return self._results.n_dropped

    @property
    def n_singletons(self) -> int:
        """The rows removed for being alone in an absorbed level."""
        return self._results.absorbed.n_singletons if self._results.absorbed else 0

    @property
    def n_clusters(self) -> tuple[int, ...]:
        """How many clusters each set has. Empty if the covariance is not clustered."""
        results = self._results
        counts = tuple(results.two_way or [results.n_clusters])
        return counts if results.n_clusters and results.options.clustered else ()

    @property
    def solver(self) -> str:
        """What ran: "cholesky", "cholesky-qr", "pinv", "dual", "cg" or "active-set"."""
        return self._results.solution.solver

    @property
    def passes(self) -> int:
        """How many times the data was read. A robust covariance adds one, or more if it is hard."""
        return self._results.passes

    @property
    def digits(self) -> int | None:
        """How many digits of the scaled coefficients can be trusted. It errs low.

        None for a fit that was saved without that estimate.
        """
        error = self._results.solution.error
        return None if math.isnan(error) else digits_of(error)

    @cached_property
    def _factor(self) -> Factor | None:
        results = self._results
        if results.solution.gram is None:
            return results.solution.factor
        return factor_of_gram(
            results.solution.gram, results.squares, results.n_rows, results.centring()
        )

    @property
    def rank(self) -> int | None:
        """Of the features, the intercept not counted. None if the solver could not tell."""
        return self._factor.rank if self._factor else self._results.solution.rank

    @property
    def dependent(self) -> tuple[str, ...]:
        """The features that are constant, or that take part in a linear dependence."""
        flags = self._factor.dependent if self._factor else self._results.solution.dependent
        names = self.feature_names
        return () if flags is None else tuple(names[j] for j in np.flatnonzero(flags))

    @cached_property
    def condition(self) -> float:
        """Of centred, scaled X. Infinite if columns are dependent, and NaN if it is not known."""
        if self._factor and self.feature_names:
            return self._factor.condition()
        return math.inf if self.dependent else math.nan

    # Loss

    @property
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        return self._show(self._results.solution.rss)

    @property
    def mse(self) -> Any:
        """RSS over the total weight."""
        return self._show(self._results.solution.rss / self._results.weight)

    @property
    def loss(self) -> Any:
        """The quadratic loss, half of `mse`. Penalties are not counted."""
        return self._show(self._results.solution.rss / (2 * self._results.weight))

    @property
    def r2(self) -> Any:
        """About the mean of y; about zero if the terms span no constant. NaN if y is constant."""
        return self._show(1 - statistics.unexplained(self._results))

    @property
    def r2_within(self) -> Any:
        """The share that the features explain of what absorbed effects leave. Else it is `r2`."""
        return self._show(1 - self._results.solution.rss / statistics.total_squares(self._results))

    # Likelihood

    @cached_property
    def _stats(self) -> statistics.Inference:
        return statistics.Inference(self._results)

    @property
    def df_resid(self) -> float:
        """The rows, or the sum of frequency weights, less the rank and the intercept or effects."""
        return self._stats.df_resid

    @property
    def r2_adjusted(self) -> Any:
        return self._show(self._stats.r2_adjusted())

    @property
    def sigma(self) -> Any:
        """The noise in a row of weight 1: sqrt(rss / df_resid)."""
        return self._show(self._stats.sigma)

    @property
    def sigma_mle(self) -> Any:
        """The noise that maximises the likelihood: sqrt(rss / rows)."""
        return self._show(statistics.sigma_mle(self._results))

    @property
    def loglik(self) -> Any:
        """The Gaussian log-likelihood at its maximum."""
        return self._show(statistics.loglik(self._results))

    @property
    def aic(self) -> Any:
        """Counts the rank and the intercept as parameters, and not sigma."""
        return self._show(self._stats.aic())

    @property
    def bic(self) -> Any:
        return self._show(self._stats.bic())

    @property
    def f_statistic(self) -> Any:
        """Tests the fit against the baseline of `r2`. With a robust covariance, it is Wald's."""
        return self._show(self._stats.f_statistic)

    @property
    def f_pvalue(self) -> Any:
        return self._show(self._stats.f_pvalue())

    # Per term

    @property
    def terms(self) -> tuple[str, ...]:
        """The features' names, after "intercept" if one was fitted."""
        return self._results.terms

    @property
    def params(self) -> Any:
        """The coefficient of each term."""
        return self._show(statistics.shown_params(self._results))

    @property
    def cov(self) -> Any:
        """The covariance of `params`, of the kind that was asked for when fitting."""
        return self._show(self._stats.cov)

    @property
    def stderr(self) -> Any:
        """NaN for a term that is not identified."""
        return self._show(self._stats.stderr)

    @property
    def tvalues(self) -> Any:
        return self._show(self._stats.tvalues)

    @property
    def pvalues(self) -> Any:
        """Two-sided, from Student's t."""
        return self._show(self._stats.pvalues)

    @_low_level_by_keyword
    def conf_int(self, level: float = 0.95) -> Any:
        """Each term's bounds, with coverage `level`: (terms, 2), or (terms, 2, k)."""
        return self._show(self._stats.conf_int(level))

    def test(self, hypothesis: Any) -> WaldTest:
        """Wald's test of linear restrictions, with the fit's covariance.

        `hypothesis` is a list of terms or category columns that are all zero, a pair (R, q) for
        R @ params = q, or text such as "a = b, c = 0". The result has `statistic` (F), `df` and
        `pvalue`. Restrictions that follow from the others are not counted.
        """
        from scipy.special import fdtrc

        df, first = self._stats.df_test, int(self._results.options.intercept)
        groups = self._results.schema.term_map()
        groups = {name: [j + first for j in columns] for name, columns in groups.items()}
        statistic, count = wald_test(self._results, *restrictions(hypothesis, self.terms, groups))
        return WaldTest(self._show(statistic), (count, df), self._show(fdtrc(count, df, statistic)))

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each term, in a "pandas", "polars" or "pyarrow" frame.

        Its columns are term, estimate, stderr, t, p, and low and high for 95%, after target if y
        is 2-D. A fit that has no standard errors stops at estimate.
        """
        import narwhals.stable.v2 as nw  # slow to import

        results, terms = self._results, self.terms
        stats = None if statistics.why_no_inference(results) else self._stats
        targets, columns = target_labels(results.schema), dict[str, Any]()
        if not results.schema.single_target:
            columns["target"] = [target for target in targets for _ in terms]
        columns["term"] = list(terms) * len(targets)
        columns |= {name: values.flatten() for name, values in term_columns(results, stats).items()}
        return nw.from_dict(columns, backend=backend).to_native()

    # Instruments

    @property
    def first_stage(self) -> "Fit | None":
        """The fit of each endogenous term on the instruments and the other features, or None."""
        return self._first_stage

    @property
    def iv_tests(self) -> dict[str, WaldTest]:
        """Results like those of `test`. Empty for a fit with no instruments.

        "weak: price" tests the instruments in the first stage of price, with the fit's covariance.
        "wu_hausman" and, with surplus instruments, "sargan" (a chi-squared) are classical.
        """
        if self._first_stage is None:
            return {}
        return iv_tests(self._results, self._first_stage._results, self._show)

    # More

    @_low_level_by_keyword
    def predict_interval(
        self,
        X: DataLike,
        level: float = 0.95,
        kind: str = "observation",
        *,
        weights: DataLike = None,
        missing: str = "raise",
        unseen: str = "raise",
    ) -> tuple[Floats, Floats]:
        """The low and high bounds for a new "observation", or for the "mean" of y.

        After a fit with precision weights, an observation needs `weights`: a number, one for each
        row, or the name of a column of X. The bounds are NaN at a row that breaks a linear
        dependence of the fitted columns. X, `missing` and `unseen` are as in `predict`.
        """
        self._refuse_absorbed("predict_interval is")
        if is_lazy(X):
            raise InputError("predict_interval takes rows in memory. Read them into a frame first.")
        if isinstance(weights, str):
            if (frame := open_frame(X, "X")) is None or weights not in frame.columns:
                raise InputError(f"X has no column {weights!r} to take weights from.")
            weights = frame.columns[weights]
        elif np.ndim(weights):
            check_indexes({"X": X, "weights": weights})
        regressors = self._regressors(X, missing, unseen)
        if unseen == "raise" and (lacking := self._results.lacking) is not None:
            lacking_rows(lacking, self._results.schema, regressors[0], unseen)
        return self._stats.predict_interval(*regressors, level, kind, weights)

    def summary(self, *, full: bool = False) -> Summary:
        """A table of the fit. It is a str, and shows as HTML in a notebook.

        A long one leaves out later levels, middle terms and later targets, unless it is `full`.
        """
        stats = None if statistics.why_no_inference(self._results) else self._stats
        stage = self._first_stage
        more = stage_sections(self._results, stage._results, self.iv_tests) if stage else []
        return summarise(self._results, self._design, stats, check_flag("full", full), more)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `gramfit.load` opens."""
        saving.save(self, path)

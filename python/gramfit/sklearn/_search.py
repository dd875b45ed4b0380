"""The estimator that chooses its own ridge penalty."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils import check_scalar

from gramfit._checks import check_choice, check_flag
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.ridge_path import check_alphas
from gramfit.sklearn._base import Data
from gramfit.sklearn._descent import ConvergenceWarning
from gramfit.sklearn._exact import Penalised, Ridge
from gramfit.sklearn._folds import Folds, Searching, folds_of
from gramfit.sklearn._scoring import FROM_MOMENTS, Scorer, scores_from_mse
from gramfit.solve.path.edges import warn_of_edges
from gramfit.solve.path.folds import Split, sample_of
from gramfit.solve.path.leave_one_out import leave_one_out
from gramfit.solve.path.ridge import RidgeProblem
from gramfit.solve.path.validation import check_split, held_out_mse
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource

if TYPE_CHECKING:
    from typing_extensions import Self

_DEFAULT_ALPHAS = (0.1, 1.0, 10.0)


@dataclass(eq=False, repr=False, kw_only=True)
class RidgeCV(Searching, Penalised):
    """Ridge regression whose penalty is chosen by cross-validation.

    Parameters
    ----------
    alphas : (m,)
        As in `gramfit.ridge_cv`, a best one at an edge warns, but not with the default grid.
    fit_intercept : bool
    scoring : str, callable or None
        None is R² for folds and the negative MSE for leave-one-out, as in scikit-learn. R², MSE and
        RMSE come from moments. Any other score needs predictions, and a copy of each fold. A fold
        of one row has no R², so then that is taken of all folds together.
    cv : None, int, splitter, or iterable of (train, test)
        None leaves one row out at a time, which takes a second pass over X. Contiguous folds take
        one pass in all. Other splits take two passes each.
    gcv_mode : None, "auto", "eigen" or "svd"
        Leave-one-out decomposes X'X, or on nearly dependent columns X itself, which takes one more
        pass and keeps twice the digits. "svd" always does that.
    store_cv_results : bool
        Needs leave-one-out.
    alpha_per_target : bool

    Attributes
    ----------
    alpha_, best_score_ : float, or (k,) with `alpha_per_target`
    cv_results_ : (n, m) or (n, k, m)
        If stored: each row's weighted squared error, or with a `scoring` its prediction.
    coef_, intercept_, result_, n_features_in_, feature_names_in_
        As for `Ridge`.
    """

    _pickles_gram = True  # there are no moments to get it back from

    alphas: DataLike = field(default=_DEFAULT_ALPHAS, kw_only=False)
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    def _check_options(self) -> None:
        check_flag("alpha_per_target", self.alpha_per_target)
        stored = check_flag("store_cv_results", self.store_cv_results)
        if stored and self.cv is not None:
            raise ValueError(
                "store_cv_results=True keeps the errors of leave-one-out, so it needs cv=None."
            )
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(f"scoring must be one name or function; got {self.scoring!r}.")
        if self.gcv_mode is not None:
            check_choice("gcv_mode", self.gcv_mode, ("auto", "eigen", "svd"))

    def _alphas(self) -> Floats:
        for i, alpha in enumerate(np.ravel(np.asarray(self.alphas, dtype=object))):
            check_scalar(alpha, f"alphas[{i}]", numbers.Real, min_val=0)
        return check_alphas(self.alphas)

    def _left_out_scores(
        self, problem: RidgeProblem, alphas: Floats, data: Data, scorer: Scorer
    ) -> Floats:
        moments, y, by_sums = problem.sample.moments, data.y, self.scoring in FROM_MOMENTS
        sse, values, _ = leave_one_out(problem, alphas, keep=self.store_cv_results or not by_sums)
        if values is not None:
            if self.scoring is None:
                weights = 1.0 if data.weights is None else data.weights.ravel()
                values = np.where(weights == 0, 0.0, weights * values**2)
            else:
                values += y.T
            if self.store_cv_results:
                self.cv_results_ = values.T.reshape(*y.shape, len(alphas))
            if not by_sums:
                rows = data.used()
                return scorer.of_predictions((each[:, rows] for each in values), rows)
        # Only its default score does scikit-learn divide by the rows, and not by the weight.
        if self.scoring is None:
            return -sse / len(y)
        return scores_from_mse(self.scoring, sse / moments.weight, moments)

    def _models(self, split: Split, alphas: Floats, options: Options) -> Iterator[Ridge]:
        problem = RidgeProblem(check_split(split).train, options)
        inputs = {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        for alpha, coef in zip(alphas, problem.coefs(alphas), strict=True):
            model = Ridge(alpha, fit_intercept=self.fit_intercept)
            model._adopt(problem.line(coef), split.train.source.schema)
            model.__dict__.update(inputs)
            yield model

    def _fold_scores(
        self, folds: Folds, alphas: Floats, options: Options, data: Data, scorer: Scorer
    ) -> Floats:
        pooled = self.scoring in (None, "r2") and folds.least_rows(data) == 1
        if self.scoring in FROM_MOMENTS and not pooled:
            errors = ((held_out_mse(each, alphas, options), each.test) for each in folds.splits)
            scores = [scores_from_mse(self.scoring, mse, test.moments) for mse, test in errors]
            return np.asarray(np.mean(scores, axis=0))
        tests = [data.used(rows) for rows in folds.tests]
        models = (self._models(split, alphas, options) for split in folds.splits)
        if not pooled:
            return np.asarray(np.mean(list(map(scorer.of_models, models, tests)), axis=0))
        parts = [list(each) for each in map(scorer.predictions, models, tests)]
        return scorer.of_predictions(np.concatenate(parts, axis=2), np.concatenate(tests))

    def _choose(self, alphas: Floats, scores: Floats, *, by_r2: bool) -> None:
        if not (self.alpha_per_target and scores.shape[1] > 1):
            scores = scores.mean(axis=1)
        if np.isnan(scores).all(axis=0).any():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every alpha.")
        self.alpha_ = alphas[np.nanargmax(scores, axis=0)]
        self.best_score_ = np.nanmax(scores, axis=0)
        # Most fits end at an edge of the default grid, and scikit-learn is silent.
        if tuple(alphas) != _DEFAULT_ALPHAS:
            warn_of_edges(alphas, by_r2 - scores, ConvergenceWarning)

    def fit(
        self, X: DataLike, y: DataLike, sample_weight: DataLike = None, **params: Any
    ) -> "Self":
        """Score each alpha, then fit all rows at the best. X is never written to."""
        with self._all_or_nothing() as options:
            self._check_options()
            metadata = self._for_splitter(params)
            self.__dict__.pop("cv_results_", None)
            alphas, data = self._alphas(), self._data(X, y, sample_weight)
            scorer = Scorer(self.scoring, data, per_target=self.alpha_per_target)
            if one_out := self.cv is None:
                sample = sample_of(MemorySource(*data), FILL_ADVICE)
                problem = RidgeProblem(sample, options, svd=self.gcv_mode == "svd")
                scores = self._left_out_scores(problem, alphas, data, scorer)
            else:
                folds = folds_of(self.cv, data, metadata)
                problem = RidgeProblem(folds.whole, options)
                scores = self._fold_scores(folds, alphas, options, data, scorer)
            by_r2 = self.scoring == "r2" or (self.scoring is None and not one_out)
            self._choose(alphas, scores, by_r2=by_r2)
            self._solve(problem, np.atleast_1d(self.alpha_))
        return self

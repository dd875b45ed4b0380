"""The estimators with an l1 penalty."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from gramfit._checks import check_choice, check_number
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.ridge_path import check_alphas, fit_sample
from gramfit.sklearn._descent import ConvergenceWarning
from gramfit.sklearn._enet import (
    alpha_grids,
    check_ratio,
    dual_gaps,
    enet_path,
    given_alphas,
    path_penalties,
    penalised,
)
from gramfit.sklearn._exact import Penalised
from gramfit.sklearn._folds import Searching, folds_of
from gramfit.solve.lasso import search
from gramfit.solve.path.edges import warn_of_edges
from gramfit.solve.path.folds import Sample, Split, sample_of
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource

if TYPE_CHECKING:
    from typing_extensions import Self

_SELECTIONS = ("cyclic", "random")


@dataclass(eq=False, repr=False, kw_only=True)
class _Sparse(Penalised):
    path = staticmethod(enet_path)  # as in scikit-learn, even Lasso's defaults to l1_ratio=0.5

    fit_intercept: bool = True
    precompute: Any = False
    copy_X: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    def _fit_at(self, sample: Sample, options: Options, alpha: float, ratio: float) -> None:
        options = penalised(options, alpha, ratio, sample.moments.weight)
        problem = search.problem_of(sample, options)
        self._keep(fit := fit_sample(sample, options, problem.solve() if options.lasso else None))
        solution = fit._results.solution
        gaps = dual_gaps(problem, options, solution.predictor.coef, solution.rss)
        steps = np.maximum(np.ones(len(gaps), int), 1 if solution.steps is None else solution.steps)
        self.n_iter_, self.dual_gap_ = steps.tolist(), gaps
        if len(gaps) == 1:
            self.n_iter_, self.dual_gap_ = self.n_iter_[0], gaps[0]

    @property
    def sparse_coef_(self) -> Any:
        return scipy.sparse.csr_matrix(np.atleast_2d(self.coef_))


@dataclass(eq=False, repr=False, kw_only=True)
class Lasso(_Sparse):
    """Minimises mean(residuals**2) / 2 + alpha * sum(abs(coef)) exactly, by `gramfit.fit`.

    Parameters
    ----------
    alpha : float
    fit_intercept, positive : bool
    precompute, copy_X, max_iter, tol, warm_start, random_state, selection
        Accepted, and without effect: the result is the minimiser that they all aim for.

    Attributes
    ----------
    coef_, sparse_coef_ : (d,) or (k, d)
    intercept_ : float or (k,)
    n_iter_, dual_gap_
        The steps of the active-set method, and the duality gap that it left, for each target.
    result_ : gramfit.Fit
    n_features_in_, feature_names_in_
    """

    alpha: float = field(default=1.0, kw_only=False)
    warm_start: bool = False
    l1_ratio = 1.0

    def fit(
        self, X: DataLike, y: DataLike, sample_weight: DataLike = None, check_input: bool = True
    ) -> "Self":
        """X is neither copied nor written to. It is checked whatever `check_input` says."""
        with self._all_or_nothing() as options:
            check_choice("selection", self.selection, _SELECTIONS)
            alpha, ratio = check_number("alpha", self.alpha), check_ratio(self.l1_ratio)
            source = MemorySource(*self._data(X, y, sample_weight))
            self._fit_at(sample_of(source, FILL_ADVICE), options, alpha, ratio)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNet(Lasso):
    """As `Lasso`, with the penalty alpha * (l1_ratio * |coef|₁ + (1 - l1_ratio) * |coef|² / 2)."""

    l1_ratio: float = 0.5


def _held_out(split: Split, options: Options, alphas: Floats, ratio: float) -> Floats:
    l1s, ridges = path_penalties(alphas, ratio)
    return search.held_out_mse([split], l1s, options, alphas=ridges, per_weight=True).ravel()


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(Searching, _Sparse):
    """`Lasso`, whose penalty is chosen by the mean squared error on folds. It has one target.

    Parameters
    ----------
    alphas : int or (m,)
        The penalties, or how many to spread geometrically from the least that zeroes every
        coefficient down to `eps` of it. The best of a list warns if it is at an edge.
    eps : float
    fit_intercept, positive : bool
    cv : int, splitter, iterable of (train, test), or None for 5
        Contiguous folds take one pass over X in all. Other splits take two passes each.
    precompute, max_iter, tol, copy_X, verbose, n_jobs, random_state, selection
        Accepted, and without effect.

    Attributes
    ----------
    alpha_ : float
    alphas_ : (m,)
        Falling.
    mse_path_ : (m, folds)
    coef_, intercept_, n_iter_, dual_gap_, result_, n_features_in_, feature_names_in_
        As for `Lasso`.
    """

    path = staticmethod(functools.partial(enet_path, l1_ratio=1.0))

    eps: float = 1e-3
    alphas: DataLike = 100
    precompute: Any = "auto"
    cv: Any = None
    verbose: int = 0
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags

    def _ratios(self) -> Floats:
        return np.ones(1)

    def _choose(self, alpha: float, ratio: float) -> None:
        self.alpha_ = alpha

    def fit(
        self, X: DataLike, y: DataLike, sample_weight: DataLike = None, **params: Any
    ) -> "Self":
        """Score each alpha, then fit all rows at the best. X is neither copied nor written to."""
        with self._all_or_nothing() as options:
            check_choice("selection", self.selection, _SELECTIONS)
            given = given_alphas(self.alphas, self.eps, ratios := self._ratios())
            data = self._data(X, y, sample_weight)
            data = data._replace(y=column_or_1d(data.y, warn=True))
            cv = 5 if self.cv is None else self.cv
            whole, splits, _ = folds_of(cv, data, self._for_splitter(params))
            grids: Any = [given] * len(ratios)
            if given is None:
                problem = search.problem_of(whole, options)
                grids = alpha_grids(problem, self.alphas, self.eps, ratios)
            paths = list(zip(grids, ratios, strict=True))
            errors = np.array([[_held_out(each, options, *p) for p in paths] for each in splits])
            mse = errors.mean(axis=0)
            row, column = divmod(int(mse.argmin()), mse.shape[1])
            self.mse_path_ = np.moveaxis(errors, 0, -1).squeeze()
            self.alphas_ = grids if given is None and len(grids) > 1 else grids[0]
            self._choose(*(best := (grids[row][column], ratios[row])))
            self._fit_at(whole, options, *best)
            # A fit of all zeros is the end of the path.
            if given is not None and self.coef_.any():
                warn_of_edges(given, mse[row], ConvergenceWarning)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNetCV(LassoCV):
    """As `LassoCV`, for `ElasticNet`. `l1_ratio` may be a list, of which `l1_ratio_` is the best.

    With a list, `mse_path_` has a first axis for it, and so has `alphas_` unless they were given.
    """

    path = staticmethod(enet_path)

    l1_ratio: DataLike = 0.5

    def _ratios(self) -> Floats:
        return np.array([check_ratio(each) for each in check_alphas(self.l1_ratio, "l1_ratio")])

    def _choose(self, alpha: float, ratio: float) -> None:
        self.alpha_, self.l1_ratio_ = alpha, ratio

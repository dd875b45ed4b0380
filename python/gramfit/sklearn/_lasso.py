"""The estimators with an l1 penalty.

scikit-learn divides the squares by twice the total weight W. So its alpha and l1_ratio are
`gramfit.fit`'s l1 = 2 W alpha l1_ratio and alpha = W alpha (1 - l1_ratio).
"""

import functools
import numbers
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from sklearn.utils import Tags
from sklearn.utils.validation import column_or_1d

from gramfit._bounds import Bounds
from gramfit._checks import check_choice, check_count, check_flag, check_number
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.ridge_path import check_alphas, fit_sample
from gramfit.moments.equations import Centring, Equations
from gramfit.sklearn._descent import ConvergenceWarning
from gramfit.sklearn._exact import Penalised
from gramfit.sklearn._folds import Searching, folds_of
from gramfit.solve.lasso import search
from gramfit.solve.lasso.problem import LassoProblem
from gramfit.solve.lasso.working_set import descents
from gramfit.solve.path.dual import times
from gramfit.solve.path.edges import warn_of_edges
from gramfit.solve.path.folds import Sample, Split, sample_of
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource

if TYPE_CHECKING:
    from typing_extensions import Self

_SELECTIONS = ("cyclic", "random")
_TUNING = {"precompute", "Xy", "copy_X", "coef_init", "verbose", "check_input"}
_TUNING |= {"tol", "max_iter", "random_state", "selection"}


def _check_ratio(value: object) -> float:
    if (ratio := check_number("l1_ratio", value)) > 1:
        raise ValueError(f"l1_ratio must be from 0 to 1; got {value!r}.")
    return ratio


def _penalised(options: Options, alpha: float, ratio: float, weight: float) -> Options:
    return replace(options, l1=2 * weight * alpha * ratio, alpha=weight * alpha * (1 - ratio))


def _penalties(alphas: Floats, ratio: float) -> tuple[Floats, Floats | None]:
    """The same along a path, for a total weight of 1: each l1, and each ridge penalty if any."""
    return 2 * ratio * alphas, None if ratio == 1 else (1 - ratio) * alphas


def _given_alphas(alphas: DataLike, eps: float, ratios: Floats) -> Floats | None:
    """Falling. None if `alphas` says only how many."""
    check_number("eps", eps, positive=True)
    if not isinstance(alphas, numbers.Real):
        return np.sort(check_alphas(alphas))[::-1]
    check_count("alphas, unless it is a list of penalties,", alphas)
    if not ratios.all():
        raise ValueError("With l1_ratio=0 no alpha zeroes the fit. Pass a list of alphas.")
    return None


def _grids(problem: LassoProblem, count: int, eps: float, ratios: Floats) -> Floats:
    if not problem.top():  # every penalty gives one fit
        return np.full((len(ratios), count), np.finfo(np.float64).resolution)
    l1s = np.sort(search.grid(problem, count, eps))[::-1]
    return np.outer(1 / (2 * problem.centring.weight * ratios), l1s)


def _dual_gaps(sample: Sample, options: Options, coef: Floats, rss: Floats) -> Floats:
    """For each target, how far the objective can be above its least value, by Fenchel duality."""
    moments, l1, ridge = sample.moments, options.l1 / 2, options.alpha
    if sample.has_gram:
        sums = Equations.of(moments, intercept=options.intercept, alpha=0.0)
        descent = sums.rhs - times(coef, sums.gram)
    else:
        centring = Centring.of(moments, coef.shape[1], intercept=options.intercept, alpha=0.0)
        descent = descents(sample.source, centring, coef, np.arange(len(coef)))
    slope = descent if options.bounds else np.abs(descent)
    if ridge:
        share, rest = 1.0, (ridge * coef**2 + np.maximum(slope - l1, 0) ** 2 / ridge).sum(axis=1)
    else:
        # The residual is dual feasible once it is shrunk until no column's slope is above l1.
        share = l1 / np.maximum(slope.max(axis=1), l1) if l1 else 1.0
        rest = (1 - share) ** 2 * rss
    gaps = rest / 2 + l1 * np.abs(coef).sum(axis=1) - share * (coef * descent).sum(axis=1)
    return np.asarray(np.maximum(gaps, 0) / moments.weight)


def _path(
    X: DataLike,
    y: DataLike,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: DataLike = None,
    n_alphas: int = 100,
    positive: bool = False,
    return_n_iter: bool = False,
    **tuning: Any,
) -> tuple[Any, ...]:
    """The falling alphas, the (d, m) coefficients with no intercept, and the duality gaps.

    As scikit-learn's `enet_path`, for one target. What tunes its solver is without effect.
    """
    if unknown := set(tuning).difference(_TUNING):
        raise TypeError(f"path got unexpected arguments: {', '.join(sorted(unknown))}.")
    ratio, y = _check_ratio(l1_ratio), column_or_1d(y, warn=True)
    alphas = n_alphas if alphas is None else alphas
    grid = _given_alphas(alphas, eps, ratios := np.array([ratio]))
    bounds = Bounds(0.0, np.inf) if check_flag("positive", positive) else None
    options = Options(intercept=False, bounds=bounds)
    problem = search.problem_of(sample := sample_of(MemorySource(X, y), FILL_ADVICE), options)
    if grid is None:
        grid = _grids(problem, alphas, eps, ratios)[0]
    l1s, ridges = _penalties(len(y) * grid, ratio)
    points = problem.path(l1s, alphas=ridges)
    gaps = [
        _dual_gaps(sample, _penalised(options, alpha, ratio, len(y)), coef[None], rss)[0]
        for alpha, coef, rss in zip(grid, points.coef, points.rss, strict=True)
    ]
    path = grid, points.coef.T, np.array(gaps)
    return (*path, points.steps.tolist()) if return_n_iter else path


@dataclass(eq=False, repr=False, kw_only=True)
class _Sparse(Penalised):
    path = staticmethod(_path)  # as in scikit-learn, even Lasso's defaults to l1_ratio=0.5

    fit_intercept: bool = True
    precompute: Any = False
    copy_X: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    def _fit_at(self, sample: Sample, options: Options, alpha: float, ratio: float) -> None:
        options = _penalised(options, alpha, ratio, sample.moments.weight)
        self._keep(fit := fit_sample(sample, options))
        solution = fit._results.solution
        gaps = _dual_gaps(sample, options, solution.predictor.coef, solution.rss)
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
            alpha, ratio = check_number("alpha", self.alpha), _check_ratio(self.l1_ratio)
            source = MemorySource(*self._data(X, y, sample_weight))
            self._fit_at(sample_of(source, FILL_ADVICE), options, alpha, ratio)
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class ElasticNet(Lasso):
    """As `Lasso`, with the penalty alpha * (l1_ratio * |coef|₁ + (1 - l1_ratio) * |coef|² / 2)."""

    l1_ratio: float = 0.5


def _held_out(split: Split, options: Options, alphas: Floats, ratio: float) -> Floats:
    l1s, ridges = _penalties(alphas, ratio)
    return search.held_out_mse([split], l1s, options, alphas=ridges, per_weight=True).ravel()


@dataclass(eq=False, repr=False, kw_only=True)
class LassoCV(Searching, _Sparse):
    """`Lasso`, whose penalty is chosen by the mean squared error on folds. It has one target.

    Parameters
    ----------
    alphas : int or (m,)
        The penalties, or how many to spread geometrically from the least that zeroes every
        coefficient down to `eps` of it. The best of your own warns if it is at an edge.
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

    path = staticmethod(functools.partial(_path, l1_ratio=1.0))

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
            given = _given_alphas(self.alphas, self.eps, ratios := self._ratios())
            data = self._data(X, y, sample_weight)
            data = data._replace(y=column_or_1d(data.y, warn=True))
            cv = 5 if self.cv is None else self.cv
            whole, splits, _ = folds_of(cv, data, self._for_splitter(params))
            grids: Any = [given] * len(ratios)
            if given is None:
                grids = _grids(search.problem_of(whole, options), self.alphas, self.eps, ratios)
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

    path = staticmethod(_path)

    l1_ratio: DataLike = 0.5

    def _ratios(self) -> Floats:
        return np.array([_check_ratio(each) for each in check_alphas(self.l1_ratio, "l1_ratio")])

    def _choose(self, alpha: float, ratio: float) -> None:
        self.alpha_, self.l1_ratio_ = alpha, ratio

"""The elastic net in scikit-learn's units: its penalties, grids, duality gaps and path.

scikit-learn divides the squares by twice the total weight W. So its alpha and l1_ratio are
`gramfit.fit`'s l1 = 2 W alpha l1_ratio and alpha = W alpha (1 - l1_ratio).
"""

import numbers
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from gramfit._bounds import Bounds
from gramfit._checks import check_count, check_flag, check_number
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.api.ridge_path import check_alphas
from gramfit.solve.lasso import search
from gramfit.solve.lasso.problem import LassoProblem
from gramfit.solve.path.folds import sample_of
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource

_TUNING = {"precompute", "Xy", "copy_X", "coef_init", "verbose", "check_input"}
_TUNING |= {"tol", "max_iter", "random_state", "selection"}


def check_ratio(value: object) -> float:
    if (ratio := check_number("l1_ratio", value)) > 1:
        raise ValueError(f"l1_ratio must be from 0 to 1; got {value!r}.")
    return ratio


def penalised(options: Options, alpha: float, ratio: float, weight: float) -> Options:
    return replace(options, l1=2 * weight * alpha * ratio, alpha=weight * alpha * (1 - ratio))


def path_penalties(alphas: Floats, ratio: float) -> tuple[Floats, Floats | None]:
    """The same along a path, for a total weight of 1: each l1, and each ridge penalty if any."""
    return 2 * ratio * alphas, None if ratio == 1 else (1 - ratio) * alphas


def given_alphas(alphas: DataLike, eps: float, ratios: Floats) -> Floats | None:
    """Falling. None if `alphas` says only how many."""
    check_number("eps", eps, positive=True)
    if not isinstance(alphas, numbers.Real):
        return np.sort(check_alphas(alphas))[::-1]
    check_count("alphas, unless it is a list of penalties,", alphas)
    if not ratios.all():
        raise ValueError("With l1_ratio=0 no alpha zeroes the fit. Pass a list of alphas.")
    return None


def alpha_grids(problem: LassoProblem, count: int, eps: float, ratios: Floats) -> Floats:
    if not problem.top():  # every penalty gives one fit
        return np.full((len(ratios), count), np.finfo(np.float64).resolution)
    l1s = np.sort(search.grid(problem, count, eps))[::-1]
    return np.outer(1 / (2 * problem.centring.weight * ratios), l1s)


def dual_gaps(problem: LassoProblem, options: Options, coef: Floats, rss: Floats) -> Floats:
    """For each target, how far the objective can be above its least value, by Fenchel duality."""
    descent, l1, ridge = problem.descents(coef), options.l1 / 2, options.alpha
    slope = descent if options.bounds else np.abs(descent)
    if ridge:
        share, rest = 1.0, (ridge * coef**2 + np.maximum(slope - l1, 0) ** 2 / ridge).sum(axis=1)
    else:
        # The residual is dual feasible once it is shrunk until no column's slope is above l1.
        share = l1 / np.maximum(slope.max(axis=1), l1) if l1 else 1.0
        rest = (1 - share) ** 2 * rss
    gaps = rest / 2 + l1 * np.abs(coef).sum(axis=1) - share * (coef * descent).sum(axis=1)
    return np.asarray(np.maximum(gaps, 0) / problem.centring.weight)


def enet_path(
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
    ratio, y = check_ratio(l1_ratio), column_or_1d(y, warn=True)
    alphas = n_alphas if alphas is None else alphas
    grid = given_alphas(alphas, eps, ratios := np.array([ratio]))
    bounds = Bounds(0.0, np.inf) if check_flag("positive", positive) else None
    options = Options(intercept=False, bounds=bounds)
    problem = search.problem_of(sample_of(MemorySource(X, y), FILL_ADVICE), options)
    if grid is None:
        grid = alpha_grids(problem, alphas, eps, ratios)[0]
    l1s, ridges = path_penalties(len(y) * grid, ratio)
    points = problem.path(l1s, alphas=ridges)
    gaps = [
        dual_gaps(problem, penalised(options, alpha, ratio, len(y)), coef[None], rss)[0]
        for alpha, coef, rss in zip(grid, points.coef, points.rss, strict=True)
    ]
    path = grid, points.coef.T, np.array(gaps)
    return (*path, points.steps.tolist()) if return_n_iter else path

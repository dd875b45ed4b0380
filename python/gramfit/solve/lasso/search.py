"""A path of penalties, and the error of its fits on folds of rows that they did not see."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gramfit._options import Options
from gramfit._types import Floats
from gramfit.backends.settings import note_size
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import Centring
from gramfit.solve.exact.refine import models_of
from gramfit.solve.lasso.passes import in_use, narrowed, narrowed_centring
from gramfit.solve.lasso.problem import Advance, LassoProblem
from gramfit.solve.path.edges import SMALLEST, improving
from gramfit.solve.path.folds import Sample, Split
from gramfit.solve.path.validation import check_split, rss_from_moments, rss_from_rows, seen_from
from gramfit.solve.solution import LinearPredictor

# A grid that must go on does so by this factor at a time, and at most this often.
_EXTENSION, _MOST_EXTENSIONS = 10, 30
# A held-out error of this share of the first is an exact fit.
_EXACT = 1e-12


class Path(NamedTuple):
    """The fits of k targets at m penalties."""

    l1s: Floats  # (m,)
    coefs: Floats  # (k, m, d)
    intercepts: Floats  # (k, m)
    mse: Floats  # (k, m): the mean over folds of the held-out MSE; 0 with no folds


def problem_of(sample: Sample, options: Options) -> LassoProblem:
    moments, source = sample
    check_moments(moments, source.schema, centred=options.intercept)
    note_size(moments.n_rows * source.schema.n_features)
    return LassoProblem(moments, source.schema, source, options)


def grid(problem: LassoProblem, count: int, least_share: float) -> Floats:
    """Falling geometrically from the top. If every penalty gives one fit, that is taken as 1."""
    return (problem.top() or 1.0) * np.geomspace(1, least_share, count)


def scored_path(
    problem: LassoProblem, splits: Iterable[Split], l1s: Floats, advance: Advance
) -> Path:
    """For falling penalties. `advance` is told how many more fits are done."""
    centring, points = problem.centring, problem.path(l1s, advance)
    k, m = len(centring.targets), len(l1s)
    used = np.flatnonzero(points.coef.any(axis=0))
    few = narrowed_centring(centring, used, np.arange(k))
    targets = few.targets.repeat(m)
    predictor = LinearPredictor.of(few, models_of(few, points.coef[:, used], targets), targets)
    coefs = points.coef.reshape(k, m, len(centring.spread))
    errors = held_out_mse(splits, l1s, problem.options, advance)
    mse = errors.mean(axis=0).T if len(errors) else np.zeros((k, m))
    return Path(l1s, coefs, predictor.intercept.reshape(k, m), mse)


def _may_improve(path: Path, problem: LassoProblem) -> bool:
    losses = path.mse.mean(axis=0)
    if losses.min() <= _EXACT * losses[0]:
        return False
    if improving(path.l1s, losses, SMALLEST).any():
        return True
    # Columns in small units enter late, and until then the score may be level. Of d columns of
    # noise, the best lowers the RSS by about 2 log(d) times the variance.
    by_chance = (2 * np.log(path.coefs.shape[2]) + 4) * path.mse.min(axis=1)
    return bool((problem.withheld(path.coefs[:, -1], path.l1s[-1]) > by_chance).any())


def extended(path: Path, problem: LassoProblem, splits: Iterable[Split], advance: Advance) -> Path:
    """A path on a geometric grid, continued in the same steps until its score stops improving."""
    if len(path.l1s) < 3:
        return path
    step = path.l1s[1] / path.l1s[0]
    shares = step ** np.arange(1, 1 + np.ceil(np.log(_EXTENSION) / -np.log(step) - 1e-9))
    for _ in range(_MOST_EXTENSIONS):
        if not _may_improve(path, problem):
            break
        more = scored_path(problem, splits, path.l1s[-1] * shares, advance)
        fits = (np.concatenate(pair, axis=1) for pair in zip(path[1:], more[1:], strict=True))
        path = Path(np.append(path.l1s, more.l1s), *fits)
    return path


def _held_out_rss(centring: Centring, test: Sample, coef: Floats) -> Floats:
    """Of (m, k, d) coefficients: from the moments, unless they cancel."""
    d = coef.shape[2]
    if not test.has_gram:
        used, targets = in_use(coef.reshape(-1, d)), centring.targets - d
        rows = test._replace(source=narrowed(test.source, used, targets))
        return rss_from_rows(narrowed_centring(centring, used, targets), rows, coef[..., used])
    return rss_from_moments(centring, test, seen_from(centring, test), coef)[0]


def held_out_mse(
    splits: Iterable[Split],
    l1s: Floats,
    options: Options,
    advance: Advance = int,
    *,
    alphas: Floats | None = None,
    per_weight: bool = False,
) -> Floats:
    """The (folds, m, k) mean squared errors on each fold of the fits to the other rows.

    `alphas` gives each l1 its own ridge penalty. If `per_weight`, each fit gets `l1s` and `alphas`
    times the total weight of its rows, as in scikit-learn.
    """
    errors = []
    for train, test in map(check_split, splits):
        share, problem = train.moments.weight if per_weight else 1.0, problem_of(train, options)
        coef = problem.path(share * l1s, advance, None if alphas is None else share * alphas).coef
        coef = coef.reshape(len(coef) // len(l1s), len(l1s), -1).swapaxes(0, 1)
        errors.append(_held_out_rss(problem.centring, test, coef) / test.moments.weight)
    return np.array(errors)

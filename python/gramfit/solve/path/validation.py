"""The error of ridge fits on folds of rows that they did not see."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._options import Options
from gramfit._tables import dense
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import LEAST_NORMAL, Centring, Equations, row_norms
from gramfit.solve.exact.refine import RSS_GOAL, models_of, residual_pass
from gramfit.solve.path.folds import Sample, Split
from gramfit.solve.path.kernel import times
from gramfit.solve.path.ridge import RidgeProblem, Segment
from gramfit.solve.solution import warn_of_error
from gramfit.sources.source import Block


def seen_from(centring: Centring, test: Sample) -> Equations:
    """The sums of the test rows about the origin of the training rows."""
    shift = (test.moments.mean - centring.origin) + (test.moments.mean_error - centring.offset)
    return Equations.of(replace(test.moments, mean=shift), intercept=False, alpha=0.0)


def rss_from_rows(centring: Centring, test: Sample, coef: Floats) -> Floats:
    (m, k, d), targets = coef.shape, np.tile(centring.targets, len(coef))
    models = models_of(centring, coef.reshape(m * k, d), targets)
    _, _, rss = residual_pass(test.source, replace(centring, intercept=False), models, targets)
    return rss.reshape(m, k)


def rss_from_moments(
    centring: Centring, test: Sample, sums: Equations, coef: Floats
) -> tuple[Floats, Floats]:
    """The test RSS of (m, k, d) coefficients, and half its slope. If it cancels, rows are read."""
    d, slope = coef.shape[2], times(coef, sums.gram) - sums.rhs
    norms, total = np.sqrt(sums.centring.squares[:d]), sums.centring.squares[d:]
    rss = total + (coef * (slope - sums.rhs)).sum(axis=2)
    rounding = sums.noise * (np.linalg.norm(coef * norms, axis=2) + np.sqrt(total)) ** 2
    if test.source.rereadable and (cancelled := (rounding > RSS_GOAL * rss).any(axis=1)).any():
        rss[cancelled] = rss_from_rows(centring, test, coef[cancelled])
    elif (rounding > 10 * RSS_GOAL * rss).any():
        error = (rounding / np.maximum(rss, rounding + LEAST_NORMAL)).max()
        reason = "they cancel in the moments, and these rows can be read only once."
        warn_of_error(error, reason, "the held-out errors")
    return np.maximum(rss, 0), slope


def _effect_of_error(segment: Segment, sums: Equations, slope: Floats) -> Floats:
    """An error e in the coefficients moves the test RSS by 2 slope . e + e' gram e. Bound that."""
    if np.isinf(segment.contraction):
        return segment.energy_error
    basis, shrink, error = segment.basis, segment.shrink, segment.energy_error
    steepness = np.sqrt((times(slope, basis.T) ** 2 * shrink[:, None]).sum(axis=2))
    curvature = shrink @ np.abs((times(basis, sums.gram) * basis).sum(axis=1))
    return np.asarray(error * (2 * steepness + error * curvature[:, None]))


def check_split(split: Split) -> Split:
    if not (split.train.moments.n_rows and split.test.moments.n_rows):
        raise ValueError("A fold has no rows to fit, or none to test, whose weight is above zero.")
    return split


def _predictions(centring: Centring, coef: Floats, block: Block) -> Floats:
    flat, d = coef.reshape(-1, coef.shape[2]), coef.shape[2]
    bias = -np.einsum("ij,j", flat, centring.offset[:d])
    fitted = current_backend().project(block.x, centring.origin[:d], flat, bias)
    return fitted.reshape(*coef.shape[:2], len(block))


def _block_rss(
    centring: Centring, predict: Callable[[Block], Iterable[Floats]], block: Block
) -> Floats:
    """In float64, for fits whose bounds already allow for such rounding."""
    d = len(centring.spread)
    used = slice(None) if block.weights is None else np.flatnonzero(block.weights)
    y = (dense(block.y, used) - centring.origin[d:] - centring.offset[d:]).T
    root = 1.0 if block.weights is None else np.sqrt(block.weights[used], dtype=np.float64)
    return np.array([row_norms((y - fitted[:, used]) * root) ** 2 for fitted in predict(block)])


def _wide_rss(problem: RidgeProblem, test: Sample, alphas: Floats) -> Floats:
    centring, moments, d = problem.centring, test.moments, len(problem.centring.spread)
    predict: Callable[[Block], Iterable[Floats]]
    if fits := problem.iterated(alphas):
        predict, errors = partial(_predictions, centring, fits[0]), fits[1]
    elif problem.suits_dual and not problem.sample.source.is_mixed():
        predict, errors = partial(problem.dual.predictions, alphas), problem.dual.errors(alphas)
        errors[problem.fit_rounding(alphas)] = np.inf
    else:
        return rss_from_rows(centring, test, problem.solved(alphas))
    rss: Floats = test.source.run(partial(_block_rss, centring, predict), np.add)
    squares = moments.squares + moments.weight * (moments.mean - centring.origin) ** 2
    moved = 2 * np.sqrt(squares[:d].sum() + LEAST_NORMAL) * errors
    inexact = ~(moved <= RSS_GOAL * np.sqrt(rss)).all(axis=1)
    if inexact.any():
        rss[inexact] = rss_from_rows(centring, test, problem.solved(alphas[inexact]))
    return rss


def held_out_mse(split: Split, alphas: Floats, options: Options) -> Floats:
    """The (m, k) mean squared errors on the test rows of fits to the training rows.

    They come from moments alone, unless those cannot give what refitting would.
    """
    train, test = check_split(split)
    problem = RidgeProblem(train, options)
    centring = problem.centring
    if not train.has_gram:
        return _wide_rss(problem, test, alphas) / test.moments.weight
    sums, result = seen_from(centring, test), np.empty((len(alphas), len(centring.targets)))
    rounded = problem.fit_rounding(alphas)
    for segment in problem.segments(alphas):
        rss, slope = rss_from_moments(centring, test, sums, segment.coef)
        inexact = ~(_effect_of_error(segment, sums, slope) <= RSS_GOAL * rss).all(axis=1)
        inexact |= rounded[segment.which]
        if inexact.any():
            coef = np.array([problem.refit(alpha).coef for alpha in alphas[segment.which[inexact]]])
            rss[inexact] = rss_from_moments(centring, test, sums, coef)[0]
        result[segment.which] = rss
    return result / test.moments.weight

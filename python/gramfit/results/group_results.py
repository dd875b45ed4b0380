"""The results of one group's fit, from its row of the table."""

from dataclasses import replace

import numpy as np

from gramfit._options import Options
from gramfit._types import Array, Floats
from gramfit.inference.fit_results import FitResults
from gramfit.moments.equations import rounding_noise
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import LinearPredictor, Solution
from gramfit.sources.source import Schema


def _factor(triangle: Floats, squares: Floats, inverse_norm: float) -> Factor:
    """From the packed LDLᵀ of a group. The pivot of a dependent column is -1 less its slack."""
    pivots, scale = triangle.diagonal(), np.sqrt(np.where(squares > 0, squares, 1))
    kept, dropped = np.flatnonzero(pivots > 0), np.flatnonzero(pivots < 0)
    unit = (np.tril(triangle, -1) + np.eye(len(scale)))[:, kept] / scale[:, None]
    lower, expansion = unit[kept] * np.sqrt(pivots[kept]), unit[dropped] * scale[kept]
    slack = -1 - pivots[dropped]
    return Factor(
        scale, kept, lower, inverse_norm, dropped, expansion, slack if slack.any() else None
    )


def _centred_total(results: FitResults, r2: Floats) -> Floats | None:
    """The table keeps only R-squared, which shows whether it was taken about the mean."""
    d, rss = results.schema.n_features, results.solution.rss
    with np.errstate(all="ignore"):
        if results.centred or np.array_equal(r2, 1 - rss / results.total, equal_nan=True):
            return None
        # Subtracting cancels for a large mean, and dividing does for a close fit.
        subtracted = results.total - results.weight * results.mean[d:] ** 2
        total = np.where(1 - r2 > subtracted / results.total, rss / (1 - r2), subtracted)
    return np.where(np.isnan(r2), 0, total)


def levels_at_means(coef: Floats, mean: Floats, mean_error: Floats) -> Floats:
    """The predictions at the rounded means of the features. Any leading axis counts the fits."""
    d = coef.shape[-1]
    shift = (coef * mean_error[..., None, :d]).sum(axis=-1)
    return np.asarray(mean[..., d:] + (mean_error[..., d:] - shift))


def results_of(schema: Schema, options: Options, row: dict[str, Array]) -> FitResults:
    d, mean, squares, error = schema.n_features, row["mean"], row["squares"], row["error"].item()
    params = row["params"].reshape(schema.n_targets, -1)
    coef, zeros = params[:, params.shape[1] - d :], np.zeros(schema.n_targets)
    predictor = LinearPredictor(coef, zeros, np.zeros(d), zeros)
    if options.intercept:
        predictor = LinearPredictor(
            coef, params[:, 0], mean[:d], levels_at_means(coef, mean, row["mean_error"])
        )
    triangle = np.zeros((d, d))
    triangle[np.tril_indices(d)] = row["triangle"]
    solution = Solution(predictor, row["rss"], "cholesky", error=error)
    if options.alpha:
        solution = replace(solution, gram=triangle + np.tril(triangle, -1).T)
    else:
        factor = _factor(triangle, squares[:d], row["inverse_norm"].item())
        solution = replace(
            solution,
            solver="cholesky" if factor.rank == d else "pinv",
            factor=factor,
            rank=factor.rank,
            dependent=factor.dependent,
            factor_error=error + rounding_noise(0, d) + factor.solve_error,
        )
    results = FitResults(
        schema=schema,
        options=options,
        solution=solution,
        mean=mean,
        squares=squares,
        weight=row["weight"].item(),
        log_weight=row["log_weight"].item(),
        n_rows=int(row["n_rows"].item()),
        n_dropped=int(row["n_dropped"].item()),
        passes=1,
        mean_error=row["mean_error"],
    )
    return replace(results, centred_total=_centred_total(results, row["r2"]))

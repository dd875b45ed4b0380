"""Coefficients against the penalty."""

import numpy as np

from gramfit._checks import check_count
from gramfit._types import Floats
from gramfit.plot._axes import Axes, axes_or_new, label_axes, plain_legend
from gramfit.results.paths import LassoPath, RidgePath

# The colours repeat after this many.
_MOST_NAMED = 10


def _spread(path: LassoPath | RidgePath) -> Floats | None:
    """Of each feature."""
    if path.fit is None:
        return getattr(path, "_spread", None)
    results = path.fit._results
    return np.asarray(np.sqrt(results.squares[: results.schema.n_features] / results.weight))


def _draw_errors(ax: Axes, x: Floats, errors: Floats, best: float) -> None:
    if (place := ax.get_subplotspec()) is None:
        panel = ax.inset_axes((0, 1.04, 1, 0.3), sharex=ax)
    else:
        above, below = place.subgridspec(2, 1, height_ratios=(1, 3))
        ax.set_subplotspec(below)
        panel = ax.figure.add_subplot(above, sharex=ax)
    panel.plot(x, errors, ".-", color="black", markersize=3, lw=1)
    panel.axvline(best, color="black", ls="--", lw=1)
    panel.tick_params(which="both", labelbottom=False)
    panel.set_ylabel("held-out MSE")


def path(path: LassoPath | RidgePath, *, target: int = 0, ax: Axes = None) -> Axes:
    """Each coefficient against the penalty, with a dashed line at the one that was chosen.

    Each is multiplied by its feature's standard deviation, so that they compare. The largest at the
    chosen penalty are named, and the others grey. The held-out error is in a panel above.
    `target` is a column of a 2-D y.
    """
    if isinstance(path, LassoPath):
        name, penalties, best, names = "l1", path.l1s, path.l1, path.feature_names
    elif isinstance(path, RidgePath):
        name, penalties, best, names = "alpha", path.alphas, path.alpha, path.fit.feature_names
    else:
        raise TypeError(f"path must come from lasso_cv or ridge_cv; got a {type(path).__name__}.")
    coefs, order = np.atleast_3d(path.coefs), np.argsort(penalties)
    if check_count("target", target, 0) >= coefs.shape[2]:
        raise ValueError(f"target must be below {coefs.shape[2]}; got {target}.")
    x, spread = penalties[order], _spread(path)
    coefs = coefs[order, :, target] * (1 if spread is None else spread)
    sizes = np.abs(coefs).max(axis=0)
    chosen = sizes if best is None else np.abs(coefs[np.argmax(x == best)])
    shown = np.lexsort((-sizes, -chosen))[: np.count_nonzero(sizes)]

    ax, marker = axes_or_new(ax, size=(7.5, 5.5)), "o" if len(x) == 1 else None
    if len(rest := shown[_MOST_NAMED:]):
        # As one line with gaps, since there may be thousands.
        gapped = np.vstack([coefs[:, rest], np.full(len(rest), np.nan)]).T.ravel()
        ax.plot(np.tile(np.append(x, np.nan), len(rest)), gapped, c="0.75", lw=0.6, marker=marker)
    lines = [ax.plot(x, coefs[:, j], label=names[j], marker=marker)[0] for j in shown[:_MOST_NAMED]]
    ax.axhline(0, color="0.3", lw=0.6)
    if best is not None and path.cv_mse is not None:
        lines.append(ax.axvline(best, color="black", ls="--", lw=1, label=f"{name} = {best:.3g}"))
        _draw_errors(ax, x, path.cv_mse.reshape(len(x), -1)[order, target], best)
    if x[0] > 0:
        ax.set_xscale("log")
    elif x[-1] > 0:
        ax.set_xscale("symlog", linthresh=x[x > 0][0])
    label_axes(ax, name, "coefficient" if spread is None else "coefficient × s.d. of its feature")
    plain_legend(ax, lines, beside=True)
    return ax

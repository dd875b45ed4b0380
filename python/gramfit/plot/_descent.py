"""The loss surface, and how descent moves on it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gramfit._checks import check_number
from gramfit._types import DataLike, Floats
from gramfit.api.descent import check_rates
from gramfit.api.quadratic import Quadratic
from gramfit.plot._axes import Axes, axes_or_new, is_3d, label_axes, plain_legend
from gramfit.results.descent import Descent

_GRID = 121
# A path leaves the picture once it is this many times further from the minimum than it began.
_FURTHEST = 3
# A curve leaves the picture at this many times the first loss of a run that did not diverge.
_HIGHEST = 100
# Times the largest curvature, these give each regime in turn.
_REGIME_RATES = (0.3, 1.0, 1.7, 2.0, 2.15)
_PANELS_ACROSS = 5


def _dimension(bowl: Quadratic) -> int:
    if not isinstance(bowl, Quadratic):
        raise TypeError(
            f"bowl must be a gramfit.Quadratic, such as Quadratic.from_data(X, y); "
            f"got {type(bowl).__name__}."
        )
    if len(bowl.b) > 2:
        raise ValueError(
            f"A surface can be drawn over one or two weights, and this one has {len(bowl.b)}. "
            "Use plot.convergence."
        )
    return len(bowl.b)


def _named_paths(paths: Any, d: int) -> list[tuple[str, Floats]]:
    if isinstance(paths, Mapping):
        named = [(str(label), path) for label, path in paths.items()]
    else:
        alone = len(paths) > 0 and np.ndim(paths[0]) < 2
        named = [("", path) for path in ([paths] if alone else paths)]
    named = [(label, np.asarray(path, dtype=np.float64)) for label, path in named]
    for _, path in named:
        if path.shape[1:] != (d,) or not len(path) or not np.isfinite(path[0]).all():
            raise ValueError(
                f"Each path must have shape (steps + 1, {d}) and a finite start, as "
                f"Quadratic.path gives; got shape {path.shape}."
            )
    return named


def _visible(path: Floats, centre: Floats) -> Floats:
    distance = np.abs(path - centre).max(axis=1)
    gone = np.flatnonzero(~(distance <= _FURTHEST * (distance[0] or np.inf)))
    return path[: gone[0]] if len(gone) else path


def _draw_loss(ax: Axes, bowl: Quadratic, radius: float) -> None:
    lines = [middle + np.linspace(-radius, radius, _GRID) for middle in bowl.minimizer]
    if len(lines) == 1:
        ax.plot(lines[0], bowl.value(lines[0]), color="grey")
        label_axes(ax, "w", "loss")
        return
    grid = np.meshgrid(*lines)
    loss = bowl.value(np.stack(grid, axis=-1))
    if is_3d(ax):
        ax.plot_surface(*grid, loss, cmap="Blues_r", alpha=0.5, linewidth=0)
        label_axes(ax, "w[0]", "w[1]", "loss")
        return
    # Square levels give evenly spaced rings.
    levels = np.unique(loss.min() + np.ptp(loss) * np.linspace(0, 1, 17)[1:-1] ** 2)
    ax.contour(*grid, loss, levels=levels, colors="silver", linewidths=0.8, linestyles="solid")
    ax.set_aspect("equal")
    label_axes(ax, "w[0]", "w[1]")


def surface(bowl: Quadratic, paths: Any = (), *, ax: Axes = None) -> Axes:
    """Draw a loss: a parabola over one weight; contours, or on 3-D axes a surface, over two.

    `paths` is a result of `Quadratic.path`, a list of them, or a dict from labels to them.
    """
    d, centre = _dimension(bowl), bowl.minimizer
    named = _named_paths(paths, d)
    shown = [_visible(path, centre) for _, path in named]
    radius = max((np.abs(path - centre).max() for path in shown), default=0)
    ax = axes_or_new(ax, allow_3d=d == 2 and ax is not None)
    _draw_loss(ax, bowl, 1.15 * (radius or np.abs(centre).max() or 1))

    def place(points: Floats) -> list[Floats]:
        return [*points.T, bowl.value(points)] if d == 1 or is_3d(ax) else [*points.T]

    lines: list[Any] = []
    for (label, whole), path in zip(named, shown, strict=True):
        if len(path) < len(whole):
            label = f"{label} (leaves the view)".strip()
        drawn = ax.plot(*place(path), "o-", markersize=3.5, linewidth=1.2, label=label)
        lines += drawn if label else []
        ax.plot(*place(path[:1]), "o", color="black", markerfacecolor="white", zorder=4)
    ax.plot(*place(centre[None]), "*", color="black", markersize=9, zorder=4)
    plain_legend(ax, lines)
    return ax


def convergence(
    runs: Descent | Iterable[Descent] | Mapping[str, Descent],
    *,
    floor: float = 0.0,
    ax: Axes = None,
) -> Axes:
    """Draw the loss after each epoch, on a log scale, summed over targets.

    `runs` is a Descent, a list of them as `sweep` gives, or a dict from labels to them. With the
    least loss as `floor`, the excess over it is drawn, and steady convergence is a straight line.
    """
    floor = check_number("floor", floor)
    given = runs.values() if isinstance(runs, Mapping) else runs
    descents = list(given) if isinstance(given, Iterable) else [given]
    if not descents or not all(isinstance(run, Descent) for run in descents):
        raise TypeError("runs must be a result of gramfit.descend, or a list or dict of them.")
    labels = runs if isinstance(runs, Mapping) else [f"lr = {run.lr:.3g}" for run in descents]
    with np.errstate(all="ignore"):
        curves = [run._losses.sum(axis=0) - floor for run in descents]
    peaks = [c.max(initial=0) for c, run in zip(curves, descents, strict=True) if not run.diverged]
    ceiling = _HIGHEST * max(peaks, default=0) or 1e200
    ax, lines = axes_or_new(ax), []
    for label, run, curve in zip(labels, descents, curves, strict=True):
        lines += ax.plot(
            np.arange(1, len(curve) + 1),
            np.where((curve > 0) & (curve <= ceiling), curve, np.nan),
            linestyle="--" if run.diverged else "-",
            marker="." if len(curve) <= 20 else "",
            label=f"{label}{' (diverged)' * run.diverged}",
        )
    if any(np.isfinite(line.get_ydata()).any() for line in lines):
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    label_axes(ax, "epoch", "loss above the floor" if floor else "loss")
    plain_legend(ax, lines)
    return ax


def learning_rates(
    bowl: Quadratic | None = None,
    lrs: Iterable[float] | None = None,
    *,
    start: DataLike = None,
    steps: int = 6,
    ax: Axes = None,
) -> Axes:
    """Draw the same descent at several rates, side by side. The panels are `ax.child_axes`.

    Each is titled with its regime along the steepest direction. By default the loss is w**2 / 2,
    and there is a rate for each regime.
    """
    bowl = Quadratic(1.0, 0.0) if bowl is None else bowl
    d = _dimension(bowl)
    if lrs is None:
        lrs = np.array(_REGIME_RATES) / (bowl.eigenvalues[-1] or 1)
    rates = check_rates(lrs).tolist()
    if start is None:
        start = np.zeros(d) if bowl.minimizer.any() else -np.ones(d)
    paths = [bowl.path(start, lr, steps) for lr in rates]
    across = min(len(rates), _PANELS_ACROSS)
    down = -(-len(rates) // across)
    ax = axes_or_new(ax, size=(2.2 * across, 2.6 * down))
    ax.set_axis_off()
    for i, (lr, path) in enumerate(zip(rates, paths, strict=True)):
        row, column = divmod(i, across)
        box = ((column + 0.04) / across, (down - row - 1) / down, 0.92 / across, 0.8 / down)
        panel = surface(bowl, path, ax=ax.inset_axes(box))
        panel.set(xticks=[], yticks=[], xlabel="", ylabel="")
        panel.set_title(f"{bowl.regimes(lr)[-1]}\nlr = {lr:.3g}", fontsize="medium")
    return ax

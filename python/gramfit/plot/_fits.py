"""A model against its data."""

from typing import NamedTuple

import numpy as np

from gramfit._checks import check_choice, check_count
from gramfit._tables import columns_of, dense, spans
from gramfit._types import DataLike, Floats
from gramfit.backends.settings import current_backend
from gramfit.plot._axes import MODEL_COLOUR, Axes, axes_or_new, is_3d, label_axes, plain_legend
from gramfit.plot._cloud import MOST_DOTS, cell_of, draw_cloud, edges_of, sample_rows
from gramfit.results.descent import Descent
from gramfit.results.fit import Fit
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.bad_values import raise_for_bad_value
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Schema

_ROWS_AT_ONCE = 1 << 18
_MOST_DOTS_IN_SPACE = 1500
_MOST_BANDS = 40
# With fewer rows, a band's mean would show a pattern that is only noise.
_LEAST_BAND_ROWS = 10


class _Points(NamedTuple):
    """One target on the rows that have no missing value."""

    features: Floats  # (d, n) if there are one or two, else (0, n)
    observed: Floats
    predicted: Floats
    predictor: LinearPredictor
    feature_names: tuple[str, ...]
    target_name: str

    def predict(self, *features: Floats) -> Floats:
        offsets = np.stack(features, axis=-1) - self.predictor.centre
        return np.asarray(offsets @ self.predictor.coef[0] + self.predictor.level[0])


def pick_target(schema: Schema, target: int | str) -> tuple[int, str]:
    k = schema.n_targets
    names = schema.target_names or tuple("y" if k == 1 else f"y{j}" for j in range(k))
    if isinstance(target, str):
        check_choice("target", target, names)
        return names.index(target), target
    if check_count("target", target, 0) >= k:
        raise ValueError(f"target must be below {k}, the number of targets; got {target}.")
    return target, names[target]


def _points(model: Fit | Descent, X: DataLike, y: DataLike, target: int | str) -> _Points:
    if isinstance(model, Fit):
        predictor, schema = model._results.solution.predictor, model._results.schema
        if (source := model._source(X, y, None, drop=True)).n_rows is None:
            raise TypeError("A plot needs its rows at hand. Pass a sample of them, as a frame.")
    elif not isinstance(model, Descent):
        raise TypeError(f"fit must be a gramfit Fit or Descent; got {type(model).__name__}.")
    elif model.diverged:
        raise ValueError("This descent diverged, so it has no model. Use plot.convergence.")
    else:
        predictor, schema = model._line, model._schema
        source = MemorySource(X, y, drop=True, like=schema)
    j, name = pick_target(schema, target)
    predictor = LinearPredictor(
        predictor.coef[[j]], predictor.intercept[[j]], predictor.centre, predictor.level[[j]]
    )
    shown = schema.n_features if schema.n_features <= 2 else 0
    table, count = np.empty((shown + 2, source.n_rows or 0)), 0
    for block in source.blocks():
        predicted = current_backend().project(
            block.x, predictor.centre, predictor.coef, predictor.level
        )
        observed = dense(columns_of(block.y, slice(j, j + 1))).T
        part = np.vstack([*(dense(block.x).T if shown else ()), observed, predicted])
        if block.weights is not None:
            part = part[:, block.weights != 0]
        if not np.isfinite(part).all():
            raise_for_bad_value(block)
            raise ValueError("The predictions overflow float64. Rescale X.")
        table[:, count : count + part.shape[1]] = part
        count += part.shape[1]
    if not count:
        raise ValueError("There is nothing to draw: X and y have no complete row.")
    table = table[:, :count]
    return _Points(table[:-2], table[-2], table[-1], predictor, schema.labels(), name)


def _draw_plane(ax: Axes, points: _Points) -> None:
    count = len(points.observed)
    rows = sample_rows(count, _MOST_DOTS_IN_SPACE)
    features = points.features[:, rows]
    ax.scatter(*features, points.observed[rows], s=8, linewidths=0)
    grid = np.meshgrid(*(np.linspace(row.min(), row.max(), 9) for row in features))
    ax.plot_surface(
        *grid, points.predict(*grid), color=MODEL_COLOUR, alpha=0.25, edgecolor=MODEL_COLOUR, lw=0.3
    )
    # Look up the slope and a little from the side, so that the plane is never seen edge-on.
    rise = points.predictor.coef[0] * np.ptp(features, axis=1)
    ax.view_init(azim=np.degrees(np.arctan2(-rise[1], -rise[0])) + 50)
    label_axes(ax, *points.feature_names, points.target_name)
    if len(rows) < count:
        ax.set_title(f"{len(rows):,} of {count:,} rows", fontsize="small")


def fit(
    fit: Fit | Descent, X: DataLike, y: DataLike = None, *, target: int | str = 0, ax: Axes = None
) -> Axes:
    """Draw the data with the fitted line (one feature) or plane (two).

    With more features, or with two on flat axes, draw observed against predicted values. Rows with
    a missing value are left out. `target` picks a column of a 2-D y, by position or name. A formula
    fit takes the raw frame, and needs no y.
    """
    points = _points(fit, X, y, target)
    count, name = len(points.features), points.target_name
    ax = axes_or_new(ax, allow_3d=count == 2)
    if is_3d(ax):
        _draw_plane(ax, points)
    elif count == 1:
        ends = np.array(draw_cloud(ax, points.features[0], points.observed))
        ax.plot(ends, points.predict(ends), color=MODEL_COLOUR)
        label_axes(ax, points.feature_names[0], name)
    else:
        ends = np.array(draw_cloud(ax, points.predicted, points.observed))
        ax.plot(ends, ends, color=MODEL_COLOUR)
        label_axes(ax, f"predicted {name}", f"observed {name}")
    return ax


def _trend(x: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """For each band of x with enough rows in view: the mean of x, and the mean and spread of y."""
    edges = edges_of(x, min(round(len(x) ** (1 / 3)) + 2, _MOST_BANDS))
    low, high = edges_of(y, 1)
    sums = np.zeros((4, len(edges) + 1))
    for rows in spans(len(x), _ROWS_AT_ONCE):
        bands = cell_of(x[rows], edges) * ((low <= y[rows]) & (y[rows] <= high))
        for total, terms in zip(sums, (None, x[rows], y[rows], y[rows] ** 2), strict=True):
            total += np.bincount(bands, terms, len(total))
    sums = sums[:, 1:-1]
    sums = sums[:, sums[0] >= _LEAST_BAND_ROWS * (1 if len(x) <= MOST_DOTS else 5)]
    place, mean, square = sums[1:] / sums[0]
    return place, mean, np.sqrt(np.maximum(square - mean**2, 0))


def residuals(
    fit: Fit | Descent, X: DataLike, y: DataLike = None, *, target: int | str = 0, ax: Axes = None
) -> Axes:
    """Draw residuals against predictions, with their local mean and spread.

    A bend in the mean says that the data is not linear; a change in the spread, that the noise is
    uneven. The arguments are those of `plot.fit`.
    """
    points = _points(fit, X, y, target)
    errors = np.subtract(points.observed, points.predicted, out=points.observed)
    ax = axes_or_new(ax)
    draw_cloud(ax, points.predicted, errors)
    ax.axhline(0, color="black", linewidth=0.8)
    place, mean, spread = _trend(points.predicted, errors)
    if len(place) > 1:
        lines = ax.plot(place, mean, color=MODEL_COLOUR, label="local mean")
        for sign in (1, -1):
            lines += ax.plot(
                place, mean + sign * spread, "--", color=MODEL_COLOUR, lw=1, label="± 1 s.d."
            )
        plain_legend(ax, lines[:2])
    label_axes(ax, f"predicted {points.target_name}", "residual (observed − predicted)")
    return ax

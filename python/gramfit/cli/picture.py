"""The picture of gramfit fit --plot."""

import importlib.util
import os
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from gramfit._errors import missing_extra
from gramfit._tables import dense, rows_of
from gramfit._types import DataLike, Floats
from gramfit.columns.categories import columns_in
from gramfit.columns.label_values import objects, scalars
from gramfit.columns.levels import Codes
from gramfit.results.fit import Fit
from gramfit.sources.source import Source

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
_MOST_ROWS = 50_000
_MOST_NUMBERS = 1 << 22


def _format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()


def check_format(path: str) -> None:
    if not importlib.util.find_spec("matplotlib"):
        raise missing_extra("plot", "--plot")
    if _format(path) not in _FORMATS:
        raise ValueError(f"The name for --plot must end in .png, .svg, .pdf or .jpg; got {path!r}.")


def sample_rows(source: Source, share: float) -> tuple[DataLike, Floats]:
    """X and y at about this share of the rows that were fitted, the same on every run."""
    rng, xs, ys = np.random.default_rng(0), [], []
    for block in source.blocks():
        chosen = rng.random(len(block)) < share
        rows = np.flatnonzero(chosen if block.weights is None else chosen & (block.weights != 0))
        x = rows_of(block.x, rows)
        sampled = columns_in(x if source.schema.categorical else dense(x))
        xs.append(
            [
                objects(scalars(c.levels.values))[c.codes] if isinstance(c, Codes) else c
                for c in sampled
            ]
        )
        ys.append(dense(block.y, rows))
    columns = map(np.concatenate, zip(*xs, strict=True))
    return dict(zip(source.schema.labels(), columns, strict=True)), np.concatenate(ys)


def _draw_coefficients(figure: "Figure", fit: Fit) -> None:
    """Along the levels of the first category, as for an event study; with none, term by term."""
    from gramfit import plot

    schema = fit._results.schema
    term = next((name for name in schema.term_map() if fit._design.levels_of(schema, name)), None)
    for target, (ax,) in enumerate(figure.subplots(schema.n_targets, squeeze=False)):
        plot.coefficients(fit, term, target=target, ax=ax)


def _draw_rows(figure: "Figure", fit: Fit, source: Source) -> None:
    """The fit beside its residuals."""
    from gramfit import plot

    d, k = source.schema.n_features, source.schema.n_targets
    X, y = sample_rows(source, min(_MOST_ROWS, _MOST_NUMBERS / (d + k)) / fit.n_rows)
    fit = Fit(fit._results)  # X has the columns that a formula made, and not those that it reads
    for target, (left, right) in enumerate(figure.subplots(k, 2, squeeze=False)):
        plot.fit(fit, X, y, target=target, ax=left)
        plot.residuals(fit, X, y, target=target, ax=right)
    if len(y) < fit.n_rows:
        figure.suptitle(f"A sample of {len(y):,} of the {fit.n_rows:,} rows")


def draw(fit: Fit, source: Source, path: str, file: BinaryIO) -> None:
    """A row of panels for each target. Absorbed effects allow no plot of rows."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4.5 * source.schema.n_targets), layout="constrained")
    if fit._results.schema.absorb_names:
        _draw_coefficients(figure, fit)
    else:
        _draw_rows(figure, fit, source)
    figure.savefig(file, format=_format(path), dpi=120)

"""The picture of gramfit fit --plot."""

import importlib.util
import os
from typing import BinaryIO

import numpy as np

from gramfit._errors import missing_extra
from gramfit._tables import dense, rows_of
from gramfit._types import DataLike, Floats
from gramfit.columns.categories import columns_in
from gramfit.columns.label_values import objects, scalars
from gramfit.columns.levels import Codes
from gramfit.results.fit import Fit
from gramfit.sources.source import Source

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


def draw(fit: Fit, source: Source, path: str, file: BinaryIO) -> None:
    """The fit beside its residuals, with a row of panels for each target."""
    from matplotlib.figure import Figure

    from gramfit import plot

    d, k = source.schema.n_features, source.schema.n_targets
    X, y = sample_rows(source, min(_MOST_ROWS, _MOST_NUMBERS / (d + k)) / fit.n_rows)
    figure = Figure(figsize=(11, 4.5 * k), layout="constrained")
    fit = Fit(fit._results)  # X has the columns that a formula made, and not those that it reads
    for target, (left, right) in enumerate(figure.subplots(k, 2, squeeze=False)):
        plot.fit(fit, X, y, target=target, ax=left)
        plot.residuals(fit, X, y, target=target, ax=right)
    if len(y) < fit.n_rows:
        figure.suptitle(f"A sample of {len(y):,} of the {fit.n_rows:,} rows")
    figure.savefig(file, format=_format(path), dpi=120)

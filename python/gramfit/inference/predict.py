"""Applying a fitted line to new rows."""

import math

import numpy as np

from gramfit._types import DataLike, Floats
from gramfit.backends.settings import current_backend
from gramfit.data.bad_values import FILL_ADVICE, drop_missing, raise_for_bad_value
from gramfit.data.source import Block, Schema
from gramfit.data.sources.memory import MemorySource, block_spans, open_features
from gramfit.moments.measure import measure_columns
from gramfit.moments.state import merge
from gramfit.solve.solution import Line
from gramfit.solve.surface import gradient_pass


def predict(line: Line, schema: Schema, X: DataLike, advice: str | None = FILL_ADVICE) -> Floats:
    """(n,) for a single target, else (n, k). A missing value raises with `advice`, or gives NaN."""
    backend, reader = current_backend(), open_features(X, schema)
    parts = block_spans([reader])
    out = np.empty((schema.n_targets, reader.n_rows if len(parts) > 1 else 0))
    for rows in parts:
        x = reader.read(rows)
        values = backend.project(x, line.centre, line.coef, line.level)
        with np.errstate(all="ignore"):
            suspect = not math.isfinite(np.add.reduce(values[0]))
        if suspect:
            no_targets = np.empty((values.shape[1], 0))
            block = Block(x, no_targets, None, schema, rows.start)
            raise_for_bad_value(block if advice else drop_missing(block), advice or "")
        if len(parts) == 1:
            out = values
        else:
            out[:, rows] = values
    return out[0] if schema.single_target else out.T


def score(line: Line, schema: Schema, X: DataLike, y: DataLike) -> Floats:
    """Each target's R² on these rows, about their own mean. NaN if the target is constant."""
    source = MemorySource(X, y, like=schema)
    state = source.run(lambda block: measure_columns(block, FILL_ADVICE), merge)
    if state.n_rows == 0:
        raise ValueError("There is nothing to score: X has no rows.")
    origin, targets = np.r_[line.centre, line.level], np.arange(schema.n_targets, dtype=np.int64)
    if schema.n_features:
        _, rss = gradient_pass(source, origin, line.coef, targets)
    else:
        rss = state.squares + state.weight * (state.mean - line.level + state.mean_error) ** 2
    total = np.where(state.varies, state.squares, np.nan)[schema.n_features :]
    return np.asarray(1 - rss / total)

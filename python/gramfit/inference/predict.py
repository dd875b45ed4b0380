"""Applying a fitted line to new rows."""

import math
from functools import partial

import numpy as np

from gramfit._types import DataLike, Floats
from gramfit.backends.protocol import Regression
from gramfit.backends.settings import current_backend
from gramfit.moments.measure import measure_columns
from gramfit.moments.state import State, merge
from gramfit.solve.solution import Line
from gramfit.sources.bad_values import FILL_ADVICE, drop_missing, raise_for_bad_value
from gramfit.sources.memory import block_spans, open_features
from gramfit.sources.source import Block, Schema, Source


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


def _scored(line: Line, block: Block) -> tuple[State, Floats]:
    """The columns' moments, and the RSS."""
    state, origin = measure_columns(block, FILL_ADVICE), np.r_[line.centre, line.level]
    if not (block.schema.n_features and len(block)):
        errors = (state.mean - origin + state.mean_error)[len(line.centre) :]
        return state, state.squares[len(line.centre) :] + state.weight * errors**2
    problem = Regression(*block.rows, origin, np.arange(len(line.level), dtype=np.int64))
    return state, current_backend().gradient(problem, line.coef)[1]


def _add_scored(a: tuple[State, Floats], b: tuple[State, Floats]) -> tuple[State, Floats]:
    return merge(a[0], b[0]), a[1] + b[1]


def score(line: Line, source: Source) -> Floats:
    """Each target's R² on these rows, about their own mean. NaN if the target is constant."""
    state, rss = source.run(partial(_scored, line), _add_scored)
    if state.n_rows == 0:
        raise ValueError("There is nothing to score: X has no rows.")
    total = np.where(state.varies, state.squares, np.nan)[source.schema.n_features :]
    return np.asarray(1 - rss / total)

"""Applying a fitted line to new rows."""

import math
from functools import partial

import numpy as np

from gramfit._types import DataLike, Floats
from gramfit.backends.protocol import Regression
from gramfit.backends.settings import current_backend
from gramfit.moments.measure import measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.bad_values import FILL_ADVICE, drop_missing, raise_for_bad_value
from gramfit.sources.memory import block_spans, open_features
from gramfit.sources.source import Block, Schema, Source


def predict(
    predictor: LinearPredictor, schema: Schema, X: DataLike, advice: str | None = FILL_ADVICE
) -> Floats:
    """(n,) for a single target, else (n, k). A missing value raises with `advice`, or gives NaN."""
    backend, reader = current_backend(), open_features(X, schema)
    parts = block_spans([reader])
    out = np.empty((schema.n_targets, reader.n_rows if len(parts) > 1 else 0))
    for rows in parts:
        x = reader.read(rows)
        values = backend.project(x, predictor.centre, predictor.coef, predictor.level)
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


def _scored(predictor: LinearPredictor, block: Block) -> tuple[SampleMoments, Floats]:
    """The columns' moments, and the RSS."""
    moments, origin = measure_columns(block, FILL_ADVICE), np.r_[predictor.centre, predictor.level]
    if not (block.schema.n_features and len(block)):
        errors = (moments.mean - origin + moments.mean_error)[len(predictor.centre) :]
        return moments, moments.squares[len(predictor.centre) :] + moments.weight * errors**2
    problem = Regression(*block.rows, origin, np.arange(len(predictor.level), dtype=np.int64))
    return moments, current_backend().gradient(problem, predictor.coef)[1]


def _add_scored(
    a: tuple[SampleMoments, Floats], b: tuple[SampleMoments, Floats]
) -> tuple[SampleMoments, Floats]:
    return merge(a[0], b[0]), a[1] + b[1]


def score(predictor: LinearPredictor, source: Source) -> Floats:
    """Each target's R² on these rows, about their own mean. NaN if the target is constant."""
    moments, rss = source.run(partial(_scored, predictor), _add_scored)
    if moments.n_rows == 0:
        raise ValueError("There is nothing to score: X has no rows.")
    total = np.where(moments.varies, moments.squares, np.nan)[source.schema.n_features :]
    return np.asarray(1 - rss / total)

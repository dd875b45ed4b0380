"""Applying many fits to rows, each by a fit of its own."""

from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._tables import dense
from gramfit._types import Array, DataLike, Flags, Floats, Ints, Table
from gramfit.backends.many import Lines
from gramfit.backends.settings import current_backend
from gramfit.many.rows import short_pieces, written_out
from gramfit.sources.bad_values import drop_missing, raise_for_bad_value
from gramfit.sources.memory import block_spans, open_features
from gramfit.sources.source import Block, Schema

# A sum that is at most this share of the magnitudes of its terms is zero, but for rounding.
CANCELLED = 1e-12


class Predictor(NamedTuple):
    lines: Lines
    lacking: Lines | None  # not 0 at just those rows that have a level which the fit lacks


def _lacks(lacking: Lines, x: Table, codes: Array) -> Flags:
    predict = current_backend().predict_many
    value = abs(predict(x, codes, lacking, 1)[:, 0])
    if len(rows := np.flatnonzero(value > 0)):
        sizes = Lines(abs(lacking[0]), True)
        value[rows] -= CANCELLED * predict(abs(dense(x, rows)), codes[rows], sizes, 1)[:, 0]
    return np.asarray(value > 0)


def _predict(
    fits: Predictor, block: Block, codes: Array, advice: str | None, unseen: str
) -> Floats:
    backend, x, k = current_backend(), written_out(block.x), block.schema.n_targets
    values = backend.predict_many(x, codes, fits.lines, k)
    if not np.isfinite(values).all():
        raise_for_bad_value(block if advice else drop_missing(block), advice or "")
    if fits.lacking is not None:
        lacks = _lacks(fits.lacking, x, codes)
        if unseen == "raise" and lacks.any():
            row = int(lacks.argmax())
            raise InputError(
                f"The level of a category at {block.locate(row)} is one that "
                "its group had no row of. predict gives NaN for such rows with ",
                Option("unseen", "nan"),
                ".",
                row=block.first_row + row,
            )
        values[lacks] = np.nan
    return values


def predict_many(
    fits: Predictor, schema: Schema, X: DataLike, codes: Array, advice: str | None, unseen: str
) -> Floats:
    """(n, k): row i by fit codes[i], or NaN if that is -1. A missing value raises with `advice`."""
    reader = open_features(X, schema)
    if reader.n_rows != len(codes):
        raise InputError(
            f"X has {reader.n_rows:,} rows, but {len(codes):,} were expected: one for each label, "
            "or for windows each row that was fitted."
        )
    predictions = []
    for rows in block_spans([reader]):
        no_targets = np.empty((rows.stop - rows.start, 0))
        for piece in short_pieces(Block(reader.read(rows), no_targets, None, schema, rows.start)):
            piece_codes = codes[piece.first_row :][: len(piece)]
            predictions.append(_predict(fits, piece, piece_codes, advice, unseen))
    return predictions[0] if len(predictions) == 1 else np.concatenate(predictions)


def earlier_fits(n_rows: int, series: Array | None, tied: Array | None) -> Ints:
    """For each row, the last row of its series at an earlier time, or -1.

    `tied` says which rows have the time of the one before, once they are in order of series.
    """
    order, edges = None, np.array([0, n_rows])
    if series is not None:
        order, edges = current_backend().sort_codes(series, int(series.max(initial=0)) + 1)
    before = np.arange(-1, edges[-1] - 1)
    before[edges[edges < len(before)]] = -1
    if tied is not None:
        before = before[np.maximum.accumulate(np.where(tied, 0, np.arange(len(before))))]
    if order is None:
        return before
    earlier = np.full(n_rows, -1)
    earlier[order] = np.append(order, -1)[before]
    return earlier

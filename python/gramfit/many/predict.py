"""Applying many fits to rows, each row by its group's or window's."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._tables import dense
from gramfit._types import Array, DataLike, Flags, Floats, Ints
from gramfit.backends.many import Lines
from gramfit.backends.settings import current_backend
from gramfit.columns.reader import Reader
from gramfit.many.rows import plain_pieces
from gramfit.sources.bad_values import drop_missing, raise_for_bad_value
from gramfit.sources.derived import DerivedSource
from gramfit.sources.memory import block_spans, open_features
from gramfit.sources.source import Block, Schema, Source

# A sum that is at most this share of the magnitudes of its terms is zero, but for rounding.
CANCELLED = 1e-12


class Predictor(NamedTuple):
    lines: Lines
    lacking: Lines | None  # not 0 at just those rows that have a level which the fit lacks


def _lacks(lacking: Lines, block: Block, codes: Array, unseen: str) -> Flags:
    """Which rows have a level that their fit lacks. Raises for the first, if `unseen` says so."""
    predict, x = current_backend().predict_many, block.x
    value = abs(predict(x, codes, lacking, 1)[:, 0])
    if len(rows := np.flatnonzero(value > 0)):
        sizes = Lines(abs(lacking.models), True)
        value[rows] -= CANCELLED * predict(abs(dense(x, rows)), codes[rows], sizes, 1)[:, 0]
    lacks = value > 0
    if unseen == "raise" and lacks.any():
        row = int(lacks.argmax())
        raise InputError(
            f"The level of a category at {block.locate(row)} is one that "
            "its group had no row of. predict gives NaN for such rows with ",
            Option("unseen", "nan"),
            ".",
            row=block.first_row + row,
        )
    return np.asarray(lacks)


def _predict(
    fits: Predictor, block: Block, codes: Array, advice: str | None, unseen: str
) -> Floats:
    values = current_backend().predict_many(block.x, codes, fits.lines, block.schema.n_targets)
    if not np.isfinite(values).all():
        raise_for_bad_value(block if advice else drop_missing(block), advice or "")
    if fits.lacking is not None:
        values[_lacks(fits.lacking, block, codes, unseen)] = np.nan
    return values


def _pieces(reader: Reader, schema: Schema) -> Iterator[Block]:
    for rows in block_spans([reader]):
        no_targets = np.empty((rows.stop - rows.start, 0))
        yield from plain_pieces(Block(reader.read(rows), no_targets, None, schema, rows.start))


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
    predictions = [
        _predict(fits, piece, codes[piece.first_row :][: len(piece)], advice, unseen)
        for piece in _pieces(reader, schema)
    ]
    return predictions[0] if len(predictions) == 1 else np.concatenate(predictions)


def _lacked_by_one(lacking: Floats, unseen: str, pieces: Iterable[Block]) -> Flags:
    lines = Lines(lacking[None], True)
    return np.concatenate([_lacks(lines, p, np.zeros(len(p), np.int64), unseen) for p in pieces])


def lacking_rows(lacking: Floats, schema: Schema, X: DataLike, unseen: str) -> Flags:
    """For the Fit of one group: which rows have a level that it lacks."""
    return _lacked_by_one(lacking, unseen, _pieces(open_features(X, schema), schema))


def _refused(lacking: Floats, block: Block) -> Block:
    _lacked_by_one(lacking, "raise", plain_pieces(block))
    return block


def refusing_lacked(lacking: Floats | None, source: Source) -> Source:
    """The same rows, to check the Fit of one group on. A level that it lacks raises."""
    if lacking is None:
        return source
    if source.n_rows is None:
        return DerivedSource(source, 1, partial(_refused, lacking))
    for block in source.blocks():
        _refused(lacking, block)
    return source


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

"""Passes over the rows for fits that use few of the columns."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gramfit._tables import dense, pick_columns, row_size
from gramfit._types import Floats, Ints
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Centring, Equations, rounding_noise
from gramfit.moments.sample_moments import SampleMoments
from gramfit.moments.sums import add_sums, sum_block
from gramfit.solve.exact.refine import _float64_pass, models_of
from gramfit.sources.derived import pieces
from gramfit.sources.source import Block, Schema, Source

# For so few fits, multiplying every column costs less than copying those in use.
_MOST_UNPICKED = 2


def _narrow(schema: Schema, columns: Ints, targets: Ints, block: Block) -> Iterator[Block]:
    for piece in pieces(block, min(len(columns), row_size(block.x)) // 4 + 1):
        x, y = pick_columns(piece.x, columns), pick_columns(piece.y, targets)
        yield replace(piece, x=x, y=y, schema=schema, gaps=None)


def narrowed(source: Source, columns: Ints, targets: Ints) -> Source:
    """Some columns of X and of y, each in rising order."""
    schema = Schema(len(columns), len(targets), False)
    return source.map(functools.partial(_narrow, schema, columns, targets), schema)


def narrowed_centring(centring: Centring, columns: Ints, targets: Ints) -> Centring:
    kept = np.concatenate([columns, centring.targets[targets]])
    fields = {name: getattr(centring, name)[kept] for name in ("origin", "offset", "squares")}
    return replace(centring, spread=centring.spread[columns], rounding=None, **fields)


def equations_of(source: Source, centring: Centring, moments: SampleMoments) -> Equations:
    """One pass over narrowed rows, whose means are known. `moments` are those of all columns."""
    d, offset = len(centring.spread), centring.offset * math.sqrt(centring.weight)
    cross = source.run(functools.partial(sum_block, centring.origin, None), add_sums).cross
    if (offset**2 > EPS * centring.squares).any():  # the means are so large that they were rounded
        cross -= np.outer(offset, offset[:d])
    # Each piece of a block adds a rounding error, and has over a thousand rows.
    noise = rounding_noise(moments.n_rows, d, moments.merges + moments.n_rows // 1024)
    return Equations(centring, cross[:d], cross[d:], noise + moments.row_error, moments.n_rows)


def _descents(origin: Floats, used: Ints, models: Floats, targets: Ints, block: Block) -> Floats:
    d, m, total = block.schema.n_features, len(models), np.zeros(1)
    for piece in pieces(block, m + min(len(used), row_size(block.x)) // 4):
        x, constants = pick_columns(piece.x, used), models[:, -1]
        fitted = current_backend().project(x, origin[used], models[:, :-1], constants)
        with np.errstate(all="ignore"):  # An absent row may hold anything.
            residuals = (dense(piece.y) - origin[d:]).T[targets] - fitted
        rows = Rows(piece.x, residuals.T, piece.weights)
        total = total + current_backend().column_products(rows, origin[:d])
    return total


def descents(source: Source, centring: Centring, coef: Floats, targets: Ints) -> Floats:
    """X' W r for each row of `coef`, in one pass. A target is a position in y."""
    models = models_of(centring, coef, in_both := centring.targets[targets])
    if len(coef) <= _MOST_UNPICKED:
        return _float64_pass(source, centring, models, in_both)[0]
    used = in_use(coef)
    visit = functools.partial(
        _descents, centring.origin, used, models.hi[:, np.r_[used, -1]], targets
    )
    return source.run(visit, np.add)


def in_use(coef: Floats) -> Ints:
    """The columns where some row of `coef` is not zero, and the first, so that there is one."""
    return np.append(0, 1 + np.flatnonzero(coef[:, 1:].any(axis=0)))

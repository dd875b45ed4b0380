"""Passes that sum about a given origin, so that their results merge by adding."""

import operator

import numpy as np

from gramfit._tables import columns_of, shape_of, spans
from gramfit._types import Floats, Mixed, Table
from gramfit.backends.protocol import Rows, Sums
from gramfit.backends.settings import current_backend
from gramfit.sources.source import Block

# Keeps the rows that a kernel packs in cache.
_COLUMNS_AT_ONCE = 256


def sum_block(origin: Floats, lower: Floats | None, block: Block) -> Sums:
    return current_backend().moments(block.rows, origin, centre=False, lower=lower)


def gram_of(x: Table) -> Floats:
    n, d = shape_of(x)
    rows = Rows(x, np.empty((n, 0)), None)
    return current_backend().moments(rows, np.zeros(d), centre=False).cross


def sum_columns(block: Block, origin: Floats, partners: int = 0) -> Sums:
    """In O(n d): `cross` holds only each column's products with the first `partners` targets."""
    backend, d = current_backend(), shape_of(block.x)[1]
    if isinstance(block.x, Mixed):
        return backend.column_moments(block.rows, origin, partners)
    beside = columns_of(block.y, slice(partners)) if partners else np.empty((len(block), 0))
    parts = []
    for table, shift in ((block.x, origin[:d]), (block.y, origin[d:])):
        for part in spans(len(shift), _COLUMNS_AT_ONCE):
            rows = Rows(beside, columns_of(table, part), block.weights)
            both = np.append(origin[d : d + partners], shift[part])
            parts.append(backend.moments(rows, both, centre=False))
    return parts[0]._replace(
        cross=np.concatenate([part.cross[partners:] for part in parts]),
        sums=np.concatenate([part.sums[partners:] for part in parts]),
        squares=np.concatenate([part.squares[partners:] for part in parts]),
    )


def add_sums(a: Sums, b: Sums) -> Sums:
    return Sums(*map(operator.add, a, b))

"""The rows of many small fits: the group of each, and their terms as plain columns."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gramfit._tables import shape_of
from gramfit._types import Array, Indicators, Mixed, Part, Sparse, Table
from gramfit.columns import precision
from gramfit.columns.levels import Codes, Levels, cross, recode
from gramfit.sources.bad_values import labels_of
from gramfit.sources.derived import pieces
from gramfit.sources.source import Block


def columns_in(labels: Codes) -> list[Codes]:
    """Crossed labels as a column for each set."""
    codes, levels = labels
    return [Codes(recode(codes, part.codes), part.levels) for part in levels.parts] or [labels]


def sets_of(groups: Levels) -> list[Levels]:
    """For each set, the label of each group. So they need not be distinct."""
    return [levels[codes] for codes, levels in groups.parts] or [groups]


def grouped(sets: Sequence[Codes]) -> Codes:
    """A group for each combination of labels."""
    if len(sets) == 1:
        return sets[0]
    return cross([column for labels in sets for column in columns_in(labels)])


def groups_in(block: Block) -> Codes:
    """Raises if a row that is present has no label."""
    return grouped(labels_of(block, "groups"))


def describe(groups: Levels, i: int) -> str:
    """A group's label, for a message."""
    labels = [levels.values[0] for levels in sets_of(groups[np.array([i])])]
    parts = [repr(label) if isinstance(label, str) else str(label) for label in labels]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _columns(part: Part) -> Sequence[Array]:
    if isinstance(part, tuple):
        return part
    if isinstance(part, np.ndarray):
        return tuple(part.T)
    if isinstance(part, Indicators) and part.values is None and part.codes.min(initial=0) >= 0:
        terms = part.columns.astype(np.min_scalar_type(-part.width - 1)).take(part.codes)
        return [(terms == j).view(np.uint8) for j in range(part.width)]
    columns = precision.written_out(table := Mixed((part,)), precision.roundoff_by_type(table))
    return columns if isinstance(columns, tuple) else tuple(np.asarray(columns).T)


def written_out(x: Table) -> Table:
    """With a column for each term. A plain dummy takes a byte for each row."""
    if not isinstance(x, Mixed):
        return x
    return tuple(column for part in x.parts for column in _columns(part))


def piece_width(x: Table) -> int:
    """How many numbers `written_out` makes for a row."""
    count = 1
    for part in x.parts if isinstance(x, Mixed) else ():
        if isinstance(part, Sparse | Indicators):
            plain = isinstance(part, Indicators) and part.values is None
            count += shape_of(part)[1] // (8 if plain else 1)
    return count


def plain_pieces(block: Block) -> Iterable[Block]:
    """The rows written out, in pieces short enough for that."""
    if not isinstance(block.x, Mixed):
        return [block]
    return (replace(part, x=written_out(part.x)) for part in pieces(block, piece_width(block.x)))

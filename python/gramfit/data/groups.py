"""Groups of rows: a number for each combination of labels, in sorted order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, InputTypeError
from gramfit._types import Array, Ints
from gramfit.data.bad_values import DROP_ADVICE
from gramfit.data.columns import Column
from gramfit.data.levels import Levels, cross, ranked
from gramfit.data.source import Block


class Groups(NamedTuple):
    codes: Ints  # -1 for a row that lacks a label
    levels: Levels  # crossed, if there are several sets

    @property
    def size(self) -> int:
        return len(self.levels)

    @property
    def labels(self) -> list[Array]:
        """For each set, the label of each group."""
        return [own.values[codes] for codes, own in self.levels.parts] or [self.levels.values]


def group_rows(sets: Sequence[Column]) -> Groups:
    try:
        codes, levels = ranked(cross([column.labels() for column in sets]))
    except TypeError as error:
        raise InputTypeError(f"groups must hold numbers, text or the like: {error}.") from error
    return Groups(codes.astype(np.int64), levels)


def check_labels(block: Block, codes: Ints, *, drop: bool) -> None:
    """Raise for a row that is present but has no label, unless such rows may `drop`."""
    if drop or codes.min(initial=0) >= 0:
        return
    gaps = (codes < 0) & (block.weights is None or block.weights != 0)
    for row in np.flatnonzero(gaps)[:1].tolist():
        fault = f"groups has no label at {block.locate(row)}. "
        raise InputError(fault, DROP_ADVICE, row=block.first_row + row)

"""Finding NaN, infinities and negative weights. Nothing looks until a sum has shown one."""

from dataclasses import replace
from functools import reduce

import numpy as np

from gramfit._errors import InputError, Message, advice
from gramfit._tables import dense, row_size, rows_of, shape_of, spans
from gramfit._types import Floats, Table
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Codes, about
from gramfit.sources.dropped import check_target_gaps
from gramfit.sources.source import Block

_SEARCH_NUMBERS = 1 << 19
DROP_ADVICE = advice("Pass {missing} to skip such rows.", "drop")
FILL_ADVICE = "Remove or fill such rows first."
NAN_ADVICE = advice("Remove or fill such rows first, or pass {missing} to predict NaN.", "nan")


def _squared_norms(table: Table) -> Floats:
    """NaN for a row that has a NaN, else inf for a row that has an infinite or huge value."""
    width = shape_of(table)[1]
    return current_backend().squared_norms(table, np.zeros(width), np.ones(width))


def drop_missing(block: Block) -> Block:
    """Give weight zero to the rows that have a missing value, and count them."""
    gaps, counts = current_backend().find_gaps(block.rows)
    check_target_gaps(block, counts)
    unlabelled = 0
    if block.labels:
        absent = reduce(np.logical_or, (labels.gaps() for labels in block.labels))
        absent = absent & (block.weights is None or ~(block.weights <= 0))
        gaps, unlabelled = gaps | absent, int(np.count_nonzero(absent))
    if not (dropped := int(np.count_nonzero(gaps))):
        return replace(block, to_drop=False)
    weights = ~gaps if block.weights is None else np.where(gaps, 0, block.weights)
    counts = np.append(counts, unlabelled)
    return replace(
        block, weights=weights, dropped=dropped, dropped_rows=gaps, gaps=counts, to_drop=False
    )


def labels_of(block: Block, argument: str) -> list[Codes]:
    """Each set's codes. Raises if a row that is present has no label."""
    names, sets = block.schema.set_names(argument), []
    for j, column in enumerate(block.sets(argument)):
        subject = f"{argument} column {names[j]!r}" if len(names) > 1 else argument
        with about(subject, None):
            sets.append(labels := column.labels())
        if labels.codes.min(initial=0) < 0:
            gaps = (labels.codes < 0) & (block.weights is None or block.weights > 0)
            for row in np.flatnonzero(gaps)[:1].tolist():
                fault = f"{subject} has no label at {block.locate(row)}. "
                raise InputError(fault, DROP_ADVICE, row=block.first_row + row)
    return sets


def _refusal(block: Block, row: int, column: int | None, value: float, remedy: str) -> InputError:
    """For a column of [X | y], or with None for the weights."""
    argument, where, key = "weights", block.locate(row), None
    if column is not None:
        argument, name = block.schema.describe(column)
        where, key = f"{where}, {name}", block.schema.key(column)
    if np.isnan(value):
        word, remedy = "NaN", Message("A value is missing there (NaN, null or masked). ", remedy)
    elif np.isinf(value):
        word, remedy = str(value), "Remove or replace infinite values."
    else:
        word, remedy = f"the negative value {value}", "Weights must be 0 or more."
    fault = f"{argument} has {word} at {where}. "
    return InputError(fault, remedy, row=block.first_row + row, column=key)


def raise_for_bad_value(block: Block, advice: str = DROP_ADVICE) -> None:
    """Raise for the first value that is not finite, or weight that is negative, if there is one."""
    width = row_size(block.x) + row_size(block.y)
    for part in spans(len(block), _SEARCH_NUMBERS // max(width, 1)):
        with np.errstate(over="ignore"):
            norms = _squared_norms(rows_of(block.x, part)) + _squared_norms(rows_of(block.y, part))
        suspect = ~np.isfinite(norms)
        if block.weights is not None:
            weights = block.weights[part].astype(np.float64)
            for row in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1].tolist():
                raise _refusal(block, part.start + row, None, weights[row], advice)
            suspect &= weights != 0
        suspects = part.start + np.flatnonzero(suspect)
        for span in spans(len(suspects), _SEARCH_NUMBERS // max(shape_of(block.x)[1], 1)):
            values = np.hstack([dense(block.x, rows := suspects[span]), dense(block.y, rows)])
            for row, column in np.argwhere(~np.isfinite(values))[:1].tolist():
                raise _refusal(block, int(rows[row]), column, values[row, column], advice)

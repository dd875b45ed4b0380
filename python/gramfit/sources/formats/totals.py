"""Rows that sum up others, which would wreck a fit if taken for data."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError, advice
from gramfit._types import Floats
from gramfit.sources.formats.table import Piece, Summary
from gramfit.sources.formats.text import has_match

_WORDS = "sum|summe|summa|gesamt|totaal|totale|average|avg|mean|合計|合计"
# As in "Grand total", "Total East", "Total for the year" and "Sum 2024:".
_LABEL = rf"(?i)^\s*(?:(?:\S+ )?(?:sub-?)?totals?(?: \S+| (?:for|of) .*)?|{_WORDS})[ -@]*$"
# A byte of each of those words. Rows of numbers have none, which is quick to see.
_TELLTALES = b"aAuU\xe5"
# With fewer rows, one is too often their sum by chance, as in 1, 2, 3.
_LEAST_SUMMED = 5
_ROUNDING = 1e-3
# No table has more rows that sum up all the others.
_MOST_SUMMARIES = 20
_CHOICE = advice(
    "Pass {totals} to leave out such rows, or {totals} if they are data.", "skip", "keep"
)


def may_have_label(data: bytes) -> bool:
    return any(byte in data for byte in _TELLTALES) and has_match(data, f"(?i)total|{_WORDS}")


def are_labels(cells: pa.Array) -> pa.Array:
    return pc.match_substring_regex(cells, _LABEL)


def set_aside(piece: Piece, labels: dict[int, str]) -> Piece:
    """Without the rows that have these labels."""
    kept = np.delete(np.arange(len([*piece.numbers, *piece.texts][0])), list(labels))
    locate = piece.locate
    summaries = [
        Summary(label, [col[row] for col in piece.numbers], partial(locate, row))
        for row, label in list(labels.items())[: _MOST_SUMMARIES + 1]
    ]
    numbers, texts = [col[kept] for col in piece.numbers], [col.take(kept) for col in piece.texts]
    return Piece(numbers, texts, lambda row: locate(kept[row]), piece.progress, summaries)


def _rounding(value: float) -> float:
    """How far a value may be from what it shows, given the decimals that it is written with."""
    decimals = len(f"{value:.9f}".rstrip("0").partition(".")[2])
    return max(0.5 * 10.0**-decimals, _ROUNDING * abs(value))


def _check(row: Summary, sums: Floats, counts: Floats) -> None:
    for value, total, count in zip(row.values, sums, counts, strict=True):
        if min(abs(value - total), abs(value - total / max(count, 1))) > _rounding(value):
            fault = f"{row.locate()} is labelled {row.label!r}, but it is not the sum or the mean "
            raise InputError(fault, "of all other rows. ", _CHOICE)


def _refuse_sum(piece: Piece, row: int, sums: Floats, remedy: str) -> None:
    values = np.array([column[row] for column in piece.numbers])
    shown = np.isfinite(values) & (values != 0)
    summed = np.isclose(sums[shown] / 2, values[shown], rtol=_ROUNDING, atol=0)
    if summed.all() and np.count_nonzero(values[shown] != 1) > 1:
        raise InputError(f"{piece.locate(row)} is the sum of the other rows. ", remedy)


def check_totals(pieces: Iterator[Piece], width: int, *, last_row: bool) -> Iterator[Piece]:
    """Pass a file's pieces on, then raise unless the rows that were set aside sum up the rest.

    Also raise if the first row, or with `last_row` the last, has no such label but is their sum.
    """
    sums, counts, aside = np.zeros(width), np.zeros(width), list[Summary]()
    first = final = None
    for piece in pieces:
        with np.errstate(all="ignore"):
            for j, column in enumerate(piece.numbers):
                if np.isnan(total := column.sum()):
                    total = (column := column[column == column]).sum()
                sums[j], counts[j] = sums[j] + total, counts[j] + len(column)
        aside += piece.summaries
        if len(aside) > _MOST_SUMMARIES:
            fault = f"{aside[0].locate()} is labelled {aside[0].label!r}, as are many other rows. "
            raise InputError(fault, _CHOICE)
        if width and len(piece.numbers[0]):
            first, final = first or piece, piece
        yield piece
    for row in aside:
        _check(row, sums, counts)
    if first is None or final is None or counts.max() <= _LEAST_SUMMED:
        return
    _refuse_sum(first, 0, sums, advice("Remove it, or pass {totals} if it is data.", "keep"))
    if last_row:
        remedy = advice(
            "Pass {skip_footer} if it holds totals, or {totals} if it is data.", 1, "keep"
        )
        _refuse_sum(final, len(final.numbers[0]) - 1, sums, remedy)

"""Rows that sum up others, which would wreck a fit if taken for data."""

from collections.abc import Iterator

import numpy as np

from gramfit._errors import InputError, advice
from gramfit._types import Floats
from gramfit.sources.formats.table import Piece
from gramfit.sources.formats.text import has_match

_WORDS = "sum|summe|summa|gesamt|totaal|totale|average|avg|mean|合計|合计"
# As in "Grand total", "Total East", "Total for the year" and "Sum 2024:".
LABEL = rf"(?i)^\s*(?:(?:\S+ )?(?:sub-?)?totals?(?: \S+| (?:for|of) .*)?|{_WORDS})[ -@]*$"
# A byte of each of those words. Rows of numbers have none, which is quick to see.
_TELLTALES = b"aAuU\xe5"
# With fewer rows, one is too often their sum by chance, as in 1, 2, 3.
_LEAST_SUMMED = 5
_ROUNDING = 1e-3
# No table has more rows that sum up all the others.
_MOST_TOTALS = 20


def may_have_label(data: bytes) -> bool:
    return any(byte in data for byte in _TELLTALES) and has_match(data, f"(?i)total|{_WORDS}")


def without_totals(piece: Piece) -> Piece:
    if not piece.totals:
        return piece
    kept = np.delete(np.arange(len([*piece.numbers, *piece.texts][0])), list(piece.totals))
    numbers, texts = [col[kept] for col in piece.numbers], [col.take(kept) for col in piece.texts]
    locate = piece.locate
    return Piece(numbers, texts, lambda row: locate(kept[row]), piece.progress)


def _differs(value: float, total: float, count: float) -> bool:
    """From both the sum and the mean, by more than the decimals that it is written with allow."""
    decimals = len(f"{value:.9f}".rstrip("0").partition(".")[2])
    slack = max(0.5 * 10.0**-decimals, _ROUNDING * abs(value))
    return min(abs(value - total), abs(value - total / max(count, 1))) > slack


def _refuse_sum(piece: Piece, row: int, sums: Floats, remedy: str) -> None:
    values = np.array([column[row] for column in piece.numbers])
    shown = np.isfinite(values) & (values != 0)
    summed = np.isclose(sums[shown] / 2, values[shown], rtol=_ROUNDING, atol=0)
    if summed.all() and np.count_nonzero(values[shown] != 1) > 1:
        raise InputError(f"{piece.locate(row)} is the sum of the other rows. ", remedy)


def check_totals(pieces: Iterator[Piece], width: int, *, last_row: bool) -> Iterator[Piece]:
    """Pass on a file's pieces without their totals, then raise unless those sum up the rest.

    Also raise if the first row, or with `last_row` the last, has no such label but is their sum.
    """
    sums, counts, totals = np.zeros(width), np.zeros(width), []
    first = final = None
    for piece in pieces:
        for row, label in piece.totals.items():
            totals.append((piece.locate, row, label, [column[row] for column in piece.numbers]))
        if len(totals) > _MOST_TOTALS:
            break
        yield (piece := without_totals(piece))
        with np.errstate(all="ignore"):
            for j, column in enumerate(piece.numbers):
                if np.isnan(total := column.sum()):
                    total = (column := column[column == column]).sum()
                sums[j], counts[j] = sums[j] + total, counts[j] + len(column)
        if width and len(piece.numbers[0]):
            first, final = first or piece, piece
    for locate, row, label, values in totals:
        if len(totals) > _MOST_TOTALS or any(map(_differs, values, sums, counts)):
            fault = f"{locate(row)} is labelled {label!r}, but not all such rows sum up the rest. "
            remedy = advice("Pass {totals}, or {totals} if they are data.", "skip", "keep")
            raise InputError(fault, remedy)
    if first and final and counts.max() > _LEAST_SUMMED:
        _refuse_sum(first, 0, sums, advice("Remove it, or pass {totals} if it is data.", "keep"))
        if last_row:
            choice = "Pass {skip_footer} if it holds totals, or {totals} if it is data."
            _refuse_sum(final, len(final.numbers[0]) - 1, sums, advice(choice, 1, "keep"))

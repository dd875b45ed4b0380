"""A sheet of a workbook is read as CSV, since it has the same titles, units and totals."""

import csv
import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import python_calamine as calamine

from gramfit._errors import InputError, Message, advice, list_names
from gramfit.sources.formats.cells import NULL, is_number
from gramfit.sources.formats.delimited import DelimitedFile
from gramfit.sources.formats.table import Key, ReadOptions, fold, position_in


def _cell(value: object, mark: str) -> str:
    """On one line, so that lines are numbered as the sheet's rows are."""
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return NULL if type(value).__name__ == "CellError" else " ".join(str(value).splitlines())


def _rows(book: calamine.CalamineWorkbook, index: int) -> list[list[Any]]:
    """From the sheet's first row on. A cell that is merged down fills the rows that it covers."""
    rows: list[list[Any]]
    if sys.version_info < (3, 11):  # Its last python-calamine gives errors as empty cells.
        sheet = book.get_sheet_by_index(index)
        rows, merged = sheet.to_python(skip_empty_area=False), sheet.merged_cell_ranges or []
    else:
        try:
            sheet = book.get_sheet_by_index(index, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except calamine.MergedCellsNotSupported:
            sheet, merged = book.get_sheet_by_index(index, load_merged_cells=False), []
        rows = [*sheet.to_python(skip_empty_area=False, preserve_errors=True)]
    for (top, left), (bottom, right) in merged:
        covered = [row for row in rows[top : bottom + 1] if left < len(row)]
        # A title that is merged across stays one cell, or it would pass for a header.
        wide = covered and any(isinstance(value, float) for value in covered[0])
        for row in covered:
            for j in range(left, min(right + 1, len(row)) if wide else left + 1):
                row[j] = covered[0][left]
    return [row[(sheet.start or (0, 0))[1] :] for row in rows]


def _choose(book: calamine.CalamineWorkbook, key: Key | None) -> tuple[int | None, list[list[Any]]]:
    names = book.sheet_names
    if key is not None:
        alike = [i for i, n in enumerate(names) if isinstance(key, str) and fold(n) == fold(key)]
        index = alike[0] if alike else position_in(key, len(names))
        return index, [] if index is None else _rows(book, index)
    shown = calamine.SheetVisibleEnum.Visible, calamine.SheetTypeEnum.WorkSheet
    first: tuple[int | None, list[list[Any]]] = None, []
    for index in (i for i, s in enumerate(book.sheets_metadata) if (s.visible, s.typ) == shown):
        rows = _rows(book, index)
        # A cover or a page of notes has few rows with a number and a cell beside it.
        wide = (row for row in rows if len(row) - row.count("") > 1)
        if sum(any(is_number(str(value)) for value in row) for row in wide) > 1:
            return index, rows
        first = first if first[1] else (index, rows)
    return first


def open_sheet(path: str, options: ReadOptions, keys: Sequence[Key]) -> DelimitedFile:
    try:
        with open(path, "rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
        index, rows = _choose(book, options.sheet)
    except calamine.CalamineError as error:
        fault = f"{path} is no workbook, or a damaged one: {error}. Unpack a zip archive first."
        raise InputError(fault) from None
    names, mark, text = book.sheet_names, options.decimal or ".", io.StringIO()
    choice = advice("Choose with {sheet} among "), f"{list_names(names, 30)}."
    if index is None or not rows:
        wanted = "visible sheet" if options.sheet is None else f"sheet {options.sheet!r}"
        raise InputError(f"{path} has no {wanted}, or nothing on it. ", *choice)
    csv.writer(text, lineterminator="\n").writerows([_cell(v, mark) for v in row] for row in rows)
    # Where no number has a fraction, only numbers that were typed as text can show the mark.
    marked = any(isinstance(value, float) and value % 1 for row in rows for value in row)
    decimal = mark if marked else options.decimal
    options = replace(options, sep=",", encoding="utf-8", decimal=decimal, sheet=None)
    table = DelimitedFile(path, options, keys, text.getvalue().encode())
    table.read_as = Message(f" The sheet read was {names[index]!r}. ", *choice)
    return table

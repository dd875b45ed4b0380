"""What a column of several files holds, and the type that its cells are given."""

import contextlib
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError, InputTypeError, advice
from gramfit._types import Array, DataLike
from gramfit.columns.column import Column
from gramfit.columns.libraries import CATEGORIES, DATES, TEXT
from gramfit.sources.formats.cells import EMPTY, MARKED, Kind, kind_of, read_labels
from gramfit.sources.formats.table import TableFile, fold
from gramfit.sources.table import Needs

_MOST_LISTED = 30
_JUDGED = 300
# Blank, or what pandas calls an index that has no name.
UNNAMED = re.compile(r"|Unnamed: [0-9]+|__index_level_[0-9]+__")


def default_features(files: Sequence[TableFile], taken: Collection[str]) -> tuple[list[str], str]:
    """The free columns of numbers or categories, and a note on the rest, which may be blank.

    A column that is numeric in any file counts, so one that is bad or absent in another is an
    error later, and does not vanish.
    """
    reasons: dict[str, str | None] = {}
    spellings: dict[str, str] = {}
    unnamed = {}
    for i, file in enumerate(files):
        free = sorted({*range(len(file.names))}.difference(map(file.find, taken)))
        named = [j for j in free if not UNNAMED.fullmatch(file.names[j])]
        # Blank names at the end come from a separator at the end of each line.
        last = max((j for j, name in enumerate(file.names) if name), default=0)
        for j in sorted(set(free) - set(named)):
            if j <= last or file.kinds[j].instead != EMPTY:
                unnamed[f"column {j + 1}"] = "no name, like a row index"
        for j, reason in zip(named, file.why_not_numbers(named), strict=True):
            name = file.names[j]
            first_spelling = spellings.setdefault(fold(name), name)
            name = name if i == 0 or name in reasons else first_spelling
            if reason is None or reasons.get(name, EMPTY) == EMPTY:
                reasons[name] = None if reason == CATEGORIES else reason
    left_out = unnamed | {repr(name): reason for name, reason in reasons.items() if reason}
    listed = [f"{name} ({reason})" for name, reason in left_out.items()]
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
    note = f"Left out of the features: {'; '.join(listed)}." if listed else ""
    return [name for name, reason in reasons.items() if reason is None], note


def contents(files: Sequence[TableFile], names: Sequence[str]) -> dict[str, list[str]]:
    """For each column, what it holds in each file that has values in it: "" for numbers."""
    by_file = [file.why_not_numbers([*map(file.find, names)]) for file in files]
    return {n: [why[j] or "" for why in by_file if why[j] != EMPTY] for j, n in enumerate(names)}


def text_columns(files: Sequence[TableFile], names: Sequence[str]) -> list[str]:
    holds, text = contents(files, names), (TEXT, f"mostly {TEXT}", CATEGORIES)
    texts = (n for n in names if holds[n] and all(why.startswith(text) for why in holds[n]))
    return [name for name in texts if not _spells_values(files[0], name)]


def _spells_values(file: TableFile, name: str) -> bool:
    """Whether a typed file holds numbers or dates as text, to judge by its first cells."""
    if (j := file.find(name)) in file.spelt or file.kinds[j].instead != TEXT:
        return False
    pieces = itertools.islice(file.pieces([], [j]), 1)
    cells = [cell for piece in pieces for cell in piece.texts[0].drop_null()[:_JUDGED].to_pylist()]
    kind = kind_of([str(cell).strip() for cell in cells], frozenset({""}))
    return not kind.boolean and (kind.instead or MARKED).startswith((DATES, MARKED))


def unit_of(files: Sequence[TableFile], name: str, fitted: Mapping[str, str] | None) -> str:
    """What stands beside a column's numbers. All files must agree, and so must a fit of files."""
    kinds = ((file.kinds[file.find(name)], file.path) for file in files)
    units = {kind.unit: path for kind, path in kinds if not kind.instead}
    if fitted is not None and any(units):
        units.setdefault(fitted.get(name, ""), "the fitted files")
    if len(units) > 1:
        seen = " and ".join(f"{unit or 'none'} in {path}" for unit, path in units.items())
        raise InputError(f"Column {name!r} has different units: {seen}. Convert it.", column=name)
    return next(iter(units), "")


class FileColumn:
    """Turns a column's numbers, its cells, or both, into what a frame would hold."""

    def __init__(
        self, name: str, needs: Needs, holds: Sequence[str], kinds: Sequence[Kind]
    ) -> None:
        boolean = any(kind.boolean for kind in kinds)
        other = next(filter(None, holds), "")
        self.name, self._boolean, self._dates = name, boolean, False
        # A fit whose levels are numbers needs the cells read as numbers, with their unit or comma.
        numbered = needs.texts is not None and name not in needs.texts and not other
        category = name in needs.categories and not numbered
        self._is_label = (category or name not in needs.values) and name not in needs.numbers
        if self._is_label or name in needs.numbers:
            self.as_numbers = not self._is_label
        elif needs.texts is not None:  # the fit has settled its type
            self._dates = other.startswith(DATES) and name not in needs.texts
            self.as_numbers = not self._dates and name not in needs.texts
        elif name in needs.terms and "" not in holds and other.startswith((DATES, MARKED)):
            remedy = "Convert it to plain numbers, or give each value a term with {categorical}."
            raise InputTypeError(f"Column {name!r} holds {other}. ", advice(remedy), column=name)
        else:
            self.as_numbers = not other or (name in needs.terms and "" in holds)
        exact = name in needs.exact or name in needs.labels or (boolean and name in needs.values)
        self.as_cells = exact or not self.as_numbers

    def _exactly(self, numbers: Array, cells: pa.Array) -> DataLike:
        """Whole numbers in text are integers."""
        gaps = np.isnan(numbers)
        if self._boolean:
            return pa.array(numbers != 0, mask=gaps)
        cells = pc.if_else(gaps, None, cells)
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
        if (np.abs(numbers) >= 2**53).any():
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(pa.decimal256(76, 0))
        return numbers

    def typed(self, file: TableFile, numbers: Array | None, cells: pa.Array | None) -> DataLike:
        if cells is None:
            return numbers
        if file.find(self.name) not in file.spelt:
            return file.as_labels(cells)
        if numbers is not None:
            return self._exactly(numbers, cells)
        if self._is_label:
            return Column(pa.chunked_array([cells]), TEXT, partial(read_labels, file.as_labels))
        cells = file.as_labels(cells)
        try:
            return cells.cast(pa.timestamp("us")) if self._dates else cells
        except pa.ArrowInvalid as error:
            fault = f"Column {self.name!r} must hold dates such as 2024-01-31, with no zone."
            raise InputError(f"{fault} {error}", column=self.name) from None

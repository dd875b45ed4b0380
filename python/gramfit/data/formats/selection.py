"""Which columns of which file play which part."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gramfit._errors import InputError, list_names
from gramfit.data.formats.cells import EMPTY
from gramfit.data.formats.table import Key, TableFile, fold
from gramfit.data.libraries import CATEGORIES, TEXT
from gramfit.data.source import Schema

_MOST_LISTED = 30
# Blank, or what pandas calls an index that has no name.
_UNNAMED = re.compile(r"|Unnamed: [0-9]+|__index_level_[0-9]+__")


class Columns(NamedTuple):
    """Columns by their names in the first file, and by their positions in each file."""

    names: tuple[str, ...]
    positions: list[list[int]]

    def joined(self, other: "Columns") -> "Columns":
        pairs = zip(self.positions, other.positions, strict=True)
        return Columns(self.names + other.names, [a + b for a, b in pairs])

    def split(self, chosen: Sequence[int]) -> tuple["Columns", "Columns"]:
        """The others, and those that are chosen."""

        def take(own: Sequence[int]) -> Columns:
            positions = [[at[j] for j in own] for at in self.positions]
            return Columns(tuple(self.names[j] for j in own), positions)

        return take([j for j in range(len(self.names)) if j not in chosen]), take(chosen)


def select(files: Sequence[TableFile], keys: Sequence[Key], *, by_position: bool = True) -> Columns:
    """A position means a column of the first file. The other files are matched to it by name."""
    first = files[0]
    found = [first.find(key, by_position=by_position) for key in keys]
    names = tuple(first.labels[j] for j in found)
    return Columns(names, [found, *([file.find(name) for name in names] for file in files[1:])])


def named_columns(file: TableFile) -> list[str]:
    return [name for name in file.names if not _UNNAMED.fullmatch(name)]


def numeric_columns(files: Sequence[TableFile], taken: Sequence[Columns]) -> tuple[list[str], str]:
    """The numeric columns that are not taken, and a note on the rest, which may be blank.

    A column that is numeric in any file counts, so one that is bad or absent in another is an
    error later, and does not vanish.
    """
    reasons: dict[str, str | None] = {}
    spellings: dict[str, str] = {}
    unnamed = {}
    for i, file in enumerate(files):
        used = {j for columns in taken for j in columns.positions[i]}
        free = [j for j in range(len(file.names)) if j not in used]
        named = [j for j in free if not _UNNAMED.fullmatch(file.names[j])]
        # Blank names at the end come from a separator at the end of each line.
        last = max((j for j, name in enumerate(file.names) if name), default=0)
        for j in sorted(set(free) - set(named)):
            if j <= last or file.kinds[j].instead != EMPTY:
                unnamed[f"column {j + 1}"] = "no name, like a row index"
        for j, reason in zip(named, file.why_not_numbers(named), strict=True):
            name = file.names[j]
            known = spellings.setdefault(fold(name), name)
            name = name if i == 0 or name in reasons else known
            if reason is None or reasons.get(name, EMPTY) == EMPTY:
                reasons[name] = reason
    left_out = unnamed | {repr(name): reason for name, reason in reasons.items() if reason}
    listed = [f"{name} ({reason})" for name, reason in left_out.items()]
    if len(listed) > _MOST_LISTED:
        listed[_MOST_LISTED:] = [f"and {len(listed) - _MOST_LISTED} more"]
    note = f"Left out of the features: {'; '.join(listed)}." if listed else ""
    return [name for name, reason in reasons.items() if reason is None], note


def why_not_numbers(files: Sequence[TableFile], columns: Columns) -> list[list[str]]:
    """For each column, what it holds in each file that has values in it: "" for numbers."""
    held = (file.why_not_numbers(at) for file, at in zip(files, columns.positions, strict=True))
    return [[why or "" for why in each if why != EMPTY] for each in zip(*held, strict=True)]


def text_columns(files: Sequence[TableFile], columns: Columns) -> set[int]:
    """Those that hold text in some file, and nothing else in any."""
    text, held = (TEXT, f"mostly {TEXT}", CATEGORIES), why_not_numbers(files, columns)
    return {j for j, own in enumerate(held) if own and all(why.startswith(text) for why in own)}


def select_fitted(files: Sequence[TableFile], schema: Schema, kept: Columns) -> Columns:
    """A model's features: by name, or in order where the model or a file has no names."""
    names, positions = schema.labels(), []
    nameless = all(re.fullmatch(r"x[0-9]+", name) for name in names)
    for file, taken in zip(files, kept.positions, strict=True):
        named = all(map(file.matches, names))
        partly_named = file.has_header and any(map(file.matches, names))
        if not named and not partly_named and (nameless or not file.has_header):
            present = [j for j, name in enumerate(file.names) if not _UNNAMED.fullmatch(name)]
            in_order = present if len(present) == len(names) else sorted({*present} - {*taken})
            if len(in_order) == len(names):
                file.note(f"Took the columns of {file.path} as {list_names(names)}, in that order.")
                positions.append(in_order)
                continue
        positions.append([file.find(name) for name in names])
    return Columns(names, positions)


def note_units(files: Sequence[TableFile], columns: Columns) -> None:
    """Note which columns have a unit beside their numbers. All files must agree on it."""
    held = [(f, at, f.why_not_numbers(at)) for f, at in zip(files, columns.positions, strict=True)]
    for k, name in enumerate(columns.names):
        units = {file.kinds[at[k]].unit: file.path for file, at, why in held if why[k] is None}
        if len(units) > 1:
            seen = " and ".join(f"{unit or 'none'} in {path}" for unit, path in units.items())
            raise InputError(f"Column {name!r} has different units: {seen}.", column=name)
        for unit in filter(None, units):
            files[0].note(f"Read column {name!r} in units of {unit!r}.")

"""Files as raw frames, whose columns have the types that pandas would read them as."""

import contextlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit._errors import InputError
from gramfit._types import Array, DataLike
from gramfit.data.formats.labels import NO_LABEL, read_category
from gramfit.data.formats.selection import (
    Columns,
    named_columns,
    note_units,
    select,
    why_not_numbers,
)
from gramfit.data.formats.table import ReadOptions, TableFile
from gramfit.data.sources.files import Roles, notes_of, read_pieces, select_sets
from gramfit.data.sources.frames import Chunk, Frames, Needs


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _exactly(values: Array, cells: pa.Array, boolean: bool) -> DataLike:
    """Numbers with the type of their cells: whole numbers in text are integers."""
    gaps = np.isnan(values)
    if boolean:
        return pa.array(values != 0, mask=gaps)
    cells = pc.if_else(gaps, None, cells)
    if not _is_text(cells):
        return cells
    with contextlib.suppress(pa.ArrowInvalid):
        return cells.cast(pa.int64())
    return values


class FileFrames(Frames):
    def __init__(
        self, files: Sequence[TableFile], options: ReadOptions, progress: bool | None
    ) -> None:
        self.files, self._progress = files, progress
        self._na_values = options.na_values

    @property
    def names(self) -> Sequence[str]:
        return named_columns(self.files[0])

    def names_of(self, roles: Roles) -> dict[str, object]:
        """The exact names of columns that are given in any letter case, or by position."""
        files = self.files
        return {
            "weights": None if roles.weights is None else select(files, [roles.weights]).names[0],
            "clusters": select_sets(files, "clusters", roles.clusters).names or None,
            "absorb": select_sets(files, "absorb", roles.absorb).names or None,
            "categorical": select(files, roles.categorical or ()).names,
        }

    def choose(self, needs: Needs, texts: Collection[str] | None = None) -> None:
        """If a fit says which columns are `texts`, other text in a file is dates, or a fault."""
        files, read = self.files, select(self.files, list(needs.values), by_position=False)
        held = zip(needs.values, why_not_numbers(files, read), strict=True)
        why = {name: next(filter(None, own), "") for name, own in held}
        raw, self._dates = {name for name in why if why[name]}, set[str]()
        if texts is not None:
            self._dates = {name for name in raw if "dates" in why[name] and name not in texts}
            raw = self._dates.union(texts)
        self._booleans = {
            name
            for j, name in enumerate(needs.values)
            if any(f.kinds[at[j]].boolean for f, at in zip(files, read.positions, strict=True))
        }
        self._labels = [name for name in needs.labels if name not in why]
        if not why and not self._labels:
            self._labels = [self.names[0]]  # to count the rows by
        self._numbers = [name for name in why if name not in raw]
        exact = {*needs.exact, *self._booleans}
        self._cells = [name for name in why if name in raw or name in exact] + self._labels
        note_units(files, select(files, self._numbers))

    def _text(self, name: str, cells: pa.Array) -> DataLike:
        if name in self._labels:
            return read_category(cells, self._na_values)
        if not _is_text(cells):
            return cells
        absent = pa.array(sorted(NO_LABEL.union(self._na_values)), cells.type)
        cells = pc.if_else(pc.is_in(cells, absent), None, cells)
        try:
            return cells.cast(pa.timestamp("us")) if name in self._dates else cells
        except pa.ArrowInvalid as error:
            fault = f"Column {name!r} must hold dates such as 2024-01-31, with no zone. {error}"
            raise InputError(fault, column=name) from None

    def read_with(
        self, kept: Columns, progress: bool | None
    ) -> Iterator[tuple[Chunk, list[pa.Array]]]:
        """Each chunk, and the cells of the `kept` columns."""
        numbers, cells = (select(self.files, names) for names in (self._numbers, self._cells))
        for piece in read_pieces(self.files, [numbers], cells.joined(kept), progress):
            frame: dict[str, DataLike] = dict(zip(self._numbers, piece.numbers, strict=True))
            for name, own in zip(self._cells, piece.texts, strict=False):
                if name in frame:
                    frame[name] = _exactly(frame[name], own, name in self._booleans)
                else:
                    frame[name] = self._text(name, own)
            yield Chunk(frame, {}, "the files", piece.locate), piece.texts[len(self._cells) :]

    def read(self) -> Iterator[Chunk]:
        chunk = None
        for chunk, _ in self.read_with(select(self.files, []), self._progress):
            yield chunk
        if chunk is None:
            raise ValueError(f"{self.files[0].path} has no rows of data.")

    def notes(self) -> list[str]:
        return notes_of(self.files)

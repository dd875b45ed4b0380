"""Files as a table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from gramfit._cached import cached_property
from gramfit._errors import InputError, list_names
from gramfit._types import DataLike
from gramfit.columns.categories import Keys
from gramfit.sources import file_columns
from gramfit.sources.file_columns import UNNAMED, FileColumn
from gramfit.sources.formats.opening import Paths, open_files
from gramfit.sources.formats.table import Key, Piece, ReadOptions, TableFile
from gramfit.sources.held import HeldTable
from gramfit.sources.table import Chunk, Needs


class FileTable(HeldTable):
    """The files are opened on first use. Each is matched to the first by the names of columns."""

    _listed: Sequence[str] | None = None
    copied: Sequence[str] = ()  # columns whose cells come beside each chunk, as they are

    def __init__(self, paths: Paths, options: ReadOptions) -> None:
        self._paths = list(paths) if isinstance(paths, Iterator) else paths
        self._options = options
        self._expected: Sequence[Key] = ()

    def __repr__(self) -> str:
        return f"gramfit.scan({self._paths!r})"

    @cached_property
    def files(self) -> list[TableFile]:
        return open_files(self._paths, self._options, self._expected)

    def expect(self, names: Iterable[Key]) -> None:
        self._expected = [*self._expected, *names]

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.files[0].names if not UNNAMED.fullmatch(name)]

    def has(self, name: str) -> bool:
        return bool(self.files[0].matches(name))

    def find(self, name: Key) -> str:
        """In any letter case, or by position."""
        first = self.files[0]
        return first.labels[first.find(name, by_position=True)]

    def features(self, taken: Collection[str], keys: Keys) -> tuple[Sequence[str], Keys]:
        categorical = [*map(self.find, keys)]
        if self._listed is not None:
            return self._listed, categorical
        numeric, left_out = file_columns.default_features(self.files, {*taken, *categorical})
        if not numeric and not categorical:
            self.select(None, {})
            self.first()  # raises if there are no rows, which is then the cause
            fault = f"{self.files[0].path} has no other numeric column to use as a feature. "
            raise InputError(fault, left_out)
        if left_out:
            self.files[0].notes.add(left_out)
        categorical += file_columns.text_columns(self.files, numeric)
        return sorted({*numeric, *categorical}, key=self.files[0].find), categorical

    def list_features(self, names: Sequence[str]) -> list[str]:
        """Take these as the features. Returns those that hold text, and so are categories."""
        self._listed = names
        return file_columns.text_columns(self.files, names)

    def take_in_order(self, names: Sequence[str], taken: Collection[str]) -> None:
        """Where a model or a file has no names, give the model's to the columns not `taken`."""
        nameless = list(names) == [f"x{j}" for j in range(len(names))]
        for file in self.files:
            matched = [bool(file.matches(name)) for name in names]
            if all(matched) or (file.has_header and (any(matched) or not nameless)):
                continue
            free = [j for j, name in enumerate(file.names) if not UNNAMED.fullmatch(name)]
            free = free if len(free) == len(names) else sorted({*free} - {*map(file.find, taken)})
            if len(free) == len(names):
                file.notes.add(
                    f"Took the columns of {file.path} as {list_names(names)}, in that order."
                )
                file.aliases = dict(zip(names, free, strict=True))

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        super().select(needs, beside)
        self.expect(needs.names if needs else ())
        needs = needs or Needs(self.names)
        if not needs.names:
            needs = needs._replace(labels=self.names[:1])  # to count the rows by
        self._predicting, files = needs.predicting, self.files
        self.n_bytes = sum(file.size for file in files)
        for file in files:
            file.every_row = needs.predicting
        holds = file_columns.contents(files, [*needs.values, *needs.numbers])
        self._columns = [
            FileColumn(name, needs, holds.get(name, ()), [f.kinds[f.find(name)] for f in files])
            for name in needs.names
        ]
        fitted = None if needs.units is None else dict(needs.units)
        numbers = [column.name for column in self._columns if column.as_numbers]
        self.units = tuple((n, u) for n in numbers if (u := file_columns.unit_of(files, n, fitted)))
        for name, unit in self.units:
            files[0].notes.add(f"Read column {name!r} in units of {unit!r}.")

    def _chunk(self, file: TableFile, piece: Piece) -> Chunk:
        numbers, cells = iter(piece.numbers), iter(piece.texts)
        table = {
            column.name: column.typed(
                file,
                next(numbers) if column.as_numbers else None,
                next(cells) if column.as_cells else None,
            )
            for column in self._columns
        }
        return Chunk(table, dict(zip(self.copied, cells, strict=True)), locate=piece.locate)

    def read(self) -> Iterator[Chunk]:
        numbers = [column.name for column in self._columns if column.as_numbers]
        cells = [*(column.name for column in self._columns if column.as_cells), *self.copied]
        done, empty = 0, True
        for file in self.files:
            for piece in file.pieces([*map(file.find, numbers)], [*map(file.find, cells)]):
                self.bytes_read = done + int(piece.progress * file.size)
                if len([*piece.numbers, *piece.texts][0]):
                    empty = False
                    yield self._chunk(file, piece)
            done += file.size
        if empty and not self._predicting:
            others = ", and nor have the other files" if len(self.files) > 1 else ""
            raise ValueError(f"{self.files[0].path} has no rows of data{others}.")
        if empty:
            blank = [np.empty(0)] * len(numbers), [pa.array([], pa.string())] * len(cells)
            yield self._chunk(self.files[0], Piece(*blank, str, 1.0))

    def notes(self) -> list[str]:
        return [note for file in self.files for note in sorted(file.notes)]

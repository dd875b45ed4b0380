"""Any table as chunks of raw columns. It knows nothing of the roles that they play."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from gramfit._cached import cached_property
from gramfit._errors import InputError, Message, Name, within
from gramfit._progress import progress_bar
from gramfit._types import DataLike, Floats, Units
from gramfit.columns.categories import Keys
from gramfit.columns.column import open_frame, require_columns
from gramfit.columns.label_sets import columns_of_set
from gramfit.sources.stream import Stream


def _row_of(place: str, offset: int, row: int) -> str:
    return f"row {row + offset}" + f" of {place}" * bool(place)


@dataclass(frozen=True)
class Chunk:
    """Some rows, as the user holds them."""

    table: DataLike  # a frame, a dict of columns, or an X that has no names
    beside: Mapping[str, DataLike] = field(default_factory=dict)  # by role: y, weights, labels
    place: str = ""  # such as "batch 3"
    locate: Callable[[int], str] | None = None  # names a row of it, if a number would not do
    first_row: int = 0  # in the whole table, if that is known

    @classmethod
    def within(
        cls, place: str, offset: int, table: DataLike, beside: Mapping[str, DataLike]
    ) -> "Chunk":
        """Rows of `place` from its row `offset` on."""
        return cls(table, beside, place, partial(_row_of, place, offset))

    @cached_property
    def columns(self) -> dict[str, DataLike]:
        """Empty unless the table is a frame."""
        frame = open_frame(self.table, "The table")
        return {} if frame is None or frame.flat else frame.columns

    @property
    def n_rows(self) -> int:
        """0 for what is no table. Opening it says what is wrong."""
        shape = getattr(self.table, "shape", None)
        with contextlib.suppress(TypeError):
            return int(shape[0]) if shape else len(next(iter(self.columns.values()), self.table))
        return 0

    @property
    def find_row(self) -> Callable[[int], str]:
        return self.locate or partial(_row_of, self.place, 0)

    @contextlib.contextmanager
    def placed(self) -> Iterator[None]:
        """Say where an InputError is. It counts rows within this chunk."""
        try:
            yield
        except InputError as error:
            if error.row is None:
                with within(self.place) if self.place else contextlib.nullcontext():
                    raise
            if (here := f"row {error.row}") != (there := self.find_row(error.row)):
                old, new, parts = f"at {here}", f"at {there}", Message(*error.args).parts
                parts = [part.replace(old, new) if type(part) is str else part for part in parts]
                error.args = (Message(*[f"At {there}: "] * (there not in Message(*parts)), *parts),)
            raise


class Needs(NamedTuple):
    """The columns to read, and as what. Only a file, whose cells have no type, tells them apart."""

    values: Collection[str] = ()  # as the table holds them: numbers, text or dates
    exact: Collection[str] = ()  # those of the values in which integers must stay integers
    labels: Collection[str] = ()  # values that are only told apart
    numbers: Collection[str] = ()
    terms: Collection[str] = ()  # those of the values that are a feature or a term by themselves
    categories: Collection[str] = ()  # those of the values that only stand for levels
    texts: Collection[str] | None = None  # those of the values that held text, if a fit has been
    units: Units = None  # those of that fit
    predicting: bool = False  # every row is to get a result

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.values, *self.numbers, *self.labels]))

    def uncrossed(self, has: Callable[[str], bool]) -> "Needs":
        """With the columns of each crossed set of labels in place of its name."""
        labels = [column for name in self.labels for column in columns_of_set(name, has)]
        return self._replace(labels=labels)


class TableSource(Stream[Chunk]):
    """One reading of a user's table. `select` comes before any pass."""

    n_rows: int | None = None  # known if the rows are at hand
    # The advice if two readings differ, for rows that are made anew each time.
    if_changed: str | None = None
    progress: bool | None = False
    units: Units = None  # of the selected columns
    numbered = False  # whether `Chunk.first_row` is needed, even at the cost of a reading

    @property
    def names(self) -> Sequence[str]:
        """Of all the columns. An array has none."""
        return list(self.sample().columns)

    def expect(self, names: Iterable[str]) -> None:
        """A hint, before `names` is read: these help to find the header of a file."""

    def has(self, name: str) -> bool:
        return name in self.names

    def find(self, name: str) -> str:
        """The exact name of a column. Raises if there is none."""
        require_columns("The table", self.names, [name])
        return name

    def features(self, taken: Collection[str], keys: Keys) -> tuple[Sequence[str] | None, Keys]:
        """The features, and the `keys` of categories as they spell them.

        None stands for all that are not `taken`.
        """
        return None, keys

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        """Read only these columns, or all for None, and pair the rows with the values `beside`."""
        for role in beside:
            fault = "This table is read a chunk at a time, so "
            raise InputError(fault, Name(role), " must name columns of it.")

    def first(self) -> Chunk:
        """The first chunk, which the first pass has too."""
        raise NotImplementedError

    def sample(self) -> Chunk:
        """A chunk that shows the types of the columns. It may have no rows."""
        return self.first()

    def held(self) -> "TableSource":
        """The same rows for a fit of several passes, kept in memory if they are small enough."""
        return self

    def apply(self, function: Callable[[Chunk], Floats], shape: tuple[int, ...]) -> DataLike:
        """The results for all the rows, in order. Each row's has this shape."""
        return np.concatenate(self.run(lambda chunk: [function(chunk)], add))

    def notes(self) -> list[str]:
        """What was left out or skipped. Some of it is known only after a pass."""
        return []


class MemoryTable(TableSource):
    """Rows that are at hand, as one chunk."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk, self.n_rows = chunk, chunk.n_rows

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        if beside:
            self._chunk = replace(self._chunk, beside=beside)

    def first(self) -> Chunk:
        return self._chunk

    def parts(self) -> Iterator[Chunk]:
        yield self._chunk


def _drained(chunks: list[Chunk]) -> Iterator[Chunk]:
    """Lets go of each chunk once it has been used."""
    while chunks:
        yield chunks.pop(0)


class SerialTable(TableSource):
    """Chunks that come one after another. A look ahead is carried on by the next pass."""

    n_bytes: int | None = None  # if known, progress is shown in bytes
    bytes_read = 0
    _ahead: list[Chunk]
    _rest: Iterator[Chunk] | None = None

    def read(self) -> Iterator[Chunk]:
        """One reading, of at least one chunk."""
        raise NotImplementedError

    def _numbered(self) -> Iterator[Chunk]:
        count = 0
        for chunk in self.read():
            numbered, count = replace(chunk, first_row=count), count + chunk.n_rows
            del chunk
            yield numbered

    def look_ahead(self) -> Iterator[Chunk]:
        """The chunks of the next pass, which keeps those that are taken from here."""
        if self._rest is None:
            self._ahead, self._rest = [], self._numbered()
        yield from self._ahead
        for chunk in self._rest:
            self._ahead.append(chunk)
            yield chunk

    def first(self) -> Chunk:
        return next(self.look_ahead())

    def parts(self) -> Iterator[Chunk]:
        rest, self._rest = self._rest, None
        chunks = self._numbered() if rest is None else itertools.chain(_drained(self._ahead), rest)
        return self._shown(chunks)

    def _shown(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        if self.progress is False:
            yield from chunks
            return
        with progress_bar(self.n_bytes, "B" if self.n_bytes else " rows", self.progress) as bar:
            for chunk in chunks:
                yield chunk
                bar.update(self.bytes_read - bar.n if self.n_bytes else chunk.n_rows)

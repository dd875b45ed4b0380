"""Files as a Source."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from gramfit._checks import split_names
from gramfit._errors import InputError, Name, list_names
from gramfit._progress import progress_bar
from gramfit._types import Array, Mixed, Part, Table
from gramfit.data.bad_values import DROP_ADVICE, drop_missing
from gramfit.data.categories import Labels
from gramfit.data.columns import Column
from gramfit.data.formats.labels import read_category, read_labels
from gramfit.data.formats.opening import Paths, open_files
from gramfit.data.formats.selection import (
    Columns,
    note_units,
    numeric_columns,
    select,
    text_columns,
)
from gramfit.data.formats.table import Key, Piece, ReadOptions, TableFile
from gramfit.data.label_sets import check_sets
from gramfit.data.source import Block, Schema, SerialSource


def _find_row(locate: Callable[[int], str], first_row: int, row: int) -> str:
    return locate(row - first_row)


class Roles(NamedTuple):
    """The columns that a user asks for."""

    targets: Sequence[Key]
    single_target: bool
    features: Sequence[Key] | None = None
    weights: Key | None = None
    clusters: Sequence[Key] | None = None
    absorb: Sequence[Key] | None = None
    categorical: Sequence[Key] | None = None


def _split(key: Key) -> list[Key]:
    return [*split_names(key)] if isinstance(key, str) and "," in key else [key]


def select_sets(files: Sequence[TableFile], argument: str, keys: Sequence[Key] | None) -> Columns:
    """ "A,B" is two columns, unless one has that name."""
    lists = ([key] if files[0].matches(str(key)) else _split(key) for key in keys or ())
    sets = select(files, [key for listed in lists for key in listed])
    if keys:
        check_sets(argument, sets.names)
    return sets


def read_pieces(
    files: Sequence[TableFile], numbers: Sequence[Columns], texts: Columns, progress: bool | None
) -> Iterator[Piece]:
    """One reading of all files, under one progress bar."""
    done = 0
    with progress_bar(sum(file.size for file in files), "B", progress) as bar:
        for i, file in enumerate(files):
            wanted = [j for columns in numbers for j in columns.positions[i]]
            for piece in file.pieces(wanted, texts.positions[i]):
                yield piece
                bar.update(done + int(piece.progress * file.size) - bar.n)
            done += file.size


def notes_of(files: Sequence[TableFile]) -> list[str]:
    return [note for file in files for note in sorted(file.notes)]


class FileSource(SerialSource):
    def __init__(
        self,
        paths: Paths,
        roles: Roles,
        options: ReadOptions,
        *,
        drop: bool = False,
        progress: bool | None = False,
    ) -> None:
        weights = [] if roles.weights is None else [roles.weights]
        labels = [*(roles.clusters or ()), *(roles.absorb or ())]
        keys = [*roles.targets, *(roles.features or ()), *weights, *labels]
        keys += roles.categorical or ()
        keys += [part for key in labels for part in _split(key) if part != key]
        self.files = files = open_files(paths, options, keys)
        clusters = select_sets(files, "clusters", roles.clusters)
        absorb = select_sets(files, "absorb", roles.absorb)
        # A column that is in both is read once.
        labels = [*dict.fromkeys(clusters.positions[0] + absorb.positions[0])]
        taken = [select(files, wanted) for wanted in (roles.targets, weights, labels)]
        self._y, self._weights, self._labels = taken
        if len(set(self._labels.names)) < len(labels):
            raise InputError(f"Two columns of labels in {files[0].path} have one name. Rename one.")
        features, self._left_out = roles.features, ""
        named = select(files, roles.categorical or ())
        if features is None:
            numeric, self._left_out = numeric_columns(files, [*taken, named])
            features = [*numeric, *dict.fromkeys(named.names)]
            if named.names:
                features = sorted(features, key=files[0].find)
        if not features:
            if not any(len(piece.texts[0]) for piece in read_pieces(files, [], self._y, False)):
                raise self._no_rows()
            fault = f"{files[0].path} has no other numeric column to use as a feature. "
            raise InputError(fault, self._left_out)
        self._x = select(files, features, by_position=roles.features is not None)
        x, y = self._x.names, self._y.names
        if repeated := [name for name, count in Counter([*x, *y]).items() if count > 1]:
            raise InputError(f"{list_names(repeated)} is given more than once. Give it one part.")
        for name in (name for name in named.names if name not in x):
            fault = f" has {name!r}, which is not among the features."
            raise InputError(Name("categorical"), fault, column=name)
        categorical = sorted({*map(x.index, named.names)} | text_columns(files, self._x))
        self._x, self._categories = self._x.split(categorical)
        for columns in (self._x, self._y, self._weights):
            note_units(files, columns)
        self.schema = Schema(
            len(x),
            len(y),
            roles.single_target,
            x,
            y,
            label_sets=(
                *(("clusters", name) for name in clusters.names),
                *(("absorb", name) for name in absorb.names),
            ),
            categorical=tuple(categorical),
        )
        self._na_values = options.na_values
        self._drop, self._progress = drop, progress

    def _no_rows(self) -> ValueError:
        others = ", and nor have the other files" if len(self.files) > 1 else ""
        return ValueError(f"{self.files[0].path} has no rows of data{others}.")

    def notes(self) -> list[str]:
        """What was left out or skipped. Some of it is known only after a pass."""
        return notes_of(self.files) + [self._left_out] * bool(self._left_out)

    def _features(self, numbers: Sequence[Array], texts: Sequence[pa.Array]) -> Table:
        """The numbers and the categories, side by side again."""
        if not texts:
            return tuple(numbers)
        parts, start = list[Part](), 0
        for done, (j, cells) in enumerate(zip(self.schema.categorical, texts, strict=True)):
            view = read_category(cells, self._na_values).labels()
            labels = Labels.of(view)
            parts += [tuple(numbers[start : j - done]), labels]
            start = j - done
        return Mixed(tuple(filter(None, [*parts, tuple(numbers[start:])])))

    def _read_labels(self, piece: Piece, weights: Array | None) -> dict[str, Column]:
        sets = {}
        for name, cells in zip(self._labels.names, piece.texts, strict=False):
            sets[name] = read_labels(cells, self._na_values)
            gaps = sets[name].gaps() & (weights is None or weights != 0)
            if gaps.any() and not self._drop:
                label = "cluster label" if name in self.schema.cluster_names else "label"
                fault = f"{piece.locate(int(gaps.argmax()))}, column {name!r} has no {label}. "
                raise InputError(fault, DROP_ADVICE, column=name)
        return sets

    def blocks(self) -> Iterator[Block]:
        d, end = len(self._x.names), len(self._x.names) + self.schema.n_targets
        texts, n_sets = self._labels.joined(self._categories), len(self._labels.names)
        numbers, count = [self._x, self._y, self._weights], 0
        for piece in read_pieces(self.files, numbers, texts, self._progress):
            if not len(piece.numbers[0]):
                continue
            weights = piece.numbers[end] if self._weights.names else None
            sets = self._read_labels(piece, weights)
            block = Block(
                self._features(piece.numbers[:d], piece.texts[n_sets:]),
                tuple(piece.numbers[d:end]),
                weights,
                self.schema,
                count,
                labels=tuple(sets[name] for _, name in self.schema.label_sets),
                find_row=partial(_find_row, piece.locate, count),
            )
            count += len(block)
            yield drop_missing(block) if self._drop else block
        if not count:
            raise self._no_rows()

"""Data that is all in memory, or mapped into it, as a Source."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from gramfit._cached import cached_property
from gramfit._errors import InputError
from gramfit._tables import columns_of, spans
from gramfit._types import DataLike, Table
from gramfit.columns.categories import Keys, open_table
from gramfit.columns.column import Column, open_frame
from gramfit.columns.label_sets import open_sets
from gramfit.columns.reader import Reader, check_length, check_width
from gramfit.columns.views import IN_PLACE
from gramfit.sources.bad_values import DROP_ADVICE, FILL_ADVICE, drop_missing
from gramfit.sources.coding import encode
from gramfit.sources.source import Block, Schema, Source, T

# The most numbers that a block copies: 8 MB.
_COPIED_NUMBERS = 1 << 20
# Shorter blocks of wide data would spend their time merging d by d sums.
_LEAST_ROWS_PER_COLUMN = 2
_MOST_WIDE_ROWS = 4096
# Stands for y in a pass that needs none.
NO_TARGETS = object()


def open_features(data: DataLike, schema: Schema) -> Reader:
    """Open an X that must have the features of `schema`. A frame's are matched by name."""
    if isinstance(data, Reader):
        return data
    names, keys = schema.feature_names, schema.categorical
    if names is None and (frame := open_frame(data, "X")):
        # A fit of an array reports the names x0, x1, ... Any other names go by position.
        names = schema.labels() if frame.columns.keys() >= set(schema.labels()) else None
    reader = open_table(data, keys, names, schema.n_features) if keys else Reader(data, "X", names)
    check_width(reader.n_cols, schema.n_features, flat=reader.flat)
    return reader


def block_spans(readers: Sequence[Reader], scratch: int = 0) -> list[slice]:
    """Ranges of rows that copy little when read. `scratch` counts the caller's numbers per row."""
    n_rows, copied = readers[0].n_rows, scratch
    cuts = {0, n_rows}
    for reader in readers:
        copied += reader.copied_cols
        cuts.update(reader.cuts)
    if len(cuts) <= 2 and copied * n_rows <= _COPIED_NUMBERS:
        return [slice(0, n_rows)]
    least = min(_LEAST_ROWS_PER_COLUMN * readers[0].n_cols, _MOST_WIDE_ROWS, n_rows // 16)
    step = max(_COPIED_NUMBERS // copied, least) if copied else n_rows
    return [
        slice(start + part.start, start + part.stop)
        for start, stop in itertools.pairwise(sorted(cuts))
        for part in spans(stop - start, step)
    ]


def check_indexes(arguments: dict[str, DataLike]) -> None:
    for name, data in list(arguments.items()):
        if isinstance(data, Mapping):
            arguments |= {f"{name}[{key!r}]": column for key, column in data.items()}
    indexes = [(name, data.index) for name, data in arguments.items() if hasattr(data, "iloc")]
    for (first, expected), (name, index) in itertools.pairwise(indexes):
        if not index.equals(expected):
            raise InputError(
                f"{name} and {first} have different pandas indexes, so their rows may not match. "
                f"Align them with {name}.loc[{first}.index], or pass {name}.to_numpy() to pair "
                "rows by position."
            )


def _as_block(X: DataLike, y: DataLike, weights: DataLike) -> Block | None:
    """Plain arrays of the right shapes, in which there is nothing to convert or to refuse."""
    for array in (X, y) if weights is None else (X, y, weights):
        plain = type(array) is np.ndarray and array.dtype in IN_PLACE and 0 < array.ndim < 3
        if not (plain and array.size and len(array) == len(X)):
            return None
    if weights is not None and weights.ndim > 1:
        return None
    x, targets = X[:, None] if X.ndim == 1 else X, y[:, None] if y.ndim == 1 else y
    return Block(x, targets, weights, Schema(x.shape[1], targets.shape[1], y.ndim == 1))


def _shifted(find_row: Callable[[int], str], first_row: int, row: int) -> str:
    return find_row(row - first_row)


class MemorySource(Source):
    """Arrays and frames. If `like` is given, the columns must be its columns.

    X may have categories if `categorical` is not None. It lists those whose dtype is not one.
    `labels` has the sets of each role, such as `clusters` and `absorb`.
    """

    n_rows: int
    _labels: Sequence[Column] = ()
    _place: tuple[int, Callable[[int], str]] = 0, Block.find_row

    def __init__(
        self,
        X: DataLike,
        y: DataLike,
        weights: DataLike = None,
        *,
        categorical: Keys | None = None,
        drop: bool = False,
        like: Schema | None = None,
        needs_features: bool = True,
        **labels: DataLike,
    ) -> None:
        self._drop, self._advice, self._unseen = drop, FILL_ADVICE, "raise"
        labels = labels and {role: sets for role, sets in labels.items() if sets is not None}
        self._plain = None if labels or categorical or drop or like else _as_block(X, y, weights)
        if self._plain is not None:
            self.schema, self.n_rows = self._plain.schema, len(X)
            self.spans = [slice(0, len(X))]
            return
        if like:
            x = open_features(X, like.columns)
        else:
            x = Reader(X, "X") if categorical is None else open_table(X, categorical)
        targets = Reader(np.empty((x.n_rows, 0)) if y is NO_TARGETS else y, "y")
        if like and like.target_names and set(like.target_names) == set(targets.names or ()):
            targets = Reader(y, "y", like.target_names)
        readers = {"X": x, "y": targets}
        if weights is not None:
            readers["weights"] = Reader(weights, "weights")
            if readers["weights"].n_cols != 1:
                raise InputError("weights must have one number for each row.")
        sets: dict[tuple[str, str], Column] = {}
        for role, given in labels.items():
            opened = open_sets(given, role, x.n_rows, like.set_names(role) if like else ())
            sets |= {(role, name): column for name, column in opened.items()}
        order = [key for key in like.label_sets if key in sets] if like else sets
        self._labels = [sets[key] for key in order]
        may_be_empty = {"X": like or not needs_features, "y": y is NO_TARGETS}
        for name, reader in readers.items():
            check_length(name, reader.n_rows, x.n_rows)
            if reader.n_cols == 0 and not may_be_empty.get(name):
                raise InputError(f"{name} has no columns.")
        if like and targets.n_cols != like.n_targets:
            raise InputError(f"y has {targets.n_cols} column(s), but {like.n_targets} were fitted.")
        check_indexes({"X": X, "y": y, "weights": weights, **labels})
        self.schema = like or Schema(
            x.n_cols,
            targets.n_cols,
            targets.flat,
            x.names,
            targets.names,
            label_sets=tuple(sets),
            categorical=x.categorical,
        )
        self.n_rows, self._readers = x.n_rows, list(readers.values())
        # Dropping makes new weights, and flags for the rows. Labels have such arrays anyway.
        self.spans = block_spans(self._readers, scratch=int(drop and not sets))

    @cached_property
    def _readers(self) -> list[Reader]:
        """Plain arrays need them only if a part is read."""
        assert self._plain is not None
        return [Reader(array, "X") for array in self._plain.rows if array is not None]

    def coded(self, schema: Schema, unseen: str = "raise") -> "MemorySource":
        """The same rows to fit, with the terms of a schema that was learnt from them."""
        source = copy.copy(self)
        source.schema, source._advice, source._unseen = schema, DROP_ADVICE, unseen
        return source

    def place(self, first_row: int, find_row: Callable[[int], str]) -> None:
        """Say where these rows stand in a table, and how messages name one of them."""
        self._place = first_row, (shifted := partial(_shifted, find_row, first_row))
        if self._plain is not None:
            self._plain = replace(self._plain, first_row=first_row, find_row=shifted)

    def _read(self, rows: slice) -> Block:
        if self._plain is not None and rows == self.spans[0]:
            return self._plain
        x, y, *rest = (reader.read(rows) for reader in self._readers)
        weights = next((w[0] if isinstance(w, tuple) else np.asarray(w)[:, 0] for w in rest), None)
        return Block(
            x,
            y,
            weights,
            self.schema.columns,
            self._place[0] + rows.start,
            self._place[1],
            labels=tuple(labels[rows] for labels in self._labels),
            to_drop=self._drop,
        )

    @cached_property
    def _complete_rows(self) -> Block:
        return drop_missing(self._read(self.spans[0]))

    def block(self, rows: slice) -> Block:
        if self._drop and self._labels and self.spans == [rows]:
            block = self._complete_rows  # a fit with labels makes several passes
        else:
            block = drop_missing(self._read(rows)) if self._drop else self._read(rows)
        if not self.schema.given:
            return block
        return encode(self.schema, block, self._advice, self._unseen)

    def run_first(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        self.passes += 1
        read = self.block if self._labels or self.schema.given else self._read
        return reduce(merge, (visit(read(rows)) for rows in self.spans))

    def whole(self) -> Block | None:
        if self._plain is not None:
            return self._plain
        return self.block(self.spans[0]) if len(self.spans) == 1 else None

    def features(self, columns: slice) -> Table:
        if self.schema.given:
            return columns_of(self._all_terms, columns)
        return self._readers[0].read(slice(0, self.n_rows), columns)

    @cached_property
    def _all_terms(self) -> Table:
        return self.block(slice(0, self.n_rows)).x

    def parts(self) -> Iterator[Block]:
        return map(self.block, self.spans)

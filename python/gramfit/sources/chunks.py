"""Chunks of rows that arrive apart, and must have the same columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._errors import InputError, Name, advice, list_names
from gramfit._types import DataLike
from gramfit.columns.categories import Keys
from gramfit.columns.column import open_frame
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Block, MappedSource, Schema, Source
from gramfit.sources.table import Chunk, TableSource

_SAME = "All rows must have the same columns."


def _sides(schema: Schema) -> dict[str, tuple[int, tuple[str, ...] | None]]:
    x, y = (schema.n_features, schema.feature_names), (schema.n_targets, schema.target_names)
    return {"X": x, "y": y}


def join_schemas(earlier: Schema, new: Schema) -> Schema:
    """The columns of both, in the order of `earlier`. Those with no names match by position."""
    if new == earlier:
        return earlier
    for side, (count, names) in _sides(new).items():
        before, known = _sides(earlier)[side]
        if names and known and (uneven := sorted({*names} ^ {*known})):
            fault = f"{side} has the column(s) {list_names(uneven)} in only some rows. "
            raise InputError(fault, _SAME, column=uneven[0])
        if count != before:
            raise InputError(
                f"{side} has {count} column(s), but earlier rows have {before}. ", _SAME
            )
    joined = replace(
        earlier,
        feature_names=earlier.feature_names or new.feature_names,
        target_names=earlier.target_names or new.target_names,
    )
    order = column_order(joined, new)
    if odd := sorted({order.index(j) for j in new.categorical} ^ {*earlier.categorical}):
        fault = f"X has {list_names([joined.labels()[j] for j in odd])} as categories in some rows "
        raise InputError(
            fault, advice("and as numbers in others. Give all the same {categorical}.")
        )
    return joined


def column_order(joined: Schema, schema: Schema) -> list[int]:
    """Where each column of [X | y] in `joined` stands in `schema`."""
    order: list[int] = []
    for side, (count, names) in _sides(schema).items():
        places = {name: j for j, name in enumerate(names or (), len(order))}
        if names and (wanted := _sides(joined)[side][1]):
            order += [places[name] for name in wanted]
        else:
            order += range(len(order), len(order) + count)
    return order


def is_blank(X: DataLike, y: DataLike) -> bool:
    """Whether it is empty as [] is, whose shape says nothing about the columns."""
    empty = not X if isinstance(X, list | tuple) else getattr(X, "shape", None) in ((0,), (0, 0))
    return empty and np.shape(y)[:1] == (0,)


def open_chunk(
    earlier: Schema | None,
    X: DataLike,
    y: DataLike,
    weights: DataLike = None,
    *,
    categorical: Keys = (),
    drop: bool = False,
    **labels: DataLike,
) -> MemorySource:
    """Open rows that must have the columns of `earlier` rows, if there were any."""
    if earlier and earlier.categorical:
        by_name = (frame := open_frame(X, "X")) and not frame.flat
        keys = map(earlier.key, earlier.categorical) if by_name else earlier.categorical
        categorical = [*categorical, *keys]
    chunk = MemorySource(X, y, weights, categorical=categorical, drop=drop, **labels)
    if earlier is None or chunk.schema == earlier:
        return chunk
    for role in {role for role, _ in earlier.label_sets}.symmetric_difference(labels):
        raise InputError(Name(role), " has labels for some rows and none for others.")
    joined = join_schemas(earlier, chunk.schema)
    return MemorySource(X, y, weights, drop=drop, like=joined, **labels)


Opening = Callable[[Chunk], MemorySource]


def open_placed(opening: Opening, chunk: Chunk) -> MemorySource:
    """With messages that say where the chunk stands in its table."""
    with chunk.placed():
        source = opening(chunk)
    if chunk.place or chunk.locate:
        source.place(chunk.first_row, chunk.find_row)
    return source


def _blocks(opening: Opening, chunk: Chunk) -> Iterator[Block]:
    return open_placed(opening, chunk).blocks()


class _ChunkSource(MappedSource):
    def __init__(self, table: TableSource, opening: Opening, schema: Callable[[], Schema]) -> None:
        super().__init__(table, partial(_blocks, opening), None)
        self._get_schema = schema

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        return self._get_schema()


def source_of(table: TableSource, opening: Opening, schema: Callable[[], Schema]) -> Source:
    """The rows that `opening` makes of each chunk, which have the columns of `schema`."""
    if table.n_rows is not None:
        return open_placed(opening, table.first())
    return _ChunkSource(table, opening, schema)

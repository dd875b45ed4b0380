"""Dask arrays and data frames as a Source, whose passes are tree reductions."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from gramfit._errors import InputError, within
from gramfit._types import DataLike
from gramfit.data.categories import Keys
from gramfit.data.columns import require_columns
from gramfit.data.source import Block, Schema, Source, T
from gramfit.data.sources.chunks import placed_blocks
from gramfit.data.sources.dask.alignment import UNPROVEN, Alignment, no_rows, prepare
from gramfit.data.sources.memory import MemorySource
from gramfit.data.views import objects

# For an argument that is a dict, the key under which each of its columns travels by itself.
_Sets = dict[str, dict[str, str]]


class _UnpairedError(Exception):
    """Partitions that were guessed to hold the same rows may not."""


def _gathered(parts: dict[str, DataLike], sets: _Sets) -> dict[str, DataLike]:
    """Put each dict of label sets together again."""
    for argument, keys in sets.items():
        parts[argument] = {name: parts.pop(key) for name, key in keys.items()}
    return parts


class _Opener(NamedTuple):
    """What a task needs to read a partition. Unlike the Source, it holds no Dask collection."""

    names: list[str]
    sets: _Sets
    schema: Schema
    drop: bool
    proof: Callable[[DataLike], bool] | None
    guessed: bool

    def run(
        self,
        visit: Callable[[Block], T],
        merge: Callable[[T, T], T],
        parts: Sequence[DataLike],
        number: int,
        first_row: int,
    ) -> T:
        try:
            with within(f"partition {number}"):
                given = _gathered(dict(zip(self.names, parts, strict=True)), self.sets)
                chunk = MemorySource(**given, drop=self.drop, like=self.schema)
        except InputError as error:
            if self.guessed:
                raise _UnpairedError("gramfit will count the rows, and pair them anew.") from error
            raise
        if self.proof and not self.proof(parts[0].index):
            raise InputError(UNPROVEN)
        return reduce(merge, map(visit, placed_blocks(chunk, f"partition {number}", first_row)))


def _with_labels(X: DataLike, sets: dict[str, DataLike]) -> dict[str, DataLike]:
    """X and the sets, where a name or a list of distinct names stands for those columns of X."""
    columns, taken, given = list(getattr(X, "columns", ())), set[str](), {}
    for argument, labels in sets.items():
        if isinstance(labels, str):
            require_columns("X", columns, labels := [labels])
        if isinstance(labels, list | tuple):
            names = {name for name in labels[: len(columns)] if isinstance(name, str)} & {*columns}
            if names and len(names) == len(labels):
                labels, taken = X[list(labels)], taken | names
            else:
                labels = objects(labels)
        given[argument] = labels
    return {"X": X[[name for name in columns if name not in taken]] if taken else X, **given}


class DaskSource(Source):
    """Rows stay where Dask has them: only what a pass makes of each partition travels."""

    def __init__(
        self,
        X: DataLike,
        y: DataLike,
        weights: DataLike,
        clusters: DataLike,
        absorb: DataLike = None,
        *,
        drop: bool,
        categorical: Keys = (),
    ) -> None:
        given = _with_labels(X, {"clusters": clusters, "absorb": absorb})
        given = {"X": given.pop("X"), "y": y, "weights": weights, **given}
        sets: _Sets = {}
        for argument in ("clusters", "absorb"):
            if isinstance(given[argument], Mapping):
                columns = given.pop(argument)
                keys = sets[argument] = {name: f"{argument}[{name!r}]" for name in columns}
                for name, column in columns.items():
                    given[keys[name]] = objects(column) if isinstance(column, list) else column
        arguments = {k: prepare(k, v) for k, v in given.items() if v is not None or k in "Xy"}
        empty = {name: no_rows(data) for name, data in arguments.items()}
        self.schema = MemorySource(**_gathered(empty, sets), categorical=categorical).schema
        self._alignment = alignment = Alignment(arguments)
        guess = alignment.pair_by_number()
        self._opener = _Opener([*arguments], sets, self.schema, drop, alignment.proof, bool(guess))
        self._partitions = guess or alignment.pair_by_row()

    def _run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        run = partial(self._opener.run, visit, merge)
        partitions = (
            (parts, {"number": number, "first_row": first_row})
            for parts, number, first_row in self._partitions
        )
        try:
            return self._alignment.graph.run(run, merge, partitions)
        except _UnpairedError:
            self._opener = self._opener._replace(guessed=False)
        self._partitions = self._alignment.pair_by_row()
        return self._run(visit, merge)

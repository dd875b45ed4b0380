"""Dask arrays and data frames as a table, whose passes are tree reductions."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gramfit._errors import InputError, within
from gramfit._types import DataLike, Floats
from gramfit.columns.label_values import objects
from gramfit.columns.reader import check_length
from gramfit.sources.dask.alignment import UNPROVEN, Alignment, no_rows, prepare
from gramfit.sources.dask.task_graph import TaskGraph
from gramfit.sources.memory import check_indexes
from gramfit.sources.roles import LABELS
from gramfit.sources.stream import T
from gramfit.sources.table import Chunk, Needs, TableSource


class _UnpairedError(Exception):
    """Partitions that were guessed to hold the same rows may not."""


class _Opener(NamedTuple):
    """What a task needs to make a chunk. Unlike the table, it holds no Dask collection."""

    names: list[str]  # of the collections, X first
    sets: dict[str, dict[str, str]]  # for a role given as a dict: each key's entry in `names`
    proof: Callable[[DataLike], bool] | None = None
    guessed: bool = False

    def chunk(
        self, parts: Sequence[DataLike], number: int = 0, offset: int = 0, first_row: int = 0
    ) -> Chunk:
        """From row `offset` of partition `number` of X, which is `first_row` of the table."""
        given = dict(zip(self.names, parts, strict=True))
        try:
            with within(f"partition {number}"):
                for name, part in given.items():
                    check_length(name, part.shape[0], parts[0].shape[0])
                check_indexes(dict(given))
        except InputError as error:
            if self.guessed:
                raise _UnpairedError("gramfit will count the rows, and pair them anew.") from error
            raise
        if self.proof and len(parts[0]) and not self.proof(parts[0].index):
            raise InputError(UNPROVEN)
        for role, names in self.sets.items():
            given[role] = {name: given.pop(key) for name, key in names.items()}
        chunk = Chunk.within(f"partition {number}", offset, given.pop("X"), given)
        return replace(chunk, first_row=first_row)

    def visit(self, visit: Callable[[Chunk], T], parts: Sequence[DataLike], **place: int) -> T:
        return visit(self.chunk(parts, **place))


def _applied(function: Callable[[Chunk], Floats], rows: DataLike) -> Floats:
    return function(Chunk(rows))


class DaskTable(TableSource):
    """Rows stay where Dask has them: only what a pass makes of each partition travels."""

    if_changed = "Persist the data first, or pass refine=False to read it once."
    _alignment: Alignment | None = None

    def __init__(self, X: DataLike) -> None:
        self._X = prepare("X", X)

    @property
    def names(self) -> Sequence[str]:
        return list(Chunk(no_rows(self._X)).columns)

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        if needs is not None and self.names:
            wanted = set(map(self.find, needs.names)) or {self.names[0]}
            self._X = self._X[[name for name in self._X.columns if str(name) in wanted]]
        given, sets = {"X": self._X}, {}
        for role, values in beside.items():
            columns = {role: values}
            if role in LABELS and isinstance(values, Mapping):
                sets[role] = {name: f"{role}[{name!r}]" for name in values}
                columns = dict(zip(sets[role].values(), values.values(), strict=True))
            for name, column in columns.items():
                listed = role in LABELS and isinstance(column, list | tuple)
                given[name] = prepare(name, objects(column) if listed else column)
        self._given, self._opener = given, _Opener([*given], sets)

    def sample(self) -> Chunk:
        return self._opener.chunk([no_rows(data) for data in self._given.values()])

    def _compute(self, work: Callable[[TaskGraph], T]) -> T:
        if self._alignment is None:
            self._alignment = alignment = Alignment(self._given)
            guess = None if self.numbered else alignment.pair_by_number()
            self._opener = self._opener._replace(proof=alignment.proof, guessed=bool(guess))
            self._partitions = guess or alignment.pair_by_row()
        with contextlib.suppress(_UnpairedError):
            return work(self._alignment.graph)
        self._opener = self._opener._replace(guessed=False)
        self._partitions = self._alignment.pair_by_row()
        return work(self._alignment.graph)

    def first(self) -> Chunk:
        def work(graph: TaskGraph) -> Any:
            graph, (parts, place) = TaskGraph(graph), self._partitions[0]
            return graph.compute(graph.call(self._opener.chunk, parts, **place))

        return self._compute(work)  # type: ignore[no-any-return]

    def _run(self, visit: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        def work(graph: TaskGraph) -> T:
            return graph.run(partial(self._opener.visit, visit), merge, self._partitions)

        if self.progress is False:
            return self._compute(work)
        from tqdm.dask import TqdmCallback

        with TqdmCallback(disable=None if self.progress is None else False, leave=False):
            return self._compute(work)

    def apply(self, function: Callable[[Chunk], Floats], shape: tuple[int, ...]) -> DataLike:
        """A Dask array. Nothing is computed yet."""
        import dask.array as da

        if len(self._given) > 1:
            raise InputError("For a lazy result, labels must be columns of the Dask frame.")
        X, apply = self._X, partial(_applied, function)
        if hasattr(X, "map_partitions"):
            return X.map_partitions(apply, meta=np.empty((0, *shape)))
        chunks, axes = {"k": shape[0]} if shape else {}, "ij"[: X.ndim]
        return da.blockwise(  # type: ignore[no-untyped-call]
            apply,
            "ik"[: 1 + len(shape)],
            X,
            axes,
            dtype=float,
            new_axes=chunks,
            concatenate=True,
            meta=np.empty((0,) * (1 + len(shape))),
        )

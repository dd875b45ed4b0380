"""Cutting Dask collections into partitions that hold the same rows of each."""

import bisect
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from dask.base import is_dask_collection

from gramfit._errors import InputError
from gramfit._types import DataLike
from gramfit.columns.reader import check_dimensions, check_length
from gramfit.sources.dask.task_graph import Key, TaskGraph

# The steps whose rows come out in the order that they happened to arrive in.
_SHUFFLE = re.compile("diskshuffle-|shuffle-transfer-|hash-join-transfer-")
UNPROVEN = (
    "The rows of the arguments cannot be shown to line up: they come from a shuffle, a sort or a "
    "join, which Dask may order differently each time that it runs. Pass columns of one frame, "
    "not its .values, or persist() the frame first."
)


# The same rows of each argument, and their place, as the keywords of a task.
Partition = tuple[list[Key], dict[str, int]]


def _is_array(data: DataLike) -> bool:
    # The class is asked, since a frame has its columns as attributes, and a Delayed has any.
    return hasattr(type(data), "to_delayed") and hasattr(type(data), "chunks")


def _is_frame(data: DataLike) -> bool:
    return hasattr(type(data), "to_delayed") and hasattr(type(data), "divisions")


def prepare(name: str, data: DataLike) -> DataLike:
    """Return an argument whose chunks hold whole rows, and which can be sliced."""
    if _is_frame(data):
        return data
    if not _is_array(data):
        if is_dask_collection(data):
            raise TypeError(f"{name} must be an array or a data frame; got {type(data).__name__}.")
        data = data if hasattr(data, "shape") else np.asarray(data)
    check_dimensions(name, data, data.shape)
    if _is_array(data) and data.ndim == 2:
        if math.isnan(data.shape[1]):
            data = data.copy().compute_chunk_sizes()
        return data.rechunk({1: -1})
    return data


def _rows(data: DataLike, start: int, stop: int) -> DataLike:
    return (data.iloc if hasattr(data, "iloc") else data)[start:stop]


def no_rows(data: DataLike) -> DataLike:
    """The columns of an argument, in memory, with nothing computed."""
    if _is_array(data):
        return np.empty((0, *data.shape[1:]), data.dtype)
    if _is_frame(data):
        # Imported here, since arrays need no pandas.
        from dask.dataframe.utils import make_meta  # type: ignore[attr-defined]

        return make_meta(data)  # type: ignore[no-untyped-call]
    return _rows(data, 0, 0)


def origins_of(frame: DataLike) -> frozenset[str]:
    """The names of the sources that a frame is computed from. Dask has no public way to ask."""
    return frozenset(step._name for step in frame.expr.walk() if not step.dependencies())


def _known_lengths(data: DataLike) -> Sequence[int] | None:
    if _is_array(data):
        return None if math.isnan(data.shape[0]) else data.chunks[0]
    return None if _is_frame(data) else [data.shape[0]]


def shuffles_in(collections: Sequence[DataLike]) -> set[str]:
    """The steps that reorder rows, told by their names. Dask has no public way to ask."""
    names = {key[0] for data in collections for key in data.dask if isinstance(key, tuple)}
    return {name for name in names if _SHUFFLE.match(str(name))}


def _has_keys(index: DataLike) -> bool:
    """Whether an index names each row, rather than count them."""
    counts = index.names == [None] and np.array_equal(index, np.arange(len(index)))
    return bool(index.is_unique and not (counts and len(index) > 1))


def _has_sorted_keys(index: DataLike) -> bool:
    return _has_keys(index) and index.is_monotonic_increasing


def _together(*parts: DataLike) -> tuple[DataLike, ...]:
    return parts


def _pick(parts: tuple[DataLike, ...], index: int) -> DataLike:
    return parts[index]


class Alignment:
    """The partitions of each argument, as tasks of `graph`, and two ways to pair them.

    Optimised apart, X and y would each repeat the work that they share, and a shuffle in it could
    order their rows differently. So frames are optimised together, and arrays not at all.
    """

    def __init__(self, arguments: Mapping[str, DataLike]) -> None:
        self.graph = graph = TaskGraph()
        self._arguments = arguments
        self._lengths = {name: _known_lengths(data) for name, data in arguments.items()}
        self._pieces: dict[str, list[Key]] = {}  # none for data in memory
        frames: dict[object, list[str]] = {}
        for name, data in arguments.items():
            if _is_frame(data):
                # Dask may regroup the partitions of each origin differently.
                frames.setdefault((origins_of(data), data.npartitions), []).append(name)
            elif _is_array(data):
                self._pieces[name] = graph.include(list(data.to_delayed(optimize_graph=False).flat))
        for names in frames.values():
            first, *rest = (arguments[name] for name in names)
            joined = first.map_partitions(
                _together,
                *rest,
                meta=no_rows(first),
                enforce_metadata=False,
                align_dataframes=False,
            )
            groups = graph.include(joined.to_delayed())
            for index, name in enumerate(names):
                self._pieces[name] = [graph.call(_pick, group, index=index) for group in groups]
        self.proof = self._choose_proof()

    def _choose_proof(self) -> Callable[[DataLike], bool] | None:
        """What X's index must show in each partition, if some argument misses a shuffle."""
        if not (every := shuffles_in(self.graph.collections)):
            return None
        apart, unindexed, X = False, [], self._arguments["X"]
        for name, data in self._arguments.items():
            if name in self._pieces:
                shuffles = shuffles_in([data.optimize() if _is_frame(data) else data])
                apart |= len(shuffles) < len(every)
            else:
                shuffles = set()
                apart |= not (np.asarray(data) == np.asarray(data)[:1]).all()
            if not (hasattr(data, "iloc") or _is_frame(data)):
                unindexed.append(shuffles)
        if not (apart and unindexed):
            return _has_keys if apart else None
        # Rows that are sorted by unique keys have one order, which an array can be made to match.
        if _is_frame(X) and X.known_divisions and not any(unindexed):
            return _has_sorted_keys
        raise InputError(UNPROVEN)

    def pair_by_number(self) -> list[Partition] | None:
        """Guess that partitions of unknown length match one to one, which saves a reading.

        Returns None if there is no need to guess, or the guess is plainly wrong.
        """
        pieces = [self._pieces.get(name, []) for name in self._arguments]
        if all(self._lengths.values()) or len(set(map(len, pieces))) > 1:
            return None
        return [([*parts], {"number": j}) for j, parts in enumerate(zip(*pieces, strict=True))]

    def _starts(self) -> dict[str, list[int]]:
        """The first row of each piece, and then the number of rows."""
        lengths = {name: sizes for name, sizes in self._lengths.items() if sizes}
        if unknown := [name for name in self._arguments if name not in lengths]:
            graph = TaskGraph(self.graph)
            counts = [[graph.call(len, key) for key in self._pieces[name]] for name in unknown]
            lengths.update(zip(unknown, graph.compute(graph.call(_together, *counts)), strict=True))
        return {name: [0, *itertools.accumulate(lengths[name])] for name in self._arguments}

    def _cut(self, name: str, starts: list[int], start: int, stop: int) -> Key:
        if name not in self._pieces:
            return self.graph.constant(_rows(self._arguments[name], start, stop))
        at = bisect.bisect_right(starts, start) - 1
        piece, first = self._pieces[name][at], starts[at]
        if (start, stop) == (first, starts[at + 1]):
            return piece
        return self.graph.call(_rows, piece, start=start - first, stop=stop - first)

    def pair_by_row(self) -> list[Partition]:
        """Cut every argument wherever any is cut. Unknown lengths cost a reading."""
        starts = self._starts()
        for name, bounds in starts.items():
            check_length(name, bounds[-1], starts["X"][-1])
        partitions = []
        for start, stop in itertools.pairwise(sorted(set().union(*starts.values()))):
            number = bisect.bisect_right(starts["X"], start) - 1
            parts = [self._cut(name, bounds, start, stop) for name, bounds in starts.items()]
            offset = start - starts["X"][number]
            partitions.append((parts, {"number": number, "offset": offset, "first_row": start}))
        empty = (self.graph.constant(no_rows(data)) for data in self._arguments.values())
        return partitions or [(list(empty), {})]

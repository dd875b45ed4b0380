"""Cutting Dask collections into partitions that hold the same rows of each."""

import bisect
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.base import is_dask_collection
from dask.delayed import delayed

from gramfit._types import DataLike


class Partition(NamedTuple):
    parts: Any  # computes to a tuple, with the same rows of each argument
    number: int  # of the partition of X that they lie in
    first_row: int = 0  # within that partition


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
    if len(data.shape) not in (1, 2):
        raise ValueError(
            f"{name} must have 1 or 2 dimensions, with a row for each observation; "
            f"got shape {data.shape}."
        )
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
    return data._meta if _is_frame(data) else _rows(data, 0, 0)


def _pieces(data: DataLike) -> list[Any]:
    if _is_array(data):
        # Optimised apart, X and y would each repeat the work that they share.
        return list(data.to_delayed(optimize_graph=False).ravel())
    return data.to_delayed() if _is_frame(data) else [data]


def _known_lengths(data: DataLike) -> Sequence[int] | None:
    if _is_array(data):
        return None if math.isnan(data.shape[0]) else data.chunks[0]
    return None if _is_frame(data) else [data.shape[0]]


def _together(*parts: DataLike) -> tuple[DataLike, ...]:
    return parts


def pair_by_number(arguments: Mapping[str, DataLike]) -> list[Partition] | None:
    """Guess that partitions of unknown length match one to one, which saves a reading.

    Returns None if there is no need to guess, or the guess is plainly wrong.
    """
    first, *rest = every = list(arguments.values())
    if not all(map(is_dask_collection, every)) or all(map(_known_lengths, every)):
        return None
    if all(map(_is_frame, every)):
        if any(data.npartitions != first.npartitions for data in rest):
            return None
        # As one expression, they read a shared file once, and Dask regroups them alike.
        groups = first.map_partitions(
            _together, *rest, meta=first._meta, enforce_metadata=False, align_dataframes=False
        ).to_delayed()
    else:
        pieces = list(map(_pieces, every))
        if len(set(map(len, pieces))) > 1:
            return None
        groups = zip(*pieces, strict=True)
    return [Partition(parts, number) for number, parts in enumerate(groups)]


def _cut(pieces: list[Any], starts: list[int], start: int, stop: int) -> Any:
    at = bisect.bisect_right(starts, start) - 1
    piece, rows = pieces[at], (start - starts[at], stop - starts[at])
    if not is_dask_collection(piece):
        return delayed(_rows(piece, *rows), traverse=False)
    return piece if rows == (0, starts[at + 1] - starts[at]) else delayed(_rows)(piece, *rows)


def pair_by_row(arguments: Mapping[str, DataLike]) -> list[Partition]:
    """Cut every argument wherever any is cut. Unknown lengths cost a reading."""
    pieces = [_pieces(data) for data in arguments.values()]
    lengths = [
        _known_lengths(data) or [delayed(len)(piece) for piece in own]
        for data, own in zip(arguments.values(), pieces, strict=True)
    ]
    if not all(map(_known_lengths, arguments.values())):
        lengths = delayed(lengths).compute()
    starts = [[0, *itertools.accumulate(own)] for own in lengths]
    for name, own in zip(arguments, starts, strict=True):
        if own[-1] != starts[0][-1]:
            raise ValueError(
                f"X has {starts[0][-1]} rows but {name} has {own[-1]}. They must be equal."
            )
    partitions = []
    for start, stop in itertools.pairwise(sorted(set().union(*starts))):
        number = bisect.bisect_right(starts[0], start) - 1
        parts = tuple(_cut(*own, start, stop) for own in zip(pieces, starts, strict=True))
        partitions.append(Partition(parts, number, start - starts[0][number]))
    return partitions or [Partition(tuple(map(no_rows, arguments.values())), 0)]

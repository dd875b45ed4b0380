"""Cluster labels: any values that can be compared for equality."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gramfit._types import Array, DataLike, Flags, Ints
from gramfit.data.bad_values import DROP_ADVICE
from gramfit.data.source import Block

NO_LABELS = 'cov="cluster" needs clusters: a label for each row.'


def as_labels(labels: DataLike) -> DataLike:
    """Keep what NumPy would lose: a mask, and the types in a list such as ["a", nan, 1, "1"]."""
    if isinstance(labels, list | tuple):
        return np.fromiter(labels, dtype=object, count=len(labels))
    if hasattr(labels, "filled") and np.ma.is_masked(labels):
        objects = np.array(labels, dtype=object)
        objects[labels.mask] = None
        return objects
    return labels


def _is_missing(label: object) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value
        return True


def find_missing(labels: Array) -> Flags:
    if labels.dtype.kind in "OT":
        return np.fromiter(map(_is_missing, labels.tolist()), dtype=np.bool_, count=len(labels))
    return np.asarray(labels != labels)


def factorise(labels: Array) -> tuple[Array, Ints]:
    """The distinct labels, and the place of each label among them."""
    if labels.dtype.kind != "O":
        distinct, codes = np.unique(labels, return_inverse=True)
        return distinct, codes.astype(np.int64, copy=False)
    places: dict[object, int] = {}
    try:
        found = [places.setdefault(label, len(places)) for label in labels.tolist()]
    except TypeError as error:
        raise TypeError(f"clusters must hold numbers, text or the like: {error}.") from error
    return np.fromiter(places, dtype=object, count=len(places)), np.array(found, dtype=np.int64)


def join_labels(parts: Sequence[Array]) -> Array:
    """NumPy's own promotion would turn 1 into "1", and round large integers."""
    mixed = len({part.dtype.kind for part in parts}) > 1
    return np.concatenate([part.astype(object) for part in parts] if mixed else parts)


def _labels_and_gaps(block: Block) -> tuple[Array, Flags]:
    if block.clusters is None:
        if len(block):
            raise ValueError(f"{NO_LABELS} There is none at {block.locate(0)}.")
        return np.empty(0), np.empty(0, dtype=np.bool_)
    gaps = find_missing(block.clusters)
    return block.clusters, gaps if block.weights is None else gaps & (block.weights > 0)


def labels_of(block: Block) -> Array:
    """Raises if a row that is present has no label."""
    labels, gaps = _labels_and_gaps(block)
    if gaps.any():
        where = block.locate(int(gaps.argmax()))
        raise ValueError(f"clusters has no label at {where}. {DROP_ADVICE}")
    return labels


def drop_unlabelled(block: Block) -> Block:
    """Give weight zero to the rows that have no label, and count them."""
    gaps = _labels_and_gaps(block)[1]
    if not gaps.any():
        return block
    weights = ~gaps if block.weights is None else np.where(gaps, 0, block.weights)
    return replace(block, weights=weights, dropped=block.dropped + int(np.count_nonzero(gaps)))

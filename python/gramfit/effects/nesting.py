"""Which absorbed sets are nested in clusters: each of their levels lies in a single cluster."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gramfit._types import Array, Ints
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Levels, encode
from gramfit.columns.merging import unite
from gramfit.effects.within import Placed
from gramfit.sources.bad_values import labels_of
from gramfit.sources.parts import add_parts
from gramfit.sources.source import Block


class _LevelClusters(NamedTuple):
    places: Ints  # of some levels
    labels: Levels  # of the cluster of each
    nested: bool = True


_NOT_NESTED = _LevelClusters(np.empty(0, np.int64), Levels(np.empty(0)), nested=False)
_SAME_COLUMN = _NOT_NESTED._replace(nested=True)
# For each absorbed set in turn, and each set of clusters: each level's cluster, so far.
Nesting: TypeAlias = list[tuple[_LevelClusters, ...]]


def _clusters_of(codes: Array, places: Ints, clusters: Array, labels: Levels) -> _LevelClusters:
    if (of_level := current_backend().clusters_of_levels(codes, len(places), clusters)) is None:
        return _NOT_NESTED
    return _LevelClusters(places[of_level >= 0], labels[of_level[of_level >= 0]])


def _combine(parts: Sequence[_LevelClusters]) -> _LevelClusters:
    if not all(part.nested for part in parts):
        return _NOT_NESTED
    if len(parts := [part for part in parts if len(part.places)]) < 2:
        return parts[0] if parts else _SAME_COLUMN
    codes, places = encode(np.concatenate([part.places for part in parts]))
    return _clusters_of(codes, places.values, *unite([part.labels for part in parts]))


def nesting_in(block: Block, placed: Placed) -> Nesting:
    rows = slice(None) if block.weights is None or block.weights.all() else block.weights != 0
    checked = (column.labels() for column in block.sets("absorb"))  # by the Placer
    sets = zip(checked, placed.codes, placed.places, strict=False)
    # Only a column that has both roles shares its Levels.
    return [
        (
            _SAME_COLUMN
            if labels is absorbed.levels
            else _clusters_of(codes[rows], places, clusters[rows], labels),
        )
        for (absorbed, codes, places), (clusters, labels) in itertools.product(
            sets, labels_of(block, "clusters")
        )
    ]


def add_nesting(a: Nesting, b: Nesting) -> Nesting:
    return [add_parts(_combine, *pair) for pair in zip(a, b, strict=True)]


def nested_sets(nesting: Nesting, n_sets: int) -> list[bool]:
    """For each absorbed set, whether it is nested in some set of clusters."""
    count = len(nesting) // n_sets
    by_set = (nesting[j * count : (j + 1) * count] for j in range(n_sets))
    return [any(_combine(parts).nested for parts in by_clusters) for by_clusters in by_set]

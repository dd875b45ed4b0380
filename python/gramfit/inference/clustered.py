"""The scores summed by cluster, which allows for any dependence within one."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._types import Array, Floats
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Codes, Levels, compact
from gramfit.columns.merging import unite
from gramfit.inference.fit_results import FitResults
from gramfit.inference.sandwich import Meat, Part
from gramfit.inference.scores import Scores, Summed
from gramfit.sources.bad_values import labels_of
from gramfit.sources.parts import add_parts
from gramfit.sources.source import Block, Source


class LabelSums(NamedTuple):
    labels: Levels  # distinct
    sums: Floats  # (labels, k, width)

    def total(self, scores: Scores) -> Floats:
        return np.array([scores.total(self.sums[:, i], i) for i in range(self.sums.shape[1])])


def combine(parts: tuple[LabelSums, ...]) -> LabelSums:
    if len(parts) == 1:
        return parts[0]
    codes, labels = unite([part.labels for part in parts])
    sums = np.concatenate([part.sums for part in parts])
    flat, used = sums.reshape(len(sums), -1), np.flatnonzero(np.bincount(codes))
    shift, ones = np.zeros(flat.shape[1]), np.ones(len(flat))
    added = current_backend().group_sums(flat, shift, ones, codes, len(labels))
    return LabelSums(labels[used], added[used].reshape(-1, *sums.shape[1:]))


add_sums = partial(add_parts, combine)


def label_sums(summed: Summed, sets: Sequence[Codes]) -> list[tuple[LabelSums, ...]]:
    """For each set, the sums of the labels that have rows, if any has."""
    by_set: list[tuple[LabelSums, ...]] = []
    for (used, sums), labels in zip(summed.by_label, sets, strict=True):
        present = LabelSums(labels.levels, sums)
        if not used.all():
            present = LabelSums(labels.levels[used], sums[used])
        by_set.append((present,) if used.any() else ())
    return by_set


def sets_of(block: Block) -> list[Codes]:
    """Each with no more levels than rows. There are none if no row is present."""
    if not len(block) or (block.weights is not None and not block.weights.any()):
        return []
    return list(map(compact, labels_of(block, "clusters")))


def places_of(levels: Levels, labels: Codes) -> Array:
    """Each row's place among `levels`. It may be anything for a row that is absent."""
    return np.asarray(levels.find(labels.levels, labels.codes)[labels.codes])


def _owners(levels: Levels, index: int, block: Block) -> Floats:
    if not (sets := sets_of(block)):
        return np.zeros(len(block))
    return places_of(levels, sets[index]).astype(np.float64)


def check_count(results: FitResults, count: int) -> None:
    if count < 2:
        cov = Option("cov", results.options.cov)
        raise InputError(cov, " needs at least 2 clusters, and all rows have one label.")


def meat_of(
    results: FitResults, scores: Scores, sets: Sequence[LabelSums], overlap: Floats | None = None
) -> Meat:
    counts = tuple(len(sums.labels) for sums in sets)
    check_count(results, count := min(counts))
    factor = math.sqrt(count / (count - 1) * (results.sample_size - 1) / results.df_clustered)
    parts = [
        Part(scores.in_basis(sums.total(scores), factor), partial(_owners, sums.labels, index))
        for index, sums in enumerate(sets)
    ]
    return Meat(
        parts,
        magnitude=factor * np.sqrt(results.solution.rss),
        residual_gain=factor,
        clusters=counts,
        overlap=None if overlap is None else scores.in_basis(overlap, factor),
    )


def _block_sums(scores: Scores, block: Block) -> tuple[LabelSums, ...]:
    return label_sums(scores.sums(block, sets), sets)[0] if (sets := sets_of(block)) else ()


def one_way(results: FitResults, scores: Scores, source: Source) -> Meat:
    sums = scores.run(source, partial(_block_sums, scores), add_sums)
    return meat_of(results, scores, [combine(sums)])

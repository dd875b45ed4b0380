"""The covariance that allows for any dependence within a cluster."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._types import Array, Floats
from gramfit.backends.settings import current_backend
from gramfit.data.bad_values import labels_of
from gramfit.data.levels import Codes, Levels, compact, unite
from gramfit.data.parts import add_parts
from gramfit.data.source import Block, Source
from gramfit.data.sources.derived import DerivedSource
from gramfit.inference.accuracy import Refined
from gramfit.inference.basis import Basis
from gramfit.inference.record import Record
from gramfit.inference.sandwich import Meat, Sandwich, root_of
from gramfit.inference.scores import each_target
from gramfit.moments.within import Demeaning, WithinSource

# From a block, its codes and their count, each code's rows, and its sums of the scores by target.
Summing = Callable[[Block, Array, int], tuple[Array, list[Floats]]]


class Scores(NamedTuple):
    labels: Levels  # distinct
    sums: Floats  # (labels, k width)


def _combine(parts: tuple[Scores, ...]) -> Scores:
    codes, labels = unite([part.labels for part in parts])
    sums = np.concatenate([part.sums for part in parts])
    shift, ones = np.zeros(sums.shape[1]), np.ones(len(sums))
    used = np.flatnonzero(np.bincount(codes))
    sums = current_backend().group_sums(sums, shift, ones, codes, len(labels))
    return Scores(labels[used], sums[used])


def add_scores(a: tuple[Scores, ...], b: tuple[Scores, ...]) -> tuple[Scores, ...]:
    return add_parts(_combine, a, b)


def total_scores(parts: tuple[Scores, ...]) -> Floats:
    return (parts[0] if len(parts) == 1 else _combine(parts)).sums


def sets_of(block: Block) -> list[Codes]:
    """Each with no more levels than rows. There are none if no row is present."""
    if not len(block) or (block.weights is not None and not block.weights.any()):
        return []
    return list(map(compact, labels_of(block, "clusters")))


def sum_scores(summing: Summing, block: Block, labels: Codes) -> tuple[Scores, ...]:
    counts, sums = summing(block, labels.codes, len(labels.levels))
    used = slice(None) if counts.all() else np.flatnonzero(counts)
    joined = sums[0] if len(sums) == 1 else np.hstack(sums)
    return (Scores(labels.levels[used], joined[used]),) if counts.any() else ()


def _block_scores(summing: Summing, block: Block) -> tuple[Scores, ...]:
    return sum_scores(summing, block, sets[0]) if (sets := sets_of(block)) else ()


def quick_sums(
    origin: Floats, models: Floats, block: Block, codes: Array, count: int
) -> tuple[Array, list[Floats]]:
    targets = each_target(block.rows, origin, models)
    sums = [current_backend().cluster_sums(*target, codes, count) for target in targets]
    return sums[0][:, 0], [each[:, 1:] for each in sums]


def _within_sums(
    demeaning: Demeaning, coef: Floats, block: Block, codes: Array, count: int
) -> tuple[Array, list[Floats]]:
    (sums,), (used,), _ = demeaning.scores(block, coef, [(codes, count)])
    return used, list(sums.swapaxes(0, 1))


def careful_sums(
    refined: Refined, block: Block, codes: Array, count: int
) -> tuple[Array, list[Floats]]:
    u, weighted = refined.rows(block)
    weights = np.ones(len(block)) if block.weights is None else block.weights
    sums = partial(current_backend().group_sums, u, np.zeros(u.shape[1]))
    codes = np.maximum(codes, 0)  # only an absent row has no label
    scores = [sums(each, codes, count) for each in weighted * weights]
    return np.bincount(codes, weights, count), scores


def small_sample_factor(record: Record, count: int) -> float:
    """For the scores of `count` clusters."""
    if count < 2:
        raise InputError(
            Option("cov", "cluster"), " needs at least 2 clusters, and all rows have one label."
        )
    return math.sqrt(count / (count - 1) * (record.sample_size - 1) / record.df_clustered)


def _scores(
    record: Record, source: Source, run: Callable[..., tuple[Scores, ...]], summing: Summing
) -> tuple[list[Floats], float]:
    """For each target, a row for each cluster. Also their factor for a small sample."""
    if not source.schema.cluster_names:
        raise InputError(Option("cov", "cluster"), " needs clusters: a label for each row.")
    sums = total_scores(run(partial(_block_scores, summing), add_scores))
    return np.split(sums, record.schema.n_targets, axis=1), small_sample_factor(record, len(sums))


class Clustered(Sandwich):
    def _quick(self, record: Record, basis: Basis, source: Source) -> Meat:
        # The core keeps only a code for each row.
        run, summing = DerivedSource(source, 1).run, partial(quick_sums, *record.models())
        if isinstance(source, WithinSource):
            coef = record.solution.line.coef
            run, summing = source.run_raw, partial(_within_sums, source.demeaning, coef)
        sums, factor = _scores(record, source, run, summing)
        backend, to_basis = current_backend(), factor * basis.from_centred()
        zeros = np.zeros(len(to_basis))
        scores = (backend.project(each, zeros, to_basis.T, zeros[: basis.size]).T for each in sums)
        cov = [backend.cross_product(each, each) for each in scores]
        return Meat(np.array(cov), np.sqrt(record.solution.rss), factor, (len(sums[0]),))

    def _careful(self, record: Record, refined: Refined, source: Source) -> Meat:
        pieces = DerivedSource(source, refined.width)
        sums, factor = _scores(record, source, pieces.run, partial(careful_sums, refined))
        roots = factor * np.array([root_of(each.T) for each in sums])
        return Meat(roots, np.sqrt(record.solution.rss), factor, (len(sums[0]),))

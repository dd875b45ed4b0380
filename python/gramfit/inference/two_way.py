"""Clusters by two sets of labels: V1 + V2 - V12, where V12 clusters by cell, a pair of labels.

In a panel most cells are one row, and sums by cell would be a copy of X. So a row that is alone in
its cell goes straight into a product, as for HC0. The first pass takes every row to be alone, and
keeps a key for each cell to check that. If some cells have more rows, a second pass sums those.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import RankWarning, warn
from gramfit._types import Flags, Floats, Ints
from gramfit.backends.protocol import ScoreWeights
from gramfit.backends.settings import current_backend
from gramfit.data.levels import Codes, Levels, encode, unite
from gramfit.data.parts import add_parts
from gramfit.data.source import Block, Source
from gramfit.data.sources.derived import DerivedSource
from gramfit.inference import clustered
from gramfit.inference.accuracy import Refined
from gramfit.inference.basis import Basis, whiten_products
from gramfit.inference.clustered import Clustered, Scores, Summing
from gramfit.inference.heteroskedastic import score_products
from gramfit.inference.record import Record
from gramfit.inference.sandwich import Meat, residual_units

CLIPPED = (
    "The two-way covariance had negative eigenvalues, which were set to zero. That is common with "
    "few clusters, or with dummies for them. Cluster by one set, or absorb those dummies."
)


class _Cells(NamedTuple):
    """A key is i * len(second) + j, for the labels first[i] and second[j]."""

    labels: Ints  # sorted keys. One that has several rows is there twice
    first: Levels
    second: Levels

    def repeated(self) -> Ints:
        return self.labels[1:][np.equal(self.labels[1:], self.labels[:-1])]


def _cells(keys: Ints, first: Levels, second: Levels) -> _Cells:
    keys.sort()
    if (third := keys[2:] == keys[:-2]).any():
        keys = keys[np.r_[True, True, ~third]]
    return _Cells(keys, first, second)


def _combine_cells(parts: tuple[_Cells, ...]) -> _Cells:
    if len(parts) == 1:
        return parts[0]
    a, b = unite([part.first for part in parts]), unite([part.second for part in parts])
    keys, i, j = [], 0, 0
    for part in parts:
        first = part.labels // len(part.second)
        second = part.labels - first * len(part.second)
        keys.append((a.codes[i:].astype(np.int64) * len(b.levels))[first] + b.codes[j:][second])
        i, j = i + len(part.first), j + len(part.second)
    return _cells(np.concatenate(keys), a.levels, b.levels)


class _Scoring(NamedTuple):
    """The quick or the careful way to take scores."""

    summing: Summing
    products: Callable[[Block], Floats]  # for each target, the sum of s s' over rows
    whiten_sums: Callable[[Floats], Floats]  # into the Basis
    whiten_products: Callable[[Floats], Floats]


class _Found(NamedTuple):
    first: tuple[Scores, ...] = ()
    second: tuple[Scores, ...] = ()
    cells: tuple[_Cells, ...] = ()
    shared: tuple[Scores, ...] = ()  # of the cells that have several rows
    alone: Floats | float = 0.0  # the products of the other rows


def _merge(a: _Found, b: _Found) -> _Found:
    return _Found(
        clustered.add_scores(a.first, b.first),
        clustered.add_scores(a.second, b.second),
        add_parts(_combine_cells, a.cells, b.cells),
        clustered.add_scores(a.shared, b.shared),
        a.alone + b.alone,
    )


def _first_pass(scoring: _Scoring, block: Block) -> _Found:
    if not (sets := clustered.sets_of(block)):
        return _Found()
    a, b = sets
    keys = a.codes.astype(np.int64, copy=False) * len(b.levels) + b.codes
    cells = _cells(keys if block.weights is None else keys[block.weights != 0], a.levels, b.levels)
    first, second = (clustered.sum_scores(scoring.summing, block, each) for each in sets)
    alone = 0.0 if len(cells.repeated()) else scoring.products(block)
    return _Found(first, second, (cells,), alone=alone)


def _places(known: Levels, labels: Codes) -> Ints:
    """Each row's place among the known levels. It may be anything for a row that is absent."""
    return known.find(labels.levels, labels.codes).astype(np.int64)[labels.codes]


def _among(known: Ints, keys: Ints) -> tuple[Flags, Codes]:
    """Which keys are among the known ones, which are sorted. And codes for those."""
    # Most others are ruled out by their low bits, which is far cheaper than to hash them all.
    taken = np.zeros(8 << len(known).bit_length(), np.bool_)
    taken[known & (len(taken) - 1)] = True
    rows, codes = taken[keys & (len(taken) - 1)], np.zeros(len(keys), np.int64)
    found, cells = encode(keys[rows])
    levels = cells.values
    codes[rows] = found
    rows[rows.copy()] = (known.take(np.searchsorted(known, levels), mode="clip") == levels)[found]
    return rows, Codes(codes, cells)


def _second_pass(scoring: _Scoring, repeated: _Cells, block: Block) -> _Found:
    if not (sets := clustered.sets_of(block)):
        return _Found()
    keys = _places(repeated.first, sets[0]) * len(repeated.second)
    rows, cells = _among(repeated.labels, keys + _places(repeated.second, sets[1]))
    sums = clustered.sum_scores(scoring.summing, block.only(rows), cells) if rows.any() else ()
    return _Found(shared=sums, alone=0.0 if rows.all() else scoring.products(block.only(~rows)))


def _meat(record: Record, source: Source, scoring: _Scoring) -> Meat:
    backend, k = current_backend(), record.schema.n_targets

    def covariances(sums: Floats) -> Floats:
        whitened = map(scoring.whiten_sums, np.split(sums, k, axis=1))
        return np.array([backend.cross_product(each, each) for each in whitened])

    found = source.run(partial(_first_pass, scoring), _merge)
    sums = [clustered.total_scores(parts) for parts in (found.first, found.second)]
    counts = np.array([len(each) for each in sums])
    factor = clustered.small_sample_factor(record, int(counts.min()))
    cells = _combine_cells(found.cells)
    if len(repeated := cells.repeated()):
        found = source.run(partial(_second_pass, scoring, cells._replace(labels=repeated)), _merge)
    added = covariances(sums[0]) + covariances(sums[1])
    both = covariances(clustered.total_scores(found.shared)) if found.shared else 0 * added
    if isinstance(found.alone, np.ndarray):
        both += scoring.whiten_products(found.alone)
    net, gross = factor**2 * (added - both), factor**2 * (added + both)
    magnitude = factor * np.sqrt(record.solution.rss)
    return Meat(net, magnitude, factor, tuple(counts.tolist()), gross=gross)


def _quick_products(
    origin: Floats, models: Floats, weightings: list[ScoreWeights], block: Block
) -> Floats:
    return score_products(origin, models, weightings, block)[0]


def _careful_products(refined: Refined, block: Block) -> Floats:
    u, factors = refined.rows(block)
    weights = 1 if block.weights is None else block.weights
    scores = (u * each[:, None] for each in factors * weights)
    return np.array([current_backend().cross_product(each, each) for each in scores])


def _whiten_sums(to_basis: Floats, sums: Floats) -> Floats:
    return current_backend().cross_product(sums.T, to_basis)


class _TwoWay(Clustered):
    def _quick(self, record: Record, basis: Basis, source: Source) -> Meat:
        to_basis, units, models = basis.from_centred(), residual_units(record), record.models()
        # Repeats of a row lie in one cell, so a frequency is squared too.
        weightings = [ScoreWeights(unit, to_basis, 0, precision=True) for unit in units]
        scoring = _Scoring(
            partial(clustered.quick_sums, *models),
            partial(_quick_products, *models, weightings),
            partial(_whiten_sums, to_basis),
            partial(whiten_products, to_basis, units=units),
        )
        return _meat(record, DerivedSource(source, 1), scoring)

    def _careful(self, record: Record, refined: Refined, source: Source) -> Meat:
        sums = partial(clustered.careful_sums, refined)
        scoring = _Scoring(sums, partial(_careful_products, refined), np.asarray, np.asarray)
        return _meat(record, DerivedSource(source, refined.width), scoring)


class OneOrTwoWay(Clustered):
    def estimate(self, record: Record, source: Source) -> Record:
        if len(source.schema.cluster_names) < 2:
            return super().estimate(record, source)
        if (record := _TwoWay().estimate(record, source)).clipped:
            warn(CLIPPED, RankWarning)
        return record

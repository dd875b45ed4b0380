"""Rows split for cross-validation, with the moments of each part."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError
from gramfit._limits import check_memory, fits_in_memory
from gramfit._tables import columns_of, side_by_side
from gramfit._types import Ints, Mixed
from gramfit.moments.levels import Accumulated, accumulate, aligned, merge_accumulated
from gramfit.moments.measure import measure, measure_by_code, measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.exact.plan import WIDEST_ALWAYS_SQUARE
from gramfit.solve.path.folding import (
    Fold,
    Folded,
    Folding,
    SameFeatures,
    inside,
    outside,
    take_rows,
)
from gramfit.sources.bad_values import raise_for_bad_value
from gramfit.sources.source import Block, Schema, Source

# Shorter copies of wide data would spend their time merging d by d sums.
_LEAST_ROWS_PER_COLUMN = 4
# Besides two for each fold, solving a path holds this many square matrices.
_WORKING_MATRICES = 12
_MOST_FOLDS_AT_ONCE, _MOST_SUMS = 32, 1 << 19
_WAY_OUT = "Use fewer folds or columns."


class Sample(NamedTuple):
    """Some rows. `source` is read only if `moments` is not enough."""

    moments: SampleMoments
    source: Source

    @property
    def has_gram(self) -> bool:
        return self.moments.cross.size > 0


class Split(NamedTuple):
    train: Sample
    test: Sample


def suits_gram(source: Source) -> bool:
    """Whether d by d moments fit in memory, and cost little more than a fit would."""
    d = source.schema.n_features
    if not source.rereadable:
        check_memory(d, "Pass rows that can be read again, which need no such matrix.")
    return d <= max(source.n_rows or d, WIDEST_ALWAYS_SQUARE) and fits_in_memory(d)


def sample_of(source: Source, advice: str, *, gram: bool | None = None) -> Sample:
    """One pass. `advice` ends the message about a missing value."""
    gram = suits_gram(source) if gram is None else gram
    visit = partial(measure if gram else measure_columns, advice=advice)
    return Sample(source.run(visit, merge), source)


def _narrow_targets(chosen: Ints, schema: Schema, block: Block) -> list[Block]:
    columns = (columns_of(block.y, slice(j, j + 1)) for j in chosen)
    return [replace(block, y=side_by_side(*columns), schema=schema)]


def with_targets(sample: Sample, chosen: Ints) -> Sample:
    """The same rows with only some of the targets."""
    d, moments = sample.source.schema.n_features, sample.moments
    kept, by_column = np.r_[:d, d + chosen], ("mean", "mean_error", "cross", "squares", "varies")
    moments = replace(moments, **{name: getattr(moments, name)[kept] for name in by_column})
    schema = replace(sample.source.schema, n_targets=len(chosen), target_names=None)
    narrow = partial(_narrow_targets, chosen, schema)
    return Sample(moments, SameFeatures(sample.source, narrow, schema))


class Splits:
    """Each fold against the rest. They are made as they are asked for, any number of times."""

    def __init__(
        self, source: Source, folding: Folding, moments_by_fold: dict[Fold, SampleMoments]
    ) -> None:
        self._source, self._folding, self._moments = source, folding, moments_by_fold

    def __len__(self) -> int:
        return len(self._moments)

    def __iter__(self) -> Iterator[Split]:
        # Taking a fold away from the whole would cancel, so the others are merged instead.
        tails = list(itertools.accumulate(reversed([*self._moments.values()][1:]), merge))
        head: list[SampleMoments] = []
        for fold, moments in self._moments.items():
            rest = reduce(merge, head + ([tails.pop()] if tails else []))
            rows = self._source, self._folding, fold
            yield Split(Sample(rest, outside(*rows)), Sample(moments, inside(*rows)))
            head = [reduce(merge, head, moments)] if fold != next(reversed(self._moments)) else []


class Measured(NamedTuple):
    """The moments of each fold. Those of None count the rows that were dropped."""

    folds: dict[Fold | None, Accumulated]

    @property
    def whole(self) -> Accumulated:
        return reduce(partial(merge_accumulated, _WAY_OUT), self.folds.values())

    @property
    def moments(self) -> SampleMoments:
        return self.whole.moments

    def split(self, source: Source, folding: Folding) -> tuple[Sample, Splits]:
        """Over the terms of `source`. A fold that has no rows is left out."""
        schema = source.schema
        by_fold = {
            fold: part.moments if part.schema == schema else aligned(part, schema)
            for fold, part in self.folds.items()
        }
        folds = sorted(fold for fold in by_fold if fold is not None and by_fold[fold].n_rows)
        splits = Splits(source, folding, {fold: by_fold[fold] for fold in folds})
        return Sample(reduce(merge, by_fold.values()), source), splits


def _add(folds: dict[Fold | None, Accumulated], fold: Fold | None, part: Accumulated) -> None:
    folds[fold] = merge_accumulated(_WAY_OUT, folds[fold], part) if fold in folds else part
    check_memory(part.moments.cross.shape[1], _WAY_OUT, 2 * len(folds) + _WORKING_MATRICES)


def _merge_folds(a: Measured, b: Measured) -> Measured:
    merged = dict(a.folds)
    for fold, part in b.folds.items():
        _add(merged, fold, part)
    return Measured(merged)


def _sums_at_once(piece: Folded) -> bool:
    """Whether the core may sum all folds in one reading, for which each thread holds all sums."""
    schema, count = piece.block.schema, len(piece.folds)
    size = count * (schema.n_features + schema.n_targets) * schema.n_features
    return (
        count <= _MOST_FOLDS_AT_ONCE and size <= _MOST_SUMS and not isinstance(piece.block.x, Mixed)
    )


def _measure(block: Block, gram: bool, advice: str) -> Accumulated:
    if block.schema.categorical:
        return accumulate(_WAY_OUT, block)
    return Accumulated(block.schema, (measure if gram else measure_columns)(block, advice))


def _measure_piece(piece: Folded, gram: bool, advice: str) -> Iterator[tuple[Fold, Accumulated]]:
    block, folds, codes = piece.block, piece.folds, piece.codes
    if gram and codes is not None and _sums_at_once(piece):
        by_code = measure_by_code(block, codes, len(folds), advice)
        for fold, moments in zip(folds, by_code, strict=True):
            yield fold, Accumulated(block.schema, moments)
    else:
        for fold, part in piece.by_fold(_LEAST_ROWS_PER_COLUMN * block.schema.n_features * gram):
            yield fold, _measure(part, gram, advice)


def _measure_folds(folding: Folding, gram: bool, advice: str, block: Block) -> Measured:
    folds: dict[Fold | None, Accumulated] = {}
    try:
        for piece in folding(block):
            for fold, part in _measure_piece(piece, gram, advice):
                _add(folds, fold, part)
    except InputError:
        raise_for_bad_value(block, advice)  # a copy of some rows cannot say where they lie
        raise
    if block.dropped or not folds:
        none = replace(take_rows(block, slice(0, 0)), dropped=block.dropped, gaps=block.gaps)
        folds[None] = _measure(none, gram, advice)
    return Measured(folds)


def measure_folds(source: Source, folding: Folding, advice: str) -> Measured:
    """One pass, which also finds the levels of categories if they are not yet known."""
    return source.run(partial(_measure_folds, folding, suits_gram(source), advice), _merge_folds)

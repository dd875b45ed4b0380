"""The covariance that allows for correlation between rows up to `lags` apart.

Two rows j apart share lags + 1 - j of the windows of lags + 1 adjacent rows. So Bartlett's weighted
sum of their products is the sum of v v' / (lags + 1) over all windows, where v sums the scores in
one, and the rows are padded with zeros. That costs the same for any lags, and is never negative.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._tables import rows_of
from gramfit._types import Floats, Table
from gramfit.backends.settings import current_backend
from gramfit.data.source import Block, Source
from gramfit.data.sources.derived import DerivedSource
from gramfit.inference.accuracy import Refined
from gramfit.inference.basis import Basis, whiten_products
from gramfit.inference.record import Record
from gramfit.inference.sandwich import Meat, Sandwich, add_roots, residual_units, root_of
from gramfit.inference.scores import residuals
from gramfit.moments.sums import gram_of


class _Stretch(NamedTuple):
    """Adjacent rows. In each array, the first axis is the target."""

    total: Floats  # over the windows that lie within it
    head: Floats  # (k, width, up to lags): the scores of its first rows
    tail: Floats  # and of its last


class _Windows(NamedTuple):
    lags: int
    # From a block: x, its shift, and (k, rows) factors. A score is factor * [1, x - shift].
    scores: Callable[[Block], tuple[Table, Floats, Floats]]
    square: Callable[[Floats], Floats]  # the total of a (windows, width) array
    add: Callable[[Floats, Floats], Floats]

    def _total(self, windows: Iterable[Floats]) -> Floats:
        return np.array([self.square(each.T) for each in windows])

    def visit(self, block: Block) -> _Stretch:
        x, shift, factors = self.scores(block)
        if block.weights is not None:
            factors *= block.weights
        sums, n = current_backend().moving_sums, len(block)
        head, tail = (
            np.array([sums(rows_of(x, rows), shift, each[rows], 1) for each in factors])
            for rows in (slice(self.lags), slice(max(n - self.lags, 0), n))
        )
        total = self._total(sums(x, shift, each, self.lags + 1) for each in factors)
        return _Stretch(total, head, tail)

    def merge(self, a: _Stretch, b: _Stretch) -> _Stretch:
        seam = np.concatenate([a.tail, b.head], axis=2)
        sums = current_backend().moving_sums
        zeros, ones = np.zeros(seam.shape[1]), np.ones(seam.shape[2])
        across = self._total(sums(each.T, zeros, ones, self.lags + 1)[1:] for each in seam)
        head = np.concatenate([a.head, b.head[..., : self.lags - a.head.shape[2]]], axis=2)
        tail = np.concatenate([a.tail, b.tail], axis=2)
        tail = tail[..., max(tail.shape[2] - self.lags, 0) :]
        return _Stretch(self.add(self.add(a.total, across), b.total), head, tail)

    def run(self, source: Source) -> Floats:
        rows = source.run(self.visit, self.merge)
        padding = _Stretch(*map(np.zeros_like, rows))
        return self.merge(padding, self.merge(rows, padding)).total


def _quick_scores(
    origin: Floats, models: Floats, units: Floats, block: Block
) -> tuple[Table, Floats, Floats]:
    factors = residuals(block.rows, origin, models)
    factors /= units[:, None]
    return block.x, origin[: -len(units)], factors


def _careful_scores(refined: Refined, block: Block) -> tuple[Table, Floats, Floats]:
    u, factors = refined.rows(block)
    return u, np.zeros(u.shape[1]), factors


def _root(windows: Floats) -> Floats:
    return root_of(windows.T[1:])  # A whitened row has a constant of its own.


class NeweyWest(Sandwich):
    """A row that was dropped, or whose weight is zero, keeps its place in time."""

    def estimate(self, record: Record, source: Source) -> Record:
        if (lags := record.options.lags or 0) >= (n := record.n_rows + record.n_dropped):
            raise InputError(Option("lags", lags), f" must be fewer than the {n:,} rows.")
        return super().estimate(record, source)

    def _sizes(self, record: Record) -> tuple[int, float, Meat]:
        """The lags, the factor of each window, and all of the Meat but its matrices."""
        lags = record.options.lags or 0
        factor = math.sqrt(record.sample_size / record.df_resid / (lags + 1))
        gain = factor * (lags + 1)
        return lags, factor, Meat(np.empty(0), gain * np.sqrt(record.solution.rss), gain)

    def _quick(self, record: Record, basis: Basis, source: Source) -> Meat:
        (lags, factor, meat), units = self._sizes(record), residual_units(record)
        scores = partial(_quick_scores, *record.models(), units)
        pieces = DerivedSource(source, 2 * (len(record.mean) + 1))
        sums = _Windows(lags, scores, gram_of, operator.add).run(pieces)
        return meat._replace(matrices=whiten_products(basis.from_centred(), sums, factor * units))

    def _careful(self, record: Record, refined: Refined, source: Source) -> Meat:
        lags, factor, meat = self._sizes(record)
        windows = _Windows(lags, partial(_careful_scores, refined), _root, add_roots)
        return meat._replace(matrices=factor * windows.run(DerivedSource(source, refined.width)))

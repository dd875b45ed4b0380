"""The covariance that allows for correlation between rows up to `lags` apart.

Two rows j apart share lags + 1 - j of the windows of lags + 1 adjacent rows. So Bartlett's weighted
sum of their products is the sum of v v' / (lags + 1) over all windows, where v sums the scores in
one, and the rows are padded with zeros. That costs the same for any lags, and is never negative.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._tables import rows_of
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone import Owners, each_row
from gramfit.inference.sandwich import Meat, Part
from gramfit.inference.scores import Scores
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Source


class _Stretch(NamedTuple):
    """Adjacent rows. In each array, the first axis is the target."""

    total: Floats  # over the windows that lie within it
    head: Floats  # (k, width, up to lags): the scores of its first rows
    tail: Floats  # and of its last


class Windows(NamedTuple):
    lags: int
    scores: Scores

    def _total(self, windows: Iterable[Floats]) -> Floats:
        return np.array([self.scores.total(sums.T, i) for i, sums in enumerate(windows)])

    def visit(self, block: Block) -> _Stretch:
        (x, shift), factors = self.scores.regressors(block), self.scores.residuals(block)
        if block.weights is not None:
            factors *= block.weights
        sums, n = current_backend().moving_sums, len(block)
        head, tail = (
            np.array([sums(rows_of(x, rows), shift, factor[rows], 1) for factor in factors])
            for rows in (slice(self.lags), slice(max(n - self.lags, 0), n))
        )
        total = self._total(sums(x, shift, factor, self.lags + 1) for factor in factors)
        return _Stretch(total, head, tail)

    def stretch(self, scores: Floats) -> _Stretch:
        """From (k, width, rows) scores."""
        sums, (_, width, n) = current_backend().moving_sums, scores.shape
        zeros, ones = np.zeros(width), np.ones(n)
        total = self._total(sums(target.T, zeros, ones, self.lags + 1)[1:] for target in scores)
        return _Stretch(total, scores[..., : self.lags], scores[..., max(n - self.lags, 0) :])

    def merge(self, a: _Stretch, b: _Stretch) -> _Stretch:
        across = self.stretch(np.concatenate([a.tail, b.head], axis=2)).total
        head = np.concatenate([a.head, b.head[..., : self.lags - a.head.shape[2]]], axis=2)
        tail = np.concatenate([a.tail, b.tail], axis=2)
        tail = tail[..., max(tail.shape[2] - self.lags, 0) :]
        return _Stretch(self.scores.add(self.scores.add(a.total, across), b.total), head, tail)

    def meat(self, results: FitResults, rows: _Stretch, factor: float, owners: Owners) -> Meat:
        """From all the rows. Each score is multiplied by `factor`."""
        padding = _Stretch(*map(np.zeros_like, rows))
        total = self.merge(padding, self.merge(rows, padding)).total
        parts = [Part(self.scores.in_basis(total, factor / math.sqrt(self.lags + 1)), owners)]
        gain = factor * math.sqrt(self.lags + 1)
        return Meat(parts, gain * np.sqrt(results.solution.rss), gain, gain)


def in_row_order(results: FitResults, scores: Scores, source: Source) -> Meat:
    """A row that was dropped, or whose weight is zero, keeps its place in time."""
    if (lags := results.options.lags or 0) >= (n := results.n_rows + results.n_dropped):
        raise InputError(Option("lags", lags), f" must be fewer than the {n:,} rows.")
    windows, factor = Windows(lags, scores), math.sqrt(results.sample_size / results.df_resid)
    pieces = DerivedSource(source, max(scores.width, 2 * (len(results.mean) + 1)))
    rows = pieces.run(windows.visit, windows.merge)
    return windows.meat(results, rows, factor, partial(each_row, False))

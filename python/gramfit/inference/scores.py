"""The scores w r u of the rows, quick or careful. A robust covariance is a way to sum them.

With z = [x | y] - origin, target i has the residual r = z[d + i] - [z[:d], 1] . models[i], and u is
the row in the Basis. A row whose weight is zero is absent, whatever it holds.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gramfit._tables import columns_of, spans
from gramfit._types import Array, Floats, Table
from gramfit.backends.protocol import Rows, ScoreWeights, Sums
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Codes
from gramfit.effects.within import Demeaning, WithinSource
from gramfit.inference import accuracy
from gramfit.inference.basis import Basis
from gramfit.inference.fit_results import FitResults
from gramfit.inference.roots import congruent, root_of
from gramfit.moments.equations import EPS, row_norms
from gramfit.moments.sums import gram_of
from gramfit.solve.exact.refine import refine
from gramfit.solve.factor.rank import Factored
from gramfit.solve.solution import LAST_DIGIT
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Source, T

_NUMBERS_AT_ONCE = 1 << 18
# Residuals within this factor of 1 are left unscaled, which spares a copy of the scores.
_ORDINARY_UNITS = 1e6


def with_constant(sums: Sums) -> Floats:
    """The products of [1, z], from the moments of z."""
    products = np.empty((len(sums.sums) + 1,) * 2)
    products[0, 0], products[1:, 1:] = sums.weight, sums.cross
    products[0, 1:] = products[1:, 0] = sums.sums
    return products


def _identity(size: int) -> Floats:
    """The `to_basis` of rows that are whitened already, and so include their constant."""
    return np.eye(size + 1, size, -1)


class Summed(NamedTuple):
    """The scores of a block, summed by label and by row."""

    # For each set: whether each of its labels has rows, and the (labels, k, width) sums of scores.
    by_label: list[tuple[Array, Floats]]
    by_row: Floats | None  # the total of s s' over single rows


class Scores(ABC):
    """A score is a factor times [1, x - shift], which `to_basis` maps into the Basis.

    A total stands for a sum of s s' for each target. Its form is private to each kind of scores.
    """

    to_basis: Floats
    width: int  # the numbers that are kept for each row of a piece
    residual_error: Floats  # (k,): bounds the weighted norm of the error in the residuals
    rounding: float  # bounds the error in a total, relative to its norm
    moment_rounding: float  # and that in moments of the `regressors`, once they are in the Basis

    def run(self, source: Source, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """A pass whose visit calls `sums`."""
        return DerivedSource(source, self.width).run(visit, merge)

    @abstractmethod
    def regressors(self, block: Block) -> tuple[Table, Floats]:
        """x and its shift."""

    @abstractmethod
    def residuals(self, block: Block) -> Floats:
        """(k, rows)."""

    @abstractmethod
    def sums(
        self, block: Block, sets: Sequence[Codes], *, by_row: bool = False, copies: bool = False
    ) -> Summed:
        """With `copies`, weights are frequencies: s s' is multiplied by w, not by its square."""

    @abstractmethod
    def total(self, scores: Floats, target: int) -> Floats:
        """One target's total, from scores or sums of them in rows."""

    @abstractmethod
    def add(self, a: Floats, b: Floats) -> Floats:
        """Of two totals."""

    @abstractmethod
    def in_basis(self, total: Floats, factor: float) -> Floats:
        """(k, size, size): with each score times `factor`, the sum of s s' or else a root of it."""


class QuickScores(Scores):
    """In float64, and in the coordinates of the data.

    Whitening only the totals is quickest, but multiplies their rounding by the condition squared.
    With `whiten_first`, each score or sum of scores is whitened before it is squared, which
    multiplies it by the condition alone.
    """

    width = 1

    def __init__(self, results: FitResults, basis: Basis, *, whiten_first: bool = False) -> None:
        self.to_basis, (self.origin, self.models) = basis.from_centred(), results.models()
        self.residual_error = accuracy.residual_error(results, basis)
        self.rounding = self.moment_rounding = accuracy.whitening_error(results, basis)
        self.whiten_first = whiten_first
        if whiten_first:
            self.rounding = 2 * results.noise * math.sqrt(max(basis.factor.inverse_norm, 1))
            self.width = 2 * len(self.origin)
        # In these units of each target's residuals, w^2 r^2 stays within float64.
        floor = EPS**2 * results.squares[results.schema.n_features :]
        units = np.sqrt(np.maximum(results.solution.rss, floor)) / math.sqrt(results.n_rows)
        ordinary = (units > 1 / _ORDINARY_UNITS) & (units < _ORDINARY_UNITS)
        self.units = np.where(ordinary | (units == 0), 1.0, units)

    def regressors(self, block: Block) -> tuple[Table, Floats]:
        return block.x, self.origin[: -len(self.models)]

    def residuals(self, block: Block) -> Floats:
        return accuracy.residuals(block.rows, self.origin, self.models)

    def _targets(self, block: Block) -> Iterator[tuple[Rows, Floats, Floats]]:
        """The back ends' score passes take one target at a time."""
        shift, levels = self.origin[: -len(self.models)], self.origin[-len(self.models) :, None]
        for i, model in enumerate(self.models):
            rows = Rows(block.x, columns_of(block.y, slice(i, i + 1)), block.weights)
            yield rows, np.concatenate([shift, levels[i]]), model

    def _whitened_targets(self, block: Block) -> Iterator[tuple[Rows, Floats, Floats]]:
        """As `_targets`, with u for x and the residuals for y, so that the model is zero."""
        u = accuracy.whitened(self.origin, self.to_basis, block.rows)
        zeros = np.zeros(u.shape[1] + 1)
        for residuals in self.residuals(block):
            yield Rows(u, residuals[:, None], block.weights), zeros, zeros

    def by_row(self, block: Block, *, copies: bool, power: int = 0) -> tuple[Floats, float]:
        """The total with each s s' over (1 - leverage)^power, and the greatest leverage."""
        targets, to_basis, totals = self._targets(block), self.to_basis, []
        if self.whiten_first:
            targets, to_basis = self._whitened_targets(block), _identity(to_basis.shape[1])
        for target, unit in zip(targets, self.units, strict=True):
            weighting = ScoreWeights(unit, to_basis, power, not copies)
            sums, leverage = current_backend().score_moments(*target, weighting)
            totals.append(sums.cross if self.whiten_first else with_constant(sums))
        return np.array(totals), leverage

    def _by_label(self, block: Block, labels: Codes) -> tuple[Array, Floats]:
        add_up, count = current_backend().cluster_sums, len(labels.levels)
        tables = [add_up(*target, labels.codes, count) for target in self._targets(block)]
        table = tables[0][:, None] if len(tables) == 1 else np.stack(tables, axis=1)
        return table[:, 0, 0] > 0, table[..., 1:]

    def sums(
        self, block: Block, sets: Sequence[Codes], *, by_row: bool = False, copies: bool = False
    ) -> Summed:
        total = self.by_row(block, copies=copies)[0] if by_row else None
        return Summed([self._by_label(block, labels) for labels in sets], total)

    def total(self, scores: Floats, target: int) -> Floats:
        width = self.to_basis.shape[1] if self.whiten_first else scores.shape[1]
        total, zeros = np.zeros((width, width)), np.zeros(scores.shape[1])
        project, unit = current_backend().project, self.units[target]
        for part in spans(len(scores), max(_NUMBERS_AT_ONCE // width, 4 * width)):
            scaled = scores[part] if unit == 1 else scores[part] / unit
            if self.whiten_first:
                scaled = project(scaled, zeros, self.to_basis.T, zeros[:width]).T
            total += gram_of(scaled)
        return total

    def add(self, a: Floats, b: Floats) -> Floats:
        return a + b

    def in_basis(self, total: Floats, factor: float) -> Floats:
        if not self.whiten_first:
            total = np.array([congruent(matrix, self.to_basis) for matrix in total])
        return total * (factor * self.units[:, None, None]) ** 2


class WithinScores(QuickScores):
    """With absorbed effects, which the back end takes off as it reads the rows."""

    def __init__(
        self, results: FitResults, basis: Basis, demeaning: Demeaning, *, whiten_first: bool
    ) -> None:
        super().__init__(results, basis, whiten_first=whiten_first)
        self._demeaning = demeaning

    def run(self, source: Source, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        assert isinstance(source, WithinSource)
        return source.raw.run(visit, merge)

    def sums(
        self, block: Block, sets: Sequence[Codes], *, by_row: bool = False, copies: bool = False
    ) -> Summed:
        demeaning, total, by_label = self._demeaning, None, []
        if (fused := by_row and demeaning.narrow and not self.whiten_first) or sets:
            codes = [(labels.codes, len(labels.levels)) for labels in sets]
            units = self.units if fused else None
            scores = demeaning.scores(
                block, self.models[:, :-1], codes, units, precision=not copies
            )
            by_label = list(zip(scores.used, scores.sums, strict=True))
            total = scores.products if fused else None
        if by_row and not fused:
            pieces = demeaning.blocks(block)
            total = reduce(self.add, (self.by_row(piece, copies=copies)[0] for piece in pieces))
        return Summed(by_label, total)


def quick_scores(
    results: FitResults, basis: Basis, source: Source, *, whiten_first: bool
) -> QuickScores:
    if isinstance(source, WithinSource):
        return WithinScores(results, basis, source.demeaning, whiten_first=whiten_first)
    return QuickScores(results, basis, whiten_first=whiten_first)


class CarefulScores(Scores):
    """From whitened rows, and residuals in double-double. A total is a root: nothing is squared."""

    rounding = moment_rounding = 0.0

    def __init__(self, results: FitResults, basis: Basis, source: Source) -> None:
        centring, coef, d = results.centring(), results.solution.predictor.coef, len(basis.origin)
        factored = Factored(basis.factor, coef[:0], results.solution.factor_error, 0.0)
        refined = refine(source, centring, factored, coef, centring.targets, LAST_DIGIT)
        size = row_norms(refined.coef * centring.spread)
        size += results.noise * np.sqrt(results.squares[d:])
        self.residual_error = (refined.error + results.noise**2) * size * math.sqrt(d)
        self.basis, self.width = basis, 4 * len(centring.origin)
        self.to_basis = _identity(basis.size)
        self._whiten = partial(accuracy.whitened, basis.origin, basis.from_centred())
        self._fit = centring.origin, refined.models, centring.targets

    def regressors(self, block: Block) -> tuple[Floats, Floats]:
        return self._whiten(block.rows), np.zeros(self.basis.size)

    def residuals(self, block: Block) -> Floats:
        residuals = current_backend().residual_sums(block.rows, *self._fit, keep=True)[1]
        if block.weights is not None:
            residuals[:, block.weights == 0] = 0
        return residuals

    def sums(
        self, block: Block, sets: Sequence[Codes], *, by_row: bool = False, copies: bool = False
    ) -> Summed:
        (u, shift), residuals = self.regressors(block), self.residuals(block)
        weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
        by_label, add_up = [], current_backend().group_sums
        for labels in sets:
            codes, count = np.maximum(labels.codes, 0), len(labels.levels)  # -1 is an absent row
            sums = [add_up(u, shift, factors, codes, count) for factors in residuals * weights]
            by_label.append((np.bincount(codes, weights, count) > 0, np.stack(sums, axis=1)))
        if not by_row:
            return Summed(by_label, None)
        residuals *= np.sqrt(weights) if copies else weights
        return Summed(by_label, np.array([root_of(u.T * factors) for factors in residuals]))

    def total(self, scores: Floats, target: int) -> Floats:
        return root_of(scores.T[-self.basis.size :])

    def add(self, a: Floats, b: Floats) -> Floats:
        return np.array([root_of(both) for both in np.concatenate([a, b], axis=2)])

    def in_basis(self, total: Floats, factor: float) -> Floats:
        return total * factor

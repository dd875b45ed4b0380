"""The back end on the compiled core."""

import operator

import numpy as np

from gramfit._doubled import Doubled
from gramfit._gramfit_core import Engine
from gramfit._tables import dense, rows_of, shape_of, spans
from gramfit._types import Array, Flags, Floats, Ints, Mixed, Table
from gramfit.backends.csv import PlainRows
from gramfit.backends.native.effects import NativeEffects
from gramfit.backends.native.labels import NativeLabels
from gramfit.backends.native.many import NativeManyFits
from gramfit.backends.native.mixed import MixedPasses
from gramfit.backends.native.mixed import packed as _packed
from gramfit.backends.protocol import (
    BatchState,
    Iterates,
    LassoPoints,
    LassoProgram,
    Minibatches,
    QuadraticForm,
    Regression,
    Rows,
    ScoreWeights,
    SmallFit,
    SmallFitLimits,
    StepRule,
    StopRule,
    Sums,
)
from gramfit.backends.reference import descent

_WRITTEN_OUT = 1 << 20


def _sums(cross: Floats, vectors: Floats, weight: float, count: float, log_weight: float) -> Sums:
    return Sums(cross[:-1], vectors[0], vectors[1], weight, int(count), log_weight)


class NativeBackend(NativeLabels, NativeManyFits, NativeEffects):
    def __init__(self, isa: str, threads: int) -> None:
        self.engine = Engine(isa, threads)
        self.multiplies_fast = self.engine.multiplies_fast()
        self._mixed = MixedPasses(self.engine)

    def moments(
        self,
        rows: Rows,
        origin: Floats,
        *,
        centre: bool,
        lower: Floats | None = None,
        single: bool = False,
    ) -> Sums:
        if isinstance(rows.x, Mixed):
            if lower is None:
                return self._mixed.moments(rows, origin, centre=centre)
            return self._whitened_moments(rows, origin, lower, centre=centre)
        factor = None if lower is None else _packed(lower)
        return _sums(*self.engine.moments(*rows, _packed(origin), factor, centre, single))

    def _whitened_moments(self, rows: Rows, origin: Floats, lower: Floats, *, centre: bool) -> Sums:
        """Whitening fills every column, so a block of rows at a time is written out."""
        (x, y, weights), (n, d) = rows, shape_of(rows.x)
        total = None
        for part in spans(max(n, 1), max(_WRITTEN_OUT // max(d, 1), d)):
            own = Rows(dense(x, part), rows_of(y, part), None if weights is None else weights[part])
            sums = self.moments(own, origin, centre=False, lower=lower)
            total = sums if total is None else Sums(*map(operator.add, total, sums))
        assert total is not None
        if centre and total.weight > 0:
            total.cross[:] -= np.outer(total.sums / total.weight, total.sums[:d])
        return total

    def column_moments(self, rows: Rows, origin: Floats, partners: int) -> Sums:
        return self._mixed.column_moments(rows, origin, partners)

    def column_products(self, rows: Rows, shift: Floats) -> Floats:
        if isinstance(rows.x, Mixed):
            origin = np.append(shift, np.zeros(k := shape_of(rows.y)[1]))
            return self.column_moments(rows, origin, k).cross[: len(shift)].T
        return self.engine.column_products(*rows, _packed(shift))

    def fold_moments(self, rows: Rows, origin: Floats, codes: Ints, count: int) -> list[Sums]:
        found = self.engine.fold_moments(*rows, _packed(origin), codes, count)
        return [_sums(*each) for each in found]

    def moments_without_gaps(self, rows: Rows, origin: Floats) -> tuple[Sums, Ints, int]:
        if isinstance(rows.x, Mixed):
            return self._mixed.moments_without_gaps(rows, origin)
        sums, counts = self.engine.moments_without_gaps(*rows, _packed(origin))
        return _sums(*sums), counts[:-1], int(counts[-1])

    def score_moments(
        self, rows: Rows, origin: Floats, model: Floats, weighting: ScoreWeights
    ) -> tuple[Sums, float]:
        if isinstance(rows.x, Mixed):
            return self._mixed.score_moments(rows, origin, model, weighting)
        unit, to_basis, power, precision = weighting
        sums, leverage = self.engine.score_moments(
            *rows, _packed(origin), _packed(model), unit, _packed(to_basis), power, precision
        )
        return _sums(*sums), leverage

    def leverages(self, rows: Rows, origin: Floats, to_basis: Floats) -> Floats:
        return self._mixed.leverages(rows, origin, to_basis)

    def cluster_sums(
        self, rows: Rows, origin: Floats, model: Floats, codes: Array, count: int
    ) -> Floats:
        if isinstance(rows.x, Mixed):
            return self._mixed.cluster_sums(rows, origin, model, codes, count)
        return self.engine.cluster_sums(*rows, _packed(origin), _packed(model), codes, count)

    def residual_sums(
        self,
        rows: Rows,
        origin: Floats,
        models: Doubled,
        targets: Ints,
        *,
        keep: bool = False,
        compensated: bool = False,
    ) -> tuple[Doubled, Floats]:
        if isinstance(rows.x, Mixed):
            return self._mixed.residual_sums(rows, origin, models, targets, keep=keep)
        hi, lo, residuals = self.engine.residual_sums(
            *rows,
            _packed(origin),
            _packed(models.hi),
            _packed(models.lo),
            targets.copy(),
            keep,
            compensated,
        )
        return Doubled(hi, lo), residuals

    def fit_small(
        self,
        rows: Rows,
        alpha: float,
        start: Floats,
        limits: SmallFitLimits,
        *,
        intercept: bool,
        terms: bool,
    ) -> SmallFit | None:
        if isinstance(rows.x, Mixed):
            return None
        found = self.engine.fit_small(*rows, intercept, alpha, _packed(start), terms, *limits)
        return None if found is None else SmallFit(found[0][:-1], *found[1:])

    def project(self, x: Table, shift: Floats, models: Floats, bias: Floats) -> Floats:
        if isinstance(x, Mixed):
            return self._mixed.project(x, shift, models, bias)
        return self.engine.project(x, _packed(shift), _packed(models), _packed(bias))

    def squared_norms(self, x: Table, shift: Floats, scale: Floats) -> Floats:
        if isinstance(x, Mixed):
            return self._mixed.squared_norms(x, shift, scale)
        return self.engine.squared_norms(x, _packed(shift), _packed(scale))

    def find_gaps(self, rows: Rows) -> tuple[Flags, Ints]:
        if isinstance(rows.x, Mixed):
            return self._mixed.find_gaps(rows)
        gaps, counts = self.engine.find_gaps(*rows)
        return gaps, counts[:-1]

    def group_sums(
        self, x: Table, shift: Floats, factor: Floats, groups: Ints, count: int
    ) -> Floats:
        if isinstance(x, Mixed):
            return self._mixed.group_sums(x, shift, factor, groups, count)
        codes = np.ascontiguousarray(groups, dtype=np.int64)
        return self.engine.group_sums(x, _packed(shift), _packed(factor), codes, count)

    def moving_sums(self, x: Table, shift: Floats, factor: Floats, span: int) -> Floats:
        x = dense(x) if isinstance(x, Mixed) else x
        return self.engine.moving_sums(x, _packed(shift), _packed(factor), span)

    def parse_csv(
        self,
        data: bytes,
        sep: str,
        width: int,
        numbers: Ints,
        texts: Ints,
        nulls: tuple[bytes, ...],
    ) -> PlainRows | None:
        found = self.engine.parse_csv(data, sep, width, numbers, texts, nulls)
        return found and PlainRows(*found)

    def cross_product(self, a: Floats, b: Floats) -> Floats:
        return self.engine.cross_product(a, b)

    def cholesky(
        self, a: Floats, boost: Floats | None = None, scale: Floats | None = None
    ) -> Floats | None:
        boost, scale = (None if each is None else _packed(each) for each in (boost, scale))
        lower, bad = self.engine.cholesky(_packed(a), boost, scale)
        return lower if bad < 0 else None

    def solve_lower(
        self, lower: Floats, rows: Floats, *, transposed: bool = False, overwrite: bool = False
    ) -> Floats:
        solved = _packed(rows) if overwrite else np.array(rows, dtype=np.float64, order="C")
        self.engine.solve_lower(_packed(lower), solved, transposed)
        return solved

    def pivoted_qr(self, columns: Floats, pivoted: int) -> tuple[Floats, Ints]:
        reduced = np.array(columns, dtype=np.float64, order="C")
        return reduced, self.engine.pivoted_qr(reduced, pivoted)

    def eigh(self, a: Floats) -> tuple[Floats, Floats]:
        return self.engine.eigh(_packed(a))

    def pinv(self, a: Floats, cutoff: float) -> Floats:
        return self.engine.pinv(_packed(a), cutoff)

    def lasso(
        self, program: LassoProgram, penalties: Floats, start: Floats, probe: Floats
    ) -> LassoPoints:
        vectors = np.array([*program[1:6], *program.linear, start, probe], dtype=np.float64)
        x, product, error, tied, steps = self.engine.lasso(
            _packed(program.gram), vectors, _packed(penalties), *program[7:]
        )
        return LassoPoints(x, product, error, tied > 0, tied > 1, steps)

    def gradient(self, problem: Regression, coef: Floats) -> tuple[Floats, Floats]:
        if isinstance(problem.x, Mixed):
            return self._mixed.gradient(problem, coef)
        return self.engine.gradient(problem, _packed(coef))

    def descend_quadratic(
        self, form: QuadraticForm, step: StepRule, stop: StopRule, iterates: Iterates, steps: int
    ) -> Floats:
        return self.engine.descend_quadratic(form, step, stop, iterates, steps)

    def descend_rows(
        self,
        problem: Regression,
        weight: float,
        step: StepRule,
        stop: StopRule,
        iterates: Iterates,
        steps: int,
    ) -> Floats:
        if isinstance(problem.x, Mixed):
            return descent.descend_rows(problem, weight, step, stop, iterates, steps, self.gradient)
        return self.engine.descend_rows(problem, weight, step, stop, iterates, steps)

    def descend_batches(
        self, problem: Regression, batches: Minibatches, step: StepRule, state: BatchState
    ) -> None:
        if isinstance(problem.x, Mixed):
            return self._mixed.descend_batches(problem, batches, step, state)
        self.engine.descend_batches(problem, batches, step, state)

"""The passes over the rows, on the compiled core."""

import operator

import numpy as np

from gramfit._doubled import Doubled
from gramfit._gramfit_core import Engine
from gramfit._tables import dense, rows_of, shape_of, spans
from gramfit._types import Array, Flags, Floats, Ints, Mixed, Table
from gramfit.backends.csv import PlainRows
from gramfit.backends.native.mixed import MixedPasses, packed
from gramfit.backends.protocol import Rows, SmallFit, SmallFitLimits, Sums

_WRITTEN_OUT = 1 << 20


def as_sums(cross: Floats, vectors: Floats, weight: float, count: float, log_weight: float) -> Sums:
    return Sums(cross[:-1], vectors[0], vectors[1], weight, int(count), log_weight)


class NativePasses:
    engine: Engine
    _mixed: MixedPasses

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
        factor = None if lower is None else packed(lower)
        return as_sums(*self.engine.moments(*rows, packed(origin), factor, centre, single))

    def _whitened_moments(self, rows: Rows, origin: Floats, lower: Floats, *, centre: bool) -> Sums:
        """Whitening fills every column, so a block of rows at a time is written out."""
        (x, y, weights), (n, d) = rows, shape_of(rows.x)
        total = None
        for part in spans(max(n, 1), max(_WRITTEN_OUT // max(d, 1), d)):
            block = Rows(
                dense(x, part), rows_of(y, part), None if weights is None else weights[part]
            )
            sums = self.moments(block, origin, centre=False, lower=lower)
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
        return self.engine.column_products(*rows, packed(shift))

    def fold_moments(self, rows: Rows, origin: Floats, codes: Array, count: int) -> list[Sums]:
        folds = self.engine.fold_moments(*rows, packed(origin), codes, count)
        return [as_sums(*each) for each in folds]

    def moments_without_gaps(self, rows: Rows, origin: Floats) -> tuple[Sums, Ints, int]:
        if isinstance(rows.x, Mixed):
            return self._mixed.moments_without_gaps(rows, origin)
        sums, counts = self.engine.moments_without_gaps(*rows, packed(origin))
        return as_sums(*sums), counts[:-1], int(counts[-1])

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
            packed(origin),
            packed(models.hi),
            packed(models.lo),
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
        fit = self.engine.fit_small(*rows, intercept, alpha, packed(start), terms, *limits)
        return None if fit is None else SmallFit(fit[0][:-1], *fit[1:])

    def project(self, x: Table, shift: Floats, models: Floats, bias: Floats) -> Floats:
        if isinstance(x, Mixed):
            return self._mixed.project(x, shift, models, bias)
        return self.engine.project(x, packed(shift), packed(models), packed(bias))

    def squared_norms(self, x: Table, shift: Floats, scale: Floats) -> Floats:
        if isinstance(x, Mixed):
            return self._mixed.squared_norms(x, shift, scale)
        return self.engine.squared_norms(x, packed(shift), packed(scale))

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
        return self.engine.group_sums(x, packed(shift), packed(factor), codes, count)

    def moving_sums(self, x: Table, shift: Floats, factor: Floats, span: int) -> Floats:
        x = dense(x) if isinstance(x, Mixed) else x
        return self.engine.moving_sums(x, packed(shift), packed(factor), span)

    def parse_csv(
        self,
        data: bytes,
        sep: str,
        width: int,
        numbers: Ints,
        texts: Ints,
        nulls: tuple[bytes, ...],
    ) -> PlainRows | None:
        parsed = self.engine.parse_csv(data, sep, width, numbers, texts, nulls)
        return parsed and PlainRows(*parsed)

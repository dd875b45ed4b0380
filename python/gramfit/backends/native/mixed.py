"""The compiled core's passes over a Mixed table. The Protocol states what each returns."""

import numpy as np

from gramfit._doubled import Doubled
from gramfit._gramfit_core import Engine
from gramfit._tables import dense, row_size, rows_of, shape_of, spans
from gramfit._types import Array, Flags, Floats, Indicators, Ints, Mixed, Part, Sparse, Table
from gramfit.backends.protocol import BatchState, Minibatches, Regression, Rows, StepRule, Sums
from gramfit.backends.reference.scores import Scores

# Shuffled rows are gathered this many numbers at a time.
_GATHERED = 1 << 21
# Above this, 1 - leverage needs more digits than the inverse gives. There are about d such rows.
_HIGH_LEVERAGE = 0.9


def packed(values: Floats) -> Floats:
    """The core wants small operands contiguous and aligned."""
    array = np.ascontiguousarray(values, dtype=np.float64)
    return array if array.flags.aligned else array.copy()


def _part(part: Part) -> tuple[object, ...]:
    if isinstance(part, Indicators):
        columns = np.ascontiguousarray(part.columns, dtype=np.int64)
        return "indicators", part.width, part.codes, columns, part.values
    if not isinstance(part, Sparse):
        return "dense", part
    matrix, by_row = part.matrix, part.matrix.format == "csr"
    lines, across = (part.rows, part.columns) if by_row else (part.columns, part.rows)
    arrays = matrix.data, matrix.indices, matrix.indptr[lines.start : lines.start + len(lines) + 1]
    return matrix.format, len(part.columns), *arrays, across.start, matrix.shape[int(by_row)]


def mixed_rows(
    x: Table, y: Table | None = None, weights: Array | None = None
) -> tuple[object, ...]:
    assert isinstance(x, Mixed)
    y = np.empty((shape_of(x)[0], 0)) if y is None else y
    return tuple(map(_part, x.parts)), y, weights, x.full


def _sums(raw: tuple[Floats, Floats, float, float, float]) -> Sums:
    cross, vectors, weight, count, log_weight = raw
    return Sums(cross, vectors[0], vectors[1], weight, int(count), log_weight)


class MixedPasses(Scores):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def moments(self, rows: Rows, origin: Floats, *, centre: bool) -> Sums:
        return _sums(self.engine.mixed_moments(mixed_rows(*rows), packed(origin), centre))

    def column_moments(self, rows: Rows, origin: Floats, partners: int) -> Sums:
        return _sums(self.engine.mixed_column_moments(mixed_rows(*rows), packed(origin), partners))

    def moments_without_gaps(self, rows: Rows, origin: Floats) -> tuple[Sums, Ints, int]:
        gaps, counts = self.find_gaps(rows)
        if lost := int(np.count_nonzero(gaps)):
            weights = ~gaps if rows.weights is None else np.where(gaps, 0, rows.weights)
            rows = rows._replace(weights=weights)
        return self.moments(rows, origin, centre=True), counts, lost

    def residual_sums(
        self, rows: Rows, origin: Floats, models: Doubled, targets: Ints, *, keep: bool
    ) -> tuple[Doubled, Floats]:
        hi, lo, residuals = self.engine.mixed_residual_sums(
            mixed_rows(*rows),
            packed(origin),
            packed(models.hi),
            packed(models.lo),
            targets.copy(),
            keep,
        )
        return Doubled(hi, lo), residuals

    def project(self, x: Table, shift: Floats, models: Floats, bias: Floats) -> Floats:
        return self.engine.mixed_project(mixed_rows(x), packed(shift), packed(models), packed(bias))

    def squared_norms(self, x: Table, shift: Floats, scale: Floats) -> Floats:
        return self.engine.mixed_norms(mixed_rows(x), packed(shift), packed(scale))

    def find_gaps(self, rows: Rows) -> tuple[Flags, Ints]:
        return self.engine.mixed_gaps(mixed_rows(*rows))

    def group_sums(
        self, x: Table, shift: Floats, factor: Floats, groups: Array, count: int
    ) -> Floats:
        codes = np.where(factor != 0, groups.astype(np.int64, copy=False), -1)
        return self.engine.mixed_group_sums(
            mixed_rows(x, None, factor), packed(shift), codes, count
        )

    def leverages(self, rows: Rows, origin: Floats, to_basis: Floats) -> Floats:
        product, shift = self.engine.cross_product, packed(origin[:-1])
        inverse = product(to_basis.T, to_basis.T)
        out = self.engine.mixed_forms(mixed_rows(rows.x, None, rows.weights), shift, inverse)
        weighted = out if rows.weights is None else out * np.maximum(rows.weights, rows.weights > 0)
        high = np.flatnonzero(weighted > _HIGH_LEVERAGE)
        for part in spans(len(high), _GATHERED // len(origin)):
            u = to_basis[0] + product((dense(rows.x, high[part]) - shift).T, to_basis[1:])
            out[high[part]] = np.einsum("ij,ij->i", u, u)
        return out

    def gradient(self, problem: Regression, coef: Floats) -> tuple[Floats, Floats]:
        x, y, weights, origin, targets = problem
        return self.engine.mixed_gradient(
            mixed_rows(x, y, weights), packed(origin), targets, packed(coef)
        )

    def descend_batches(
        self, problem: Regression, batches: Minibatches, step: StepRule, state: BatchState
    ) -> None:
        (x, y, weights, origin, targets), (order, size, mean_weight) = problem, batches
        for part in spans(len(order), size * max(_GATHERED // (size * row_size(x)), 1)):
            gathered = order[part]
            rows = mixed_rows(
                rows_of(x, gathered),
                rows_of(y, gathered),
                None if weights is None else weights[gathered],
            )
            self.engine.mixed_batches(rows, packed(origin), targets, size, mean_weight, step, state)

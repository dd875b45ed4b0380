"""The passes over a Mixed table, on sparse products. The Protocol states what each returns.

Shifting a column would fill it. So only the columns that are mostly filled already are shifted,
and the rest of the origin is taken off the sums. See "Sparse columns" in docs/derivations.md.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._tables import (
    dense,
    entries_of,
    placed,
    row_size,
    rows_of,
    shape_of,
    side_by_side,
    spans,
)
from gramfit._types import Array, Flags, Floats, Indicators, Ints, Mixed, Sparse, Table
from gramfit.backends.protocol import Regression, Rows, Sums

_BLOCK = 1 << 17
# Each slice of rows of a CSC matrix scans all of it.
_MOST_CSC_SLICES = 64
# As for dense rows, terms are added in runs.
_RUN = 128


def _csr(values: Floats, rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    # Imported here because it is slow to load, and dense data does not need it.
    from scipy.sparse import csr_array

    return csr_array((values, (rows, columns)), shape=shape)


def row_spans(table: Table) -> Iterator[slice]:
    n, parts = shape_of(table)[0], table.parts if isinstance(table, Mixed) else ()
    scanned = any(isinstance(part, Sparse) and part.matrix.format == "csc" for part in parts)
    return spans(n, max(_BLOCK // (row_size(table) + 1), scanned * n // _MOST_CSC_SLICES))


def _entries(table: Table) -> Any:
    """As one COO array in float64, in the order of the rows, with no place twice."""
    entries = []
    for columns, part in placed(table if isinstance(table, Mixed) else Mixed((table,))):
        if isinstance(part, Sparse | Indicators):
            i, j, values = entries_of(part)
        else:
            i, j = np.nonzero(block := dense(part))
            values = block[i, j]
        entries.append((values, i, j.astype(np.int64) + columns.start))
    values, i, j = map(np.concatenate, zip(*entries, strict=True))
    return _csr(values, i, j, shape_of(table)).tocoo()


class Shifted(NamedTuple):
    """The rows that are present, less an origin: stored + lost - rest."""

    stored: Any  # COO
    lost: Floats  # for each entry, what rounding took from it
    rest: Floats
    weights: Floats
    used: Ints  # which rows they are

    @classmethod
    def of(
        cls, table: Table, weights: Array | None, origin: Floats, part: slice | Ints
    ) -> "Shifted":
        z = _entries(rows_of(table, part))
        w = np.ones(z.shape[0]) if weights is None else weights[part].astype(np.float64)
        if len(used := np.flatnonzero(w)) < len(w):
            z, w = z.tocsr()[used].tocoo(), w[used]
        full = np.bincount(z.col, w[z.row], len(origin)) > w.sum() / 2
        block = doubled.exact_sum(z.tocsr()[:, np.flatnonzero(full)].toarray(), -origin[full])
        kept = ~full[z.col]
        z.row = np.r_[z.row[kept], np.repeat(np.arange(len(w)), full.sum())]
        z.col = np.r_[z.col[kept], np.tile(np.flatnonzero(full), len(w))]
        z.data = np.r_[z.data[kept], block.hi.ravel()]
        lost = np.r_[np.zeros(kept.sum()), block.lo.ravel()]
        return cls(z, lost, np.where(full, 0.0, origin), w, used)

    def times(self, columns: Floats) -> Floats:
        return np.asarray(self.stored @ columns - self.rest @ columns)

    def sums_by(self, groups: Array, count: int, factor: Floats) -> Floats:
        """For each group of rows, the sum of factor * row."""
        picks = _csr(factor, groups, np.arange(len(factor)), (count, len(factor)))
        totals = np.bincount(groups, factor, count)
        return np.asarray((picks @ self.stored).toarray() - np.outer(totals, self.rest))


def _blocks(table: Table, weights: Array | None, origin: Floats) -> Iterator[tuple[slice, Shifted]]:
    return ((part, Shifted.of(table, weights, origin, part)) for part in row_spans(table))


def _sums_by_column(z: Shifted, terms: Floats) -> Floats:
    return _sum_groups(doubled.widen(terms), z.stored.col, len(z.rest)).hi


def _add_products(cross: Floats, z: Shifted) -> None:
    """Each run of rows gets columns of its own, so that one product sums the runs apart."""
    (n, width), i, j = z.stored.shape, z.stored.row, z.stored.col
    keys, key_of_entry = np.unique(i.astype(np.int64) // _RUN * width + j, return_inverse=True)
    runs = (_csr(z.stored.data * z.weights[i], key_of_entry, i, (len(keys), n)) @ z.stored).tocoo()
    cross += _csr(runs.data, keys[runs.row] % width, runs.col, cross.shape).toarray()


def moments(rows: Rows, origin: Floats, *, centre: bool) -> Sums:
    d, width = shape_of(rows.x)[1], len(origin)
    cross, sums, totals = np.zeros((width, width)), np.zeros(width), np.zeros(3)
    with np.errstate(all="ignore"):
        for _, z in _blocks(side_by_side(rows.x, rows.y), rows.weights, origin):
            _add_products(cross, z)
            weight = z.weights.sum()
            stored_sums = _sums_by_column(z, z.stored.data * z.weights[z.stored.row])
            if z.rest.any():
                half = np.outer(stored_sums - weight / 2 * z.rest, z.rest)
                cross -= half + half.T
            sums += stored_sums - weight * z.rest
            totals += weight, len(z.weights), np.log(z.weights).sum()
        squares = np.where(np.isnan(totals[2]), np.nan, cross.diagonal())
        cross = np.tril(cross) + np.tril(cross, -1).T
        if centre and totals[0] > 0:
            spread = sums / np.sqrt(totals[0])
            cross -= np.outer(spread, spread)
    return Sums(cross[:, :d].copy(), sums, squares, totals[0], int(totals[1]), totals[2])


def column_moments(rows: Rows, origin: Floats, partners: int) -> Sums:
    d, width = shape_of(rows.x)[1], len(origin)
    cross, vectors, totals = np.zeros((width, partners)), np.zeros((2, width)), np.zeros(3)
    with np.errstate(all="ignore"):
        for part, z in _blocks(side_by_side(rows.x, rows.y), rows.weights, origin):
            weight, terms = z.weights.sum(), z.stored.data * z.weights[z.stored.row]
            stored_sums, squares = (
                _sums_by_column(z, terms),
                _sums_by_column(z, terms * z.stored.data),
            )
            vectors += (
                stored_sums - weight * z.rest,
                squares - z.rest * (2 * stored_sums - weight * z.rest),
            )
            for i in range(partners):
                y = dense(rows.y, part)[z.used, i] - origin[d + i]
                cross[:, i] += _sums_by_column(z, terms * y[z.stored.row]) - z.weights @ y * z.rest
            totals += weight, len(z.weights), np.log(z.weights).sum()
    squares = np.where(np.isnan(totals[2]), np.nan, vectors[1])
    return Sums(cross, vectors[0], squares, totals[0], int(totals[1]), totals[2])


def _sum_groups(terms: Doubled, groups: Array, count: int) -> Doubled:
    """Adding and subtracting a large power of two leaves leading bits, whose sums are exact."""
    total, rest = doubled.widen(np.zeros(count)), terms.hi
    for _ in range(2):
        large = np.ldexp(4.0, np.frexp(np.bincount(groups, np.abs(rest), count))[1])[groups]
        head = (rest + large) - large
        total = doubled.add(total, doubled.widen(np.bincount(groups, head, count).astype(float)))
        rest = rest - head
    return doubled.add(
        total, doubled.widen(np.bincount(groups, rest + terms.lo, count).astype(float))
    )


def residual_sums(
    rows: Rows, origin: Floats, models: Doubled, targets: Ints, *, keep: bool = False
) -> tuple[Doubled, Floats]:
    (n, d), m, width = shape_of(rows.x), len(targets), len(origin)
    totals, residuals = doubled.widen(np.zeros((m, d + 2))), np.zeros((m if keep else 0, n))
    for part, z in _blocks(side_by_side(rows.x, rows.y), rows.weights, origin):
        i, j, values = z.stored.row, z.stored.col, Doubled(z.stored.data, z.lost)
        sums = doubled.widen(np.zeros((m, d + 2)))
        for model, target in enumerate(targets):
            coef = Doubled(*(np.r_[-half[model, :d], np.zeros(width - d)] for half in models))
            coef = doubled.add(coef, doubled.widen((np.arange(width) == target) * 1.0))
            base = doubled.total(doubled.scale(coef, -z.rest))
            base = doubled.add(base, Doubled(-models.hi[model, d], -models.lo[model, d]))
            r = _sum_groups(doubled.multiply(values, doubled.take(coef, j)), i, len(z.used))
            r = doubled.add(r, base)
            weighted = doubled.scale(r, z.weights)
            total = doubled.total(weighted)
            products = _sum_groups(doubled.multiply(values, doubled.take(weighted, i)), j, width)
            products = doubled.add(products, doubled.scale(total, -z.rest))
            sums.hi[model] = np.r_[products.hi[:d], total.hi, weighted.hi @ r.hi]
            sums.lo[model] = np.r_[products.lo[:d], total.lo, 0]
            if keep:
                residuals[model, part.start + z.used] = r.hi
        totals = doubled.add(totals, sums)
    return totals, residuals


def project(x: Table, shift: Floats, models: Floats, bias: Floats) -> Floats:
    out = np.empty((len(models), shape_of(x)[0]))
    with np.errstate(all="ignore"):
        for part, z in _blocks(x, None, shift):
            out[:, part] = (z.times(models.T) + bias).T
    return out


def squared_norms(x: Table, shift: Floats, scale: Floats) -> Floats:
    out = np.empty(shape_of(x)[0])
    with np.errstate(all="ignore"):
        for part, z in _blocks(x, None, shift):
            absent, j = (z.rest * scale) ** 2, z.stored.col
            change = ((z.stored.data - z.rest[j]) * scale[j]) ** 2 - absent[j]
            out[part] = np.maximum(absent.sum() + np.bincount(z.stored.row, change, len(z.used)), 0)
    return out


def find_gaps(rows: Rows) -> tuple[Flags, Ints]:
    n = shape_of(rows.x)[0]
    weights = np.broadcast_to(1.0, n) if rows.weights is None else rows.weights
    table = side_by_side(rows.x, rows.y, (weights,))
    gaps, counts = np.zeros(n, dtype=np.bool_), np.zeros(shape_of(table)[1], dtype=np.int64)
    for part in row_spans(table):
        z = _entries(rows_of(table, part))
        missing = np.isnan(z.data) & ~(weights[part][z.row] <= 0)
        gaps[part][z.row[missing]] = True
        counts += np.bincount(z.col[missing], minlength=len(counts))
    return gaps, counts


def group_sums(x: Table, shift: Floats, factor: Floats, groups: Ints, count: int) -> Floats:
    out = np.zeros((count, len(shift)))
    for part, z in _blocks(x, np.abs(factor), shift):
        present, codes = np.unique(groups[part][z.used], return_inverse=True)
        out[present] += z.sums_by(codes, len(present), factor[part][z.used])
    return out


def gradient_of(problem: Regression, coef: Floats, part: slice | Ints) -> tuple[Floats, Floats]:
    d, aimed = coef.shape[1], problem.targets >= 0
    z = Shifted.of(problem.x, problem.weights, problem.origin[:d], part)
    residuals = z.times(coef.T)
    y = dense(problem.y, part)[z.used] - problem.origin[d:]
    residuals[:, aimed] -= y[:, problem.targets[aimed]]
    weighted = residuals * z.weights[:, None]
    slope = (z.stored.T @ weighted).T - np.outer(weighted.sum(axis=0), z.rest)
    return slope, np.einsum("ij,ij->j", weighted, residuals)


def leverages(rows: Rows, origin: Floats, to_basis: Floats) -> Floats:
    """|[1, z[:d]] to_basis|^2 for each row."""
    out = np.zeros(shape_of(rows.x)[0])
    for part, z in _blocks(rows.x, rows.weights, origin[:-1]):
        stored, base = z.stored.tocsr(), to_basis[0] - z.rest @ to_basis[1:]
        for batch in spans(len(z.used), 8 * _BLOCK // (len(base) + 1)):
            u = stored[batch] @ to_basis[1:] + base
            out[part.start + z.used[batch]] = np.einsum("ij,ij->i", u, u)
    return out

"""Passes over rows, a block at a time. The Protocol states what each returns."""

from collections.abc import Iterator

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled
from gramfit._tables import dense, shape_of, spans
from gramfit._types import Array, Flags, Floats, Ints, Mixed, Table
from gramfit.backends.protocol import Rows, Sums
from gramfit.backends.reference import mixed
from gramfit.backends.reference.linalg import solve_lower

# Numbers in a block: enough to hide the cost of a NumPy call, few enough to stay in cache.
_BLOCK = 1 << 16
# Double-double arithmetic keeps a dozen temporaries.
_DOUBLED_BLOCK = 1 << 14
# BLAS needs this many rows to reach its speed on wide data.
_LEAST_PRODUCT_ROWS = 1024
# Terms are added in runs of this many. Equal terms, as in a dummy column, all round the same way,
# so the error of one long sum would outgrow the estimate that the accuracy promise rests on.
_RUN = 128


def row_spans(table: Table, extra: int = 0, size: int = _BLOCK, least: int = 1) -> Iterator[slice]:
    n, d = shape_of(table)
    return spans(n, max(size // (d + extra + 1), least))


def present(rows: Rows, part: slice | Ints) -> tuple[Floats, Floats, Floats | None]:
    """x, y and weights in float64, with zeros in the rows that are absent."""
    x, y = dense(rows.x, part), dense(rows.y, part)
    if rows.weights is None:
        return x, y, None
    weights = rows.weights[part].astype(np.float64)
    if not weights.all():
        used = (weights != 0)[:, None]
        x, y = np.where(used, x, 0.0), np.where(used, y, 0.0)
    return x, y, weights


def _in_runs(block: Array) -> Array:
    """The rows as a stack of runs, with zeros to fill the last."""
    if short := -len(block) % _RUN:
        block = np.vstack([block, np.zeros((short, block.shape[1]), block.dtype)])
    return block.reshape(len(block) // _RUN, _RUN, block.shape[1])


def _sum_runs(a: Floats, b: Floats) -> Floats:
    return np.asarray((a.transpose(0, 2, 1) @ b).sum(axis=0, dtype=np.float64))


def moments(
    rows: Rows, origin: Floats, *, centre: bool, lower: Floats | None = None, single: bool = False
) -> Sums:
    if isinstance(rows.x, Mixed) and lower is None:
        return mixed.moments(rows, origin, centre=centre)
    (n, d), k = shape_of(rows.x), shape_of(rows.y)[1]
    cross, sums, squares = np.zeros((d + k, d)), np.zeros(d + k), np.zeros(d + k)
    weight, count, log_weight = (float(n), n, 0.0) if rows.weights is None else (0.0, 0, 0.0)
    step = max(_BLOCK // (d + k + 1) // _RUN * _RUN, _LEAST_PRODUCT_ROWS)
    with np.errstate(all="ignore"):
        for part in spans(n, step):
            x, y, weights = present(rows, part)
            x, y = x - origin[:d], y - origin[d:]
            if lower is not None:
                x = solve_lower(lower, x)
            root = np.ones((len(x), 1))
            if weights is not None:
                root = np.sqrt(weights)[:, None]
                x, y = x * root, y * root
                weight += weights.sum()
                count += int(np.count_nonzero(weights))
                log_weight += np.log(weights[weights != 0]).sum()
            factors = x.astype(np.float32) if single and lower is None else x
            # BLAS cuts a wide product into runs by itself.
            if d > _RUN:
                cross[:d] += factors.T @ factors
            else:
                cross[:d] += _sum_runs(runs := _in_runs(factors), runs)
            x, y, root = (_in_runs(block) for block in (x, y, root))
            if single:
                squares[:d] += np.einsum("rij,rij->rj", x, x).sum(axis=0)
            cross[d:] += _sum_runs(y, x)
            sums[:d] += _sum_runs(root, x)[0]
            sums[d:] += _sum_runs(root, y)[0]
            squares[d:] += np.einsum("rij,rij->rj", y, y).sum(axis=0)
        if single:
            np.fill_diagonal(cross, squares[:d])
        squares[:d] = cross.diagonal()
        if centre and weight > 0:
            spread = sums / np.sqrt(weight)
            cross -= np.outer(spread, spread[:d])
    return Sums(cross, sums, squares, float(weight), count, float(log_weight))


def residual_sums(
    rows: Rows,
    origin: Floats,
    models: Doubled,
    targets: Ints,
    *,
    keep: bool = False,
    compensated: bool = False,
) -> tuple[Doubled, Floats]:
    if isinstance(rows.x, Mixed):
        return mixed.residual_sums(rows, origin, models, targets, keep=keep)
    (n, d), m = shape_of(rows.x), len(targets)
    totals = doubled.widen(np.zeros((m, d + 2)))
    residuals = np.zeros((m if keep else 0, n))
    for part in row_spans(rows.x, size=_DOUBLED_BLOCK):
        x, y, weights = present(rows, part)
        z = doubled.exact_sum(np.hstack([x, y]), -origin)
        # The features, then a column of ones for the constant.
        terms = Doubled(np.c_[z.hi[:, :d], np.ones(len(x))], np.c_[z.lo[:, :d], np.zeros(len(x))])
        by_column = Doubled(terms.hi.T.copy(), terms.lo.T.copy())
        sums = doubled.widen(np.zeros((m, d + 2)))
        for i, target in enumerate(targets):
            r = doubled.total(doubled.multiply(terms, Doubled(-models.hi[i], -models.lo[i])))
            if target >= 0:
                r = doubled.add(r, doubled.take(z, np.s_[:, target]))
            weighted = r if weights is None else doubled.scale(r, weights)
            sums.hi[i, :-1], sums.lo[i, :-1] = doubled.total(doubled.multiply(by_column, weighted))
            sums.hi[i, -1] = weighted.hi @ r.hi
            if keep:
                residuals[i, part] = r.hi
        totals = doubled.add(totals, sums)
    return totals, residuals


def project(x: Table, shift: Floats, models: Floats, bias: Floats) -> Floats:
    if isinstance(x, Mixed):
        return mixed.project(x, shift, models, bias)
    out = np.empty((len(models), shape_of(x)[0]))
    with np.errstate(all="ignore"):
        for part in row_spans(x, len(models), least=16):
            out[:, part] = models @ (dense(x, part) - shift).T + bias[:, None]
    return out


def squared_norms(x: Table, shift: Floats, scale: Floats) -> Floats:
    if isinstance(x, Mixed):
        return mixed.squared_norms(x, shift, scale)
    out = np.empty(shape_of(x)[0])
    with np.errstate(all="ignore"):
        for part in row_spans(x):
            z = (dense(x, part) - shift) * scale
            out[part] = np.einsum("ij,ij->i", z, z)
    return out


def find_gaps(rows: Rows) -> tuple[Flags, Ints]:
    if isinstance(rows.x, Mixed):
        return mixed.find_gaps(rows)
    (n, d), k = shape_of(rows.x), shape_of(rows.y)[1]
    gaps, counts = np.empty(n, dtype=np.bool_), np.zeros(d + k + 1, dtype=np.int64)
    for part in row_spans(rows.x, k):
        x, y = dense(rows.x, part), dense(rows.y, part)
        weights = np.ones(len(x)) if rows.weights is None else rows.weights[part]
        missing = np.column_stack([np.isnan(x), np.isnan(y), np.isnan(weights)])
        gaps[part] = missing.any(axis=1) & ~(weights <= 0)
        counts += missing[gaps[part]].sum(axis=0)
    return gaps, counts


def fold_moments(rows: Rows, origin: Floats, codes: Array, count: int) -> list[Sums]:
    weights = 1.0 if rows.weights is None else rows.weights
    folds = (rows._replace(weights=np.where(codes == code, weights, 0.0)) for code in range(count))
    return [moments(fold, origin, centre=False) for fold in folds]


def moments_without_gaps(rows: Rows, origin: Floats) -> tuple[Sums, Ints, int]:
    gaps, counts = find_gaps(rows)
    weights = ~gaps if rows.weights is None else np.where(gaps, 0, rows.weights)
    return moments(rows._replace(weights=weights), origin, centre=True), counts, int(gaps.sum())


def group_sums(x: Table, shift: Floats, factor: Floats, groups: Ints, count: int) -> Floats:
    if isinstance(x, Mixed):
        return mixed.group_sums(x, shift, factor, groups, count)
    out = np.zeros((count, shape_of(x)[1]))
    for part in row_spans(x):
        used = part.start + np.flatnonzero(factor[part])
        np.add.at(out, groups[used], (dense(x, used) - shift) * factor[used, None])
    return out


def moving_sums(x: Table, shift: Floats, factor: Floats, span: int) -> Floats:
    """From runs of 1, 2, 4, ... rows: differences of a running sum would keep its rounding."""
    count, covered = max(len(factor) - span + 1, 0), 0
    with np.errstate(all="ignore"):
        runs = np.vstack([factor, np.where(factor != 0, (dense(x) - shift).T * factor, 0)])
        sums = np.zeros((len(runs), count))
        for run in (1 << bit for bit in range(span.bit_length())):
            if span & run:
                sums += runs[:, covered : covered + count]
                covered += run
            if covered < span:
                runs = runs[:, :-run] + runs[:, run:]
    return sums


def column_products(rows: Rows, shift: Floats) -> Floats:
    d, k = len(shift), shape_of(rows.y)[1]
    if isinstance(rows.x, Mixed):
        return mixed.column_moments(rows, np.append(shift, np.zeros(k)), k).cross[:d].T
    sums = np.zeros((k, d))
    for part in row_spans(rows.x, least=32):
        x, y, weights = present(rows, part)
        sums += (y.T if weights is None else y.T * weights) @ (x - shift)
    return sums

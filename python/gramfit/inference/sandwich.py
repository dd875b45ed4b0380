"""What robust covariances share: a quick pass over the rows, and a careful one if that falls short.

In the coordinates u of the Basis the bread is the identity, so the covariance is the meat:
the sum of s s' over rows or clusters, where the score s is the sum of w r u.
"Standard errors" in docs/accuracy.md derives the bounds.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._errors import RankWarning, warn
from gramfit._types import Flags, Floats, Ints
from gramfit.backends.settings import current_backend
from gramfit.data.source import Source
from gramfit.inference import accuracy
from gramfit.inference.accuracy import Refined
from gramfit.inference.basis import Basis
from gramfit.inference.clipping import clip
from gramfit.inference.record import Record
from gramfit.moments.equations import EPS

# An eigenvalue this far below the largest one, or the classical variance, is only rounding.
_SINGULAR_BELOW = 1e-13
# A standard deviation that is lost in an error this small, beside the others, counts as zero.
_ZERO_BELOW = 1e-9
# With more rounding, a row that is merely far out passes for one that moves a single term.
_MOST_SLACK = 1e-9


class Meat(NamedTuple):
    matrices: Floats  # (k, size, size): the covariance, or from a careful pass a root of it
    magnitude: Floats  # (k,): of the terms in the scores, before any cancel
    gain: float = 1.0  # the most by which an error in a residual or a leverage is multiplied
    clusters: tuple[int, ...] = ()  # how many each set has
    lone_rows: Floats | None = None
    first_lone: str = ""  # where the first of them is
    # Where some covariances are subtracted from others, the sum of them all. `matrices` is then
    # the difference, from either pass.
    gross: Floats | None = None


def residual_units(record: Record) -> Floats:
    """In these units of each target's residuals, w^2 r^2 stays within float64."""
    floor = EPS**2 * record.squares[record.schema.n_features :]
    units = np.sqrt(np.maximum(record.solution.rss, floor)) / math.sqrt(record.n_rows)
    return np.where(units == 0, 1.0, units)


def triangle_of(rows: Floats) -> tuple[Floats, Ints]:
    """A lower triangle and an order, such that rows[order] is it times orthonormal rows."""
    count, width = rows.shape
    if width < count:
        rows = np.pad(rows, [(0, 0), (0, count - width)])
    reduced, order = current_backend().pivoted_qr(rows, count)
    return reduced[:, :count], order


def root_of(columns: Floats) -> Floats:
    """A square matrix with the same product by its own transpose. QR keeps what squares lose."""
    lower, order = triangle_of(columns)
    return lower[np.argsort(order)]


def add_roots(a: Floats, b: Floats) -> Floats:
    """For each target, a root of a a' + b b'."""
    return np.array([root_of(both) for both in np.concatenate([a, b], axis=2)])


class Sandwich(ABC):
    @abstractmethod
    def _quick(self, record: Record, basis: Basis, source: Source) -> Meat:
        """Sum in float64, in the coordinates of the data."""

    @abstractmethod
    def _careful(self, record: Record, refined: Refined, source: Source) -> Meat:
        """Sum from exact residuals and whitened rows, and square nothing."""

    def estimate(self, record: Record, source: Source) -> Record:
        if (basis := record.basis()) is None or not basis.size or record.df_resid <= 0:
            return record
        # Whitening the sums rather than each row multiplies their rounding by the inverse's norm.
        rounding = record.noise * max(basis.factor.inverse_norm, 1)
        if rounding < accuracy.PROMISE and record.options.refine is not True:
            with np.errstate(all="ignore"):
                meat = self._quick(record, basis, source)
                residual_error = accuracy.residual_error(record, basis)
                quick = _with_covariance(record, basis, meat, residual_error, rounding)
            terms, lengths = basis.identified_directions()
            deviations, errors = self.deviations(quick, terms)
            known = np.isfinite(deviations) | _moved(quick, terms)
            told_apart = not meat.first_lone or record.solution.factor_error <= _MOST_SLACK
            if known.all() and (errors <= accuracy.PROMISE).all() and told_apart:
                _warn_of_lone_rows(record, meat)
                full_rank = basis.factor.rank == record.schema.n_features
                return replace(quick, stderr=deviations * lengths) if full_rank else quick
        record, basis = accuracy.refactor(record, basis, source)
        refined = Refined.of(record, basis, source)
        meat = self._careful(record, refined, source)
        record = _with_covariance(record, basis, meat, refined.error, 0.0, careful=True)
        _warn_of_lone_rows(record, meat)
        return record

    def deviations(self, record: Record, rows: Floats) -> tuple[Floats, Floats]:
        variances = [(left * right).sum(axis=1) for left, right in _halves(record, rows)]
        deviations = np.sqrt(np.maximum(variances, 0))
        errors = _errors(record, deviations) * rows.any(axis=1)
        lost = errors > deviations
        unknown = lost & (errors <= _ZERO_BELOW * _largest(record)[:, None])
        if record.lone_rows is not None:
            unknown |= _moved(record, rows) | (record.solution.factor_error > _MOST_SLACK)
        relative = np.divide(errors, deviations, out=1.0 * lost, where=deviations > errors)
        return np.where(lost | unknown, np.nan, deviations), np.where(unknown, 0, relative)

    def between(self, record: Record, rows: Floats) -> Floats:
        product = current_backend().cross_product
        return np.array([product(left.T, right.T) for left, right in _halves(record, rows)])

    def wald(self, record: Record) -> Floats:
        wald, basis = np.full(record.schema.n_targets, np.nan), record.basis()
        if basis is None or record.robust_cov is None or record.lone_rows is not None:
            return wald
        if not basis.factor.rank or 0 < record.n_clusters <= basis.factor.rank:
            return wald
        backend, own = current_backend(), slice(basis.intercept, basis.size)
        errors = _errors(record, np.zeros((len(wald), 1)))[:, 0]
        floors = np.maximum(_SINGULAR_BELOW * _largest(record) ** 2, errors**2)
        for i, slopes in enumerate(basis.of_slopes(record.solution.line.coef)):
            if not np.isfinite(cov := record.robust_cov[i, own, own]).all():
                continue
            values, vectors = backend.eigh(cov)
            if values[0] > floors[i]:
                wald[i] = (backend.cross_product(vectors.T, slopes[:, None]).T ** 2 / values).sum()
        return wald

    def test_df(self, record: Record) -> float:
        return record.n_clusters - 1 if record.n_clusters else record.df_resid


def _moved(record: Record, rows: Floats) -> Flags:
    """For each of these unit vectors, whether a row of leverage 1 moves it."""
    if record.lone_rows is None:
        return np.zeros(len(rows), dtype=np.bool_)
    overlap = current_backend().cross_product(rows.T, record.lone_rows.T)
    return np.asarray((np.abs(overlap) > record.solution.factor_error).any(axis=1))


def _warn_of_lone_rows(record: Record, meat: Meat) -> None:
    if meat.first_lone:
        warn(
            f"The leverage is 1 at {meat.first_lone}: it alone decides a coefficient, as the "
            f"only row of a category does. {record.options.cov} divides by 1 - leverage, so the "
            "standard error of each term that such a row moves is NaN. Remove those rows, or "
            "merge rare categories.",
            RankWarning,
        )


def _squares(roots: Floats) -> Floats:
    return np.array([current_backend().cross_product(root.T, root.T) for root in roots])


def _with_covariance(
    record: Record,
    basis: Basis,
    meat: Meat,
    residual: Floats,
    rounding: float,
    *,
    careful: bool = False,
) -> Record:
    """Add the covariance, and its error: from the factor, scores, residuals and its rounding."""
    roots, clipped = meat.matrices, np.zeros(len(meat.matrices), dtype=np.bool_)
    cov = _squares(roots) if careful and meat.gross is None else meat.matrices
    gross = cov if meat.gross is None else meat.gross
    norm = np.sqrt(np.minimum(np.abs(gross).sum(axis=1).max(axis=1), np.einsum("kii->k", gross)))
    if record.absorbed and record.absorbed.score_error is not None:
        residual = residual + record.absorbed.score_error
    error = meat.gain * (record.solution.factor_error * norm + residual)
    error += accuracy.least_error(record, basis) * meat.magnitude
    errors = np.column_stack([error, np.sqrt(rounding) * norm])
    if meat.gross is not None:
        # Variances are subtracted, so their errors stay while they cancel.
        square = np.sqrt(norm) * np.sqrt(2 * error + max(rounding, record.noise) * norm)
        errors = np.column_stack([np.zeros_like(square), square])
    # The promise leaves out residuals that are smaller than rounding in y.
    errors[record.solution.rss <= (EPS / 16) ** 2 * record.squares[len(basis.origin) :]] = 0
    if meat.gross is not None:
        found = map(clip, cov, [basis] * len(cov), errors[:, 1] ** 2)
        roots, of_variances, clipped = map(np.array, zip(*found, strict=True))
        cov, errors[:, 1] = _squares(roots), np.sqrt(of_variances)
    stored = np.zeros((len(cov), *[len(basis.origin) + basis.intercept] * 2))
    stored[:, : basis.size, : basis.size] = cov / 2 + cov.transpose(0, 2, 1) / 2
    return replace(
        record,
        robust_cov=stored,
        robust_root=roots if careful else None,
        robust_error=errors,
        lone_rows=meat.lone_rows,
        n_clusters=min(meat.clusters, default=0),
        two_way=meat.clusters if len(meat.clusters) > 1 else (),
        clipped=bool(clipped.any()),
    )


def _halves(record: Record, rows: Floats) -> list[tuple[Floats, Floats]]:
    """For each target, two matrices such that left right' = rows cov rows'."""
    product, size = current_backend().cross_product, rows.shape[1]
    if record.robust_root is not None:
        return [(half := product(rows.T, root), half) for root in record.robust_root]
    if record.robust_cov is None:
        return [(np.full((len(rows), 1), np.nan),) * 2] * record.schema.n_targets
    return [(product(rows.T, cov[:size, :size]), rows) for cov in record.robust_cov]


def _largest(record: Record) -> Floats:
    """For each target, about the largest standard deviation, or the classical one if it is more."""
    if record.robust_cov is None:
        return record.sigma
    largest = np.abs(record.robust_cov).max(axis=(1, 2))
    return np.asarray(np.sqrt(np.maximum(largest, record.sigma**2)))


def _errors(record: Record, deviations: Floats) -> Floats:
    if record.robust_error is None:  # saved without them
        linear, square = np.outer([0, _SINGULAR_BELOW**0.5], _largest(record))[..., None]
    else:
        linear, square = record.robust_error.T[..., None]
    share = np.divide(square, deviations, out=np.ones_like(deviations), where=deviations > square)
    return np.asarray(linear + square * share)

"""Factoring the normal equations: by Cholesky if that is accurate, else with a second pass."""

import functools
import math
from dataclasses import replace

import numpy as np

from gramfit._tables import side_by_side
from gramfit._types import Floats, Ints, readonly
from gramfit.backends.protocol import Sums
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Centring, Equations, rounding_noise, row_norms
from gramfit.moments.sums import add_sums, sum_block
from gramfit.solve.factor.rounded import may_be_rounding, without_rounded
from gramfit.solve.factor.triangular import Factor, estimate_inverse_norm
from gramfit.sources.source import Block, Source

# A column this near the span of the others, relative to its spread, is dependent. The promise
# goes to 1e-10, and rounding in the factor is near 1e-15.
DEPENDENT_BELOW = 1e-12
# Refinement needs a few passes at this contraction. Past it, whitening is quicker.
MOST_CONTRACTION = 1e-3
# With no second pass, a factor is used if it has at least one correct digit.
_USABLE_CONTRACTION = 0.1
# With fewer columns, pivoted QR costs less than the calls that would avoid it.
_LEAST_SLOW_QR = 100
# Columns are clearly independent if their squared distance is above the test of rank by this.
_CLEAR = 1e-3


@readonly
class Factored:
    factor: Factor
    whitened_rhs: Floats  # factor.backward of this solves the equations
    contraction: float  # the factor by which a refinement step shrinks the error, at worst
    resolution: float  # the rounding in the scaled factor, as a distance between columns
    whitened: bool = False  # a second pass made it
    distance: float = 0.0  # how far a dropped column may be from the kept ones
    unverified: bool = False  # the Gram matrix alone dropped columns: `distance` is a guess
    measured: bool = False  # a float64 pass made its expansion as good as a whitened one
    checked: bool = False  # residuals made its expansion as exact as float64 holds
    unseen: float = 0.0  # how large an entry of the expansion may be, and pass for zero


def _scale_of(equations: Equations) -> tuple[Floats, Ints]:
    squares = equations.centring.squares[: len(equations.gram)]
    live = squares.nonzero()[0]
    return np.sqrt(np.where(squares > 0, squares + equations.centring.alpha, 1.0)), live


def _submatrix(matrix: Floats, index: Ints) -> Floats:
    return matrix if len(index) == len(matrix) else matrix[np.ix_(index, index)]


def _shifted_cholesky(gram: Floats, diagonal: Floats, alpha: float) -> tuple[Floats, float]:
    """Factor with the least relative shift of the diagonal that works, and return that shift."""
    shift = 4 * EPS * math.sqrt(len(gram))
    while (lower := current_backend().cholesky(gram, alpha + shift * diagonal)) is None:
        shift *= 4
        if shift > 1:
            raise ValueError("These moments are not those of any data, so they cannot be fitted.")
    return lower, shift


def plain_factor(equations: Equations) -> Factored | None:
    """By Cholesky, if that goes through."""
    scale, live = _scale_of(equations)
    boost = np.full(len(live), equations.centring.alpha) if equations.centring.alpha else None
    lower = current_backend().cholesky(_submatrix(equations.gram, live), boost, scale[live])
    if lower is None:
        return None
    factor = Factor(scale, live, lower, estimate_inverse_norm(lower))
    if math.isinf(factor.inverse_norm):
        return None
    noise = equations.noise
    resolution = noise * math.sqrt(factor.inverse_norm)
    return Factored(factor, factor.forward(equations.rhs), noise * factor.inverse_norm, resolution)


def usable_factor(equations: Equations, most_contraction: float) -> Factored | None:
    plain = plain_factor(equations)
    return plain if plain and plain.contraction <= most_contraction else None


def _reveal_rank(
    lower: Floats, whitened_rhs: Floats, scale: Floats, live: Ints, tolerance: float
) -> tuple[Factor, Floats, Floats]:
    """Reorder a factor so that dependent columns come last, and cut them off.

    Also returns the right-hand sides, and each dropped column's distance from the kept ones.
    """
    backend, size = current_backend(), len(live)
    reduced, order = backend.pivoted_qr(np.vstack([lower / scale[live, None], whitened_rhs]), size)
    pivots = np.abs(reduced.diagonal())
    rank = int(np.count_nonzero(np.minimum.accumulate(pivots) > tolerance))
    head = reduced[:rank, :rank].copy()
    expansion = backend.solve_lower(head, reduced[rank:size, :rank], transposed=True)
    kept, dropped = live[order[:rank]], live[order[rank:]]
    factor = Factor(scale, kept, head, estimate_inverse_norm(head), dropped, expansion)
    return factor, reduced[size:, :rank], row_norms(reduced[rank:size, rank:size])


def rounding_distances(centring: Centring, factor: Factor) -> Floats:
    """How far rounding may put each dropped column from those that it was computed from."""
    means = np.abs(centring.origin[: len(factor.scale)]) * math.sqrt(centring.weight)
    size = 1 + means / factor.scale
    distances = 4 * EPS * (size[factor.dropped] + np.abs(factor.expansion) @ size[factor.kept])
    return (
        distances + centring.rounding.allowance(factor.null_vectors())
        if centring.rounding
        else distances
    )


def _drop_few(
    equations: Equations, lower: Floats, scale: Floats, live: Ints, tolerance: float
) -> Factor | None:
    """As `_reveal_rank`, with a second Cholesky factor in place of a far slower QR.

    Tiny pivots give the null vectors. Pivoting on those drops columns that the rest explain with
    small coefficients. None unless they are few, and the rest are clearly independent.
    """
    backend, size = current_backend(), len(live)
    tiny = np.flatnonzero(lower.diagonal() <= tolerance * scale[live])
    if size < _LEAST_SLOW_QR or not 0 < len(tiny) <= size // 4:
        return None
    picks = (tiny[:, None] == np.arange(size)) * lower.diagonal()
    null = backend.solve_lower(lower, picks, transposed=True) * scale[live]
    order = backend.pivoted_qr(null.T, size)[1]
    kept, dropped = live[np.sort(order[len(tiny) :])], live[order[: len(tiny)]]
    head = backend.cholesky(_submatrix(equations.gram, kept), None, scale[kept])
    if head is None or (inverse_norm := estimate_inverse_norm(head)) * tolerance**2 > _CLEAR:
        return None
    factor = Factor(scale, kept, head, inverse_norm)
    whitened = factor.forward(equations.gram[dropped] / scale[dropped, None])
    if (1 - row_norms(whitened) ** 2 > tolerance**2).any():
        return None
    expansion = backend.solve_lower(head, whitened, transposed=True)
    return replace(factor, dropped=dropped, expansion=expansion)


def from_gram_alone(equations: Equations) -> Factored:
    """Columns that the Gram matrix cannot tell apart are taken to be dependent."""
    scale, live = _scale_of(equations)
    gram = _submatrix(equations.gram, live)
    lower, shift = _shifted_cholesky(gram, scale[live] ** 2, equations.centring.alpha)
    noise = max(equations.noise, shift)
    tolerance = math.sqrt(noise * (16 + len(live)))
    if not equations.centring.alpha and (
        factor := _drop_few(equations, lower, scale, live, tolerance)
    ):
        rhs = factor.forward(equations.rhs)
    else:
        rhs = current_backend().solve_lower(lower, equations.rhs[:, live])
        factor, rhs, _ = _reveal_rank(lower, rhs, scale, live, tolerance)
    resolution = noise * math.sqrt(factor.inverse_norm)
    factored = Factored(factor, rhs, noise * factor.inverse_norm, resolution)
    if len(factor.dropped):
        factored = replace(factored, distance=tolerance, unverified=True)
    # The Gram matrix cannot resolve the distances, so assume those that rounding would leave.
    distances = np.minimum(rounding_distances(equations.centring, factor), tolerance)
    return prune_expansion(factored, distances * (not equations.has_full_row_rank(factor.rank)))


def _sum_with_ones(origin: Floats, lower: Floats, block: Block) -> Sums:
    x = side_by_side((np.broadcast_to(1.0, len(block)),), block.x)
    return sum_block(origin, lower, replace(block, x=x))


def _whitened_sums(source: Source, centring: Centring, lower: Floats, scale: Floats) -> Sums:
    """One pass over X lower^-T, about the means."""
    d = len(lower)
    offset = centring.offset[:d]
    if np.linalg.norm(offset / scale) * math.sqrt(centring.weight) < math.sqrt(EPS):
        return source.run(functools.partial(sum_block, centring.origin, lower), add_sums)
    # Whitening would magnify the rounding of the means, and centring would then cancel every digit.
    # With a column of ones in front, the triangular solve subtracts that offset first.
    lower = np.block([[np.eye(1, d + 1)], [offset[:, None], lower]])
    visit = functools.partial(_sum_with_ones, np.append(0, centring.origin), lower)
    sums = source.run(visit, add_sums)
    return sums._replace(cross=sums.cross[1:, 1:], sums=sums.sums[1:], squares=sums.squares[1:])


def by_whitening(equations: Equations, source: Source) -> Factored:
    """Shifted CholeskyQR. X first^-T is far better conditioned than X, so its Gram matrix keeps
    what that of X lost, and the product of the two factors is as good as one from QR."""
    backend, centring, d = current_backend(), equations.centring, len(equations.gram)
    scale, live = _scale_of(equations)
    first, _ = _shifted_cholesky(_submatrix(equations.gram, live), scale[live] ** 2, centring.alpha)
    padded = first
    if len(live) < d:
        padded = np.eye(d)
        padded[np.ix_(live, live)] = first
    sums = _whitened_sums(source, centring, padded, scale)
    cross = sums.cross
    if centring.intercept:
        cross -= np.outer(sums.sums / sums.weight, sums.sums[:d])
    gram, diagonal = _submatrix(cross[:d], live), sums.squares[live]
    if centring.alpha:
        penalty = backend.solve_lower(first, math.sqrt(centring.alpha) * np.eye(len(live)))
        gram = gram + backend.cross_product(penalty, penalty)
        diagonal = diagonal + (penalty**2).sum(axis=0)
    second, _ = _shifted_cholesky(gram, np.maximum(diagonal, EPS**2), 0.0)
    rhs = backend.solve_lower(second, cross[d:, live])
    lower = backend.cross_product(first.T, second)
    del first, padded, second, gram, cross, sums
    factor, rhs, distances = _reveal_rank(lower, rhs, scale, live, DEPENDENT_BELOW)
    noise, distance = equations.noise, float(distances.max(initial=0))
    contraction = noise * math.sqrt(factor.inverse_norm)
    return prune_expansion(Factored(factor, rhs, contraction, noise, True, distance), distances)


def prune_expansion(
    factored: Factored, distances: Floats, errors: Floats | None = None
) -> Factored:
    """Zero the entries of the expansion that are only rounding, so that the columns which take no
    part in a dependence are not named, and keep their coefficients.

    A rounded column has entries for unrelated ones, as large as its distance from the kept columns.
    Each row's `errors` take the place of the factor's resolution, if the row was refined.
    """
    factor = factored.factor
    if not len(factor.dropped):
        return factored
    size = np.abs(factor.expansion)
    resolution = factored.resolution if errors is None else errors[:, None]
    floor = resolution * (1 + np.linalg.norm(size, axis=1, keepdims=True)) + distances[:, None]
    # Errors are larger along weak directions. Clear those entries only if X v stays near zero.
    doubtful = size <= floor * math.sqrt(factor.inverse_norm)
    change = current_backend().cross_product((factor.expansion * doubtful).T, factor.lower)
    harmless = np.linalg.norm(change, axis=1, keepdims=True) <= floor
    expansion = np.where((doubtful & harmless) | (size <= floor), 0.0, factor.expansion)
    unseen = float(floor.max() + size.max(initial=0, where=expansion == 0))
    return replace(factored, factor=replace(factor, expansion=expansion), unseen=unseen)


def at_input_precision(factored: Factored, equations: Equations, source: Source | None) -> Factored:
    """Also drop the columns that only their rounding to float32 or float16 sets apart."""
    factor, rounding = factored.factor, equations.centring.rounding
    if rounding is None:
        return factored
    pruned = may_be_rounding(factor, rounding) and without_rounded(
        factor, factored.whitened_rhs, rounding
    )
    if pruned and source and not rounding.scanned:
        rounding = rounding.confirmed(source)
        pruned = without_rounded(factor, factored.whitened_rhs, rounding)
    if pruned:
        smaller, rhs, distances = pruned
        magnified = math.sqrt(smaller.inverse_norm / factor.inverse_norm)
        reduced = Factored(
            smaller,
            rhs,
            factored.contraction * magnified ** (1 if factored.whitened else 2),
            factored.resolution * (1 if factored.whitened else magnified),
            factored.whitened,
            factored.distance,
            factored.unverified,
        )
        # The entries that this prunes come from the input's rounding, so no pass looks for them.
        factored = replace(prune_expansion(reduced, distances), unseen=factored.unseen)
    if not len(factored.factor.dropped):
        return factored
    slack = rounding.allowance(factored.factor.null_vectors())
    return replace(factored, factor=replace(factored.factor, slack=slack))


def factorise(equations: Equations, source: Source | None, most_contraction: float) -> Factored:
    """Use Cholesky if refining with it shrinks errors by `most_contraction` or better.

    `source` is None if the data cannot be read again.
    """
    if source is None:
        factored = usable_factor(equations, _USABLE_CONTRACTION) or from_gram_alone(equations)
    else:
        factored = usable_factor(equations, most_contraction) or by_whitening(equations, source)
    return at_input_precision(factored, equations, source)


def equations_of_gram(gram: Floats, squares: Floats, n_rows: int) -> Equations:
    """With no origin, penalty or target."""
    d = len(gram)
    zeros = np.zeros(d)
    centring = Centring(False, 0.0, 1.0, zeros, zeros, squares[:d], np.sqrt(squares[:d]))
    return Equations(centring, gram, np.empty((0, d)), rounding_noise(n_rows, d), n_rows)


def factor_of_gram(
    gram: Floats, squares: Floats, n_rows: int, centring: Centring | None = None
) -> Factor:
    """What a Gram matrix alone shows of its columns, with no penalty and no second pass.

    The means in `centring`, if they are known, tell how coarsely the columns were rounded.
    """
    equations = equations_of_gram(gram, squares, n_rows)
    return factorise(replace(equations, centring=centring or equations.centring), None, 0.0).factor

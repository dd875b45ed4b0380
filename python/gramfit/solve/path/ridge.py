"""Ridge solutions for many penalties from one set of moments, with bounds on their rounding.

One eigensolve of the Gram matrix G would serve every penalty, but it loses the columns in small
units. Cholesky does not, so factor G + base I = L L' and diagonalise L^-1 L^-T = U t U' instead:

    (G + alpha I)^-1 = B' diag(1 / (1 + (alpha - base) t)) B,    with B = U' L^-1.

Rounding in t is relative to its largest value, so one base serves the penalties for which
(alpha - base) max(t) is modest. Usually that is all of them.

The rows of B are the right singular vectors of X, scaled. If L comes from a QR factorisation of the
rows and not from G, this is an SVD whose error grows with the condition of X, not with its square.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._cached import cached_property
from gramfit._limits import check_memory, fits_in_memory
from gramfit._options import Options
from gramfit._types import Flags, Floats, Ints
from gramfit.backends.settings import current_backend
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import Centring, Equations, row_norms
from gramfit.solve.exact.costs import affordable_steps
from gramfit.solve.exact.krylov import ScaledHessian
from gramfit.solve.exact.plan import solve_moments, solve_source
from gramfit.solve.exact.refine import models_of
from gramfit.solve.exact.rounded_ridge import fits_rounding, may_fit_rounding, rounded_null_vectors
from gramfit.solve.factor.rank import factorise
from gramfit.solve.factor.spectrum import inverse_root
from gramfit.solve.path import shifted
from gramfit.solve.path.dual import Dual
from gramfit.solve.path.folds import Sample, with_targets
from gramfit.solve.path.kernel import Kernel, times
from gramfit.solve.solution import GOAL, LinearPredictor, Solution
from gramfit.sources.source import Source

# The largest (alpha - base) max(t). It costs three of the sixteen digits.
_MOST_SHIFT = 1e3


class Segment(NamedTuple):
    """The solutions for m of the penalties. Call the matrix of each A = G + alpha I."""

    which: Ints  # (m,): positions among the penalties
    basis: Floats  # (rank, d): B
    shrink: Floats  # (m, rank): A^-1 = B' diag(shrink) B
    coef: Floats  # (m, k, d)
    explained: Floats  # (m, k): the target's squares less the least value of the objective
    energy_error: Floats  # (m, k): bounds sqrt(e' A e), where e is the error in coef
    error: Floats  # (m, k): bounds the norm of e, with each column scaled by its spread
    contraction: float  # bounds the relative error in A^-1


class _Decomposition:
    """Of the equations at one penalty, the base. Given the `rows`, it is an SVD of them.

    Its fits have no part along the rows of `null`.
    """

    def __init__(self, equations: Equations, rows: Source | None, null: Floats | None) -> None:
        backend, factored = current_backend(), factorise(equations, rows, 0.0)
        self._centring, self._noise, factor = equations.centring, equations.noise, factored.factor
        self._basis, self._rhs = inverse_root(factor), factored.whitened_rhs
        self._factored, self.null = factored, null
        self.inverse_norm = np.inf if len(factor.dropped) else factor.inverse_norm
        if null is not None and not len(factor.dropped):
            # The last columns of Q span what is orthogonal to the whitened null vectors.
            stacked = np.vstack([times(null, self._basis.T), self._basis.T, self._rhs])
            rest = backend.pivoted_qr(stacked, len(null))[0][len(null) :, len(null) :]
            self._basis, self._rhs = rest[: len(factor.scale)].T, rest[len(factor.scale) :]
        self._t = np.zeros(len(self._basis))
        if len(self._basis):
            self._t, vectors = backend.eigh(backend.cross_product(self._basis.T, self._basis.T))
            self._basis, self._rhs = times(vectors, self._basis), times(self._rhs, vectors.T)
        if not factored.whitened:
            self._rhs = times(equations.rhs, self._basis.T)
        # Whether columns are truly dependent is for the rows to say, one penalty at a time.
        self._unsure = np.inf if len(factor.dropped) else 0.0

    def serves(self, alphas: Floats) -> Flags:
        above = alphas - self._centring.alpha
        with np.errstate(over="ignore"):
            near = (above > 0) & (above * self._t.max(initial=0) <= _MOST_SHIFT)
        return np.asarray((above == 0) | (near & (not self._unsure)))

    def solve(self, alphas: Floats, which: Ints, *, paired: bool) -> Segment:
        """If `paired`, penalty i is for target i alone, so that k is 1."""
        centring, factor, basis = self._centring, self._factored.factor, self._basis
        above, d = alphas[which, None] - centring.alpha, len(factor.scale)
        shrink, shift = 1 / (1 + above * self._t), above * self._t.max(initial=0)
        targets = which[:, None] if paired else slice(None)
        shrunk = shrink[:, None] * self._rhs[targets]
        coef, explained = times(shrunk, basis), np.einsum("...i,...i", shrunk, self._rhs[targets])

        # As in the ladder: the moments are off by `noise`, in units that give A a unit diagonal.
        trace = shrink @ ((basis * factor.scale) ** 2).sum(axis=1)
        root_norm = np.sqrt(np.minimum(trace, factor.inverse_norm))[:, None]
        share = float((np.sqrt(centring.squares[:d]) / factor.scale).max())
        size, y_norm = row_norms(coef * factor.scale), np.sqrt(centring.squares[d:][targets])
        moved = root_norm * (size + share * y_norm)
        if self._factored.whitened:  # then it is the rows that are off by `noise`
            moved = size + 2 * root_norm * y_norm
        energy = self._noise * (moved + shift * np.sqrt(explained))
        energy, contraction = energy + self._unsure, self._factored.contraction + self._unsure
        error = share * root_norm * energy
        return Segment(which, basis, shrink, coef, explained, energy, error, contraction)


class RidgeProblem:
    """Some rows, to be fitted with `options` at any penalty. `svd` takes another pass."""

    def __init__(self, sample: Sample, options: Options, *, svd: bool = False) -> None:
        self.sample, self.options, (moments, source) = sample, options, sample
        check_moments(moments, source.schema, centred=options.intercept)
        d = source.schema.n_features
        self.centring = Centring.of(moments, d, intercept=options.intercept, alpha=0.0)
        self._last: _Decomposition | None = None
        self.svd = svd

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(self.sample, self.centring)

    @cached_property
    def dual(self) -> Dual:
        check_memory(self.sample.moments.n_rows, "Use k folds, such as cv=5.")
        return Dual(self.kernel)

    @property
    def _is_wide(self) -> bool:
        moments, source = self.sample
        return source.n_rows is not None and 1 < moments.n_rows <= source.schema.n_features

    @property
    def suits_dual(self) -> bool:
        """For rows with no Gram matrix. Large sparse ones are quicker to refit by iteration."""
        moments, source = self.sample
        return self._is_wide and fits_in_memory(moments.n_rows) and not affordable_steps(source)

    @cached_property
    def rounded_null(self) -> Floats | None:
        """The dependences among the columns, if some hold only up to rounding."""
        moments, source = self.sample
        rows = source if source.rereadable else None
        return rounded_null_vectors(moments, rows, intercept=self.options.intercept)

    def _are_weak(self, alphas: Floats, inverse_norm: float = np.inf) -> Flags:
        """Which penalties are too small to keep a fit off the rounding of dependent columns."""
        centrings = (replace(self.centring, alpha=alpha) for alpha in alphas)
        weak = (may_fit_rounding(self.sample.moments, each, inverse_norm) for each in centrings)
        return np.fromiter(weak, np.bool_)

    def fit_rounding(self, alphas: Floats) -> Flags:
        """Which fits may have a part along a rounded dependence, which a refit would remove."""
        rounding = self.sample.moments.feature_rounding()
        if rounding is None or not (weak := self._are_weak(alphas)).any():
            return np.zeros(len(alphas), np.bool_)
        if self._is_wide or not self.sample.has_gram:
            return weak & bool(self.dual.rounded(rounding).any())
        weak = self._are_weak(alphas, self._decomposition(alphas.min(), None).inverse_norm)
        return weak & bool(weak.any() and self.rounded_null is not None)

    def known_solution(self, alpha: float) -> Solution | None:
        """From an n by n form that has been made already, if that is accurate enough."""
        made = "dual" in vars(self) and not self.sample.has_gram and self.suits_dual
        usable = made and not self.fit_rounding(np.array([alpha]))[0]
        return self.dual.solution(alpha) if usable else None

    def _decomposition(self, alpha: float, null: Floats | None) -> _Decomposition:
        (moments, source), last = self.sample, self._last
        if not (last and last.null is null and last.serves(np.array([alpha]))[0]):
            equations = Equations.of(moments, intercept=self.options.intercept, alpha=float(alpha))
            self._last = last = _Decomposition(equations, source if self.svd else None, null)
        return last

    def segments(
        self, alphas: Floats, *, paired: bool = False, null: Floats | None = None
    ) -> Iterator[Segment]:
        """Together they cover each penalty once. The fits have no part along the rows of `null`."""
        waiting = np.argsort(alphas, kind="stable").astype(np.int64)
        while len(waiting):
            decomposition = self._decomposition(alphas[waiting[0]], null)
            served = decomposition.serves(alphas[waiting])
            yield decomposition.solve(alphas, waiting[served], paired=paired)
            waiting = waiting[~served]

    def iterated(self, alphas: Floats) -> tuple[Floats, Floats] | None:
        """The (m, k, d) coefficients and bounds on their errors, if the rows suit iteration."""
        moments, source = self.sample
        wide = self._is_wide and source.is_mixed() and not self.sample.has_gram
        if not (wide and alphas.any() and (steps := shifted.affordable_steps(self.kernel))):
            return None
        positive = np.where(alphas, alphas, alphas.max())
        coefs, errors = shifted.shifted_fits(self.kernel, positive, steps)
        errors[alphas == 0] = np.inf
        squares = self.centring.squares[: coefs.shape[2]]
        for i in np.flatnonzero(self._are_weak(alphas)):
            scale = (squares > 0) / np.sqrt(squares + alphas[i])
            hessian = ScaledHessian(source, replace(self.centring, alpha=alphas[i]), scale)
            if fits_rounding(moments, hessian, coefs[i], np.inf):
                errors[i] = np.inf
        return coefs, errors

    def refit(self, alpha: float, targets: Ints | None = None) -> LinearPredictor:
        """By the accuracy ladder, which may read the rows again."""
        sample = self.sample if targets is None else with_targets(self.sample, targets)
        (moments, source), options = sample, replace(self.options, alpha=alpha)
        if not sample.has_gram:
            return solve_source(source, options, moments)[1].predictor
        return solve_moments(moments, source.schema, source, options).predictor

    def _within_promise(self, coefs: Floats, errors: Floats) -> Flags:
        spread = self.centring.spread
        allowed = GOAL * row_norms(coefs * spread) / (spread.max() or 1)
        return np.asarray((errors <= allowed).all(axis=1))

    def _estimates(self, alphas: Floats, *, paired: bool) -> tuple[Floats, Flags]:
        """The (m, k, d) coefficients, and for each penalty whether they keep the promise."""
        spread, k = self.centring.spread, 1 if paired else len(self.centring.targets)
        coefs, good = np.zeros((len(alphas), k, len(spread))), np.zeros(len(alphas), np.bool_)
        if self.options.lasso or not (self.sample.has_gram or self.suits_dual):
            return coefs, good
        rounded = self.fit_rounding(alphas)
        if not self.sample.has_gram:
            coefs, errors = self.dual.coefs(alphas, paired=paired), self.dual.errors(alphas)
            good = self._within_promise(coefs, errors.diagonal()[:, None] if paired else errors)
        for segment in self.segments(alphas, paired=paired) if self.sample.has_gram else ():
            coefs[segment.which] = segment.coef
            good[segment.which] = (segment.error <= GOAL * row_norms(segment.coef * spread)).all(1)
        return coefs, good & ~rounded

    def solved(self, alphas: Floats) -> Floats:
        """As `coefs`, but with no run of conjugate gradients for all penalties at once."""
        coefs, good = self._estimates(alphas, paired=False)
        for i in np.flatnonzero(~good):
            coefs[i] = self.refit(alphas[i]).coef
        return coefs

    def coefs(self, alphas: Floats) -> Floats:
        """The (m, k, d) coefficients, each within the accuracy promise."""
        if not (fits := self.iterated(alphas)):
            return self.solved(alphas)
        if (again := ~self._within_promise(*fits)).any():
            fits[0][again] = self.solved(alphas[again])
        return fits[0]

    def line(self, coef: Floats) -> LinearPredictor:
        centring = self.centring
        return LinearPredictor.of(centring, models_of(centring, coef, centring.targets))

    def predictor(self, alphas: Floats) -> LinearPredictor:
        """The fit of each target at its own penalty."""
        coefs, good = self._estimates(alphas, paired=True)
        predictor = self.line(coefs[:, 0])
        # With no penalty, the ladder also names the columns that are constant.
        again = ~good | (alphas == 0)
        for alpha in np.unique(alphas[again]):
            part = self.refit(alpha, targets := np.flatnonzero(again & (alphas == alpha)))
            predictor.coef[targets], predictor.intercept[targets] = part.coef, part.intercept
            predictor.level[targets] = part.level
        return predictor

"""The fit with absorbed effects: take them off, solve what is left, and put them back."""

import math
import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, advice
from gramfit._limits import check_memory
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.backends.settings import current_backend
from gramfit.design.protocol import Narrowed
from gramfit.effects.absorbed import Absorbed
from gramfit.effects.demean import Bounds, Demeaned, demean, norms_about
from gramfit.effects.panel import Panel, find_panel
from gramfit.effects.solving import solve_within
from gramfit.effects.structure import Structure
from gramfit.effects.within import Demeaning, Placer, WithinSource
from gramfit.moments.equations import EPS, Equations, unevenness
from gramfit.moments.recombined import Recombination
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.refine import RSS_GOAL
from gramfit.solve.factor.rank import DEPENDENT_BELOW, factorise
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import PROMISE, LinearPredictor, Solution, warn_of_error
from gramfit.sources.source import Block, Source

_NEAR = "once the effects are taken off, the columns are too nearly dependent."
_EXACT = "the fit is nearly exact, and the columns are rounded once the effects are taken off."
_UNFINISHED = "the iteration for the absorbed effects did not reach its goal."
_UNREFINED = advice("with {refine}, the absorbed effects are not corrected.", False)
# Residuals within this many times their rounding count as none.
_ROUNDING_MARGIN = 16
# A sum of columns that keeps this share of their norms shows clearly in their moments.
_SEEN_IN_MOMENTS = 1e-5
# An unfinished iteration that may be off by more than this gives no fit.
_REFUSED_ERROR = 1e-4


def _with_row_error(demeaned: Demeaned, d: int) -> SampleMoments:
    """Demeaning magnifies a column's relative rounding, which the rank test must allow for."""
    moments = demeaned.moments
    left = moments.squares[:d] > 0
    shrunk = norms_about(demeaned.before)[:d][left] / np.sqrt(moments.squares[:d][left])
    row_error = (2 * EPS * shrunk + demeaned.errors[:d][left]).max(initial=0)
    row_error = min(float(row_error), DEPENDENT_BELOW / 8)
    return replace(moments, row_error=row_error, rounding=demeaned.before.feature_rounding())


def _check(
    demeaned: Demeaned, solution: Solution, options: Options, *, converged: bool
) -> tuple[Solution, Floats]:
    """Add the error of demeaning to the solver's, and warn if the promise is not kept."""
    moments, errors = demeaned.moments, demeaned.errors
    coef, rss = solution.predictor.coef, solution.rss
    equations = Equations.of(moments, intercept=False, alpha=options.alpha)
    factor = solution.factor or factorise(equations, None, 0.0).factor
    bounds = Bounds.of(moments, errors, coef, rss, factor.inverse_norm)
    in_y = 4 * EPS * norms_about(demeaned.before)[coef.shape[1] :]
    # Scale that to a row of typical weight, since a few heavy rows may dominate the norm.
    in_y /= np.sqrt(unevenness(moments.weight, moments.log_weight, moments.n_rows))
    noisy = np.sqrt(rss) > _ROUNDING_MARGIN * bounds.rounding + in_y
    centring = equations.centring
    demeaning_error = centring.relative(bounds.coef, coef).max() if coef.any() else 0.0
    error = float(np.fmax(demeaning_error, solution.error))
    unsolved = _UNFINISHED if options.refine or not converged else _UNREFINED
    loose = errors.max() > PROMISE
    if loose and unsolved is _UNFINISHED and demeaning_error > _REFUSED_ERROR:
        remedy = "Make the weights less uneven, or absorb one set and fit the rest as categories."
        raise InputError(f"The coefficients would be wrong: {_UNFINISHED} {remedy}")
    if demeaning_error > PROMISE and not solution.error > PROMISE:
        warn_of_error(error, unsolved if loose else _NEAR)
    elif (missed := noisy & (bounds.rss > 10 * RSS_GOAL * rss)).any():
        worst = (bounds.rss[missed] / rss[missed]).max()
        warn_of_error(worst, unsolved if loose else _EXACT, "RSS and the standard errors")
    elif loose:
        warn_of_error(errors.max(), unsolved, "the effects")
    in_fitted = bounds.coef / math.sqrt(max(factor.inverse_norm, 1))
    return replace(solution, error=error), (bounds.scores + in_fitted) * noisy


def _null_slopes(before: SampleMoments, factor: Factor | None, d: int) -> Floats:
    """A row for each combination of features that the effects explain, with terms of size 1."""
    if factor is None or factor.rank == d:
        return np.empty((0, d))
    slopes = np.eye(d)
    slopes[factor.dropped] -= factor.dependences()
    slopes = np.delete(slopes, factor.kept, axis=0)
    spread = np.where(before.varies, np.sqrt(before.squares / before.weight), abs(before.mean))[:d]
    return np.asarray(slopes / (np.abs(slopes) @ np.where(spread > 0, spread, 1))[:, None])


class Absorption(NamedTuple):
    """Rows with their effects off, which need no intercept, and what it takes to put those back."""

    source: WithinSource
    demeaned: Demeaned
    panel: Panel
    structure: Structure

    @property
    def moments(self) -> SampleMoments:
        return _with_row_error(self.demeaned, self.source.schema.n_features)

    def picked(self, pick: Recombination) -> "Absorption":
        _, before, moments, errors, nested = self.demeaned
        source = self.source.recombined(pick)
        before, moments, errors = pick.moments(before), pick.moments(moments), errors[pick.picked]
        demeaned = Demeaned(source.demeaning, before, moments, errors, nested)
        return self._replace(source=source, demeaned=demeaned)

    def explains(self, columns: Ints) -> bool:
        """Whether nothing but error is left of the sum of the features in each row of `columns`."""
        demeaned, d = self.demeaned, self.source.schema.n_features
        norms = np.sqrt(demeaned.moments.squares)
        error = (demeaned.errors + 2 * EPS) * norms + 2 * EPS * norms_about(demeaned.before)
        slack = _ROUNDING_MARGIN * error[columns].sum(axis=1)
        if rounding := demeaned.before.feature_rounding():
            slack += (rounding.roundoff * demeaned.before.norms(d))[columns].sum(axis=1)
        # The moments rule out most sums, but resolve only the root of their rounding. The rest
        # take a pass.
        squares = demeaned.moments.cross[columns[:, :, None], columns[:, None]].sum(axis=(1, 2))
        if (squares > (slack + _SEEN_IN_MOMENTS * norms[columns].sum(axis=1)) ** 2).any():
            return False
        sums = np.zeros((len(columns), d))
        np.put_along_axis(sums, columns, 1, axis=1)

        def visit(block: Block) -> Floats:
            left = current_backend().project(block.x, np.zeros(d), sums, np.zeros(len(sums))) ** 2
            weights = np.ones(len(block)) if block.weights is None else block.weights
            return np.asarray(np.einsum("kn,n->k", left[:, weights > 0], weights[weights > 0]))

        return bool((self.source.run(visit, operator.add) <= slack**2).all())

    def solve(self, options: Options) -> Solution:
        moments = self.moments
        if not self.source.schema.n_features:
            return Solution.of_means(0 * moments.mean, moments.squares, EPS)
        return solve_within(moments, self.source, options)

    def put_back(self, solution: Solution, options: Options) -> tuple[Solution, Absorbed]:
        _, demeaned, panel, structure = self
        before, centre = demeaned.before, demeaned.demeaning.origin
        d = self.source.schema.n_features
        converged = structure.system.converged
        solver_error = solution.error
        solution, score_error = _check(demeaned, solution, options, converged=converged)
        coef = solution.predictor.coef
        null_slopes, k = _null_slopes(before, solution.factor, d), len(coef)
        models = np.hstack([-np.vstack([coef, null_slopes]), np.eye(k + len(null_slopes), k)])
        origin, zeros = np.zeros(d + k), np.zeros(len(models))
        layers = demeaned.demeaning.layers
        project = current_backend().project
        combined = np.sum([project(layer, origin, models, zeros) for layer in layers], axis=0).T
        sets = zip(panel.sizes, demeaned.nested, strict=True)
        unnested = sum(size - 1 for size, nested in sets if not nested)
        absorbed = Absorbed(
            lookups=panel.lookups,
            values=structure.normalised(combined[:, :k]),
            null=np.hstack([structure.null, combined[:, k:]]),
            null_slopes=np.vstack([np.zeros((structure.null.shape[1], d)), null_slopes]),
            rank=structure.rank,
            cluster_rank=min(1 + unnested + structure.slopes.rank, structure.rank),
            n_singletons=panel.n_singletons,
            total=np.where(before.varies, before.squares, 0.0)[d:],
            score_error=score_error,
            solver_error=solver_error,
            shifts=np.concatenate(panel.shifts) if panel.shifts else None,
            nested=tuple(demeaned.nested),
        )
        predictor = LinearPredictor(coef, np.zeros(k), centre[:d], centre[d:])
        return replace(solution, predictor=predictor), absorbed


def absorb(source: Source, options: Options, narrowed: Narrowed | None = None) -> Absorption:
    check_memory(source.schema.n_features, "Absorb the categories too, or fit fewer columns.")
    raw, panel = find_panel(source, frequency=options.weight_kind == "frequency")
    placer = Placer(panel, keep=source.n_rows is not None)
    if panel.n_singletons and narrowed and (fewer := narrowed(placer.fitted)):
        return absorb(fewer, options)  # A reference level must have fitted rows.
    structure = Structure(panel)
    demeaned = demean(source, raw, panel, structure, Demeaning(placer, raw.mean), options)
    return Absorption(WithinSource(source, demeaned.demeaning), demeaned, panel, structure)

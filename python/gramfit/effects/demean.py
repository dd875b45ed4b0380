"""Finding each column's effects, and checking against the rows that they are near enough.

The bounds are derived under "Absorbed effects" in docs/derivations.md.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._options import Options
from gramfit._types import Flags, Floats
from gramfit.effects.nesting import Nesting, add_nesting, nested_sets, nesting_in
from gramfit.effects.panel import Panel
from gramfit.effects.structure import Structure
from gramfit.effects.within import Demeaning, Summed, add_summed, total_sums
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import EPS, Equations, row_norms
from gramfit.moments.measure import measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.exact.ladder import is_small
from gramfit.solve.factor.rank import DEPENDENT_BELOW, MOST_CONTRACTION, plain_factor
from gramfit.solve.solution import GOAL
from gramfit.sources.source import Block, Source

# The first solve's goal is relative to a column's spread, and a correction's to its demeaned norm.
_FIRST_GOAL, _LAST_GOAL = 1e-13, 2 * EPS
_MOST_CORRECTIONS = 4
# No correction removes the rounding in a bound, so one must shrink the bound by this factor.
_LEAST_GAIN = 1.01
# Half the promise on a standard error.
_STDERR_GOAL = 5e-7
# A single row's rounding may be this many times the typical one.
_SPREAD = 16


class Bounds(NamedTuple):
    """What errors in the demeaned columns can do to a fit. Each has an entry for each target."""

    coef: Floats  # in norm, once scaled by the spreads within
    rss: Floats
    scores: Floats  # to a robust standard deviation, in the coordinates of the Basis
    rounding: Floats  # the norm of the rounding in the residuals

    @classmethod
    def of(
        cls, moments: SampleMoments, errors: Floats, coef: Floats, rss: Floats, inverse_norm: float
    ) -> "Bounds":
        """`errors` are relative to each column's norm."""
        d, norms = coef.shape[1], np.sqrt(moments.squares)
        condition, residual = math.sqrt(inverse_norm), np.sqrt(rss)
        size, in_x = row_norms(coef * norms[:d]), float(np.linalg.norm(errors[:d]))
        left = errors[d:] * norms[d:] + np.abs(coef) @ (errors * norms)[:d]
        rounding = EPS * (norms[d:] + math.sqrt(d) * size)
        moved = inverse_norm * (in_x * left + EPS * residual) + condition * rounding
        each = _SPREAD / math.sqrt(moments.n_rows)
        scores = left + min(each, 1) * (rounding + condition * in_x * residual)
        return cls(moved, left**2 + 2 * residual * rounding, scores, rounding)


class Demeaned(NamedTuple):
    demeaning: Demeaning
    before: SampleMoments  # the means and squares of the rows that are not singletons
    moments: SampleMoments  # the moments once the effects are off
    errors: Floats  # for each column, the share of its norm that effects still explain
    nested: list[bool]  # for each set, whether it is nested in clusters


class _First(NamedTuple):
    summed: Summed
    columns: SampleMoments | None
    nesting: Nesting


def _first_pass(demeaning: Demeaning, measured: bool, block: Block) -> _First:
    block, placed = demeaning.placer.place(block)
    columns = None if measured else measure_columns(block)
    return _First(demeaning.sums(block, placed, products=False), columns, nesting_in(block, placed))


def _add_first(n_levels: int, a: _First, b: _First) -> _First:
    columns = a.columns and b.columns and merge(a.columns, b.columns)
    summed = add_summed(n_levels, a.summed, b.summed)
    return _First(summed, columns, add_nesting(a.nesting, b.nesting))


def _checking_pass(demeaning: Demeaning, block: Block) -> Summed:
    return demeaning.sums(*demeaning.placer.place(block), products=True)


def norms_about(moments: SampleMoments, origin: Floats | float = 0.0) -> Floats:
    return np.hypot(
        np.sqrt(np.maximum(moments.squares, 0)), math.sqrt(moments.weight) * (moments.mean - origin)
    )


def _moments_within(before: SampleMoments, summed: Summed, explained: Flags) -> SampleMoments:
    """Moments about zero, which is the mean once the effects are off. Explained columns are 0."""
    left, zeros = ~explained, np.zeros(len(explained))
    return replace(
        before,
        mean=zeros,
        mean_error=zeros,
        cross=summed.cross * np.outer(left, left[: summed.cross.shape[1]]),
        squares=summed.squares * left,
        varies=left,
        merges=max(summed.merges, before.merges),
        stored=0,
    )


def _is_enough(moments: SampleMoments, errors: Floats, options: Options) -> bool:
    """Whether a rough fit shows no need for a correction. Never if columns may be dependent."""
    equations = Equations.of(moments, intercept=False, alpha=options.alpha)
    if errors.max() > GOAL or not (factored := plain_factor(equations)):
        return False
    if factored.contraction > MOST_CONTRACTION:  # rounding alone may have let Cholesky through
        return False
    centring, factor = equations.centring, factored.factor
    coef = factor.backward(factored.whitened_rhs)
    rss = centring.squares[centring.targets] - row_norms(factored.whitened_rhs) ** 2
    bounds = Bounds.of(moments, errors, coef, rss := np.maximum(rss, 0), factor.inverse_norm)
    # A robust standard deviation is about that of one row's residual.
    allowed = _STDERR_GOAL * np.sqrt(rss / (moments.n_rows if options.robust else 1))
    rounding = Bounds.of(moments, 0 * errors, coef, rss, factor.inverse_norm)
    goal = np.maximum(GOAL, _LEAST_GAIN * centring.relative(rounding.coef, coef))
    return bool(all(centring.relative(bounds.coef, coef) <= goal) and all(bounds.scores <= allowed))


def demean(
    source: Source,
    raw: SampleMoments,
    panel: Panel,
    structure: Structure,
    demeaning: Demeaning,
    options: Options,
) -> Demeaned:
    """`raw` holds the moments of all the rows, singletons included."""
    schema, n_levels = source.schema, demeaning.placer.n_levels
    first = source.run(
        partial(_first_pass, demeaning, not panel.n_singletons), partial(_add_first, n_levels)
    )
    before, nested = first.columns or raw, nested_sets(first.nesting, len(panel.sizes))
    check_moments(before, schema, centred=True)
    before = replace(before, rounding=raw.rounding)
    spread = np.sqrt(np.where(before.varies, before.squares, 0))
    # A demeaned target may be tiny and still worth fitting, so it is zero only within rounding.
    least = spread * np.where(np.arange(len(spread)) < schema.n_features, DEPENDENT_BELOW, 2 * EPS)
    if rounding := before.feature_rounding():
        least[: schema.n_features] += rounding.sizes
    fine = options.refine is True or is_small(before.n_rows, schema)

    scale = np.where((norms := norms_about(before, demeaning.origin)) > 0, norms, 1)
    sums = total_sums(n_levels, first.summed.by_level).sums
    layers = [structure.solve_and_probe(sums, scale, _FIRST_GOAL)]
    last = np.full(len(scale), np.inf)
    del first
    for step in range(_MOST_CORRECTIONS + 1):
        demeaning = replace(demeaning, layers=tuple(layers))
        summed = source.run(partial(_checking_pass, demeaning), partial(add_summed, n_levels))
        if summed.n_rows != raw.n_rows - panel.n_singletons:
            raise ValueError("The data changed between readings: the absorbed labels differ.")
        explained = ((norms := np.sqrt(summed.squares)) <= least) | ~before.varies
        scale = np.where(explained, 1, norms)
        sums = total_sums(n_levels, summed.by_level).sums
        sums[:, explained] = 0
        moments, errors = _moments_within(before, summed, explained), structure.errors(sums, scale)
        falling = (
            structure.system.converged
            and ((errors * scale < last / 4) & (errors > 256 * EPS)).any()
        )
        if step == _MOST_CORRECTIONS or not (options.refine and falling):
            break
        if (step or not fine) and _is_enough(moments, errors, options):
            break
        # Corrections are kept apart, since adding them to the effects would round them away.
        correction, last = structure.solve(sums, scale, _LAST_GOAL), errors * scale
        layers[1:] = [sum(layers[1:], correction)]
    demeaning = replace(demeaning, explained=explained if explained.any() else None)
    return Demeaned(demeaning, before, moments, errors, nested)

"""CR3, the cluster jackknife: the fit without each cluster, from that cluster's moments.

Write H for a cluster's products of whitened rows, T for those of all rows, and s for its sum of
scores. Leaving it out moves the coefficients by -(T - H)^-1 s. T is the identity but for rounding.
"""

import math
import operator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Message, Option, list_names
from gramfit._limits import TooLargeError
from gramfit._options import Options
from gramfit._tables import spans
from gramfit._types import Flags, Floats
from gramfit.backends.many import PARAMS
from gramfit.backends.settings import current_backend
from gramfit.effects.within import WithinSource
from gramfit.inference.accuracy import least_error
from gramfit.inference.basis import Basis, directions
from gramfit.inference.clustered import check_count
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone import MARGIN
from gramfit.inference.refitted import Refitted, refitted_effects
from gramfit.inference.robust import overlaps
from gramfit.inference.roots import root_of
from gramfit.inference.sandwich import Meat, Part, Sandwich
from gramfit.inference.scores import CarefulScores, Scores
from gramfit.many.groups import sum_groups
from gramfit.many.solve import Batch
from gramfit.moments.equations import Equations
from gramfit.moments.sums import gram_of
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Schema, Source

_NUMBERS_AT_ONCE = 1 << 18
# Pieces stop shrinking at this width. Otherwise merging the clusters' moments would dominate.
_WIDEST = 64
# If H has a smaller norm, T - H is far from singular. The traces of all H add up to the number of
# columns, so only about that many clusters can exceed it.
_INFLUENTIAL = 0.9
# With more rounding in the quick pass, a term that rests on a lone direction could pass unseen.
_MOST_ROUNDING = 1e-11
# Below this share of its column's spread, a value is lost in the moments.
_DWARFED = 1e-6


def _whitened(scores: Scores, refitted: Refitted | None, schema: Schema, block: Block) -> Block:
    """A block whose features are u and any refitted effects, and whose targets are r."""
    to_basis = scores.to_basis
    u = tuple(current_backend().project(*scores.regressors(block), to_basis[1:].T, to_basis[0]))
    x, y = u + (refitted.columns(block) if refitted else ()), tuple(scores.residuals(block))
    return replace(block, x=x, y=y, labels=block.sets("clusters"), schema=schema, gaps=None)


class _Shifts(NamedTuple):
    values: Floats  # (clusters, k, columns)
    lone: list[Floats]  # the null vectors of each T - H that has any
    least: float  # their least eigenvalue that is not zero


def _shifts(batch: Batch, total: Floats, moments: Floats, zero: float) -> _Shifts:
    """For the clusters with these moments. An eigenvalue up to `zero` counts as none."""
    backend, d, k = current_backend(), len(total), batch.schema.n_targets
    i, j = np.nonzero(np.tri(d + k, d + 1))  # the columns of each product; j = d is a square
    weight, mean, products = moments[:, 1:2], moments[:, 2 : 2 + d + k], moments[:, -len(i) :]
    products = products + (weight * mean)[:, i] * mean[:, np.where(j == d, i, j)]
    cluster_gram, lower = products[:, i < d], (i[i < d], j[i < d])
    squares = np.einsum("gi,gi,i->g", cluster_gram, cluster_gram, 2.0 - np.equal(*lower))
    np.subtract(total[lower], cluster_gram, out=products[:, : cluster_gram.shape[1]])

    # These are the moments, with means of zero, of a regression whose solution is the shift.
    others = np.zeros(moments.shape)
    others[:, :2], others[:, -len(i) :] = (d + 1, 1), products
    table = backend.solve_moments(others, batch.rule(1, 0, None), batch.shape(1))
    shifts, lone, least = table[:, batch.columns["params"]].reshape(-1, k, d), [], 1.0
    for g in np.flatnonzero(squares > _INFLUENTIAL**2):
        left = np.empty((d, d))
        left[lower] = left.T[lower] = products[g, i < d]
        values, vectors = backend.eigh(left)
        kept, sums = values > zero, products[g, i >= d].reshape(k, -1)[:, :d]
        along = backend.cross_product(vectors[kept].T, sums.T) / values[kept, None]
        shifts[g] = backend.cross_product(along, vectors[kept])
        # A null vector is less sure beside a small eigenvalue, so its overlaps count for less.
        smallest = values[kept].min(initial=1)
        lone.append(vectors[~kept] * math.sqrt(smallest))
        least = min(least, smallest)
    return _Shifts(shifts, lone, least)


def _rounding(results: FitResults) -> float:
    """The error in a computed null vector of T - H."""
    return MARGIN * max(results.solution.factor_error, results.noise)


def _dwarfed_less_others(scaled: Floats, block: Block) -> Floats:
    """For each scaled feature, how many nonzero values are dwarfed, less how many are not."""
    sizes = np.abs(current_backend().project(block.x, 0 * scaled[0], scaled, 0 * scaled[:, 0]))
    present = (sizes > 0) & (block.weights is None or block.weights > 0)
    return np.asarray((np.where(sizes < _DWARFED, 1.0, -1.0) * present).sum(axis=1))


def _check_outliers(results: FitResults, basis: Basis, lone: Floats, source: Source) -> None:
    """Refuse a feature with values so large in one cluster that it seems zero in the others."""
    terms = directions(basis.of_terms()[basis.intercept :])[0]
    suspects = np.flatnonzero(
        overlaps(replace(results, lone_rows=lone), terms) > _rounding(results)
    )
    if not len(suspects):
        return
    scaled = np.diag(math.sqrt(results.weight) / basis.factor.scale)[suspects]
    given = source.raw if isinstance(source, WithinSource) else source
    rows = DerivedSource(given, 3 * len(suspects))
    if len(outliers := suspects[rows.run(partial(_dwarfed_less_others, scaled), operator.add) > 0]):
        names = list_names([results.schema.labels()[j] for j in outliers])
        raise InputError(
            Option("cov", "CR3"),
            f" cannot leave out the cluster with the largest values of {names}, which are "
            "millions of times the rest. Check them, as they may stand for missing ones, or use ",
            Option("cov", "cluster"),
            ".",
        )


class Jackknife(Sandwich):
    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        basis, k = results.basis(), results.schema.n_targets
        refitted = refitted_effects(results, source)
        assert basis is not None
        d = basis.size + (refitted.factor.rank if refitted else 0)
        schema = Schema(d, k, False, label_sets=(("groups", "clusters"),))
        batch = Batch(schema, Options(intercept=False), PARAMS)
        width = min(d + k + results.schema.n_features, _WIDEST)
        rows = DerivedSource(source, width, partial(_whitened, scores, refitted, schema), schema)
        try:
            survey = sum_groups(batch, rows, 1)
        except TooLargeError as error:
            fault = f" keeps {d:,} × {d:,} sums for each cluster, which memory cannot hold. Use "
            message = Message(Option("cov", "CR3"), fault, Option("cov", "cluster"), ".")
            raise TooLargeError(message) from error
        assert survey.moments is not None
        total = Equations.of(survey.moments, intercept=False, alpha=0.0).gram
        moments = survey.sums[0].moments
        check_count(results, count := len(present := np.flatnonzero(moments[:, 0])))

        zero = MARGIN * (results.noise + least_error(results, basis) ** 2)
        parts = spans(count, max(_NUMBERS_AT_ONCE // moments.shape[1], 8))
        batches = [_shifts(batch, total, moments[present[part]], zero) for part in parts]
        shifts = np.concatenate([solved.values[..., : basis.size] for solved in batches])
        shifts *= math.sqrt((count - 1) / count)
        careful = isinstance(scores, CarefulScores)
        matrices = [
            root_of(vectors.T) if careful else gram_of(vectors) for vectors in shifts.swapaxes(0, 1)
        ]
        lone = np.vstack(
            [np.empty((0, d)), *(vectors for solved in batches for vectors in solved.lone)]
        )
        lone, least = lone[:, : basis.size], min(solved.least for solved in batches)
        if len(lone := lone[np.abs(lone).max(axis=1) > _rounding(results)]):
            _check_outliers(results, basis, lone, source)
        return Meat(
            [Part(np.array(matrices), None)],
            magnitude=np.sqrt(results.solution.rss / least),
            residual_gain=1 / least,
            leverage_error=results.noise / least,
            clusters=(count,),
            lone_rows=lone,
        )

    def is_surely_lone(self, results: FitResults) -> bool:
        return results.solution.factor_error <= _MOST_ROUNDING

    def moved(self, results: FitResults, rows: Floats) -> Flags:
        """A shift that was left out may be huge, so any overlap beyond rounding counts."""
        return overlaps(results, rows) > _rounding(results)

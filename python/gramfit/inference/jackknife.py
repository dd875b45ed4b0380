"""CR3, the cluster jackknife: the spread of the fits without each cluster."""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial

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
from gramfit.inference.instruments import FirstStage
from gramfit.inference.left_out import products_of, shifts_of, two_stage_shifts
from gramfit.inference.lone import MARGIN
from gramfit.inference.refitted import Refitted, refitted_effects
from gramfit.inference.robust import overlaps
from gramfit.inference.roots import root_of
from gramfit.inference.sandwich import Meat, Part, Sandwich
from gramfit.inference.scores import CarefulScores, Scores
from gramfit.many.groups import sum_groups
from gramfit.many.solve import Batch
from gramfit.moments.equations import Equations, row_norms
from gramfit.moments.sums import gram_of
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Schema, Source

_NUMBERS_AT_ONCE = 1 << 18
# Pieces stop shrinking at this width. Otherwise merging the clusters' moments would dominate.
_WIDEST = 64
# With more rounding in the quick pass, a term that rests on a lone direction could pass unseen.
_MOST_ROUNDING = 1e-11
# Below this share of its column's spread, a value is lost in the moments.
_DWARFED = 1e-6


def _whitened(
    scores: Scores,
    refitted: Refitted | None,
    first: FirstStage | None,
    schema: Schema,
    block: Block,
) -> Block:
    """A block whose features are u and any refitted effects, and whose targets are r.

    With instruments, the surplus ones come last, and the first stage's residuals come before r.
    """
    to_basis, surplus, v = scores.to_basis, np.empty(0), np.empty(0)
    if first:
        block, surplus, v = first.columns(block)
    u = tuple(current_backend().project(*scores.regressors(block), to_basis[1:].T, to_basis[0]))
    x = (*u, *(refitted.columns(block) if refitted else ()), *surplus)
    y = (*v, *scores.residuals(block))
    return replace(block, x=x, y=y, labels=block.sets("clusters"), schema=schema, gaps=None)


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


@dataclass(frozen=True)
class Jackknife(Sandwich):
    # With instruments, the first stage must be refitted too, from rows that have them.
    first: FirstStage | None = None
    all_columns: Source | None = None

    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        basis, k, first = results.basis(), results.schema.n_targets, self.first
        refitted = refitted_effects(results, source)
        assert basis is not None
        d = basis.size + (refitted.factor.rank if refitted else 0)
        m, p = (d + len(first.surplus), len(first.residuals)) if first else (d, 0)
        schema = Schema(m, p + k, False, label_sets=(("groups", "clusters"),))
        batch = Batch(schema, Options(intercept=False), PARAMS)
        width = min(m + p + k + results.schema.n_features, _WIDEST)
        derive = partial(_whitened, scores, refitted, first, schema)
        rows = DerivedSource(self.all_columns or source, width, derive, schema)
        try:
            survey = sum_groups(batch, rows, 1)
        except TooLargeError as error:
            fault = f" keeps {m:,} × {m:,} sums for each cluster, which memory cannot hold. Use "
            message = Message(Option("cov", "CR3"), fault, Option("cov", "cluster"), ".")
            raise TooLargeError(message) from error
        assert survey.moments is not None
        total = Equations.of(survey.moments, intercept=False, alpha=0.0)
        moments = survey.sums[0].moments
        check_count(results, count := len(present := np.flatnonzero(moments[:, 0])))

        zero = MARGIN * (results.noise + least_error(results, basis) ** 2)
        solve, batches = partial(shifts_of, zero=zero), []
        if first:
            loadings = np.pad(basis.from_centred()[1:][first.inside], [(0, 0), (0, d - basis.size)])
            size = float(row_norms(loadings) @ np.sqrt(total.centring.squares[m : m + p]))
            solve = partial(two_stage_shifts, zero=zero, loadings=loadings, size=size)
        for part in spans(count, max(_NUMBERS_AT_ONCE // moments.shape[1], 8)):
            grams, sums = products_of(moments[present[part]], m, p + k)
            # Over all rows, only surplus instruments are not orthogonal to the residuals.
            sums[:, p:, d:m] -= total.rhs[p:, d:]
            batches.append(solve(total.gram, grams, sums))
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
        gain = max(solved.gain for solved in batches)
        if len(lone := lone[np.abs(lone).max(axis=1) > _rounding(results)]):
            _check_outliers(results, basis, lone, source)
        return Meat(
            [Part(np.array(matrices), None)],
            magnitude=np.sqrt(results.solution.rss * gain / least),
            residual_gain=1 / least,
            leverage_error=results.noise * gain / least,
            clusters=(count,),
            lone_rows=lone,
        )

    def is_surely_lone(self, results: FitResults) -> bool:
        return results.solution.factor_error <= _MOST_ROUNDING

    def moved(self, results: FitResults, rows: Floats) -> Flags:
        """A shift that was left out may be huge, so any overlap beyond rounding counts."""
        return overlaps(results, rows) > _rounding(results)

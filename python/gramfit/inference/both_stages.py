"""One pass for the clustered scores of both stages, where each pass must take effects off.

The second stage's features are combinations of the first's. So are its sums of scores, once those
of the first stage's features are taken with its residuals.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.effects.within import Demeaning, WithinSource
from gramfit.inference.clustered import LabelSums, add_sums, combine, label_sums, meat_of, sets_of
from gramfit.inference.covariance import Clustered
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone_features import sampled
from gramfit.inference.sandwich import Meat
from gramfit.inference.scores import CarefulScores, Scores, Summed
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.two_stage import Positions, SecondStage
from gramfit.sources.source import Block, Source


@dataclass(frozen=True)
class Presummed(Clustered):
    """One-way clusters whose quick scores are summed already."""

    sums: LabelSums
    several: Flags  # as in a Meat
    first: Factor | None = None  # for a second stage, whose sums have the rounding of the first's

    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        if isinstance(scores, CarefulScores):
            return super().meat(results, scores, source)
        meat, noise = meat_of(results, scores, [self.sums]), results.noise
        if self.first and (factor := results.solution.factor):
            gain = 1 + (noise + self.first.solve_error) / (noise + factor.solve_error)
            meat = meat._replace(magnitude=gain * meat.magnitude)
        return meat._replace(several=self.several)


def _block_sums(demeaning: Demeaning, coef: Floats, block: Block) -> tuple[LabelSums, ...]:
    if not (sets := sets_of(block)):
        return ()
    sums, used, _ = demeaning.scores(block, coef, [(sets[0].codes, len(sets[0].levels))])
    return label_sums(Summed([(used[0], sums[0])], None), sets)[0]


def presummed(
    within: WithinSource, at: Positions, first: Factor, second: SecondStage
) -> tuple[Presummed, Presummed]:
    """`within` has the first stage's features. Its targets are the first's, then the second's."""
    p, structural = len(at.endogenous), second.solution.predictor.coef
    coef = np.zeros((p + len(structural), len(at.first) + p))
    coef[:p, at.first] = second.predictors[np.isin(at.second, at.endogenous)]
    coef[p:, at.second] = structural
    coef = np.pad(coef[:, np.append(at.first, at.endogenous)], [(0, 0), (0, len(structural))])
    rows = sampled(within)
    labels, sums = combine(rows.run(partial(_block_sums, within.demeaning, coef), add_sums))
    assert rows.result is not None

    to_second = np.pad(second.predictors, [(1, 0), (1, 0)])
    to_second[0, 0], project = 1, current_backend().project
    zeros = np.zeros(sums.shape[2]), np.zeros(len(to_second))
    predicted = [project(sums[:, t], zeros[0], to_second, zeros[1]) for t in range(p, len(coef))]
    # The second stage inherits its lone features, so it need not seek any.
    return (
        Presummed(LabelSums(labels, sums[:, :p]), rows.result),
        Presummed(
            LabelSums(labels, np.array(predicted).transpose(2, 0, 1)), np.ones((1, 1), bool), first
        ),
    )

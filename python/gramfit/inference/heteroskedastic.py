"""HC0 and HC1: the scores summed by row."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from gramfit._types import Floats
from gramfit.inference.fit_results import FitResults
from gramfit.inference.lone import each_row
from gramfit.inference.sandwich import Meat, Part, Sandwich
from gramfit.inference.scores import CarefulScores, Scores
from gramfit.sources.source import Block, Source


def _total(scores: Scores, copies: bool, block: Block) -> Floats:
    total = scores.sums(block, [], by_row=True, copies=copies).by_row
    assert total is not None
    return total


def magnitude_of(scores: Scores, matrices: Floats) -> Floats:
    """`Meat.magnitude` for scores that are not summed before squaring: the root of the trace."""
    if isinstance(scores, CarefulScores):
        return np.asarray(np.linalg.norm(matrices, axis=(1, 2)))
    return np.asarray(np.sqrt(matrices.trace(axis1=1, axis2=2)))


@dataclass(frozen=True)
class Heteroskedastic(Sandwich):
    corrected: bool = False  # for the degrees of freedom

    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        copies = results.options.weight_kind == "frequency"
        factor = math.sqrt(results.sample_size / results.df_resid) if self.corrected else 1.0
        total = scores.run(source, partial(_total, scores, copies), scores.add)
        matrices = scores.in_basis(total, factor)
        parts = [Part(matrices, partial(each_row, copies))]
        return Meat(parts, magnitude_of(scores, matrices), residual_gain=factor)

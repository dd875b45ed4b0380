"""Columns that differ only in rows of tiny weight. See "Dependent columns" in docs/derivations.md.

Positive weights cannot change the rank, but they can shrink a real difference between columns until
it looks like rounding.
"""

from dataclasses import replace

import numpy as np

from gramfit.moments.equations import Equations, unevenness
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.factor.rank import MOST_CONTRACTION, factorise
from gramfit.sources.source import Block, Source

# A row with this share of the mean weight shrinks a distance by 100: from the test of rank to
# the rounding in the factor.
_LIGHT = 1e-4
# Equal weights have an unevenness of 1, but for rounding.
_EQUAL_BELOW = 1 + 1e-12
LIGHT_ROWS = (
    "Some columns differ only in rows of tiny weight, by too little to fit. Give those rows the "
    "weight 0, raise their weights, or remove the redundant columns."
)


def _least_weight(block: Block) -> float:
    weights = np.ones(1) if block.weights is None else block.weights
    return float(np.min(weights[weights > 0].astype(np.float64), initial=np.inf))


def _unweighted(block: Block) -> list[Block]:
    return [block if block.weights is None else replace(block, weights=block.weights > 0)]


def with_equal_weights(moments: SampleMoments, source: Source) -> Source | None:
    """The same rows unweighted, if some are light enough to hide a difference."""
    # Absorbing effects leaves errors that are small only in the weighted norm.
    if source.schema.absorb_names:
        return None
    if unevenness(moments.weight, moments.log_weight, moments.n_rows) < _EQUAL_BELOW:
        return None
    if source.run(_least_weight, min) > _LIGHT * moments.weight / moments.n_rows:
        return None
    return source.map(_unweighted)


def check_light_rows(moments: SampleMoments, source: Source, rank: int, *, intercept: bool) -> None:
    """Raise if the same rows with equal weights have more than this `rank`."""
    if rows := with_equal_weights(moments, source):
        equations = Equations.of(rows.run(measure, merge), intercept=intercept, alpha=0.0)
        if factorise(equations, rows, MOST_CONTRACTION).factor.rank > rank:
            raise np.linalg.LinAlgError(LIGHT_ROWS)

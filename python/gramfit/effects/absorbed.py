"""What a fit keeps of its absorbed effects."""

import math

from gramfit._types import Floats, readonly
from gramfit.columns.levels import Levels


@readonly
class Absorbed:
    """A row's prediction is the LinearPredictor's, plus the `values` of its levels.

    The data identifies it if (x - centre) @ null_slopes.T + the `null` of its levels is zero, on a
    scale of about 1. A table over the levels has a row for each, set after set. The rows of each
    slope follow, which count times its variable less the level's entry in `shifts`.
    """

    lookups: tuple[Levels, ...]
    values: Floats  # (levels, k)
    null: Floats  # (levels, p)
    null_slopes: Floats  # (p, d)
    rank: int  # of the dummies
    cluster_rank: int  # how many of them a clustered covariance counts
    n_singletons: int
    total: Floats  # (k,): the squares of y about its mean
    score_error: Floats | None = None  # (k,): what inexact effects add to a robust error's bound
    solver_error: float = math.nan  # `Solution.error` for the rows as they were demeaned
    shifts: Floats | None = None  # for the rows of the slopes
    nested: tuple[bool, ...] = ()  # for each set, whether it is in the clusters. It is not saved

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.lookups))

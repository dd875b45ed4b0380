"""The back end on NumPy alone: the specification of the compiled core, and its fallback."""

from gramfit._types import Floats, Ints
from gramfit.backends.protocol import Rows, SmallFitLimits
from gramfit.backends.reference import descent, lasso, linalg, mixed, passes, scores
from gramfit.backends.reference.effects import ReferenceEffects
from gramfit.backends.reference.labels import ReferenceLabels
from gramfit.backends.reference.many import ReferenceManyFits


class ReferenceBackend(ReferenceLabels, ReferenceManyFits, ReferenceEffects):
    pass_cost = 4
    moments = staticmethod(passes.moments)
    column_moments = staticmethod(mixed.column_moments)
    fold_moments = staticmethod(passes.fold_moments)
    moments_without_gaps = staticmethod(passes.moments_without_gaps)
    score_moments = staticmethod(scores.Scores().score_moments)
    leverages = staticmethod(mixed.leverages)
    cluster_sums = staticmethod(scores.Scores().cluster_sums)
    residual_sums = staticmethod(passes.residual_sums)
    project = staticmethod(passes.project)
    squared_norms = staticmethod(passes.squared_norms)
    find_gaps = staticmethod(passes.find_gaps)
    group_sums = staticmethod(passes.group_sums)
    moving_sums = staticmethod(passes.moving_sums)
    cross_product = staticmethod(linalg.cross_product)
    cholesky = staticmethod(linalg.cholesky)
    solve_lower = staticmethod(linalg.solve_lower)
    pivoted_qr = staticmethod(linalg.pivoted_qr)
    eigh = staticmethod(linalg.eigh)
    pinv = staticmethod(linalg.pinv)
    column_products = staticmethod(passes.column_products)
    lasso = staticmethod(lasso.lasso)
    gradient = staticmethod(descent.gradient)
    descend_quadratic = staticmethod(descent.descend_quadratic)
    descend_rows = staticmethod(descent.descend_rows)
    descend_batches = staticmethod(descent.descend_batches)

    def parse_csv(
        self,
        data: bytes,
        sep: str,
        width: int,
        numbers: Ints,
        texts: Ints,
        nulls: tuple[bytes, ...],
    ) -> None:
        """Arrow's parser is the reference."""

    def fit_small(
        self,
        rows: Rows,
        alpha: float,
        start: Floats,
        limits: SmallFitLimits,
        *,
        intercept: bool,
        terms: bool,
    ) -> None:
        """In NumPy, there is no quicker way than the ladder."""

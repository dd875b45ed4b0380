"""Ridge on categories that keep every level, with no pass to refine it.

Their indicators add up to the intercept, so each category's coefficients add up to zero. Only alpha
holds the matrix along those sums, and nearly all of a first solution's error lies there. See
"Categories under a penalty" in docs/derivations.md.
"""

import numpy as np

from gramfit._types import Floats, Ints, readonly
from gramfit.moments.equations import EPS, Centring
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.triangular import POWER_STEPS, Factor
from gramfit.sources.source import Source


@readonly
class Contrasts:
    """The coefficients that add up to zero over each group of columns."""

    groups: list[Ints]

    @classmethod
    def of(cls, source: Source, centring: Centring) -> "Contrasts | None":
        schema = source.schema
        if not (schema.categories and source.n_rows and centring.alpha and centring.intercept):
            return None
        groups = [
            terms.start + np.flatnonzero(centring.squares[terms.start : terms.stop])
            for category, terms in zip(
                schema.categories, schema.category_terms().values(), strict=True
            )
            if not category.reference
        ]
        groups = [group for group in groups if len(group)]
        return cls(groups) if groups else None

    def project(self, rows: Floats) -> Floats:
        rows = rows.copy()
        for group in self.groups:
            rows[:, group] -= rows[:, group].mean(axis=1, keepdims=True)
        return rows

    def rounding(self, coef: Floats, scale: Floats) -> Floats:
        """What `project` adds to the error of each scaled row."""
        by_group = [np.abs(coef[:, g]).mean(axis=1) * np.linalg.norm(scale[g]) for g in self.groups]
        return np.asarray(4 * EPS * np.sum(by_group, axis=0))

    def inverse_norm(self, factor: Factor) -> float:
        """As `factor.inverse_norm`, on the contrasts alone."""
        vector, norm = start_vector(len(factor.scale))[None], 1.0
        for _ in range(POWER_STEPS):
            solved = factor.solve(self.project(vector * factor.scale / norm))
            vector = self.project(solved) * factor.scale
            norm = float(np.linalg.norm(vector))
        return norm

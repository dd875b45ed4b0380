"""What the objective adds to the squared residuals, column by column."""

from typing import NamedTuple

import numpy as np

from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.moments.sample_moments import SampleMoments
from gramfit.sources.source import Schema


class Penalty(NamedTuple):
    """Half of the objective is (RSS + ridge . coef^2) / 2 + l1 * factors . |coef|.

    Where the ridge penalty changes along a path, `ridge` and the scales have a row for each fit.
    """

    ridge: Floats
    factors: Floats
    low: Floats
    high: Floats
    scale: Floats  # gives the Hessian a unit diagonal; 0 for a column that can explain nothing
    per_scale: Floats  # its inverse, and 0 for such a column too
    rest: Floats  # the fit at a large enough l1

    @classmethod
    def of(
        cls, moments: SampleMoments, squares: Floats, schema: Schema, options: Options
    ) -> "Penalty":
        """`squares` is the Gram diagonal."""
        d = schema.n_features
        low, high = limits_of(schema, options)
        standardized = moments.varies[:d] & options.standardize
        variance = np.where(standardized, moments.squares[:d] / moments.weight, 1.0)
        rest, live = np.minimum(np.maximum(low, 0.0), high), squares > 0
        low, high = np.where(live, low, rest), np.where(live, high, rest)
        zero = np.zeros(d)
        lasso = cls(zero, np.sqrt(variance) / 2, low, high, zero, zero, rest)
        return lasso.with_alpha(options.alpha, squares)

    def with_alpha(self, alpha: float | Floats, squares: Floats) -> "Penalty":
        """With another ridge penalty, or one for each fit. `squares` is the Gram diagonal."""
        live = squares > 0
        ridge = np.multiply.outer(alpha, (2 * self.factors) ** 2 * live)
        scale = np.sqrt((squares + ridge) * live)
        return self._replace(ridge=ridge, scale=scale, per_scale=1 / np.where(live, scale, np.inf))

    def of_fits(self, fits: Ints | slice | int) -> "Penalty":
        if self.ridge.ndim == 1:
            return self
        ridge, scale, per_scale = self.ridge[fits], self.scale[fits], self.per_scale[fits]
        return self._replace(ridge=ridge, scale=scale, per_scale=per_scale)

    def take(self, columns: Ints) -> "Penalty":
        return Penalty(*(values[columns] for values in self))

    def slope(self, descent: Floats) -> Floats:
        """How steeply the squares fall as a coefficient leaves its rest by the better way."""
        rest = self.rest
        up = descent - np.where(rest < self.high, 0, np.inf)
        return np.maximum(up, np.where(rest > self.low, 0, -np.inf) - descent, out=up)


def limits_of(schema: Schema, options: Options) -> tuple[Floats, Floats]:
    """The low and the high bound of each term. Raises if they do not suit the columns."""
    if not options.bounds:
        return np.full(schema.n_features, -np.inf), np.full(schema.n_features, np.inf)
    terms, widths = schema.labels(), dict.fromkeys(schema.columns.labels(), 1)
    widths |= {name: len(span) for name, span in schema.category_terms().items()}
    return options.bounds.spelt_out(terms, schema.products or {}).of_terms(terms, widths)

"""Every group or window at once: in float64, then with more digits where that is not enough.

No row is ever subtracted, so a fit's moments hold the rounding of the fitted rows alone. The bounds
are derived under "Many fits" in docs/derivations.md.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from gramfit._limits import TooLargeError, memory_bytes
from gramfit._options import Options
from gramfit._types import Floats, Ints
from gramfit.backends.many import Shape, SolveRule, result_columns
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.columns.precision import roundoff_by_type, roundoff_by_value
from gramfit.moments.equations import EPS, rounding_noise
from gramfit.moments.measure import TINY
from gramfit.moments.rounding import ROUNDINGS
from gramfit.solve.factor.rank import DEPENDENT_BELOW
from gramfit.solve.solution import GOAL
from gramfit.sources.source import Schema

# The most rows that are summed one after another. Longer runs merge as a tree.
RUN = 256
# The ratio of the coefficients' promised error to that of RSS.
_RSS_SHARE = 1e-3
# The error in RSS is relative to RSS plus this share of the squares of y, since RSS may be zero.
_RSS_FLOOR = (EPS / 16) ** 2 * _RSS_SHARE / GOAL
# Floats to a number. Triple-double is for the RSS of exact fits, and least norms in unequal units.
MOST_PARTS = 3
# A product or ratio of three such sums is still in range.
_LEAST_SUM = TINY ** (1 / 3)


def cut(start: Ints, stop: Ints, length: int) -> tuple[Ints, Ints, Ints]:
    """Cut ranges into tiles. Returns their starts and stops, and the first of each range."""
    counts = -((start - stop) // length)
    first, owner = np.concatenate(([0], counts.cumsum())), np.arange(len(start)).repeat(counts)
    starts = start[owner] + (np.arange(len(owner)) - first[owner]) * length
    return starts, np.minimum(starts + length, stop[owner]), first


@dataclass(frozen=True)
class Batch:
    """Many fits of the same columns and options. Their results are the rows of one table."""

    schema: Schema
    options: Options
    level: int
    least_rows: int = 1
    centred: bool = False  # there is no intercept, but the terms span a constant

    @property
    def columns(self) -> Mapping[str, slice]:
        d, k = self.schema.n_features, self.schema.n_targets
        return result_columns(d, k, self.options.intercept, self.level)

    @property
    def width(self) -> int:
        return int([*self.columns.values()][-1].stop)

    @property
    def no_fit(self) -> Floats:
        """The row of a fit that has no rows."""
        return np.where(np.arange(self.width) < self.columns["r2"].start, 0, np.nan)

    def field(self, table: Floats, name: str) -> Floats:
        """A view of a field that is one number for each fit."""
        return table[:, self.columns[name].start]

    def shape(self, parts: int) -> Shape:
        return Shape(self.schema.n_features, self.schema.n_targets, parts)

    def roundoff(self, rows: Rows, parts: int) -> Floats | None:
        """In float64 a doubtful fit is only solved again, so a loose bound by dtype will do."""
        return roundoff_by_type(rows.x) if parts == 1 else roundoff_by_value(rows.x, rows.weights)

    def rule(self, parts: int, merges: int, roundoff: Floats | None) -> SolveRule:
        d, options = self.schema.n_features, self.options
        noise = rounding_noise(0, d, merges)
        return SolveRule(
            options.intercept,
            self.level,
            options.alpha,
            self.least_rows,
            noise * (4 * EPS) ** (parts - 1),
            # Nearer to dependence than double-double reaches, rank takes the ladder's pivoting.
            noise if parts == 1 else 4 * EPS * noise,
            DEPENDENT_BELOW**2,
            rounding_noise(0, d) * (16 + d),
            _LEAST_SUM,
            _RSS_FLOOR,
            _RSS_SHARE,
            self.centred,
            None if roundoff is None else ROUNDINGS * roundoff,
        )

    def merge(self, parts: int) -> Callable[[Floats, Floats], Floats]:
        return functools.partial(current_backend().merge_moments, shape=self.shape(parts))

    def check_memory(self, fits: int, moments: int, way_out: str) -> None:
        size = 8 * (fits * self.width + moments * self.shape(MOST_PARTS).state_size)
        if size > memory_bytes():
            raise TooLargeError(
                f"{fits:,} fits of {self.schema.n_features:,} features need {size / 1e9:,.1f} GB, "
                f"and this process may use {memory_bytes() / 1e9:,.1f} GB of memory. {way_out}"
            )

    def check_groups(self, count: int) -> None:
        self.check_memory(count, 2 * count + 64, "Fit fewer groups or features at once.")

"""How far rounding in the input may have moved the features. See "Rank" in docs/derivations.md."""

from dataclasses import replace

import numpy as np

from gramfit._tables import shape_of
from gramfit._types import Floats, readonly
from gramfit.columns.precision import (
    DOUBLE,
    SINGLE,
    coarser,
    roundoff_by_type,
    roundoff_by_value,
    roundoff_of_long_integers,
)
from gramfit.sources.source import Block, Source

# A value that was computed has been rounded a few times. This allows one unit in its last place.
ROUNDINGS = 2


@readonly
class Rounding:
    """Of features that came in float32 or float16, or as integers that float64 does not hold."""

    roundoff: Floats  # (d,): 0 for a feature that is exact
    # If False, it goes by dtype alone, and overstates the rounding of whole numbers.
    scanned: bool
    # (d,): the features' weighted norms about zero, as they came. None leaves them to the moments.
    norms: Floats | None = None

    @classmethod
    def of(cls, block: Block, mean: Floats, *, scan: bool) -> "Rounding | None":
        roundoff = roundoff_by_value(block.x, block.weights) if scan else roundoff_by_type(block.x)
        integers = roundoff_of_long_integers(block.x, mean[: shape_of(block.x)[1]])
        both = coarser(roundoff, integers)
        return None if both is None else cls(both, scan or roundoff is None)

    def confirmed(self, source: Source | None) -> "Rounding":
        """With columns of whole numbers found to be exact, by a pass if one is needed."""
        if self.scanned or source is None:
            return self
        by_value, rounded = source.run(_scan, coarser), self.roundoff <= DOUBLE
        roundoff = self.roundoff * (rounded if by_value is None else rounded | (by_value > 0))
        return replace(self, roundoff=roundoff, scanned=True)

    @property
    def rounded_norms(self) -> Floats:
        assert self.norms is not None
        return np.where(self.roundoff > 0, self.norms, 0.0)

    @property
    def sizes(self) -> Floats:
        """For each feature, a bound on the norm of its rounding errors."""
        return ROUNDINGS * self.roundoff * self.rounded_norms

    @property
    def _accumulating(self) -> Floats:
        """The part that may add up along a row: float16 arithmetic too is done in float32."""
        return self.sizes * (SINGLE / np.maximum(self.roundoff, SINGLE))

    def allowance(self, combinations: Floats) -> Floats:
        """For each row v, the largest |X v| that is still zero but for rounding."""
        independent = np.linalg.norm(combinations * self.sizes, axis=1)
        return np.asarray(np.maximum(independent, np.abs(combinations) @ self._accumulating))

    def largest_allowance(self, scale: Floats) -> float:
        """Over the v for which |v * scale| is 1."""
        return float(max((self.sizes / scale).max(), np.linalg.norm(self._accumulating / scale)))


def _scan(block: Block) -> Floats | None:
    return roundoff_by_value(block.x, block.weights)


def merge_rounding(a: Rounding | None, b: Rounding | None, norms: Floats) -> Rounding:
    """The squares of their rounding errors add. `norms` has a row for each set of rows."""
    first, second = (part.roundoff if part else np.zeros(norms.shape[1]) for part in (a, b))
    shares = norms / np.maximum(np.hypot(*norms), np.finfo(float).tiny)
    roundoff = np.minimum(
        np.hypot(first * shares[0], second * shares[1]), np.maximum(first, second)
    )
    return Rounding(roundoff, all(part.scanned for part in (a, b) if part))

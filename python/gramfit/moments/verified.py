"""Data that is made anew at each reading: what needs a second one, and whether it is the same."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gramfit._types import Floats
from gramfit.backends.protocol import Sums
from gramfit.moments.equations import EPS
from gramfit.moments.measure import TINY
from gramfit.moments.sample_moments import SampleMoments
from gramfit.moments.sums import add_sums, sum_columns
from gramfit.sources.source import Block, MappedSource, Source

T = TypeVar("T")

# Above the rounding in a sum whatever the order of the rows, and below the accuracy promise.
_SAME_WITHIN = 1e-10


def _visit_both(visit: Callable[[Block], T], origin: Floats, block: Block) -> tuple[T, Sums]:
    return visit(block), sum_columns(block, origin, partners=1)


def _merge_both(merge: Callable[[T, T], T], a: tuple[T, Sums], b: tuple[T, Sums]) -> tuple[T, Sums]:
    return merge(a[0], b[0]), add_sums(a[1], b[1])


class Verified(MappedSource):
    """Raises if a later reading does not have the moments of the first.

    The first pass finds those anyway, so a fit of one pass pays nothing. Rows may come in another
    order, and in other blocks. A pass must take the rows as `source` gives them, with none
    dropped or changed. `advice` ends the message. `first` is the first reading, if that is done.
    """

    def __init__(self, source: Source, advice: str, first: SampleMoments | None = None) -> None:
        super().__init__(source, lambda block: [block], None)
        self._advice, self._first = advice, first

    def run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        if self._first is None:
            result = self.parent.run(visit, merge)
            if isinstance(moments := getattr(result, "moments", result), SampleMoments):
                self._first = moments
            return result
        result, sums = self.parent.run(
            functools.partial(_visit_both, visit, self._first.mean),
            functools.partial(_merge_both, merge),
        )
        if change := self._change(self._first, sums):
            raise ValueError(
                f"The data changed between readings: {change}. This fit needs more than one "
                f"pass over the same rows. {self._advice}"
            )
        return result

    def _change(self, first: SampleMoments, sums: Sums) -> str | None:
        if sums.n_rows != first.n_rows:
            return f"the first had {first.n_rows} rows, and a later one {sums.n_rows}"
        slack, weight = _SAME_WITHIN + EPS * first.merges, first.weight
        if not abs(sums.weight - weight) <= slack * weight:
            return "the weights differ"
        d, offset = self.schema.n_features, first.mean_error * np.sqrt(weight)
        squares = first.squares + offset**2
        size = np.sqrt(squares + TINY)
        same = np.abs(sums.squares - squares) <= slack * size**2
        same &= np.abs(sums.sums / np.sqrt(weight) - offset) <= slack * size
        if not same.all():
            return "{} {} differs".format(*self.schema.describe(int(np.argmin(same))))
        if first.cross.shape[1]:
            gap = sums.cross[:d, 0] - (first.cross[d] + offset[d] * offset[:d])
            if not (np.abs(gap) <= slack * size[d] * size[:d]).all():
                return "the rows of X and y are paired differently"
        return None

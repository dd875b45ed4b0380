"""Data that comes in parts, and passes over it."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Generic, TypeVar

Part = TypeVar("Part")
T = TypeVar("T")


class Stream(Generic[Part]):
    """It can run a pass: a function of one part, whose results merge.

    Either define `parts`, or override `_run` if the parts lie elsewhere, as Dask's do.
    """

    rereadable = True
    passes = 0

    def parts(self) -> Iterator[Part]:
        """One after another, in this process. This is not counted as a pass."""
        raise NotImplementedError

    def run(self, visit: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
        """Visit every part and merge the results, in row order but in any grouping.

        There is always at least one part, which may be empty. Both functions must pickle, and
        `merge` must leave its arguments as they were.
        """
        self.passes += 1
        return self._run(visit, merge)

    def _run(self, visit: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, map(visit, self.parts()))

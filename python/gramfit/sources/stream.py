"""Data that comes in parts, and passes over it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Generic, TypeVar

Part = TypeVar("Part")
Made = TypeVar("Made")
T = TypeVar("T")


class Stream(Generic[Part]):
    """It can run a pass: a function of one part, whose results merge.

    Either define `parts`, or override `_run` if the parts lie elsewhere, as Dask's do.
    """

    rereadable = True
    _passes = 0

    @property
    def passes(self) -> int:
        return self._passes

    @passes.setter
    def passes(self, count: int) -> None:
        self._passes = count

    def parts(self) -> Iterator[Part]:
        """One after another, in this process. This is not counted as a pass."""
        raise NotImplementedError

    def run(self, visit: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
        """Visit every part and merge the results, in row order but in any grouping.

        There is always at least one part, which may be empty. Both functions must pickle, and
        `merge` must leave its arguments as they were.
        """
        self._passes += 1
        return self._run(visit, merge)

    def _run(self, visit: Callable[[Part], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, map(visit, self.parts()))


def _visit_each(
    make: Callable[[Part], Iterable[Made]],
    visit: Callable[[Made], T],
    merge: Callable[[T, T], T],
    part: Part,
) -> T:
    return reduce(merge, map(visit, make(part)))


class Mapped(Stream[Made], Generic[Part, Made]):
    """What `make` yields for each part of a parent, whose passes these are.

    `make` must pickle, and yield at least once.
    """

    def __init__(self, parent: Stream[Part], make: Callable[[Part], Iterable[Made]]) -> None:
        self.parent, self.rereadable, self._make = parent, parent.rereadable, make

    @property
    def passes(self) -> int:
        return self.parent.passes

    @passes.setter
    def passes(self, count: int) -> None:
        self.parent.passes = count

    def parts(self) -> Iterator[Made]:
        for part in self.parent.parts():
            yield from self._make(part)

    def run(self, visit: Callable[[Made], T], merge: Callable[[T, T], T]) -> T:
        return self.parent.run(partial(_visit_each, self._make, visit, merge), merge)

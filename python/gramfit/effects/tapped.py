"""A second visit that shares a pass, since each pass must read the rows and take effects off."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from gramfit.sources.source import Block, MappedSource, Source, T

S = TypeVar("S")


def _visit_both(
    one: Callable[[Block], T], other: Callable[[Block], S], block: Block
) -> tuple[T, S]:
    return one(block), other(block)


def _merge_both(
    one: Callable[[T, T], T], other: Callable[[S, S], S], a: tuple[T, S], b: tuple[T, S]
) -> tuple[T, S]:
    return one(a[0], b[0]), other(a[1], b[1])


class TappedSource(MappedSource, Generic[S]):
    """The rows of another Source. Its first pass also runs `visit`, and keeps that `result`."""

    def __init__(
        self, source: Source, visit: Callable[[Block], S], merge: Callable[[S, S], S]
    ) -> None:
        super().__init__(source, lambda block: [block], None)
        self._visit, self._merge = visit, merge
        self.result: S | None = None

    def run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        if self.result is not None:
            return self.parent.run(visit, merge)
        both = partial(_visit_both, visit, self._visit), partial(_merge_both, merge, self._merge)
        wanted: T
        wanted, self.result = self.parent.run(*both)
        return wanted

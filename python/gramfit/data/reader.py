"""What arrays and frames have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from gramfit._types import Table


class Reader(ABC):
    """One argument, such as X, as a table that can be read a range of rows at a time."""

    n_rows: int
    n_cols: int
    flat: bool  # it was given with one dimension
    names: tuple[str, ...] | None = None
    copied_cols = 0  # how many columns `read` may have to copy
    cuts: Sequence[int] = ()  # rows that a read should not cross, if it is to avoid a copy

    @abstractmethod
    def read(self, rows: slice, columns: slice = slice(None)) -> Table: ...

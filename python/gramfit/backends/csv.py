"""What a back end may do for delimited text. Arrow's parser does all that it declines."""

from typing import NamedTuple, Protocol

from gramfit._types import Array, Floats, Ints


class PlainRows(NamedTuple):
    numbers: Floats  # (columns, rows), with NaN for an empty cell or one of the nulls
    texts: list[tuple[Array, bytes]]  # each column's int32 offsets and bytes, as in Arrow
    words: bytes  # the cells of the other columns that have a letter


class CsvBackend(Protocol):
    def parse_csv(
        self,
        data: bytes,
        sep: str,
        width: int,
        numbers: Ints,
        texts: Ints,
        nulls: tuple[bytes, ...],
    ) -> PlainRows | None:
        """Rows of `width` cells, a line each, if their `numbers` are bare or in quotes."""

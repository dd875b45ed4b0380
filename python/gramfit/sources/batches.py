"""Rows that the caller hands over a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._types import DataLike
from gramfit.sources.chunks import is_blank
from gramfit.sources.table import Chunk, SerialTable

Batches: TypeAlias = Iterable[Sequence[DataLike]] | Callable[[], Iterable[Sequence[DataLike]]]
SetNames: TypeAlias = str | Sequence[str] | None

_ROLES = "y", "weights", "clusters", "absorb"
_FORMS = "(X, y), (X, y, weights), (X, y, weights, clusters) or (X, y, weights, clusters, absorb)"


class BatchTable(SerialTable):
    """A batch is finished with before the next is asked for, so they may share one buffer."""

    if_changed = (
        "Make the batches the same at each reading (seed a random generator inside the function), "
        "or pass refine=False to read them once."
    )

    def __init__(self, batches: Batches, *, frames: bool, clustered: bool = False) -> None:
        """Each batch is one of `frames`, or else a tuple, which has clusters if `clustered`."""
        # Other iterables may wrap a stream, and finding that out would use the stream up.
        self.rereadable = callable(batches) or isinstance(batches, Sequence)
        self._batches, self._frames, self._clustered = batches, frames, clustered
        self._had_rows = False

    def _of_frame(self, number: int, batch: DataLike) -> Chunk | None:
        if not (chunk := Chunk(batch, place=f"batch {number}")).columns:
            raise TypeError(
                "With a formula, batches must be an iterable of frames; "
                f"batch {number} is a {type(batch).__name__}."
            )
        return chunk if chunk.n_rows else None

    def _of_tuple(self, number: int, batch: DataLike) -> Chunk | None:
        if not isinstance(batch, tuple | list) or not 2 <= len(batch) <= 1 + len(_ROLES):
            raise TypeError(f"Batch {number} must be {_FORMS}. For a single batch, pass [(X, y)].")
        X, y, *_ = batch
        given = zip(_ROLES, batch[1:], strict=False)
        beside = {role: values for role, values in given if values is not None or role == "y"}
        chunk = Chunk(X, beside, f"batch {number}")
        if is_blank(X, y) or (not chunk.n_rows and np.shape(y)[:1] == (0,)):
            return None
        if self._clustered != ("clusters" in beside):
            raise InputError(
                f"Batch {number} has {'no ' * self._clustered}cluster labels. ",
                Option("cov", "cluster"),
                " goes with batches of (X, y, weights or None, clusters), as CR3 does.",
            )
        return chunk

    def read(self) -> Iterator[Chunk]:
        batches = self._batches() if callable(self._batches) else self._batches
        if not isinstance(batches, Iterable) or Chunk(batches).columns:
            raise TypeError(
                f"batches must be an iterable of {'frames' if self._frames else _FORMS}, or a "
                f"function that returns one; got {type(batches).__name__}. Put one in a list."
            )
        again, self._had_rows = self._had_rows, False
        for number, batch in enumerate(batches):
            if chunk := (self._of_frame if self._frames else self._of_tuple)(number, batch):
                self._had_rows = True
                yield chunk
        if not self._had_rows:
            raise ValueError(
                "This fit must read the batches again, but a second reading gave no rows. Pass a "
                "list, or a function that returns a new iterator over the same rows at each call."
                if again
                else "There is nothing to fit: the batches have no rows."
            )

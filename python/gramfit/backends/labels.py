"""What a back end does with labels.

Codes are int32, with -1 for a missing label. Levels come in order of first appearance.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gramfit._types import Array, Ints


class Texts(NamedTuple):
    """Text j is data[offsets[j] : offsets[j + 1]], in UTF-8."""

    offsets: Ints
    data: bytes

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Texts":
        return cls(np.cumsum([0, *map(len, texts)], dtype=np.int64), b"".join(texts))

    def split(self) -> list[bytes]:
        return [self.data[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def take(self, places: Array | slice) -> "Texts":
        starts, sizes = self.offsets[:-1][places], np.diff(self.offsets)[places]
        offsets = np.append(0, np.cumsum(sizes))
        index = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        return Texts(offsets, np.frombuffer(self.data, np.uint8)[index].tobytes())


def utf8(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogatepass")


class LabelsBackend(Protocol):
    def narrow_integers(self, values: Ints) -> tuple[Array, int, int]:
        """Of one or more values: the low 32 bits of each, the least and the greatest."""

    def code_integers(self, values: Ints) -> tuple[Array, Ints]:
        """The codes and the levels."""

    def code_texts(self, columns: Sequence[Any]) -> tuple[Array, Texts]:
        """Of some columns end to end: `Texts`, NumPy's S or U, or text of Arrow or polars."""

    def code_objects(self, values: Array) -> tuple[Array, Texts] | None:
        """For objects that are str, None or NaN. Any others give None, and surrogates may."""

    def label_finder(self, levels: Texts | Ints) -> Callable[[Any], Array]:
        """A function that finds labels of the same type among distinct levels, or gives -1."""

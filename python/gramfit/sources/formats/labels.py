"""Labels from text. They are matched as spelt, except that 7.0 is 7. So "007" is another."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gramfit.columns.column import Column, open_column
from gramfit.columns.levels import Codes, recode
from gramfit.columns.libraries import TEXT

Tidy = Callable[[pa.Array], pa.Array]


def without_point(cells: pa.Array) -> pa.Array:
    """7.0 is how pandas writes 7 in a column that has gaps."""
    if not pc.match_substring(cells, ".0").true_count:
        return cells
    return pc.replace_substring_regex(cells, r"^(-?[0-9]+)\.0+$", r"\1")


def _encode(tidy: Tidy, cells: pa.ChunkedArray, holds: str, exact: bool) -> Codes:
    codes, levels = open_column(cells).labels()
    buffers = None, *map(pa.py_buffer, levels.data)
    spelt = pa.Array.from_buffers(pa.large_string(), len(levels), buffers)
    texts = tidy(without_point(spelt))
    with contextlib.suppress(pa.ArrowInvalid):
        texts[:1].cast(pa.int64())  # Arrow would word an error for each cell that is no number
        if (numbers := texts.cast(pa.int64())).cast(texts.type).equals(texts):
            texts = numbers
    if not texts.equals(spelt):
        places, levels = open_column(texts).labels()
        codes = recode(codes, places)
    return Codes(codes, replace(levels, spelt=True))


def read_labels(cells: pa.Array, tidy: Tidy) -> Column:
    """They are encoded when first used, and `tidy` then sees each distinct cell once."""
    return Column(pa.chunked_array([cells]), TEXT, partial(_encode, tidy))

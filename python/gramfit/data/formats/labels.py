"""Labels from files. They are matched as spelt, since each file may give them another type.

One that is spelt as a whole number is that number, so 7, 7.0 and "7" are one label, and "007" is
another.
"""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramfit.data.columns import Column, open_column
from gramfit.data.formats.cells import MISSING
from gramfit.data.levels import Codes, Levels, recode

# "None" and "?" are left out: as labels, they name a group as often as the lack of one.
NO_LABEL = frozenset(MISSING) - {"None", "?"}
# 7.0 is how pandas writes 7 in a column that has gaps.
_WHOLE = r"^(-?[0-9]+)\.0+$"


def _as_arrow(levels: Levels) -> pa.Array:
    buffers = None, *map(pa.py_buffer, levels.data)
    return pa.Array.from_buffers(pa.large_string(), len(levels), buffers)


def read_labels(cells: pa.Array, na_values: Iterable[str] | None = None) -> Column:
    """Only nulls are missing, unless `na_values` is given."""
    codes, levels = open_column(cells).labels()
    if levels.is_text and not levels.binary:
        texts = _as_arrow(levels)
        if b".0" in levels.data.data:
            texts = pc.replace_substring_regex(texts, _WHOLE, r"\1")
        if na_values is not None:
            absent = [*NO_LABEL, *(re.sub(_WHOLE, r"\1", value) for value in na_values)]
            texts = pc.if_else(pc.is_in(texts, pa.array(absent, texts.type)), None, texts)
        with contextlib.suppress(pa.ArrowInvalid):
            if (numbers := texts.cast(pa.int64())).cast(texts.type).equals(texts):
                texts = numbers
        if not texts.equals(_as_arrow(levels)):
            places, own = open_column(texts).labels()
            codes, levels = (
                recode(codes, places),
                own if levels.declared is None else replace(levels, data=own.data),
            )
        levels = replace(levels, spelt=True)
    elif na_values:
        coded = np.isin(levels.names, [re.sub(_WHOLE, r"\1", value) for value in na_values])
        codes = recode(codes, np.where(coded, -1, np.arange(len(levels))))
    return Column.of(Codes(codes, levels))


def read_category(cells: pa.Array, na_values: Iterable[str]) -> Column:
    return read_labels(cells, na_values)

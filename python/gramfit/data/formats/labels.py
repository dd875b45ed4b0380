"""Labels from files. They are matched as spelt, since each file may give them another type.

One that is spelt as a whole number is that number, so 7, 7.0 and "7" are one label, and "007" is
another.
"""

import contextlib
import re
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from gramfit._types import Array
from gramfit.data.columns import Column, open_column
from gramfit.data.formats.cells import MISSING
from gramfit.data.formats.table import as_text
from gramfit.data.libraries import CATEGORIES
from gramfit.data.views import Codes, Other, as_codes, objects

# "None" and "?" are left out: as labels, they name a group as often as the lack of one.
NO_LABEL = frozenset(MISSING) - {"None", "?"}
# 7.0 is how pandas writes 7 in a column that has gaps.
_DIGITS = re.compile(r"(-?[0-9]+)(?:\.0+)?")
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,19}")


def _label(cell: str) -> str | int:
    if not (digits := _DIGITS.fullmatch(cell)):
        return cell
    return int(digits[1]) if _WHOLE.fullmatch(digits[1]) else digits[1]


def _whole_numbers(cells: pa.Array) -> Array | None:
    """The usual case, with no Python object for each level."""
    is_text = pa.types.is_string(cells.type)
    if not cells.null_count and (is_text or pa.types.is_integer(cells.type)):
        with contextlib.suppress(pa.ArrowInvalid):
            numbers = cells.cast(pa.int64())
            if not is_text or numbers.cast(pa.string()).equals(cells):
                return open_column(numbers).numbers()
    return None


def _coded(levels: Array, codes: Array, holds: str, exact: bool) -> Codes:
    return Codes(codes, levels)


def read_labels(cells: pa.Array, na_values: Iterable[str]) -> Column:
    absent = NO_LABEL.union(map(_label, na_values))
    numbers = _whole_numbers(cells)
    if numbers is not None and not any((numbers == v).any() for v in absent if type(v) is int):
        return open_column(numbers)
    codes, texts = as_text(cells)
    labels = [_label(text) for text in texts]
    order, levels = as_codes(Other(objects(labels), np.array([v in absent for v in labels])))
    if all(type(level) is int and abs(level) < 2**63 for level in levels):
        levels = levels.astype(np.int64)
    return Column(order[codes], CATEGORIES, partial(_coded, levels))


def read_category(cells: pa.Array, na_values: Iterable[str]) -> Column:
    return open_column(cells) if pa.types.is_boolean(cells.type) else read_labels(cells, na_values)

"""Refusing a formula whose columns would not fit in memory."""

import math
from collections.abc import Mapping

from gramfit._limits import TooLargeError, memory_bytes
from gramfit._options import Options
from gramfit.design.syntax import Terms

# A float64, and the factor that it was made from.
_BYTES_PER_VALUE = 16
# A fit holds up to eight matrices with an entry for each pair of columns.
_BYTES_PER_PAIR = 64
_BYTES_PER_NAME = 512


def _refuse(needed: float, width: int, largest: str) -> None:
    if needed > memory_bytes():
        raise TooLargeError(
            f"The formula makes up to {width:,} columns, which need {needed / 1e9:,.1f} GB. The "
            f"largest term is {largest}. Use numbers in place of categories, merge categories, "
            "absorb them after a |, or leave it out."
        )


def check_size(n_rows: int, width: int, largest: str) -> None:
    _refuse(_BYTES_PER_VALUE * n_rows * width, width, largest)


def count_columns(terms: Terms, widths: Mapping[str, int]) -> tuple[int, str]:
    """About how many columns these terms have, and which term has most."""
    sizes = {
        ":".join(name for name, _ in term): math.prod(widths.get(name, 1) for name, _ in term)
        for term in terms
    }
    return sum(sizes.values()), max(sizes, key=sizes.__getitem__, default="")


def check_width(terms: Terms, options: Options, n_rows: float, widths: Mapping[str, int]) -> None:
    """A solver holds the moments of the columns or, if there are few `n_rows`, the rows."""
    width, largest = count_columns(terms, widths)
    n_rows = 0 if options.solver == "cg" or options.l1 else n_rows  # These hold neither.
    per_column = min(_BYTES_PER_PAIR * width, _BYTES_PER_VALUE * n_rows + _BYTES_PER_NAME)
    _refuse(per_column * width, width, largest)

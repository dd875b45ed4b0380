"""The variables of slopes for each level, as in firm[year]: read from a block, and shifted."""

import numpy as np

from gramfit._errors import InputError, InputTypeError
from gramfit._types import Array, Floats
from gramfit.columns.views import Numbers
from gramfit.sources.bad_values import DROP_ADVICE
from gramfit.sources.source import Block, Schema

_MOST_SLOPES = 15  # in one set, as the core has it
# Beyond this, weighted sums of squares could overflow.
_LARGEST = 1e100


def slope_owners(schema: Schema) -> tuple[int, ...]:
    """The absorbed set of each slope. A slope is named after it, as in firm[year]."""
    sets = schema.absorb_names
    owners = tuple(
        sets.index(max((owner for owner in sets if name.startswith(f"{owner}[")), key=len))
        for name in schema.set_names("slopes")
    )
    if owners and (most := max(map(owners.count, owners))) > _MOST_SLOPES:
        raise InputError(f"An absorbed set takes up to {_MOST_SLOPES} slopes; got {most}.")
    return owners


def numbers_of(name: str, view: object) -> Array:
    if not isinstance(view, Numbers):
        raise InputTypeError(
            f"The slope {name} needs numbers. Convert dates to a count of days or years, or cross "
            "a category with the set, as in a:b."
        )
    return view.filled()


def read_slopes(block: Block) -> list[Array]:
    """Each slope's variable, in its own dtype. Raises for a bad value in a row that is present."""
    variables = []
    for name, column in zip(block.schema.set_names("slopes"), block.sets("slopes"), strict=True):
        variables.append(values := numbers_of(name, column.read()))
        if values.dtype.kind != "f" or np.isfinite(values).all():
            continue
        bad = ~np.isfinite(values) & (block.weights is None or block.weights != 0)
        for row in np.flatnonzero(bad)[:1].tolist():
            missing = np.isnan(values[row])
            fault = (
                f"The slope {name} has {'NaN' if missing else values[row]} at {block.locate(row)}. "
            )
            advice = DROP_ADVICE if missing else "Remove or replace infinite values."
            raise InputError(fault, advice, row=block.first_row + row)
    return variables


def spread_of(name: str, values: Floats) -> float:
    """The range of a slope's variable, or else its size, or else 1."""
    low, high = float(values.min()), float(values.max())
    if (size := max(-low, high)) and not 1 / _LARGEST < size < _LARGEST:
        raise InputError(f"The slope {name} has values near {size:g}. Rescale them to be nearer 1.")
    return high - low or size or 1.0


def shift_exactly(codes: Array, size: int, values: Floats) -> Floats:
    """Make each level's values small beside their spread, in place. Returns what each one lost.

    That is their least if all lie within half of it, which makes each difference exact (Sterbenz's
    lemma). Otherwise it is 0, and the spread is already of the size of the values.
    """
    low, high, codes = np.full(size, np.inf), np.full(size, -np.inf), codes.astype(np.intp)
    np.minimum.at(low, codes, values)
    np.maximum.at(high, codes, values)
    shifts = np.where(high - low <= np.abs(low) / 2, low, 0)
    values -= shifts.take(codes)
    return shifts

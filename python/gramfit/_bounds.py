"""The least and greatest values that coefficients may take."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gramfit._checks import check_real
from gramfit._errors import InputError, Name, list_names
from gramfit._types import Floats

# For all features, for each in order, or for some by name.
Side: TypeAlias = float | tuple[float, ...] | dict[str, float]
# How many terms each feature has.
Widths: TypeAlias = Mapping[str, int]
_BOUNDS = Name("bounds")


def _side(given: Any, unbounded: float) -> Side:
    def numbers(values: Any) -> Any:
        objects = np.array(values, dtype=object)
        filled = np.where(np.equal(objects, np.array(None)), unbounded, objects).tolist()
        real = check_real("bounds", filled) + 0.0
        if real.ndim > 1 or np.isnan(real).any():
            raise InputError(
                _BOUNDS, " must be numbers, or flat lists of them, with no NaN. None sets no limit."
            )
        return real.tolist() if real.ndim == 0 else tuple(real.tolist())

    if isinstance(given, Mapping) or (hasattr(given, "iloc") and given.index.dtype.kind == "O"):
        named = dict(given)
        return dict(zip(map(str, named), numbers(list(named.values())), strict=True))
    side: Side = numbers(given)
    return side


def _spread(side: Side, unbounded: float, terms: Sequence[str], widths: Widths) -> Floats:
    """A feature's value goes to each of its terms, unless the term is named itself."""
    if isinstance(side, dict):
        if unknown := sorted(set(side).difference(terms, widths)):
            names = f"{list_names(unknown)}, but the features are {list_names(list(widths))}."
            raise InputError(_BOUNDS, " names ", names, column=unknown[0])
        shared = np.repeat([side.get(name, unbounded) for name in widths], list(widths.values()))
        return np.array([side.get(*pair) for pair in zip(terms, shared, strict=True)], np.float64)
    if isinstance(side, tuple) and len(side) == len(widths):
        return np.repeat(np.array(side, np.float64), list(widths.values()))
    if isinstance(side, tuple) and len(side) != len(terms):
        raise InputError(_BOUNDS, f" has {len(side)} value(s) for {len(widths)} feature(s).")
    return np.full(len(terms), side, dtype=np.float64)


def _may_be_pairs(given: Any) -> bool:
    """Whether it reads as a (low, high) for each feature. A tuple of two lists does not."""
    if not all(isinstance(item, tuple | list | np.ndarray) for item in given):
        return False
    if not all(np.shape(item) == (2,) for item in given):
        return False
    lists = isinstance(given, tuple) and not any(isinstance(item, tuple) for item in given)
    return len(given) != 2 or not lists


class Bounds(NamedTuple):
    low: Side
    high: Side

    @classmethod
    def of(cls, given: Any) -> "Bounds | None":
        """None if they hold nothing back."""
        if given is None:
            return None
        listed = isinstance(given, tuple | list | np.ndarray)
        if listed and not isinstance(given, cls) and _may_be_pairs(given):
            raise InputError(
                _BOUNDS,
                " looks like a (low, high) pair for each feature. Give a tuple of two lists, the "
                "lows and then the highs, as in ([0, 0], [5, 9]).",
            )
        if not listed or len(given) != 2:
            raise InputError(_BOUNDS, " must be a pair (low, high), such as (0, None).")
        low, high = _side(given[0], -math.inf), _side(given[1], math.inf)
        return None if (low, high) == (-math.inf, math.inf) else cls(low, high)

    def spelt_out(self, terms: Sequence[str], groups: Mapping[str, Sequence[int]]) -> "Bounds":
        """With the terms of each group in place of its name. A term that is named itself wins."""

        def side(given: Side) -> Side:
            if not isinstance(given, dict):
                return given
            shared = {
                terms[j]: value for name, value in given.items() for j in groups.get(name, ())
            }
            return shared | {name: value for name, value in given.items() if name not in groups}

        return Bounds(side(self.low), side(self.high))

    def of_terms(self, terms: Sequence[str], widths: Widths) -> tuple[Floats, Floats]:
        """The low and the high end for each term."""
        low = _spread(self.low, -math.inf, terms, widths)
        high = _spread(self.high, math.inf, terms, widths)
        for j in np.flatnonzero((low > high) | (low == math.inf) | (high == -math.inf))[:1]:
            ends = f"the low end is {low[j]:g} and the high end {high[j]:g}."
            fault = f" leaves no value for column {terms[j]!r}: {ends}"
            raise InputError(_BOUNDS, fault, column=terms[j])
        return low, high

"""Arrays in float64, double-double or triple-double, with the same operators."""

from typing import Any

import numpy as np

from gramfit import _doubled as doubled
from gramfit._doubled import Doubled, exact_product, exact_sum
from gramfit._types import Flags, Floats

_ALL = (slice(None),)


def _triple(high: Floats, middle: list[Floats], low: Floats) -> "Real":
    """The sum of terms of three sizes, led by its rounded value even if the first ones cancel."""
    mid = middle[0]
    for term in middle[1:]:
        mid, error = exact_sum(mid, term)
        low = low + error
    high, mid = exact_sum(high, mid)
    mid, low = exact_sum(mid, low)
    return Real([*exact_sum(high, mid), low])


class Real:
    """The first axis of `parts` holds one, two or three arrays that add up, the largest first."""

    def __init__(self, parts: Any) -> None:
        self.parts: Floats = np.asarray(parts)

    @property
    def high(self) -> Floats:
        return np.asarray(self.parts[0])

    def like(self, values: Floats) -> "Real":
        return Real([values] + [np.zeros(values.shape)] * (len(self.parts) - 1))

    def __getitem__(self, index: Any) -> "Real":
        return Real(self.parts[_ALL + np.index_exp[index]])

    def __setitem__(self, index: Any, value: "Real") -> None:
        self.parts[_ALL + np.index_exp[index]] = value.parts

    def __neg__(self) -> "Real":
        return Real(-self.parts)

    def __add__(self, other: "Real") -> "Real":
        if len(self.parts) == 1:
            return Real((self.high + other.high)[None])
        a, b = self.parts, other.parts
        if len(a) == 2:
            return Real(doubled.add(Doubled(*a), Doubled(*b)))
        high, error = exact_sum(a[0], b[0])
        return _triple(high, [a[1], b[1], error], a[2] + b[2])

    def __sub__(self, other: "Real") -> "Real":
        return self + -other

    def __mul__(self, other: "Real") -> "Real":
        if len(self.parts) == 1:
            return Real((self.high * other.high)[None])
        a, b = self.parts, other.parts
        if len(a) == 2:
            return Real(doubled.multiply(Doubled(*a), Doubled(*b)))
        top, left, right = (exact_product(a[i], b[j]) for i, j in ((0, 0), (0, 1), (1, 0)))
        low = left.lo + right.lo + a[0] * b[2] + a[1] * b[1] + a[2] * b[0]
        return _triple(top.hi, [left.hi, right.hi, top.lo], low)

    def where(self, mask: Flags, otherwise: "Real | None" = None) -> "Real":
        others = [0.0] * len(self.parts) if otherwise is None else otherwise.parts
        return Real([np.where(mask, *pair) for pair in zip(self.parts, others, strict=True)])

    def reciprocal(self, mask: Flags) -> "Real":
        """Zero where `mask` is not set."""
        first = self.like(1 / self.high)
        for _ in self.parts[1:]:
            first += (self.like(np.ones(self.high.shape)) - self * first) * first
        return first.where(mask)

    def total(self, axis: int = 0) -> "Real":
        terms = Real(np.moveaxis(self.parts, 1 + axis, 1))
        total = self.like(np.zeros(terms.high.shape[1:]))
        for i in range(len(terms.high)):
            total += terms[i]
        return total

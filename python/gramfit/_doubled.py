"""Double-double arithmetic on arrays: a number is an unevaluated sum hi + lo of about 106 bits."""

from typing import NamedTuple

import numpy as np

from gramfit._types import Floats

_SPLITTER = 2.0**27 + 1


class Doubled(NamedTuple):
    hi: Floats
    lo: Floats


def widen(values: Floats) -> Doubled:
    return Doubled(values, np.zeros(values.shape))


def exact_sum(a: Floats, b: Floats) -> Doubled:
    hi = a + b
    from_b = hi - a
    return Doubled(hi, (a - (hi - from_b)) + (b - from_b))


def _halves(a: Floats) -> Doubled:
    scaled = a * _SPLITTER
    hi = scaled - (scaled - a)
    return Doubled(hi, a - hi)


def exact_product(a: Floats, b: Floats) -> Doubled:
    hi, x, y = a * b, _halves(a), _halves(b)
    return Doubled(hi, ((x.hi * y.hi - hi) + x.hi * y.lo + x.lo * y.hi) + x.lo * y.lo)


def add(a: Doubled, b: Doubled) -> Doubled:
    hi, lo = exact_sum(a.hi, b.hi)
    return exact_sum(hi, lo + (a.lo + b.lo))


def multiply(a: Doubled, b: Doubled) -> Doubled:
    hi, lo = exact_product(a.hi, b.hi)
    return Doubled(hi, lo + (a.hi * b.lo + a.lo * b.hi))


def scale(a: Doubled, factor: Floats | float) -> Doubled:
    hi, lo = exact_product(a.hi, np.asarray(factor))
    return Doubled(hi, lo + a.lo * factor)


def take(a: Doubled, index: object) -> Doubled:
    return Doubled(a.hi[index], a.lo[index])  # type: ignore[call-overload]


def total(a: Doubled) -> Doubled:
    """Sum over the last axis, in pairs."""
    length = a.hi.shape[-1]
    hi = np.zeros((*a.hi.shape[:-1], 1 << max(length - 1, 0).bit_length()))
    hi[..., :length] = a.hi
    lo = a.lo.sum(axis=-1)
    while (half := hi.shape[-1] // 2) > 0:
        hi, error = exact_sum(hi[..., :half], hi[..., half:])
        lo = lo + error.sum(axis=-1)
    return exact_sum(hi[..., 0], lo)


def affine(constant: Floats, coef: Floats, x: Floats) -> Doubled:
    """The constant plus the sum of coef * x over the last axis."""
    return add(total(exact_product(coef, x)), widen(constant))

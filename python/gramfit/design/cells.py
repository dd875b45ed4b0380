"""Linear forms in the terms that show whether some rows lack a level, however it is coded.

A cell is a level of a category, or a combination of levels in an interaction. A contrast matrix M
with a column of ones before it is invertible, so the indicator of each cell, times the numbers that
it interacts with, is a linear form in [1, terms]. On rows that lack the cell that form is zero,
which makes it a null vector of their fit.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gramfit._types import Flags, Floats, Ints
from gramfit.sources.source import Schema

# Entries of a form below this share of the largest are rounding.
_NEGLIGIBLE = 1e-13


def _tidied(forms: Floats) -> Floats:
    return np.where(abs(forms) > _NEGLIGIBLE * abs(forms).max(), forms, 0)


class Coding(NamedTuple):
    """Of one factor in a product. A factor of numbers has neither references nor contrasts."""

    width: int
    references: Sequence[int] | None = None  # for dummies, the levels that have none
    contrasts: Floats | None = None  # (levels, width)

    @property
    def is_category(self) -> bool:
        return self.references is not None or self.contrasts is not None

    @property
    def needs_margin(self) -> bool:
        """Whether its columns span the levels only together with a constant."""
        if self.contrasts is None:
            return bool(self.references)
        return len(self.contrasts) > self.width

    @property
    def is_full(self) -> bool:
        """Whether it is a category whose columns span the constant too."""
        return self.is_category and not self.needs_margin

    def matrix(self) -> Floats:
        """(levels, width): its columns at each level. Numbers have a "level" for each column."""
        if self.contrasts is not None:
            return self.contrasts
        references = list(self.references or ())
        return np.delete(np.eye(self.width + len(references)), references, axis=1)

    def unmixing(self) -> Floats:
        """Each level's indicator from its columns, after the constant if it `needs_margin`."""
        matrix = self.matrix()
        if self.contrasts is not None:
            forms = np.linalg.pinv(np.c_[np.ones((len(matrix), int(self.needs_margin))), matrix]).T
            return _tidied(forms)
        if not self.references:
            return matrix
        # The references share what the other levels leave of the constant.
        share = (1 - matrix.sum(axis=1, keepdims=True)) / len(self.references)
        return np.hstack([share, matrix - share])


class Product(NamedTuple):
    columns: Sequence[int]  # among the features
    factors: Mapping[str, Coding]  # the first varies fastest

    @property
    def name(self) -> str:
        return ":".join(self.factors)

    def grid(self) -> Ints:
        """Its columns, with an axis for each factor."""
        widths = [coding.width for coding in self.factors.values()]
        return np.reshape(self.columns, widths, order="F")


class CellForms(NamedTuple):
    forms: Floats  # (cells, 1 + d)
    indicates: Flags  # (cells,): the form is 0 or 1, since no numbers multiply it


def category_products(schema: Schema) -> list[Product]:
    """For the categories among plain columns."""
    return [
        Product(terms, {name: Coding(len(terms), [0] * category.reference)})
        for (name, terms), category in zip(
            schema.category_terms().items(), schema.categories, strict=True
        )
        if terms
    ]


def _along_axes(matrices: Iterable[Floats], forms: Floats) -> Floats:
    for axis, matrix in enumerate(matrices):
        forms = np.moveaxis(np.tensordot(matrix, forms, (1, axis)), 0, axis)
    return forms


def _margin(factors: Mapping[str, Coding], products: Sequence[Product], d: int) -> Floats | None:
    """The columns of a product of these factors, as forms, if one of the `products` spans them.

    A full coding spans any other coding of its category, and the constant.
    """
    for product in products:
        further = [name for name in product.factors if name not in factors]
        if factors.keys() - product.factors.keys():
            continue
        if not all(product.factors[name].is_full for name in further):
            continue
        recodings = []
        for name, coding in product.factors.items():
            wanted = factors[name].matrix() if name in factors else np.ones((coding.width, 1))
            recodings.append(
                wanted.T @ coding.unmixing() if coding.is_full else np.eye(coding.width)
            )
        forms = _along_axes(recodings, np.eye(1 + d)[1 + product.grid()])
        order = [[*product.factors].index(name) for name in (*further, *factors)]
        return np.asarray(forms.transpose(*order, -1)[(0,) * len(further)])
    return None


def _reduced(name: str, full: Coding, products: Sequence[Product]) -> Coding:
    """The coding of a category that needs a margin: the formula's, or else dummies."""
    codings = (product.factors[name] for product in products if name in product.factors)
    return next((c for c in codings if c.needs_margin), Coding(full.width - 1, [0]))


def _cell_forms(product: Product, products: Sequence[Product], constant: Floats) -> Floats:
    """The cells span a product of reduced codings for each subset of the categories."""
    factors, d = dict(product.factors), len(constant) - 1
    if any(coding.needs_margin for coding in factors.values()):
        full = {name: c for name, c in factors.items() if c.is_full and c.width > 1}
        factors |= {name: _reduced(name, coding, products) for name, coding in full.items()}
    forms = np.zeros((*(c.width + c.needs_margin for c in factors.values()), 1 + d))
    choices = ([True, False] if c.needs_margin else [True] for c in factors.values())
    for kept in itertools.product(*choices):
        margin = dict(itertools.compress(factors.items(), kept))
        part = _margin(margin, [product, *products], d) if margin else constant
        if part is None:  # A margin is no term, as in i(g, x), so each column stands for itself.
            return np.eye(1 + d)[1 + product.grid().ravel()]
        places = zip(factors.values(), kept, strict=True)
        forms[tuple(slice(int(c.needs_margin), None) if keep else 0 for c, keep in places)] = part
    forms = _along_axes((coding.unmixing() for coding in factors.values()), forms)
    return _tidied(forms).reshape(-1, 1 + d)


def cell_forms(products: Sequence[Product], d: int, *, intercept: bool) -> CellForms | None:
    """None if there is no category."""
    forms, indicates = [], []
    if intercept or (constant := _margin({}, products, d)) is None:
        constant = np.eye(1, 1 + d)[0]
    for product in products:
        categories = {name for name, coding in product.factors.items() if coding.is_category}
        # The cells of a:b add up to those of a, which would then be counted twice. If a:b is full,
        # as under a penalty, its cells do not involve the terms of a.
        crossed = any(
            other.factors.keys() > product.factors.keys()
            and all(c.is_category for n, c in other.factors.items() if n not in product.factors)
            and any(c.needs_margin for c in other.factors.values())
            for other in products
        )
        if categories and not crossed:
            forms.append(_cell_forms(product, products, constant))
            indicates += [categories == product.factors.keys()] * len(forms[-1])
    return CellForms(np.vstack(forms), np.array(indicates)) if forms else None

"""Linear forms in the terms that show whether some rows lack a level, however it is coded.

A cell is a level of a category, or a combination of levels in an interaction. A contrast matrix M
with a column of ones before it is invertible, so the indicator of each cell, times the numbers that
it interacts with, is a linear form in [1, terms]. On rows that lack the cell that form is zero,
which makes it a null vector of their fit.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gramfit._types import Flags, Floats, Ints
from gramfit.sources.source import Schema

# Entries of the inverse of a contrast matrix below this are rounding.
_NEGLIGIBLE = 1e-13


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

    def unmixing(self) -> Floats:
        """Each level's indicator from its columns, after the constant if it `needs_margin`."""
        if self.contrasts is None:
            forms = np.eye(self.width + self.needs_margin)
            forms[0, 1:] -= self.needs_margin
            return forms
        basis = np.c_[np.ones((len(self.contrasts), int(self.needs_margin))), self.contrasts]
        forms = np.linalg.pinv(basis).T
        return np.where(abs(forms) > _NEGLIGIBLE * abs(forms).max(), forms, 0)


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


def _forms_of(factors: Mapping[str, Coding], products: Sequence[Product], d: int) -> Floats | None:
    """The columns of a product of these factors, as forms, if one of the `products` holds them."""
    for product in products:
        # Dummies for every level add up to 1, so a further factor of that kind can be summed out.
        further = [name for name in product.factors if name not in factors]
        if factors.keys() - product.factors.keys() or any(
            product.factors[name].references != [] for name in further
        ):
            continue
        grid = product.grid().transpose([[*product.factors].index(n) for n in (*factors, *further)])
        for axis, (name, coding) in enumerate(factors.items()):
            if coding.references and product.factors[name].references == []:
                grid = np.delete(grid, coding.references, axis)
        if (shape := grid.shape[: len(factors)]) == tuple(c.width for c in factors.values()):
            forms = np.zeros((*shape, 1 + d))
            np.put_along_axis(forms, 1 + grid.reshape(*shape, -1), 1, axis=-1)
            return forms
    return None


def _cell_forms(product: Product, products: Sequence[Product], constant: Floats) -> Floats:
    factors, d = product.factors, len(constant) - 1
    forms = np.zeros((*(c.width + c.needs_margin for c in factors.values()), 1 + d))
    choices = ([True, False] if c.needs_margin else [True] for c in factors.values())
    for kept in itertools.product(*choices):
        margin = dict(itertools.compress(factors.items(), kept))
        part = _forms_of(margin, [product, *products], d) if margin else constant
        if part is None:  # A margin is no term, as in i(g, x), so each column stands for itself.
            return np.eye(1 + d)[1 + product.grid().ravel()]
        places = zip(factors.values(), kept, strict=True)
        forms[tuple(slice(int(c.needs_margin), None) if keep else 0 for c, keep in places)] = part
    for axis, coding in enumerate(factors.values()):
        forms = np.moveaxis(np.tensordot(coding.unmixing(), forms, (1, axis)), 0, axis)
    return forms.reshape(-1, 1 + d)


def cell_forms(products: Sequence[Product], d: int, *, intercept: bool) -> CellForms | None:
    """None if there is no category."""
    forms, indicates = [], []
    if intercept or (constant := _forms_of({}, products, d)) is None:
        constant = np.eye(1, 1 + d)[0]
    for product in products:
        categories = {name for name, coding in product.factors.items() if coding.is_category}
        # The cells of a:b add up to those of a, which would then be counted twice.
        crossed = any(
            other.factors.keys() > product.factors.keys()
            and all(c.is_category for n, c in other.factors.items() if n not in product.factors)
            for other in products
        )
        if categories and not crossed:
            forms.append(_cell_forms(product, products, constant))
            indicates += [categories == product.factors.keys()] * len(forms[-1])
    return CellForms(np.vstack(forms), np.array(indicates)) if forms else None

"""A formula as plain data: its terms, what its names stand for, and what it has learnt."""

import itertools
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from gramfit._errors import InputError
from gramfit.design.allowed import Scope
from gramfit.design.protocol import Design
from gramfit.design.syntax import INTERCEPT, Factor, Terms, callee, code_of, factors_of, parts_of

SIDES = ("rhs", "lhs")


@dataclass(frozen=True, kw_only=True)
class FormulaSpec(Design):
    """A formula, and what it learnt from the fitted rows. Factors and calls are keyed by text."""

    formula: str
    sides: dict[str, Terms]  # "lhs" and "rhs"
    reads: dict[str, list[str]]  # the columns of each side
    numbers: frozenset[str]  # the columns that are not only arguments of C()
    variables: dict[str, Any]  # the caller's
    modules: dict[str, str]  # the caller's too, by name, since modules do not pickle
    absorbed: dict[str, list[str]]  # the columns of each set
    slopes: dict[str, list[str]]  # the column of each slope of a set
    all_levels: bool  # a category has no reference level, unless it states a contrast
    arithmetic: bool = True  # its operators follow `design.arithmetic`, and not NumPy
    timing: dict[str, list[str]] = field(default_factory=dict)  # the columns of unit and time
    limited: ClassVar[bool] = False  # in what its code may cost: see `design.cost`

    # What is learnt. It is filled in by `design.learning`, and never changes after that.
    texts: set[str] = field(default_factory=set)  # the columns that held text or categories
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)  # knots, means and so on
    summaries: dict[str, Any] = field(default_factory=dict)  # the values of x.mean() and the like
    levels: dict[str, list[Any]] = field(default_factory=dict)  # of each categorical factor
    spelt: set[str] = field(default_factory=set)  # the factors whose levels were cells of a file
    digests: dict[str, str] = field(default_factory=dict)  # of factors tied to the fitted rows
    names: dict[str, list[str]] = field(default_factory=dict)  # of the columns made for each side
    cells: dict[str, list[int]] = field(default_factory=dict)  # with rows, if others have none
    products: dict[str, list[int]] = field(default_factory=dict)  # the features that each has made
    stated: dict[str, list[int]] = field(default_factory=dict)  # the references that factors name
    # For each product and each category in it, the places of the levels that have no column.
    references: dict[str, dict[str, list[int]]] = field(default_factory=dict)

    @property
    def intercept(self) -> bool:
        return INTERCEPT in self.sides["rhs"]

    @property
    def timed(self) -> bool:
        return bool(self.timing)

    @property
    def learning(self) -> bool:
        """Until it has named its columns, the rows that it is given teach it."""
        return not self.names

    def factors(self, sides: Sequence[str] = SIDES) -> list[Factor]:
        return factors_of([term for side in sides for term in self.sides[side]])

    def faults(self, *, by_row: bool = False) -> Iterator[str]:
        """The code that is not on the allow-list, or that does not work `by_row`."""
        for side, terms in self.sides.items():
            scope = Scope(self.reads[side], self.variables, self.modules)
            for factor in itertools.chain(*terms):
                yield from scope.faults(code_of(factor), by_row=by_row)

    def term_map(self) -> dict[str, list[int]]:
        """The features of each product, by plain names too: "town:x" finds C(town):x."""
        columns = dict(self.products)
        for factors in (factors_of([term]) for term in self.sides["rhs"]):
            if "(" in (name := ":".join(text for text, _ in factors)) and name in self.products:
                made, parts = self.products[name], list(map(parts_of, factors))
                columns.setdefault(":".join(part.name for part in parts), made)
                if parts[0].n_factors == len(factors):  # So i(town, x) finds all that it made.
                    columns[factors[0][0]] = made
        return columns

    def crossings(self, categories: Container[str]) -> dict[str, list[str]]:
        """The categories that meet in one term. A hash has no level that could be unseen."""
        met = (
            [f[0] for f in term if f[0] in categories and callee(code_of(f)) != "hashed"]
            for term in self.sides["rhs"]
            if len(term) > 1
        )
        return {":".join(names): names for names in met if len(names) > 1}

    @contextmanager
    def explained(self, subject: str) -> Iterator[None]:
        """The user's code may raise anything."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (InputError, MemoryError, Warning):
            raise
        except Exception as error:
            cause = f"{subject} raises {type(error).__name__}: {error}"
            if isinstance(error, NameError) and error.name and error.name.strip("`") in subject:
                cause = f"{error.name} is neither a column nor a variable."
            raise InputError(f"The formula {self.formula!r} cannot be used: {cause}") from error

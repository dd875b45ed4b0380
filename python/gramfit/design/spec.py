"""A formula as plain data: its terms, what its names stand for, and what it has learnt."""

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from gramfit._errors import InputError
from gramfit.design import coding
from gramfit.design.allowed import Scope
from gramfit.design.factors import (
    Categories,
    Matched,
)
from gramfit.design.syntax import (
    INTERCEPT,
    Terms,
    callee,
    code_of,
    factors_of,
    states_contrast,
)
from gramfit.design.term_map import with_plain_names

SIDES = ("rhs", "lhs")


@dataclass(frozen=True)
class FormulaSpec:
    """A formula, and what it learnt from the fitted rows. Factors and calls are keyed by text."""

    formula: str
    sides: dict[str, Terms]  # "lhs" and "rhs"
    reads: dict[str, list[str]]  # the columns of each side
    numbers: frozenset[str]  # the columns that are not only arguments of C()
    variables: dict[str, Any]  # the caller's
    modules: dict[str, str]  # the caller's too, by name, since modules do not pickle
    weight_column: str | None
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
    references: coding.References = field(default_factory=dict)

    @property
    def intercept(self) -> bool:
        return INTERCEPT in self.sides["rhs"]

    @property
    def timed(self) -> bool:
        return bool(self.timing)

    def codes(self, sides: Sequence[str] = SIDES) -> dict[str, ast.expr]:
        terms = [term for side in sides for term in self.sides[side]]
        return {factor[0]: code_of(factor) for factor in factors_of(terms)}

    def faults(self, *, by_row: bool = False) -> Iterator[str]:
        """The code that is not on the allow-list, or that does not work `by_row`."""
        for side, terms in self.sides.items():
            scope = Scope(self.reads[side], self.variables, self.modules)
            for factor in itertools.chain(*terms):
                yield from scope.faults(code_of(factor), by_row=by_row)

    def term_map(self) -> dict[str, list[int]]:
        """The features that each factor or interaction has made."""
        return with_plain_names(self.products, self.sides["rhs"])

    def contrasts(self) -> set[str]:
        """The factors that say how their levels are to be coded."""
        return {factor[0] for factor in factors_of(self.sides["rhs"]) if states_contrast(factor)}

    def crossings(self, values: Mapping[str, Any]) -> dict[str, list[str]]:
        """The categories that meet in one term. A hash has no level that could be unseen."""
        crossings = {}
        for term in (term for term in self.sides["rhs"] if len(term) > 1):
            categories = [
                factor for factor in term if isinstance(values.get(factor[0]), Categories | Matched)
            ]
            if (
                len(
                    names := [
                        factor[0] for factor in categories if callee(code_of(factor)) != "hashed"
                    ]
                )
                > 1
            ):
                crossings[":".join(names)] = names
        return crossings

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

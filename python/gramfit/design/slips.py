"""Formulas that can be fitted as they stand, but not as their authors meant them.

These show only once the types of the columns are known. Each refusal spells out both meanings.
"""

import itertools
import re
from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

from gramfit._errors import InputError, InputTypeError
from gramfit._options import Options
from gramfit.columns.column import Column
from gramfit.columns.label_values import is_scaled
from gramfit.columns.libraries import DATES, DURATIONS, TEXT
from gramfit.design.categories import looks_like_id
from gramfit.design.factors import Factors
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import identifier, names_in

_NUMERAL = re.compile(r"[\s$€£+-]*\.?\d[\d.,\s]*([eE][+-]?\d+)?%?\s*")
# Enough levels to tell what most of them are.
_SAMPLED_LEVELS = 256


def refuse_dates(name: str, column: Column) -> None:
    if column.holds in (DATES, DURATIONS):
        raise InputTypeError(
            f"Column {name!r} holds {column.holds}. Convert it to a number, such as days since a "
            "start, or put it in C() to make each value a category.",
            column=name,
        )


def _refuse_numerals(name: str, levels: Sequence[Any]) -> None:
    """Raise if a text column that is a term by itself mostly holds numbers."""
    sample = [str(level).strip() for level in levels[:: 1 + len(levels) // _SAMPLED_LEVELS]]
    if 2 * sum(bool(_NUMERAL.fullmatch(text)) or is_scaled(text) for text in sample) > len(sample):
        raise InputTypeError(
            f"Column {name!r} holds numbers as text. For a slope, convert it to numbers. For a "
            f"term for each of its {len(levels):,} values, write C({identifier(name)}).",
            column=name,
        )


def _refuse_ratios(nestings: Mapping[str, Sequence[str]], groups: Container[str]) -> None:
    """a/b nests b in a, which has a use only if one of them divides the rows into `groups`."""
    for code, factors in nestings.items():
        if not any(name in groups for name in factors):
            raise InputError(
                "Outside I(), a/b stands for the terms a + a:b. For the ratio of numbers, write "
                f"I({code}). For those terms, write them out."
            )


def _refuse_lone_flags(spec: FormulaSpec, flags: Collection[str]) -> None:
    """x:flag may be one slope where the flag is set, or a slope for each of its values.

    The two agree if x is a term too, or a category that an absorbed set holds.
    """
    terms, categories, sets = spec.sides["rhs"], spec.levels, spec.absorbed.values()
    given = {frozenset(term) for term in terms} if flags else set()
    for term, flag in itertools.product(terms, flags):
        rest = [factor for factor in term if factor[0] != flag]
        others = [factor for factor in rest if factor[1] != "literal" and factor[0] not in flags]
        if any(kind == "indicators" for _, kind in term):  # In i(g, flag), it is 0 or 1.
            continue
        if len(rest) == len(term) or not others or frozenset(rest) in given:
            continue
        columns = names_in(rest)
        if all(name in categories for name, _ in others) and any(map(columns.issubset, sets)):
            continue
        spelt = {text: identifier(text) if kind == "lookup" else text for text, kind in term}
        boolean, other = spelt[flag], ":".join(spelt[text] for text, _ in rest)
        raise InputError(
            f"{':'.join(spelt.values())} is ambiguous without {other}, since {flag} is a boolean. "
            f"For a coefficient at each of its values, write {other}:C({boolean}). For one that "
            f"applies only where it is True, write {other}:I(1 * {boolean})."
        )


def refuse_terms(
    spec: FormulaSpec, nestings: Mapping[str, Sequence[str]], factors: Factors
) -> None:
    """For slips in how the factors are combined, once it is known which are categories."""
    met = {name for term in spec.sides["rhs"] if len(term) > 1 for name, _ in term}
    flags = [name for name, data in factors.numbers.items() if name in met and data.is_flag]
    _refuse_ratios(nestings, {*flags, *spec.levels})
    _refuse_lone_flags(spec, flags)


def refuse_category(
    name: str, column: Column, levels: Sequence[Any], n_terms: int, n_rows: float, options: Options
) -> None:
    """For a category outside C(): numbers held as text, or an ID unless a row stands for many."""
    if column.holds == TEXT:
        _refuse_numerals(name, levels)
    penalised, n_levels, spelt = options.alpha or options.l1, len(levels), identifier(name)
    full = n_levels >= n_rows or (not penalised and n_terms >= n_rows and 2 * n_levels > n_rows)
    if full and options.weight_kind != "frequency":
        raise looks_like_id(name, n_levels, n_rows, f"as in . - {spelt}, or write C({spelt})")

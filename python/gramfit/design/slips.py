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
from gramfit.columns.libraries import DATES, DURATIONS
from gramfit.design.syntax import Terms, code_of, identifier, uses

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


def refuse_numerals(name: str, levels: Sequence[Any]) -> None:
    """Raise if a text column that is a term by itself mostly holds numbers."""
    sample = [str(level).strip() for level in levels[:: 1 + len(levels) // _SAMPLED_LEVELS]]
    if 2 * sum(bool(_NUMERAL.fullmatch(text)) or is_scaled(text) for text in sample) > len(sample):
        raise InputTypeError(
            f"Column {name!r} holds numbers as text. For a slope, convert it to numbers. For a "
            f"term for each of its {len(levels):,} values, write C({identifier(name)}).",
            column=name,
        )


def refuse_id(name: str, n_levels: int, n_terms: int, n_rows: float, options: Options) -> None:
    """Raise if a category outside C() looks like an ID, unless each row stands for many."""
    penalised = options.alpha or options.l1
    full = n_levels >= n_rows or (not penalised and n_terms >= n_rows and 2 * n_levels > n_rows)
    if full and options.weight_kind != "frequency":
        raise InputError(
            f"Column {name!r} has {n_levels:,} levels in {n_rows:,} rows, as an ID would, which "
            f"leaves no rows to fit anything else by. Leave it out, as in . - {identifier(name)}, "
            f"or write C({identifier(name)}) if a term for each level is meant.",
            column=name,
        )


def refuse_ratios(nestings: Mapping[str, Sequence[str]], groups: Container[str]) -> None:
    """a/b nests b in a, which has a use only if one of them divides the rows into `groups`."""
    for code, factors in nestings.items():
        if not any(name in groups for name in factors):
            raise InputError(
                "Outside I(), a/b stands for the terms a + a:b. For the ratio of numbers, write "
                f"I({code}). For those terms, write them out."
            )


def refuse_lone_flags(
    terms: Terms, flags: Collection[str], categories: Container[str], sets: Collection[list[str]]
) -> None:
    """x:flag may be one slope where the flag is set, or a slope for each of its values.

    The two agree if x is a term too, or a category that one of the absorbed `sets` holds.
    """
    given = {frozenset(term) for term in terms} if flags else set()
    for term, flag in itertools.product(terms, flags):
        rest = [factor for factor in term if factor[0] != flag]
        others = [factor for factor in rest if factor[1] != "literal" and factor[0] not in flags]
        if any(kind == "indicators" for _, kind in term):  # In i(g, flag), it is 0 or 1.
            continue
        if len(rest) == len(term) or not others or frozenset(rest) in given:
            continue
        columns = {
            name for factor in rest for name, role in uses(code_of(factor)) if role != "function"
        }
        if all(name in categories for name, _ in others) and any(map(columns.issubset, sets)):
            continue
        spelt = {text: identifier(text) if kind == "lookup" else text for text, kind in term}
        boolean, other = spelt[flag], ":".join(spelt[text] for text, _ in rest)
        raise InputError(
            f"{':'.join(spelt.values())} is ambiguous without {other}, since {flag} is a boolean. "
            f"For a coefficient at each of its values, write {other}:C({boolean}). For one that "
            f"applies only where it is True, write {other}:I(1 * {boolean})."
        )

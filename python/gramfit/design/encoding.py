"""The values of factors in the terms of a fit: its levels, and the precision of its columns."""

import itertools
from collections import Counter
from typing import Any

import numpy as np

from gramfit._errors import InputError, Option, list_names
from gramfit._tables import dense
from gramfit._types import Flags, Mixed
from gramfit.columns.column import Column, Named
from gramfit.columns.levels import Levels, about, used
from gramfit.columns.precision import computed_from, hide_their_product
from gramfit.design import coding
from gramfit.design.factors import (
    Categories,
    Factors,
    Matched,
    as_numbers,
    cells_of,
    is_narrow,
    listed,
)
from gramfit.design.frame import Frame
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import (
    code_of,
    factors_of,
    uses,
)


def _unseen(name: str, fault: str, rows: Flags) -> InputError:
    advice = ". predict gives NaN for such rows with ", Option("unseen", "nan"), "."
    return InputError(f"{name} has {fault}", *advice, row=int(rows.argmax()), column=name)


def match_levels(spec: FormulaSpec, name: str, given: Categories) -> Matched:
    codes, labels = given.labels
    with about(name, name):
        places = Levels.of(spec.levels[name], spelt=name in spec.spelt).find(labels, codes)
    return Matched(codes, places, spec.levels[name], given.metadata, spec.stated.get(name))


def match_rows(spec: FormulaSpec, name: str, factors: Factors, unseen: str) -> Matched:
    labels, matched = factors.values[name].labels, match_levels(spec, name, factors.values[name])
    new = (matched.places < 0) & (unseen != "ignore")
    if new.any() and (new := new & used(labels, factors.rows)).any():
        factors.gaps[name] = rows = np.append(new, False)[labels.codes] & factors.rows
        if unseen == "raise":
            given, fitted = list_names(listed(labels.levels[new])), list_names(matched.levels)
            fault = f"categories that the fit has not seen: {given}. It knows {fitted}"
            raise _unseen(name, fault, rows)
    return matched


def _check_cells(spec: FormulaSpec, evaluated: Factors, unseen: str) -> None:
    """A combination of levels that had no fitted row is unseen, even if each level was seen."""
    for key, names in spec.crossings(evaluated.values).items():
        if key not in spec.cells:
            continue
        factors = [evaluated.values[name] for name in names]
        rows = evaluated.rows & ~np.isin(cells_of(factors), spec.cells[key])
        if unseen == "raise" and rows.any():
            cell = [factor.levels[factor.places[factor.codes[rows.argmax()]]] for factor in factors]
            fault = f"a combination of levels that the fit has not seen: {list_names(cell)}"
            raise _unseen(key, fault, rows)
        evaluated.gaps[names[0]] = evaluated.gaps.get(names[0], False) | rows


def encode_factors(spec: FormulaSpec, factors: Factors, unseen: str) -> None:
    """Turn the factors into numbers and levels.

    A level that is `unseen` raises, or with "nan" is a gap, or with "ignore" has no column.
    """
    if not factors.rows.any():
        return
    for name, data in factors.values.items():
        if name not in spec.levels:
            factors.values[name] = as_numbers(name, data)
            continue
        if not isinstance(data, Categories):
            raise InputError(f"{name} was fitted as a category, but is none here.", column=name)
        factors.values[name] = matched = match_rows(spec, name, factors, unseen)
        if len(matched.levels) == 1:  # It may have no column in which to show its gaps.
            lost = factors.gaps.get(name, False) | (matched.codes < 0)
            factors.gaps.update(
                {key: factors.gaps.get(key, False) | lost for key in factors.values}
            )
    if spec.cells and unseen != "ignore":
        _check_cells(spec, factors, unseen)


def mark_precision(spec: FormulaSpec, frame: Frame, evaluated: Factors) -> None:
    """Mark the factors that come from float32 columns, so that rank is judged at that precision.

    Factors that share a column share its rounding too, so they all count as exact.
    """
    narrow = {name for name in spec.reads["rhs"] if is_narrow(frame[name])}
    if not narrow or not evaluated.rows.any():
        return
    factors = (factor for factor in factors_of(spec.sides["rhs"]) if factor[0] not in spec.levels)
    inputs = {f[0]: narrow.intersection(name for name, _ in uses(code_of(f))) for f in factors}
    counts = Counter(itertools.chain(*inputs.values()))
    for text, names in inputs.items():
        data, shared = evaluated.values[text], any(counts[name] > 1 for name in names)
        if isinstance(data, Column) and shared:
            evaluated.values[text] = data.numbers().astype(np.float64)
        elif type(data) is np.ndarray and data.ndim == 1 and names and not shared:
            evaluated.values[text] = computed_from(data, (frame[name].numbers() for name in names))
    exact: dict[str, Any] = {}
    for term in (term for term in spec.sides["rhs"] if len(term) > 1):
        operands = {text: evaluated.values[text] for text, _ in term if text in inputs}
        operands = {k: v.numbers() if isinstance(v, Column) else v for k, v in operands.items()}
        operands = {k: v for k, v in operands.items() if type(v) is np.ndarray and v.ndim == 1}
        if hide_their_product([*operands.values()]):
            exact |= {text: operand.astype(np.float64) for text, operand in operands.items()}
    evaluated.values.update(exact)


def build_side(spec: FormulaSpec, side: str, factors: Factors) -> coding.Built:
    unreduced = spec.levels.keys() - spec.contrasts() if spec.all_levels else ()
    with spec.explained("its coding"):
        built = coding.build_columns(spec.sides[side], factors, unreduced, spec.references)
    if side == "lhs":
        table = built.table
        if isinstance(table, Mixed):  # as the targets of a first stage may be
            table = dict(zip(built.names, dense(table).T, strict=True))
        return built._replace(table=Named(table, flat=len(built.names) == 1))
    return built

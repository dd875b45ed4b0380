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


def match_rows(spec: FormulaSpec, name: str, found: Factors, unseen: str) -> Matched:
    labels, matched = found.values[name].labels, match_levels(spec, name, found.values[name])
    new = (matched.places < 0) & (unseen != "ignore")
    if new.any() and (new := new & used(labels, found.rows)).any():
        found.gaps[name] = rows = np.append(new, False)[labels.codes] & found.rows
        if unseen == "raise":
            given, known = list_names(listed(labels.levels[new])), list_names(matched.levels)
            fault = f"categories that the fit has not seen: {given}. It knows {known}"
            raise _unseen(name, fault, rows)
    return matched


def _check_cells(spec: FormulaSpec, found: Factors, unseen: str) -> None:
    """No coefficient tells of a combination of levels that had no row."""
    for key, names in spec.crossings(found.values).items():
        if key not in spec.cells:
            continue
        factors = [found.values[name] for name in names]
        rows = found.rows & ~np.isin(cells_of(factors), spec.cells[key])
        if unseen == "raise" and rows.any():
            cell = [own.levels[own.places[own.codes[rows.argmax()]]] for own in factors]
            fault = f"a combination of levels that the fit has not seen: {list_names(cell)}"
            raise _unseen(key, fault, rows)
        found.gaps[names[0]] = found.gaps.get(names[0], False) | rows


def encode_factors(spec: FormulaSpec, found: Factors, unseen: str) -> None:
    """Turn the factors into numbers and levels.

    A level that is `unseen` raises, or with "nan" is a gap, or with "ignore" has no column.
    """
    if not found.rows.any():
        return
    for name, data in found.values.items():
        if name not in spec.levels:
            found.values[name] = as_numbers(name, data)
            continue
        found.values[name] = own = match_rows(spec, name, found, unseen)
        if len(own.levels) == 1:  # It may have no column in which to show its gaps.
            lost = found.gaps.get(name, False) | (own.codes < 0)
            found.gaps.update({key: found.gaps.get(key, False) | lost for key in found.values})
    if spec.cells and unseen != "ignore":
        _check_cells(spec, found, unseen)


def mark_precision(spec: FormulaSpec, frame: Frame, found: Factors) -> None:
    """Keep the rounding of float32 columns in view, for the rank to be judged by.

    The factors that share a column are rounded together, so they all count as exact.
    """
    narrow = {name for name in spec.reads["rhs"] if is_narrow(frame[name])}
    if not narrow or not found.rows.any():
        return
    factors = (each for each in factors_of(spec.sides["rhs"]) if each[0] not in spec.levels)
    inputs = {f[0]: narrow.intersection(name for name, _ in uses(code_of(f))) for f in factors}
    counts = Counter(itertools.chain(*inputs.values()))
    for text, names in inputs.items():
        own, shared = found.values[text], any(counts[name] > 1 for name in names)
        if isinstance(own, Column) and shared:
            found.values[text] = own.numbers().astype(np.float64)
        elif type(own) is np.ndarray and own.ndim == 1 and names and not shared:
            found.values[text] = computed_from(own, (frame[name].numbers() for name in names))
    exact: dict[str, Any] = {}
    for term in (term for term in spec.sides["rhs"] if len(term) > 1):
        held = {text: found.values[text] for text, _ in term if text in inputs}
        held = {k: v.numbers() if isinstance(v, Column) else v for k, v in held.items()}
        held = {k: v for k, v in held.items() if type(v) is np.ndarray and v.ndim == 1}
        if hide_their_product([*held.values()]):
            exact |= {text: own.astype(np.float64) for text, own in held.items()}
    found.values.update(exact)


def build_side(spec: FormulaSpec, side: str, found: Factors) -> coding.Built:
    unreduced = spec.levels.keys() - spec.contrasts() if spec.all_levels else ()
    with spec.explained("its coding"):
        built = coding.build_columns(spec.sides[side], found, unreduced, spec.references)
    if side == "lhs":
        table = built.table
        if isinstance(table, Mixed):  # as the targets of a first stage may be
            table = dict(zip(built.names, dense(table).T, strict=True))
        return built._replace(table=Named(table, flat=len(built.names) == 1))
    return built

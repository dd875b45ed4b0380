"""What the names in a formula stand for: columns, the caller's variables, units and times."""

import ast
import copy
import types
from collections import ChainMap
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import pandas as pd

from gramfit._errors import InputError, Name
from gramfit._options import Options
from gramfit.columns.categories import Keys
from gramfit.design.formula import FormulaDesign
from gramfit.design.frame import Frame
from gramfit.design.parser import Parsed
from gramfit.design.shifts import Shift, ungrouped_shifts
from gramfit.design.syntax import INTERCEPT, Terms, code_of, factors_of, parts_of, uses
from gramfit.design.values import has_rows
from gramfit.sources.roles import Roles


def _bind_names(
    sides: Mapping[str, Terms], frame: Frame, scope: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of a design that say what its names stand for.

    A variable of `scope` with a value for each row is added to the frame.
    """
    scope = ChainMap(scope, {"pd": pd})  # type: ignore[arg-type]
    reads: dict[str, dict[str, None]] = {side: {} for side in sides}
    numbers, variables, modules = set[str](), dict[str, Any](), dict[str, str]()
    for side, terms in sides.items():
        for name, role in (use for factor in factors_of(terms) for use in uses(code_of(factor))):
            value = None if role != "function" and name in frame.columns else scope.get(name)
            if role == "function":
                variables |= {name: value} if callable(value) else {}
                continue
            array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame)
            if array and has_rows(value, frame.n_rows):
                frame.add(name, value)
            if name in frame.columns:
                reads[side][name] = None
                numbers |= {name} if role == "operand" else set()
            elif isinstance(value, types.ModuleType):
                modules[name] = value.__name__
            elif name in scope:
                variables[name] = copy.copy(value)
    return {
        "reads": {side: list(names) for side, names in reads.items()},
        "numbers": frozenset(numbers),
        "variables": variables,
        "modules": modules,
    }


def stated_references(design: FormulaDesign, scope: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The labels that each factor names as its references."""
    references, scope = {}, ChainMap({}, scope, {"np": np, "pd": pd})  # type: ignore[arg-type]
    for factor in design.factors(["rhs"]):
        if code := parts_of(factor).reference:
            with design.explained(factor[0]):
                given = eval(ast.unparse(code), {}, scope)
            several = factor[1] == "indicators" and pd.api.types.is_list_like(given)
            if given is not None and (labels := list(given) if several else [given]):
                references[factor[0]] = labels
    return references


def _timing_of(design: FormulaDesign, roles: Roles, given: Set[str]) -> dict[str, list[str]]:
    """`FormulaDesign.timing`. With these roles, the order of the rows is not that of one series."""
    codes, timed = (code_of(f) for f in design.factors() if f[1] != "lookup"), False
    for node in (node for code in codes for node in ungrouped_shifts(code, design.variables)):
        if "time" in given and Shift.of(node, design.variables):
            timed = True
        elif given & {"absorb", "clusters", "groups", "time"}:
            raise InputError(
                f"{ast.unparse(node)} would go by the order of the rows, from one unit into the "
                "next. Write lag(x) or diff(x) and give ",
                Name("unit"),
                " and ",
                Name("time"),
                ". Or sort by time and group in the formula, as in x.groupby(firm).shift().",
            )
    parts = {"unit": "unit" if "unit" in given else "groups", "time": "time"} if timed else {}
    return {
        part: roles.columns([role]) or [f"{part}0"] for part, role in parts.items() if role in given
    }


def bind(
    parsed: Parsed,
    frame: Frame,
    roles: Roles,
    beside: Iterable[str],
    categorical: Keys,
    scope: Mapping[str, Any],
    options: Options,
) -> FormulaDesign:
    """A design that has yet to learn. `beside` are the roles that no column of the frame plays."""
    if parsed.sets and options.absorbed:
        raise InputError("Effects come both after the | and in ", Name("absorb"), ". Use one.")
    # Absorbed effects hold the constant, so categories have a reference beside them.
    right, absorbed = parsed.right, options.absorbed or bool(parsed.sets)
    if absorbed or not options.intercept:
        right = [INTERCEPT] * absorbed + [term for term in right if term != INTERCEPT]
    bound = _bind_names(sides := {"lhs": parsed.left, "rhs": right}, frame, scope)
    places = dict(enumerate(frame.columns))
    declared = {places.get(key, key) if isinstance(key, int) else key for key in categorical}
    for key in declared.difference(bound["reads"]["rhs"]):
        fault = f" must name columns on the right of the formula; got {key!r}."
        raise InputError(Name("categorical"), fault)
    sets = {key: list(columns) for key, columns in roles.named.get("absorb", {}).items()}
    design = FormulaDesign(
        formula=parsed.formula,
        sides=sides,
        **bound,
        weight_column=next(iter(roles.columns(["weights"])), None),
        absorbed=parsed.sets or sets,
        slopes=parsed.slopes,
        # A penalty would make the fit depend on which level is the reference.
        all_levels=bool(options.alpha or options.l1),
        texts=set(map(str, declared)),
    )
    design.timing.update(_timing_of(design, roles, {*roles.named, *beside, *["absorb"] * absorbed}))
    return design

"""The header keys that describe category columns."""

import datetime
import numbers
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from gramfit.columns.label_values import meaning_of, name_of, scalars
from gramfit.columns.levels import Levels
from gramfit.sources.coding import coded_schema
from gramfit.sources.source import Schema
from gramfit.storage.container import DamagedError

_NUMBERS, _BOOLEANS, _TIMES = "numbers", "booleans", "times"
_TEXT, _CELLS = "text", "cells of a file"


def _made_of(levels: Levels) -> str:
    if levels.spelt:
        return _CELLS
    types = set(map(type, scalars(levels.values)))
    if types <= {bool}:
        return _BOOLEANS
    if all(issubclass(kind, datetime.date | np.datetime64) for kind in types):
        return _TIMES
    counted = all(issubclass(kind, numbers.Number | datetime.timedelta) for kind in types)
    return _NUMBERS if counted else _TEXT


def _zone(levels: Levels) -> str | None:
    """Each of Python's times may have another zone, so theirs is left blank."""
    dated = levels.family == "objects" and _made_of(levels) == _TIMES
    return "" if dated else levels.zone


def _order(levels: Levels) -> tuple[str, ...]:
    """Only of those that had rows: the others may be no business of whoever gets the file."""
    return () if levels.declared is None else levels.names


def describe_categories(schema: Schema) -> dict[str, Any]:
    if not schema.categories:
        return {}
    return {
        "column_names": schema.columns.feature_names,
        "categories": [
            {
                "column": category.column,
                "levels": category.levels.names,
                "reference": category.reference,
                "made_of": _made_of(category.levels),
                "zone": _zone(category.levels),
                "order": _order(category.levels),
            }
            for category in schema.categories
        ],
    }


def _names(names: Any) -> tuple[str, ...]:
    if type(names) is not list or {*map(type, names)} - {str} or len({*names}) < len(names):
        raise ValueError
    return tuple(names)


def _number(name: str) -> object:
    if name.lstrip("-").isdigit():
        return int(name)
    return float(name) if name_of(float(name)) == name else Decimal(name)


def _names_a_time(name: str) -> bool:
    return bool(meaning_of(name) == (np.datetime64, name))


def _typed(names: tuple[str, ...], made_of: str, zone: str | None) -> Levels:
    if made_of == _NUMBERS:
        return Levels.of(list(map(_number, names)))
    if made_of == _BOOLEANS:
        return Levels.of([name == "True" for name in names])
    if made_of == _TIMES:
        return Levels(np.array(names, "datetime64"), zone=None if zone is None else str(zone))
    if made_of not in (_TEXT, _CELLS):
        raise ValueError
    # Format 2 saved times as text, in UTC, and they must still merge with times.
    if made_of == _TEXT and zone == "" and names and all(map(_names_a_time, names)):
        return Levels(np.array(names, "datetime64"), zone="")
    return Levels.of(names, spelt=made_of == _CELLS)


def _levels(entry: dict[str, Any]) -> Levels:
    names, order = _names(entry["levels"]), _names(entry["order"])
    levels, declared = (
        _typed(listed, entry["made_of"], entry.get("zone", "")) for listed in (names, order)
    )
    return replace(levels, declared=declared) if order else levels


def _with_categories(terms: Schema, listed: Any, column_names: Any) -> Schema:
    positions, references = ([entry[key] for entry in listed] for key in ("column", "reference"))
    levels = list(map(_levels, listed))
    d = terms.n_features + len(listed) + sum(references) - sum(len(category) for category in levels)
    names = None if column_names is None else _names(column_names)
    if not (
        {*map(type, positions)} == {int}
        and positions == sorted({j for j in positions if 0 <= j < d})
        and {*map(type, references)} == {bool}
        and terms.feature_names is not None
        and (names is None or len(names) == d)
    ):
        raise ValueError
    given = replace(terms, n_features=d, feature_names=names, categorical=tuple(positions))
    if (schema := coded_schema(given, levels, references)).feature_names != terms.feature_names:
        raise ValueError
    return schema


def with_categories(terms: Schema, header: dict[str, Any]) -> Schema:
    """`terms` is what the other keys describe. The categories must give just those terms."""
    if "categories" not in header:
        return terms
    try:
        return _with_categories(terms, header["categories"], header["column_names"])
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedError("'categories' does not agree with the rest") from error

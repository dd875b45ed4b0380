"""Levels with their types: an entry for the header, and arrays whose names start alike."""

import contextlib
import datetime
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from gramfit.columns.label_values import in_numpy, name_of
from gramfit.columns.levels import Codes, Levels, trimmed
from gramfit.storage.container import DamagedError
from gramfit.storage.fields import Fields

_SCALARS = str, int, float, bool
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\w+\]")
_MAKERS: dict[str, Any] = {
    "decimal": Decimal,
    "date": datetime.date.fromisoformat,
    "time": np.datetime64,
}
_MOST_DIGITS = 400


def _listed(label: Any) -> object:
    """What has no tag goes by its name, which still matches it at `predict`."""
    label = label.item() if isinstance(label, np.number | np.str_ | np.bool_) else label
    if type(label) in _SCALARS:
        return label
    if isinstance(label, Decimal):
        return {"decimal": str(label)}
    if type(label) is datetime.date:
        return {"date": label.isoformat()}
    if isinstance(label, datetime.datetime | np.datetime64):
        return {"time": str(in_numpy(label))}
    return name_of(label)


def write_levels(fields: Fields, name: str, levels: Levels) -> dict[str, Any]:
    """Of a categorical type or a crossed column, only the labels in `levels` are written."""
    if levels.parts:
        entries = []
        for j, (codes, part) in enumerate(map(trimmed, levels.parts)):
            fields.arrays[f"{name}_{j}_codes"] = codes.astype(np.int64)
            entries.append(write_levels(fields, f"{name}_{j}", part))
        return {"parts": entries}
    values = levels.values
    entry: dict[str, Any] = {"values": values.dtype.name, "zone": levels.zone}
    if _DTYPE.fullmatch(values.dtype.name):
        fields.arrays[name] = values.astype(float if values.dtype.kind == "f" else np.int64)
    else:
        entry["values"] = list(levels.names if levels.is_text else map(_listed, values))
    if levels.declared is not None:
        fields.arrays[f"{name}_order"] = np.argsort(levels.declared.find(levels)).astype(np.int64)
        entry["ordered"] = levels.ordered
    return entry | {"spelt": levels.spelt}


def _label(listed: Any) -> object:
    if type(listed) in _SCALARS:
        return listed
    ((tag, text),) = listed.items()
    label = _MAKERS[tag](str.strip(text))
    if label != label or (tag == "decimal" and abs(label.adjusted()) > _MOST_DIGITS):
        raise ValueError
    return label


def _places(fields: Fields, name: str, count: int) -> Any:
    places = fields.arrays[name]
    if (
        places.dtype.kind != "i"
        or places.ndim != 1
        or not 0 <= places.min() <= places.max() < count
    ):
        raise ValueError
    return places


def _crossed(fields: Fields, name: str, entries: list[Any]) -> Levels:
    parts = []
    for j, entry in enumerate(entries):
        levels = _read(fields, f"{name}_{j}", entry)
        parts.append(Codes(_places(fields, f"{name}_{j}_codes", len(levels)), levels))
    if len(parts) < 2 or len({len(codes) for codes, _ in parts}) > 1:
        raise ValueError
    return Levels(tuple(parts))


def _plain(fields: Fields, name: str, entry: dict[str, Any]) -> Levels:
    values, zone, spelt = entry["values"], entry["zone"], entry["spelt"]
    if type(values) is list:
        levels = Levels.of(list(map(_label, values)))
    elif _DTYPE.fullmatch(values) and fields.arrays[name].ndim == 1:
        levels = Levels(fields.arrays[name].astype(values))
    else:
        raise ValueError
    if (levels.values != levels.values).any():  # NaN and NaT are no labels
        raise ValueError
    if type(spelt) is not bool or not isinstance(zone, str | None):
        raise ValueError
    levels = replace(levels, zone=zone if levels.family == "dates" else None, spelt=spelt)
    if "ordered" not in entry:
        return levels
    order = _places(fields, f"{name}_order", len(levels))
    if len(np.unique(order)) != len(order) or len(order) != len(levels):
        raise ValueError
    return replace(levels, declared=levels[order], ordered=bool(entry["ordered"]))


def _read(fields: Fields, name: str, entry: Any) -> Levels:
    if "parts" in entry:
        levels = _crossed(fields, name, entry["parts"])
    else:
        levels = _plain(fields, name, entry)
    levels.find(levels[np.array([0])])  # raises unless there are levels, and they are distinct
    return levels


def read_levels(fields: Fields, name: str, entry: Any) -> Levels:
    faults = ArithmeticError, AttributeError, LookupError, TypeError, ValueError
    with contextlib.suppress(*faults), np.errstate(all="raise"):
        return _read(fields, name, entry)
    raise DamagedError(f"the labels {name!r} cannot be read")

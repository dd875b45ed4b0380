"""The fields that hold absorbed effects."""

import contextlib
import re
from dataclasses import replace

import numpy as np

from gramfit._types import Array
from gramfit.data.label_values import name_of, objects
from gramfit.data.levels import Levels
from gramfit.data.source import Schema
from gramfit.solve.effects.absorbed import Absorbed
from gramfit.storage import layout
from gramfit.storage.container import DamagedError
from gramfit.storage.fields import Fields, require

_SCALARS = str, int, float, bool
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\w+\]")


def _listed(levels: Array) -> list[object]:
    """What JSON cannot hold goes by its name, which still matches it at `predict`."""
    values = [v.item() if isinstance(v, np.number | np.str_) else v for v in levels.tolist()]
    return [v if type(v) in _SCALARS else name_of(v) for v in values]


def write_effects(fields: Fields, absorbed: Absorbed) -> None:
    fields.put(layout.ABSORBED, absorbed)
    kinds: list[object] = []
    for j, levels in enumerate(lookup.values for lookup in absorbed.lookups):
        if _DTYPE.fullmatch(levels.dtype.name):
            stored = levels.astype(float if levels.dtype.kind == "f" else np.int64)
            fields.arrays[f"levels{j}"] = stored
            kinds.append(levels.dtype.name)
        else:
            kinds.append(_listed(levels))
    fields.write(layout.ABSORBED_LEVELS, kinds)
    fields.write(layout.ABSORBED_ZONES, [levels.zone for levels in absorbed.lookups])
    fields.write(layout.ABSORBED_SPELT, [levels.spelt for levels in absorbed.lookups])


def _levels(fields: Fields, j: int, kind: object) -> Array:
    if isinstance(kind, list) and kind and all(type(level) in _SCALARS for level in kind):
        return objects(kind)
    stored = fields.arrays.get(f"levels{j}", np.empty(0))
    if isinstance(kind, str) and _DTYPE.fullmatch(kind) and stored.ndim == 1 and len(stored):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return stored.astype(kind)
    raise DamagedError(f"the levels of absorbed set {j} cannot be read")


def read_effects(fields: Fields, schema: Schema) -> Absorbed:
    kinds = fields.read(layout.ABSORBED_LEVELS)
    require(len(kinds) == len(schema.absorb_names), "absorb_levels")
    zones = fields.read(layout.ABSORBED_ZONES) or [""] * len(kinds)
    spelt = fields.read(layout.ABSORBED_SPELT) or [False] * len(kinds)
    require(len(zones) == len(kinds) and {*map(type, zones)} <= {str, type(None)}, "absorb_zones")
    require(len(spelt) == len(kinds) and {*map(type, spelt)} <= {bool}, "absorb_spelt")
    lookups = tuple(
        replace(Levels.of(_levels(fields, j, kind)), zone=zones[j], spelt=spelt[j])
        for j, kind in enumerate(kinds)
    )
    fields.lengths["L"] = sum(map(len, lookups))
    return Absorbed(lookups=lookups, **fields.take(layout.ABSORBED))

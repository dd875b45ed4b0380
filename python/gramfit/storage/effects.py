"""The fields that hold absorbed effects."""

import contextlib
import re

import numpy as np

from gramfit._types import Array
from gramfit.data.levels import names_of
from gramfit.data.lookup import Lookup
from gramfit.data.source import Schema
from gramfit.data.views import objects
from gramfit.solve.effects.absorbed import Absorbed
from gramfit.storage import layout
from gramfit.storage.container import DamagedError
from gramfit.storage.fields import Fields, require

_SCALARS = str, int, float, bool
_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\w+\]")


def _listed(levels: Array) -> list[object]:
    """What JSON cannot hold goes by its name, which still matches it at `predict`."""
    values = [v.item() if isinstance(v, np.number | np.str_) else v for v in levels.tolist()]
    return [v if type(v) in _SCALARS else names_of(objects([v]))[0] for v in values]


def write_effects(fields: Fields, absorbed: Absorbed) -> None:
    fields.put(layout.ABSORBED, absorbed)
    kinds: list[object] = []
    for j, levels in enumerate(lookup.levels for lookup in absorbed.lookups):
        if _DTYPE.fullmatch(levels.dtype.name):
            stored = levels.astype(float if levels.dtype.kind == "f" else np.int64)
            fields.arrays[f"levels{j}"] = stored
            kinds.append(levels.dtype.name)
        else:
            kinds.append(_listed(levels))
    fields.write(layout.ABSORBED_LEVELS, kinds)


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
    lookups = tuple(Lookup(_levels(fields, j, kind)) for j, kind in enumerate(kinds))
    fields.lengths["L"] = sum(map(len, lookups))
    return Absorbed(lookups=lookups, **fields.take(layout.ABSORBED))

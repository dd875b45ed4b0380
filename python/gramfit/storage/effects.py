"""The fields that hold absorbed effects."""

from gramfit.effects.absorbed import Absorbed
from gramfit.effects.slope_variables import slope_owners
from gramfit.sources.source import Schema
from gramfit.storage import layout
from gramfit.storage.fields import Fields, require
from gramfit.storage.levels import read_levels, write_levels


def write_effects(fields: Fields, absorbed: Absorbed) -> None:
    fields.put(layout.ABSORBED, absorbed)
    entries = [
        write_levels(fields, f"levels{j}", levels) for j, levels in enumerate(absorbed.lookups)
    ]
    fields.write(layout.ABSORBED_LEVELS, entries)


def read_effects(fields: Fields, schema: Schema) -> Absorbed:
    entries = fields.read(layout.ABSORBED_LEVELS)
    require(len(entries) == len(schema.absorb_names), "absorb_levels")
    starts = tuple(f"{name}[" for name in schema.absorb_names)
    require(all(name.startswith(starts) for name in schema.set_names("slopes")), "label_sets")
    lookups = tuple(read_levels(fields, f"levels{j}", entry) for j, entry in enumerate(entries))
    sloped = sum(len(lookups[owner]) for owner in slope_owners(schema))
    fields.lengths |= {"L": sum(map(len, lookups)) + sloped, "slope_levels": sloped}
    absorbed = Absorbed(lookups=lookups, **fields.take(layout.ABSORBED))
    require(absorbed.shifts is not None or not sloped, "effects_shifts")
    return absorbed

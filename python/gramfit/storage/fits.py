"""The fields of many fits."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit._options import Options
from gramfit._types import Array
from gramfit.columns.column import open_column
from gramfit.columns.levels import Codes, Levels
from gramfit.design.plain import PLAIN
from gramfit.many.rows import sets_of
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.results.row_order import RowOrder
from gramfit.sources.source import Schema
from gramfit.storage import layout
from gramfit.storage.fields import Fields, require
from gramfit.storage.levels import read_levels, write_levels


def write_fits(fields: Fields, fits: Fits, of_fit: Callable[[Fit], Fields]) -> None:
    fields.put(layout.OPTIONS, fits._options)
    for name, values in fits._fields.items():
        fields.write(layout.FITS[name], values)
    fields.write(layout.GROUP_NAMES, fits._set_names)
    if fits._groups is not None:
        fields.write(layout.GROUPS, write_levels(fields, "groups", fits._groups))
    alone = {str(i): of_fit(fit) for i, fit in fits._alone.items()}
    fields.write(layout.ALONE, {i: inner.header for i, inner in alone.items()})
    for i, inner in alone.items():
        fields.arrays |= {f"{i}/{name}": values for name, values in inner.arrays.items()}


def _alone(fields: Fields, schema: Schema, read_fit: Callable[[Fields], Fit]) -> dict[int, Fit]:
    arrays: dict[str, dict[str, Array]] = {}
    for name, values in fields.arrays.items():
        owner, _, array = str(name).partition("/")
        arrays.setdefault(owner, {})[array] = values
    fits = {}
    for i, header in fields.read(layout.ALONE).items():
        require(type(header) is dict and i.isdecimal() and len(i) < 20, "alone")
        fits[int(i)] = fit = read_fit(Fields(header, arrays.get(i)))
        shape = fit._results.solution.predictor.coef.shape
        require(shape == (schema.n_targets, schema.n_features), "alone")
    return fits


def read_fits(
    fields: Fields, schema: Schema, options: Options, read_fit: Callable[[Fields], Fit]
) -> Fits:
    d, terms = schema.n_features, schema.n_features + options.intercept
    fields.lengths |= {"t": terms, "kt": schema.n_targets * terms, "1+d": 1 + d}
    fields.lengths["triangle"] = d * (d + 1) // 2
    arrays = {
        name: values for name, values in fields.take(layout.FITS).items() if values is not None
    }
    names, groups = fields.read(layout.GROUP_NAMES), None
    require(terms and fields.lengths["fits"], "params")
    if names:
        for name in layout.FITS_OF_GROUPS:
            require(name in arrays, name)
        counts = arrays["n_rows"], arrays["rank"], arrays["n_dropped"]
        require(all(((values >= 0) & (values < 2**62)).all() for values in counts), "n_rows")
        impossible = (arrays["n_rows"] < 1) | (arrays["weight"] <= 0) | (arrays["inverse_norm"] < 0)
        require(np.isnan(arrays["params"][impossible[:, 0]]).all(), "weight")
    if fields.read(layout.KIND) == "groups":
        groups = read_levels(fields, "groups", fields.read(layout.GROUPS))
        require(len(groups) == fields.lengths["fits"], "groups")
        require(len(sets_of(groups)) == len(names), "groups")
    return Fits(
        schema, options, PLAIN, arrays, groups, names, alone=_alone(fields, schema, read_fit)
    )


def changed(fits: Fits, **changes: Any) -> Fits:
    names = list(inspect.signature(Fits).parameters)
    return Fits(**{name: getattr(fits, f"_{name}") for name in names} | changes)


def split_objects(fits: Fits) -> tuple[Fits, dict[str, Any]]:
    """For a pickle: the fits less the Python objects that a file cannot hold, and those."""
    sets = [] if fits._groups is None else sets_of(fits._groups)
    if not any(levels.family == "objects" or levels.binary for levels in sets):
        return fits, {"index": fits._index, "order": tuple(fits._order)}
    return changed(fits, groups=None), {"labels": [(levels.values, levels.zone) for levels in sets]}


def _encoded(values: Array, zone: str | None) -> Codes:
    codes, levels = open_column(values).labels()
    return Codes(codes, replace(levels, zone=zone))


def with_objects(fits: Fits, objects: dict[str, Any]) -> Fits:
    groups = fits._groups
    if sets := [_encoded(values, zone) for values, zone in objects.get("labels", ())]:
        groups = Levels(tuple(sets)) if len(sets) > 1 else sets[0].levels[sets[0].codes]
    alone = objects.get("alone", fits._alone)
    order = RowOrder(*objects["order"]) if "order" in objects else None
    return changed(fits, groups=groups, alone=alone, index=objects.get("index"), order=order)

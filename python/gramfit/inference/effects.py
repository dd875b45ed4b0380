"""Absorbed effects as users see them, and in predictions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gramfit._errors import InputError, Name, Option, list_names
from gramfit._types import Array, DataLike, Floats
from gramfit.backends.effects import split
from gramfit.columns.column import open_column, open_frame
from gramfit.columns.label_sets import columns_of_set, crossed, open_sets
from gramfit.columns.levels import about, recode
from gramfit.design.rows import as_rows
from gramfit.effects.absorbed import Absorbed
from gramfit.effects.slope_variables import numbers_of, slope_owners
from gramfit.inference.fit_results import FitResults
from gramfit.inference.predict import predict
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.source import Schema

# Far above the error in a null vector, and far below its entries.
_NULL_SLACK = 1e-6
UNIDENTIFIED = (
    "has a prediction that the data does not identify: no chain of fitted rows connects its "
    "levels, it changes a feature that the effects explain, or its level's slope is not known"
)


def _blocks(absorbed: Absorbed, schema: Schema) -> tuple[list[int], list[int], list[Floats]]:
    """The set and the size of each block of a table over the levels, and each slope's shifts."""
    owners = [*range(sets := len(absorbed.lookups)), *slope_owners(schema)]
    sizes = [absorbed.sizes[owner] for owner in owners]
    return owners, sizes, [] if absorbed.shifts is None else split(absorbed.shifts, sizes[sets:])


def effects_of(
    absorbed: Absorbed, schema: Schema, predictor: LinearPredictor
) -> dict[str, tuple[Array, Floats]]:
    """For each set and slope, its levels, sorted, and (k, levels) values to add to x @ coef."""
    owners, sizes, shifts = _blocks(absorbed, schema)
    blocks, sets = split(absorbed.values.copy(), sizes), len(absorbed.lookups)
    blocks[0] += predictor.level - predictor.coef @ predictor.centre
    for owner, slopes, shift in zip(owners[sets:], blocks[sets:], shifts, strict=True):
        blocks[owner] -= slopes * shift[:, None]
    by_name = {}
    names = *schema.absorb_names, *schema.set_names("slopes")
    for name, owner, values in zip(names, owners, blocks, strict=True):
        lookup = absorbed.lookups[owner]
        levels = lookup.shown()[order := lookup.sorting()]
        levels.flags.writeable = False
        by_name[name] = levels, values[order].T
    return by_name


def _refuse(rows: Array, fault: str, option: str, column: str | None = None) -> None:
    for row in np.flatnonzero(rows)[:1].tolist():
        advice = ". Pass ", Option(option, "nan"), " to predict NaN for such rows."
        raise InputError(f"Row {row} {fault}", *advice, row=row, column=column)


def labels_in(X: DataLike, schema: Schema) -> DataLike:
    """The columns of a frame, or the values of one row, with the names of the sets and slopes."""
    names = *schema.absorb_names, *schema.set_names("slopes")
    frame = open_frame(as_rows(X, names, len(names)), "X")
    given = frame.columns if frame else {}
    sets = {name: columns_of_set(name, given.__contains__) for name in names}
    if not all(column in given for columns in sets.values() for column in columns):
        fault = f"This fit absorbed {list_names(names)}. Pass each row's labels as "
        raise InputError(fault, Name("absorb"), ", or as columns of X with those names.")
    return {
        name: crossed([open_column(given[c]) for c in columns]) for name, columns in sets.items()
    }


def _variable(name: str, column: DataLike, missing: str) -> Array:
    values = numbers_of(name, open_column(column).read())
    if missing == "raise":
        _refuse(np.isnan(values), f"has no value for the slope {name}", "missing", name)
    for row in np.flatnonzero(np.isinf(values))[:1].tolist():
        raise InputError(f"Row {row} has {values[row]} for the slope {name}.", row=row)
    return values


def predict_absorbed(
    results: FitResults,
    X: DataLike,
    advice: str | None,
    labels: DataLike,
    missing: str,
    unseen: str,
) -> Floats:
    """As `predict`, with the effects of each row's `labels`."""
    absorbed, predictor, schema = results.absorbed, results.solution.predictor, results.schema
    assert absorbed is not None
    k, p = schema.n_targets, len(absorbed.null_slopes)
    level = np.append(predictor.level, np.zeros(p))
    both = LinearPredictor(
        np.vstack([predictor.coef, absorbed.null_slopes]), level, predictor.centre, level
    )
    sums = predict(both, replace(schema, n_targets=k + p, single_target=False), X, advice)
    if isinstance(labels, Mapping):
        labels = as_rows(labels, None, 0)  # one row may be scalars
    variables = [_variable(name, labels[name], missing) for name in schema.set_names("slopes")]
    if variables:
        labels = {name: labels[name] for name in schema.absorb_names}
    sets = open_sets(labels, "absorb", len(sums), schema.absorb_names)
    owners, sizes, shifts = _blocks(absorbed, schema)
    values, null = (split(table, sizes) for table in (absorbed.values, absorbed.null))
    wanted = ~np.isnan(sums[:, 0])  # A row with no lag is NaN whatever its levels.
    for j, ((name, column), lookup) in enumerate(zip(sets.items(), absorbed.lookups, strict=True)):
        codes, levels = column.labels()
        if missing == "raise":
            _refuse(codes < 0, f"has no label in the absorbed set {name!r}", "missing", name)
        with about(f"The absorbed set {name!r}", name):
            places = recode(codes, lookup.find(levels, codes))
        if unseen == "raise" and (new := (places < 0) & (codes >= 0) & wanted).any():
            label = levels[codes[[new.argmax()]]].names[0]
            fault = f"has the level {label!r} of {name!r}, which no fitted row has"
            if absorbed.n_singletons:
                fault += " (singletons are not fitted)"
            _refuse(new, fault, "unseen", name)
        sums[:, :k] += values[j][places]
        sums[:, k:] += null[j][places]
        for block, (variable, shift) in enumerate(zip(variables, shifts, strict=True), len(sets)):
            if owners[block] == j:
                shifted = (variable - shift[places])[:, None]
                sums[:, :k] += values[block][places] * shifted
                sums[:, k:] += null[block][places] * shifted
        sums[places < 0] = np.nan
    unknown = np.asarray((np.abs(sums[:, k:]) > _NULL_SLACK).any(axis=1))
    if unseen == "raise":
        _refuse(unknown, UNIDENTIFIED, "unseen")
    sums[unknown] = np.nan
    return np.ascontiguousarray(sums[:, 0] if schema.single_target else sums[:, :k])

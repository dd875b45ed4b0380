"""Absorbed effects as users see them, and in predictions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gramfit._errors import InputError, Name, Option, list_names
from gramfit._types import Array, DataLike, Floats
from gramfit.backends.effects import split
from gramfit.data.columns import open_frame
from gramfit.data.label_sets import open_sets
from gramfit.data.levels import about, recode
from gramfit.data.source import Schema
from gramfit.design.rows import as_rows
from gramfit.inference.predict import predict
from gramfit.inference.record import Record
from gramfit.solve.effects.absorbed import Absorbed
from gramfit.solve.solution import Line

# Far above the error in a null vector, and far below its entries.
_NULL_SLACK = 1e-6
UNIDENTIFIED = (
    "has a prediction that the data does not identify: no chain of fitted rows connects its "
    "levels, or it changes a feature that the effects explain"
)


def effects_of(absorbed: Absorbed, line: Line) -> list[tuple[Array, Floats]]:
    """Each set's levels, sorted, and (k, levels) values to add to x @ coef."""
    found, constant = list[tuple[Array, Floats]](), line.level - line.coef @ line.centre
    by_set = split(absorbed.values, absorbed.sizes)
    for lookup, values in zip(absorbed.lookups, by_set, strict=True):
        levels = lookup.shown()[order := lookup.sorting()]
        levels.flags.writeable = False
        found.append((levels, (values[order] + (0 if found else constant)).T))
    return found


def _refuse(rows: Array, fault: str, option: str, column: str | None = None) -> None:
    for row in np.flatnonzero(rows)[:1].tolist():
        advice = ". Pass ", Option(option, "nan"), " to predict NaN for such rows."
        raise InputError(f"Row {row} {fault}", *advice, row=row, column=column)


def labels_in(X: DataLike, schema: Schema) -> DataLike:
    """The columns of a frame, or the values of one row, that have the names of the sets."""
    names = schema.absorb_names
    frame = open_frame(as_rows(X, names, len(names)), "X")
    if frame is None or not set(names) <= set(frame.columns):
        fault = f"This fit absorbed {list_names(names)}. Pass each row's labels as "
        raise InputError(fault, Name("absorb"), ", or as columns of X with those names.")
    return {name: frame.columns[name] for name in names}


def predict_absorbed(
    record: Record, X: DataLike, advice: str | None, labels: DataLike, missing: str, unseen: str
) -> Floats:
    """As `predict`, with the effects of each row's `labels`."""
    absorbed, line, schema = record.absorbed, record.solution.line, record.schema
    assert absorbed is not None
    k, p = schema.n_targets, len(absorbed.null_slopes)
    level = np.append(line.level, np.zeros(p))
    both = Line(np.vstack([line.coef, absorbed.null_slopes]), level, line.centre, level)
    sums = predict(both, replace(schema, n_targets=k + p, single_target=False), X, advice)
    if isinstance(labels, Mapping):
        labels = as_rows(labels, None, 0)  # one row may be scalars
    sets = open_sets(labels, "absorb", len(sums), schema.absorb_names)
    tables = (split(table, absorbed.sizes) for table in (absorbed.values, absorbed.null))
    for (name, column), lookup, values, null in zip(
        sets.items(), absorbed.lookups, *tables, strict=True
    ):
        codes, levels = column.labels()
        if missing == "raise":
            _refuse(codes < 0, f"has no label in the absorbed set {name!r}", "missing", name)
        with about(f"The absorbed set {name!r}", name):
            places = recode(codes, lookup.find(levels, codes))
        if unseen == "raise" and (new := (places < 0) & (codes >= 0)).any():
            label = levels[codes[[new.argmax()]]].names[0]
            fault = f"has the level {label!r} of {name!r}, which no fitted row has"
            if absorbed.n_singletons:
                fault += " (singletons are not fitted)"
            _refuse(new, fault, "unseen", name)
        sums[:, :k] += values[places]
        sums[:, k:] += null[places]
        sums[places < 0] = np.nan
    unknown = np.asarray((np.abs(sums[:, k:]) > _NULL_SLACK).any(axis=1))
    if unseen == "raise":
        _refuse(unknown, UNIDENTIFIED, "unseen")
    sums[unknown] = np.nan
    return np.ascontiguousarray(sums[:, 0] if schema.single_target else sums[:, :k])

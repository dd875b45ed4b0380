"""The residual of each row of a table, or NaN for a row that the fit would leave out."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._tables import dense
from gramfit._types import DataLike, Floats
from gramfit.columns.column import open_column
from gramfit.columns.label_sets import columns_of_set
from gramfit.design.applying import find_target, needs_by_row
from gramfit.sources.memory import MemorySource, check_indexes
from gramfit.sources.opening import open_source
from gramfit.sources.roles import Roles
from gramfit.sources.source import Schema
from gramfit.sources.table import Chunk, Needs

if TYPE_CHECKING:
    from gramfit.results.fit import Fit


def _of_chunk(stages: "list[Fit]", roles: Roles, labels: list[str], chunk: Chunk) -> Floats:
    fit, X = stages[0], chunk.table
    with chunk.placed():
        given, schema = roles.values(chunk), fit._results.schema
        check_indexes({"X": X, **chunk.beside})
        predicted, *first = (
            np.column_stack(
                [stage.predict(X, absorb=given.get("absorb"), missing="nan", unseen="nan")]
            )
            for stage in stages
        )
        y, k = given["y"] if "y" in given else fit._design.targets(X), schema.n_targets
        like = Schema(k, k, schema.single_target, target_names=schema.target_names)
        rows = MemorySource(predicted, y, given.get("weights"), like=like)
        block = rows.block(slice(0, len(predicted)))
    errors: Floats = dense(block.y) - predicted
    for values in (errors, *first):
        errors[np.isnan(values).any(axis=1)] = np.nan
    for name in labels:
        errors[open_column(chunk.columns[name]).gaps()] = np.nan
    if block.weights is not None:
        errors[~(block.weights > 0)] = np.nan
    return errors[:, 0] if schema.single_target else errors


def _with_instruments(needs: Needs, first: Needs) -> Needs:
    fields = "values", "exact", "labels", "numbers", "terms", "categories", "texts"
    both: dict[str, Any] = {
        name: {*columns, *getattr(first, name)}
        for name in fields
        if (columns := getattr(needs, name)) is not None
    }
    return needs._replace(**both)


def residuals(
    fit: "Fit", X: DataLike, y: DataLike, weights: DataLike, absorb: DataLike
) -> DataLike:
    table, design, schema = open_source(X, False), fit._design, fit._results.schema
    y = find_target(design, schema, table, y)
    # A gap in the weights, clusters or instruments costs a row too, but new rows may have none.
    if weights is None and design.weight_column and table.has(design.weight_column):
        weights = design.weight_column
    sets = (name for role, name in schema.label_sets if role not in ("absorb", "slopes"))
    names = (column for name in sets for column in columns_of_set(name, table.has))
    labels, stages = list(map(table.find, filter(table.has, names))), [fit]
    if (first := fit.first_stage) and all(
        map(table.has, first._design.inputs(first._results.schema))
    ):
        stages.append(first)

    roles, beside = Roles.of({"y": y, "weights": weights, "absorb": absorb}, table)
    needs_of = partial(needs_by_row, table=table, labelled=absorb is not None)
    if needs := table.n_rows is None and needs_of(design, schema, target=y is None):
        for stage in stages[1:]:
            more = needs_of(stage._design, stage._results.schema, target=False)
            needs = _with_instruments(needs, more or needs)
        needs = roles.needs(needs._replace(labels=[*needs.labels, *labels]))
    table.select(needs or None, beside)
    table = design.whole(table, needs or None)
    shape = () if schema.single_target else (schema.n_targets,)
    return table.apply(partial(_of_chunk, stages, roles, labels), shape)

"""A design that has learnt, applied to any other table."""

from collections.abc import Callable
from functools import partial

from gramfit._errors import InputError
from gramfit._types import DataLike, Floats
from gramfit.design.protocol import Design
from gramfit.sources.chunks import source_of
from gramfit.sources.memory import MemorySource
from gramfit.sources.opening import open_source
from gramfit.sources.roles import Roles
from gramfit.sources.source import Schema, Source
from gramfit.sources.table import Chunk, Needs, TableSource


def _open(design: Design, schema: Schema, roles: Roles, drop: bool, chunk: Chunk) -> MemorySource:
    given = roles.values(chunk)
    weights = given.get("weights")
    X, y = design.problem(chunk.table, given.get("y"), weights, drop=drop)
    return MemorySource(X, y, weights, drop=drop or design.timed, like=schema)


def find_target(design: Design, schema: Schema, table: TableSource, y: DataLike) -> DataLike:
    """y, or else the names that it had in the fit. None if the design makes it."""
    if y is not None or design.state() is not None:
        return y
    if not (names := schema.target_names) or not all(map(table.has, names)):
        raise InputError("Give y: its values, or the name of its column.")
    return names[0] if schema.single_target else names


def needs_by_row(
    design: Design, schema: Schema, table: TableSource, *, target: bool, labelled: bool
) -> Needs | None:
    """The columns for a result in each row. If `labelled`, the absorbed sets come otherwise."""
    if (needs := design.needs(schema, target=target)) is None:
        return None
    labels = [name for name in needs.labels if not labelled or name not in schema.absorb_names]
    return needs._replace(labels=labels, predicting=True, units=schema.units).uncrossed(table.has)


def rows_to_check(
    design: Design,
    schema: Schema,
    data: DataLike,
    y: DataLike,
    weights: DataLike,
    *,
    drop: bool,
    progress: bool | None = False,
) -> Source:
    """The regressors and targets of a table. If y is None, it is found as it was in the fit."""
    table = open_source(data, progress)
    y = find_target(design, schema, table, y)
    roles, beside = Roles.of({"y": y, "weights": weights}, table)
    needs = None if table.n_rows is not None else design.needs(schema, target=y is None)
    needs = needs and needs.uncrossed(table.has)
    table.select(needs := needs and roles.needs(needs._replace(units=schema.units)), beside)
    table = design.whole(table, needs)
    return source_of(table, partial(_open, design, schema, roles, drop), lambda: schema)


def _predict(predict: Callable[..., Floats], roles: Roles, chunk: Chunk) -> Floats:
    with chunk.placed():
        return predict(chunk.table, **roles.values(chunk))


def predict_lazily(
    design: Design,
    schema: Schema,
    predict: Callable[..., Floats],
    data: DataLike,
    absorb: DataLike,
    progress: bool | None,
) -> DataLike:
    """`predict` of each chunk of a table that is not at hand, end to end."""
    table = open_source(data, progress)
    roles, beside = Roles.of({"absorb": absorb}, table)
    needs = needs_by_row(design, schema, table, target=False, labelled=absorb is not None)
    table.select(needs := needs and roles.needs(needs), beside)
    table = design.whole(table, needs)
    shape = () if schema.single_target else (schema.n_targets,)
    return table.apply(partial(_predict, predict, roles), shape)

"""Many fits applied to a user's table: finding each row's terms, target and fit."""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Name, Option, list_names
from gramfit._tables import dense
from gramfit._types import Array, DataLike, Floats
from gramfit.columns.label_sets import columns_of_set, open_sets
from gramfit.columns.levels import Levels, about, compact, recode
from gramfit.columns.reader import Reader
from gramfit.design.applying import find_target
from gramfit.design.protocol import Design
from gramfit.design.rows import as_rows
from gramfit.many.predict import Predictor, predict_many
from gramfit.many.rows import describe, grouped
from gramfit.results.row_order import RowOrder
from gramfit.sources.bad_values import NAN_ADVICE
from gramfit.sources.memory import check_indexes
from gramfit.sources.opening import is_lazy, open_source
from gramfit.sources.roles import Roles, Sets
from gramfit.sources.source import Schema
from gramfit.sources.table import Chunk, TableSource


class Request(NamedTuple):
    missing: str
    unseen: str
    residuals: bool = False
    progress: bool | None = False


class Applied(NamedTuple):
    design: Design
    schema: Schema
    predictor: Predictor

    def open(
        self,
        data: DataLike,
        y: DataLike,
        groups: DataLike,
        names: Sequence[str],
        request: Request,
        optional: Mapping[str, Sets] | None = None,
    ) -> tuple[TableSource, Roles]:
        """y defaults to the fitted column, and the groups to the columns `names`."""
        schema = self.schema
        if not is_lazy(data) and self.design.state() is None:
            data = as_rows(data, schema.columns.feature_names, schema.columns.n_features)
        table = open_source(data, request.progress)
        if request.residuals:
            y = find_target(self.design, schema, table, y)
        roles, beside = Roles.of({"y": y, "groups": groups}, table)
        if names and groups is None:
            sets = {name: columns_of_set(name, table.has) for name in names}
            if not all(table.has(column) for columns in sets.values() for column in columns):
                raise InputError(f"Give groups, or a table with the column(s) {list_names(names)}.")
            roles = roles.adding(
                "groups", {n: [*map(table.find, columns)] for n, columns in sets.items()}
            )
        for role, wanted in (optional or {}).items():
            if all(table.has(column) for columns in wanted.values() for column in columns):
                roles = roles.adding(role, wanted)
        needs = None
        if table.n_rows is None:
            needs = self.design.needs(schema, target=request.residuals and y is None)
        needs = needs and roles.needs(needs._replace(predicting=True, units=schema.units))
        table.select(needs, beside)
        return self.design.whole(table, needs), roles

    def of_rows(
        self, X: DataLike, y: DataLike, codes: Array, request: Request, lacking: str
    ) -> Floats:
        """Row i by fit codes[i]. `lacking` is "raise" or "nan", for a level that it lacks."""
        schema = self.schema
        check_indexes({"X": X, "y": y})
        if request.residuals and y is None:
            (X, y), advice = self.design.problem(X, None, None, drop=True), None
        else:
            # A level may be unseen only because its rows were dropped.
            unseen = "nan" if request.residuals else request.unseen
            X, advice = self.design.regressors(X, request.missing, unseen)
        values = predict_many(self.predictor, schema, X, codes, advice, lacking)
        if request.residuals:
            targets = Reader(y, "y")
            if set(targets.names or ()) == set(schema.target_names or "?"):
                targets = Reader(y, "y", schema.target_names)
            if (shape := (targets.n_rows, targets.n_cols)) != values.shape:
                raise InputError(f"y must have the shape {values.shape}; got {shape}.")
            np.subtract(dense(targets.read(slice(0, len(values)))), values, out=values)
        return values[:, 0] if schema.single_target else values

    def by_position(
        self,
        data: DataLike,
        codes: Array,
        request: Request,
        y: DataLike,
        order: RowOrder,
        series: Array,
    ) -> Floats:
        """Row i by fit codes[i]. The fitted row there was in the group series[i]."""
        table, roles = self.open(data, y, None, (), request, order.columns)
        apply = partial(_at_positions, self, roles, codes, request, order, series)
        if table.n_rows is not None:
            return apply(table.first(), whole=True)[0]
        table.numbered = True
        parts = table.run(apply, add)
        if (count := sum(map(len, parts))) != len(codes):
            raise InputError(f"X has {count:,} rows, but {len(codes):,} were fitted.")
        return np.concatenate(parts)


def _at_positions(
    applied: Applied,
    roles: Roles,
    codes: Array,
    request: Request,
    order: RowOrder,
    series: Array,
    chunk: Chunk,
    *,
    whole: bool = False,
) -> list[Floats]:
    rows = slice(None) if whole else slice(chunk.first_row, chunk.first_row + chunk.n_rows)
    with chunk.placed():
        given = roles.values(chunk)
        values = applied.of_rows(chunk.table, given.get("y"), codes[rows], request, "nan")
        order.check(given, series[rows])
    return [values]


def _fit_of_each_row(
    groups: Levels, names: Sequence[str], given: DataLike, n_rows: int, request: Request
) -> Array:
    sets = open_sets(given, "groups", n_rows)
    columns = [sets[name] for name in names] if set(sets) == set(names) else sets.values()
    codes, levels = compact(grouped([column.labels() for column in columns]))
    if (len(levels.parts) or 1) != len(names):
        raise InputError(Name("groups"), f" must have a column for each of {list_names(names)}.")
    with about("groups", "groups"):
        places = recode(codes, groups.find(levels, codes))
    if places.min(initial=0) >= 0:
        return places
    for row in np.flatnonzero(codes < 0)[: request.missing == "raise"].tolist():
        raise InputError(f"groups has no label at row {row}. ", NAN_ADVICE, row=row)
    for row in np.flatnonzero((places < 0) & (codes >= 0))[: request.unseen == "raise"].tolist():
        raise InputError(
            f"The group {describe(levels, codes[row])} at row {row} has no fit: it was not among "
            "the fitted rows. predict gives NaN for such rows with ",
            Option("unseen", "nan"),
            ".",
            row=row,
        )
    return places


def of_chunk(
    applied: Applied,
    groups: Levels,
    names: Sequence[str],
    roles: Roles,
    request: Request,
    chunk: Chunk,
) -> Floats:
    with chunk.placed():
        given = roles.values(chunk)
        check_indexes({"X": chunk.table, "groups": given["groups"]})
        codes = _fit_of_each_row(groups, names, given["groups"], chunk.n_rows, request)
        lacking = "nan" if request.residuals else request.unseen
        return applied.of_rows(chunk.table, given.get("y"), codes, request, lacking)


def by_group(
    applied: Applied,
    groups: Levels,
    names: Sequence[str],
    data: DataLike,
    request: Request,
    y: DataLike,
    labels: DataLike,
) -> DataLike:
    """Each row by the fit of its group. The result is lazy if the table is Dask's."""
    is_series = hasattr(data, "iloc") and data.ndim == 1 and not is_lazy(data)
    if is_series and labels is None and all(name in data.index for name in names):
        data = data.to_dict()  # one row
    if isinstance(data, Mapping):
        data = as_rows(data, None, 0)
    table, roles = applied.open(data, y, labels, names, request)
    apply = partial(of_chunk, applied, groups, names, roles, request)
    if table.n_rows is not None:
        return apply(table.first())
    return table.apply(apply, () if applied.schema.single_target else (applied.schema.n_targets,))

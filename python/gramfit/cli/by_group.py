"""gramfit fit --by: a row for each group, from one reading of the files."""

import argparse
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from gramfit._errors import InputError, Name, Option, hold_warnings, warn
from gramfit._tables import spans
from gramfit._types import Array, Ints
from gramfit.api.driver import Problem
from gramfit.api.many import check_rows, climb_groups, finish
from gramfit.backends.many import STDERR
from gramfit.backends.protocol import Rows
from gramfit.data.bad_values import labels_of
from gramfit.data.dropped import by_column
from gramfit.data.groups import group_rows
from gramfit.data.label_sets import check_sets
from gramfit.data.label_values import lookalikes, name_of, objects, scalars
from gramfit.data.levels import Levels
from gramfit.data.source import Source
from gramfit.moments.measure import measure
from gramfit.moments.state import State, merge
from gramfit.results.fits import Fits, describe
from gramfit.solve.many import Batch

# Options of one fit, each with the values that leave it off.
_NOT_BY_GROUP: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("clusters", "absorb", "categorical", "formula", "lags", "bounds"), (None,)),
    **dict.fromkeys(("save", "plot"), (None,)),
    **dict.fromkeys(("solver", "refine"), ("auto",)),
    "cov": (None, "classical"),
    "weight_kind": ("precision",),
    "l1": (0,),
}
_ROWS_AT_ONCE = 4096


def check_options(args: argparse.Namespace) -> None:
    for name, off in _NOT_BY_GROUP.items():
        if getattr(args, name, None) not in off:
            reason = ", which gives each group a least-squares or ridge fit, with classical errors."
            raise InputError(Name(name), " cannot be used with ", Option("by"), reason)
    check_sets("by", [name for key in args.by for name in key.split(",")])


def _cell_of(label: Any) -> str | int:
    name = name_of(label)
    return int(name) if re.fullmatch(r"0|-?[1-9][0-9]{0,19}", name) else name


class _Reading:
    """Numbers the groups as they come."""

    def __init__(self, source: Source) -> None:
        self._source, self.known = source, dict[tuple[Any, ...], int]()
        self.state: State | None = None

    def __call__(self) -> Iterator[tuple[Rows, Ints, int]]:
        known, state = self.known, None
        for block in self._source.blocks():
            labels_of(block, "groups")  # raises if a row has none
            self.state = state = measure(block) if state is None else merge(state, measure(block))
            codes, labels = (groups := group_rows(block.labels)).codes, groups.labels
            keys = zip(*(map(_cell_of, scalars(each)) for each in labels), strict=True)
            places = np.array([*(known.setdefault(key, len(known)) for key in keys), -1])
            yield block.rows, places[codes], len(known)


def _ranks(labels: Array) -> list[int]:
    """Cells sort as numbers if they all are numbers, and else as text."""
    names = list(map(str, labels))
    places = {name: i for i, name in enumerate(Levels.of([*{*names}], spelt=True).in_order().names)}
    return [places[name] for name in names]


def _point_out_twins(column: str, labels: Array) -> None:
    if twins := lookalikes(label for label in labels if isinstance(label, str)):
        fault = f"{twins[0]!a} and {twins[1]!a} in column {column!r} are different groups"
        warn(f"{fault}, though they look alike.", UserWarning)


def _of_by(note: str) -> str:
    return re.sub(" in (groups|clusters)", " in --by", note)


def _fit(problem: Problem) -> Fits:
    source, options, schema = problem.source, problem.options, problem.source.schema
    for name in schema.category_terms():
        fault = f"Column {name!r} holds text, and the features of "
        raise InputError(fault, Option("by"), " must be numbers.", column=name)
    batch, read = Batch(schema, options, STDERR), _Reading(source)
    table = batch.solve_groups(read, first_parts=2)
    state = read.state
    assert state is not None
    if state.n_dropped and not state.n_rows:
        raise InputError(_of_by(f"No rows are left. {by_column(state, schema)}"))
    with hold_warnings() as held:
        check_rows(state, batch)
    for warning in held:
        warn(_of_by(str(warning)), type(warning))
    climb_groups(batch, table, read, in_memory=False)
    for note in filter(None, [*problem.table.notes(), by_column(state, schema)]):
        warn(_of_by(note), UserWarning)
    labels = [objects(each) for each in zip(*read.known, strict=True)]
    order = np.lexsort([_ranks(each) for each in reversed(labels)])
    labels = [each[order] for each in labels]
    sets = dict(zip(schema.set_names("groups"), labels, strict=True))
    for column, each in sets.items():
        _point_out_twins(column, each)
    fields = finish(batch, table[order], "groups", lambda i: describe(labels, i))
    return Fits(schema, options, fields, labels=sets)


def _print_json(columns: dict[str, Array], count: int) -> None:
    for part in spans(count, _ROWS_AT_ONCE):
        values = zip(*(each[part].tolist() for each in columns.values()), strict=True)
        rows = (
            [None if type(v) is float and not math.isfinite(v) else v for v in row]
            for row in values
        )
        records = (json.dumps(dict(zip(columns, row, strict=True))) for row in rows)
        print("," if part.start else "[", ",\n".join(records), sep="\n", end="")
    print("\n]")


def _print_csv(columns: dict[str, Array]) -> None:
    import pyarrow as pa

    from gramfit.cli.output import write_table

    arrays = [pa.array(map(str, own)) if own.dtype == object else own for own in columns.values()]
    write_table(None, list(columns), [arrays])


def run(problem: Problem, *, as_json: bool) -> None:
    columns = (fits := _fit(problem))._columns()
    if as_json:
        _print_json(columns, len(fits))
    else:
        _print_csv(columns)

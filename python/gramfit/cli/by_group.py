"""gramfit fit --by: a row for each group, from one reading of the files."""

import argparse
import json
import math
import re
from typing import Any

from gramfit._errors import InputError, Name, Option, hold_warnings, warn
from gramfit._tables import spans
from gramfit._types import Array
from gramfit.api.driver import Problem
from gramfit.api.groups import fit_each_group
from gramfit.api.many import Opened
from gramfit.columns.label_sets import check_sets
from gramfit.columns.label_values import lookalikes, name_of, objects, scalars
from gramfit.many.rows import sets_of
from gramfit.results.fits import Fits
from gramfit.sources.dropped import by_column

# Options of one fit, each with the values that leave it off.
_NOT_BY_GROUP: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("clusters", "absorb", "lags", "unit", "time", "bounds", "plot"), (None,)),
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


def _of_by(note: str) -> str:
    return re.sub(" in (groups|clusters)", " in --by", note)


def _fit(problem: Problem) -> Fits:
    try:
        with hold_warnings() as warnings:
            fits, moments = fit_each_group(Opened.of(problem))
    except ValueError as error:
        error.args = tuple(_of_by(arg) if " in groups" in str(arg) else arg for arg in error.args)
        raise
    for warning in warnings:
        warn(_of_by(str(warning)), type(warning))
    if note := by_column(moments, problem.source.schema):
        warn(_of_by(note), UserWarning)
    for column, labels in zip(fits._set_names, sets_of(fits._levels()), strict=True):
        if labels.is_text and (twins := lookalikes(dict.fromkeys(labels.names))):
            fault = f"{twins[0]!a} and {twins[1]!a} in column {column!r} are different groups"
            warn(f"{fault}, though they look alike.", UserWarning)
    return fits


def _print_json(columns: dict[str, Array], count: int) -> None:
    for part in spans(count, _ROWS_AT_ONCE):
        values = zip(*(column[part].tolist() for column in columns.values()), strict=True)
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

    arrays = [pa.array(map(str, col)) if col.dtype == object else col for col in columns.values()]
    write_table(None, list(columns), [arrays])


def run(problem: Problem, *, as_json: bool, save: str | None) -> None:
    columns = (fits := _fit(problem))._columns()
    for name in list(columns)[: len(fits._set_names)]:
        columns[name] = objects(list(map(_cell_of, scalars(columns[name]))))
    if save is not None:
        fits.save(save)
    if as_json:
        _print_json(columns, len(fits))
    else:
        _print_csv(columns)

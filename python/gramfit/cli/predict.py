"""gramfit predict"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gramfit.api.files import file_table
from gramfit.api.loading import load
from gramfit.cli.arguments import NAME_LIST, Subparsers, add_reading_arguments, check_outputs
from gramfit.cli.messages import say
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.sources.source import Schema
from gramfit.sources.table import Chunk, Needs, TableSource


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="apply a saved model to files",
        description="Write a prediction for each row of the files, in their order.",
        epilog="example: gramfit predict price.gramfit new.csv --keep id -o prices.csv",
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("model", metavar="MODEL", help="written by 'gramfit fit --save' or Fit.save")
    add(
        "-o",
        "--output",
        metavar="OUT",
        help="a .csv, .csv.gz or .parquet file (default: CSV on stdout)",
    )
    add("--keep", **NAME_LIST, help="columns to copy to the output, such as an ID")
    add(
        "--allow-missing",
        "--drop-missing",
        action="store_true",
        help="leave the prediction empty where a feature is missing",
    )
    add(
        "--allow-unseen",
        action="store_true",
        help="leave the prediction empty where a level or group is unseen, or it is unidentified",
    )
    add_reading_arguments(parser)


def _named(schema: Schema) -> Schema:
    """Columns that had no names are x0, x1, ..."""
    given = replace(schema.columns, feature_names=schema.columns.labels())
    return replace(schema, given=given) if schema.given else given


def _rows(
    fit: Fit | Fits, table: TableSource, needs: Needs, kept: list[str], args: argparse.Namespace
) -> Iterator[list[Any]]:
    """For each chunk, the cells of the `kept` columns, then each target's predictions."""
    missing, unseen = (
        "nan" if allowed else "raise" for allowed in (args.allow_missing, args.allow_unseen)
    )

    def predict(chunk: Chunk) -> Any:
        with chunk.placed():
            return fit.predict(chunk.table, missing=missing, unseen=unseen)

    # Lags by time need all the rows at once. The cells to keep then take a second reading.
    whole = predict(fit._design.whole(table, needs).first()) if fit._design.timed else None
    for chunk in table.parts():
        values = predict(chunk) if whole is None else whole[chunk.first_row :][: chunk.n_rows]
        yield [*(chunk.beside[name] for name in kept), *np.atleast_2d(values.T)]


def run(args: argparse.Namespace) -> None:
    # Arrow's default allocator clears more new pages. This counts only before Arrow is loaded.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    table = file_table(args.files, vars(args))
    from gramfit.cli.output import write_table  # needs the io extra too

    if not isinstance(fit := load(args.model), Fit | Fits):
        raise ValueError(f"{args.model} holds Moments, not a model. Call its fit(), and save that.")
    schema, groups = (
        (fit._results.schema, ()) if isinstance(fit, Fit) else (fit._schema, fit._set_names)
    )
    output = None if args.output == "-" else args.output
    given, plain = schema.columns, fit._design.state() is None
    needs = fit._design.needs(_named(schema), target=False)
    assert needs is not None
    needs = needs._replace(labels=[*needs.labels, *groups])
    if plain and given.feature_names is None and isinstance(fit, Fit):
        fit = Fit(replace(fit._results, schema=_named(schema)))
    table.expect([*needs.names, *(args.keep or ())])
    check_outputs([output], [args.model, *(file.path for file in table.files)])
    needs = needs.uncrossed(table.has)
    table.copied = kept = [*map(table.find, args.keep or ())]
    table.progress = args.progress
    if plain:
        table.take_in_order(given.labels(), [*kept, *schema.absorb_names, *groups])
    table.select(needs._replace(predicting=True, units=schema.units), {})
    targets = given.target_names or [f"y{i}" for i in range(schema.n_targets)]
    headings = ["prediction"] if schema.single_target else [f"predicted {y}" for y in targets]
    write_table(output, [*kept, *headings], _rows(fit, table, needs, kept, args))
    for note in table.notes():
        say("note", note)

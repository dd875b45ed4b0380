"""gramfit predict"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._types import Floats
from gramfit.api.loading import load
from gramfit.cli.arguments import NAME_LIST, Subparsers, add_reading_arguments, check_outputs
from gramfit.cli.messages import say
from gramfit.data.columns import Column, open_column
from gramfit.inference.effects import UNIDENTIFIED
from gramfit.results.fit import Fit

if TYPE_CHECKING:
    from gramfit.data.formats.selection import Columns
    from gramfit.data.formats.table import Piece, TableFile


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
        help="leave the prediction empty where a level was not fitted, or it is not identified",
    )
    add_reading_arguments(parser)


def _allowed(args: argparse.Namespace) -> dict[str, Any]:
    flags = {"missing": args.allow_missing, "unseen": args.allow_unseen}
    return {name: "nan" if flag else "raise" for name, flag in flags.items()}


def _predict(
    fit: Fit,
    X: dict[str, Column],
    labels: dict[str, Column],
    piece: "Piece",
    args: argparse.Namespace,
) -> Floats:
    """(k, rows), with NaN where the flags allow it."""
    try:
        return np.atleast_2d(fit.predict(X, absorb=labels or None, **_allowed(args)).T)
    except InputError as error:
        empty = "to leave such a row's prediction empty"
        if error.row is None:
            raise
        if error.column is None:
            raise ValueError(
                f"{piece.locate(error.row)} {UNIDENTIFIED}. Pass --allow-unseen {empty}."
            ) from None
        name = error.column if isinstance(error.column, str) else list(X)[error.column]
        codes, levels = (X | labels)[name][error.row : error.row + 1].labels()
        if codes[0] < 0:
            fault = f"has no value. Pass --allow-missing {empty}"
        elif Option("unseen", "nan") in error.options:
            level = levels[codes].names[0]
            why = "which was not fitted" + " (singletons are not)" * (name in labels)
            fault = f"has the level {level!r}, {why}. Pass --allow-unseen {empty}"
        else:
            fault = "is infinite. Remove or replace it"
        raise ValueError(f"{piece.locate(error.row)}, column {name!r} {fault}.") from None


def _of_columns(
    fit: Fit, files: "list[TableFile]", kept: "Columns", args: argparse.Namespace
) -> Iterator[tuple[list[Any], Floats]]:
    """For each piece of the files, the cells of the `kept` columns and the predictions."""
    from gramfit.data.formats.labels import read_category, read_labels
    from gramfit.data.formats.selection import note_units, select, select_fitted
    from gramfit.data.formats.table import ReadOptions
    from gramfit.data.sources.files import read_pieces

    schema, sets = fit._record.schema.columns, fit._record.schema.absorb_names
    texts, na_values = kept.joined(select(files, sets)), ReadOptions.of(vars(args)).na_values
    features, categories = select_fitted(files, schema, texts).split(schema.categorical)
    note_units(files, features)
    for piece in read_pieces(files, [features], texts.joined(categories), args.progress):
        copied, cells = piece.texts[: len(kept.names)], piece.texts[len(texts.names) :]
        given = zip(sets, piece.texts[len(copied) :], strict=False)
        labels = {name: read_labels(own, na_values) for name, own in given}
        own = [*map(open_column, piece.numbers), *(read_category(c, na_values) for c in cells)]
        X = dict(zip(features.names + categories.names, own, strict=True))
        yield copied, _predict(fit, {n: X[n] for n in schema.labels()}, labels, piece, args)


def _of_formula(
    fit: Fit, files: "list[TableFile]", kept: "Columns", args: argparse.Namespace
) -> Iterator[tuple[list[Any], Floats]]:
    from gramfit.data.formats.table import ReadOptions
    from gramfit.data.sources.file_frames import FileFrames
    from gramfit.design.streamed import needs_to_predict

    frames = FileFrames(files, ReadOptions.of(vars(args)), args.progress)
    frames.choose(*needs_to_predict(cast(Any, fit._design), fit._record.schema))
    for chunk, copied in frames.read_with(kept, args.progress):
        with chunk.placed():
            values = fit.predict(chunk.table, **_allowed(args))
        yield copied, np.atleast_2d(values.T)


def run(args: argparse.Namespace) -> None:
    from gramfit.cli.output import write_table
    from gramfit.data.formats.opening import open_files
    from gramfit.data.formats.selection import select
    from gramfit.data.formats.table import ReadOptions

    if not isinstance(fit := load(args.model), Fit):
        raise ValueError(f"{args.model} holds Moments, not a model. Call its fit(), and save that.")
    options, keep = replace(ReadOptions.of(vars(args)), every_row=True), args.keep or []
    schema, output = fit._record.schema.columns, None if args.output == "-" else args.output
    formula = fit._design.state()
    read = formula["reads"]["rhs"] if formula else [*schema.labels(), *schema.absorb_names]
    files = open_files(args.files, options, [*read, *keep])
    check_outputs([output], [args.model, *(file.path for file in files)])
    kept = select(files, keep)
    targets = schema.target_names or [f"y{i}" for i in range(schema.n_targets)]
    headings = ["prediction"] if schema.single_target else [f"predicted {y}" for y in targets]
    parts = (_of_formula if formula else _of_columns)(fit, files, kept, args)
    write_table(output, [*kept.names, *headings], ([*cells, *values] for cells, values in parts))
    for file in files:
        for note in sorted(file.notes):
            say("note", note)

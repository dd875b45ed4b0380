"""gramfit fit"""

import argparse
import contextlib
import json
from typing import Any

from gramfit._atomic import atomic_write
from gramfit._errors import InputError, Message, Name, Option
from gramfit._options import Options
from gramfit._spellings import COVARIANCES
from gramfit._types import DataLike
from gramfit.api.driver import open_problem
from gramfit.api.files import open_table
from gramfit.api.fitting import fit_problem
from gramfit.api.lasso_path import lasso_cv
from gramfit.cli import by_group, picture
from gramfit.cli.arguments import NAME_LIST, Subparsers, add_reading_arguments, check_outputs
from gramfit.cli.messages import printable, say
from gramfit.cli.report import report
from gramfit.results.fit import Fit
from gramfit.sources.roles import LABELS, TWO_STAGE

_EXAMPLES = """examples:
  gramfit fit houses.csv --target price
  gramfit fit sales-*.parquet -t revenue --features ads,visits --cov HC1 --json
  gramfit fit houses.csv --formula "log(price) ~ log(area) + town | year"
  gramfit fit returns.csv -t return --features market --by stock
  gramfit fit houses.csv -t price --drop-missing --save price.gramfit --plot price.png

A column is given by its name, in any letter case, or by its position from 0
(-1 is the last). A file with no header has the columns x0, x1, ..."""


def _l1(text: str) -> float | str:
    try:
        return text if text == "cv" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number or 'cv'") from None


def _cross_validated(table: DataLike, arguments: dict[str, Any]) -> Fit:
    for name in (*LABELS, *TWO_STAGE, "lags"):
        if arguments.get(name) is not None:
            raise InputError(Name(name), " cannot be used with ", Option("l1", "cv"), ".")
    shared = "y", "formula", "alpha", "bounds", "intercept", "weights", "missing", "categorical"
    path = lasso_cv(table, **{name: arguments[name] for name in (*shared, "progress")})
    say("note", Message("Cross-validation chose ", Option("l1", path.l1), "."))
    assert path.fit is not None
    return path.fit


def _bound(text: str) -> tuple[str, float | None, float | None]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = (float(end) if end.strip() else None for end in ends.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not LOW,HIGH or COL=LOW,HIGH") from None
    return name, low, high


def _bounds(given: list[tuple[str, float | None, float | None]]) -> tuple[object, object]:
    lows, highs = {name: low for name, low, _ in given}, {name: high for name, _, high in given}
    if len(lows) < len(given) or ("" in lows and len(lows) > 1):
        raise InputError(Option("bounds"), " is given once for all columns, or once for each.")
    return lows.get("", lows), highs.get("", highs)


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "fit",
        help="fit a linear model to files",
        description="Fit a linear model to one or more files, and print its summary.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    columns = parser.add_argument_group("columns")
    add, one_of = columns.add_argument, columns.add_mutually_exclusive_group(required=True)
    one_of.add_argument(
        "-t",
        "--target",
        action="append",
        metavar="COL",
        help="the column to predict; repeat it for several",
    )
    one_of.add_argument("--formula", help='targets and features at once: "y ~ x + log(z) + town"')
    add(
        "-f",
        "--features",
        **NAME_LIST,
        help="the columns to predict from (default: the other numeric columns)",
    )
    add(
        "--categorical",
        **NAME_LIST,
        help="features with a term for each level, as text columns in --features have",
    )
    add("--endogenous", **NAME_LIST, help="features to fit by two-stage least squares")
    add("--instruments", **NAME_LIST, help="the instruments of those features")
    add("--weights", metavar="COL", help="a weight for each row")
    add("--clusters", action="append", metavar="A[,B]", help="labels for --cov cluster or CR3")
    add("--absorb", action="append", metavar="A,B", help="labels whose fixed effects are absorbed")
    add("--unit", metavar="COL", help="the series that each row belongs to, such as a firm")
    add("--time", metavar="COL", help="each row's number or date, for lag(), diff(), HAC and DK")
    add("--by", action="append", metavar="A,B", help="fit each group by itself, and print CSV")
    add("--drop-missing", action="store_true", help="skip rows that lack a value in a used column")

    add = parser.add_argument_group("model").add_argument
    add("--no-intercept", action="store_true", help="fit through the origin")
    add("--alpha", "--ridge", type=float, default=0.0, metavar="A", help="the ridge penalty")
    add(
        "--l1",
        "--lasso",
        type=_l1,
        default=0.0,
        metavar="L",
        help="the lasso penalty, or 'cv' to choose it",
    )
    add(
        "--bounds",
        type=_bound,
        action="append",
        metavar="[COL=]LOW,HIGH",
        help="limits on all coefficients, as in '0,' or --bounds=-1,1; or repeat it with columns",
    )
    spellings = {name.lower(): name for name in (*COVARIANCES, "none")}
    add(
        "--cov",
        type=lambda name: spellings.get(name.lower(), name),
        choices=list(spellings.values()),
        help="the kind of standard errors; HC0 to HC3 are robust to uneven noise; none skips them",
    )
    add("--lags", type=int, metavar="N", help="for HAC and DK: how far noise is correlated")
    add(
        "--weight-kind",
        choices=("precision", "frequency"),
        default="precision",
        help="whether a weight is 1/variance (the default) or a count of rows",
    )
    add("--solver", choices=("auto", "cholesky", "pinv", "cg"), default="auto", help="the method")
    add("--refine", action="store_const", const=True, default="auto", help="seek every last digit")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--save", metavar="MODEL", help="write the model, for 'gramfit predict'")
    add(
        "--plot",
        metavar="IMAGE",
        help="draw the fit and its residuals, or with absorbed effects the coefficients, "
        "as .png, .svg or .pdf",
    )
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.by:
        by_group.check_options(args)
    cov = args.cov or ("cluster" if args.clusters else "classical" if args.lags is None else "HAC")
    spelt_otherwise = {
        "bounds": args.bounds and _bounds(args.bounds),
        "intercept": not args.no_intercept,
        "missing": "drop" if args.drop_missing else "raise",
        "l1": 1.0 if args.l1 == "cv" else args.l1,
        "cov": None if cov == "none" else cov,
    }
    options = Options.of(given := vars(args) | spelt_otherwise)
    if args.plot is not None:
        picture.check_format(args.plot)
    target = args.target[0] if args.target and len(args.target) == 1 else args.target
    table, arguments = open_table(args.files, given | {"target": target, "groups": args.by})
    arguments["scope"] = {}
    check_outputs([args.save, args.plot], [file.path for file in table.files])
    if args.by:
        grouped = open_problem(table, arguments, options, measure=False)
        by_group.run(grouped, as_json=args.json, save=args.save)
        return
    if args.l1 == "cv":
        fit, problem = _cross_validated(table, arguments), None
    else:
        fit = fit_problem(problem := open_problem(table, arguments, options))
    if args.json:
        result = json.dumps(report(fit, table.notes()), indent=2, allow_nan=False)
    else:
        result = str(fit.summary(full=True))
    # The picture is put in place last, so that a failure leaves neither file.
    with contextlib.ExitStack() as outputs:
        if args.plot is not None:
            problem = problem or open_problem(table, arguments, options, measure=False)
            image = outputs.enter_context(atomic_write(args.plot))
            picture.draw(fit, problem.columns, args.plot, image)
        if args.save is not None:
            fit.save(args.save)
    print(printable(result))

"""Fitting files of any size."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from numbers import Integral
from typing import TYPE_CHECKING, Any

from gramfit._checks import split_names
from gramfit._errors import InputError, Name, list_names, missing_extra
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.driver import check_formula
from gramfit.api.fitting import fit_table
from gramfit.columns.categories import category_keys
from gramfit.results.fit import Fit
from gramfit.sources.roles import LABELS, TWO_STAGE

if TYPE_CHECKING:
    from gramfit.sources.files import FileTable
    from gramfit.sources.formats.opening import Paths

Column = str | int


def _parts(key: Column) -> list[Column]:
    return [*split_names(key)] if isinstance(key, str) and "," in key else [key]


def _sets(table: "FileTable", keys: Iterable[Column]) -> list[str]:
    """A,B is two sets, unless a column has that name. A:B is left for the roles to cross."""
    parts = [part for key in keys for part in ([key] if table.has(str(key)) else _parts(key))]
    return [part if isinstance(part, str) and ":" in part else table.find(part) for part in parts]


def file_table(paths: "Paths", arguments: Mapping[str, Any]) -> "FileTable":
    """With the reading options that are among the `arguments` of an entry point."""
    try:
        from gramfit.sources.files import FileTable
        from gramfit.sources.formats.table import ReadOptions
    except ModuleNotFoundError as error:
        raise missing_extra("io", "Reading files") from error
    return FileTable(paths, ReadOptions.of(arguments))


def open_table(paths: "Paths", arguments: Mapping[str, Any]) -> tuple["FileTable", dict[str, Any]]:
    """From the arguments of `fit_file`: the table, and the driver's, with exact names."""
    target, weights = arguments["target"], arguments["weights"]
    check_formula(arguments["formula"], target=target, features=arguments["features"])
    if not isinstance(weights, str | Integral | None):
        raise TypeError(f"weights must name a column of the file; got {type(weights).__name__}.")
    roles = "target", "features", "weights", *TWO_STAGE, *LABELS
    keys = {r: category_keys(arguments[r], r) for r in roles if arguments.get(r) is not None}
    for role in (role for role in keys if not keys[role]):
        raise InputError(Name(role), " is empty. Name at least one column.")
    keys["categorical"] = category_keys(arguments["categorical"])
    table = file_table(paths, arguments)
    table.expect(part for key in chain(*keys.values()) for part in {key, *_parts(key)})
    names = {
        role: _sets(table, columns) if role in LABELS else [*map(table.find, columns)]
        for role, columns in keys.items()
    }
    y, features = names.pop("target", []), names.pop("features", None)
    listed = names["categorical"] if features is None else features
    if repeated := [name for name, count in Counter([*listed, *y]).items() if count > 1]:
        raise InputError(f"{list_names(repeated)} is given more than once. Give it one part.")
    if features is not None:
        used = [*features, *names.get("instruments", ())]
        for name in (name for name in names["categorical"] if name not in used):
            fault = f" has {name!r}, which is not among the features."
            raise InputError(Name("categorical"), fault, column=name)
        texts = table.list_features(features)
        names["implied"] = [name for name in texts if name not in names["categorical"]]
        names["categorical"] += texts
    targets = y[0] if isinstance(target, str | Integral) else y or None
    return table, {**arguments, **names, "y": targets}


def scan(
    paths: "Paths",
    *,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    na_values: str | float | Iterable[str | float] = (),
    keep_default_na: bool = True,
    totals: str | None = None,
    sheet: str | int | None = None,
) -> DataLike:
    """CSV, TSV (either may be gzipped), Parquet, Arrow, Stata or Excel files, as a table.

    Pass it wherever a frame goes. The files are read then, a chunk at a time, and only the columns
    that are used. Without a formula, the features are the columns of numbers or categories.

    Parameters
    ----------
    paths : path, wildcard pattern, or a list of them
        Their columns are matched by name. A folder holds Parquet files, maybe in Hive partitions.
    sep, decimal, encoding, header : optional
        The separator (" " for any run of spaces), the decimal mark, the text encoding, and
        whether a row names the columns. By default they are found from each file.
    skip_rows, skip_footer : int, optional
        How many lines stand above the table, and how many that are not blank stand below it.
    na_values : list, optional
        Further cells that are missing.
    keep_default_na : bool
        Whether NA, null, ? and the like are missing in text files. The empty cell always is.
    totals : "skip" or "keep", optional
        For rows labelled Total, Average or the like. By default one that sums up all the others
        is skipped, and any other is refused.
    sheet : str or int, optional
        A workbook's sheet, by name or by position from 0. By default, the first visible table.
    """
    return file_table(paths, locals())


@answers_spellings
def fit_file(
    paths: "Paths",
    target: Column | Iterable[Column] | None = None,
    *,
    formula: str | None = None,
    features: Column | Iterable[Column] | None = None,
    weights: Column | None = None,
    clusters: Column | Iterable[Column] | None = None,
    absorb: Column | Iterable[Column] | None = None,
    unit: Column | None = None,
    time: Column | None = None,
    endogenous: Column | Iterable[Column] | None = None,
    instruments: Column | Iterable[Column] | None = None,
    categorical: Column | Iterable[Column] | None = None,
    progress: bool | None = False,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    na_values: str | float | Iterable[str | float] = (),
    keep_default_na: bool = True,
    totals: str | None = None,
    sheet: str | int | None = None,
    intercept: bool = True,
    weight_kind: str = "precision",
    alpha: float = 0.0,
    l1: float = 0.0,
    bounds: DataLike = None,
    solver: str = "auto",
    refine: bool | str = "auto",
    missing: str = "raise",
    cov: str | None = "classical",
    lags: int | None = None,
) -> Fit:
    """Fit CSV, TSV (either may be gzipped), Parquet, Arrow, Stata or Excel files of any size.

    A column is given by its name, in any letter case, or by its position from 0. A file with no
    header has the columns x0, x1, ... `paths` and the options from `sep` to `sheet` are those of
    `gramfit.scan`, and the options from `intercept` on are those of `gramfit.fit`.

    Parameters
    ----------
    target : column, or a list of columns
    formula : str, optional
        In place of `target` and `features`. As in `gramfit.fit_formula`, but its terms must work
        row by row, or learn as center() and categories do.
    features : list of columns, optional
        By default, all other columns of numbers or categories. A UserWarning names the rest.
        A text column that is listed is a category.
    categorical : list of columns, optional
        Features to fit as categories, such as codes. They join the default features.
    weights, unit, time : column, optional
    clusters, absorb, endogenous, instruments : column, or a list of columns, optional
    progress : bool or None
        Show a bar on stderr. With None, only if that is a terminal.
    """
    options = Options.of(arguments := dict(locals()))
    return fit_table(*open_table(paths, arguments), options)

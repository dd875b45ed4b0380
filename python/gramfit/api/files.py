"""Fitting files of any size."""

import numbers
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from gramfit._errors import warn
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.driver import check_formula, open_problem, with_terms
from gramfit.api.fitting import fit_problem, fit_source, fit_state
from gramfit.data.categories import category_keys
from gramfit.data.source import Source
from gramfit.data.sources.frames import Frames
from gramfit.results.fit import Fit

if TYPE_CHECKING:
    from gramfit.data.formats.opening import Paths
    from gramfit.data.formats.table import ReadOptions
    from gramfit.data.sources.file_frames import FileFrames
    from gramfit.data.sources.files import FileSource, Roles

Column = str | int


def _column(argument: str, key: Any) -> Column:
    if isinstance(key, str):
        return key
    if isinstance(key, numbers.Integral) and not isinstance(key, bool):
        return int(key)
    raise TypeError(
        f"{argument} must name a column of the file, or give its position; "
        f"got {type(key).__name__}."
    )


def _is_one(value: object) -> bool:
    return isinstance(value, str) or not isinstance(value, Iterable)


def _columns(argument: str, keys: Any) -> list[Column]:
    if not (columns := [_column(argument, key) for key in ([keys] if _is_one(keys) else keys)]):
        raise ValueError(f"{argument} is empty. Name at least one column.")
    return columns


def fit_opened(
    source: "FileSource | FileFrames",
    roles: "Roles",
    formula: str | None,
    options: Options,
    scope: Mapping[str, Any] | None = None,
) -> tuple[Fit, Source]:
    """Fit, and warn of what was left out or skipped. Also returns the rows that were fitted."""
    if isinstance(source, Frames):
        arguments = source.names_of(roles) | {"formula": formula}
        problem = open_problem(
            source, arguments | ({} if scope is None else {"scope": scope}), options
        )
        return fit_problem(problem), problem.source
    coded, state = with_terms(source, options, measure=True)
    fit = (
        fit_source(coded, options)
        if state is None
        else fit_state(state, coded.schema, coded, options)
    )
    for note in source.notes():
        warn(note, UserWarning)
    return fit, source


def open_source(
    paths: "Paths", roles: "Roles", reading: "ReadOptions", options: Options, progress: bool | None
) -> "FileSource | FileFrames":
    """With no targets, the columns are left for a formula to choose."""
    from gramfit.data.formats.opening import open_files
    from gramfit.data.sources.file_frames import FileFrames
    from gramfit.data.sources.files import FileSource

    if roles.targets:
        return FileSource(paths, roles, reading, drop=options.drop, progress=progress)
    return FileFrames(open_files(paths, reading, []), reading, progress)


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
    header has the columns x0, x1, ... The options from `intercept` on are those of `gramfit.fit`.

    Parameters
    ----------
    paths : path, wildcard pattern, or a list of them
        Their columns are matched by name. A folder holds Parquet files, maybe in Hive partitions.
    target : column, or a list of columns
    formula : str, optional
        In place of `target` and `features`. As in `gramfit.fit_formula`, but its terms must work
        row by row, or learn as center() and categories do.
    features : list of columns, optional
        By default, all other numeric columns. A UserWarning names those left out, and says why.
        A text column that is listed is a category.
    categorical : list of columns, optional
        Features to fit as categories, such as codes. They join the default features.
    weights : column, optional
    clusters, absorb : column, or a list of columns, optional
    progress : bool or None
        Show a bar on stderr. With None, only if that is a terminal.
    sep, decimal, encoding, header : optional
        The separator (" " for any run of spaces), the decimal mark, the text encoding, and
        whether a row names the columns. By default each file shows its own.
    skip_rows, skip_footer : int, optional
        How many lines stand above the table, and how many that are not blank stand below it.
    na_values : list, optional
        Cells that are missing, besides the empty one, NA, ? and the like.
    sheet : str or int, optional
        A workbook's sheet, by name or by position from 0. By default, the first.
    """
    from gramfit.data.formats.table import ReadOptions
    from gramfit.data.sources.files import Roles

    check_formula(formula, target=target, features=features)
    options, reading = Options.of(locals()), ReadOptions.of(locals())
    roles = Roles(
        [] if target is None else _columns("target", target),
        _is_one(target),
        None if features is None else _columns("features", features),
        None if weights is None else _column("weights", weights),
        None if clusters is None else _columns("clusters", clusters),
        None if absorb is None else _columns("absorb", absorb),
        category_keys(categorical),
    )
    source = open_source(paths, roles, reading, options, progress)
    return fit_opened(source, roles, formula, options)[0]

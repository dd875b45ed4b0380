"""Fitting a formula: powers, splines, interactions and categories."""

import os
import sys
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gramfit._errors import InputError, InputTypeError, Name, missing_extra
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.fitting import fit_source
from gramfit.data.categories import Categorical, category_keys
from gramfit.data.source import Source
from gramfit.data.sources.frames import Frames
from gramfit.moments.verified import Verified
from gramfit.results.fit import Fit

if TYPE_CHECKING:
    from gramfit.design.formula import FormulaDesign
    from gramfit.design.frame import Extras, Frame
    from gramfit.design.streamed import FormulaSource


def _callers_variables() -> Mapping[str, Any]:
    package, frame = os.path.dirname(os.path.dirname(__file__)) + os.sep, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def _parse(
    data: DataLike, arguments: Mapping[str, Any], options: Options, scope: Mapping[str, Any]
) -> tuple["FormulaDesign", "Frame", "Extras", Options]:
    try:
        from gramfit.design.formula import FormulaDesign
        from gramfit.design.frame import Extras, Frame
    except ModuleNotFoundError as error:
        raise missing_extra("formula", "A formula") from error
    frame, extras = Frame(data), Extras(*map(arguments.get, Extras._fields))
    keys = category_keys(arguments["categorical"])
    design = FormulaDesign.parse(
        arguments["formula"], frame, scope, extras, keys, intercept=options.intercept
    )
    absorbed = options.absorbed or bool(design.absorbed)
    return design, frame, extras, replace(options, intercept=design.intercept, absorbed=absorbed)


def fit_frames(
    frames: Frames,
    arguments: Mapping[str, Any],
    options: Options,
    changing: str | None = None,
    scope: Mapping[str, Any] | None = None,
) -> tuple[Fit, "FormulaSource"]:
    """Fit rows that come in chunks. `arguments` are an entry point's, as `locals()` gives them.

    `changing` is the advice if two readings differ, for rows that are made anew each time.
    """
    scope = _callers_variables() if scope is None else scope
    design, _, extras, options = _parse(
        dict.fromkeys(frames.names, np.empty(0)), arguments, options, scope
    )
    from gramfit.design.streamed import FormulaSource

    for argument, given, names in zip(extras._fields, extras, extras.names(), strict=True):
        if given is not None and (not names or (argument == "weights" and names != [given])):
            raise InputError("With a formula, ", Name(argument), " must name columns of the data.")
    if not frames.rereadable:
        options.check_one_pass("these batches can be read only once. Pass a list, or a function.")
    rows = FormulaSource(design, frames, extras, options)
    source: Source = Verified(rows, changing) if changing else rows
    return Fit(fit_source(source, options)._record, design), rows


def check_formula(formula: str | None, **columns: object) -> None:
    """A formula replaces the arguments that give the `columns`. The first is needed without one."""
    given = [name for name, value in columns.items() if value is not None]
    if formula is not None and given:
        raise InputError(Name("formula"), " names the columns, so leave out ", Name(given[0]), ".")
    if formula is None and (needed := next(iter(columns))) not in given:
        raise InputTypeError("Give ", Name(needed), " or ", Name("formula"), ".")


@answers_spellings
def fit_formula(
    formula: str,
    frame: DataLike,
    *,
    intercept: bool = True,
    weights: DataLike = None,
    weight_kind: str = "precision",
    alpha: float = 0.0,
    l1: float = 0.0,
    bounds: DataLike = None,
    solver: str = "auto",
    refine: bool | str = "auto",
    missing: str = "raise",
    cov: str | None = "classical",
    clusters: DataLike = None,
    lags: int | None = None,
    absorb: DataLike = None,
    categorical: Categorical = None,
) -> Fit:
    """Fit a formula such as "y ~ x + I(x**2) + C(group)" to the columns of a frame.

    Parameters
    ----------
    formula : str
        In formulaic's language. It is run as Python, so it must come from someone you trust. It
        can use `np`, `pd` and the caller's variables. "- 1" leaves out the intercept, and
        "| a + b:c" absorbs the effects of those columns.
    frame : pandas, polars or Arrow frame, or dict of columns
    weights, clusters, absorb : names of columns, or as in `gramfit.fit`, optional
    categorical : names of columns, optional
        Numbers that are categories, as if they stood in C().

    The other options are those of `gramfit.fit`. The result's `predict`, `predict_interval` and
    `score` take a raw frame.
    """
    arguments = dict(locals())
    design, rows, extras, options = _parse(
        frame, arguments, Options.of(arguments), _callers_variables()
    )
    design.check_terms(rows)
    source = design.learn(rows, extras, options, rows.n_rows)
    return Fit(fit_source(source, options)._record, design)

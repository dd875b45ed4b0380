"""From the columns of a frame to the values of a formula's factors, and the rows that have all."""

import ast
import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gramfit._errors import InputError, InputTypeError
from gramfit._types import DataLike, Flags
from gramfit.columns.column import Column, require_columns
from gramfit.columns.libraries import CATEGORIES, DATES, DURATIONS, NUMBERS, TEXT
from gramfit.columns.timeline import Timeline
from gramfit.design.evaluate import Evaluator, sees_gaps
from gramfit.design.factors import (
    Categories,
    Factors,
    holds_categories,
)
from gramfit.design.frame import Frame, as_series, long_integers
from gramfit.design.new_rows import applies_to_new_rows, digest_of
from gramfit.design.shifts import Earlier
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import (
    Factor,
    code_of,
    factors_of,
    labelled_by,
    tells_apart,
    uses,
)
from gramfit.design.values import Values, find_gaps, has_rows, take

_LABELS = TEXT, CATEGORIES, NUMBERS, DATES, DURATIONS


def _without(rows: Flags, gaps: Flags, advice: str | None, column: str, *, made: bool) -> Flags:
    """Drop the gaps, or with `advice` raise. They are in the frame, or code `made` them."""
    if not gaps.any():
        return rows
    for row in np.flatnonzero(rows & gaps)[: bool(advice)].tolist():
        fault = f"The frame has a missing value at row {row}, column {column!r}. "
        fault = f"{column} is NaN at row {row}. " if made else fault
        raise InputError(fault, advice or "", row=row, column=column)
    return rows & ~gaps


def _earlier(spec: FormulaSpec, frame: Frame) -> Earlier:
    """Units and times are read only if some lag asks."""

    @functools.cache
    def timeline() -> Timeline:
        labels = {part: frame.crossed(columns).labels() for part, columns in spec.timing.items()}
        calendar = spec.transforms.get("time", {}).get("calendar")
        times = Timeline(labels.get("unit"), labels["time"], calendar)
        spec.transforms.setdefault("time", {"calendar": times.calendar})
        return times

    return functools.cache(lambda steps: timeline().earlier(steps))


def evaluator_for(
    spec: FormulaSpec, frame: Frame, names: Iterable[str], learning: bool
) -> Evaluator:
    """An evaluator for code that reads these columns."""
    columns, integers = dict[str, Values](), dict[str, Values]()
    for name in names:
        column, number = frame[name], name in spec.numbers and name not in spec.texts
        series, gaps = as_series(column, number=number), column.gaps()
        if series.dtype.kind != "O":
            series = series.astype(object) if name in spec.texts else series
        elif learning:
            spec.texts.add(name)
        elif number and not gaps.all():
            fault = f"Column {name!r} holds text, but held numbers when fitted."
            raise InputTypeError(fault, column=name)
        elif number:
            series = pd.Series(np.full(len(series), np.nan))
        columns[name] = Values(series, gaps)
        if (exact := long_integers(column, series)) is not None:
            integers[name] = Values(exact, gaps)
    modules = {name: importlib.import_module(path) for name, path in spec.modules.items()}
    variables = modules | spec.variables
    earlier = _earlier(spec, frame) if spec.timed else None
    return Evaluator(
        columns,
        integers,
        variables,
        spec.transforms,
        spec.summaries,
        learning,
        spec.arithmetic,
        earlier,
        spec.limited,
    )


def _evaluate(spec: FormulaSpec, factor: Factor, evaluator: Evaluator, wanted: Flags) -> Values:
    (name, _), code, n_rows = factor, code_of(factor), len(wanted)
    with spec.explained(name):
        result = evaluator.evaluate(code, wanted)
    if evaluator.learning and np.isscalar(result) and [factor] in spec.sides["rhs"]:
        raise InputError(
            f"{name} is the one value {result!s}, and not a column, so as a term it would only "
            "repeat the intercept. Check its name, or leave it out."
        )
    if not isinstance(result, Values):
        data = np.full(n_rows, result) if np.isscalar(result) else result
        if not has_rows(data, n_rows):
            raise InputError(f"{name} does not give a value for each of the {n_rows} rows.")
        result = Values(take(data, slice(None)), np.zeros_like(wanted))
    result = Values(result.data, result.gaps | find_gaps(result.data))
    parts = [*(evaluator.columns[column] for column in evaluator.reads(code)), result]
    if evaluator.learning:
        with np.errstate(all="ignore"):
            if not applies_to_new_rows(evaluator, code, result, wanted):
                spec.digests[name] = digest_of(parts, wanted)
    elif name in spec.digests and spec.digests[name] != digest_of(parts, wanted):
        raise InputError(
            f"{name} depends on all the rows that it is given, so on other rows it would not "
            "mean what it did in the fit. Make it a column of the frame, or use a transform "
            "that keeps what it learns: center(), scale(), poly() or bs()."
        )
    return result


def _without_code(
    spec: FormulaSpec, factor: Factor, frame: Frame, side: str, learning: bool
) -> Any:
    """A factor that needs no code: a column of numbers, or the codes of one. Else None."""
    text, kind = factor
    name = text if kind == "lookup" else labelled_by(factor)
    if name not in spec.reads[side] or (kind != "lookup" and "C" in spec.variables):
        return None
    column = frame[name]
    if column.holds in (TEXT, CATEGORIES) and learning:
        spec.texts.add(name)
    coded = kind == "indicators" or (kind == "python" and name not in spec.numbers)
    if coded or name in spec.texts:
        labels = column.holds in _LABELS and (learning or text in spec.levels)
        return Categories(column.labels()) if labels else None
    return column if kind == "lookup" and column.holds == NUMBERS else None


def evaluate_factors(
    spec: FormulaSpec,
    frame: Frame,
    sides: Sequence[str],
    advice: str | None,
    given: Mapping[str, DataLike],
    *,
    learning: bool = False,
    search: bool = False,
    adapt: Callable[[Evaluator], Evaluator] | None = None,
) -> Factors:
    """The values of these sides' factors. `given` has the weights and labels, by role.

    A missing value raises with `advice`, or if that is None costs its row. A column that is a term
    by itself is not searched for NaN, which will show in the sums anyway, unless other factors must
    leave that row out or the caller asks for a `search`.
    """
    require_columns("The frame", frame.columns, (n for side in sides for n in spec.reads[side]))
    values, codes, alone = dict[str, Any](), dict[Factor, ast.expr](), set[str]()
    for side in sides:
        alone.update(term[0][0] for term in spec.sides[side] if len(term) == 1)
        for factor in factors_of(spec.sides[side]):
            values[factor[0]] = _without_code(spec, factor, frame, side, learning)
            if values[factor[0]] is None:
                codes[factor] = code_of(factor)
    categories = {k: data for k, data in values.items() if isinstance(data, Categories)}
    learns = bool(codes or categories)
    wanted = frame.present(given if learns else {}, labelled=advice is None)
    incomplete = {name for name, data in categories.items() if data.labels.codes.min(initial=0) < 0}
    search = search or spec.timed or bool(incomplete) or (learns and advice is None)

    kinds = dict(factor for side in sides for factor in factors_of(spec.sides[side]))
    # Rows that are sure to drop out add no levels, move no knots, and are held to no bounds.
    for text, data in values.items():
        if text in incomplete:
            name = text if text in frame.columns else labelled_by((text, kinds[text]))
            wanted = _without(wanted, data.labels.codes < 0, advice, name or text, made=False)
        elif isinstance(data, Column) and (search or (advice and text not in alone)):
            wanted = _without(wanted, data.gaps(), advice, text, made=False)
    factors = Factors(values, wanted, {})
    if not codes:
        return factors
    read = {name for code in codes.values() for name, role in uses(code) if role != "function"}
    names = (name for side in sides for name in spec.reads[side] if name in read)
    evaluator = evaluator_for(spec, frame, dict.fromkeys(names), learning)
    factors = _run(spec, codes, adapt(evaluator) if adapt else evaluator, advice, factors)
    for factor, code in codes.items() if factors.rows.any() else ():
        text = factor[0]
        if not (holds_categories(values[text]) if learning else text in spec.levels):
            continue
        with spec.explained(text):
            values[text] = Categories.of_result(values[text], factors.gaps.pop(text))
        # pandas has forgotten that these labels were cells of a file.
        for name in evaluator.reads(code)[:1] if tells_apart(factor) else ():
            if (labels := frame[name].labels()).levels.spelt:
                values[text] = values[text]._replace(labels=labels)
    return factors


def _run(
    spec: FormulaSpec,
    codes: Mapping[Factor, ast.expr],
    evaluator: Evaluator,
    advice: str | None,
    others: Factors,
) -> Factors:
    """Add the factors that are code to the `others`."""
    values, wanted = others.values, others.rows
    gaps = {text: np.zeros_like(wanted) for text, _ in codes}
    for (text, _), code in codes.items():
        for name in () if any(map(sees_gaps, ast.walk(code))) else evaluator.reads(code):
            gaps[text] |= (missing := evaluator.columns[name].gaps)
            wanted = _without(wanted, missing, advice, name, made=False)
    kept = wanted
    for factor in codes if wanted.any() else ():
        values[text := factor[0]], missing = _evaluate(spec, factor, evaluator, wanted)
        if advice and spec.timed:  # Every unit has a first row, so that is no fault.
            kept = kept & ~(missing & evaluator.unreached(codes[factor], len(missing)))
        kept = _without(kept, missing, advice, text, made=True)
        gaps[text] |= missing & wanted
    return Factors(values, kept, gaps)

"""From the columns of a frame to the values of a formula's factors, and the rows that have all."""

import ast
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from gramfit._errors import InputError
from gramfit._types import DataLike, Flags
from gramfit.columns.column import Column, require_columns
from gramfit.columns.libraries import CATEGORIES, DATES, DURATIONS, NUMBERS, TEXT
from gramfit.columns.precision import computed_from, hide_their_product
from gramfit.design.evaluate import Evaluator, sees_gaps
from gramfit.design.factors import Categories, Factors, Numbers, array_of, holds_categories
from gramfit.design.frame import Frame
from gramfit.design.new_rows import check_new_rows
from gramfit.design.sketches import Sketch
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import Factor, code_of, names_in, parts_of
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


def _without_code(spec: FormulaSpec, factor: Factor, column: Column) -> Numbers | Categories | None:
    """A factor that is this column, or C() of it and no more. None if it needs code even so."""
    (text, kind), parts = factor, parts_of(factor)
    if kind != "lookup" and (parts.has_options or not parts.tells_apart or "C" in spec.variables):
        return None
    if column.holds in (TEXT, CATEGORIES) and spec.learning:
        spec.texts.add(parts.name)
    coded = kind == "indicators" or (kind == "python" and parts.column not in spec.numbers)
    if coded or parts.column in spec.texts:
        labels = column.holds in _LABELS and (spec.learning or text in spec.levels)
        return Categories(column.labels()) if labels else None
    return Numbers({text: column}) if kind == "lookup" and column.holds == NUMBERS else None


def _run(spec: FormulaSpec, factor: Factor, evaluator: Evaluator, wanted: Flags) -> Values:
    (name, _), n_rows = factor, len(wanted)
    with spec.explained(name):
        result = evaluator.evaluate(code_of(factor), wanted)
    if spec.learning and np.isscalar(result) and [factor] in spec.sides["rhs"]:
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
    if evaluator.sketches is None:  # Else the allow-list has shown that it works row by row.
        check_new_rows(evaluator, factor, result, wanted)
    return result


def _run_all(
    evaluator: Evaluator, factors: Sequence[Factor], advice: str | None, wanted: Flags
) -> tuple[dict[Factor, Values], Flags]:
    """What these factors give, with the gaps that each is to blame for, and the rows left."""
    spec, results = evaluator.spec, {}
    gaps = {factor: np.zeros_like(wanted) for factor in factors}
    for factor in factors:
        code = code_of(factor)
        for name in () if any(map(sees_gaps, ast.walk(code))) else evaluator.reads(code):
            gaps[factor] |= (missing := evaluator.columns[name].gaps)
            wanted = _without(wanted, missing, advice, name, made=False)
    kept = wanted
    for factor in factors if wanted.any() else ():
        data, missing = _run(spec, factor, evaluator, wanted)
        if advice and spec.timed:  # Every unit has a first row, so that is no fault.
            kept = kept & ~(missing & evaluator.unreached(code_of(factor), len(missing)))
        kept = _without(kept, missing, advice, factor[0], made=True)
        results[factor] = Values(data, gaps[factor] | (missing & wanted))
    return results, kept


def _typed(spec: FormulaSpec, factor: Factor, data: object, frame: Frame) -> Numbers | Categories:
    text, parts = factor[0], parts_of(factor)
    with spec.explained(text):
        if not (holds_categories(data) if spec.learning else text in spec.levels):
            return Numbers.of_result(text, data)
        categories = Categories.of_result(data)
    # pandas has forgotten that these labels were cells of a file.
    read = parts.tells_apart and any(parts.name in names for names in spec.reads.values())
    if read and (labels := frame[parts.name].labels()).levels.spelt:
        return categories._replace(labels=labels)
    return categories


def _is_narrow(column: Column) -> bool:
    """Whether it holds floats that are coarser than float64."""
    if column.holds != NUMBERS:
        return False
    values = column.data if type(column.data) is np.ndarray else column[:1].numbers()
    return bool(values.dtype.kind == "f" and values.dtype.itemsize < 8)


def _mark_precision(spec: FormulaSpec, frame: Frame, numbers: Mapping[str, Numbers]) -> None:
    """Mark the factors that come from float32 columns, so that rank is judged at that precision.

    Factors that share a column share its rounding too, so they all count as exact.
    """
    if not (narrow := {name for name in spec.reads["rhs"] if _is_narrow(frame[name])}):
        return
    inputs = {f[0]: narrow & names_in([f]) for f in spec.factors(["rhs"]) if f[0] in numbers}
    counts = Counter(itertools.chain(*inputs.values()))
    single = {text: numbers[text].columns[text] for text in inputs if text in numbers[text].columns}
    for text, data in single.items():
        if any(counts[name] > 1 for name in inputs[text]):
            single[text] = array_of(data).astype(np.float64)
        elif inputs[text] and not isinstance(data, Column):
            single[text] = computed_from(data, (frame[name].numbers() for name in inputs[text]))
        numbers[text].columns[text] = single[text]
    for term in (term for term in spec.sides["rhs"] if len(term) > 1):
        operands = {text: array_of(single[text]) for text, _ in term if text in single}
        for text in operands if hide_their_product([*operands.values()]) else ():
            numbers[text].columns[text] = operands[text].astype(np.float64)


def evaluate_factors(
    spec: FormulaSpec,
    frame: Frame,
    sides: Sequence[str],
    advice: str | None,
    given: Mapping[str, DataLike],
    *,
    search: bool = False,
    sketches: dict[str, Sketch] | None = None,
) -> Factors:
    """The values of these sides' factors. `given` has the weights and labels, by role.

    A missing value raises with `advice`, or if that is None costs its row. A column that is a term
    by itself is not searched for NaN, which will show in the sums anyway, unless other factors must
    leave that row out or the caller asks for a `search`. For `sketches`, see `Evaluator`.
    """
    reads = dict.fromkeys(name for side in sides for name in spec.reads[side])
    require_columns("The frame", frame.columns, reads)
    direct, coded = dict[Factor, Numbers | Categories](), list[Factor]()
    for factor in spec.factors(sides):
        name = parts_of(factor).column
        if name in reads and (data := _without_code(spec, factor, frame[name])):
            direct[factor] = data
        else:
            coded.append(factor)
    codes = {f: data.labels.codes for f, data in direct.items() if isinstance(data, Categories)}
    learns = bool(coded or codes)
    rows = frame.present(given if learns else {}, labelled=advice is None)
    incomplete = {factor for factor in codes if codes[factor].min(initial=0) < 0}
    search = search or spec.timed or bool(incomplete) or (learns and advice is None)
    alone = {term[0] for side in sides for term in spec.sides[side] if len(term) == 1}

    # Rows that are sure to drop out add no levels, move no knots, and are held to no bounds.
    for factor in direct:
        searched = factor not in codes and (search or (advice and factor not in alone))
        if searched or factor in incomplete:
            name = parts_of(factor).name
            gaps = frame[name].gaps() if searched else codes[factor] < 0
            rows = _without(rows, gaps, advice, name, made=False)
    results: dict[Factor, Values] = {}
    if coded:
        evaluator = Evaluator.of(spec, frame, filter(names_in(coded).__contains__, reads), sketches)
        results, rows = _run_all(evaluator, coded, advice, rows)
    if not rows.any():
        return Factors({}, rows)

    values = {
        f[0]: direct.get(f) or _typed(spec, f, results[f].data, frame) for f in spec.factors(sides)
    }
    factors = Factors(values, rows)
    if "rhs" in sides and sketches is None:
        _mark_precision(spec, frame, factors.numbers)
    for (text, _), (_, gaps) in results.items():
        # What code gave outside the rows means nothing, and must not pass for a missing value.
        data = values[text]
        values[text] = (data.filled(~rows, 0) if isinstance(data, Numbers) else data).missing_at(
            gaps
        )
    return factors

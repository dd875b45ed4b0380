"""From the fields that `layout` declares to a result, checking that they agree."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any, BinaryIO, cast

import numpy as np

from gramfit._bounds import Bounds
from gramfit._errors import missing_extra
from gramfit._options import Options
from gramfit.design.protocol import Design
from gramfit.inference.fit_results import FitResults
from gramfit.inference.instruments import Instrumented
from gramfit.moments.levels import Accumulated
from gramfit.moments.rounding import Rounding
from gramfit.moments.sample_moments import SampleMoments
from gramfit.results.descent import Descent
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.results.page import Summary
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import LinearPredictor, Solution
from gramfit.sources.source import Schema
from gramfit.storage import layout, migration
from gramfit.storage.categories import with_categories
from gramfit.storage.container import DamagedError, read_container
from gramfit.storage.effects import read_effects
from gramfit.storage.fields import Fields, require
from gramfit.storage.fits import read_fits


def _label_sets(fields: Fields) -> tuple[tuple[str, str], ...]:
    pairs = fields.read(layout.LABEL_SETS)
    require(all(type(p) is list and [*map(type, p)] == [str, str] for p in pairs), "label_sets")
    require(len({*map(tuple, pairs)}) == len(pairs), "label_sets")
    return tuple((role, name) for role, name in pairs)


def _schema(fields: Fields) -> Schema:
    """Read this first: it fixes the lengths of the arrays' axes."""
    terms = Schema(**fields.take(layout.SCHEMA), label_sets=_label_sets(fields))
    d, k = terms.n_features, terms.n_targets
    require(d >= 0, "n_features")
    require(k == 1 or (k > 1 and not terms.single_target), "n_targets")
    require(terms.feature_names is None or len(terms.feature_names) == d, "feature_names")
    require(terms.target_names is None or len(terms.target_names) == k, "target_names")
    schema = with_categories(terms, fields.header)
    if (units := fields.read(layout.UNITS)) is not None:
        require(all(type(unit) is str for unit in units.values()), "units")
        schema = replace(schema, units=tuple(units.items()))
    fields.lengths |= {"d": d, "k": k, "d+k": d + k, "columns+2": schema.columns.n_features + k + 2}
    return schema


def _check_totals(totals: FitResults | SampleMoments) -> None:
    require(0 < totals.weight < np.inf if totals.n_rows else totals.weight == 0, "weight")
    require(totals.gaps is None or 0 < totals.gaps.max() <= totals.n_dropped, "gaps")


def _moments(fields: Fields) -> Accumulated | None:
    if not fields.arrays and not fields.has(layout.SCHEMA["n_features"]):
        return None
    schema = _schema(fields)
    roundoff = fields.read(layout.ROUNDOFF)
    rounding = None if roundoff is None else Rounding(roundoff, scanned=True)
    _check_totals(moments := SampleMoments(**fields.take(layout.MOMENTS), rounding=rounding))
    return Accumulated(schema, moments)


def _bounds(fields: Fields, schema: Schema) -> Bounds:
    """By name, since a list would be taken for the given columns and not their terms."""
    low, high = fields.read(layout.LOW), fields.read(layout.HIGH)
    require((low <= high).all() and (low < np.inf).all() and (high > -np.inf).all(), "low")
    terms = schema.labels()
    return Bounds(*(dict(zip(terms, side.tolist(), strict=True)) for side in (low, high)))


def _options(fields: Fields, schema: Schema) -> Options:
    try:
        return Options(
            **fields.take(layout.OPTIONS),
            bounds=_bounds(fields, schema) if fields.has(layout.LOW) else None,
            absorbed=bool(schema.absorb_names),
        )
    except (ValueError, OverflowError) as error:
        raise DamagedError(str(error).removesuffix(".")) from error


def _factor(fields: Fields, d: int) -> Factor | None:
    if not fields.has(layout.FACTOR["lower"]):
        return None
    factor = Factor(**fields.take(layout.FACTOR))
    columns = np.concatenate([factor.kept, factor.dropped])
    require((columns < d).all() and len(np.unique(columns)) == len(columns), "kept")
    return factor


def _line(fields: Fields) -> LinearPredictor:
    return LinearPredictor(**fields.take(layout.PREDICTOR))


def _results(fields: Fields) -> FitResults:
    schema = _schema(fields)
    options, d = _options(fields, schema), schema.n_features
    solution = Solution(
        predictor=_line(fields), factor=_factor(fields, d), **fields.take(layout.SOLUTION)
    )
    require(solution.rank is None or solution.rank <= d, "rank")
    kept = fields.lengths.get("r", 0)
    fields.lengths |= {"t": d + options.intercept, "s": kept + options.intercept, "1+d": 1 + d}
    two_stages = fields.has(layout.INSTRUMENTED["instruments"])
    results = FitResults(
        schema=schema,
        options=options,
        solution=solution,
        absorbed=read_effects(fields, schema) if options.absorbed else None,
        instrumented=Instrumented(**fields.take(layout.INSTRUMENTED)) if two_stages else None,
        **fields.take(layout.RESULTS),
    )
    _check_totals(results)
    require(results.n_rows, "n_rows")
    return results


def _with_formula(fields: Fields, result: Any) -> Any:
    """A Fit or Fits."""
    if "formula" not in fields.header:
        return result
    try:
        from gramfit.storage.formulas import read_formula, with_formula
    except ModuleNotFoundError as error:
        raise missing_extra("formula", "A model with a formula") from error
    schema = result._results.schema if isinstance(result, Fit) else result._schema
    design = read_formula(fields.header["formula"], fields.header["version"], schema)
    return with_formula(result, design)


def _one_stage(fields: Fields) -> Fit:
    design = Design(fields.read(layout.WEIGHT_COLUMN))
    fit: Fit = _with_formula(fields, Fit(_results(fields), design))
    return fit


def _fits(fields: Fields) -> Fits:
    schema = _schema(fields)
    fits = read_fits(fields, schema, _options(fields, schema), lambda inner: Fit(_results(inner)))
    return cast(Fits, _with_formula(fields, fits))


def _fit(fields: Fields) -> Fit:
    fit = _one_stage(fields)
    if not fields.has(layout.FIRST_STAGE):
        return fit
    first, instrumented = _one_stage(fields.nested(layout.FIRST_STAGE)), fit._results.instrumented
    require(instrumented and {*instrumented.instruments} <= {*first.feature_names}, "instruments")
    return Fit(fit._results, fit._design, first)


def _descent(fields: Fields) -> Descent:
    schema = _schema(fields)
    return Descent(_schema=schema, _line=_line(fields), **fields.take(layout.DESCENT))


def _summary(fields: Fields) -> Summary:
    summary = Summary(fields.read(layout.SUMMARY_TEXT))
    summary._html = fields.read(layout.SUMMARY_HTML)
    return summary


READERS: dict[str, Callable[[Fields], Any]] = {
    "fit": _fit,
    "groups": _fits,
    "fits": _fits,
    "moments": _moments,
    "descent": _descent,
    "line": _line,
    "columns": _schema,
    "summary": _summary,
}


def read(file: BinaryIO, name: str, kinds: Container[str]) -> Any:
    """What `fields_of` was given. `name` is for messages."""
    try:
        fields = Fields(*migration.upgrade(*read_container(file, name)))
        require((kind := fields.read(layout.KIND)) in kinds, "kind")
        return READERS[kind](fields)
    except DamagedError as error:
        raise ValueError(
            f"{name} is truncated or corrupt: {error}. Copy or save it again."
        ) from None

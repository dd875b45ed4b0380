"""From a result to the fields that `layout` declares."""

import os
from functools import singledispatch

from gramfit._atomic import atomic_write
from gramfit.moments.levels import Accumulated
from gramfit.results.descent import Descent
from gramfit.results.fit import Fit
from gramfit.results.fits import Fits
from gramfit.results.page import Summary
from gramfit.results.saving import save
from gramfit.solve.lasso.penalty import limits_of
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.source import Schema
from gramfit.storage import layout
from gramfit.storage.categories import describe_categories
from gramfit.storage.container import write_container
from gramfit.storage.effects import write_effects
from gramfit.storage.fields import Fields
from gramfit.storage.fits import write_fits


def _whole(value: object) -> Fields:
    """With what a pickle holds in its own way: a formula, which may be code, and a first stage."""
    fields = fields_of(value)
    if isinstance(value, Fit | Fits) and (formula := value._design.state()):
        from gramfit.storage.formulas import write_formula

        fields.header["formula"] = write_formula(formula)
    if isinstance(value, Fit) and value.first_stage:
        fields.nest(layout.FIRST_STAGE, _whole(value.first_stage))
    return fields


@save.register(object)
def write(value: object, path: str | os.PathLike[str]) -> None:
    fields = _whole(value)
    with atomic_write(path) as file:
        write_container(file, fields.header, fields.arrays)


def _start(kind: str, schema: Schema | None = None) -> Fields:
    fields = Fields({layout.KIND.name: kind})
    if schema:
        fields.put(layout.SCHEMA, schema)
        fields.write(layout.LABEL_SETS, schema.label_sets)
        fields.write(layout.UNITS, None if schema.units is None else dict(schema.units))
        fields.header |= describe_categories(schema)
    return fields


@singledispatch
def fields_of(value: object) -> Fields:
    raise TypeError(f"The saved format cannot hold a {type(value).__name__}.")


@fields_of.register
def _of_no_moments(nothing: None) -> Fields:
    return _start("moments")


@fields_of.register
def _of_moments(accumulated: Accumulated) -> Fields:
    fields = _start("moments", accumulated.schema)
    fields.put(layout.MOMENTS, accumulated.moments)
    if rounding := accumulated.moments.rounding:
        fields.write(layout.ROUNDOFF, rounding.roundoff)
    return fields


@fields_of.register
def _of_fit(fit: Fit) -> Fields:
    results = fit._results
    fields, solution = _start("fit", results.schema), results.solution
    fields.put(layout.OPTIONS, results.options)
    fields.write(layout.WEIGHT_COLUMN, fit._design.weight_column)
    fields.put(layout.RESULTS, results)
    fields.put(layout.SOLUTION, solution)
    fields.put(layout.PREDICTOR, solution.predictor)
    if results.options.bounds:
        low, high = limits_of(results.schema, results.options)
        fields.write(layout.LOW, low)
        fields.write(layout.HIGH, high)
    if solution.factor:
        fields.put(layout.FACTOR, solution.factor)
    if results.instrumented:
        fields.put(layout.INSTRUMENTED, results.instrumented)
    if results.absorbed:
        write_effects(fields, results.absorbed)
    return fields


@fields_of.register
def _of_fits(fits: Fits) -> Fields:
    # Only a pickle holds fits with no labels: windows, or groups whose labels are Python objects.
    fields = _start("fits" if fits._groups is None else "groups", fits._schema)
    write_fits(fields, fits, _of_fit)
    return fields


# Only pickles hold the kinds below.


@fields_of.register
def _of_descent(descent: Descent) -> Fields:
    fields = _start("descent", descent._schema)
    fields.put(layout.DESCENT, descent)
    fields.put(layout.PREDICTOR, descent._line)
    return fields


@fields_of.register
def _of_line(predictor: LinearPredictor) -> Fields:
    fields = _start("line")
    fields.put(layout.PREDICTOR, predictor)
    return fields


@fields_of.register
def _of_schema(schema: Schema) -> Fields:
    return _start("columns", schema)


@fields_of.register
def _of_summary(summary: Summary) -> Fields:
    fields = _start("summary")
    fields.write(layout.SUMMARY_TEXT, str(summary))
    fields.write(layout.SUMMARY_HTML, summary._html)
    return fields

"""What a formula must know of all the rows, found a chunk at a time and merged."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

from gramfit._errors import InputError, list_names
from gramfit._options import Options
from gramfit.columns.column import Column, open_column
from gramfit.columns.levels import Levels, about, cross, present
from gramfit.columns.merging import union
from gramfit.design.evaluate import Evaluator
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import Categories, Factors
from gramfit.design.formula import FormulaDesign
from gramfit.design.formulaic_internals import stated_levels
from gramfit.design.frame import Frame
from gramfit.design.gathered import copied
from gramfit.design.sizes import check_width
from gramfit.design.sketches import STATEFUL, Sketch, sketch_of
from gramfit.design.spec import SIDES
from gramfit.sources.roles import Roles
from gramfit.sources.table import Chunk, TableSource

NO_ROWS = "There is nothing to fit: no row is complete and has a weight above 0."


class Census(NamedTuple):
    """The count and the levels of the rows that are complete."""

    n_rows: float  # infinite if only the first chunk was seen
    levels: dict[str, Levels]  # of each category, unless the formula states them
    cells: dict[str, Levels]  # the combinations of levels in each crossing

    @property
    def size(self) -> int:
        return sum(map(len, [*self.levels.values(), *self.cells.values()]))

    def merge(self, other: "Census") -> "Census":
        levels, cells = _united(self.levels, other.levels), _united(self.cells, other.cells)
        return Census(self.n_rows + other.n_rows, levels, cells)


def _united(a: dict[str, Levels], b: dict[str, Levels]) -> dict[str, Levels]:
    both = a | b
    for name in a.keys() & b.keys():
        with about(name, name):
            both[name] = union(a[name], b[name])
    return both


def census_of(design: FormulaDesign, factors: Factors) -> Census:
    if not factors.rows.any():
        return Census(0, {}, {})
    levels, rows = dict[str, Levels](), None if factors.rows.all() else factors.rows
    for name, data in factors.values.items():
        if isinstance(data, Categories):
            with design.explained(name):
                levels |= {} if stated_levels(data.metadata) else {name: present(data.labels, rows)}
    cells = {
        key: present(cross([factors.values[name].labels for name in names]), rows)
        for key, names in design.crossings(factors.values).items()
    }
    return Census(int(np.count_nonzero(factors.rows)), levels, cells)


class _Survey(NamedTuple):
    """What one chunk adds to the transforms and levels that are still to be learnt."""

    sketches: dict[str, Sketch]
    census: Census
    row: dict[str, Column]  # one that is complete, from which the rest is learnt


def _sketching(function: str) -> Callable[..., Any]:
    """A transform that has yet to learn gives NaN, so that whatever it feeds waits for a pass."""

    @wraps(TRANSFORMS[function])  # so that it counts as stateful
    def transform(data: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        if not _state and (sketch := sketch_of(function, data, *args, **options)):
            _state["sketch"] = sketch
        if "sketch" in _state:
            return np.full(len(data), np.nan)
        return TRANSFORMS[function](data, *args, _state=_state, **options)

    return transform


def _survey(design: FormulaDesign, roles: Roles, chunk: Chunk) -> _Survey:
    states = defaultdict(dict, copy.deepcopy(design.transforms))

    def sketching(evaluator: Evaluator) -> Evaluator:
        variables = {name: _sketching(name) for name in STATEFUL} | evaluator.variables
        return replace(evaluator, variables=variables, transforms=states, learning=False)

    with chunk.placed():
        frame, scratch = Frame.of(chunk), replace(design, texts=set(design.texts))
        given = frame.values(roles, chunk)
        factors = evaluate_factors(
            scratch, frame, SIDES, None, given, learning=True, search=True, adapt=sketching
        )
    sketches = {key: state["sketch"] for key, state in states.items() if "sketch" in state}
    if not factors.rows.any():
        return _Survey(sketches, Census(0, {}, {}), {})
    names, at = design.columns(SIDES).names, int(factors.rows.argmax())
    row = {name: open_column(copied(frame[name][at : at + 1])) for name in names}
    return _Survey(sketches, census_of(design, factors), row)


def _merge(check: Callable[[dict[str, int]], None], a: _Survey, b: _Survey) -> _Survey:
    sketches, census = a.sketches | b.sketches, a.census.merge(b.census)
    for key in a.sketches.keys() & b.sketches.keys():
        sketches[key] = a.sketches[key].merge(b.sketches[key])
    check({name: len(levels) for name, levels in census.levels.items()})
    return _Survey(sketches, census, a.row or b.row)


def check_streamable(design: FormulaDesign, names: Sequence[str]) -> None:
    for fault in design.faults():
        raise InputError(
            f"In the formula, {fault} is neither a column nor known to work row by row. The "
            f"columns are {list_names(names, 30)}. For any code, load the table into a frame."
        )
    for fault in () if design.timing else design.faults(by_row=True):
        raise InputError(
            f"In the formula, {fault} must see other rows than its own, and here they come a chunk "
            "at a time. Make it a column, use center() or scale(), or load the table into a frame."
        )


def census_in_passes(
    design: FormulaDesign, table: TableSource, roles: Roles, options: Options
) -> tuple[Census, dict[str, Column]]:
    """Also teaches the design its transforms, and returns a complete row.

    Transforms take a pass, and one more for each that is inside another. Levels take one,
    unless the rows can be read only once: then the census is of the first chunk alone.
    """
    survey = partial(_survey, design, roles)
    check = partial(check_width, design.sides["rhs"], options, math.inf)
    while True:
        surveyed = survey(table.first())
        # Dummies can be added as levels appear, but a contrast needs all its levels first.
        contrasts = [name for name in surveyed.census.levels if name in design.contrasts()]
        terms = [*surveyed.sketches, *contrasts]
        if surveyed.row and not terms and not (surveyed.census.size and table.rereadable):
            return surveyed.census._replace(n_rows=math.inf), surveyed.row
        if not table.rereadable:
            subject = terms[0] if terms else "A first batch with no complete row"
            raise InputError(
                f"{subject} needs a pass of its own, and these rows can be read only once. Pass a "
                "table, a list of batches, or a function."
            )
        if not (surveyed := table.run(survey, partial(_merge, check))).sketches:
            break
        for key, sketch in surveyed.sketches.items():
            with design.explained(key):
                design.transforms[key] = sketch.state()
    if not surveyed.row:
        raise InputError(NO_ROWS)
    return surveyed.census, surveyed.row

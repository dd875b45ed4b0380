"""What a formula must know of all the rows, found a chunk at a time and merged."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, list_names
from gramfit._options import Options
from gramfit.columns.column import Column, open_column
from gramfit.design.encoding import Census
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.formula import FormulaDesign
from gramfit.design.frame import Frame
from gramfit.design.gathered import copied
from gramfit.design.sizes import check_width
from gramfit.design.sketches import Sketch
from gramfit.design.spec import SIDES
from gramfit.design.syntax import parts_of
from gramfit.sources.roles import Roles
from gramfit.sources.table import Chunk, TableSource

NO_ROWS = "There is nothing to fit: no row is complete and has a weight above 0."


class _Survey(NamedTuple):
    """What one chunk adds to the transforms and levels that are still to be learnt."""

    sketches: dict[str, Sketch]
    census: Census
    row: dict[str, Column]  # one that is complete, from which the rest is learnt


def _survey(design: FormulaDesign, roles: Roles, chunk: Chunk) -> _Survey:
    # Chunks may be surveyed in other threads, so each learns in a copy.
    learnt = {
        name: copy.deepcopy(vars(design)[name]) for name in ("texts", "transforms", "summaries")
    }
    sketches, scratch = dict[str, Sketch](), replace(design, **learnt)
    with chunk.placed():
        given = (frame := Frame.of(chunk)).values(roles, chunk)
        factors = evaluate_factors(
            scratch, frame, SIDES, None, given, search=True, sketches=sketches
        )
    row = {
        name: open_column(copied(frame[name][at : at + 1]))
        for at in np.flatnonzero(factors.rows)[:1].tolist()
        for name in design.columns(SIDES).names
    }
    return _Survey(sketches, Census.of(design, factors), row)


def _merge(check: Callable[[dict[str, int]], None], a: _Survey, b: _Survey) -> _Survey:
    sketches, census = a.sketches | b.sketches, a.census.merge(b.census)
    for key in a.sketches.keys() & b.sketches.keys():
        sketches[key] = a.sketches[key].merge(b.sketches[key])
    check(census.widths)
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
) -> tuple[Census, Frame]:
    """Also teaches the design its transforms, and returns a complete row.

    Transforms take a pass, and one more for each that is inside another. Levels take one,
    unless the rows can be read only once: then the census is of the first chunk alone.
    """
    survey = partial(_survey, design, roles)
    check = partial(check_width, design.sides["rhs"], options, math.inf)
    contrasts = {factor[0] for factor in design.factors() if parts_of(factor).has_contrast}
    while True:
        surveyed = survey(table.first())
        # Dummies can be added as levels appear, but a contrast needs all its levels first.
        terms = [*surveyed.sketches, *filter(contrasts.__contains__, surveyed.census.levels)]
        if surveyed.row and not terms and not (surveyed.census.size and table.rereadable):
            return surveyed.census._replace(n_rows=math.inf), Frame(surveyed.row)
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
    return surveyed.census, Frame(surveyed.row)

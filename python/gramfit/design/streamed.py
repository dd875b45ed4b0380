"""A formula on rows that come a chunk at a time: what it learns from them, and its columns."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from gramfit._errors import InputError, list_names
from gramfit._options import Options
from gramfit.columns.column import Column, open_column
from gramfit.design.encoding import Census
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import Factors
from gramfit.design.formula import FormulaDesign
from gramfit.design.frame import Frame
from gramfit.design.gathered import copied
from gramfit.design.protocol import Fitted
from gramfit.design.sizes import check_width
from gramfit.design.sketches import Sketch
from gramfit.design.spec import SIDES
from gramfit.design.syntax import parts_of
from gramfit.sources.bad_values import DROP_ADVICE
from gramfit.sources.chunks import open_placed
from gramfit.sources.memory import MemorySource
from gramfit.sources.roles import Roles
from gramfit.sources.source import Source
from gramfit.sources.table import Chunk, TableSource

NO_ROWS = "There is nothing to fit: no row is complete and has a weight above 0."


class _Survey(NamedTuple):
    """What one chunk adds to the transforms and levels that are still to be learnt."""

    sketches: dict[str, Sketch]
    census: Census
    row: dict[str, Column]  # one that is complete, from which the rest is learnt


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


def fitted_census(design: FormulaDesign, factors: Factors, rows: Source, fitted: Fitted) -> Census:
    """Of those `rows` that absorbed effects leave to be fitted."""
    flags, start = factors.rows.copy(), 0
    for block in rows.blocks():
        if (kept := fitted(block)) is not None:
            flags[start : start + len(block)] &= kept
        start += len(block)
    return Census.of(design, Factors(factors.values, flags))


class Reading(NamedTuple):
    """The work on each chunk. It holds no rows, so it can be sent to other processes."""

    design: FormulaDesign
    roles: Roles
    options: Options

    def evaluate(self, chunk: Chunk, frame: Frame | None = None) -> tuple[Factors, dict[str, Any]]:
        """The factors, and what each role has. `frame` is the chunk's, if that is open."""
        frame, advice = frame or Frame.of(chunk), None if self.options.drop else DROP_ADVICE
        given = frame.values(self.roles, chunk)
        return evaluate_factors(self.design, frame, SIDES, advice, given), given

    def open(self, unseen: str, chunk: Chunk) -> MemorySource:
        factors, given = self.evaluate(chunk)
        X, y = self.design.tables(factors, SIDES, unseen)
        return MemorySource(X, y, **given, drop=self.options.drop, needs_features=False)

    def fitted(self, fitted: Fitted, chunk: Chunk) -> Census:
        rows = open_placed(partial(self.open, "raise"), chunk)
        return fitted_census(self.design, self.evaluate(chunk)[0], rows, fitted)

    def merged(self, a: Census, b: Census) -> Census:
        """Raises as soon as there are too many levels."""
        both = a.merge(b)
        widths = {name: len(levels) for name, levels in both.levels.items()}
        check_width(self.design.sides["rhs"], self.options, math.inf, widths)
        return both

    def _survey(self, chunk: Chunk) -> _Survey:
        # Chunks may be surveyed in other threads, so each learns in a copy.
        design, sketches = self.design, dict[str, Sketch]()
        states = copy.deepcopy(design.transforms)
        design = replace(design, texts=set(design.texts), transforms=states, summaries={})
        with chunk.placed():
            given = (frame := Frame.of(chunk)).values(self.roles, chunk)
            factors = evaluate_factors(
                design, frame, SIDES, None, given, search=True, sketches=sketches
            )
        if not factors.rows.any():
            return _Survey(sketches, Census(0, {}, {}), {})
        names, at = design.columns(SIDES).names, int(factors.rows.argmax())
        row = {name: open_column(copied(frame[name][at : at + 1])) for name in names}
        return _Survey(sketches, Census.of(design, factors), row)

    def _merge(self, a: _Survey, b: _Survey) -> _Survey:
        sketches = a.sketches | b.sketches
        for key in a.sketches.keys() & b.sketches.keys():
            sketches[key] = a.sketches[key].merge(b.sketches[key])
        return _Survey(sketches, self.merged(a.census, b.census), a.row or b.row)

    def census(self, table: TableSource) -> tuple[Census, Frame]:
        """Also teaches the design its transforms, and returns a complete row.

        Transforms take a pass, and one more for each that is inside another. Levels take one,
        unless the rows can be read only once: then the census is of the first chunk alone.
        """
        design = self.design
        contrasts = {factor[0] for factor in design.factors() if parts_of(factor).has_contrast}
        while True:
            sketches, census, row = self._survey(table.first())
            # Dummies can be added as levels appear, but a contrast needs all its levels first.
            terms = [*sketches, *filter(contrasts.__contains__, census.levels)]
            if row and not terms and not (census.size and table.rereadable):
                return census._replace(n_rows=math.inf), Frame(row)
            if not table.rereadable:
                subject = terms[0] if terms else "A first batch with no complete row"
                raise InputError(
                    f"{subject} needs a pass of its own, and these rows can be read only once. "
                    "Pass a table, a list of batches, or a function."
                )
            sketches, census, row = table.run(self._survey, self._merge)
            if row and not sketches:
                return census, Frame(row)
            if not sketches:
                raise InputError(NO_ROWS)
            for key, sketch in sketches.items():
                with design.explained(key):
                    design.transforms[key] = sketch.state()

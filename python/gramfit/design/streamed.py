"""Learning a formula from a table: at once if the rows are at hand, and else in passes."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from gramfit._errors import InputError, InputTypeError, list_names
from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.data.categories import Keys
from gramfit.data.levels import Levels, unite
from gramfit.data.roles import Roles
from gramfit.data.source import Schema, Source
from gramfit.data.sources.chunks import open_placed, source_of
from gramfit.data.sources.memory import MemorySource
from gramfit.data.sources.table import Chunk, Needs, TableSource
from gramfit.design import coding
from gramfit.design.formula import NO_ROWS, SIDES, FormulaDesign
from gramfit.design.frame import Frame, as_series
from gramfit.design.protocol import Design
from gramfit.design.sketches import STATEFUL, Sketch, sketch_of
from gramfit.design.syntax import callee, name_of
from gramfit.design.values import unwrapped


def needs_to_predict(design: FormulaDesign, schema: Schema) -> tuple[Needs, set[str]]:
    """And the columns that held text, as opposed to numbers that stood for categories."""
    texts = set(design.texts)
    for name, code in design.codes(["rhs"]).items():
        if name in design.levels and not any(isinstance(v, str) for v in design.levels[name]):
            texts -= {name_of(getattr(code, "args", [code])[0] if callee(code) == "C" else code)}
    needs = design.needs(schema, target=False)
    return needs._replace(exact={*needs.exact, *needs.labels}), texts


class _Survey(NamedTuple):
    """What some rows tell of the things that are not learnt yet."""

    sketches: dict[str, Sketch]
    levels: dict[str, pd.Series]  # the distinct values of each category
    row: dict[str, pd.Series]  # one that is complete, from which the rest is learnt


def _sketching(function: str) -> Callable[..., Any]:
    """A transform that has yet to learn gives NaN, so that whatever it feeds waits for a pass."""

    def transform(data: Any, *args: Any, _state: dict[str, Any], **options: Any) -> Any:
        if not _state and (sketch := sketch_of(function, data, *args, **options)):
            _state["sketch"] = sketch
        if "sketch" in _state:
            return np.full(len(data), np.nan)
        return TRANSFORMS[function](data, *args, _state=_state, **options)

    transform.__is_stateful_transform__ = True  # type: ignore[attr-defined]
    return transform


def _survey(design: FormulaDesign, roles: Roles, chunk: Chunk) -> _Survey:
    with chunk.placed():
        frame, states = Frame(chunk.table), defaultdict(dict, copy.deepcopy(design.transforms))
        evaluator = replace(design, texts=set(design.texts)).evaluator(frame, SIDES, True)
        variables = {name: _sketching(name) for name in STATEFUL} | evaluator.variables
        evaluator = replace(evaluator, variables=variables, transforms=states, learning=False)
        present = frame.present(roles.values(chunk))
        values, rows, _ = design.factors(evaluator, SIDES, None, present)
    sketches = {key: state["sketch"] for key, state in states.items() if "sketch" in state}
    if not rows.any():
        return _Survey(sketches, {}, {})
    levels = {
        name: pd.Series(unwrapped(data)).drop_duplicates().copy()
        for name, data in values.items()
        if coding.holds_categories(data) and not coding.stated_levels(data)
    }
    names, at = design.columns(SIDES).names, int(rows.argmax())
    row = {name: as_series(frame[name][at : at + 1], number=False).copy() for name in names}
    return _Survey(sketches, levels, row)


def _merge(check: Callable[[dict[str, int]], None], a: _Survey, b: _Survey) -> _Survey:
    sketches, levels = a.sketches | b.sketches, a.levels | b.levels
    for key in a.sketches.keys() & b.sketches.keys():
        sketches[key] = a.sketches[key].merge(b.sketches[key])
    for name in a.levels.keys() & b.levels.keys():
        both = [a.levels[name], b.levels[name]]
        try:
            unite([Levels.of(series.tolist()) for series in both])
        except TypeError as error:
            raise InputTypeError(f"In {name}: {error}", column=name) from None
        levels[name] = pd.concat(both, ignore_index=True).drop_duplicates()
    check({name: len(values) for name, values in levels.items()})
    return _Survey(sketches, levels, a.row or b.row)


def _check_streamable(design: FormulaDesign, names: Sequence[str]) -> None:
    for fault in design.faults():
        raise InputError(
            f"In the formula, {fault} is neither a column nor known to work row by row. The "
            f"columns are {list_names(names, 30)}. For any code, load the table into a frame."
        )
    for fault in design.faults(by_row=True):
        raise InputError(
            f"In the formula, {fault} must see other rows than its own, and here they come a chunk "
            "at a time. Make it a column, use center() or scale(), or load the table into a frame."
        )


def _open(design: FormulaDesign, roles: Roles, drop: bool, chunk: Chunk) -> MemorySource:
    return design.source(Frame(chunk.table), roles.values(chunk), drop=drop)


class FormulaLearner:
    design: Design

    def __init__(
        self,
        formula: str,
        table: TableSource,
        roles: Roles,
        beside: Mapping[str, DataLike],
        categorical: Keys,
        scope: Mapping[str, Any],
        options: Options,
    ) -> None:
        # Parsing adds the caller's columns to a frame that is at hand, so that one is kept.
        self._frame = None if table.n_rows is None else Frame(table.first().table)
        frame = self._frame or Frame(dict.fromkeys(table.names, np.empty(0)))
        design = FormulaDesign.parse(
            formula,
            frame,
            scope,
            roles,
            categorical,
            intercept=options.intercept,
            absorbs=options.absorbed,
        )
        if self._frame is None:
            _check_streamable(design, table.names)
        self.design = self._design = design
        self.roles = roles.adding("absorb", design.absorbed)
        absorbed = options.absorbed or bool(design.absorbed)
        self.options = replace(options, intercept=design.intercept, absorbed=absorbed)

    def needs(self) -> Needs:
        return self.roles.needs(self._design.columns(SIDES))

    def _learn_at_once(self, chunk: Chunk) -> MemorySource:
        frame = self._frame or Frame(chunk.table)
        self._design.check_terms(frame)
        given = self.roles.values(Chunk(frame.columns, chunk.beside))
        return self._design.learn(frame, given, self.options, frame.n_rows)

    def _learn_in_passes(self, table: TableSource) -> dict[str, Any]:
        """Transforms take a pass, and one more for each that is inside another. Levels take one."""
        design, first = self._design, table.first()
        with first.placed():
            design.check_terms(Frame(first.table))
        survey = partial(_survey, design, self.roles)
        check = partial(coding.check_width, design.sides["rhs"], self.options, math.inf)
        while True:
            found = survey(first)
            if (terms := [*found.sketches, *found.levels]) or not found.row:
                if not table.rereadable:
                    subject = terms[0] if terms else "A first batch with no complete row"
                    raise InputError(
                        f"{subject} needs a pass of its own, and these rows can be read only "
                        "once. Pass a table, a list of batches, or a function."
                    )
                found = table.run(survey, partial(_merge, check))
            if not found.sketches:
                break
            for key, sketch in found.sketches.items():
                with design.explained(key):
                    design.transforms[key] = sketch.state()
        if not found.row:
            raise InputError(NO_ROWS)
        design.levels.update({name: coding.levels_of(own) for name, own in found.levels.items()})
        return found.row

    def learn(self, table: TableSource) -> Source:
        if table.n_rows is not None:
            return open_placed(self._learn_at_once, table.first())
        sample = table.sample()
        with sample.placed():
            present = np.empty((sample.n_rows, 1))
            sets = MemorySource(present, present, **self.roles.values(sample)).schema.label_sets
        row = Frame(self._learn_in_passes(table))
        schema = self._design.learn(row, {}, self.options, math.inf).schema
        schema = replace(schema, label_sets=sets)
        opening = partial(_open, self._design, self.roles, self.options.drop)
        return source_of(table, opening, lambda: schema)

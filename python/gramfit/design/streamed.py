"""A formula on rows that come a chunk at a time. It learns in passes of its own."""

import ast
import copy
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from gramfit._errors import InputError, InputTypeError, list_names
from gramfit._options import Options
from gramfit.data.source import Block, Source, T
from gramfit.data.sources.frames import Chunk, Frames, Needs
from gramfit.data.views import objects, unite
from gramfit.design import coding
from gramfit.design.evaluate import needs_integers, shifts
from gramfit.design.formula import NO_ROWS, SIDES, FormulaDesign
from gramfit.design.frame import Extras, Frame, as_series
from gramfit.design.sketches import STATEFUL, Sketch, sketch_of
from gramfit.design.syntax import callee, name_of, uses
from gramfit.design.values import unwrapped


def needs_of(design: FormulaDesign, sides: Sequence[str], extras: Extras) -> Needs:
    weights, clusters, _ = extras.names()
    labels = [*clusters, *itertools.chain(*design.absorbed.values())]
    nodes = (node for code in design.codes(sides).values() for node in ast.walk(code))
    exact = {name for node in nodes if needs_integers(node) for name, _ in uses(node)}
    values = [*(name for side in sides for name in design.reads[side]), *weights]
    return Needs(dict.fromkeys(values), {*exact, *design.texts, *labels}, dict.fromkeys(labels))


def needs_to_predict(design: FormulaDesign, absorbed: Sequence[str]) -> tuple[Needs, set[str]]:
    """And the columns that held text, as opposed to numbers that stood for categories."""
    texts = set(design.texts)
    for name, code in design.codes(["rhs"]).items():
        if any(map(shifts, ast.walk(code))):
            raise InputError(
                f"{name} must see other rows than its own, and here they come a chunk at a time. "
                "In Python, load the model and call its predict on the whole frame."
            )
        if name in design.levels and not any(isinstance(v, str) for v in design.levels[name]):
            texts -= {name_of(getattr(code, "args", [code])[0] if callee(code) == "C" else code)}
    return needs_of(design, ["rhs"], Extras(clusters=() if design.absorbed else absorbed)), texts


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


def _survey(design: FormulaDesign, extras: Extras, chunk: Chunk) -> _Survey:
    with chunk.placed():
        frame, states = Frame(chunk.frame), defaultdict(dict, copy.deepcopy(design.transforms))
        evaluator = replace(design, texts=set(design.texts)).evaluator(frame, SIDES, True)
        variables = {name: _sketching(name) for name in STATEFUL} | evaluator.variables
        evaluator = replace(evaluator, variables=variables, transforms=states, learning=False)
        present = frame.present(frame.extras(extras, design.absorbed))
        values, rows, _ = design.factors(evaluator, SIDES, None, present)
    sketches = {key: state["sketch"] for key, state in states.items() if "sketch" in state}
    if not rows.any():
        return _Survey(sketches, {}, {})
    levels = {
        name: pd.Series(unwrapped(data)).drop_duplicates().copy()
        for name, data in values.items()
        if coding.holds_categories(data) and not coding.stated_levels(data)
    }
    needs, at = needs_of(design, SIDES, extras), int(rows.argmax())
    names = {*needs.values, *needs.labels}
    row = {name: as_series(frame[name][at : at + 1], number=False).copy() for name in names}
    return _Survey(sketches, levels, row)


def _merge(check: Callable[[dict[str, int]], None], a: _Survey, b: _Survey) -> _Survey:
    sketches, levels = a.sketches | b.sketches, a.levels | b.levels
    for key in a.sketches.keys() & b.sketches.keys():
        sketches[key] = a.sketches[key].merge(b.sketches[key])
    for name in a.levels.keys() & b.levels.keys():
        both = [a.levels[name], b.levels[name]]
        try:
            unite([objects(series.tolist()) for series in both])
        except TypeError as error:
            raise InputTypeError(f"In {name}: {error}", column=name) from None
        levels[name] = pd.concat(both, ignore_index=True).drop_duplicates()
    check({name: len(values) for name, values in levels.items()})
    return _Survey(sketches, levels, a.row or b.row)


def _visit(
    open_rows: Callable[[Frame], Any],
    visit: Callable[[Block], T],
    merge: Callable[[T, T], T],
    chunk: Chunk,
) -> T:
    with chunk.placed():
        return reduce(merge, map(visit, open_rows(Frame(chunk.frame)).blocks()))


class FormulaSource(Source):
    """The columns of a formula, made anew for each chunk. Making one teaches the design."""

    def __init__(
        self, design: FormulaDesign, frames: Frames, extras: Extras, options: Options
    ) -> None:
        for fault in design.faults():
            raise InputError(
                f"In the formula, {fault} is neither a column nor known to work row by row. The "
                f"columns are {list_names(frames.names, 30)}. For any code, use fit_formula."
            )
        for fault in design.faults(by_row=True):
            raise InputError(
                f"In the formula, {fault} must see other rows than its own, and here they come a "
                "chunk at a time. Make it a column, use center() or scale(), or use fit_formula."
            )
        self._frames, self.rereadable = frames, frames.rereadable
        row = Frame(self._learn(design, extras, options))
        self.schema = design.learn(row, extras, options, math.inf).schema
        self._open = partial(design.source, extras=extras, drop=options.drop)

    def _learn(self, design: FormulaDesign, extras: Extras, options: Options) -> dict[str, Any]:
        """Transforms take a pass, and one more for each that is inside another. Levels take one."""
        first = self._frames.start(needs_of(design, SIDES, extras))
        with first.placed():
            design.check_terms(Frame(first.frame))
        survey = partial(_survey, design, extras)
        check = partial(coding.check_width, design.sides["rhs"], options, math.inf)
        while True:
            found = survey(first)
            if (terms := [*found.sketches, *found.levels]) or not found.row:
                if not self.rereadable:
                    subject = terms[0] if terms else "A first batch with no complete row"
                    raise InputError(
                        f"{subject} needs a pass of its own, and these batches can be read only "
                        "once. Pass a list, or a function."
                    )
                self.passes += 1
                found = self._frames.run(survey, partial(_merge, check))
            if not found.sketches:
                break
            for key, sketch in found.sketches.items():
                with design.explained(key):
                    design.transforms[key] = sketch.state()
        if not found.row:
            raise InputError(NO_ROWS)
        design.levels.update({name: coding.levels_of(own) for name, own in found.levels.items()})
        return found.row

    def blocks(self) -> Iterator[Block]:
        for chunk in self._frames.chunks():
            yield from self._open(Frame(chunk.frame)).blocks()

    def _run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self._frames.run(partial(_visit, self._open, visit, merge), merge)

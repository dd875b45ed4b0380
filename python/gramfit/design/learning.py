"""Making a formula's design, by learning its levels and transforms from the rows of a table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gramfit._errors import InputError, InputTypeError, Name, list_names
from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.columns.categories import Keys
from gramfit.columns.label_sets import crossed, open_sets
from gramfit.columns.levels import Levels, about, used
from gramfit.columns.libraries import TEXT
from gramfit.design import slips
from gramfit.design.binding import bind_names, declared_categories, stated_references, timing_of
from gramfit.design.categories import warn_of_lookalikes
from gramfit.design.cells import Product
from gramfit.design.encoding import build_side, encode_factors, mark_precision, match_levels
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import Categories, Factors, cells_of, is_flag, listed
from gramfit.design.formula import FormulaDesign
from gramfit.design.formula_stages import formula_stages
from gramfit.design.formulaic_internals import stated_levels
from gramfit.design.frame import Frame
from gramfit.design.growing import GrowingFormula
from gramfit.design.parser import parse
from gramfit.design.protocol import Design, Explained, Fitted
from gramfit.design.sizes import check_width, count_columns, width_of
from gramfit.design.spec import SIDES
from gramfit.design.stages import Stages
from gramfit.design.streamed import NO_ROWS, Census, census_in_passes, census_of, check_streamable
from gramfit.design.syntax import INTERCEPT, factors_of
from gramfit.sources.bad_values import DROP_ADVICE, labels_of, raise_for_bad_value
from gramfit.sources.chunks import open_placed, source_of
from gramfit.sources.memory import NO_TARGETS, MemorySource
from gramfit.sources.roles import SLOPES, Roles
from gramfit.sources.source import Schema, Source
from gramfit.sources.table import Chunk, Needs, TableSource


def _check_roles(n_rows: int, given: Mapping[str, DataLike]) -> None:
    """Raise for a missing weight, label or variable of a slope."""
    for block in MemorySource(np.zeros(n_rows), NO_TARGETS, **given).blocks():
        raise_for_bad_value(block)
        for role in given:
            if any(labels.gaps().any() for labels in block.sets(role)):
                labels_of(block, role)


def _open(
    design: FormulaDesign, roles: Roles, drop: bool, unseen: str, chunk: Chunk
) -> MemorySource:
    frame = Frame.of(chunk)
    return design.source(frame, frame.values(roles, chunk), unseen, drop=drop)


def _fitted_census(
    design: FormulaDesign, frame: Frame, given: Mapping[str, DataLike], rows: Source, fitted: Fitted
) -> Census:
    factors, start = evaluate_factors(design, frame, SIDES, None, given), 0
    for block in rows.blocks():
        if (kept := fitted(block)) is not None:
            factors.rows[start : start + len(block)] &= kept
        start += len(block)
    return census_of(design, factors)


def _fitted_in_chunk(
    design: FormulaDesign, roles: Roles, drop: bool, fitted: Fitted, chunk: Chunk
) -> Census:
    frame, rows = Frame.of(chunk), open_placed(partial(_open, design, roles, drop, "raise"), chunk)
    return _fitted_census(design, frame, frame.values(roles, chunk), rows, fitted)


class FormulaLearner:
    design: Design
    products: Sequence[Product] = ()
    _census: Census
    # If the table is read a chunk at a time: a complete row, and the sets of its labels.
    _row: dict[str, Any]
    _label_sets: tuple[tuple[str, str], ...]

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
        if not isinstance(formula, str):
            raise TypeError(f'formula must be text such as "y ~ x"; got {type(formula).__name__}.')
        # Binding adds the caller's columns to a frame that is at hand, so that one is kept.
        self._frame = None if table.n_rows is None else Frame.of(table.first())
        frame = self._frame or Frame(dict.fromkeys(table.names, np.empty(0)))
        self._parsed = parse(formula, tuple(frame.columns), frozenset(roles.columns()))
        left, right, sets, _, slopes, *_ = self._parsed
        self.instrumented = bool(self._parsed.instruments)
        if sets and options.absorbed:
            raise InputError("Effects come both after the | and in ", Name("absorb"), ". Use one.")
        # Absorbed effects hold the constant, so categories have a reference beside them.
        absorbed = options.absorbed or bool(sets)
        if absorbed or not options.intercept:
            right = [INTERCEPT] * absorbed + [term for term in right if term != INTERCEPT]
        sides = {"lhs": left, "rhs": right}
        bound = bind_names(sides, frame, scope)
        self._declared = declared_categories(
            categorical, list(frame.columns), bound["reads"]["rhs"]
        )
        self.design = self._design = design = FormulaDesign(
            formula,
            sides,
            **bound,
            weight_column=next(iter(roles.columns(["weights"])), None),
            absorbed=sets
            or {key: list(columns) for key, columns in roles.named.get("absorb", {}).items()},
            slopes=slopes,
            # A penalty would make the fit depend on which level is the reference.
            all_levels=bool(options.alpha or options.l1),
            texts=set(self._declared),
        )
        given = {*roles.named, *beside, *["absorb"] * absorbed}
        design.timing.update(timing_of(design, roles, given))
        if self._frame is None:
            check_streamable(design, table.names)
        self._references = stated_references(design, scope)
        self.roles = roles.adding("absorb", design.absorbed).adding(SLOPES, slopes)
        if (design.intercept, absorbed) != (options.intercept, options.absorbed):
            options = replace(options, intercept=design.intercept, absorbed=absorbed)
        self.options = options

    def needs(self) -> Needs | None:
        return None if self._frame else self.roles.needs(self._design.columns(SIDES))

    def _bare(self) -> list[str]:
        """The columns that are factors by themselves, and were not said to be categories."""
        design = self._design
        return [
            name
            for side in SIDES
            for name, kind in factors_of(design.sides[side])
            if kind == "lookup" and name in design.reads[side] and name not in self._declared
        ]

    def _learn_levels(self, factors: Factors, census: Census) -> None:
        design, targets = self._design, {term[0][0] for term in self._parsed.left}
        for name, category in factors.values.items():
            if not isinstance(category, Categories):
                continue
            if name in targets:
                raise InputTypeError(f"The target {name} holds categories. Convert it to numbers.")
            if (levels := census.levels.get(name)) is not None:
                warn_of_lookalikes(name, levels)
                design.levels[name] = listed(levels)
                design.spelt.update([name] * levels.spelt)
                continue
            design.levels[name] = stated_levels(category.metadata)
            if (
                new := (match_levels(design, name, category).places < 0)
                & used(category.labels, factors.rows)
            ).any():
                values = list_names(listed(category.labels.levels[new]))
                raise InputError(f"{values} in {name} is not among the levels.")
        design.cells.clear()
        for key, names in design.crossings(factors.values).items():
            if len(cells := census.cells[key]) < math.prod(len(design.levels[n]) for n in names):
                matched = list(
                    map(partial(match_levels, design), names, map(Categories, cells.parts))
                )
                design.cells[key] = sorted(cells_of(matched).tolist())

    def _place_references(self, *, final: bool) -> None:
        """Until the levels are `final`, a reference may be in rows that are yet to come."""
        design = self._design
        for name, labels in self._references.items():
            levels, places = Levels.of(design.levels[name], spelt=name in design.spelt), set[int]()
            for label in labels:
                with about(name, name):
                    places.add(place := int(levels.find(Levels.of([label]))[0]))
                if place < 0 and final:
                    raise InputError(
                        f"The reference {label!r} of {name} is not among the levels of the fitted "
                        f"rows: {list_names(design.levels[name])}."
                    )
            design.stated[name] = sorted(places - {-1})

    def _refuse_slips(self, frame: Frame, factors: Factors, n_rows: float) -> None:
        design, right = self._design, self._design.sides["rhs"]
        met = {name for term in right if len(term) > 1 for name, _ in term}
        flags = [name for name, data in factors.values.items() if name in met and is_flag(data)]
        slips.refuse_ratios(self._parsed.nestings, {*flags, *design.levels})
        slips.refuse_lone_flags(right, flags, design.levels, design.absorbed.values())
        if not design.levels or n_rows == math.inf:
            return
        widths = {
            name: len(design.levels[name]) if name in design.levels else width_of(data)
            for name, data in factors.values.items()
        }
        n_terms = count_columns(right, widths)[0] - len(design.levels)
        for name in filter(design.levels.__contains__, self._bare()):
            if frame[name].holds == TEXT:
                slips.refuse_numerals(name, design.levels[name])
            slips.refuse_id(name, widths[name], n_terms, n_rows, self.options)
        check_width(right, self.options, n_rows if self._frame else math.inf, widths)

    def _learn(
        self, frame: Frame, given: Mapping[str, DataLike], census: Census | None, unseen: str
    ) -> MemorySource:
        """Learn from the frame. If it is only a part of the table, `census` describes the whole."""
        design, drop = self._design, self.options.drop
        factors = evaluate_factors(
            design, frame, SIDES, None if drop else DROP_ADVICE, given, learning=True
        )
        if not factors.rows.any():
            raise InputError(NO_ROWS)
        self._census = census = census or census_of(design, factors)
        self._learn_levels(factors, census)
        self._place_references(final=census.n_rows < math.inf)
        self._refuse_slips(frame, factors, census.n_rows)
        encode_factors(design, factors, unseen)
        mark_precision(design, frame, factors)
        right, left = (build_side(design, side, factors) for side in SIDES)
        design.names.update(rhs=right.names, lhs=left.names)
        design.products.clear()
        design.products.update(right.made)
        for product, codings in right.codings.items():
            for name, factor in codings.items():
                if factor.references is not None:
                    design.references.setdefault(product, {})[name] = list(factor.references)
        self.products = [Product(right.made[key], right.codings[key]) for key in right.made]
        if not right.names and not design.intercept:
            raise InputError(f"The formula {design.formula!r} has no terms on its right side.")
        if design.timed and not drop:  # Only the rows that have no lag are to be dropped.
            _check_roles(frame.n_rows, given)
        drop = drop or design.timed
        source = MemorySource(right.table, left.table, **given, drop=drop, needs_features=False)
        source.schema = replace(source.schema, products=design.term_map())
        return source

    def _learn_at_once(self, census: Census | None, unseen: str, chunk: Chunk) -> MemorySource:
        frame = self._frame or Frame.of(chunk)
        return self._learn(frame, frame.values(self.roles, chunk), census, unseen)

    def _rows(self, table: TableSource, census: Census | None, unseen: str) -> Source:
        if table.n_rows is not None:
            return open_placed(partial(self._learn_at_once, census, unseen), table.first())
        schema = self._learn(Frame(self._row), {}, census, unseen).schema
        schema = replace(schema, label_sets=self._label_sets)
        opening = partial(_open, self._design, self.roles, self.options.drop, unseen)
        return source_of(table, opening, lambda: schema)

    def learn(self, table: TableSource) -> Source:
        with (first := table.first()).placed():
            frame = self._frame or Frame.of(first)
            for part, (name, *_) in self._design.timing.items():
                role = "groups" if part == "unit" and "unit" not in first.beside else part
                if sets := open_sets(first.beside.get(role), role, frame.n_rows):
                    frame.columns[name] = crossed([*sets.values()])
            for name in self._bare():
                slips.refuse_dates(name, frame[name])
        if table.n_rows is not None:
            self._frame = frame
            return self._rows(table, None, "raise")
        with (sample := table.sample()).placed():
            present = np.empty((sample.n_rows, 1))
            given = self.roles.values(sample)
            self._label_sets = MemorySource(present, present, **given).schema.label_sets
        census, self._row = census_in_passes(self._design, table, self.roles, self.options)
        source = self._rows(table, census, "raise")
        if table.rereadable or not census.size:
            return source
        finish, row = partial(self._rows, table, unseen="raise"), Frame(self._row)
        return GrowingFormula(table, source, self._design, self.roles, self.options, row, finish)

    def narrowed(self, table: TableSource, source: Source, fitted: Fitted) -> Source | None:
        design, roles = self._design, self.roles
        if not self._census.size:
            return None
        if frame := self._frame:
            census = _fitted_census(
                design, frame, frame.values(roles, table.first()), source, fitted
            )
        else:
            visit = partial(_fitted_in_chunk, design, roles, self.options.drop, fitted)
            census = table.run(visit, Census.merge)
        return None if census.size == self._census.size else self._rows(table, census, "ignore")

    def reduced(self, table: TableSource, explained: Explained) -> Source | None:
        """The columns of C(g):x add up to x, so if the effects explain x, one must go."""
        design, changed = self._design, False
        for product in () if design.all_levels else self.products:
            for axis, (name, factor) in enumerate(product.factors.items()):
                if factor.references != [] or name in design.stated:
                    continue
                if explained(np.moveaxis(product.grid(), axis, -1).reshape(-1, factor.width)):
                    design.references[":".join(product.factors)][name], changed = [0], True
                    break
        return self._rows(table, self._census, "ignore") if changed else None

    def stages(self, schema: Schema) -> Stages:
        parsed = self._parsed
        return formula_stages(self._design, parsed.endogenous, parsed.instruments, schema)

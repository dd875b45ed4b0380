"""Making a formula's design, by learning its levels and transforms from the rows of a table."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gramfit._errors import InputError
from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.columns.categories import Keys
from gramfit.columns.label_sets import crossed, open_sets
from gramfit.columns.levels import Levels
from gramfit.design.binding import bind, stated_references
from gramfit.design.coding import Built, build_side
from gramfit.design.encoding import Census, learn_levels, match_levels
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import Categories, Factors
from gramfit.design.formula import FormulaDesign
from gramfit.design.formula_stages import formula_stages
from gramfit.design.frame import Frame
from gramfit.design.parser import parse
from gramfit.design.protocol import Explained, Fitted, GrowingSource, Learner, Settled
from gramfit.design.sizes import check_width, count_columns
from gramfit.design.slips import refuse_category, refuse_dates, refuse_terms
from gramfit.design.spec import SIDES
from gramfit.design.stages import Stages
from gramfit.design.streamed import NO_ROWS, Reading, check_streamable, fitted_census
from gramfit.sources.bad_values import labels_of, raise_for_bad_value
from gramfit.sources.chunks import open_placed, source_of
from gramfit.sources.memory import NO_TARGETS, MemorySource
from gramfit.sources.roles import SLOPES, Roles
from gramfit.sources.source import Schema, Source
from gramfit.sources.table import Chunk, Needs, TableSource

Given = Mapping[str, DataLike]  # the weights and labels of some rows, by role


def _check_roles(n_rows: int, given: Given) -> None:
    """Raise for a missing weight, label or variable of a slope."""
    for block in MemorySource(np.zeros(n_rows), NO_TARGETS, **given).blocks():
        raise_for_bad_value(block)
        for role in given:
            if any(labels.gaps().any() for labels in block.sets(role)):
                labels_of(block, role)


class FormulaLearner(Learner):
    """It learns from a census of all the rows, and the factors of those that are at hand.

    If the table is read a chunk at a time, one complete row stands for them.
    """

    design: FormulaDesign
    _factors: Factors
    _given: Given
    _census: Census
    _label_sets: tuple[tuple[str, str], ...]  # of a table that is not at hand

    def __init__(
        self,
        formula: str,
        table: TableSource,
        roles: Roles,
        beside: Given,
        categorical: Keys,
        scope: Mapping[str, Any],
        options: Options,
    ) -> None:
        if not isinstance(formula, str):
            raise TypeError(f'formula must be text such as "y ~ x"; got {type(formula).__name__}.')
        # Binding adds the caller's columns to a frame that is at hand, so that one is kept.
        self._at_hand = table.n_rows is not None
        chunk = table.first() if self._at_hand else Chunk(dict.fromkeys(table.names, np.empty(0)))
        self._frame = frame = Frame.of(chunk)
        self._parsed = parsed = parse(formula, tuple(frame.columns), frozenset(roles.columns()))
        self.design = design = bind(parsed, frame, roles, beside, categorical, scope, options)
        if not self._at_hand:
            check_streamable(design, table.names)
        self._references = stated_references(design, scope)
        # The columns that are factors by themselves, and were not said to be categories.
        lookups = (name for name, kind in design.factors() if kind == "lookup")
        undeclared = {*design.reads["rhs"], *design.reads["lhs"]} - design.texts
        self._bare = [name for name in lookups if name in undeclared]
        self.instrumented = bool(parsed.instruments)
        self.roles = roles.adding("absorb", design.absorbed).adding(SLOPES, design.slopes)
        absorbed = options.absorbed or bool(parsed.sets)
        if (design.intercept, absorbed) != (options.intercept, options.absorbed):
            options = replace(options, intercept=design.intercept, absorbed=absorbed)
        self.options, self._reading = options, Reading(design, self.roles, options)

    def needs(self) -> Needs | None:
        return None if self._at_hand else self.roles.needs(self.design.columns(SIDES))

    def learn(self, table: TableSource) -> Source:
        design = self.design
        with (first := table.first()).placed():
            self._frame = frame = self._frame if self._at_hand else Frame.of(first)
            self._at_hand = table.n_rows is not None  # It may have been read in since.
            for part, (name, *_) in design.timing.items():
                role = "groups" if part == "unit" and "unit" not in first.beside else part
                if sets := open_sets(first.beside.get(role), role, frame.n_rows):
                    frame.columns[name] = crossed([*sets.values()])
            for name in self._bare:
                refuse_dates(name, frame[name])
            if self._at_hand:
                self._factors, self._given = self._reading.evaluate(first, frame)
                if design.timed and not self.options.drop:  # Only rows with no lag are dropped.
                    _check_roles(frame.n_rows, self._given)
                census = Census.of(design, self._factors)
        if self._at_hand:
            return self._rows(table, census, "raise")
        with (sample := table.sample()).placed():
            present, given = np.empty((sample.n_rows, 1)), self.roles.values(sample)
            self._label_sets = MemorySource(present, present, **given).schema.label_sets
        census, self._frame = self._reading.census(table)
        self._factors, self._given = evaluate_factors(design, self._frame, SIDES, None, {}), {}
        source = self._rows(table, census, "raise")
        if table.rereadable or not census.size:
            return source
        self._census = Census(0, {}, {})
        return GrowingSource(table, self._open_by_name, source.schema, partial(self._settle, table))

    def _check_levels(self, n_rows: float) -> None:
        levels, right = self.design.levels, self.design.sides["rhs"]
        widths = {name: len(data.columns) for name, data in self._factors.numbers.items()}
        widths |= {name: len(levels[name]) for name in levels}
        n_terms = count_columns(right, widths)[0] - len(levels)
        for name in filter(self._bare.__contains__, levels):
            refuse_category(name, self._frame[name], levels[name], n_terms, n_rows, self.options)
        check_width(right, self.options, n_rows if self._at_hand else math.inf, widths)

    def _learn(self, census: Census, unseen: str) -> MemorySource:
        design, factors, self._census = self.design, self._factors, census
        if not factors.rows.any():
            raise InputError(NO_ROWS)
        learn_levels(design, factors, census, self._references)
        refuse_terms(design, self._parsed.nestings, factors)
        if design.levels and census.n_rows < math.inf:
            self._check_levels(census.n_rows)
        factors = match_levels(design, factors, unseen)
        right, left = (build_side(design, side, factors) for side in SIDES)
        if not right.names and not design.intercept:
            raise InputError(f"The formula {design.formula!r} has no terms on its right side.")
        design.names.update(rhs=right.names, lhs=left.names)
        design.products.clear()
        design.products.update(right.made)
        self.products = right.products
        for product in right.products:
            for name, coding in product.factors.items():
                if coding.references is not None:
                    design.references.setdefault(product.name, {})[name] = list(coding.references)
        return self._source(right, left, self._given, design.term_map())

    def _source(self, right: Built, left: Built, given: Given, term_map: Any) -> MemorySource:
        drop = self.options.drop or self.design.timed
        source = MemorySource(right.table, left.table, **given, drop=drop, needs_features=False)
        source.schema = replace(source.schema, products=term_map)
        return source

    def _rows(self, table: TableSource, census: Census, unseen: str) -> Source:
        """Learn the terms that this census calls for, and open the rows with them."""
        if self._at_hand:
            return open_placed(lambda _: self._learn(census, unseen), table.first())
        schema = replace(self._learn(census, unseen).schema, label_sets=self._label_sets)
        return source_of(table, partial(self._reading.open, unseen), lambda: schema)

    # Rows that can be read only once. Each chunk gets a column for every level that it has, under
    # the name that it will have in the end. Moments merge by name, and then lose the references.

    def _by_name(self, factors: Factors, levels: Mapping[str, Levels]) -> Factors:
        """Columns go by `Levels.names`, which are alike for 7 in one chunk and 7.0 in another."""
        values, categories = dict(factors.values), factors.categories
        for name, found in levels.items():
            codes, distinct = labels = categories[name].labels
            values[name] = Categories(labels, None, found.names, found.find(distinct, codes))
        return match_levels(self.design, Factors(values, factors.rows), "raise")

    def _open_by_name(self, chunk: Chunk) -> MemorySource:
        design, (factors, given) = self.design, self._reading.evaluate(chunk)
        self._census = self._reading.merged(self._census, census := Census.of(design, factors))
        factors = self._by_name(factors, census.levels)
        right, left = (build_side(design, side, factors, with_references=True) for side in SIDES)
        return self._source(right, left, given, right.made or design.products)

    def _settle(self, table: TableSource) -> Settled:
        source = self._rows(table, self._census, "raise")
        factors = self._by_name(self._factors, self._census.levels)
        build = partial(build_side, self.design, "rhs", factors)
        return Settled(source, build().names, build(with_references=True).names)

    # Refits beside absorbed effects

    def narrowed(self, table: TableSource, source: Source, fitted: Fitted) -> Source | None:
        if not self._census.size:
            return None
        if self._at_hand:
            census = fitted_census(self.design, self._factors, source, fitted)
        else:
            census = table.run(partial(self._reading.fitted, fitted), Census.merge)
        return None if census.size == self._census.size else self._rows(table, census, "ignore")

    def reduced(self, table: TableSource, explained: Explained) -> Source | None:
        """The columns of C(g):x add up to x, so if the effects explain x, one must go."""
        design, changed = self.design, False
        for product in () if design.all_levels else self.products:
            for axis, (name, factor) in enumerate(product.factors.items()):
                if factor.references != [] or name in design.stated:
                    continue
                if explained(np.moveaxis(product.grid(), axis, -1).reshape(-1, factor.width)):
                    design.references[product.name][name], changed = [0], True
                    break
        return self._rows(table, self._census, "ignore") if changed else None

    def stages(self, schema: Schema) -> Stages:
        return formula_stages(self.design, self._parsed, self.products, schema)

"""The design that a formula describes. Importing this module needs the `formula` extra."""

import ast
from collections.abc import Sequence
from itertools import chain
from typing import Any

from gramfit._errors import InputError, list_names
from gramfit._types import DataLike
from gramfit.design.categories import cannot_mark
from gramfit.design.coding import build_side
from gramfit.design.encoding import match_levels
from gramfit.design.evaluate import needs_integers
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import Factors
from gramfit.design.frame import Frame
from gramfit.design.gathered import gathered
from gramfit.design.protocol import TermLevels
from gramfit.design.rows import as_rows
from gramfit.design.shifts import shifts
from gramfit.design.spec import SIDES, FormulaSpec
from gramfit.design.syntax import code_of, names_in, parts_of, uses
from gramfit.sources.bad_values import FILL_ADVICE, NAN_ADVICE
from gramfit.sources.source import Schema
from gramfit.sources.table import Needs, TableSource


class FormulaDesign(FormulaSpec):
    """Applies what the formula has learnt to any rows."""

    def whole(self, table: TableSource, needs: Needs | None) -> TableSource:
        if self.timed and needs and table.n_rows is None:
            return gathered(table, needs.names)
        return table

    def tables(self, factors: Factors, sides: Sequence[str], unseen: str) -> list[DataLike]:
        """The columns of each side, with NaN where a factor is missing."""
        factors, tables = match_levels(self, factors, unseen), []
        if sides == ["rhs"] and not self.names["rhs"]:
            gaps = (data.labels.codes.min() < 0 for data in factors.categories.values())
            for name, _ in self.factors(sides) if not factors.rows.all() or any(gaps) else ():
                raise cannot_mark(name, name)
        for side in sides:
            if (built := build_side(self, side, factors)).names != self.names[side]:
                raise InputError(
                    f"On these rows the formula makes the columns {list_names(built.names)}, "
                    f"but {list_names(self.names[side])} were fitted."
                )
            tables.append(built.table)
        return tables

    def _rows(self, X: DataLike) -> Frame:
        names = [*self.reads["rhs"], *chain(*self.absorbed.values(), *self.slopes.values())]
        return Frame(as_rows(X, names, len(set(names))))

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        advice = NAN_ADVICE if missing == "raise" else None
        # Later, a missing value could not be told from a level that is unseen.
        search = missing == "raise" and (unseen == "nan" or self.timed)
        factors = evaluate_factors(self, self._rows(X), ["rhs"], advice, {}, search=search)
        return self.tables(factors, ["rhs"], unseen)[0], None if search else advice

    def labels(self, X: DataLike) -> DataLike:
        frame, sets = self._rows(X), self.absorbed | self.slopes
        return {name: frame.crossed(columns) for name, columns in sets.items()} or X

    def inputs(self, schema: Schema) -> Sequence[str]:
        return self.reads["rhs"]

    def targets(self, X: DataLike) -> DataLike:
        return self.tables(evaluate_factors(self, Frame(X), ["lhs"], None, {}), ["lhs"], "nan")[0]

    def levels_of(self, schema: Schema, term: str) -> TermLevels | None:
        columns, kinds = schema.term_map()[term], dict(self.factors(["rhs"]))
        for product, categories in self.references.items():
            if len(categories) == 1 and self.products.get(product) == columns:
                ((name, references),) = categories.items()
                parts = parts_of((name, kinds[name]))
                dummies = name in self.stated or not parts.has_contrast
                if dummies and len(columns) + len(references) == len(self.levels[name]):
                    return TermLevels(parts.name, self.levels[name], references)
        return None

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        frame, sides = Frame(X), SIDES if y is None else ["rhs"]
        given = {role: data for role, data in (("weights", weights), ("y", y)) if data is not None}
        frame.check_indexes(given)
        advice = None if drop else FILL_ADVICE
        factors = evaluate_factors(self, frame, sides, advice, given, search=True)
        X, *rest = self.tables(factors, sides, "raise")
        return X, rest[0] if rest else y

    def columns(self, sides: Sequence[str]) -> Needs:
        """Those that these sides read."""
        factors = self.factors(sides)
        nodes = (node for factor in factors for node in ast.walk(code_of(factor)))
        exact = {name for node in nodes if needs_integers(node) for name, _ in uses(node)}
        values = dict.fromkeys(name for side in sides for name in self.reads[side])
        bare = {text for text, kind in factors if kind == "lookup"}.intersection(values)
        coded = names_in(f for f in factors if f[1] != "lookup" and not parts_of(f).tells_apart)
        categories = {name for name in values if name in self.texts or name not in bare} - coded
        return Needs(values, exact | self.texts, terms=bare - self.texts, categories=categories)

    def needs(self, schema: Schema, *, target: bool) -> Needs:
        sides, texts = SIDES if target else ["rhs"], set(self.texts)
        for factor in () if self.timed else self.factors(sides):
            if any(map(shifts, ast.walk(code_of(factor)))):
                raise InputError(
                    f"{factor[0]} must see other rows than its own, and here they come a chunk at "
                    "a time. In Python, load the table into a frame and pass that."
                )
        for factor in self.factors(["rhs"]):
            if (column := parts_of(factor).column) and factor[0] in self.spelt:
                texts.add(column)
            elif not any(isinstance(level, str) for level in self.levels.get(factor[0], [""])):
                texts.discard(column)  # It held numbers that stood for categories.
        absorbed = [*chain(*self.absorbed.values())] or schema.absorb_names
        labels, numbers = [*chain(absorbed, *self.timing.values())], [*chain(*self.slopes.values())]
        return self.columns(sides)._replace(labels=labels, texts=texts, numbers=numbers)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

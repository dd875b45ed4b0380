"""The design that a formula describes. Importing this module needs the `formula` extra."""

import ast
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gramfit._errors import InputError, list_names
from gramfit._types import DataLike
from gramfit.columns.column import Named
from gramfit.design import coding
from gramfit.design.categories import cannot_mark
from gramfit.design.encoding import (
    build_side,
    encode_factors,
    mark_precision,
)
from gramfit.design.evaluate import needs_integers
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import (
    Factors,
)
from gramfit.design.frame import Frame
from gramfit.design.gathered import gathered
from gramfit.design.protocol import TermLevels
from gramfit.design.rows import as_rows
from gramfit.design.shifts import shifts
from gramfit.design.spec import SIDES, FormulaSpec
from gramfit.design.syntax import (
    callee,
    code_of,
    factors_of,
    name_of,
    tells_apart,
    uses,
)
from gramfit.design.term_map import plain_name
from gramfit.sources.bad_values import DROP_ADVICE, FILL_ADVICE, NAN_ADVICE
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Schema
from gramfit.sources.table import Needs, TableSource


class FormulaDesign(FormulaSpec):
    """Applies what the formula has learnt to any rows."""

    def whole(self, table: TableSource, needs: Needs | None) -> TableSource:
        if self.timed and needs and table.n_rows is None:
            return gathered(table, needs.names)
        return table

    def _table(self, side: str, factors: Factors) -> DataLike:
        """The columns of one side, with NaN where a factor is missing."""
        names, n_rows = self.names[side], len(factors.rows)
        if not factors.rows.any():
            if side == "rhs":
                return coding.no_columns(names, n_rows)
            return Named(dict.fromkeys(names, np.full(n_rows, np.nan)), flat=len(names) == 1)
        if (built := build_side(self, side, factors)).names != names:
            raise InputError(
                f"On these rows the formula makes the columns {list_names(built.names)}, "
                f"but {list_names(names)} were fitted."
            )
        return built.table

    def _apply(
        self,
        frame: Frame,
        sides: Sequence[str],
        advice: str | None,
        given: Mapping[str, DataLike],
        unseen: str = "raise",
        *,
        search: bool = False,
    ) -> list[DataLike]:
        """The columns of each side."""
        factors = evaluate_factors(self, frame, sides, advice, given, search=search)
        encode_factors(self, factors, unseen)
        mark_precision(self, frame, factors)
        if len(sides) == 1 and not self.names["rhs"]:
            for name in factors.values:
                if not factors.rows.all() or np.any(factors.gaps.get(name)):
                    raise cannot_mark(name, name)
        return [self._table(side, factors) for side in sides]

    def source(
        self, frame: Frame, given: Mapping[str, DataLike], unseen: str, *, drop: bool
    ) -> MemorySource:
        """More rows to fit."""
        X, y = self._apply(frame, SIDES, None if drop else DROP_ADVICE, given, unseen)
        return MemorySource(X, y, **given, drop=drop, needs_features=False)

    def _rows(self, X: DataLike) -> Frame:
        names = [
            *self.reads["rhs"],
            *itertools.chain(*self.absorbed.values(), *self.slopes.values()),
        ]
        return Frame(as_rows(X, names, len(set(names))))

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        frame, advice = self._rows(X), NAN_ADVICE if missing == "raise" else None
        # Later, a missing value could not be told from a level that is unseen.
        search = missing == "raise" and (unseen == "nan" or self.timed)
        (table,) = self._apply(frame, ["rhs"], advice, {}, unseen, search=search)
        return table, None if search else advice

    def labels(self, X: DataLike) -> DataLike:
        frame = self._rows(X)
        return {
            name: frame.crossed(columns) for name, columns in (self.absorbed | self.slopes).items()
        } or X

    def inputs(self, schema: Schema) -> Sequence[str]:
        return self.reads["rhs"]

    def targets(self, X: DataLike) -> DataLike:
        encode_factors(self, factors := evaluate_factors(self, Frame(X), ["lhs"], None, {}), "nan")
        return self._table("lhs", factors)

    def levels_of(self, schema: Schema, term: str) -> TermLevels | None:
        columns, kinds = schema.term_map()[term], dict(factors_of(self.sides["rhs"]))
        for product, categories in self.references.items():
            if len(categories) == 1 and self.products.get(product) == columns:
                ((name, references),) = categories.items()
                dummies = name in self.stated or name not in self.contrasts()
                if dummies and len(columns) + len(references) == len(self.levels[name]):
                    return TermLevels(plain_name(name, kinds[name]), self.levels[name], references)
        return None

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        frame, sides = Frame(X), SIDES if y is None else ["rhs"]
        given = {
            role: values for role, values in (("weights", weights), ("y", y)) if values is not None
        }
        frame.check_indexes(given)
        X, *rest = self._apply(frame, sides, None if drop else FILL_ADVICE, given, search=True)
        return X, rest[0] if rest else y

    def columns(self, sides: Sequence[str]) -> Needs:
        """Those that these sides read."""
        nodes = (node for code in self.codes(sides).values() for node in ast.walk(code))
        exact = {name for node in nodes if needs_integers(node) for name, _ in uses(node)}
        values = dict.fromkeys(name for side in sides for name in self.reads[side])
        factors = [factor for side in sides for factor in factors_of(self.sides[side])]
        bare = {text for text, kind in factors if kind == "lookup"}.intersection(values)
        codes = (code_of(f) for f in factors if f[1] != "lookup" and not tells_apart(f))
        coded = {name for code in codes for name, _ in uses(code)}
        categories = {name for name in values if name in self.texts or name not in bare} - coded
        return Needs(values, exact | self.texts, terms=bare - self.texts, categories=categories)

    def needs(self, schema: Schema, *, target: bool) -> Needs:
        for name, code in self.codes(SIDES if target else ["rhs"]).items():
            if not self.timed and any(map(shifts, ast.walk(code))):
                raise InputError(
                    f"{name} must see other rows than its own, and here they come a chunk at a "
                    "time. In Python, load the table into a frame and pass that."
                )
        labels = [*itertools.chain(*self.absorbed.values())] or schema.absorb_names
        labels = [*labels, *itertools.chain(*self.timing.values())]
        # Not the numbers that stood for categories.
        texts = set(self.texts)
        for factor in factors_of(self.sides["rhs"]):
            code = code_of(factor)
            column = name_of(getattr(code, "args", [code])[0] if callee(code) == "C" else code)
            if column and factor[0] in self.spelt:
                texts.add(column)
            elif not any(isinstance(level, str) for level in self.levels.get(factor[0], [""])):
                texts.discard(column)
        return self.columns(SIDES if target else ["rhs"])._replace(
            labels=labels, texts=texts, numbers=[*itertools.chain(*self.slopes.values())]
        )

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

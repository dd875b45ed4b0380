"""The design that a formula describes. Importing this module needs the `formula` extra."""

import ast
import copy
import hashlib
import importlib
import itertools
import re
import types
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gramfit._errors import InputError, InputTypeError, Name, Option, list_names, warn
from gramfit._options import Options
from gramfit._types import DataLike, Flags
from gramfit.data.bad_values import DROP_ADVICE, FILL_ADVICE, NAN_ADVICE
from gramfit.data.categories import Keys
from gramfit.data.columns import Column, require_columns
from gramfit.data.libraries import DATES, DURATIONS, TEXT
from gramfit.data.roles import Roles
from gramfit.data.source import Schema
from gramfit.data.sources.memory import MemorySource
from gramfit.data.sources.table import Needs
from gramfit.design import coding
from gramfit.design.allowed import Scope
from gramfit.design.categories import cannot_mark
from gramfit.design.evaluate import Evaluator, needs_integers, sees_gaps, shifts
from gramfit.design.frame import Frame, as_series, long_integers
from gramfit.design.parser import parse
from gramfit.design.rows import as_rows
from gramfit.design.syntax import INTERCEPT, Factor, Terms, code_of, factors_of, uses
from gramfit.design.values import Values, as_frame, find_gaps, has_rows, rows_in, take

NO_ROWS = "There is nothing to fit: no row is complete and has a weight above 0."
SIDES = ("rhs", "lhs")
_NUMERAL = re.compile(r"[\s$€£+-]*\.?\d[\d.,\s]*([eE][+-]?\d+)?%?\s*")


def _check_term(name: str, column: Column) -> None:
    """A column that is a term by itself must not become dummies by surprise."""
    if column.holds in (DATES, DURATIONS):
        raise InputTypeError(
            f"Column {name!r} holds {column.holds}. Convert it to a number, such as days since a "
            "start, or put it in C() to make each value a category.",
            column=name,
        )
    levels = column.labels().levels.names if column.holds == TEXT else ()
    if 2 * sum(bool(_NUMERAL.fullmatch(str(level))) for level in levels) > len(levels):
        warn(
            f"Column {name!r} holds numbers as text, so each of its {len(levels):,} values becomes "
            "a category. Convert it to numbers, or put it in C() if categories are meant.",
            UserWarning,
        )


def _warn_of_flags(terms: Terms, factors: dict[str, Any]) -> None:
    """As a category, a boolean would bring in the rest of its term too."""
    given = [{name for name, _ in term} for term in terms]
    for term in ([name for name, _ in term] for term in terms if len(term) > 1):
        for name in term:
            dtype = getattr(factors.get(name), "dtype", np.dtype(float))
            flag = dtype.kind == "b" and not coding.holds_categories(factors[name])
            if flag and set(term) - {name} not in given:
                warn(
                    f"In {':'.join(term)}, {name} counts as 0 or 1, so the term is 0 wherever it "
                    f"is False. For a coefficient at each of its values, write C({name}).",
                    UserWarning,
                )


def _digest(parts: Sequence[Values], rows: Flags) -> str:
    digest = hashlib.sha256()
    for part in parts:
        table = as_frame(take(part.data, rows_in(rows & ~part.gaps)))
        digest.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
    return digest.hexdigest()


class Factors(NamedTuple):
    values: dict[str, Any]  # in the `rows` that are complete
    rows: Flags
    gaps: dict[str, Flags]  # the rows that each factor is missing in


@dataclass(frozen=True)
class FormulaDesign:
    """A formula, and what it learnt from the fitted rows. Factors and calls are keyed by text."""

    formula: str
    sides: dict[str, Terms]  # "lhs" and "rhs"
    reads: dict[str, list[str]]  # the columns of each side
    numbers: frozenset[str]  # the columns that are not only arguments of C()
    variables: dict[str, Any]  # the caller's
    modules: dict[str, str]  # the caller's too, by name, since modules do not pickle
    weight_column: str | None
    absorbed: dict[str, list[str]] = field(default_factory=dict)  # the columns of each set

    # What is learnt. It is filled in by `learn`, and never changes after that.
    texts: set[str] = field(default_factory=set)  # the columns that held text or categories
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)  # knots, means and so on
    summaries: dict[str, Any] = field(default_factory=dict)  # the values of x.mean() and the like
    levels: dict[str, list[Any]] = field(default_factory=dict)  # of each categorical factor
    digests: dict[str, str] = field(default_factory=dict)  # of factors tied to the fitted rows
    names: dict[str, list[str]] = field(default_factory=dict)  # of the columns made for each side

    @classmethod
    def parse(
        cls,
        formula: str,
        frame: Frame,
        scope: Mapping[str, Any],
        roles: Roles,
        categorical: Keys = (),
        *,
        intercept: bool = True,
        absorbs: bool = False,
    ) -> "FormulaDesign":
        """A variable of `scope` with a value for each row is added to the frame."""
        if not isinstance(formula, str):
            raise TypeError(f'formula must be text such as "y ~ x"; got {type(formula).__name__}.')
        scope = ChainMap(scope, {"pd": pd})  # type: ignore[arg-type]
        parsed = parse(formula, tuple(frame.columns), frozenset(roles.columns()))
        sides, sets = {"lhs": parsed.left, "rhs": parsed.right}, parsed.sets
        if sets and absorbs:
            raise InputError("Effects come both after the | and in ", Name("absorb"), ". Use one.")
        # Absorbed effects hold the constant, so categories have a reference beside them.
        absorbs = bool(sets) or absorbs
        if absorbs or not intercept:
            sides["rhs"] = [INTERCEPT] * absorbs + [t for t in sides["rhs"] if t != INTERCEPT]
        reads: dict[str, dict[str, None]] = {side: {} for side in sides}
        numbers, variables, modules = set[str](), dict[str, Any](), dict[str, str]()
        for side, terms in sides.items():
            found = (use for factor in factors_of(terms) for use in uses(code_of(factor)))
            for name, role in found:
                value = scope.get(name)
                if role == "function":
                    variables |= {name: value} if callable(value) else {}
                    continue
                array = isinstance(value, np.ndarray | pd.Series | pd.DataFrame)
                if name not in frame.columns and array and has_rows(value, frame.n_rows):
                    frame.add(name, value)
                if name in frame.columns:
                    reads[side][name] = None
                    numbers |= {name} if role == "operand" else set()
                elif isinstance(value, types.ModuleType):
                    modules[name] = value.__name__
                elif name in scope:
                    variables[name] = copy.copy(value)
        read = {side: list(names) for side, names in reads.items()}
        places = dict(enumerate(frame.columns))
        texts = {places.get(key, key) if isinstance(key, int) else key for key in categorical}
        for key in texts.difference(read["rhs"]):
            fault = f" must name columns on the right of the formula; got {key!r}."
            raise InputError(Name("categorical"), fault)
        return cls(
            formula,
            sides,
            read,
            frozenset(numbers),
            variables,
            modules,
            next(iter(roles.columns(["weights"])), None),
            sets or {name: list(own) for name, own in roles.named.get("absorb", {}).items()},
            set(map(str, texts)),
        )

    @property
    def intercept(self) -> bool:
        return INTERCEPT in self.sides["rhs"]

    def codes(self, sides: Sequence[str] = SIDES) -> dict[str, ast.expr]:
        terms = [term for side in sides for term in self.sides[side]]
        return {factor[0]: code_of(factor) for factor in factors_of(terms)}

    def faults(self, *, by_row: bool = False) -> Iterator[str]:
        """The code that is not on the allow-list, or that does not work `by_row`."""
        for side, terms in self.sides.items():
            scope = Scope(self.reads[side], self.variables, self.modules)
            for factor in itertools.chain(*terms):
                yield from scope.faults(code_of(factor), by_row=by_row)

    def check_terms(self, frame: Frame) -> None:
        for side, terms in self.sides.items():
            for name, method in factors_of(terms):
                if method == "lookup" and name in self.reads[side] and name not in self.texts:
                    _check_term(name, frame[name])

    @contextmanager
    def explained(self, subject: str) -> Iterator[None]:
        """The user's code may raise anything."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (InputError, MemoryError, Warning):
            raise
        except Exception as error:
            raise InputError(
                f"The formula {self.formula!r} cannot be used: {subject} raises "
                f"{type(error).__name__}: {error}"
            ) from error

    def evaluator(self, frame: Frame, sides: Sequence[str], learning: bool) -> Evaluator:
        names = list(dict.fromkeys(name for side in sides for name in self.reads[side]))
        require_columns("The frame", frame.columns, names)
        columns, integers = dict[str, Values](), dict[str, Values]()
        for name in names:
            column, number = frame[name], name in self.numbers and name not in self.texts
            series, gaps = as_series(column, number=number), column.gaps()
            if series.dtype.kind != "O":
                series = series.astype(object) if name in self.texts else series
            elif learning:
                self.texts.add(name)
            elif number and not gaps.all():
                fault = f"Column {name!r} holds text, but held numbers when fitted."
                raise InputTypeError(fault, column=name)
            elif number:
                series = pd.Series(np.full(len(series), np.nan))
            columns[name] = Values(series, gaps)
            if (exact := long_integers(column, series)) is not None:
                integers[name] = Values(exact, gaps)
        modules = {name: importlib.import_module(path) for name, path in self.modules.items()}
        variables = modules | self.variables
        return Evaluator(
            columns, integers, variables, self.transforms, self.summaries, learning, False
        )

    def _evaluate(self, factor: Factor, evaluator: Evaluator, wanted: Flags) -> Values:
        (name, _), code, n_rows = factor, code_of(factor), len(wanted)
        with self.explained(name):
            found = evaluator.evaluate(code, wanted)
        if not isinstance(found, Values):
            data = np.full(n_rows, found) if np.isscalar(found) else found
            if not has_rows(data, n_rows):
                raise InputError(f"{name} does not give a value for each of the {n_rows} rows.")
            found = Values(take(data, slice(None)), np.zeros_like(wanted))
        found = Values(found.data, found.gaps | find_gaps(found.data))
        parts = [*(evaluator.columns[column] for column in evaluator.reads(code)), found]
        if evaluator.learning:
            with np.errstate(all="ignore"):
                if not evaluator.applies_to_new_rows(code, found, wanted):
                    self.digests[name] = _digest(parts, wanted)
        elif name in self.digests and self.digests[name] != _digest(parts, wanted):
            raise InputError(
                f"{name} depends on all the rows that it is given, so on other rows it would not "
                "mean what it did in the fit. Make it a column of the frame, or use a transform "
                "that keeps what it learns: center(), scale(), poly() or bs()."
            )
        return found

    def factors(
        self, evaluator: Evaluator, sides: Sequence[str], advice: str | None, present: Flags
    ) -> Factors:
        """A missing value in a row that is `present` raises, with `advice`, or costs that row."""
        factors = factors_of([term for side in sides for term in self.sides[side]])

        def without(rows: Flags, gaps: Flags, fault: str, column: str) -> Flags:
            for row in np.flatnonzero(rows & gaps)[: bool(advice)].tolist():
                where = f"at row {row}" + (f", column {column!r}" if fault != column else "")
                what = f"{fault} is NaN" if fault == column else fault
                raise InputError(f"{what} {where}. ", advice or "", row=row, column=column)
            return rows & ~gaps

        # Rows that are sure to drop out move no knots, and are not held to any bounds.
        wanted, gaps, values = present, {}, {}
        for text, code in self.codes(sides).items():
            gaps[text] = np.zeros_like(present)
            for name in () if any(map(sees_gaps, ast.walk(code))) else evaluator.reads(code):
                gaps[text] |= (own := evaluator.columns[name].gaps)
                wanted = without(wanted, own, "The frame has a missing value", name)
        kept = wanted
        for factor in factors if wanted.any() else ():
            values[text := factor[0]], own = self._evaluate(factor, evaluator, wanted)
            kept, gaps[text] = without(kept, own, text, text), gaps[text] | (own & wanted)
        values = {name: take(data, rows_in(kept)) for name, data in values.items()}
        return Factors(values, kept, gaps)

    def _learn_levels(self, factors: dict[str, Any], options: Options, n_rows: float) -> None:
        _warn_of_flags(self.sides["rhs"], factors)
        for name, data in factors.items():
            if not coding.holds_categories(data):
                continue
            if name in self.codes(["lhs"]):
                raise InputTypeError(f"The target {name} holds categories. Convert it to numbers.")
            with self.explained(name):
                stated = coding.stated_levels(data)
                self.levels.setdefault(name, stated or coding.levels_of(data))
            if stated and (new := coding.match_levels(data, stated)[1]):
                raise InputError(f"{list_names(new)} in {name} is not among the levels.")
        widths = {name: as_frame(data).shape[1] for name, data in factors.items()}
        if self.levels:
            widths |= {name: len(levels) for name, levels in self.levels.items()}
            coding.check_width(self.sides["rhs"], options, n_rows, widths)

    def _encode(self, found: Factors, unseen: str) -> None:
        """Turn the factors into numbers and categories. A level that is unseen becomes a gap."""
        for name, data in found.values.items():
            if (levels := self.levels.get(name)) is None:
                found.values[name] = coding.as_numbers(name, data)
                continue
            found.values[name], new = matched = coding.match_levels(data, levels)
            rows = np.flatnonzero(found.rows)[matched[0].codes < 0] if new else np.arange(0)
            if new and unseen == "raise":
                raise InputError(
                    f"{name} has categories that the fit has not seen: {list_names(new)}. It knows "
                    f"{list_names(levels)}. predict gives NaN for such rows with ",
                    Option("unseen", "nan"),
                    ".",
                    row=int(rows[0]),
                    column=name,
                )
            found.gaps[name][rows] = True
            if len(levels) == 1:  # It may have no column in which to show its gaps.
                found.gaps.update({k: own | found.gaps[name] for k, own in found.gaps.items()})

    def _table(self, side: str, found: Factors, index: Any) -> DataLike:
        """The columns of one side, with NaN where a factor is missing."""
        if not found.rows.any():
            if side == "rhs":
                return coding.no_columns(self.names[side], len(found.rows))
            names = self.names[side]
            table = dict.fromkeys(names, np.full(len(found.rows), np.nan))
        else:
            with self.explained("its coding"):
                names, table = coding.build_columns(self.sides[side], *found)
        if self.names.setdefault(side, names) != names:
            raise InputError(
                f"On these rows the formula makes the columns {list_names(names)}, "
                f"but {list_names(self.names[side])} were fitted."
            )
        if side == "lhs" and len(names) == 1:
            return pd.Series(table[names[0]], index, name=names[0], copy=False)
        return table

    def _apply(
        self,
        frame: Frame,
        sides: Sequence[str],
        advice: str | None,
        present: Flags,
        unseen: str = "raise",
    ) -> list[DataLike]:
        """The columns of each side."""
        found = self.factors(self.evaluator(frame, sides, False), sides, advice, present)
        self._encode(found, unseen)
        if len(sides) == 1 and not self.names["rhs"]:
            for name in (name for name, gaps in found.gaps.items() if gaps.any()):
                raise cannot_mark(name, name)
        return [self._table(side, found, frame.index) for side in sides]

    def learn(
        self, frame: Frame, given: Mapping[str, DataLike], options: Options, n_rows: float
    ) -> MemorySource:
        """Learn from these rows whatever is not known yet. `n_rows` will be fitted in all."""
        advice, present = None if options.drop else DROP_ADVICE, frame.present(given)
        found = self.factors(self.evaluator(frame, SIDES, True), SIDES, advice, present)
        if not found.rows.any():
            raise InputError(NO_ROWS)
        self._learn_levels(found.values, options, n_rows)
        self._encode(found, "raise")
        X, y = (self._table(side, found, frame.index) for side in SIDES)
        if not self.names["rhs"] and not self.intercept:
            raise InputError(f"The formula {self.formula!r} has no terms on its right side.")
        return MemorySource(X, y, **given, drop=options.drop, needs_features=False)

    def source(self, frame: Frame, given: Mapping[str, DataLike], *, drop: bool) -> MemorySource:
        """More rows to fit."""
        X, y = self._apply(frame, SIDES, None if drop else DROP_ADVICE, frame.present(given))
        return MemorySource(X, y, **given, drop=drop, needs_features=False)

    def _rows(self, X: DataLike) -> Frame:
        names = [*self.reads["rhs"], *itertools.chain(*self.absorbed.values())]
        return Frame(as_rows(X, names, len(set(names))))

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        frame, advice = self._rows(X), NAN_ADVICE if missing == "raise" else None
        return self._apply(frame, ["rhs"], advice, frame.present({}), unseen)[0], None

    def labels(self, X: DataLike) -> DataLike:
        frame = self._rows(X)
        return {name: frame.crossed(own) for name, own in self.absorbed.items()} or X

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        frame, sides = Frame(X), SIDES if y is None else ["rhs"]
        present = frame.present({"weights": weights} | ({} if y is None else {"y": y}))
        X, *rest = self._apply(frame, sides, None if drop else FILL_ADVICE, present)
        return X, rest[0] if rest else y

    def columns(self, sides: Sequence[str]) -> Needs:
        """Those that these sides read."""
        nodes = (node for code in self.codes(sides).values() for node in ast.walk(code))
        exact = {name for node in nodes if needs_integers(node) for name, _ in uses(node)}
        values = dict.fromkeys(name for side in sides for name in self.reads[side])
        bare = {name for side in sides for name, _ in factors_of(self.sides[side])}
        return Needs(values, exact | self.texts, terms=bare.intersection(values) - self.texts)

    def needs(self, schema: Schema, *, target: bool) -> Needs:
        for name, code in self.codes(SIDES if target else ["rhs"]).items():
            if any(map(shifts, ast.walk(code))):
                raise InputError(
                    f"{name} must see other rows than its own, and here they come a chunk at a "
                    "time. In Python, load the table into a frame and pass that."
                )
        labels = [*itertools.chain(*self.absorbed.values())] or schema.absorb_names
        return self.columns(SIDES if target else ["rhs"])._replace(labels=labels)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

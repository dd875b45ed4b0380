"""The design that a formula describes. Importing this module needs the `formula` extra."""

import ast
import functools
import hashlib
import importlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gramfit._errors import InputError, InputTypeError, Option, list_names
from gramfit._tables import dense
from gramfit._types import DataLike, Flags, Mixed
from gramfit.columns.column import Column, Named, require_columns
from gramfit.columns.levels import Levels, about, used
from gramfit.columns.libraries import CATEGORIES, DATES, DURATIONS, NUMBERS, TEXT
from gramfit.columns.precision import computed_from, hide_their_product
from gramfit.columns.timeline import Timeline
from gramfit.design import coding
from gramfit.design.allowed import Scope
from gramfit.design.categories import cannot_mark
from gramfit.design.evaluate import Evaluator, needs_integers, sees_gaps
from gramfit.design.factors import (
    Categories,
    Factors,
    Matched,
    as_numbers,
    cells_of,
    holds_categories,
    is_narrow,
    listed,
)
from gramfit.design.frame import Frame, as_series, long_integers
from gramfit.design.gathered import gathered
from gramfit.design.protocol import TermLevels
from gramfit.design.rows import as_rows
from gramfit.design.shifts import Earlier, shifts
from gramfit.design.syntax import (
    INTERCEPT,
    Factor,
    Terms,
    callee,
    code_of,
    factors_of,
    labelled_by,
    name_of,
    states_contrast,
    tells_apart,
    uses,
)
from gramfit.design.term_map import plain_name, with_plain_names
from gramfit.design.values import Values, as_frame, find_gaps, has_rows, rows_in, take
from gramfit.sources.bad_values import DROP_ADVICE, FILL_ADVICE, NAN_ADVICE
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Schema
from gramfit.sources.table import Needs, TableSource

NO_ROWS = "There is nothing to fit: no row is complete and has a weight above 0."
_LABELS = TEXT, CATEGORIES, NUMBERS, DATES, DURATIONS
SIDES = ("rhs", "lhs")


def _digest(parts: Sequence[Values], rows: Flags) -> str:
    digest = hashlib.sha256()
    for part in parts:
        table = as_frame(take(part.data, rows_in(rows & ~part.gaps)))
        digest.update(pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _without(rows: Flags, gaps: Flags, advice: str | None, column: str, *, made: bool) -> Flags:
    """With `advice`, a gap in the rows is an error. It is in the frame, or code `made` it."""
    if not gaps.any():
        return rows
    for row in np.flatnonzero(rows & gaps)[: bool(advice)].tolist():
        fault = f"The frame has a missing value at row {row}, column {column!r}. "
        fault = f"{column} is NaN at row {row}. " if made else fault
        raise InputError(fault, advice or "", row=row, column=column)
    return rows & ~gaps


def _unseen(name: str, fault: str, rows: Flags) -> InputError:
    advice = ". predict gives NaN for such rows with ", Option("unseen", "nan"), "."
    return InputError(f"{name} has {fault}", *advice, row=int(rows.argmax()), column=name)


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
    absorbed: dict[str, list[str]]  # the columns of each set
    slopes: dict[str, list[str]]  # the column of each slope of a set
    all_levels: bool  # a category has no reference level, unless it states a contrast
    arithmetic: bool = True  # its operators follow `design.arithmetic`, and not NumPy
    timing: dict[str, list[str]] = field(
        default_factory=dict
    )  # the columns of a lag's unit and time

    # What is learnt. It is filled in by `design.learning`, and never changes after that.
    texts: set[str] = field(default_factory=set)  # the columns that held text or categories
    transforms: dict[str, dict[str, Any]] = field(default_factory=dict)  # knots, means and so on
    summaries: dict[str, Any] = field(default_factory=dict)  # the values of x.mean() and the like
    levels: dict[str, list[Any]] = field(default_factory=dict)  # of each categorical factor
    spelt: set[str] = field(default_factory=set)  # the factors whose levels were cells of a file
    digests: dict[str, str] = field(default_factory=dict)  # of factors tied to the fitted rows
    names: dict[str, list[str]] = field(default_factory=dict)  # of the columns made for each side
    cells: dict[str, list[int]] = field(default_factory=dict)  # with rows, if a crossing has others
    products: dict[str, list[int]] = field(default_factory=dict)  # the features that each has made
    stated: dict[str, list[int]] = field(default_factory=dict)  # the references that factors name
    references: coding.References = field(default_factory=dict)

    @property
    def intercept(self) -> bool:
        return INTERCEPT in self.sides["rhs"]

    @property
    def timed(self) -> bool:
        return bool(self.timing)

    def whole(self, table: TableSource, needs: Needs | None) -> TableSource:
        return (
            gathered(table, needs.names) if self.timed and needs and table.n_rows is None else table
        )

    def codes(self, sides: Sequence[str] = SIDES) -> dict[str, ast.expr]:
        terms = [term for side in sides for term in self.sides[side]]
        return {factor[0]: code_of(factor) for factor in factors_of(terms)}

    def faults(self, *, by_row: bool = False) -> Iterator[str]:
        """The code that is not on the allow-list, or that does not work `by_row`."""
        for side, terms in self.sides.items():
            scope = Scope(self.reads[side], self.variables, self.modules)
            for factor in itertools.chain(*terms):
                yield from scope.faults(code_of(factor), by_row=by_row)

    def term_map(self) -> dict[str, list[int]]:
        """The features that each factor or interaction has made."""
        return with_plain_names(self.products, self.sides["rhs"])

    def contrasts(self) -> set[str]:
        """The factors that say how their levels are to be coded."""
        return {factor[0] for factor in factors_of(self.sides["rhs"]) if states_contrast(factor)}

    def crossings(self, values: Mapping[str, Any]) -> dict[str, list[str]]:
        """The categories that meet in one term. A hash has no level that could be unseen."""
        found = {}
        for term in (term for term in self.sides["rhs"] if len(term) > 1):
            own = [each for each in term if isinstance(values.get(each[0]), Categories | Matched)]
            if len(names := [each[0] for each in own if callee(code_of(each)) != "hashed"]) > 1:
                found[":".join(names)] = names
        return found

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

    def _earlier(self, frame: Frame) -> Earlier:
        """Units and times are read only if some lag asks."""

        @functools.cache
        def timeline() -> Timeline:
            labels = {part: frame.crossed(own).labels() for part, own in self.timing.items()}
            calendar = self.transforms.get("time", {}).get("calendar")
            found = Timeline(labels.get("unit"), labels["time"], calendar)
            self.transforms.setdefault("time", {"calendar": found.calendar})
            return found

        return functools.cache(lambda steps: timeline().earlier(steps))

    def evaluator(self, frame: Frame, names: Iterable[str], learning: bool) -> Evaluator:
        """For code that reads these columns."""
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
        learnt = self.transforms, self.summaries
        earlier = self._earlier(frame) if self.timed else None
        return Evaluator(columns, integers, variables, *learnt, learning, self.arithmetic, earlier)

    def _evaluate(self, factor: Factor, evaluator: Evaluator, wanted: Flags) -> Values:
        (name, _), code, n_rows = factor, code_of(factor), len(wanted)
        with self.explained(name):
            found = evaluator.evaluate(code, wanted)
        if evaluator.learning and np.isscalar(found) and [factor] in self.sides["rhs"]:
            raise InputError(
                f"{name} is the one value {found!s}, and not a column, so as a term it would only "
                "repeat the intercept. Check its name, or leave it out."
            )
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

    def _as_held(self, factor: Factor, frame: Frame, side: str, learning: bool) -> Any:
        """A factor that needs no code: a column of numbers, or the codes of one. Else None."""
        text, kind = factor
        name = text if kind == "lookup" else labelled_by(factor)
        if name not in self.reads[side] or (kind != "lookup" and "C" in self.variables):
            return None
        column = frame[name]
        if column.holds in (TEXT, CATEGORIES) and learning:
            self.texts.add(name)
        coded = kind == "indicators" or (kind == "python" and name not in self.numbers)
        if coded or name in self.texts:
            labels = column.holds in _LABELS and (learning or text in self.levels)
            return Categories(column.labels()) if labels else None
        return column if kind == "lookup" and column.holds == NUMBERS else None

    def factors(
        self,
        frame: Frame,
        sides: Sequence[str],
        advice: str | None,
        given: Mapping[str, DataLike],
        *,
        learning: bool = False,
        search: bool = False,
        adapt: Callable[[Evaluator], Evaluator] | None = None,
    ) -> Factors:
        """A missing value raises, with `advice`, or costs its row. `given` has the other roles.

        A column that is a term by itself is not read, since a NaN there shows in the sums. It is
        only if the rest must leave that row out, or if the caller asks for a `search`.
        """
        require_columns("The frame", frame.columns, (n for side in sides for n in self.reads[side]))
        values, codes, alone = dict[str, Any](), dict[Factor, ast.expr](), set[str]()
        for side in sides:
            alone.update(term[0][0] for term in self.sides[side] if len(term) == 1)
            for factor in factors_of(self.sides[side]):
                values[factor[0]] = self._as_held(factor, frame, side, learning)
                if values[factor[0]] is None:
                    codes[factor] = code_of(factor)
        categories = {k: own for k, own in values.items() if isinstance(own, Categories)}
        learns = bool(codes or categories)
        wanted = frame.present(given if learns else {}, labelled=advice is None)
        gappy = {name for name, own in categories.items() if own.labels.codes.min(initial=0) < 0}
        search = search or self.timed or bool(gappy) or (learns and advice is None)

        kinds = dict(factor for side in sides for factor in factors_of(self.sides[side]))
        # Rows that are sure to drop out add no levels, move no knots, and are held to no bounds.
        for text, own in values.items():
            if text in gappy:
                name = text if text in frame.columns else labelled_by((text, kinds[text]))
                wanted = _without(wanted, own.labels.codes < 0, advice, name or text, made=False)
            elif isinstance(own, Column) and (search or (advice and text not in alone)):
                wanted = _without(wanted, own.gaps(), advice, text, made=False)
        found = Factors(values, wanted, {})
        if not codes:
            return found
        read = {name for code in codes.values() for name, role in uses(code) if role != "function"}
        names = (name for side in sides for name in self.reads[side] if name in read)
        evaluator = self.evaluator(frame, dict.fromkeys(names), learning)
        found = self._run(codes, adapt(evaluator) if adapt else evaluator, advice, found)
        for factor, code in codes.items() if found.rows.any() else ():
            text = factor[0]
            if not (holds_categories(values[text]) if learning else text in self.levels):
                continue
            with self.explained(text):
                values[text] = Categories.of_result(values[text], found.gaps.pop(text))
            # pandas has forgotten that these labels were cells of a file.
            for name in evaluator.reads(code)[:1] if tells_apart(factor) else ():
                if (labels := frame[name].labels()).levels.spelt:
                    values[text] = values[text]._replace(labels=labels)
        return found

    def _run(
        self,
        codes: Mapping[Factor, ast.expr],
        evaluator: Evaluator,
        advice: str | None,
        others: Factors,
    ) -> Factors:
        """Add the factors that are code to the `others`."""
        values, wanted = others.values, others.rows
        gaps = {text: np.zeros_like(wanted) for text, _ in codes}
        for (text, _), code in codes.items():
            for name in () if any(map(sees_gaps, ast.walk(code))) else evaluator.reads(code):
                gaps[text] |= (own := evaluator.columns[name].gaps)
                wanted = _without(wanted, own, advice, name, made=False)
        kept = wanted
        for factor in codes if wanted.any() else ():
            values[text := factor[0]], own = self._evaluate(factor, evaluator, wanted)
            if advice and self.timed:  # Every unit has a first row, so that is no fault.
                kept = kept & ~(own & evaluator.unreached(codes[factor], len(own)))
            kept = _without(kept, own, advice, text, made=True)
            gaps[text] |= own & wanted
        return Factors(values, kept, gaps)

    def match(self, name: str, given: Categories) -> Matched:
        codes, labels = given.labels
        with about(name, name):
            places = Levels.of(self.levels[name], spelt=name in self.spelt).find(labels, codes)
        return Matched(codes, places, self.levels[name], given.metadata, self.stated.get(name))

    def match_rows(self, name: str, found: Factors, unseen: str) -> Matched:
        labels, matched = found.values[name].labels, self.match(name, found.values[name])
        new = (matched.places < 0) & (unseen != "ignore")
        if new.any() and (new := new & used(labels, found.rows)).any():
            found.gaps[name] = rows = np.append(new, False)[labels.codes] & found.rows
            if unseen == "raise":
                given, known = list_names(listed(labels.levels[new])), list_names(matched.levels)
                fault = f"categories that the fit has not seen: {given}. It knows {known}"
                raise _unseen(name, fault, rows)
        return matched

    def _check_cells(self, found: Factors, unseen: str) -> None:
        """No coefficient tells of a combination of levels that had no row."""
        for key, names in self.crossings(found.values).items():
            if key not in self.cells:
                continue
            factors = [found.values[name] for name in names]
            rows = found.rows & ~np.isin(cells_of(factors), self.cells[key])
            if unseen == "raise" and rows.any():
                cell = [own.levels[own.places[own.codes[rows.argmax()]]] for own in factors]
                fault = f"a combination of levels that the fit has not seen: {list_names(cell)}"
                raise _unseen(key, fault, rows)
            found.gaps[names[0]] = found.gaps.get(names[0], False) | rows

    def encode(self, found: Factors, unseen: str) -> None:
        """Turn the factors into numbers and levels.

        A level that is `unseen` raises, or with "nan" is a gap, or with "ignore" has no column.
        """
        if not found.rows.any():
            return
        for name, data in found.values.items():
            if name not in self.levels:
                found.values[name] = as_numbers(name, data)
                continue
            found.values[name] = own = self.match_rows(name, found, unseen)
            if len(own.levels) == 1:  # It may have no column in which to show its gaps.
                lost = found.gaps.get(name, False) | (own.codes < 0)
                found.gaps.update({key: found.gaps.get(key, False) | lost for key in found.values})
        if self.cells and unseen != "ignore":
            self._check_cells(found, unseen)

    def mark_precision(self, frame: Frame, found: Factors) -> None:
        """Keep the rounding of float32 columns in view, for the rank to be judged by.

        The factors that share a column are rounded together, so they all count as exact.
        """
        narrow = {name for name in self.reads["rhs"] if is_narrow(frame[name])}
        if not narrow or not found.rows.any():
            return
        factors = (each for each in factors_of(self.sides["rhs"]) if each[0] not in self.levels)
        inputs = {f[0]: narrow.intersection(name for name, _ in uses(code_of(f))) for f in factors}
        counts = Counter(itertools.chain(*inputs.values()))
        for text, names in inputs.items():
            own, shared = found.values[text], any(counts[name] > 1 for name in names)
            if isinstance(own, Column) and shared:
                found.values[text] = own.numbers().astype(np.float64)
            elif type(own) is np.ndarray and own.ndim == 1 and names and not shared:
                found.values[text] = computed_from(own, (frame[name].numbers() for name in names))
        exact: dict[str, Any] = {}
        for term in (term for term in self.sides["rhs"] if len(term) > 1):
            held = {text: found.values[text] for text, _ in term if text in inputs}
            held = {k: v.numbers() if isinstance(v, Column) else v for k, v in held.items()}
            held = {k: v for k, v in held.items() if type(v) is np.ndarray and v.ndim == 1}
            if hide_their_product([*held.values()]):
                exact |= {text: own.astype(np.float64) for text, own in held.items()}
        found.values.update(exact)

    def build(self, side: str, found: Factors) -> coding.Built:
        unreduced = self.levels.keys() - self.contrasts() if self.all_levels else ()
        with self.explained("its coding"):
            built = coding.build_columns(self.sides[side], found, unreduced, self.references)
        if side == "lhs":
            table = built.table
            if isinstance(table, Mixed):  # as the targets of a first stage may be
                table = dict(zip(built.names, dense(table).T, strict=True))
            return built._replace(table=Named(table, flat=len(built.names) == 1))
        return built

    def _table(self, side: str, found: Factors) -> DataLike:
        """The columns of one side, with NaN where a factor is missing."""
        names, n_rows = self.names[side], len(found.rows)
        if not found.rows.any():
            if side == "rhs":
                return coding.no_columns(names, n_rows)
            return Named(dict.fromkeys(names, np.full(n_rows, np.nan)), flat=len(names) == 1)
        if (built := self.build(side, found)).names != names:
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
        found = self.factors(frame, sides, advice, given, search=search)
        self.encode(found, unseen)
        self.mark_precision(frame, found)
        if len(sides) == 1 and not self.names["rhs"]:
            for name in found.values:
                if not found.rows.all() or np.any(found.gaps.get(name)):
                    raise cannot_mark(name, name)
        return [self._table(side, found) for side in sides]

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
            name: frame.crossed(own) for name, own in (self.absorbed | self.slopes).items()
        } or X

    def inputs(self, schema: Schema) -> Sequence[str]:
        return self.reads["rhs"]

    def targets(self, X: DataLike) -> DataLike:
        self.encode(found := self.factors(Frame(X), ["lhs"], None, {}), "nan")
        return self._table("lhs", found)

    def levels_of(self, schema: Schema, term: str) -> TermLevels | None:
        columns, kinds = schema.term_map()[term], dict(factors_of(self.sides["rhs"]))
        for product, own in self.references.items():
            if len(own) == 1 and self.products.get(product) == columns:
                ((name, references),) = own.items()
                dummies = name in self.stated or name not in self.contrasts()
                if dummies and len(columns) + len(references) == len(self.levels[name]):
                    return TermLevels(plain_name(name, kinds[name]), self.levels[name], references)
        return None

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        frame, sides = Frame(X), SIDES if y is None else ["rhs"]
        given = {role: own for role, own in (("weights", weights), ("y", y)) if own is not None}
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

"""Running the code of a formula's factors on a frame that has gaps.

Most code cannot tell a gap from a value: NaN > 0 is False, and one NaN spoils a mean. So it sees
only the rows that are wanted and whose inputs are there, and the other rows are missing. Calls that
fill gaps see them, and code that looks at neighbouring rows sees every row in its place.
"""

import ast
import copy
import importlib
import operator
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from gramfit._errors import InputError, InputTypeError, warn
from gramfit._types import Array, Flags, Ints
from gramfit.columns.column import Column
from gramfit.design.arithmetic import BITWISE, FUNCTIONS, as_arithmetic
from gramfit.design.cost import with_limits
from gramfit.design.formulaic_internals import is_stateful, unwrapped
from gramfit.design.frame import Frame, as_series, long_integers
from gramfit.design.shifts import WINDOWS, Earlier, Shift, diff, earlier_rows, receiver, shifts
from gramfit.design.sizes import check_size
from gramfit.design.sketches import Sketch, sketch_of
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import callee, identifier, name_of, uses
from gramfit.design.values import (
    ARRAYS,
    Values,
    agree,
    as_frame,
    find_gaps,
    has_rows,
    rows_in,
    take,
)

_TESTS = {"isna", "isnull", "isnan", "notna", "notnull", "isfinite"}
_FILLS = _TESTS | {"fillna", "nan_to_num", "combine_first", "fmax", "fmin", "replace"}
_BUILT_IN = (*TRANSFORMS.values(), FUNCTIONS["exp10"], diff)
_BASES = {"bs", "cr", "cs", "cc", "poly"}


def _chooses_by_gaps(node: Any) -> bool:
    if callee(node) not in ("where", "mask") or not node.args:
        return False
    return any(callee(part) in _TESTS for part in ast.walk(node.args[0]))


def sees_gaps(node: ast.AST) -> bool:
    fills = callee(node) in _FILLS and getattr(receiver(node), "attr", None) != "str"
    return fills or shifts(node) or _chooses_by_gaps(node)


def needs_integers(node: ast.AST) -> bool:
    """Whether it needs the last digit of its operands, which float64 loses in long integers."""
    divides = isinstance(getattr(node, "op", None), ast.Mod | ast.FloorDiv | BITWISE)
    return divides or isinstance(node, ast.Compare) or callee(node) == "C"


def _is_summary(result: Any, n_rows: int) -> bool:
    """A scalar, or a few values such as quantiles if they come from many rows."""
    if pd.api.types.is_scalar(unwrapped(result)):
        return True
    return isinstance(result, ARRAYS | list) and np.ndim(result) == 1 and 2 * len(result) < n_rows


def _no_values(n_rows: int) -> Values:
    return Values(pd.Series(np.full(n_rows, np.nan)), np.ones(n_rows, dtype=np.bool_))


def _place(data: Any, rows: Flags, gaps: Flags | None = None) -> Values:
    """Put a result for some rows among all rows. If `gaps` are given, NaN is one too."""
    if isinstance(data, pd.Series):
        # Work within groups may return the rows in another order, or leave some out.
        index = pd.Index(np.flatnonzero(rows))
        if not data.index.equals(index) and data.index.is_unique and data.index.isin(index).all():
            data = data.reindex(index)
    data = take(data, slice(None) if rows.all() else np.cumsum(rows) - 1)
    return Values(data, ~rows if gaps is None else ~rows | gaps | find_gaps(data))


def _complete(data: Any, rows: Array | slice) -> Any:
    """Rows without gaps. Booleans that had to be objects to hold those are booleans again."""
    data = take(data, rows, renumber=False)
    flags = isinstance(data, pd.Series) and pd.api.types.infer_dtype(data) == "boolean"
    return data.astype(bool) if flags else data


def _as_fitted(spec: FormulaSpec, name: str, column: Column) -> Values:
    """As text or as numbers, whichever the fitted rows held."""
    number = name in spec.numbers and name not in spec.texts
    series, gaps = as_series(column, number=number), column.gaps()
    if series.dtype.kind != "O":
        series = series.astype(object) if name in spec.texts else series
    elif spec.learning:
        spec.texts.add(name)
    elif number and not gaps.all():
        raise InputTypeError(
            f"Column {name!r} holds text, but held numbers when fitted.", column=name
        )
    elif number:
        return _no_values(len(gaps))
    return Values(series, gaps)


@dataclass
class _Code:
    """An expression, with a name in place of each part that has been evaluated."""

    inputs: dict[str, Values]
    scope: dict[str, Any]
    spec: FormulaSpec
    n_rows: int = 0  # that it runs on

    def name(self, value: Any) -> ast.expr:
        key = f"<{len(self.inputs) + len(self.scope)}>"
        (self.inputs if isinstance(value, Values) else self.scope)[key] = value
        return ast.Name(key, ast.Load())

    def run(self, node: ast.expr, rows: Array | slice | None) -> Any:
        """On some rows that have no gaps, or if `rows` is None on all rows."""
        given = {
            key: values.masked() if rows is None else _complete(values.data, rows)
            for key, values in self.inputs.items()
        }
        node = copy.deepcopy(node)  # Parts of it are cached.
        node = as_arithmetic(node) if self.spec.arithmetic else node
        if self.spec.limited:
            n_rows = max((len(values.gaps) for values in self.inputs.values()), default=0)
            node, guards = with_limits(node, n_rows)
            given |= guards
        compiled = compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")
        return eval(compiled, self.scope | given)


@dataclass(frozen=True)
class Evaluator:
    """While it is `learning`, it adds to the transforms and summaries of the spec.

    If there are `sketches`, the rows are only some of those to learn from. A transform that has yet
    to learn then adds its sketch, and gives NaN, so that whatever it feeds waits for a later pass.
    """

    spec: FormulaSpec
    scope: dict[str, Any]
    columns: dict[str, Values]
    integers: dict[str, Values]  # exact values of the columns that float64 rounds
    learning: bool
    earlier: Earlier | None  # if lags go by time
    sketches: dict[str, Sketch] | None

    @classmethod
    def of(
        cls,
        spec: FormulaSpec,
        frame: Frame,
        names: Iterable[str],
        sketches: dict[str, Sketch] | None = None,
    ) -> "Evaluator":
        """For code that reads these columns."""
        columns, integers = dict[str, Values](), dict[str, Values]()
        for name in names:
            columns[name] = series, gaps = _as_fitted(spec, name, frame[name])
            if (exact := long_integers(frame[name], series)) is not None:
                integers[name] = Values(exact, gaps)
        scope = TRANSFORMS | {"diff": diff} | (FUNCTIONS if spec.arithmetic else {})
        scope |= {name: importlib.import_module(path) for name, path in spec.modules.items()}
        earlier = earlier_rows(spec, frame) if spec.timed else None
        return cls(
            spec, scope | spec.variables, columns, integers, spec.learning, earlier, sketches
        )

    def reads(self, node: ast.AST) -> list[str]:
        return [name for name, role in uses(node) if role != "function" and name in self.columns]

    def evaluate(self, node: ast.expr, wanted: Flags) -> Any:
        """Values that are right in the `wanted` rows, or whatever else the code gives."""
        if (name := name_of(node)) in self.columns:
            return self.columns[name]
        if timed := self._timed(node):
            values = self.evaluate(timed[0].operand, np.ones_like(wanted))
            return timed[0].apply(values, timed[1])
        if sees_gaps(node) and self.reads(node):
            return self._with_gaps(node, wanted)
        if transform := self._transform_of(node):
            return self._transform(transform, node, wanted)
        return self._without_gaps(node, wanted)

    def _timed(self, node: ast.AST) -> tuple[Shift, Ints] | None:
        """If this is a lag by time: the shift, and the row that each row takes its value from."""
        if not (
            self.earlier and (shift := Shift.of(node, self.spec.variables)) and self.reads(node)
        ):
            return None
        return shift, self.earlier(operator.index(self.value_of(shift.steps)))

    def unreached(self, node: ast.AST, n_rows: int) -> Flags:
        """The rows for which this code looks to a time that has no row."""
        rows = np.zeros(n_rows, dtype=np.bool_)
        if timed := self._timed(node):
            return timed[0].gaps(self.unreached(timed[0].operand, n_rows), timed[1])
        for child in ast.iter_child_nodes(node) if self.earlier else ():
            rows |= self.unreached(child, n_rows)
        return rows

    def _code(self) -> _Code:
        return _Code({}, dict(self.scope), self.spec)

    def value_of(self, node: ast.expr) -> Any:
        """For code that reads no column."""
        return self._code().run(node, None)

    def _function_of(self, node: ast.AST) -> Any:
        """The function that is called, unless it takes a column or another call to find it."""
        if not isinstance(node, ast.Call) or not node.args or self.reads(node.func):
            return None
        if any(isinstance(part, ast.Call) for part in ast.walk(node.func)):
            return None
        name = name_of(node.func)
        function = self.scope.get(name) if name else self.value_of(node.func)
        if self.learning and isinstance(function, np.ufunc) and len(node.args) > function.nin:
            raise InputError(
                f"In {ast.unparse(node)}, NumPy would write the result into the last argument, "
                f"since {function.__name__} takes only {function.nin}. Use one call for each step."
            )
        return function

    def _transform_of(self, node: ast.AST) -> Any:
        """The function that is called, if it keeps a state in formulaic's way."""
        function = self._function_of(node)
        return function if is_stateful(function) else None

    def _argument(self, wanted: Flags, code: _Code, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Starred):
            return ast.Starred(self._argument(wanted, code, node.value), ast.Load())
        if callee(node) in WINDOWS | {"groupby"}:
            return self._with_arguments(node, wanted, code)
        return code.name(self.evaluate(node, wanted))

    def _with_arguments(self, call: Any, wanted: Flags, code: _Code) -> ast.Call:
        """A copy of the call, whose arguments and receiver have been evaluated."""
        evaluated = partial(self._argument, wanted, code)
        function = copy.copy(call.func)
        if isinstance(function, ast.Attribute):
            function.value = evaluated(function.value)
        keywords = [ast.keyword(keyword.arg, evaluated(keyword.value)) for keyword in call.keywords]
        return ast.Call(function, list(map(evaluated, call.args)), keywords)

    def _with_gaps(self, node: ast.expr, wanted: Flags) -> Any:
        code, n_rows = self._code(), len(wanted)
        call = self._with_arguments(node, wanted | shifts(node), code)
        gaps = np.zeros(n_rows, dtype=np.bool_)
        if _chooses_by_gaps(node):
            key = call.args[0].id  # type: ignore[attr-defined]
            code.scope[key], gaps = code.inputs.pop(key)
        data = code.run(call, None)
        if isinstance(data, pd.Series) and data.dtype == "boolean":
            data = data.astype(object if data.hasnans else bool)  # as if it had had no gaps
        return _place(data, np.ones_like(gaps), gaps) if has_rows(data, n_rows) else data

    def _transform(self, function: Any, node: Any, wanted: Flags) -> Any:
        code, key = self._code(), ast.unparse(node)
        call = self._with_arguments(node, wanted, code)
        rows = wanted.copy()
        for data, gaps in code.inputs.values():
            rows &= ~gaps & ~find_gaps(data)
            infinite = rows & as_frame(data).isin([np.inf, -np.inf]).to_numpy().any(axis=1)
            for row in np.flatnonzero(infinite)[:1].tolist():
                raise InputError(f"{key} is given an infinite value at row {row}.", row=row)
        if not rows.any():
            return _no_values(len(rows))
        states = self.spec.transforms

        def apply(data: Any, *args: Any, **options: Any) -> Any:
            if callee(node) in _BASES:
                width = options.get("df") or options.get("degree") or next(iter(args), 1)
                check_size(len(data), width or 1, key)
            unlearnt = self.sketches is not None and key not in states
            if unlearnt and (sketch := sketch_of(callee(node), data, *args, **options)):
                self.sketches.setdefault(key, sketch)  # type: ignore[union-attr]
                return np.full(len(data), np.nan)
            state = states.setdefault(key, {}) if self.learning else states[key]
            return function(data, *args, _state=state, **options)

        apply.__name__ = callee(node)  # The limits go by name.
        call.func = code.name(apply)
        data = code.run(call, rows_in(rows))
        return _place(data, rows, ~rows) if code.inputs else data

    def _split(self, node: Any, wanted: Flags, code: _Code, parent: ast.AST | None = None) -> Any:
        """A copy of the code, with inputs in place of the columns and of the calls above."""
        if isinstance(node, list):
            return [self._split(item, wanted, code, parent) for item in node]
        if not isinstance(node, ast.AST):
            return node
        name, reads = name_of(node), self.reads(node)
        if not reads or (node is getattr(parent, "func", None) is not None and name):
            return node
        if name in self.integers and parent and needs_integers(parent):
            return code.name(self.integers[name])
        if name or sees_gaps(node) or self._transform_of(node):
            return code.name(self.evaluate(node, wanted))  # type: ignore[arg-type]
        if isinstance(node, ast.Lambda | ast.GeneratorExp | ast.ListComp):
            # The variables that they bind are unknown out here, so they run whole.
            for name in reads:
                code.inputs[identifier(name)] = self.columns[name]
            return node
        key = ast.unparse(node)
        if key in self.spec.summaries:
            return code.name(self.spec.summaries[key])
        parts = {
            field: self._split(part, wanted, code, node) for field, part in ast.iter_fields(node)
        }
        if parts.get("attr") == "cat":
            # As among dummies, a level that has no rows has no place.
            used = code.name(lambda series: series.cat.remove_unused_categories())
            parts["value"] = ast.Call(used, [parts["value"]], [])
        counts_rows = callee(node) in ("len", "size") or ".shape[" in key
        if counts_rows or not isinstance(node, ast.Call | ast.Subscript):
            return type(node)(**parts)
        # A selection of rows may be short, but is no summary.
        whole = isinstance(node, ast.Call)
        runs = weakref.proxy(code)  # A cycle would keep copies of the columns after the fit.
        note = code.name(lambda result: self._note(key, result, runs.n_rows if whole else 0))
        return ast.Call(note, [type(node)(**parts)], [])

    def _note(self, key: str, result: Any, n_rows: int) -> Any:
        if self.learning and _is_summary(result, n_rows):
            self.spec.summaries[key] = copy.copy(result)
        elif not self.learning and _is_summary(result, 0):
            warn(
                f"This fit did not keep the value of {key}, so it is taken from these rows. Unless "
                "they are the fitted rows, the result is wrong. Fit the formula again.",
                UserWarning,
            )
        return result

    def _without_gaps(self, node: ast.expr, wanted: Flags) -> Any:
        code, n_summaries = self._code(), len(self.spec.summaries)
        tree, gaps = self._split(node, wanted, code), np.zeros_like(wanted)
        for values in code.inputs.values():
            gaps |= values.gaps
        rows = wanted & ~gaps if code.inputs else ~gaps
        if code.inputs and not rows.any():
            return _no_values(len(rows))
        code.n_rows = int(rows.sum())
        data = code.run(tree, rows_in(rows))
        if len(self.spec.summaries) > n_summaries:
            # The gaps in what has been summarised cost no rows.
            return self._without_gaps(node, wanted)
        if not self.reads(node) or not has_rows(data, code.n_rows):
            return data
        placed = _place(data, rows)
        if rows.all() or self.is_rowwise(node):
            return placed
        order = np.random.default_rng(0).permutation(np.flatnonzero(rows))[::-1]
        if agree(take(placed.data, order), take(code.run(tree, order), slice(None))):
            return placed
        # The result depends on the order of the rows, so the code must see each in its place.
        if not wanted.all():
            return self._without_gaps(node, np.ones_like(wanted))
        return _place(code.run(tree, None), wanted, gaps)

    def is_rowwise(self, node: ast.AST) -> bool:
        """True for arithmetic and formulaic's transforms. Other code has to be tried."""
        if name_of(node):
            return True
        if isinstance(node, ast.Call):
            function = self._function_of(node)
            built_in = any(function is transform for transform in _BUILT_IN)
            if not built_in and not (isinstance(function, np.ufunc) and not function.signature):
                return False
        elif self.reads(node) and not isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare):
            return False
        return all(map(self.is_rowwise, ast.iter_child_nodes(node)))

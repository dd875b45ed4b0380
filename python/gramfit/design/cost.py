"""Limits on what the code of a saved formula may cost, since a short line can ask for any amount.

Each step is checked just before it runs, when its operands are known.
"""

import ast
import contextlib
import itertools
import math
import numbers
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gramfit._errors import InputError
from gramfit.design.formulaic_internals import unwrapped
from gramfit.design.syntax import callee
from gramfit.design.values import ARRAYS

MOST_VALUES = 10**6
MOST_COLUMNS = 1000  # also the further values allowed for each row
_MOST_DEGREE = 100
_MOST_BITS = 2**14
_MOST_REPLACEMENT = 100
_MOST_CHOICES = 5
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_GUARD = "<guard>"


def _items(value: Any) -> Iterator[Any]:
    """The Python objects in a value. An array of numbers stays whole."""
    value = unwrapped(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    elif isinstance(value, ARRAYS) and _holds_objects(value):
        value = np.asarray(value).ravel().tolist()
    if isinstance(value, list | tuple | range):
        for item in value:
            yield from _items(item)
    else:
        yield value


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.asarray(value).dtype.kind in "OSUT"


def _length(value: Any) -> int:
    """In characters and values."""
    sizes = (len(v) if isinstance(v, str | bytes) else np.size(v) for v in _items(value))
    return max(sum(sizes), len(value) if isinstance(value, list | tuple) else 0)


def _largest(value: Any) -> Any:
    """The greatest magnitude among its numbers."""
    magnitudes: list[Any] = [0]
    for item in _items(value):
        if isinstance(item, numbers.Integral):
            magnitudes.append(abs(int(item)))
        elif (array := np.asarray(item)).dtype.kind in "iuf":
            magnitudes.append(float(np.fmax.reduce(abs(array.astype(float)), None, initial=0)))
    return max(magnitudes)


def limit(asked: float, most: float, what: str) -> None:
    if asked > most:
        raise InputError(f"A saved formula may not ask for more than {most:,} {what}.")


def _check_arithmetic(name: str, a: Any, b: Any, room: int) -> None:
    unbounded = type(a) is type(b) is int or _holds_objects(a) or _holds_objects(b)
    if name in ("pow", "power", "square") and unbounded:
        limit(_largest(b), int(_MOST_BITS / math.log2(max(_largest(a), 2))), "as this exponent")
    elif name == "left_shift":
        limit(_largest(b), _MOST_BITS, "bits")
    elif name in ("mul", "multiply"):
        for repeated, times in ((a, b), (b, a)):
            if isinstance(repeated, list | tuple) or (
                unbounded and any(isinstance(v, str | bytes) for v in _items(repeated))
            ):
                copies = _largest(times) * np.size(times) / max(np.size(repeated), 1)
                limit(_length(repeated) * max(copies, _largest(times)), room, "repeated values")
    elif name in ("mod", "remainder") and unbounded:
        limit(sum(isinstance(v, str | bytes) for v in _items(a)), 0, "texts formatted by %")


def _check_patterns(patterns: Any) -> None:
    """Matching takes time that is exponential in nested or numerous choices."""
    for pattern in (item for item in _items(patterns) if isinstance(item, str)):
        plain = re.sub(r"\\.", "x", pattern).replace("(?", "(")
        limit(len(re.findall(r"\)\s*[*+{]", plain)), 0, "repeated groups in a pattern")
        limit(len(re.findall(r"[*+?{(]", plain)), _MOST_CHOICES, "repeats and groups in a pattern")


def _check_call(name: str, args: tuple[Any, ...], named: dict[str, Any], room: int) -> None:
    def given(place: int, key: str = "") -> Any:
        return args[place] if place < len(args) else named.get(key)

    if name in ("range", "arange"):
        start, stop, step = (*((0, *args) if len(args) == 1 else args), 1)[:3]
        limit((stop - start) / step, room, "values")
    elif name == "linspace":
        limit((_largest(given(2)) or 50) * np.size(args[0]) * np.size(args[1]), room, "values")
    elif name == "hashed":
        limit(_largest(given(1, "levels")), MOST_VALUES, "levels")
    elif name == "cut" and not np.ndim(given(1, "bins")):
        limit(_largest(given(1, "bins")), MOST_COLUMNS, "bins")
    elif name in ("poly", "bs", "cr", "cs", "cc"):
        limit(_largest(given(1 if name == "poly" else 3, "degree")), _MOST_DEGREE, "as a degree")
        limit(_largest(given(1, "df")) + _length(given(2, "knots")), MOST_COLUMNS, "columns")
    elif name == "round":
        limit(_largest(given(1)), _MOST_BITS, "digits")
    elif name in ("astype", "array"):
        for dtype in _items(args[name == "array" :]):
            with contextlib.suppress(TypeError):  # It is a type that only pandas has.
                limit(np.dtype(dtype).itemsize, MOST_COLUMNS, "bytes for a value")
    elif name == "contains" and named.get("regex", True):
        _check_patterns(args[:1])
    elif name == "replace" and named.get("regex"):
        _check_patterns([args, named])


def _check_step(
    function: Any, name: str, args: tuple[Any, ...], named: dict[str, Any], room: int
) -> bool:
    """Returns whether the step may lengthen text by an amount that only its result shows."""
    paired = isinstance(function, np.ufunc) or function in _OPERATORS.values()
    of_text = hasattr(getattr(function, "__self__", None), "startswith")
    _check_call(name, args, named, room)
    if paired or name in ("where", "clip"):
        shapes = (np.shape(value)[::-1] for value in (*args, *named.values()))
        limit(math.prod(map(max, itertools.zip_longest(*shapes, fillvalue=1))), room, "values")
    if paired:
        _check_arithmetic(function.__name__, args[0], (*args, 2)[1], room)
    if grows := name == "replace" and bool(of_text or named.get("regex")):
        longest = max(map(_length, _items([args, named])))
        limit(longest, _MOST_REPLACEMENT, "characters in a replacement")
    return grows


def _guarded(function: Any, room: int) -> Callable[..., Any]:
    name = getattr(function, "__name__", "")

    def checked(*args: Any, **named: Any) -> Any:
        grows = _check_step(function, name, args, named, room)
        if name == "map":
            args = tuple(_guarded(arg, MOST_COLUMNS) if callable(arg) else arg for arg in args)
        result = function(*args, **named)
        limit(_length(result) if grows else 0, room, "characters")
        return result

    return checked


def _applied(op: ast.AST, left: ast.expr, right: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(type(op).__name__ + _GUARD, ast.Load()), [left, right], [])


class _Guards(ast.NodeTransformer):
    def visit(self, node: Any) -> Any:
        node = self.generic_visit(node)
        if isinstance(node, ast.Call):
            guarded = ast.Call(ast.Name(_GUARD, ast.Load()), [node.func], [])
            return ast.Call(guarded, node.args, node.keywords)
        if isinstance(node, ast.BinOp):
            return _applied(node.op, node.left, node.right)
        if isinstance(node, ast.Compare) and {*map(type, node.ops)} <= {*_OPERATORS}:
            limit(len(node.ops), 1, "comparison in a chain")
            return _applied(node.ops[0], node.left, node.comparators[0])
        return node


def with_limits(code: ast.expr, n_rows: int) -> tuple[ast.expr, dict[str, Any]]:
    """Rewrites allowed code so that it raises before a costly step. Adds the names it needs."""
    room = MOST_VALUES + MOST_COLUMNS * n_rows
    scope: dict[str, Any] = {_GUARD: lambda function: _guarded(function, room)}
    scope |= {
        node.__name__ + _GUARD: _guarded(operation, room) for node, operation in _OPERATORS.items()
    }
    return _Guards().visit(code), scope


def check_limits(code: Any, reads: Callable[[Any], object], run: Callable[[Any], Any]) -> Any:
    """Check each step with no rows at hand: whatever `reads` a column counts as one NaN.

    The other parts are `run`, under the limits. Returns the value of the code.
    """
    if not reads(code):
        return run(code)

    def value(part: ast.AST) -> Any:
        return check_limits(part, reads, run)

    if isinstance(code, ast.Call):
        function = run(code.func) if isinstance(code.func, ast.Name) else value(code.func)
        named = {str(keyword.arg): value(keyword.value) for keyword in code.keywords}
        _check_step(function, callee(code), tuple(map(value, code.args)), named, MOST_VALUES)
        return math.nan
    parts = [value(part) for part in ast.iter_child_nodes(code) if isinstance(part, ast.expr)]
    if isinstance(code, ast.BinOp):
        _check_step(_OPERATORS[type(code.op)], "", tuple(parts), {}, MOST_VALUES)
    elif isinstance(code, ast.Attribute) and getattr(code.value, "attr", "") == "str":
        return getattr("", code.attr, math.nan)
    return math.nan

"""Code that takes a value from a neighbouring row, and which row that is."""

import ast
import functools
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from gramfit._types import Flags, Ints
from gramfit.columns.timeline import Timeline
from gramfit.design.formulaic_internals import unwrapped
from gramfit.design.frame import Frame
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import callee
from gramfit.design.values import Values, take

_SHIFTS = {"lag", "shift", "diff", "pct_change", "roll", "ffill", "bfill", "interpolate"}
_RUNNING = {"cumsum", "cumprod", "cummax", "cummin", "nancumsum", "nancumprod", "accumulate"}
WINDOWS = {"rolling", "expanding", "ewm"}

# From a number of steps to the row that lies so far before each row in time, or -1.
Earlier: TypeAlias = Callable[[int], Ints]


def receiver(node: ast.AST) -> Any:
    return getattr(getattr(node, "func", None), "value", None)


def shifts(node: ast.AST) -> bool:
    """A window within groups is not counted: its result is out of order until later calls."""
    window = receiver(node)
    return callee(node) in _SHIFTS or (
        callee(window) in WINDOWS and callee(receiver(window)) != "groupby"
    )


def ungrouped_shifts(node: ast.AST, variables: Container[str]) -> Iterator[ast.AST]:
    """Shifts and running totals of a whole column. A caller's function may group for itself."""
    if callee(grouping := receiver(node)) == "groupby":
        yield from ungrouped_shifts(grouping, variables)
        return
    in_order = shifts(node) or callee(node) in _RUNNING
    if in_order and (receiver(node) or callee(node) not in variables):
        yield node
    for child in ast.iter_child_nodes(node):
        yield from ungrouped_shifts(child, variables)


def _signed(data: Any) -> Any:
    data = pd.Series(data, copy=False) if np.ndim(data) == 1 else pd.DataFrame(unwrapped(data))
    return data.astype(np.float64) if np.asarray(data[:0]).dtype.kind in "biu" else data


def diff(data: Any, offset: int = 1) -> Any:
    """In the order of the rows, as formulaic's lag is."""
    return _signed(data).diff(offset)


class Shift(NamedTuple):
    """lag(x, k) or diff(x, k), which can go by time. So can x.shift(k) and x.diff(k)."""

    operand: ast.expr
    steps: ast.expr
    subtracts: bool

    @classmethod
    def of(cls, node: ast.AST, variables: Container[str]) -> "Shift | None":
        match node:
            case ast.Call(ast.Name("lag" | "diff" as name), [operand, *rest], keywords):
                built_in = name not in variables
            case ast.Call(ast.Attribute(operand, "shift" | "diff" as name), rest, keywords):
                built_in = callee(operand) != "groupby" and getattr(operand, "id", "") != "np"
            case _:
                return None
        steps = [*rest, *(keyword.value for keyword in keywords)] or [ast.Constant(1)]
        known = all(keyword.arg in ("offset", "periods") for keyword in keywords)
        if built_in and known and len(steps) == 1:
            return cls(operand, steps[0], name == "diff")
        return None

    def gaps(self, gaps: Flags, earlier: Ints) -> Flags:
        """The gaps of the result, from those of the operand."""
        return np.asarray(np.append(gaps, True).take(earlier) | (gaps & self.subtracts))

    def apply(self, values: Values, earlier: Ints) -> Values:
        data = take(values.data, earlier)
        data = _signed(values.data) - _signed(data) if self.subtracts else data
        return Values(data, self.gaps(values.gaps, earlier))


def earlier_rows(spec: FormulaSpec, frame: Frame) -> Earlier:
    """Units and times are read only if some lag asks."""

    @functools.cache
    def timeline() -> Timeline:
        labels = {part: frame.crossed(columns).labels() for part, columns in spec.timing.items()}
        calendar = spec.transforms.get("time", {}).get("calendar")
        times = Timeline(labels.get("unit"), labels["time"], calendar)
        spec.transforms.setdefault("time", {"calendar": times.calendar})
        return times

    return functools.cache(lambda steps: timeline().earlier(steps))


def within_part(earlier: Earlier, part: slice, steps: int) -> Ints:
    """`earlier` for a slice of the rows, as if there were no others."""
    rows = earlier(steps)[part]
    return np.where((part.start <= rows) & (rows < part.stop), rows - part.start, -1)

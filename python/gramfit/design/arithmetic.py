"""Makes a formula's operators do what they look like, where NumPy and pandas would not.

To them the sum of two booleans is their "or", and the floats that hold our integers have no bits.
"""

import ast
from typing import Any

import numpy as np

from gramfit._errors import InputError
from gramfit.design.syntax import callee

BITWISE = ast.BitAnd | ast.BitOr
# A product of booleans is right as it is, and can still select rows.
_COUNTING = ast.Add | ast.Sub | ast.Div | ast.FloorDiv | ast.Mod | ast.Pow | ast.USub
_COUNTING_CALLS = ("add", "sub", "subtract", "diff", "exp", "expm1", "log1p")


def _kind(value: Any) -> str:
    return str(getattr(getattr(value, "dtype", None), "kind", ""))


def _count(value: Any) -> Any:
    return value * 1 if _kind(value) == "b" else value


def _bits(value: Any) -> Any:
    whole = _kind(value) == "f" and np.all((value % 1 == 0) & (abs(value) <= 2**53))
    return value.astype(np.int64) if whole else value


def _truth(value: Any) -> Any:
    if _kind(value) == "f":
        raise InputError("Inside I() or a call, ^ is Python's exclusive or. For a power, write **.")
    return value


def _exp10(x: Any) -> Any:
    return np.power(10.0, x)


# The names that rewritten code needs. formulaic's exp10 is the tenth power.
FUNCTIONS = {"<count>": _count, "<bits>": _bits, "<truth>": _truth, "exp10": _exp10}


def _through(function: str, operand: ast.expr) -> ast.expr:
    if function == "<count>" and isinstance(getattr(operand, "op", None), _COUNTING):
        return operand  # It is no boolean, and a long sum must not get deeper.
    return ast.Call(ast.Name(function, ast.Load()), [operand], [])


class _Operands(ast.NodeTransformer):
    def visit(self, node: Any) -> Any:
        node, operator = self.generic_visit(node), getattr(node, "op", None)
        if isinstance(operator, _COUNTING | BITWISE | ast.BitXor):
            function = "<count>" if isinstance(operator, _COUNTING) else "<bits>"
            function = "<truth>" if isinstance(operator, ast.BitXor) else function
            for field in {"left", "right", "operand"}.intersection(node._fields):
                setattr(node, field, _through(function, getattr(node, field)))
        elif callee(node) in _COUNTING_CALLS:
            node.args[:1] = [_through("<count>", argument) for argument in node.args[:1]]
            if isinstance(node.func, ast.Attribute):
                node.func.value = _through("<count>", node.func.value)
        return node


def as_arithmetic(code: ast.expr) -> ast.expr:
    """Rewrites the code in place, so that each operand is converted first."""
    rewritten: ast.expr = _Operands().visit(code)
    return rewritten

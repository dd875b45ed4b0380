"""The allow-list: code that can do nothing but compute, and the part of it that works row by row.

Nothing here may take a function by name, as apply and agg do, or write to its arguments.
"""

import ast
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gramfit.design.syntax import callee, name_of, uses


def _names(text: str, prefix: str = "") -> frozenset[str]:
    return frozenset(prefix + name for name in text.split())


UFUNCS = {
    f"numpy.{name}": value
    for name, value in vars(np).items()
    if isinstance(value, np.ufunc) and not value.signature
}
_TRANSFORMS = _names("I C Q center scale standardize poly bs cr cs cc hashed exp10 lag diff")
_SUMMARIES = "mean median std var min max sum quantile"
# A name that starts with a dot is an attribute of a value.
_ACROSS_ROWS = (
    _names(f"{_SUMMARIES} percentile nanmean nanmedian nanstd nanmin nanmax", "numpy.")
    | _names(f"{_SUMMARIES} iloc groupby shift diff pct_change rolling ffill bfill", ".")
    | {"lag", "diff"}
)
# Row by row in every argument. The rest are so only in their first.
_PAIRED = {*UFUNCS, *_names("numpy.where numpy.clip .where .mask .clip .between .fillna")}
_ALLOWED = (
    _TRANSFORMS
    | _ACROSS_ROWS
    | _PAIRED
    | _names("Treatment Poly Sum Helmert Diff abs round range int float str bool")
    | _names("treatment SAS sum helmert diff poly custom", "contr.")
    | _names("pi e nan inf round nan_to_num digitize isin interp array linspace arange", "numpy.")
    | _names("isna notna cut Timestamp Timedelta to_datetime", "pandas.")
    | _names("abs round isin isna notna isnull notnull astype map replace", ".")
    | _names("str lower upper strip startswith endswith contains len", ".")
    | _names("dt year quarter month day dayofweek weekday dayofyear hour minute second", ".")
    | _names("days total_seconds", ".")
)
_KEYWORDS = _names(
    "df knots degree include_intercept lower_bound upper_bound extrapolation constraints raw "
    "center scale rescale ddof offset levels contrasts spans_intercept base reference reverse "
    "backward scores lower upper a_min a_max decimals nan bins labels right include_lowest "
    "inclusive other value format unit days q periods window min_periods na case regex"
)
_BUILT_IN = {"np": "numpy", "contr": "contr"} | {
    name: f"numpy.{name}" for name in ("log", "log2", "log10", "exp", "exp2")
}
MODULES = ("numpy", "pandas")
_PLAIN = ast.Constant | ast.UnaryOp | ast.Slice | ast.Load | ast.unaryop | ast.cmpop | ast.operator
_BARRED = ast.LShift | ast.MatMult | ast.In | ast.NotIn
# Later positions are those of `out` and `overwrite_input`.
_MOST_ARGUMENTS = 3
_LARGEST_EXPONENT = 1000


def ufunc_name(value: object) -> str | None:
    return next((name for name, ufunc in UFUNCS.items() if ufunc is value), None)


class Scope(NamedTuple):
    """What the names in some code stand for."""

    columns: Container[str]
    variables: Mapping[str, Any]
    modules: Mapping[str, str]

    def reads(self, *nodes: ast.AST) -> bool:
        names = (use for node in nodes for use in uses(node))
        return any(role != "function" and name in self.columns for name, role in names)

    def meaning(self, node: ast.AST) -> str:
        """The full name of a function, constant or attribute, as the lists have it."""
        if isinstance(node, ast.Name):
            if node.id in self.variables:
                return ufunc_name(self.variables[node.id]) or ""
            return self.modules.get(node.id) or _BUILT_IN.get(node.id, node.id)
        if not isinstance(node, ast.Attribute):
            return ""
        owner = "" if self.reads(node.value) else self.meaning(node.value)
        return f"{owner if owner in (*MODULES, 'contr') else ''}.{node.attr}"

    def _is_allowed(self, node: Any, called: bool) -> bool:
        if isinstance(node, ast.Name) and not called:
            name = name_of(node) or ""
            if name in self.columns or (name in self.variables and name not in self.modules):
                return name in self.columns or not callable(self.variables[name])
        if called or isinstance(node, ast.Name | ast.Attribute):
            return self.meaning(node) in _ALLOWED
        if isinstance(node, ast.Call):
            name = self.meaning(node.func)
            most = 1 if name == "numpy.nan_to_num" else _MOST_ARGUMENTS
            most = UFUNCS[name].nin if name in UFUNCS else most
            return name in _TRANSFORMS or len(node.args) <= most
        if isinstance(node, ast.keyword):
            return node.arg in _KEYWORDS
        if isinstance(node, ast.BinOp | ast.Compare):
            operators = node.ops if isinstance(node, ast.Compare) else [node.op]
            return not any(isinstance(op, _BARRED) for op in operators) and self._ends_soon(node)
        return isinstance(node, _PLAIN | ast.List | ast.Tuple | ast.Dict | ast.Subscript)

    def _ends_soon(self, node: Any) -> bool:
        """Python would spend years on 9**9**9**9."""
        if not isinstance(getattr(node, "op", None), ast.Pow) or self.reads(node):
            return True
        exponent = getattr(node.right, "value", 0)
        nested = sum(isinstance(part, ast.Pow) for part in ast.walk(node)) > 1
        return not nested and isinstance(exponent, int | float) and exponent <= _LARGEST_EXPONENT

    def _is_by_row(self, node: Any) -> bool:
        if isinstance(node, ast.Subscript):
            return getattr(node.value, "attr", "") == "str" and not self.reads(node.slice)
        if not isinstance(node, ast.Call):
            return not isinstance(node, ast.List | ast.Tuple | ast.Dict)
        name, keywords = (
            self.meaning(node.func),
            {keyword.arg: keyword.value for keyword in node.keywords},
        )
        if name == "pandas.cut":  # A number of bins divides the range.
            bins = keywords.get("bins", node.args[-1] if node.args else None)
            listed = np.ndim(self.variables.get(getattr(bins, "id", ""), 0))
            if not listed and not isinstance(bins, ast.List | ast.Tuple | ast.Call):
                return False
        if callee(node) == "to_datetime" and not {"format", "unit"} & set(keywords):
            return False  # The first row would set the format.
        rest = node.args[not name.startswith(".") :]
        paired = name in _PAIRED or not self.reads(*rest, *keywords.values())
        return paired and name not in _ACROSS_ROWS

    def faults(self, node: Any, *, by_row: bool = False, called: bool = False) -> Iterator[str]:
        """The parts of some code that are not allowed, or that do not work `by_row`."""
        allowed = self._is_allowed(node, called)
        if not allowed or (by_row and self.reads(node) and not self._is_by_row(node)):
            yield ast.unparse(node)
        elif not isinstance(node, ast.Attribute) or self.meaning(node).startswith("."):
            for child in ast.iter_child_nodes(node):
                yield from self.faults(
                    child, by_row=by_row, called=child is getattr(node, "func", None)
                )

"""The terms of a formula, and the Python code in each factor. Nothing is run here."""

import ast
import functools
import keyword
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, cast

# A factor's text, and whether that is a "lookup" of a name, "python" code, a "literal", or
# the "indicators" of the levels of g in i(g, x).
Factor: TypeAlias = tuple[str, str]
Terms: TypeAlias = list[list[Factor]]
INTERCEPT = [("1", "literal")]

QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_CACHED = 4096  # factors


def factors_of(terms: Terms) -> list[Factor]:
    return list(
        dict.fromkeys(factor for term in terms for factor in term if factor[1] != "literal")
    )


def identifier(name: str) -> str:
    """The name as code spells it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def _tree(text: str, spell: Callable[[str], str]) -> ast.expr:
    """Python code that may hold names in backticks."""
    quoted: dict[str, str] = {}

    def placeholder(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        quoted[key := f"_quoted_{len(quoted)}"] = match[2]
        return f" {key} "

    code = ast.parse(QUOTED.sub(placeholder, text).strip(), mode="eval").body
    for node in ast.walk(code):
        if isinstance(node, ast.Name) and node.id in quoted:
            node.id = spell(quoted[node.id])
    return code


def respaced(text: str) -> str:
    """Code as a term shows it."""
    return ast.unparse(_tree(text, "`{}`".format))


@functools.lru_cache(maxsize=_CACHED)
def code_of(factor: Factor) -> ast.expr:
    """The syntax tree, which is cached and must not be changed. A quoted name keeps its quotes."""
    text, method = factor
    if method == "indicators":
        return ast.Call(ast.Name("C", ast.Load()), _indicator_call(text).args[:1], [])
    return ast.Name(identifier(text), ast.Load()) if method == "lookup" else _tree(text, identifier)


def _indicator_call(text: str) -> ast.Call:
    return cast(ast.Call, code_of((text, "python")))


def factor_of(code: ast.expr) -> Factor:
    name = name_of(code)
    return (ast.unparse(code), "python") if name is None else (name, "lookup")


def callee(node: ast.AST) -> str:
    """The name of the function or method, if this is a call."""
    function = getattr(node, "func", None)
    return str(getattr(function, "id", getattr(function, "attr", "")))


def name_of(node: ast.AST) -> str | None:
    """The column or variable, if this node is one."""
    match node:
        # Nothing looks inside a name, so no other code may stand in this call.
        case ast.Call(ast.Name("Q"), [ast.Constant(name)], []):
            return str(name)
    return node.id.strip("`") if isinstance(node, ast.Name) else None


class Parts(NamedTuple):
    """What the text of a factor says of its levels."""

    name: str  # g for C(g, ...) and i(g, ...), in which g may be any code. Else the text
    column: str | None  # if the factor, or that g, is only a name
    has_options: bool = False  # C() has more arguments than g
    has_contrast: bool = False  # they say how to code the levels, as in C(g, contr.sum)
    tells_apart: bool = False  # g is a name, and no contrast may take its levels for numbers
    reference: ast.expr | None = None  # r in i(g, ref=r) or C(g, contr.treatment(base=r))
    n_factors: int = 1  # in the product that it stands for, since i(g, x) brings x


def _arguments(call: Any) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


@functools.lru_cache(maxsize=_CACHED)
def parts_of(factor: Factor) -> Parts:
    text, kind = factor
    if kind == "lookup":
        return Parts(text, text)
    if kind == "indicators":
        call = _indicator_call(text)
        column, reference = name_of(call.args[0]), next((k.value for k in call.keywords), None)
        name, count = factor_of(call.args[0])[0], len(call.args)
        return Parts(name, column, tells_apart=bool(column), reference=reference, n_factors=count)
    match code := code_of(factor):
        case ast.Call(ast.Name("C"), [labels, *contrasts], keywords):
            calls = [option for option in _arguments(code)[1:] if callee(option)]
            given = (getattr(part, "value", None) for call in calls for part in _arguments(call))
            bases = (c for c in calls if callee(c) in ("treatment", "Treatment", "SAS"))
            return Parts(
                (column := name_of(labels)) or text,
                column,
                has_options=bool(contrasts or keywords),
                has_contrast=bool(contrasts) or any(option.arg != "levels" for option in keywords),
                tells_apart=bool(column) and all(isinstance(value, str) for value in given),
                reference=next((part for call in bases for part in _arguments(call)), None),
            )
    return Parts(text, name_of(code))


def uses(node: ast.AST, role: str = "operand") -> Iterator[tuple[str, str]]:
    """Each name that code reads, and as what: a "function", the "label" in C(), or an "operand"."""
    if (name := name_of(node)) is not None:
        yield name, role
    elif isinstance(node, ast.Lambda):
        parameters = {argument.arg for argument in node.args.args}
        yield from (use for use in uses(node.body) if use[0] not in parameters)
    else:
        roles: dict[ast.AST, str] = {}
        if isinstance(node, ast.Call):
            roles = dict.fromkeys(node.args[: callee(node) == "C"], "label")
            roles[node.func] = "function"
        for child in ast.iter_child_nodes(node):
            yield from uses(child, roles.get(child, "operand"))


def names_in(factors: Iterable[Factor]) -> set[str]:
    """Those that they read as values."""
    used = (use for factor in factors for use in uses(code_of(factor)))
    return {name for name, role in used if role != "function"}

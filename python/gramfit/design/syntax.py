"""The terms of a formula, and the Python code in each factor. Nothing is run here."""

import ast
import functools
import keyword
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, cast

# A factor's text, and whether that is a "lookup" of a name, "python" code, a "literal", or
# the "indicators" of the levels of g in i(g, x).
Factor: TypeAlias = tuple[str, str]
Terms: TypeAlias = list[list[Factor]]
INTERCEPT = [("1", "literal")]

QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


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


@functools.lru_cache(maxsize=1024)
def code_of(factor: Factor) -> ast.expr:
    """The syntax tree, which is cached and must not be changed. A quoted name keeps its quotes."""
    text, method = factor
    if method == "indicators":
        return ast.Call(ast.Name("C", ast.Load()), indicator_call(text).args[:1], [])
    return ast.Name(identifier(text), ast.Load()) if method == "lookup" else _tree(text, identifier)


def indicator_call(text: str) -> ast.Call:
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


def labelled_by(factor: Factor) -> str | None:
    """The name g, if the factor is just C(g)."""
    match code_of(factor):
        case ast.Call(ast.Name("C"), [argument], []):
            return name_of(argument)
    return None


def tells_apart(factor: Factor) -> bool:
    """Whether it is C() of a name, with no contrast that may take a level for a number."""
    match code_of(factor):
        case ast.Call(ast.Name("C"), [argument, *_]) as code if name_of(argument):
            given = (
                part
                for contrast in _arguments(code)[1:]
                if callee(contrast)
                for part in _arguments(contrast)
            )
            return all(isinstance(getattr(part, "value", None), str) for part in given)
    return False


def _arguments(call: Any) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def states_contrast(factor: Factor) -> bool:
    """Whether it says how its levels are to be coded, as C(g, contr.sum) does."""
    match code_of(factor):
        case ast.Call(ast.Name("C"), [_, *contrasts], keywords):
            return bool(contrasts) or any(keyword.arg != "levels" for keyword in keywords)
    return False


def stated_reference(factor: Factor) -> ast.expr | None:
    """The code of r in i(g, ref=r) or C(g, contr.treatment(base=r))."""
    text, kind = factor
    if kind == "indicators":
        return next((keyword.value for keyword in indicator_call(text).keywords), None)
    for contrast in _arguments(code_of(factor))[1:] if states_contrast(factor) else ():
        if callee(contrast) in ("treatment", "Treatment", "SAS"):
            return next(iter(_arguments(contrast)), None)
    return None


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

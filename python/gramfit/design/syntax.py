"""The text of a formula: its terms, and the Python code in each factor. Nothing is run here."""

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser

from gramfit._errors import InputError, warn

# A factor's text, and whether that is a "lookup" of a name, "python" code or a "literal".
Factor: TypeAlias = tuple[str, str]
Terms: TypeAlias = list[list[Factor]]
INTERCEPT = [("1", "literal")]

_AVAILABLE = "__formulaic_variables_available__"
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


def terms_of(side: Any) -> Terms:
    return [[(factor.expr, factor.eval_method.value) for factor in term.factors] for term in side]


def factors_of(terms: Terms) -> list[Factor]:
    return list(dict.fromkeys(each for term in terms for each in term if each[1] != "literal"))


def _walk(tree: Any) -> Iterator[Any]:
    """formulaic's syntax tree, in which a long sum is too deep for recursion."""
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(getattr(node, "args", ()))


def _symbol(node: Any) -> str | None:
    return node.operator.symbol if hasattr(node, "operator") else None


def _warn_of_power(node: Any) -> None:
    """A term that is crossed with itself is only that term."""
    symbol, (left, right) = _symbol(node), node.args
    if any(_symbol(part) not in (None, ":") for part in _walk(left)):
        return
    power = str(right) if symbol in ("**", "^") else "2" if left == right else "1"
    if power != "1":
        names = [str(part) for part in _walk(left) if not _symbol(part)]
        base = names[0] if len(names) == 1 else f"({'*'.join(names)})"
        warn(
            f"In a formula {symbol} crosses terms, so {base}{symbol}{right} is just {base}. "
            f"For the power, write I({base}**{power}).",
            UserWarning,
        )


def _sets_of(terms: Terms) -> dict[str, list[str]]:
    for text, _ in (factor for factor in factors_of(terms) if factor[1] != "lookup"):
        raise InputError(f"After the | come names of columns, as in a + b + c:d; got {text}.")
    if not (sets := [[name for name, _ in term] for term in terms if term != INTERCEPT]):
        raise InputError("After the | come names of columns, as in a + b + c:d; got none.")
    return {":".join(columns): columns for columns in sets}


def _parts(formula: str, context: dict[str, Any]) -> list[Terms]:
    """The terms on the left, on the right, and after a | if there is one."""
    try:
        parsed = Formula(formula, _context=context)
    except (FormulaicError, SyntaxError) as error:
        hint = "\nCrossed effects are written a:b." * bool(re.search(r"\|.*\^", formula))
        raise InputError(f"The formula {formula!r} cannot be used: {error}{hint}") from error
    left, right = (getattr(parsed, side, None) for side in ("lhs", "rhs"))
    parts = [left, *(right if isinstance(right, tuple) else [right])]
    if len(parts) > 3 or any(isinstance(p, tuple) or not isinstance(p, Sequence) for p in parts):
        raise InputError(
            f'A formula has the form "y ~ x + z" or "y ~ x + z | a + b"; got {formula!r}.'
        )
    return list(map(terms_of, parts))


def parse(formula: str, names: Sequence[str]) -> tuple[dict[str, Terms], dict[str, list[str]]]:
    """The terms of "lhs" and "rhs", and the columns of each set of labels that is absorbed.

    A dot stands for those of `names` that are neither on the left nor absorbed.
    """
    context, sets = {_AVAILABLE: names}, {}
    left, right, *absorbed = _parts(formula, context)
    if absorbed:
        sets = _sets_of(absorbed[0])
        context = {_AVAILABLE: [n for n in names if not any(n in own for own in sets.values())]}
        right = _parts(formula, context)[1]
    for node in _walk(DefaultFormulaParser().get_ast(formula, context=context)):
        if "1" in names and (_symbol(node) == "." or (node == "1" and node.kind.value == "name")):
            raise InputError("A column is named 1, which in a formula is the intercept. Rename it.")
        if _symbol(node) in ("**", "^", "*", ":"):
            _warn_of_power(node)
    return {"lhs": left, "rhs": right}, sets


def _identifier(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


@functools.lru_cache(maxsize=1024)
def code_of(factor: Factor) -> ast.expr:
    """Shared, so never to be changed. A quoted name stays whole, and so differs from any other."""
    text, method = factor
    if method == "lookup":
        return ast.Name(_identifier(text), ast.Load())
    quoted: dict[str, str] = {}

    def placeholder(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        quoted[key := f"_quoted_{len(quoted)}"] = match[2]
        return f" {key} "

    code = ast.parse(_QUOTED.sub(placeholder, text).strip(), mode="eval").body
    for node in ast.walk(code):
        if isinstance(node, ast.Name) and node.id in quoted:
            node.id = _identifier(quoted[node.id])
    return code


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


def uses(node: ast.AST, role: str = "operand") -> Iterator[tuple[str, str]]:
    """Each name that code reads, and as what: a "function", the "label" in C(), or an "operand"."""
    if (name := name_of(node)) is not None:
        yield name, role
    elif isinstance(node, ast.Lambda):
        own = {argument.arg for argument in node.args.args}
        yield from (use for use in uses(node.body) if use[0] not in own)
    else:
        roles: dict[ast.AST, str] = {}
        if isinstance(node, ast.Call):
            roles = dict.fromkeys(node.args[: callee(node) == "C"], "label")
            roles[node.func] = "function"
        for child in ast.iter_child_nodes(node):
            yield from uses(child, roles.get(child, "operand"))

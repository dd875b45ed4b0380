"""The ways to write a linear hypothesis, as the R and q of R @ params = q."""

import ast
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from gramfit._checks import check_finite
from gramfit._errors import InputError, list_names
from gramfit._types import Floats

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_QUOTED = r"`[^`]*`|\{[^}]*\}"
_FORMS = 'a list of terms, a pair (R, q), or text such as "a = b, c = 0"'


def _unknown(name: str, terms: Sequence[str]) -> NoReturn:
    raise InputError(
        f"The fit has no term {name!r}. Its terms are {list_names(terms)}.", column=name
    )


def _named(name: str, terms: Sequence[str], groups: Mapping[str, Sequence[int]]) -> Sequence[int]:
    """A feature that is called "intercept" keeps its name."""
    places = [j for j, term in enumerate(terms) if term == name][-1:]
    return places or groups.get(name, ())


def _respaced(text: str, products: Iterable[str]) -> str:
    """A formula respaces its calls, so that what was typed as I(x**2) is the term I(x ** 2)."""
    calls = dict.fromkeys(call for name in products if "(" in name for call in name.split(":"))
    for call in calls:
        if (match := re.fullmatch(r"([\w.]+\()(.*\))", call)) and match[1] in text:
            words = [match[1], *re.findall(r"'[^']*'|`[^`]*`|\w+|\S", match[2])]
            for typed in re.findall(r"(?<![\w.])" + r"\s*".join(map(re.escape, words)), text):
                text = text if typed in calls else text.replace(typed, call)
    return text


def _linear(node: ast.expr, size: int) -> Floats:
    """The factor of each term, and then the constant."""
    sums = []
    # A long sum is too deep for recursion.
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        sums.append(_linear(node.right, size) * (-1 if isinstance(node.op, ast.Sub) else 1))
        node = node.left
    if sums:
        return np.asarray(np.sum([_linear(node, size), *sums], axis=0))
    row = np.zeros(size + 1)
    match node:
        case ast.Name(name):
            row[int(name[1:])] = 1
            return row
        case ast.Constant(float(value)):
            row[-1] = value
            return row
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            a, b = _linear(left, size), _linear(right, size)
            if not b[:-1].any():
                return np.asarray(a * b[-1] if isinstance(operator, ast.Mult) else a / b[-1])
            if not a[:-1].any() and isinstance(operator, ast.Mult):
                return np.asarray(a[-1] * b)
    raise SyntaxError


def _tokens(text: str, terms: Sequence[str]) -> Iterator[str]:
    """Term j becomes tj, so the parser sees nothing but these, numbers and operators."""
    places = {term: j for j, term in enumerate(terms)}
    bare = [
        term for term in places if term.strip() and term in text and not re.fullmatch(_NUMBER, term)
    ]
    names = "|".join(map(re.escape, sorted(bare, key=len, reverse=True))) or "(?!)"
    pattern = rf"({names})(?![\w.\[])|({_NUMBER})|(==?|[-+*/(),])|({_QUOTED})|([^\s=+*/(),-]+)"
    for name, number, operator, quoted, other in re.findall(pattern, text):
        if number:
            yield repr(float(number)).replace("inf", "1e999")
        elif operator:
            yield "==" if operator == "=" else operator
        elif other or (name := name or quoted[1:-1]) not in places:
            _unknown(other or name, terms)
        else:
            yield f"t{places[name]}"


def _parse(text: str, terms: Sequence[str]) -> Floats:
    """The text is read as a syntax tree, and never run."""
    rows, size = [], len(terms)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore", SyntaxWarning)
            tree = ast.parse(" ".join(_tokens(text, terms)), mode="eval").body
            for part in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
                equation = isinstance(part, ast.Compare)
                nodes = [part.left, *part.comparators] if isinstance(part, ast.Compare) else [part]
                sides = [_linear(node, size) for node in nodes]
                rows += [a - b for a, b in itertools.pairwise(sides)] if equation else sides
    except (SyntaxError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read {text!r} as linear equations in the terms, such as "
            '"a = 2 * b, c = 0". A name may be put in `backticks`.'
        ) from None
    return check_finite("The hypothesis", np.reshape(rows, (-1, size + 1)))


def _rows_of(text: str, terms: Sequence[str], groups: Mapping[str, Sequence[int]]) -> Floats:
    """The factors and the constant of each sum that the text says is zero."""
    if not _named(text, terms, groups):
        text = _respaced(text, groups)
    if not (places := _named(text, terms, groups)):
        return _parse(text, terms)
    return np.asarray(np.arange(len(terms) + 1) == np.array(places)[:, None], np.float64)


def _value(text: str, value: Any) -> Floats:
    if (q := check_finite("q", value)).ndim:
        raise InputError(f"The value of {text!r} must be one number.")
    return q


def restrictions(
    hypothesis: Any, terms: Sequence[str], groups: Mapping[str, Sequence[int]]
) -> tuple[Floats, Floats]:
    """`groups` are the positions of the terms of each category or factor."""
    hypothesis = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    # A frame would pass for the list of its columns.
    if not hasattr(hypothesis, "__len__") or hasattr(hypothesis, "columns"):
        raise TypeError(f"hypothesis must be {_FORMS}; got {type(hypothesis).__name__}.")
    values = hypothesis if isinstance(hypothesis, Mapping) else {}
    if all(isinstance(text, str) for text in hypothesis):
        parts = [np.empty((0, len(terms) + 1))]
        for text in hypothesis:
            parts.append(_rows_of(text, terms, groups))
            parts[-1][:, -1] -= _value(text, values.get(text, 0))
        rows = np.vstack(parts)
        return rows[:, :-1], -rows[:, -1]
    R, q = hypothesis if isinstance(hypothesis, tuple) and len(hypothesis) == 2 else (hypothesis, 0)
    names = list(R.keys()) if hasattr(R, "iloc") else []
    if any(isinstance(name, str) for name in names) and names != list(terms):
        raise InputError(f"The labels of R must be the terms, in order: {list_names(terms)}.")
    R, q = np.atleast_2d(check_finite("R", R)), check_finite("q", q)
    if R.shape[1:] != (len(terms),) or q.shape not in ((), (len(R),)):
        raise InputError(
            f"R must have a column for each of the {len(terms)} terms ({list_names(terms)}), and q "
            f"a value for each row of R; got shapes {R.shape} and {q.shape}."
        )
    return R, np.broadcast_to(q, len(R))

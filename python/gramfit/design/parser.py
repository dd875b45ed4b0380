"""From the text of a formula to its terms, in Wilkinson's notation as formulaic writes it.

The operators of that notation look like arithmetic. Where they can only have been meant as
arithmetic, the formula is refused with the I(...) to write.
"""

import ast
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

from gramfit._errors import InputError
from gramfit.design.syntax import (
    INTERCEPT,
    Factor,
    Terms,
    code_of,
    factor_of,
    identifier,
    name_of,
    names_in,
)
from gramfit.design.tokens import Scanner, Token, split_at

_FORM = 'A formula has the form "y ~ x + z", "y ~ x | a + b" or "y ~ x | a + b | price ~ tax"'
_SETS = "After the | come names of columns, as in a + b:c + d[x]"
# The operators that bind more tightly than a + between targets.
_TIGHT = ("*", "/", "//", "%", ":", "**", "^")

# Terms in order, each under the set of its factors, since a:b and b:a are one.
_Sum: TypeAlias = dict[frozenset[Factor], tuple[Factor, ...]]
_ONE: _Sum = {frozenset(): ()}


class Parsed(NamedTuple):
    """It is cached, so callers must not change it."""

    formula: str
    left: Terms
    right: Terms
    sets: dict[str, list[str]]  # the columns of each set of labels that is absorbed
    nestings: dict[str, list[str]]  # the factors of each a/b, which is a slip if all are numbers
    slopes: dict[str, list[str]]  # the column of each slope of a set, by names such as firm[year]
    # These are the last terms of `right`, in this order.
    endogenous: Terms
    instruments: Terms


def _sum_of(terms: Iterable[Iterable[Factor]]) -> _Sum:
    total: _Sum = {}
    for term in terms:
        factors = tuple(dict.fromkeys(term))
        total.setdefault(frozenset(factors), factors)
    return total


def _crossed(left: _Sum, right: _Sum) -> _Sum:
    return _sum_of(a + b for a, b in itertools.product(left.values(), right.values()))


def _joined(left: _Sum, right: _Sum) -> _Sum:
    return _sum_of([*left.values(), *right.values()])


def _variables(term: Iterable[Factor]) -> list[str]:
    return [text for text, kind in term if kind != "literal"]


def _spelt(token: Token) -> str:
    """The token as Python code."""
    if token.kind == "lookup":
        return identifier(token.text)
    return {"^": "**", ":": "*"}.get(token.text, token.text)


class _Parser(Scanner):
    def __init__(self, formula: str, columns: Sequence[str]) -> None:
        super().__init__(formula, columns)
        self.nestings: dict[str, list[str]] = {}
        self.tokens: Sequence[Token] = ()
        self.at = 0
        self.dot: Sequence[str] = ()  # the columns that a dot stands for

    # The left side is arithmetic.

    def targets(self, tokens: Sequence[Token]) -> Terms:
        parts = split_at(tokens, "+")
        outer = [token.text for token in tokens if token.kind == "operator" and not token.depth]
        whole = " ".join(map(_spelt, tokens))
        if not all(parts) or "." in outer:
            self.refuse("its left side must name each target.")
        constant = any(
            all(token.kind in ("literal", "operator") for token in part) for part in parts
        )
        if len(parts) > 1 and (constant or not set(outer) <= {"+", "(", ")", *_TIGHT}):
            self.refuse(
                "on its left, + separates targets, which makes this side ambiguous. For one "
                f"target write I({self.python(whole)}). For several, put each in its own I()."
            )
        if constant:
            self.refuse("its left side must name each target.")
        return [[factor] for factor in dict.fromkeys(map(self._target, parts))]

    def _target(self, tokens: Sequence[Token]) -> Factor:
        if len(tokens) == 1:
            return tokens[0].text, tokens[0].kind
        codes = (f"({token.text})" if token.kind == "python" else _spelt(token) for token in tokens)
        return self.python(" ".join(codes)), "python"

    # The right side is an algebra of terms.

    def terms(self, tokens: Sequence[Token], dot: Sequence[str]) -> Terms:
        self.tokens, self.at, self.dot = tokens, 0, dot
        total = self._sum(outermost=True) if tokens else _ONE
        if self.at < len(tokens):
            self._refuse_next()
        terms = sorted(total.values(), key=lambda term: len(_variables(term)))
        if len({frozenset(_variables(term)) for term in terms}) < len(terms):
            self.refuse("a term comes twice, at different scales.")
        return [list(term) or INTERCEPT for term in terms]

    def _take(self, *operators: str) -> str | None:
        for token in self.tokens[self.at : self.at + 1]:
            if token.kind == "operator" and token.text in operators:
                self.at += 1
                return token.text
        return None

    def _refuse_next(self) -> NoReturn:
        if self.at == len(self.tokens):
            self.refuse("a term is missing after its last operator.")
        rest = self.formula[self.tokens[self.at].start : self.tokens[-1].stop]
        self.refuse(f"{rest!r} is not expected there. Python code goes inside I(), as in I(x > 0).")

    def _source(self, first: int) -> str:
        return self.formula[self.tokens[first].start : self.tokens[self.at - 1].stop]

    def _as_code(self, first: int) -> str:
        return "".join(map(_spelt, self.tokens[first : self.at]))

    def _refuse_arithmetic(self, first: int) -> NoReturn:
        self.refuse(
            f"outside I(), operators combine terms, so {self._source(first)} is not arithmetic. "
            f"For that, write I({self._as_code(first)})."
        )

    def _refuse_sum(self, first: int) -> NoReturn:
        """A sum in parentheses is shown with the rest of its term, as in (x - 1)**2."""
        if self.tokens[first].depth:
            signs = [
                at
                for at, token in enumerate(self.tokens)
                if token[:2] in (("+", "operator"), ("-", "operator")) and not token.depth
            ]
            self.at = min((at for at in signs if at > first), default=len(self.tokens))
            first = max((at + 1 for at in signs if at < first), default=0)
        self._refuse_arithmetic(first)

    def _sum(self, *, outermost: bool) -> _Sum:
        total, first = dict(_ONE) if outermost else {}, self.at
        while (sign := self._take("+", "-")) or self.at == first:
            while repeated := self._take("+", "-"):
                sign = "+" if sign == repeated else "-"
            start, terms = self.at, self._product()
            removes = sign == "-"
            if list(terms) == [frozenset({("0", "literal")})] and outermost:
                removes, terms = not removes, _ONE
            if any(term and not _variables(term) for term in terms):
                self._refuse_sum(first)
            if not removes:
                total |= {key: term for key, term in terms.items() if key not in total}
            elif terms != _ONE or not outermost:
                self._remove(total, terms, first, start)
            else:
                total.pop(frozenset(), None)
        return total

    def _remove(self, total: _Sum, terms: _Sum, first: int, start: int) -> None:
        dotted = any(token[:2] == (".", "operator") for token in self.tokens[first:start])
        for key, term in terms.items():
            # A dot has already left out the targets, the weights and the labels.
            spared = dotted and len(term) == 1 and term[0][0] in self.columns
            if total.pop(key, None) is None and not spared:
                if self.tokens[first].depth and not dotted:
                    self._refuse_sum(first)
                name = ":".join(text for text, _ in term or INTERCEPT)
                advice = f" To subtract, write I(... - {self._as_code(start)})." * (not dotted)
                self.refuse(f"it removes {name}, which is not among the terms before it.{advice}")

    def _product(self) -> _Sum:
        first, left = self.at, self._interaction()
        while operator := self._take("*", "/", "%in%"):
            right = self._interaction()
            if operator == "%in%":
                left, right = right, left
            constants = (not any(map(_variables, side)) for side in (left, right))
            if any(constants) or _repeats(left, right):
                self._refuse_arithmetic(first)
            if operator == "*":
                left = _joined(_joined(left, right), _crossed(left, right))
                continue
            parents = _sum_of([itertools.chain(*left.values())])
            if operator == "/":
                factors = itertools.chain(*parents, *right)
                self.nestings[self._as_code(first)] = _variables(factors)
            left = _joined(left, _crossed(parents, right))
        return left

    def _interaction(self) -> _Sum:
        first, left = self.at, self._power()
        while self._take(":"):
            if _repeats(left, right := self._power()):
                self._refuse_arithmetic(first)
            left = _crossed(left, right)
        return left

    def _power(self) -> _Sum:
        first, base = self.at, self._operand()
        if not self._take("**", "^"):
            return base
        negative, start = self._take("-"), self.at
        self._power()
        exponent = self._source(start).strip("( )")
        if negative or not exponent.isdecimal() or not int(exponent):
            self._refuse_arithmetic(first)
        power = base
        for _ in range(min(int(exponent), len(base)) - 1):
            power = _crossed(power, base)
        if int(exponent) > 1 and (len(power) == len(base) or not all(map(_variables, base))):
            self._refuse_arithmetic(first)
        return power

    def _operand(self) -> _Sum:
        if self._take("("):
            total = self._sum(outermost=False)
            if not self._take(")"):
                self._refuse_next()
            return total
        if self._take("."):
            names = self.dot
        elif self.at == len(self.tokens) or self.tokens[self.at].kind in ("operator", "text"):
            self._refuse_next()
        else:
            text, kind = self.tokens[self.at][:2]
            self.at += 1
            if kind == "python" and text.startswith("i("):
                return _sum_of([self._indicators(text)])
            if kind != "lookup":
                return _ONE if [(text, kind)] == INTERCEPT else _sum_of([[(text, kind)]])
            names = [text]
        if "1" in names:
            raise InputError("A column is named 1, which in a formula is the intercept. Rename it.")
        return _sum_of([(name, "lookup")] for name in names)

    def _indicators(self, text: str) -> list[Factor]:
        """i(g, x) is the product of g's levels and x."""
        match code_of((text, "python")):
            case ast.Call(ast.Name(), [_, *times], [] | [ast.keyword("ref")]) if len(times) < 2:
                return [(text, "indicators"), *map(factor_of, times)]
        self.refuse(f"{text} must have the form i(g), i(g, x) or i(g, x, ref=level).")

    def stage(self, tokens: Sequence[Token]) -> Terms:
        """One side of "price ~ tax"."""
        if not (terms := [term for term in self.terms(tokens, ()) if term != INTERCEPT]):
            self.refuse("it needs endogenous terms before its second ~, and instruments after it.")
        return terms

    def sets(self, tokens: Sequence[Token]) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The columns of each absorbed set, and that of each slope."""
        tokens = [
            token._replace(text=":") if token[:2] == ("^", "operator") else token
            for token in tokens
        ]
        terms = [term for term in self.terms(tokens, ()) if term != INTERCEPT]
        if not terms:
            raise InputError(f"{_SETS}; got none.")
        sets, slopes = dict[frozenset[str], list[str]](), dict[str, list[str]]()
        for term in terms:
            names, variables = zip(*map(_with_slopes, term), strict=True)
            name = ":".join(sets.setdefault(frozenset(names), list(dict.fromkeys(names))))
            slopes |= {f"{name}[{column}]": [column] for columns in variables for column in columns}
        return {":".join(columns): columns for columns in sets.values()}, slopes


def _with_slopes(factor: Factor) -> tuple[str, list[str]]:
    """From a or a[x, z], the column a and the variables of its slopes."""
    text, kind = factor
    if kind == "lookup":
        return text, []
    if kind == "python" and isinstance(code := code_of(factor), ast.Subscript):
        parts = [
            code.value,
            *(code.slice.elts if isinstance(code.slice, ast.Tuple) else [code.slice]),
        ]
        if len(names := list(filter(None, map(name_of, parts)))) == len(parts):
            return names[0], names[1:]
    raise InputError(f"{_SETS}; got {text}.")


def _repeats(left: _Sum, right: _Sum) -> bool:
    """Whether a product is like x*x, in which a factor would count only once."""
    return len(left) == len(right) == 1 and bool(next(iter(left)) & next(iter(right)))


@functools.lru_cache(maxsize=64)
def parse(formula: str, columns: tuple[str, ...], reserved: frozenset[str]) -> Parsed:
    """A dot stands for the `columns` that are not on the left, absorbed or `reserved`."""
    parser = _Parser(formula, columns)
    sides = split_at(list(parser.scan()), "~")
    right, *absorbed = split_at(sides[min(1, len(sides) - 1)], "|")
    stages = [absorbed.pop(), sides.pop()] if len(sides) == 3 and absorbed else []
    if (
        len(sides) != 2
        or any(len(split_at(side, "|")) > 1 for side in stages)
        or len(absorbed) > 1
        or not sides[0]
        or len(split_at(sides[0], "|")) > 1
    ):
        raise InputError(f"{_FORM}; got {formula!r}.")
    left = parser.targets(sides[0])
    sets, slopes = parser.sets(absorbed[0]) if absorbed else ({}, {})
    parser.nestings.clear()
    endogenous, instruments = map(parser.stage, stages) if stages else ([], [])
    added = [*endogenous, *instruments]
    named = names_in(itertools.chain(*left, *added))
    taken = {*reserved, *named, *itertools.chain(*sets.values(), *slopes.values())}
    terms = [*parser.terms(right, [name for name in columns if name not in taken]), *added]
    for term in (term for term in added if sum({*term} == {*other} for other in terms) > 1):
        parser.refuse(
            f"{':'.join(_variables(term))} comes twice. A term is exogenous (before the |), "
            "endogenous or an instrument, and each exogenous one is its own instrument already."
        )
    for ((target, _),) in (term for term in left if term in terms):
        parser.refuse(f"the target {target} is on its right too, where it would explain itself.")
    return Parsed(formula, left, terms, sets, parser.nestings, slopes, endogenous, instruments)

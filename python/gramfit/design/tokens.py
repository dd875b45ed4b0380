"""From the text of a formula to its tokens. Python code stays whole, as one token."""

import keyword
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

from gramfit._errors import InputError
from gramfit.design.syntax import QUOTED, respaced

_WORD = re.compile(r"[\w.]+")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_OPERATOR = re.compile(r"%in%|\*\*|//|[<>=!]=|[^\s'\"`]")
_BRACKET = re.compile(rf"{QUOTED.pattern}|[][(){{}}]")


class Token(NamedTuple):
    text: str
    kind: str  # "operator", or the kind of a factor
    start: int
    stop: int
    depth: int  # of the parentheses around it


class Scanner:
    def __init__(self, formula: str, columns: Sequence[str]) -> None:
        self.formula, self.columns = formula, columns

    def refuse(self, fault: str) -> NoReturn:
        raise InputError(f"The formula {self.formula!r} cannot be used: {fault}")

    def _end_of_brackets(self, start: int) -> int:
        depth = 0
        for bracket in _BRACKET.finditer(self.formula, start):
            depth += (bracket[0] in "([{") - (bracket[0] in ")]}")
            if not depth:
                return bracket.end()
        self.refuse(f"the bracket at {self.formula[start:]!r} is not closed.")

    def _end_of_code(self, at: int) -> int:
        """Past the calls, subscripts and attributes that follow a name."""
        while self.formula.startswith(("(", "["), at):
            at = self._end_of_brackets(at)
            if self.formula.startswith(".", at) and (word := _WORD.match(self.formula, at)):
                at = word.end()
        return at

    def python(self, text: str) -> str:
        """As a term shows it. A column whose name is a keyword gets backticks."""
        keywords = set(filter(keyword.iskeyword, self.columns))
        # Of the keywords, only yield can stand where a name does and still be valid Python.
        for words in (keywords & {"yield"}, keywords):
            pattern = rf"{QUOTED.pattern}|(?<![\w.])({'|'.join(words) or '(?!)'})\b"
            quoted = re.sub(pattern, lambda match: f"`{match[3]}`" if match[3] else match[0], text)
            try:
                return respaced(quoted)
            except SyntaxError as error:
                fault = error.msg
        self.refuse(f"{text} is not valid Python ({fault}).")

    def _token_at(self, at: int) -> tuple[str, str, int]:
        """Its text, its kind and its end."""
        text = self.formula
        if text[at] == "{":
            stop = self._end_of_brackets(at)
            return self.python(text[at + 1 : stop - 1]), "python", stop
        if match := QUOTED.match(text, at):
            if match[1]:
                return match[1], "text", match.end()
            if text.startswith("[", match.end()):
                stop = self._end_of_code(match.end())
                return self.python(text[at:stop]), "python", stop
            return match[2], "lookup", match.end()
        match = _NUMBER.match(text, at)
        if match and not (match[2] and match[0] in self.columns):
            return match[0], "literal", match.end()
        if (match := _WORD.match(text, at)) and match[0] != ".":
            if (stop := self._end_of_code(match.end())) == match.end():
                return match[0], "lookup", stop
            return self.python(text[at:stop]), "python", stop
        if match := _OPERATOR.match(text, at):
            return match[0], "operator", match.end()
        self.refuse(f"the quote at {text[at:]!r} is not closed.")

    def scan(self) -> Iterator[Token]:
        at = depth = 0
        while at < len(self.formula):
            if self.formula[at].isspace():
                at += 1
                continue
            text, kind, stop = self._token_at(at)
            depth -= (text, kind) == (")", "operator")
            yield Token(text, kind, at, stop, depth)
            depth += (text, kind) == ("(", "operator")
            at = stop
        if depth:
            self.refuse("its parentheses do not match.")


def split_at(tokens: Sequence[Token], operator: str) -> list[list[Token]]:
    """At each such operator that is in no parentheses."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if (token.text, token.kind, token.depth) == (operator, "operator", 0):
            parts.append([])
        else:
            parts[-1].append(token)
    return parts

"""Tables of results, laid out for a terminal and for a notebook. Users' names stay text in both."""

import itertools
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_NOTE_WIDTH = 88
_LEAST_PVALUE = 1e-300
# Of a long or wide table, a notebook shows this many rows or columns at each end.
_AT_EACH_END = 6


def format_number(value: float, digits: int = 6) -> str:
    return "NaN" if math.isnan(value) else f"{value:.{digits}g}"


def format_pvalue(value: float) -> str:
    return f"<{_LEAST_PVALUE}" if value < _LEAST_PVALUE else format_number(value, 3)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey rather than show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class Summary(str):
    """Text that shows as itself at a prompt, and as tables in a notebook."""

    _html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    columns = [list(map(printable, column)) for column in zip(*rows, strict=True)]
    widths = [max(map(len, column)) for column in columns]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in zip(*columns, strict=True)
    ]


def _element(tag: str, text: str, attributes: str = "") -> str:
    import html  # slow to import

    return f"<{tag}{attributes}>{html.escape(printable(text))}</{tag}>"


def _html_row(row: Sequence[str], tag: str = "td") -> str:
    name = _element("th", row[0], ' style="text-align: left"')
    return f"<tr>{name}{''.join(_element(tag, cell) for cell in row[1:])}</tr>"


class Section(NamedTuple):
    title: str
    facts: Sequence[tuple[str, str]]
    rows: Sequence[Sequence[str]]  # the first holds the headings

    def lines(self) -> Iterator[str]:
        half = (len(self.facts) + 1) // 2
        pairs = itertools.zip_longest(_aligned(self.facts[:half]), _aligned(self.facts[half:]))
        headings, *body = _aligned(self.rows)
        yield printable(self.title)
        yield from [""] * bool(self.facts)
        yield from (f"{left}     {right or ''}".rstrip() for left, right in pairs)
        yield from ("", headings, "-" * len(headings), *body)

    def html(self) -> str:
        return (
            f"<table>{_element('caption', self.title)}{''.join(map(_html_row, self.facts))}</table>"
            f"<table><thead>{_html_row(self.rows[0], 'th')}</thead>"
            f"<tbody>{''.join(map(_html_row, self.rows[1:]))}</tbody></table>"
        )


def render(*parts: Section | str) -> Summary:
    """A page of tables and notes."""
    text, markup = [], []
    for part in parts:
        if isinstance(part, Section):
            text.append("\n".join(part.lines()))
            markup.append(part.html())
        else:
            text.append(textwrap.fill(printable(part), _NOTE_WIDTH, break_on_hyphens=False))
            markup.append(_element("p", part))
    summary = Summary("\n\n".join(text))
    # These classes stop a notebook from reading dollar signs in names as mathematics.
    summary._html = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(markup)}</div>'
    return summary


def _ends(count: int, keep: int | None = None) -> list[int | None]:
    """The places at both ends, and `keep`. None stands for each run that is left out."""
    ends = {*range(_AT_EACH_END), *range(count - _AT_EACH_END, count), keep or 0}
    places: list[int | None] = []
    for before, place in itertools.pairwise([-1, *sorted(i for i in ends if 0 <= i < count)]):
        places += [None, place] if place > before + 1 else [place]
    return places


def short_html(
    title: str, columns: Mapping[str, Any], notes: Sequence[str] = (), keep: int | None = None
) -> str:
    """A table of columns for a notebook, with the middle left out, except for row `keep`."""
    names = list(columns)
    places = _ends(len(columns[names[0]]), keep)

    def cells(name: str) -> list[str]:
        values = ("..." if i is None else columns[name][i] for i in places)
        return [name, *(format_number(v) if isinstance(v, float) else str(v) for v in values)]

    shown = [
        ["..."] * (len(places) + 1) if j is None else cells(names[j]) for j in _ends(len(names))
    ]
    return render(Section(title, [], list(zip(*shown, strict=True))), *notes)._repr_html_()

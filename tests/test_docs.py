"""The manual's examples run and print what it shows, and its links lead somewhere.

A block fenced as `text output` shows what the Python block before it prints. Spacing is free, the
last digit of a decimal may be off by one, and a line of `...` stands for any lines.
"""

import re
import sys
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```([\w ]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
TOKEN = re.compile(r"\d+\.\d+(?:e[-+]?\d+)?|\w+|\S")
DECIMAL = re.compile(r"\d+\.\d")


def examples_of(page):
    """Each example's code, and the output that is shown for it or None."""
    text = page.read_text(encoding="utf-8")
    examples = []
    for block in FENCE.finditer(text):
        body = re.sub(f"(?m)^{block[1]}", "", block[3])
        if block[2] == "python":
            # Padded to its place, so that a traceback gives the page's line numbers.
            examples.append(("\n" * text.count("\n", 0, block.start(3)) + body, None))
        elif block[2] == "text output":
            code, shown = examples.pop()
            assert shown is None, f"{page.name} shows two outputs for one example"
            examples.append((code, body))
    return examples


def lines_of(output):
    return [TOKEN.findall(line) for line in output.splitlines() if line.strip()]


def same_token(shown, printed):
    if not (DECIMAL.match(shown) and DECIMAL.match(printed)):
        return shown == printed
    last_digit = Decimal(1).scaleb(Decimal(shown).as_tuple().exponent)
    return abs(Decimal(shown) - Decimal(printed)) <= last_digit


def same_lines(shown, printed):
    if shown and shown[0] == list("..."):
        return any(same_lines(shown[1:], printed[skip:]) for skip in range(len(printed) + 1))
    if not (shown and printed):
        return shown == printed
    return (
        len(shown[0]) == len(printed[0])
        and all(map(same_token, shown[0], printed[0]))
        and same_lines(shown[1:], printed[1:])
    )


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ +(.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    try:
        for code, shown in examples_of(page):
            exec(compile(code, page, "exec"), namespace)
            printed = capsys.readouterr().out
            assert shown is None or same_lines(lines_of(shown), lines_of(printed)), (
                f"{page.name} shows\n{shown}\nbut its example prints\n{printed}"
            )
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close("all")
            pyplot.rcdefaults()


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("n 12\nx -0.250 1.5e-07", True),
        ("n   12\n\nx -0.251 1.6e-07", True),
        ("...\nx -0.250 1.5e-07\n...", True),
        ("n 13\nx -0.250 1.5e-07", False),
        ("n 12\nx -0.252 1.5e-07", False),
        ("n 12\nx 0.250 1.5e-07", False),
        ("n 12\nx -0.250 1.5e-08", False),
        ("n 12\nx -0.250", False),
        ("n 12", False),
    ],
)
def test_only_spacing_and_last_digits_may_differ(shown, same):
    assert same_lines(lines_of(shown), lines_of("n 12\nx -0.250 1.5e-07\n")) == same


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), f"{link} leads nowhere"
        assert not anchor or anchor in anchors_of(target), f"{link} names no heading"

"""Write the saved benchmarks into docs/performance.md, its chart and the README.

A generated part stands between `<!-- figures: NAME -->` and `<!-- end -->`. NAME is "headlines",
"overview", or topics: the files in tests/benchmarks, less `test_` and `.py`.
"""

import re
import sys
import textwrap
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.record import as_table, load

ROOT = Path(__file__).resolve().parents[1]
SAVED = ROOT / "docs/benchmarks.json"
PAGES = [ROOT / "docs/performance.md", ROOT / "README.md"]
PART = re.compile(r"(<!-- figures: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)

HEADLINES = [
    "fit, 2M × 32",
    "fit, 20k × 2048",
    "ridge with 5 categories, 1M × 15",
    "2 absorbed sets at random, 2M × 5",
    "lasso path, 200k × 200",
    "windows of 250, 1M × 5",
]
# The chart has these, the headlines and every loss.
CHARTED = [
    "fit, 5M × 8",
    "fit, 500k × 128",
    "fit, 100k × 512",
    "fit, 2M × 32 float32",
    "fit, 500k × 128 float32",
    "ridge on one-hot CSR, 1M × 1450",
    "CSR, coefficients only, 500k × 2000",
    "CSR, standard errors, 500k × 2000",
    "2 absorbed sets on a ring, 1M × 5",
    "lasso path with 5 folds, 200k × 200",
    "non-negative, 200k × 100",
    "20,000 unsorted groups, 2M × 5",
]


def machines(rows):
    return "; ".join(dict.fromkeys(f"{row.cpu} ({row.isa}, {row.threads} threads)" for row in rows))


def tally(rows):
    goals = [row for row in rows if row.goal is not None]
    return (
        f"Of {len(rows)} measured workloads, gramfit loses {sum(row.lost for row in rows)}. "
        f"It misses {sum(row.missed for row in goals)} of {len(goals)} goals."
    )


def paragraph(text):
    return textwrap.fill(text, 100, break_on_hyphens=False)


def part(name, rows, versions):
    if name == "overview":
        libraries = ", ".join(map(" ".join, versions.items()))
        return "\n\n".join(
            [
                "![gramfit's speed-up on the main workloads, and every loss](images/speed.png)",
                paragraph(f"{tally(rows)} Losses and misses are in bold below."),
                paragraph(f"Measured on {machines(rows)}, with {libraries}."),
            ]
        )
    if name == "headlines":
        own = [row for label in HEADLINES for row in rows if row.label == label]
        table = [as_table(own, leave_out=("goal", "CPU"))] if own else []
        return "\n\n".join(
            [*table, paragraph(f"Measured on {machines(own or rows)}. {tally(rows)}")]
        )
    own = [row for topic in name.split() for row in rows if row.topic == topic]
    return as_table(own) if own else "Not measured."


def topics_of(text):
    return [topic for match in PART.finditer(text) for topic in match[2].split()]


def filled(text, rows, versions):
    return PART.sub(lambda match: f"{match[1]}{part(match[2], rows, versions)}\n{match[3]}", text)


def write(saved, pages, chart):
    from gramfit.bench.chart import draw_speed_ups

    rows, versions = load(saved)
    texts = [page.read_text(encoding="utf-8") for page in pages]
    topics = topics_of(texts[0])
    if homeless := {row.topic for row in rows} - set(topics):
        raise SystemExit(f"{pages[0].name} has no marker for: {', '.join(sorted(homeless))}")
    for page, text in zip(pages, texts, strict=True):
        page.write_text(filled(text, rows, versions), encoding="utf-8")
    shown = [row for row in rows if row.lost or row.label in HEADLINES + CHARTED]
    shown.sort(key=lambda row: topics.index(row.topic))
    draw_speed_ups({row.label: {row.peer: row.ratio} for row in shown}, machines(shown), chart)


if __name__ == "__main__":
    if not SAVED.exists():
        raise SystemExit('No figures are saved. Run make bench ARGS="-m target --save" first.')
    write(SAVED, PAGES, ROOT / "docs/images/speed.png")

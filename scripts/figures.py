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
    "unit + year, integer labels, pandas, 1.9M rows",
    "unit + year, text labels, pandas, 1.9M rows",
    "i(year, treated), pandas, 1.9M rows",
    "instruments, pandas, 1.9M rows",
    "Parquet file, text labels",
    "ridge with 5 categories, 1M × 15",
    "lasso path, 200k × 200",
    "one beta by ticker",
    "residuals by date",
    "fit, 2M × 32",
    "fit, 2M × 32 correlated",
    "AVX2 forced, 2M × 32",
    "AVX2 forced, 2M × 32 correlated",
    "fit, 20k × 2048",
]


def machines(rows):
    return "; ".join(dict.fromkeys(f"{row.cpu}, with {row.threads} threads" for row in rows))


def tally(rows):
    return f"Of {len(rows)} workloads, gramfit loses {sum(row.lost for row in rows)}."


def paragraph(text):
    return textwrap.fill(text, 100, break_on_hyphens=False)


def part(name, rows, versions):
    if name == "overview":
        libraries = ", ".join(map(" ".join, versions.items()))
        return "\n\n".join(
            [
                "![gramfit's speed-up on the main workloads, and every loss](images/speed.png)",
                paragraph(f"{tally(rows)} Losses are in bold below."),
                paragraph(f"Measured on {machines(rows)}. The libraries are {libraries}."),
            ]
        )
    if name == "headlines":
        chosen = [row for label in HEADLINES for row in rows if row.label == label]
        table = [as_table(chosen)] if chosen else []
        return "\n\n".join(
            [*table, paragraph(f"Measured on {machines(chosen or rows)}. {tally(rows)}")]
        )
    chosen = [row for topic in name.split() for row in rows if row.topic == topic]
    return as_table(chosen) if chosen else "Not measured."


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
    shown = [row for row in rows if row.lost or row.label in HEADLINES]
    shown.sort(key=lambda row: topics.index(row.topic))
    draw_speed_ups({row.label: {row.peer: row.ratio} for row in shown}, machines(shown), chart)


if __name__ == "__main__":
    if not SAVED.exists():
        raise SystemExit('No figures are saved. Run make bench ARGS="-m manual --save" first.')
    write(SAVED, PAGES, ROOT / "docs/images/speed.png")

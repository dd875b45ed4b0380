"""The manual's figures are those that the benchmarks saved."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.record import Row, as_table, load, merge

ROOT = Path(__file__).resolve().parents[1]
figures = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/figures.py")))
WIN = Row("fit", "fit, 2M × 32", 10, "ms", "NumPy", 50, 5, False, 4.5, "Some CPU", "avx2", 2)


@pytest.mark.skipif(not figures.SAVED.exists(), reason="no figures are saved")
@pytest.mark.parametrize("page", figures.PAGES, ids=lambda page: page.name)
def test_the_page_matches_the_saved_rows(page):
    text = page.read_text(encoding="utf-8")
    assert figures.PART.search(text)
    assert text == figures.filled(text, *load(figures.SAVED)), "run make figures"


def test_every_headline_was_measured():
    assert set(figures.HEADLINES) <= {row.label for row in load(figures.SAVED)[0]}


def test_each_file_of_benchmarks_has_one_place():
    topics = figures.topics_of(figures.PAGES[0].read_text(encoding="utf-8"))
    for path in (ROOT / "tests/benchmarks").glob("test_*.py"):
        shown = "mark.manual" in path.read_text(encoding="utf-8")
        assert topics.count(path.stem.removeprefix("test_")) == shown


def test_a_run_replaces_its_own_rows_and_keeps_the_rest(tmp_path):
    path, other, again = tmp_path / "a.json", WIN._replace(label="b"), WIN._replace(ours=9)
    merge(path, [WIN, other], {"numpy": "1", "glum": "3"})
    merge(path, [again], {"numpy": "2"})
    assert load(path) == ([again, other], {"numpy": "2", "glum": "3"})


def test_the_manual_shows_losses_and_a_run_shows_missed_goals(tmp_path):
    rows = [
        WIN,
        WIN._replace(label="slow", ratio=0.8, goal=None),
        WIN._replace(label="short", ratio=4.4),
        WIN._replace(topic="tables", label="dear", ratio=5, cost=True),
        WIN._replace(topic="tables", label="cheap", ratio=0.9, cost=True),
        Row("streaming", "peak", 1234, "MB", None, None, None, True, 600, "Some CPU", "avx2", 2),
    ]
    saved, chart = tmp_path / "a.json", tmp_path / "a.png"
    pages = [tmp_path / page.name for page in figures.PAGES]
    for copy, page in zip(pages, figures.PAGES, strict=True):
        copy.write_bytes(page.read_bytes())
    merge(saved, rows, {"numpy": "2"})
    figures.write(saved, pages, chart)
    text, readme = (page.read_text(encoding="utf-8") for page in pages)
    for line in [
        "| fit, 2M × 32 | 10 ms | NumPy | 5× |\n",
        "| slow | 10 ms | NumPy | **0.8×, a loss** |\n",
        "| dear | 10 ms | NumPy | costs 5× |\n",
        "Of 6 workloads, gramfit loses 1.",
        "Some CPU",
    ]:
        assert text.count(line) == 1
    for line in [
        "| short | 10 ms | NumPy | 4.4× | **4.5×, missed** |",
        "| dear | 10 ms | NumPy | costs 5× | **at most 4.5×, missed** |",
        "| cheap | 10 ms | NumPy | costs 0.9× | at most 4.5× |",
        "| peak | 1,230 MB |  |  | **at most 600 MB, missed** |",
    ]:
        assert line in as_table(rows, goals=True)
    assert "| fit, 2M × 32 | 10 ms | NumPy | 5× |\n" in readme
    assert chart.read_bytes().startswith(b"\x89PNG")

    merge(saved, [WIN._replace(topic="new")], {})
    with pytest.raises(SystemExit, match="no marker for: new"):
        figures.write(saved, pages, chart)

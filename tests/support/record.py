"""A benchmark's outcome, and the file in which outcomes are saved."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from gramfit._atomic import atomic_write
from gramfit.bench.timing import rounded


class Row(NamedTuple):
    topic: str
    label: str
    ours: float
    unit: str
    peer: str | None
    theirs: float | None
    ratio: float | None  # the peer's time over ours; with `cost`, ours over the peer's
    cost: bool
    goal: float | None  # a floor for a speed-up; a ceiling for a cost, or for `ours` with no peer
    cpu: str
    isa: str
    threads: int

    @property
    def lost(self) -> bool:
        return self.ratio is not None and not self.cost and self.ratio < 1

    @property
    def missed(self) -> bool:
        if self.goal is None:
            return False
        figure = self.ours if self.ratio is None else self.ratio
        return figure > self.goal if self.cost else figure < self.goal

    def cells(self) -> dict[str, str]:
        """For a Markdown table."""
        ratio = "" if self.ratio is None else f"{'costs ' * self.cost}{rounded(self.ratio)}×"
        unit = "×" if self.peer else f" {self.unit}"
        goal = "" if self.goal is None else f"{'at most ' * self.cost}{self.goal:g}{unit}"
        return {
            "workload": self.label,
            "gramfit": f"{rounded(self.ours)} {self.unit}",
            "peer": self.peer or "",
            "ratio": f"**{ratio}, a loss**" if self.lost else ratio,
            "goal": f"**{goal}, missed**" if self.missed else goal,
        }


def as_table(rows: list[Row], *, goals: bool = False) -> str:
    headings = [name for name in rows[0].cells() if goals or name != "goal"]
    rule = ["---:" if name in ("gramfit", "ratio", "goal") else "---" for name in headings]
    body = ([row.cells()[name] for name in headings] for row in rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (headings, rule, *body))


def load(path: Path) -> tuple[list[Row], dict[str, str]]:
    """The rows, and the version of each library."""
    saved: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    return [Row(**row) for row in saved["rows"]], saved["versions"]


def merge(path: Path, rows: list[Row], versions: dict[str, str]) -> None:
    """A row takes the place of the saved one with its label."""
    old_rows, old_versions = load(path) if path.exists() else ([], {})
    merged = {row.label: row for row in [*old_rows, *rows]}
    # A line for each row, so that a diff shows which were measured again.
    lines = ",\n".join(json.dumps(row._asdict(), ensure_ascii=False) for row in merged.values())
    text = f'{{"versions": {json.dumps(old_versions | versions)}, "rows": [\n{lines}\n]}}\n'
    with atomic_write(path) as file:
        file.write(text.encode())

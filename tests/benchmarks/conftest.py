"""Each benchmark times rivals in turns. The run ends with a table of ratios beside their goals.

A goal that is missed fails nothing: machines differ. The assertions check results alone.
"""

import functools
import statistics

import pytest

from gramfit.bench.problems import generate
from gramfit.bench.timing import PAUSE, time_call

ROWS = []


@pytest.fixture(scope="session")
def problem():
    """X and y of a shape. The last is kept, so never write to them."""
    return functools.lru_cache(maxsize=1)(generate)


@pytest.fixture
def report():
    return lambda *cells: ROWS.append(cells)


@pytest.fixture
def race(benchmark, report):
    """Time `ours` against the fastest of `rivals`, and return its result.

    `at_least` is the goal for the speed-up. With `at_most`, the ratio is a cost instead.
    """

    def run(label, ours, rivals, *, at_least=None, at_most=None, rounds=7):
        times = {name: [] for name in rivals}

        def take_turns():
            for name, call in rivals.items():
                times[name].append(time_call(call))
            time_call(lambda: None)

        result = benchmark.pedantic(ours, setup=take_turns, rounds=rounds, warmup_rounds=1)
        medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        best, own = min(medians, key=medians.get), benchmark.stats.stats.median
        benchmark.extra_info.update(medians, pause=PAUSE)
        ratio, goal = medians[best] / own, ""
        if at_most:
            ratio, goal = 1 / ratio, f"at most {at_most}×" + " (missed)" * (1 / ratio > at_most)
        elif at_least:
            goal = f"{at_least}×" + " (missed)" * (ratio < at_least)
        shown = f"{'costs ' if at_most else ''}{ratio:.2f}×"
        report(label, f"{own * 1e3:.4g}", best, f"{medians[best] * 1e3:.4g}", shown, goal)
        return result

    return run


def pytest_terminal_summary(terminalreporter):
    header = ("task", "gramfit, ms", "against", "ms", "ratio", "goal")
    for row in (header, ["---"] * len(header), *ROWS):
        terminalreporter.write_line(f"| {' | '.join(row)} |")

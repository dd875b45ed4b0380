"""Timing rivals fairly on a noisy machine: in turns, with a pause before each call."""

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]
# BLAS and OpenMP threads spin for up to 0.2 s after a call, and would slow the next rival.
PAUSE = 0.25


def time_call(call: Call) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(rivals: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """The median seconds of each rival, after one call that is not timed."""
    for call in rivals.values():
        call()
    times = [[time_call(call) for call in rivals.values()] for _ in range(rounds)]
    return dict(zip(rivals, map(statistics.median, zip(*times, strict=True)), strict=True))


def rounded(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):,g}"

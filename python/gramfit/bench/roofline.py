"""The least time that this machine could take for a fit."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gramfit.backends.settings import current_backend
from gramfit.bench.problems import Shape
from gramfit.bench.timing import PAUSE

# 512 MB: larger than any cache.
_READ_NUMBERS = 1 << 26
_MULTIPLY_ROUNDS = 1 << 24
_TRIES = 7


class Roofline(NamedTuple):
    bytes_per_second: float
    flops: float

    def least_seconds(self, shape: Shape) -> float:
        """To read X and y once, or to multiply out one triangle of X' X, whichever is longer."""
        numbers = shape.n * (shape.d + 1)
        reading = numbers * np.dtype(shape.dtype).itemsize / self.bytes_per_second
        return max(reading, numbers * shape.d / self.flops)


def _best_rate(work: Callable[[], float]) -> float:
    time.sleep(PAUSE)
    rates = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return max(rates)


def measure_roofline() -> Roofline | None:
    """On the threads and instruction set in force. None without the compiled core."""
    if (engine := getattr(current_backend(), "engine", None)) is None:
        return None
    data = np.ones(_READ_NUMBERS)
    # The sum of ones counts the numbers that were read.
    bandwidth = _best_rate(lambda: 8 * engine.probe_read(data))
    return Roofline(bandwidth, _best_rate(lambda: engine.probe_multiply(_MULTIPLY_ROUNDS)))

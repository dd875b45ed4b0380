"""What is refused: matrices too large for memory, and numbers too large or small for float64."""

import functools
import os
from pathlib import Path

import numpy as np

from gramfit.data.source import Schema
from gramfit.solve.measure import TINY
from gramfit.solve.state import State

# The hardest fit holds this many square matrices at once.
_MATRICES = 8
# Leaves room for products of sums, and for the splitting in double-double arithmetic.
_HUGE = 1e280
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class TooLargeError(MemoryError, ValueError):
    """The matrices of a problem would not fit in memory."""


@functools.cache
def memory_bytes() -> float:
    """This machine's memory, or its container's."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    limits = [Path(path).read_text().strip() for path in _CONTAINER_LIMITS if os.path.exists(path)]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(text) for text in limits if text.isdecimal())])


def fits_in_memory(size: int, matrices: int = _MATRICES) -> bool:
    return matrices * 8 * size**2 <= memory_bytes()


def check_memory(size: int, way_out: str, matrices: int = _MATRICES) -> None:
    if not fits_in_memory(size, matrices):
        raise TooLargeError(
            f"This needs {matrices * 8 * size**2 / 1e9:,.1f} GB for matrices of {size:,} × "
            f"{size:,}, and the machine has {memory_bytes() / 1e9:,.1f} GB of memory. {way_out}"
        )


def check_state(state: State, schema: Schema, *, centred: bool) -> None:
    """Raise unless there are rows, and their squares are well within the range of float64."""
    if state.n_rows == 0:
        if state.n_dropped:
            raise ValueError(f"No rows are left: all {state.n_dropped} have a missing value.")
        raise ValueError("There is nothing to fit: X has no rows, or all weights are zero.")
    if not TINY < state.weight < _HUGE:
        raise ValueError(f"The weights sum to {state.weight:g}. Rescale them to be nearer 1.")
    squares, matters = state.squares, state.varies
    if not centred:
        with np.errstate(over="ignore"):
            squares, matters = squares + state.weight * state.mean**2, matters | (state.mean != 0)
    large = ~(squares < _HUGE * min(state.weight, 1))
    small = matters & (squares < TINY * max(state.weight, 1))
    for column in (large | small).nonzero()[0][:1]:
        argument, name = schema.describe(int(column))
        fault = "large that their squares overflow"
        if small[column]:
            fault = "small that their squares underflow"
        raise ValueError(
            f"{argument} {name} has values so {fault} float64. Rescale that column to be nearer 1."
        )

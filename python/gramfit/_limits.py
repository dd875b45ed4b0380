"""The memory and CPU time that this process may use, and refusing matrices that are too large."""

import functools
import math
import os
from collections.abc import Iterator

from gramfit._errors import Message

# The hardest fit holds this many square matrices at once.
_MATRICES = 8
_MEMBERSHIP = "/proc/self/cgroup"
_CGROUPS = "/sys/fs/cgroup"


class TooLargeError(MemoryError, ValueError):
    """The matrices of a problem would not fit in memory."""


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _cgroups(controller: str) -> Iterator[str]:
    """The folders of this process's cgroup and its ancestors, in version 1 or 2."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, parts = os.path.join(_CGROUPS, controller if controllers else ""), name.split("/")
            yield from (os.path.join(root, *parts[: i + 1]) for i in range(len(parts)))


def _limits_in(folder: str, *names: str) -> list[int]:
    """The numbers in these files. No limit is written as "max" or -1, and is left out."""
    words = (word for name in names for word in _read(os.path.join(folder, name)).split())
    return [int(word) for word in words if word.isdecimal()]


@functools.cache
def cpu_quota() -> float:
    """How many CPUs' worth of time this process's cgroup may use."""
    files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    pairs = (_limits_in(folder, *files) for folder in _cgroups("cpu"))
    return min((pair[0] / pair[1] for pair in pairs if len(pair) == 2), default=math.inf)


@functools.cache
def memory_bytes() -> float:
    """This machine's memory, or what this process's cgroup may use of it."""
    if not hasattr(os, "sysconf"):
        return math.inf
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroups("memory"):
        limits += _limits_in(folder, "memory.max", "memory.limit_in_bytes")
    return min(limits)


def fits_in_memory(size: int, matrices: int = _MATRICES) -> bool:
    return matrices * 8 * size**2 <= memory_bytes()


def check_memory(size: int, way_out: str, matrices: int = _MATRICES) -> None:
    if not fits_in_memory(size, matrices):
        raise TooLargeError(
            Message(
                f"This needs {matrices * 8 * size**2 / 1e9:,.1f} GB for matrices of {size:,} × "
                f"{size:,}, and this process may use {memory_bytes() / 1e9:,.1f} GB of memory. ",
                way_out,
            )
        )

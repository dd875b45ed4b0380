"""The default number of threads, and threadpoolctl's hold on it."""

import ctypes
import functools
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

import threadpoolctl

from gramfit._limits import cpu_quota
from gramfit._version import __version__

_VARIABLE = "GRAMFIT_NUM_THREADS"
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_limit: int | None = None


def _count_in(text: str) -> int:
    """Zero if `text` is not a count."""
    return int(text) if text.strip().isdecimal() else 0


def _places(openmp: Any) -> Iterator[frozenset[int]]:
    """The sets of CPUs to which an OpenMP library binds its threads."""
    for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
        cpus = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cpus)
        yield frozenset(cpus)


@functools.lru_cache(maxsize=8)
def _unbound(allowed: frozenset[int]) -> int:
    """Told to bind its threads, OpenMP binds whichever one loads it, and ours would inherit that.

    Its places are the CPUs that the process had before, so our helper threads may use them all.
    """
    if not any(name in os.environ for name in _BINDING):
        return len(allowed)
    libraries = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
    places = {place for library in libraries for place in _places(library.dynlib)}
    if allowed not in places:
        return len(allowed)
    wide = allowed.union(*places)
    if core := sys.modules.get("gramfit._gramfit_core"):
        core.widen_affinity(list(allowed), list(wide))
    return len(wide)


def usable_cpus() -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return _unbound(frozenset(os.sched_getaffinity(0)))


def _from_environment(ours: str, cpus: int) -> int:
    """This never raises, since other libraries reach it through threadpoolctl."""
    openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if count := _count_in(ours) or _count_in(openmp):
        return count
    return math.ceil(min(cpus, cpu_quota()))


def thread_count(requested: int | None) -> int:
    cpus = usable_cpus()  # Even if the count is given, its threads need the CPUs.
    if requested:
        return requested
    # OMP_NUM_THREADS belongs to other libraries too, so a value that we cannot use is no error.
    if (text := os.environ.get(_VARIABLE, "").strip()) and not _count_in(text):
        raise ValueError(f"{_VARIABLE} must be a whole number above 0; got {text!r}.")
    return _limit or _from_environment(text, cpus)


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "gramfit"
    filename_prefixes = ("_gramfit_core",)
    check_symbols = ("gramfit_core_marker",)

    def get_num_threads(self) -> int:
        return _limit or _from_environment(os.environ.get(_VARIABLE, ""), usable_cpus())

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl ends a limit by setting the old value, which must not become a new limit.
        global _limit
        unlimited = _from_environment(os.environ.get(_VARIABLE, ""), usable_cpus())
        _limit = None if num_threads == unlimited else max(num_threads, 1)

    def get_version(self) -> str:
        return __version__

    def set_additional_attributes(self) -> None:
        """There are none."""


threadpoolctl.register(_Controller)

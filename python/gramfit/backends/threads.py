"""The default number of threads, and threadpoolctl's hold on it."""

import os

import threadpoolctl

from gramfit._version import __version__

_limit: int | None = None


def _from_environment() -> int:
    if text := os.environ.get("GRAMFIT_NUM_THREADS", "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise ValueError(f"GRAMFIT_NUM_THREADS must be a whole number above 0; got {text!r}.")
        return int(text)
    # This variable belongs to other libraries too, so a value that we cannot use is no error.
    text = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    return _limit or _from_environment()


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    user_api = internal_api = "gramfit"
    filename_prefixes = ("_gramfit_core",)
    check_symbols = ("gramfit_core_marker",)

    def get_num_threads(self) -> int:
        return default_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl ends a limit by setting the old value, which must not become a new limit.
        global _limit
        _limit = None if num_threads == _from_environment() else max(num_threads, 1)

    def get_version(self) -> str:
        return __version__

    def set_additional_attributes(self) -> None:
        """There are none."""


threadpoolctl.register(_Controller)

"""Which back end, instruction set and thread count a call uses."""

import contextlib
import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import threadpoolctl

from gramfit._checks import check_choice, check_count
from gramfit._errors import FallbackWarning, warn
from gramfit._version import __version__
from gramfit.backends.protocol import Backend
from gramfit.backends.reference import ReferenceBackend
from gramfit.backends.threads import thread_count

# An extension that is present but broken raises here, rather than hide behind the fallback.
HAS_NATIVE = importlib.util.find_spec("gramfit._gramfit_core") is not None
if HAS_NATIVE:
    from gramfit._gramfit_core import available_isas
    from gramfit.backends.native import NativeBackend

ISAS: tuple[str, ...] = tuple(available_isas()) if HAS_NATIVE else ()
_BACKENDS = ("auto", "native", "numpy")
_REFERENCE: Backend = ReferenceBackend()
# Below this many numbers, nobody would notice the faster core.
_LARGE_FIT = 1_000_000
_HOW_TO_BUILD = (
    "Install GCC or Clang, then run GRAMFIT_REQUIRE_NATIVE=1 pip install --force-reinstall "
    "--no-deps . in the gramfit source folder."
)


class Settings(NamedTuple):
    """The arguments of `config_context`. None leaves the choice to the environment."""

    backend: str | None = None
    n_threads: int | None = None
    isa: str | None = None


_settings = ContextVar("gramfit_settings", default=Settings())  # noqa: B039 (it is immutable)
_held: ContextVar[Backend | None] = ContextVar("gramfit_backend", default=None)


def current_settings() -> Settings:
    return _settings.get()


def _requested_backend() -> str:
    if name := _settings.get().backend:
        return name
    name = os.environ.get("GRAMFIT_BACKEND", "").strip().lower() or "auto"
    check_choice("GRAMFIT_BACKEND", name, _BACKENDS)
    return name


def _native_isa() -> str | None:
    """The instruction set in force, or None on the NumPy back end."""
    name = _requested_backend()
    if name == "native" and not HAS_NATIVE:
        raise ValueError(f"This install of gramfit has no compiled core. {_HOW_TO_BUILD}")
    if name == "numpy" or not HAS_NATIVE:
        return None
    isa = _settings.get().isa or os.environ.get("GRAMFIT_ISA", "").strip().lower() or ISAS[0]
    check_choice("On this CPU, GRAMFIT_ISA", isa, ISAS)
    return isa


def _threads() -> int:
    return thread_count(_settings.get().n_threads)


@functools.lru_cache(maxsize=8)
def _backend(isa: str, threads: int) -> Backend:
    return NativeBackend(isa, threads)


def current_backend() -> Backend:
    if held := _held.get():
        return held
    isa = _native_isa()
    return _REFERENCE if isa is None else _backend(isa, _threads())


class hold_backend:
    """Choose the back end once. Reading the environment at each step would slow a small fit."""

    def __enter__(self) -> None:
        self._token = _held.set(current_backend())

    def __exit__(self, *_: object) -> None:
        _held.reset(self._token)


@functools.lru_cache(maxsize=1)
def _blas_pools(n_modules: int) -> Any:
    """The search takes milliseconds, too long for each Dask task. An import may add a library."""
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def config_context(
    backend: str | None = None, n_threads: int | None = None, isa: str | None = None
) -> Iterator[None]:
    """Choose settings for the calls inside a `with` block, in this thread or task alone.

    Parameters
    ----------
    backend : "auto", "native" or "numpy"
    n_threads : int
        On the NumPy back end this limits BLAS, which is shared by the whole process.
    isa : str
        One of `info()["available_isas"]`.

    An argument that is left out keeps its value.
    """
    if backend is not None:
        check_choice("backend", backend, _BACKENDS)
    if n_threads is not None:
        n_threads = check_count("n_threads", n_threads)
    if isa is not None and isa not in ISAS:
        raise ValueError(f"isa {isa!r} is not available here. The choices are {list(ISAS)}.")
    outer = _settings.get()
    with contextlib.ExitStack() as stack:
        inner = Settings(backend or outer.backend, n_threads or outer.n_threads, isa or outer.isa)
        stack.callback(_settings.reset, _settings.set(inner))
        stack.callback(_held.reset, _held.set(None))
        if _native_isa() is None and inner.n_threads:
            stack.enter_context(_blas_pools(len(sys.modules)).limit(limits=inner.n_threads))
        yield


def info() -> dict[str, Any]:
    """The back end, instruction set and thread count that a call would use now."""
    isa = _native_isa()
    return {
        "version": __version__,
        "backend": "numpy" if isa is None else "native",
        "isa": isa,
        "available_isas": list(ISAS),
        "n_threads": _threads(),
    }


@functools.cache
def _warn_of_fallback() -> None:
    warn(
        f"gramfit has no compiled core here, so large fits are several times slower. "
        f"{_HOW_TO_BUILD} Set GRAMFIT_BACKEND=numpy to keep NumPy without this warning.",
        FallbackWarning,
    )


def note_size(numbers: int) -> None:
    """Warn, once, when a large problem runs on NumPy and the user did not ask for that."""
    if not HAS_NATIVE and numbers >= _LARGE_FIT and _requested_backend() == "auto":
        _warn_of_fallback()

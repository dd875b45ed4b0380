"""The package's exceptions and warnings."""

import contextlib
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple


class Option(NamedTuple):
    """An option that a message names, with a value or with `...` for any."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        shown = f'"{self.value}"' if isinstance(self.value, str) else self.value
        return f"{self.name}={'...' if shown is ... else shown}"


class Name(Option):
    """An option that a message names with no value, as the subject of a sentence."""

    def __str__(self) -> str:
        return self.name


class Message(str):
    """Text that keeps its options apart, so that the command line can spell them as flags."""

    parts: list[str | Option]

    def __new__(cls, *parts: str | Option) -> "Message":
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = [piece for part in parts for piece in getattr(part, "parts", [part])]
        return message


def advice(template: str, *values: object) -> Message:
    """Our words, never a user's, with an Option for each {name}. The first have these `values`."""
    given, parts = iter(values), enumerate(re.split("[{}]", template))
    return Message(*(Option(part, next(given, ...)) if i % 2 else part for i, part in parts))


class InputError(ValueError):
    """Bad data or options. `row` counts from 0, and `column` is a name or a position."""

    def __init__(
        self, *parts: str | Option, row: int | None = None, column: str | int | None = None
    ) -> None:
        super().__init__(message := Message(*parts))
        self.row, self.column = row, column
        self.options = [part for part in message.parts if isinstance(part, Option)]


class InputTypeError(InputError, TypeError):
    """Data of a type that cannot be used where it was given."""


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Say which part of the data an InputError is about. It keeps its type and its facts."""
    try:
        yield
    except InputError as error:
        error.args = (Message(f"In {place}: ", *error.args),)
        raise


class GramfitWarning(UserWarning):
    """Any warning of ours, so that one filter tells them from those of other libraries."""


class RankWarning(GramfitWarning):
    """Some columns depend on others, so their coefficients are not identified."""


class AccuracyWarning(GramfitWarning):
    """The result may have fewer correct digits than gramfit promises."""


class ConvergenceWarning(GramfitWarning):
    """Descent stopped short of the fit, or the best penalty may lie outside its grid."""


class FallbackWarning(GramfitWarning):
    """The compiled core is not installed, and a large fit ran on NumPy."""


class DivergenceError(ArithmeticError):
    """The learning rate is too large. Rates below `max_lr` are stable."""

    def __init__(self, message: str, max_lr: float = float("nan")) -> None:
        super().__init__(message)
        self.max_lr = max_lr


_held = ContextVar[list[Warning] | None]("held_warnings", default=None)


@contextlib.contextmanager
def hold_warnings() -> Iterator[list[Warning]]:
    """Collect what `warn` is given. `warnings.catch_warnings` would take other threads' too."""
    held: list[Warning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def users_frame() -> tuple[FrameType, int]:
    """The nearest frame outside the package, and its `stacklevel` for whoever calls this."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return frame, level


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the user's code that called into the package."""
    category = GramfitWarning if category is UserWarning else category
    if (held := _held.get()) is not None:
        held.append(category(message))
        return
    warnings.warn(message, category, stacklevel=users_frame()[1])


def list_names(names: Sequence[str], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    shown = ", ".join(map(repr, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def missing_extra(extra: str, feature: str) -> ImportError:
    return ImportError(
        f"{feature} needs gramfit's '{extra}' extra. "
        f'Run pip install ".[{extra}]" in the gramfit source folder.'
    )

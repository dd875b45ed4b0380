"""Results of a pass that are tables by label, and so are costly to merge one at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

P = TypeVar("P", bound=tuple[Any, ...])


def add_parts(
    combine: Callable[[tuple[P, ...]], P], a: tuple[P, ...], b: tuple[P, ...]
) -> tuple[P, ...]:
    """Combine only once the later parts are as long as the first, so that the total is linear.

    A part's length is that of its first field.
    """
    parts = a + b
    counts = [len(part[0]) for part in parts]
    return (combine(parts),) if len(parts) > 1 and sum(counts) >= 2 * counts[0] else parts

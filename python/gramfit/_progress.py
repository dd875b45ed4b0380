"""Progress bars, on stderr."""

from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from tqdm import tqdm


def progress_bar(total: float | None, unit: str, enabled: bool | None) -> "tqdm[NoReturn]":
    """A context manager with `update`. If `enabled` is None, it shows only on a terminal."""
    from tqdm import tqdm

    hidden = None if enabled is None else not enabled
    return tqdm(total=total, unit=unit, unit_scale=unit == "B", disable=hidden, leave=False)

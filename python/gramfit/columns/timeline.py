"""Where rows stand in time, within their units."""

from collections.abc import Callable

import numpy as np

from gramfit._errors import InputError, InputTypeError, Name
from gramfit._types import Array, Flags, Ints
from gramfit.backends.settings import current_backend
from gramfit.columns.column import Column
from gramfit.columns.label_arrays import code_keys, pair_keys
from gramfit.columns.levels import Codes, recode, trimmed
from gramfit.columns.times import times_of

# Past this many cells for each row, a hash takes the place of a table of units by periods.
_MOST_CELLS = 4


def _are_whole(times: Array) -> bool:
    if times.dtype.kind == "f":
        return bool(((times == np.floor(times)) & (np.abs(times) < 2**62)).all())
    return times.dtype.kind in "biu"


def _calendar_of(times: Array) -> int | Array:
    if not _are_whole(times):
        return times
    return int(np.gcd.reduce(np.diff(times.astype(np.int64)))) or 1


def _ticks(times: Array, calendar: int | Array) -> tuple[Array, Flags]:
    """Rising times as numbers that have a fixed step, and which of them the calendar allows."""
    family = {"M": "dates", "m": "durations"}.get
    fitted, given = (
        family(np.asarray(values).dtype.kind, "numbers") for values in (calendar, times)
    )
    if fitted != given and len(times):
        raise InputTypeError(Name("time"), f" holds {given}, but held {fitted} when fitted.")
    if isinstance(calendar, int):
        return times.astype(np.int64) if _are_whole(times) else times, np.ones(len(times), np.bool_)
    if calendar is times or not len(times):
        return np.arange(len(times)), np.ones(len(times), np.bool_)
    extended = np.concatenate([times[times < calendar[0]], calendar, times[times > calendar[-1]]])
    ticks = np.searchsorted(extended, times)
    return ticks, extended[ticks] == times


class Timeline:
    """A row that lacks its unit or its time has no place, and nor has one that is not `present`.

    The `calendar` is the step of whole numbers, or else the times that occur. One from other rows
    is carried on past its ends, and a time that falls between two of its times has no place.
    """

    def __init__(
        self,
        unit: Codes | None,
        time: Codes,
        calendar: int | Array | None = None,
        present: Flags | None = None,
    ) -> None:
        codes, levels = time = trimmed(time)
        values = times_of(Column.of(Codes(np.arange(len(levels)), levels)))
        times, places = np.unique(values, return_inverse=True)
        self.calendar = _calendar_of(times) if calendar is None else calendar
        self._step = self.calendar if isinstance(self.calendar, int) else 1
        ticks, allowed = _ticks(times, self.calendar)
        self._ticks = ticks[allowed]
        self._periods = recode(codes, np.where(allowed, np.cumsum(allowed) - 1, -1)[places])
        if present is not None:
            self._periods[~present] = -1
        self._units = np.zeros_like(codes) if unit is None else unit.codes

        slots = pair_keys(self._units, self._periods, len(self._ticks))
        size, rows = int(slots.max(initial=-1)) + 1, np.arange(len(slots))
        self._cells: Ints | None = None
        self._find: Callable[[Array], Array] = np.asarray
        if size > _MOST_CELLS * len(slots):
            slots, self._cells = code_keys(slots)
            size, self._find = len(self._cells), current_backend().label_finder(self._cells)
        self._rows = np.full(size + len(self._ticks) + 1, -1)  # a lead may look past the last cell
        self._rows[slots] = rows
        self._rows[-1] = -1
        if np.count_nonzero(self._rows >= 0) < np.count_nonzero(placed := slots >= 0):
            raise _repeated(unit, time, int(((self._rows[slots] != rows) & placed).argmax()))

    @property
    def n_periods(self) -> int:
        return int(np.count_nonzero(np.bincount(self._periods + 1)[1:]))

    def earlier(self, steps: int) -> Ints:
        """For each row, the one of its unit that is so many steps before it, or -1."""
        wanted = self._ticks - steps * self._step
        at = np.searchsorted(self._ticks, wanted).clip(max=len(self._ticks) - 1)
        periods = recode(self._periods, np.where(self._ticks[at] == wanted, at, -1))
        return self._rows.take(self._find(pair_keys(self._units, periods, len(self._ticks))))

    def laid_out(self, apart: int) -> tuple[Ints, Ints]:
        """The rows by unit and time, and their rising places on one line.

        Units are set `apart` on it, and any longer gap within one shrinks to that.
        """
        rows = self._rows[self._rows >= 0]
        rows = rows if self._cells is None else rows[np.argsort(self._cells)]
        steps = (self._ticks - self._ticks[0]) // self._step
        gaps = np.minimum(np.diff(steps.take(self._periods.take(rows))), apart)
        gaps[np.diff(self._units.take(rows)) != 0] = apart
        return rows, np.append(0, np.cumsum(gaps))


def _repeated(unit: Codes | None, time: Codes, row: int) -> InputError:
    *who, when = (column.levels[column.codes[[row]]].names[0] for column in (unit, time) if column)
    if who:
        return InputError(
            f"The unit {who[0]!r} has the time {when} more than once, so its rows have no order. "
            "Remove or combine the repeats, or give a finer unit, such as 'firm:plant'."
        )
    fault = f"The time {when} comes more than once, so the rows are not one series. Give "
    return InputError(fault, Name("unit"), " too: a label for the series of each row.")

"""Whether a table has its rows in the order of the fitted ones, which windows belong to."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError
from gramfit._types import Array, DataLike, Ints
from gramfit.backends.settings import current_backend
from gramfit.columns.label_sets import open_sets
from gramfit.columns.levels import Codes, compact, recode, used
from gramfit.columns.times import times_of
from gramfit.many.rows import grouped
from gramfit.sources.roles import Roles, Sets


class RowOrder(NamedTuple):
    columns: Mapping[str, Sets]  # that held the groups and the time
    groups: Mapping[str, int]  # the series of each name, if columns held them

    @classmethod
    def of(cls, roles: Roles, groups: Codes | None) -> "RowOrder":
        columns = {role: sets for role, sets in roles.named.items() if role in ("groups", "time")}
        if groups is None or "groups" not in columns:
            return cls(columns, {})
        present = np.flatnonzero(used(groups))
        return cls(columns, dict(zip(groups.levels[present].names, present.tolist(), strict=True)))

    def _strangers(self, labels: DataLike, series: Array) -> Ints:
        sets = open_sets(labels, "groups", len(series)).values()
        codes, levels = compact(grouped([column.labels() for column in sets]))
        given = recode(
            codes, np.array([self.groups.get(name, -1) for name in levels.names], np.int32)
        )
        return np.flatnonzero((given != series) & (given >= 0) & (series >= 0))

    def _too_early(self, time: DataLike, series: Array) -> Ints:
        (column,) = open_sets(time, "time", len(series)).values()
        codes = np.where(column.gaps(), -1, series)
        order, _ = current_backend().sort_codes(codes, int(codes.max(initial=0)) + 1)
        times, codes = times_of(column)[order], codes[order]
        return np.asarray(order[1:][(times[1:] < times[:-1]) & (codes[1:] == codes[:-1])])

    def check(self, given: Mapping[str, DataLike], series: Array) -> None:
        """`given` is by role. `series` has the group of the fitted row at each position."""
        for role, find, fault in (
            ("groups", self._strangers, "is of another group than the fitted row there"),
            ("time", self._too_early, "is out of time order"),
        ):
            if role in given and len(rows := find(given[role], series)):
                raise InputError(
                    f"The table at row {rows[0]} {fault}, and a window belongs to a row by its "
                    "position. Pass the fitted rows in the same order.",
                    row=int(rows[0]),
                )

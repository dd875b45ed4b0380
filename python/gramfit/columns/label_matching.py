"""Matching labels of different types, one at a time. What is in doubt is refused."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from gramfit._cached import cached_property
from gramfit._errors import InputError, InputTypeError, list_names
from gramfit.columns.label_values import (
    WHOLE_WITH_POINT,
    is_naive_time,
    key_of,
    meaning_of,
    name_of,
)

_UTC = "", "UTC", "Etc/UTC", "+00:00"


def check_zones(zones: set[str | None]) -> None:
    if None in zones and (local := zones.difference(_UTC, [None])):
        raise InputTypeError(
            f"Some labels are times in the zone {local.pop()}, and others have no zone, so they "
            "may not match. Give them all a zone."
        )


def refuse_twins(texts: Iterable[str], keys: Container[Any]) -> None:
    """A reader of CSV chunks gives 7 in one and "007" in the next. They may or may not be one."""
    meanings = ((text, meaning_of(text)) for text in texts)
    if twins := [text for text, meaning in meanings if meaning != text and meaning in keys]:
        others = "dates" if isinstance(meaning_of(twins[0]), tuple) else "numbers"
        raise InputTypeError(
            f"The labels {list_names(twins)} are text in some rows and {others} in others. "
            "Give them one type."
        )


def refuse_merging(texts: Sequence[str], meanings: Iterable[Any]) -> None:
    """For text that is matched to numbers by what it spells. A meaning of None is no match."""
    seen: dict[Any, str] = {}
    for text, meaning in zip(texts, meanings, strict=True):
        if meaning is not None and (twin := seen.setdefault(meaning, text)) != text:
            raise InputError(
                f"The labels {list_names([twin, text])} are one number, and other rows hold these "
                "labels as numbers. Spell them in one way, or make them all text."
            )


class Matcher:
    """Text matches a value if it is its name, or if a file spelt the value so."""

    def __init__(self, levels: Sequence[Any], *, spelt: bool, zone: str | None) -> None:
        self._levels, self._spelt, self._zone = levels, spelt, zone
        self.places = {key_of(level): j for j, level in enumerate(levels)}

    @cached_property
    def _named(self) -> dict[str, int]:
        return {name_of(level): j for j, level in enumerate(self._levels)}

    @cached_property
    def _spellings(self) -> dict[Any, list[str]]:
        """The levels that are text, by what they spell."""
        spellings = defaultdict(list)
        for level in self._levels:
            if isinstance(level, str):
                spellings[meaning_of(level)].append(level)
        return dict(spellings)

    def _find_text(self, text: str, *, spelt: bool) -> int | None:
        if self._spelt and (whole := re.sub(WHOLE_WITH_POINT, r"\1", text)) in self._named:
            return self._named[whole]
        meaning = meaning_of(text)
        if self._zone and is_naive_time(text):
            check_zones({self._zone, None})
        by_meaning = isinstance(meaning, tuple) or (spelt and not self._spellings)
        return self.places.get(meaning) if by_meaning else None

    def _find_value(self, label: Any, key: Any) -> int | None:
        if len(texts := self._spellings.get(key, [])) > 1:
            raise InputError(
                f"The label {name_of(label)} could be any of the levels {list_names(texts)}. "
                "Pass these labels as text."
            )
        return self.places[texts[0]] if texts and (self._spelt or isinstance(key, tuple)) else None

    def find(self, label: Any, *, spelt: bool) -> int:
        """Its place, or -1. It is `spelt` if it is a cell of a text file."""
        if (place := self.places.get(key := key_of(label))) is None:
            text = isinstance(key, str)
            place = self._find_text(key, spelt=spelt) if text else self._find_value(label, key)
        return self._named.get(name_of(label), -1) if place is None else place

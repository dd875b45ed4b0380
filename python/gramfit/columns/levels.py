"""The distinct values of any labels: of a category, an absorbed set, clusters or groups.

Labels are equal by typed value: 7 is 7.0, and an instant is the same in any unit or zone. Text is
equal as spelt. Levels stay in arrays, and become Python objects only to be shown, or where types
are mixed.
"""

import contextlib
import datetime
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gramfit._cached import cached_property
from gramfit._errors import InputError, InputTypeError
from gramfit._tables import spans
from gramfit._types import Array, Flags, Ints
from gramfit.backends.labels import Texts, utf8
from gramfit.backends.settings import current_backend
from gramfit.columns.label_arrays import (
    MOST_CODES,
    bits,
    cast,
    code_array,
    code_keys,
    float_types,
    pair_keys,
)
from gramfit.columns.label_matching import Matcher, check_zones, refuse_merging, refuse_twins
from gramfit.columns.label_values import (
    are_numerals,
    key_of,
    meaning_of,
    name_of,
    objects,
    scalars,
    sort_key,
    with_zone,
)

_ROWS_AT_ONCE = 1 << 15
_FAMILIES = dict.fromkeys("biuf", "numbers") | {"M": "dates", "m": "durations"}


class Codes(NamedTuple):
    """Row i holds level codes[i], or nothing if its code is -1. A level may have no rows."""

    codes: Array
    levels: "Levels"


@dataclass(frozen=True, eq=False)
class Levels:
    """Distinct labels. `data` is an array, text, or a tuple of the columns that they cross."""

    data: Any
    spelt: bool = False  # cells of a text file, which may stand for numbers or dates
    binary: bool = False  # text that came as bytes
    zone: str | None = None  # of times, which are held in UTC. Blank if a saved model does not say
    declared: "Levels | None" = None  # all that a categorical type lists, in its order
    ordered: bool = False  # that type is an ordered one

    @classmethod
    def of(cls, values: Array | Sequence[Any], *, spelt: bool = False) -> "Levels":
        """From labels that are known to be distinct."""
        array = values if isinstance(values, np.ndarray) else objects(values)
        if array.dtype.kind not in "OSUT":
            return cls(array, spelt)
        listed = array.tolist()
        types = set(map(type, listed))
        if types <= {str, np.str_} or types <= {bytes, np.bytes_}:
            binary = not types <= {str, np.str_}
            return cls(Texts.of(list(map(utf8, listed))), spelt, binary)
        if types in ({bool}, {float}) or (types == {int} and max(map(abs, listed)) < 2**63):
            return cls(np.array(listed), spelt)
        return cls(array, spelt)

    def __len__(self) -> int:
        if self.is_text:
            return len(self.data.offsets) - 1
        return len(self.parts[0].codes if self.parts else self.data)

    def __getitem__(self, places: Array | slice) -> "Levels":
        if self.parts:
            return Levels(tuple(Codes(codes[places], levels) for codes, levels in self.parts))
        return replace(self, data=self.data.take(places) if self.is_text else self.data[places])

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Levels) and self._identity == other._identity)

    def __hash__(self) -> int:
        return hash(self.names)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the caches."""
        return Levels, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.family, self.spelt, self.zone, self.names, self.declared and self.declared.names

    @property
    def time_zone(self) -> str | None:
        """None for times that have no zone. Blank for other labels, or if it is not known."""
        if self.family == "objects" and isinstance(first := self.data[0], datetime.datetime):
            return str(first.tzinfo) if first.tzinfo else None
        return self.zone if self.family == "dates" else ""

    @property
    def is_text(self) -> bool:
        return isinstance(self.data, Texts)

    @property
    def parts(self) -> tuple[Codes, ...]:
        """For crossed levels, the label of each in each column."""
        return self.data if type(self.data) is tuple else ()

    @property
    def family(self) -> str:
        """The kind of label. Two sets of one family, other than "objects", compare as arrays."""
        if self.is_text or self.parts:
            return "text" if self.is_text else f"{len(self.parts)} crossed columns"
        dtype = self.data.dtype
        return _FAMILIES.get(dtype.kind, "objects") if dtype.itemsize <= 8 else "objects"

    @cached_property
    def names(self) -> tuple[str, ...]:
        """As terms and messages show them. Crossed levels are "north:2024"."""
        if self.parts:
            columns = [_escaped(levels.names)[codes] for codes, levels in self.parts]
            return tuple(map(":".join, zip(*columns, strict=True)))
        if self.is_text:
            errors = "backslashreplace" if self.binary else "surrogatepass"
            return tuple(text.decode(errors=errors) for text in self.data.split())
        return tuple(map(name_of, scalars(self.data)))

    @cached_property
    def values(self) -> Array:
        """As users see them. It is read-only."""
        values: Array
        if self.is_text or self.parts:
            values = objects(self.data.split() if self.binary else self.names)
        else:
            values = self.data.view()
        values.flags.writeable = False
        return values

    def shown(self) -> Array:
        """The values, with zoned times as datetime objects unless that would lose nanoseconds."""
        return with_zone(self.values, self.zone) if self.zone else self.values

    def sorting(self) -> Ints:
        """Their order by value. Cells of a file sort as numbers if they all are numbers."""
        if self.parts:
            parts = map(trimmed, reversed(self.parts))
            return np.lexsort([np.argsort(levels.sorting())[codes] for codes, levels in parts])
        with contextlib.suppress(TypeError):
            order = np.argsort(self.values, kind="stable")
            if self.is_text and self.spelt and are_numerals(self.names):
                numbers = objects(list(map(Decimal, self.values[order])))
                return order[np.argsort(numbers, kind="stable")]
            return order
        return np.argsort(objects(list(map(sort_key, self.values))), kind="stable")

    def in_order(self) -> "Levels":
        """As a category's terms are: in the order of their categorical type, or else sorted."""
        if self.declared is None:
            return self[self.sorting()]
        return self[np.argsort(self.declared.find(self))]

    def find(self, labels: "Levels", codes: Array | None = None) -> Array:
        """The place of each of `labels` among these levels, or -1.

        Raises if one could be either of two levels. With `codes`, unused labels never raise.
        """
        if labels.data is self.data:
            return np.arange(len(self), dtype=np.int32)
        if not len(self) or not len(labels):
            return np.full(len(labels), -1, np.int32)
        if self.parts and len(self.parts) == len(labels.parts):
            return self._find_crossed(labels, codes)
        if self.is_text != labels.is_text and (self if labels.is_text else labels).spelt:
            return self._as_text.find(labels._as_text, codes)
        check_zones({self.time_zone, labels.time_zone})
        places, final = self._find_alike(labels)
        if final:
            return places
        absent = places < 0 if codes is None else (places < 0) & used(Codes(codes, labels))
        rest = scalars(labels[absent].values)
        places[absent] = [self._matcher.find(label, spelt=labels.spelt) for label in rest]
        if labels.is_text and not self.is_text and not self.parts and self.family != "dates":
            refuse_merging(labels.names, [None if j < 0 else j for j in places.tolist()])
        return places

    def _find_alike(self, labels: "Levels") -> tuple[Array, bool]:
        """The places by comparing arrays, and whether a -1 is final or needs the `Matcher`."""
        if self.family != labels.family or self.family == "objects":
            return np.full(len(labels), -1, np.int32), False
        if self.is_text:
            return self._finder(labels.data), labels.spelt or not self.spelt
        values, exact = cast(labels.data, self.data.dtype)
        places = np.where(exact, self._finder(bits(values)), np.int32(-1))
        return places, len(float_types([self.data, labels.data])) < 2

    def position(self, label: Any) -> int | None:
        """The place of a user's label. A crossed one is a tuple, and a naive time is in UTC."""
        if self.parts and isinstance(label, tuple) and len(label) == len(self.parts):
            cell = map(Levels.position, (part.levels for part in self.parts), label)
            return self._cell_places.get(tuple(cell))
        try:
            dated = isinstance(label, str) and self.family == "dates"
            return self._matcher.places.get(meaning_of(label) if dated else key_of(label))
        except (TypeError, ValueError):
            return None

    @cached_property
    def _as_text(self) -> "Levels":
        """A file's whole numbers as the cells that they were."""
        if self.is_text:
            return self
        return Levels(current_backend().code_texts([spelt_out(self)])[1], spelt=True)

    @cached_property
    def _finder(self) -> Callable[[Any], Array]:
        return current_backend().label_finder(self.data if self.is_text else bits(self.data))

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(scalars(self.values), spelt=self.spelt, zone=self.time_zone)

    @cached_property
    def _cell_places(self) -> dict[tuple[Any, ...], int]:
        cells = zip(*(codes.tolist() for codes, _ in self.parts), strict=True)
        return {cell: j for j, cell in enumerate(cells)}

    @cached_property
    def _cell_steps(self) -> list["Levels"]:
        """The cells of the first two columns, of the first three, and so on, as numbers."""
        cells, steps = self.parts[0].codes, list[Levels]()
        for codes, levels in self.parts[1:]:
            keys = pair_keys(cells, codes, len(levels))
            last = len(steps) == len(self.parts) - 2
            cells, step = (codes, Levels(keys)) if last else encode(keys)
            steps.append(step)
        return steps

    def _find_crossed(self, labels: "Levels", codes: Array | None) -> Array:
        rows = slice(None) if codes is None else used(Codes(codes, labels))
        cells, *others = (
            fitted.levels.find(part.levels, part.codes[rows])[part.codes]
            for fitted, part in zip(self.parts, labels.parts, strict=True)
        )
        for step, places, fitted in zip(self._cell_steps, others, self.parts[1:], strict=True):
            cells = step._finder(pair_keys(cells, places, len(fitted.levels)))
        return cells


@contextlib.contextmanager
def about(subject: str, column: str | int | None) -> Iterator[None]:
    """Name the column in an error from encoding or matching its labels."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{subject}: {error}", column=column) from None
    except TypeError as error:
        fault = f"{subject} must hold numbers, text or the like: {error}."
        raise InputTypeError(fault, column=column) from error


def _escaped(names: Sequence[str]) -> Array:
    return objects([name.replace("\\", "\\\\").replace(":", "\\:") for name in names])


def _encode_objects(values: Array) -> Codes:
    if coded := current_backend().code_objects(values):
        return Codes(coded[0], Levels(coded[1]))
    places: dict[object, int] = {}
    codes = [places.setdefault(label, len(places)) for label in values.tolist()]
    kept: dict[object, tuple[int, object]] = {}
    same = [kept.setdefault(key_of(label), (len(kept), label))[0] for label in places]
    texts = [key for key in kept if isinstance(key, str)]
    if len(texts) < len(kept):
        refuse_twins(texts, kept)
    levels = Levels.of([label for _, label in kept.values()])
    return Codes(np.array(same, np.int32)[codes], levels)


def encode(values: Array) -> Codes:
    """Equal values get one code. None of them is missing, and none passes through float64."""
    kind = values.dtype.kind
    if kind in "SU":
        codes, texts = current_backend().code_texts([values])
        return Codes(codes, Levels(texts, binary=kind == "S"))
    if kind not in _FAMILIES or values.itemsize > 8:
        return _encode_objects(values if kind == "O" else objects(scalars(values)))
    codes, levels = code_array(values)
    return Codes(codes, Levels(levels))


def spelt_out(levels: Levels) -> Any:
    """The names, in a form that the back end's `code_texts` takes."""
    if levels.is_text:
        return levels.data
    whole = not levels.parts and levels.data.dtype.kind in "iu"
    return levels.data.astype("S") if whole else Texts.of(list(map(utf8, levels.names)))


def recode(codes: Array, places: Array) -> Array:
    """places[codes], with the missing code -1 kept."""
    return np.append(places, -1).astype(np.int32).take(codes)


def cross(columns: Sequence[Codes]) -> Codes:
    """A level for each combination of labels. A row that lacks one of them has none."""
    if len(columns) == 1:
        return columns[0]
    cells, parts = columns[0].codes, [Codes(np.arange(len(columns[0].levels)), columns[0].levels)]
    for codes, levels in columns[1:]:
        count, size = max(len(levels), 1), len(parts[0].codes) * len(levels)
        dense = size <= min(len(codes), MOST_CODES)
        keys = pair_keys(cells, codes, count, np.int32 if dense else np.int64)
        cells, distinct = (keys, np.arange(size)) if dense else code_keys(keys)
        before, last = np.divmod(distinct, count)
        parts = [*(Codes(part.codes[before], part.levels) for part in parts), Codes(last, levels)]
    return Codes(cells, Levels(tuple(parts)))


def used(labels: Codes, weights: Array | None = None) -> Flags:
    """Which levels have a row that is present. The search usually ends within a few rows."""
    seen = np.zeros(len(labels.levels) + 1, np.bool_)  # the last stands for code -1
    for rows in spans(len(labels.codes), max(_ROWS_AT_ONCE, len(seen))):
        codes = labels.codes[rows]
        seen[codes if weights is None else codes[weights[rows] != 0]] = True
        if seen[:-1].all():
            break
    return seen[:-1]


def trimmed(labels: Codes) -> Codes:
    """With only the levels that have rows."""
    if (kept := used(labels)).all():
        return labels
    return Codes(recode(labels.codes, np.cumsum(kept) - 1), labels.levels[np.flatnonzero(kept)])


def compact(labels: Codes) -> Codes:
    """With no more levels than rows, in time that does not grow with the levels."""
    if len(labels.levels) <= len(labels.codes):
        return labels
    codes, distinct = code_keys(labels.codes)
    return Codes(codes, labels.levels[distinct])


def present(labels: Codes, weights: Array | None = None) -> Levels:
    """The levels of the rows that are present, in the order of a category's terms."""
    return labels.levels[used(labels, weights)].in_order()

"""Merging the levels of blocks of rows that were encoded apart, and may differ in type."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np

from gramfit._errors import InputTypeError
from gramfit._types import Array
from gramfit.backends.settings import current_backend
from gramfit.columns.label_arrays import concatenate
from gramfit.columns.label_matching import check_zones, refuse_merging
from gramfit.columns.label_values import (
    are_numerals,
    is_naive_time,
    key_of,
    meaning_of,
    objects,
    scalars,
)
from gramfit.columns.levels import Codes, Levels, cross, encode, recode, spelt_out, trimmed


def _joined(sets: Sequence[Levels]) -> Array:
    """End to end, in one type that holds them exactly, or else as objects."""
    families, arrays = {part.family for part in sets}, [part.values for part in sets]
    check_zones({part.time_zone for part in sets})
    if len(families) == 1 and families != {"objects"}:
        if (joined := concatenate(arrays)) is not None:
            return joined
    elif "objects" not in families and (timed := families & {"dates", "durations"}):
        raise InputTypeError(
            f"Labels are {min(timed)} in some rows but not in others. Give them one type."
        )
    return objects([label for array in arrays for label in scalars(array)])


def _has_plain_names(levels: Levels) -> bool:
    """Text and whole numbers join the cells of a text file by name: 7 is "7", and never "007"."""
    if levels.is_text or (levels.family == "numbers" and levels.data.dtype.kind in "iu"):
        return True
    return levels.family != "durations" and all(name.lstrip("-").isdigit() for name in levels.names)


def _read_cells(cells: Levels, like: Levels) -> Array:
    """As the numbers, booleans or times that they spell, to join labels that have a type."""
    meanings = list(map(meaning_of, cells.names))
    kind = tuple if isinstance(key_of(like.values[0]), tuple) else (Decimal, bool)
    if odd := [name for name in cells.names if not isinstance(meaning_of(name), kind)]:
        raise InputTypeError(
            f"Some labels are text, such as {odd[0]!r}, and others are {like.values.dtype}, such "
            f"as {like[:1].names[0]}. Give them one type."
        )
    if kind is not tuple:
        refuse_merging(cells.names, meanings)
        return objects(meanings)
    check_zones({like.time_zone, *(None for name in cells.names if is_naive_time(name))})
    return np.array([key[1] for key in meanings], "datetime64")


def unite(sets: Sequence[Levels]) -> Codes:
    """Merge sets of levels in linear time. The codes give the new place of each, set by set."""
    first, *_ = sets = [part for part in sets if len(part)] or sets
    if all(part.data is first.data for part in sets):
        return Codes(np.tile(np.arange(len(first), dtype=np.int32), len(sets)), first)
    if first.declared is not None and all(part.declared == first.declared for part in sets):
        codes, levels = unite([replace(part, declared=None) for part in sets])
        return Codes(codes, replace(levels, declared=first.declared, ordered=first.ordered))
    families, spelt = {part.family for part in sets}, any(part.spelt for part in sets)
    if first.parts and len(families) == 1:
        return cross([join(column) for column in zip(*(part.parts for part in sets), strict=True)])
    if "text" in families and (len(families) == 1 or spelt):
        typed = next((part for part in sets if not _has_plain_names(part)), None)
        if typed is None:
            codes, texts = current_backend().code_texts(list(map(spelt_out, sets)))
            return Codes(codes, Levels(texts, spelt, binary=any(part.binary for part in sets)))
        # Two cells may spell one time, so until they are encoded these are not distinct.
        sets = [
            Levels(_read_cells(s, typed), zone=typed.time_zone) if s.is_text else s for s in sets
        ]
    codes, levels = encode(_joined(sets))
    return Codes(codes, replace(levels, spelt=all(part.spelt for part in sets), zone=sets[0].zone))


def join(blocks: Sequence[Codes]) -> Codes:
    """The rows of several blocks end to end, over one set of levels."""
    if all(block.levels is blocks[0].levels for block in blocks):
        return Codes(np.concatenate([block.codes for block in blocks]), blocks[0].levels)
    places, levels = unite([block.levels for block in blocks])
    ends = np.cumsum([len(block.levels) for block in blocks])
    pairs = zip(np.split(places, ends[:-1]), blocks, strict=True)
    return Codes(np.concatenate([recode(block.codes, new) for new, block in pairs]), levels)


def _as_saved(levels: Levels, other: Levels) -> Levels:
    """In the form of `other`, in case one of the two was loaded from a saved category.

    Saving turns durations into seconds and objects into their names. Old files also took text
    that spells times for times.
    """
    if levels.family == "durations" and other.family in ("numbers", "objects"):
        return Levels(levels.data / np.timedelta64(1, "s"))
    named = levels.zone == "" or (levels.family == "objects" and not are_numerals(levels.names))
    if named and other.is_text and not other.spelt:
        return Levels.of(levels.names)
    return levels


def union(a: Levels, b: Levels) -> Levels:
    """The levels of both: sorted, unless one declares another order, which new levels follow."""
    if b == a or not len(b):
        return a
    if not len(a):
        return b
    both = [_as_saved(a, b), _as_saved(b, a)]
    levels = trimmed(unite(both)).levels
    lists = [side.declared for side in (a, b) if side.declared is not None]
    if not (lists := [order for order in lists if (np.diff(order.sorting()) < 0).any()]):
        return replace(levels, declared=None).in_order()
    if len(lists[0]) < len(lists[-1]) and (lists[-1].find(lists[0]) >= 0).all():
        lists.reverse()
    codes, declared = unite([*lists, *both])
    first = np.sort(np.unique(codes, return_index=True)[1])
    return replace(levels, declared=replace(declared[codes[first]], declared=None)).in_order()

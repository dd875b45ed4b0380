"""The first pass for absorbed effects: the levels, the cells that have rows, and the singletons."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Name
from gramfit._types import Array, Flags, Floats, readonly
from gramfit.backends.effects import Cells, split
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Codes, Levels, compact, encode
from gramfit.columns.merging import join
from gramfit.columns.precision import coarser, roundoff_by_value
from gramfit.effects.slope_variables import read_slopes, shift_exactly, slope_owners, spread_of
from gramfit.moments.checks import check_moments
from gramfit.moments.equations import EPS
from gramfit.moments.measure import measure_columns
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.sources.bad_values import labels_of
from gramfit.sources.parts import add_parts
from gramfit.sources.source import Block, Source

_MOST_LEVELS = 2**31 - 2
# Sorted rows serve as cells if merging would keep more than this share of a sample of them.
_SAMPLE_ROWS, _KEPT_SHARE = 1 << 11, 0.75


def _some(cells: Cells, which: slice | Flags) -> Cells:
    return Cells(
        tuple(codes[which] for codes in cells.codes),
        None if cells.weights is None else cells.weights[which],
        None if cells.lone is None else cells.lone[which],
        cells.owners,
        tuple(values[which] for values in cells.values),
    )


def _merged(cells: Cells, sizes: Sequence[int]) -> Cells:
    """A slope's variable tells cells apart as a further set would."""
    order = sorted(range(len(sizes)), key=lambda j: -sizes[j])
    coded = [encode(values.view(np.int64)) for values in cells.values]
    codes = [*(cells.codes[j] for j in order), *(variable.codes for variable in coded)]
    counts = [*(sizes[j] for j in order), *(len(variable.levels) for variable in coded)]
    merged = current_backend().merge_cells(codes, counts, cells.weights, cells.lone)
    slopes = zip(coded, merged.codes[len(sizes) :], strict=True)
    return merged._replace(
        codes=tuple(merged.codes[order.index(j)] for j in range(len(order))),
        owners=cells.owners,
        values=tuple(
            variable.levels.values.view(np.float64).take(codes) for variable, codes in slopes
        ),
    )


def _need_no_merging(cells: Cells, sizes: Sequence[int]) -> bool:
    """Whether the cells are sorted already, and a sample of them has few duplicates."""
    first = cells.codes[sizes.index(max(sizes))]
    middle = slice(start := max(len(first) - _SAMPLE_ROWS, 0) // 2, start + _SAMPLE_ROWS)
    if any((codes[1:] < codes[:-1]).any() for codes in (first[middle], first)):
        return False
    return len(_merged(_some(cells, middle), sizes).codes[0]) > _KEPT_SHARE * len(first[middle])


def merge_cells(cells: Cells, sizes: Sequence[int]) -> Cells:
    """In order of the first set that has the most levels. Their weights may be of any dtype."""
    if (most := max(sizes)) > _MOST_LEVELS:
        raise InputError(Name("absorb"), f" takes {_MOST_LEVELS:,} levels a set; got {most:,}.")
    if not _need_no_merging(cells, sizes):
        return _merged(cells, sizes)
    if (weights := cells.weights) is None:
        return cells
    cells = cells._replace(weights=None if weights.dtype == bool else weights.astype(np.float64))
    return cells if weights.all() else _some(cells, weights != 0)


def absorbed_sets(block: Block) -> list[Codes]:
    """As the back ends read them, and with no more levels than rows."""
    sets = map(compact, labels_of(block, "absorb"))
    return [Codes(np.require(codes, np.int32, ["C", "A"]), levels) for codes, levels in sets]


class _Part(NamedTuple):
    """The cells of some rows, coded by the levels of those rows."""

    first: Array  # the codes of the first set, by whose length `add_parts` weighs a part
    cells: Cells
    levels: list[Levels]

    @property
    def sets(self) -> list[Codes]:
        return list(map(Codes, self.cells.codes, self.levels))


def _part(cells: Cells, levels: list[Levels]) -> _Part:
    cells = merge_cells(cells, list(map(len, levels)))
    return _Part(cells.codes[0], cells, levels)


def _stacked(arrays: Sequence[Array | None], counts: list[int], dtype: type) -> Array | None:
    """None stands for ones."""
    if all(array is None for array in arrays):
        return None
    pairs = zip(arrays, counts, strict=True)
    return np.concatenate([np.ones(n, dtype) if array is None else array for array, n in pairs])


def _combine(parts: Sequence[_Part]) -> _Part:
    joined = list(map(join, zip(*(part.sets for part in parts), strict=True)))
    counts = [len(part.first) for part in parts]
    weights = _stacked([part.cells.weights for part in parts], counts, np.float64)
    lone = _stacked([part.cells.lone for part in parts], counts, np.bool_)
    values = tuple(map(np.concatenate, zip(*(part.cells.values for part in parts), strict=True)))
    codes, levels = zip(*joined, strict=True)
    return _part(Cells(codes, weights, lone, parts[0].cells.owners, values), list(levels))


class _Counts(NamedTuple):
    moments: SampleMoments
    parts: tuple[_Part, ...] = ()
    roundoffs: Floats | None = None  # of the slopes' variables, if any is coarser than float64


def _count(frequency: bool, streamed: bool, block: Block) -> _Counts:
    if not (moments := measure_columns(block, scan=True)).n_rows:
        return _Counts(moments)
    # A row of frequency 2 is two rows.
    lone = block.weights <= 1 if frequency and block.weights is not None else None
    sets, slopes = absorbed_sets(block), tuple(read_slopes(block))
    # A stream may reuse the memory of its blocks.
    codes = tuple(column.codes.copy() if streamed else column.codes for column in sets)
    values = tuple(column.astype(np.float64) for column in slopes)
    cells = Cells(codes, block.weights, lone, slope_owners(block.schema), values)
    roundoffs = roundoff_by_value(slopes, block.weights) if slopes else None
    return _Counts(moments, (_part(cells, [column.levels for column in sets]),), roundoffs)


def _add_counts(a: _Counts, b: _Counts) -> _Counts:
    parts = add_parts(_combine, a.parts, b.parts)
    return _Counts(merge(a.moments, b.moments), parts, coarser(a.roundoffs, b.roundoffs))


@readonly
class Panel:
    """What is left once singletons are gone. Every level has rows."""

    lookups: tuple[Levels, ...]
    cells: Cells  # in order of the first set that has the most levels
    weights: Floats  # of each level
    n_singletons: int
    # For each slope: what each level takes off its variable, in `cells` too; the variable's
    # range; and the relative rounding error that it came with.
    shifts: list[Floats]
    spreads: list[float]
    roundoffs: list[float]

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.lookups))


def _renumber(codes: Array, used: Flags) -> Array:
    return codes if used.all() else (np.cumsum(used, dtype=np.int32) - 1).take(codes)


def find_panel(source: Source, *, frequency: bool) -> tuple[SampleMoments, Panel]:
    """The means and squares of all the rows, singletons included, and the Panel."""
    count = partial(_count, frequency, source.n_rows is None)
    moments, parts, coarse = source.run(count, _add_counts)
    check_moments(moments, source.schema, centred=True)
    _, cells, levels = parts[0] if len(parts) == 1 else _combine(parts)
    del parts
    sizes = list(map(len, levels))
    kept, totals = current_backend().peel_singletons(cells, sizes)
    if not kept.any():
        raise InputError(
            "No rows are left: each is a singleton, alone in a level of ",
            Name("absorb"),
            " or alone once other singletons are gone, so its effect fits it exactly.",
        )
    if n_singletons := len(kept) - int(np.count_nonzero(kept)):
        cells = _some(cells, kept)
    used = split(totals > 0, sizes)
    cells = cells._replace(codes=tuple(map(_renumber, cells.codes, used)))
    lookups = tuple(
        lookup if flags.all() else lookup[flags] for lookup, flags in zip(levels, used, strict=True)
    )
    if np.argmax(left := list(map(len, lookups))) != np.argmax(sizes):
        cells = merge_cells(cells, left)
    spreads = list(map(spread_of, source.schema.set_names("slopes"), cells.values))
    slopes = zip(cells.owners, cells.values, strict=True)
    shifts = [shift_exactly(cells.codes[j], left[j], values) for j, values in slopes]
    roundoffs = [EPS] * len(shifts) if coarse is None else np.maximum(coarse, EPS).tolist()
    return moments, Panel(
        lookups, cells, totals[totals > 0], n_singletons, shifts, spreads, roundoffs
    )

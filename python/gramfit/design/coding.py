"""From the values of factors to named columns: levels, contrasts and interactions."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from gramfit._errors import InputError
from gramfit._tables import dense
from gramfit._types import Array, DataLike, Flags, Floats, Indicators, Mixed, Part, Sparse
from gramfit.columns.column import Column
from gramfit.columns.label_values import name_of
from gramfit.columns.precision import computed_from
from gramfit.design.cells import Coding
from gramfit.design.factors import Factors, Matched
from gramfit.design.formulaic_internals import (
    contrast_matrix,
    full_rank_products,
    metadata_of,
    named_columns,
    spans_intercept,
)
from gramfit.design.sizes import check_size, count_columns, width_of
from gramfit.design.syntax import INTERCEPT, Terms, factor_of, factors_of, indicator_call

# For each product of factors and each category in it, the places of the levels that have no column.
References: TypeAlias = dict[str, dict[str, list[int]]]

# Up to this many columns are quicker dense than sparse.
_MOST_DENSE = 4


def _array(values: Array | Column) -> Array:
    return values.numbers() if isinstance(values, Column) else values


class _Entry(NamedTuple):
    """Puts a value, or 1, in one column of each row, as `Indicators` do."""

    columns: Any  # one for all rows, or one for each code
    values: Any = None
    codes: Any = None

    def times(self, other: "_Entry", width: int, n_columns: int) -> "_Entry":
        """This one has `width` columns, which vary fastest among the product's `n_columns`."""
        (low, a, codes), (high, b, other_codes) = self, other
        values = b if a is None else a
        if a is not None and b is not None:
            a, b = _array(a), _array(b)
            values = computed_from(np.multiply(a, b, dtype=np.float64), (a, b))
        both = codes is not None and other_codes is not None
        if both:
            low, high = low[codes], high[other_codes]
        columns = np.where((low < 0) | (high < 0), -1, low + width * high)
        if not both:
            return _Entry(columns, values, other_codes if codes is None else codes)
        cells = np.where((codes < 0) | (other_codes < 0), -1, columns + 1)
        return _Entry(np.arange(-1, n_columns), values, cells)

    def missing_at(self, gaps: Flags) -> "_Entry":
        if self.codes is not None:
            return self._replace(codes=np.where(gaps, -1, self.codes))
        values = _array(self.values)
        values = values.astype(values.dtype if values.dtype.kind == "f" else np.float64)
        values[gaps] = np.nan
        return self._replace(values=values)


class _Columns(NamedTuple):
    names: list[str]
    entries: list[_Entry]
    references: list[int] | None = None  # for a category's dummies, the levels that have none
    contrasts: Floats | None = None  # (levels, columns), for a category coded otherwise

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> "_Columns":
        return cls(list(named), list(itertools.starmap(_Entry, enumerate(named.values()))))

    @property
    def coding(self) -> Coding:
        return Coding(len(self.names), self.references, self.contrasts)

    def times(self, other: "_Columns") -> "_Columns":
        names = [f"{a}:{b}" for b in other.names for a in self.names]
        pairs = itertools.product(other.entries, self.entries)
        return _Columns(names, [a.times(b, len(self.names), len(names)) for b, a in pairs])

    def part(self) -> Any:
        """A tuple of columns, which may be unread, or another `Part`."""
        width, (columns, values, codes) = len(self.names), self.entries[0]
        if codes is None:
            return tuple(entry.values for entry in self.entries)
        if len(self.entries) == 1:
            return Indicators(codes, columns, width, None if values is None else _array(values))
        at = np.stack([entry.columns[entry.codes] for entry in self.entries], axis=1)
        entries = np.stack(
            [_array(entry.values) for entry in self.entries], axis=1, dtype=np.float64
        )
        entries[codes < 0] = np.nan
        stored = (at >= 0) | ~np.isfinite(entries)
        starts = np.r_[0, stored.sum(axis=1).cumsum()]
        matrix = entries[stored], np.maximum(at[stored], 0), starts
        part = Sparse.of(csr_array(matrix, shape=(len(at), width)))
        return tuple(dense(Mixed((part,))).T) if width <= _MOST_DENSE else part


def _as_given(level: Any) -> str:
    return f"{level.item() if type(level) is np.float32 else level}"


def _dummies(prefix: str, show: Callable[[Any], str], data: Matched, reduced: bool) -> _Columns:
    references = [] if data.all_levels else data.stated or [0] * reduced
    kept = np.delete(np.arange(len(data.levels)), references)
    columns = np.full(len(data.levels) + 1, -1)  # the last is for a code that has no level
    columns[kept] = np.arange(len(kept))
    entry = _Entry(columns[data.places], None, data.codes)
    return _Columns([f"{prefix}{show(data.levels[j])}]" for j in kept], [entry], references)


def _of_categories(name: str, kind: str, data: Matched, reduced: bool) -> _Columns:
    if kind == "indicators":
        return _dummies(f"{factor_of(indicator_call(name).args[0])[0]}[", name_of, data, reduced)
    reduced |= data.stated is not None
    if data.metadata is None or data.stated is not None:
        return _dummies(f"{name}[{'T.' * reduced}", _as_given, data, reduced)
    names, matrix = contrast_matrix(name, data.metadata, data.levels, reduced)
    counts = np.diff(matrix.indptr)
    if counts.max() > 1 or (matrix.data != 1).any():
        check_size(len(data.codes), len(names), name)
        contrasts = matrix.toarray()
        by_code = np.vstack([contrasts[data.places], np.full(len(names), np.nan)])
        entries = itertools.starmap(_Entry, enumerate(np.take(by_code.T, data.codes, axis=1)))
        return _Columns(names, list(entries), contrasts=contrasts)
    columns = np.full(len(counts) + 1, -1)  # the last is for a code that has no level
    columns[np.flatnonzero(counts)] = matrix.indices
    references = np.flatnonzero(counts == 0).tolist()
    return _Columns(names, [_Entry(columns[data.places], None, data.codes)], references)


def _of_numbers(name: str, data: Any, reduced: bool, rows: Flags) -> _Columns:
    """What code gave outside the `rows` means nothing, and must not pass for a missing value."""
    if isinstance(data, Column):
        return _Columns.of({name: data})
    if type(data) is np.ndarray and data.ndim == 1:  # Its dtype may tell of its precision.
        return _Columns.of({name: data if rows.all() else np.where(rows, data, 0).view(data.dtype)})
    named = named_columns(name, data, reduced)
    named = {key: np.asarray(column, dtype=np.float64) for key, column in named.items()}
    if not rows.all():
        named = {key: np.where(rows, column, 0.0) for key, column in named.items()}
    return _Columns.of(named)


@functools.lru_cache(maxsize=256)
def _products(
    terms: tuple[tuple[tuple[str, str], ...], ...], spanning: frozenset[str]
) -> list[tuple[float, list[tuple[str, bool]]]]:
    """As `full_rank_products`, which has nothing to choose unless a factor spans the intercept."""
    if not spanning:
        scales = (
            math.prod(float(text) for text, how in term if how == "literal") for term in terms
        )
        whole = ([(text, False) for text, how in term if how != "literal"] for term in terms)
        return [(scale, factors) for scale, factors in zip(scales, whole, strict=True) if factors]
    return full_rank_products(terms, spanning)


def _spans_intercept(data: Any) -> bool:
    if isinstance(data, Matched):
        return data.stated is None and (data.metadata is None or spans_intercept(data.metadata))
    return spans_intercept(metadata_of(data))


def _table(names: list[str], parts: Sequence[Any], n_rows: int) -> DataLike:
    """A dict of columns if they are all dense, so that each is read a block at a time."""
    joined: list[Part] = []
    for is_dense, run in itertools.groupby(parts, lambda part: isinstance(part, tuple)):
        adjacent = list(run)
        joined += [tuple(itertools.chain(*adjacent))] if is_dense else adjacent
    if len(joined) == 1 and isinstance(joined[0], tuple):
        return dict(zip(names, joined[0], strict=True))
    read = (tuple(map(_array, part)) if isinstance(part, tuple) else part for part in joined)
    return Mixed(tuple(read), tuple(names)) if names else np.empty((n_rows, 0))


def no_columns(names: list[str], n_rows: int) -> DataLike:
    """These columns, for rows that are all missing."""
    part = Indicators(np.full(n_rows, -1), np.arange(len(names)), len(names))
    return Mixed((part,), tuple(names)) if names else np.empty((n_rows, 0))


class Built(NamedTuple):
    names: list[str]
    table: DataLike
    made: dict[str, list[int]]  # the columns of each product of factors
    codings: dict[str, dict[str, Coding]]  # of its factors, of which the first varies fastest


def build_columns(
    terms: Terms, factors: Factors, unreduced: Collection[str], references: References
) -> Built:
    """The columns of one side, the intercept left out. Dummies stay as codes.

    The categories that are `unreduced` have no reference level. One that has `references` in a
    product has a reference there, even if the other terms do not call for it.
    """
    kinds = dict(factors_of(terms))
    values = {name: factors.values[name] for name in kinds}
    widths = {
        name: width_of(data) for name, data in values.items() if not isinstance(data, Matched)
    }
    copied = [term for term in terms if len(term) > 1 or term[0][1] == "python"]
    check_size(len(factors.rows), *count_columns(copied, widths))

    def code(name: str, reduced: bool) -> _Columns:
        if name in widths:
            columns = _of_numbers(name, values[name], reduced, factors.rows)
        else:
            columns = _of_categories(name, kinds[name], values[name], reduced)
        if (gaps := factors.gaps.get(name)) is None or not gaps.any():
            return columns
        return columns._replace(entries=[entry.missing_at(gaps) for entry in columns.entries])

    names, parts, coded = list[str](), [], dict[Any, _Columns]()
    built = Built(names, None, {}, {})
    spanning = frozenset(k for k, v in values.items() if _spans_intercept(v) and k not in unreduced)
    for scale, chosen in _products(tuple(map(tuple, terms)), spanning):
        with_reference = references.get(key := ":".join(name for name, _ in chosen), {})
        keys = [(name, reduced or bool(with_reference.get(name))) for name, reduced in chosen]
        coded |= {factor: code(*factor) for factor in keys if factor not in coded}
        product = functools.reduce(_Columns.times, (coded[factor] for factor in keys))
        if scale != 1:
            scaled = product.times(_Columns.of({"": np.full(len(factors.rows), float(scale))}))
            product = _Columns(product.names, scaled.entries)
        if product.names:
            places = range(len(names), len(names) + len(product.names))
            built.made.setdefault(key, []).extend(places)
            built.codings[key] = {factor[0]: coded[factor].coding for factor in keys}
            names += product.names
            parts.append(product.part())
    if len(set(names)) < len(names) or (INTERCEPT in terms and "Intercept" in names):
        raise InputError("Two terms have one name, such as 'Intercept'. Rename a column.")
    return built._replace(table=_table(names, parts, len(factors.rows)))

"""From the values of factors to named columns: levels, contrasts and interactions."""

import contextlib
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec
from formulaic.materializers import PandasMaterializer
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.utils.cast import as_columns
from scipy.sparse import csr_array

from gramfit._errors import InputError, InputTypeError
from gramfit._limits import TooLargeError, memory_bytes
from gramfit._options import Options
from gramfit._tables import dense
from gramfit._types import Array, DataLike, Flags, Indicators, Mixed, Part, Sparse
from gramfit.design.syntax import INTERCEPT, Terms
from gramfit.design.values import as_frame, unwrapped

# A float64, and the factor that it was made from.
_BYTES_PER_VALUE = 16
# A fit holds up to eight matrices with an entry for each pair of columns.
_BYTES_PER_PAIR = 64
_BYTES_PER_NAME = 512
# Up to this many dummies are as quick as their codes.
_MOST_DUMMIES = 4


def _refuse(needed: float, width: int, largest: str) -> None:
    if needed > memory_bytes():
        raise TooLargeError(
            f"The formula makes up to {width:,} columns, which need {needed / 1e9:,.1f} GB. The "
            f"largest term is {largest}. Use numbers in place of categories, merge categories, "
            "absorb them after a |, or leave it out."
        )


def check_size(n_rows: int, width: int, largest: str) -> None:
    _refuse(_BYTES_PER_VALUE * n_rows * width, width, largest)


def _total(terms: Terms, widths: Mapping[str, int]) -> tuple[int, str]:
    """About how many columns these terms have, and which term has most."""
    sizes = {
        ":".join(name for name, _ in term): math.prod(widths.get(name, 1) for name, _ in term)
        for term in terms
    }
    return sum(sizes.values()), max(sizes, key=sizes.__getitem__, default="")


def check_width(terms: Terms, options: Options, n_rows: float, widths: Mapping[str, int]) -> None:
    """A solver holds the moments of the columns or, if there are few `n_rows`, the rows."""
    width, largest = _total(terms, widths)
    n_rows = 0 if options.solver == "cg" or options.l1 else n_rows  # These hold neither.
    each = min(_BYTES_PER_PAIR * width, _BYTES_PER_VALUE * n_rows + _BYTES_PER_NAME)
    _refuse(each * width, width, largest)


def _metadata(data: Any) -> Any:
    return getattr(data, "__formulaic_metadata__", None)


def holds_categories(data: Any) -> bool:
    if _metadata(data) and _metadata(data).kind is not Factor.Kind.UNKNOWN:
        return _metadata(data).kind is Factor.Kind.CATEGORICAL
    return not isinstance(data, dict) and data.ndim == 1 and data.dtype.kind in "OSU"


def _contrasts(metadata: Any, levels: Sequence[Any], reduced: bool, state: dict[str, Any]) -> Any:
    """formulaic's coding of these levels: a sparse matrix with a row for each."""
    index = pd.Index(levels, dtype=object, tupleize_cols=False)
    series = pd.Series(pd.Categorical.from_codes(np.arange(len(index)), categories=index))
    encoder = getattr(metadata, "encoder", None) or _metadata(C(series)).encoder
    return encoder(series, reduced, [], state, ModelSpec(formula=[], output="sparse"))


def stated_levels(data: Any) -> list[Any]:
    """Those that the formula itself gives, if any."""
    if not getattr(_metadata(data), "encoder", None):
        return []
    state: dict[str, Any] = {}
    width = _contrasts(_metadata(data), [], False, state).shape[1]
    return list(state.get("categories", range(width)))


def levels_of(data: Any) -> list[Any]:
    """Those that occur, sorted or in their type's order."""
    series = pd.Series(unwrapped(data)).drop_duplicates().astype("category")
    return list(series.cat.remove_unused_categories().cat.categories)


class Categories(NamedTuple):
    codes: Array  # each row's place among the levels, or -1
    levels: list[Any]
    metadata: Any


def match_levels(data: Any, levels: list[Any]) -> tuple[Categories, list[Any]]:
    """By value. Also returns the values that have no place."""
    codes, found = pd.factorize(pd.Series(unwrapped(data)))
    places = {level: place for place, level in enumerate(levels)}
    values = list(found)
    known = np.array([places.get(value, -1) for value in values], dtype=np.int64)
    new = [value for value in values if value not in places]
    return Categories(known[codes], levels, _metadata(data)), new


def as_numbers(name: str, data: Any) -> Any:
    if isinstance(data, FactorValues | dict | pd.DataFrame):
        return data
    if data.dtype.kind not in "mMc" and pd.api.types.infer_dtype(data) != "string":
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return np.asarray(data, dtype=np.float64)
    raise InputTypeError(f"{name} must give real numbers, but gives {data.dtype}.")


class _Columns(NamedTuple):
    """Each entry puts a value, or 1, in a column of each row. Column -1 is none."""

    names: list[str]
    entries: list[tuple[Any, Any]]  # the column: one for all rows or one for each; and the value

    def times(self, other: "_Columns") -> "_Columns":
        """The first factor varies fastest."""
        entries = []
        for (high, b), (low, a) in itertools.product(other.entries, self.entries):
            place = np.where((low < 0) | (high < 0), -1, low + len(self.names) * high)
            entries.append((place, b if a is None else a if b is None else a * b))
        return _Columns([f"{a}:{b}" for b in other.names for a in self.names], entries)

    def part(self) -> Part:
        width, (places, values) = len(self.names), zip(*self.entries, strict=True)
        if not np.ndim(places[0]):
            return values
        part: Part = Indicators(places[0] + 1, np.arange(-1, width), width, values[0])
        if len(places) > 1:
            at, held = np.stack(places, axis=1), np.stack(values, axis=1)
            stored = (at >= 0) | ~np.isfinite(held)
            starts = np.r_[0, stored.sum(axis=1).cumsum()]
            matrix = held[stored], np.maximum(at[stored], 0), starts
            part = Sparse.of(csr_array(matrix, shape=(len(at), width)))
        return tuple(dense(Mixed((part,))).T) if width <= _MOST_DUMMIES else part


def _of_categories(name: str, data: Categories, reduced: bool) -> _Columns:
    coded = _contrasts(data.metadata, data.levels, reduced, {})
    metadata, matrix = _metadata(coded), csr_array(unwrapped(coded))
    names = [metadata.format.format(name=name, field=field) for field in metadata.column_names]
    counts = np.diff(matrix.indptr)
    if counts.max() > 1 or (matrix.data != 1).any():
        check_size(len(data.codes), len(names), name)
        return _Columns(names, list(enumerate(np.take(matrix.toarray().T, data.codes, axis=1))))
    places = np.full(len(counts), -1)
    places[counts > 0] = matrix.indices
    return _Columns(names, [(places[data.codes], None)])


def _of_numbers(name: str, data: Any, reduced: bool) -> _Columns:
    columns, metadata = as_columns(data), _metadata(data) or _metadata(FactorValues(None))
    if isinstance(columns, dict):
        fields = [field for field in columns if not reduced or field != metadata.drop_field]
        named = {metadata.format.format(name=name, field=field): columns[field] for field in fields}
    else:
        named = {name: columns}
    values = (np.asarray(unwrapped(column), dtype=np.float64) for column in named.values())
    return _Columns(list(named), list(enumerate(values)))


def _among_all_rows(columns: _Columns, rows: Flags, gaps: Flags) -> _Columns:
    def spread(values: Any, other: float) -> Array:
        out = np.full(len(rows), other)
        out[rows] = values
        return out

    entries = []
    for place, value in columns.entries:
        full = None
        if value is not None or gaps.any():
            full = spread(1 if value is None else value, 0.0)
            full[gaps] = np.nan
        entries.append((spread(place, -1) if np.ndim(place) else place, full))
    return _Columns(columns.names, entries)


@functools.lru_cache(maxsize=256)
def _products(
    terms: tuple[tuple[tuple[str, str], ...], ...], spanning: frozenset[str]
) -> list[tuple[float, list[tuple[str, bool]]]]:
    """formulaic's choice of full rank: for each product a scale, and which factors lose a column.

    It depends only on which factors span the intercept, so placeholders of one row do.
    """
    lookups = [
        Term(Factor(name, eval_method=how if how == "literal" else "lookup") for name, how in term)
        for term in terms
    ]
    placeholders = {
        name: FactorValues(np.zeros(1), kind="numerical", spans_intercept=name in spanning)
        for name, _ in itertools.chain(*terms)
    }
    spec = ModelSpec(formula=Formula(lookups, _ordering="none"), na_action="ignore", output="numpy")
    matrix = PandasMaterializer(pd.DataFrame(index=[0]), context=placeholders).get_model_matrix(
        spec
    )
    return [
        (product.scale, [(each.factor.expr, each.reduced) for each in product.factors])
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
        if product.factors
    ]


def _spans_intercept(data: Any) -> bool:
    if isinstance(data, Categories):
        return data.metadata is None or data.metadata.spans_intercept
    return bool(getattr(_metadata(data), "spans_intercept", False))


def _table(names: list[str], parts: Sequence[Part], n_rows: int) -> DataLike:
    joined: list[Any] = []
    for part in parts:
        if isinstance(part, tuple) and joined and isinstance(joined[-1], tuple):
            joined[-1] += part
        else:
            joined.append(part)
    if all(isinstance(part, tuple) for part in joined):
        return dict(zip(names, *joined, strict=True)) if names else np.empty((n_rows, 0))
    return Mixed(tuple(joined), tuple(names))


def no_columns(names: list[str], n_rows: int) -> DataLike:
    """These columns, for rows that are all missing."""
    part = Indicators(np.full(n_rows, -1), np.arange(len(names)), len(names))
    return Mixed((part,), tuple(names)) if names else np.empty((n_rows, 0))


def build_columns(
    terms: Terms, factors: Mapping[str, Any], rows: Flags, gaps: Mapping[str, Flags]
) -> tuple[list[str], DataLike]:
    """The names and columns of one side, the intercept left out. Many dummies stay as codes.

    `factors` have a value for each of the `rows`. In other rows they are 0, or NaN at their `gaps`.
    """
    numeric = {k: as_frame(v).shape[1] for k, v in factors.items() if not isinstance(v, Categories)}
    check_size(len(rows), *_total(terms, numeric))

    @functools.cache
    def code(name: str, reduced: bool) -> _Columns:
        make = _of_numbers if name in numeric else _of_categories
        columns = make(name, factors[name], reduced)
        whole = rows.all() and not gaps[name].any()
        return columns if whole else _among_all_rows(columns, rows, gaps[name])

    names, parts = [], []
    spanning = frozenset(name for name, data in factors.items() if _spans_intercept(data))
    for scale, own in _products(tuple(map(tuple, terms)), spanning):
        product = functools.reduce(_Columns.times, itertools.starmap(code, own))
        if scale != 1:
            scaled = product.times(_Columns([""], [(0, np.full(len(rows), float(scale)))]))
            product = _Columns(product.names, scaled.entries)
        if product.names:
            names += product.names
            parts.append(product.part())
    if len(set(names)) < len(names) or (INTERCEPT in terms and "Intercept" in names):
        raise InputError("Two terms have one name, such as 'Intercept'. Rename a column.")
    return names, _table(names, parts, len(rows))

"""From the values of factors to named columns: levels, contrasts and interactions."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gramfit._errors import InputError
from gramfit._tables import dense
from gramfit._types import DataLike, Indicators, Mixed, Part, Sparse
from gramfit.columns.column import Named
from gramfit.columns.label_values import name_of
from gramfit.columns.precision import computed_from
from gramfit.design.cells import Coding, Product
from gramfit.design.factors import Categories, Factors, Numbers, array_of
from gramfit.design.formulaic_internals import contrast_matrix, full_rank_products, spans_intercept
from gramfit.design.sizes import check_size, count_columns
from gramfit.design.spec import FormulaSpec
from gramfit.design.syntax import INTERCEPT, Factor, parts_of

# Up to this many columns are quicker dense than sparse.
_MOST_DENSE = 4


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
            a, b = array_of(a), array_of(b)
            values = computed_from(np.multiply(a, b, dtype=np.float64), (a, b))
        both = codes is not None and other_codes is not None
        if both:
            low, high = low[codes], high[other_codes]
        columns = np.where((low < 0) | (high < 0), -1, low + width * high)
        if not both:
            return _Entry(columns, values, other_codes if codes is None else codes)
        cells = np.where((codes < 0) | (other_codes < 0), -1, columns + 1)
        return _Entry(np.arange(-1, n_columns), values, cells)


class _Columns(NamedTuple):
    names: list[str]
    entries: list[_Entry]
    coding: Coding  # if they are those of one factor

    @classmethod
    def of(cls, named: Mapping[str, Any]) -> "_Columns":
        entries = list(itertools.starmap(_Entry, enumerate(named.values())))
        return cls(list(named), entries, Coding(len(named)))

    def times(self, other: "_Columns") -> "_Columns":
        names = [f"{a}:{b}" for b in other.names for a in self.names]
        pairs = itertools.product(other.entries, self.entries)
        entries = [a.times(b, len(self.names), len(names)) for b, a in pairs]
        return _Columns(names, entries, Coding(len(names)))

    def part(self) -> Any:
        """A tuple of columns, which may be unread, or another `Part`."""
        width, (columns, values, codes) = len(self.names), self.entries[0]
        if codes is None:
            return tuple(entry.values for entry in self.entries)
        if len(self.entries) == 1:
            return Indicators(codes, columns, width, None if values is None else array_of(values))
        at = np.stack([entry.columns[entry.codes] for entry in self.entries], axis=1)
        entries = np.stack(
            [array_of(entry.values) for entry in self.entries], axis=1, dtype=np.float64
        )
        entries[codes < 0] = np.nan
        stored = (at >= 0) | ~np.isfinite(entries)
        starts = np.r_[0, stored.sum(axis=1).cumsum()]
        matrix = entries[stored], np.maximum(at[stored], 0), starts
        part = Sparse.of(csr_array(matrix, shape=(len(at), width)))
        return tuple(dense(Mixed((part,))).T) if width <= _MOST_DENSE else part


def _as_given(level: Any) -> str:
    return f"{level.item() if type(level) is np.float32 else level}"


def _dummies(names: list[str], data: Categories, levels: Any, places: Any) -> _Columns:
    """These levels each have a 1, in the columns at these places."""
    columns = np.full(len(data.levels) + 1, -1)  # the last is for a code that has no level
    columns[levels] = places
    coding = Coding(len(names), np.flatnonzero(columns[:-1] < 0).tolist())
    return _Columns(names, [_Entry(columns[data.places], None, data.labels.codes)], coding)


def _of_categories(
    factor: Factor, data: Categories, stated: list[int] | None, reduced: bool, with_references: bool
) -> _Columns:
    """`stated` has the places of the references, if the formula names them."""
    name, kind = factor
    if data.metadata is None or stated is not None or kind == "indicators":
        reduced |= stated is not None and kind != "indicators"
        references = [] if with_references else stated or [0] * reduced
        kept = np.delete(np.arange(len(data.levels)), references).tolist()
        if kind == "indicators":
            names = [f"{parts_of(factor).name}[{name_of(data.levels[j])}]" for j in kept]
        else:
            names = [f"{name}[{'T.' * reduced}{_as_given(data.levels[j])}]" for j in kept]
        return _dummies(names, data, kept, np.arange(len(kept)))
    names, matrix = contrast_matrix(name, data.metadata, data.levels, reduced)
    if (counts := np.diff(matrix.indptr)).max() <= 1 and (matrix.data == 1).all():
        return _dummies(names, data, np.flatnonzero(counts), matrix.indices)
    check_size(len(codes := data.labels.codes), len(names), name)
    by_code = np.vstack([(contrasts := matrix.toarray())[data.places], np.full(len(names), np.nan)])
    entries = itertools.starmap(_Entry, enumerate(np.take(by_code.T, codes, axis=1)))
    return _Columns(names, list(entries), Coding(len(names), contrasts=contrasts))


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


def _spans_intercept(spec: FormulaSpec, factor: Factor, data: Numbers | Categories) -> bool:
    """Whether it may have to lose a column to the other terms."""
    if isinstance(data, Numbers):
        return data.spare is not None
    if factor[0] in spec.stated or (spec.all_levels and not parts_of(factor).has_contrast):
        return False
    return data.metadata is None or spans_intercept(data.metadata)


def _table(names: list[str], parts: Sequence[Any], n_rows: int) -> DataLike:
    """A dict of columns if they are all dense, so that each is read a block at a time."""
    joined: list[Part] = []
    for is_dense, run in itertools.groupby(parts, lambda part: isinstance(part, tuple)):
        adjacent = list(run)
        joined += [tuple(itertools.chain(*adjacent))] if is_dense else adjacent
    if len(joined) == 1 and isinstance(joined[0], tuple):
        return dict(zip(names, joined[0], strict=True))
    read = (tuple(map(array_of, part)) if isinstance(part, tuple) else part for part in joined)
    return Mixed(tuple(read), tuple(names)) if names else np.empty((n_rows, 0))


class Built(NamedTuple):
    names: list[str]
    table: DataLike
    products: list[Product]

    @property
    def made(self) -> dict[str, list[int]]:
        """The columns of each product."""
        made: dict[str, list[int]] = {}
        for product in self.products:
            made.setdefault(product.name, []).extend(product.columns)
        return made


def _build(spec: FormulaSpec, side: str, factors: Factors, with_references: bool) -> Built:
    terms, kinds, n_rows = spec.sides[side], dict(spec.factors([side])), len(factors.rows)
    widths = {name: len(data.columns) for name, data in factors.numbers.items()}
    copied = [term for term in terms if len(term) > 1 or term[0][1] == "python"]
    check_size(n_rows, *count_columns(copied, widths))

    def code(name: str, reduced: bool) -> _Columns:
        if isinstance(data := factors.values[name], Numbers):
            spare = data.spare if reduced else None
            return _Columns.of({key: data.columns[key] for key in data.columns if key != spare})
        stated = spec.stated.get(name)
        return _of_categories((name, kinds[name]), data, stated, reduced, with_references)

    names, parts, products, coded = list[str](), [], [], dict[Any, _Columns]()
    spanning = (f[0] for f in kinds.items() if _spans_intercept(spec, f, factors.values[f[0]]))
    for scale, chosen in _products(tuple(map(tuple, terms)), frozenset(spanning)):
        # A category that was fitted with a reference keeps it, even if no other term calls for one.
        references = spec.references.get(":".join(name for name, _ in chosen), {})
        keys = [(name, reduced or bool(references.get(name))) for name, reduced in chosen]
        coded |= {factor: code(*factor) for factor in keys if factor not in coded}
        product = functools.reduce(_Columns.times, (coded[factor] for factor in keys))
        if scale != 1:
            scaled = product.times(_Columns.of({"": np.full(n_rows, float(scale))}))
            product = scaled._replace(names=product.names)
        if product.names:
            places = range(len(names), len(names) + len(product.names))
            products.append(Product(places, {key[0]: coded[key].coding for key in keys}))
            names += product.names
            parts.append(product.part())
    if len(set(names)) < len(names) or (INTERCEPT in terms and "Intercept" in names):
        raise InputError("Two terms have one name, such as 'Intercept'. Rename a column.")
    return Built(names, _table(names, parts, n_rows), products)


def build_side(
    spec: FormulaSpec, side: str, factors: Factors, *, with_references: bool = False
) -> Built:
    """The columns of one side, the intercept left out. Dummies stay as codes.

    The factors must have been matched. `with_references`, even those levels have a dummy.
    """
    if factors.rows.any():
        with spec.explained("its coding"):
            built = _build(spec, side, factors, with_references)
    else:
        names, n_rows = spec.names[side], len(factors.rows)
        missing = Indicators(np.full(n_rows, -1), np.arange(len(names)), len(names))
        built = Built(names, _table(names, [missing], n_rows), [])
    if side == "rhs":
        return built
    if isinstance(table := built.table, Mixed):  # as the targets of a first stage may be
        table = dict(zip(built.names, dense(table).T, strict=True))
    return built._replace(table=Named(table, flat=len(built.names) == 1))

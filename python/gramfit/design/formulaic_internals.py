"""Every use of formulaic beyond its top-level names and its transforms.

A new release may change any of these, so each has a test in tests/design/test_formulaic.py.
"""

import itertools
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, Formula, ModelSpec
from formulaic.parser.types import Factor, Term
from formulaic.utils.cast import as_columns
from scipy.sparse import csr_array


def is_stateful(function: object) -> bool:
    """Whether it keeps what it learns in the argument `_state`, as center() does."""
    return hasattr(function, "__is_stateful_transform__")


def unwrapped(data: Any) -> Any:
    """The values that a transform gave, without the metadata on how to code them."""
    return data.__wrapped__ if isinstance(data, FactorValues) else data


def metadata_of(data: Any) -> Any:
    return data.__formulaic_metadata__ if isinstance(data, FactorValues) else None


def is_categorical(metadata: Any) -> bool | None:
    """None if the metadata does not say."""
    if metadata is None or metadata.kind is Factor.Kind.UNKNOWN:
        return None
    return metadata.kind is Factor.Kind.CATEGORICAL


def has_encoder(metadata: Any) -> bool:
    return metadata is not None and metadata.encoder is not None


def spans_intercept(metadata: Any) -> bool:
    return metadata is not None and bool(metadata.spans_intercept)


def _encode(metadata: Any, levels: Sequence[Any], reduced: bool, state: dict[str, Any]) -> Any:
    index = pd.Index(levels, dtype=object, tupleize_cols=False)
    series = pd.Series(pd.Categorical.from_codes(np.arange(len(index)), categories=index))
    return metadata.encoder(series, reduced, [], state, ModelSpec(formula=[], output="sparse"))


def contrast_matrix(
    name: str, metadata: Any, levels: Sequence[Any], reduced: bool
) -> tuple[list[str], Any]:
    """The names of a category's columns, and a sparse matrix of their values at each level."""
    coded = _encode(metadata, levels, reduced, {})
    template, fields = metadata_of(coded).format, metadata_of(coded).column_names
    names = [template.format(name=name, field=field) for field in fields]
    return names, csr_array(unwrapped(coded))


def stated_levels(metadata: Any) -> list[Any]:
    """Those that the formula itself gives, as C(g, levels=...) and hashed() do."""
    if metadata is None:
        return []
    state: dict[str, Any] = {}
    width = _encode(metadata, [], False, state).shape[1]
    return list(state.get("categories", range(width)))


def named_columns(name: str, data: Any) -> tuple[dict[str, Any], str | None]:
    """The columns of a factor of numbers, and if they span the intercept the one that can go."""
    columns, metadata = as_columns(data), metadata_of(data) or metadata_of(FactorValues(None))
    if not isinstance(columns, dict):
        return {name: unwrapped(columns)}, None
    named = partial(metadata.format.format, name=name)
    spare = named(field=metadata.drop_field) if spans_intercept(metadata) else None
    return {named(field=field): unwrapped(column) for field, column in columns.items()}, spare


def full_rank_products(
    terms: Sequence[Sequence[tuple[str, str]]], spanning: Collection[str]
) -> list[tuple[float, list[tuple[str, bool]]]]:
    """The products that code these terms at full rank: a scale, and which factors lose a column.

    The choice depends only on which factors span the intercept, so placeholders of one row do.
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
    matrix = spec.get_model_matrix(pd.DataFrame(index=[0]), context=placeholders)
    return [
        (product.scale, [(scoped.factor.expr, scoped.reduced) for scoped in product.factors])
        for term in matrix.model_spec.structure
        for product in term.scoped_terms
        if product.factors
    ]

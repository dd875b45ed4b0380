"""The two stages of a fit with instruments. Both take their columns from one set of features."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Name, list_names
from gramfit._types import DataLike, Ints, Mixed
from gramfit.columns.column import as_array, open_frame
from gramfit.columns.reader import check_dimensions, check_length
from gramfit.columns.sparse import is_sparse, open_sparse
from gramfit.design.protocol import Design
from gramfit.sources.coding import coded_schema
from gramfit.sources.source import Schema


class Stages(NamedTuple):
    endogenous: Ints  # positions among the features, in rising order
    excluded: Ints  # those of the instruments
    first: tuple[Schema, Design]  # the endogenous columns on the other features
    second: tuple[Schema, Design]  # the targets on all but the instruments


def named_columns(data: DataLike, argument: str, prefix: str) -> dict[str, DataLike]:
    """Views of the columns. Those of an array are named by the prefix and their position."""
    if frame := open_frame(data, argument):
        return {name or f"{prefix}0": column for name, column in frame.columns.items()}
    check_dimensions(argument, data, (array := as_array(data, argument)).shape)
    return {f"{prefix}{j}": column for j, column in enumerate(np.atleast_2d(array.T))}


def with_instruments(X: DataLike, instruments: dict[str, DataLike]) -> DataLike:
    if is_sparse(X):
        part = open_sparse(X, "X")
        columns = tuple(as_array(column, "instruments") for column in instruments.values())
        for column in columns:
            check_length("instruments", len(column), len(part.rows))
        return Mixed((part, columns), (*(f"x{j}" for j in part.columns), *instruments))
    features = named_columns(X, "X", "x")
    if shared := [name for name in instruments if name in features]:
        fault = f" has {list_names(shared)}, which is a feature too. Each exogenous feature is "
        raise InputError(Name("instruments"), fault, "its own instrument already.")
    for column in instruments.values():
        check_length("instruments", len(column), len(next(iter(features.values()), column)))
    return features | instruments


def positions(schema: Schema, columns: Collection[str]) -> Ints:
    """Where the terms of these columns lie among the features."""
    terms, names = schema.category_terms(), schema.labels()
    spans = (terms[name] if name in terms else [names.index(name)] for name in columns)
    return np.array(sorted(j for span in spans for j in span), dtype=np.int64)


def without(schema: Schema, columns: Collection[str]) -> Schema:
    """The schema with no terms for these columns."""
    given = schema.columns
    kept = [j for j, name in enumerate(given.labels()) if name not in columns]
    names = tuple(given.labels()[j] for j in kept)
    categories = [category for category in schema.categories if category.column in kept]
    given = replace(
        given,
        n_features=len(kept),
        feature_names=None if names == Schema(len(kept), 1, True).labels() else names,
        categorical=tuple(kept.index(category.column) for category in categories),
    )
    if not categories:
        return given
    return coded_schema(given, *zip(*((c.levels, c.reference) for c in categories), strict=True))


def with_targets(schema: Schema, names: Sequence[str]) -> Schema:
    return replace(
        schema,
        n_targets=len(names),
        single_target=len(names) == 1,
        target_names=tuple(names),
        given=schema.given and with_targets(schema.given, names),
    )

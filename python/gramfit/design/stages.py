"""The two stages of a fit with instruments. Until they part, instruments are further features."""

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
    endogenous: Ints  # this and the next are rising positions among the features
    excluded: Ints  # the instruments
    first: tuple[Schema, Design]  # the endogenous columns on the other features
    second: tuple[Schema, Design]  # the targets on all but the instruments


def named_columns(data: DataLike, argument: str, prefix: str) -> dict[str, DataLike]:
    """Views of the columns. Those of an array are named by the prefix and their position."""
    if frame := open_frame(data, argument):
        return {name or f"{prefix}0": column for name, column in frame.columns.items()}
    check_dimensions(argument, data, (array := as_array(data, argument)).shape)
    return {f"{prefix}{j}": own for j, own in enumerate(np.atleast_2d(array.T))}


def with_instruments(X: DataLike, instruments: dict[str, DataLike]) -> DataLike:
    if is_sparse(X):
        part = open_sparse(X, "X")
        columns = tuple(as_array(own, "instruments") for own in instruments.values())
        for own in columns:
            check_length("instruments", len(own), len(part.rows))
        return Mixed((part, columns), (*(f"x{j}" for j in part.columns), *instruments))
    features = named_columns(X, "X", "x")
    if shared := [name for name in instruments if name in features]:
        fault = f" has {list_names(shared)}, which is a feature too. Each exogenous feature is "
        raise InputError(Name("instruments"), fault, "its own instrument already.")
    for own in instruments.values():
        check_length("instruments", len(own), len(next(iter(features.values()), own)))
    return features | instruments


def positions(schema: Schema, columns: Collection[str]) -> Ints:
    """Of the terms of these given columns."""
    terms, names = schema.category_terms(), schema.labels()
    found = (terms[name] if name in terms else [names.index(name)] for name in columns)
    return np.array(sorted(j for own in found for j in own), dtype=np.int64)


def without(schema: Schema, columns: Collection[str]) -> Schema:
    """Less these given columns."""
    given = schema.columns
    kept = [j for j, name in enumerate(given.labels()) if name not in columns]
    names = tuple(given.labels()[j] for j in kept)
    categories = [each for each in schema.categories if each.column in kept]
    given = replace(
        given,
        n_features=len(kept),
        feature_names=None if names == Schema(len(kept), 1, True).labels() else names,
        categorical=tuple(kept.index(each.column) for each in categories),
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

"""Moments over whichever levels their own rows have, which merge aligned by level."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gramfit._types import Array
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.sources.chunks import column_order, join_schemas
from gramfit.sources.coding import check_terms, coded_schema, encode, levels_in, unite_levels
from gramfit.sources.source import Block, Schema


class Accumulated(NamedTuple):
    """Everything that is known of some rows. Each level of a category has a term."""

    schema: Schema
    moments: SampleMoments


def _term_places(current: Schema, schema: Schema, order: list[int]) -> Array:
    """For each column of [X | y] in `schema`, its place in `current`, or -1 if it has none."""
    current_levels = {category.column: category.levels for category in current.categories}
    wanted = {category.column: category for category in schema.categories}
    starts = np.cumsum(
        [0, *(len(current_levels[j]) if j in current_levels else 1 for j in range(len(order)))]
    )
    places = []
    for new, j in enumerate(order):
        offsets = np.zeros(1, np.int64)
        if category := wanted.get(new):
            offsets = np.full(len(category.levels) + 1, -1)  # the last takes those that it lacks
            offsets[category.levels.find(current_levels[j])] = np.arange(len(current_levels[j]))
            offsets = offsets[category.reference : -1]
        places.append(np.where(offsets < 0, -1, offsets + starts[j]))
    return np.concatenate(places)


def aligned(accumulated: Accumulated, schema: Schema) -> SampleMoments:
    """The moments over the terms of `schema`, which may lack some. A new one is all zeros."""
    moments, order = accumulated.moments, column_order(schema.columns, accumulated.schema.columns)
    index = (
        _term_places(accumulated.schema, schema, order) if schema.categories else np.array(order)
    )
    if np.array_equal(index, np.arange(len(moments.mean))):
        return moments
    gaps = None if moments.gaps is None else moments.gaps[[*order, -2, -1]]
    return _moved(moments, index, schema.n_features, gaps)


def _moved(
    moments: SampleMoments, index: Array, n_features: int, gaps: Array | None
) -> SampleMoments:
    """Column j of [X | y] is column index[j] of `moments`, or all zeros if that is -1."""
    to = np.flatnonzero(index >= 0)
    features = to[to < n_features]
    cross = np.zeros((len(index), n_features))
    cross[np.ix_(to, features)] = moments.cross[np.ix_(index[to], index[features])]

    def moved(values: Array) -> Array:
        return np.asarray(np.append(values, np.zeros(1, values.dtype))[index])

    if rounding := moments.rounding:
        roundoff = np.append(rounding.roundoff, 0)[index[:n_features]]
        rounding = replace(rounding, roundoff=roundoff)
    return replace(
        moments,
        rounding=rounding,
        mean=moved(moments.mean),
        mean_error=moved(moments.mean_error),
        cross=cross,
        squares=moved(moments.squares),
        varies=moved(moments.varies),
        gaps=gaps,
    )


def accumulate(way_out: str, block: Block) -> Accumulated:
    """`way_out` ends the message if there are too many levels."""
    if block.schema.categorical:
        check_terms(schema := coded_schema(block.schema, levels_in(block)), way_out)
        block = encode(schema, block)
    return Accumulated(block.schema, measure(block, scan=True))


def _join(a: Schema, b: Schema, way_out: str) -> Schema:
    given = join_schemas(a.columns, b.columns)
    if not given.categorical:
        return given
    order = column_order(given, b.columns)
    others = {category.column: category.levels for category in b.categories}
    first = [category.levels for category in a.categories]
    levels = unite_levels(given, first, [others[order[j]] for j in given.categorical])
    check_terms(schema := coded_schema(given, levels), way_out)
    return schema


def merge_accumulated(way_out: str, a: Accumulated, b: Accumulated) -> Accumulated:
    """Columns are matched by name, and levels by value."""
    if a.schema == b.schema:
        return Accumulated(a.schema, merge(a.moments, b.moments))
    schema = _join(a.schema, b.schema, way_out)
    return Accumulated(schema, merge(aligned(a, schema), aligned(b, schema)))


def by_name(accumulated: Accumulated, schema: Schema, names: Sequence[str]) -> SampleMoments:
    """For a formula: the moments of the features of `schema`, which are now called `names`."""
    current, moments = accumulated.schema, accumulated.moments
    places = {name: j for j, name in enumerate(current.labels())}
    targets = range(current.n_features, current.n_features + current.n_targets)
    index, gaps = np.array([*(places.get(name, -1) for name in names), *targets]), None
    if moments.gaps is not None:
        gaps = np.append(np.where(index < 0, 0, moments.gaps[index]), moments.gaps[targets.stop :])
        # Those of a reference level go to the first column of its term.
        lost = np.where(np.isin(np.arange(len(moments.gaps)), index), 0, moments.gaps)
        for product, columns in current.term_map().items():
            gaps[list(schema.term_map().get(product, ())[:1])] += lost[columns].sum()
    return _moved(moments, index, len(names), gaps)


def merge_by_name(a: Accumulated, b: Accumulated) -> Accumulated:
    """For a formula, whose blocks each have the features of their own levels."""
    if a.schema == b.schema:
        return Accumulated(a.schema, merge(a.moments, b.moments))
    places = {
        name: j for j, name in enumerate(dict.fromkeys(a.schema.labels() + b.schema.labels()))
    }
    products = {
        product: [places[side.labels()[j]] for j in columns]
        for side in (b.schema, a.schema)
        for product, columns in side.term_map().items()
    }
    names = tuple(places)
    schema = replace(a.schema, n_features=len(names), feature_names=names, products=products)
    return Accumulated(schema, merge(by_name(a, schema, names), by_name(b, schema, names)))

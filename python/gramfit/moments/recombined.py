"""Rows whose columns are picked from those of other rows, or are linear combinations of them."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._tables import columns_of, dense, shape_of, side_by_side
from gramfit._types import Floats, Ints, Mixed, Table, readonly
from gramfit.backends.settings import current_backend
from gramfit.moments.sample_moments import SampleMoments
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Schema, Source


@readonly
class Recombination:
    """Column j of the new [X | y] is column `picked[j]` of the old one, whose width is w.

    From w on, column w + i is ([X | y] - origin) @ combinations[i].
    """

    schema: Schema
    picked: Ints
    combinations: Floats

    def apply(self, values: Floats, origin: Floats | float = 0.0) -> Floats:
        """Recombine the last axis of `values`, which has an entry for each old column."""
        if len(self.combinations):
            made = np.einsum("...j,ij->...i", values - origin, self.combinations)
            values = np.concatenate([values, made], axis=-1)
        return values.take(self.picked, axis=-1)

    def means(self, origin: Floats, mean: Floats, mean_error: Floats) -> tuple[Floats, Floats]:
        return self.apply(mean, origin), self.apply(mean_error)

    def block(self, origin: Floats, block: Block) -> Block:
        table = side_by_side(block.x, block.y)
        if len(self.combinations):
            zeros = np.zeros(len(self.combinations))
            made = current_backend().project(table, origin, self.combinations, zeros)
            table = side_by_side(table, tuple(made))
        x, y = (_picked(table, part) for part in np.split(self.picked, [self.schema.n_features]))
        return replace(block, x=x, y=dense(y) if isinstance(y, Mixed) else y, schema=self.schema)

    def source(self, source: Source, origin: Floats) -> Source:
        width = len(self.picked) if self.schema.n_targets > 1 else len(self.combinations) + 1
        return DerivedSource(source, width, partial(self.block, origin), self.schema)

    def moments(self, moments: SampleMoments) -> SampleMoments:
        """Only where there are no combinations, and no target becomes a feature."""
        picked, features = self.picked, self.picked[: self.schema.n_features]
        if rounding := moments.rounding:
            norms = None if rounding.norms is None else rounding.norms[features]
            rounding = replace(rounding, roundoff=rounding.roundoff[features], norms=norms)
        return replace(
            moments,
            mean=moments.mean[picked],
            mean_error=moments.mean_error[picked],
            cross=moments.cross[np.ix_(picked, features)]
            if moments.cross.size
            else moments.cross[picked],
            squares=moments.squares[picked],
            varies=moments.varies[picked],
            gaps=None,
            rounding=rounding if rounding and rounding.roundoff.any() else None,
        )


def picking(schema: Schema, columns: Ints, width: int) -> Recombination:
    return Recombination(schema, columns, np.empty((0, width)))


def _picked(table: Table, columns: Ints) -> Table:
    """Views of the runs of adjacent columns, side by side."""
    if not len(columns):
        return np.empty((shape_of(table)[0], 0))
    cuts = [0, *(np.flatnonzero(np.diff(columns) != 1) + 1), len(columns)]
    runs = (slice(columns[a], columns[b - 1] + 1) for a, b in itertools.pairwise(cuts))
    picked = side_by_side(*(columns_of(table, run) for run in runs))
    parts = picked.parts if isinstance(picked, Mixed) else ()
    plain = [part for part in parts if isinstance(part, tuple | np.ndarray)]
    return side_by_side(*plain) if parts and len(plain) == len(parts) else picked

"""A formula with categories, on rows that can be read only once.

Each chunk gets a column for every level that it has, references included, under the name that the
column will have in the end. Moments merge by those names, and then the references are left out.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from gramfit._options import Options
from gramfit.columns.levels import Levels
from gramfit.design.encoding import (
    build_side,
    mark_precision,
    match_rows,
)
from gramfit.design.factor_values import evaluate_factors
from gramfit.design.factors import Categories, Factors, Matched, as_numbers
from gramfit.design.formula import FormulaDesign
from gramfit.design.frame import Frame
from gramfit.design.protocol import GrowingSource, Settled
from gramfit.design.sizes import check_width
from gramfit.design.spec import SIDES
from gramfit.design.streamed import Census, census_of
from gramfit.sources.bad_values import DROP_ADVICE
from gramfit.sources.chunks import open_placed
from gramfit.sources.memory import MemorySource
from gramfit.sources.roles import Roles
from gramfit.sources.source import Block, Source
from gramfit.sources.table import Chunk, TableSource


def _encode(
    design: FormulaDesign, factors: Factors, levels: Mapping[str, Levels], *, all_levels: bool
) -> None:
    """Columns go by `Levels.names`, which are the same for 7 in one chunk and 7.0 in another."""
    for name, data in factors.values.items():
        if name in levels:
            codes, labels = data.labels
            places = levels[name].find(labels, codes)
            names, stated = [*levels[name].names], design.stated.get(name)
            factors.values[name] = Matched(codes, places, names, None, stated, all_levels)
        elif isinstance(data, Categories):
            factors.values[name] = match_rows(design, name, factors, "raise")
        else:
            factors.values[name] = as_numbers(name, data)


class GrowingFormula(GrowingSource):
    def __init__(
        self,
        table: TableSource,
        first: Source,
        design: FormulaDesign,
        roles: Roles,
        options: Options,
        row: Frame,
        finish: Callable[[Census], Source],
    ) -> None:
        """The design has learnt from the first chunk alone, and given the source `first`.

        `finish` teaches it again from a census of all the rows. `row` is a complete one.
        """
        super().__init__(table, self._blocks, first.schema)
        self._design, self._roles, self._options = design, roles, options
        self._row, self._finish, self._census = row, finish, Census(0, {}, {})

    def _open(self, chunk: Chunk) -> MemorySource:
        design, drop, frame = self._design, self._options.drop, Frame.of(chunk)
        given = frame.values(self._roles, chunk)
        factors = evaluate_factors(design, frame, SIDES, None if drop else DROP_ADVICE, given)
        if not factors.rows.any():
            source = design.source(frame, given, "raise", drop=drop)
            source.schema = replace(source.schema, products=design.products)
            return source
        self._census = self._census.merge(census := census_of(design, factors))
        widths = {name: len(levels) for name, levels in self._census.levels.items()}
        check_width(design.sides["rhs"], self._options, math.inf, widths)
        _encode(design, factors, census.levels, all_levels=True)
        mark_precision(design, frame, factors)
        right, left = (build_side(design, side, factors) for side in SIDES)
        source = MemorySource(right.table, left.table, **given, drop=drop)
        source.schema = replace(source.schema, products=right.made)
        return source

    def _blocks(self, chunk: Chunk) -> Iterator[Block]:
        return open_placed(self._open, chunk).blocks()

    def _names(self, *, all_levels: bool) -> list[str]:
        factors = evaluate_factors(self._design, self._row, ["rhs"], None, {})
        _encode(self._design, factors, self._census.levels, all_levels=all_levels)
        return build_side(self._design, "rhs", factors).names

    def settle(self) -> Settled:
        source = self._finish(self._census)
        return Settled(source, self._names(all_levels=False), self._names(all_levels=True))

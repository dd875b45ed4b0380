"""Many small fits on the compiled core."""

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._types import Floats, Ints, Table
from gramfit.backends.many import Growth, Lines, Shape, SolveRule, Tiles
from gramfit.backends.protocol import Rows


def _by_rows(field: Floats) -> Floats:
    """Some columns of a table are read where they lie."""
    in_place = field.flags.aligned and field.strides[1] == field.itemsize
    return field if in_place else np.array(field, order="C")


class NativeManyFits:
    engine: Engine

    def sort_codes(self, codes: Ints, count: int) -> tuple[Ints, Ints]:
        order, starts = self.engine.sort_codes(np.require(codes, np.int64, ["C", "A"]), count)
        return order[: starts[-1]], starts

    def run_moments(
        self,
        rows: Rows,
        order: Ints | None,
        start: Ints,
        stop: Ints,
        shape: Shape,
        growth: Growth | None = None,
    ) -> Floats:
        return self.engine.run_moments(*rows, order, start, stop, shape.parts, growth)

    def merge_moments(self, a: Floats, b: Floats, shape: Shape) -> Floats:
        return self.engine.merge_moments(np.ascontiguousarray(a), np.ascontiguousarray(b), *shape)

    def solve_moments(self, moments: Floats, rule: SolveRule, shape: Shape) -> Floats:
        return self.engine.solve_moments(moments, rule, *shape)

    def solve_windows(
        self,
        rows: Rows,
        order: Ints | None,
        tiles: Tiles,
        middles: Floats | None,
        rule: SolveRule,
        shape: Shape,
        out: Floats,
        growth: Growth | None = None,
    ) -> Floats:
        return self.engine.solve_windows(
            *rows, order, tiles, middles, rule, shape.parts, out, growth
        )

    def time_windows(self, times: Ints, edges: Ints, span: int, longest: int) -> tuple[Ints, Ints]:
        return self.engine.time_windows(times, edges[:-1], edges[1:], span, longest)

    def predict_many(self, x: Table, codes: Ints, lines: Lines, k: int) -> Floats:
        codes = np.require(codes, np.int64, ["C", "A"])
        centres, rests = (None if field is None else _by_rows(field) for field in lines[2:])
        models = _by_rows(lines.models)
        return self.engine.predict_many(x, codes, models, centres, rests, lines.intercept, k)

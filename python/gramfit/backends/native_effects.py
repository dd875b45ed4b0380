"""Absorbed effects on the compiled core."""

from collections.abc import Callable, Sequence

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._types import Array, Flags, Floats, Ints
from gramfit.backends.effects import Cells, Stars, Within


def _counts(sizes: Sequence[int]) -> Ints:
    return np.array(sizes, dtype=np.int64)


def _stars(stars: Stars) -> tuple[Ints, tuple[Array, ...], Ints, Floats]:
    return stars.starts, stars.codes, _counts(stars.sizes), stars.weights


def _layers(within: Within) -> tuple[Floats | None, Floats | None]:
    hi, lo, *_ = *map(np.ascontiguousarray, within.layers), None, None
    return hi, lo


class NativeEffects:
    engine: Engine

    def merge_cells(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        weights: Array | None,
        lone: Flags | None,
    ) -> Cells:
        own, *rest, count = self.engine.merge_cells(tuple(codes), _counts(sizes), weights, lone)
        # They have room for every row, which a view would keep.
        cut = [a[:count].copy() if 2 * count < len(a) else a[:count] for a in (*own, *rest)]
        return Cells(tuple(cut[:-2]), cut[-2], cut[-1])

    def peel_singletons(self, cells: Cells, sizes: Sequence[int]) -> tuple[Flags, Floats]:
        kept, weights = self.engine.peel_singletons(cells.codes, _counts(sizes), *cells[1:])
        return kept, weights[:, 0]

    def components(self, codes: tuple[Array, Array], sizes: Sequence[int]) -> Ints:
        return self.engine.components(codes, _counts(sizes))

    def clusters_of_levels(self, codes: Array, size: int, clusters: Array) -> Ints | None:
        own = np.require(codes, np.int32, ["C", "A"])
        labels = np.require(clusters, np.int64, ["C", "A"])
        return self.engine.clusters_of_levels((own,), _counts([size]), labels)

    def take_effects(self, within: Within, *, keep: bool, add: bool) -> tuple[Floats, Floats]:
        sizes = _counts(within.sizes)
        return self.engine.take_effects(*within[:5], sizes, *_layers(within), keep, add)

    def within_scores(
        self, within: Within, centre: Floats, models: Floats, clusters: Array, count: int
    ) -> Floats:
        centre, models = np.ascontiguousarray(centre), np.ascontiguousarray(models)
        rows, sizes = within[:5], _counts(within.sizes)
        return self.engine.within_scores(
            *rows, sizes, *_layers(within), centre, models, clusters, count
        )

    def sweep(self, stars: Stars, values: Floats, sums: Floats | None) -> tuple[Floats, Floats]:
        packed = None if sums is None else np.ascontiguousarray(sums)
        return self.engine.sweep(*_stars(stars), np.ascontiguousarray(values), packed)

    def schur_diagonal(self, stars: Stars) -> Floats:
        return self.engine.schur_diagonal(*_stars(stars))

    def laplacian_solver(self, stars: Stars) -> Callable[[Floats], Floats]:
        solve = self.engine.laplacian_solver(*_stars(stars))
        return lambda rhs: solve(np.ascontiguousarray(rhs))

"""Absorbed effects on the compiled core."""

from collections.abc import Callable, Sequence

import numpy as np

from gramfit._gramfit_core import Engine
from gramfit._tables import parts_of, shape_of
from gramfit._types import Array, Flags, Floats, Ints, Mixed
from gramfit.backends.effects import Cells, Stars, Within, WithinScores, split
from gramfit.backends.native.mixed import mixed_rows, packed


def _counts(sizes: Sequence[int]) -> Ints:
    return np.array(sizes, dtype=np.int64)


def _codes(codes: Array) -> Array:
    return np.require(codes, np.int32, ["C", "A"])


def _stars(stars: Stars) -> tuple[object, ...]:
    return stars.starts, stars.codes, _counts(stars.sizes), stars.weights, stars.values, stars.basis


def _within(within: Within) -> tuple[object, ...]:
    rows = mixed_rows(Mixed(parts_of(within.x)), within.y, within.weights)
    layers = tuple(map(packed, within.layers))
    return rows, within.origin, within.codes, _counts(within.sizes), within.values, layers


def _mirrored(lower: Floats) -> Floats:
    return np.where(np.tri(*lower.shape[-2:], dtype=np.bool_), lower, lower.swapaxes(-1, -2))


class NativeEffects:
    engine: Engine

    def merge_cells(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        weights: Array | None,
        lone: Flags | None,
    ) -> Cells:
        merged, *rest, count = self.engine.merge_cells(tuple(codes), _counts(sizes), weights, lone)
        # They have room for every row, which a view would keep.
        cut = [a[:count].copy() if 2 * count < len(a) else a[:count] for a in (*merged, *rest)]
        if weights is None and lone is None and count == len(codes[0]):
            return Cells(tuple(cut[:-2]), None, None)
        return Cells(tuple(cut[:-2]), cut[-2], cut[-1])

    def peel_singletons(self, cells: Cells, sizes: Sequence[int]) -> tuple[Flags, Floats]:
        return self.engine.peel_singletons(cells.codes, _counts(sizes), cells.weights, cells.lone)

    def components(self, codes: tuple[Array, Array], sizes: Sequence[int]) -> Ints:
        return self.engine.components(codes, _counts(sizes))

    def clusters_of_levels(self, codes: Array, size: int, clusters: Array) -> Ints | None:
        return self.engine.clusters_of_levels((_codes(codes),), _counts([size]), _codes(clusters))

    def take_effects(self, within: Within) -> Floats:
        return self.engine.take_effects(_within(within))

    def level_sums(self, within: Within, *, products: bool) -> tuple[Floats, Floats, int]:
        sums, lower, present = self.engine.level_sums(_within(within), products)
        return sums, _mirrored(lower) if products else lower, present

    def within_scores(
        self,
        within: Within,
        coef: Floats,
        clusters: Sequence[tuple[Array, int]],
        units: Floats | None,
        *,
        precision: bool,
    ) -> WithinScores:
        k, d = len(coef), shape_of(within.x)[1]
        models = np.eye(k, d + k, d)
        models[:, : coef.shape[1]] -= coef
        codes, counts = (
            tuple(_codes(labels) for labels, _ in clusters),
            [count for _, count in clusters],
        )
        units = None if units is None else packed(units)
        sums, lower, used = self.engine.within_scores(
            _within(within), models, codes, _counts(counts), units, precision
        )
        products = _mirrored(lower.reshape(-1, 1 + d, 1 + d))
        return WithinScores(
            split(sums.reshape(-1, k, 1 + d), counts), split(used, counts), products
        )

    def schur_product(self, stars: Stars, effects: Floats) -> Floats:
        return self.engine.schur_product(_stars(stars), packed(effects))

    def eliminate(self, stars: Stars, sums: Floats) -> Floats:
        return self.engine.eliminate(_stars(stars), packed(sums))

    def back_substitute(self, stars: Stars, effects: Floats, sums: Floats) -> Floats:
        return self.engine.back_substitute(_stars(stars), packed(effects), packed(sums))

    def schur_diagonal(self, stars: Stars) -> Floats:
        return self.engine.schur_diagonal(_stars(stars))

    def laplacian_solver(self, stars: Stars) -> Callable[[Floats], Floats]:
        solve = self.engine.laplacian_solver(_stars(stars))
        return lambda rhs: solve(packed(rhs))

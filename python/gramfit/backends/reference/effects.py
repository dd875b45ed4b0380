"""Absorbed effects, on SciPy's sparse arrays. The Protocol states what each routine returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit._doubled import exact_product, exact_sum
from gramfit._tables import dense, shape_of, spans
from gramfit._types import Array, Flags, Floats, Ints
from gramfit.backends.effects import Cells, Stars, Within, WithinScores

# Added to a Laplacian's diagonal, relative to it, so that no pivot cancels to nothing.
_SHIFT = 2.0**-46
_STRIP_NUMBERS = 1 << 16


def _places(codes: Sequence[Array], sizes: Sequence[int]) -> Ints:
    """(sets, rows): each code's row in a table over the levels."""
    return np.asarray(np.array(codes, dtype=np.int64) + np.cumsum([0, *sizes[:-1]])[:, None])


def _values(places: Ints, values: Sequence[Floats]) -> Floats:
    """(sets, rows): what each row's dummies are multiplied by."""
    return np.vstack([np.ones((len(places) - len(values), places.shape[1])), *values])


def _dummies(codes: Sequence[Array], sizes: Sequence[int], values: Sequence[Floats] = ()) -> Any:
    from scipy.sparse import csr_array

    places = _places(codes, sizes)
    starts = np.arange(0, places.size + 1, len(sizes))
    entries = _values(places, values).T.ravel()
    return csr_array((entries, places.T.ravel(), starts), shape=(places.shape[1], sum(sizes)))


def _weights(cells: Cells | Stars) -> Floats:
    return np.ones(len(cells.codes[0])) if cells.weights is None else cells.weights


def _roots(graph: Any) -> Ints:
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


class _Strip(NamedTuple):
    """Some rows that are present."""

    rows: Ints
    places: Ints
    values: Floats
    z: Floats
    weights: Floats


def _strips(within: Within) -> Iterator[_Strip]:
    for part in spans(len(within.codes[0]), _STRIP_NUMBERS // len(within.origin)):
        rows = np.arange(part.start, part.stop)
        weights = np.ones(len(rows)) if within.weights is None else within.weights[part]
        used = np.flatnonzero(weights)
        rows, given = rows[used], np.hstack([dense(within.x, part), dense(within.y, part)])[used]
        places = _places([codes[rows] for codes in within.codes], within.sizes)
        values = _values(places, [variable[rows] for variable in within.values])
        z, error = exact_sum(given, -within.origin)
        for layer in within.layers:
            for j, levels in enumerate(places):
                effects = layer[levels]
                if j >= len(places) - len(within.values):
                    effects, rest = exact_product(effects, values[j][:, None])
                    error -= rest
                z, rest = exact_sum(z, -effects)
                error += rest
        yield _Strip(rows, places, values, z + error, weights[used].astype(np.float64))


def _add_by_level(sums: Floats, places: Ints, terms: Floats) -> None:
    """Long sums would lose digits. Rounded to a common grid, the terms add up exactly."""
    grid = 2 * np.abs(terms).sum(axis=0)
    coarse = (terms + grid) - grid
    levels, codes = np.unique(places, return_inverse=True)
    for j in range(terms.shape[1]):
        fine = terms[:, j] - coarse[:, j]
        sums[levels, j] += np.bincount(codes, coarse[:, j]) + np.bincount(codes, fine)


def _blocks(stars: Stars) -> tuple[Any, Any, Floats, Floats]:
    """The dummies of the first set and of the others; the weights; and A's diagonal."""
    count, terms, weights = len(stars.starts) - 1, 1 + len(stars.basis), _weights(stars)
    codes = np.repeat(np.arange(count), np.diff(stars.starts))
    first = _dummies([codes] * terms, [count] * terms, stars.basis)
    diagonal = np.ones(count * terms)
    diagonal[:count] = np.bincount(codes, weights)
    others = _dummies(stars.codes, stars.sizes, stars.values)
    return first, others, weights[:, None], diagonal[:, None]


def _edges(stars: Stars) -> tuple[Any, Any]:
    """The weights by star and level, and each as a share of its star's."""
    from scipy.sparse import csr_array

    shape = len(stars.starts) - 1, stars.sizes[0]
    edges = csr_array((_weights(stars), stars.codes[0], stars.starts), shape=shape, copy=True)
    edges.sum_duplicates()
    shares: Any = edges.copy()
    shares.data /= np.repeat(edges.sum(axis=1), np.diff(edges.indptr))
    return edges, shares


class ReferenceEffects:
    def merge_cells(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        weights: Array | None,
        lone: Flags | None,
    ) -> Cells:
        weights = np.ones(len(codes[0])) if weights is None else weights.astype(np.float64)
        order = np.lexsort(codes[::-1])
        order = order[weights[order] != 0]
        keys = np.array([each[order] for each in codes], dtype=np.int32)
        starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
        alone = (np.diff(starts, append=len(order)) == 1) & (lone is None or lone[order[starts]])
        return Cells(tuple(keys.take(starts, 1)), np.add.reduceat(weights[order], starts), alone)

    def peel_singletons(self, cells: Cells, sizes: Sequence[int]) -> tuple[Flags, Floats]:
        dummies, kept = _dummies(cells.codes, sizes), np.ones(len(cells.codes[0]), dtype=np.bool_)
        rows = 1 if cells.lone is None else 2 - cells.lone  # 2 stands for several
        while (gone := kept & (dummies @ (dummies.T @ (kept * rows) == 1) > 0)).any():
            kept &= ~gone
        return kept, dummies.T @ (kept * _weights(cells))

    def components(self, codes: tuple[Array, Array], sizes: Sequence[int]) -> Ints:
        dummies = _dummies(codes, sizes)
        return _roots(dummies.T @ dummies)

    def clusters_of_levels(self, codes: Array, size: int, clusters: Array) -> Ints | None:
        found = np.full(size, -1, dtype=np.int64)
        found[codes] = clusters
        return found if np.array_equal(found[codes], clusters) else None

    def take_effects(self, within: Within) -> Floats:
        z = np.zeros((len(within.codes[0]), len(within.origin)))
        for strip in _strips(within):
            z[strip.rows] = strip.z
        return z

    def level_sums(self, within: Within, *, products: bool) -> tuple[Floats, Floats, int]:
        width, present = len(within.origin), 0
        sums, cross = np.zeros((sum(within.sizes), width)), np.zeros((width * products, width))
        for _, places, values, z, weights in _strips(within):
            for levels, factors in zip(places, values * weights, strict=True):
                _add_by_level(sums, levels, z * factors[:, None])
            if products:
                rooted = z * np.sqrt(weights)[:, None]
                cross += rooted.T @ rooted
            present += len(z)
        return sums, cross, present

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
        sums = [np.zeros((count, k, 1 + d)) for _, count in clusters]
        used = [np.zeros(count, np.bool_) for _, count in clusters]
        products = np.zeros((0 if units is None else k, 1 + d, 1 + d))
        for rows, _, _, z, weights in _strips(within):
            terms = np.hstack([np.ones((len(z), 1)), z[:, :d]])
            residuals = z[:, d:] - z[:, : coef.shape[1]] @ coef.T
            scores = (weights[:, None] * residuals)[:, :, None] * terms[:, None]
            for (codes, _), total, flags in zip(clusters, sums, used, strict=True):
                np.add.at(total, codes[rows], scores)
                flags[codes[rows]] = True
            for t, unit in enumerate(() if units is None else units):
                roots = residuals[:, t] / unit * (weights if precision else np.sqrt(weights))
                rooted = terms * roots[:, None]
                products[t] += rooted.T @ rooted
        return WithinScores(sums, used, products)

    def schur_product(self, stars: Stars, effects: Floats) -> Floats:
        first, others, weights, diagonal = _blocks(stars)
        fitted = others @ effects
        fitted -= first @ (first.T @ (weights * fitted) / diagonal)
        return np.asarray(others.T @ (weights * fitted))

    def eliminate(self, stars: Stars, sums: Floats) -> Floats:
        first, others, weights, diagonal = _blocks(stars)
        return np.asarray(others.T @ (weights * (first @ (sums / diagonal))))

    def back_substitute(self, stars: Stars, effects: Floats, sums: Floats) -> Floats:
        first, others, weights, diagonal = _blocks(stars)
        return np.asarray((sums - first.T @ (weights * (others @ effects))) / diagonal)

    def schur_diagonal(self, stars: Stars) -> Floats:
        edges, shares = _edges(stars)
        diagonal = np.bincount(edges.indices, edges.data * (1 - shares.data), stars.sizes[0])
        return diagonal.astype(np.float64)[:, None]

    def laplacian_solver(self, stars: Stars) -> Callable[[Floats], Floats]:
        from scipy.sparse import diags, triu
        from scipy.sparse.linalg import splu

        edges, shares = _edges(stars)
        graph = triu(edges.T @ shares, 1)
        graph = graph + graph.T
        free = np.flatnonzero(_roots(graph) != np.arange(graph.shape[0]))
        laplacian = diags(np.ravel(graph.sum(axis=1)) * (1 + _SHIFT)) - graph
        factor = splu(laplacian.tocsr()[free][:, free].tocsc(), "MMD_AT_PLUS_A", 0.0)

        def solve(rhs: Floats) -> Floats:
            out = np.zeros_like(rhs)
            out[free] = factor.solve(rhs[free])
            return out

        return solve

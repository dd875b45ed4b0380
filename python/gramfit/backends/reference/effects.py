"""Absorbed effects, on SciPy's sparse arrays. The Protocol states what each routine returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gramfit._doubled import exact_sum
from gramfit._types import Array, Flags, Floats, Ints
from gramfit.backends.effects import Cells, Stars, Within
from gramfit.backends.protocol import Rows
from gramfit.backends.reference.passes import present, row_spans

# Added to a Laplacian's diagonal, relative to it, so that no pivot cancels to nothing.
_SHIFT = 2.0**-46


def _places(codes: Sequence[Array], sizes: Sequence[int]) -> Ints:
    """(sets, rows): each code's row in a table over the levels."""
    return np.asarray(np.array(codes, dtype=np.int64) + np.cumsum([0, *sizes[:-1]])[:, None])


def _dummies(codes: Sequence[Array], sizes: Sequence[int]) -> Any:
    from scipy.sparse import csr_array

    places = _places(codes, sizes)
    starts = np.arange(0, places.size + 1, len(sizes))
    shape = places.shape[1], sum(sizes)
    return csr_array((np.ones(places.size), places.T.ravel(), starts), shape=shape)


def _roots(graph: Any) -> Ints:
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(graph, directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _strips(within: Within) -> Iterator[tuple[Ints, Ints, Floats, Floats]]:
    """Some rows that are present: their numbers, their places, z and their weights."""
    rows = Rows(within.x, within.y, within.weights)
    for part in row_spans(rows.x):
        x, y, weights = present(rows, part)
        weights = np.ones(len(x)) if weights is None else weights
        used = np.flatnonzero(weights)
        places = _places([codes[part][used] for codes in within.codes], within.sizes)
        z, error = exact_sum(np.hstack([x, y])[used], -within.origin)
        for effects in (layer[own] for layer in within.layers for own in places):
            z, rest = exact_sum(z, -effects)
            error += rest
        yield part.start + used, places, z + error, weights[used]


def _edges(stars: Stars) -> tuple[Any, Any]:
    """The weights by star and level, and each as a share of its star's."""
    from scipy.sparse import csr_array

    shape = len(stars.starts) - 1, stars.sizes[0]
    edges = csr_array((stars.weights, stars.codes[0], stars.starts), shape=shape, copy=True)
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
        dummies, kept = _dummies(cells.codes, sizes), np.ones(len(cells.lone), dtype=np.bool_)
        while (gone := kept & (dummies @ (dummies.T @ (kept * (2 - cells.lone)) == 1) > 0)).any():
            kept &= ~gone
        return kept, dummies.T @ (kept * cells.weights)

    def components(self, codes: tuple[Array, Array], sizes: Sequence[int]) -> Ints:
        dummies = _dummies(codes, sizes)
        return _roots(dummies.T @ dummies)

    def clusters_of_levels(self, codes: Array, size: int, clusters: Array) -> Ints | None:
        found = np.full(size, -1, dtype=np.int64)
        found[codes] = clusters
        return found if np.array_equal(found[codes], clusters) else None

    def take_effects(self, within: Within, *, keep: bool, add: bool) -> tuple[Floats, Floats]:
        kept = np.zeros((len(within.codes[0]) * keep, len(within.origin)))
        sums = np.zeros((sum(within.sizes) * add, len(within.origin)))
        for rows, places, z, weights in _strips(within):
            if keep:
                kept[rows] = z
            for own in places if add else ():
                np.add.at(sums, own, z * weights[:, None])
        return kept, sums

    def within_scores(
        self, within: Within, centre: Floats, models: Floats, clusters: Array, count: int
    ) -> Floats:
        d, sums = models.shape[1] - 1, np.zeros((count, 1 + models.size))
        for rows, _, z, weights in _strips(within):
            ones, centred = np.ones((len(z), 1)), z - centre
            terms = np.hstack([ones, centred[:, :d]])
            residuals = centred[:, d:] - models[:, d] - centred[:, :d] @ models[:, :d].T
            scores = (terms * (weights * each)[:, None] for each in residuals.T)
            np.add.at(sums, clusters[rows], np.hstack([ones, *scores]))
        return sums

    def sweep(self, stars: Stars, values: Floats, sums: Floats | None) -> tuple[Floats, Floats]:
        dummies, weights = _dummies(stars.codes, stars.sizes), stars.weights[:, None]
        t, starts = dummies @ values, stars.starts[:-1]
        u = (0 if sums is None else sums) - np.add.reduceat(weights * t, starts)
        u /= np.add.reduceat(weights, starts)
        return u, dummies.T @ (weights * (t + np.repeat(u, np.diff(stars.starts), axis=0)))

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

"""What a back end provides for absorbed effects.

There are several sets of levels, and `sizes` counts the levels of each. A table over the levels has
a row for each, set after set. Codes are contiguous arrays of int32. A slope for each level is a set
of its own, whose dummies are multiplied by `values`. Those sets come last.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gramfit._types import Array, Flags, Floats, Ints, Table


def split(table: Array, sizes: Sequence[int]) -> list[Array]:
    """Views of a table over the levels, one for each set."""
    return [table[a:b] for a, b in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


class Cells(NamedTuple):
    """Combinations of levels that have rows. One may occur more than once."""

    codes: tuple[Array, ...]  # for each set
    weights: Floats | None  # None for ones
    lone: Flags | None  # the cell is one row; None if all are
    owners: tuple[int, ...] = ()  # the set of each slope
    values: tuple[Floats, ...] = ()  # of each slope's variable


class Within(NamedTuple):
    """Row i of z is that of [x | y], less `origin`, less each layer's rows for its levels.

    That is summed in double-double and rounded once. A row whose weight is zero is absent.
    """

    x: Table  # with no Sparse part
    y: Table
    weights: Array | None
    origin: Floats
    codes: tuple[Array, ...]
    sizes: Sequence[int]
    layers: tuple[Floats, ...] = ()  # tables over the levels
    values: tuple[Floats, ...] = ()


class WithinScores(NamedTuple):
    """Sums of the scores w r [1, z[:d]], for each target's residuals r."""

    sums: list[Floats]  # for each set of clusters: (clusters, k, 1 + d)
    used: list[Flags]  # for each set, the clusters that have rows
    products: Floats  # (k, 1 + d, 1 + d), or empty if there were no `units`


class Stars(NamedTuple):
    """Cells in order of one set, whose level g has those from starts[g] to the next: at least one.

    Eliminating that set from the normal equations of the effects leaves a matrix S on the others.
    """

    starts: Ints
    codes: tuple[Array, ...]  # of the other sets
    sizes: Sequence[int]
    weights: Floats | None
    values: tuple[Floats, ...] = ()
    # The first set's slopes. In a star they are orthonormal or zero, and orthogonal to a constant.
    basis: tuple[Floats, ...] = ()


class EffectsBackend(Protocol):
    def merge_cells(
        self,
        codes: Sequence[Array],
        sizes: Sequence[int],
        weights: Array | None,
        lone: Flags | None,
    ) -> Cells:
        """Merge rows with the same codes, in rising order of the first set. None stands for ones.

        A row whose weight is zero is absent.
        """

    def peel_singletons(self, cells: Cells, sizes: Sequence[int]) -> tuple[Flags, Floats]:
        """Which cells are left once no lone cell is the last in one of its levels, and each
        level's weight in those.
        """

    def components(self, codes: tuple[Array, Array], sizes: Sequence[int]) -> Ints:
        """For each level of two sets, the least level that a chain of cells joins it to.

        Every level must have a cell.
        """

    def clusters_of_levels(self, codes: Array, size: int, clusters: Array) -> Ints | None:
        """Each level's cluster, or -1 if it has no rows. None if some level lies in two."""

    def take_effects(self, within: Within) -> Floats:
        """z, with zeros in absent rows."""

    def level_sums(self, within: Within, *, products: bool) -> tuple[Floats, Floats, int]:
        """Each level's sum of w z, the sum of w z z' if it is wanted, and the rows present."""

    def within_scores(
        self,
        within: Within,
        coef: Floats,
        clusters: Sequence[tuple[Array, int]],
        units: Floats | None,
        *,
        precision: bool,
    ) -> WithinScores:
        """`clusters` has each set's codes and their count. With `units`, a target's `products` are
        the sum of c w (r / unit)^2 [1, z[:d]] [1, z[:d]]', where c is w if `precision`, else 1.

        A row of `coef` has an entry for each feature, and may go on to one for each target.
        """

    # The normal equations are [A B; B' C] [first; others] = sums, so S = C - B' inverse(A) B.

    def schur_product(self, stars: Stars, effects: Floats) -> Floats:
        """S effects."""

    def eliminate(self, stars: Stars, sums: Floats) -> Floats:
        """B' inverse(A) sums, for those of the first set."""

    def back_substitute(self, stars: Stars, effects: Floats, sums: Floats) -> Floats:
        """inverse(A) (sums - B effects): the first set's effects, given those of the others."""

    def schur_diagonal(self, stars: Stars) -> Floats:
        """Of S, for one other set and no slopes, as a column."""

    def laplacian_solver(self, stars: Stars) -> Callable[[Floats], Floats]:
        """For one other set, S is a Laplacian. Returns a function that solves S x = b for each
        column, with one level of each component held at 0. It may use a matrix that is only near S.
        """

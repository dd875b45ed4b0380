"""What a back end provides for absorbed effects.

There are several sets of levels, and `sizes` counts the levels of each. A table over the levels has
a row for each, set after set. Codes are contiguous arrays of int32.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gramfit._types import Array, Flags, Floats, Ints


class Cells(NamedTuple):
    """Combinations of levels that have rows."""

    codes: tuple[Array, ...]  # for each set
    weights: Floats
    lone: Flags  # the cell is one row


class Within(NamedTuple):
    """Row i of z is that of [x | y], less `origin`, less each layer's rows for its levels.

    That is summed in double-double and rounded once. A row whose weight is zero is absent.
    """

    x: Array | tuple[Array, ...]
    y: Array | tuple[Array, ...]
    weights: Array | None
    origin: Floats
    codes: tuple[Array, ...]
    sizes: Sequence[int]
    layers: tuple[Floats, ...] = ()  # at most two tables over the levels


class Stars(NamedTuple):
    """Cells in order of one set, whose level g has those from starts[g] to the next: at least one.

    Eliminating that set from the normal equations of the effects leaves a matrix S on the others.
    """

    starts: Ints
    codes: tuple[Array, ...]  # of the other sets
    sizes: Sequence[int]
    weights: Floats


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
        """For each level of two sets, the least level that a chain of cells joins it to."""

    def clusters_of_levels(self, codes: Array, size: int, clusters: Array) -> Ints | None:
        """Each level's cluster, or -1 if it has no rows. None if some level lies in two."""

    def take_effects(self, within: Within, *, keep: bool, add: bool) -> tuple[Floats, Floats]:
        """With `keep`, z, with zeros in absent rows. With `add`, each level's sum of w z.

        The one that is not wanted has no rows.
        """

    def within_scores(
        self, within: Within, centre: Floats, models: Floats, clusters: Array, count: int
    ) -> Floats:
        """`cluster_sums` of z, about `centre`, for the model of each target. A cluster's row has
        its count, then each target's d + 1 sums.
        """

    def sweep(self, stars: Stars, values: Floats, sums: Floats | None) -> tuple[Floats, Floats]:
        """Let t be the sum of a cell's rows of `values`. Returns u = (sums - sum w t) / sum w for
        each star, and the sum of w (t + u) for each other level.

        With no `sums` they are zero: the second result is S values, and the first is undefined.
        """

    def schur_diagonal(self, stars: Stars) -> Floats:
        """Of S, for one other set, as a column."""

    def laplacian_solver(self, stars: Stars) -> Callable[[Floats], Floats]:
        """For one other set, S is a Laplacian. Returns a function that solves S x = b for each
        column, with one level of each component held at 0. It may use a matrix that is only near S.
        """

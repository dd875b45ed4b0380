"""The one idea that every kind of data is reduced to: blocks of rows, and passes over them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from gramfit._tables import shape_of
from gramfit._types import Array, Flags, Ints, Mixed, Table, Units, readonly
from gramfit.backends.protocol import Rows
from gramfit.columns.column import Column
from gramfit.columns.levels import Levels
from gramfit.sources.stream import Stream
from gramfit.sources.stream import T as T


@dataclass(frozen=True)
class Category:
    """A column that has a term for each of its levels, or for all but a first `reference`."""

    column: int
    levels: Levels
    reference: bool = False

    @property
    def shown(self) -> tuple[str, ...]:
        """The names of the levels that have a term."""
        return self.levels.names[self.reference :]


@dataclass(frozen=True)
class Schema:
    """The columns of a problem. Names are None for data that has none."""

    n_features: int
    n_targets: int
    single_target: bool  # y was 1-D, so results have no axis for the targets
    feature_names: tuple[str, ...] | None = None
    target_names: tuple[str, ...] | None = None
    # The role and the name of each set of labels. Unnamed ones are absorb0, absorb1, and so on.
    label_sets: tuple[tuple[str, str], ...] = ()
    # Until their levels are known, these columns of X are `Labels`, which no solver may see.
    categorical: tuple[int, ...] = ()
    # Once they are known, the features are the terms that these make of the `given` columns.
    categories: tuple[Category, ...] = ()
    given: "Schema | None" = None
    units: Units = field(default=None, compare=False)
    # For a formula, the positions of the features that each factor or interaction has made.
    products: Mapping[str, Sequence[int]] | None = field(default=None, compare=False)

    @property
    def columns(self) -> "Schema":
        """As the user gives them: a category is one column."""
        return self.given or self

    def set_names(self, role: str) -> tuple[str, ...]:
        return tuple(name for its_role, name in self.label_sets if its_role == role)

    @property
    def cluster_names(self) -> tuple[str, ...]:
        return self.set_names("clusters")

    @property
    def absorb_names(self) -> tuple[str, ...]:
        return self.set_names("absorb")

    def category_terms(self) -> dict[str, range]:
        """For each category's name, the positions of its terms among the features."""
        names, terms, extra = self.columns.labels(), {}, 0
        for category in self.categories:
            start, count = category.column + extra, len(category.shown)
            terms[names[category.column]], extra = range(start, start + count), extra + count - 1
        return terms

    def term_map(self) -> Mapping[str, Sequence[int]]:
        """The positions of the features that a name stands for: a category's, or a factor's."""
        return self.products or self.category_terms()

    def labels(self) -> tuple[str, ...]:
        """The features' names, or x0, x1, ... if they have none."""
        return self.feature_names or tuple(f"x{j}" for j in range(self.n_features))

    def key(self, column: int) -> str | int:
        """The name of a column of [X | y], or else its position in X or in y."""
        names = self.feature_names
        if column >= self.n_features:
            names, column = self.target_names, column - self.n_features
        return names[column] if names else column

    def describe(self, column: int) -> tuple[str, str]:
        """For a message: the argument that holds a column of [X | y], and the column's name."""
        return "X" if column < self.n_features else "y", f"column {self.key(column)!r}"


@readonly
class Block:
    """Some rows, in dtypes that the back ends read. A missing value is NaN."""

    x: Table
    y: Table
    weights: Array | None
    schema: Schema
    first_row: int = 0  # in the whole table; for Dask, only if the table is `numbered`
    find_row: Callable[[int], str] = "row {}".format  # from that number to its name in messages
    labels: tuple[Column, ...] = ()  # one for each of the schema's `label_sets`
    dropped: int = 0  # rows whose weight was set to zero for a missing value
    dropped_rows: Flags | None = None  # which they are
    # (d + k + 2,): how many of them lack each given column of [X | y], their weight and any label
    gaps: Ints | None = None
    to_drop: bool = False  # such rows are still in: see `Source.run_first`

    def __len__(self) -> int:
        return shape_of(self.x)[0]

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y, self.weights)

    def sets(self, role: str) -> tuple[Column, ...]:
        """The labels that have this role, unread. `labels_of` reads and checks them."""
        pairs = zip(self.schema.label_sets, self.labels, strict=False)
        return tuple(column for (its_role, _), column in pairs if its_role == role)

    def only(self, rows: Flags) -> "Block":
        """With weight zero in the other rows."""
        weights = rows if self.weights is None else np.where(rows, self.weights, 0)
        return replace(self, weights=weights)

    def locate(self, row: int) -> str:
        return self.find_row(self.first_row + row)


class Source(Stream[Block]):
    """The rows of a problem, a block at a time."""

    schema: Schema
    n_rows: int | None = None  # known only if the rows are at hand, so that `features` works

    def blocks(self) -> Iterator[Block]:
        return self.parts()

    def map(
        self, make: Callable[[Block], Iterable[Block]], schema: Schema | None = None
    ) -> "Source":
        """The blocks that `make` yields for each of these. They have these columns, or `schema`."""
        return MappedSource(self, make, schema)

    def run_first(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """As `run`, for a visit that itself drops missing values from a block marked `to_drop`."""
        return self.run(visit, merge)

    def whole(self) -> Block | None:
        """All the rows as one block, if they are at hand and that copies little."""
        return None

    def features(self, columns: slice) -> Table:
        """Some columns of X, with all their rows."""
        raise NotImplementedError

    def is_mixed(self) -> bool:
        """Whether an X that is at hand is sparse or coded. It reads no values."""
        return bool(self.schema.categories) or isinstance(self.features(slice(1)), Mixed)


Make = Callable[[Any], Iterable[Block]]


def _visit_each(
    make: Make, visit: Callable[[Block], T], merge: Callable[[T, T], T], part: Any
) -> T:
    return reduce(merge, map(visit, make(part)))


class MappedSource(Source):
    """What `make` yields for each part of a parent, whose passes these are.

    `make` must pickle, and yield at least once.
    """

    def __init__(self, parent: Stream[Any], make: Make, schema: Schema | None) -> None:
        self.parent, self.rereadable = parent, parent.rereadable
        self._make, self._schema = make, schema

    @property
    def schema(self) -> Schema:  # type: ignore[override]
        # Not copied from the parent, since batches may name their columns only after the first.
        return self._schema or cast(Source, self.parent).schema

    @property
    def passes(self) -> int:
        return self.parent.passes

    @passes.setter
    def passes(self, count: int) -> None:
        self.parent.passes = count

    def parts(self) -> Iterator[Block]:
        for part in self.parent.parts():
            yield from self._make(part)

    def run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return self.parent.run(partial(_visit_each, self._make, visit, merge), merge)

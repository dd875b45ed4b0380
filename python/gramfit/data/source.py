"""The one idea that every kind of data is reduced to: blocks of rows, and passes over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from gramfit._tables import shape_of
from gramfit._types import Array, Flags, Ints, Mixed, Table, readonly
from gramfit.backends.protocol import Rows
from gramfit.data.columns import Column
from gramfit.data.levels import Category

T = TypeVar("T")


@dataclass(frozen=True)
class Schema:
    """The columns of a problem. Names are None for data that has none."""

    n_features: int
    n_targets: int
    single_target: bool  # y was 1-D, so results have no axis for the targets
    feature_names: tuple[str, ...] | None = None
    target_names: tuple[str, ...] | None = None
    # Of the sets of labels. Those with none of their own are clusters0, absorb0, absorb1, ...
    cluster_names: tuple[str, ...] = ()
    absorb_names: tuple[str, ...] = ()
    # Until their levels are known, these columns of X are `Labels`, which no solver may see.
    categorical: tuple[int, ...] = ()
    # Once they are known, the features are the terms that these make of the `given` columns.
    categories: tuple[Category, ...] = ()
    given: "Schema | None" = None

    @property
    def columns(self) -> "Schema":
        """As the user gives them: a category is one column."""
        return self.given or self

    def category_terms(self) -> dict[str, range]:
        """For each category's name, the positions of its terms among the features."""
        names, terms, extra = self.columns.labels(), {}, 0
        for category in self.categories:
            start, count = category.column + extra, len(category.shown)
            terms[names[category.column]], extra = range(start, start + count), extra + count - 1
        return terms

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
    first_row: int = 0
    place: str = "row {}"  # formatted with a row's number, for messages
    # For each set that the schema names, a label for each row. `labels_of` reads them.
    clusters: tuple[Column, ...] = ()
    absorb: tuple[Column, ...] = ()
    dropped: int = 0  # rows whose weight was set to zero for a missing value
    # (d + k + 2,): how many of them lack each given column of [X | y], their weight and any label
    gaps: Ints | None = None
    to_drop: bool = False  # such rows are still in: see `Source.run_first`

    def __len__(self) -> int:
        return shape_of(self.x)[0]

    @property
    def rows(self) -> Rows:
        return Rows(self.x, self.y, self.weights)

    def only(self, rows: Flags) -> "Block":
        """With weight zero in the other rows."""
        weights = rows if self.weights is None else np.where(rows, self.weights, 0)
        return replace(self, weights=weights)

    def locate(self, row: int) -> str:
        return self.place.replace("{}", str(self.first_row + row), 1)


class Source(ABC):
    """Data that can run a pass: a function of one block, whose results merge."""

    schema: Schema
    rereadable = True
    passes = 0
    n_rows: int | None = None  # known only if the rows are at hand, so that `features` works

    def run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        """Visit every block and merge the results, in row order but in any grouping.

        There is always at least one block, which may be empty. Both functions must pickle, and
        `merge` must leave its arguments as they were.
        """
        self.passes += 1
        return self._run(visit, merge)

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
        """Whether an X that is at hand is sparse or coded. Unlike `whole`, it seeks no gaps."""
        return bool(self.schema.categories) or isinstance(self.features(slice(1)), Mixed)

    @abstractmethod
    def _run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T: ...


class SerialSource(Source):
    """A Source whose blocks come one after another in this process."""

    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...

    def _run(self, visit: Callable[[Block], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, map(visit, self.blocks()))

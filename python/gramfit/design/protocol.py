"""What a fit needs of the step from a user's columns to its regressors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gramfit._options import Options
from gramfit._types import DataLike, Flags, Ints
from gramfit.design.cells import Product
from gramfit.sources.bad_values import NAN_ADVICE
from gramfit.sources.chunks import Opening, open_placed
from gramfit.sources.roles import Roles
from gramfit.sources.source import Block, MappedSource, Schema, Source
from gramfit.sources.table import Needs, TableSource

if TYPE_CHECKING:
    from gramfit.design.stages import Stages

# The rows of a block that are not singletons of absorbed effects. None stands for all.
Fitted: TypeAlias = Callable[[Block], Flags | None]
# The rows to refit, with no terms for levels that only singletons have. None if there are no such.
Narrowed: TypeAlias = Callable[[Fitted], Source | None]
# Given sets of features, one to a row: whether the absorbed effects explain the sum of each set.
Explained: TypeAlias = Callable[[Ints], bool]


class TermLevels(NamedTuple):
    category: str
    levels: Sequence[Any]
    references: Sequence[int]  # the places of those that have no feature


class Settled(NamedTuple):
    source: Source
    kept: Sequence[str]  # its features, under the names that the blocks gave them
    all_terms: Sequence[str]  # those, and the reference levels


class GrowingSource(MappedSource):
    """Rows that can be read only once, in blocks that each name the features that they have."""

    def __init__(
        self, table: TableSource, opening: Opening, schema: Schema, settle: Callable[[], Settled]
    ) -> None:
        super().__init__(table, lambda chunk: open_placed(opening, chunk).blocks(), schema)
        self.settle = settle  # gives the final terms, once all the rows have been read


@dataclass(frozen=True)
class Design:
    """What was learnt from the fitted rows. It never changes, so it applies to any other rows.

    Here the regressors are the user's columns as they stand. Categories and formulas add to that.
    """

    weight_column: str | None = None  # if the weights were named

    @property
    def timed(self) -> bool:
        """Whether it has lags by time. A row with no row that far before it is then left out."""
        return False

    def whole(self, table: TableSource, needs: Needs | None) -> TableSource:
        """The table, read into memory if it is `timed`, since a lag may lie in any chunk."""
        return table

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        """The columns that the coefficients apply to, and the advice if a NaN there is an error."""
        return X, NAN_ADVICE if missing == "raise" else None

    def labels(self, X: DataLike) -> DataLike:
        """X, or for a formula a column of labels for each absorbed set and slope."""
        return X

    def inputs(self, schema: Schema) -> Sequence[str]:
        """The columns that the regressors are made of."""
        return schema.columns.labels()

    def targets(self, X: DataLike) -> DataLike:
        """The left side of a formula, with NaN where it is missing. None if there is no formula."""

    def levels_of(self, schema: Schema, term: str) -> TermLevels | None:
        """The levels along a name of the term map, if it has dummies of just one category."""
        for category in (c for c in schema.categories if self.inputs(schema)[c.column] == term):
            return TermLevels(term, list(category.levels.values), [0] * category.reference)
        return None

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        """The regressors and the targets. If y is None, a formula finds it in X."""
        return X, y

    def needs(self, schema: Schema, *, target: bool) -> Needs | None:
        """The columns that it reads for the regressors, and maybe for y. None stands for all."""
        if (names := (given := schema.columns).feature_names) is None:
            return None
        categories = [names[j] for j in given.categorical]
        numbers = [name for name in names if name not in categories]
        return Needs(labels=[*categories, *schema.absorb_names], numbers=numbers)

    def state(self) -> dict[str, Any] | None:
        """A formula's fields as plain data, to be saved. None if there is no formula."""


class Learner:
    """Makes a Design, and the rows to fit, from a table."""

    design: Design
    roles: Roles  # a formula may add to these, and change the options
    options: Options
    instrumented: bool
    products: Sequence[Product] = ()  # of a formula's factors, once it has learnt

    def needs(self) -> Needs | None:
        """The columns to read. None stands for all."""
        raise NotImplementedError

    def learn(self, table: TableSource) -> Source:
        """The rows to fit, which may take passes. Categories among plain columns stay `Labels`."""
        raise NotImplementedError

    def narrowed(self, table: TableSource, source: Source, fitted: Fitted) -> Source | None:
        """As `Narrowed`, for the `source` that `learn` gave. Only a formula knows its levels."""

    def reduced(self, table: TableSource, explained: Explained) -> Source | None:
        """The rows to refit, if a product needs a reference since effects explain its margin."""

    def stages(self, schema: Schema) -> "Stages":
        """Only if it is `instrumented`. The schema must have a feature for each term."""
        raise NotImplementedError

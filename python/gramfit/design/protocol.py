"""What a fit needs of the step from a user's columns to its regressors."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from gramfit._options import Options
from gramfit._types import DataLike, Flags, Ints
from gramfit.design.cells import Product
from gramfit.sources.roles import Roles
from gramfit.sources.source import Block, MappedSource, Schema, Source
from gramfit.sources.table import Needs, TableSource

if TYPE_CHECKING:
    from gramfit.design.stages import Stages

# Gives the rows of a block that are not singletons of absorbed effects. None stands for all.
Fitted: TypeAlias = Callable[[Block], Flags | None]
# Gives the rows to fit again if some levels lie only in singletons, with no terms for those.
Narrowed: TypeAlias = Callable[[Fitted], Source | None]
# Whether absorbed effects explain the sum of the features in each row of these positions.
Explained: TypeAlias = Callable[[Ints], bool]
# Gives the rows to fit again if they explain the margin of a term, which then gets a reference.
Reduced: TypeAlias = Callable[[Explained], Source | None]


class TermLevels(NamedTuple):
    category: str
    levels: Sequence[Any]
    references: Sequence[int]  # the places of those that have no feature


class Settled(NamedTuple):
    source: Source
    kept: Sequence[str]  # its features, under the names that the blocks gave them
    known: Sequence[str]  # those, and the reference levels


class GrowingSource(MappedSource):
    """Rows that can be read only once, in blocks that each name the features that they have."""

    def settle(self) -> Settled:
        """Once they have been read."""
        raise NotImplementedError


class Design(Protocol):
    """It has learnt from the fitted rows and never changes, so it applies to any other rows."""

    @property
    def timed(self) -> bool:
        """Whether it has lags by time. A row that has no such neighbour is then left out."""

    def whole(self, table: TableSource, needs: Needs | None) -> TableSource:
        """The table, with these columns at hand if a row needs others from anywhere in it."""

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        """The columns that the coefficients apply to, and the advice if a NaN there is an error."""

    def labels(self, X: DataLike) -> DataLike:
        """A frame that has a column for each absorbed set, if X has what that takes."""

    @property
    def weight_column(self) -> str | None:
        """The column that held the weights, if checks of the fit are to read it too."""

    def inputs(self, schema: Schema) -> Sequence[str]:
        """The columns that the regressors are made of."""

    def targets(self, X: DataLike) -> DataLike:
        """For each row of X, with NaN where they are missing. None if it does not make them."""

    def levels_of(self, schema: Schema, term: str) -> "TermLevels | None":
        """If this name of the term map has a feature for each level of one category."""

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        """The regressors and the targets. If y is None, the design may find it in X."""

    def needs(self, schema: Schema, *, target: bool) -> Needs | None:
        """The columns that it reads for the regressors, and maybe for y. None stands for all."""

    def state(self) -> dict[str, Any] | None:
        """The arguments that make this design again, in no class of ours. None if it has none."""


class Learner(Protocol):
    """Makes a Design, and the rows to fit, from a table."""

    design: Design
    roles: Roles  # this and the next as a formula has settled them
    options: Options
    instrumented: bool
    products: Sequence[Product]  # of a formula's factors, once it has learnt

    def needs(self) -> Needs | None:
        """The columns to read. None stands for all."""

    def learn(self, table: TableSource) -> Source:
        """It may take passes. Categories among plain columns are left as `Labels`."""

    def narrowed(self, table: TableSource, source: Source, fitted: Fitted) -> Source | None:
        """As `Narrowed`, for the `source` that `learn` gave."""

    def reduced(self, table: TableSource, explained: Explained) -> Source | None:
        """As `Reduced`."""

    def stages(self, schema: Schema) -> "Stages":
        """If it is `instrumented`. The schema has a feature for each term."""

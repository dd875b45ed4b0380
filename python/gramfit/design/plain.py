"""The design whose regressors are the user's own columns."""

from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.data.bad_values import NAN_ADVICE
from gramfit.data.categories import Keys
from gramfit.data.columns import require_columns
from gramfit.data.roles import Roles
from gramfit.data.source import Schema, Source
from gramfit.data.sources.chunks import open_chunk, open_placed, source_of
from gramfit.data.sources.memory import MemorySource
from gramfit.data.sources.table import Chunk, Needs, TableSource
from gramfit.design.protocol import Design, Fitted


class PlainDesign:
    weight_column: str | None = None

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        return X, NAN_ADVICE if missing == "raise" else None

    def labels(self, X: DataLike) -> DataLike:
        return X

    def problem(
        self, X: DataLike, y: DataLike, weights: DataLike, *, drop: bool
    ) -> tuple[DataLike, DataLike]:
        return X, y

    def needs(self, schema: Schema, *, target: bool) -> Needs | None:
        if (names := (given := schema.columns).feature_names) is None:
            return None
        categories = [names[j] for j in given.categorical]
        numbers = [name for name in names if name not in categories]
        return Needs(labels=[*categories, *schema.absorb_names], numbers=numbers)

    def state(self) -> None:
        return None


PLAIN = PlainDesign()


class ColumnLearner:
    """The features are the columns that have no other role, unless the table chooses them."""

    design: Design = PLAIN

    def __init__(
        self,
        table: TableSource,
        roles: Roles,
        categorical: Keys,
        options: Options,
    ) -> None:
        self.roles, self.options = roles, options
        self._taken = set(roles.columns()).difference(categorical)
        self._features, self._categorical = table.features(self._taken, categorical)
        self._schema: Schema | None = None

    def needs(self) -> Needs | None:
        if self._features is None:
            return None
        labels = [name for name in self._features if name in self._categorical]
        values = [name for name in self._features if name not in labels]
        return self.roles.needs(Needs(values, labels=labels, terms=values))

    def _open(self, chunk: Chunk) -> MemorySource:
        X, given = chunk.table, self.roles.values(chunk)
        if self._features is not None:
            require_columns("The table", chunk.columns, self._features)
            X = {name: chunk.columns[name] for name in self._features}
        elif self._taken:
            X = {name: own for name, own in chunk.columns.items() if name not in self._taken}
        keys = () if self._schema else self._categorical  # positions are those of the first chunk
        y = given.pop("y", None)
        source = open_chunk(self._schema, X, y, **given, categorical=keys, drop=self.options.drop)
        self._schema = source.schema  # batches may name their columns only after the first
        return source

    def _known(self) -> Schema:
        assert self._schema is not None
        return self._schema

    def learn(self, table: TableSource) -> Source:
        if table.n_rows is None:
            open_placed(self._open, table.sample())
        return source_of(table, self._open, self._known)

    def narrowed(self, table: TableSource, source: Source, fitted: Fitted) -> None:
        """Its levels are learnt later, by the driver."""

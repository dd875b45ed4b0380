"""The design whose regressors are the user's own columns."""

from collections.abc import Mapping, Sequence

from gramfit._errors import InputError, Name
from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.columns.categories import Keys, position_of
from gramfit.columns.column import require_columns
from gramfit.design.cells import Product
from gramfit.design.protocol import Design, Explained, Fitted, TermLevels
from gramfit.design.stages import (
    Stages,
    named_columns,
    positions,
    with_instruments,
    with_targets,
    without,
)
from gramfit.sources.bad_values import NAN_ADVICE
from gramfit.sources.chunks import open_chunk, open_placed, source_of
from gramfit.sources.memory import MemorySource
from gramfit.sources.roles import INSTRUMENTS, Roles
from gramfit.sources.source import Schema, Source
from gramfit.sources.table import Chunk, Needs, TableSource


class PlainDesign:
    timed = False

    def __init__(self, weight_column: str | None = None) -> None:
        self.weight_column = weight_column

    def whole(self, table: TableSource, needs: Needs | None) -> TableSource:
        return table

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        return X, NAN_ADVICE if missing == "raise" else None

    def labels(self, X: DataLike) -> DataLike:
        return X

    def inputs(self, schema: Schema) -> Sequence[str]:
        return schema.columns.labels()

    def targets(self, X: DataLike) -> None:
        return None

    def levels_of(self, schema: Schema, term: str) -> TermLevels | None:
        for category in (c for c in schema.categories if self.inputs(schema)[c.column] == term):
            return TermLevels(term, list(category.levels.values), [0] * category.reference)
        return None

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

    products: Sequence[Product] = ()

    def __init__(
        self,
        table: TableSource,
        roles: Roles,
        beside: Mapping[str, DataLike],
        categorical: Keys,
        endogenous: Keys,
        options: Options,
    ) -> None:
        self.roles, self.options, self._endogenous = roles, options, endogenous
        self.design: Design = PlainDesign(*roles.columns(["weights"])[:1])
        self._instruments = roles.columns([INSTRUMENTS])
        self.instrumented = bool(self._instruments) or INSTRUMENTS in beside
        if self.instrumented != bool(endogenous):
            raise InputError(Name("endogenous"), " and ", Name("instruments"), " go together.")
        self._taken = set(roles.columns()).difference(categorical).union(self._instruments)
        self._features, self._categorical = table.features(self._taken, categorical)
        if self._features is not None:
            self._features = [name for name in self._features if name not in self._instruments]
        self._schema: Schema | None = None

    def needs(self) -> Needs | None:
        if self._features is None:
            return None
        names = [*self._features, *self._instruments]
        labels = [name for name in names if name in self._categorical]
        values = [name for name in names if name not in labels]
        return self.roles.needs(Needs(values, labels=labels, terms=values))

    def _open(self, chunk: Chunk) -> MemorySource:
        X, given = chunk.table, self.roles.values(chunk)
        if self._features is not None:
            require_columns("The table", chunk.columns, self._features)
            X = {name: chunk.columns[name] for name in self._features}
        elif self._taken:
            X = {name: column for name, column in chunk.columns.items() if name not in self._taken}
        if self.instrumented:
            instruments = named_columns(given.pop(INSTRUMENTS), INSTRUMENTS, "z")
            X, self._instruments = with_instruments(X, instruments), list(instruments)
        keys = () if self._schema else self._categorical  # positions are those of the first chunk
        y = given.pop("y", None)
        source = open_chunk(self._schema, X, y, **given, categorical=keys, drop=self.options.drop)
        self._schema = source.schema  # batches may name their columns only after the first
        return source

    def _latest_schema(self) -> Schema:
        assert self._schema is not None
        return self._schema

    def learn(self, table: TableSource) -> Source:
        if table.n_rows is None:
            open_placed(self._open, table.sample())
        return source_of(table, self._open, self._latest_schema)

    def narrowed(self, table: TableSource, source: Source, fitted: Fitted) -> None:
        """Nothing: the driver learns the levels of plain columns, and narrows them too."""

    def reduced(self, table: TableSource, explained: Explained) -> None:
        """Nothing: plain columns have no interactions."""

    def stages(self, schema: Schema) -> Stages:
        second = without(schema, self._instruments)
        names = second.columns.labels()
        endogenous = {names[position_of(key, names, "endogenous")] for key in self._endogenous}
        columns = positions(schema, endogenous)
        first = with_targets(without(schema, endogenous), [schema.labels()[j] for j in columns])
        return Stages(
            columns,
            positions(schema, self._instruments),
            (first, self.design),
            (second, self.design),
        )

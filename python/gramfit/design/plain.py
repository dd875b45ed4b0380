"""Learning a design from the user's columns, with no formula."""

from collections.abc import Mapping

from gramfit._errors import InputError, Name
from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.columns.categories import Keys, position_of
from gramfit.columns.column import require_columns
from gramfit.design.protocol import Design, Learner
from gramfit.design.stages import (
    Stages,
    named_columns,
    positions,
    with_instruments,
    with_targets,
    without,
)
from gramfit.sources.chunks import open_chunk, open_placed, source_of
from gramfit.sources.memory import MemorySource
from gramfit.sources.roles import INSTRUMENTS, Roles
from gramfit.sources.source import Schema, Source
from gramfit.sources.table import Chunk, Needs, TableSource

PLAIN = Design()


class ColumnLearner(Learner):
    """The features are the columns that have no other role, unless the table chooses them."""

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
        self.design = Design(*roles.columns(["weights"])[:1])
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

    def stages(self, schema: Schema) -> Stages:
        second = without(schema, self._instruments)
        names = second.columns.labels()
        endogenous = {names[position_of(key, names, "endogenous")] for key in self._endogenous}
        columns = positions(schema, endogenous)
        first = with_targets(without(schema, endogenous), [schema.labels()[j] for j in columns])
        excluded = positions(schema, self._instruments)
        return Stages(columns, excluded, (first, self.design), (second, self.design))

"""The parts that columns play beside the features: target, weights, and sets of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gramfit._errors import InputError, Name, list_names
from gramfit._types import DataLike
from gramfit.columns.column import Named, open_column, require_columns
from gramfit.columns.label_sets import check_sets, columns_of_set, crossed
from gramfit.sources.table import Chunk, Needs, TableSource

# Each is an argument of the entry points, and of `MemorySource`. A new role is one more name.
NUMBERS = ("y", "weights")
LABELS = ("clusters", "absorb", "groups", "folds", "unit", "time")
# Numbers that travel with the labels. Only a formula gives them, as in firm[year].
SLOPES = "slopes"
# Read as features are, so that they may be categories.
INSTRUMENTS = "instruments"
# The arguments that make a fit two-stage least squares. The first names some of the features.
TWO_STAGE = ("endogenous", INSTRUMENTS)

# The name of each column or set, and the columns that it is made of: several, if it is crossed.
Sets = Mapping[str, Sequence[str]]


def _names_in(role: str, given: Any, table: TableSource) -> Sequence[str] | None:
    """Text is names of columns, unless it can be a label for each row."""
    if isinstance(given, str):
        return [given]
    if not isinstance(given, list | tuple) or not given or not isinstance(given[0], str):
        return None
    if role in LABELS and (len(given) == table.n_rows or len(given) > max(len(table.names), 2)):
        return None
    return given if table.names and all(isinstance(name, str) for name in given) else None


def _sets_of(role: str, names: Sequence[str], table: TableSource) -> Sets:
    if not table.names:
        fault = f" is {list_names(names)}, but X has no named columns. Pass the values themselves."
        raise InputError(Name(role), fault)
    crossings = (columns_of_set(name, table.has) if role in LABELS else [name] for name in names)
    sets = [list(map(table.find, columns)) for columns in crossings]
    check_sets(role, keys := [":".join(columns) for columns in sets])
    return dict(zip(keys, sets, strict=True))


@dataclass(frozen=True)
class Roles:
    """The roles that are played by columns of the table. Values for others come beside it."""

    named: Mapping[str, Sets]
    single_target: bool = True

    @classmethod
    def of(
        cls, arguments: Mapping[str, Any], table: TableSource
    ) -> tuple["Roles", dict[str, DataLike]]:
        """From the arguments of an entry point. Also returns those that hold values."""
        named, beside = {}, {}
        for role in (*NUMBERS, *LABELS, INSTRUMENTS):
            if (given := arguments.get(role)) is None:
                continue
            if (names := _names_in(role, given, table)) is None:
                beside[role] = given
            else:
                named[role] = _sets_of(role, names, table)
        return cls(named, isinstance(arguments.get("y"), str)), beside

    def adding(self, role: str, sets: Sets) -> "Roles":
        return replace(self, named={**self.named, role: sets}) if sets else self

    def columns(self, roles: Sequence[str] = (*NUMBERS, *LABELS, SLOPES, INSTRUMENTS)) -> list[str]:
        """The columns that play any of these roles."""
        sets = (columns for role in roles for columns in self.named.get(role, {}).values())
        return list(dict.fromkeys(name for columns in sets for name in columns))

    def needs(self, features: Needs) -> Needs:
        """With the columns that have a role."""
        return features._replace(
            numbers=[*features.numbers, *self.columns((*NUMBERS, SLOPES))],
            labels=[*features.labels, *self.columns(LABELS)],
        )

    def values(self, chunk: Chunk) -> dict[str, DataLike]:
        """What each role has for these rows."""
        if not self.named:
            return dict(chunk.beside)
        for role in self.named.keys() & chunk.beside.keys():
            raise InputError(Name(role), " comes both with the rows and by name. Give it once.")
        require_columns("The table", columns := chunk.columns, self.columns())
        # A column that has several roles is opened, and so encoded, once.
        labels = {name: open_column(columns[name], name) for name in self.columns(LABELS)}
        values = dict(chunk.beside)
        for role, sets in self.named.items():
            if role in LABELS:
                values[role] = {name: crossed([labels[c] for c in sets[name]]) for name in sets}
            elif role == SLOPES:
                values[role] = {name: columns[parts] for name, (parts,) in sets.items()}
            else:
                flat = self.single_target if role == "y" else len(sets) == 1
                values[role] = Named({name: columns[name] for name in sets}, flat)
        return values

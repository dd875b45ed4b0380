"""The design whose regressors are the user's columns, with a term for each level of a category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from gramfit._errors import InputError, Message, Option, warn
from gramfit._limits import TooLargeError, fits_in_memory
from gramfit._options import Options
from gramfit._types import DataLike, Table
from gramfit.columns.label_values import lookalikes
from gramfit.columns.levels import Levels
from gramfit.columns.reader import Reader
from gramfit.design.protocol import Design, Fitted
from gramfit.design.rows import as_rows
from gramfit.sources.bad_values import NAN_ADVICE, raise_for_bad_value
from gramfit.sources.coding import coded_schema, describe_largest, encode, levels_in, unite_levels
from gramfit.sources.derived import DerivedSource
from gramfit.sources.memory import MemorySource, open_features
from gramfit.sources.source import Block, Schema, Source

# Up to this many levels even a fit with a term for each row is quick.
_FEW_LEVELS = 512


def choose_terms(given: Schema, levels: Sequence[Levels], n_rows: int, options: Options) -> Schema:
    """A penalty keeps every level, since it would make the fit depend on the reference.

    `n_rows` is 0 if it is not known.
    """
    references = [not (options.alpha or options.l1)] * len(levels)
    references[0] &= options.intercept or options.absorbed
    if not all(levels):
        # No row is present. The solver says why.
        return coded_schema(given, [Levels.of([""])] * len(levels))
    schema = coded_schema(given, levels, references)
    _refuse_id(schema, n_rows, options)
    for j, category in zip(given.categorical, levels, strict=True):
        warn_of_lookalikes(f"X column {given.key(j)!r}", category)
    return schema


def warn_of_lookalikes(subject: str, levels: Levels) -> None:
    if twins := lookalikes(levels.names):
        warn(
            f"{subject} has the levels {twins[0]!a} and {twins[1]!a}, which look alike but are "
            "fitted apart. If they are one level, spell them in one way.",
            UserWarning,
        )


def _refuse_id(schema: Schema, n_rows: int, options: Options) -> None:
    """Raise if a category looks like an ID, and leaves no fit to be made."""
    (subject, count), n_terms = describe_largest(schema), schema.n_features
    if not 0 < n_rows < 2 * count or count <= _FEW_LEVELS or options.solver == "cg" or options.l1:
        return
    fault = f"{subject} in {n_rows:,} rows, as an ID would. "
    advice = "Leave it out, or merge its rare levels"
    if not options.alpha and n_terms + options.intercept >= n_rows:
        raise InputError(fault, "That leaves no rows to fit anything else by. ", advice, ".")
    if not fits_in_memory(min(n_terms, n_rows)):
        way_out = Message(". ", Option("solver", "cg"), " needs no matrix.")
        raise TooLargeError(Message(fault, "Their moments do not fit in memory. ", advice, way_out))


def looks_like_id(name: str, n_levels: int, n_rows: float, *way_out: str | Option) -> InputError:
    return InputError(
        f"Column {name!r} has {n_levels:,} levels in {n_rows:,} rows, as an ID would, which leaves "
        "no rows to fit anything else by. Leave it out, ",
        *way_out,
        " if a term for each level is meant.",
        column=name,
    )


def refuse_implied_id(
    schema: Schema, implied: Sequence[str], n_rows: int | None, options: Options
) -> None:
    """Text that became a category unasked may not have a level for each row, however few."""
    if not n_rows or options.alpha or options.l1 or options.weight_kind == "frequency":
        return
    for category in schema.categories:
        name = schema.columns.key(category.column)
        if name in implied and len(category.levels) >= n_rows:
            raise looks_like_id(str(name), n_rows, n_rows, "or name it in ", Option("categorical"))


def learn_levels(source: MemorySource, options: Options) -> MemorySource:
    """The same rows with a column for each term. Only the codes are read, so it is not a pass."""
    if not (given := source.schema).categorical:
        return source
    levels = reduce(partial(unite_levels, given), map(levels_in, source.blocks()))
    return source.coded(choose_terms(given, levels, source.n_rows, options))


def _fitted_levels(fitted: Fitted, block: Block) -> list[Levels]:
    return levels_in(block if (rows := fitted(block)) is None else block.only(rows))


def narrow_levels(
    columns: Source, coded: Schema, options: Options, fitted: Fitted
) -> Source | None:
    """With terms for the levels of the fitted rows alone, if `coded` has others."""
    visit, merge = partial(_fitted_levels, fitted), partial(unite_levels, columns.schema)
    if isinstance(columns, MemorySource):
        levels = reduce(merge, map(visit, columns.blocks()))
    else:
        levels = columns.run(visit, merge)
    if list(map(len, levels)) == [len(category.levels) for category in coded.categories]:
        return None
    schema = choose_terms(columns.schema, levels, 0, options)
    if isinstance(columns, MemorySource):
        return columns.coded(schema, "ignore")
    return DerivedSource(columns, 1, partial(encode, schema, unseen="ignore"), schema)


def cannot_mark(subject: str, column: str | int | None) -> InputError:
    """A prediction is NaN only if one of its regressors is."""
    return InputError(
        f"{subject} is missing or unseen in some rows. This fit has only an intercept, so it "
        "cannot mark them with NaN. Leave those rows out.",
        column=column,
    )


class _Regressors(Reader):
    def __init__(self, X: DataLike, schema: Schema, missing: str, unseen: str) -> None:
        given = schema.columns
        self._given = open_features(as_rows(X, given.feature_names, given.n_features), given)
        self.n_rows, self.cuts = self._given.n_rows, self._given.cuts
        self.n_cols, self.copied_cols = schema.n_features, self._given.copied_cols
        self._schema, self._unseen = schema, unseen
        self._advice = NAN_ADVICE if missing == "raise" else None

    def read(self, rows: slice, columns: slice = slice(None)) -> Table:
        no_targets = np.empty((rows.stop - rows.start, 0))
        block = Block(self._given.read(rows), no_targets, None, self._schema.columns, rows.start)
        if self._advice and self._unseen == "nan":
            # Later, a missing value could not be told from a level that is unseen.
            raise_for_bad_value(block, self._advice)
        if not self.n_cols and (self._advice is None or self._unseen == "nan"):
            try:
                return encode(self._schema, block).x
            except InputError as error:
                raise cannot_mark(f"X column {error.column!r}", error.column) from None
        return encode(self._schema, block, self._advice, self._unseen).x


@dataclass(frozen=True, kw_only=True)
class CategoryDesign(Design):
    schema: Schema  # holds all that it has learnt, and a Source that is `like` it codes its rows

    def regressors(self, X: DataLike, missing: str, unseen: str) -> tuple[DataLike, str | None]:
        advice = NAN_ADVICE if missing == unseen == "raise" else None
        return _Regressors(X, self.schema, missing, unseen), advice


def design_for(schema: Schema, design: Design) -> Design:
    """A plain design learns no levels, so it takes them from the schema of the fit."""
    return CategoryDesign(design.weight_column, schema=schema) if schema.categories else design

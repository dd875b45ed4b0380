"""The one way from any table to the rows of a problem: table, roles, design, levels."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sized
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gramfit._errors import (
    InputError,
    InputTypeError,
    Name,
    advice,
    list_names,
    missing_extra,
    users_frame,
    warn,
)
from gramfit._options import Options
from gramfit._types import DataLike
from gramfit.columns.categories import category_keys
from gramfit.design.categories import choose_terms, learn_levels, narrow_levels, refuse_implied_id
from gramfit.design.plain import ColumnLearner
from gramfit.design.protocol import Design, Fitted, GrowingSource, Learner
from gramfit.design.stages import Stages
from gramfit.moments.levels import accumulate, aligned, by_name, merge_accumulated, merge_by_name
from gramfit.moments.sample_moments import SampleMoments
from gramfit.moments.verified import Verified
from gramfit.sources.coding import encode, levels_in, unite_levels
from gramfit.sources.derived import DerivedSource
from gramfit.sources.memory import MemorySource
from gramfit.sources.opening import open_source
from gramfit.sources.roles import TWO_STAGE, Roles
from gramfit.sources.source import Schema, Source
from gramfit.sources.table import TableSource

if TYPE_CHECKING:
    from gramfit.effects.fitting import Absorption

_WAY_OUT = advice("{solver} needs no such matrix.", "cg")
_ONCE = "these can be read only once. Pass a table, a list of batches, or a function."
_EXTRA_PASS = f"Categories need an extra pass over the rows here, and {_ONCE}"


class Problem(NamedTuple):
    source: Source
    options: Options  # as the formula and the rows have amended them
    design: Design
    table: TableSource
    roles: Roles
    learner: Learner
    rows: TableSource  # the table, or its used columns in memory
    columns: Source  # the source, while a category is still one column
    moments: SampleMoments | None  # if the pass that found the levels took them too

    @property
    def stages(self) -> Callable[[Schema], Stages] | None:
        """If some of the features are instruments."""
        return self.learner.stages if self.learner.instrumented else None

    def _narrowed(self, fitted: Fitted) -> Source | None:
        if self.columns.schema.categorical:
            fewer = narrow_levels(self.columns, self.source.schema, self.options, fitted)
        else:
            fewer = self.learner.narrowed(self.rows, self.columns, fitted)
        return fewer and _verified(fewer, self.rows)

    def absorb(self, options: Options) -> "Absorption":
        """Take the effects off, and leave out the terms that they make redundant."""
        from gramfit.effects.fitting import absorb  # loads on first use

        effects = absorb(self.source, options, self._narrowed)
        while fewer := self.learner.reduced(self.rows, effects.explains):
            del effects  # or two would be held at once
            effects = absorb(_verified(fewer, self.rows), options)
        return effects

    def warn_of_notes(self) -> None:
        """Once the rows have been read."""
        for note in self.table.notes():
            warn(note, UserWarning)


def check_formula(formula: str | None, **columns: object) -> None:
    """A formula replaces the arguments that give the `columns`. The first is needed without one."""
    given = [name for name, value in columns.items() if value is not None]
    if formula is not None and given:
        raise InputError(Name("formula"), " names the columns, so leave out ", Name(given[0]), ".")
    if formula is None and (needed := next(iter(columns))) not in given:
        raise InputTypeError("Give ", Name(needed), " or ", Name("formula"), ".")


def _callers_variables() -> Mapping[str, Any]:
    frame, _ = users_frame()
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def _learner_for(
    table: TableSource,
    arguments: Mapping[str, Any],
    roles: Roles,
    beside: Mapping[str, DataLike],
    options: Options,
) -> Learner:
    categorical = category_keys(arguments.get("categorical"))
    if (formula := arguments.get("formula")) is None:
        endogenous = category_keys(arguments.get("endogenous"), "endogenous")
        return ColumnLearner(table, roles, beside, categorical, endogenous, options)
    for name in TWO_STAGE:
        if arguments.get(name) is not None:
            raise InputError(Name(name), ' goes in the formula, as in "y ~ x | price ~ tax".')
    try:
        from gramfit.design.learning import FormulaLearner
    except ModuleNotFoundError as error:
        raise missing_extra("formula", "A formula") from error
    scope = arguments["scope"] if "scope" in arguments else _callers_variables()
    return FormulaLearner(formula, table, roles, beside, categorical, scope, options)


def _with_terms(
    source: Source, options: Options, *, measure: bool
) -> tuple[Source, SampleMoments | None]:
    """The same rows with a term for each level of a category. Streamed levels take a pass.

    With `measure`, that pass takes the moments too, if the solver will want them.
    """
    if not (given := source.schema).categorical:
        return source, None
    if isinstance(source, MemorySource):
        return learn_levels(source, options), None
    accumulated = None
    if measure and options.solver != "cg" and not options.absorbed:
        accumulated = source.run(
            partial(accumulate, _WAY_OUT), partial(merge_accumulated, _WAY_OUT)
        )
        levels = [category.levels for category in accumulated.schema.categories]
    else:
        levels = source.run(levels_in, partial(unite_levels, given))
    schema = choose_terms(
        source.schema, levels, accumulated.moments.n_rows if accumulated else 0, options
    )
    coded = DerivedSource(source, 1, partial(encode, schema), schema)
    return coded, accumulated and aligned(accumulated, schema)


def _settled(source: GrowingSource, *, measure: bool) -> tuple[Source, SampleMoments]:
    """The one pass finds a formula's levels and takes its moments."""
    if not measure:
        raise InputError(_EXTRA_PASS)
    accumulated = source.run(partial(accumulate, _WAY_OUT), merge_by_name)
    settled, moments = source.settle(), accumulated.moments
    nonzero = itertools.compress(accumulated.schema.labels(), moments.varies | (moments.mean != 0))
    if lost := sorted(set(nonzero).difference(settled.all_terms)):
        raise InputTypeError(
            f"The levels in {list_names(lost)} differ in type. Give them one type."
        )
    return settled.source, by_name(accumulated, settled.source.schema, settled.kept)


def _verified(source: Source, table: TableSource, first: SampleMoments | None = None) -> Source:
    return Verified(source, table.if_changed, first) if table.if_changed else source


def open_problem(
    data: DataLike,
    arguments: Mapping[str, Any],
    options: Options,
    *,
    measure: bool = True,
    finds_levels: bool = False,
) -> Problem:
    """`arguments` are an entry point's, as `locals()` gives them.

    Those that count are the roles, `formula`, `categorical`, `implied` (the categories that the
    user did not ask for), `progress`, `scope` (the variables that a formula sees) and `positions`
    (whether rows must know their place in the table). Without `measure`, the caller takes the
    moments. If it `finds_levels` in that pass, it also codes rows that can be read only once.
    """
    table = open_source(data, arguments.get("progress", False))
    table.numbered = arguments.get("positions", False)
    table.expect(arguments[role] for role in ("y", "weights") if type(arguments.get(role)) is str)
    roles, beside = Roles.of(arguments, table)
    learner = _learner_for(table, arguments, roles, beside, options)
    options = learner.options
    if learner.instrumented:
        if not measure:
            raise InputError("Only a single fit, as by gramfit.fit_formula, takes instruments.")
        options.check_instruments()

    def check(clusters: Sized) -> None:
        options.check_labels(clusters, timed=arguments.get("time") is not None)
        if not table.rereadable:
            options.check_one_pass(_ONCE)

    check(roles.named.get("clusters", ()))
    table.select(needs := learner.needs(), beside)
    rows = learner.design.whole(table.held() if options.reads_again else table, needs)
    source = columns = learner.learn(rows)
    if columns.schema.label_sets:  # Those that come with the rows are known only now.
        if columns.schema.absorb_names and not options.absorbed:
            options = replace(options, absorbed=True)
        check(columns.schema.cluster_names)
    moments = None
    if isinstance(columns, GrowingSource):
        source, moments = _settled(columns, measure=measure)
    elif table.rereadable or measure:
        source, moments = _with_terms(columns, options, measure=measure)
        n_rows = moments.n_rows if moments else source.n_rows
        refuse_implied_id(source.schema, arguments.get("implied", ()), n_rows, options)
    elif columns.schema.categorical and not finds_levels:
        raise InputError(_EXTRA_PASS)
    source, design = _verified(source, rows, moments), learner.design
    return Problem(source, options, design, table, learner.roles, learner, rows, columns, moments)

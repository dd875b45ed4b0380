"""Absorbed effects that are not nested in the clusters, as whitened columns.

The jackknife must fit them again without each cluster. Those that are nested leave with theirs.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option, hold_warnings, list_names
from gramfit._options import Options
from gramfit._tables import dense
from gramfit._types import Floats, Indicators, Mixed
from gramfit.backends.effects import split
from gramfit.columns.levels import Levels
from gramfit.effects.fitting import absorb
from gramfit.effects.panel import absorbed_sets
from gramfit.effects.slope_variables import read_slopes, slope_owners
from gramfit.effects.within import Demeaning, Placer, WithinSource
from gramfit.inference.fit_results import FitResults
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import merge
from gramfit.solve.exact.plan import solve_moments
from gramfit.solve.factor.triangular import Factor
from gramfit.sources.source import Block, Schema, Source

# Each row costs the square of this, and each cluster its cube.
_MOST_COLUMNS = 500


class _Term(NamedTuple):
    """The dummies of a set, or those times one of its slopes' variables."""

    owner: int
    levels: Levels
    skipped: int  # 1 if its first level is left out, as other columns span the constant
    slope: int | None = None
    shifts: Floats = np.empty(0)

    @property
    def width(self) -> int:
        return len(self.levels) - self.skipped


def _dummies(terms: list[_Term], schema: Schema, block: Block) -> Block:
    """With the labels of the nested sets, and a target of zeros."""
    sets, variables, parts = absorbed_sets(block), read_slopes(block), []
    for term in terms:
        codes, levels = sets[term.owner]
        places, values = term.levels.find(levels, codes).astype(np.int64), None
        if term.slope is not None:
            values = variables[term.slope] - np.append(term.shifts[places], 0)[codes]
        parts.append(Indicators(codes, np.maximum(places - term.skipped, -1), term.width, values))
    by_set = dict(zip(block.schema.label_sets, block.labels, strict=True))
    labels, y = tuple(by_set[key] for key in schema.label_sets), np.zeros((len(block), 1))
    return replace(block, x=Mixed(tuple(parts)), y=y, labels=labels, schema=schema, gaps=None)


def _fitted_dummies(terms: list[_Term], schema: Schema, placer: Placer, raw: Block) -> list[Block]:
    return [_dummies(terms, schema, placer.place(raw)[0])]


class Refitted(NamedTuple):
    terms: list[_Term]
    schema: Schema
    demeaning: Demeaning | None  # by the nested sets
    factor: Factor

    def columns(self, block: Block) -> tuple[Floats, ...]:
        pieces = [block := _dummies(self.terms, self.schema, block)]
        if self.demeaning:
            pieces = list(self.demeaning.blocks(block))
        with np.errstate(all="ignore"):  # in rows that are absent
            return tuple(self.factor.forward(np.vstack([dense(piece.x) for piece in pieces])).T)


def _terms(results: FitResults) -> tuple[list[_Term], Schema]:
    absorbed, schema = results.absorbed, results.schema
    assert absorbed is not None
    nested, owners, terms = absorbed.nested, slope_owners(schema), list[_Term]()
    for j, levels in enumerate(absorbed.lookups):
        if not nested[j]:
            terms.append(_Term(j, levels, int(any(nested) or bool(terms))))
    if absorbed.shifts is not None:
        shifts = split(absorbed.shifts, [absorbed.sizes[j] for j in owners])
        slopes = (_Term(j, absorbed.lookups[j], 0, i, shifts[i]) for i, j in enumerate(owners))
        terms += [term for term in slopes if not nested[term.owner]]
    if (width := sum(term.width for term in terms)) > _MOST_COLUMNS:
        names = [name for j, name in enumerate(schema.absorb_names) if not nested[j]]
        raise InputError(
            Option("cov", "CR3"),
            f" must refit the effects of {list_names(names)}, which are not nested in the "
            f"clusters. It takes up to {_MOST_COLUMNS} of them; got {width:,}. Use ",
            Option("cov", "cluster"),
            ", or clusters that hold each level whole.",
        )
    kept = [("absorb", name) for j, name in enumerate(schema.absorb_names) if nested[j]]
    named = zip(schema.set_names("slopes"), owners, strict=True)
    kept += [("slopes", name) for name, j in named if nested[j]]
    return [term for term in terms if term.width], Schema(width, 1, True, label_sets=tuple(kept))


def refitted_effects(results: FitResults, source: Source) -> Refitted | None:
    if not isinstance(source, WithinSource):
        return None
    terms, schema = _terms(results)
    if not terms:
        return None
    rows = source.raw.map(partial(_fitted_dummies, terms, schema, source.demeaning.placer), schema)
    options, demeaning = Options(intercept=False, weight_kind=results.options.weight_kind), None
    with hold_warnings():  # they are of a problem that the user has not seen
        if schema.absorb_names:
            effects = absorb(rows, options)
            rows, moments, demeaning = effects.source, effects.moments, effects.source.demeaning
        else:
            moments = rows.run(measure, merge)
        factor = solve_moments(moments, schema, rows, options).factor
    assert factor is not None
    return Refitted(terms, schema, demeaning, factor)

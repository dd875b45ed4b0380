"""Categories among the levels of a fit: learning those, and finding any rows' labels in them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gramfit._errors import InputError, InputTypeError, Option, list_names
from gramfit._types import Array, Flags
from gramfit.columns.levels import Codes, Levels, about, cross, present, used
from gramfit.columns.merging import union
from gramfit.design.categories import warn_of_lookalikes
from gramfit.design.factors import Categories, Factors, listed
from gramfit.design.formulaic_internals import stated_levels
from gramfit.design.spec import FormulaSpec


class Census(NamedTuple):
    """The count and the levels of the rows that are complete."""

    n_rows: float  # infinite if only the first chunk was seen
    levels: dict[str, Levels]  # of each category, unless the formula states them
    cells: dict[str, Levels]  # the combinations of levels in each crossing

    @classmethod
    def of(cls, spec: FormulaSpec, factors: Factors) -> "Census":
        if not factors.rows.any():
            return cls(0, {}, {})
        levels, rows = dict[str, Levels](), None if factors.rows.all() else factors.rows
        for name, data in (categories := factors.categories).items():
            with spec.explained(name):
                levels |= {} if stated_levels(data.metadata) else {name: present(data.labels, rows)}
        cells = {
            key: present(cross([categories[name].labels for name in names]), rows)
            for key, names in spec.crossings(categories).items()
        }
        return cls(int(np.count_nonzero(factors.rows)), levels, cells)

    @property
    def size(self) -> int:
        return sum(map(len, [*self.levels.values(), *self.cells.values()]))

    def merge(self, other: "Census") -> "Census":
        levels, cells = _united(self.levels, other.levels), _united(self.cells, other.cells)
        return Census(self.n_rows + other.n_rows, levels, cells)


def _united(a: dict[str, Levels], b: dict[str, Levels]) -> dict[str, Levels]:
    both = a | b
    for name in a.keys() & b.keys():
        with about(name, name):
            both[name] = union(a[name], b[name])
    return both


def _matched(spec: FormulaSpec, name: str, labels: Codes, metadata: Any = None) -> Categories:
    levels = Levels.of(spec.levels[name], spelt=name in spec.spelt)
    with about(name, name):
        places = levels.find(labels.levels, labels.codes)
    return Categories(labels, metadata, spec.levels[name], places)


def _new_labels(matched: Categories, rows: Flags) -> Flags:
    """Which labels have one of these rows, and no level."""
    new: Flags = matched.places < 0
    return new & used(matched.labels, rows) if new.any() else new


def _cells_of(factors: Sequence[Categories]) -> Array:
    """A number for each row's combination of levels."""
    cells: Array = factors[0].places[factors[0].labels.codes]
    for factor in factors[1:]:
        cells = cells * len(factor.levels) + factor.places[factor.labels.codes]
    return cells


def learn_levels(
    spec: FormulaSpec, factors: Factors, census: Census, references: Mapping[str, Sequence[Any]]
) -> None:
    """The `factors` may be of a few of the rows. `references` are the labels that they name."""
    targets, final = {term[0][0] for term in spec.sides["lhs"]}, census.n_rows < math.inf
    for name, data in (categories := factors.categories).items():
        if name in targets:
            raise InputTypeError(f"The target {name} holds categories. Convert it to numbers.")
        if (levels := census.levels.get(name)) is not None:
            warn_of_lookalikes(name, levels)
            spec.levels[name] = listed(levels)
            spec.spelt.update([name] * levels.spelt)
            continue
        spec.levels[name] = stated_levels(data.metadata)
        if (new := _new_labels(_matched(spec, name, data.labels), factors.rows)).any():
            values = list_names(listed(data.labels.levels[new]))
            raise InputError(f"{values} in {name} is not among the levels.")
    spec.cells.clear()
    for key, names in spec.crossings(categories).items() if final else ():
        if len(cells := census.cells[key]) < math.prod(len(spec.levels[n]) for n in names):
            parts = [_matched(spec, *pair) for pair in zip(names, cells.parts, strict=True)]
            spec.cells[key] = sorted(_cells_of(parts).tolist())
    for name, labels in references.items():
        alone = (Codes(np.zeros(1, np.int32), Levels.of([label])) for label in labels)
        places = [int(_matched(spec, name, label).places[0]) for label in alone]
        if final and -1 in places:  # Else it may be in rows that are yet to come.
            raise InputError(
                f"The reference {labels[places.index(-1)]!r} of {name} is not among the levels of "
                f"the fitted rows: {list_names(spec.levels[name])}."
            )
        spec.stated[name] = sorted({*places} - {-1})


def _unseen(name: str, fault: str, rows: Flags) -> InputError:
    advice = ". predict gives NaN for such rows with ", Option("unseen", "nan"), "."
    return InputError(f"{name} has {fault}", *advice, row=int(rows.argmax()), column=name)


def match_levels(spec: FormulaSpec, factors: Factors, unseen: str) -> Factors:
    """Match the categories that have no levels yet.

    A level that is `unseen` raises, or with "nan" is a gap, or with "ignore" has no column. So does
    a combination of levels that had no fitted row, even if each level was seen.
    """
    values = dict(factors.values)
    for name in filter(spec.levels.__contains__, factors.values):
        if not isinstance(data := values[name], Categories):
            raise InputError(f"{name} was fitted as a category, but is none here.", column=name)
        if data.levels:
            continue
        values[name] = data = _matched(spec, name, data.labels, data.metadata)
        if unseen != "ignore" and (new := _new_labels(data, factors.rows)).any():
            rows = np.append(new, False)[data.labels.codes] & factors.rows
            if unseen == "raise":
                given, fitted = list_names(listed(data.labels.levels[new])), list_names(data.levels)
                fault = f"categories that the fit has not seen: {given}. It knows {fitted}"
                raise _unseen(name, fault, rows)
            values[name] = data = data.missing_at(rows)
        # A single level may have no column in which to show its gaps.
        if len(data.levels) == 1 and (gaps := data.labels.codes < 0).any():
            values = {key: value.missing_at(gaps) for key, value in values.items()}
    factors = Factors(values, factors.rows)
    for key, names in spec.crossings(factors.categories).items() if spec.cells else ():
        if unseen == "ignore" or key not in spec.cells:
            continue
        crossed = list(map(factors.categories.__getitem__, names))
        rows = factors.rows & ~np.isin(_cells_of(crossed), spec.cells[key])
        if unseen == "raise" and rows.any():
            cell = [c.levels[c.places[c.labels.codes[rows.argmax()]]] for c in crossed]
            fault = f"a combination of levels that the fit has not seen: {list_names(cell)}"
            raise _unseen(key, fault, rows)
        values[names[0]] = crossed[0].missing_at(rows)
    return factors

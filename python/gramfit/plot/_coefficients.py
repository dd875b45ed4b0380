"""Estimates with their intervals: term by term, or along the levels of a category."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfit._errors import InputError, list_names
from gramfit._types import Floats
from gramfit.columns.label_values import name_of
from gramfit.design.protocol import TermLevels
from gramfit.inference.statistics import why_no_inference
from gramfit.plot._axes import Axes, axes_or_new, label_axes, shortened
from gramfit.plot._fits import pick_target
from gramfit.results.fit import Fit

# More names than these would overlap, so only some are shown.
_MOST_ACROSS, _MOST_DOWN = 20, 60
# A reference is in view up to this many times the range of the other levels from their middle.
_FURTHEST = 2


def _find(fit: Fit, term: str) -> tuple[list[int], TermLevels | None]:
    """Its places among the terms. A category's name finds the one interaction that it is in."""
    schema, first = fit._results.schema, int(fit._results.options.intercept)
    groups = schema.term_map()
    if term not in groups:
        if term in fit.terms:
            return [fit.terms.index(term)], None
        levels = {name: fit._design.levels_of(schema, name) for name in groups}
        matches = {
            (*groups[k],): k for k, along in levels.items() if along and along.category == term
        }
        if len(matches) != 1:
            choices = list_names(list(matches.values() or dict.fromkeys([*groups, *fit.terms])), 20)
            raise InputError(f"term must be one of {choices}; got {term!r}.")
        (term,) = matches.values()
    return [first + j for j in groups[term]], fit._design.levels_of(schema, term)


def _name_ticks(axis: Any, names: Sequence[str], most: int, **style: Any) -> None:
    places = range(0, len(names), 1 + (len(names) - 1) // most)
    shown = [shortened(names[j]) for j in places]
    axis.set_ticks(places, shown, parse_math=False, usetex=False, **style)


def _along_levels(ax: Axes, along: TermLevels, values: Floats, low: Floats, high: Floats) -> None:
    levels = along.levels
    if all(isinstance(level, numbers.Real) and not isinstance(level, bool) for level in levels):
        x = np.array(levels, dtype=np.float64)
        ax.locator_params(axis="x", integer=bool((x == x.round()).all()))
        ax.ticklabel_format(axis="x", useOffset=False)
    else:
        x, names = np.arange(len(levels), dtype=np.float64), list(map(name_of, levels))
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        _name_ticks(ax.xaxis, names, _MOST_ACROSS, **slanted if sum(map(len, names)) > 40 else {})
    fitted = np.delete(x, along.references)
    ax.plot(fitted, values, "o", color="C0")
    ax.vlines(fitted, low, high, color="C0")
    references = x[list(along.references)]
    if len(fitted) > 2:  # A code such as -1000 for "never treated" would squeeze the rest.
        references = references[abs(references - fitted.mean()) <= _FURTHEST * np.ptp(fitted)]
    ax.plot(references, np.zeros(len(references)), "o", color="C0", markerfacecolor="white")
    ax.axhline(0, color="0.3", lw=0.6, zorder=0)


def coefficients(
    fit: Fit,
    term: str | None = None,
    level: float = 0.95,
    *,
    target: int | str = 0,
    ax: Axes = None,
) -> Axes:
    """Draw each estimate with its interval of coverage `level`, if the fit has standard errors.

    By default these are all the terms but the intercept. `term` picks one, a category or an
    interaction. One with a coefficient for each level, such as "year:treated" for i(year, treated),
    is drawn along the levels, with its reference at zero. What is not identified is left out.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a gramfit Fit; got {type(fit).__name__}.")
    results, count = fit._results, len(fit.terms)
    j, name = pick_target(results.schema, target)
    first = int(results.options.intercept and count > 1)
    places, along = (list(range(first, count)), None) if term is None else _find(fit, term)
    if not places:
        raise ValueError("There is nothing to draw: the fit has no such terms.")
    values, label = fit.params.reshape(count, -1)[places, j], f"coefficient for {name}"
    low = high = np.full(len(places), np.nan)
    if results.options.cov and not why_no_inference(results):
        low, high = fit.conf_int(level=level).reshape(count, 2, -1)[places, :, j].T
        values[~fit._stats.identified[places]] = np.nan
        label += f"\nwith {100 * level:g}% interval"
    if along:
        _along_levels(ax := axes_or_new(ax), along, values, low, high)
        label_axes(ax, along.category + " (○ reference)" * bool(along.references), label)
        return ax
    rows = np.arange(len(places))
    ax = axes_or_new(ax, size=(6.4, 1.4 + 0.2 * min(len(rows), _MOST_DOWN)))
    ax.plot(values, rows, "o", color="C0")
    ax.hlines(rows, low, high, color="C0")
    ax.axvline(0, color="0.3", lw=0.6, zorder=0)
    _name_ticks(ax.yaxis, [fit.terms[place] for place in places], _MOST_DOWN)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    label_axes(ax, label)
    return ax

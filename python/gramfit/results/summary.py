"""The table that `Fit.summary` shows."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from gramfit._errors import list_names
from gramfit._options import Options
from gramfit._types import Floats
from gramfit.columns.label_values import name_of
from gramfit.design.protocol import Design
from gramfit.inference.fit_results import FitResults, lags_for
from gramfit.inference.statistics import (
    Inference,
    loglik,
    shown_params,
    total_squares,
    unexplained,
    why_no_inference,
)
from gramfit.results.page import Section, Summary, format_number, format_pvalue, render
from gramfit.sources.dropped import by_column
from gramfit.sources.source import Schema

Format = Callable[[float], str]

HEADINGS = ("term", "coef", "std err", "t", "p", "[0.025", "0.975]")
_FORMATS: dict[str, Format] = {"t": partial(format_number, digits=4), "p": format_pvalue}
# A summary of more lines is cut to this many targets, which share this many rows of terms.
_MOST_LINES, _SHORT_TARGETS, _SHORT_ROWS = 120, 3, 60
_LINES_OF_FACTS = 12
# It first cuts each category to this many terms.
_SHORT_LEVELS = 8


def target_labels(schema: Schema) -> tuple[str, ...]:
    unnamed = ("y",) if schema.single_target else tuple(f"y{i}" for i in range(schema.n_targets))
    return schema.target_names or unnamed


def _kind(options: Options) -> str:
    if options.l1:
        kind = "Elastic-net" if options.alpha else "Lasso"
    else:
        kind = "Ridge" if options.alpha else "Least-squares"
    return f"Bounded {kind.lower()}" if options.bounds else kind


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else f"{value:,.6g}"


def _facts(results: FitResults, stats: Inference | None) -> Iterator[tuple[str, str]]:
    options = results.options
    yield "Rows", _count(results.n_rows)
    if results.n_dropped:
        yield "Rows dropped", _count(results.n_dropped)
    if results.absorbed:
        yield "Singletons removed", _count(results.absorbed.n_singletons)
        for name, size in zip(results.schema.absorb_names, results.absorbed.sizes, strict=True):
            yield f"Absorbed levels of {name}", _count(size)
        if slopes := results.schema.set_names("slopes"):
            yield "Absorbed slopes", ", ".join(slopes)
    if options.weight_kind == "frequency":
        yield "Sum of weights", _count(results.weight)
    yield "Solver", results.solution.solver
    if options.alpha:
        yield "Ridge alpha", format_number(options.alpha)
    if options.l1:
        yield "Lasso l1", format_number(options.l1)
    if options.standardize and (options.alpha or options.l1):
        yield "Penalty on", "standardized X"
    if stats:
        yield "Rank", f"{stats.rank:,} of {results.schema.n_features:,}"
        yield "Residual df", _count(stats.df_resid)
        count = lags_for(options, results.n_periods)
        lags = f", {count:,} lag" + "s" * (count != 1) if options.cov in ("HAC", "DK") else ""
        yield "Covariance", (options.cov or "none") + lags
        if results.n_periods:
            yield "Periods", _count(results.n_periods)
        if results.n_clusters:
            yield "Clusters", " and ".join(map(_count, results.two_way or [results.n_clusters]))
        if stats.df_resid > 0 and stats.df_test != stats.df_resid:
            yield "df of t and F", _count(stats.df_test)


def _measures(results: FitResults, stats: Inference | None) -> Iterator[tuple[str, Floats, Format]]:
    """Facts with a value for each target."""
    label = "R-squared" if results.centred else "R-squared (uncentred)"
    yield "RSS", results.solution.rss, format_number
    yield label, 1 - unexplained(results), format_number
    if results.absorbed:
        yield "Within R-squared", 1 - results.solution.rss / total_squares(results), format_number
    if stats:
        # Models are compared by differences of these, which need more digits.
        long = partial(format_number, digits=8)
        yield f"Adjusted {label}", stats.r2_adjusted(), format_number
        yield "Residual std error", stats.sigma, format_number
        if results.options.cov:
            yield "F statistic", stats.f_statistic, format_number
            yield "F p-value", stats.f_pvalue(), format_pvalue
    if stats and not results.instrumented:
        yield "Log-likelihood", loglik(results), long
        yield "AIC", stats.aic(), long
        yield "BIC", stats.bic(), long


def _notes(results: FitResults, design: Design, stats: Inference | None) -> Iterator[str]:
    terms = results.terms
    if dropped := by_column(results, results.schema):
        yield dropped
    categories = (design.levels_of(results.schema, name) for name in results.schema.term_map())
    if references := dict.fromkeys(
        f"{term.category} = {name_of(term.levels[j])}"
        for term in filter(None, categories)
        for j in term.references
    ):
        yield f"Reference levels: {', '.join(references)}."
    hidden = np.zeros(len(terms), np.bool_) if results.hidden is None else results.hidden
    if lacked := [terms[j] for j in np.flatnonzero(hidden)]:
        yield f"Not known, because this group lacks a level: {list_names(lacked)}."
    if stats is None:
        yield f"Standard errors and tests are not available: {why_no_inference(results)}"
        return
    if stats.basis is None:
        yield (
            "There are more columns than rows, so the terms have no standard errors. "
            "The coefficients shown are those of least norm."
        )
    elif unknown := [terms[j] for j in np.flatnonzero(~stats.identified & ~hidden)]:
        yield (
            f"Not identified, because columns are constant or linearly dependent: "
            f"{list_names(unknown)}. The coefficients shown are those of least norm."
        )
    if stats.df_resid <= 0:
        yield "No degrees of freedom are left, so the noise cannot be estimated."
    elif not results.options.cov:
        yield "Standard errors and tests are not available: the fit was made with no covariance."
    elif missing := np.flatnonzero(stats.identified & np.isnan(stats.stderr).any(axis=0)).tolist():
        lone = "period" if results.options.cov == "DK" else "row or cluster"
        yield (
            f"The {results.options.cov} covariance cannot be estimated for "
            f"{list_names([terms[j] for j in missing])}: a single {lone} decides some "
            "coefficient, and leaves no residual to judge it by."
        )
    if any(map(math.isnan, total_squares(results))):
        yield "A target does not vary, so it has no R-squared, likelihood or tests."
    if results.clipped:
        yield "The two-way covariance had negative eigenvalues, which were set to zero."
    if results.one_way_cov is not None:
        yield (
            "The two-way covariance has negative eigenvalues, so each error and test is the "
            "weakest of those by both sets of clusters, by the first and by the second."
        )
    if 0 < results.n_clusters <= results.n_slopes:
        yield "There are too few clusters for an F test of all terms."


def _shown(schema: Schema, n_terms: int, full: bool) -> tuple[int, list[int]]:
    """How many targets to show, and which terms: those at both ends, less the later levels."""
    n_targets, first = schema.n_targets, n_terms - schema.n_features
    if full or n_targets * (n_terms + _LINES_OF_FACTS) <= _MOST_LINES:
        return n_targets, list(range(n_terms))
    count = min(n_targets, _SHORT_TARGETS)
    half = _SHORT_ROWS // count // 2
    hidden = {first + j for columns in schema.term_map().values() for j in columns[_SHORT_LEVELS:]}
    rest = [j for j in range(n_terms) if j not in hidden]
    return count, [j for i, j in enumerate(rest) if not half <= i < len(rest) - half]


def term_columns(results: FitResults, stats: Inference | None) -> dict[str, Floats]:
    """Each is (k, terms)."""
    columns = {"estimate": shown_params(results)}
    if stats and results.options.cov:
        low, high = np.moveaxis(stats.conf_int(0.95), -1, 0)
        columns.update(stderr=stats.stderr, t=stats.tvalues, p=stats.pvalues, low=low, high=high)
    return columns


def formatted_columns(results: FitResults, stats: Inference | None) -> list[tuple[Floats, Format]]:
    numbers = term_columns(results, stats)
    return [(values, _FORMATS.get(name, format_number)) for name, values in numbers.items()]


def summarise(
    results: FitResults, design: Design, stats: Inference | None, full: bool, more: list[Section]
) -> Summary:
    terms, columns = results.terms, formatted_columns(results, stats)
    kind = "Two-stage least-squares" if results.instrumented else _kind(results.options)
    shared, measures, sections = list(_facts(results, stats)), list(_measures(results, stats)), []
    targets, notes = target_labels(results.schema), list(_notes(results, design, stats))
    count, shown = _shown(results.schema, len(terms), full)
    if count < len(targets) or len(shown) < len(terms):
        parts = [(count, len(targets), "targets"), (len(shown), len(terms), "terms")]
        cuts = " and ".join(f"{some} of {of:,} {what}" for some, of, what in parts if some < of)
        notes.append(f"This shows {cuts}. summary(full=True) shows all.")
    for i, name in enumerate(targets[:count]):
        cells = [map(show, values[i, shown].tolist()) for values, show in columns]
        rows = [HEADINGS[: len(columns) + 1], *zip([terms[j] for j in shown], *cells, strict=True)]
        for place, (j, after) in reversed([*enumerate(pairwise([*shown, len(terms)]), 2)]):
            if after > j + 1:
                rows.insert(place, ("...",) * len(rows[0]))
        facts = shared + [(label, show(values[i])) for label, values, show in measures]
        sections.append(Section(f"{kind} fit of {name}", facts, rows))
    return render(*sections, *more, *notes)

"""The table that `Fit.summary` shows."""

import math
from collections.abc import Iterator

import numpy as np

from gramfit._errors import list_names
from gramfit.model.inference import Inference, loglik, params_of, total_squares, why_no_inference
from gramfit.model.page import Page, Section, Summary, format_number, format_pvalue
from gramfit.model.record import Record

_HEADINGS = ("term", "coef", "std err", "t", "p", "[0.025", "0.975]")


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else f"{value:,.6g}"


def _facts(record: Record, stats: Inference | None, target: int) -> Iterator[tuple[str, str]]:
    options, rss = record.options, record.solution.rss[target]
    label = "R-squared" if options.intercept else "R-squared (uncentred)"
    yield "Rows", _count(record.n_rows)
    if record.n_dropped:
        yield "Rows dropped", _count(record.n_dropped)
    if options.weight_kind == "frequency":
        yield "Sum of weights", _count(record.weight)
    yield "Solver", record.solution.solver
    if options.alpha:
        yield "Ridge alpha", format_number(options.alpha)
    if stats:
        yield "Rank", f"{stats.rank:,} of {record.schema.n_features:,}"
        yield "Residual df", _count(stats.df_resid)
        yield "Covariance", options.cov
        if record.n_clusters:
            yield "Clusters", _count(record.n_clusters)
    yield "RSS", format_number(rss)
    yield label, format_number(1 - rss / total_squares(record)[target])
    if stats:
        yield f"Adjusted {label}", format_number(stats.r2_adjusted()[target])
        yield "Residual std error", format_number(stats.sigma[target])
        yield "F statistic", format_number(stats.f_statistic[target])
        yield "F p-value", format_pvalue(stats.f_pvalue()[target])
        yield "Log-likelihood", format_number(loglik(record)[target], 8)
        yield "AIC", format_number(stats.aic()[target], 8)
        yield "BIC", format_number(stats.bic()[target], 8)


def _notes(record: Record, stats: Inference | None, terms: tuple[str, ...]) -> Iterator[str]:
    if stats is None:
        yield f"Standard errors and tests are not available: {why_no_inference(record)}"
        return
    if unknown := [terms[j] for j in np.flatnonzero(~stats.identified)]:
        yield (
            f"Not identified, because columns are constant or linearly dependent: "
            f"{list_names(unknown)}. The coefficients shown are those of least norm."
        )
    if stats.df_resid <= 0:
        yield "No degrees of freedom are left, so the noise cannot be estimated."
    if any(map(math.isnan, total_squares(record))):
        yield "A target does not vary, so it has no R-squared, likelihood or tests."
    if 0 < record.n_clusters <= stats.rank:
        yield "There are too few clusters for an F test of all terms."


def summarise(record: Record, stats: Inference | None, terms: tuple[str, ...]) -> Summary:
    schema = record.schema
    columns = [(params_of(record), format_number)]
    if stats:
        bounds = stats.conf_int(0.95)
        columns += [
            (stats.stderr, format_number),
            (stats.tvalues, lambda t: format_number(t, 4)),
            (stats.pvalues(), format_pvalue),
            (bounds[..., 0], format_number),
            (bounds[..., 1], format_number),
        ]
    unnamed = ["y"] if schema.single_target else [f"y{i}" for i in range(schema.n_targets)]
    kind = "Ridge" if record.options.alpha else "Least-squares"
    sections = []
    for i, name in enumerate(schema.target_names or unnamed):
        cells = [map(show, values[i].tolist()) for values, show in columns]
        rows = [_HEADINGS[: len(columns) + 1], *zip(terms, *cells, strict=True)]
        sections.append(Section(f"{kind} fit of {name}", list(_facts(record, stats, i)), rows))
    return Page(sections, list(_notes(record, stats, terms))).render()

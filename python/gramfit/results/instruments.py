"""The tests of a fit with instruments, and their part of its summary."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gramfit._types import Floats
from gramfit.inference.fit_results import FitResults
from gramfit.inference.instruments import wu_hausman
from gramfit.inference.statistics import Inference
from gramfit.inference.wald import wald_test
from gramfit.results.page import Section, format_number, format_pvalue
from gramfit.results.summary import HEADINGS, formatted_columns, target_labels
from gramfit.results.wald import WaldTest

_TITLES = {"wu_hausman": "Wu-Hausman F", "sargan": "Sargan chi-squared"}
# A summary shows this many instruments of each first stage.
_MOST_SHOWN = 20


def _places(first: FitResults, instruments: tuple[str, ...]) -> list[int]:
    """Among the terms of the first stage."""
    return [first.options.intercept + first.schema.labels().index(name) for name in instruments]


def iv_tests(
    results: FitResults, first: FitResults, show: Callable[[Floats], Any]
) -> dict[str, WaldTest]:
    from scipy.special import chdtrc, fdtrc

    instrumented, tests = results.instrumented, {}
    assert instrumented is not None
    if first.options.cov:
        R = np.eye(len(first.terms))[_places(first, instrumented.instruments)]
        (weak, count), df = wald_test(first, R, np.zeros(len(R))), Inference(first).df_test
        for name, f in zip(target_labels(first.schema), weak.tolist(), strict=True):
            tests[f"weak: {name}"] = WaldTest(f, (count, df), float(fdtrc(count, df, f)))
    statistic, df = wu_hausman(instrumented, results.df_resid)
    pvalue = fdtrc(instrumented.n_controls, df, statistic)
    tests["wu_hausman"] = WaldTest(show(statistic), (instrumented.n_controls, df), show(pvalue))
    if surplus := len(instrumented.instruments) - first.schema.n_targets:
        with np.errstate(all="ignore"):
            statistic = results.sample_size * instrumented.overlap / results.solution.rss
        pvalue = chdtrc(surplus, statistic)
        tests["sargan"] = WaldTest(show(statistic), (surplus, math.inf), show(pvalue))
    return tests


def stage_sections(
    results: FitResults, first: FitResults, tests: Mapping[str, WaldTest]
) -> list[Section]:
    assert results.instrumented is not None
    names = results.instrumented.instruments[:_MOST_SHOWN]
    columns, places = formatted_columns(first, Inference(first)), _places(first, names)
    sections, headings = [], ("instrument", *HEADINGS[1 : len(columns) + 1])
    for i, target in enumerate(target_labels(first.schema)):
        cells = (map(show, values[i, places].tolist()) for values, show in columns)
        rows = [headings, *zip(names, *cells, strict=True)]
        rows += [("...",) * len(headings)] * (names != results.instrumented.instruments)
        sections.append(Section(f"First stage of {target}", [], rows))
    table = [("test", "statistic", "df", "p")]
    for key, (statistic, df, pvalue) in tests.items():
        title = _TITLES.get(key, key.replace("weak: ", "Instruments' F for ", 1))
        shown = " and ".join(f"{count:,.10g}" for count in df if count != math.inf)
        targets = target_labels(results.schema) if np.ndim(statistic) else [""]
        for target, value, p in zip(targets, *np.atleast_1d(statistic, pvalue), strict=True):
            name = f"{title} of {target}" if target else title
            table.append((name, format_number(value), shown, format_pvalue(p)))
    return [*sections, Section("Tests of the instruments", [], table)]

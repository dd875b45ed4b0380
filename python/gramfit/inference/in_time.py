"""Bartlett's windows over time: of each period's summed scores, or of each unit's own scores."""

import math
import operator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from gramfit._errors import InputError, Option
from gramfit._tables import spans
from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.columns.levels import Codes, Levels, compact, trimmed
from gramfit.columns.merging import join
from gramfit.columns.timeline import Timeline
from gramfit.inference.clustered import LabelSums, add_sums, combine, places_of
from gramfit.inference.fit_results import FitResults, lags_for
from gramfit.inference.lone import Owners, each_row
from gramfit.inference.newey_west import Windows
from gramfit.inference.sandwich import Meat, Sandwich
from gramfit.inference.scores import Scores
from gramfit.sources.bad_values import labels_of
from gramfit.sources.derived import DerivedSource
from gramfit.sources.source import Block, Source

_NUMBERS_AT_ONCE = 1 << 18


def _meat(
    results: FitResults, scores: Scores, timeline: Timeline, sums: Floats, owners: Owners
) -> Meat:
    """`sums` is (k, width, rows of the timeline)."""
    if (count := timeline.n_periods) < 2:
        cov = Option("cov", results.options.cov)
        raise InputError(cov, " needs at least 2 periods, and all rows have one time.")
    if (lags := lags_for(results.options, count)) >= count:
        raise InputError(Option("lags", lags), f" must be fewer than the {count:,} periods.")
    (rows, places), windows = timeline.laid_out(lags + 1), Windows(lags, scores)

    def piece(span: slice) -> Floats:
        inside = slice(*np.searchsorted(places, [span.start, span.stop]))
        padded = np.zeros((*sums.shape[:2], span.stop - span.start))
        padded[..., places[inside] - span.start] = sums.take(rows[inside], axis=2)
        return padded

    pieces = map(piece, spans(places[-1] + 1, max(_NUMBERS_AT_ONCE // sums[..., 0].size, 4 * lags)))
    factor = math.sqrt(count / (count - 1) * (results.sample_size - 1) / results.df_resid)
    whole = reduce(windows.merge, map(windows.stretch, pieces))
    return windows.meat(results, whole, factor, owners)._replace(periods=count)


def _labels(block: Block, role: str) -> Codes:
    return compact(labels_of(block, role)[0])


def _period_sums(scores: Scores, block: Block) -> tuple[LabelSums, ...]:
    """A period with no fitted row keeps its place in time, so a first column flags the others."""
    if not len((time := trimmed(_labels(block, "time"))).levels):
        return ()
    ((fitted, sums),) = scores.sums(block, [time]).by_label
    marks = np.broadcast_to(fitted[:, None, None], (*sums.shape[:2], 1))
    return (LabelSums(time.levels, np.concatenate([marks, sums], axis=2)),)


def _periods(periods: Levels, block: Block) -> Floats:
    time = _labels(block, "time")
    return places_of(periods, time).astype(np.float64) if len(time.levels) else np.zeros(len(block))


class DriscollKraay(Sandwich):
    """It allows for any dependence within a period, and between periods up to `lags` apart."""

    def meat(self, results: FitResults, scores: Scores, source: Source) -> Meat:
        times, sums = combine(scores.run(source, partial(_period_sums, scores), add_sums))
        timeline = Timeline(None, Codes(np.arange(len(times)), times), present=sums[:, 0, 0] > 0)
        by_period = np.ascontiguousarray(sums[..., 1:].transpose(1, 2, 0))
        return _meat(results, scores, timeline, by_period, partial(_periods, times))


class _RowScores(NamedTuple):
    scores: Floats  # (k, width, rows)
    present: Flags
    labels: list[Codes]  # the units, if there are any, and the times


def _row_scores(scores: Scores, block: Block) -> list[_RowScores]:
    (x, shift), factors = scores.regressors(block), scores.residuals(block)
    weights = np.ones(len(block)) if block.weights is None else block.weights
    by_row = np.array([current_backend().moving_sums(x, shift, f, 1) for f in factors * weights])
    sets = *labels_of(block, "unit"), *labels_of(block, "time")
    # A batch's codes may lie in a buffer that is used again.
    labels = [Codes(codes.copy(), levels) for codes, levels in map(compact, sets)]
    return [_RowScores(by_row, weights > 0, labels)]


def within_units(results: FitResults, scores: Scores, source: Source) -> Meat:
    """Newey-West. Rows may come in any order, so the scores of all of them are held."""
    pieces = DerivedSource(source, scores.width)
    by_row, present, labels = zip(
        *pieces.run(partial(_row_scores, scores), operator.add), strict=True
    )
    *unit, time = map(join, zip(*labels, strict=True))
    timeline = Timeline(unit[0] if unit else None, time, present=np.concatenate(present))
    meat = _meat(
        results, scores, timeline, np.concatenate(by_row, axis=2), partial(each_row, False)
    )
    return meat if unit else meat._replace(periods=0)  # one series is tested as without times

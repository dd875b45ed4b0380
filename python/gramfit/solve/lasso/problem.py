"""Some rows, to be fitted at any l1: from their Gram matrix if they have one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._cached import cached_property
from gramfit._options import Options
from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import EPS, Centring, Equations
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.exact.ladder import _NEAR, _ONE_PASS
from gramfit.solve.exact.refine import Estimate, models_of
from gramfit.solve.factor.rank import MOST_CONTRACTION, factorise
from gramfit.solve.factor.spectrum import gram_root
from gramfit.solve.lasso.gram import Points, Rereading, gram_path
from gramfit.solve.lasso.passes import descents
from gramfit.solve.lasso.penalty import Penalty
from gramfit.solve.lasso.working_set import working_path
from gramfit.solve.solution import GOAL, PROMISE, LinearPredictor, Solution, warn_of_error
from gramfit.sources.source import Schema, Source

Advance = Callable[[int], object]
# Coefficients are kept in float64, so refinement can ask for no more.
_LAST_DIGIT = 8 * EPS


class LassoProblem:
    """`source` holds the rows of `moments`, if they are at hand."""

    def __init__(
        self, moments: SampleMoments, schema: Schema, source: Source | None, options: Options
    ) -> None:
        self._moments, self._source, self.options = moments, source, options
        self._rereads = source is not None and source.rereadable and bool(options.refine)
        self._reason = _NEAR if self._rereads else _ONE_PASS
        self._equations: Equations | None = None
        if moments.cross.shape[1] == (d := schema.n_features):
            self._equations = Equations.of(moments, intercept=options.intercept, alpha=0.0)
            self.centring = self._equations.centring
        else:
            self.centring = Centring.of(moments, d, intercept=options.intercept, alpha=0.0)
        self._penalty = Penalty.of(moments, self.centring.squares[:d], schema, options)
        self._start = self._penalty.rest[None].repeat(schema.n_targets, axis=0)
        # The last fits by working sets, and their X' W r.
        self._last: tuple[Floats, Floats] | None = None

    def descents(self, coef: Floats) -> Floats:
        """X' W r for each target."""
        if equations := self._equations:
            return equations.rhs - current_backend().cross_product(coef.T, equations.gram)
        if self._last and np.array_equal(coef, self._last[0]):
            return self._last[1]
        assert self._source is not None
        return descents(self._source, self.centring, coef, np.arange(len(coef)))

    @cached_property
    def _descents(self) -> Floats:
        return self.descents(self._start)

    def withheld(self, coef: Floats, l1: float) -> Floats:
        """For each target's fit at `l1`, the most that lifting it from one column would gain.

        That is a fall in RSS, for weights whose mean is 1.
        """
        penalty = self._penalty
        descent = self.descents(coef) - penalty.ridge * coef
        free = np.where(descent > 0, coef < penalty.high, coef > penalty.low)
        slope = free * np.minimum(np.abs(descent), l1 * penalty.factors) * penalty.per_scale
        return np.asarray(slope.max(axis=1) ** 2 * self._moments.n_rows / self._moments.weight)

    def top(self) -> float:
        """The least l1 that leaves every coefficient at zero, or as near it as its bounds allow."""
        slope = self._penalty.slope(self._descents - self._penalty.ridge * self._start)
        return float((slope / self._penalty.factors).max(initial=0))

    def _points(
        self, l1s: Floats, rereading: Rereading, advance: Advance, alphas: Floats | None
    ) -> Points:
        source, penalty, centring = self._source, self._penalty, self.centring
        rereading = rereading if self._rereads else rereading._replace(goal=np.inf)
        if equations := self._equations:
            points = gram_path(equations, source, penalty, l1s, self._start, rereading, alphas)
            advance(len(points.coef))
        else:
            assert source is not None
            path_of = partial(working_path, source, self._moments, centring, penalty, l1s)
            paths = [
                path_of(target, descent, rereading, advance, alphas)
                for target, descent in enumerate(self._descents)
            ]
            parts, ends = zip(*paths, strict=True)
            points = parts[0]
            if len(parts) > 1:
                points = Points(*map(np.concatenate, zip(*parts, strict=True)))
            self._last = points.coef[len(l1s) - 1 :: len(l1s)], np.array(ends)
        return points

    def _checked(self, points: Points) -> Points:
        if not (error := float(points.error.max())) <= PROMISE:
            warn_of_error(error, self._reason)
        return points

    def path(self, l1s: Floats, advance: Advance = int, alphas: Floats | None = None) -> Points:
        """For falling penalties. `advance` is told how many more fits are done.

        `alphas` gives each its own ridge penalty, in place of that of the options.
        """
        return self._checked(self._points(l1s, Rereading(GOAL, whole=False), advance, alphas))

    def _without_rounding(self) -> Equations | None:
        """With columns made dependent that only their rounding to float32 or float16 sets apart.

        None if there are none, or if a penalty keeps a fit from using that rounding as a feature.
        """
        equations, options = self._equations, self.options
        if not (equations and self.centring.rounding) or options.l1 or options.alpha:
            return None
        factored = factorise(equations, self._source if self._rereads else None, MOST_CONTRACTION)
        if factored.factor.slack is None or not factored.factor.slack.any():
            return None
        backend, root = current_backend(), gram_root(factored.factor)
        rhs = backend.cross_product(factored.whitened_rhs.T, root)
        return replace(equations, gram=backend.cross_product(root, root), rhs=rhs)

    def solve(self) -> Solution:
        """At the l1 of the options."""
        options, centring = self.options, self.centring
        rereading = Rereading(_LAST_DIGIT if options.refine is True else GOAL, whole=True)
        if equations := self._without_rounding():
            # The rows would bring the rounding back.
            rereading = Rereading(np.inf, whole=True, exact_ties=True)
            points = gram_path(equations, None, self._penalty, np.zeros(1), self._start, rereading)
        else:
            points = self._points(np.array([options.l1]), rereading, int, None)
        models = models_of(centring, points.coef, centring.targets)
        if (error := self._checked(points).error.max()) <= PROMISE:
            Estimate(models, *points[1:4]).warn_of_rss(centring, self._reason)
        return Solution(
            LinearPredictor.of(centring, models),
            points.rss,
            "active-set",
            gram=self._equations.gram if self._equations else None,
            error=float(error),
            steps=points.steps,
        )

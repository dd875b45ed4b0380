"""Solving rows whose effects are off, in as few passes as their standard errors allow."""

from dataclasses import replace
from functools import partial

import numpy as np

from gramfit._options import Options
from gramfit.backends.settings import current_backend
from gramfit.effects.tapped import TappedSource
from gramfit.moments.equations import Equations
from gramfit.moments.sample_moments import SampleMoments
from gramfit.moments.sums import add_sums, sum_block
from gramfit.solve.exact.plan import solve_moments
from gramfit.solve.factor.rank import MOST_CONTRACTION, usable_factor
from gramfit.solve.solution import Solution
from gramfit.sources.source import Source

# With a larger error in the factor, standard errors would take a pass to correct it.
_MOST_FOR_CLASSICAL, _MOST_FOR_ROBUST = 1e-6, 2.5e-7


def solve_within(moments: SampleMoments, source: Source, options: Options) -> Solution:
    """Where the factor needs CholeskyQR2, that shares the pass which refines the coefficients."""
    schema, plain = source.schema, None
    equations = Equations.of(moments, intercept=False, alpha=0.0)
    if options.cov and not (options.alpha or options.lasso):
        plain = usable_factor(equations, MOST_CONTRACTION)
    most = _MOST_FOR_ROBUST if options.robust else _MOST_FOR_CLASSICAL
    if not plain or plain.contraction <= most:
        return solve_moments(moments, schema, source, options)

    backend, factor = current_backend(), plain.factor
    lower, kept = np.eye(schema.n_features), np.ix_(factor.kept, factor.kept)
    lower[kept] = factor.lower * factor.scale[factor.kept, None]
    rows = TappedSource(source, partial(sum_block, equations.centring.origin, lower), add_sums)
    solution = solve_moments(moments, schema, rows, options)
    # The solver may have made another factor, or no pass.
    if not (
        rows.result and solution.factor and np.array_equal(solution.factor.lower, factor.lower)
    ):
        return solution
    if (second := backend.cholesky(rows.result.cross[kept])) is None:
        return solution
    factor = replace(factor, lower=backend.cross_product(factor.lower.T, second))
    return replace(solution, factor=factor, factor_error=equations.noise + factor.solve_error)

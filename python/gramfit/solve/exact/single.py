"""A first step in float32, for fits that need no standard errors.

Its factor is only a preconditioner. See "Single precision" in docs/derivations.md.
"""

from dataclasses import replace

import numpy as np

from gramfit._options import Options
from gramfit._tables import rows_of
from gramfit._types import Floats
from gramfit.moments.equations import Centring, Equations, row_norms
from gramfit.moments.measure import measure_single
from gramfit.moments.sample_moments import SampleMoments, merge
from gramfit.solve.conjugate import row_dots
from gramfit.solve.exact.costs import single_passes
from gramfit.solve.exact.krylov import ScaledHessian
from gramfit.solve.exact.refine import refine_cheaply
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.rank import Factored, plain_factor
from gramfit.solve.factor.rounded import may_be_rounding
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import LinearPredictor, Solution
from gramfit.sources.source import Block, Source

# float32's rounding, in units of float64's.
_COARSER = 2.0**29
# Mean squares below this have products that underflow in float32.
_LEAST_SQUARE = 1e-25
# Up to this bound on the contraction, plain refinement is sure to converge.
_MOST_CONTRACTION = 0.1
# The bound is some thousand times the usual truth. So up to this, a probe measures the contraction.
# Data that looks so hard gets a product in float32 only if that saves so many passes.
_MOST_PROBED, _LEAST_PASSES = 50.0, 3
# The probe has a part of about 1 along each eigenvector. It is gone when this much is left.
_PROBE_LEFT = 1e-6
# A sample of 4 d rows has about 4 times the norm of the inverse. It is a sixteenth of X at most.
_PILOT_ROWS_PER_COLUMN, _PILOT_INFLATION, _LEAST_PILOT_STRIDE = 4, 4, 16


def _factor(
    moments: SampleMoments, options: Options, most: float
) -> tuple[Equations, Factored] | None:
    """Without the penalty. None unless float32 shows that the columns are independent."""
    d = moments.cross.shape[1]
    small = moments.varies[:d] & (moments.squares[:d] < _LEAST_SQUARE * moments.n_rows)
    if not moments.n_rows or small.any() or not np.isfinite(moments.cross).all():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        equations = Equations.of(moments, intercept=options.intercept, alpha=0.0)
        equations = replace(equations, noise=equations.noise * _COARSER)
        factored = plain_factor(equations)
    return (equations, factored) if factored and factored.contraction <= most else None


def _looks_easy(block: Block, options: Options, most: float) -> bool:
    """Judge by a sample, so that hard data seldom pays for both products."""
    stride = len(block) // (_PILOT_ROWS_PER_COLUMN * block.schema.n_features)
    if stride < _LEAST_PILOT_STRIDE:
        return True
    rows = slice(None, None, stride)
    weights = None if block.weights is None else block.weights[rows]
    sample = replace(block, x=rows_of(block.x, rows), y=rows_of(block.y, rows), weights=weights)
    try:
        moments = measure_single(sample)
    except ValueError:  # The whole pass names the first bad row.
        return False
    return _factor(moments, options, _PILOT_INFLATION * most) is not None


def measure_if_easy(source: Source, options: Options) -> SampleMoments | None:
    """The moments in float32, unless a sample shows that they would not serve."""
    most = _MOST_PROBED if single_passes(source) >= _LEAST_PASSES else _MOST_CONTRACTION
    if (block := source.whole()) is None or not _looks_easy(block, options, most):
        return None
    return source.run(measure_single, merge)


def _refine_beside_probe(
    source: Source, centring: Centring, rhs: Floats, coef: Floats, factor: Factor, plain: Factor
) -> Floats | None:
    """A better `coef`, or None unless the factors prove near enough to the truth to refine with.

    The same passes refine a random probe towards zero, with no penalty and the `plain` factor. It
    would keep its part along any direction that the factor has wrong, such as a dependence.
    """
    hessian = ScaledHessian(source, replace(centring, alpha=0.0), np.ones(coef.shape[1]))
    whitened = start_vector(plain.rank)[None] * plain.rank**0.5
    for _ in range(2 + 2 * single_passes(source)):
        images = hessian.times(np.vstack([coef, plain.backward(whitened)]))[0]
        coef = coef + factor.solve(rhs - images[:-1] - centring.alpha * coef)
        before, whitened = row_norms(whitened), whitened - plain.forward(images[-1:])
        if not row_norms(whitened) < before / 2:
            return None
        if row_norms(whitened) <= _PROBE_LEFT:
            return coef
    return None


def solve_single(moments: SampleMoments, source: Source, options: Options) -> Solution | None:
    """From the moments of `measure_if_easy`. None leaves the fit to the ladder."""
    if (unpenalised := _factor(moments, options, _MOST_PROBED)) is None:
        return None
    (equations, plain), d = unpenalised, source.schema.n_features
    centring = replace(equations.centring, alpha=options.alpha)
    if not options.alpha and (
        plain.factor.rank < d or may_be_rounding(plain.factor, centring.rounding)
    ):
        return None
    factored = plain_factor(replace(equations, centring=centring)) if options.alpha else plain
    if factored is None:
        return None
    factor, coef = factored.factor, factored.factor.backward(factored.whitened_rhs)
    if plain.contraction > _MOST_CONTRACTION:
        solved = _refine_beside_probe(source, centring, equations.rhs, coef, factor, plain.factor)
        if solved is None:
            return None
        coef, factored = solved, replace(factored, contraction=min(factored.contraction, 1.0))
    explained = row_dots(coef, equations.rhs) + options.alpha * row_norms(coef) ** 2
    rss = np.abs(centring.squares[d:] - explained)
    estimate = refine_cheaply(source, centring, factored, coef, rss, equations.noise / _COARSER)
    if not estimate.meets_goal():
        return None
    predictor, error = LinearPredictor.of(centring, estimate.models), float(estimate.error.max())
    if options.alpha:
        return Solution(predictor, estimate.rss, "cholesky", gram=equations.gram, error=error)
    return Solution.of_factor(
        predictor, estimate.rss, "cholesky", factor, error, factored.contraction
    )

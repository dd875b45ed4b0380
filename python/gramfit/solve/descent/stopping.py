"""How small a gradient must be to show that descent is near the fit.

In standardised units the error is H^-1 times the gradient, so a gradient that has shrunk by `tol`
can hide an error of `tol` times the condition of H. The norm of H^-1 is therefore found first:
from a Cholesky factor if H is at hand, and else by solving H x = v for a random v.
"""

import math
from typing import NamedTuple

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.moments.equations import EPS, Equations, rounding_noise, row_norms
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.descent.options import DescentOptions
from gramfit.solve.exact.krylov import ScaledHessian
from gramfit.solve.exact.unwhitened import factor_of_rows
from gramfit.solve.factor.lanczos import start_vector
from gramfit.solve.factor.rank import MOST_CONTRACTION
from gramfit.solve.solution import PROMISE
from gramfit.solve.surface import Surface
from gramfit.sources.source import Source

# The relative error of a converged run is at most this many times `tol`.
_ERROR_OVER_TOL = 100
# Coefficients that explain less than this share of a target are as good as zero.
_NEGLIGIBLE = 1e-11
# v has a part of about 1 along each eigenvector. It is solved once none of this size can be left.
_PROBE_LEFT = 1e-3


class Conditioning(NamedTuple):
    coef: Floats  # (k, d): the fit, roughly
    inverse_norm: float  # of the standardised Hessian, on its range; infinite if it is not known
    noise: float  # the relative rounding in a gradient
    dependent: bool  # many coefficients give the least loss


def error_goal(tol: float) -> float:
    return max(min(_ERROR_OVER_TOL * tol, math.sqrt(tol)), PROMISE)


def gram_conditioning(moments: SampleMoments, equations: Equations, source: Source) -> Conditioning:
    factored = factor_of_rows(moments, equations, source, MOST_CONTRACTION)
    factor, penalised = factored.factor, equations.centring.alpha > 0
    dropped = len(factor.dropped) > 0
    norm = math.inf if dropped and penalised else factor.inverse_norm
    coef = factor.backward(factored.whitened_rhs)
    return Conditioning(coef, norm, equations.noise, dropped and not penalised)


def row_conditioning(
    surface: Surface, source: Source, moments: SampleMoments, options: DescentOptions
) -> Conditioning:
    """By conjugate gradients, which get as many steps as descent has epochs, and need fewer."""
    centring, scale = surface.centring, surface.standard
    # Rows are centred on the rounded means, which adds the square of what those leave.
    left = centring.offset**2 * centring.weight / np.where(moments.varies, centring.squares, np.inf)
    noise = rounding_noise(moments.n_rows, 1) + float(left.sum())
    k, d = len(centring.targets), len(scale)
    if not options.alpha and np.count_nonzero(scale) > moments.n_rows - options.intercept:
        return Conditioning(np.zeros((k, d)), math.inf, noise, True)
    rhs = -surface.at(np.zeros((k, d)), np.arange(k, dtype=np.int64))[0] * scale
    sides = np.vstack([rhs, start_vector(d) * math.sqrt(d) * (scale > 0)])
    hessian = ScaledHessian(source, centring, scale / math.sqrt(centring.weight))
    solved = hessian.solve(sides, np.full(k + 1, _PROBE_LEFT / math.sqrt(d)), options.max_epochs)
    norm = float(row_norms(solved.solution)[-1]) if solved.converged[-1] else math.inf
    return Conditioning(solved.solution[:-1] * scale, norm, noise, False)


def gradient_goals(
    surface: Surface, moments: SampleMoments, conditioning: Conditioning, tol: float, shrunk: Floats
) -> tuple[Floats, Flags]:
    """For each target, the squared standardised gradient to stop at, and whether it shows that the
    fit is near: rounding may be too large for any to. `shrunk` is that which `tol` alone asks for.
    """
    centring, d = surface.centring, len(surface.standard)
    # Each is a root mean square, as the gradient is of a mean.
    spread = centring.spread / math.sqrt(centring.weight)
    sizes = np.sqrt(centring.squares / centring.weight)
    variation = np.sqrt(np.abs(moments.squares[d:]) / centring.weight)
    # What a standardised error can be in the terms of the promise, and what a penalty leaves of X.
    gain, share = (spread * surface.standard).max(), (sizes[:d] * surface.standard).max()
    if not gain:
        return shrunk, np.ones(len(shrunk), dtype=np.bool_)
    goal = (
        error_goal(tol) * row_norms(conditioning.coef * spread) / gain
        + _NEGLIGIBLE * share * variation
    )
    rounding = conditioning.noise * (
        row_norms(conditioning.coef * np.sqrt(surface.diagonal)) + share * sizes[d:]
    )
    enough = np.where(sizes[d:] > 0, goal / conditioning.inverse_norm - rounding, np.inf)
    attainable = np.maximum(shrunk, (EPS * share * sizes[d:]) ** 2)
    return np.where(enough > 0, np.minimum(attainable, enough**2), attainable), enough > 0

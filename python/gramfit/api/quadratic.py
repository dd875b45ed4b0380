"""The quadratic surface that descent moves on, and what its curvature says about a step."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np

from gramfit._cached import cached_property
from gramfit._checks import check_count, check_finite, check_number, check_real
from gramfit._errors import RankWarning
from gramfit._limits import check_memory
from gramfit._options import Options
from gramfit._types import DataLike, Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import Equations, rounding_noise
from gramfit.moments.measure import measure
from gramfit.moments.sample_moments import merge
from gramfit.solve.exact.plan import solve_moments
from gramfit.solve.factor.least_norm import least_norm
from gramfit.solve.factor.rank import factor_of_gram
from gramfit.solve.factor.spectrum import spectrum
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import PROMISE, warn_of_error
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource

# Asymmetry, negative curvature or slope along a flat direction below this share is rounding.
_ROUNDING = 1e-6
# lr times a computed eigenvalue is never exactly 1 or 2.
_SAME_RATE = 1e-12


def _frozen(values: Floats) -> Floats:
    values.flags.writeable = False
    return values


def _hessian(data: DataLike) -> Floats:
    H = np.atleast_2d(check_finite("H", data))
    if H.shape != (len(H), len(H)) or not H.size:
        raise ValueError(f"H must be a number or a square matrix; got shape {np.shape(data)}.")
    scale = np.sqrt(np.abs(H.diagonal()))
    if (np.abs(H - H.T) > _ROUNDING * np.outer(scale, scale)).any():
        raise ValueError("H must be symmetric. (H + H.T) / 2 gives the same surface.")
    H = H / 2 + H.T / 2
    boost = np.where(scale > 0, _ROUNDING * scale**2, 1.0)
    if H[scale == 0].any() or current_backend().cholesky(H, boost) is None:
        raise ValueError("H must be positive semidefinite: this surface curves downward.")
    return H


def _regime(step: float) -> str:
    """A step multiplies the error by 1 - step."""
    if math.isclose(step, 1, rel_tol=_SAME_RATE):
        return "one-step"
    if math.isclose(step, 2, rel_tol=_SAME_RATE):
        return "marginal"
    return "monotone" if step < 1 else "oscillating" if step < 2 else "divergent"


class Quadratic:
    """The surface w'Hw / 2 - b'w + c, with H symmetric and positive semidefinite.

    In one dimension, H, b and w may be plain numbers.
    """

    def __init__(self, H: DataLike, b: DataLike, c: float = 0.0) -> None:
        self._H, linear, constant = _frozen(_hessian(H)), check_finite("b", b), check_finite("c", c)
        if constant.ndim:
            raise ValueError(f"c must be a number; got shape {constant.shape}.")
        self._b, self._c = _frozen(self._one_point("b", linear)), float(constant)

    @classmethod
    def from_data(cls, X: DataLike, y: DataLike) -> "Quadratic":
        """The quadratic loss of X @ w against one target. For an intercept, add a column of 1s."""
        source = MemorySource(X, y)
        schema = source.schema
        if schema.n_targets != 1:
            raise ValueError(f"y must be one target; got {schema.n_targets} columns.")
        check_memory(schema.n_features, "Use gramfit.gradient, which needs no such matrix.")
        moments = source.run(partial(measure, advice=FILL_ADVICE), merge)
        with warnings.catch_warnings():
            # A flat direction is a property of a surface, not a fault.
            warnings.simplefilter("ignore", RankWarning)
            solution = solve_moments(moments, schema, source, Options(intercept=False))
        sums, n = Equations.of(moments, intercept=False, alpha=0.0), moments.weight
        surface = cls(sums.gram / n, sums.rhs[0] / n, sums.centring.squares[-1] / (2 * n))
        # The rows settle these to more digits than H and b hold.
        if solution.factor is not None:
            surface.__dict__["eigenvalues"] = _frozen(spectrum(solution.factor) / n)
        surface.__dict__["minimizer"] = _frozen(solution.predictor.coef[0])
        return surface

    def __getstate__(self) -> dict[str, Any]:
        """Arrays and numbers alone. The factor is found again on first use."""
        return {name: value for name, value in vars(self).items() if name != "_factor"}

    def __repr__(self) -> str:
        return f"<gramfit.Quadratic: {len(self.b)} dimension(s)>"

    @property
    def H(self) -> Floats:
        return self._H

    @property
    def b(self) -> Floats:
        return self._b

    @property
    def c(self) -> float:
        return self._c

    def _one_point(self, name: str, values: Floats) -> Floats:
        d = len(self.H)
        if values.shape not in [(), (d,)]:
            raise ValueError(f"{name} must have shape ({d},) to match H; got shape {values.shape}.")
        return np.full(d, values)

    def _points(self, w: Floats) -> Floats:
        """With the weights on the last axis, which one dimension may leave out."""
        d = len(self.H)
        if w.shape[-1:] == (d,):
            return w
        if d > 1:
            raise ValueError(f"w must have shape ({d},) or (m, {d}); got shape {w.shape}.")
        return w[..., None]

    def _slopes(self, points: Floats) -> Floats:
        rows = points.reshape(-1, len(self.H))
        with np.errstate(all="ignore"):
            slopes = current_backend().project(rows, np.zeros(len(self.H)), self.H, -self.b)
        return slopes.T.reshape(points.shape)

    def value(self, w: DataLike) -> Any:
        """At one point, or at each row of an array of them."""
        points = self._points(check_real("w", w))
        with np.errstate(all="ignore"):
            values = (points * (self._slopes(points) - self.b)).sum(axis=-1) / 2 + self.c
        return values if values.ndim else float(values)

    def gradient(self, w: DataLike) -> Any:
        """Hw - b, in the shape of w."""
        given = check_real("w", w)
        slopes = self._slopes(self._points(given)).reshape(given.shape)
        return slopes if slopes.ndim else float(slopes)

    @cached_property
    def _factor(self) -> Factor:
        return factor_of_gram(self.H, self.H.diagonal(), 0)

    @cached_property
    def minimizer(self) -> Floats:
        """(d,). If some directions are flat, it is the one of least norm."""
        factor = self._factor
        rows = factor.solve(self.b[None])
        best = least_norm(factor, rows)[0]
        terms = np.abs(self.H) @ np.abs(rows[0]) + np.abs(self.b)
        if (np.abs(self._slopes(rows[0])) > _ROUNDING * terms).any():
            raise ValueError(
                "This surface has no minimum: it slopes along a direction in which H is flat, "
                "or too nearly flat for float64."
            )
        if (error := rounding_noise(0, len(best)) * factor.inverse_norm) > PROMISE:
            reason = "H is nearly singular. Quadratic.from_data keeps more."
            warn_of_error(error, reason, "the minimizer")
        return _frozen(best)

    @cached_property
    def eigenvalues(self) -> Floats:
        """The curvatures, ascending. That of a flat direction is exactly 0."""
        return _frozen(spectrum(self._factor))

    @property
    def max_lr(self) -> float:
        """Descent is stable below this rate. Infinite if every direction is flat."""
        largest = float(self.eigenvalues[-1])
        return 2 / largest if largest else math.inf

    @property
    def optimal_lr(self) -> float:
        """The fixed rate that converges fastest. Infinite if every direction is flat."""
        curved = self.eigenvalues[self.eigenvalues > 0]
        return float(2 / (curved[0] + curved[-1])) if len(curved) else math.inf

    def regimes(self, lr: float) -> list[str]:
        """What descent does along each eigenvector, in the order of `eigenvalues`.

        Each is "flat", "monotone", "one-step", "oscillating", "marginal" or "divergent".
        """
        lr = check_number("lr", lr, positive=True)
        return [_regime(lr * value) if value else "flat" for value in self.eigenvalues.tolist()]

    def path(self, start: DataLike, lr: float, steps: int) -> Floats:
        """The (steps + 1, d) iterates of w -= lr * gradient(w). They may overflow to inf or NaN."""
        lr = check_number("lr", lr, positive=True)
        iterates = np.empty((check_count("steps", steps, 0) + 1, len(self.H)))
        iterates[0] = self._one_point("start", check_finite("start", start))
        with np.errstate(all="ignore"):
            for i in range(steps):
                iterates[i + 1] = iterates[i] - lr * self._slopes(iterates[i])
        return iterates

"""What center, scale, poly and splines need of all the rows, in a form that merges."""

import inspect
from typing import Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

from gramfit._errors import InputError
from gramfit._types import Floats

_SCALINGS = ("center", "scale", "standardize")
_SPLINES = ("bs", "cr", "cs", "cc")


def _recurrence(x: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    """Lanczos: the diagonal and subdiagonal of the Jacobi matrix of these weighted points."""
    basis, diagonal, below = np.zeros((count, len(x))), np.zeros(count), np.zeros(count)
    vector, mean = np.sqrt(weights), np.average(x, weights=weights)
    for k in range(count):
        below[k] = np.linalg.norm(vector)
        basis[k] = vector / (below[k] or 1)
        vector = (x - mean) * basis[k]
        diagonal[k] = vector @ basis[k]
        for _ in range(2):
            vector -= (basis @ vector) @ basis
    return diagonal + mean, below


def _gauss_rule(x: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    """At most `count` points with the same weighted sums of every power below 2 * count."""
    if len(np.unique(x[: 64 * count])) <= count:
        x, places = np.unique(x, return_inverse=True)
        weights = np.bincount(places, weights).astype(np.float64)
        if len(x) <= count:
            return x, weights
    diagonal, below = _recurrence(x, weights, count)
    mean = diagonal[0]
    nodes, vectors = np.linalg.eigh(np.diag(diagonal - mean) + np.diag(below[1:], -1))
    return nodes + mean, weights.sum() * vectors[0] ** 2


class Sketch(NamedTuple):
    """A Gauss quadrature rule for the values that one call is given, and their range."""

    function: str
    options: dict[str, Any]
    size: int  # the most points that are kept
    points: Floats
    weights: Floats
    ends: tuple[float, float]

    def merge(self, other: "Sketch") -> "Sketch":
        both = np.r_[self.points, other.points], np.r_[self.weights, other.weights]
        points, weights = _gauss_rule(*both, self.size)
        ends = min(self.ends[0], other.ends[0]), max(self.ends[1], other.ends[1])
        return self._replace(points=points, weights=weights, ends=ends)

    def state(self) -> dict[str, Any]:
        """What formulaic would have learnt from all those values."""
        state: dict[str, Any] = {}
        options, x, weights = self.options, self.points, self.weights
        if self.function == "poly":
            diagonal, below = _recurrence(x, weights, self.size)
            norms = np.cumprod(below**2)
            return {"alpha": dict(enumerate(diagonal[:-1])), "norms2": dict(enumerate(norms))}
        if self.function in _SPLINES:
            bounds = zip(("lower_bound", "upper_bound"), self.ends, strict=True)
            ends = [end if options[name] is None else options[name] for name, end in bounds]
            TRANSFORMS[self.function](np.array(ends, dtype=float), **options, _state=state)
            return state
        centre = options.get("center", True)
        if centre is True:
            state["center"] = centre = np.average(x, weights=weights)
        if options.get("scale", options.get("rescale")) is True:
            spread = weights @ (x - (centre or 0)) ** 2
            state["scale"] = np.sqrt(spread / (np.rint(weights.sum()) - options["ddof"]))
        TRANSFORMS[self.function](x, **options, _state=state)
        return state


def sketch_of(function: str, data: Any, *args: Any, **keywords: Any) -> Sketch | None:
    """None if the call learns nothing from the rows."""
    if function not in (*_SCALINGS, *_SPLINES, "poly"):
        return None
    bound = inspect.signature(TRANSFORMS[function]).bind(data, *args, **keywords)
    bound.apply_defaults()
    options = {name: value for name, value in list(bound.arguments.items())[1:] if name != "_state"}
    if function == "poly":
        learns = not options["raw"]
    elif function in _SCALINGS:
        learns = not options or any(value is True for value in options.values())
    else:
        learns = options["lower_bound"] is None or options["upper_bound"] is None
        least = options["degree"] + options["include_intercept"] if function == "bs" else 0
        if (options["df"] or 0) > least or isinstance(options.get("constraints"), str):
            raise InputError(
                f"{function}() with df= or constraints='center' must see all the rows at once. "
                "Give it knots= alone, or fit in memory with fit_formula."
            )
    if not learns:
        return None
    if isinstance(data, dict) or (x := np.asarray(data, dtype=np.float64)).ndim != 1:
        raise InputError(f"Here {function}() takes one column. Fit in memory with fit_formula.")
    count = options["degree"] + 1 if function == "poly" else 2
    points, weights = _gauss_rule(x, np.ones(len(x)), count)
    return Sketch(function, options, count, points, weights, (float(x.min()), float(x.max())))

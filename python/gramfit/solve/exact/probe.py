"""A random right-hand side, the probe, that conjugate gradients solve beside the targets.

The size of its solution bounds the inverse of the Hessian. If it has no solution, it ends on a
null vector, which names the dependent columns.
"""

import math
from typing import NamedTuple

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.moments.equations import LEAST_NORMAL, row_norms
from gramfit.solve.exact.krylov import REDUCTION, ScaledHessian
from gramfit.solve.exact.null_space import (
    NULL_ROUNDING,
    hides_columns,
    is_null,
    is_only_rounding,
    least_norm_scale,
    null_part,
)
from gramfit.solve.exact.refine import Estimate
from gramfit.solve.factor.rank import DEPENDENT_BELOW

# The probe has a part of about 1 along each eigenvector. It is solved once none of this size can be
# left, and the margin allows for a weakest direction that it happens to touch lightly.
PROBE_LEFT = 1e-7
_PROBE_MARGIN = 10
# Past this, rounding may have moved the roots that bound the inverse on the range.
_MOST_RANGE_BOUND = 1e8
# Entries of a flat direction below this share of the largest are rounding.
_NAMED_ABOVE = 1e-7


class Start(NamedTuple):
    hessian: ScaledHessian
    solution: Floats  # for each target, scaled
    inverse_norm: float  # of the scaled Hessian, on its range; infinite if it was not found
    dependent: Flags  # the columns that take part in a dependence
    distance: float = 0.0  # of those from exact dependence, if float32 or float16 rounded them
    flat: Floats | None = None  # the direction without curvature that the probe ended on
    # If that is a null vector, this bounds the inverse on the range. Infinite if the probe or a
    # target stopped short.
    range_bound: float = math.inf
    estimate: Estimate | None = None  # if the solution is known to meet the goal


def inverse_norm_from(probe: Floats, solution: Floats) -> float:
    size = float(np.linalg.norm(solution))
    # The Rayleigh quotient shows a very weak direction however lightly it was touched.
    return size * max(_PROBE_MARGIN, 2 * size / (abs(float(solution @ probe)) or 1))


def solve_with_probe(
    hessian: ScaledHessian, rhs: Floats, probe: Floats, distance: float = 0.0
) -> Start:
    """Columns at a `distance` from dependence stop the solve there, before it fits that noise."""
    centring, sizes = hessian.centring, row_norms(rhs * hessian.scale) + LEAST_NORMAL
    left = np.minimum(distance * np.sqrt(centring.squares[centring.targets]), sizes) / sizes
    probe_left = max(PROBE_LEFT / math.sqrt(len(probe)), distance)
    reductions = np.r_[np.maximum(left, REDUCTION), probe_left]
    solved = hessian.solve(np.vstack([rhs * hessian.scale, probe]), reductions)
    last, inverse_norm = np.abs(solved.direction[-1]), math.inf
    if solved.converged[-1]:
        inverse_norm = inverse_norm_from(probe, solved.solution[-1])
    dependent = solved.flat[-1] & (last > _NAMED_ABOVE * last.max())
    start = Start(
        hessian, solved.solution[:-1], inverse_norm, dependent, distance, solved.direction[-1]
    )
    if solved.flat[-1] and solved.converged[:-1].all():
        return start._replace(range_bound=_PROBE_MARGIN * float(solved.direction_trace[-1]))
    return start


def _null_part_of_probe(start: Start, probe: Floats) -> tuple[Floats, float, bool]:
    """As `null_part`, and whether `start` already holds the solution and bound on the range."""
    hessian, flat = start.hessian, start.flat
    if flat is None or hessian.centring.rounding or not start.dependent.any():
        return *null_part(hessian, probe), False
    # The Krylov space holds one null vector, the probe's null part, so `flat` is nearly that.
    flat = flat / np.abs(flat).max()
    flat *= (flat @ probe) / (flat @ flat)
    null, distance = null_part(hessian, flat)
    # An eigenvalue below 1 / range_bound would have left most of its part of the probe in `flat`.
    clean = distance <= NULL_ROUNDING and np.linalg.norm(flat - null) <= PROBE_LEFT
    return null, distance, bool(clean and 0 < start.range_bound <= _MOST_RANGE_BOUND)


def solve_on_range(start: Start, rhs: Floats, probe: Floats) -> tuple[Start, bool]:
    """Solve on the range of a singular Hessian. Also, whether that has least norm."""
    hessian = start.hessian
    null, distance, is_solved = _null_part_of_probe(start, probe)
    if not is_null(hessian, null, distance):
        return start, False
    if is_solved:
        standard = start._replace(inverse_norm=start.range_bound)
    else:
        standard = solve_with_probe(
            hessian, rhs, probe - null, distance * (distance > DEPENDENT_BELOW)
        )
    if math.isinf(standard.inverse_norm):
        return standard._replace(dependent=start.dependent), False
    dependent, scale = least_norm_scale(hessian, null, distance, standard.inverse_norm)
    # Past this, a direction that the data determines could pass for a null one.
    least = 100 * DEPENDENT_BELOW * math.sqrt(standard.inverse_norm)
    if not dependent.any() or (scale < least * hessian.scale).any():
        return standard._replace(dependent=dependent | start.dependent), False
    hidden = hides_columns(hessian, null, dependent, standard.inverse_norm)
    rounded = is_only_rounding(hessian, null, dependent, distance)
    if np.array_equal(scale, hessian.scale):  # as for repeated columns
        return standard._replace(dependent=dependent), rounded and not hidden
    shared = hessian._replace(scale=scale)
    # What took one solve in the first scale is likely to in this one.
    solved = (
        solve_with_probe(shared, rhs, probe)
        if is_solved
        else standard._replace(hessian=shared, flat=None)
    )
    null, shared_distance, is_solved = _null_part_of_probe(solved, probe)
    sure = not hidden and is_null(shared, null, shared_distance) and rounded
    if is_solved:
        solved = solved._replace(inverse_norm=solved.range_bound)
    else:
        solved = solve_with_probe(
            shared, rhs, probe - null, shared_distance * bool(standard.distance)
        )
    return solved._replace(dependent=dependent), sure

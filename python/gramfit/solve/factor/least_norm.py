"""Among the coefficients that fit equally well, those of least norm in the user's units."""

import numpy as np

from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.solve.factor.triangular import Factor

# Up to this sensitivity, one projection is as accurate as two.
_ONCE_BELOW = 1e4


def sensitivity(factor: Factor) -> float:
    """How much the units of the dependent columns can magnify an error in the expansion."""
    scales = factor.scale[np.r_[factor.dropped, factor.kept[factor.expansion.any(axis=0)]]]
    return min(float(scales.max() / scales.min()), 1e100) ** 2


def hidden_sensitivity(factor: Factor) -> float:
    """The same for its zeros: an entry for a small column can be large in the user's units."""
    largest = factor.scale[np.r_[factor.dropped, factor.kept[factor.expansion.any(axis=0)]]].max()
    return min(float(largest / factor.scale[np.r_[factor.dropped, factor.kept]].min()), 1e100) ** 2


def _project(factor: Factor, coef: Floats) -> Floats:
    """Take away the part of `coef` in the null space.

    Let the dropped columns be X_kept Z, and `coef` be u on the kept ones and v on the dropped.
    Adding t to v leaves u - Z t, so the best t minimises |u - Z t|^2 + |v + t|^2. Units can make
    the rows of that problem differ hugely in size, which pivoted QR withstands and normal equations
    do not.
    """
    backend, involved, count = current_backend(), factor.expansion.any(axis=0), len(factor.dropped)
    kept = factor.kept[involved]
    z = (factor.expansion * factor.units)[:, involved]
    columns = np.block([[z, np.eye(count)], [coef[:, kept], -coef[:, factor.dropped]]])
    reduced, order = backend.pivoted_qr(columns, count)
    shares = backend.solve_lower(reduced[:count, :count], reduced[count:, :count], transposed=True)
    shared = coef.copy()
    shared[:, factor.dropped[order]] += shares
    shared[:, kept] -= backend.cross_product(shares.T, z[order])
    return shared


def least_norm(factor: Factor, coef: Floats) -> Floats:
    """The coefficients of least norm that predict as `coef` does."""
    if not len(factor.dropped):
        return coef
    shared = _project(factor, coef)
    # QR's rounding is relative to `coef`, which a small column can make far larger than the result.
    return _project(factor, shared) if sensitivity(factor) > _ONCE_BELOW else shared

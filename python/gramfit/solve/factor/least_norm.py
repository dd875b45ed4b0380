"""Among the coefficients that fit equally well, those of least norm in the user's units."""

import numpy as np

from gramfit._types import Floats
from gramfit.backends.settings import current_backend
from gramfit.solve.factor.triangular import Factor


def sensitivity(factor: Factor) -> float:
    """How much the units of the dependent columns can magnify an error in the expansion."""
    scales = factor.scale[np.r_[factor.dropped, factor.kept[factor.expansion.any(axis=0)]]]
    return min(float(scales.max() / scales.min()), 1e100) ** 2


def hidden_sensitivity(factor: Factor) -> float:
    """The same for its zeros: an entry for a small column can be large in the user's units."""
    largest = factor.scale[np.r_[factor.dropped, factor.kept[factor.expansion.any(axis=0)]]].max()
    return min(float(largest / factor.scale[np.r_[factor.dropped, factor.kept]].min()), 1e100) ** 2


def least_norm(factor: Factor, coef: Floats) -> Floats:
    """Share out `coef`, which is zero on the dropped columns, without changing a prediction.

    If the dropped columns are X_kept Z, then giving them t leaves u - Z t for the kept ones, and
    the best t minimises |u - Z t|^2 + |t|^2. Units can make the rows of that problem differ
    hugely in size, which pivoted QR withstands and normal equations do not.
    """
    if not (count := len(factor.dropped)):
        return coef
    backend, involved = current_backend(), factor.expansion.any(axis=0)
    kept = factor.kept[involved]
    z = (factor.expansion * factor.units)[:, involved]
    columns = np.block([[z, np.eye(count)], [coef[:, kept], np.zeros((len(coef), count))]])
    reduced, order = backend.pivoted_qr(columns, count)
    shares = backend.solve_lower(reduced[:count, :count], reduced[count:, :count], transposed=True)
    shared = coef.copy()
    shared[:, factor.dropped[order]] = shares
    shared[:, kept] -= backend.cross_product(shares.T, z[order])
    return shared

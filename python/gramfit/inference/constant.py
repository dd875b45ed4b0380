"""Whether terms with no intercept still span a constant, as all the dummies of a category do.

R-squared and F then compare the fit with the mean of y, as they do with an intercept.
"""

import numpy as np

from gramfit._types import Flags, Floats
from gramfit.backends.settings import current_backend
from gramfit.moments.sample_moments import SampleMoments
from gramfit.solve.factor.triangular import Factor
from gramfit.sources.source import Schema

# The share of their spread that columns may keep in a sum that counts as constant.
_LEFT = 1e-12
# Lets dependent dummies be factored, and moves their sum by far less than `_LEFT` in squares.
_BOOST = 1e-10


def _dummies(moments: SampleMoments, d: int) -> Flags:
    """Which columns hold zeros and ones, as their mean is that of their squares."""
    mean, squares = moments.mean[:d], moments.squares_about(mean=False)[:d] / moments.weight
    return np.asarray((mean > 0) & (np.abs(squares - mean) <= _BOOST * mean))


def _from_dummies(moments: SampleMoments, d: int) -> Floats:
    """The coefficients of the regression of a constant on the dummies."""
    backend, mean, coef = current_backend(), moments.mean[:d], np.zeros(d)
    dummies = np.flatnonzero(_dummies(moments, d))
    if mean[dummies].sum() < 1 - _BOOST:
        return coef
    gram = moments.cross[np.ix_(dummies, dummies)] / moments.weight + np.outer(
        mean[dummies], mean[dummies]
    )
    if (lower := backend.cholesky(gram, _BOOST * mean[dummies])) is not None:
        half = backend.solve_lower(lower, mean[None, dummies])
        coef[dummies] = backend.solve_lower(lower, half, transposed=True)[0]
    return coef


def spans_constant(moments: SampleMoments, schema: Schema, factor: Factor | None) -> bool:
    """`factor` is of the uncentred Gram matrix. Without one, only dummies are added up.

    A category's dummies are checked by their means, as conjugate gradients leave no products.
    """
    d = schema.n_features
    mean, spread = moments.mean[:d], np.sqrt(np.maximum(moments.squares_about(mean=True)[:d], 0))
    if ((spread == 0) & (mean != 0)).any():
        return True
    shares = np.where(_dummies(moments, d), mean, 0)
    if any(
        abs(shares[columns].sum() - 1) <= _BOOST
        for columns in map(list, schema.term_map().values())
    ):
        return True
    if d < 2 or not moments.cross.shape[1]:
        return False
    coef = factor.solve(moments.weight * mean[None])[0] if factor else _from_dummies(moments, d)
    if not coef @ mean > 0.5:
        return False
    # A column that is merely far from zero is near a constant too, so judge by centred moments.
    left = current_backend().cross_product(moments.cross[:d], coef[:, None])[:, 0] @ coef
    return bool(left <= _LEFT * (np.abs(coef) @ spread) ** 2)

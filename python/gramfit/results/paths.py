"""The results of `ridge_cv` and `lasso_cv`."""

from dataclasses import dataclass, field

import numpy as np

from gramfit._types import Floats
from gramfit.results.fit import Fit
from gramfit.results.page import format_number, short_html


def _path_html(
    name: str, penalties: Floats, best: float | None, coefs: Floats, cv_mse: Floats | None
) -> str:
    m = len(penalties)
    columns = {name: penalties, "nonzero coefficients": np.count_nonzero(coefs.reshape(m, -1), 1)}
    title = f"Path of {m:,} penalties"
    if best is None or cv_mse is None:
        return short_html(title, columns)
    columns["held-out MSE"] = cv_mse.reshape(m, -1).mean(axis=1)
    note = f"The least is at {name} = {format_number(best)}. Its fit is .fit."
    return short_html(title, columns, [note], keep=int(np.argmax(penalties == best)))


@dataclass(frozen=True, eq=False)
class RidgePath:
    """Ridge fits for m penalties. With a 2-D y, `coefs` and `cv_mse` gain a last axis."""

    alpha: float  # the first with the least `cv_mse`, averaged over targets
    fit: Fit  # to all rows, at `alpha`
    alphas: Floats = field(repr=False)  # (m,), in the order given
    coefs: Floats = field(repr=False)  # (m, d), each fitted to all rows
    cv_mse: Floats = field(repr=False)  # (m,): the mean over folds of the held-out MSE

    def _repr_html_(self) -> str:
        return _path_html("alpha", self.alphas, self.alpha, self.coefs, self.cv_mse)


@dataclass(frozen=True, eq=False)
class LassoPath:
    """Fits for m l1 penalties. With a 2-D y, `coefs`, `intercepts` and `cv_mse` gain a last axis.

    With no folds, `l1`, `fit` and `cv_mse` are None.
    """

    l1: float | None  # the largest with the least `cv_mse`, averaged over targets
    fit: Fit | None  # to all rows, at `l1`
    l1s: Floats = field(repr=False)  # (m,), descending
    coefs: Floats = field(repr=False)  # (m, d), each fitted to all rows
    intercepts: Floats = field(repr=False)  # (m,)
    cv_mse: Floats | None = field(repr=False)  # (m,): the mean over folds of the held-out MSE
    feature_names: tuple[str, ...] = field(repr=False)
    _spread: Floats | None = field(default=None, repr=False)  # (d,); older pickles lack it

    def _repr_html_(self) -> str:
        return _path_html("l1", self.l1s, self.l1, self.coefs, self.cv_mse)

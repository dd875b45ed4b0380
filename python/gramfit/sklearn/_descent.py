"""The estimator that descends."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import exceptions
from sklearn.utils import check_random_state

from gramfit import _errors
from gramfit._checks import check_count, check_flag
from gramfit._types import DataLike
from gramfit.api.descent import Wording, descend_source
from gramfit.sklearn._base import LinearEstimator
from gramfit.solve.descent.options import DescentOptions
from gramfit.sources.memory import MemorySource

if TYPE_CHECKING:
    from typing_extensions import Self


class ConvergenceWarning(_errors.ConvergenceWarning, exceptions.ConvergenceWarning):  # type: ignore[misc]
    """A filter for either library's warning catches it."""


@dataclass(eq=False, repr=False, kw_only=True)
class GradientDescentRegressor(LinearEstimator):
    """What `Ridge` minimises, by `gramfit.descend`. It needs no scaling and no tuning.

    Parameters
    ----------
    alpha, lr, momentum, batch_size, shuffle, tol, standardize
        As for `gramfit.descend`. The `alpha` of scikit-learn's SGDRegressor is this one over n.
    fit_intercept, max_iter, random_state, verbose
        Its `intercept`, `max_epochs`, `seed` and `progress`.
    warm_start : bool
        Start from the last `coef_`.

    Attributes
    ----------
    coef_ : (d,) or (k, d)
    intercept_ : float or (k,)
    n_iter_ : int
    result_ : gramfit.Descent
    n_features_in_, feature_names_in_
    """

    alpha: float = 0.0
    fit_intercept: bool = True
    lr: float | str = "auto"
    momentum: float | str = "auto"
    batch_size: int | None = None
    shuffle: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-8
    standardize: bool = True
    warm_start: bool = False
    random_state: Any = 0
    verbose: int = 0

    def fit(self, X: DataLike, y: DataLike, sample_weight: DataLike = None) -> "Self":
        """X is neither copied nor written to."""
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        with self._all_or_nothing():
            warm = check_flag("warm_start", self.warm_start) and hasattr(self, "coef_")
            source = MemorySource(*self._data(X, y, sample_weight, reset=not warm))
            renamed = {
                "seed": seed,
                "max_epochs": check_count("max_iter", self.max_iter),
                "tol": 0 if self.tol is None else self.tol,
                "start": np.transpose(self.coef_) if warm else None,
                "intercept": self.fit_intercept,
                "progress": bool(self.verbose),
            }
            options = DescentOptions.of(vars(self) | renamed)
            words = Wording(ConvergenceWarning, "max_iter", "LinearRegression or Ridge")
            self.result_ = descend_source(source, self.lr, options, words)
            self._adopt(self.result_._line, source.schema)
            self.n_iter_ = self.result_.epochs
        return self

"""What the estimators share: scikit-learn's conventions for input, attributes and prediction."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_into_dataframe
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from gramfit._bounds import Bounds
from gramfit._checks import check_flag
from gramfit._options import Options
from gramfit._types import DataLike, Floats, Ints
from gramfit.backends.settings import hold_backend
from gramfit.columns.column import refuse_gpu
from gramfit.columns.reader import numbers_only
from gramfit.columns.sparse import is_sparse
from gramfit.inference.predict import predict
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.source import Schema
from gramfit.storage.pickles import pack_estimator, restore_estimator

_ONLY_NUMBERS = "The estimators take only numbers: put a OneHotEncoder in front."
# Checking them anew would slow a small fit.
_OPTIONS = {
    (intercept, positive): Options(
        intercept=intercept, bounds=Bounds(0.0, np.inf) if positive else None
    )
    for intercept in (False, True)
    for positive in (False, True)
}


class Data(NamedTuple):
    """The arguments of `fit`. y and the weights are arrays."""

    X: DataLike
    y: DataLike
    weights: DataLike

    def used(self, rows: slice | Ints = slice(None)) -> Ints:
        """The positions of those of these rows whose weight is not 0."""
        chosen = np.arange(len(self.y))[rows]
        return chosen if self.weights is None else chosen[self.weights.ravel()[chosen] != 0]


def _is_plain(data: DataLike, *, sparse: bool) -> bool:
    """Whether it holds real numbers and has no names. Checking it takes as long as a small fit."""
    known = type(data) is np.ndarray or (sparse and is_sparse(data))
    return known and data.dtype.kind in "fiub" and all(data.shape)


def _unscanned(data: DataLike, name: str, *, ensure_2d: bool) -> DataLike:
    """scikit-learn's checks of shape and type. A value that is not finite shows later, in a sum."""
    if _is_plain(data, sparse=name == "X") and 1 + ensure_2d <= data.ndim <= 2:
        return data
    if np.ma.is_masked(data):
        raise ValueError(f"{name} has masked values. Remove or fill such rows first.")
    options = {"ensure_all_finite": False, "ensure_2d": ensure_2d, "input_name": name}
    try:
        return check_array(data, accept_sparse=name == "X", **options)
    except (TypeError, RuntimeError):
        refuse_gpu(data, name)
        raise


class LinearEstimator(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    coef_: Floats
    intercept_: Any
    # scikit-learn's Ridge gives a y of shape (n, 1) flat coefficients; its LinearRegression not.
    _flattens_one_target = True

    def __sklearn_tags__(self) -> Tags:
        # MultiOutputMixin's place among the bases of LinearRegression depends on the version.
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return pack_estimator(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(restore_estimator(state))

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[Options]:
        """Gives the options of a fit. If that fails, the estimator is left as it was."""
        before = dict(self.__dict__)
        try:
            intercept = check_flag("fit_intercept", self.fit_intercept)
            positive = check_flag("positive", getattr(self, "positive", False))
            with hold_backend(), numbers_only(_ONLY_NUMBERS):
                yield _OPTIONS[intercept, positive]
        except BaseException:
            self.__dict__ = before
            raise

    def _features(self, X: DataLike, *, reset: bool) -> DataLike:
        if reset and _is_plain(X, sparse=True) and X.ndim == 2:
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            return X
        # Making an array of a frame would copy it.
        frame = not isinstance(X, np.ndarray) and is_into_dataframe(X)
        checked = X if frame else _unscanned(X, "X", ensure_2d=True)
        return validate_data(self, checked, reset=reset, skip_check_array=True)

    def _data(self, X: DataLike, y: DataLike, weights: DataLike, *, reset: bool = True) -> Data:
        """y and the weights become arrays, so that rows pair by position, as in scikit-learn."""
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        X, y = self._features(X, reset=reset), _unscanned(y, "y", ensure_2d=False)
        if isinstance(weights, numbers.Real):
            weights = np.broadcast_to(float(weights), len(y))
        elif weights is not None:
            weights = _unscanned(weights, "sample_weight", ensure_2d=False)
        return Data(X, y, weights)

    def _adopt(self, predictor: LinearPredictor, schema: Schema) -> None:
        flat = schema.single_target or (self._flattens_one_target and schema.n_targets == 1)
        self._line = predictor
        self.coef_ = np.array(predictor.coef[0] if flat else predictor.coef)
        self.intercept_ = (
            predictor.intercept[0] if schema.single_target else predictor.intercept.copy()
        )
        if not self.fit_intercept:
            self.intercept_ = 0.0

    def _current_line(self) -> LinearPredictor:
        """The fitted line keeps more digits than `intercept_`, but users may set the attributes."""
        coef = np.atleast_2d(np.asarray(self.coef_, dtype=np.float64))
        intercept = np.full(len(coef), self.intercept_, dtype=np.float64)
        fitted: LinearPredictor | None = getattr(self, "_line", None)
        if fitted and np.array_equal(coef, fitted.coef) and (intercept == fitted.intercept).all():
            return fitted
        return LinearPredictor(coef, intercept, np.zeros(coef.shape[1]), intercept)

    def predict(self, X: DataLike) -> Floats:
        """(n,), or (n, k) for several targets."""
        check_is_fitted(self, "coef_")
        predictor = self._current_line()
        k, d = predictor.coef.shape
        return predict(
            predictor, Schema(d, k, np.ndim(self.coef_) == 1), self._features(X, reset=False)
        )

"""scikit-learn's `scoring` argument. Scores have a row for each penalty, and higher is better."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from gramfit._errors import warn
from gramfit._types import DataLike, Floats, Ints
from gramfit.moments.sample_moments import SampleMoments
from gramfit.sklearn._base import Data, LinearEstimator

MSE, RMSE = "neg_mean_squared_error", "neg_root_mean_squared_error"
# These follow from sums of squares, and so need no predictions.
FROM_MOMENTS = (None, "r2", MSE, RMSE)


def scores_from_mse(scoring: str | None, mse: Floats, test: SampleMoments) -> Floats:
    if scoring in (MSE, RMSE):
        return -mse if scoring == MSE else -np.sqrt(mse)
    k = mse.shape[1]
    varies = test.varies[-k:]
    variance = np.where(varies, test.squares[-k:] / test.weight, 1)
    # For a constant target, scikit-learn gives 1 to a perfect prediction and 0 to any other.
    return np.where(varies, 1 - mse / variance, mse == 0)


class _Echo(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A scorer wants a model and its input. This one's input is its predictions."""

    def predict(self, X: Floats) -> Floats:
        return X


def _takes_weights(scorer: Any) -> bool:
    arguments = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in arguments)


class Scorer:
    """Any score of the rows of `data`: one column, or with `per_target` one for each target."""

    def __init__(self, scoring: Any, data: Data, *, per_target: bool) -> None:
        self._scorer, self._data = get_scorer("r2" if scoring is None else scoring), data
        self._per_target = per_target
        self._weighted = data.weights is not None and _takes_weights(self._scorer)
        if data.weights is not None and not self._weighted:
            warn("scoring takes no sample_weight, so only the fits are weighted.", UserWarning)

    def _score(self, model: Any, X: DataLike, y: Floats, rows: Ints) -> float:
        weights = {"sample_weight": self._data.weights.ravel()[rows]} if self._weighted else {}
        return float(self._scorer(model, X, y, **weights))

    def of_predictions(self, predictions: Iterable[Floats], rows: Ints) -> Floats:
        """Each penalty's are (k, rows)."""
        y = self._data.y[rows]
        columns = y.reshape(len(y), -1).T

        def scores(values: Floats) -> list[float]:
            whole = [(values.T.reshape(y.shape), y)]
            pairs = zip(values, columns, strict=True) if self._per_target else whole
            return [self._score(_Echo(), given, true, rows) for given, true in pairs]

        return np.array([scores(values) for values in predictions])

    def predictions(self, models: Iterable[LinearEstimator], rows: Ints) -> Iterable[Floats]:
        X = self._features(rows)
        return (np.atleast_2d(model.predict(X).T) for model in models)

    def of_models(self, models: Iterable[LinearEstimator], rows: Ints) -> Floats:
        if self._per_target:
            return self.of_predictions(self.predictions(models, rows), rows)
        X, y = self._features(rows), self._data.y[rows]
        return np.array([[self._score(model, X, y, rows)] for model in models])

    def _features(self, rows: Ints) -> DataLike:
        X = self._data.X
        return _safe_indexing(X.tocsr() if hasattr(X, "tocsr") else X, rows)

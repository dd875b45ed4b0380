"""scikit-learn's `cv` argument, as moments."""

import itertools
import numbers
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.model_selection import KFold, check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from gramfit._checks import check_count
from gramfit._types import DataLike, Ints
from gramfit.sklearn._base import Data, LinearEstimator
from gramfit.solve.path.folding import contiguous
from gramfit.solve.path.folds import Sample, Split, measure_folds, sample_of
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource


class Folds(NamedTuple):
    whole: Sample
    splits: Iterable[Split]
    tests: list[slice | Ints]  # the rows that each split holds out

    def least_rows(self, data: Data) -> int:
        """Of a fold, those of weight 0 not counted."""
        weights = np.broadcast_to(1, len(data.y)) if data.weights is None else data.weights
        return min(int(np.count_nonzero(weights[rows])) for rows in self.tests)


class Searching(LinearEstimator):
    """Routes metadata, such as groups, from `fit` to the splitter."""

    cv: Any

    def get_metadata_routing(self) -> MetadataRouter:
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(
            splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )

    def _for_splitter(self, params: dict[str, Any]) -> dict[str, Any]:
        if params and not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"fit can pass {', '.join(params)} to the splitter only after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return dict(process_routing(self, "fit", **params).splitter.split)


def _sample(data: Data, rows: DataLike) -> Sample:
    """Rows are picked by their weights, so that X is not copied."""
    X, y, weights = data
    counts = np.bincount(np.arange(len(y))[rows], minlength=len(y))
    chosen = counts if weights is None else counts * weights.ravel()
    return sample_of(MemorySource(X, y, chosen), FILL_ADVICE)


def folds_of(cv: Any, data: Data, metadata: dict[str, Any]) -> Folds:
    """Contiguous folds take one pass in all. Other splits take two each."""
    source = MemorySource(*data)
    if type(cv) is KFold and not cv.shuffle:
        cv = cv.n_splits
    if isinstance(cv, numbers.Integral):
        if (folds := check_count("cv", cv, 2)) > source.n_rows:
            raise ValueError(f"cv={cv} is more than n_samples={source.n_rows}.")
        # As KFold cuts: the first folds get the rows that are left over.
        size, left = divmod(source.n_rows, folds)
        cuts = [fold * size + min(fold, left) for fold in range(folds + 1)]
        folding = partial(contiguous, cuts)
        whole, splits = measure_folds(source, folding, FILL_ADVICE).split(source, folding)
        if len(splits) < folds:
            raise ValueError("A fold has no rows to test whose weight is above zero.")
        return Folds(whole, splits, list(itertools.starmap(slice, itertools.pairwise(cuts))))
    if not (pairs := list(check_cv(cv).split(data.X, data.y, **metadata))):
        raise ValueError("cv gave no splits. If it is a generator, it may be used up.")
    chosen = (Split(_sample(data, train), _sample(data, test)) for train, test in pairs)
    return Folds(sample_of(source, FILL_ADVICE), chosen, [test for _, test in pairs])

"""The folds that `ridge_cv` and `lasso_cv` make, as scikit-learn takes them."""

import numpy as np

from gramfit.solve.path.folding import deal


def dealt_splits(n_rows, folds):
    codes = deal(0, n_rows, folds)
    return [(np.flatnonzero(codes != i), np.flatnonzero(codes == i)) for i in range(folds)]

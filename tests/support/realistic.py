"""Data of the kinds that users have, for timing: correlated, dependent, one-hot and text."""

import numpy as np
from scipy import sparse

from gramfit.bench.problems import Shape, generate


def targets(X, k=None, used=None):
    """A signal from the first `used` columns, and noise of 1. With no `k`, y is a vector."""
    rng, (n, d) = np.random.default_rng(1), X.shape
    coef = rng.standard_normal((d, k or 1)).astype(X.dtype)
    coef[used or d :] = 0
    Y = X @ coef + rng.standard_normal((n, k or 1)).astype(X.dtype)
    return Y if k else Y[:, 0]


def correlated(n, d, condition, dtype="float64"):
    return generate(Shape(n, d, dtype, condition))[0]


def with_all_dummies(X):
    """The last four columns become every level of a category, so they add up to the intercept."""
    X = X.copy()
    X[:, -4:] = np.eye(4)[np.argmax(X[:, -4:], axis=1)]
    return X


def with_a_sum(X):
    X = X.copy()
    X[:, -1] = X[:, 0] + X[:, 1]
    return X


def one_hot(n, categories, levels):
    """CSR, with levels that are equally likely."""
    columns = np.random.default_rng(0).integers(0, levels, (n, categories))
    columns += levels * np.arange(categories)
    starts = np.arange(0, columns.size + 1, categories)
    parts = np.ones(columns.size), columns.ravel().astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(parts, shape=(n, categories * levels))


def tf_idf(n, words, length=80, twins=0):
    """CSR rows of norm 1, of words drawn by Zipf's law. Twins are words that only come together."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(10, 10 + words)
    rows = np.repeat(np.arange(n, dtype=np.int32), 1 + rng.poisson(length, n))
    drawn = rng.choice(words, len(rows), p=odds / odds.sum()).astype(np.int32)
    X = sparse.csr_array((np.ones(len(rows)), (rows, drawn)), shape=(n, words))
    used = np.unique(X.indices)
    X = X[:, rng.permutation(np.r_[used, rng.choice(used, twins, replace=False)])]
    X.data *= 1 + np.log((1 + n) / (1 + np.bincount(X.indices)))[X.indices]
    X.data /= np.repeat(np.sqrt((X * X).sum(axis=1)), np.diff(X.indptr))
    return X.sorted_indices()

"""Sparse X gives the fit of the same numbers written out, at every entry point."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit.columns.sparse import open_sparse
from support.mixed import scattered, untidy_csr


@pytest.fixture
def data(rng):
    X = np.rint(4 * scattered(rng, 240, 6, 0.3)).clip(0)
    return X, X @ rng.normal(size=6) + rng.normal(size=240)


def least_squares(X, y):
    return np.linalg.lstsq(np.c_[np.ones(len(X)), X], y, rcond=None)[0]


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def repeated_csc(X, rng):
    matrix = untidy_csr(rng, X.T).T
    matrix.sort_indices()
    return matrix


FORMS = {
    **{
        f"{name}_array": lambda X, rng, name=name: sp.csr_array(X).asformat(name)
        for name in ("csr", "csc", "coo", "bsr", "lil", "dok")
    },
    **{
        kind: lambda X, rng, kind=kind: sp.csr_matrix(X.astype(kind))
        for kind in ("f4", "i1", "u8", "g")
    },
    "csc_matrix of int16": lambda X, rng: sp.csc_matrix(X.astype("i2")),
    "csr with 64-bit indices": lambda X, rng: wide_indices(sp.csr_array(X)),
    "csc with 64-bit indices": lambda X, rng: wide_indices(sp.csc_array(X)),
    "untidy csr": lambda X, rng: untidy_csr(rng, X),
    "untidy csc": lambda X, rng: untidy_csr(rng, X.T).T,
    "untidy coo": lambda X, rng: untidy_csr(rng, X).tocoo(),
    "sorted csc with repeats": repeated_csc,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(data, rng, either_backend, form):
    X, y = data
    matrix, expected = FORMS[form](X, rng), least_squares(X, y)
    before = getattr(matrix, "indices", np.zeros(0)).copy()
    fit = gramfit.fit(matrix, y)
    assert_allclose(fit.params, expected, rtol=1e-11)
    assert_allclose(fit.predict(matrix), expected[0] + X @ expected[1:], atol=1e-11)
    assert_array_equal(getattr(matrix, "indices", np.zeros(0)), before)


def test_diagonals_flags_and_an_empty_matrix(rng, either_backend):
    y = rng.normal(size=9)
    for matrix in (
        sp.dia_array((rng.normal(size=(2, 3)), [0, -4]), (9, 3)),
        sp.eye(9, 3, dtype=bool),
    ):
        assert_allclose(gramfit.fit(matrix, y).params, least_squares(matrix.toarray(), y))
    with pytest.warns(gramfit.RankWarning):
        assert_allclose(gramfit.fit(sp.csr_array((9, 2)), y).params, [y.mean(), 0, 0])


@pytest.mark.parametrize("solver", ["auto", "pinv"])
def test_more_columns_than_rows(rng, either_backend, solver):
    X, y = scattered(rng, 30, 600, 0.1), rng.normal(size=30)
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(sp.csr_array(X), y, solver=solver)
    assert_allclose(fit.coef, np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y, atol=1e-11)


@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_matrix])
def test_nothing_is_copied(data, make):
    given = make(data[0].astype(np.float32))
    opened = open_sparse(given, "X").matrix
    for name in "data", "indices", "indptr":
        assert np.shares_memory(getattr(given, name), getattr(opened, name))


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("indices", 3, -1),
        ("indices", 3, 240),
        ("indptr", 0, 1),
        ("indptr", 1, 10**6),
        ("indptr", -1, 10**6),
    ],
)
def test_malformed_indices_are_refused(data, form, name, place, value):
    matrix = sp.csr_array(data[0]).asformat(form)
    getattr(matrix, name)[place] = value
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        gramfit.fit(matrix, data[1])


def test_other_bad_matrices_are_refused(data, either_backend):
    X, y = data
    outside, short = sp.coo_array(X), sp.csr_array(X)
    outside.row[0], short.data = 240, short.data[:-1]
    (huge := sp.lil_array(X + 1)).rows[0][-1] = 2**31
    unsigned = sp.bsr_array(X)
    unsigned.indptr = unsigned.indptr.astype(np.uint64)
    for matrix in outside, short, huge, unsigned:
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            gramfit.fit(matrix, y)
    with pytest.raises(TypeError, match="real numbers"):
        gramfit.fit(sp.csr_array(X * 1j), y)
    X[17, 4] = np.inf
    with pytest.raises(ValueError, match="inf at row 17, column 4"):
        gramfit.fit(sp.csc_array(X), y)
    with pytest.raises(ValueError, match="negative value"):
        gramfit.gram(sp.csr_array(X[:9]), weights=np.arange(9.0) - 1)


@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_a_nearly_full_column_with_a_large_mean_loses_nothing(rng, either_backend, make, solver):
    X, weights = scattered(rng, 3000, 12), np.ones(3000)
    # The rows in which it is zero are most of the rows, but none of the weight.
    X[:1000, 0], X[1000:, 0], weights[1000:] = 1e8 + rng.normal(size=1000), 0, 0
    y = X[:, 0] - 1e8 + X[:, 1] + rng.normal(size=3000)
    expected = least_squares(X[:1000] - 1e8 * np.eye(1, 12), y[:1000])
    fit = gramfit.fit(make(X), y, weights=weights, solver=solver)
    assert_allclose(fit.coef, expected[1:], rtol=0, atol=1e-10)
    assert_allclose(fit.predict(make(X[:1000])), fit.predict(X[:1000]), rtol=0, atol=1e-12)


def test_frames_with_sparse_columns(data, rng, either_backend):
    X, y = data
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame["town"] = pd.Categorical(rng.choice(list("xyz"), 240))
    kinds = {
        name: pd.SparseDtype(kind, fill)
        for name, kind, fill in zip("abdf", "dldd", (0, 0, 1, 0), strict=True)
    }
    for columns in list("abcdef"), list(frame):
        sparse = frame[columns].astype(kinds)
        fit, expected = gramfit.fit(sparse, y), gramfit.fit(frame[columns], y)
        assert fit.feature_names == expected.feature_names
        assert_allclose(fit.params, expected.params, rtol=1e-11)
        assert_allclose(fit.predict(sparse[columns[::-1]]), expected.predict(frame), atol=1e-11)


def in_batches(X, y):
    return [(X[start : start + 70], y[start : start + 70]) for start in range(0, len(y), 70)]


def updated(X, y):
    moments = gramfit.Moments()
    for batch in in_batches(X, y):
        moments.update(*batch)
    return moments.fit().params


CALLS = {
    "batches": lambda X, y: gramfit.fit_batches(in_batches(X, y), cov="HC2").stderr,
    "moments": updated,
    "no intercept": lambda X, y: gramfit.fit(X, y, intercept=False).stderr,
    "intervals": lambda X, y: gramfit.fit(X, y).predict_interval(X),
    "folds": lambda X, y: gramfit.ridge_cv(X, y, [0.1, 10], folds=3).cv_mse,
    "diagnose": lambda X, y: gramfit.diagnose(gramfit.fit(X, y), X, y).vif,
    "descent": lambda X, y: gramfit.descend(X, y).coef,
    "mini-batches": lambda X, y: (
        gramfit.descend(X, y, batch_size=32, max_epochs=3, tol=0, seed=0).coef
    ),
    "gram": lambda X, y: gramfit.gram(X),
    "lasso": lambda X, y: gramfit.fit(X, y, l1=50.0).params,
}


@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("call", CALLS)
def test_entry_points(data, either_backend, make, call):
    X, y = data
    assert_allclose(CALLS[call](make(X), y), CALLS[call](X, y), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_boolean_entry_that_is_repeated_counts_once(either_backend, rng, layout):
    rows, columns = np.sort(rng.integers(0, 40, 150)), rng.integers(0, 3, 150)
    X = sp.coo_array((np.ones(150, bool), (rows, columns)), shape=(40, 3))
    if layout != "coo":
        major, minor, count = (rows, columns, 40) if layout == "csr" else (columns, rows, 3)
        order = np.lexsort((minor, major))
        starts = np.searchsorted(major[order], np.arange(count + 1))
        X = getattr(sp, f"{layout}_array")((X.data, minor[order], starts), shape=(40, 3))
    y = rng.standard_normal(40)
    assert_allclose(gramfit.fit(X, y).params, gramfit.fit(X.toarray(), y).params)
    assert X.nnz == 150

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit import linalg

pytestmark = pytest.mark.usefixtures("backend")
SIZES = [1, 2, 7, 33, 130, 193, 417]


def positive_definite(rng, d):
    half = rng.standard_normal((2 * d + 3, d))
    return half.T @ half / d


@pytest.mark.parametrize("d", SIZES)
def test_cholesky_and_its_solve(rng, d):
    A = positive_definite(rng, d)
    L = linalg.cholesky(np.asfortranarray(A))
    assert_array_equal(L, np.tril(L))
    assert_allclose(L @ L.T, A, atol=1e-13)
    for shape in [(d,), (d, 1), (d, 3), (d, 45)]:
        B = rng.standard_normal(shape)
        assert_allclose(A @ linalg.cho_solve(L, B), B, atol=1e-11)


@pytest.mark.parametrize("bad", [0, 40, 299])
def test_cholesky_refuses_an_indefinite_matrix(rng, bad):
    A = positive_definite(rng, 300)
    A[bad, bad] = -1
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        linalg.cholesky(A)


def symmetric_matrices(rng, d):
    noise = rng.standard_normal((d, d))
    beside = np.eye(d, k=1) + np.eye(d, k=-1)
    grades = np.geomspace(1, 1e-60, d)
    yield noise + noise.T
    yield np.zeros((d, d))
    yield np.ones((d, d))
    yield np.eye(d) + 1e-12 * (noise + noise.T)
    yield np.diag(np.abs(np.arange(d) - d // 2)) + beside
    # Copies of that matrix, barely joined, and then values that differ in their last bits.
    glue = np.diag(np.where(np.arange(1, d) % 21, 1, 1e-9), 1)
    yield np.diag(np.abs(np.arange(d) % 21 - 10)) + glue + glue.T
    yield np.diag(1 + 1e-16 * rng.integers(0, 30, d)) + 1e-15 * beside
    yield -beside
    yield (noise + noise.T) * np.outer(grades, grades)
    yield (noise + noise.T) * np.outer(grades, grades)[::-1, ::-1]
    yield (noise + noise.T) * 1e200
    yield (noise + noise.T) * 1e-200


@pytest.mark.parametrize("d", SIZES[:-1])
def test_eigh(rng, d):
    for A in symmetric_matrices(rng, d):
        values, vectors = linalg.eigh(A)
        tolerance = 1e-14 * d * np.abs(A).max()
        assert (np.diff(values) >= 0).all()
        assert_allclose(vectors.T @ vectors, np.eye(d), rtol=0, atol=1e-13)
        assert_allclose(A @ vectors, vectors * values, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("d", "rank"), [(1, 1), (3, 0), (3, 1), (9, 9), (40, 13), (260, 200)])
def test_pinv_meets_the_four_penrose_conditions(rng, d, rank):
    basis = np.linalg.qr(rng.standard_normal((d, d)))[0][:, :rank]
    A = (basis * rng.uniform(1, 9, rank) * rng.choice([-1, 1], rank)) @ basis.T
    P = linalg.pinv(A)
    assert_allclose(A @ P @ A, A, atol=1e-12)
    assert_allclose(P @ A @ P, P, atol=1e-12)
    assert_allclose(A @ P, (A @ P).T, atol=1e-12)
    assert_allclose(P @ A, (P @ A).T, atol=1e-12)


@pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigh, linalg.pinv])
@pytest.mark.parametrize(
    ("A", "message"),
    [
        ([[1, 2], [0, 1]], "symmetric"),
        ([[1, 2, 3]], "square"),
        ([1], "square"),
        ([[1, 0], [np.nan, 1]], "NaN at row 1, column 0"),
    ],
)
def test_bad_matrices_are_refused(function, A, message):
    with pytest.raises(ValueError, match=message):
        function(A)


def test_cho_solve_refuses_a_factor_that_is_not_lower():
    with pytest.raises(ValueError, match="lower triangular"):
        linalg.cho_solve([[1, 1], [0, 1]], [1, 1])
    with pytest.raises(ValueError, match="2 rows but B has 3"):
        linalg.cho_solve(np.eye(2), [1, 1, 1])


def test_gram(rng):
    X, weights = rng.integers(0, 256, (500, 6), dtype=np.uint8), rng.uniform(0, 2, 500)
    wide = X.astype(float)
    assert_array_equal(gramfit.gram(X), wide.T @ wide)
    assert_allclose(gramfit.gram(X, weights), wide.T * weights @ wide, rtol=1e-13)
    wide[3, 2] = np.inf
    with pytest.raises(ValueError, match="X has inf at row 3, column 2"):
        gramfit.gram(wide)
    wide[3, 2] = 1e200
    with pytest.raises(ValueError, match="column 2 has values whose squares overflow"):
        gramfit.gram(wide)

from functools import partial

import numpy as np
import pytest
import scipy.linalg

import gramfit
from gramfit.bench.problems import Shape


@pytest.fixture
def A(problem):
    return gramfit.gram(problem(Shape(4096, 2048))[0])


def test_cholesky(race, A):
    rival = {"SciPy": partial(scipy.linalg.cholesky, A, lower=True)}
    lower = race("Cholesky, d = 2048", partial(gramfit.linalg.cholesky, A), rival, at_least=1)
    np.testing.assert_allclose(lower @ lower.T, A, atol=1e-9)


def test_pinv(race, A):
    rival = {"NumPy, Hermitian": partial(np.linalg.pinv, A, hermitian=True)}
    inverse = race("pinv, d = 2048", partial(gramfit.linalg.pinv, A), rival, at_most=1.5, rounds=3)
    np.testing.assert_allclose(inverse @ A, np.eye(len(A)), atol=1e-10)

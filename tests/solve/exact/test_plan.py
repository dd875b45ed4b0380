"""Which solvers each shape and set of options is given to."""

import numpy as np
import pytest
import scipy.sparse

from gramfit._options import Options
from gramfit.solve.exact import plan
from gramfit.sources.memory import MemorySource


def names(X, **options):
    source = MemorySource(X, np.zeros(X.shape[0]))
    return [solve.__name__ for solve in plan.plan_of(source, Options(**options))]


def shaped(n, d):
    return np.broadcast_to(0.0, (n, d))


@pytest.mark.parametrize(
    ("n", "d", "options", "expected"),
    [
        (100, 5, {}, ["small", "gram"]),
        (100, 5, {"refine": False}, ["gram"]),
        (100, 5, {"solver": "pinv"}, ["gram"]),
        (100, 5, {"solver": "cg"}, ["cg"]),
        (100, 5, {"l1": 1.0}, ["gram"]),
        (100_000, 5, {}, ["gram"]),
        (5000, 400, {}, ["gram"]),
        (5000, 400, {"cov": None}, ["single", "gram"]),
        (5000, 400, {"alpha": 1.0}, ["single", "gram"]),
        (5000, 400, {"alpha": 1.0, "refine": True}, ["gram"]),
        (50, 100, {}, ["gram"]),
        (50, 400, {}, ["dual_of_full_rank", "gram"]),
        (50, 400, {"alpha": 1.0}, ["gram"]),
        (50, 900, {}, ["dual", "gram"]),
        (50, 900, {"l1": 1.0}, ["columns"]),
        (50, 10**7, {}, ["dual", "cg"]),
        (10**7, 10**7, {}, ["cg"]),
    ],
)
def test_dense(n, d, options, expected):
    assert names(shaped(n, d), **options) == expected


def test_sparse_columns_try_conjugate_gradients_unless_errors_need_a_factor():
    X = scipy.sparse.eye(3000, 2000, format="csr")
    assert names(X, cov=None) == ["trial_cg", "gram"]
    assert names(X.T) == ["dual_cg", "trial_cg", "dual", "gram"]
    assert names(X) == ["gram"]

import numpy as np
import pytest

import gramfit
from gramfit.bench.workloads import categories

pytestmark = pytest.mark.manual


def test_frame(race, scale):
    pytest.importorskip("tabmat")
    label, (X, _), ours, peers, _ = categories.frame(scale)
    fit = race(label, ours, peers, at_least=3)
    np.testing.assert_allclose(fit.coef, peers["tabmat and a solve"](), atol=1e-6)
    if "glum" in peers:
        np.testing.assert_allclose(fit.predict(X), peers["glum"]().predict(X), atol=1e-4)


def test_one_hot_matrix(race, scale):
    label, (X, y), ours, peers, _ = categories.one_hot(scale)
    fit = race(label, ours, peers, at_least=5, rounds=3)
    np.testing.assert_allclose(X.T @ (y - fit.predict(X)), fit.coef, atol=1e-5)


def test_sparse_coefficients(race, scale):
    work = categories.coefficients(scale)
    fit = race(work.label, work.ours, work.peers, at_least=1.5)
    np.testing.assert_allclose(fit.coef, work.peers["scikit-learn"]().coef_, atol=1e-6)


def test_sparse_standard_errors(race, scale):
    label, (X, y), ours, peers, _ = categories.standard_errors(scale)
    stderr = race(label, ours, peers, at_least=5, rounds=3)
    sums = np.asarray(X.sum(axis=0)).ravel()
    variances = np.linalg.inv(peers["tabmat"]() - np.outer(sums, sums) / len(y)).diagonal()
    np.testing.assert_allclose(stderr[1:], gramfit.fit(X, y).sigma * np.sqrt(variances), rtol=1e-6)

import numpy as np
import pytest

from gramfit.bench.workloads import lasso
from support.optimality import violation

pytestmark = pytest.mark.manual


def test_tall_path(race, scale):
    work = lasso.tall_path(scale)
    path = race(work.label, work.ours, work.peers, at_least=1.5)
    np.testing.assert_allclose(path.coefs, work.peers["LARS on NumPy's Gram"](), atol=1e-8)


@pytest.mark.filterwarnings("ignore::gramfit.ConvergenceWarning")
def test_tall_path_with_folds(race, scale):
    label, (_, y), ours, peers, _ = lasso.folded_path(scale)
    path, peer = race(label, ours, peers, at_least=15, rounds=3), peers["LassoCV"]()
    np.testing.assert_allclose(path.l1s[:100], 2 * len(y) * peer.alphas_)
    assert path.cv_mse.min() == pytest.approx(peer.mse_path_.mean(axis=1).min(), rel=1e-3)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("correlation", [0, 0.5])
def test_wide_path(race, scale, correlation, order):
    pytest.importorskip("adelie", reason="adelie needs an environment with NumPy 1")
    label, (X, y), ours, peers, _ = lasso.wide_path(scale, correlation, order)
    path = race(label, ours, peers, at_least=1.5, rounds=3)
    assert max(violation(X, y, path.coefs[i], path.l1s[i]) for i in (30, 70, 99)) < 1e-12


def test_non_negative(race, scale):
    work = lasso.non_negative(scale)
    fit = race(work.label, work.ours, work.peers, at_least=2, rounds=5)
    np.testing.assert_allclose(fit.coef, work.peers["nnls on NumPy's Gram"](), atol=1e-9)

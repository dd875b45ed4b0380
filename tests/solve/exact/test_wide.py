import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit import _limits as limits
from gramfit.solve.exact import plan, wide
from support.memory import peak_growth
from support.problems import assert_promise

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.fixture
def always_dual(monkeypatch):
    """Exact arithmetic is too slow for the widths at which the n by n form normally starts."""
    monkeypatch.setattr(plan, "WIDEST_ALWAYS_SQUARE", 0)


def wide_fit(X, y, **options):
    if options.get("alpha"):
        return gramfit.fit(X, y, **options)
    with pytest.warns(gramfit.RankWarning):
        return gramfit.fit(X, y, **options)


def spoil(kind, X):
    if kind == "offset":
        X += 1.7e9
    elif kind == "units":
        X *= np.geomspace(1e-4, 1e4, X.shape[1])
    elif kind == "one large column":
        X[:, 0] *= 1e9
    elif kind == "repeated rows":
        X[3], X[5] = X[0], X[4]
    elif kind == "near rows":
        X[3] = X[2] + 1e-8 * X[3]
    elif kind == "low rank":
        X[:] = np.round(4 * X[:, :3]) @ np.round(4 * X[:3])
    elif kind == "constant columns":
        X[:, 2:] = 0.1
    return X


KINDS = [
    "plain",
    "offset",
    "units",
    "one large column",
    "repeated rows",
    "near rows",
    "low rank",
    "constant columns",
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("alpha", [0.0, 1e-9, 3.0])
@pytest.mark.parametrize("intercept", [True, False])
def test_keeps_the_promise(always_dual, rng, kind, alpha, intercept):
    X, y = spoil(kind, rng.standard_normal((7, 10))), rng.standard_normal(7) + 5
    options = {"alpha": alpha, "intercept": intercept, "weights": rng.uniform(0.1, 9, 7)}
    fit = wide_fit(X, y, **options)
    assert fit.solver == "dual"
    expected = assert_promise(fit, X, y, **options)
    assert fit.intercept == pytest.approx(expected.intercept, rel=1e-8)


@pytest.mark.parametrize(
    ("kind", "rank"), [("units", 6), ("repeated rows", 4), ("low rank", 3), ("constant columns", 2)]
)
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_rank(always_dual, rng, kind, rank, alpha):
    fit = wide_fit(spoil(kind, rng.standard_normal((7, 10))), rng.standard_normal(7), alpha=alpha)
    assert fit.rank == rank
    assert len(fit.dependent) == (8 if kind == "constant columns" else 10)


def test_units_that_hide_columns_take_the_square_form_or_warn(always_dual, rng, monkeypatch):
    X, y = rng.standard_normal((7, 10)), rng.standard_normal(7)
    X[:, 0] *= 1e15
    fit = wide_fit(X, y)
    assert (fit.solver, fit.rank) == ("pinv", 6)
    assert_promise(fit, X, y)
    monkeypatch.setattr(limits, "memory_bytes", lambda: 64 * 8**2)
    with pytest.warns(gramfit.AccuracyWarning, match="Rescale"):
        assert wide_fit(X, y).rank == 6


def test_a_repeat_of_the_first_row_alone(always_dual, rng):
    X, y = rng.standard_normal((3, 8))[[0, 0, 1, 2]], rng.standard_normal(4)
    assert_promise(wide_fit(X, y), X, y)


def test_one_row(rng):
    X = rng.standard_normal((1, 600))
    fit = wide_fit(X, [2.0])
    assert (fit.rank, fit.intercept, fit.rss, fit.coef.any()) == (0, 2.0, 0.0, False)
    np.testing.assert_allclose(wide_fit(X, [2.0], intercept=False).coef, 2 * X[0] / (X @ X.T)[0])


def test_frames_absent_rows_and_targets(rng):
    X, Y = rng.standard_normal((30, 600)).astype(np.float32), rng.standard_normal((30, 2))
    weights = np.r_[0, np.ones(29)]
    X[0, 0], X[1, 7] = np.inf, np.nan
    fit = wide_fit(pd.DataFrame(X).astype({3: "Float64"}), Y, weights=weights, missing="drop")
    kept = X[2:].astype(float)
    expected = np.linalg.pinv(kept - kept.mean(axis=0), 1e-10) @ Y[2:]
    assert (fit.solver, fit.n_rows, fit.n_dropped, fit.rank) == ("dual", 28, 1, 27)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-12)
    np.testing.assert_allclose(fit.predict(kept), Y[2:], atol=1e-12)
    assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize("mean", [0, 100], ids=["in place", "in pieces"])
def test_needs_no_square_matrix_and_no_copy(mean):
    setup = f"X, y = rng.random((200, 40_000)) + {mean}, rng.random(200)"
    growth = peak_growth(setup, "assert gramfit.fit(X, y).solver == 'dual'")
    assert growth < 0.6 * (200 * 40_000 * 8)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("mean", [0, 1, 1e6])
def test_ridge_reads_for_the_means_one_product_and_one_residual(rng, intercept, mean):
    X, y = rng.standard_normal((40, 900)) + mean * intercept, rng.standard_normal(40)
    fit = gramfit.fit(X, y, alpha=2.0, intercept=intercept)
    assert (fit.solver, fit.passes, fit.rank) == ("dual", 3, 40 - intercept)
    X, y = X - X.mean(axis=0) * intercept, y - y.mean() * intercept
    expected = X.T @ np.linalg.solve(X @ X.T + 2 * np.eye(40), y)
    np.testing.assert_allclose(fit.coef, expected, atol=1e-11)


def test_cholesky_is_refused(rng):
    with pytest.raises(np.linalg.LinAlgError, match="more columns than rows"):
        gramfit.fit(rng.standard_normal((5, 600)), np.arange(5), solver="cholesky")


def test_many_targets_need_no_residual_where_rows_are_well_conditioned(rng, monkeypatch):
    X, y = rng.standard_normal((30, 90)) + 1e5, rng.standard_normal((30, 40))
    exact = gramfit.fit(X, y, alpha=2.0, refine=True)
    monkeypatch.delattr(wide, "expand")
    fit = gramfit.fit(X, y, alpha=2.0)
    assert np.abs(fit.coef - exact.coef).max() < 10.0**-fit.digits * np.abs(exact.coef).max()
    np.testing.assert_allclose(fit.rss, exact.rss, rtol=1e-9)


def test_large_means_with_no_intercept_do_not_spoil_predictions(rng):
    X = rng.random((60, 600)) * (rng.random((60, 600)) < 0.1)
    y = X @ rng.standard_normal(600) + 1e6
    X[:, 0] += 1e6
    fit, exact = (gramfit.fit(X, y, intercept=False, alpha=1.0, refine=r) for r in ("auto", True))
    assert fit.solver == "dual"
    np.testing.assert_allclose(fit.predict(X), exact.predict(X), rtol=0, atol=1e-7)

"""The first step in float32, at widths that take it. test_promise.py holds it to the promise."""

import warnings

import numpy as np
import pytest

import gramfit
from gramfit.backends.settings import current_backend
from gramfit.solve.exact import costs, plan, single

pytestmark = pytest.mark.usefixtures("backend")
N, D = 8000, 120


@pytest.fixture(autouse=True)
def narrower_data_takes_it(monkeypatch, backend):
    monkeypatch.setattr(costs, "LEAST_SINGLE_COLUMNS", 100 // current_backend().pass_cost)


@pytest.fixture
def products(monkeypatch):
    """The precision of each product of all the rows."""
    seen, rough, double = [], plan.solve_single, plan.measure
    monkeypatch.setattr(plan, "solve_single", lambda *a: seen.append(32) or rough(*a))
    monkeypatch.setattr(plan, "measure", lambda *a, **k: seen.append(64) or double(*a, **k))
    return seen


def problem(rng, n=N):
    X = rng.standard_normal((n, D))
    return X, X @ rng.standard_normal(D) + rng.standard_normal(n)


def assert_same(X, y, **options):
    fit = gramfit.fit(X, y, cov=None, **options)
    exact = gramfit.fit(X, y, refine=True, **options)
    spread = np.nanstd(X, axis=0, dtype=np.float64)
    coef, exact_coef = fit.coef.T * spread, exact.coef.T * spread
    error = np.linalg.norm(coef - exact_coef) / np.linalg.norm(exact_coef)
    assert error < 10.0**-fit.digits <= 1e-9
    np.testing.assert_allclose(fit.rss, exact.rss, rtol=1e-7)
    np.testing.assert_allclose(fit.predict(X[1:9]), exact.predict(X[1:9]), rtol=1e-8, atol=1e-8)
    assert (fit.rank, fit.n_rows) == (exact.rank, exact.n_rows)
    return fit, exact


@pytest.mark.parametrize(
    "kind", ["plain", "shifted", "float32", "columns", "weights", "ridge", "gaps", "no intercept"]
)
def test_easy_data_takes_one_product_and_one_gradient(rng, products, kind):
    X, y = problem(rng)
    X = {"shifted": X + 1e9, "float32": X.astype("f4"), "columns": X.copy("F")}.get(kind, X)
    X[0, 3] = np.nan if kind == "gaps" else X[0, 3]
    options = {
        "weights": {"weights": rng.integers(0, 4, N)},
        "ridge": {"alpha": 500.0},
        "gaps": {"missing": "drop"},
        "no intercept": {"intercept": False},
    }
    fit, exact = assert_same(X, y, **options.get(kind, {}))
    assert (products, fit.passes) == ([32, 64], 2)
    assert fit.condition == pytest.approx(exact.condition, rel=1e-3)


def test_an_exact_fit_goes_on_in_double_double(rng, products):
    X, _ = problem(rng)
    y = X @ rng.standard_normal((D, 3)) + 1e-11 * rng.standard_normal((N, 3))
    assert assert_same(X, y)[0].passes > 2
    assert products == [32, 64]


@pytest.mark.parametrize(("n", "expected"), [(N, [64, 64]), (1000, [32, 64, 64])])
@pytest.mark.parametrize("kind", ["near", "repeated", "huge", "tiny"])
def test_hard_data_falls_back_and_a_sample_shows_it_early(rng, products, kind, n, expected):
    X, y = problem(rng, n)
    a, b = X[:, :2].T
    X[:, 0] = {"near": b + 1e-4 * a, "repeated": b}.get(kind, a)
    X[:, :2] *= {"huge": 1e25, "tiny": 1e-25}.get(kind, 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.RankWarning)
        assert_same(X, y)
    assert products == expected


def test_ridge_takes_it_unasked_and_standard_errors_never(rng, products):
    X, y = problem(rng, 600)
    gramfit.fit(X, y, alpha=1.0)
    gramfit.fit(X, y)
    assert products == [32, 64]


def test_a_bad_value_is_named_by_its_own_row(rng):
    X, y = problem(rng)
    X[32, 5] = np.inf
    with pytest.raises(ValueError, match="row 32, column 5"):
        gramfit.fit(X, y, cov=None)


def test_flags_that_are_not_whole_numbers_need_no_further_pass(rng):
    """Were their roundings alike in every entry, the factor would be worse than its bound."""
    flags = rng.random((4000, 200)) < 0.4
    y = flags.sum(axis=1) + 0.1 * rng.standard_normal(len(flags))
    for level in (1.3, 1.4731, 1.55):
        assert assert_same(flags * level, y)[0].passes == 2


@pytest.mark.parametrize("alpha", [0.0, 1e-3])
def test_correlated_columns_take_it_as_a_preconditioner(rng, products, alpha):
    X, y = problem(rng, 2000)
    X = (X * np.geomspace(1, 1e-3, D)) @ np.linalg.qr(rng.standard_normal((D, D)))[0]
    assert 3 < assert_same(X, y, alpha=alpha)[0].passes < 10
    assert products == [32, 64]


def test_the_probe_finds_a_dependence_that_float32_hides(rng, products, monkeypatch):
    """The factor is given the error that its bound allows, which makes it look regular."""
    X, y = problem(rng, 2000)
    X[:, 0], measure = X[:, 1], single.measure_single

    def blurred(block):
        state = measure(block)
        state.cross[[0, 1], [1, 0]] *= 1 - 1e-5
        return state

    monkeypatch.setattr(single, "measure_single", blurred)
    assert gramfit.fit(X, y, alpha=1.0).rank == D - 1
    assert products == [32, 64]

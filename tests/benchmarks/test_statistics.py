from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import RidgeCV

import gramfit
import gramfit.sklearn
from gramfit.bench.problems import SHAPES, Shape

TALL = SHAPES[1]


@pytest.mark.parametrize(("cov", "goal"), [("classical", 50), ("HC1", 25)])
@pytest.mark.slow
def test_summary(race, problem, cov, goal):
    X, y = problem(TALL)
    design, kind = sm.add_constant(X), cov.replace("classical", "nonrobust")
    text = race(
        f"fit and summary, {cov}, {TALL}",
        lambda: str(gramfit.fit(X, y, cov=cov).summary()),
        {"statsmodels": lambda: str(sm.OLS(y, design).fit(cov_type=kind).summary())},
        at_least=goal,
        rounds=3,
    )
    assert "x31" in text


@pytest.mark.manual
def test_small_fits_with_tests(race, problem):
    X, y = problem(Shape(60, 5))
    design = sm.add_constant(X)
    values = race(
        "200 fits with t-values, 60 × 5",
        lambda: [gramfit.fit(X, y).tvalues for _ in range(200)],
        {"statsmodels": lambda: [sm.OLS(y, design).fit().tvalues for _ in range(200)]},
        at_least=1.5,
    )
    np.testing.assert_allclose(values[-1], sm.OLS(y, design).fit().tvalues)


def test_ridge_path(race, problem):
    X, y = problem(shape := Shape(500_000, 32))
    alphas = np.geomspace(1e-3, 1e6, 50)
    ours, rival = partial(gramfit.ridge_cv, X, y, alphas), partial(RidgeCV(alphas).fit, X, y)
    path = race(f"ridge_cv, 50 alphas, {shape}", ours, {"RidgeCV": rival}, at_least=50, rounds=3)
    assert path.cv_mse.min() == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])
def test_estimator(race, problem, name):
    X, y = problem(TALL)
    ours, rival = getattr(gramfit.sklearn, name)(), {"fit": partial(gramfit.fit, X, y)}
    model = race(f"{name}, {TALL}", partial(ours.fit, X, y), rival, at_most=1.15, rounds=15)
    np.testing.assert_allclose(model.coef_, rival["fit"]().coef, atol=1e-5)

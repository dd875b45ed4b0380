"""Data as users have it: correlated, dependent, float32, wide, and text."""

from functools import partial

import numpy as np
import pytest
from sklearn import linear_model

import gramfit
import gramfit.sklearn
from gramfit.bench.problems import SHAPES, Shape
from gramfit.bench.roofline import measure_roofline
from gramfit.bench.timing import race as medians
from support import realistic
from support.realistic import correlated, targets, tf_idf

pytestmark = [
    pytest.mark.filterwarnings("ignore::gramfit.RankWarning"),
    pytest.mark.filterwarnings("ignore::gramfit.ConvergenceWarning"),
]

# The condition, a change to the columns, and the most that it may cost in easy fits.
HARDER = {
    "condition 1e3": (1e3, np.asarray, 1.5),
    "condition 1e4": (1e4, np.asarray, 1.5),
    "condition 1e6": (1e6, np.asarray, 3),
    "all of a category's dummies": (1, realistic.with_all_dummies, 1.7),
    "a sum of two columns at condition 1e6": (1e6, realistic.with_a_sum, 3.5),
}


@pytest.mark.parametrize("kind", HARDER)
@pytest.mark.parametrize("shape", [Shape(1_000_000, 24), Shape(200_000, 128)], ids=str)
def test_harder_columns(race, problem, shape, kind):
    condition, change, cost = HARDER[kind]
    X, easy = change(correlated(shape.n, shape.d, condition)), partial(gramfit.fit, *problem(shape))
    ours = partial(gramfit.fit, X, targets(X))
    fit = race(f"cost of {kind}, {shape}", ours, {"easy fit": easy}, at_most=cost)
    assert fit.sigma == pytest.approx(1, rel=0.1)


def with_targets(X, k=None, used=None):
    return X, targets(X, k, used)


def wide(k):
    return with_targets(correlated(600, 1536, 30), k)


ALPHAS, TIGHT = np.geomspace(0.01, 100, 9), {"tol": 1e-10}
# The data, the arguments for both sides, and the goal.
ESTIMATORS = {
    "Ridge, 50k × 768 float32, condition 300": (
        lambda: with_targets(correlated(50_000, 768, 300, "float32")),
        {},
        1.5,
    ),
    "Ridge, 600 × 1,536, 1,000 targets": (partial(wide, 1000), {}, 1),
    "RidgeCV, 600 × 1,536, 100 targets": (partial(wide, 100), {}, 1.5),
    "RidgeCV, 5 folds, 600 × 1,536, 100 targets": (partial(wide, 100), {"cv": 5}, 1.5),
    "RidgeCV, 5 folds of TF-IDF, 2,000 rows": (
        lambda: with_targets(tf_idf(2000, 20_000)),
        {"cv": 5, "alphas": ALPHAS},
        1,
    ),
    "Lasso, 500 × 2,000": (
        lambda: with_targets(correlated(500, 2000, 1), used=20),
        {"alpha": 0.1},
        1.5,
    ),
    "Ridge, TF-IDF, 20,000 rows": (lambda: with_targets(tf_idf(20_000, 50_000)), TIGHT, 1.5),
    "Ridge, balanced one-hot CSR at tol=1e-10, 200k × 3,000": (
        lambda: with_targets(realistic.one_hot(200_000, 3, 1000)),
        TIGHT,
        1.5,
    ),
    "LinearRegression, TF-IDF with twin columns, 9,000 × 2,500": (
        lambda: with_targets(tf_idf(9000, 2495, twins=5)),
        TIGHT,
        1,
    ),
}


@pytest.mark.parametrize("label", ESTIMATORS)
@pytest.mark.manual
def test_estimator(race, label):
    (make, options, goal), name = ESTIMATORS[label], label.partition(",")[0]
    ours, twin = (getattr(module, name)(**options) for module in (gramfit.sklearn, linear_model))
    X, y = make()
    rival = {"scikit-learn": partial(twin.fit, X, y)}
    race(label, partial(ours.fit, X, y), rival, at_least=goal, rounds=5)
    assert np.linalg.norm(ours.coef_ - twin.coef_) < 0.02 * np.linalg.norm(twin.coef_)


@pytest.mark.parametrize("search", [gramfit.ridge_cv, gramfit.lasso_cv], ids=["ridge", "lasso"])
def test_tall_folds(race, problem, search):
    X, y = problem(shape := Shape(500_000, 32))
    label, rival = f"cost of {search.__name__}, {shape}", {"one fit": partial(gramfit.fit, X, y)}
    penalties = ALPHAS if search is gramfit.ridge_cv else 100
    path = race(label, partial(search, X, y, penalties, folds=5), rival, at_most=2)
    assert path.cv_mse.min() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("shape", [SHAPES[0], SHAPES[1], SHAPES[5]], ids=str)
def test_share_of_the_limit_on_avx2(benchmark, report, problem, shape):
    if "avx2" not in gramfit.info()["available_isas"]:
        pytest.skip("this CPU has no AVX2")
    ours = partial(gramfit.fit, *problem(shape))
    with gramfit.config_context(isa="avx2"):
        least, seconds = measure_roofline().least_seconds(shape), medians({"": ours}, 7)[""]
        fit = benchmark.pedantic(ours)
    report(f"share of the limit, {shape}", 100 * least / seconds, at_least=60, unit="%", isa="avx2")
    assert fit.passes == 1

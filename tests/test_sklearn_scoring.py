"""RidgeCV with any scorer, with folds of one row, and with each row's results kept."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model, metrics
from sklearn.model_selection import LeaveOneOut, ShuffleSplit, cross_val_predict

import gramfit
from gramfit.sklearn import Ridge, RidgeCV
from support.problems import conditioned, easy

pytestmark = [
    pytest.mark.usefixtures("either_backend"),
    pytest.mark.filterwarnings("ignore:The best alpha"),
]
ALPHAS = [0.1, 3, 100]
MAE = "neg_mean_absolute_error"


def assert_same_choice(options, *data, names=("alpha_", "best_score_", "coef_")):
    model = RidgeCV(ALPHAS, **options).fit(*data)
    twin = linear_model.RidgeCV(ALPHAS, **options).fit(*data)
    for name in names:
        assert np.shape(getattr(model, name)) == np.shape(getattr(twin, name))
        np.testing.assert_allclose(getattr(model, name), getattr(twin, name), rtol=1e-8)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"cv": 3},
        {"cv": 20},
        {"cv": ShuffleSplit(2, random_state=0)},
        {"cv": None},
        {"cv": None, "alpha_per_target": True},
    ],
    ids=str,
)
def test_any_scorer_chooses_as_in_scikit_learn(rng, options, weighted):
    X, y = easy(rng, 30, 5, noise=2)
    data = pd.DataFrame(X, columns=list("abcde")), np.c_[y, rng.standard_normal(30)]
    assert_same_choice(
        options | {"scoring": MAE}, *data, rng.uniform(1, 3, 30) if weighted else None
    )


def test_a_scorer_sees_the_model_of_each_fold(rng):
    def sparing(model, X, y):
        return model.score(X, y) - np.abs(model.coef_).sum() / model.alpha

    assert_same_choice({"cv": 3, "scoring": sparing}, *easy(rng, 30, 3))


def test_each_target_is_scored_alone_on_folds(rng):
    X, y = easy(rng, 30, 5)
    Y = np.c_[y, rng.standard_normal(30)]
    model = RidgeCV(ALPHAS, cv=5, scoring=MAE, alpha_per_target=True).fit(X, Y)
    alone = [RidgeCV(ALPHAS, cv=5, scoring=MAE).fit(X, column).best_score_ for column in Y.T]
    np.testing.assert_allclose(model.best_score_, alone)
    assert model.alpha_[0] < model.alpha_[1]


def test_a_scorer_without_weights_warns_and_one_without_a_value_raises(rng):
    X, y = easy(rng, 20, 2)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        RidgeCV(scoring="neg_max_error").fit(X, y, np.ones(20))
    with pytest.raises(ValueError, match="NaN for every alpha"):
        RidgeCV(scoring=lambda *_: np.nan).fit(X, y)


@pytest.mark.parametrize("cv", [7, LeaveOneOut()], ids=str)
def test_the_r2_of_folds_of_one_row_is_taken_together(rng, cv):
    X, y = easy(rng, 10, 2)
    predictions = (cross_val_predict(linear_model.Ridge(alpha), X, y, cv=cv) for alpha in ALPHAS)
    best = max(metrics.r2_score(y, each) for each in predictions)
    assert RidgeCV(ALPHAS, cv=cv).fit(X, y).best_score_ == pytest.approx(best)


@pytest.mark.parametrize("scoring", [None, "r2"])
@pytest.mark.parametrize(
    ("d", "k", "intercept"), [(3, (), True), (30, (2,), True), (30, (1,), False)]
)
def test_stored_results_are_scikit_learns(rng, d, k, intercept, scoring):
    data = rng.standard_normal((12, d)) + 3, rng.standard_normal((12, *k)), rng.uniform(1, 3, 12)
    options = {"store_cv_results": True, "fit_intercept": intercept, "scoring": scoring}
    assert_same_choice(options, *data, names=("alpha_", "best_score_", "cv_results_"))


@pytest.mark.parametrize("d", [3, 30])
def test_a_row_of_no_weight_is_not_scored_and_old_results_go(rng, d):
    X, y = easy(rng, 12, d)
    model = RidgeCV(scoring=MAE, store_cv_results=True)
    expected, score = model.fit(X, y).cv_results_, model.best_score_
    model.fit(np.r_[[np.full(d, np.nan)], X], np.r_[0, y], np.r_[0, np.ones(12)])
    np.testing.assert_allclose(model.cv_results_, np.r_[[np.full(3, np.nan)], expected])
    assert model.best_score_ == pytest.approx(score)
    assert not hasattr(model.set_params(store_cv_results=False).fit(X, y), "cv_results_")


@pytest.mark.parametrize(
    ("d", "units", "alpha"),
    [(7, 1, 1e-12), (20, 1, 1e-12), (600, 1, 1e-6), (9, np.r_[1e8, np.ones(8)], 1)],
    ids=["square", "wide", "very wide", "badly scaled"],
)
def test_leaving_one_out_of_wide_data_is_refitting(rng, d, units, alpha):
    X, y = easy(rng, 8, d)
    X = (X + 1e3) * units
    model = RidgeCV([alpha], scoring="r2", store_cv_results=True).fit(X, y)
    expected = cross_val_predict(Ridge(alpha), X, y, cv=LeaveOneOut())
    np.testing.assert_allclose(model.cv_results_[:, 0], expected, rtol=1e-7)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_leaving_one_out_of_many_columns_gives_the_fit_at_the_best(rng, form, intercept):
    X, Y = rng.random((20, 600)) * (rng.random((20, 600)) < 0.1), rng.standard_normal((20, 2))
    weights, options = rng.uniform(1, 3, 20), {"fit_intercept": intercept}
    twin = linear_model.RidgeCV(ALPHAS, **options).fit(X, Y, weights)
    model = RidgeCV(ALPHAS, **options).fit(form(X), Y, weights)
    assert (model.alpha_, model.best_score_) == (
        twin.alpha_,
        pytest.approx(twin.best_score_, 1e-10),
    )
    fit = gramfit.fit(X, Y, weights=weights, alpha=model.alpha_, intercept=intercept)
    for name in ("params", "rss", "rank"):
        np.testing.assert_allclose(getattr(model.result_, name), getattr(fit, name), atol=1e-12)


def test_leave_one_out_warns_when_rounding_decides_it(rng):
    X, y = easy(rng, 6, 9)
    with pytest.warns(gramfit.AccuracyWarning, match="leave-one-out"):
        RidgeCV([1e-12], cv=None).fit(X[[0, 1, 2, 3, 4, 4]], y)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_rows_leave_one_out_where_the_gram_matrix_cannot(rng, intercept, form):
    X, y = conditioned(rng, 14, 4, 1e7)
    weights, alphas = rng.uniform(1, 3, 14), [0, 1e-13, 1]
    model = RidgeCV(alphas, fit_intercept=intercept, scoring="r2", store_cv_results=True)
    model.fit(form(X), y, weights)
    for alpha, found in zip(alphas, model.cv_results_.T, strict=True):
        refit, params = Ridge(alpha, fit_intercept=intercept), {"sample_weight": weights}
        expected = cross_val_predict(refit, X, y, cv=LeaveOneOut(), params=params)
        assert np.linalg.norm(found - expected) < 1e-6 * np.linalg.norm(expected - y)


def test_scikit_learn_keeps_the_two_underscored_names_that_scoring_uses():
    """If this fails, mend gramfit/sklearn/_scoring.py, their only user."""
    from sklearn.utils import _safe_indexing

    assert metrics.get_scorer("neg_max_error")._score_func is metrics.max_error
    frame = pd.DataFrame({"x": [10, 11, 12]}, index=[2, 1, 0])
    assert _safe_indexing(frame, np.array([0, 2]))["x"].tolist() == [10, 12]

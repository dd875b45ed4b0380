"""The estimators with an l1 penalty or positive coefficients, against scikit-learn's."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from sklearn import config_context, exceptions, linear_model
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

import gramfit
from gramfit import sklearn as ours
from gramfit.sklearn._enet import dual_gaps
from gramfit.solve.lasso.search import problem_of
from gramfit.solve.path.folds import sample_of
from gramfit.sources.bad_values import FILL_ADVICE
from gramfit.sources.memory import MemorySource
from support.optimality import Conditions

pytestmark = pytest.mark.usefixtures("either_backend")
TIGHT = {"tol": 1e-14, "max_iter": 100_000}


def draw(rng, n=40, d=6, k=()):
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1)) / 2
    coef = np.resize([2, 0, -1, 0.3, 0, 0], (*k, 6)).T
    return X, X[:, :6] @ coef + rng.standard_normal((n, *k)) + 3, rng.uniform(0.5, 3, n)


def assert_twins(name, options, data, names=()):
    model, twin = (getattr(m, name)(**options).fit(*data) for m in (ours, linear_model))
    pairs = [(getattr(model, key), getattr(twin, key)) for key in ("coef_", "intercept_", *names)]
    for got, expected in [*pairs, (model.predict(data[0]), twin.predict(data[0]))]:
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9)
    return model, twin


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("Lasso", {}, {}),
        ("Lasso", {"fit_intercept": False}, {"k": (1,)}),
        ("Lasso", {"positive": True}, {"k": (2,)}),
        ("Lasso", {}, {"n": 20, "d": 600}),
        ("ElasticNet", {}, {"k": (2,)}),
        ("ElasticNet", {"l1_ratio": 0.1, "positive": True}, {}),
        ("ElasticNet", {"l1_ratio": 0.9}, {"n": 20, "d": 600}),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_fits_are_scikit_learns(rng, name, options, shape, weighted):
    data = draw(rng, **shape)[: 2 + weighted]
    model, twin = assert_twins(name, options | TIGHT | {"alpha": 0.3}, data, ["dual_gap_"])
    np.testing.assert_array_equal(model.sparse_coef_.indices, twin.sparse_coef_.indices)
    assert np.shape(model.n_iter_) == np.shape(twin.n_iter_)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 8}),
        ("LassoCV", {"alphas": 5, "eps": 0.02, "positive": True, "fit_intercept": False}),
        ("LassoCV", {"alphas": [0.1, 9, 0], "cv": ShuffleSplit(2, random_state=0)}),
        ("ElasticNetCV", {"alphas": 5, "cv": 3}),
        ("ElasticNetCV", {"alphas": 4, "cv": 2, "l1_ratio": [0.2, 1]}),
        ("ElasticNetCV", {"alphas": [0.05, 1], "cv": 2, "l1_ratio": [0, 0.7]}),
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
def test_searches_are_scikit_learns(rng, name, options, weighted):
    names = ["alpha_", "alphas_", "mse_path_"] + ["l1_ratio_"] * (name == "ElasticNetCV")
    assert_twins(name, options | TIGHT, draw(rng)[: 2 + weighted], names)


def test_an_elastic_net_search_on_wide_data(rng):
    options = TIGHT | {"alphas": 6, "eps": 0.1, "cv": 2, "l1_ratio": 0.8}
    assert_twins("ElasticNetCV", options, draw(rng, 20, 600), ["alpha_", "mse_path_"])


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("LassoCV", {"alphas": 5}, {}),
        ("Lasso", {"alphas": [0.1, 1], "positive": True}, {}),
        ("ElasticNetCV", {"alphas": 4, "eps": 0.2, "l1_ratio": 0.8}, {"n": 20, "d": 600}),
    ],
)
def test_paths_are_scikit_learns(rng, name, options, shape):
    X, y, _ = draw(rng, **shape)
    found = getattr(ours, name).path(X, y, **options, **TIGHT)
    if isinstance(options["alphas"], int) and sklearn.__version__.startswith(("1.7.", "1.8.")):
        options = options | {"alphas": None, "n_alphas": options["alphas"]}
    twin = getattr(linear_model, name).path(X, y, **options, **TIGHT)
    for got, expected in zip(found, twin, strict=True):
        assert got.shape == expected.shape
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9)
    with pytest.raises(TypeError, match="unexpected arguments: sample_weight"):
        ours.Lasso().path(X, y, sample_weight=y)


def test_each_ridge_penalty_of_a_path_is_refined_as_its_own(rng):
    X, y, _ = draw(rng)
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    alphas, coefs, _ = ours.ElasticNet.path(X, y, alphas=[1, 1e-7, 1e-9])
    for alpha, coef in zip(alphas, coefs.T, strict=True):
        conditions = Conditions(X, y, l1=40 * alpha, alpha=20 * alpha, intercept=False)
        assert conditions.error(coef) < 1e-9


@pytest.mark.parametrize("name", ["LassoCV", "RidgeCV"])
def test_groups_and_weights_are_routed(rng, name):
    (X, y, weights), groups = draw(rng), rng.integers(0, 6, 40)
    kind, alphas = getattr(ours, name), [0.01, 0.1]
    twin = kind(alphas=alphas, cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y, weights)
    model = kind(alphas=alphas, cv=GroupKFold(3))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(model.set_fit_request(sample_weight=True))
        pipeline.fit(X, y, groups=groups, sample_weight=weights)
        with pytest.raises(TypeError, match="groups"):
            kind(alphas=alphas).fit(X, y, groups=groups)
    score = "mse_path_" if name == "LassoCV" else "best_score_"
    np.testing.assert_array_equal(getattr(model, score), getattr(twin, score))


@pytest.mark.parametrize("ridge", [0, 20])
def test_the_dual_gap_bounds_the_excess_of_other_coefficients(rng, ridge):
    X, y, _ = draw(rng)
    best = gramfit.fit(X, y, l1=30, alpha=ridge, intercept=False)

    def objective(coef):
        return ((y - X @ coef) ** 2).sum() + ridge * coef @ coef + 30 * np.abs(coef).sum()

    sample, coef = sample_of(MemorySource(X, y), FILL_ADVICE), 0.9 * best.coef
    options = best._results.options
    gap = dual_gaps(problem_of(sample, options), options, coef[None], ((y - X @ coef) ** 2).sum())[
        0
    ]
    assert 0 < (objective(coef) - objective(best.coef)) / 80 <= gap < objective(coef) / 80


def test_positive_fits_are_those_of_nnls_at_once_and_in_chunks(rng):
    X, Y, weights = draw(rng, k=(2,))
    model, _ = assert_twins("LinearRegression", {"positive": True}, (X, Y, weights))
    assert (model.coef_[:, 2] == 0).all()
    ridge = ours.Ridge([0, 30], positive=True).fit(X[:20], Y[:20], weights[:20])
    ridge.partial_fit(scipy.sparse.csr_array(X[20:]), Y[20:], weights[20:])
    twin = linear_model.Ridge(30, positive=True, tol=1e-14).fit(X, Y[:, 1], weights)
    np.testing.assert_allclose(ridge.coef_, [model.coef_[0], twin.coef_], atol=1e-4)


def test_an_edge_of_ones_own_grid_warns_unless_nothing_is_left_to_shrink(rng):
    X, y, _ = draw(rng)
    with pytest.warns(exceptions.ConvergenceWarning, match="0.5, is the smallest"):
        ours.LassoCV(alphas=[0.5, 1, 2]).fit(X, y)
    assert ours.LassoCV(alphas=[1e-3, 0.01, 9]).fit(X, rng.standard_normal(40)).alpha_ == 9


def test_selection_searches_and_pickles(rng):
    X, y, _ = draw(rng, 300, 100)
    kept = [SelectFromModel(m.Lasso(0.2)).fit(X, y).get_support() for m in (ours, linear_model)]
    np.testing.assert_array_equal(*kept)
    search = GridSearchCV(ours.ElasticNet(), {"alpha": [0.1, 9]}, cv=2).fit(X, y)
    content = pickle.dumps(search.best_estimator_)
    assert search.best_params_ == {"alpha": 0.1}
    assert len(content) < 8 * 100**2 / 4
    np.testing.assert_array_equal(pickle.loads(content).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ours.Lasso(-1), "alpha must be"),
        (ours.Lasso(selection="best"), "selection must be"),
        (ours.ElasticNet(l1_ratio=2), "from 0 to 1"),
        (ours.LassoCV(alphas=0), "at least 1"),
        (ours.LassoCV(eps=0), "eps must be"),
        (ours.ElasticNetCV(l1_ratio=[0, 1]), "list of alphas"),
    ],
)
def test_options_that_cannot_be_met(rng, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*draw(rng))
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_a_refit_on_a_matrix_forgets_the_names_of_a_frame(rng, form):
    X, y = rng.standard_normal((20, 3)), rng.standard_normal(20)
    model = ours.Lasso(0.01).fit(pd.DataFrame(X, columns=list("abc")), y)
    assert list(model.feature_names_in_) == list("abc")
    model.fit(form(X[:, :2]), y)
    assert model.n_features_in_ == 2
    assert not hasattr(model, "feature_names_in_")

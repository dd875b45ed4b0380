import inspect
import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn import exceptions, linear_model
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import gramfit
from gramfit import sklearn as ours
from gramfit.backends.settings import current_backend
from gramfit.sklearn import GradientDescentRegressor, LinearRegression, Ridge, RidgeCV
from gramfit.sources.memory import MemorySource
from support.memory import peak_growth
from support.mixed import scattered
from support.problems import conditioned, easy, exact_fit, promise_error

ALL = [LinearRegression, Ridge, RidgeCV, GradientDescentRegressor]
TWINS = ["LinearRegression", "Ridge", "RidgeCV"]
WITH_L1 = [
    ours.Lasso(0.1),
    ours.ElasticNet(0.1),
    ours.LassoCV(alphas=2, cv=2),
    ours.ElasticNetCV(alphas=2, cv=2),
]
ALPHAS = np.geomspace(0.01, 300, 12)


def assert_same(model, twin, X, names=("coef_", "intercept_")):
    pairs = [(getattr(model, name), getattr(twin, name)) for name in names]
    for got, expected in [*pairs, (model.predict(X), twin.predict(X))]:
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-11)


def targets(rng, y, k):
    return y if k is None else y[:, None] + rng.standard_normal((len(y), k)) * 8 ** np.arange(k)


# The checks fit rank-deficient and exact data on purpose.
@pytest.mark.filterwarnings("ignore::gramfit.RankWarning", "ignore::gramfit.AccuracyWarning")
@pytest.mark.parametrize("model", [*(kind() for kind in ALL), RidgeCV(cv=5), *WITH_L1], ids=repr)
def test_scikit_learns_own_checks(either_backend, model):
    results = check_estimator(model, on_skip=None, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(r["status"] == "passed" for r in results) > 45
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize("name", [*TWINS, *(type(model).__name__ for model in WITH_L1)])
def test_every_parameter_of_scikit_learns_is_there_with_its_default(name):
    theirs, own = getattr(linear_model, name)().get_params(), getattr(ours, name)().get_params()
    settled = {key: value for key, value in theirs.items() if value not in ("deprecated", "warn")}
    differing = {key for key, value in settled.items() if own[key] != value}
    assert differing == set()
    positional = [inspect.getfullargspec(getattr(m, name)).args for m in (linear_model, ours)]
    assert positional[0] == positional[1]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("k", [None, 1, 3])
@pytest.mark.parametrize("name", TWINS)
def test_values_and_shapes_are_scikit_learns(either_backend, rng, name, k, weighted, intercept):
    X, y = easy(rng, 60, 4)
    data = X, targets(rng, y, k), rng.uniform(0.5, 3, 60) if weighted else None
    options, names = {"fit_intercept": intercept}, ["coef_", "intercept_", "n_features_in_"]
    if name == "RidgeCV":
        options, names = options | {"cv": 3}, [*names, "alpha_", "best_score_"]
    elif name == "LinearRegression":
        names += ["rank_", "singular_"]
    model, twin = (getattr(m, name)(**options).fit(*data) for m in (ours, linear_model))
    assert_same(model, twin, X, names)
    assert model.score(*data) == pytest.approx(twin.score(*data))


@pytest.mark.parametrize(
    "options",
    [
        {"cv": None},
        {"cv": None, "fit_intercept": False},
        {"cv": None, "alpha_per_target": True},
        {"cv": None, "scoring": "r2"},
        {"cv": None, "scoring": "neg_root_mean_squared_error"},
        {"cv": 3, "scoring": "neg_mean_squared_error"},
        {"cv": KFold(3), "scoring": "neg_root_mean_squared_error"},
        {"cv": KFold(3, shuffle=True, random_state=1)},
        {"cv": ShuffleSplit(2, random_state=1)},
        {"cv": TimeSeriesSplit(2)},
        {"cv": [(np.r_[:30, :10], np.r_[30:50])]},
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_ridge_cv_chooses_as_scikit_learn_does(either_backend, rng, options, weighted):
    X, y = easy(rng, 50, 6, noise=2)
    data = X, targets(rng, y, 2), rng.uniform(0.5, 3, 50) if weighted else None
    model, twin = (m.RidgeCV(ALPHAS[::2], **options).fit(*data) for m in (ours, linear_model))
    assert_same(model, twin, X, ("coef_", "intercept_", "alpha_", "best_score_"))


def test_leave_one_out_is_refitting_on_badly_scaled_and_offset_columns(either_backend, rng):
    X, y = easy(rng, 25, 3)
    X = X * [1e-7, 1e7, 1] + [0, 0, 1.7e9]
    weights = np.r_[np.ones(25), 0]
    model = RidgeCV([1e-15, 1, 1e9], cv=None, scoring="neg_mean_squared_error")
    model.fit(np.vstack([X, np.full(3, np.nan)]), np.r_[y, 0], weights)
    path = gramfit.ridge_cv(X, y, model.alphas, folds=25)
    assert model.alpha_ == path.alpha
    assert -model.best_score_ == pytest.approx(path.cv_mse.min(), rel=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "d"), [(3, 1), (90, 20), (4, 600)])
def test_the_default_leaves_one_out(either_backend, rng, n, d, weighted):
    X, y = easy(rng, n, d, noise=2)
    data = X, y, rng.uniform(0.5, 3, n) if weighted else None
    model, twin = (m.RidgeCV().fit(*data) for m in (ours, linear_model))
    assert_same(model, twin, X, ("coef_", "intercept_", "alpha_", "best_score_"))


@pytest.mark.parametrize("cv", [5, None])
def test_an_edge_of_ones_own_grid_warns_and_of_the_default_not(rng, cv):
    X = rng.standard_normal((60, 20))
    Y = np.c_[rng.standard_normal((60, 2)), X.sum(axis=1) + rng.standard_normal(60)]
    assert RidgeCV(cv=cv).fit(X, Y[:, 0]).alpha_ == 10
    with pytest.warns(exceptions.ConvergenceWarning, match="2 of 3 targets, 20, is the largest"):
        RidgeCV([1e-3, 0.5, 5, 20], cv=cv, alpha_per_target=True).fit(X, Y)


def test_ransac_takes_linear_regression(rng):
    X, y = easy(rng, 80, 2)
    y[:10] += 50
    model, twin = (
        linear_model.RANSACRegressor(m.LinearRegression(), random_state=0).fit(X, y)
        for m in (ours, linear_model)
    )
    assert_same(model.estimator_, twin.estimator_, X)
    assert not model.inlier_mask_[:10].any()


def test_a_penalty_for_each_target(rng):
    X, y = easy(rng)
    alphas, targets = [50, 0.1, 50], np.c_[y, -y, y**2]
    model = ours.Ridge(alphas).fit(X, targets)
    twin = linear_model.Ridge(np.array(alphas)).fit(X, targets)
    assert_same(model, twin, X)
    assert model.result_ is None
    with pytest.raises(ValueError, match="3 penalties, but y has 1"):
        model.fit(X, y)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["easy", "collinear", "offsets", "wide"])
def test_each_target_keeps_the_promise_at_its_own_penalty(either_backend, rng, kind, intercept):
    X, y = conditioned(rng, 40, 4, 1e7) if kind == "collinear" else easy(rng, 40, 4)
    X = X * [1e-6, 1e5, 1, 1] + [0, 0, 1.7e9, 0] if kind == "offsets" else X
    Y, weights = targets(rng, y, 6), rng.uniform(0.5, 3, 40)
    alphas = [1e-12, 3, 0, 1e9, 1e-12, 0.5]
    if kind == "wide":
        X, alphas = rng.standard_normal((40, 600)), [0.1, 3, 3, 1e3, 0.1, 7]
    model = Ridge(alphas, fit_intercept=intercept).fit(X, Y, weights)
    for j, alpha in enumerate(alphas):
        alone = gramfit.fit(X, Y[:, j], weights=weights, alpha=alpha, intercept=intercept)
        assert promise_error(model.coef_[j], alone.coef, X) <= 2e-9
        np.testing.assert_allclose(model.predict(X)[:, j], alone.predict(X), rtol=1e-6)


def test_a_target_with_no_penalty_is_told_of_a_constant_column(rng):
    X, y = easy(rng, 30, 2)
    with pytest.warns(gramfit.RankWarning, match="x2"):
        Ridge([0, 1]).fit(np.c_[X, np.ones(30)], np.c_[y, y])


def test_later_chunks_with_several_penalties_are_not_taken_for_all_rows(rng):
    X, y = easy(rng, 60, 3)
    Y, model = targets(rng, y, 3), Ridge([0, 1, 50])
    model.partial_fit(X[:30], Y[:30]).partial_fit(X[30:], Y[30:])
    assert_same(model, clone(model).fit(X, Y), X)


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("weighted", [False, True])
def test_many_targets_and_alphas_share_one_decomposition(
    either_backend, rng, monkeypatch, weighted
):
    X, alphas = rng.standard_normal((1100, 40)), np.geomspace(0.1, 1e4, 30)
    Y = X @ rng.standard_normal((40, 50)) * np.geomspace(0.01, 1, 50)
    Y += rng.standard_normal(Y.shape)
    data = X, Y, rng.uniform(0.5, 2, 1100) if weighted else None
    backend, calls = type(current_backend()), []
    for name in ("cholesky", "eigh"):
        spy = Mock(wraps=getattr(current_backend(), name))
        monkeypatch.setattr(backend, name, spy)
        calls.append(spy)
    model, twin = (
        m.RidgeCV(alphas, cv=None, alpha_per_target=True).fit(*data) for m in (ours, linear_model)
    )
    assert_same(model, twin, X, ("coef_", "intercept_", "alpha_", "best_score_"))
    assert len(set(model.alpha_)) > 10
    assert [spy.call_count for spy in calls] == [1, 1]


@pytest.mark.parametrize("intercept", [True, False])
def test_a_pickled_ridge_holds_its_gram_matrix_once(rng, intercept):
    X, y = easy(rng, 300, 100)
    model = Ridge(fit_intercept=intercept).fit(X, y)
    content = pickle.dumps(model)
    assert len(content) < 1.3 * 8 * 100**2
    revived = pickle.loads(content)
    assert (revived.result_.rank, revived.result_.condition) == (100, model.result_.condition)
    assert_same(revived.partial_fit(X, 2 * y), model.partial_fit(X, 2 * y), X)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), RidgeCV(), ours.Lasso()], ids=repr)
def test_a_pickle_of_many_columns_holds_no_square_matrix(rng, model, form):
    X, y = easy(rng, 400, 200)
    model = clone(model).fit(form(X), y)
    revived = pickle.loads(content := pickle.dumps(model))
    assert len(content) < 8 * 200**2 / 10
    np.testing.assert_array_equal(revived.predict(X), model.predict(X))
    assert getattr(revived, "rank_", 200) == 200
    assert "x199" in revived.result_.summary()


def test_many_columns_keep_their_moments_only_by_partial_fit(rng):
    X, y = easy(rng, 400, 200)
    with pytest.raises(ValueError, match="over 128 columns"):
        Ridge().fit(X, y).partial_fit(X, y)
    model = pickle.loads(pickle.dumps(Ridge().partial_fit(X[:300], y[:300])))
    assert_same(model.partial_fit(X[300:], y[300:]), Ridge().fit(X, y), X)


def test_sparse_twins_share_their_coefficient_with_no_square_matrix(rng):
    X = scipy.sparse.vstack([scipy.sparse.eye(1100)] * 2 + [scipy.sparse.eye(1100, k=1)]).tocsc()
    X, y = scipy.sparse.hstack([X, X[:, :2]]).tocsr(), rng.standard_normal(3300)
    with pytest.warns(gramfit.RankWarning, match="x1101"):
        model = LinearRegression(fit_intercept=False).fit(X, y)
    assert model.result_.solver == "cg"
    np.testing.assert_allclose(model.coef_[:2], model.coef_[-2:], rtol=1e-10)
    np.testing.assert_allclose(X.T @ (model.predict(X) - y), 0, atol=1e-9)


def test_a_pickled_search_still_knows_its_rank_and_condition(rng):
    X, y = easy(rng, 300, 100)
    model = RidgeCV().fit(X, y)
    revived = pickle.loads(content := pickle.dumps(model))
    assert len(content) < 1.3 * 8 * 100**2
    np.testing.assert_array_equal(revived.predict(X), model.predict(X))
    assert (revived.result_.rank, revived.result_.condition) == (100, model.result_.condition)


def test_pipelines_searches_clones_and_pickles(rng):
    X, y = easy(rng, 80, 3, noise=2)
    frame = pd.DataFrame(X, columns=list("abc"))
    grid = [
        {"model": [kind() for kind in ALL], "model__fit_intercept": [True, False]},
        {"model": [Ridge()], "model__alpha": [0.1, 100]},
    ]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"))
    pipeline.steps.append(("model", Ridge()))
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=3, error_score="raise").fit(frame, y)
    alone = clone(search).set_params(n_jobs=1).fit(frame, y)
    scores = search.cv_results_["mean_test_score"]
    np.testing.assert_allclose(scores, alone.cv_results_["mean_test_score"], rtol=1e-12)
    assert scores[6] == pytest.approx(scores[0], rel=1e-6)
    revived = pickle.loads(pickle.dumps(search.best_estimator_))
    np.testing.assert_array_equal(revived.predict(frame), search.predict(frame))


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("kind", [LinearRegression, Ridge])
def test_partial_fit_is_the_fit_of_all_rows_so_far(either_backend, rng, kind, start):
    X, y = easy(rng, 100, 3)
    X[:, 0] += 1.7e9
    weights = rng.uniform(0, 2, 100)
    weights[20] = 0
    model = getattr(kind(), start)(X[:20], y[:20], weights[:20])
    for rows in (slice(20, 21), slice(21, 22), slice(22, 100)):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[rows], y[rows], weights[rows])
    exact = exact_fit(X, y, weights, alpha=getattr(model, "alpha", 0))
    assert promise_error(model.coef_, exact.coef, X) <= 1e-9
    assert model.result_.n_rows == 99
    assert model.fit(X[:30], y[:30]).result_.n_rows == 30


def test_partial_fit_warns_on_data_that_needs_a_second_reading(rng):
    X, y = conditioned(rng, 200, 4, 1e6)
    model = LinearRegression().partial_fit(X[:100], y[:100])
    with pytest.warns(gramfit.AccuracyWarning):
        model.partial_fit(X[100:], y[100:])


def test_a_call_that_fails_changes_nothing(rng):
    X, y = easy(rng, 40, 3)
    model = Ridge().fit(X[:20], y[:20])
    for method, data, message in [
        (model.partial_fit, (X, np.r_[y[1:], np.nan]), "y has NaN at row 39.*Remove or fill"),
        (model.partial_fit, (X * 1e200, y), "overflow"),
        (model.partial_fit, (X[:, :2], y), "expecting 3 features"),
        (model.partial_fit, (X, np.c_[y, y]), "y has 2 column"),
        (model.fit, (np.full((40, 7), np.inf), y), "X has inf at row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            method(*data)
    assert_same(model.partial_fit(X[20:], y[20:]), Ridge().fit(X, y), X)


def test_very_wide_data_is_fitted_without_its_moments(rng):
    X, y = easy(rng, 10, 600)
    model = Ridge().fit(X, y)
    assert_same(model, linear_model.Ridge().fit(X, y), X)
    assert len(pickle.dumps(model)) < 600 * 600
    with pytest.raises(ValueError, match="too wide"):
        model.partial_fit(X, y)
    for cv in (2, KFold(2, shuffle=True, random_state=0)):
        model, twin = (m.RidgeCV([1, 1e3], cv=cv).fit(X, y) for m in (ours, linear_model))
        assert_same(model, twin, X, ("coef_", "alpha_", "best_score_"))


@pytest.mark.parametrize("form", ["array", "float32", "pandas", "polars"])
@pytest.mark.parametrize("kind", ALL)
def test_x_is_read_once_or_for_leave_one_out_twice(rng, monkeypatch, kind, form):
    X, y = easy(rng, 20_000, 16)
    names = [f"c{j}" for j in range(16)]
    data = {
        "array": lambda: X,
        "float32": lambda: X.astype(np.float32),
        "pandas": lambda: pd.DataFrame(X, columns=names).astype({"c0": np.float32}),
        "polars": lambda: pl.DataFrame(X, schema=names),
    }[form]()
    read, block = [], MemorySource._read
    monkeypatch.setattr(MemorySource, "_read", lambda s, rows: read.append(rows) or block(s, rows))
    # scikit-learn's own search for NaN would be a second reading.
    monkeypatch.delattr("sklearn.utils.validation._assert_all_finite")
    kind().fit(data, y).predict(data)
    assert sum(rows.stop - rows.start for rows in read) == len(X) * (2 if kind is RidgeCV else 1)


def test_x_is_not_copied():
    setup = """
        import pandas as pd, polars as pl
        from gramfit import sklearn as ours
        X, y = rng.standard_normal((200_000, 32)), rng.standard_normal(200_000)
        mixed = pd.DataFrame(X).astype({0: np.float32})
        forms = X, X.astype(np.float32), mixed, pl.DataFrame(X)
        def fit_all(rows):
            for data in forms:
                for name in ours.__all__:
                    grid = {"alphas": [0.1]} if name.endswith("CV") else {}
                    getattr(ours, name)(**grid).fit(data[rows], y[rows]).predict(data[rows])
        fit_all(slice(1000))
    """
    assert peak_growth(setup, "fit_all(slice(None))") < 200_000 * 32 * 4 / 2


def test_rows_pair_by_position_and_names_reach_the_summary(rng):
    X, y = easy(rng, 30, 2)
    frame = pd.DataFrame(X, columns=["area", "age"])
    model = LinearRegression().fit(frame, pd.Series(y, index=np.arange(30)[::-1]), 2.0)
    np.testing.assert_allclose(model.result_.stderr, gramfit.fit(X, y).stderr)
    assert "area" in model.result_.summary()


def test_predictions_keep_their_digits_and_follow_attributes_that_are_set(rng):
    X, y = easy(rng, 30, 2)
    far = X + 1e12
    near = LinearRegression().fit(far - 1e12, y)
    np.testing.assert_allclose(
        LinearRegression().fit(far, y).predict(far), near.predict(far - 1e12)
    )
    near.coef_[0], near.intercept_ = 0, 5
    np.testing.assert_allclose(near.predict(X), X[:, 1] * near.coef_[1] + 5)


def test_descent_reaches_ridge_and_starts_warm(either_backend, rng):
    X, y = easy(rng)
    model = GradientDescentRegressor(alpha=3, warm_start=True).fit(X, np.c_[y, -y])
    np.testing.assert_allclose(model.coef_, Ridge(3).fit(X, np.c_[y, -y]).coef_, rtol=1e-6)
    assert model.n_iter_ > 2 > model.fit(X, np.c_[y, -y]).n_iter_


def test_descent_warns_where_a_small_gradient_hides_a_large_error(rng):
    X, y = conditioned(rng, 100, 2, 1e7, noise=0)
    with pytest.warns(exceptions.ConvergenceWarning, match="far from the fit.*LinearRegression"):
        assert not GradientDescentRegressor().fit(X, y).result_.converged


def test_descent_is_seeded_and_warns_in_its_own_words(rng):
    X, y = easy(rng)
    short = GradientDescentRegressor(batch_size=8, max_iter=1, tol=None)
    seeds = [1, 1, np.random.RandomState(0), None]
    coefs = [tuple(short.set_params(random_state=seed).fit(X, y).coef_) for seed in seeds]
    assert coefs[0] == coefs[1] != coefs[2] != coefs[3]
    for category in (exceptions.ConvergenceWarning, gramfit.ConvergenceWarning):
        with pytest.warns(category, match="Raise max_iter"):
            GradientDescentRegressor(max_iter=1).fit(X, y)


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (Ridge(positive="yes"), TypeError, "positive"),
        (Ridge(solver="magic"), ValueError, "solver must be"),
        (Ridge(-1), ValueError, "alpha must be finite and at least 0"),
        (Ridge(fit_intercept="no"), TypeError, "fit_intercept"),
        (RidgeCV(store_cv_results=True, cv=3), ValueError, "needs cv=None"),
        (RidgeCV([1, -1]), ValueError, r"alphas\[1\] == -1"),
        (Ridge(positive=True, solver="svd"), ValueError, "does not support positive"),
        (RidgeCV(scoring="best"), ValueError, "not a valid scoring"),
        (RidgeCV(scoring=["r2"]), TypeError, "one name or function"),
        (RidgeCV(gcv_mode="qr"), ValueError, "gcv_mode must be"),
        (RidgeCV(cv=1), ValueError, "cv must be at least 2"),
        (RidgeCV(cv=[]), ValueError, "no splits"),
        (RidgeCV(cv=[([0, 1, 2], np.arange(0))]), ValueError, "none to test"),
        (GradientDescentRegressor(max_iter=0), ValueError, "max_iter"),
        (GradientDescentRegressor(lr=50), gramfit.DivergenceError, "stable rate"),
    ],
)
def test_options_that_cannot_be_met(rng, model, error, message):
    with pytest.raises(error, match=message):
        model.fit(*easy(rng, 20, 2))
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("form", ["csr", "csc", "dia"])
@pytest.mark.parametrize(
    "model",
    [*(kind() for kind in ALL), *WITH_L1, RidgeCV(cv=5), RidgeCV(cv=5, scoring="neg_max_error")],
    ids=repr,
)
def test_sparse_x_gives_the_dense_fit(either_backend, rng, model, form):
    X = scattered(rng, 40, 4, 0.4)
    y, sparse = X.sum(axis=1) + rng.normal(0, 0.1, 40), scipy.sparse.coo_matrix(X).asformat(form)
    fitted, twin = clone(model).fit(sparse, y), clone(model).fit(X, y)
    np.testing.assert_allclose(fitted.predict(sparse), twin.predict(X), atol=1e-6)


@pytest.mark.parametrize("columns", [False, True])
def test_pipelines_that_encode_categories(rng, columns):
    frame = pd.DataFrame({"town": rng.integers(0, 30, 300), "kind": rng.choice(list("ab"), 300)})
    y, encoder = np.sin(frame.town) + rng.standard_normal(300), OneHotEncoder()
    if columns:
        frame["area"] = y + rng.standard_normal(300)
        encoder = make_column_transformer((encoder, ["town", "kind"]), remainder=StandardScaler())
    assert scipy.sparse.issparse(encoder.fit_transform(frame))
    model, twin = (make_pipeline(encoder, m.Ridge(tol=1e-12)) for m in (ours, linear_model))
    expected = twin.fit(frame, y).predict(frame)
    np.testing.assert_allclose(model.fit(frame, y).predict(frame), expected, atol=1e-8)


def test_ridge_keeps_no_moments_of_sparse_x_unless_by_partial_fit(rng):
    X, y = scipy.sparse.csr_array(scattered(rng, 300, 100)), rng.standard_normal(300)
    model = Ridge().fit(X, y)
    assert len(pickle.dumps(model)) < 8 * 100**2 / 4
    with pytest.raises(ValueError, match="X was sparse"):
        model.partial_fit(X, y)
    assert_same(Ridge().partial_fit(X[:99], y[:99]).partial_fit(X[99:], y[99:]), model, X)


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize(
    ("solver", "form", "reported", "ran"),
    [
        ("svd", np.asarray, "svd", "pinv"),
        ("lsqr", np.asarray, "cholesky", "cholesky"),
        ("sag", np.asarray, "cholesky", "cholesky"),
        ("svd", scipy.sparse.csr_array, "svd", "pinv"),
        ("lsqr", scipy.sparse.csr_array, "cg", "cg"),
        ("sparse_cg", scipy.sparse.csr_array, "sparse_cg", "cg"),
    ],
)
def test_the_solver_is_the_one_that_ran(either_backend, rng, solver, form, reported, ran, alpha):
    X, y = easy(rng, 40, 3)
    model = Ridge(alpha, solver=solver, fit_intercept=False).fit(form(X), y)
    assert (model.solver_, model.result_.solver) == (reported, ran)
    assert_same(model, linear_model.Ridge(alpha, fit_intercept=False).fit(X, y), X)
    if form is np.asarray:
        assert model.partial_fit(X, y).solver_ == reported


def test_cholesky_on_sparse_x_solves_directly(rng):
    X, y = scipy.sparse.eye(1200, 1100, format="csr"), rng.standard_normal(1200)
    direct, iterated = Ridge(solver="cholesky").fit(X, y), Ridge().fit(X, y)
    assert (direct.solver_, iterated.solver_) == ("cholesky", "cg")
    np.testing.assert_allclose(direct.coef_, iterated.coef_, atol=1e-9)


@pytest.mark.parametrize("shape", [(4000, 20), (30, 600), (1200, 1100)])
def test_ridge_reads_sparse_x_as_often_as_fit_does(rng, shape):
    X, y = scipy.sparse.eye(*shape, format="csr"), rng.standard_normal(shape[0])
    assert Ridge().fit(X, y).n_iter_ == gramfit.fit(X, y, alpha=1.0).passes


def test_masked_input_is_refused():
    with pytest.raises(ValueError, match="masked"):
        Ridge().fit(np.ma.masked_equal(np.eye(3), 1), [1, 2, 3])


@pytest.mark.parametrize("model", [*(each() for each in ALL), *WITH_L1], ids=repr)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_category_is_told_to_use_an_encoder(model, dtype):
    X = pd.DataFrame({"town": pd.Series(["p", "q"] * 10, dtype=dtype)})
    with pytest.raises(TypeError, match=r"'town' holds \w+\. .*OneHotEncoder"):
        clone(model).fit(X, np.arange(20.0))

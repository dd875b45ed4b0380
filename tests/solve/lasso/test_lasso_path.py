"""`lasso_cv`, against refitting and least angle regression."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.linear_model import lars_path

import gramfit
import gramfit.plot
from support.folds import dealt_splits
from support.optimality import Conditions, violation

pytestmark = pytest.mark.usefixtures("either_backend")


def sample(rng, n, d):
    X = rng.standard_normal((n, d)) + rng.standard_normal((n, 1)) + 5
    return X, X[:, :3] @ [2, -1, 0.5] + 2 * rng.standard_normal(n)


@pytest.mark.parametrize(("n", "d"), [(400, 30), (20, 60), (30, 900)])
def test_the_path_is_that_of_least_angle_regression(rng, n, d):
    X, y = sample(rng, n, d)
    path = gramfit.lasso_cv(X, y, 25, folds=None)
    knots, _, coefs = lars_path(X - X.mean(axis=0), y - y.mean(), method="lasso")
    assert np.allclose(path.l1s, 2 * n * knots[0] * np.geomspace(1, 1e-3, 25))
    expected = np.transpose([np.interp(-path.l1s, -2 * n * knots, each) for each in coefs])
    assert np.allclose(path.coefs, expected, rtol=0, atol=1e-9)
    assert np.allclose(path.intercepts, y.mean() - expected @ X.mean(axis=0))
    assert not path.coefs[0].any()
    assert (path.l1, path.fit, path.cv_mse) == (None, None, None)


@pytest.mark.filterwarnings("ignore::gramfit.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "form", "options"),
    [
        ((50, 6), np.asarray, {"alpha": 3.0, "bounds": (-0.5, 1)}),
        ((50, 6), sparse.csr_array, {"intercept": False}),
        ((15, 600), np.asfortranarray, {}),
        ((15, 600), sparse.csc_array, {"bounds": (0, None)}),
    ],
)
def test_the_scores_are_those_of_refitting(rng, shape, form, options):
    X, y = sample(rng, *shape)
    X *= rng.random(shape) < 0.7
    Y, w = np.c_[y, X[:, 4] - y], rng.uniform(0.5, 2, len(y))
    path = gramfit.lasso_cv(form(X), Y, [20, 200, 60], folds=3, weights=w, **options)
    assert path.l1s.tolist() == [200, 60, 20]
    for i, l1 in enumerate(path.l1s):
        errors = []
        for train, test in dealt_splits(len(X), 3):
            fit = gramfit.fit(X[train], Y[train], weights=w[train], l1=l1, **options)
            errors.append(np.average((Y[test] - fit.predict(X[test])) ** 2, 0, w[test]))
        assert np.allclose(path.cv_mse[i], np.mean(errors, axis=0), rtol=1e-9)
        fit = gramfit.fit(X, Y, weights=w, l1=l1, **options)
        assert np.allclose(path.coefs[i], fit.coef, rtol=0, atol=1e-9)
        assert np.allclose(path.intercepts[i], fit.intercept)
    best = path.cv_mse.mean(axis=1).argmin()
    assert path.l1 == path.l1s[best]
    assert np.allclose(path.fit.coef, path.coefs[best], rtol=0, atol=1e-9)


def test_rows_sorted_by_a_category_leave_each_level_in_every_fold(rng):
    X = np.c_[np.arange(240) // 40, rng.standard_normal(240)]
    y = 8 * np.cos(2 * X[:, 0]) + X[:, 1] + rng.standard_normal(240)
    assert gramfit.lasso_cv(X, y, 20, categorical=[0]).cv_mse.min() < 1.3
    assert gramfit.lasso_cv(X, y, 20, categorical=[0], folds=X[:, 0]).cv_mse.min() > 20


@pytest.mark.parametrize(("n", "d"), [(300, 4), (100, 520)])
@pytest.mark.parametrize("unit", [1e-4, 1e-9])
def test_the_grid_goes_on_to_columns_in_small_units(rng, n, d, unit):
    X = rng.standard_normal((n, d))
    y = 5 * X[:, :3].sum(axis=1) + rng.standard_normal(n)
    X[:, 1:] *= unit
    path = gramfit.lasso_cv(X, y, 10, folds=3)
    assert path.cv_mse.min() < 3
    assert np.allclose(path.l1s[1:] / path.l1s[:-1], 1e-3 ** (1 / 9))
    assert len(path.l1s) == len(path.coefs) == len(path.intercepts) == len(path.cv_mse) > 10


def test_the_grid_ends_on_noise_and_on_an_exact_fit(rng):
    X = rng.standard_normal((200, 10))
    assert len(gramfit.lasso_cv(X, rng.standard_normal(200), 10).l1s) == 10
    exact = gramfit.lasso_cv(X, X[:, 0], 10)
    assert len(exact.l1s) < 30
    assert np.allclose(exact.fit.coef, np.eye(10)[0], atol=1e-6)


@pytest.mark.parametrize(
    "pairs",
    [[(0, 5), (0, 9)], [[0, 5], [0, 9]], ((0, None), (0, 9)), np.eye(2), [(0, 1)], [(0, 1)] * 3],
    ids=str,
)
def test_a_pair_of_bounds_for_each_feature_is_refused(rng, pairs):
    X = rng.standard_normal((20, 2))
    with pytest.raises(ValueError, match="pair for each feature"):
        gramfit.fit(X, X @ [7, 8], bounds=pairs)
    assert gramfit.fit(X, X @ [7, 10], bounds=([0, 0], [5, 9])).coef.tolist() == [5, 9]


@pytest.mark.parametrize(("dtype", "mean"), [(np.float32, 0), (np.float32, 300), (np.float16, 0)])
@pytest.mark.parametrize("sign", [1, -1])
def test_bounds_do_not_fit_the_rounding_of_dependent_columns(rng, dtype, mean, sign):
    a, b, noise = rng.standard_normal((3, 2000))
    X = (np.c_[a, b, -0.7 * (a + b)] + mean).astype(dtype)
    y = a - b + sign * noise
    fit, plain = gramfit.fit(X, y, bounds=(0, None)), gramfit.fit(X[:, :2], y)
    assert fit.coef.min() == 0
    assert fit.coef.max() < 3
    assert fit.rss == pytest.approx(plain.rss, rel=1e-3)


def test_tall_data_is_read_once(rng, capsys):
    X, y = sample(rng, 3000, 20)
    path = gramfit.lasso_cv(X, y, 20, progress=True)
    assert path.fit.passes == 1
    assert "/120" in capsys.readouterr().err
    assert np.array_equal(pickle.loads(pickle.dumps(path)).cv_mse, path.cv_mse)


def test_standardizing_makes_units_irrelevant(rng, tmp_path):
    X, y = sample(rng, 80, 8)
    units, options = 10.0 ** np.arange(-4, 4), {"alpha": 2.0, "standardize": True}
    path, other = (gramfit.lasso_cv(each, y, 12, **options) for each in (X, X * units))
    assert np.allclose(other.coefs * units, path.coefs)
    assert np.allclose(other.cv_mse, path.cv_mse)
    scaled = gramfit.fit(X / X.std(axis=0), y, l1=path.l1, alpha=2.0)
    assert np.allclose(path.fit.coef * X.std(axis=0), scaled.coef)
    path.fit.save(tmp_path / "model")
    assert "standardized" in gramfit.load(tmp_path / "model").summary()


def test_ties_all_along_the_path(rng):
    signs = np.array([[a, b, c] for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)], dtype=float)
    X = np.c_[signs, signs[:, 0], -signs[:, 1], signs[:, :2].mean(axis=1), np.ones(8)]
    y = signs.sum(axis=1)
    path = gramfit.lasso_cv(X, y, [16, 16, 12, 8, 1, 0], folds=None)
    for l1, coef in zip(path.l1s, path.coefs, strict=True):
        assert Conditions(X, y, l1=l1).violation(coef) < 1e-14


def test_the_grid_starts_where_the_bounds_let_a_coefficient_move(rng):
    X, y = sample(rng, 60, 4)
    low, high = np.array([0.5, -1, -1, -1]), np.array([0.5, 0, 1, 0])
    top = gramfit.lasso_cv(X, y, 1, folds=None, bounds=(low, high)).l1s[0]
    path = gramfit.lasso_cv(X, y, [top, 0.999 * top], folds=None, bounds=(low, high))
    assert np.count_nonzero(path.coefs, axis=1).tolist() == [1, 2]
    assert violation(X, y, path.coefs[1], path.l1s[1], 0, low, high) < 1e-13


def test_a_constant_y_and_dropped_rows(rng):
    X, _ = sample(rng, 30, 4)
    X[3, 1] = np.nan
    path = gramfit.lasso_cv(X, np.full(30, 0.1), 5, missing="drop")
    assert not path.coefs.any()
    assert not path.cv_mse.any()
    assert (path.fit.intercept, path.fit.n_dropped) == (0.1, 1)


@pytest.mark.parametrize(("l1s", "word"), [([900, 800, 700], "smallest"), ([3, 2, 1], "largest")])
def test_a_best_penalty_at_an_edge_is_pointed_out(rng, l1s, word):
    X, y = sample(rng, 300 if word == "smallest" else 40, 25)
    with pytest.warns(gramfit.ConvergenceWarning, match=f"best l1, .* is the {word}"):
        gramfit.lasso_cv(X, y, l1s)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"l1s": 0}, "at least 1"),
        ({"l1s": 0.5}, "list of penalties"),
        ({"l1s": [1, -1]}, "at least 0"),
        ({"folds": 1}, "at least 2"),
        ({"standardize": "yes"}, "True or False"),
    ],
)
def test_bad_arguments(rng, options, match):
    with pytest.raises((TypeError, ValueError), match=match):
        gramfit.lasso_cv(*sample(rng, 20, 3), **options)


def test_the_picture_has_a_line_for_each_coefficient(rng):
    X, y = sample(rng, 60, 14)
    path = gramfit.lasso_cv(X, y, 9)
    ax = gramfit.plot.path(path, ax=Figure().add_subplot())
    lines = {line.get_label(): line for line in ax.lines}
    scaled = path.coefs[:, 0] * X[:, 0].std()
    assert np.allclose(lines["x0"].get_xydata(), np.c_[path.l1s, scaled][::-1])
    assert lines[f"l1 = {path.l1:.3g}"].get_xdata()[0] == path.l1
    assert np.isfinite(ax.lines[0].get_ydata()).sum() == 9 * (path.coefs.any(axis=0).sum() - 10)

    ridge = gramfit.ridge_cv(X[:, :2], np.c_[y, -y], [5, 0])
    ax = gramfit.plot.path(ridge, target=1, ax=Figure().add_subplot())
    assert np.allclose(ax.lines[0].get_ydata(), ridge.coefs[::-1, 0, 1] * X[:, 0].std())
    assert (ax.get_xlabel(), ax.get_xscale()) == ("alpha", "symlog")
    with pytest.raises(ValueError, match="target must be below 2"):
        gramfit.plot.path(ridge, target=2)
    with pytest.raises(TypeError, match="lasso_cv or ridge_cv"):
        gramfit.plot.path(ridge.fit)


def test_categories_keep_every_level_even_one_that_a_fold_lacks(rng):
    X, y = sample(rng, 80, 3)
    codes = np.r_[5, rng.integers(0, 5, 79)]
    y, options = y + 3 * (codes == 1), {"l1s": 15, "alpha": 0.5}
    path = gramfit.lasso_cv(np.c_[X, codes], y, categorical=[3], **options)
    expected = gramfit.lasso_cv(np.c_[X, np.eye(6)[codes]], y, **options)
    assert np.allclose(path.coefs, expected.coefs, rtol=0, atol=1e-9)
    assert np.allclose(path.cv_mse, expected.cv_mse, rtol=1e-9)
    assert path.feature_names == path.fit.feature_names
    assert np.allclose(
        path.fit.predict(np.c_[X, codes]), expected.fit.predict(np.c_[X, np.eye(6)[codes]])
    )

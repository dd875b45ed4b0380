import pickle
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_score

import gramfit
from gramfit.solve.path.folding import deal
from gramfit.sources.memory import MemorySource
from support.folds import dealt_splits
from support.hard import draw, with_warnings
from support.memory import peak_growth
from support.problems import conditioned, easy, exact_fit, promise_error, remembered

pytestmark = pytest.mark.usefixtures("either_backend")
ALPHAS = [10.0, 0.0, 1e-6, 1e8, 0.1, 1e3, 10.0]
rational = np.vectorize(Fraction, otypes=[object])


@remembered
def exact_scores(X, y, alphas, folds, weights=None, intercept=True):
    """Refits each fold, and takes its residuals, in rational arithmetic."""
    w = np.ones(len(y)) if weights is None else weights
    scores = np.zeros(len(alphas))
    x, t, u = rational(X), rational(y), rational(w)
    for train, test in dealt_splits(len(X), folds):
        for i, alpha in enumerate(alphas):
            coef = exact_fit(X[train], y[train], w[train], intercept, alpha).coef
            r = t - x @ rational(coef)
            r = r - intercept * (u[train] @ r[train]) / u[train].sum()
            scores[i] += float(u[test] @ r[test] ** 2 / u[test].sum()) / folds
    return scores


def hard(kind, rng):
    X, y = easy(rng, 61, 4)
    if kind == "units":
        X = X * [1e-8, 1e7, 1, 1e-3]
    elif kind == "offsets":
        X, y = X + np.array([1.7e9, 0, -1e6, 0]), y + 1e9
    elif kind == "collinear":
        X, y = conditioned(rng, 61, 4, 1e7)
    elif kind == "nearly exact":
        X, y = easy(rng, 61, 4, noise=1e-7)
    elif kind == "wild fold":
        wild = dealt_splits(61, 3)[0][1][:10]
        X[wild] *= 1e6
        y[wild] *= 1e6
    elif kind == "sorted":
        X[:, 0] = np.arange(61)
    return X, y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "kind", ["easy", "units", "offsets", "collinear", "nearly exact", "wild fold", "sorted"]
)
def test_scores_and_coefficients_are_those_of_exact_refits(rng, kind, intercept):
    X, y = hard(kind, rng)
    path = gramfit.ridge_cv(X, y, ALPHAS, folds=3, intercept=intercept)
    expected = exact_scores(X, y, ALPHAS, 3, intercept=intercept)
    np.testing.assert_allclose(path.cv_mse, expected, rtol=1e-7)
    for alpha, coef in zip(ALPHAS, path.coefs, strict=True):
        assert promise_error(coef, exact_fit(X, y, None, intercept, alpha).coef, X) <= 1e-9
    assert path.alphas.tolist() == ALPHAS
    assert path.alpha == ALPHAS[path.cv_mse.argmin()]
    assert promise_error(path.fit.coef, path.coefs[path.cv_mse.argmin()], X) <= 2e-9


def test_hard_paths_are_right_or_warned_and_easy_ones_not_warned():
    quiet = 0
    for seed in range(24):
        problem = draw(seed, n=24, d=3, easy=seed % 4 == 0)
        X, y, weights, intercept, alpha, case = problem
        weights = None if weights is None else weights + (weights == 0)
        alphas = (alpha or len(X) * X.var(axis=0).max() or 1) * np.array([1e-18, 1])
        problem = problem._replace(weights=weights)
        options = {"weights": weights, "intercept": intercept}
        path, warned = with_warnings(gramfit.ridge_cv, X, y, alphas, folds=2, **options)
        assert not (warned and seed % 4 == 0), case
        if not warned:
            quiet += 1
            for alpha, coef in zip(alphas, path.coefs, strict=True):
                assert problem.error(coef, problem._replace(alpha=alpha).exact().coef) <= 1e-9, case
            # Rounding exact coefficients to float64 moves the predictions by this much.
            rounding = 1e-14 * (np.abs(path.coefs) @ np.abs(X - intercept * X[0]).max(axis=0))
            expected = np.sqrt(exact_scores(X, y, alphas, 2, **options))
            gap = np.abs(np.sqrt(path.cv_mse) - expected)
            assert (gap <= 1e-6 * expected + rounding).all(), case
    assert quiet > 12


@pytest.mark.parametrize(
    ("signal", "alphas", "word"),
    [
        (0.1, [1e-1, 1e-3, 1e-2], "largest"),
        (9, [10, 100, 1000], "smallest"),
        (0.3, np.geomspace(0.01, 1e6, 9), None),
        (0, np.geomspace(1, 1e8, 9), None),
        (900, np.geomspace(1e-12, 1e-8, 5), None),
        (9e9, [0, 100, 1000], None),
        (9, [10, 100], None),
    ],
    ids=["too small", "too large", "inside", "levels off", "flat", "zero", "only two"],
)
def test_a_best_alpha_at_an_edge_is_pointed_out_if_more_may_be_gained(rng, signal, alphas, word):
    X = rng.standard_normal((60, 20))
    y = signal * X.sum(axis=1) + rng.standard_normal(60)
    path, warned = with_warnings(gramfit.ridge_cv, X, y, alphas)
    assert list(warned) == [gramfit.ConvergenceWarning] * bool(word)
    assert all(f"{path.alpha:g}, is the {word} " in message for message in warned.values())


def test_scores_equal_scikit_learns(rng):
    X, y = easy(rng, 103, 6, noise=2)
    expected = [
        -cross_val_score(
            Ridge(alpha), X, y, scoring="neg_mean_squared_error", cv=dealt_splits(103, 5)
        ).mean()
        for alpha in ALPHAS
    ]
    np.testing.assert_allclose(gramfit.ridge_cv(X, y, ALPHAS).cv_mse, expected, rtol=1e-11)


@pytest.mark.filterwarnings("ignore:The best alpha")
@pytest.mark.parametrize("units", [1, np.geomspace(1e-6, 1e6, 8)], ids=["plain", "badly scaled"])
def test_large_data_is_read_once(rng, monkeypatch, units):
    X, y = easy(rng, 400_000, 8)
    X = (X + 1e4) * units
    read, block = [], MemorySource.block
    monkeypatch.setattr(MemorySource, "block", lambda s, rows: read.append(rows) or block(s, rows))
    path = gramfit.ridge_cv(X, y, np.geomspace(1e-4, 1e8, 50))
    assert sum(rows.stop - rows.start for rows in read) == len(X)
    assert path.fit.passes == 1


def test_neither_x_is_copied_nor_a_square_matrix_made_for_wide_data():
    setup = "tables = rng.standard_normal((500_000, 16)), rng.standard_normal((13, 4000))"
    work = "for X in tables: gramfit.ridge_cv(X, X[:, 0] ** 2, [1, 1000], folds=3)"
    assert peak_growth(setup, work) < 500_000 * 16 * 8 / 4


def test_a_row_has_one_fold_however_the_rows_are_cut():
    cuts = [0, 7, 30_000, 30_001, 36_100, 160_000]
    parts = [deal(cuts[i], cuts[i + 1], 3) for i in range(len(cuts) - 1)]
    np.testing.assert_array_equal(np.concatenate(parts), deal(0, cuts[-1], 3))


@pytest.mark.parametrize("folds", [2, 5, 12])
def test_folds_are_even_and_follow_no_period(folds):
    tests = [test for _, test in dealt_splits(60_001, folds)]
    assert np.ptp([len(test) for test in tests]) == 1
    for period in (2, 5, 7, 12, 24):
        counts = np.array([np.bincount(test % period) for test in tests])
        assert np.abs(counts / counts.mean() - 1).max() < 0.25


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csc_array])
def test_labels_make_the_folds(rng, form):
    X, y = easy(rng, 80, 3)
    labels = pd.Series(rng.choice(list("abcd"), 80)).where(np.arange(80) != 7)
    weights = (labels != "d") * 1.0
    path = gramfit.ridge_cv(form(X), y, [1, 30], folds=labels, weights=weights, missing="drop")
    used, options = labels.isin(list("abc")), {"scoring": "neg_mean_squared_error"}
    options |= {"cv": LeaveOneGroupOut(), "groups": labels[used]}
    expected = [-cross_val_score(Ridge(a), X[used], y[used], **options).mean() for a in (1, 30)]
    np.testing.assert_allclose(path.cv_mse, expected, rtol=1e-10)
    assert (path.fit.n_rows, path.fit.n_dropped) == (used.sum(), 1)


def test_weights_weigh_the_fits_and_the_errors(rng):
    X, y = easy(rng, 50, 3)
    weights = rng.uniform(0.1, 5, 50)
    path = gramfit.ridge_cv(X, y, ALPHAS, folds=4, weights=weights)
    np.testing.assert_allclose(path.cv_mse, exact_scores(X, y, ALPHAS, 4, weights), rtol=1e-9)


def test_dropped_rows_and_rows_of_weight_zero_are_absent(rng):
    X, y = easy(rng, 90, 3)
    kept = (np.arange(90) > 30) & (rng.random(90) < 0.8)
    expected = gramfit.ridge_cv(X[kept], y[kept], ALPHAS, folds=deal(0, 90, 5)[kept]).cv_mse
    X[~kept, 1] = np.nan
    dropped = gramfit.ridge_cv(X, y, ALPHAS, missing="drop")
    np.testing.assert_allclose(dropped.cv_mse, expected, rtol=1e-10)
    assert dropped.fit.n_dropped == np.count_nonzero(~kept)
    weighed = gramfit.ridge_cv(X, y, ALPHAS, weights=kept)
    np.testing.assert_allclose(weighed.cv_mse, expected, rtol=1e-10)


@pytest.mark.filterwarnings("ignore:The best alpha")
def test_targets_have_a_last_axis_and_share_a_penalty(rng):
    X, y = easy(rng)
    Y = np.column_stack([y, rng.standard_normal(200) * 50, X[:, 0]])
    path = gramfit.ridge_cv(X, Y, ALPHAS[2:])
    for j in range(3):
        alone = gramfit.ridge_cv(X, Y[:, j], ALPHAS[2:])
        np.testing.assert_allclose(path.cv_mse[:, j], alone.cv_mse, rtol=1e-6)
        np.testing.assert_allclose(path.coefs[..., j], alone.coefs, atol=1e-9)
    assert path.alpha == path.alphas[path.cv_mse.mean(axis=1).argmin()]


def test_frames_keep_their_names_and_chunks_do_not_move_the_folds(rng):
    X, y = easy(rng, 50_000, 2)
    frame = pd.DataFrame(X, columns=["a", "b"])
    chunks = [pl.from_pandas(frame[:23_456]), pl.from_pandas(frame[23_456:])]
    expected = gramfit.ridge_cv(X, y, ALPHAS).cv_mse
    for data in (frame, pl.concat(chunks, rechunk=False)):
        path = pickle.loads(pickle.dumps(gramfit.ridge_cv(data, y, ALPHAS)))
        np.testing.assert_allclose(path.cv_mse, expected, rtol=1e-10)
        assert path.fit.feature_names == ("a", "b")


@pytest.mark.parametrize("kind", ["dummies", "wide", "constant", "all constant", "one row each"])
def test_singular_folds(rng, kind):
    X, y = easy(rng, 12, 14 if kind == "wide" else 3)
    if kind == "dummies":
        X = np.eye(3)[np.arange(12) % 3]
    elif kind == "constant":
        X[dealt_splits(12, 3)[0][0], 0] = 0.1
    elif kind == "all constant":
        X[:] = 0.1
    folds, alphas = 12 if kind == "one row each" else 3, [1e-9, 1.0]
    path = gramfit.ridge_cv(X, y, alphas, folds=folds)
    np.testing.assert_allclose(path.cv_mse, exact_scores(X, y, alphas, folds), rtol=1e-7)


@pytest.mark.parametrize("weighted", [False, True])
def test_very_wide_data_is_refitted_only_at_the_best_penalty(rng, monkeypatch, weighted):
    monkeypatch.delattr("gramfit.solve.path.ridge.RidgeProblem.refit")
    X, y = easy(rng, 13, 4000)
    w, alphas = rng.uniform(1, 3, 13) if weighted else np.ones(13), [0.1, 1e4]
    expected = np.zeros(2)
    for train, test in dealt_splits(len(X), 3):
        for i, alpha in enumerate(alphas):
            errors = Ridge(alpha).fit(X[train], y[train], w[train]).predict(X[test]) - y[test]
            expected[i] += np.average(errors**2, weights=w[test]) / 3
    path = gramfit.ridge_cv(X, y, alphas, folds=3, weights=w if weighted else None)
    np.testing.assert_allclose(path.cv_mse, expected, rtol=1e-9)
    np.testing.assert_allclose(path.coefs[1], Ridge(1e4).fit(X, y, w).coef_, atol=1e-12)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["units", "offsets", "twin rows", "low rank"])
def test_hard_wide_paths_are_those_of_refitting(rng, kind, intercept):
    X, y = easy(rng, 12, 520)
    if kind == "units":
        X[:, 0] *= 1e5
    elif kind == "offsets":
        X += 1e4
    elif kind == "twin rows":
        X[5] = X[2]
    else:
        X = X[:, :3] @ X[:3] + 1e-4 * X
    alphas, options = [1e-7, 1e5], {"intercept": intercept}
    path = gramfit.ridge_cv(X, y, alphas, folds=2, **options)
    for alpha, coef, score in zip(alphas, path.coefs, path.cv_mse, strict=True):
        refit = partial(gramfit.fit, alpha=alpha, **options)
        assert promise_error(coef, refit(X, y).coef, X) <= 2e-9
        errors = [refit(X[a], y[a]).predict(X[b]) - y[b] for a, b in dealt_splits(12, 2)]
        assert score == pytest.approx(np.mean(np.square(errors)), rel=1e-6)


def test_dependent_columns_with_no_penalty_warn_and_get_the_least_norm(rng):
    X, y = easy(rng, 30, 2)
    X = X[:, [0, 1, 0]]
    with pytest.warns(gramfit.RankWarning):
        path = gramfit.ridge_cv(X, y, [0, 1], folds=3)
    np.testing.assert_allclose(path.cv_mse, exact_scores(X, y, [0, 1], 3), rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"alphas": []}, ValueError, "flat list"),
        ({"alphas": [[1, 2]]}, ValueError, "flat list"),
        ({"alphas": [1, -1]}, ValueError, "at least 0"),
        ({"alphas": [np.nan]}, ValueError, "finite"),
        ({"alphas": ["1"]}, TypeError, "must be a number"),
        ({"folds": 1}, ValueError, "at least 2"),
        ({"folds": np.ones(20)}, ValueError, "leaves 1 fold"),
        ({"folds": [0, 1]}, ValueError, "each of the 20 rows"),
        ({"folds": np.eye(20)[:, :2]}, ValueError, "one label for each row"),
        ({"folds": [0, 1] * 9 + [None, 1]}, ValueError, "no label at row 18"),
        ({"folds": 2.5}, TypeError, "whole number"),
        ({"folds": 10**12}, ValueError, "there are 20"),
        ({"weights": np.zeros(20)}, ValueError, "there are 0"),
        ({"weights": np.arange(20) - 1}, ValueError, "negative"),
        ({"y": np.r_[np.ones(17), np.nan, 1, 1]}, ValueError, "y has NaN at row 17"),
        ({"X": np.arange(20) * 1e200}, ValueError, "overflow"),
    ],
)
def test_bad_input(rng, options, error, message):
    X, y = easy(rng, 20, 2)
    with pytest.raises(error, match=message):
        gramfit.ridge_cv(**{"X": X, "y": y, "alphas": [1]} | options)

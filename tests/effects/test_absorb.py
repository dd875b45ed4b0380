"""Absorbed effects, against explicit dummies in exact arithmetic."""

import functools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import gramfit
from gramfit import AccuracyWarning, RankWarning
from gramfit._options import Options
from gramfit.api.fitting import fit_source
from gramfit.sources.memory import MemorySource
from support.panels import PANELS, columns_for, dummies_of, ring, with_dummies, without_singletons

pytestmark = pytest.mark.usefixtures("either_backend")


@functools.cache
def problem(name, weighted=False):
    rng = np.random.default_rng(1)
    labels = PANELS[name](rng)
    X, y = columns_for(rng, labels)
    weights = rng.choice([0, 0.5, 1, 3], len(y), p=[0.1, 0.3, 0.3, 0.3]) if weighted else None
    return X, y, labels, weights, with_dummies(X, y, labels, weights)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", PANELS)
def test_the_fit_is_that_with_dummies(name, weighted):
    X, y, labels, weights, exact = problem(name, weighted)
    fit = gramfit.fit(X, y, absorb=labels, weights=weights)
    present = len(y) if weights is None else np.count_nonzero(weights)
    assert (fit.n_rows, fit.n_singletons) == (len(exact.rows), present - len(exact.rows))
    assert fit.df_resid == exact.df_resid
    assert fit.terms == ("x0", "x1")
    assert_allclose(fit.coef, exact.coef, rtol=1e-12)
    assert_allclose(fit.rss, exact.rss, rtol=1e-12)
    assert_allclose(fit.stderr, exact.stderr(), rtol=1e-11)
    X, y, labels, w = X[exact.rows], y[exact.rows], labels[exact.rows], exact.weights
    assert_allclose(fit.r2, 1 - exact.rss / (w @ (y - np.average(y, weights=w)) ** 2))
    assert_allclose(fit.r2_within, 1 - exact.rss / (w @ exact.within[:, -1] ** 2))
    assert_allclose(fit.predict(X, absorb=labels), y - exact.residuals, atol=1e-11)
    effects = np.concatenate([values for _, values in fit.effects.values()])
    assert_allclose(X @ fit.coef + dummies_of(labels) @ effects, y - exact.residuals, atol=1e-11)


def test_likelihood_and_adjusted_r2_are_those_with_dummies():
    X, y, labels, _, exact = problem("islands")
    fit, rows = gramfit.fit(X, y, absorb=labels), exact.rows
    with pytest.warns(RankWarning):
        full = gramfit.fit(np.hstack([X[rows], dummies_of(labels[rows])]), y[rows])
    for name in ("r2_adjusted", "sigma", "loglik", "aic", "bic"):
        assert_allclose(getattr(fit, name), getattr(full, name), err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
def test_robust_errors_count_the_effects_that_are_not_nested(weighted):
    X, y, labels, weights, exact = problem("three sets", weighted)
    fit = functools.partial(gramfit.fit, X, y, absorb=labels, weights=weights)
    n, sizes = len(exact.rows), [len(set(own)) for own in labels[exact.rows].T]
    assert_allclose(fit(cov="HC0").stderr, exact.stderr(exact.rows), rtol=1e-10)
    assert_allclose(fit(cov="HC1").stderr, exact.stderr(exact.rows, n / exact.df_resid), rtol=1e-10)
    for clusters, nested in [(labels[:, 0], 0), (labels[:, 1] // 2, 1), (np.arange(50) % 7, None)]:
        count = len(set(clusters[exact.rows]))
        counted = 3 + sum(size - 1 for j, size in enumerate(sizes) if j != nested)
        wanted = exact.stderr(clusters[exact.rows], (n - 1) / (n - counted) * count / (count - 1))
        assert_allclose(fit(cov="cluster", clusters=clusters).stderr, wanted, rtol=1e-10)


def test_singletons_count_in_no_cluster_and_break_no_nesting():
    X, y, labels, _, exact = problem("tail of singletons")
    clusters = labels[:, 1] + 100 * (np.arange(len(y)) >= 30)
    fit = gramfit.fit(X, y, absorb=labels, cov="cluster", clusters=clusters)
    X, y, labels, clusters = (each[exact.rows] for each in (X, y, labels, clusters))
    without = gramfit.fit(X, y, absorb=labels, cov="cluster", clusters=clusters)
    assert fit.n_singletons == 6
    assert_allclose(fit.pvalues, without.pvalues)


def test_frequency_weights_are_repeated_rows(rng):
    X, y, labels, *_ = problem("tail of singletons")
    counts = np.r_[rng.integers(1, 4, 30), 1, 1, 2, 1, 1, 1]
    options = {"cov": "HC1", "weight_kind": "frequency"}
    fit = gramfit.fit(X, y, absorb=labels, weights=counts, **options)
    X, y, labels = (each.repeat(counts, axis=0) for each in (X, y, labels))
    repeated = gramfit.fit(X, y, absorb=labels, **options)
    assert (fit.n_singletons, fit.df_resid) == (3, repeated.df_resid)
    assert_allclose(fit.stderr, repeated.stderr)


def test_several_targets_and_missing_values():
    X, y, labels, *_ = problem("two sets")
    X, Y, floats = X.copy(), np.column_stack([y, y**2]), labels.astype(float)
    X[3, 0] = Y[7] = floats[11, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 3"):
        gramfit.fit(X, Y, absorb=labels)
    fit = gramfit.fit(X, Y, absorb=floats, missing="drop")
    assert fit.n_dropped == 3
    for j in range(2):
        exact = with_dummies(X, Y[:, j], labels, 1.0 * ~np.isin(np.arange(45), [3, 7, 11]))
        assert_allclose(fit.coef[:, j], exact.coef)
        found = fit.predict(X[exact.rows], absorb=labels[exact.rows])[:, j]
        assert_allclose(found, Y[exact.rows, j] - exact.residuals)


def test_sparse_features():
    X, y, labels, _, exact = problem("two sets")
    assert_allclose(gramfit.fit(csr_array(X), y, absorb=labels).stderr, exact.stderr())


def test_a_penalty_spares_the_effects():
    X, y, labels, _, exact = problem("chain")
    wanted = gramfit.fit(exact.within[:, :2], exact.within[:, 2], alpha=3.0)
    assert_allclose(gramfit.fit(X, y, absorb=labels, alpha=3.0).coef, wanted.coef)


@pytest.mark.parametrize("size", [1e4, 1e7, 1e10])
def test_means_and_effects_far_larger_than_the_spread_within(rng, size):
    X, y, labels, *_ = problem("three sets")
    effects = rng.standard_normal((8, 3))[labels].sum(axis=1) * size + 1e11
    X, y = X + effects[:, :2], y + effects[:, 2]
    fit, exact = gramfit.fit(X, y, absorb=labels, cov="HC0"), with_dummies(X, y, labels)
    assert_allclose(fit.coef, exact.coef, rtol=1e-12)
    assert_allclose(fit.stderr, exact.stderr(exact.rows), rtol=1e-10)


@pytest.mark.parametrize("gap", [1e-2, 1e-5, 1e-8, 1e-10])
def test_digits_never_overstate_and_few_of_them_warn(gap):
    X, y, labels, *_ = problem("chain")
    X = X @ [[1, 1], [0, gap]]
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = gramfit.fit(X, y, absorb=labels)
    assert_allclose(fit.coef, with_dummies(X, y, labels).coef, rtol=10.0**-fit.digits)
    assert [each.category for each in caught] == [AccuracyWarning] * (gap < 1e-6)


@pytest.mark.parametrize("noise", [0, 1e-7])
def test_a_nearly_exact_fit(rng, noise):
    labels = problem("three sets")[2]
    X, y = columns_for(rng, labels, noise=noise)
    fit, exact = gramfit.fit(X, y, absorb=labels), with_dummies(X, y, labels)
    assert_allclose(fit.coef, exact.coef, rtol=1e-12)
    assert_allclose(fit.rss, exact.rss, rtol=1e-6, atol=1e-27)


def test_residuals_that_are_rounding_in_a_large_y_bring_no_warning(rng):
    X, _, labels, *_ = problem("three sets")
    fit = gramfit.fit(X, X @ [1, 2] + 1e4 * labels[:, 0], absorb=labels, cov="HC1")
    assert_allclose(fit.coef, [1, 2])
    assert (fit.stderr < 1e-10).all()


def test_no_features_but_the_effects():
    _, y, labels, _, exact = problem("two sets")
    source = MemorySource(np.empty((len(y), 0)), y, absorb=labels, needs_features=False)
    fit = fit_source(source, Options(absorbed=True, cov="HC1"))
    assert_allclose(
        fit.predict(np.empty((len(exact.rows), 0)), absorb=labels[exact.rows]),
        y[exact.rows] - exact.within[:, -1],
    )
    assert "Within R-squared" in fit.summary()
    assert_allclose(fit.rss, exact.within[:, -1] @ exact.within[:, -1])
    assert fit.df_resid == exact.df_resid + 2


@pytest.mark.parametrize("workers", [12, 1500])
def test_features_that_the_effects_explain_are_named(rng, workers):
    labels = ring(rng, workers, workers // 6, 6, share=0.2, radius=2)
    labels = labels[without_singletons(labels)]
    X, y = columns_for(rng, labels, 3)
    born, bonus = rng.uniform(1950, 2000, (2, workers))[:, labels[:, 0]]
    extra = np.column_stack([born, 2020.5 + labels[:, 2] - born, X[:, 2] + bonus / 7])
    with pytest.warns(RankWarning, match="'x2', 'x3', 'x4', 'x5', alone"):
        fit = gramfit.fit(full := np.hstack([X, extra]), y, absorb=labels)
    without = gramfit.fit(X, y, absorb=labels)
    assert fit.df_resid == without.df_resid
    assert_allclose(fit.stderr, [*without.stderr[:2], *[np.nan] * 4])
    assert_allclose(fit.coef[:2], without.coef[:2])
    assert_allclose(fit.predict(full, absorb=labels), without.predict(X, absorb=labels))
    changed = full[:6] + np.eye(6) * 0.01
    found = fit.predict(changed, absorb=labels[:6], unseen="nan")
    assert np.isnan(found).tolist() == [False] * 2 + [True] * 4


def test_a_target_that_the_effects_explain():
    X, _, labels, *_ = problem("two sets")
    fit = gramfit.fit(X, labels @ [1, 3], absorb=labels)
    assert (fit.coef.tolist(), fit.rss, fit.r2) == ([0, 0], 0, 1)
    assert np.isnan(fit.r2_within)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("third", [None, "year", "region"])
def test_a_poorly_connected_ring(rng, third, weighted):
    """The oracle takes off workers by their means, and the other dummies by LAPACK."""
    labels = ring(rng, 700, 150, 4, share=0.2, radius=2)
    if third == "region":
        labels[:, 2] = (labels[:, 1] + (rng.random(2800) < 0.02) * 5) % 150 // 5
    labels = labels[:, : 3 if third else 2]
    X, y = columns_for(rng, labels)
    w = 10 ** rng.uniform(-3, 3, 2800) if weighted else np.ones(2800)
    z, by_worker = np.column_stack([X, y, dummies_of(labels[:, 1:])]), w.reshape(700, 4, 1)
    z = z.reshape(700, 4, -1)
    z -= (z * by_worker).sum(axis=1, keepdims=True) / by_worker.sum(axis=1, keepdims=True)
    z = z.reshape(2800, -1) * np.sqrt(w)[:, None]
    coef, _, rank, _ = np.linalg.lstsq(np.delete(z, 2, axis=1), z[:, 2], rcond=1e-11)
    fit = gramfit.fit(X, y, absorb=labels, weights=w)
    assert fit.df_resid == 2800 - 700 - rank
    assert_allclose(fit.coef, coef[:2], rtol=1e-10)
    residuals = (z[:, 2] - np.delete(z, 2, axis=1) @ coef) / np.sqrt(w)
    rows = without_singletons(labels)
    assert_allclose(y[rows] - fit.predict(X[rows], absorb=labels[rows]), residuals[rows], atol=1e-7)


def test_an_iteration_that_does_not_finish_is_refused(rng, monkeypatch):
    monkeypatch.setattr("gramfit.effects.system.MOST_STEPS", 1)
    labels = ring(rng, 200, 40, 4, share=0.2, radius=2)
    with pytest.raises(ValueError, match="did not reach its goal"):
        gramfit.fit(*columns_for(rng, labels), absorb=labels)


@pytest.mark.filterwarnings("ignore::gramfit.AccuracyWarning")
@pytest.mark.parametrize("heavy", [1e12, 1e17, 1e25])
def test_one_dominant_weight_gives_the_right_fit_or_none(rng, heavy):
    labels, (x, y) = rng.integers(0, 8, (200, 2)), rng.standard_normal((2, 200))
    for row in range(4):
        w = np.where(np.arange(200) == row, heavy, 1)
        X = np.column_stack([x, labels[:, 1]])
        expected = gramfit.fit(X, y, weights=w, absorb=labels[:, 0], categorical=[1]).coef[0]
        try:
            found = gramfit.fit(x, y, weights=w, absorb=labels).coef[0]
        except ValueError as error:
            assert heavy > 1e12 and "absorb one set" in str(error)  # noqa: PT017, PT018
        else:
            assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", PANELS)
def test_only_identified_predictions_are_given(name):
    X, y, labels, _, exact = problem(name)
    fit, used = gramfit.fit(X, y, absorb=labels), labels[exact.rows]
    grid = np.column_stack([axis.ravel() for axis in np.meshgrid(*map(np.unique, used.T))])
    D, wanted = dummies_of(used), dummies_of(grid)
    identified = np.abs(wanted - wanted @ np.linalg.pinv(D) @ D).max(axis=1) < 1e-9
    found = fit.predict(zeros := np.zeros((len(grid), 2)), absorb=grid, unseen="nan")
    assert_array_equal(np.isfinite(found), identified)
    effects = np.linalg.pinv(D) @ (y - X @ exact.coef)[exact.rows]
    assert_allclose(found[identified], (wanted @ effects)[identified], atol=1e-10)
    if not identified.all():
        with pytest.raises(ValueError, match=f"Row {identified.argmin()} .* not identify"):
            fit.predict(zeros, absorb=grid)


def test_later_sets_have_a_mean_of_zero_in_each_component():
    X, y, labels, weights, exact = problem("islands", weighted=True)
    levels, values = gramfit.fit(X, y, absorb=labels, weights=weights).effects["absorb1"]
    own = labels[exact.rows, 1]
    assert_array_equal(levels, np.unique(own))
    sums = np.bincount(own // 10, exact.weights * values[np.searchsorted(levels, own)])
    assert_allclose(sums, 0, atol=1e-12)


def test_what_cannot_work_is_refused():
    X, y, labels, *_ = problem("two sets")
    chain = np.column_stack([np.arange(45), np.arange(1, 46)]) // 2
    with pytest.raises(ValueError, match="each is a singleton"):
        gramfit.fit(X, y, absorb=chain)
    for options in ({"cov": "HC3"}, {"solver": "cg"}):
        with pytest.raises(ValueError, match="absorb"):
            gramfit.fit(X, y, absorb=labels, **options)
    fit = gramfit.fit(X, y, absorb=labels)
    for call in (fit.predict, fit.predict_interval, lambda X: gramfit.diagnose(fit, X, y)):
        with pytest.raises(ValueError, match="absorb"):
            call(X)
    with pytest.raises(ValueError, match="absorbed no effects"):
        gramfit.fit(X, y).predict(X, absorb=labels)


def test_dependences_among_three_sets_are_counted_in_each_connected_piece(rng):
    island, cohort, age, _ = np.indices((500, 3, 3, 2)).reshape(4, -1)
    labels = 5 * island[:, None] + np.column_stack([cohort, age, cohort + age])
    # Each island has 18 rows, and 11 levels with 3 dependences.
    fit = gramfit.fit(*rng.standard_normal((2, len(labels))), absorb=labels)
    assert fit.df_resid == 500 * (18 - 8) - 1


def test_pieces_of_a_gravity_panel_have_ranks_of_their_own(rng, monkeypatch):
    pieces = []
    for good, countries in enumerate([2, 6, 3, 7, 4]):
        a, b, year = np.indices((countries, countries, 4)).reshape(3, -1).repeat(2, axis=1)
        pieces.append(100 * good + np.column_stack([8 * a + year, 8 * b + year, 8 * a + b])[a != b])
    labels = rng.permutation(np.vstack(pieces))
    fit = functools.partial(gramfit.fit, *rng.standard_normal((2, len(labels))), absorb=labels)
    assert fit().df_resid == len(labels) - np.linalg.matrix_rank(dummies_of(labels)) - 1
    monkeypatch.setattr("gramfit.effects.structure._MOST_PROBES", 3)
    with pytest.warns(AccuracyWarning, match="df_resid may be too small"):
        fit()


def test_a_close_fit_of_repeated_rows_has_robust_errors(rng):
    labels, x = rng.integers(2, size=(40, 2)), rng.standard_normal(40)
    y = 1e5 * (x + labels[:, 0]) + rng.standard_normal(40)
    exact = with_dummies(x[:, None], y, labels)
    x, y, labels = (each.repeat(1000, axis=0) for each in (x, y, labels))
    fit = gramfit.fit(x, y, absorb=labels, cov="HC0")
    assert_allclose(fit.stderr, exact.stderr(exact.rows, 1 / 1000), rtol=1e-6)

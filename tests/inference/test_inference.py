import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import gramfit
from support.nist import correct_digits, load_nist
from support.statistics import (
    OVERALL,
    PER_TERM,
    assert_close,
    assert_same_statistics,
    uneven,
    with_constant,
)

pytestmark = pytest.mark.usefixtures("either_backend")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_statsmodels(rng, intercept, weighted):
    X, y = uneven(rng)
    weights = rng.uniform(0.2, 3, len(y)) if weighted else np.ones(len(y))
    fit = gramfit.fit(X, y, intercept=intercept, weights=weights if weighted else None)
    peer = sm.WLS(y, with_constant(X, intercept), weights).fit()
    expected = {
        "params": peer.params,
        "cov": peer.cov_params(),
        "stderr": peer.bse,
        "tvalues": peer.tvalues,
        "pvalues": peer.pvalues,
        "rss": peer.ssr,
        "r2": peer.rsquared,
        "r2_adjusted": peer.rsquared_adj,
        "sigma": np.sqrt(peer.scale),
        "sigma_mle": np.sqrt(peer.ssr / len(y)),
        "df_resid": peer.df_resid,
        "loglik": peer.llf,
        "aic": peer.aic,
        "bic": peer.bic,
        "f_statistic": peer.fvalue,
        "f_pvalue": peer.f_pvalue,
    }
    for name in PER_TERM + OVERALL:
        assert_close(getattr(fit, name), expected[name], label=name)
    assert fit.terms == ("intercept",) * intercept + ("x0", "x1", "x2")
    assert_close(fit.conf_int(0.9), peer.conf_int(0.1))
    new = rng.standard_normal((7, 3))
    prediction = peer.get_prediction(with_constant(new, intercept), weights=np.ones(7))
    for kind in ("mean", "observation"):
        bounds = prediction.conf_int(obs=kind == "observation", alpha=0.2)
        own = 1 if kind == "observation" else None
        assert_close(fit.predict_interval(new, 0.8, kind, weights=own), bounds.T)


@pytest.mark.parametrize(
    "name", ["Norris", "NoInt1", "Longley", "Filip", "Wampler1", "Wampler3", "Wampler5"]
)
def test_nist_standard_errors(public_data, name):
    data = load_nist(public_data, name)
    fit = gramfit.fit(data.X, data.y, intercept=data.intercept)
    if data.stderr.any():
        assert correct_digits(fit.stderr, data.stderr) >= (7 if name == "Filip" else 9)
    else:
        assert (fit.stderr <= 1e-15).all()


def test_least_squares_maximises_the_likelihood(rng):
    X, y = uneven(rng)
    weights = rng.uniform(0.5, 2, len(y))
    fit = gramfit.fit(X, y, weights=weights)

    def cost(point):
        spread = np.exp(point[-1]) / np.sqrt(weights)
        return -stats.norm.logpdf(y, with_constant(X) @ point[:-1], spread).sum()

    best = optimize.minimize(cost, np.zeros(5))
    ours = np.r_[fit.params, np.log(fit.sigma_mle)]
    assert_close(fit.loglik, -cost(ours), 1e-12)
    assert fit.loglik >= -best.fun - 1e-10
    np.testing.assert_allclose(best.x, ours, atol=1e-4)


def test_intervals_cover_as_they_claim(rng):
    # So few rows that normal quantiles would cover only 90%.
    trials, truth, new = 4000, np.array([1.0, 2.0, -1.0]), np.array([[1.5, -2.0]])
    X = rng.standard_normal((9, 2))
    Y = (with_constant(X) @ truth)[:, None] + rng.standard_normal((9, trials))
    fit, mean = gramfit.fit(X, Y, refine=False), with_constant(new) @ truth
    cases = [
        (fit.conf_int().transpose(1, 0, 2), truth[:, None]),
        (fit.predict_interval(new, kind="mean"), mean),
        (fit.predict_interval(new), mean + rng.standard_normal(trials)),
    ]
    for (low, high), value in cases:
        covered = ((low < value) & (value < high)).mean(axis=1)
        np.testing.assert_allclose(covered, 0.95, atol=3 * np.sqrt(0.95 * 0.05 / trials))


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
class TestEveryCovariance:
    @pytest.fixture
    def fit_rows(self, cov):
        def fit_rows(X, y, rows=slice(None), **options):
            clusters = (np.arange(len(y)) % 17)[rows] if cov == "cluster" else None
            return gramfit.fit(X[rows], y[rows], cov=cov, clusters=clusters, **options)

        return fit_rows

    def test_frequency_weights_repeat_rows(self, rng, fit_rows):
        X, y = uneven(rng)
        counts = rng.integers(0, 4, len(y))
        fit = fit_rows(X, y, weights=counts, weight_kind="frequency")
        assert_same_statistics(fit, fit_rows(X, y, np.repeat(np.arange(len(y)), counts)))

    def test_rows_of_weight_zero_are_absent(self, rng, fit_rows):
        X, y = uneven(rng)
        weights = rng.uniform(1, 2, len(y)) * (np.arange(len(y)) % 17 > 8)
        used = weights > 0
        X[~used], y[~used] = np.nan, np.inf
        expected = fit_rows(X, y, used, weights=weights[used])
        assert_same_statistics(fit_rows(X, y, weights=weights), expected)

    def test_targets_are_separate_fits(self, rng, fit_rows):
        X, y = uneven(rng)
        Y = np.column_stack([y, 1e6 * rng.standard_normal(len(y))])
        both = fit_rows(X, Y)
        for i in range(2):
            alone = fit_rows(X, Y[:, i])
            for name in {*PER_TERM, *OVERALL} - {"df_resid"}:
                assert_close(getattr(both, name)[..., i], getattr(alone, name), label=name)
            assert_close(both.conf_int()[..., i], alone.conf_int())
            assert_close(np.array(both.predict_interval(X))[..., i], alone.predict_interval(X))

    @pytest.mark.parametrize(
        ("column", "target", "weight"),
        [(1e-8, 1, 1), (1e120, 1e-120, 1), (1e-120, 1e120, 1), (1, 1, 1e200), (1, 1, 1e-200)],
    )
    def test_units_do_not_matter(self, rng, fit_rows, column, target, weight):
        X, y = uneven(rng)
        weights = rng.uniform(1, 2, len(y))
        plain = fit_rows(X, y, weights=weights)
        scaled = fit_rows(X * [1, column, 1], y * target, weights=weights * weight)
        for name in ("tvalues", "pvalues", "f_statistic", "r2"):
            assert_close(getattr(scaled, name), getattr(plain, name), label=name)

    def test_offsets_do_not_matter(self, rng, fit_rows):
        X, y = uneven(rng)
        far = 20 * X + 1.7e9
        assert_close(fit_rows(far, y).stderr[1:], fit_rows(far - 1.7e9, y).stderr[1:])

    def test_nearly_dependent_columns(self, rng, fit_rows):
        X, y = uneven(rng)
        close = np.column_stack([X[:, 0], X[:, 0] + 1e-7 * X[:, 1], X[:, 2]])
        apart = np.column_stack([X[:, 0], close[:, 1] - close[:, 0], X[:, 2]])
        fit, expected = fit_rows(close, y), fit_rows(apart, y)
        assert_close(fit.stderr[[0, 2, 3]], expected.stderr[[0, 2, 3]], 1e-7)
        assert_close(fit.f_statistic, expected.f_statistic, 1e-7)

    @pytest.mark.parametrize(
        ("extra", "unknown"),
        [
            (lambda X: X[:, 0], [1, 4]),
            (lambda X: X[:, 0] + 2, [0, 1, 4]),
            (lambda X: 1 - X[:, 2], [0, 3, 4]),
            (lambda X: np.full(len(X), 0.1), [4]),
        ],
        ids=["duplicate", "shifted", "all levels", "constant"],
    )
    def test_terms_that_are_not_identified(self, rng, fit_rows, extra, unknown):
        X, y = uneven(rng)
        X[:, 2] = rng.integers(0, 2, len(y))
        wide, reduced = np.column_stack([X, extra(X)]), fit_rows(X, y)
        with pytest.warns(gramfit.RankWarning):
            fit = fit_rows(wide, y)
        known = np.setdiff1d(range(4), unknown)
        for name in ("stderr", "tvalues", "pvalues"):
            assert np.isnan(getattr(fit, name)[unknown]).all()
            assert_close(getattr(fit, name)[known], getattr(reduced, name)[known], label=name)
        assert np.isnan(fit.cov[unknown]).all()
        assert np.isnan(fit.conf_int()[unknown]).all()
        assert_close(fit.cov[np.ix_(known, known)], reduced.cov[np.ix_(known, known)])
        for name in OVERALL:
            assert_close(getattr(fit, name), getattr(reduced, name), label=name)
        assert_close(fit.predict_interval(wide), reduced.predict_interval(X))
        assert np.isnan(fit.predict_interval(wide + np.eye(4)[3])).all()

    @pytest.mark.parametrize("shape", [(5, 8), (1, 2), (6, 600)])
    def test_no_degrees_of_freedom(self, rng, fit_rows, shape):
        X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
        with pytest.warns(gramfit.RankWarning):
            fit = fit_rows(X, y)
        assert fit.df_resid == 0
        for name in {*PER_TERM, *OVERALL} - {"params", "rss", "r2", "df_resid", "sigma_mle"}:
            assert np.isnan(getattr(fit, name)).all(), name
        assert np.isnan(fit.predict_interval(X)).all()
        assert "No degrees of freedom" in fit.summary()

    def test_constant_target(self, rng, fit_rows):
        fit = fit_rows(uneven(rng)[0], np.full(120, 0.1))
        assert (fit.stderr == 0).all()
        for name in ("r2", "r2_adjusted", "tvalues", "pvalues", "loglik", "aic", "f_pvalue"):
            assert np.isnan(getattr(fit, name)).all(), name

    def test_only_the_intercept_is_left(self, rng, fit_rows):
        y = rng.standard_normal(68)
        with pytest.warns(gramfit.RankWarning):
            fit = fit_rows(np.full(68, 3.0), y)
        assert_close(fit.stderr[0], fit_rows(np.ones(68), y, intercept=False).stderr[0])
        assert np.isnan(fit.f_statistic)

    def test_pickle_keeps_the_statistics(self, rng, fit_rows):
        fit = fit_rows(*uneven(rng))
        size = len(pickle.dumps(fit))
        assert_same_statistics(pickle.loads(pickle.dumps(fit)), fit, 0)
        assert len(pickle.dumps(fit)) == size


def test_tiny_noise_is_measured(rng):
    X, noise = rng.standard_normal((200, 3)), rng.standard_normal(200)
    fit = gramfit.fit(X, X @ [1, 2, 3] + 1e-9 * noise)
    assert_close(fit.stderr, 1e-9 * gramfit.fit(X, noise).stderr, 1e-6)


def test_an_exact_fit_finds_no_effect_in_an_idle_column(rng):
    X = rng.integers(-9, 9, (50, 2))
    fit = gramfit.fit(X, 3 * X[:, 0] + 1)
    assert fit.pvalues[1] == 0
    assert np.isnan(fit.pvalues[2])


def test_r2_is_uncentred_without_an_intercept(rng):
    X, y = uneven(rng)
    y += 100
    fit = gramfit.fit(X, y, intercept=False)
    assert_close(fit.r2, 1 - fit.rss / (y @ y))
    assert_close(fit.score(X, y), 1 - fit.rss / (len(y) * y.var()))
    assert "R-squared (uncentred)" in fit.summary()


@pytest.mark.parametrize("total", [1, 4])
def test_frequency_weights_must_leave_degrees_of_freedom(rng, total):
    X, y = uneven(rng)
    weights = np.full(len(y), total / len(y))
    with pytest.raises(ValueError, match=f"sum to {total}, which leaves no degrees of freedom"):
        gramfit.fit(X, y, weights=weights, weight_kind="frequency")
    assert gramfit.fit(X, y, weights=weights).df_resid == len(y) - 4


@pytest.mark.parametrize(("options", "word"), [({"alpha": 1}, "ridge"), ({"solver": "cg"}, "cg")])
def test_statistics_that_are_not_valid_are_refused(rng, options, word):
    X, y = uneven(rng)
    fit = gramfit.fit(X, y, **options)
    for name in {*PER_TERM, *OVERALL} - {"params", "rss", "r2", "loglik", "sigma_mle"}:
        with pytest.raises(ValueError, match=word):
            getattr(fit, name)
    for call in (fit.conf_int, lambda: fit.predict_interval(X)):
        with pytest.raises(ValueError, match=word):
            call()
    assert "not available" in fit.summary()
    assert word in fit.summary()
    assert "std err" not in fit.summary()


def test_the_likelihood_needs_least_squares_but_no_factor(rng):
    X, y = uneven(rng)
    assert_close(gramfit.fit(X, y, solver="cg").loglik, gramfit.fit(X, y).loglik)
    with pytest.raises(ValueError, match="ridge"):
        _ = gramfit.fit(X, y, alpha=1).loglik


def test_interval_arguments_are_checked(rng):
    X, y = uneven(rng)
    fit = gramfit.fit(X, y)
    for level in (0, 1, 95, np.nan):
        with pytest.raises(ValueError, match="level"):
            fit.conf_int(level)
    with pytest.raises(ValueError, match="kind"):
        fit.predict_interval(X, kind="confidence")
    assert fit.predict_interval(X[:0])[0].shape == (0,)


def test_a_fit_is_immutable(rng):
    fit = gramfit.fit(*uneven(rng))
    with pytest.raises(AttributeError, match="immutable"):
        fit.coef = 0
    for name in ("coef", *PER_TERM):
        with pytest.raises(ValueError, match="read-only"):
            getattr(fit, name)[0] = 0


@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("terms", ["dummies", "constant", "shares", "category", "formula"])
def test_r2_and_f_are_centred_when_the_terms_span_a_constant(rng, terms, cov, tmp_path):
    (x, y), g = rng.standard_normal((2, 90)), np.arange(90) % 3
    y += 1e4 + g
    dummies, options = np.eye(3)[g], {"cov": cov, "weights": rng.uniform(1, 2, 90)}
    usual = gramfit.fit(np.column_stack([x, dummies[:, 1:]]), y, **options)
    if terms == "formula":
        fit = gramfit.fit_formula("y ~ 0 + x + C(g)", {"x": x, "g": g, "y": y}, **options)
    elif terms == "category":
        fit = gramfit.fit({"x": x, "g": g}, y, categorical="g", intercept=False, **options)
    else:
        mix = {"dummies": np.eye(3), "constant": np.tri(3) * 0.1, "shares": rng.random((3, 3))}
        fit = gramfit.fit(np.column_stack([x, dummies @ mix[terms]]), y, intercept=False, **options)
    fit.save(tmp_path / "fit")
    for name in ("r2", "r2_adjusted", "f_statistic", "f_pvalue"):
        assert_close(
            getattr(gramfit.load(tmp_path / "fit"), name), getattr(usual, name), label=name
        )
    assert "uncentred" not in fit.summary()


def test_columns_that_are_only_near_a_constant_span_none(rng):
    X, y = uneven(rng)
    flags = np.column_stack([np.arange(len(y)) % 2, np.arange(len(y)) // 2 % 2])
    for table, alpha in ((X + np.r_[1e9, 0, 0], 0), (flags, 0), (flags, 1)):
        fit = gramfit.fit(table, y, intercept=False, alpha=alpha)
        assert_close(fit.r2, 1 - fit.rss / (y @ y))


@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("terms", ["dummies", "constant in each group"])
def test_groups_and_windows_centre_r2_too(rng, terms, alpha):
    (x, y), rows = rng.normal([[0], [50]], size=(2, 90)), np.arange(90)
    X = np.column_stack([x, np.eye(3)[rows % 3] if terms == "dummies" else 1 + rows // 30])
    options = {"intercept": False, "alpha": alpha}
    alone = gramfit.fit(X[60:], y[60:], **options)
    assert_close(alone.r2, 1 - alone.rss / (30 * y[60:].var()))
    groups = gramfit.fit_groups(X, y, rows // 30, **options)
    assert_close([groups.r2[2], groups[2].r2], [alone.r2] * 2)
    assert_close(gramfit.fit_rolling(X, y, 30, **options).r2[-1], alone.r2)
    if not alpha:
        assert_close(groups[2].f_pvalue, alone.f_pvalue)


def test_r2_is_centred_for_a_solver_that_keeps_no_cross_products(rng):
    frame = {"g": np.arange(90) % 3, "x": rng.normal(size=90), "y": rng.normal(50, size=90)}
    fit = gramfit.fit_formula("y ~ 0 + x + C(g)", frame, solver="cg")
    assert_close(fit.r2, gramfit.fit_formula("y ~ x + C(g)", frame).r2)

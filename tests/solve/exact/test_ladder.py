"""The accuracy promise, against exact arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit.solve.exact import krylov, refine
from support.problems import assert_promise, conditioned, easy, exact_fit, promise_error

pytestmark = pytest.mark.usefixtures("backend")

# Fits of up to 2**15 numbers always refine, so both sides of that line are tested.
SIZES = [60, 9000]


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("condition", [1, 1e3, 1e5, 1e7, 1e9, 1e10])
@pytest.mark.parametrize("noise", [0, 1e-9, 10])
@pytest.mark.sweep
def test_the_promise_holds_at_every_condition(rng, n, condition, noise):
    X, y = conditioned(rng, n, 5, condition, noise)
    fit = gramfit.fit(X, y)
    assert_promise(fit, X, y)
    assert fit.rank == 5
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    assert fit.condition == pytest.approx(np.linalg.cond(scaled), rel=1e-2)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("condition", [10, 1e9])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alpha", [0, 1e-14, 3.0, 1e12])
@pytest.mark.sweep
def test_the_promise_holds_with_weights_and_ridge(rng, n, condition, intercept, alpha):
    X, y = conditioned(rng, n, 4, condition)
    X *= [1, 1e3, 1e-3, 7]
    options = {"weights": rng.uniform(0, 5, n), "intercept": intercept, "alpha": alpha}
    fit = gramfit.fit(X, y, **options)
    exact = assert_promise(fit, X, y, **options)
    assert fit.intercept == pytest.approx(exact.intercept, rel=1e-7)


def test_each_rung_is_climbed_only_when_needed(rng):
    climbs = []
    for condition in [3, 1e4, 1e9]:
        fit = gramfit.fit(*conditioned(rng, 20_000, 6, condition))
        climbs.append((fit.solver, fit.passes))
    assert climbs[:2] == [("cholesky", 1), ("cholesky", 2)]
    assert climbs[2] in [("cholesky-qr", 3), ("cholesky-qr", 4)]


def test_refine_true_gives_the_last_digit(rng):
    X, y = conditioned(rng, 9000, 5, 1e6)
    X += 1000
    fit, exact = gramfit.fit(X, y, refine=True), exact_fit(X, y)
    assert_allclose([*fit.coef, fit.intercept], [*exact.coef, exact.intercept], rtol=3e-16)


@pytest.mark.parametrize("condition", [1e4, 1e5, 1e6])
def test_one_pass_never_claims_more_digits_than_it_has(rng, condition):
    X, y = conditioned(rng, 3000, 5, condition)
    with pytest.warns(gramfit.AccuracyWarning, match=r"Trust about \d+ digits") as caught:
        fit = gramfit.fit(X, y, refine=False)
    assert fit.passes == 1
    assert caught[0].filename == __file__
    digits = int(str(caught[0].message).split()[2])
    assert promise_error(fit.coef, exact_fit(X, y).coef, X) <= 10.0**-digits


def test_one_pass_says_that_it_cannot_tell_near_from_exact_dependence(rng):
    X, y = conditioned(rng, 3000, 3, 1e9)
    with pytest.warns(gramfit.RankWarning), pytest.warns(gramfit.AccuracyWarning, match="nearly"):
        gramfit.fit(X, y, refine=False)


def test_one_pass_says_when_rss_is_lost(rng):
    X, y = easy(rng, noise=1e-9)
    with pytest.warns(gramfit.AccuracyWarning, match="RSS"):
        assert gramfit.fit(X, y, refine=False).rss >= 0


def test_a_condition_past_the_limit_warns(rng):
    X, y = conditioned(rng, 500, 2, 1e13)
    with pytest.warns(gramfit.RankWarning), pytest.warns(gramfit.AccuracyWarning):
        gramfit.fit(X, y)


@pytest.mark.parametrize("n", [60, 20_000])
class TestHardColumns:
    def test_a_huge_column_beside_a_flag(self, rng, n):
        X = np.column_stack([1e7 * rng.standard_normal(n), rng.integers(0, 2, n)])
        y = X @ [3e-7, 2] + rng.standard_normal(n)
        fit = gramfit.fit(X, y)
        assert fit.rank == 2
        assert_allclose(fit.coef, exact_fit(X, y).coef, rtol=1e-10)

    def test_epoch_seconds(self, rng, n):
        X = 1.7e9 + rng.uniform(0, 60, (n, 2))
        y = (X - 1.7e9) @ [0.5, -2] + rng.standard_normal(n)
        fit, shifted = gramfit.fit(X, y), gramfit.fit(X - 1.7e9, y)
        assert_allclose(fit.coef, shifted.coef, rtol=1e-12)
        assert_allclose(fit.predict(X), shifted.predict(X - 1.7e9), rtol=0, atol=1e-11)

    def test_a_signal_in_a_gap_of_1e_7(self, rng, n):
        x, gap = rng.standard_normal((2, n))
        X, y = np.column_stack([x, x + 1e-7 * gap]), gap + 0.01 * rng.standard_normal(n)
        fit = gramfit.fit(X, y)
        assert fit.rank == 2
        assert_promise(fit, X, y)

    def test_one_row_outweighs_the_rest(self, rng, n):
        X, y = easy(rng, n, 3)
        weights = np.ones(n)
        X[7] += 1e6
        weights[7] = 1e24
        assert_promise(gramfit.fit(X, y, weights=weights), X, y, weights=weights)

    def test_a_target_with_no_signal(self, rng, n):
        X, y = easy(rng, n, 3)
        y = y - gramfit.fit(X, y).predict(X)
        assert_promise(gramfit.fit(X, y), X, y)

    @pytest.mark.parametrize("scale", [1e-120, 1e120])
    def test_extreme_units(self, rng, n, scale):
        X, y = easy(rng, n, 3)
        fit = gramfit.fit(X * [scale, 1, 1 / scale], y)
        assert_allclose(fit.coef * [scale, 1, 1 / scale], gramfit.fit(X, y).coef, rtol=1e-11)


def test_float32_far_from_zero_is_fitted_in_float64(rng):
    X = (1000 + rng.standard_normal((300_000, 4))).astype(np.float32)
    y = (X @ [1, 2, 3, 4] + rng.standard_normal(len(X))).astype(np.float32)
    wide = X.astype(float)
    expected = np.linalg.lstsq(wide - wide.mean(axis=0), y - y.mean(dtype=float), rcond=None)[0]
    assert_allclose(gramfit.fit(X, y).coef, expected, rtol=1e-11)


def test_several_targets_each_get_their_own_fit(rng):
    X, y = conditioned(rng, 4000, 4, 1e8)
    Y = np.column_stack([y, X[:, 0], rng.standard_normal(len(y))])
    fit = gramfit.fit(X, Y)
    assert (fit.coef.shape, fit.intercept.shape, fit.rss.shape) == ((4, 3), (3,), (3,))
    for j in range(3):
        assert promise_error(fit.coef[:, j], exact_fit(X, Y[:, j]).coef, X) < 1e-9


def test_a_constant_target(rng):
    fit = gramfit.fit(easy(rng)[0], np.full(200, 0.1))
    assert_array_equal(fit.coef, 0)
    assert (fit.intercept, fit.rss) == (0.1, 0)
    assert np.isnan(fit.r2)


@pytest.mark.parametrize("solver", ["cholesky", "pinv"])
def test_a_named_solver_keeps_the_promise(rng, solver):
    X, y = easy(rng, 9000)
    fit = gramfit.fit(X, y, solver=solver)
    assert fit.solver == solver
    assert_promise(fit, X, y)


def test_one_pass_keeps_the_promise_on_columns_of_two_values(rng):
    """Equal terms all round the same way, so their errors add up faster than random ones."""
    n, passes = 100_000, set()
    for unlike in np.repeat([4, 12, 24, 36, 60], 3):
        flags = np.repeat(rng.random((n, 1)) < 0.5, 2, axis=1)
        flags[:unlike, 0] ^= True
        levels = rng.uniform(0.1, 1, 2)
        fit = gramfit.fit(flags * levels, flags @ [1.0, 1.0] + (np.arange(n) % 2))
        rows, counts = np.unique(flags @ [1, 2] + 4 * (np.arange(n) % 2), return_counts=True)
        bits = rows[:, None] >> np.arange(3) & 1
        exact = exact_fit(bits[:, :2] * levels, bits.sum(axis=1), weights=counts)
        assert promise_error(fit.coef, exact.coef, flags * levels) <= 1e-9
        passes.add(fit.passes)
    assert passes == {1, 2}


@pytest.mark.filterwarnings("ignore::gramfit.AccuracyWarning")
def test_digits_allow_for_a_few_rows_repeated_and_for_weights_that_move_the_mean(rng):
    for trial in range(150):
        X, y = rng.standard_normal((4, 2)), rng.standard_normal(4)
        X[:, 0] = X[:, 1] + X[:, 0] * 10 ** -rng.uniform(0, 2.5)
        weights, rows = 10 ** rng.uniform(-1.5, 1.5, 4), np.sort(np.arange(8000) % 4)
        fit = gramfit.fit(X[rows], y[rows], weights=weights[rows], refine=False)
        exact = exact_fit(X, y, weights=weights).coef
        spread = np.sqrt(weights @ (X - np.average(X, axis=0, weights=weights)) ** 2)
        error = np.linalg.norm((fit.coef - exact) * spread) / np.linalg.norm(exact * spread)
        assert error <= 10.0**-fit.digits, trial


@pytest.mark.parametrize("n", [60, 40_000])
@pytest.mark.parametrize("alpha", [0.0, 1.0])
def test_no_intercept_on_a_column_that_is_nearly_all_mean(rng, n, alpha):
    """Scaled by so small a spread, a real coefficient lies below the rounding in y."""
    x, y = 1e13 + rng.standard_normal(n), rng.standard_normal(n)
    y += 1e-11 - y.mean()
    fit = gramfit.fit(x, y, intercept=False, alpha=alpha)
    exact = assert_promise(fit, x, y, intercept=False, alpha=alpha)
    assert_allclose(fit.coef, exact.coef, rtol=10.0**-fit.digits)


def correlated(rng, n, d, condition, noise):
    rotation = np.linalg.qr(rng.standard_normal((d, d)))[0]
    X = (rng.standard_normal((n, d)) * np.geomspace(1, 1 / condition, d)) @ rotation + 3
    return X, X @ rng.standard_normal(d) + noise * rng.standard_normal(n)


@pytest.fixture
def passes(monkeypatch):
    """The kind of each pass of residuals."""
    seen = []

    def spy(owner, name, kind):
        real = getattr(owner, name)

        def run(*args, compensated=False):
            seen.append("compensated" if compensated else kind)
            return real(*args, **({"compensated": True} if compensated else {}))

        monkeypatch.setattr(owner, name, run)

    spy(refine, "_gradient", "float64")
    spy(refine, "block_residual_sums", "doubled")
    spy(krylov, "_products", "float64")
    return seen


@pytest.mark.parametrize(
    ("condition", "noise", "shift", "kind"),
    [
        (1e3, 1e-3, 0, "float64"),
        (1e4, 1, 0, "compensated"),
        (1e7, 1, 0, "compensated"),
        (1e4, 1, 1e10, "doubled"),
    ],
)
def test_refinement_takes_the_cheapest_arithmetic_that_will_do(
    rng, passes, condition, noise, shift, kind
):
    X, y = correlated(rng, 9000, 4, condition, noise)
    X += shift
    fit = gramfit.fit(X, y, cov=None)
    assert set(passes) == {kind}
    assert_promise(fit, X, y)


@pytest.mark.parametrize("kind", ["dummies", "sum", "shifted sum"])
def test_one_float64_pass_confirms_a_dependence(rng, passes, kind):
    X, y = correlated(rng, 9000, 3, 3, 1)
    X = np.round(X * 1024) + (kind == "shifted sum") * 2.0**40
    more = np.eye(3)[np.arange(9000) % 3] * 1024 if kind == "dummies" else X[:, 0] + X[:, 1]
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(X := np.c_[X, more], y)
    assert (passes, fit.passes) == (["float64"], 2)
    assert_promise(fit, X, y)

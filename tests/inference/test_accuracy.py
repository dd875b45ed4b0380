"""Standard errors of every kind are within 1e-6 of the exact ones, or come with a warning."""

import functools

import numpy as np
import pytest

import gramfit
from support.covariances import KINDS, exact_errors, options_of
from support.hard import draw, with_warnings
from support.problems import conditioned
from support.statistics import assert_close

pytestmark = pytest.mark.usefixtures("either_backend")
# So many copies of a problem's rows are past the size that is solved to the last digit.
LARGE = 420


def fit_of(X, y, cov, groups, weights=None, copies=1, **options):
    X, y, weights = (
        None if each is None else np.repeat(each, copies, axis=0) for each in (X, y, weights)
    )
    return gramfit.fit(X, y, weights=weights, **options_of(cov, groups, copies), **options)


@functools.cache
def case(seed, easy, copies):
    problem, rng = draw(seed, n=40, easy=easy, penalty=False), np.random.default_rng(seed)
    X, y, weights, intercept = problem[:4]
    groups = np.arange(40) % rng.choice([2, 7, 40])
    if not easy and (twist := rng.integers(4)) < 2:
        X = X.copy()
        if twist:  # a far row, whose leverage is near 1
            X[5, 0] += X[:, 0].std() * 10 ** rng.uniform(1, 6)
        else:  # two groups with their own level, one far quieter than the other
            X[:, 0] = np.arange(40) < 20
            X[20:, 1:] = 0
            y = np.where(X[:, 0], y, y * 10 ** -rng.uniform(1, 9))
    exact = exact_errors(X, y, weights, intercept, groups, copies)
    return problem._replace(X=X, y=y), groups, exact


def check(seed, cov, copies, easy=False, **options):
    """Whether the standard errors came with no warning, and so had to be right."""
    (X, y, weights, intercept, _, traits), groups, (rank, exact) = case(seed, easy, copies)

    def work():
        fit = fit_of(X, y, cov, groups, weights, copies, intercept=intercept, **options)
        return fit, fit.stderr

    try:
        (fit, found), warned = with_warnings(work)
    except np.linalg.LinAlgError as error:
        if intercept or easy or "means are so large" not in str(error):
            raise
        return False
    assert set(warned) <= {gramfit.RankWarning, gramfit.AccuracyWarning}, traits
    if gramfit.AccuracyWarning in warned or fit.rank != rank:
        assert warned, traits
        return False
    if fit.rss <= 1e-30 * np.sum(
        (y - intercept * y.mean()) ** 2 * (1 if weights is None else weights)
    ):
        return False
    excused = (gramfit.RankWarning in warned) | (exact[cov] < 1e-9 * exact["classical"])
    # A cluster counts as lone if one of its rows, with its copies, has a leverage this near 1.
    excused |= cov in ("cluster", "two-way") and exact["greatest leverage"] * copies > 1 - 1e-14
    checked = ~(np.isnan(found) & excused)
    assert_close(found[checked], exact[cov][checked], 1e-6, f"{cov} {copies=} {traits}")
    return True


@pytest.mark.parametrize("cov", KINDS)
@pytest.mark.sweep
def test_small_fits_are_right_or_warn(cov):
    assert sum(check(seed, cov, 1) for seed in range(40)) >= 20


@pytest.mark.parametrize("cov", KINDS)
def test_large_fits_are_right_or_warn(cov):
    start = 100 + 5 * KINDS.index(cov)
    assert sum(check(seed, cov, LARGE) for seed in range(start, start + 5)) >= 1


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_fits_without_refinement_are_right_or_warn(cov):
    assert sum(check(seed, cov, 1, refine=False) for seed in range(40)) >= 4


@pytest.mark.parametrize("cov", KINDS)
def test_easy_fits_never_warn(cov):
    for seed in range(12):
        assert check(seed, cov, 1 if seed else LARGE, easy=True)


@pytest.mark.parametrize("cov", KINDS)
def test_an_easy_large_fit_reads_the_rows_once_more_at_most(rng, cov):
    X, y = conditioned(rng, 20_000, 4, 10)
    fit = fit_of(X + 1e6, y + 1e6, cov, rng.integers(0, 100, len(y)))
    assert fit.passes == 1 + (cov != "classical") + (
        cov == "two-way"
    )  # its cells have several rows


@pytest.mark.parametrize("cov", KINDS[1:])
@pytest.mark.parametrize("apart", [2e-4, 1e-5])
def test_correlated_features_need_no_careful_passes(rng, cov, apart):
    a, b, c, noise = rng.standard_normal((4, 40))
    X, y = np.column_stack([a, a + apart * b, c]) + 3, a + c + noise
    weights, groups = rng.uniform(1, 3, 40), np.arange(40) % 7
    fit = fit_of(X, y, cov, groups, weights, LARGE)
    exact = exact_errors(X, y, weights, True, groups, LARGE)[1][cov]
    assert_close(fit.stderr, exact, 1e-6)
    assert fit._results.robust_error[0, 1] > 0  # careful passes square nothing
    assert fit.passes <= 5 + (cov == "two-way")


def test_correlated_features_beside_effects_take_one_more_pass(rng):
    (a, b, noise), unit = rng.standard_normal((3, 40_000)), np.arange(40_000) // 20
    options = {"absorb": {"unit": unit, "year": np.arange(40_000) % 20}, "clusters": unit}
    X, y = np.column_stack([a, a + 4e-4 * b]), a + noise
    fit = gramfit.fit(X, y, cov="cluster", **options)
    plain = gramfit.fit(np.column_stack([a, b]), y, cov="cluster", **options)
    assert_close(fit.coef[1], plain.coef[1] / 4e-4, 1e-8)
    assert_close(fit.stderr[1], plain.stderr[1] / 4e-4, 1e-6)
    assert fit.passes == plain.passes + 1  # to refine both the coefficients and the factor


@pytest.mark.parametrize("cov", KINDS)
def test_a_mean_that_is_rounded_by_much_of_a_weak_direction(rng, cov):
    start = 2.0**31 + rng.uniform(0, 100, 40)
    X = np.column_stack([start, start + 1e-4 * rng.standard_normal(40)])
    y, groups = 1e9 + rng.standard_normal(40), np.arange(40) % 5
    exact = exact_errors(X, y, None, True, groups, LARGE)[1]
    assert_close(fit_of(X, y, cov, groups, copies=LARGE).stderr, exact[cov], 1e-6)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "cluster"])
def test_a_quiet_group_beside_a_loud_one(rng, cov, tmp_path, monkeypatch):
    monkeypatch.setattr("gramfit.sources.derived._PIECE_NUMBERS", 1 << 15)
    loud, groups = np.arange(40.0)[:, None] % 2, np.arange(40) % 7
    y = rng.standard_normal(40) * np.where(loud[:, 0], 1, 2e-7)
    exact = exact_errors(loud, y, None, True, groups, LARGE)[1][cov]
    fit = fit_of(loud, y, cov, groups, copies=LARGE)
    fit.save(tmp_path / "fit")
    for each in (fit, gramfit.load(tmp_path / "fit")):
        assert_close(each.stderr, exact, 1e-6)
        assert_close(each.cov.diagonal(), exact**2, 2e-6)


def test_a_factor_that_is_good_enough_for_the_coefficients_only(rng, tmp_path):
    X, y = conditioned(rng, 40, 3, 3e5)
    groups = np.arange(40) % 2
    exact = exact_errors(X, y, None, True, groups, LARGE)[1]["classical"]
    fit = fit_of(X, y, "classical", groups, copies=LARGE)
    assert fit.solver == "cholesky"
    assert_close(fit.stderr, exact, 1e-9)
    with pytest.warns(gramfit.AccuracyWarning, match="coefficients"):
        fit_of(X, y, "classical", groups, copies=LARGE, refine=False).save(tmp_path / "fit")
    with pytest.warns(gramfit.AccuracyWarning, match="digits of the standard errors"):
        gramfit.load(tmp_path / "fit").summary()


def test_an_interval_along_a_direction_that_the_quick_pass_lost_warns(rng):
    quiet = np.arange(200) % 2
    y = rng.standard_normal(200) * np.where(quiet, 1e-6, 1)
    with pytest.warns(gramfit.AccuracyWarning, match="intervals.*refine=True"):
        gramfit.fit(quiet, y, cov="HC0").predict_interval([[1]], kind="mean")
    low, high = gramfit.fit(quiet, y, cov="HC0", refine=True).predict_interval([[1]], kind="mean")
    assert_close(high - low, 2 * 1.97201748 * y[1::2].std() / 10, 1e-6)

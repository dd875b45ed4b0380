"""Many fits at once, against the peers, and what the shape of the work and hard data cost."""

import time
from functools import partial

import numpy as np
import polars as pl
import pytest

import gramfit
from gramfit.bench.workloads.many import GROUPS, WINDOWS, groups, windows


@pytest.mark.manual
def test_groups(race, scale):
    work = groups(scale)
    fits = race(work.label, work.ours, work.peers, at_least=3, rounds=3)
    np.testing.assert_allclose(fits.params, work.peers["NumPy bincount"](), atol=1e-8)


@pytest.mark.manual
def test_windows(race, scale):
    label, (X, y), ours, peers, _ = windows(scale)
    fits = race(label, ours, peers, at_least=8, rounds=3)
    np.testing.assert_allclose(fits.coef[-1], gramfit.fit(X[-250:], y[-250:]).coef, atol=1e-9)


@pytest.mark.parametrize("window", [25, 2500, 250_000, None])
def test_window_length(race, problem, window):
    (X, y), rows = problem(WINDOWS), slice(-(window or WINDOWS.n), None)
    rolling = partial(gramfit.fit_rolling, X, y)
    label = f"windows of {window:,}" if window else "expanding windows"
    fits = race(label, partial(rolling, window), {"of 250": partial(rolling, 250)}, at_most=1.5)
    np.testing.assert_allclose(fits.coef[-1], gramfit.fit(X[rows], y[rows]).coef, atol=1e-9)


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("trouble", ["exact fits", "a repeated column"])
def test_hard_windows(race, problem, trouble):
    X, y = problem(WINDOWS)
    hard = (X, X.sum(axis=1)) if trouble == "exact fits" else (X[:, [0, 1, 2, 3, 0]].copy(), y)
    easy = {"easy windows": partial(gramfit.fit_rolling, X, y, 250)}
    fits = race(f"windows, {trouble}", partial(gramfit.fit_rolling, *hard, 250), easy, at_most=6)
    assert (fits.rank[249:] == 4 + (trouble == "exact fits")).all()


def test_one_huge_group_among_tiny_ones(race, report, problem):
    (X, y), rng = problem(GROUPS), np.random.default_rng(1)
    even = rng.integers(0, 20_000, len(y))
    labels = rng.permutation(np.maximum(20_000 - np.arange(len(y)) // 10, 0))
    ours, rival = (partial(gramfit.fit_groups, X, y, each) for each in (labels, even))
    fits = race("one huge group among 20,000 tiny ones", ours, {"even groups": rival}, at_most=1.2)
    own = labels == 0
    np.testing.assert_allclose(fits.coef[0], gramfit.fit(X[own], y[own]).coef, atol=1e-9)
    cpu, wall = time.process_time(), time.perf_counter()
    ours()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    report("cores kept busy by one huge group", wall, "its CPU time", cpu)


FACTORS = [f"x{j}" for j in range(5)]


@pytest.fixture(scope="module")
def returns():
    """2,000 tickers on each of 1,200 dates, sorted by date."""
    rng, row = np.random.default_rng(0), np.arange(2_400_000)
    return pl.DataFrame(
        {name: rng.standard_normal(len(row)) for name in [*FACTORS, "y"]}
    ).with_columns(
        date=row // 2000,
        ticker=pl.Series([f"T{i}" for i in range(2000)]).gather(row % 2000),
        sector=pl.Series([f"S{i:02}" for i in range(11)]).gather(rng.integers(0, 11, len(row))),
    )


@pytest.mark.parametrize(("groups", "goal"), [(None, 1), ("ticker", 1.5)])
@pytest.mark.manual
def test_one_beta(race, returns, groups, goal):
    beta = pl.rolling_cov("x0", "y", window_size=200) / pl.col("x0").rolling_var(200)
    peer = partial(returns.select, beta.over(groups) if groups else beta)
    ours = partial(
        gramfit.fit_rolling, returns["x0"], returns["y"], 200, groups=groups and returns[groups]
    )
    fits = race(f"one beta{' by ticker' if groups else ''}", ours, {"polars": peer}, at_least=goal)
    np.testing.assert_allclose(fits.coef[:, 0], peer().to_series(), atol=1e-8)


@pytest.mark.manual
def test_half_life(race, returns):
    ols = pytest.importorskip("polars_ols")
    options = ols.RLSKwargs(half_life=60)
    fading = ols.compute_recursive_least_squares(
        "y", *FACTORS, add_intercept=True, mode="coefficients", rls_kwargs=options
    )
    ours = partial(gramfit.fit_rolling, returns[FACTORS], returns["y"], halflife=60, min_rows=20)
    peers = {"polars-ols": partial(returns.select, fading)}
    fits, last = race("half-life of 60", ours, peers, at_least=4, rounds=3), returns[-9000:]
    fit = gramfit.fit(last[FACTORS], last["y"], weights=0.5 ** (np.arange(9000)[::-1] / 60))
    np.testing.assert_allclose(fits.params[-1], fit.params, atol=1e-9)


@pytest.mark.manual
def test_residuals_by_date(race, returns):
    ols = pytest.importorskip("polars_ols")

    def ours():
        formula = f"y ~ {' + '.join(FACTORS)} + sector"
        return gramfit.fit_groups(returns, formula=formula, groups="date").residuals(returns)

    def peer():
        table = returns.to_dummies("sector")
        terms = [*FACTORS, *(name for name in table.columns if name.startswith("sector"))]
        return table.select(ols.compute_least_squares("y", *terms, mode="residuals").over("date"))

    residuals = race("residuals by date", ours, {"polars-ols": peer}, at_least=3, rounds=3)
    np.testing.assert_allclose(residuals, peer().to_series(), atol=1e-8)


def test_few_wide_groups(race):
    rng = np.random.default_rng(0)
    X, y, labels = rng.standard_normal((200_000, 200)), rng.random(200_000), np.arange(200_000) % 8

    def loop():
        return [gramfit.fit(X[labels == i], y[labels == i]).stderr for i in range(8)]

    ours = partial(gramfit.fit_groups, X, y, labels)
    fits = race("8 groups of 200 features", ours, {"a loop over fit": loop}, at_most=1.1)
    np.testing.assert_allclose(fits.stderr, loop(), rtol=1e-9)

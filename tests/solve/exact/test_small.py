"""The core's one-call fit, against the ladder that it stands in for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit._options import Options
from gramfit.moments.measure import _SAMPLE_ROWS
from gramfit.solve.exact.small import solve_small
from gramfit.sources.memory import MemorySource
from support.problems import conditioned, exact_fit

pytestmark = pytest.mark.usefixtures("native")


@pytest.mark.parametrize(("n", "d", "k"), [(3, 1, 1), (40, 7, 3), (1000, 10, 1), (300, 50, 2)])
@pytest.mark.parametrize("weighted", [False, True])
def test_it_gives_what_the_ladder_gives(rng, n, d, k, weighted):
    X = (rng.standard_normal((n, d)) + rng.uniform(-1e6, 1e6, d)) * np.geomspace(1e-9, 1e9, d)
    y = rng.standard_normal((n, k)) + 1e3
    weights = rng.uniform(0.1, 10, n) if weighted else None
    assert solve_small(MemorySource(X, y, weights), Options())
    fit = gramfit.fit(X, y, weights=weights)
    with gramfit.config_context(backend="numpy"):
        ladder = gramfit.fit(X, y, weights=weights)
    assert_array_equal(fit.params, ladder.params)
    for name in ["rss", "r2", "stderr", "loglik", "condition"]:
        assert_allclose(getattr(fit, name), getattr(ladder, name), rtol=1e-12, err_msg=name)
    for name in ["rank", "dependent", "solver", "passes", "n_rows"]:
        assert getattr(fit, name) == getattr(ladder, name)


@pytest.mark.parametrize(("n", "d", "k"), [(4, 1, 1), (60, 5, 1), (40, 7, 3), (300, 40, 2)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 3.0, 1e12])
def test_it_takes_a_penalty_and_no_intercept(rng, tmp_path, n, d, k, intercept, alpha):
    X = (rng.standard_normal((n, d)) + 0.5) * np.geomspace(1e-3, 1e3, d)
    y, weights = rng.standard_normal((n, k)) + 2, rng.uniform(0.1, 10, n)
    options = {"intercept": intercept, "alpha": alpha}
    assert solve_small(MemorySource(X, y, weights), Options(**options))
    fit = gramfit.fit(X, y, weights=weights, **options)
    with gramfit.config_context(backend="numpy"):
        ladder = gramfit.fit(X, y, weights=weights, **options)
    assert_allclose(fit.params, ladder.params, rtol=3e-16)
    assert_allclose(fit.predict(X), ladder.predict(X), rtol=1e-11)
    for name in ["rss", "condition", "rank", "digits"] + ["r2", "tvalues", "cov"] * (not alpha):
        assert_allclose(getattr(fit, name), getattr(ladder, name), rtol=1e-10, err_msg=name)
    if not alpha:
        fit.save(tmp_path / "fit")
        assert_array_equal(gramfit.load(tmp_path / "fit").stderr, fit.stderr)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_column_may_stand_for_the_intercept(rng, weighted):
    X, y = np.c_[np.full(60, 0.1), rng.standard_normal((60, 3))], rng.standard_normal(60) + 2
    weights = rng.uniform(0.1, 10, 60) if weighted else None
    state, _ = solve_small(MemorySource(X, y, weights), Options(intercept=False))
    assert state.varies.tolist() == [False, True, True, True, True]
    fit = gramfit.fit(X, y, weights=weights, intercept=False)
    with gramfit.config_context(backend="numpy"):
        ladder = gramfit.fit(X, y, weights=weights, intercept=False)
    assert_array_equal(fit.params, ladder.params)
    for name in ["rss", "r2", "tvalues", "f_statistic", "condition", "rank"]:
        assert_allclose(getattr(fit, name), getattr(ladder, name), rtol=1e-12, err_msg=name)
    for dependent in (np.c_[X, np.ones(60)], np.c_[X, np.zeros(60)]):
        assert solve_small(MemorySource(dependent, y, weights), Options(intercept=False)) is None


@pytest.mark.parametrize("noise", [0, 1e-12, 1, 1e6])
@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"alpha": 1e-7}], ids=str)
def test_whatever_it_accepts_is_right_to_the_last_digit(rng, noise, options):
    accepted = []
    for condition in np.geomspace(1, 1e4, 17):
        X, y = conditioned(rng, 50, 4, condition, noise)
        accepted.append(solved := solve_small(MemorySource(X, y), Options(**options)))
        if solved:
            exact, solution = exact_fit(X, y, **options), solved[1]
            assert_allclose(solution.predictor.coef[0], exact.coef, rtol=3e-16)
            assert_allclose(solution.predictor.intercept, exact.intercept, rtol=3e-16)
            assert_allclose(solution.rss, exact.rss, rtol=1e-7)
    assert any(accepted)
    assert not all(accepted)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: 0 * x + 0.1,
        lambda x: x * 1e150,
        lambda x: x * 1e-150,
        lambda x: np.r_[x[:-1], np.nan],
        lambda x: np.r_[x[:-1], np.inf],
        lambda x: (
            x + 1e9 * np.isin(np.arange(5000), np.arange(_SAMPLE_ROWS) * 5000 // _SAMPLE_ROWS)
        ),
    ],
    ids=["constant", "huge", "tiny", "NaN", "infinite", "far from its sample"],
)
@pytest.mark.parametrize("column", [0, 3])
def test_it_leaves_an_unusual_column_to_the_ladder(rng, spoil, column):
    table = rng.standard_normal((5000, 4))
    table[:, column] = spoil(table[:, column])
    assert solve_small(MemorySource(table[:, :3], table[:, 3]), Options()) is None

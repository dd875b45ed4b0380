"""Every exact solver against exact arithmetic. GRAMFIT_TEST_SEEDS=first:last runs other seeds."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import gramfit
from gramfit.solve.exact import ladder, plan, single
from support.hard import draw, with_warnings
from support.plans import watch

pytestmark = pytest.mark.usefixtures("either_backend")

CHOSEN = os.environ.get("GRAMFIT_TEST_SEEDS")
SEEDS = range(*map(int, (CHOSEN or "0:16").split(":")))


def in_memory(**options):
    return lambda p: gramfit.fit(p.X, p.y, **p.options, **options)


def batches(p):
    weights = np.ones(len(p.y)) if p.weights is None else p.weights
    return zip(*(np.array_split(part, 3) for part in (p.X, p.y, weights)), strict=True)


def from_moments(p):
    moments = gramfit.Moments()
    for X, y, weights in batches(p):
        moments.update(X, y, weights=weights)
    return moments.fit(intercept=p.intercept, alpha=p.alpha)


def from_an_iterator(p):
    return gramfit.fit_batches(batches(p), intercept=p.intercept, alpha=p.alpha)


# For each route: the solver that is forced, and the call. The Gram matrix is there if it gives way.
ROUTES = {
    "small": ("small", in_memory()),
    "auto": ("gram", in_memory()),
    "cholesky": ("gram", in_memory(solver="cholesky")),
    "pinv": ("gram", in_memory(solver="pinv")),
    "last digit": ("gram", in_memory(refine=True)),
    "unrefined": ("gram", in_memory(refine=False)),
    "moments": (None, from_moments),
    "iterator": ("gram", from_an_iterator),
    "cg": ("cg", in_memory(solver="cg")),
    "cg unrefined": ("cg", in_memory(solver="cg", refine=False)),
    "wide": ("dual", in_memory()),
    "wide unrefined": ("dual", in_memory(refine=False)),
    "wide square": ("gram", in_memory()),
    "wide cg": ("cg", in_memory(solver="cg")),
    "single": ("single", in_memory(cov=None)),
    "single piloted": ("single", in_memory(cov=None)),
    "single preconditioned": ("single", in_memory(cov=None)),
    "trial cg": ("trial_cg", in_memory(cov=None)),
}


class Route(NamedTuple):
    name: str
    solve: Callable
    solver: str | None
    tried: list


@pytest.fixture(params=ROUTES)
def route(request, monkeypatch, either_backend):
    """Exact arithmetic needs small problems, so they are sent the way of large ones."""
    solver, solve = ROUTES[name := request.param]
    tried = watch(monkeypatch, solver or "gram", "gram")
    if name != "small":
        monkeypatch.setattr(ladder, "_SMALL", 0)
    if "piloted" in name:
        monkeypatch.setattr(single, "_LEAST_PILOT_STRIDE", 2)
    if "preconditioned" in name:
        monkeypatch.setattr(single, "single_passes", lambda _: 8)
        monkeypatch.setattr(single, "_MOST_CONTRACTION", 0)
    monkeypatch.setattr(plan, "affordable_steps", lambda _: 100)
    if name == "small" and either_backend == "numpy":
        solver = "gram"  # NumPy has no fit in one call
    return Route(name, solve, solver, tried)


def solvers_used(route):
    return [name for name, solved in route.tried if solved]


def shape_for(route):
    return {"n": 6, "d": 8} if "wide" in route.name else {}


def is_dependent_but_for_rounding(problem, exact):
    """Then the fit of least norm is promised, and the exact solution is another."""
    rows = np.ones(len(problem.y), bool) if problem.weights is None else problem.weights > 0
    X = problem.X[rows] - problem.X[rows][0] * problem.intercept
    X = X[:, X.any(axis=0)]
    X -= X.mean(axis=0) * problem.intercept
    values = np.linalg.svd(X / np.linalg.norm(X, axis=0), compute_uv=False)
    return exact.rank and values[exact.rank - 1] < 1e-12


def fault_of(problem, solve):
    """How the fit breaks the promise, if it does, and whether it was warned of."""
    try:
        fit, warned = with_warnings(solve, problem)
    except np.linalg.LinAlgError:
        return None, True
    exact, warning = problem.exact(), warned.get(gramfit.AccuracyWarning, "")
    if gramfit.RankWarning in warned and is_dependent_but_for_rounding(problem, exact):
        return None, bool(warning)
    error, fault = problem.error(fit.coef, exact.coef), None
    quoted = re.match(r"Trust about (\d+) digits of the coef", warning)
    weights = 1 if problem.weights is None else problem.weights
    rss_rounding = 1e-30 * np.sum(weights * problem.y**2)
    if fit.digits and error > 10.0**-fit.digits:
        fault = f"{fit.digits} digits claimed, with an error of {error:.1e}"
    elif (fit.digits != int(quoted[1])) if quoted else fit.digits < 9:
        fault = f"{fit.digits} digits, with the warning {warning!r}"
    elif not warning and not abs(fit.rss - exact.rss) <= 1e-6 * exact.rss + rss_rounding:
        fault = f"RSS is {fit.rss:.7e}, not {exact.rss:.7e}"
    return fault and f"{fault}: {fit.solver} {problem.traits}", bool(warning)


def test_right_or_warned_and_digits_never_too_high(route, seeds):
    first = 10_000 * list(ROUTES).index(route.name)
    chosen = SEEDS if CHOSEN else seeds(len(SEEDS))
    problems = [draw(first + seed, **shape_for(route)) for seed in chosen]
    faults, warned = zip(*(fault_of(problem, route.solve) for problem in problems), strict=True)
    assert not any(faults), "\n".join(filter(None, faults))
    assert not all(warned)
    assert set(solvers_used(route)) <= {route.solver, "gram"}


def test_easy_problems_are_never_warned_of(route):
    for seed in SEEDS[::4]:
        problem = draw(seed, easy=True, **shape_for(route))
        assert fault_of(problem, route.solve) == (None, False), problem.traits
        # The step in float32 gives way to columns whose squares are outside its range.
        in_range = 1e-12 < problem.X.std(axis=0).min() <= problem.X.std(axis=0).max() < 1e12
        if route.solver and (in_range or route.solver != "single"):
            assert solvers_used(route)[-1] == route.solver, problem.traits
    assert route.solver in solvers_used(route) or not (route.solver or route.tried)


@pytest.mark.parametrize("route", ["auto", "moments", "cg", "single"], indirect=True)
def test_many_rows(route):
    for seed in SEEDS[::8]:
        assert fault_of(draw(seed, n=12_000, d=3), route.solve)[0] is None


@pytest.mark.parametrize("route", ["auto"], indirect=True)
def test_rounding_in_the_constant_does_not_pass_for_a_term_of_a_dependence(route):
    assert fault_of(draw(100151, n=6, d=8), route.solve) == (None, False)


@pytest.mark.parametrize("seed", [501518, 509022])
def test_large_means_do_not_hide_a_shift_between_columns_from_ridge(seed):
    with pytest.raises(ValueError, match="hide their differences"):
        in_memory()(draw(seed))


@pytest.mark.parametrize("mean", [0, 1e3, 1e6])
def test_ridge_shares_between_twins_with_large_means_and_no_warning(rng, mean):
    x = np.round(rng.standard_normal(50) * 2**20) * 2**30 + mean * 2**50
    fit = gramfit.fit(np.c_[x, x], 4 * x + rng.standard_normal(50), alpha=1, intercept=False)
    np.testing.assert_allclose(fit.coef, 2, rtol=1e-9)


@pytest.mark.parametrize("seed", [508048, 600114])
def test_uneven_weights_do_not_hide_the_rank(seed):
    assert fault_of(draw(seed, n=6, d=8), in_memory()) == (None, True)


def test_columns_that_differ_in_one_light_row_are_refused(rng):
    (a, b, y), weights = rng.standard_normal((3, 2000)), np.r_[1e-30, np.ones(1999)]
    X = np.c_[a, b, a + b]
    assert gramfit.AccuracyWarning not in with_warnings(gramfit.fit, X, y, weights=weights)[1]
    X[0, 2] += 1
    with pytest.raises(ValueError, match="tiny weight"):
        gramfit.fit(X, y, weights=weights)


@pytest.mark.parametrize("seed", [120745, 500972, 610802])
def test_digits_of_a_least_norm_in_very_unequal_units(seed):
    assert fault_of(draw(seed, n=6, d=8), in_memory()) == (None, False)

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression

import gramfit
from gramfit.bench.peers import fast_peers, lstsq, normal_equations
from gramfit.bench.problems import SHAPES, Shape
from support.problems import conditioned
from support.realistic import with_all_dummies

GOALS = dict(zip(SHAPES, [5.5, 4.5, 2.5, 1.7, 1.3, 2.2, 1.3], strict=True))
CORRELATED = [shape._replace(condition=1000) for shape in SHAPES[:4]]
WIDTHS = [2, 3, 4, 12, 13, 16, 48, 50, 96, 100, 288, 300]


def peers(X, y):
    return {name: partial(solve, X, y) for name, solve in fast_peers().items()}


def assert_finds_the_noise(fit):
    assert fit.sigma == pytest.approx(1, rel=0.1)


def fit_with(X, y, **settings):
    with gramfit.config_context(**settings):
        return gramfit.fit(X, y)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.manual
def test_fit(race, problem, shape):
    X, y = problem(shape)
    fit = race(f"fit, {shape}", partial(gramfit.fit, X, y), peers(X, y), at_least=GOALS[shape])
    assert_finds_the_noise(fit)
    assert fit.passes == 1


@pytest.mark.parametrize("shape", CORRELATED, ids=str)
@pytest.mark.manual
def test_correlated(race, problem, shape):
    X, y = problem(shape)
    assert_finds_the_noise(race(f"fit, {shape}", partial(gramfit.fit, X, y), peers(X, y)))


@pytest.mark.parametrize("d", WIDTHS)
def test_width(race, problem, d):
    X, y = problem(shape := Shape(40_000 // (d + 1) * 1000, d))
    assert_finds_the_noise(race(f"fit, {shape}", partial(gramfit.fit, X, y), peers(X, y), rounds=5))


def test_one_column(race, problem):
    X, y = problem(shape := Shape(20_000_000, 1))
    rival = {"NumPy": partial(normal_equations, X, y)}
    assert_finds_the_noise(race(f"fit, {shape}", partial(gramfit.fit, X, y), rival, at_least=1.3))


LAYOUTS = {
    "Fortran order": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(np.asfortranarray(X)),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES[:4], ids=str)
def test_layout(race, problem, shape, layout):
    """The peers get a Fortran array, which spares them the conversion of a frame."""
    X, y = problem(shape)
    ours, rivals = partial(gramfit.fit, LAYOUTS[layout](X), y), peers(np.asfortranarray(X), y)
    assert_finds_the_noise(race(f"{layout}, {shape}", ours, rivals, at_least=1))


@pytest.mark.parametrize("shape", SHAPES[:5], ids=str)
def test_two_threads(race, problem, shape):
    on = partial(fit_with, *problem(shape))
    one = {"one thread": partial(on, n_threads=1)}
    assert_finds_the_noise(
        race(f"two threads, {shape}", partial(on, n_threads=2), one, at_least=1.8)
    )


@pytest.mark.parametrize("shape", [*SHAPES[:4], *CORRELATED[1:3]], ids=str)
@pytest.mark.manual
def test_avx2(race, problem, shape):
    """Run with OPENBLAS_CORETYPE=Haswell to hold NumPy to the same instructions."""
    if "avx2" not in gramfit.info()["available_isas"]:
        pytest.skip("this CPU has no AVX2")
    X, y = problem(shape)
    ours, rival = partial(fit_with, X, y, isa="avx2"), {"NumPy": partial(normal_equations, X, y)}
    assert_finds_the_noise(race(f"AVX2 forced, {shape}", ours, rival, at_least=1, isa="avx2"))


@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
@pytest.mark.slow
def test_fallback(race, problem, shape):
    X, y = problem(shape)
    ours, rival = partial(fit_with, X, y, backend="numpy"), {"lstsq": partial(lstsq, X, y)}
    fit = race(f"NumPy back end, {shape}", ours, rival, at_least=4, rounds=3, isa="NumPy back end")
    assert_finds_the_noise(fit)


HARD = {
    "refined": (lambda X, y: (X, y), {"refine": True}, 3),
    "dummy trap": (lambda X, y: (with_all_dummies(X), y), {}, 4),
    "condition 1e9": (lambda X, y: conditioned(np.random.default_rng(0), *X.shape, 1e9), {}, 10),
}


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("against", ["easy fit", "lstsq"])
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.slow
def test_hard(race, problem, kind, against):
    easy, (make, options, cost) = problem(SHAPES[1]), HARD[kind]
    hard = make(*easy)
    label, ours = f"{kind}, {SHAPES[1]}", partial(gramfit.fit, *hard, **options)
    if against == "lstsq":
        fit = race(label, ours, {against: partial(lstsq, *hard)}, at_least=1, rounds=3)
    else:
        fit = race(f"cost of {label}", ours, {against: partial(gramfit.fit, *easy)}, at_most=cost)
    assert fit.passes > 1


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
def test_wide(race, problem):
    X, y = problem(shape := Shape(2000, 50_000))
    rival = {"NumPy, n × n form": lambda: np.linalg.solve(X @ X.T, y) @ X}
    fit = race(f"fit, {shape}", partial(gramfit.fit, X, y), rival, rounds=3)
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-8)


@pytest.mark.manual
def test_wide_ridge(race, problem):
    X, y = problem(shape := Shape(2000, 30_000))
    rival = {"NumPy, n × n form": lambda: np.linalg.solve(X @ X.T + np.eye(len(X)), y) @ X}
    ours = partial(gramfit.fit, X, y, alpha=1.0)
    fit = race(f"ridge, {shape}", ours, rival, at_least=1.1, rounds=5)
    np.testing.assert_allclose(fit.coef, (y - fit.predict(X)) @ X, atol=1e-6)


def test_small(race, problem):
    X, y = problem(Shape(1000, 10))
    fits = race(
        "200 fits, 1k × 10",
        lambda: [gramfit.fit(X, y) for _ in range(200)],
        {"scikit-learn": lambda: [LinearRegression().fit(X, y) for _ in range(200)]},
        at_least=3,
    )
    assert_finds_the_noise(fits[-1])


def test_import(benchmark, report):
    code = "import numpy; from time import time; t = time(); import gramfit; print(time() - t)"
    command = [sys.executable, "-c", code]
    seconds = []
    benchmark.pedantic(lambda: seconds.append(float(subprocess.check_output(command))), rounds=9)
    report("import, after NumPy", np.median(seconds), at_most=100)
    assert len(seconds) == benchmark.stats.stats.rounds

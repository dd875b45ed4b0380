"""cov="CR3" with instruments, against fitting both stages again without each cluster."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import gramfit

pytestmark = pytest.mark.usefixtures("either_backend")
CR3 = {"cov": "CR3", "clusters": "state"}


def panel(rng, n=240):
    """Firms lie in states of unequal size. p and q are endogenous, and a, b and c move them."""
    firm = rng.integers(0, 30, n)
    data = pd.DataFrame({"firm": firm, "state": np.sqrt(firm).astype(int)})
    data["year"], data["w"] = rng.integers(0, 5, n), rng.integers(0, 4, n)
    data[list("xabctuv")] = rng.normal(size=(n, 7)) + rng.normal(size=(6, 7))[data.state]
    data["p"] = data.eval("a + b / 2 + x + u") + rng.normal(size=n)
    data["q"] = data.eval("b - c + u") + rng.normal(size=n)
    return data.eval("y = x + p - q + u").eval("v = v + p")


def dummies(data, name):
    name, _, slope = name.rstrip("]").partition("[")
    flags = pd.get_dummies(data[name]).to_numpy(float)
    return np.hstack([flags, flags * data[[slope]].to_numpy()]) if slope else flags


def refitted(data, target, endogenous, instruments, exogenous):
    """The covariance of the coefficients, of which the endogenous ones come first."""

    def both_stages(rows):
        root = np.sqrt(data.w.to_numpy() * rows)[:, None]
        X, A = (np.hstack([data[names], exogenous]) * root for names in (endogenous, instruments))
        predicted = A @ np.linalg.lstsq(A, X, rcond=1e-10)[0]
        return np.linalg.lstsq(predicted, data[target] * root[:, 0], rcond=1e-10)[0]

    others = [both_stages(data.state.to_numpy() != state) for state in data.state.unique()]
    shifts = np.array(others) - both_stages(True)
    return shifts.T @ shifts * (len(shifts) - 1) / len(shifts)


@pytest.mark.parametrize("refine", ["auto", True])
@pytest.mark.parametrize("stage", ["p ~ a", "p ~ a + b + c", "p + q ~ a + b + c"])
@pytest.mark.parametrize("effects", ["", "firm", "year", "firm[t] + year"])
def test_it_is_the_spread_of_both_stages_without_each_cluster(rng, effects, stage, refine):
    data, formula = panel(rng), " | ".join(filter(None, ["y + v ~ x", effects, stage]))
    fit = gramfit.fit_formula(formula, data, weights="w", refine=refine, **CR3)
    endogenous, instruments = (side.split(" + ") for side in stage.split(" ~ "))
    free = [dummies(data, name) for name in effects.split(" + ") if name]
    exogenous = np.hstack([data[["x"]], *(free or [np.ones((len(data), 1))])])
    terms = [[*endogenous, "x", "intercept"].index(term) for term in fit.terms]
    for i, target in enumerate("yv"):
        cov = refitted(data, target, endogenous, instruments, exogenous)
        np.testing.assert_allclose(fit.cov[..., i], cov[np.ix_(terms, terms)], rtol=1e-8)


def test_many_clusters_in_batches_with_no_intercept(rng):
    data = panel(rng).assign(w=1, state=np.arange(240) % 80)
    fit = gramfit.fit_batches([data[:90], data[90:]], formula="y ~ 0 + x | p ~ a + b", **CR3)
    cov = refitted(data, "y", ["p"], ["a", "b"], data[["x"]])
    np.testing.assert_allclose(fit.cov, cov[::-1, ::-1], rtol=1e-9)


@pytest.mark.parametrize(
    ("exogenous", "instruments", "unknown"),
    [("x + lone", "a", ["lone"]), ("x", "a + lone", []), ("x", "lone", ["x", "p"])],
)
def test_a_term_is_nan_if_one_cluster_identifies_it(rng, exogenous, instruments, unknown):
    data = panel(rng).assign(w=1).eval("lone = (state == 3) * b")
    fit = gramfit.fit_formula(f"y ~ {exogenous} | firm | p ~ {instruments}", data, **CR3)
    names = exogenous.split(" + ")
    free = np.hstack([data[names], dummies(data, "firm")])
    errors = refitted(data, "y", ["p"], instruments.split(" + "), free).diagonal() ** 0.5
    expected = [
        np.nan if term in unknown else errors[["p", *names].index(term)] for term in fit.terms
    ]
    np.testing.assert_allclose(fit.stderr, expected, rtol=1e-8)


def exact_errors(data):
    exact = np.vectorize(Fraction, otypes=[object])
    X, A = (exact(data.assign(one=1.0)[["one", *names]]) for names in ("xpy", "xab"))

    def solve(system):
        for j in range(len(system)):
            pivot = system[j] / system[j, j]
            system = system - np.outer(system[:, j], pivot)
            system[j] = pivot
        return system[:, len(system) :]

    def both_stages(rows):
        cross = A[rows].T @ X[rows]
        first = solve(np.hstack([A[rows].T @ A[rows], cross[:, :-1]]))
        return solve(first.T @ cross)[:, 0]

    others = [both_stages(data.state.to_numpy() != state) for state in data.state.unique()]
    shifts = np.array(others) - both_stages(slice(None))
    return np.sqrt((shifts**2).sum(axis=0).astype(float) * (1 - 1 / len(shifts)))


@pytest.mark.parametrize("fault", ["means", "dependence", "weak", "close fit", "units"])
def test_hard_columns_keep_the_promise(rng, fault):
    data = panel(rng, 60).assign(state=np.arange(60) % 6)
    if fault == "means":
        data[list("xabp")] += 1e9
    elif fault == "dependence":
        data["b"] += 1e6 * data.a
    elif fault == "weak":
        A = data[list("xab")].assign(one=1).to_numpy()
        data["p"] -= (1 - 1e-3) * A @ np.linalg.lstsq(A, data.p, rcond=None)[0]
    elif fault == "close fit":
        data["y"] = data.x + data.p + 1e-6 * data.u
    else:
        data[list("xap")] *= [1e-60, 1e60, 1e30]
    fit = gramfit.fit_formula("y ~ x | p ~ a + b", data, **CR3)
    np.testing.assert_allclose(fit.stderr, exact_errors(data), rtol=1e-6)

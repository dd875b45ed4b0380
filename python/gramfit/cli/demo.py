"""gramfit demo: a real fit, one with categories, then a large one beside NumPy."""

import argparse

import numpy as np

from gramfit._errors import missing_extra
from gramfit.api.fitting import fit
from gramfit.bench.peers import lstsq, normal_equations
from gramfit.bench.problems import Shape, generate
from gramfit.bench.timing import race
from gramfit.cli.arguments import Subparsers
from gramfit.cli.info import describe_backend

_LARGE = Shape(2_000_000, 32)


def add_parser(subparsers: Subparsers) -> None:
    about = "fit a real data set, a made-up table with categories, then a large one beside NumPy"
    subparsers.add_parser("demo", help=about, description=about).set_defaults(run=run)


def _fit_diabetes() -> None:
    try:
        from sklearn.datasets import load_diabetes
    except ImportError as error:
        raise missing_extra("sklearn", "The demo's data set") from error
    data = load_diabetes(scaled=False)
    result = fit(data.data, data.target)
    expected = lstsq(np.c_[np.ones(result.n_rows), data.data], data.target)
    print(f"Diabetes progression, {result.n_rows} patients (as shipped with scikit-learn)")
    print(f"  {'term':<10}{'coef':>10}{'stderr':>10}{'p':>8}")
    terms = ["intercept", *data.feature_names]
    for row in zip(terms, result.params, result.stderr, result.pvalues, strict=True):
        print("  {:<10}{:>10.3f}{:>10.3f}{:>8.3f}".format(*row))
    difference = np.abs(result.params / expected - 1).max()
    print(
        f"  R2 is {result.r2:.4f}. The coefficients agree with np.linalg.lstsq to {difference:.0e}."
    )


def _fit_categories() -> None:
    rng, n = np.random.default_rng(0), 5000
    premiums = {"centre": 0, "harbour": -150, "suburb": -300}
    area, district = rng.uniform(30, 120, n), rng.choice(list(premiums), n)
    rent = 400 + 9 * area + [premiums[name] for name in district] + rng.normal(0, 80, n)
    print("Made-up rents: 400 + 9 area, less 150 by the harbour and 300 in the suburb, with noise")
    print("The district is a column of text, and needs no dummies.", end="\n\n")
    print(fit({"area": area, "district": district}, rent, categorical=["district"]).summary())


def _race_numpy() -> None:
    X, y = generate(_LARGE)
    print(f"Generated data, {_LARGE}", flush=True)
    times = race(
        {
            "gramfit.fit": lambda: fit(X, y),
            "np.linalg.solve(X.T @ X, X.T @ y)": lambda: normal_equations(X, y),
            "np.linalg.lstsq": lambda: lstsq(X, y),
        },
        rounds=3,
    )
    ours = times.pop("gramfit.fit")
    print(f"  {'gramfit.fit':<35}{ours * 1e3:>7.0f} ms")
    for name, seconds in times.items():
        print(f"  {name:<35}{seconds * 1e3:>7.0f} ms   speed-up {seconds / ours:.1f}x")
    difference = np.abs(fit(X, y, intercept=False).coef - normal_equations(X, y)).max()
    print(f"  The coefficients agree with NumPy's to {difference:.0e}.")


def run(args: argparse.Namespace) -> None:
    print(describe_backend(), end="\n\n")
    _fit_diabetes()
    print()
    _fit_categories()
    print()
    _race_numpy()

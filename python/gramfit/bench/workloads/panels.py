"""The whole call, from raw integer labels to errors clustered by the first set, with 5 slopes."""

from functools import partial
from typing import Any

import numpy as np

from gramfit._types import Array
from gramfit.api.fitting import fit
from gramfit.bench.peers import installed
from gramfit.bench.problems import Shape
from gramfit.bench.workloads.workload import Call, Workload, quietly

_SLOPES = 5


def ring(
    rng: np.random.Generator,
    workers: int,
    firms: int,
    years: int = 10,
    share: float = 0.02,
    radius: int = 20,
) -> Array:
    """Each year a share of workers move to a firm nearby. Columns: worker, firm and year."""
    shape = workers, years
    moves = rng.integers(-radius, radius + 1, shape) * (rng.random(shape) < share)
    moves[:, 0] = rng.integers(firms, size=workers)
    worker, year = np.indices(shape).reshape(2, -1)
    return np.column_stack([worker, moves.cumsum(axis=1).ravel() % firms, year])


def columns_for(
    rng: np.random.Generator, labels: Array, d: int = 2, noise: float = 1.0
) -> tuple[Array, Array]:
    """X and y, which both have effects."""
    codes = [np.unique(column, return_inverse=True)[1] for column in labels.T]
    z: Any = sum(rng.standard_normal((column.max() + 1, d + 1))[column] for column in codes)
    X = z[:, :d] + rng.standard_normal((len(z), d))
    return X, X @ np.arange(1.0, d + 1) + z[:, d] + noise * rng.standard_normal(len(z))


def _by_within(within: Any, X: Array, y: Array, labels: Array) -> tuple[Array, Array]:
    """It takes the labels as codes. The errors have no factor for a small sample."""
    columns = np.empty((len(y), X.shape[1] + 1), order="F")
    columns[:, :-1], columns[:, -1] = X, y
    z = within.solve_batch(labels.astype(np.uint32, order="F"), columns).demeaned
    x, bread = z[:, :-1], np.linalg.inv(z[:, :-1].T @ z[:, :-1])
    residuals = z[:, -1] - x @ (coef := bread @ (x.T @ z[:, -1]))
    scores = np.array([np.bincount(labels[:, 0], column * residuals) for column in x.T])
    return coef, np.linalg.norm(bread @ scores, axis=1)


def _by_pyfixest(pyfixest: Any, X: Array, y: Array, labels: Array, lsmr: bool) -> Call:
    import pandas as pd

    slopes, sets = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(labels).add_prefix("f")
    frame, formula = slopes.join(sets).assign(y=y), f"y ~ {' + '.join(slopes)} | {' + '.join(sets)}"
    options: dict[str, Any] = {"vcov": {"CRV1": "f0"}, "lean": True, "copy_data": False}
    if lsmr:
        options["demeaner"] = pyfixest.LsmrDemeaner()
    return quietly(lambda: pyfixest.feols(formula, frame, **options).se())


def _panel(kind: str, rng: np.random.Generator, labels: Array, *, lsmr: bool) -> Workload:
    labels = np.asfortranarray(labels)
    X, y = columns_for(rng, labels, _SLOPES)

    def ours() -> tuple[Array, Array]:
        result = fit(X, y, absorb=labels, cov="cluster", clusters=labels[:, 0])
        return result.coef, result.stderr

    peers: dict[str, Call] = {}
    if within := installed("within"):
        peers["within"] = partial(_by_within, within, X, y, labels)
    if pyfixest := installed("pyfixest"):
        peers["pyfixest"] = _by_pyfixest(pyfixest, X, y, labels, lsmr)
    label = f"{labels.shape[1]} absorbed sets {kind}, {Shape(*X.shape)}"
    return Workload(label, (X, y, labels), ours, peers)


def at_random(scale: float, sets: int = 2) -> Workload:
    rng, sizes = np.random.default_rng(0), (round(100_000 * scale), round(1000 * scale), 100)
    labels = [rng.integers(size, size=round(2_000_000 * scale)) for size in sizes[:sets]]
    return _panel("at random", rng, np.column_stack(labels), lsmr=False)


def on_a_ring(scale: float, sets: int = 2) -> Workload:
    rng = np.random.default_rng(0)
    labels = ring(rng, round(100_000 * scale), round(10_000 * scale))[:, :sets]
    # pyfixest's default takes minutes here.
    return _panel("on a ring", rng, labels, lsmr=True)

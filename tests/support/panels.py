"""Awkward panels, and their fits with explicit dummies."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gramfit.bench.workloads.panels import columns_for as columns_for
from gramfit.bench.workloads.panels import ring as ring
from support.problems import _solve, remembered


def _random(rng, n, *sizes):
    return np.column_stack([rng.integers(size, size=n) for size in sizes])


def _nested(rng):
    fine = rng.integers(9, size=40)
    return np.column_stack([fine // 3, fine])


def _chain(rng):
    steps = np.repeat(np.arange(14), 2)
    return np.column_stack([steps // 2, (steps + 1) // 2])


def _islands(rng):
    return np.vstack([_random(rng, 16, 3, 3) + 10 * island for island in range(3)])


def _tail(rng):
    """Each row of the tail is a singleton once the one after it is gone."""
    steps = np.arange(1, 7)
    return np.vstack(
        [_random(rng, 30, 4, 3), np.column_stack([(steps + 1) // 2 + 3, steps // 2 + 2])]
    )


def _cohorts(rng):
    cohort, year = _random(rng, 60, 4, 4).T
    return np.column_stack([cohort, year, year - cohort])


def _trade(rng):
    a, b, year = np.indices((3, 3, 3)).reshape(3, -1).repeat(2, axis=1)
    return np.column_stack([3 * a + b, 3 * a + year, 3 * b + year])


PANELS = {
    "one set": lambda rng: _random(rng, 30, 12),
    "two sets": lambda rng: _random(rng, 45, 4, 12),
    "three sets": lambda rng: _random(rng, 50, 5, 8, 3),
    "nested": _nested,
    "third nested": lambda rng: np.column_stack([_random(rng, 40, 3), _nested(rng)]),
    "equal": lambda rng: _random(rng, 30, 5).repeat(2, axis=1),
    "one level": lambda rng: _random(rng, 30, 1, 5),
    "chain": _chain,
    "islands": _islands,
    "one joining row": lambda rng: np.vstack([_islands(rng), [[0, 10]]]),
    "tail of singletons": _tail,
    "age, year and cohort": _cohorts,
    "exporter-year, importer-year and pair": _trade,
}


def dummies_of(labels):
    return np.hstack([own[:, None] == np.unique(own) for own in labels.T]).astype(int)


def without_singletons(labels):
    kept = np.arange(len(labels))
    while (alone := (D := dummies_of(labels[kept])) @ (D.sum(axis=0) == 1) > 0).any():
        kept = kept[~alone]
    return kept


class WithDummies(NamedTuple):
    rows: np.ndarray  # those that are present, and are not singletons
    coef: np.ndarray
    residuals: np.ndarray
    within: np.ndarray  # [X | y] less its projection on the dummies
    weights: np.ndarray
    rank: int  # of the dummies

    @property
    def rss(self):
        return self.weights @ self.residuals**2

    @property
    def df_resid(self):
        return len(self.rows) - self.rank - len(self.coef)

    def stderr(self, groups=None, factor=1.0):
        """Classical, or with `groups` a sandwich times `factor`."""
        X = self.within[:, :-1]
        half = np.linalg.pinv(X * np.sqrt(self.weights)[:, None])
        if groups is None:
            return np.sqrt(self.rss / self.df_resid * (half**2).sum(axis=1))
        scores = half * np.sqrt(self.weights) * self.residuals @ dummies_of(groups[:, None])
        return np.sqrt(factor * (scores**2).sum(axis=1))


@remembered
def with_dummies(X, y, labels, weights=None, slopes=()):
    """In exact rational arithmetic, rounded at the end. A slope is (set's number, variable)."""
    weights = np.ones(len(y)) if weights is None else weights
    rows = np.flatnonzero(weights)
    rows = rows[without_singletons(labels[rows])]
    exact = np.vectorize(Fraction, otypes=[object])
    D, w = dummies_of(labels[rows]), exact(weights[rows].astype(float))
    z = exact(np.column_stack([X, y])[rows].astype(float))
    sloped = (
        dummies_of(labels[rows, j : j + 1]) * exact(own[rows, None].astype(float))
        for j, own in slopes
    )
    D = np.hstack([D, *sloped]).astype(object)
    used = [np.flatnonzero(own) for own in D.T]

    def sums(column):
        pairs = zip(D.T, used, strict=True)
        return np.array([(own[at] * w[at]) @ column[at] + Fraction(0) for own, at in pairs])

    gram = np.array([sums(own) for own in D.T])
    for column in z.T:
        effects, rank = _solve(gram, sums(column))
        column -= D @ effects
    cross = (z.T * w) @ z
    coef = _solve(cross[:-1, :-1], cross[-1, :-1])[0]
    rounded = (each.astype(float) for each in (coef, z[:, -1] - z[:, :-1] @ coef, z, w))
    return WithDummies(rows, *rounded, rank)

"""Problems to fit, and their solutions in exact rational arithmetic."""

import copy
import functools
import hashlib
import math
import pickle
from fractions import Fraction
from typing import NamedTuple

import numpy as np


def easy(rng, n=200, d=5, noise=0.1):
    X = rng.standard_normal((n, d)) + rng.uniform(-2, 2, d)
    return X, X @ rng.uniform(1, 2, d) + 3 + noise * rng.standard_normal(n)


def conditioned(rng, n, d, condition, noise=0.1):
    """Centred, scaled X has about this condition, and the signal reaches every direction."""
    left = rng.standard_normal((n, d))
    left = np.linalg.qr(left - left.mean(axis=0))[0] * np.sqrt(n)
    right = np.linalg.qr(rng.standard_normal((d, d)))[0]
    X = (left * np.geomspace(1, 1 / condition, d)) @ right
    return X, X @ rng.standard_normal(d) + 1 + noise * rng.standard_normal(n)


class Exact(NamedTuple):
    coef: np.ndarray
    intercept: float
    rss: float
    rank: int


def _integers(values):
    """Python integers, and the power of two that they were multiplied by."""
    fractions, powers = np.frexp(np.asarray_chkfinite(values, float))
    digits = np.ldexp(fractions, 53).astype(np.int64)
    zeros = np.maximum(np.frexp(digits & -digits)[1] - 1, 0)
    powers = np.where(digits, powers - 53 + zeros, 0)
    shift = -int(powers.min(initial=0))
    return (digits >> zeros).astype(object) << (powers + shift).astype(object), 1 << shift


def _eliminate(rows):
    """Bareiss's Gauss-Jordan elimination, on a square matrix and the columns to its right.

    It gives integers, the value that every pivot has, and the pivots' columns. Fractions would
    spend most of their time on common divisors.
    """
    units = [math.lcm(*(value.denominator for value in row)) for row in rows]
    rows = np.frompyfunc(int, 1, 1)(rows * np.array(units, dtype=object)[:, None])
    pivot, columns = 1, []
    for j in range(len(rows)):
        top = len(columns)
        if below := [i for i in range(top, len(rows)) if rows[i, j]]:
            rows[[top, below[0]]] = rows[[below[0], top]]
            row = rows[top]
            rows = (rows * row[j] - np.outer(rows[:, j], row)) // pivot
            rows[top], pivot = row, row[j]
            columns.append(j)
    return rows, pivot, columns


def _solve(matrix, rhs):
    """Any solution of a consistent system, and the rank."""
    rows, pivot, columns = _eliminate(np.column_stack([matrix, rhs]))
    solution = np.full(len(matrix), Fraction(0), dtype=object)
    solution[columns] = [Fraction(top, pivot) for top in rows[: len(columns), -1]]
    return solution, len(columns)


def remembered(oracle):
    """For a slow function of arrays, which each back end's run of a test calls with the same."""
    answers = {}

    @functools.wraps(oracle)
    def recall(*args, **options):
        key = hashlib.sha256(pickle.dumps((args, options))).digest()
        if key not in answers:
            answers[key] = oracle(*args, **options)
        return copy.deepcopy(answers[key])

    return recall


@remembered
def exact_fit(X, y, weights=None, intercept=True, alpha=0.0):
    """The least-squares fit of least norm, of exactly these float64 numbers."""
    X = np.asarray(X, float).reshape(len(y), -1)
    d = X.shape[1]
    w, w_unit = _integers(np.ones(len(y)) if weights is None else weights)
    columns = [_integers(column) for column in (*X.T, y, np.ones(len(y)))]
    values = np.array([column for column, _ in columns])
    units = np.array([Fraction(1, unit) for _, unit in columns])
    weighted = values if weights is None else values * w
    sums = np.empty((d + 2, d + 2), dtype=object)
    for j in range(d + 2):
        sums[j, j:] = sums[j:, j] = values[j:] @ weighted[j]
    sums = sums * np.outer(units, units) / w_unit
    mean = sums[-1, :-1] / sums[-1, -1] * int(intercept)
    cross = sums[:-1, :-1] - np.outer(mean, mean) * sums[-1, -1]
    gram, rhs = cross[:d, :d], cross[d, :d]
    coef, rank = _solve(gram + Fraction(alpha) * np.eye(d, dtype=object), rhs)
    if rank < d:
        coef = gram @ _solve(gram @ gram, rhs)[0]
    rss = cross[d, d] - 2 * coef @ rhs + coef @ gram @ coef
    return Exact(coef.astype(float), float(mean[d] - mean[:d] @ coef), float(rss), rank)


def promise_error(coef, exact_coef, X):
    """The error of the coefficients, each scaled by its column's spread, relative and in norm."""
    X = np.asarray(X, float).reshape(len(X), -1)
    spread = (X - X[0]).std(axis=0)
    return np.linalg.norm((coef - exact_coef) * spread) / np.linalg.norm(exact_coef * spread)


def assert_promise(fit, X, y, **options):
    exact = exact_fit(X, y, **options)
    assert promise_error(fit.coef, exact.coef, X) <= 1e-9
    weights = options.get("weights")
    rounding = 1e-30 * np.sum(np.asarray(y, float) ** 2 * (1 if weights is None else weights))
    assert abs(fit.rss - exact.rss) <= 1e-6 * exact.rss + rounding
    return exact

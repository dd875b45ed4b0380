"""Standard errors in exact arithmetic. Only the last sum, of positive terms, is rounded."""

import itertools
import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np

from support.problems import _integers, remembered

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster", "two-way", "HAC")
LAGS = 3


def _inverse(gram):
    """The inverse on the first independent columns, as integers; its denominator; the rank."""
    size = len(gram)
    rows, kept = np.hstack([gram, np.eye(size, dtype=object)]) * Fraction(1), []
    for j in range(size):
        if rows[j, j]:
            pivot = rows[j] / rows[j, j]
            rows = rows - np.outer(rows[:, j], pivot)
            rows[j] = pivot
            kept.append(j)
    inverse = rows[:, size:] * np.isin(np.arange(size), kept)[:, None].astype(object)
    bottom = math.lcm(*(value.denominator for value in inverse.flat))
    return np.frompyfunc(int, 1, 1)(inverse * bottom), bottom, len(kept)


def options_of(kind, groups, copies=1):
    """For rows that each occur `copies` times in a run. The second set of clusters is by fours."""
    if kind == "HAC":
        return {"cov": kind, "lags": LAGS}
    if kind == "two-way":
        kind, groups = "cluster", np.column_stack([groups, np.arange(len(groups)) // 4])
    return {
        "cov": kind,
        "clusters": np.repeat(groups, copies, axis=0) if kind == "cluster" else None,
    }


def _bartlett(scores, places, copies):
    """LAGS + 1 times the sum of the weighted products, for each column."""
    total = 0
    for apart in range(-LAGS, LAGS + 1):
        shifts = range(
            max(apart * copies - copies + 1, -LAGS), min(apart * copies + copies, LAGS + 1)
        )
        weight = sum((LAGS + 1 - abs(j)) * (copies - abs(j - apart * copies)) for j in shifts)
        first, second = np.nonzero(places[:, None] + apart == places)
        total += weight * (scores[first] * scores[second]).sum(axis=0)
    return total


def _clipped(cov):
    """Standard errors once negative eigenvalues are zero, by Jacobi's method with 120 digits."""
    with localcontext(prec=120):
        a = np.frompyfunc(lambda v: Decimal(v.numerator) / v.denominator, 1, 1)(cov)
        vectors, tiny, moved = np.eye(len(a), dtype=object), abs(a).max().scaleb(-100), True
        while moved:
            moved = False
            for i, j in itertools.combinations(range(len(a)), 2):
                if abs(a[i, j]) > tiny:
                    ratio, moved = (a[j, j] - a[i, i]) / (2 * a[i, j]), True
                    t = (1 / (abs(ratio) + (ratio**2 + 1).sqrt())).copy_sign(ratio)
                    turn = np.array([[1, t], [-t, 1]]) / (t**2 + 1).sqrt()
                    for matrix in (a, a.T, vectors):
                        matrix[:, [i, j]] = matrix[:, [i, j]] @ turn
        return np.sqrt((vectors**2 @ np.maximum(a.diagonal(), 0)).astype(float))


def _least_norm(null, intercept):
    """The map from any solution to that whose slopes have the least norm."""
    slopes = null * (np.arange(len(null)) >= intercept)[:, None].astype(object)
    inverse, bottom, _ = _inverse(slopes.T @ slopes)
    return np.eye(len(null), dtype=object) - null @ inverse @ slopes.T * Fraction(1, bottom)


@remembered
def exact_errors(X, y, weights, intercept, groups, copies=1):
    """The rank, and the standard errors of each kind, when every row occurs `copies` times.

    Under HC2 and HC3, a term that a row of leverage 1 moves is NaN.
    """
    present = slice(None) if weights is None else weights > 0
    places = np.arange(len(y))[present]
    X, y, groups = X[present], y[present], groups[present]
    w, _ = _integers(np.ones(len(y)) if weights is None else weights[present])
    columns, units = zip(*map(_integers, [np.ones(len(y))] * intercept + list(X.T)), strict=True)
    Z, (y, y_unit) = np.array(columns).T, _integers(y)
    inverse, bottom, rank = _inverse(gram := copies * (Z.T * w) @ Z)
    influence = (Z @ inverse) * w[:, None]
    r = y * bottom - Z @ (copies * y @ influence)
    slack = bottom - (influence * Z).sum(axis=1)
    n, scale = copies * len(y), np.array(units, dtype=object)
    scores, unit = influence * r[:, None] * scale, bottom**2 * y_unit

    def norms(rows):
        return np.array([math.hypot(*column) for column in rows.T])

    plain, room = (scores / unit).astype(float), (slack / bottom).astype(float)[:, None]
    moved = (influence[slack == 0] != 0).any(axis=0)
    room[room == 0] = 1
    labels = np.unique(groups)
    sums = np.array([scores[groups == label].sum(axis=0) for label in labels]) * copies
    variances = copies * (w * r) @ r * inverse.diagonal() * scale**2 / (unit * bottom * y_unit)
    errors = {
        "classical": np.sqrt(variances.astype(float) / (n - rank)),
        "HC0": norms(plain) * math.sqrt(copies),
        "HC1": norms(plain) * math.sqrt(copies * n / (n - rank)),
        "HC2": np.where(moved, np.nan, norms(plain / np.sqrt(room)) * math.sqrt(copies)),
        "HC3": np.where(moved, np.nan, norms(plain / room) * math.sqrt(copies)),
        "cluster": norms(sums / unit)
        * math.sqrt(len(labels) / (len(labels) - 1) * (n - 1) / (n - rank)),
    }

    def products(keys):
        sums = np.array([scores[keys == key].sum(axis=0) for key in np.unique(keys)]) * copies
        return sums.T @ sums

    fours, fewer = places // 4, min(len(labels), len(np.unique(places // 4)))
    net = products(groups) + products(fours) - products(groups * len(places) + fours)
    factor = fewer / (fewer - 1) * (n - 1) / (n - rank)
    null = scale[:, None] * (bottom * np.eye(len(gram), dtype=object) - inverse @ gram)
    shared = _least_norm(null, intercept)
    errors["two-way"] = _clipped(shared @ net @ shared.T / unit**2) * math.sqrt(factor)
    lagged = (_bartlett(scores, places, copies) / unit**2).astype(float)
    errors["HAC"] = np.sqrt(lagged / (LAGS + 1) * n / (n - rank))
    return rank - intercept, errors

"""Standard errors in exact arithmetic. Only the last sum, of positive terms, is rounded."""

import math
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


def _is_semidefinite(matrix):
    """By elimination, in which a zero pivot must have a zero row."""
    rows = matrix * Fraction(1)
    for j in range(len(rows)):
        if rows[j, j] < 0 or (rows[j, j] == 0 and rows[j].any()):
            return False
        if rows[j, j]:
            rows = rows - np.outer(rows[:, j], rows[j] / rows[j, j])
    return True


@remembered
def exact_errors(X, y, weights, intercept, groups, copies=1):
    """The rank, and the standard errors of each kind, when every row occurs `copies` times.

    A term that a row of leverage 1 moves has no robust error, and is NaN.
    """
    present = slice(None) if weights is None else weights > 0
    places = np.arange(len(y))[present]
    X, y, groups = X[present], y[present], groups[present]
    w, _ = _integers(np.ones(len(y)) if weights is None else weights[present])
    columns, units = zip(*map(_integers, [np.ones(len(y))] * intercept + list(X.T)), strict=True)
    Z, (y, y_unit) = np.array(columns).T, _integers(y)
    inverse, bottom, rank = _inverse(copies * (Z.T * w) @ Z)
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
        "HC2": norms(plain / np.sqrt(room)) * math.sqrt(copies),
        "HC3": norms(plain / room) * math.sqrt(copies),
        "cluster": norms(sums / unit)
        * math.sqrt(len(labels) / (len(labels) - 1) * (n - 1) / (n - rank)),
    }

    def products(keys):
        sums = np.array([scores[keys == key].sum(axis=0) for key in np.unique(keys)]) * copies
        return sums.T @ sums

    fours = places // 4
    sets = [(products(keys), len(np.unique(keys))) for keys in (groups, fours)]
    net = sets[0][0] + sets[1][0] - products(groups * len(places) + fours)
    rivals = [(net, min(count for _, count in sets))]
    if not _is_semidefinite(net):
        rivals += sets
    variances = [(cov.diagonal() / unit**2).astype(float) * g / (g - 1) for cov, g in rivals]
    errors["two-way"] = np.sqrt(np.max(variances, axis=0) * (n - 1) / (n - rank))
    lagged = (_bartlett(scores, places, copies) / unit**2).astype(float)
    errors["HAC"] = np.sqrt(lagged / (LAGS + 1) * n / (n - rank))
    for kind in KINDS[1:]:
        errors[kind][moved] = np.nan
    errors["greatest leverage"] = float(1 - slack.min() / bottom)
    return rank - intercept, errors

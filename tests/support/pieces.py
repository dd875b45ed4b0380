"""Rows in pieces, hard problems to cut up, and the comparison of whole fits."""

import itertools

import numpy as np

import gramfit
from support.problems import conditioned, easy


def cut(cuts, *arrays):
    """A tuple of the arrays' rows for each gap between the cuts."""
    edges = [0, *sorted(cuts), len(arrays[0])]
    return [tuple(a[start:stop] for a in arrays) for start, stop in itertools.pairwise(edges)]


def _timestamps(rng):
    X, y = easy(rng, 300, 3)
    X[:, 0] = 1.7e9 + np.sort(rng.uniform(0, 60, 300))
    return X, y + 0.5 * (X[:, 0] - 1.7e9)


def _scales(rng):
    X, y = easy(rng, 300, 4)
    return X * [1e7, 1, 1e-8, 1], y


HARD = {
    "timestamps": _timestamps,
    "scales": _scales,
    "condition 1e5": lambda rng: conditioned(rng, 300, 5, 1e5),
    "condition 1e9": lambda rng: conditioned(rng, 300, 5, 1e9),
    "noise 1e-9": lambda rng: easy(rng, 300, 4, noise=1e-9),
}


def assert_same_statistics(fit, expected, rtol=1e-9):
    for name in ("n_rows", "n_dropped", "rank", "dependent", "terms", "df_resid"):
        assert getattr(fit, name) == getattr(expected, name), name
    for name in ("params", "rss", "r2", "stderr", "loglik", "f_statistic"):
        actual, wanted = getattr(fit, name), getattr(expected, name)
        assert np.shape(actual) == np.shape(wanted), name
        np.testing.assert_allclose(actual, wanted, rtol=rtol, err_msg=name)


def everything(fit, X):
    """Every public value of a Fit, with the message in place of one that is refused."""
    calls = {"predict": [X], "predict_interval": [X], "conf_int": [], "summary": []}
    values = {}
    for name in dir(gramfit.Fit):
        if name.startswith("_") or name in ("residuals", "save", "score", "test", "to_frame"):
            continue
        try:
            value = getattr(fit, name)
            values[name] = value(*calls[name]) if callable(value) else value
        except ValueError as error:
            values[name] = str(error)
    return values

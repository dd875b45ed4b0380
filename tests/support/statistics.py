"""Data for the statistics, and ways to compare them."""

import numpy as np

PER_TERM = ("params", "stderr", "tvalues", "pvalues", "cov")
OVERALL = (
    *("rss", "r2", "r2_adjusted", "sigma", "sigma_mle", "df_resid"),
    *("loglik", "aic", "bic", "f_statistic", "f_pvalue"),
)


def uneven(rng, n=120, d=3):
    """Weak effects, so that p-values are not zero, and noise that grows with the first column."""
    X = rng.standard_normal((n, d)) + rng.uniform(-2, 2, d)
    noise = np.exp(X[:, 0] / 2) * rng.standard_normal(n)
    return X, X @ rng.uniform(0.1, 0.4, d) + 1 + noise


def with_constant(X, intercept=True):
    return np.column_stack([np.ones(len(X)), X]) if intercept else X


def assert_close(actual, expected, rtol=1e-8, label=""):
    """Unlike NumPy's default, NaN is never right."""
    np.testing.assert_allclose(actual, expected, rtol=rtol, equal_nan=False, err_msg=label)


def assert_same_statistics(fit, expected, rtol=1e-8):
    for name in PER_TERM + OVERALL:
        assert_close(getattr(fit, name), getattr(expected, name), rtol, name)

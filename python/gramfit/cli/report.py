"""A fit as plain values, for JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gramfit.inference.statistics import why_no_inference
from gramfit.results.fit import Fit
from gramfit.sources.dropped import by_column

_PER_TARGET = ("r2", "r2_within", "r2_adjusted", "rss", "mse", "sigma", "f_statistic", "f_pvalue")
_LIKELIHOOD = ("loglik", "aic", "bic")
_PER_TERM = ("stderr", "tvalues", "pvalues")


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    values = np.asarray(value, dtype=np.float64)
    return np.where(np.isfinite(values), values.astype(object), np.array(None)).tolist()


def _statistic(fit: Fit, name: str, terms: Sequence[str] | None = None) -> Any:
    try:
        value = _plain(getattr(fit, name))
    except ValueError:  # It does not apply to this fit, as standard errors do not to ridge.
        return None
    return value if terms is None else dict(zip(terms, value, strict=True))


def _iv_tests(fit: Fit) -> dict[str, Any]:
    return {
        name: {field: _plain(value) for field, value in test._asdict().items()}
        for name, test in fit.iv_tests.items()
    }


def report(fit: Fit, notes: Sequence[str]) -> dict[str, Any]:
    """With several targets, each value that depends on the target is a list."""
    schema = fit._results.schema
    targets, terms = schema.target_names or (), list(fit.terms)
    # A feature may be called "intercept" too. Keys must differ, and the feature keeps its name.
    while len(terms) > schema.n_features and terms[0] in fit.feature_names:
        terms[0] = f"({terms[0]})"
    return {
        "target": targets[0] if schema.single_target else targets,
        "coef": _statistic(fit, "coef", fit.feature_names),
        "intercept": _statistic(fit, "intercept"),
        "n_rows": fit.n_rows,
        "n_dropped": fit.n_dropped,
        "n_singletons": fit.n_singletons,
        "l1": fit._results.options.l1,
        "rank": fit.rank,
        "dependent": fit.dependent,
        **{name: _statistic(fit, name) for name in (*_PER_TARGET, *_LIKELIHOOD, "df_resid")},
        "cov": fit._results.options.cov if why_no_inference(fit._results) is None else None,
        **{name: _statistic(fit, name, terms) for name in _PER_TERM},
        "iv_tests": _iv_tests(fit),
        "condition": _statistic(fit, "condition"),
        "solver": fit.solver,
        "passes": fit.passes,
        "notes": [*notes, dropped] if (dropped := by_column(fit._results, schema)) else notes,
    }

"""`diagnose`."""

import numpy as np

from gramfit._limits import check_memory
from gramfit._types import DataLike
from gramfit.inference.diagnostics import ResidualTests
from gramfit.results.diagnostics import Diagnostics, on_inflation, on_noise, on_order, on_shape
from gramfit.results.fit import Fit, per_target
from gramfit.results.summary import target_labels


def diagnose(
    fit: Fit,
    X: DataLike,
    y: DataLike = None,
    *,
    weights: DataLike = None,
    progress: bool | None = False,
) -> Diagnostics:
    """Test for curvature, uneven noise, autocorrelation and collinearity. Print the result.

    The tests are of the least-squares fit of `fit`'s model to these rows, so they hold for a ridge
    fit and for new rows too. X may be any table, and y may be left out if it is in there. A
    weighted fit needs its `weights` again.
    """
    if not isinstance(fit, Fit):
        raise TypeError(f"diagnose needs a Fit, as gramfit.fit returns; got {type(fit).__name__}.")
    results = fit._results
    if results.instrumented:
        raise ValueError(
            "These tests are of least squares, and this fit has instruments. See its iv_tests."
        )
    schema, options = results.schema, results.options
    if not schema.n_features:
        raise ValueError("This fit has only an intercept, so there is nothing to diagnose.")
    check_memory(schema.n_features, "Diagnose a fit of fewer columns.")
    finds_weights = fit._design.weight_column and fit._design.state() is not None
    if results.weighted and weights is None and not finds_weights:
        raise ValueError("This fit is weighted. Pass the weights of these rows as weights=.")
    if not (source := fit._source(X, y, weights, progress=progress)).rereadable:
        raise ValueError("diagnose reads the rows several times, and these can be read only once.")
    precision = options.weight_kind == "precision"
    tests = ResidualTests(source, intercept=options.intercept, precision=precision)
    reset = np.array([tests.reset(target) for target in range(schema.n_targets)])
    noise, vif = tests.breusch_pagan(), tests.inflation()
    vif.flags.writeable = False
    (correlation, order), findings = tests.breusch_godfrey(), []
    for i, name in enumerate(target_labels(schema)):
        findings += [on_shape(reset[i], name), on_noise(noise[i], name, options.cov)]
        findings.append(on_order(order[i], correlation[i], name))
    return Diagnostics(
        per_target(reset, schema.single_target),
        per_target(noise, schema.single_target),
        vif,
        schema.labels(),
        (*findings, on_inflation(vif, schema.labels())),
        per_target(order, schema.single_target),
    )

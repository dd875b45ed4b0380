"""One of everything that the first release could pickle, and what a user can see of each.

Run as a script with that release (commit 00a4115) installed, this wrote tests/storage/pickles and
the files of tests/storage/saved that share their names. They must open for ever: never rewrite
them. So only released names are used here.
"""

import functools
import json
import math  # noqa: F401 (a formula uses it)
import pickle
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import gramfit
from gramfit import sklearn as estimators

PICKLES = Path(__file__).parents[1] / "storage" / "pickles"
SAVED = PICKLES.with_name("saved")

ROW = np.arange(30)
X = pd.DataFrame({"a": ROW % 7 + 100.0, "b": ROW**2 % 11 / 8, "c": ROW % 2 * 1.0})
Y = pd.DataFrame({"u": 2.0 * (ROW % 7) + ROW**3 % 5, "v": ROW % 4 + ROW / 16})
W = ROW % 3 + 1.0
FRAME = X.join(Y).assign(
    w=W,
    town=np.array(["east", "north", "west"], dtype=object)[ROW // 2 % 3],
    size=pd.Categorical.from_codes(ROW // 5 % 2, pd.Index(["small", "large"], dtype=object)),
    year=2020 + ROW // 10,
    flag=ROW % 5 < 2,
)
FRAME["a b"] = np.sqrt(ROW)
# The columns of the samples that are not fitted to X, by the last word of their names.
OTHER_X = {
    "dependent": X.assign(d=1 - X.c, e=3.0),
    "hard": X.assign(d=X.b + 1e-7 * (ROW**3 % 13)),
    "wide": np.sin(np.outer(ROW + 1, np.arange(1, 514) ** 1.5)),
    "unnamed": X.to_numpy(),
}


def _fits():
    gaps = X.assign(b=X.b.mask(ROW == 3))
    return {
        "cholesky": gramfit.fit(X, Y.u),
        "unnamed": gramfit.fit(OTHER_X["unnamed"], Y[["u"]].to_numpy(), intercept=False),
        "hard": gramfit.fit(OTHER_X["hard"], Y.u),
        "pinv": gramfit.fit(X, Y.u, solver="pinv", weights=W, weight_kind="frequency"),
        "wide": gramfit.fit(OTHER_X["wide"], Y.u),
        "cg": gramfit.fit(X, Y, solver="cg", alpha=0.5),
        "ridge": gramfit.fit(X, Y.u, alpha=2.0, refine=True),
        "ridge-dependent": gramfit.fit(OTHER_X["dependent"], Y.u, alpha=2.0),
        "dependent": gramfit.fit(OTHER_X["dependent"], Y, cov="HC1"),
        "dropped": gramfit.fit(gaps, Y.u, missing="drop", refine=False),
        "cluster": gramfit.fit(X, Y, cov="cluster", clusters=ROW // 3),
        **{cov: gramfit.fit(X, Y.u, weights=W, cov=cov) for cov in ("HC0", "HC2", "HC3")},
    }


def _formulas():
    offset, squash = 99.0, np.tanh  # noqa: F841 (a formula uses them)
    formulas = {
        "categories": ("u ~ b * town + size + C(year) + flag", {}),
        # The stored sample has b:flag, which only old models may hold. The columns are the same.
        "contrasts": ("u ~ C(town, contr.sum) + b:I(1 * flag) + `a b` - 1", {}),
        "splines": ("u ~ bs(a, df=4) + cr(b, df=3) + poly(v, 2) - 1", {}),
        "scaled": ("center(u) + v ~ center(a) + scale(b) + scale(`a b`)", {}),
        "weights": ("u ~ a + b", {"weights": "w", "cov": "cluster", "clusters": "town"}),
        "variables": ("u ~ np.log(a - offset) + I(squash(b) * math.pi)", {"missing": "drop"}),
    }
    fits = {}
    for name, (formula, options) in formulas.items():
        fits[name] = gramfit.fit_formula(formula, FRAME, **options)
    return fits


def _estimators():
    kinds = {name: getattr(estimators, name) for name in estimators.__all__}
    return {
        **{f"{name}-unfitted": kind(fit_intercept=False) for name, kind in kinds.items()},
        **{f"{name}-fitted": kind().fit(X, Y.u, W) for name, kind in kinds.items()},
        **{
            f"{name}-partial": kinds[name]().partial_fit(X[:9], Y[:9]).partial_fit(X[9:], Y[9:])
            for name in ("LinearRegression", "Ridge")
        },
        "Ridge-penalties": estimators.Ridge([1.0, 9.0]).fit(X, Y),
        "Ridge-wide": estimators.Ridge().fit(OTHER_X["wide"], Y.u),
        "RidgeCV-penalties": estimators.RidgeCV(cv=None, alpha_per_target=True).fit(X, Y),
        "GradientDescentRegressor-warm": estimators.GradientDescentRegressor(warm_start=True).fit(
            X, Y
        ),
    }


def _raised(call, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            call(*arguments, **options)
        except Exception as error:
            return error
    raise AssertionError(f"{call} raised nothing")


def _errors():
    kinds = ["AccuracyWarning", "ConvergenceWarning", "FallbackWarning", "RankWarning"]
    return {
        **{name: getattr(gramfit, name)("Some words.") for name in kinds},
        "diverged": _raised(gramfit.descend, X, Y.u, lr=50.0),
        "too-large": _raised(gramfit.Moments().update, np.ones((1, 2_000_000)), [1.0]),
        "estimator": _raised(estimators.GradientDescentRegressor(max_iter=1).fit, X, Y.u),
    }


def samples():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        used = gramfit.Quadratic([[2.0, 1], [1, 3]], [1.0, -1], 4)
        observe("quadratic", used)
        groups = {
            "fit": _fits(),
            "formula": _formulas(),
            "moments": {
                "empty": gramfit.Moments(),
                "no-rows": gramfit.Moments().update(X[:0], Y[:0]),
                "merged": gramfit.Moments().update(X[:9], Y[:9]).update(X[9:], Y[9:], W[9:]),
            },
            "descent": {
                "converged": gramfit.descend(X, Y),
                "diverged": gramfit.sweep(X, Y.u, [50.0])[0],
            },
            "path": {
                "one": gramfit.ridge_cv(X, Y.u, [0.1, 1, 10]),
                "two": gramfit.ridge_cv(X, Y, [0.1, 1, 10]),
            },
            "diagnostics": {
                "one": gramfit.diagnose(gramfit.fit(X, Y.u), X, Y.u),
                "two": gramfit.diagnose(gramfit.fit(X, Y), X, Y),
            },
            "quadratic": {
                "new": gramfit.Quadratic([[2.0, 1], [1, 3]], [1.0, -1], 4),
                "used": used,
                "hard": gramfit.Quadratic.from_data(OTHER_X["hard"], Y.u),
            },
            "summary": {"text": gramfit.fit(X, Y.u).summary()},
            "estimator": _estimators(),
            "error": _errors(),
            "functions": {
                "all": {
                    name: functools.partial(value)
                    for name in gramfit.__all__
                    if callable(value := getattr(gramfit, name))
                }
            },
        }
    return {f"{kind}-{name}": each for kind in groups for name, each in groups[kind].items()}


def _plain(value):
    """As JSON holds it: the shape, and enough of the values."""
    array = np.asarray(value)
    return {"shape": list(array.shape), "values": array.ravel()[:24].tolist()}


def _values(thing, names, **calls):
    """A value that is refused gives the name of its error."""
    getters = {name: functools.partial(getattr, thing, name) for name in names.split()}
    values = {}
    for name, get in (getters | calls).items():
        try:
            values[name] = _plain(get())
        except ValueError:
            values[name] = "ValueError"
        except (AttributeError, ArithmeticError) as error:
            values[name] = type(error).__name__
    return values


def _interval(fit, x):
    """The first release took every new row to have weight 1."""
    try:
        return fit.predict_interval(x)
    except ValueError:
        return fit.predict_interval(x, weights=1)


def _of_fit(fit, x):
    assert "coef" in fit.summary()
    return _values(
        fit,
        "coef intercept feature_names n_rows n_dropped rank dependent condition passes solver rss "
        "mse loss r2 r2_adjusted sigma sigma_mle df_resid loglik aic bic f_statistic f_pvalue "
        "terms params cov stderr tvalues pvalues",
        conf_int=fit.conf_int,
        predict=lambda: fit.predict(x[4:9]),
        predict_interval=lambda: _interval(fit, x[4:9]),
    )


def _of_estimator(model, x):
    fitted = "coef_ intercept_ n_features_in_ feature_names_in_ rank_ singular_ alpha_ best_score_"
    values = _values(model, f"fit_intercept {fitted} n_iter_", predict=lambda: model.predict(x))
    if result := getattr(model, "result_", None):
        values["result"] = _plain(result.predict(x))
    y = Y if np.ndim(getattr(model, "coef_", 0)) == 2 else Y.u
    go_on = getattr(model, "partial_fit", model.fit)
    # Descent stops at a tolerance, which leaves its last digits to the method.
    digits = 3 if hasattr(model, "lr") else 12
    return values | _values(model, "", more=lambda: go_on(x[:20], y[:20]).coef_.round(digits))


def observe(name, thing):
    """Use a sample as its owner would. This adds rows to those that can take more."""
    kind, x = name.partition("-")[0], OTHER_X.get(name.rpartition("-")[2], X)
    match kind:
        case "fit":
            return _of_fit(thing, x)
        case "formula":
            return _of_fit(thing, FRAME) | _values(
                thing,
                "",
                score=lambda: thing.score(FRAME[10:]),
                unseen=lambda: thing.predict(FRAME.assign(town="south")),
                diagnosed=lambda: gramfit.diagnose(thing, FRAME, None).reset_pvalue,
            )
        case "moments":
            before = _values(thing, "n_rows n_dropped feature_names")
            return before | {"more": _plain((thing + thing.update(X, Y)).fit().stderr)}
        case "descent":
            names = "coef intercept losses lr epochs converged diverged"
            return _values(thing, names, predict=lambda: thing.predict(X))
        case "path":
            return _of_fit(thing.fit, X) | _values(thing, "alpha alphas coefs cv_mse")
        case "diagnostics":
            assert thing.findings[0][:20] in repr(thing)
            return _values(thing, "reset_pvalue breusch_pagan_pvalue vif feature_names findings")
        case "quadratic":
            names = "H b c minimizer eigenvalues max_lr optimal_lr"
            return _values(thing, names, path=lambda: thing.path(0.0, 1e-5, 2))
        case "summary":
            return _values(thing, "", text=lambda: repr(thing), html=thing._repr_html_)
        case "estimator":
            return _of_estimator(thing, x)
        case "error":
            bases = [base.__name__ for base in type(thing).__mro__]
            public = [name for name in (*gramfit.__all__, "MemoryError") if name in bases]
            return _values(thing, "max_lr", text=lambda: str(thing), kinds=lambda: public)
        case "functions":
            return {key: _plain(call.func is getattr(gramfit, key)) for key, call in thing.items()}


def _write():
    values = {}
    for name, thing in samples().items():
        (PICKLES / f"{name}.pickle").write_bytes(pickle.dumps(thing))
        if name in ("fit-cluster", "estimator-Ridge-partial"):
            joblib.dump(thing, PICKLES / f"{name}.joblib")
        if name.startswith(("fit", "moments")):
            thing.save(SAVED / f"v1-{name}.gramfit")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values[name] = observe(name, thing)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in values.items())
    (PICKLES / "values.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    _write()

"""One of everything that the second release could save or pickle, and what a user can see of each.

Run as a script with that release (commit 7122812) installed, this wrote tests/storage/second.
Those files must open for ever: never rewrite them. `samples` runs only with that release.
"""

import decimal
import importlib
import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import gramfit
from gramfit import sklearn as estimators
from support import released
from support.released import OTHER_X, W, X, Y, _plain, _raised, _values

FOLDER = Path(__file__).parents[1] / "storage" / "second"

ROW = np.arange(48)
DAYS = pd.Timestamp("2024-03-29") + pd.to_timedelta(ROW // 3 % 4, "D")


def _objects(*levels):
    return pd.Series(np.array(levels, dtype=object)[ROW // 3 % len(levels)], dtype=object)


LABELS = {
    "text": _objects("east", "north", "a [b]", "é"),
    "integer": pd.Series(ROW // 3 % 4 * 7 - 3),
    "long": pd.Series(2**63 + (ROW // 3 % 4).astype(np.uint64)),
    "float": pd.Series(ROW // 3 % 4 / 10),
    "float32": pd.Series(ROW // 3 % 4 / 10, dtype="float32"),
    "boolean": pd.Series(ROW // 3 % 2 == 0),
    "time": pd.Series(DAYS),
    "zoned": pd.Series(DAYS.tz_localize("Europe/Paris")),
    "date": pd.Series(DAYS.date),
    "duration": pd.Series(DAYS - DAYS[0]),
    "decimal": _objects(*map(decimal.Decimal, ("1.5", "2", "10"))),
    "mixed": _objects(1, "one", 2.5),
    "ordered": pd.Series(
        pd.Categorical.from_codes(ROW // 3 % 3, pd.Index(["S", "M", "L", "XL"], dtype=object))
    ),
}
TABLE = pd.DataFrame(
    {
        "x": 1 + ROW**2 % 13 / 8,
        "z": np.cos(ROW * 1.7),
        "y": ROW**3 % 11 + ROW // 3 % 4 + np.sin(ROW),
        "v": ROW % 5 + ROW / 16,
        "w": ROW % 3 + 1.0,
        "k": ROW % 5,
        "p": ROW % 4 < 2,
        "q": ROW % 7 < 3,
        "g": LABELS["text"],
        "year": 2020 + ROW % 3,
        "t": pd.Timestamp("2024-01-01") + pd.to_timedelta(ROW, "D"),
        "digits": _objects("1", "2", "30"),
    }
)
NUMBERS = TABLE[["x", "z"]]
FORMULAS = {
    "plain": ("y ~ x + z", {}),
    "intercept": ("y ~ 1", {}),
    "dot": ("y ~ . - t - digits - g", {}),
    "categories": ("y ~ x * g + C(year) + p", {"cov": "HC1"}),
    "contrasts": ("y ~ C(g, contr.sum) + C(k, contr.treatment(2)) + C(year, contr.poly)", {}),
    "stated": ("y ~ x + C(year, levels=[2022, 2020, 2021])", {}),
    "categorical": ("y ~ x + k", {"categorical": ["k"]}),
    "splines": ("log(y + 2) + v ~ bs(x, df=4) + poly(z, 2) + scale(w) + center(k)", {}),
    "knots": ("y ~ bs(x, knots=knots) + cr(z, df=3, constraints='center')", {}),
    "summaries": ("y ~ I(x / x.std()) + I((t - t.min()).dt.days) + g.map(worth)", {}),
    "cut": ("y ~ pd.cut(x, [0, 2, np.inf]) + C(t.dt.month) + C(k > 2)", {}),
    "weights": ("y ~ x", {"weights": "w", "cov": "cluster", "clusters": "g"}),
    "effects": ("y ~ x + C(k) | g + year", {"cov": "cluster", "clusters": "g"}),
    "crossed": ("y ~ x | g:year", {}),
    "absorb": ("y ~ x", {"absorb": "g"}),
    "dummies": ("y ~ 0 + g", {}),
    "exp10": ("y ~ exp10(x)", {}),
    "exp10-inside": ("y ~ scale(exp10(x)) + I(exp10(x) / exp10(x).mean()):z", {}),
    "booleans": ("y ~ x + I(p + q)", {}),
    "comparisons": ("y ~ I((x > 2) + (z > 0)) + I(p * q) + C(p + q)", {}),
    "difference": ("y - v ~ x", {}),
    "ratio": ("y / w ~ x", {}),
    "square": ("y ~ z + x**2", {}),
    "reciprocal": ("y ~ 1/x", {}),
    "absent": ("y ~ x - z", {}),
    "flag": ("y ~ z + x:p", {}),
    "numerals": ("y ~ x + digits", {}),
    "ridge": ("y ~ x + g", {"alpha": 2.0}),
    "lasso": ("y ~ x * g", {"l1": 0.01}),
    "lag": ("y ~ lag(x) + z.diff() + x.shift(2)", {"missing": "drop"}),
    "fill": ("y ~ I(lag(x).fillna(0))", {}),
    # These use code that only a pickle can hold.
    "rank": ("y ~ x.rank()", {}),
    "function": ("y ~ mean([x, z], axis=0)", {}),
}
COMMANDS = {
    "plain": ["--target", "y", "--features", "x,z"],
    "categories": ["--target", "y", "--features", "x,g,k", "--categorical", "g,k"],
    "effects": ["--target", "y", "--features", "x", "--absorb", "g,year"],
    "formula": ["--formula", "y ~ poly(x, 2) + g + C(k) + p"],
    "formula-effects": ["--formula", "y ~ x | g:year"],
}


def _labelled(name):
    return NUMBERS.assign(label=LABELS[name])


def _fits():
    clusters = {"a": released.ROW % 3, "b": released.ROW // 15}
    fits = released._fits() | {
        "none": gramfit.fit(X, Y.u, cov=None),
        "HAC": gramfit.fit(X, Y, cov="HAC", lags=2),
        "two-way": gramfit.fit(X.b, Y.u, cov="cluster", clusters=np.c_[ROW % 7, ROW % 6][:30]),
        "clipped": gramfit.fit(X, Y, cov="cluster", clusters=clusters),
        "lasso": gramfit.fit(X, Y, l1=0.1),
        "elastic": gramfit.fit(X, Y.u, l1=0.1, alpha=1.0),
        "bounds": gramfit.fit(X, Y.u, bounds=(0, {"a": 1.5})),
        "standardized": gramfit.lasso_cv(X, Y.u, 5, standardize=True).fit,
        "robust-hard": gramfit.fit(OTHER_X["hard"], Y.u, cov="HC1"),
    }
    assert fits["clipped"]._record.clipped
    del fits["wide"]
    return fits


def _with_labels():
    y, sets = TABLE.y, TABLE[["g", "year"]]
    text, label = _labelled("text"), {"categorical": ["label"]}
    makers = {
        "category": lambda name: gramfit.fit(_labelled(name), y, **label),
        "term": lambda name: gramfit.fit_formula("y ~ x + C(label)", _labelled(name).join(y)),
        "effects": lambda name: gramfit.fit(NUMBERS, y, absorb={"label": LABELS[name]}),
        "tally": lambda name: gramfit.Moments().update(_labelled(name)[:6], y[:6], **label),
        "groups": lambda name: gramfit.fit_groups(NUMBERS, y, LABELS[name]),
    }
    made = {
        "category-ridge-text": gramfit.fit(text, y, alpha=1.0, **label),
        "category-lasso-text": gramfit.fit(text, y, l1=0.05, bounds=(0, None), **label),
        "category-origin-text": gramfit.fit(text, y, intercept=False, cov="HC3", **label),
        "sets-two": gramfit.fit(NUMBERS, y, absorb=sets, cov="cluster", clusters=sets),
        "sets-weighted": gramfit.fit(NUMBERS, TABLE[["y", "v"]], absorb=sets, weights=TABLE.w),
        "sets-singleton": gramfit.fit(NUMBERS[:10], y[:10], absorb=TABLE[["g"]][:10], cov="HC1"),
    }
    for kind, make in makers.items():
        for name in LABELS:
            try:
                made[f"{kind}-{name}"] = make(name)
            except (TypeError, ValueError) as error:
                print(f"{kind}-{name} is refused: {error}")
    return made


def _formulas():
    knots, worth = np.array([1.5, 2.0]), {"east": 1, "north": 2.5, "a [b]": 4, "é": 0}  # noqa: F841
    mean = np.average  # noqa: F841
    fits = {}
    for name, (formula, options) in FORMULAS.items():
        fits[name] = gramfit.fit_formula(formula, TABLE, **options)
    return fits


def _many():
    gaps, both = NUMBERS.assign(z=TABLE.z.mask(ROW == 4)), TABLE[["y", "v"]]
    hard = NUMBERS.assign(near=TABLE.x + 1e-7 * (ROW**3 % 13), constant=1.0)
    dated = NUMBERS.set_index(TABLE.t)
    return {
        "groups-pairs": gramfit.fit_groups(NUMBERS, both, TABLE[["g", "p"]], weights=TABLE.w),
        "groups-ridge": gramfit.fit_groups(gaps, TABLE.y, TABLE.g, alpha=1.0, missing="drop"),
        "groups-hard": gramfit.fit_groups(hard, TABLE.y, TABLE.year),
        "windows-plain": gramfit.fit_rolling(NUMBERS.to_numpy(), TABLE.y.to_numpy(), 4),
        "windows-dated": gramfit.fit_rolling(dated, both.set_index(TABLE.t), None, stderr=True),
        "windows-groups": gramfit.fit_rolling(NUMBERS, TABLE.y, 5, groups=TABLE.g, min_rows=3),
    }


def samples():
    import gramfit.dask
    import gramfit.plot

    first = released.samples()
    made = {name: each for name, each in first.items() if not name.startswith(("fit", "formula"))}
    del made["estimator-Ridge-wide"], made["functions-all"]
    made |= {f"fit-{name}": fit for name, fit in _fits().items()}
    made |= {f"model-{name}": fit for name, fit in _formulas().items()}
    modules = [gramfit, gramfit.linalg, gramfit.plot, gramfit.dask]
    functions = {
        f"{module.__name__}:{name}": getattr(module, name)
        for module in modules
        for name in getattr(module, "__all__", ["fit", "cholesky", "cho_solve", "eigh", "pinv"])
        if callable(getattr(module, name, None))
    }
    others = {
        "lassopath-folds": gramfit.lasso_cv(X, Y.u, 5),
        "lassopath-bare": gramfit.lasso_cv(X, Y, 4, folds=None),
        "wald-one": gramfit.fit(X, Y.u).test("a = b"),
        "wald-two": gramfit.fit(X, Y).test(["a", "c"]),
        "error-input": _raised(gramfit.fit, X.mask(X > 105), Y.u),
        "error-type": _raised(gramfit.fit, TABLE[["t"]], TABLE.y),
        "error-option": _raised(gramfit.fit, X, Y.u, cov="cluster"),
        "estimator-Ridge-positive": estimators.Ridge(positive=True).fit(X, Y.u, W),
        "names-all": functions,
    }
    return made | others | _with_labels() | _many()


def _texts(values):
    return [str(each) for each in values]


def _of_fit(fit, rows):
    assert "coef" in fit.summary()
    return _values(
        fit,
        "terms params n_rows n_dropped n_singletons rank dependent solver digits rss r2 r2_within "
        "df_resid aic f_statistic cov stderr pvalues",
        predict=lambda: fit.predict(rows, missing="nan")[2:],
        mean=lambda: fit.predict_interval(rows, kind="mean", missing="nan")[0][2:],
        levels=lambda: [f"{name}: {len(levels)}" for name, (levels, _) in fit.effects.items()],
        effects=lambda: [float(np.abs(values).sum()) for _, values in fit.effects.values()],
    )


def _of_fits(fits, name):
    values = _values(
        fits, "terms params stderr r2 n_rows rank", columns=lambda: list(fits.to_frame())
    )
    if name.startswith("windows"):
        last = {"last": lambda: fits.params[-1], "index": lambda: _texts(fits.to_frame().index)}
        return values | _values(fits, "", **last)
    label = name.rpartition("-")[2]
    one = fits[LABELS[label][3] if label in LABELS else fits.labels[1]]
    return values | _values(one, "coef rss n_dropped", errors=lambda: one.stderr)


def observe(name, thing):
    """Use a sample as its owner would. This adds rows to those that can take more."""
    kind, last = name.partition("-")[0], name.rpartition("-")[2]
    match kind:
        case "fit":
            return _of_fit(thing, OTHER_X.get(last, X))
        case "category" | "term" | "effects":
            return _of_fit(thing, _labelled(last)[::-1])
        case "sets":
            return _of_fit(thing, TABLE[:9])
        case "command":
            return _of_fit(thing, TABLE)
        case "model":
            rows = TABLE if last == "rank" else TABLE[5:30]
            return _of_fit(thing, rows) | _values(thing, "", score=lambda: thing.score(rows))
        case "tally":
            return _of_fit(thing.update(_labelled(last), TABLE.y).fit(), _labelled(last))
        case "groups" | "windows":
            return _of_fits(thing, name)
        case "lassopath":
            values = _values(thing, "l1 l1s coefs intercepts cv_mse feature_names")
            return values | (_of_fit(thing.fit, X) if thing.fit else {})
        case "wald":
            return _values(thing, "statistic df pvalue")
        case "names":
            modules = {key: importlib.import_module(key.partition(":")[0]) for key in thing}
            return {
                key: _plain(each is getattr(modules[key], key.partition(":")[2]))
                for key, each in thing.items()
            }
        case "estimator":
            names = "coef_ intercept_ n_features_in_ feature_names_in_ alpha_ mse_path_ n_iter_"
            values = _values(thing, names, predict=lambda: thing.predict(X))
            if result := getattr(thing, "result_", None):
                values |= _values(result, "rank condition")
            if last == "partial":
                values |= _values(thing, "", more=lambda: thing.partial_fit(X[:9], Y[:9]).coef_)
            return values
        case "error":
            return released.observe(name, thing) | _values(thing, "row column")
        case "diagnostics":
            return released.observe(name, thing) | _values(thing, "breusch_godfrey_pvalue")
    return released.observe(name, thing)


def _write():
    FOLDER.mkdir()
    values = {}
    for name, thing in samples().items():
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(thing, 4))
        if name in ("model-categories", "groups-pairs", "estimator-LassoCV-fitted"):
            joblib.dump(thing, FOLDER / f"{name}.joblib")
        try:
            if hasattr(thing, "save"):
                thing.save(FOLDER / f"{name}.gramfit")
        except ValueError as error:
            print(f"{name} is not saved: {error}")
        values[name] = observe(name, pickle.loads(pickle.dumps(thing)))
    with tempfile.TemporaryDirectory() as folder:
        TABLE.to_csv(table := f"{folder}/table.csv", index=False)
        for name, flags in COMMANDS.items():
            path = FOLDER / f"command-{name}.gramfit"
            command = [sys.executable, "-m", "gramfit", "fit", table, *flags, "--save", path]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            values[path.stem] = observe(path.stem, gramfit.load(path))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(each)}" for name, each in values.items())
    (FOLDER / "values.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    _write()

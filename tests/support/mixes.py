"""One small panel, and its fit under any mix of options by plain NumPy on explicit dummies."""

import functools
import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy.linalg import lstsq, orth

ALPHA, L1, BOUNDS, LAGS = 25.0, 90.0, (-0.4, 1.1), 3
LABELS = {"cluster": ["state"], "CR3": ["state"], "two-way": ["state", "day"]}
TIMED = "DK", "panel HAC"


@functools.cache
def panel(gaps):
    """Firms lie within states. Row 7 is alone in its firm, and level "a" comes late."""
    rng, row = np.random.default_rng(0), np.arange(n := 300)
    firm = np.where(row == 7, 99, row // 5)
    table = pd.DataFrame(
        {
            "x": rng.normal(1, 1, n) * (rng.random(n) < 0.6),
            "z": rng.normal(0, 2, n) * (rng.random(n) < 0.4),
            "g": np.where((row > 200) & (row % 2 == 0), "a", rng.choice(["b", "c"], n)),
            "w": np.where(row == 7, 1.0, rng.choice(4, n, p=[0.1, 0.3, 0.3, 0.3])),
            "firm": [f"f{each}" for each in firm],
            "year": 2000 + rng.integers(0, 6, n),
            "state": [f"s{each}" for each in firm // 2],
            "day": rng.integers(0, 40, n),
        }
    )
    shared = rng.normal(size=100)[firm] + rng.normal(size=40)[table.day] + table.year % 3
    table["y"] = 2 * table.x - table.z + 3 * (table.g == "c") + shared + rng.normal(size=n)
    table["v"] = 5 - table.x + 0.05 * table.z + shared + rng.normal(size=n)
    table["q"], table["t"] = table.x + rng.normal(size=n), rng.normal(size=n)
    table["half"] = rng.integers(0, 2, 100)[firm]
    table["period"] = np.concatenate([rng.permutation(9)[:5] for _ in range(n // 5)])
    if gaps:
        table.loc[13, "g"] = "only in a dropped row"
        table.loc[13, "x"] = np.nan
        for place, name in enumerate(table):
            table[name] = table[name].mask(row == 20 + 19 * place)
        table[["y", "v"]] = table[["y", "v"]].dropna()  # targets must have the same gaps
    return table


def roles(mix):
    """The columns that a mix uses."""
    return SimpleNamespace(
        features=["x", "z", "g"][: 2 + bool(mix.categories)],
        targets=["y", "v"][: mix.targets],
        weights=["w"] * bool(mix.weights),
        clusters=[
            name.replace("state", "state:half") if mix.crossed else name
            for name in LABELS.get(mix.cov, [])
        ],
        absorb=["firm", "year"][: mix.absorb],
        instruments=["q"] * mix.instruments,
        unit=["firm"] * (mix.cov in TIMED),
        time=["period"] * (mix.cov in TIMED),
    )


def _dummies(labels):
    return (labels.to_numpy()[:, None] == np.unique(labels)).astype(float)


def _descend(gram, products, l1, low, high):
    coef = np.zeros(len(gram))
    for _ in range(100_000):
        before = coef.copy()
        for j, row in enumerate(gram):
            pull = products[j] - row @ coef + row[j] * coef[j]
            coef[j] = min(max(np.sign(pull) * max(abs(pull) - l1 / 2, 0) / row[j], low), high)
        if abs(coef - before).max() < 1e-14:
            return coef
    raise AssertionError("the reference did not converge")


def _free(mix, rows):
    """Independent columns that span the intercept or the effects, and how many are slopes."""
    if not mix.absorb:
        return np.ones((len(rows), int(mix.intercept))), 0
    sets = [_dummies(rows[name]) for name in roles(mix).absorb]
    if not mix.slopes:
        return np.hstack([own[:, j:] for j, own in enumerate(sets)]), 0
    slopes = sets[0] * rows[["t"]].to_numpy()
    return orth(np.hstack([*sets, slopes])), (rows.groupby("firm").t.nunique() > 1).sum()


def _jackknife(clusters, Z, instruments, w, residual):
    """The fit to the residuals of the other clusters is the change in the coefficients."""
    root, shifts = np.sqrt(w)[:, None], []
    solve = partial(lstsq, cond=1e-10, lapack_driver="gelsy")
    for others in _dummies(clusters).T == 0:
        X = (Z * root)[others]
        if instruments is not None:
            A = (instruments * root)[others]
            X = A @ solve(A, X)[0]
        shifts.append(solve(X, (residual * root[:, 0])[others])[0])
    return np.sqrt(np.square(shifts).mean(axis=0) * (len(shifts) - 1))


def _errors(mix, rows, Z, w, residual, n_slopes):
    """Z has independent columns."""
    (n, p), bread = Z.shape, np.linalg.inv(Z.T * w @ Z)
    if mix.cov == "classical":
        return np.sqrt(bread.diagonal() * (w @ residual**2) / (n - p))
    scores = Z @ bread * (w * residual)[:, None]
    if mix.cov == "HAC":
        apart = abs(rows.index.to_numpy()[:, None] - rows.index.to_numpy())
        pairs = np.maximum(1 - apart / (LAGS + 1), 0) * n / (n - p)
    elif mix.cov in TIMED:
        periods, count = rows.period.to_numpy(), rows.period.nunique()
        pairs = np.maximum(1 - abs(periods[:, None] - periods) / (LAGS + 1), 0)
        pairs *= 1 if mix.cov == "DK" else (own := _dummies(rows.firm)) @ own.T
        pairs *= count / (count - 1) * (n - 1) / (n - p)
    elif sets := roles(mix).clusters:
        pairs = np.any([(own := _dummies(rows[name])) @ own.T for name in sets], axis=0)
        if mix.absorb:  # Firms are nested in the clusters, so they do not count.
            p = n_slopes + (rows.year.nunique() if mix.absorb == 2 else 1)
        count = rows[sets].nunique().min()
        pairs = pairs * count / (count - 1) * (n - 1) / (n - p)
    else:
        room = 1 - w * (Z @ bread * Z).sum(axis=1)
        factor = n / (n - p) if mix.cov == "HC1" else room ** -{"HC2": 1, "HC3": 2}.get(mix.cov, 0)
        pairs = np.eye(n) * factor
    return np.sqrt(abs((scores * (pairs @ scores)).sum(axis=0)))


def reference(mix, table):
    """Coefficients, their errors and fitted values, with a row for each target."""
    used = roles(mix)
    table = table.assign(**{"state:half": table.state + table.half.map(str, na_action="ignore")})
    rows = table.dropna(subset=[*itertools.chain(*vars(used).values()), *["t"] * mix.slopes])
    rows = rows[rows.w > 0] if mix.weights else rows
    rows = rows.loc[rows.index.repeat(rows.w)] if mix.weights == "frequency" else rows
    for name in used.absorb * 2:
        rows = rows[rows[name].duplicated(keep=False)]
    w = rows.w.to_numpy() if mix.weights == "precision" else np.ones(len(rows))

    X, Y = rows[["x", "z"]].to_numpy(), rows[used.targets].to_numpy()
    free, n_slopes = _free(mix, rows)
    if mix.categories == "i":
        X = np.hstack([X, _dummies(rows.g)[:, ::2] * X[:, 1:]])
    elif mix.categories:
        every_level = not free.size or mix.alpha or mix.l1
        X = np.hstack([X, _dummies(rows.g)[:, int(not every_level) :]])

    def on(columns, values):
        return columns @ np.linalg.solve(columns.T * w @ columns, columns.T * w @ values)

    instruments = np.hstack([free, X[:, 1:], rows[["q"]]]) if mix.instruments else None
    predicted = on(instruments, X) if mix.instruments else X
    if mix.instruments and mix.formula:  # the endogenous term is written last
        X, predicted = np.roll([X, predicted], -1, axis=2)
    within, d = predicted - on(free, predicted), X.shape[1]
    gram, products = within.T * w @ within + mix.alpha * ALPHA * np.eye(d), Y.T * w @ within
    limits = BOUNDS if mix.bounds else (-np.inf, np.inf)
    coef = np.array([_descend(gram, each, mix.l1 * L1, *limits) for each in products])
    fitted = X @ coef.T + on(free, Y - X @ coef.T)
    stderr = None
    if mix.cov and not (mix.alpha or mix.l1 or mix.bounds):
        errors = partial(_errors, mix, rows, np.hstack([free, predicted]), n_slopes=d + n_slopes)
        if mix.cov == "CR3":
            errors = partial(_jackknife, rows[used.clusters[0]], np.hstack([free, X]), instruments)
        stderr = np.array([errors(w, residual) for residual in (Y - fitted).T])
        stderr = stderr[:, -d:] if mix.absorb else stderr
    rss = w @ (Y - fitted) ** 2
    return SimpleNamespace(rows=rows, coef=coef, stderr=stderr, fitted=fitted.T, rss=rss)

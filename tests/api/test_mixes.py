"""Options crossed with each other, sources and back ends: the reference fit, or a refusal."""

import collections
import heapq
import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import gramfit
import gramfit.dask
from gramfit._errors import InputError
from support.mixes import ALPHA, BOUNDS, L1, LABELS, LAGS, TIMED, panel, reference, roles

LAGGED = "HAC", *TIMED
CHOICES = {
    "source": ("memory", "file", "batches", "iterator", "Moments", "Dask"),
    "backend": ("numpy", "native") if gramfit.info()["available_isas"] else ("numpy",),
    "cov": (None, "classical", "HC1", "HC2", "HC3", *LABELS, *LAGGED),
    "absorb": (0, 1, 2),
    "weights": (None, "precision", "frequency"),
    "targets": (1, 2),
    "categories": (False, True, "i"),
} | dict.fromkeys(
    ("formula", "sparse", "l1", "bounds", "alpha", "drop", "intercept"), (False, True)
)
CHOICES |= dict.fromkeys(("instruments", "slopes", "crossed"), (False, True))
Mix = collections.namedtuple("Mix", CHOICES)
CUTS = [slice(0, 153), slice(153, 300)]


def can_be_asked(mix):
    """Files are not sparse, and Moments has no argument for labels, lags or a formula."""
    if mix.categories == "i" and not mix.formula:
        return False
    if mix.slopes and not (mix.formula and mix.absorb):
        return False
    if mix.crossed and not (mix.cov in LABELS and (mix.formula or mix.source == "file")):
        return False
    named = (mix.instruments or mix.cov in TIMED) and mix.source in ("batches", "iterator")
    if named and mix.sparse and not mix.formula:
        return False  # batches name their instruments and times, and a sparse matrix has no names
    if mix.source == "Moments":
        return not (mix.formula or mix.absorb or mix.instruments or mix.cov in (*LABELS, *LAGGED))
    return not (mix.source == "file" and mix.sparse)


def refusals(mix):
    """What the error says, for each reason to refuse a mix. Any other mix must be fitted."""
    robust, once = mix.cov not in (None, "classical"), mix.source in ("iterator", "Moments")
    reasons = {
        "ridge penalty biases": robust and mix.alpha,
        "l1 penalty or a bound biases": robust and (mix.l1 or mix.bounds),
        "absorbed effects hide": mix.absorb and mix.cov in ("HC2", "HC3"),
        "repeats have no place in time": "HAC" in str(mix.cov) and mix.weights == "frequency",
        "pair rows by their order": mix.cov == "HAC" and mix.absorb,
        "cannot go with instruments": mix.instruments
        and (mix.alpha or mix.l1 or mix.bounds or mix.cov in ("HC2", "HC3")),
        "cov=.* reads the rows again": once and robust,
        "absorb=.* reads the rows again": once and mix.absorb,
    }
    return [words for words, holds in reasons.items() if holds]


def covering(mixes, strength):
    """A few of the mixes, which hold every `strength` choices that any of them holds together."""
    codes = np.array([list(map(tuple.index, CHOICES.values(), mix)) for mix in mixes])
    groups = np.array(list(itertools.combinations(range(len(CHOICES)), strength)))
    keys = np.arange(len(groups))
    for column in groups.T:
        keys = keys * max(map(len, CHOICES.values())) + codes[:, column]
    unmet = np.ones(keys.max() + 1, dtype=bool)
    waiting = [(-len(groups), i) for i in range(len(mixes))]
    while waiting:
        _, i = heapq.heappop(waiting)
        gain = np.count_nonzero(unmet[keys[i]])
        if gain and waiting and gain < -0.9 * waiting[0][0]:
            heapq.heappush(waiting, (-gain, i))
        elif gain:
            unmet[keys[i]] = False
            yield mixes[i]


def design(draws=60_000):
    """A refused mix tries nothing else, so the fitted ones are covered on their own.

    Dask takes long to start a fit, so it meets each choice but not each pair of them.
    """
    rng, by_reason = np.random.default_rng(0), collections.defaultdict(list)
    columns = (rng.choice(np.array(own, dtype=object), draws) for own in CHOICES.values())
    for mix in filter(can_be_asked, map(Mix, *columns)):
        if len(reasons := refusals(mix)) < 2:
            by_reason["".join(reasons) or ("Dask" if mix.source == "Dask" else "")].append(mix)
    return [mix for why, own in by_reason.items() for mix in covering(own, 1 if why else 3)]


def name_of(mix):
    chosen = (k if v is True else f"{k}={v}" for k, v in mix._asdict().items() if v)
    return ",".join(chosen)


def with_sparse_columns(mix, table):
    return table.astype(dict.fromkeys("xz", pd.SparseDtype(float, 0))) if mix.sparse else table


def features(mix, table):
    X = table[roles(mix).features]
    plain = not (mix.categories or mix.formula)
    return csr_array(X.to_numpy()) if mix.sparse and plain else with_sparse_columns(mix, X)


def arrays(mix, table):
    """X, y, weights, clusters and absorb."""
    rest = list(vars(roles(mix)).values())[1:5]
    parts = (table[own if len(own) > 1 else own[0]] if own else None for own in rest)
    return features(mix, table), *parts


def lazy(part):
    if isinstance(part, csr_array):
        return da.from_array(part, chunks=(150, -1), asarray=False)
    return None if part is None else dd.from_pandas(part, npartitions=2)


def by_name(mix, *wanted):
    return {role: own[0] for role in wanted if (own := getattr(roles(mix), role))}


def fit_formula(mix, table, path, options):
    used, table = roles(mix), with_sparse_columns(mix, table)
    formula = f"{' + '.join(used.targets)} ~ {' + '.join(used.features[mix.instruments :])}"
    if mix.categories == "i":
        formula = formula.replace("+ g", "+ i(g, z, ref='b')")
    effects = " + ".join(used.absorb).replace("firm", "firm[t]" if mix.slopes else "firm")
    options["formula"] = " | ".join(filter(None, [formula, effects, "x ~ q" * mix.instruments]))
    options |= by_name(mix, "unit", "time")
    options |= {"weights": "w" if mix.weights else None, "clusters": used.clusters or None}
    if mix.source == "memory":
        return gramfit.fit_formula(frame=table, **options)
    if mix.source == "file":
        return gramfit.fit_file(path, **options)
    if mix.source == "Dask":
        return gramfit.dask.fit(lazy(table), **options)
    batches = [table[cut] for cut in CUTS]
    return gramfit.fit_batches(batches if mix.source == "batches" else iter(batches), **options)


def fit_mix(mix, table, folder):
    options = {
        "intercept": mix.intercept,
        "weight_kind": mix.weights or "precision",
        "alpha": mix.alpha * ALPHA,
        "l1": mix.l1 * L1,
        "bounds": BOUNDS if mix.bounds else None,
        "cov": {"two-way": "cluster", "panel HAC": "HAC"}.get(mix.cov, mix.cov),
    } | ({"lags": LAGS} if mix.cov in LAGGED else {})
    reading = {"missing": "drop" if mix.drop else "raise"}
    if mix.source == "file":
        table.to_csv(folder / "rows.csv", index=False)
    if mix.formula:
        return fit_formula(mix, table, folder / "rows.csv", options | reading)
    if mix.instruments:
        options["endogenous"] = "x" if mix.source == "file" else [0]
    if mix.source == "file":
        named = {k: v if len(v) > 1 else v[0] for k, v in vars(roles(mix)).items() if v}
        targets = named.pop("targets")
        return gramfit.fit_file(folder / "rows.csv", targets, **named, **options, **reading)
    reading["categorical"] = ["g"] if mix.categories else None
    named = by_name(mix, "instruments", "unit", "time")
    if mix.source in ("memory", "Dask"):
        fit, wrap = (gramfit.dask.fit, lazy) if mix.source == "Dask" else (gramfit.fit, lambda a: a)
        X, y, weights, clusters, absorb = map(wrap, arrays(mix, table))
        options |= {role: wrap(table[name]) for role, name in named.items()}
        return fit(X, y, weights=weights, clusters=clusters, absorb=absorb, **options, **reading)
    batches = [arrays(mix, table[cut]) for cut in CUTS]
    if mix.source == "Moments":
        sum(gramfit.Moments().update(*own[:3], **reading) for own in batches).save(folder / "sums")
        return gramfit.load(folder / "sums").fit(**options)
    if named:
        batches = [(X.join(table[list(named.values())]), *rest) for X, *rest in batches]
    batches = batches if mix.source == "batches" else iter(batches)
    return gramfit.fit_batches(batches, **named, **options, **reading)


def assert_close(found, expected):
    np.testing.assert_allclose(
        np.reshape(np.transpose(found), expected.shape), expected, rtol=1e-9, atol=1e-10
    )


@pytest.mark.parametrize("mix", design(), ids=name_of)
@pytest.mark.sweep
def test_a_mix_gives_the_reference_fit_or_its_refusal(mix, tmp_path):
    table = panel(mix.drop)
    with gramfit.config_context(backend=mix.backend), dask.config.set(scheduler="sync"):
        if reasons := refusals(mix):
            with pytest.raises(InputError, match=reasons[0]):
                fit_mix(mix, table, tmp_path)
            return
        fit, expected = fit_mix(mix, table, tmp_path), reference(mix, table)
        fit.save(tmp_path / "model")
        X, *_, labels = arrays(mix, expected.rows)
        if mix.slopes:
            X, labels = expected.rows, None
        for each in (fit, gramfit.load(tmp_path / "model")):
            assert each.n_rows == expected.rows.index.nunique()
            assert_close(each.coef, expected.coef)
            assert_close(each.rss, expected.rss)
            assert_close(each.predict(X, absorb=labels), expected.fitted)
            if expected.stderr is not None:
                assert_close(each.stderr, expected.stderr)
            else:
                with pytest.raises(ValueError, match=r"biases the coefficients|cov=None"):
                    _ = each.stderr
        assert each.summary() == fit.summary()

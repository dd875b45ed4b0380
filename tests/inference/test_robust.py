import datetime
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm

import gramfit
from gramfit._options import Options
from gramfit.api.fitting import fit_source
from gramfit.inference import clustered
from gramfit.sources.memory import MemorySource
from gramfit.sources.source import Source
from support.memory import peak_growth
from support.statistics import assert_close, assert_same_statistics, uneven, with_constant

pytestmark = pytest.mark.usefixtures("either_backend")
ROBUST = ["HC0", "HC1", "HC2", "HC3", "cluster"]


def options_for(cov, groups):
    return {"cov": cov, "clusters": groups if cov == "cluster" else None}


class Tree(Source):
    """Runs a pass as a cluster would: everything is pickled, and results merge in pairs."""

    def __init__(self, blocks):
        self.blocks, self.schema = blocks, blocks[0].schema

    def _run(self, visit, merge):
        visit, merge = pickle.loads(pickle.dumps((visit, merge)))
        results = [pickle.loads(pickle.dumps(visit(block))) for block in self.blocks]
        while len(results) > 1:
            odd = results[-1:] * (len(results) % 2)
            results = [*map(merge, results[::2], results[1::2]), *odd]
        return results[0]


def cut(source, cuts):
    return [source.block(slice(*ends)) for ends in itertools.pairwise(cuts)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cov", ROBUST)
def test_agrees_with_statsmodels(rng, cov, intercept, weighted):
    X, y = uneven(rng)
    groups = rng.integers(0, 15, len(y))
    weights = rng.uniform(0.2, 3, len(y)) if weighted else None
    fit = gramfit.fit(X, y, intercept=intercept, weights=weights, **options_for(cov, groups))
    peer = sm.WLS(y, with_constant(X, intercept), weights if weighted else 1.0).fit(
        cov_type=cov, cov_kwds={"groups": groups} if cov == "cluster" else None, use_t=True
    )
    assert_close(fit.cov, peer.cov_params())
    assert_close(fit.stderr, peer.bse)
    assert_close(fit.pvalues, peer.pvalues)
    assert_close(fit.conf_int(), peer.conf_int())
    assert_close([fit.f_statistic, fit.f_pvalue], [peer.fvalue, peer.f_pvalue])
    low, high = fit.predict_interval(X[:5], kind="mean")
    quantile = np.diff(peer.conf_int()[0]) / peer.bse[0]
    assert_close(high - low, quantile * peer.get_prediction(peer.model.exog[:5]).se_mean)
    assert fit.passes == gramfit.fit(X, y, intercept=intercept, weights=weights).passes + 1


@pytest.mark.parametrize("cov", ROBUST)
def test_any_source_gives_the_same(rng, cov):
    X, y = uneven(rng)
    options = options_for(cov, rng.choice(list("abcdefghij"), len(y)))
    weights = rng.uniform(1, 2, len(y)) * (np.arange(len(y)) // 10 != 3)
    blocks = cut(MemorySource(X, y, weights, clusters=options["clusters"]), [0, 0, 1, 30, 40, 120])
    expected = gramfit.fit(X, y, weights=weights, **options)
    assert_same_statistics(fit_source(Tree(blocks), Options(cov=cov)), expected)
    frame = pl.DataFrame(X)
    assert_same_statistics(gramfit.fit(frame, y, weights=weights, **options), expected)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "cluster"])
def test_long_data_is_read_in_pieces(rng, monkeypatch, cov):
    X, y = uneven(rng, 60_000, 8)
    options = options_for(cov, np.arange(len(y)) % 50)
    whole = gramfit.fit(X, y, **options)
    monkeypatch.setattr("gramfit.sources.derived._PIECE_NUMBERS", 1 << 14)
    assert_close(gramfit.fit(X, y, **options).cov, whole.cov)


def test_memory_does_not_grow_with_the_rows():
    setup = """
        X, y = rng.standard_normal((400_000, 8)), rng.standard_normal(400_000)
        groups = np.arange(len(y)) % 50
        gramfit.sources.derived._PIECE_NUMBERS = 1 << 16
    """
    work = """
        gramfit.fit(X, y, cov="cluster", clusters=groups)
        gramfit.fit(X, y, cov="HC3")
        gramfit.fit(X, y, cov="HC3", refine=True)
    """
    assert peak_growth(setup, work) < 400_000 * 8 * 8 / 3


def test_many_clusters_merge_in_linear_work(rng, monkeypatch):
    X, y = uneven(rng, 2000)
    merged, combine = [], clustered.combine

    def counting(parts):
        merged.extend(len(part.labels) for part in parts)
        return combine(parts)

    monkeypatch.setattr(clustered, "combine", counting)
    source = MemorySource(X, y, clusters=np.arange(2000))
    source.spans = [slice(start, start + 20) for start in range(0, 2000, 20)]
    fit = fit_source(source, Options(cov="cluster"))
    assert sum(merged) < 4 * 2000
    assert_close(fit.cov, gramfit.fit(X, y, cov="HC1").cov)


@pytest.mark.parametrize(
    "relabel",
    [
        lambda g: g + 2**62,
        lambda g: g / 7,
        lambda g: g.astype(str),
        lambda g: g.astype("datetime64[D]"),
        lambda g: [datetime.date(2020, 1, 1 + i) for i in g.tolist()],
        lambda g: [i // 2 if i % 2 else f"no. {i // 2}" for i in g.tolist()],
        lambda g: [divmod(i, 3) for i in g.tolist()],
        lambda g: pd.Series(g.astype(str), dtype="category"),
        lambda g: pl.Series(g.astype(str)),
    ],
)
def test_labels_of_any_type(rng, relabel):
    X, y = uneven(rng)
    groups = rng.integers(0, 12, len(y))
    expected = gramfit.fit(X, y, cov="cluster", clusters=groups)
    assert_close(gramfit.fit(X, y, cov="cluster", clusters=relabel(groups)).cov, expected.cov)


def test_labels_match_across_blocks_of_different_types(rng):
    X, y = uneven(rng)
    groups = rng.integers(0, 12, len(y))
    blocks = [
        MemorySource(X, y, clusters=groups.astype(dtype)).block(slice(40 * i, 40 * i + 40))
        for i, dtype in enumerate([np.int8, float, object])
    ]
    fit = fit_source(Tree(blocks), Options(cov="cluster"))
    assert_close(fit.cov, gramfit.fit(X, y, cov="cluster", clusters=groups).cov)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda g, gap: np.where(gap, np.nan, g),
        lambda g, gap: np.ma.array(g, mask=gap),
        lambda g, gap: [np.nan if bad else str(i) for i, bad in zip(g, gap, strict=True)],
        lambda g, gap: pd.Series(g.astype(str), dtype="string").mask(gap),
        lambda g, gap: pd.Series(g.astype("datetime64[s]")).mask(gap),
        lambda g, gap: pl.Series(g.astype(str)).scatter(np.flatnonzero(gap), None),
    ],
)
def test_missing_labels(rng, spoil):
    X, y = uneven(rng)
    groups, gap = rng.integers(0, 12, len(y)), np.isin(np.arange(len(y)), [7, 50])
    options = options_for("cluster", spoil(groups, gap))
    with pytest.raises(ValueError, match=r'no label at row 7\. Pass missing="drop"'):
        gramfit.fit(X, y, **options)
    expected = gramfit.fit(X[~gap], y[~gap], cov="cluster", clusters=groups[~gap])
    assert_same_statistics(gramfit.fit(X, y, weights=~gap, **options), expected)
    X[7] = np.nan
    dropped = gramfit.fit(X, y, missing="drop", **options)
    assert_same_statistics(dropped, expected)
    assert dropped.n_dropped == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "cluster"}, "needs clusters"),
        ({"clusters": np.arange(120)}, 'only used with cov="cluster"'),
        ({"cov": "HC1", "clusters": np.arange(120)}, 'only used with cov="cluster"'),
        ({"cov": "cluster", "clusters": np.arange(5)}, "one label for each"),
        ({"cov": "cluster", "clusters": np.zeros(120)}, "at least 2 clusters"),
        ({"cov": "HC1", "alpha": 1}, "ridge"),
        ({"cov": "HC1", "solver": "cg"}, "never factors"),
    ],
)
def test_refusals(rng, options, message):
    with pytest.raises(ValueError, match=message):
        gramfit.fit(*uneven(rng), **options)


def test_a_source_without_labels_is_refused(rng):
    with pytest.raises(ValueError, match="needs clusters"):
        fit_source(MemorySource(*uneven(rng)), Options(cov="cluster"))


def test_rows_that_cannot_be_read_again_are_not_read_at_all(rng):
    batches = iter([uneven(rng)])
    with pytest.raises(ValueError, match="read only once"):
        gramfit.fit_batches(batches, cov="HC1")
    assert next(batches)


def test_a_variance_that_is_only_rounding_gives_no_pvalue(rng):
    groups = np.arange(90) % 3
    fit = gramfit.fit(
        np.eye(3)[groups, 1:], rng.standard_normal(90), cov="cluster", clusters=groups
    )
    assert np.isnan(fit.pvalues).all()
    assert np.isnan(fit.f_pvalue)


def test_too_few_clusters_for_an_f_test(rng):
    fit = gramfit.fit(*uneven(rng), cov="cluster", clusters=np.arange(120) % 3)
    assert np.isfinite(fit.stderr).all()
    assert np.isnan(fit.f_statistic)
    assert "too few clusters" in fit.summary()


def test_robust_intervals_cover_where_classical_ones_fail(rng):
    trials, x = 1000, rng.standard_normal(300)
    Y = (2 * x)[:, None] + np.abs(x)[:, None] * rng.standard_normal((300, trials))

    def covered(cov):
        low, high = gramfit.fit(x, Y, cov=cov).conf_int()[1]
        return ((low < 2) & (high > 2)).mean()

    assert covered("HC3") == pytest.approx(0.95, abs=0.02)
    assert covered("classical") < 0.85


@pytest.mark.parametrize("kind", ["precision", "frequency"])
@pytest.mark.parametrize("cov", ROBUST)
def test_careful_passes_agree_with_the_quick_one(rng, cov, kind):
    X, y = uneven(rng)
    Y, weights = np.column_stack([y, y**2]), rng.integers(0, 4, len(y)).astype(np.float32)
    X[weights == 0], Y[weights == 0] = np.nan, np.inf
    options = options_for(cov, np.arange(len(y)) % 11)
    blocks = cut(MemorySource(X, Y, weights, clusters=options["clusters"]), [0, 0, 1, 30, 120])
    careful = fit_source(Tree(blocks), Options(cov=cov, weight_kind=kind, refine=True))
    quick = gramfit.fit(X, Y, weights=weights, weight_kind=kind, **options)
    assert_same_statistics(careful, quick)
    assert careful.passes > quick.passes


@pytest.mark.parametrize("cov", ROBUST)
@pytest.mark.parametrize("intercept", [True, False])
def test_the_errors_kept_from_the_fit_are_those_of_a_copy(rng, cov, intercept):
    X, y, groups = rng.standard_normal((90, 4)), rng.standard_normal((90, 2)), np.arange(90) % 15
    fit = gramfit.fit(X, y, intercept=intercept, **options_for(cov, groups))
    copy = pickle.loads(pickle.dumps(fit))
    assert fit._results.stderr is not None
    assert copy._results.stderr is None
    np.testing.assert_array_equal(fit.stderr, copy.stderr)
    assert not fit.stderr.flags.writeable

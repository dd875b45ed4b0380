"""Each pass over a Mixed table gives what NumPy's gives on the same numbers written out."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit._doubled import Doubled
from gramfit._tables import columns_of, dense, rows_of, shape_of
from gramfit._types import Indicators, Mixed, Sparse
from gramfit.backends.protocol import Regression, Rows, ScoreWeights
from gramfit.backends.reference import ReferenceBackend
from gramfit.backends.settings import current_backend
from gramfit.moments.equations import rounding_noise
from support.mixed import mixed_table

ORACLE = ReferenceBackend()


def assert_same(got, expected, within=1e-12):
    if isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, within)
    else:
        assert_allclose(got, expected, rtol=0, atol=within * np.abs(expected).max(initial=0))


KINDS = {"all": (0, 1, 2, 3, 4, 5, 6), "levels": (0, 1, 3, 4, 6), "counts": (1, 3, 3), "csr": (2,)}
SIZES = [(1, False), (700, False), (700, True)]


def some_parts(x, kind):
    x = Mixed(tuple(x.parts[i] for i in KINDS[kind]))
    return columns_of(x, slice(2)) if kind == "csr" else x


@pytest.fixture(
    params=[*((kind, *size) for kind in KINDS for size in SIZES), ("all", 9000, True)], ids=str
)
def pair(request, rng, backend):
    kind, n, weighted = request.param
    x = some_parts(mixed_table(rng, n)[0], kind)
    written = dense(x)
    y, weights = rng.normal(3, 1, (n, 2)), None
    if weighted:
        weights = rng.random(n) * (rng.random(n) < 0.9)
        y[weights == 0] = np.nan
    origin = np.r_[written.mean(axis=0), 3, 3] + 0.01
    return Rows(x, y, weights), Rows(written, y, weights), origin


@pytest.mark.parametrize("rows", [slice(3, 40), slice(5, 5), np.array([7, 2, 7]), slice(1, 30, 4)])
@pytest.mark.parametrize("columns", [slice(None), slice(2, 6), slice(7, 18), slice(22, 24)])
def test_slices(rng, rows, columns):
    x, written = mixed_table(rng, 50)
    cut = rows_of(columns_of(rows_of(x, slice(4, None)), columns), rows)
    assert shape_of(cut) == written[4:][rows, columns].shape
    assert_array_equal(dense(cut), written[4:][rows, columns])


def test_moments(pair):
    ours, written, origin = pair
    expected = ORACLE.moments(written, origin, centre=False)
    assert_same(current_backend().moments(ours, origin, centre=False), expected)
    beside = expected._replace(cross=expected.cross[-2, :, None])
    got = current_backend().column_moments(ours, origin, 1)
    assert_same(got._replace(cross=got.cross[:-2]), beside)
    if expected.n_rows > 1:
        centred = ORACLE.moments(written, origin, centre=True)
        assert_same(current_backend().moments(ours, origin, centre=True), centred)


def test_residual_sums_keep_twice_the_digits(pair, rng):
    ours, written, origin = pair
    hi = rng.normal(size=(3, len(origin) - 1))
    arguments = origin, Doubled(hi, hi * 1e-17), np.array([len(origin) - 1, len(origin) // 4, -1])
    got, residuals = current_backend().residual_sums(ours, *arguments, keep=True)
    expected, kept = ORACLE.residual_sums(written, *arguments, keep=True)
    gap = (got.hi - expected.hi) + (got.lo - expected.lo)
    assert np.abs(gap[:, :-1]).max() < 1e-28 * np.abs(expected.hi).max()
    assert_same(got.hi, expected.hi)
    used = slice(None) if ours.weights is None else ours.weights > 0
    assert_same(residuals[:, used], kept[:, used])


def test_passes_by_row(pair, rng):
    ours, written, origin = pair
    shift, n = origin[:-2], len(ours.y)
    coef = rng.normal(size=(3, len(shift)))
    factor = rng.normal(size=n) * (rng.random(n) < 0.9)
    for name, arguments in {
        "project": (shift, coef, np.arange(3.0)),
        "squared_norms": (shift, coef[0]),
        "group_sums": (shift, factor, rng.integers(0, 5, n), 6),
    }.items():
        expected = getattr(ORACLE, name)(written.x, *arguments)
        assert_same(getattr(current_backend(), name)(ours.x, *arguments), expected)
    problems = (Regression(*rows, origin, np.array([1, -1, 0])) for rows in (ours, written))
    got = current_backend().gradient(next(problems), coef)
    assert_same(got, ORACLE.gradient(next(problems), coef))


def test_scores(pair, rng):
    ours, written = (rows._replace(y=rows.y[:, :1]) for rows in pair[:2])
    origin = pair[2][:-1]
    model, codes = rng.normal(size=len(origin)), rng.integers(0, 5, len(ours.y))
    to_basis = np.triu(rng.normal(size=(len(origin),) * 2)) / 1000
    for power, precision in (0, True), (1, False), (2, True):
        arguments = origin, model, ScoreWeights(2.0, to_basis, power, precision)
        (got, most), (expected, greatest) = (
            current_backend().score_moments(ours, *arguments),
            ORACLE.score_moments(written, *arguments),
        )
        assert_same((*got[:4], most), (*expected[:4], greatest))
    expected = ORACLE.cluster_sums(written, origin, model, codes, 6)
    assert_same(current_backend().cluster_sums(ours, origin, model, codes, 6), expected)


def test_missing_values_are_named_or_dropped(rng, either_backend):
    x, written = mixed_table(rng, 300)
    y = rng.normal(size=300)
    x.parts[3].codes[40] = -1
    x.parts[6].values[np.flatnonzero(x.parts[6].codes == 1)[-1]] = np.nan
    x.parts[5].matrix.data[-1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 40, column 9"):
        gramfit.fit(x, y)
    kept = ~np.isnan(dense(x)).any(axis=1)
    fit = gramfit.fit(x, y, missing="drop")
    assert fit.n_dropped == 3
    assert_same(fit.params, gramfit.fit(written[kept], y[kept]).params, 1e-9)


@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster"])
def test_fit(rng, either_backend, cov):
    x, written = mixed_table(rng, 2000)
    y, names = rng.normal(size=(2000, 2)), tuple(f"c{j}" for j in range(written.shape[1]))
    options = {"cov": cov, "weights": rng.random(2000)}
    options["clusters"] = rng.integers(0, 60, 2000) if cov == "cluster" else None
    ours, expected = (
        gramfit.fit(replace(x, names=names), y, **options),
        gramfit.fit(written, y, **options),
    )
    assert tuple(ours.feature_names) == names
    assert_same((ours.params, ours.stderr), (expected.params, expected.stderr), 1e-9)
    assert_same(ours.predict(x), expected.predict(written), 1e-9)


def test_dependent_indicators_are_named(rng, either_backend):
    x, _ = mixed_table(rng, 500)
    x = Mixed((*x.parts[:3], replace(x.parts[3], columns=np.arange(7), width=7)))
    y = rng.normal(size=500)
    with pytest.warns(gramfit.RankWarning):
        ours, expected = gramfit.fit(x, y), gramfit.fit(dense(x), y)
    assert ours.rank == expected.rank == 15
    assert_same(ours.params, expected.params, 1e-9)


@pytest.mark.parametrize("kind", ["all", "levels"])
def test_the_thread_count_changes_no_bit(rng, native, kind):
    n = 60_000
    x = some_parts(mixed_table(rng, n)[0], kind)
    y, options = rng.normal(size=n), {"weights": rng.random(n), "refine": True}
    found = []
    for threads in 1, 3:
        with gramfit.config_context(n_threads=threads):
            fit = gramfit.fit(x, y, cov="cluster", clusters=np.arange(n) % 99, **options)
            found.append(np.r_[fit.params, fit.stderr, fit.predict(x)])
    assert_array_equal(*found)


@pytest.mark.parametrize("as_sparse", [False, True])
def test_equal_terms_stay_within_the_bound_on_rounding(rng, either_backend, as_sparse):
    n = 200_000
    x = Mixed(tuple(Indicators(rng.integers(0, 2, n), np.arange(2), 2) for _ in range(2)))
    written = dense(x)
    x = Mixed((Sparse.of(scipy.sparse.csr_array(written)),)) if as_sparse else x
    rows = Rows(x, np.empty((n, 0)), np.full(n, 0.1))
    cross = current_backend().moments(rows, np.zeros(4), centre=False).cross
    error = np.linalg.norm(cross - 0.1 * (written.T @ written), 2) / cross.max()
    assert error < rounding_noise(n, 4)


def test_long_runs_of_short_rows_and_of_long_ones(rng, either_backend):
    """The core lists the products of each kind in its own way. Whole numbers add up exactly."""
    n, d = 30_000, 40
    filled = np.repeat([0.1, 0.45, 0.0, 0.1, 0.45], n // 5)[:, None]
    written = rng.integers(1, 9, (n, d)) * (rng.random((n, d)) < filled) * 1.0
    rows = Rows(Mixed((Sparse.of(scipy.sparse.csr_array(written)),)), np.empty((n, 0)), None)
    cross = current_backend().moments(rows, np.zeros(d), centre=False).cross
    assert_array_equal(cross, written.T @ written)


def test_no_dummy_is_built(rng, either_backend):
    n = 200_000
    x = Mixed((Indicators(rng.integers(0, 300, n), np.arange(300) - 1, 299),))
    y = rng.normal(size=n)
    tracemalloc.start()
    gramfit.fit(x, y, cov="HC1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * 300 * 8 / 16

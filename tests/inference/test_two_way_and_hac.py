"""Two-way clusters and Newey-West, against statsmodels and the formulas as they are printed."""

import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse
import statsmodels.api as sm
import statsmodels.stats

import gramfit
import gramfit.dask
from gramfit.cli.main import main
from support.memory import peak_growth
from support.pieces import cut
from support.statistics import assert_close, uneven, with_constant

pytestmark = pytest.mark.usefixtures("either_backend")
ROWS = np.arange(240)
SETS = {
    "a row in each cell": np.column_stack([ROWS // 12, ROWS % 12]),
    "many rows in each": np.column_stack([ROWS // 24, ROWS % 8]),
    "some of both": np.column_stack([ROWS**2 // 7 % 19, ROWS * 7 // 5 % 13 * 10**12]),
    "one cell at both ends": np.column_stack([ROWS % 239 // 12, ROWS % 239 % 12]),
    "nested": np.column_stack([ROWS // 4, ROWS // 24]),
}
KINDS = {name: {"cov": "cluster", "clusters": sets} for name, sets in SETS.items()}
KINDS |= {f"{lags} lags": {"cov": "HAC", "lags": lags} for lags in (0, 1, 6, 150, 237)}


def by_formula(X, y, w, clusters=None, lags=None, cov=None):
    """With an n by n matrix of how much each pair of rows counts. A row of weight 0 stays."""
    Z, n = with_constant(np.nan_to_num(X)), np.count_nonzero(w)
    bread = np.linalg.inv(Z.T * w @ Z)
    scores = Z * (w * (y - Z @ bread @ (Z.T @ (w * y))))[:, None] @ bread
    if lags is None:
        count = min(len(np.unique(labels[w > 0])) for labels in clusters.T)
        pairs = (clusters[:, None] == clusters).any(axis=2) * count / (count - 1) * (n - 1)
    else:
        pairs = scipy.linalg.toeplitz(np.maximum(1 - np.arange(len(y)) / (lags + 1), 0)) * n
    cov = scores.T @ pairs @ scores / (n - Z.shape[1])
    if lags is None and clusters.shape[1] == 2 and np.linalg.eigvalsh(cov)[0] < 0:
        first, second = (by_formula(X, y, w, clusters[:, [j]]) for j in (0, 1))
        largest = np.max([each.diagonal() for each in (cov, first, second)], axis=0)
        scale = np.sqrt(largest / (first + second).diagonal())
        return (first + second) * np.outer(scale, scale)
    return cov


@pytest.mark.parametrize("refine", ["auto", True])
@pytest.mark.parametrize("kind", KINDS)
def test_weights_targets_and_dropped_rows_however_the_rows_are_cut(rng, kind, refine):
    (X, y), w, options = uneven(rng, 240, 2), rng.uniform(0.5, 2, 240), KINDS[kind]
    Y = np.column_stack([y, 1e6 * np.cumsum(rng.standard_normal(240))])
    X[[5, 31, 32], 0], w[[1, 100]] = np.nan, 0
    expected = [by_formula(X, y, w * ~np.isnan(X[:, 0]), **options) for y in Y.T]
    shared = {"missing": "drop", "refine": refine}
    labels = [options["clusters"]] if "clusters" in options else []
    batches = cut([0, 1, 2, 5, 6, 31, 33, 120, 239], X, Y, w, *labels)
    for fit in (
        gramfit.fit(X, Y, weights=w, **shared, **options),
        gramfit.fit_batches(batches, cov=options["cov"], lags=options.get("lags"), **shared),
    ):
        assert_close(fit.cov, np.stack(expected, axis=-1))


@pytest.mark.parametrize("kind", ["some of both", "6 lags"])
def test_files_partitions_sparse_columns_and_saved_fits(rng, kind, tmp_path):
    (X, y), options = uneven(rng, 240, 2), KINDS[kind]
    X[rng.random(240) < 0.7, 0] = 0
    frame = pd.DataFrame({"x0": X[:, 0], "x1": X[:, 1], "y": y})
    frame[["a", "b"]] = SETS["some of both"]
    for i, (part,) in enumerate(cut([100, 103], frame)):
        part.to_csv(tmp_path / f"{i}.csv", index=False)
    flags = ["--cov", "hac", "--lags", "6"] if "lags" in options else ["--clusters", "a,b"]
    files = [str(tmp_path / "*.csv"), "--save", str(tmp_path / "fit")]
    main(["fit", *files, "-t", "y", "-f", "x0,x1", *flags])
    chunks = da.from_array(X, chunks=((4,) * 10 + (200,), 2))
    whole = gramfit.fit(frame[["x0", "x1"]], frame.y, **options)
    for fit in (
        gramfit.load(tmp_path / "fit"),
        gramfit.dask.fit(chunks, y, **options),
        gramfit.fit(scipy.sparse.csr_array(X), y, **options),
        gramfit.fit(scipy.sparse.csr_array(X), y, refine=True, **options),
    ):
        assert_close(fit.cov, by_formula(X, y, np.ones(240), **options))
        assert_close(fit.pvalues, whole.pvalues)
    assert pickle.loads(pickle.dumps(whole)).summary() == whole.summary()
    assert ("HAC, 6 lags" if "lags" in options else "19 and 13") in whole.summary()


def test_against_statsmodels(rng):
    sets, shocks = SETS["many rows in each"], rng.standard_normal((2, 10, 3))
    table = rng.standard_normal((240, 3)) + shocks[0, sets[:, 0]] + shocks[1, sets[:, 1]]
    X, y = table[:, :2], table[:, 2]
    model = sm.OLS(y, with_constant(X))
    expected = model.fit(
        cov_type="HAC", cov_kwds={"maxlags": 4, "use_correction": True}, use_t=True
    )
    fit = gramfit.fit(X, y, cov="HAC", lags=4)
    assert_close(fit.pvalues, expected.pvalues)
    assert_close(fit.f_statistic, expected.fvalue)
    # statsmodels gives each of the three parts a factor of its own.
    plain = model.fit(cov_type="cluster", cov_kwds={"groups": sets, "use_correction": False})
    fit = gramfit.fit(X, y, cov="cluster", clusters=sets)
    assert_close(fit.cov, plain.cov_params() * 8 / 7 * 239 / 237)


def test_petersens_panel():
    path = Path(statsmodels.stats.__file__).parent / "tests" / "test_data.txt"
    firm, year, x, y = np.loadtxt(path).T
    both = np.column_stack([firm, year])
    fits = [gramfit.fit(x, y, cov="cluster", clusters=sets) for sets in (firm, year, both)]
    assert [round(fit.stderr[1], 7) for fit in fits] == [0.0505957, 0.0333889, 0.0552974]
    assert fits[2].passes == fits[0].passes


@pytest.mark.parametrize(
    "labels", ["np.divmod(np.arange(n), 50)", "rng.integers(999, size=(2, n))"]
)
def test_two_way_clusters_take_less_memory_than_the_table(labels):
    setup = f"""
        n = 800_000
        X, y, sets = rng.normal(size=(n, 8)), rng.normal(size=n), dict(zip("ab", {labels}))
    """
    assert peak_growth(setup, 'gramfit.fit(X, y, cov="cluster", clusters=sets)') < 800_000 * 10 * 8


def test_a_frequency_is_as_so_many_rows_in_one_cell(rng):
    (X, y), counts, sets = uneven(rng, 240, 2), rng.integers(0, 4, 240), SETS["some of both"]
    fit = gramfit.fit(X, y, weights=counts, weight_kind="frequency", cov="cluster", clusters=sets)
    X, y, sets = (np.repeat(each, counts, axis=0) for each in (X, y, sets))
    assert_close(fit.cov, gramfit.fit(X, y, cov="cluster", clusters=sets).cov)


@pytest.mark.parametrize("refine", ["auto", True])
def test_with_a_negative_eigenvalue_errors_and_tests_are_the_weakest_of_three(refine, tmp_path):
    rng, sets = np.random.default_rng(0), SETS["a row in each cell"]
    X = np.column_stack([rng.standard_normal(240), 2010 + sets[:, 1]])
    Y, Z = rng.standard_normal((240, 12)), with_constant(X)
    gramfit.fit(X, Y, cov="cluster", clusters=sets, refine=refine).save(tmp_path / "fit")
    fit, negative = gramfit.load(tmp_path / "fit"), []
    one_way = [gramfit.fit(X, Y, cov="cluster", clusters=labels).cov for labels in sets.T]
    by_row = gramfit.fit(X, Y, cov="HC0").cov * 239 / 237
    two_way = (one_way[0] * 19 / 20 + one_way[1] * 11 / 12 - by_row) * 12 / 11
    for i, slopes in enumerate(fit.coef.T):
        negative.append(np.linalg.eigvals(two_way[..., i] @ Z.T @ Z).real.min() < 0)
        rivals = [each[..., i] for each in [two_way, *one_way * int(negative[-1])]]
        assert_close(fit.stderr[:, i] ** 2, np.max([cov.diagonal() for cov in rivals], axis=0))
        blocks = [cov[1:, 1:] for cov in rivals if np.linalg.eigvalsh(cov[1:, 1:])[0] > 0]
        weakest = min(slopes @ np.linalg.solve(cov, slopes) / 2 for cov in blocks)
        assert_close([fit.f_statistic[i], fit.test("x0, x1").statistic[i]], [weakest] * 2)
    assert 0 < sum(negative) < 12
    assert_close(fit.test("x1").pvalue, fit.pvalues[2])
    assert "negative eigenvalues" in fit.summary()
    moved = gramfit.fit((X - [0, 2015]) * [1e-8, 1e6], Y, cov="cluster", clusters=sets)
    assert_close(moved.tvalues[1:], fit.tvalues[1:])


@pytest.mark.parametrize("lags", [7, 3000])
def test_long_data_gives_the_same_bits_on_any_threads(rng, lags):
    X, y = uneven(rng, 70_000, 17)
    fits = []
    for n_threads in (1, 3):
        with gramfit.config_context(n_threads=n_threads):
            fits.append(gramfit.fit(X, y, cov="HAC", lags=lags))
    if gramfit.info()["backend"] == "native":
        assert np.array_equal(fits[0].cov, fits[1].cov)
    Z = with_constant(X)
    scores = Z @ np.linalg.inv(Z.T @ Z)[1] * (y - fits[0].predict(X))
    near = scipy.signal.fftconvolve(scores, np.bartlett(2 * lags + 3), mode="same")
    assert_close(fits[0].cov[1, 1], scores @ near * 70_000 / (70_000 - 18))


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"cov": "HAC"}, "needs lags"),
        ({"lags": 2}, 'only used with cov="HAC"'),
        ({"cov": "HAC", "lags": -1}, "at least 0"),
        ({"cov": "HAC", "lags": 2.5}, "whole number"),
        ({"cov": "HAC", "lags": 240}, "fewer than the 240 rows"),
        ({"cov": "HAC", "lags": 1, "weight_kind": "frequency"}, "no place in time"),
        ({"cov": "cluster", "clusters": np.column_stack([ROWS, 0 * ROWS])}, "at least 2 clusters"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 2}}, 'cov="HAC", lags='),
        ({"cov": "NW"}, 'Write cov="HAC"'),
        ({"vcov": {"CRV1": "firm"}}, 'cov="cluster", clusters='),
        ({"entity_effects": True}, "Write absorb="),
    ],
)
def test_what_cannot_work_is_refused(rng, options, fault):
    with pytest.raises((ValueError, TypeError), match=fault):
        gramfit.fit(*uneven(rng, 240), **options)

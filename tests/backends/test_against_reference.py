"""Each native routine against the NumPy one, at sizes that leave every kind of remainder."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit._doubled import Doubled
from gramfit.backends.protocol import Regression, Rows, ScoreWeights
from gramfit.backends.reference import ReferenceBackend
from gramfit.backends.settings import current_backend

ISAS = gramfit.info()["available_isas"]
pytestmark = pytest.mark.skipif(not ISAS, reason="this install has no compiled core")
reference = ReferenceBackend()
WIDTHS = [1, 2, 7, 9, 25, 130, 203]
DTYPES = ["f8", "f4", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]


def cores():
    """Each instruction set, with its name. They share one reference, which is the slow part."""
    for isa in ISAS:
        with gramfit.config_context(backend="native", isa=isa):
            core = current_backend()
        yield isa, core


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "every other column": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "part of a wider array": lambda x: np.pad(x, ((1, 0), (3, 2)))[1:, 3:-2],
    "backwards": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "rows backwards": lambda x: x[::-1].copy()[::-1],
    "unaligned": unaligned,
    "columns": lambda x: tuple(x.T.copy()),
}


def make_rows(rng, n, d, layout, dtype="f8", weighted=True, k=2):
    """Small integers, and weights with whole roots: every sum is exact in any order."""
    x = rng.integers(0, 9, (n, d)).astype(dtype)
    weights = rng.choice([0, 1, 4, 9], n).astype(float) if weighted else None
    if weighted and x.dtype.kind == "f":
        x[weights == 0] = np.nan
    return Rows(LAYOUTS[layout](x), rng.integers(-9, 9, (n, k)).astype(float), weights)


def assert_same_moments(rows, origin):
    expected = reference.moments(rows, origin, centre=False)
    for isa, core in cores():
        ours = core.moments(rows, origin, centre=False)
        for got, wanted in zip(ours[:-1], expected[:-1], strict=True):
            assert_array_equal(got, wanted, isa)
        assert ours.log_weight == pytest.approx(expected.log_weight, rel=1e-12, abs=1e-12), isa


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("weighted", [False, True])
def test_moments_are_exact_on_integers(rng, layout, dtype, weighted):
    for d in WIDTHS:
        for n, k in [(0, 2), (1, 1), (37, 0), (1201, 1), (300, 2)]:
            rows = make_rows(rng, n, d, layout, dtype, weighted, k)
            assert_same_moments(rows, rng.integers(0, 5, d + k).astype(float))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("layout", ["c", "fortran", "columns"])
def test_every_narrow_width_is_read_where_it_lies(rng, layout, dtype):
    for d in range(1, 35):
        x, y, _ = make_rows(rng, 1101, d, layout, dtype, weighted=False, k=1)
        assert_same_moments(Rows(x, y.astype(dtype), None), rng.integers(0, 5, d + 1).astype(float))


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_is_read_as_its_value(rng, dtype):
    for d in [7, 203]:
        for layout in ["c", "columns", "unaligned"]:
            assert_same_moments(make_rows(rng, 300, d, layout, dtype), np.ones(d + 2))


@pytest.mark.parametrize("k", [0, 1, 3, 4, 11, 200])
def test_any_number_of_targets(rng, k):
    for d in [5, 170]:
        assert_same_moments(make_rows(rng, 3300, d, "c", k=k), np.ones(d + k))


@pytest.mark.parametrize("layout", ["c", "fortran"])
@pytest.mark.parametrize("d", WIDTHS)
def test_centred_and_whitened_moments(native, rng, layout, d):
    rows, origin = make_rows(rng, 700, d, layout), rng.uniform(3, 5, d + 2)
    lower = np.eye(d) * 2 + np.tril(rng.standard_normal((d, d))) / (4 * d)
    ours = current_backend().moments(rows, origin, centre=True, lower=lower)
    expected = reference.moments(rows, origin, centre=True, lower=lower)
    for got, wanted in zip(ours, expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("layout", ["c", "columns"])
@pytest.mark.parametrize("d", WIDTHS)
def test_residual_sums_agree_far_past_float64(native, rng, layout, d):
    rows, origin = make_rows(rng, 333, d, layout), rng.uniform(3, 5, d + 2)
    count = 18 if d < 10 else 2
    hi = rng.standard_normal((count, d + 1))
    arguments = rows, origin, Doubled(hi, hi * 1e-17), rng.integers(-1, d + 2, count)
    ours, residuals = current_backend().residual_sums(*arguments, keep=True)
    expected, expected_residuals = reference.residual_sums(*arguments, keep=True)
    gap = (ours.hi - expected.hi) + (ours.lo - expected.lo)
    assert np.abs(gap[:, :-1]).max() < 1e-28 * np.abs(expected.hi).max()
    assert_allclose(ours.hi[:, -1], expected.hi[:, -1], rtol=1e-13)
    assert_allclose(residuals, expected_residuals, rtol=1e-15)


@pytest.mark.parametrize("layout", ["c", "columns"])
@pytest.mark.parametrize("d", WIDTHS)
def test_compensated_sums_are_exact_for_the_residuals_that_they_keep(native, rng, layout, d):
    rows, origin = make_rows(rng, 333, d, layout, weighted=False), rng.uniform(3, 5, d + 2)
    hi = rng.standard_normal((2, d + 1))
    arguments = rows, origin, Doubled(hi, 0 * hi), np.array([d + 1, -1])
    ours, residuals = current_backend().residual_sums(*arguments, keep=True, compensated=True)
    assert_allclose(residuals, reference.residual_sums(*arguments, keep=True)[1], rtol=1e-15)
    given = rows._replace(y=residuals.T), np.r_[origin[:d], 0, 0], Doubled(0 * hi, 0 * hi)
    expected = reference.residual_sums(*given, np.array([d, d + 1]))[0]
    gap = (ours.hi - expected.hi) + (ours.lo - expected.lo)
    assert np.abs(gap[:, :-1]).max() < 1e-27 * np.abs(expected.hi).max()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_rowwise_routines_are_exact_on_integers(rng, layout, dtype):
    for d, count in [(1, 1), (7, 100), (25, 5), (1030, 2)]:
        x = make_rows(rng, 301, d, layout, dtype, weighted=False).x
        shift, *models = rng.integers(-4, 5, (count + 1, d)).astype(float)
        calls = {
            "project": (x, shift, np.array(models), np.arange(count, dtype=float)),
            "squared_norms": (x, shift, models[0]),
            "group_sums": (x, shift, rng.integers(0, 3, 301) * 1.0, rng.integers(0, 6, 301), 6),
        }
        for name, arguments in calls.items():
            expected = getattr(reference, name)(*arguments)
            for isa, core in cores():
                assert_array_equal(getattr(core, name)(*arguments), expected, isa)


def make_rows_with_gaps(rng, n, d, layout, dtype, weighted, k):
    x, y, weights = make_rows(rng, n, d, "c", dtype, weighted, k)
    for values in (x, y, weights) if weighted else (x, y):
        values[rng.random(values.shape) < 0.1 / d] = np.nan
    return Rows(LAYOUTS[layout](x), y, weights)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("weighted", [False, True])
def test_gaps_are_found_and_counted(rng, layout, dtype, weighted):
    for d in WIDTHS:
        rows = make_rows_with_gaps(rng, 1201, d, layout, dtype, weighted, k=2)
        expected = reference.find_gaps(rows)
        assert 0 < expected[0].sum() <= expected[1].sum() < 1201
        for isa, core in cores():
            ours = core.find_gaps(rows)
            assert_array_equal(ours[0], expected[0], isa)
            assert_array_equal(ours[1], expected[1], isa)


@pytest.mark.parametrize("layout", ["c", "part of a wider array", "columns"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u1"])
@pytest.mark.parametrize("weighted", [False, True])
def test_folds_are_summed_in_one_reading(native, rng, layout, dtype, weighted):
    for n, d, k in [(30_001, 1, 1), (9001, 25, 2), (1201, 170, 1)]:
        rows, codes = make_rows(rng, n, d, layout, dtype, weighted, k=k), rng.integers(-1, 2, n)
        ours, expected = (
            each.fold_moments(rows, np.ones(d + k), codes, 3)
            for each in (current_backend(), reference)
        )
        for got, wanted in zip(sum(ours, ()), sum(expected, ()), strict=True):
            assert_allclose(got, wanted, rtol=1e-12, atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("layout", ["c", "part of a wider array", "columns"])
@pytest.mark.parametrize("weighted", [False, True])
def test_gaps_are_left_out_while_summing(native, rng, layout, weighted):
    for d, k in [(1, 1), (7, 1), (25, 2), (130, 1), (203, 1)]:
        rows = make_rows_with_gaps(rng, 1201, d, layout, "f8", weighted, k)
        ours, expected = (
            each.moments_without_gaps(rows, np.ones(d + k))
            for each in (current_backend(), reference)
        )
        for got, wanted in zip([*ours[0], *ours[1:]], [*expected[0], *expected[1:]], strict=True):
            assert_allclose(got, wanted, rtol=1e-13, atol=1e-9, equal_nan=False)


@pytest.mark.parametrize("layout", ["c", "part of a wider array", "columns"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_are_summed_by_row_and_by_cluster(rng, layout, dtype, weighted):
    for d, power, precision in zip(
        WIDTHS, [2, 0, 1, 2, 0, 1, 2], [0, 1, 1, 1, 0, 0, 1], strict=True
    ):
        rows = make_rows(rng, 1101, d, layout, dtype, weighted, k=1)
        problem = rows, *rng.integers(-3, 4, (2, d + 1)).astype(float)
        to_basis = np.triu(rng.standard_normal((d + 1, d + 1))) / (90 * d)
        weighting = ScoreWeights(3.0, to_basis, power, bool(precision))
        expected, expected_leverage = reference.score_moments(*problem, weighting)
        codes = rng.integers(0, 9, 1101, dtype=np.int32)
        if weighted:
            codes[rows.weights == 0] = -1
        sums = reference.cluster_sums(*problem, codes, 10)
        for isa, core in cores():
            ours, leverage = core.score_moments(*problem, weighting)
            assert leverage == pytest.approx(expected_leverage, rel=1e-13), isa
            for got, wanted in zip(ours[:4], expected[:4], strict=True):
                assert_allclose(got, wanted, rtol=1e-12, equal_nan=False, err_msg=isa)
            assert_array_equal(core.cluster_sums(*problem, codes, 10), sums, isa)


@pytest.mark.parametrize("layout", ["c", "unaligned", "columns"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("weighted", [False, True])
def test_single_precision_is_exact_on_small_integers(rng, layout, dtype, weighted):
    for n, d, k in [(1, 2, 1), (37, 9, 0), (3301, 25, 3), (401, 130, 1), (201, 701, 1)]:
        rows, origin = make_rows(rng, n, d, layout, dtype, weighted, k), np.ones(d + k)
        expected = reference.moments(rows, origin, centre=False)
        for name, each in [*cores(), ("numpy", reference)]:
            ours = each.moments(rows, origin, centre=False, single=True)
            for got, wanted in zip(ours[:-1], expected[:-1], strict=True):
                assert_array_equal(got, wanted, name)


def test_single_precision_rounds_only_products_of_different_features(native, rng):
    rows = Rows(rng.standard_normal((999, 70)), rng.standard_normal((999, 2)), None)
    expected = reference.moments(rows, np.zeros(72), centre=False)
    for each in (current_backend(), reference):
        ours = each.moments(rows, np.zeros(72), centre=False, single=True)
        error = np.abs(ours.cross - expected.cross) / 999
        assert 1e-10 < error.max() < 1e-6
        assert max(error.diagonal().max(), error[70:].max()) < 1e-14
        assert_allclose(ours.sums, expected.sums, rtol=0, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
@pytest.mark.parametrize("weighted", [False, True])
def test_gradients_are_exact_on_integers(rng, layout, dtype, weighted):
    for d in WIDTHS:
        for count in [1, 3, 7]:
            rows = make_rows(rng, 531, d, layout, dtype, weighted)
            problem = Regression(*rows, np.ones(d + 2), rng.integers(-1, 2, count))
            coef = rng.integers(-3, 4, (count, d)).astype(float)
            expected = reference.gradient(problem, coef)
            for isa, core in cores():
                ours = core.gradient(problem, coef)
                assert_array_equal(ours[0], expected[0], isa)
                assert_array_equal(ours[1], expected[1], isa)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 9, 3), (401, 200, 211), (0, 3, 2), (3, 0, 2)])
def test_cross_product_is_exact_on_integers(native, rng, shape):
    a, b = (rng.integers(-9, 9, (shape[0], width)).astype(float) for width in shape[1:])
    assert_array_equal(current_backend().cross_product(a, np.asfortranarray(b)), a.T @ b)


@pytest.mark.parametrize("shape", [(1, 1), (9, 4), (4, 9), (150, 150)])
def test_pivoted_qr(native, rng, shape):
    columns = rng.standard_normal((shape[1] + 2, shape[0]))
    ours, order = current_backend().pivoted_qr(columns, shape[1])
    expected, expected_order = reference.pivoted_qr(columns, shape[1])
    assert_array_equal(order, expected_order)
    assert_allclose(ours, expected, atol=1e-10)
    reordered = columns[[*order, -2, -1]]
    assert_allclose(ours @ ours.T, reordered @ reordered.T, atol=1e-10)


@pytest.mark.parametrize(("n", "d"), [(200_001, 7), (40_000, 33), (7000, 170), (1300, 420)])
@pytest.mark.usefixtures("always_share")
def test_any_thread_count_gives_the_same_bits(native, rng, n, d):
    X, weights = rng.standard_normal((n, d)), rng.uniform(0, 2, n)
    X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    y = X.sum(axis=1) + rng.standard_normal(n)
    results = set()
    for threads in [1, 2, 3, 8]:
        with gramfit.config_context(n_threads=threads):
            fit = gramfit.fit(X, y, weights=weights)
            gram = gramfit.gram(X)
            parts = fit.coef, fit.rss, fit.predict(X), gram, gramfit.linalg.pinv(gram)
        results.add(b"".join(np.asarray(part).tobytes() for part in parts))
    assert len(results) == 1


@pytest.mark.parametrize(("n", "d"), [(100_001, 5), (1700, 390)])
@pytest.mark.usefixtures("always_share")
def test_any_thread_count_gives_the_same_bits_with_options(native, rng, n, d):
    X, y, labels = rng.standard_normal((n, d)), rng.standard_normal(n), rng.integers(0, 500, n)
    X[::97, 2] = np.nan
    for options in [{"cov": None}, {"cov": "HC3"}, {"cov": "cluster", "clusters": labels}]:
        results = set()
        for threads in [1, 3]:
            with gramfit.config_context(n_threads=threads):
                fit = gramfit.fit(X, y, missing="drop", **options)
                results.add((fit.stderr if options["cov"] else fit.coef).tobytes())
        assert len(results) == 1

"""The back ends' routines for absorbed effects, against dense dummies."""

from collections import Counter
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit._tables import dense
from gramfit._types import Indicators, Mixed
from gramfit.backends.effects import Cells, Stars, Within
from gramfit.backends.settings import current_backend

SIZES = [30, 5, 4]


def draw(rng, n=400):
    return tuple(rng.integers(size, size=n).astype(np.int32) for size in SIZES)


def dummies(codes, sizes):
    return np.hstack([np.eye(size)[own] for own, size in zip(codes, sizes, strict=True)])


def stars_of(rng, sets):
    first, *others = draw(rng)[:sets]
    starts = np.searchsorted(np.sort(first), np.arange(SIZES[0] + 1))
    return Stars(starts, tuple(others), SIZES[1:sets], rng.uniform(1, 3, 400)), np.sort(first)


def schur_of(stars, first):
    own, rest = np.eye(SIZES[0])[first], dummies(stars.codes, stars.sizes)
    totals, cross = stars.weights @ own, (own.T * stars.weights) @ rest
    return (rest.T * stars.weights) @ rest - (cross.T / totals) @ cross, cross, totals


@pytest.mark.parametrize("sets", [1, 2, 3])
def test_cells_merge_rows_that_are_present(backend, rng, sets):
    codes, weights = draw(rng)[:sets], rng.integers(3, size=400)
    codes[0][weights == 0] = -1
    cells = current_backend().merge_cells(codes, SIZES[:sets], weights, weights == 1)
    wanted = Counter()
    for *key, weight in zip(*codes, weights, strict=True):
        wanted[tuple(key)] += weight
    assert len(cells.weights) == len(+wanted)
    assert dict(zip(zip(*cells.codes, strict=True), cells.weights, strict=True)) == +wanted
    assert_array_equal(cells.lone, cells.weights == 1)
    assert (np.diff(cells.codes[0]) >= 0).all()


@pytest.mark.parametrize("twins", [0, 1])
def test_one_repeated_row_among_many_is_merged(backend, rng, twins):
    keys = rng.permutation(np.r_[np.arange(100_000), [70_000] * twins]).astype(np.int32)
    codes, weights, lone, *_ = current_backend().merge_cells(
        divmod(keys, 10), [10_000, 10], None, None
    )
    found = codes[0] * 10 + codes[1]
    assert_array_equal(np.sort(found), np.arange(100_000))
    assert_array_equal(1 if weights is None else weights, 1 + twins * (found == 70_000))
    assert_array_equal(True if lone is None else lone, (found != 70_000) | (not twins))


def test_singletons_peel_along_a_chain_as_far_as_a_cell_of_two_rows(backend):
    steps = np.arange(12, dtype=np.int32)
    cells = Cells((steps // 2, (steps + 1) // 2), np.ones(12), ~np.isin(steps, [4, 7]))
    kept, weights = current_backend().peel_singletons(cells, [6, 7])
    assert_array_equal(kept, (steps >= 4) & (steps <= 7))
    assert weights.tolist() == [0, 0, 2, 2, 0, 0, 0, 0, 1, 2, 1, 0, 0]


def test_components_are_named_by_their_least_level(backend):
    codes = np.array([[3, 2, 1, 0, 0], [0, 1, 1, 2, 0]], dtype=np.int32)
    assert current_backend().components(tuple(codes), [4, 3]).tolist() == [0, 1, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("d", [0, 2, 10])
def test_large_effects_cost_no_digits(backend, rng, d):
    codes, weights = draw(rng, 90), rng.integers(3, size=90)
    D, origin = dummies(codes, SIZES), np.full(d + 1, 1e12 / 3)
    layers = tuple(rng.standard_normal((2, sum(SIZES), d + 1)) * [[[1e9]], [[1e-3]]])
    z = origin + D @ layers[0] + rng.standard_normal((90, d + 1))
    exact = np.vectorize(Fraction, otypes=[object])
    taken = D.astype(int) @ (exact(layers[0]) + exact(layers[1]))
    wanted = (exact(z) - exact(origin) - taken).astype(float) * (weights != 0)[:, None]
    z[weights == 0] = np.nan
    within = Within(z[:, :d], z[:, d:], weights, origin, codes, SIZES, layers)
    assert_allclose(current_backend().take_effects(within), wanted, rtol=4e-16)
    sums, cross, present = current_backend().level_sums(within, products=True)
    assert_allclose(sums, (D.T * weights) @ wanted, atol=1e-13)
    assert_allclose(cross, (wanted.T * weights) @ wanted, atol=1e-12)
    assert present == np.count_nonzero(weights)


def test_large_slopes_cost_no_digits(backend, rng):
    codes, values, weights = draw(rng, 90)[1], rng.standard_normal(90), rng.integers(3, size=90)
    D = np.hstack([np.eye(5)[codes], np.eye(5)[codes] * values[:, None]])
    layer = rng.standard_normal((10, 2)) * 1e9
    z, exact = D @ layer + rng.standard_normal((90, 2)), np.vectorize(Fraction, otypes=[object])
    wanted = (exact(z) - exact(D) @ exact(layer)).astype(float) * (weights != 0)[:, None]
    values[weights == 0] = np.nan
    rows = z[:, :1], z[:, 1:], weights, np.zeros(2)
    within = Within(*rows, (codes, codes), [5, 5], (layer,), (values,))
    assert_allclose(current_backend().take_effects(within), wanted, rtol=4e-16)
    sums = current_backend().level_sums(within, products=False)[0]
    assert_allclose(sums, (D.T * weights) @ wanted, atol=1e-13)


def test_indicators_are_read_as_their_dummies(backend, rng):
    codes, (x, y, values) = draw(rng, 700), rng.standard_normal((3, 700))
    plain = Indicators(codes[1].astype(np.int8), np.arange(-1, 4), 4)
    mixed = Mixed((plain, (x,), Indicators(codes[2], np.array([1, -1, 0, 1]), 2, values)))
    origin, layer = rng.standard_normal(8), rng.standard_normal((sum(SIZES), 8))
    within = Within(mixed, y[:, None], None, origin, codes, SIZES, (layer,))
    wanted = np.c_[dense(mixed), y] - origin - dummies(codes, SIZES) @ layer
    assert_allclose(current_backend().take_effects(within), wanted, atol=1e-14)


def test_a_level_has_one_cluster_unless_any_one_row_strays(backend, rng):
    codes, wanted = rng.integers(1, 50, size=300_000), np.append(-1, rng.integers(7, size=49))
    assert_array_equal(current_backend().clusters_of_levels(codes, 50, wanted[codes]), wanted)
    for row in (0, -1):
        clusters = wanted[codes]
        clusters[row] += 1
        assert current_backend().clusters_of_levels(codes, 50, clusters) is None


@pytest.mark.parametrize(("d", "k"), [(1, 1), (3, 1), (2, 5), (6, 2), (7, 1), (17, 3)])
def test_scores_are_those_of_the_rows_less_their_effects(backend, rng, d, k):
    codes, weights, clusters = draw(rng, 999), rng.integers(3, size=999), rng.integers(8, size=999)
    z, layer, (origin,) = (rng.standard_normal((n, d + k)) for n in (999, sum(SIZES), 1))
    x, y = np.hsplit(z - origin - dummies(codes, SIZES) @ layer, [d])
    coef, units, terms = rng.standard_normal((k, d)), rng.uniform(1, 2, k), np.c_[np.ones(999), x]
    scores = np.einsum("it,ij->itj", y - x @ coef.T, terms)
    wanted = [np.eye(9)[clusters], np.eye(5)[codes[1]]]
    z[weights == 0], clusters[weights == 0] = np.nan, -1
    within = Within(z[:, :d], z[:, d:], weights, origin, codes, SIZES, (layer,))
    score = partial(current_backend().within_scores, within, coef)
    found = score([(clusters, 9), (codes[1], 5)], units, precision=True)
    for sums, used, D in zip(found.sums, found.used, wanted, strict=True):
        assert_allclose(sums, np.einsum("ig,i,itj->gtj", D, weights, scores), atol=1e-10)
        assert_array_equal(used, weights @ D > 0)
    for power, products in [(2, found.products), (1, score([], units, precision=False).products)]:
        by_row = np.einsum("i,t,itj,itl->tjl", weights**power, units**-2, scores, scores)
        assert_allclose(products, by_row, atol=1e-7)


def on_several_threads(monkeypatch, call):
    """The result on each number of threads. Fails if the work is not cut for more than one."""
    instruments = pytest.importorskip("gramfit._gramfit_core").instruments
    with monkeypatch.context() as patch, gramfit.config_context(n_threads=8):
        patch.setattr(instruments, "record_span", True)
        patch.setattr(instruments, "off_span", 0.0)
        call()
        assert instruments.off_span > 0
    results = []
    for threads in [1, 2, 3, 8]:
        with gramfit.config_context(n_threads=threads):
            results.append(call())
    return results


@pytest.mark.usefixtures("native", "always_share")
def test_threads_change_no_bit_of_the_scores(rng, monkeypatch):
    n, d, k = 200_001, 5, 2
    codes, weights, clusters = draw(rng, n), rng.uniform(0, 2, n), rng.integers(8, size=n)
    z, layer, (origin,) = (rng.standard_normal((m, d + k)) for m in (n, sum(SIZES), 1))
    within = Within(z[:, :d], z[:, d:], weights, origin, codes, SIZES, (layer,))
    arguments = within, rng.standard_normal((k, d)), [(clusters, 8)], np.ones(k)

    def call():
        (sums,), _, products = current_backend().within_scores(*arguments, precision=True)
        arrays = sums, products, *current_backend().level_sums(within, products=True)[:2]
        return b"".join(own.tobytes() for own in arrays)

    assert len(set(on_several_threads(monkeypatch, call))) == 1


@pytest.mark.usefixtures("native", "always_share")
def test_threads_agree_on_nesting(rng, monkeypatch):
    codes, wanted = rng.integers(5000, size=1_000_000), rng.integers(7, size=5000)
    clusters = wanted[codes]

    def call():
        return current_backend().clusters_of_levels(codes, 5001, clusters)

    for found in on_several_threads(monkeypatch, call):
        assert_array_equal(found, [*wanted, -1])
    # The two rows of this level lie in different tasks, neither of which sees a conflict alone.
    codes[[0, -1]], clusters[[0, -1]] = 5000, (0, 1)
    assert all(found is None for found in on_several_threads(monkeypatch, call))


@pytest.mark.parametrize("sets", [2, 3])
def test_a_sweep_eliminates_the_first_set(backend, rng, sets):
    stars, first = stars_of(rng, sets)
    schur, cross, totals = schur_of(stars, first)
    values, sums = rng.standard_normal((len(schur), 11)), rng.standard_normal((SIZES[0], 11))
    core = current_backend()
    assert_allclose(core.schur_product(stars, values), schur @ values, atol=1e-11)
    solved = core.back_substitute(stars, values, sums)
    assert_allclose(solved, (sums - cross @ values) / totals[:, None], atol=1e-13)
    assert_allclose(core.eliminate(stars, sums), (cross.T / totals) @ sums, atol=1e-11)


@pytest.mark.parametrize(("own", "other"), [(1, 0), (2, 0), (0, 1), (3, 1)])
def test_a_sweep_eliminates_slopes_too(backend, rng, own, other):
    stars, first = stars_of(rng, 2)
    roots, basis = np.sqrt(stars.weights)[:, None], np.zeros((400, own))
    for rows in (first == star for star in range(SIZES[0])):
        columns = np.c_[np.ones(rows.sum()), rng.standard_normal((rows.sum(), own))]
        basis[rows] = (np.linalg.qr(columns * roots[rows])[0] / roots[rows])[:, 1:]
    values = rng.standard_normal((other, 400))
    A = np.hstack([np.eye(30)[first] * each[:, None] for each in (np.ones(400), *basis.T)]) * roots
    B = np.hstack([np.eye(5)[stars.codes[0]] * each[:, None] for each in (np.ones(400), *values)])
    B *= roots
    effects, sums = rng.standard_normal((len(B.T), 9)), rng.standard_normal((len(A.T), 9))
    sloped = stars.codes * (1 + other), [5] * (1 + other), stars.weights, tuple(values)
    stars = Stars(stars.starts, *sloped, tuple(basis.T.copy()))
    core, solve = current_backend(), partial(np.linalg.solve, A.T @ A)
    solved = core.back_substitute(stars, effects, sums)
    assert_allclose(solved, solve(sums - A.T @ B @ effects), atol=1e-12)
    assert_allclose(core.eliminate(stars, sums), B.T @ A @ solve(sums), atol=1e-11)
    schur = B.T @ (B - A @ solve(A.T @ B))
    assert_allclose(core.schur_product(stars, effects), schur @ effects, atol=1e-11)


def test_a_small_laplacian_is_solved_exactly(backend, rng):
    stars, first = stars_of(rng, 2)
    schur = schur_of(stars, first)[0]
    assert_allclose(current_backend().schur_diagonal(stars)[:, 0], schur.diagonal())
    rhs = schur @ rng.standard_normal((len(schur), 3))
    assert_allclose(schur @ current_backend().laplacian_solver(stars)(rhs), rhs, atol=1e-9)


@pytest.mark.parametrize(
    "spoil",
    [lambda a: a + 5, lambda a: a - 1, lambda a: a[1:], lambda a: a[None], lambda a: a.tolist()],
)
def test_the_core_refuses_wrong_codes(native, rng, spoil):
    core, (stars, first) = current_backend(), stars_of(rng, 2)
    stars = stars._replace(codes=(spoil(stars.codes[0]),))
    codes, x = (first, *stars.codes), np.ones((400, 1))
    within = Within(x, x, None, np.zeros(2), codes, SIZES[:2], (np.ones((35, 2)),))
    for call in [
        lambda: core.merge_cells(codes, SIZES[:2], None, None),
        lambda: core.peel_singletons(Cells(codes, x[:, 0], x[:, 0] > 0), SIZES[:2]),
        lambda: core.components(codes, SIZES[:2]),
        lambda: core.level_sums(within._replace(layers=()), products=False),
        lambda: core.take_effects(within),
        lambda: core.schur_product(stars, np.ones((5, 1))),
        lambda: core.within_scores(within, np.ones((1, 1)), [], None, precision=True),
        lambda: core.schur_diagonal(stars),
        lambda: core.laplacian_solver(stars),
    ]:
        with pytest.raises((TypeError, ValueError), match=r"codes|starts"):
            call()


def test_the_core_refuses_wrong_tables(native, rng):
    core, (stars, first) = current_backend(), stars_of(rng, 2)
    x, values = np.ones((400, 1)), np.ones((5, 1))
    within = Within(x, x, None, np.zeros(2), (first,), [30], (values,))
    score = partial(core.within_scores, within._replace(layers=()), units=None, precision=True)
    for call in [
        lambda: core.schur_product(stars._replace(starts=stars.starts[::-1].copy()), values),
        lambda: core.schur_product(stars._replace(starts=stars.starts + 1), values),
        lambda: core.schur_product(stars._replace(starts=stars.starts[:0]), values),
        lambda: core.schur_product(stars._replace(codes=(), sizes=[]), values),
        lambda: core.schur_product(stars._replace(codes=(stars.codes[0][::-1],)), values),
        lambda: core.schur_product(stars, values[1:]),
        lambda: core.back_substitute(stars, values, values),
        lambda: core.eliminate(stars, values),
        lambda: core.laplacian_solver(stars)(values[1:]),
        lambda: core.schur_product(stars._replace(basis=(np.ones(399),)), values),
        lambda: core.schur_product(stars._replace(basis=(np.ones(400),) * 16), values),
        lambda: core.schur_product(stars._replace(values=(np.ones(400),) * 2), values),
        lambda: core.take_effects(within),
        lambda: score(np.ones((1, 1)), [(first, 29)]),
        lambda: score(np.ones((1, 1)), [(first - 1, 30)]),
        lambda: score(np.ones((1, 1)), [(first[1:], 30)]),
        lambda: score(np.ones((2, 1)), [(first, 30)]),
        lambda: core.clusters_of_levels(first, 29, first),
        lambda: core.clusters_of_levels(first, 30, first - 1),
        lambda: core.clusters_of_levels(first, 30, first[1:]),
        lambda: core.merge_cells([first], [2**31], None, None),
        lambda: core.merge_cells([first], [30], x[1:, 0], None),
    ]:
        with pytest.raises((TypeError, ValueError)):
            call()

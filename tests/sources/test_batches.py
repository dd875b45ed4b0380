import itertools
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramfit
from gramfit import fit_batches
from support.pieces import HARD, assert_same_statistics, cut
from support.problems import assert_promise, easy

pytestmark = pytest.mark.usefixtures("either_backend")

CUTS = [0, 1, 1, 2, 70, 199]


@given(cuts=st.lists(st.integers(0, 300), max_size=6), name=st.sampled_from(sorted(HARD)))
def test_hard_data_keeps_the_promise_however_it_is_cut(cuts, name):
    X, y = HARD[name](np.random.default_rng(2))
    assert_promise(fit_batches(cut(cuts, X, y)), X, y)


@pytest.mark.parametrize("cov", ["classical", "HC0", "HC3"])
@pytest.mark.parametrize("options", [{}, {"intercept": False, "weight_kind": "frequency"}])
def test_statistics_are_those_of_the_whole(rng, cov, options):
    X, y = easy(rng)
    Y, weights = np.column_stack([y, y**2]), rng.integers(0, 4, len(y))
    X[[0, 80], 1] = Y[5, 1] = np.nan
    options = {**options, "cov": cov, "missing": "drop"}
    fit = fit_batches(cut(CUTS, X, Y, weights), **options)
    assert_same_statistics(fit, gramfit.fit(X, Y, weights=weights, **options))


def test_clusters_may_span_batches(rng):
    X, y = easy(rng)
    labels = rng.choice(list("abcdefghijkl"), len(y))
    batches = [(x, target, None, group) for x, target, group in cut(CUTS, X, y, labels)]
    expected = gramfit.fit(X, y, cov="cluster", clusters=labels)
    assert_same_statistics(fit_batches(batches, cov="cluster"), expected)
    gappy = [None, np.nan, *labels[2:].tolist()]
    options = {"cov": "cluster", "missing": "drop"}
    fit = fit_batches(cut(CUTS, X, y, np.ones(200), gappy), **options)
    assert fit.n_dropped == 2
    assert_same_statistics(fit, gramfit.fit(X, y, clusters=gappy, **options))
    with pytest.raises(ValueError, match="Batch 1 has cluster labels"):
        fit_batches(batches)
    with pytest.raises(ValueError, match="Batch 0 has no cluster labels"):
        fit_batches([(X, y)], cov="cluster")


@pytest.mark.parametrize("options", [{"solver": "cg"}, {"solver": "pinv"}, {"alpha": 2.0}])
def test_solvers_and_ridge(rng, options):
    X, y = easy(rng)
    assert_promise(fit_batches(cut(CUTS, X, y), **options), X, y, alpha=options.get("alpha", 0))


def test_dependent_and_constant_columns(rng):
    X, y = easy(rng)
    X = np.column_stack([X, np.eye(3)[np.arange(200) // 67], np.full(200, 0.1)])
    with pytest.warns(gramfit.RankWarning, match="'x5', 'x6', 'x7', 'x8'"):
        assert_promise(fit_batches(cut(CUTS, X, y)), X, y)


@pytest.mark.parametrize("once", [False, True])
def test_large_easy_data_is_read_once(rng, once):
    X, y = easy(rng, 20_000, 4)
    readings = []

    def batches():
        readings.append(1)
        yield from cut([7000, 7001], X, y)

    fit = fit_batches(batches() if once else batches)
    assert fit.passes == len(readings) == 1
    assert_same_statistics(fit, gramfit.fit(X, y))


def test_a_generator_may_reuse_one_buffer(rng):
    X, y = HARD["condition 1e9"](rng)
    buffer, readings = np.empty((50, 6)), []

    def batches():
        readings.append(1)
        for x, target in cut(range(50, 300, 50), X, y):
            buffer[:, :5], buffer[:, 5] = x, target
            yield buffer[:, :5], buffer[:, 5]
        buffer[:] = np.nan

    fit = fit_batches(batches, cov="HC1")
    assert_promise(fit, X, y)
    assert fit.passes == len(readings) > 2


def test_batches_are_let_go(rng):
    given, held = [], []

    def batches():
        for _ in range(8):
            X, y = easy(rng)
            held.append(sum(ref() is not None for ref in given))
            given.append(weakref.ref(X))
            yield X, y

    assert fit_batches(batches()).n_rows == 1600
    assert max(held[2:]) <= 1


@pytest.mark.parametrize("name", ["condition 1e5", "noise 1e-9"])
def test_an_iterator_warns_when_once_is_not_enough(rng, name):
    with pytest.warns(gramfit.AccuracyWarning, match="list or function of batches") as caught:
        fit = fit_batches(iter(cut(CUTS, *HARD[name](rng))))
    assert fit.passes == 1
    assert caught[0].filename == __file__


@pytest.mark.parametrize("options", [{"solver": "cg"}, {"cov": "HC1"}, {"refine": True}])
def test_an_iterator_is_refused_before_it_is_read(rng, options):
    batches = iter([easy(rng)])
    with pytest.raises(ValueError, match="can be read only once"):
        fit_batches(batches, **options)
    assert len(list(batches)) == 1


def _nudged(array, index, amount):
    changed = array.copy()
    changed[index] += amount
    return changed


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y, w: (X[1:], y[1:], w[1:]), "first had 200 rows, and a later one 199"),
        (lambda X, y, w: (_nudged(X, (7, 2), 1e-7), y, w), "X column 2 differs"),
        (lambda X, y, w: (X, _nudged(y, 7, 1e-6), w), "y column 0 differs"),
        (lambda X, y, w: (X[:, ::-1], y, w), "X column 0 differs"),
        (lambda X, y, w: (X, y, 2 * w), "weights differ"),
        (lambda X, y, w: (X, y[::-1], w), "paired differently"),
        (lambda X, y, w: (X[:0], y[:0], w[:0]), "second reading gave no rows"),
    ],
)
def test_a_second_reading_that_differs_is_an_error(rng, change, message):
    data = (*easy(rng), np.ones(200))
    readings = itertools.chain([[data]], itertools.repeat([change(*data)]))
    with pytest.raises(ValueError, match=message):
        fit_batches(lambda: next(readings))


def test_a_change_in_a_late_column_of_wide_data_is_seen(rng):
    X, y = easy(rng, 400, 300)
    readings = iter([[(X, y)], [(_nudged(X, (0, 299), 1e-3), y)]])
    with pytest.raises(ValueError, match="X column 299 differs"):
        fit_batches(lambda: next(readings), solver="cg")


@pytest.mark.parametrize("name", HARD)
def test_rows_may_come_in_another_order_at_each_reading(rng, name):
    X, y = HARD[name](rng)
    weights = rng.integers(0, 3, 300) / 10

    def batches():
        order = rng.permutation(300)
        return cut(rng.integers(0, 300, 4), X[order], y[order], weights[order])

    assert_promise(fit_batches(batches), X, y, weights=weights)


def test_frames_are_matched_by_name(rng):
    X, y = easy(rng, 90, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    batches = [
        (pd.DataFrame(), []),
        (X[:30], y[:30]),
        (frame[30:60], y[30:60]),
        (pa.table({name: frame[name][60:] for name in "cab"}), y[60:]),
    ]
    assert_same_statistics(fit_batches(batches), gramfit.fit(frame, y))
    with pytest.raises(ValueError, match=r"In batch 4: X has the column\(s\) 'd' in only some"):
        fit_batches([*batches, (frame.assign(d=1.0), y)])


def test_a_bad_value_is_located(rng):
    X, y = easy(rng)
    X[105, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5 of batch 2, column 3"):
        fit_batches(cut([0, 100], X, y))


@pytest.mark.parametrize(
    ("batches", "kind", "message"),
    [
        ([], ValueError, "nothing to fit"),
        ([([], []), (np.empty((0, 2)), [])], ValueError, "nothing to fit"),
        ((np.ones((2, 2)), np.ones(2)), TypeError, r"Batch 0 must be \(X, y\).*a single batch"),
        ([([1.0],)], TypeError, "Batch 0 must be"),
        ([(["a"], [1])], TypeError, "In batch 0: X holds text"),
        (3, TypeError, "must be an iterable"),
        (lambda: None, TypeError, "got NoneType"),
    ],
)
def test_bad_batches(batches, kind, message):
    with pytest.raises(kind, match=message):
        fit_batches(batches)

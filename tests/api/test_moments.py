import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gramfit
from gramfit import Moments
from support.pieces import HARD, assert_same_statistics, cut
from support.problems import assert_promise, easy

pytestmark = pytest.mark.usefixtures("either_backend")


@given(
    cuts=st.lists(st.integers(0, 60), max_size=12),
    order=st.randoms(use_true_random=False),
    shift=st.sampled_from([0, 1e4, 1.7e9]),
    weighted=st.booleans(),
)
def test_any_chunks_merged_in_any_order_give_the_whole_fit(cuts, order, shift, weighted):
    rng = np.random.default_rng(1)
    X, y = easy(rng, 60, 3)
    X[:, 0] += shift
    weights = rng.integers(0, 4, 60) if weighted else np.ones(60)
    parts = [Moments().update(*chunk) for chunk in cut(cuts, X, y, weights)] + [Moments()]
    while len(parts) > 1:
        order.shuffle(parts)
        parts.append(parts.pop() + parts.pop())
    assert parts[0].n_rows == np.count_nonzero(weights)
    assert_promise(parts[0].fit(), X, y, weights=weights)


@pytest.mark.parametrize("name", ["timestamps", "scales"])
def test_a_row_at_a_time(rng, name):
    X, y = HARD[name](rng)
    moments = Moments()
    for chunk in cut(range(len(X)), X, y):
        assert moments.update(*chunk) is moments
    assert_promise(moments.fit(), X, y)


@pytest.mark.parametrize("options", [{}, {"intercept": False}, {"weight_kind": "frequency"}])
def test_statistics_of_several_targets(rng, options):
    X, y = easy(rng)
    Y, weights = np.column_stack([y, y**2]), rng.integers(0, 4, len(y))
    total = sum(Moments().update(*chunk) for chunk in cut([1, 90], X, Y, weights))
    assert_same_statistics(total.fit(**options), gramfit.fit(X, Y, weights=weights, **options))


def test_fitting_and_adding_leave_the_operands_alone(rng):
    X, y = easy(rng)
    a, b = (Moments().update(*chunk) for chunk in cut([80], X, y))
    before = pickle.dumps((a, b))
    assert_promise((a + b).fit(alpha=3.0), X, y, alpha=3.0)
    a.fit(intercept=False, solver="pinv")
    for derived in (a + Moments(), Moments() + a, sum([a]), copy.copy(a)):
        derived.update(X, y)
    assert pickle.dumps((a, b)) == before


def test_a_pickle_carries_on(rng):
    X, y = easy(rng)
    moments = pickle.loads(pickle.dumps(Moments().update(X[:50], y[:50])))
    assert_promise(moments.update(X[50:], y[50:]).fit(), X, y)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (([[1, np.nan]], [1]), "X has NaN at row 0, column 1"),
        (([[1, 2]], [np.inf]), "y has inf"),
        (([[1, 2]], [1], [-1]), "negative"),
        (([[1, 2, 3]], [1]), "X has 3 column.*earlier rows have 2"),
        (([[1, 2]], [[1, 2]]), "y has 2 column"),
        (([[1, 2]], [1, 2]), "X has 1 rows but y has 2"),
        (([], [1]), "X has 0 rows but y has 1"),
        (([[1, 1e200]], [1]), "column 1 has values so large"),
        (([["a", "b"]], [1]), "text"),
    ],
)
def test_a_failed_chunk_changes_nothing(rng, chunk, message):
    moments = Moments().update(*easy(rng, 20, 2))
    before = pickle.dumps(moments)
    with pytest.raises((ValueError, TypeError), match=message):
        moments.update(*chunk)
    assert pickle.dumps(moments) == before


def test_a_failed_first_chunk_does_not_fix_the_columns(rng):
    moments = Moments()
    with pytest.raises(ValueError, match="NaN"):
        moments.update([[np.nan]], [1])
    assert moments.update(*easy(rng)).n_rows == 200


@pytest.mark.parametrize(
    "empty", [([], []), (np.empty((0, 5)), np.empty(0)), (pd.DataFrame(), pd.Series([]))]
)
def test_empty_chunks(rng, empty):
    X, y = easy(rng)
    with pytest.raises(ValueError, match="nothing to fit"):
        Moments().update(*empty).fit()
    assert_promise(Moments().update(*empty).update(X, y).update(*empty).fit(), X, y)


def test_columns_are_matched_by_name(rng):
    X, y = easy(rng, 90, 3)
    frame, targets = pd.DataFrame(X, columns=list("abc")), pd.DataFrame({"u": y, "v": y**2})
    total = Moments().update(frame[:30], targets[:30])
    total.update(pl.from_pandas(frame[30:60][list("cab")]), targets[30:60][["v", "u"]])
    total += Moments().update(frame[60:][list("bca")], targets[60:][["v", "u"]])
    assert total.feature_names == ("a", "b", "c")
    assert_same_statistics(total.fit(), gramfit.fit(frame, targets))

    other = frame.rename(columns={"c": "z"})
    message = r"has the column\(s\) 'c', 'z' in only some rows"
    with pytest.raises(ValueError, match=message):
        total.update(other, targets)
    with pytest.raises(ValueError, match=message):
        total + Moments().update(other, targets)


def test_missing_values_are_counted_when_dropped(rng):
    X, y = easy(rng)
    X[:10, 0] = y[50] = np.nan
    moments = Moments()
    for chunk in cut([10], X, y):
        moments.update(*chunk, missing="drop")
    assert (moments.n_rows, moments.n_dropped) == (189, 11)
    assert_same_statistics(moments.fit(), gramfit.fit(X, y, missing="drop"))


def test_a_column_that_is_constant_only_within_chunks_is_fitted(rng):
    X, y = easy(rng)
    X[:, 0] = np.repeat([0.1, 0.3], 100)
    assert_promise(sum(Moments().update(*chunk) for chunk in cut([100], X, y)).fit(), X, y)


@pytest.mark.parametrize("name", ["condition 1e5", "noise 1e-9"])
def test_hard_data_warns(rng, name):
    with pytest.warns(gramfit.AccuracyWarning, match=r"Trust about \d+ digits"):
        Moments().update(*HARD[name](rng)).fit()


@pytest.mark.parametrize("options", [{"solver": "cg"}, {"cov": "HC1"}, {"refine": True}])
def test_options_that_need_the_rows_are_refused(rng, options):
    with pytest.raises(ValueError, match="reads the rows again, and Moments keeps none"):
        Moments().update(*easy(rng)).fit(**options)


@pytest.mark.parametrize("order", [1, -1])
def test_weights_may_decay_to_nothing(rng, order):
    X, y = easy(rng, 1000, 2)
    weights = np.exp(-0.8 * np.arange(1000.0))[::order]  # through subnormal numbers to zero
    chunks = cut(range(10, 1000, 10), X, y, weights)
    running = Moments()
    for chunk in chunks:
        running.update(*chunk)
    merged = sum(Moments().update(*chunk) for chunk in chunks)
    for moments in (running, pickle.loads(pickle.dumps(merged))):
        assert_same_statistics(moments.fit(), gramfit.fit(X, y, weights=weights))


def test_weights_that_stay_tiny_are_refused_at_the_fit(rng):
    moments = Moments().update(*easy(rng, 20, 2), np.full(20, 1e-300))
    with pytest.raises(ValueError, match="The weights sum to 2e-299"):
        moments.fit()
    with pytest.raises(ValueError, match="The weights sum to"):
        moments.update(*easy(rng, 20, 2), np.full(20, 1e300))

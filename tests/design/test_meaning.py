"""A formula gives what it looks like, or is refused, in memory and in batches."""

import gc
import tracemalloc
import types

import numpy as np
import pandas as pd
import pytest

import gramfit
from support.statistics import assert_close, assert_same_statistics


@pytest.fixture
def data(rng):
    rows = np.arange(60)
    numbers = {name: rng.uniform(1, 3, 60) for name in "yxz"}
    flags = {name: rng.random(60) < 0.5 for name in "pq"}
    labels = {"a": np.array(list("uvw"))[rows % 3], "b": np.array(list("st"))[rows % 2]}
    return pd.DataFrame(numbers | flags | labels | {"k": rows % 7, "firm": rows // 6})


def fit_batches(formula, frame, **options):
    return gramfit.fit_batches([frame[:1], frame[1:9], frame[9:]], formula=formula, **options)


@pytest.fixture(params=[gramfit.fit_formula, fit_batches], ids=["memory", "batches"])
def fit(request, either_backend):
    return request.param


def reloaded(model, tmp_path):
    model.save(tmp_path / "model")
    return gramfit.load(tmp_path / "model")


ARITHMETIC = {
    "I(p + q)": lambda d: 1.0 * d.p + d.q,
    "I(p - q)": lambda d: 1.0 * d.p - d.q,
    "I(-p)": lambda d: -1.0 * d.p,
    "I((x > 2) + (z > 2) + p * q)": lambda d: 1.0 * (d.x > 2) + (d.z > 2) + (d.p & d.q),
    "I(p ^ q)": lambda d: d.p != d.q,
    "I(k & 1)": lambda d: d.k % 2,
    "I(k | 1)": lambda d: d.k // 2 * 2 + 1,
    "exp(p)": lambda d: np.exp(1.0 * d.p),
    "exp10(x)": lambda d: 10**d.x,
}


@pytest.mark.parametrize("term", ARITHMETIC)
def test_operators_are_arithmetic(fit, data, term, tmp_path):
    found, column = fit(f"y ~ {term}", data), ARITHMETIC[term](data)
    expected = gramfit.fit(column, data.y)
    assert_same_statistics(found, expected)
    assert_close(reloaded(found, tmp_path).predict(data), expected.predict(column))


@pytest.mark.parametrize(
    ("right", "advice"),
    [
        ("I(k ^ 2)", r"write \*\*"),
        ("x + y", "target y is on its right too"),
        ("np.maximum(x, z, k)", "maximum takes only 2|neither a column"),
        ("x + I(2 * 3)", "the one value 6, and not a column"),
        ("x / z", r"write I\(x/z\)"),
        ("x:p", r"write x:C\(p\).* write x:I\(1 \* p\)"),
        ("a:I(z > 2)", r"write a:C\(I\(z > 2\)\)"),
        ("x + id", r"60 levels in 60 rows.*C\(id\)"),
        ("digits", r"numbers as text.*C\(digits\)"),
        ("pay", r"numbers as text.*C\(pay\)"),
    ],
)
def test_slips_are_refused(fit, data, right, advice):
    data = data.assign(id=[f"row {j}" for j in data.index], digits=data.k.astype(str))
    data["pay"] = data.digits + "0K"
    with pytest.raises((TypeError, ValueError), match=advice):
        fit(f"y ~ {right}", data)


@pytest.mark.parametrize(
    ("right", "same"),
    [
        ("x:I(1 * p)", "I(x * p)"),
        ("x:C(p)", "x + x:p"),
        ("p:q", "I(p & q)"),
        ("a / x", "a + a:x"),
        ("b:p | b", "b:I(1 * p) | b"),
    ],
)
def test_what_has_one_meaning_is_fitted(fit, data, right, same):
    assert_close(fit(f"y ~ {right}", data).rss, fit(f"y ~ {same}", data).rss)


def test_levels_that_look_alike_are_pointed_out(fit, data):
    with pytest.warns(UserWarning, match="a has the levels 'U' and 'u'"):
        fit("y ~ a", data.replace({"a": {"v": "U"}}))


def test_a_table_of_counts_may_have_a_row_for_each_level(fit):
    counts = pd.DataFrame({"g": list("abc"), "y": [1.0, 4, 2], "n": [5, 7, 2]})
    assert_close(fit("y ~ 0 + g", counts, weights="n", weight_kind="frequency").params, counts.y)


@pytest.mark.parametrize("penalty", [{"alpha": 3.0}, {"l1": 0.5}])
def test_a_penalty_keeps_every_level(fit, data, penalty, tmp_path):
    found = fit("y ~ x + a + C(k)", data, **penalty)
    expected = gramfit.fit(data[["x", "a", "k"]], data.y, categorical=["a", "k"], **penalty)
    assert found.feature_names[:4] == ("x", "a[u]", "a[v]", "a[w]")
    assert_close(reloaded(found, tmp_path).predict(data), expected.predict(data))
    assert len(fit("y ~ C(a, contr.treatment) + C(k, contr.sum)", data, **penalty).coef) == 2 + 6


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("right", ["a:b - 1", "a * b", "x:a:C(b, levels=['t', 's'])"])
def test_a_pair_of_levels_without_rows_is_unseen(fit, data, right, tmp_path):
    empty = (data.a == "v") & (data.b == "t")
    model = reloaded(fit(f"y ~ {right}", data[~empty]), tmp_path)
    assert np.isnan(model.predict(data, unseen="nan")).tolist() == empty.tolist()
    with pytest.raises(ValueError, match=r"combination of levels .* not seen: 'v', 't'"):
        model.predict(data)


def test_a_fit_leaves_no_columns_to_the_garbage_collector(rng):
    frame = {name: rng.random(100_000) + 1 for name in "yab"}
    gramfit.fit_formula("y ~ log(a) + center(b)", frame)
    gc.disable()
    tracemalloc.start()
    try:
        gramfit.fit_formula("y ~ log(a) + center(b)", frame)
        assert tracemalloc.get_traced_memory()[0] < frame["y"].nbytes / 2
    finally:
        tracemalloc.stop()
        gc.enable()


def test_bare_columns_are_not_copied(rng):
    frame = {name: rng.random(200_000, dtype=np.float32) for name in "yab"}
    gramfit.fit_formula("y ~ a + b", frame)
    tracemalloc.start()
    gramfit.fit_formula("y ~ a + b", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame["y"].nbytes


def test_a_long_sum_of_flags_counts_them(rng):
    flags = {f"p{j}": rng.random(40) < 0.5 for j in range(100)}
    fit = gramfit.fit_formula(f"y ~ I({' + '.join(flags)})", flags | {"y": sum(flags.values())})
    assert np.allclose(fit.params, [0, 1])


def test_a_function_is_not_taken_for_the_transform_of_its_name(data):
    tools = types.SimpleNamespace(scale=lambda values: values / values.to_numpy().max())
    model = gramfit.fit_formula("y ~ tools.scale(x)", data)
    assert_close(model.rss, gramfit.fit(tools.scale(data.x), data.y).rss)
    with pytest.raises(ValueError, match="depends on all the rows"):
        model.predict(data[:5])


@pytest.mark.parametrize("right", ["x + z + total", "I(2 * x) + z + total + a"])
def test_float32_columns_are_judged_at_their_precision(fit, data, right):
    narrow = data.assign(total=data.x + data.z).astype(dict.fromkeys(["x", "z", "total"], "f4"))
    with pytest.warns(gramfit.RankWarning):
        assert len(fit(f"y ~ {right}", narrow).dependent) == 3


def fit_columns(formula, frame):
    return gramfit.fit(frame[["x", "a"]], frame.y, categorical="a", absorb=frame.firm)


def fit_column_batches(formula, frame):
    parts = [(part[["x", "a", "firm"]], part.y) for part in (frame[:1], frame[1:9], frame[9:])]
    return gramfit.fit_batches(parts, categorical="a", absorb="firm")


@pytest.mark.parametrize(
    ("fit", "right"),
    [
        (gramfit.fit_formula, "x * a + C(k, contr.sum)"),
        (fit_batches, "x * a + C(k, contr.sum)"),
        (gramfit.fit_formula, "log(x) + a * b"),
        (fit_columns, ""),
        (fit_column_batches, ""),
    ],
)
def test_levels_are_those_of_the_fitted_rows(either_backend, data, fit, right, tmp_path):
    lone = data[:3].assign(firm=[-1, -2, -3], a=["first", "u", "very last"], k=[-1, 0, 9])
    found = fit(f"y ~ {right} | firm", pd.concat([lone, data], ignore_index=True))
    expected = fit(f"y ~ {right} | firm", data)
    assert (found.terms, found.n_singletons) == (expected.terms, 3)
    assert_same_statistics(found, expected)
    assert np.isnan(reloaded(found, tmp_path).predict(data.assign(a="first"), unseen="nan")).all()

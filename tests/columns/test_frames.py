import datetime
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gramfit
from gramfit.sklearn import Ridge
from support.memory import peak_growth

pytestmark = pytest.mark.usefixtures("either_backend")


def in_chunks(table):
    """Each column is cut in its own places."""
    return pa.table(
        {
            name: pa.chunked_array([column[:cut].chunk(0), column[cut:].chunk(0)])
            for cut, (name, column) in enumerate(zip(table.schema.names, table, strict=True), 1)
        }
    )


LIBRARIES = {
    "pandas": lambda table: table.to_pandas(),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas on Arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars in chunks": lambda table: pl.from_arrow(in_chunks(table), rechunk=False),
    "Arrow": lambda table: table,
    "Arrow in chunks": in_chunks,
    "Arrow batch": lambda table: table.to_batches()[0],
}


@pytest.fixture(params=LIBRARIES)
def frame_of(request):
    return lambda columns: LIBRARIES[request.param](pa.table(columns))


@pytest.fixture
def columns(rng):
    return {
        "a": rng.standard_normal(100),
        "b": rng.integers(0, 250, 100, dtype=np.uint8),
        "c": rng.standard_normal(100, dtype=np.float32),
        "d": rng.random(100) < 0.5,
    }


def matrix(columns):
    return np.column_stack(list(columns.values()))


def test_mixed_types_keep_their_names(rng, frame_of, columns):
    y, weights = rng.standard_normal(100), rng.uniform(1, 2, 100)
    others = frame_of({"y": y, "w": weights})
    fit = gramfit.fit(frame_of(columns), others["y"], weights=others["w"])
    assert fit.feature_names == ("a", "b", "c", "d")
    expected = gramfit.fit(matrix(columns), y, weights=weights)
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-12)


def test_predict_matches_by_name(rng, frame_of, columns):
    fit = gramfit.fit(frame_of(columns), rng.standard_normal(100))
    shuffled = frame_of({"note": ["text"] * 100, **{name: columns[name] for name in "cdab"}})
    np.testing.assert_allclose(fit.predict(shuffled), fit.predict(matrix(columns)), atol=1e-14)
    with pytest.raises(ValueError, match=r"lacks the column\(s\) 'b'"):
        fit.predict(frame_of({name: columns[name] for name in "acd"}))


@pytest.mark.parametrize("name", "abcd")
def test_nulls_raise_or_drop(rng, frame_of, columns, name):
    y, gaps = rng.standard_normal(100), np.isin(np.arange(100), [17, 60])
    X = frame_of({**columns, name: pa.array(columns[name], mask=gaps)})
    with pytest.raises(ValueError, match=f"X has NaN at row 17, column '{name}'.*missing="):
        gramfit.fit(X, y)
    fit = gramfit.fit(X, y, missing="drop")
    assert (fit.n_rows, fit.n_dropped) == (98, 2)
    expected = gramfit.fit(matrix(columns)[~gaps], y[~gaps])
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["1.5"] * 100),
        pa.array([datetime.datetime(2020, 1, 1)] * 100),
        pa.array([datetime.date(2020, 1, 1)] * 100),
        pa.array([datetime.timedelta(1)] * 100),
    ],
    ids=lambda values: str(values.type),
)
def test_other_columns_are_named(frame_of, columns, values):
    with pytest.raises(TypeError, match=r"X column 'odd' holds .*(Convert|convert)"):
        gramfit.fit(frame_of({**columns, "odd": values}), np.arange(100))


def test_numeric_categories_are_not_taken_for_numbers(columns):
    with pytest.raises(TypeError, match="'b' holds categories"):
        gramfit.descend(pd.DataFrame(columns).astype({"b": "category"}), np.arange(100))


def test_an_index_in_another_order_is_an_error(columns):
    frame = pd.DataFrame(columns)
    with pytest.raises(ValueError, match="different pandas indexes"):
        gramfit.fit(frame[["a", "b"]], frame["c"].sort_values())
    with pytest.raises(ValueError, match=r"X\['b'\] and X\['a'\] have different pandas indexes"):
        gramfit.fit({"a": frame["a"], "b": frame["b"].sort_values()}, columns["c"])


def test_repeated_names_and_lazy_frames(columns):
    with pytest.raises(ValueError, match="repeated column names"):
        gramfit.fit(pd.DataFrame(columns)[["a", "a"]], np.arange(100))
    with pytest.raises(ValueError, match="y must name columns"):
        gramfit.fit(pl.LazyFrame(columns), np.arange(100))


@pytest.mark.parametrize(
    "frame",
    [
        "table",
        "pl.from_arrow(table, rechunk=False)",
        "table.to_pandas()",
        "table.to_pandas().astype('Float64')",
        "table.to_pandas(types_mapper=pd.ArrowDtype)",
    ],
)
@pytest.mark.sweep
def test_the_frame_is_not_copied(frame):
    setup = f"""
        import pandas as pd, polars as pl, pyarrow as pa
        base = rng.standard_normal(250_016)
        columns = [pa.array(base[j : j + 250_000], mask=base[16:] > 3 + j) for j in range(16)]
        table = pa.concat_tables([pa.table(columns, names=list("abcdefghijklmnop"))] * 2)
        X, y = {frame}, np.tile(base[16:], 2)
        gramfit.fit(X[:99], y[:99], missing="drop")
    """
    assert peak_growth(setup, "gramfit.fit(X, y, missing='drop')") < 500_000 * 16 * 8 / 3


def test_text_labels_take_no_memory_for_each_row():
    setup = """
        import polars as pl
        x, labels = rng.random(3_000_000), pl.Series(rng.integers(10, 60, 3_000_000)).cast(str)
        gramfit.fit(x[:99], x[:99] ** 2, cov="cluster", clusters=labels[:99])
    """
    assert peak_growth(setup, "gramfit.fit(x, x[::-1], cov='cluster', clusters=labels)") < 32e6


def dictionaries(levels):
    """Two chunks of 100 rows, each with a dictionary of its own."""
    codes = pa.array(np.arange(100) % len(levels[0]), pa.int8())
    return pa.chunked_array(pa.DictionaryArray.from_arrays(codes, each) for each in levels)


ROWS = np.arange(200)
HUNDREDS = [[f"n{i}" for i in range(start, start + 100)] for start in (0, 50)]


@pytest.mark.parametrize(
    ("labels", "codes"),
    [
        (pd.MultiIndex.from_arrays([ROWS % 2, ROWS % 3]), ROWS % 6),
        (pa.array(ROWS % 5, pa.time64("ns")), ROWS % 5),
        (pl.Series(ROWS % 5).cast(pl.Time), ROWS % 5),
        (dictionaries(HUNDREDS), np.r_[0:100, 50:150]),
        (
            dictionaries([["b", "a", None, "c"], ["a", "d", "b", None]]),
            np.tile([[1, 0, np.nan, 2], [0, 3, 1, np.nan]], 25).ravel(),
        ),
    ],
    ids=["pairs", "Arrow nanoseconds", "polars nanoseconds", "too many for int8", "null level"],
)
def test_awkward_labels_are_told_apart(rng, labels, codes):
    x, y = rng.standard_normal((2, 200))
    fit, expected = (
        gramfit.fit(x, y, cov="cluster", clusters=each, missing="drop") for each in (labels, codes)
    )
    np.testing.assert_allclose(fit.stderr, expected.stderr, rtol=1e-11)


def test_dictionaries_that_arrow_cannot_merge_keep_their_order(rng):
    table = pa.table({"g": dictionaries([["b", None, "c"], ["c", "a", "b"]])[2:], "y": ROWS[2:]})
    assert gramfit.fit_formula("y ~ g", table, missing="drop").terms[1:] == ("g[T.c]", "g[T.a]")


@pytest.mark.parametrize(
    ("X", "message", "column"),
    [
        ({"a": [1, 2], "b": ["p", "q"]}, "X column 'b' holds text", "b"),
        (np.array([[1, "p"], [2, "q"]], dtype=object), "X column 1 holds text", 1),
        ({"a": [1, 2], "b": [1]}, "X column 'b' must have one value for each row", "b"),
        ({"a": [1, 2], "c": [1, 2]}, r"X has the column\(s\) 'b', 'c' in only some", "b"),
    ],
)
def test_an_error_in_a_batch_keeps_its_column(X, message, column):
    first = {"a": [1, 2], "b": [3, 5]}, [1, 2]
    with pytest.raises(ValueError, match=f"^In batch 1: {message}") as caught:
        gramfit.fit_batches([first, (X, [1, 2])])
    assert pickle.loads(pickle.dumps(caught.value)).column == column


def test_a_tensor_on_a_gpu_is_told_to_move():
    class Tensor:
        def __dlpack_device__(self):
            return 2, 0

        def __array__(self, *_, **__):
            raise TypeError("cannot convert")

    for argument in ("X", "y", "weights", "clusters"):
        data = dict.fromkeys(("X", "y", "weights", "clusters"), np.arange(4.0))
        with pytest.raises(TypeError, match=rf"{argument} is on a GPU.*{argument}\.cpu\(\)"):
            gramfit.fit(**data | {argument: Tensor()}, cov="cluster")
    fit = gramfit.fit([1, 2, 4], [1, 2, 3])
    takers = (gramfit.Moments().update, Ridge().fit)
    for use in (fit.predict, *(partial(take, y=[1, 2, 3]) for take in takers)):
        with pytest.raises(TypeError, match="X is on a GPU"):
            use(Tensor())


@pytest.mark.parametrize("first", [[7, 7, 8, 8], np.array([7.0, 7, 8, 8])])
def test_labels_that_change_type_between_batches_are_refused(first):
    x, y = np.arange(4.0), np.array([1.0, 3, 2, 5])
    batches = [(x, y, None, first), (x, y, None, ["9", "9", "7", "7"])]
    with pytest.raises(TypeError, match="'7' are text in some rows and numbers in others"):
        gramfit.fit_batches(batches, cov="cluster")

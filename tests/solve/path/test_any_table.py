"""Cross-validation gives the same answer from every kind of table."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gramfit

pytestmark = [
    pytest.mark.usefixtures("either_backend"),
    pytest.mark.filterwarnings("ignore:The best"),
]
SEARCHES = {
    "ridge": partial(gramfit.ridge_cv, alphas=[0.1, 30]),
    "lasso": partial(gramfit.lasso_cv, l1s=4),
}


def stream(frame):
    table = pa.Table.from_pandas(frame)
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(17))


TABLES = {
    "pandas": lambda frame: frame,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=3),
    "stream": stream,
}


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.standard_normal((90, 3)), columns=["a", "b", "y"])
    frame["town"] = np.repeat(["p", "q", "r"], 30)
    frame["y"] += 2 * frame.a + 3 * (frame.town == "q")
    frame.loc[[4, 50], "b"] = np.nan
    return frame.assign(w=rng.uniform(1, 2, 90), part=np.repeat(list("uvwuvx"), 15))


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("formula", [False, True])
@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", SEARCHES)
def test_a_table_gives_what_its_arrays_do(frame, name, kind, formula, labelled):
    search = partial(SEARCHES[name], missing="drop")
    X = np.c_[frame.a, frame.b, pd.get_dummies(frame.town)]
    expected = search(X, frame.y, weights=frame.w, folds=frame.part if labelled else 3)
    columns = {"y": "y", "categorical": ["town"]}
    if formula:
        frame = frame.join(pd.get_dummies(frame.town, dtype=float))
        columns = {"formula": "y ~ a + b + " + ("p + q + r" if kind == "stream" else "town")}
    table = TABLES[kind](frame if labelled else frame.drop(columns="part"))
    path = search(table, weights="w", folds="part" if labelled else 3, **columns)
    np.testing.assert_allclose(path.cv_mse, expected.cv_mse, rtol=1e-9)
    np.testing.assert_allclose(path.fit.predict(frame[:4]), expected.fit.predict(X[:4]))
    assert path.fit.n_dropped == 2


@pytest.mark.parametrize("kind", TABLES)
def test_a_path_alone(frame, kind):
    frame, options = frame[["a", "town", "y"]], {"folds": None, "categorical": ["town"]}
    expected = gramfit.lasso_cv(frame[["a", "town"]], frame.y, 4, **options)
    path = gramfit.lasso_cv(TABLES[kind](frame), "y", 4, **options)
    np.testing.assert_allclose(path.coefs, expected.coefs, atol=1e-10)


@pytest.mark.parametrize("name", SEARCHES)
def test_scores_that_cancel_are_read_again_or_warned_of(frame, name):
    frame = frame[["a", "y"]].assign(y=frame.a + 1e-9 * frame.y)
    search = partial(getattr(gramfit, f"{name}_cv"), folds=3)
    expected = search(frame, "y", [0]).cv_mse
    np.testing.assert_allclose(search(TABLES["dask"](frame), "y", [0]).cv_mse, expected, rtol=1e-6)
    with pytest.warns(gramfit.AccuracyWarning) as caught:
        search(stream(frame), "y", [0])
    assert any("held-out errors" in str(each.message) for each in caught)


@pytest.mark.parametrize("name", SEARCHES)
@pytest.mark.parametrize(
    ("arguments", "match"),
    [
        ({}, "y or formula"),
        ({"y": "y", "formula": "y ~ a"}, "leave out y"),
        ({"formula": "y ~ a | town"}, "cannot absorb"),
        ({"formula": "y ~ a", "folds": "none"}, "none"),
        ({"formula": "y ~ b"}, "row 4"),
    ],
)
def test_refusals(frame, name, arguments, match):
    with pytest.raises((TypeError, ValueError), match=match):
        SEARCHES[name](frame, **arguments)


def test_a_lasso_of_no_features_is_refused(frame):
    with pytest.raises(ValueError, match="no feature"):
        gramfit.lasso_cv(frame, formula="y ~ 1")

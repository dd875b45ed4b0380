"""Categories whose levels are learnt as the rows go by: batches, Moments, files and Dask."""

import csv
import io
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gramfit
import gramfit.dask
from gramfit import _limits
from gramfit.cli.main import main
from gramfit.storage.container import read_container, write_container
from support.categories import NAMED, assert_same_fit, dummies, houses

pytestmark = pytest.mark.usefixtures("either_backend")

X, Y = houses()
# The reference levels come last, and each batch has only some levels.
ORDER = X.sort_values(["town", "floor"], ascending=False).index
X, Y = (data.loc[ORDER].reset_index(drop=True) for data in (X, Y))
CUTS = [slice(0, 1), slice(1, 50), slice(50, 50), slice(50, 150), slice(150, None)]
BATCHES = [(X[rows], Y[rows]) for rows in CUTS]
ALL = [*NAMED, "size"]
TEXT = X.assign(size=X["size"].astype(str))


def dense(X=X, keep=(), **options):
    return gramfit.fit(dummies(X, ALL, keep), Y, **options)


def test_one_pass_is_enough():
    found = gramfit.fit_batches(iter(BATCHES), categorical=NAMED)
    assert_same_fit(found, dense())
    assert found.passes == 1
    assert_allclose(found.predict(X), dense().predict(dummies(X)))


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ({"cov": "HC2", "refine": True}, []),
        ({"intercept": False}, ["town"]),
        ({"alpha": 2.0}, ALL),
        ({"alpha": 2.0, "solver": "cg"}, ALL),
    ],
)
def test_batches_that_are_read_again(options, keep):
    found = gramfit.fit_batches(BATCHES, categorical=NAMED, **options)
    assert_same_fit(found, dense(keep=keep, **options), "alpha" not in options)


def test_batches_may_differ_in_types_codes_and_order_of_columns():
    own = {"size": lambda X: X["size"].cat.remove_unused_categories()}
    batches = [
        (X[:100], Y[:100]),
        (X[100:102].assign(**own, floor=X["floor"] * 1.0).iloc[:, ::-1], Y[100:102]),
        (X[102:200].astype({"town": "category", "size": str}), Y[102:200]),
        (X[200:].to_numpy(), Y[200:].to_numpy()),
    ]
    assert_same_fit(gramfit.fit_batches(batches, categorical=[1, 4]), dense())
    batches[1] = X[100:102].astype({"floor": str}), Y[100:102]
    with pytest.raises(TypeError, match=r"'floor'.* text in some rows and numbers in others"):
        gramfit.fit_batches(batches, categorical=NAMED)


def test_a_batch_with_no_usable_row():
    empty = X[:3].assign(town=[None, "abbey", "abbey"]), [1, np.nan, 2], [1, 1, 0]
    found = gramfit.fit_batches([empty, *BATCHES], categorical=NAMED, missing="drop", cov="HC1")
    assert_same_fit(found, dense(cov="HC1"))
    assert found.n_dropped == 2
    with pytest.raises(ValueError, match="NaN at row 0 of batch 0, column 'town'"):
        gramfit.fit_batches([empty], categorical=NAMED)
    with pytest.raises(ValueError, match="No rows are left"):
        gramfit.fit_batches([empty], categorical=NAMED, missing="drop")


def test_levels_that_change_between_readings():
    towns = iter([X["town"], X["town"].to_numpy()[::-1]])
    with pytest.raises(ValueError, match=r"changed between readings.*paired differently"):
        gramfit.fit_batches(lambda: [(X.assign(town=next(towns)), Y)], categorical=NAMED, cov="HC1")


def test_too_many_levels_for_memory(monkeypatch):
    monkeypatch.setattr(_limits, "memory_bytes", lambda: 1e6)
    batches = ((np.arange(100) + 100 * i, np.ones(100)) for i in range(10**6))
    with pytest.raises(MemoryError, match=r"column 0 has 200 levels\. Leave it out if it is an ID"):
        gramfit.fit_batches(batches, categorical=0)


@pytest.mark.parametrize("intercept", [True, False])
def test_beside_absorbed_effects(tmp_path, intercept):
    firm = np.arange(len(X)) % 7
    expected = dense(absorb=firm, cov="HC1")
    options = {"categorical": NAMED, "cov": "HC1", "intercept": intercept}
    batches = [(X[rows], Y[rows], None, None, firm[rows]) for rows in CUTS]
    for found in gramfit.fit(X, Y, absorb=firm, **options), gramfit.fit_batches(batches, **options):
        assert_same_fit(found, expected)
        found.save(tmp_path / "model")
        predicted = gramfit.load(tmp_path / "model").predict(X, absorb=firm)
        assert_allclose(predicted, expected.predict(dummies(X), absorb=firm))


def test_an_id_is_refused():
    with pytest.raises(ValueError, match="600 levels in 600 rows, as an ID would"):
        gramfit.fit_batches([(np.arange(600), np.ones(600))], categorical=0)


def test_moments_grow_merge_and_save(tmp_path):
    a, b = gramfit.Moments(), gramfit.Moments()
    a.update(*BATCHES[0], categorical=NAMED).update(*BATCHES[1]).update(*BATCHES[2])
    a.save(tmp_path / "a")
    for x, y in BATCHES[3:]:
        b.update(x.iloc[:, ::-1], y, categorical=NAMED)
    both = gramfit.load(tmp_path / "a") + pickle.loads(pickle.dumps(b))
    assert both.feature_names == tuple(X.columns)
    assert_same_fit(both.fit(), dense())
    assert_same_fit(both.fit(alpha=1.0), dense(keep=ALL, alpha=1.0), stderr=False)
    as_numbers = gramfit.Moments().update(X, Y, categorical="town")
    with pytest.raises(ValueError, match="'floor' as categories in some rows"):
        both + as_numbers
    with pytest.raises(ValueError, match="'floor' as categories in some rows"):
        as_numbers.update(X, Y, categorical=NAMED)


def test_dask():
    frame = dd.from_pandas(TEXT.assign(y=Y), 4).astype({"size": "category"})
    found = gramfit.dask.fit(frame[list(X)], frame["y"], categorical=NAMED, cov="HC1")
    assert_same_fit(found, dense(TEXT, cov="HC1"))
    array = X[["area", "floor"]].to_numpy()
    found = gramfit.dask.fit(da.from_array(array, (70, 1)), Y.to_numpy(), categorical=[1])
    assert_same_fit(found, gramfit.fit(array, Y, categorical=[1]))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := X.assign(price=Y)).to_parquet("all.parquet")
    frame.to_csv("all.csv", index=False)
    frame[:100].astype({"floor": float}).to_csv("first.csv", index=False)
    frame[100:].iloc[:, ::-1].astype({"size": str}).to_parquet("rest.parquet")


@pytest.mark.usefixtures("files")
def test_files():
    options = {"features": list(X), "categorical": "floor"}
    assert_same_fit(gramfit.fit_file("all.parquet", "price", **options), dense())
    found = gramfit.fit_file(["first.csv", "rest.parquet"], "price", **options, cov="HC1")
    assert_same_fit(found, dense(TEXT, cov="HC1"))
    assert_allclose(found.predict(X), dense().predict(dummies(X)))
    with pytest.warns(UserWarning, match="Left out of the features: 'size'"):
        found = gramfit.fit_file(
            "all.csv", "price", categorical=["floor", "Town"], clusters="town", cov="cluster"
        )
    assert found.terms == dense(X.drop(columns="size")).terms
    with pytest.raises(ValueError, match="'floor', which is not among the features"):
        gramfit.fit_file("all.csv", "price", features=["area"], categorical="floor")
    with pytest.raises(ValueError, match=r"all\.csv, line 2, column 'town'"):
        gramfit.fit_file("all.csv", "price", features="town", na_values="west")
    found = gramfit.fit_file("all.csv", "price", features="town", na_values="west", missing="drop")
    assert found.feature_names == ("town[T.north]", "town[T.south]")


@pytest.mark.usefixtures("files")
def test_command_line(capsys):
    command = "fit all.csv -t price --categorical town,size,floor --save model --plot fit.svg"
    assert main(command.split()) == 0
    assert "floor[T.33]" in capsys.readouterr().out

    def predict(*arguments):
        status, (out, err) = main(["predict", "model", *arguments]), capsys.readouterr()
        return err if status else [row[-1] for row in csv.reader(io.StringIO(out))][1:]

    expected = dense().predict(dummies(X))
    assert_allclose(
        np.array(predict("first.csv", "rest.parquet", "--keep", "town"), float), expected
    )
    X[:3].assign(town=["west", "abbey", None]).to_csv("new.csv", index=False)
    assert "new.csv, line 4, column 'town'. A value is missing" in predict(
        "new.csv", "--allow-unseen"
    )
    assert "new.csv, line 3: 'abbey'" in predict("new.csv", "--allow-missing")
    assert predict("new.csv", "--allow-missing", "--allow-unseen")[1:] == ["", ""]


def test_a_fit_saves_and_pickles(tmp_path):
    table = X.assign(size=pd.cut(X["age"], 3), town=X["town"].where(X.index > 0))
    (fit := gramfit.fit(table, Y, categorical=NAMED, missing="drop")).save(tmp_path / "model")
    for copy in (gramfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert copy.summary() == fit.summary()
        assert_allclose(copy.predict(table[1:]), fit.predict(table[1:]), 0)


@pytest.mark.parametrize(
    "change",
    [{"column": 9}, {"column": 3}, {"levels": ["east"] * 4}, {"levels": 4}, {"reference": False}],
)
def test_damaged_categories_are_refused(tmp_path, change):
    gramfit.fit(X, Y, categorical=NAMED).save(path := tmp_path / "model")
    header, arrays = read_container(io.BytesIO(path.read_bytes()), "model")
    header["categories"][0] |= change
    with path.open("wb") as file:
        write_container(file, header, arrays)
    with pytest.raises(ValueError, match="corrupt: 'categories'"):
        gramfit.load(path)

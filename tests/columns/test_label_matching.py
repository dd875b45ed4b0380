"""Which labels of different types are equal, and what is refused as being in doubt."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gramfit
from gramfit.backends.settings import current_backend
from gramfit.cli.main import main

pytestmark = pytest.mark.usefixtures("either_backend")

N = 12
X = np.random.default_rng(0).normal(size=N)
Y = X + np.arange(N) % 3 + np.sin(np.arange(N))
HOURS = pd.date_range("2024-01-01", periods=3, freq="h")


def frame(labels):
    return pd.DataFrame(
        {"y": Y, "x": X, "g": pd.concat([pd.Series(labels)] * 4, ignore_index=True), "h": 1}
    )


@pytest.fixture
def csv(tmp_path):
    def scan(cells):
        frame(cells).to_csv(path := tmp_path / f"{len([*tmp_path.iterdir()])}.csv", index=False)
        return gramfit.scan(path)

    return scan


@pytest.fixture(params=["category", "effect", "formula term", "crossed effect"])
def fit(request):
    """As it is once it has been saved."""
    call = {
        "category": lambda data: gramfit.fit(data, "y", categorical="g", weights="h"),
        "effect": lambda data: gramfit.fit(data, "y", absorb="g", weights="h"),
        "formula term": lambda data: gramfit.fit_formula("y ~ x + C(g)", data),
        "crossed effect": lambda data: gramfit.fit_formula("y ~ x | g:h", data),
    }[request.param]
    return lambda data: pickle.loads(pickle.dumps(call(data)))


def fitted():
    return gramfit.fit(frame([0, 1, 2]), "y", categorical="g", weights="h").predict(
        frame([0, 1, 2])
    )


def test_a_files_codes_match_the_integers_of_a_frame(fit, csv):
    codes, integers = csv(["007", "012", "345"]), frame([7, 12, 345])
    assert_allclose(fit(codes).predict(integers), fitted())
    assert_allclose(fit(integers).predict(codes), fitted())


def test_codes_that_are_one_number_are_not_guessed_at(fit, csv):
    codes, integers = csv(["007", "7", "12"]), frame([7, 8, 12])
    with pytest.raises(ValueError, match="7 could be any of the levels"):
        fit(codes).predict(integers, unseen="nan")
    with pytest.raises(ValueError, match="'007', '7' are one number"):
        gramfit.fit(integers, "y", categorical="g", weights="h").predict(codes, unseen="nan")


def test_text_is_matched_as_spelt(fit, csv):
    for given, new in [
        (csv(["7", "8", "9"]), csv(["07", "8", "9.0"])),
        (frame([7, 8, 9]), frame(["07", "8", "9"])),
    ]:
        predicted = fit(given).predict(new, unseen="nan")
        assert_array_equal(np.isnan(predicted), np.arange(N) % 3 == 0)


@pytest.mark.parametrize(
    ("given", "new"),
    [
        (np.float32([0.1, 0.2, 16777218]), [0.1, 0.2, 16777218]),
        ([0.1, 0.25, 3.0], [Decimal("0.10"), Decimal("0.250"), Decimal(3)]),
        ([2**53 + 1, 2**53, -1], [Decimal(2**53 + 1), Decimal(2**53), Decimal(-1)]),
        (HOURS.tz_localize("UTC"), HOURS.as_unit("s")),
        (pd.to_timedelta([1, 2, 3], "s"), pd.to_timedelta([1000, 2000, 3000], "ms").as_unit("ns")),
    ],
)
def test_equal_values_match(fit, given, new):
    assert_allclose(fit(frame(given)).predict(frame(new)), fitted())
    assert_allclose(fit(frame(new)).predict(frame(given)), fitted())


@pytest.mark.parametrize(
    ("given", "new"),
    [
        ([2**53 + 1, 2**53 + 3, 5], [2.0**53, 2.0**53 + 4, 5.5]),
        (np.uint64([2**64 - 1, 2**64 - 2, 3]), [-1, -2, 259]),
        (HOURS.as_unit("s"), HOURS.as_unit("ns") + pd.Timedelta(1)),
    ],
)
def test_values_that_a_cast_would_make_equal_do_not_match(fit, given, new):
    assert np.isnan(fit(frame(given)).predict(frame(new), unseen="nan")).all()


def test_a_time_with_no_zone_is_not_taken_for_a_local_one(fit):
    with pytest.raises(TypeError, match="zone Asia/Tokyo, and others have no zone"):
        fit(frame(HOURS.tz_localize("Asia/Tokyo"))).predict(frame(HOURS), unseen="nan")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([7, 8, 9], ["007", "a", "b"], "'007' are text in some rows and numbers"),
        (np.float32([0.1, 1, 2]), [0.1, 1, 3], "0.1 are float32 in some rows and float64"),
        (HOURS, HOURS.tz_localize("Asia/Tokyo"), "others have no zone"),
        (HOURS, [1, 2, 3], "dates in some rows but not in others"),
        ([7, "7", 8], [7, "7", 8], "'7' are text in some rows and numbers"),
    ],
)
def test_batches_whose_labels_may_or_may_not_match(first, second, message):
    batches = [(frame(labels)[["x", "g"]], Y) for labels in (first, second)]
    for role in {"categorical": "g"}, {"absorb": "g"}, {"cov": "cluster", "clusters": "g"}:
        with pytest.raises(TypeError, match=message):
            gramfit.fit_batches(batches, **role)


def test_effects_keep_the_zone_and_the_type():
    local = HOURS.tz_localize("Asia/Tokyo")
    for labels in local, [Decimal("0.5"), Decimal(1), Decimal(2)], [datetime.date(2024, 1, 1)] * 3:
        model = gramfit.fit(X, Y, absorb=frame(labels)["g"])
        for own in model, pickle.loads(pickle.dumps(model)):
            found = own.effects["g"][0].tolist()
            assert found == sorted(set(labels))
            assert str(found[0]) == str(labels[0])


def test_nothing_saved_names_a_level_that_had_no_row():
    data = frame(pd.Categorical(["b", "c", "a"], ["c", "secret", "b", "a"], ordered=True))
    data.loc[N] = [np.nan, 0, "secret", 1]
    data["g"] = pd.Categorical(data["g"], ["c", "secret", "b", "a"], ordered=True)
    for thing in (
        gramfit.fit(data, "y", weights="h", missing="drop"),
        gramfit.fit(data, "y", absorb="g", weights="h", missing="drop"),
        gramfit.fit_formula("y ~ x + g", data, missing="drop"),
        gramfit.fit_formula("y ~ x | g:h", data, missing="drop"),
        gramfit.Moments().update(data[["g"]][:N], Y),
        gramfit.fit_groups(X, Y, data["g"][:N]),
    ):
        assert b"secret" not in pickle.dumps(thing)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_a_column_is_encoded_once(monkeypatch, library):
    backend, calls = type(current_backend()), []
    code_texts = backend.code_texts
    monkeypatch.setattr(backend, "code_texts", lambda *given: calls.append(1) or code_texts(*given))
    data = library(frame(["a", "b", "c"]).astype({"g": "string[pyarrow]"}))
    gramfit.fit(data, "y", absorb="g", weights="h", cov="cluster", clusters="g", missing="drop")
    gramfit.fit_formula("y ~ x | g", data, cov="cluster", clusters="g")
    assert len(calls) == 2


def test_groups_come_back_in_their_own_type():
    zoned = pl.Series(HOURS.tz_localize("Asia/Tokyo"))
    for labels in zoned, pl.Series(["b", "a", "c"], dtype=pl.Categorical):
        data = pl.DataFrame({"y": Y, "x": X, "g": pl.concat([labels] * 4)})
        for own, library in (data, "polars"), (data.to_pandas(), "pandas"):
            found = gramfit.fit_groups(own, "y", groups="g").to_frame(library)["g"]
            assert found.dtype == own["g"].dtype
            assert found.to_list() == sorted(labels.to_list())


def test_a_crossed_set_is_found_again_by_its_columns(tmp_path, capsys):
    (data := frame(["a", "b", "c"])).to_csv(path := tmp_path / "all.csv", index=False)
    by_groups = gramfit.fit_groups(data, "y", groups="g:h")
    model = gramfit.fit(data, "y", absorb="g:h")
    for table in data, pl.DataFrame(data).lazy(), gramfit.scan(path):
        assert_allclose(model.predict(table), fitted())
        assert_allclose(
            by_groups.predict(table),
            gramfit.fit_groups(data, formula="y ~ x", groups="g").predict(data),
        )
    model.save(tmp_path / "model")
    assert main(["predict", str(tmp_path / "model"), str(path)]) == 0
    assert_allclose(np.array(capsys.readouterr().out.split()[1:], float), fitted())

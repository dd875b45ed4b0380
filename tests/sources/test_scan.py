"""Files give the fit that their user meant by every route, or a refusal whose advice works."""

import sys
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.sources.formats import text, text_table

X = np.arange(24.0) % 7
Y = 2 * X + np.arange(24) % 5


@pytest.fixture
def csv(tmp_path):
    def write(name="a.csv", **columns):
        pd.DataFrame({"y": Y} | columns).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


def listed(path, name, **options):
    return gramfit.fit_file(path, "y", features=name, **options)


def written(path, name, **options):
    return gramfit.fit_file(path, formula=f"y ~ {name}", **options)


ROUTES = pytest.mark.parametrize("route", [listed, written])


def test_a_scan_is_a_table_that_can_be_used_again(either_backend, csv):
    table, expected = gramfit.scan(csv(x=X)), gramfit.fit(X, Y)
    for fit in (gramfit.fit(table, "Y"), gramfit.fit_formula("y ~ x", table)):
        np.testing.assert_allclose(fit.params, expected.params)
        np.testing.assert_allclose(fit.predict(table), expected.predict(X))
        assert fit.score(table) == pytest.approx(expected.r2)
    csv(x=2 * X)
    assert gramfit.fit(table, "y").coef == pytest.approx(expected.coef / 2)


def test_categories_join_the_numeric_columns_of_a_scan(csv):
    fit = gramfit.fit(gramfit.scan(csv(Floor=[10, 9] * 12, x=X)), "y", categorical="floor")
    assert fit.feature_names == ("Floor[T.10]", "x")


def test_the_target_shows_where_the_header_of_a_scan_is(tmp_path):
    (path := tmp_path / "a.csv").write_text("Made,today\nx,y\n1,2\n2,4\n3,7\n")
    assert gramfit.fit(gramfit.scan(path), "y").coef == pytest.approx([2.5])


@ROUTES
@pytest.mark.parametrize("cell", ["2024-01-0{}", "0{}.01.2024", "Jan {}, 2024", "5{}.3#", "{}0K"])
def test_dates_and_marked_numbers_are_categories_only_on_request(csv, route, cell):
    path = csv(v=[cell.format(1 + i % 3) for i in range(24)])
    with pytest.raises(ValueError, match=r"'v'.*categorical="):
        route(path, "v")
    assert len(route(path, "v", categorical="v").coef) == 2


@ROUTES
@pytest.mark.parametrize(
    "codes",
    [["7", "007", "1.1", "1.10"], ["1", "2", "3", "X"], [f"{5 * 10**19 + i}" for i in range(4)]],
)
def test_codes_are_told_apart_as_spelt(csv, route, codes):
    fit = route(path := csv(code=codes * 6), "code", categorical="code")
    means = np.tile(Y.reshape(6, 4).mean(axis=0), 6)
    np.testing.assert_allclose(fit.predict(gramfit.scan(path)), means)


def test_a_formula_merges_no_codes_that_come_late(csv, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 40)
    monkeypatch.setattr(text_table, "_BYTES_PER_COLUMN", 0)
    path = csv(code=["7", "8"] * 11 + ["007"] * 2)
    for term in ("C(code)", "C(code, contr.sum)", "C(code, contr.treatment('007'))"):
        assert len(written(path, term).terms) == 3
    with pytest.raises(ValueError, match="Spell them in one way"):
        written(path, "C(code, levels=[8, 7])")
    for term in ("C(code, contr.treatment(8))", "C(code, levels=[8, 7])"):
        assert written(csv(code=[7, 8] * 12), term).feature_names == (f"{term}[T.7]",)


@ROUTES
def test_spaces_and_unicode_forms_make_no_new_level(csv, route):
    towns = ["São Paulo", unicodedata.normalize("NFD", "São Paulo"), "São\xa0Paulo", "Bern"]
    towns += ["Bern\0"] * 2
    assert route(csv(town=towns * 4), "town").feature_names == ("town[T.São Paulo]",)


@ROUTES
@pytest.mark.parametrize("kind", ["parquet", "views", "dictionary", "stata", "csv"])
def test_the_text_na_can_be_a_level(tmp_path, route, kind):
    frame, path = pl.DataFrame({"g": ["NA", "EU", "unknown"] * 8, "y": Y}), tmp_path / "a"
    {
        "parquet": frame.write_parquet,
        "views": frame.write_ipc,
        "dictionary": frame.cast({"g": pl.Categorical}).write_parquet,
        "stata": frame.to_pandas().to_stata,
        "csv": frame.write_csv,
    }[kind](path)
    fit = route(path, "g", na_values="unknown", keep_default_na=kind != "csv", missing="drop")
    assert (fit.feature_names, fit.n_rows) == (("g[T.NA]",), 16)


@ROUTES
def test_na_values_leave_the_order_of_levels(tmp_path, route):
    g = pd.Categorical(["high", "unknown", "low", "mid"] * 6, ["mid", "unknown", "low", "high"])
    pd.DataFrame({"g": g, "y": Y}).to_parquet(path := tmp_path / "a")
    fit = route(path, "g", na_values="unknown", missing="drop")
    assert (fit.feature_names, fit.n_rows) == (("g[T.low]", "g[T.high]"), 18)


@ROUTES
@pytest.mark.filterwarnings("ignore:Read column")
def test_a_saved_model_refuses_another_unit(csv, tmp_path, route):
    def masses(unit):
        return csv(f"{unit}.csv", mass=[f"{x} {unit}" for x in X])

    route(masses("kg"), "mass").save(tmp_path / "model")
    fit, expected = gramfit.load(tmp_path / "model"), gramfit.fit(X, Y).predict(X)
    for same in (masses("kg"), csv(mass=X)):
        np.testing.assert_allclose(fit.predict(gramfit.scan(same)), expected)
    with pytest.raises(ValueError, match=r"g in .*g\.csv and kg in the fitted"):
        fit.predict(gramfit.scan(masses("g")))
    with pytest.raises(ValueError, match="none in the fitted"):
        route(csv(mass=X), "mass").predict(gramfit.scan(masses("%")))


def test_files_count_once_and_come_in_natural_order(csv, tmp_path):
    first, _ = csv("2.csv", x=X), csv("10.csv", x=-X)
    fit = gramfit.fit_file([tmp_path / "*.csv", first], "y")
    assert fit.n_rows == 48
    np.testing.assert_allclose(
        fit.predict(gramfit.scan(tmp_path / "*.csv")), fit.predict(np.r_[X, -X])
    )


def test_folder_labels_are_matched_as_spelt_and_hudi_is_refused(tmp_path):
    frame = pd.DataFrame({"x": X, "y": Y, "kind": ["1.1", "1.10", "1.2"] * 8})
    frame.to_parquet(tmp_path, partition_cols=["kind"])
    assert len(gramfit.fit_file(tmp_path, "y", absorb="kind").effects["kind"][0]) == 3
    (tmp_path / ".hoodie").mkdir()
    with pytest.raises(ValueError, match="Hudi"):
        gramfit.fit_file(tmp_path, "y")


def test_periods_are_dates_and_statas_years_are_numbers(tmp_path):
    frame = pd.DataFrame({"x": X, "y": Y, "t": pd.period_range("2000", periods=24, freq="Y")})
    frame.to_parquet(tmp_path / "a")
    with pytest.warns(UserWarning, match="'t' .dates"):
        assert gramfit.fit_file(tmp_path / "a", "y").feature_names == ("x",)
    frame["t"] = frame["t"].dt.to_timestamp()
    frame.to_stata(tmp_path / "b", convert_dates={"t": "ty"})
    expected = gramfit.fit(np.arange(2000.0, 2024), Y)
    np.testing.assert_allclose(listed(tmp_path / "b", "t").params, expected.params)


def test_columns_chosen_by_position_need_no_names(tmp_path):
    rows = "".join(f"{x},{x * x},{y}\n" for x, y in zip(X, Y, strict=True))
    (path := tmp_path / "a.csv").write_text(",,y\n" + rows)
    fit = gramfit.fit_file(path, "y", features=[0, 1])
    assert fit.feature_names == ("x0", "x1")
    np.testing.assert_allclose(
        fit.predict(gramfit.scan(path)), gramfit.fit(np.c_[X, X * X], Y).predict(np.c_[X, X * X])
    )


def test_a_workbook_is_read_as_it_is_seen(tmp_path):
    book, towns = openpyxl.Workbook(), np.repeat(["a", "b", "c"], 8)
    book.create_sheet("Cover").append(["Sales", 2024])
    for sheet, sign in ((book.active, -1), (book.create_sheet("Data"), 1)):
        for row in [("town", "x", "y"), *zip(towns, sign * X, Y, strict=True), ["#REF!"] * 3]:
            sheet.append(row)
        for top in (2, 10, 18):
            sheet.merge_cells(f"A{top}:A{top + 7}")
    book.worksheets[0].sheet_state, book.active = "hidden", 1
    book.save(tmp_path / "a.xlsx")
    fit = listed(tmp_path / "a.xlsx", ["x", "town"], missing="drop")
    expected = gramfit.fit({"x": X, "town": towns}, Y, categorical="town")
    np.testing.assert_allclose(fit.params, expected.params)
    assert fit.n_dropped == (sys.version_info >= (3, 11))


def test_a_typed_category_is_a_default_feature_as_in_a_frame(either_backend, tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical(list("bca") * 8, list("cab")), "x": X, "y": Y})
    frame.to_parquet(path := tmp_path / "a.parquet")
    expected = gramfit.fit(frame, "y")
    for fit in (gramfit.fit(gramfit.scan(path), "y"), gramfit.fit_file(path, "y")):
        assert fit.feature_names == ("g[T.a]", "g[T.b]", "x")
        np.testing.assert_allclose(fit.predict(gramfit.scan(path)), expected.predict(frame))


@pytest.mark.parametrize("cell", ["{}.5", "2024-01-0{}", "{}0K", "${}"])
def test_numbers_as_text_in_a_typed_file_are_categories_only_on_request(tmp_path, cell):
    frame = pd.DataFrame({"v": [cell.format(1 + i % 3) for i in range(24)], "y": Y})
    frame.to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises((TypeError, ValueError), match=r"'v'.*categorical="):
        listed(path, "v")
    assert len(listed(path, "v", categorical="v").coef) == 2


@pytest.mark.parametrize("suffix", ["mln", "bln", "trn", "trillion", "MM", "万"])
def test_a_scale_is_no_unit(csv, suffix):
    with pytest.raises(ValueError, match="may scale"):
        listed(csv(v=[f"{x:.0f} {suffix}" for x in X]), "v")


def test_a_first_row_that_sums_the_others_is_refused_whatever_its_label(csv):
    path = csv(y=[Y.sum(), *Y], x=[X.sum(), *X], place=["World", *"abc" * 8])
    with pytest.raises(ValueError, match="line 2 is the sum"):
        listed(path, "x")
    assert listed(path, "x", totals="keep").n_rows == 25


@pytest.mark.parametrize("label", ["Total for the year", "Avg."])
def test_longer_and_shorter_labels_of_totals(csv, label):
    path = csv(y=[Y.mean(), *Y], x=[X.mean(), *X], place=[label, *"abc" * 8])
    with pytest.warns(UserWarning, match="Skipped rows"):
        assert listed(path, "x").n_rows == 24


def test_a_first_row_of_marked_numbers_is_no_row_of_labels(tmp_path):
    fit = gramfit.fit({"a": X, "b": X**2}, Y)
    (path := tmp_path / "a.csv").write_text("a,b\n<5,<5\n1,2\n3,4\n")
    with pytest.raises(ValueError, match="line 2, column 'a' has '<5'"):
        fit.predict(gramfit.scan(path))
    assert fit.predict(gramfit.scan(path, na_values="<5"), missing="nan").shape == (3,)


def test_intervals_ask_for_rows_in_memory(csv):
    table = gramfit.scan(csv(x=X))
    with pytest.raises(ValueError, match="into a frame"):
        gramfit.fit(table, "y").predict_interval(table)


def test_descent_says_that_it_needs_rows_in_memory(csv):
    path = csv(x=X)
    for table in gramfit.scan(path), pl.scan_csv(path):
        with pytest.raises(TypeError, match="descent needs its rows in memory"):
            gramfit.descend(table, "y")
        with pytest.raises(TypeError, match="descent needs its rows in memory"):
            gramfit.sweep(table, "y", [0.1])


def test_predictions_never_skip_a_first_row_of_words(either_backend, tmp_path):
    fit, path = gramfit.fit({"a": X, "b": X**2}, Y), tmp_path / "new.csv"
    expected = fit.predict({"a": [1, 3], "b": [2, 4]})
    path.write_text("a,b\nunknown,refused\n1,2\n3,4\n")
    with pytest.raises(ValueError, match=r"line 2 could be units or data.*na_values"):
        fit.predict(gramfit.scan(path))
    table = gramfit.scan(path, na_values=["unknown", "refused"])
    np.testing.assert_allclose(fit.predict(table, missing="nan"), [np.nan, *expected])
    path.write_text("a,b\n-,-\n1,2\n3,4\n")
    with pytest.raises(ValueError, match="could be units or data"):
        fit.predict(gramfit.scan(path), missing="nan")
    path.write_text("a,b\n(kg),[m]\n1,2\n3,4\n")  # brackets leave no doubt
    np.testing.assert_allclose(fit.predict(gramfit.scan(path)), expected)


@ROUTES
def test_a_text_id_is_refused_however_few_the_rows(either_backend, csv, route):
    with pytest.raises(ValueError, match="'id' has 24 levels in 24 rows, as an ID would"):
        route(csv(id=[f"row {i}" for i in range(24)]), "id")


def test_a_text_id_is_fitted_if_it_is_meant(either_backend, csv):
    path = csv(id=[f"row {i}" for i in range(24)])
    fit = listed(path, "id", categorical="id", cov=None)
    np.testing.assert_allclose(fit.predict(gramfit.scan(path)), Y, atol=1e-9)
    assert len(listed(path, "id", alpha=1).coef) == 24


def test_the_predictions_of_groups_show_progress(csv, capsys):
    table = gramfit.scan(csv(x=X, g=np.arange(24) % 2))
    fits = gramfit.fit_groups(table, "y", groups="g")
    quiet = fits.predict(table)
    assert not capsys.readouterr().err
    np.testing.assert_array_equal(fits.predict(table, progress=True), quiet)
    assert capsys.readouterr().err

"""i(), reference levels and crossed effects, against explicit dummies."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import gramfit
from gramfit.cli.main import main
from support.statistics import assert_close

pytestmark = pytest.mark.usefixtures("either_backend")
YEARS = range(2001, 2006)


@pytest.fixture
def data(rng):
    """Shuffled and unbalanced. The last row is a singleton, in a year of its own."""
    data = pd.DataFrame({"unit": np.arange(100) // 5, "year": 2001 + np.arange(100) % 5})
    data = data.drop([0, 7, 13, 51]).sample(frac=1, random_state=1)
    data = pd.concat([data, pd.DataFrame({"unit": [77], "year": [2000]})], ignore_index=True)
    data[["x", "z", "y"]] = rng.normal(size=(len(data), 3))
    data["e"] = data.z + rng.normal(size=len(data))
    return data.assign(treated=data.unit % 2 == 1, school=np.sqrt(data.unit + 3.0))


def assert_dummies(fit, data, columns, sets=("unit", "year")):
    """The fit's last terms are these columns."""
    dummies = [pd.get_dummies(data[name]) for name in sets]
    X, y = np.column_stack([*dummies, *columns]).astype(float)[:-1], data.y.to_numpy()[:-1]
    inverse = np.linalg.pinv(X, 1e-10)
    noise = np.sum((y - X @ inverse @ y) ** 2) / (len(y) - np.linalg.matrix_rank(X))
    last = slice(-len(columns), None)
    assert_close(fit.params[last], (inverse @ y)[last])
    assert_close(fit.stderr[last], np.sqrt(noise * np.sum(inverse**2, axis=1))[last])


def by_year(data, x, references):
    return [(data.year == year) * x for year in YEARS if year not in references]


SOURCES = {
    "pandas": lambda data, folder: data,
    "polars": lambda data, folder: pl.from_pandas(data),
    "LazyFrame": lambda data, folder: pl.from_pandas(data).lazy(),
    "Dask": lambda data, folder: dd.from_pandas(data, 3),
    "CSV": lambda data, folder: (
        data.to_csv(path := folder / "a", index=False) or gramfit.scan(path)
    ),
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize(
    ("term", "references", "name"),
    [
        ("i(year, treated, ref=2003)", [2003], "year[{}]:treated"),
        ("i(year, treated, ref=[2004, 2001])", [2001, 2004], "year[{}]:treated"),
        ("i(year, treated)", [2001], "year[{}]:treated"),
        ("C(year):treated", [2001], "C(year)[T.{}]:treated"),
        ("C(year, Treatment(2003)):treated", [2003], "C(year, Treatment(2003))[T.{}]:treated"),
    ],
)
def test_an_event_study_from_every_source(data, tmp_path, kind, term, references, name):
    data = data if term[0] == "i" else data.astype({"treated": int})
    table = SOURCES[kind](data, tmp_path)
    fit = gramfit.fit_formula(f"y ~ x + {term} | unit + year", table)
    assert fit.terms == ("x", *(name.format(year) for year in YEARS if year not in references))
    assert_dummies(fit, data, [data.x, *by_year(data, data.treated, references)])
    assert fit.test("year:treated").df[0] == 5 - len(references)
    assert f"Reference levels: year = {references[0]}" in fit.summary()
    fit.save(tmp_path / "model")
    for same in (gramfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        predicted = np.asarray(same.predict(table, unseen="nan"))
        assert np.isnan(predicted[-1])
        assert_close(np.sum((data.y - predicted)[:-1] ** 2), fit.rss)


@pytest.mark.parametrize(
    ("convert", "ref"),
    [
        (lambda year: "y" + year.astype(str), "'y2003'"),
        (lambda year: year - 2004, "-1"),
        (lambda year: year / 2, "1001.5"),
        (lambda year: pd.Categorical(year), "base"),
        (lambda year: pd.to_datetime(year.astype(str)), "'2003-01-01'"),
        (lambda year: pd.to_datetime(year.astype(str)), "pd.Timestamp('2003')"),
        (lambda year: [datetime.date(each, 1, 1) for each in year], "datetime.date(2003, 1, 1)"),
    ],
)
def test_a_reference_may_be_of_any_type(data, tmp_path, convert, ref):
    base = 2003
    table = data.assign(**{"the time": convert(data.year)})
    fit = gramfit.fit_formula(f"y ~ i(`the time`, 2 * x, ref={ref}) | unit + year", table)
    assert_dummies(fit, data, by_year(data, 2 * data.x, [base]))
    assert all(term.startswith("the time[") for term in fit.terms)
    fit.save(tmp_path / "model")
    assert_close(gramfit.load(tmp_path / "model").predict(table[:9]), fit.predict(table[:9]))


def test_only_a_term_whose_margin_is_explained_gets_a_reference(data):
    fit = gramfit.fit_formula("y ~ C(year):school + C(year):x | unit", data)
    columns = [*by_year(data, data.school, [2001]), *by_year(data, data.x, [])]
    assert len(fit.terms) == 9
    assert_dummies(fit, data, columns, ["unit"])


def test_a_float32_margin_is_explained_up_to_its_rounding(data):
    data = data.assign(age=(data.school + data.year / 10).astype("float32"), kind=data.x > 0)
    assert np.isfinite(gramfit.fit_formula("y ~ C(kind):age | unit + year", data).stderr).all()


def test_levels_are_named_by_value_and_gaps_by_column(data):
    data = data.assign(year=data.year.mask(data.index == 3))
    fit = gramfit.fit_formula("y ~ year + i(year, x, ref=2000)", data, missing="drop")
    assert fit.terms[:3] == ("intercept", "year", "year[2001]:x")
    with pytest.raises(ValueError, match="row 3, column 'year'"):
        gramfit.fit_formula("y ~ i(year, x)", data)


def test_among_endogenous_terms(data):
    fit = gramfit.fit_formula("y ~ x | unit | i(treated, e) ~ i(treated, z)", data)
    assert_close(np.nansum(fit.residuals(data) ** 2), fit.rss)
    assert_close(np.nansum(fit.first_stage.residuals(data) ** 2, axis=0), fit.first_stage.rss)


def test_on_the_command_line(data, tmp_path, capsys):
    path, model = str(tmp_path / "panel.csv"), str(tmp_path / "model")
    data[:-1].to_csv(path, index=False)
    formula = "y ~ i(year, school, ref=2003) | unit[x] + year"
    main(["fit", path, "--formula", formula, "--clusters", "treated:year", "--save", model])
    expected = gramfit.fit_formula(formula, data[:-1], cov="cluster", clusters="treated:year")
    assert_close(gramfit.load(model).stderr, expected.stderr)
    capsys.readouterr()
    main(["predict", model, path])
    assert_close(np.array(capsys.readouterr().out.split()[1:], float), expected.predict(data[:-1]))


def test_a_margin_that_two_sets_explain_together(data):
    data["age"] = data.year - 1950 - data.unit
    data["kind"] = np.arange(len(data)) % 2
    fit = gramfit.fit_formula("y ~ C(kind):age | unit + year", data)
    assert_dummies(fit, data, [data.kind * data.age])


@pytest.mark.filterwarnings("ignore::gramfit.AccuracyWarning")
def test_a_margin_that_varies_a_little_keeps_every_level(data):
    assert len(gramfit.fit_formula("y ~ C(year):I(1e6 + x) | unit", data).terms) == 5


@pytest.mark.parametrize("term", ["C(year)*treated", "C(year):C(treated)", "C(treated):C(year)"])
def test_interactions_have_errors_beside_main_effects_that_are_absorbed(data, term):
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit_formula(f"y ~ {term} | unit + year", data)
    assert_dummies(fit, data, by_year(data, data.treated, [2001]))


def test_with_no_effects(data):
    data = data[:-1]
    for formula, references in [("i(year, x)", []), ("i(year, x, ref=2002)", [2002])]:
        expected = gramfit.fit(np.column_stack(by_year(data, data.x, references)), data.y)
        assert_close(gramfit.fit_formula(f"y ~ {formula}", data).params, expected.params)
    assert gramfit.fit_formula("y ~ i(year)", data).terms[:2] == ("intercept", "year[2002]")
    for formula in ["0 + i(year, ref=2002)", "0 + C(year, contr.treatment(base=2002))"]:
        for alpha in (0.0, 1.0):
            terms = gramfit.fit_formula(f"y ~ {formula}", data, alpha=alpha).terms
            assert [term[-5:-1] for term in terms] == ["2001", "2003", "2004", "2005"]


def test_batches_that_come_once_may_bring_the_reference_late(data):
    data, formula = data.sort_values("year", ascending=False), "y ~ i(year, x, ref=[2000, 2002])"
    fit = gramfit.fit_batches(iter([data[:30], data[30:]]), formula=formula)
    expected = gramfit.fit_formula(formula, data)
    assert (fit.terms, fit.passes) == (expected.terms, 1)
    assert_close(fit.params, expected.params)
    with pytest.raises(ValueError, match="reference 2000"):
        gramfit.fit_batches(iter([data[:30], data[30:-1]]), formula=formula)


@pytest.mark.parametrize("term", ["i(year, school, ref=2001)", "C(year):school"])
def test_among_instruments(data, term):
    made = {f"z{j}": own for j, own in enumerate(by_year(data, data.school, [2001]))}
    expected = gramfit.fit_formula(f"y ~ x | unit | e ~ {'+'.join(made)}", data.assign(**made))
    fit = gramfit.fit_formula(f"y ~ x | unit | e ~ {term}", data)
    assert_close(fit.stderr, expected.stderr)
    assert_close(
        fit.first_stage.predict(data[:9]), expected.first_stage.predict(data.assign(**made)[:9])
    )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("i(year, x, ref=1999)", r"reference 1999 of i\(year.*2001, 2002"),
        ("i(year, x, ref=[2001, 'late'])", "reference 'late'"),
        ("i(year, x, ref=2000) | unit", "reference 2000.*fitted rows"),
        ("C(year, contr.treatment(base=1999)):x", "reference 1999"),
        ("i(year, x, ref=nothing)", "nothing"),
        ("i(year, x, 2003)", "must have the form"),
        ("i(year, base=2003)", "must have the form"),
        ("i()", "must have the form"),
    ],
)
def test_refusals(data, term, message):
    with pytest.raises(ValueError, match=message):
        gramfit.fit_formula(f"y ~ {term}", data)


def test_a_caret_crosses_sets(data):
    fit = gramfit.fit_formula("y ~ x | unit + treated^year", data)
    assert list(fit.effects) == ["unit", "treated:year"]
    assert_dummies(fit, data.assign(cell=data.year * 2 + data.treated), [data.x], ["unit", "cell"])

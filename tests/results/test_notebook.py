"""What a notebook shows for each result."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import gramfit

pytestmark = pytest.mark.usefixtures("either_backend")
NAME = "<b>$a$ & co"


def rows_of(result):
    """Those of the last table. Parsing fails on a tag that a user's text left open."""
    table = ElementTree.fromstring(result._repr_html_()).findall("table")[-1]
    return [[cell.text or "" for cell in row] for row in table.iter("tr")]


@pytest.fixture
def data(rng):
    X = rng.standard_normal((400, 30))
    X[:, 20] += 5 * X[:, 21]
    columns = dict(zip([NAME, *(f"x{j}" for j in range(1, 30))], X.T, strict=True))
    return columns, 2 * X[:, 0] + rng.standard_normal(400)


def test_a_fit_shows_its_summary(data):
    fit = gramfit.fit(*data)
    assert rows_of(fit)[2][:2] == [NAME, f"{fit.coef[0]:.6g}"]


def test_groups_show_their_labels_and_both_ends(data):
    fits = gramfit.fit_groups(*data, np.array(["<i>", "b"]).repeat(200))
    headings, first, _ = rows_of(fits)
    assert (headings[3], headings[6], headings[-1], len(headings)) == (NAME, "...", "rank", 13)
    assert first[1:4] == ["<i>", *(f"{value:.6g}" for value in fits.params[0, :2])]


def test_windows_show_both_ends(data):
    fits = gramfit.fit_rolling({NAME: data[0][NAME]}, data[1], 50)
    rows = rows_of(fits)
    assert [row[0] for row in rows[6:9]] == ["5", "...", "394"]
    assert (rows[1][2], rows[-1][2]) == ("NaN", f"{fits.coef[-1, 0]:.6g}")


def test_paths_keep_the_chosen_penalty(data):
    lasso, ridge = gramfit.lasso_cv(*data), gramfit.ridge_cv(*data, np.geomspace(1e-3, 1e5, 50))
    for path, best in ((lasso, lasso.l1), (ridge, ridge.alpha)):
        rows = rows_of(path)
        chosen = f"{best:.6g}", str(np.count_nonzero(path.fit.coef)), f"{path.cv_mse.min():.6g}"
        assert list(chosen) in rows
        assert len(rows) == 16
    assert rows_of(gramfit.lasso_cv(*data, folds=None))[0] == ["l1", "nonzero coefficients"]


def test_a_wald_test_has_a_row_for_each_target(data):
    X, y = data
    test = gramfit.fit(X, np.c_[y, y**2]).test(["x1", "x2"])
    assert [row[1] for row in rows_of(test)[1:]] == [f"{f:.6g}" for f in test.statistic]
    assert re.search("2 and 369 degrees", test._repr_html_())


def test_diagnostics_put_the_largest_inflation_first(data):
    rows = rows_of(gramfit.diagnose(gramfit.fit(*data), *data))
    assert {rows[1][0], rows[2][0]} == {"x20", "x21"}
    assert len(rows) == 6

"""A term that rests on one row or cluster has no robust error. One that is only near that has."""

import numpy as np
import pandas as pd
import pytest

import gramfit
from support.covariances import KINDS, exact_errors, options_of
from support.pieces import cut
from support.statistics import assert_close, uneven

pytestmark = [
    pytest.mark.usefixtures("either_backend"),
    pytest.mark.filterwarnings("ignore:.*leverage 1:gramfit.RankWarning"),
]
ROWS = np.arange(120)


@pytest.mark.parametrize("cov", KINDS[1:])
@pytest.mark.parametrize(("offset", "refine"), [(0, "auto"), (1.7e9, "auto"), (0, True)])
def test_a_lone_row_spares_the_terms_that_it_does_not_move(rng, cov, offset, refine, tmp_path):
    (X, y), others, groups = uneven(rng), ROWS != 31, ROWS % 15
    X[:, 2] = offset + ~others
    gramfit.fit(X, y, refine=refine, **options_of(cov, groups)).save(tmp_path / "fit")
    fit = gramfit.load(tmp_path / "fit")
    assert np.isnan(fit.stderr).tolist() == [bool(offset), False, False, True]
    if cov != "two-way":
        assert_close(fit.stderr[1:3], exact_errors(X, y, None, True, groups)[1][cov][1:3])
    assert np.isnan(fit.f_pvalue)
    assert np.array_equal(np.isfinite(fit.predict_interval(X)[0]), others)
    assert "covariance cannot be estimated" in fit.summary()
    with pytest.warns(gramfit.RankWarning, match="rest on one row or cluster"):
        assert np.isnan(fit.test("x0, x2").pvalue)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "HAC"])
def test_a_lone_reference_level_is_found_without_the_careful_passes(rng, cov):
    frame = pd.DataFrame({"x": rng.normal(size=120), "g": np.r_[0, 1 + ROWS[1:] % 2]})
    y, options = rng.normal(size=120), {"categorical": "g", **options_of(cov, None)}
    with pytest.warns(gramfit.RankWarning, match=r"'intercept', 'g\[T.1\]', 'g\[T.2\]' are NaN"):
        fit = gramfit.fit(frame, y, **options)
    assert fit.passes <= gramfit.fit(frame, y, categorical="g").passes + 2
    assert np.isfinite(fit.test("g[T.1] = g[T.2]").pvalue)


def test_a_frequency_of_two_is_no_lone_row(rng):
    (X, y), counts = uneven(rng), np.r_[1, 2, np.ones(118)]
    X[:, 1:] = ROWS[:, None] == [0, 1]
    fit = gramfit.fit(X, y, weights=counts, weight_kind="frequency", cov="HC1")
    assert np.isnan(fit.stderr).tolist() == [False, False, True, False]


@pytest.mark.parametrize("refine", ["auto", True])
@pytest.mark.parametrize("treated", [1, 2])
@pytest.mark.parametrize("sets", ["firm", ["year", "firm"]])
def test_one_treated_cluster_has_no_error_with_dummies_or_effects(rng, sets, treated, refine):
    frame = pd.DataFrame({"firm": ROWS // 10, "year": ROWS % 10})
    frame[["x", "y"]] = rng.normal(size=(120, 2))
    frame["d"] = 1.0 * (frame.firm.isin([3, 8][:treated]) & (frame.year > 4))
    options = {"cov": "cluster", "clusters": sets, "refine": refine}
    parts = [(part[["x", "d", "firm", "year"]], part.y) for (part,) in cut([37, 85], frame)]
    for fit in (
        gramfit.fit_formula("y ~ x + d + C(firm) + C(year)", frame, **options),
        gramfit.fit_formula("y ~ x + d | firm + year", frame, **options),
        gramfit.fit_batches(parts, absorb=["firm", "year"], **options),
    ):
        known = [term for term, s in zip(fit.terms, fit.stderr, strict=True) if np.isfinite(s)]
        assert [term for term in known if "year" not in term] == ["x", "d"][:treated]


@pytest.mark.parametrize("cov", ["HC1", "HAC"])
def test_the_dummy_of_one_row_has_no_error_beside_effects(rng, cov):
    X, y = uneven(rng, 3000)
    X[:, 1], X[:, 2] = np.arange(3000) == 77, np.isin(np.arange(3000), [5, 2000])
    fit = gramfit.fit(X, y, absorb=np.arange(3000) % 7, time=range(3000), **options_of(cov, None))
    assert np.isnan(fit.stderr).tolist() == [False, True, False]


@pytest.mark.parametrize("cov", ["HC1", "cluster"])
@pytest.mark.parametrize("levels", [1, 3])
def test_a_lone_reference_level_beside_effects(rng, cov, levels):
    g = np.where(np.arange(3000) == 77, 0, rng.integers(1, levels + 1, 3000))
    frame = pd.DataFrame({"g": g, "firm": np.arange(3000) % 7, "x": rng.normal(size=3000)})
    frame["y"] = rng.normal(size=3000)
    fit = gramfit.fit_formula("y ~ x + C(g) | firm", frame, **options_of(cov, np.arange(3000) // 9))
    assert np.isnan(fit.stderr).tolist() == [term != "x" for term in fit.terms]


def test_few_clusters_are_not_lone_ones(rng):
    X, y = uneven(rng, 120, 8)
    assert np.isfinite(gramfit.fit(X, y, cov="cluster", clusters=ROWS % 2).stderr).all()


@pytest.mark.parametrize("cov", KINDS[1:])
@pytest.mark.parametrize(("weight", "intercept"), [(1e6, True), (1e15, True), (1e9, False)])
def test_a_dominant_weight_is_no_lone_row(rng, cov, weight, intercept):
    (X, y), weights = uneven(rng, 120, 2), np.where(ROWS == 9, weight, 1)
    fit = gramfit.fit(X, y, weights=weights, intercept=intercept, **options_of(cov, ROWS % 15))
    assert_close(fit.stderr, exact_errors(X, y, weights, intercept, ROWS % 15)[1][cov], 1e-6)


@pytest.mark.parametrize("cov", ["HC1", "cluster", "HAC"])
def test_a_dominant_weight_does_not_pass_a_close_fit_with_effects_for_an_exact_one(rng, cov):
    X, labels, weights = rng.normal(size=(120, 2)), ROWS % 2, np.where(ROWS == 9, 1e13, 1)
    y = 1e11 * (X.sum(axis=1) + labels + 1000) + rng.normal(size=120)
    with pytest.warns(gramfit.AccuracyWarning, match="standard errors"):
        gramfit.fit(X, y, weights=weights, absorb=labels, time=ROWS, **options_of(cov, ROWS % 15))

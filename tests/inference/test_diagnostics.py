import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.stats.diagnostic import acorr_breusch_godfrey, het_breuschpagan

import gramfit
from support.statistics import assert_close, uneven, with_constant

pytestmark = pytest.mark.usefixtures("either_backend")


def check(X, y, weights=None, **options):
    return gramfit.diagnose(gramfit.fit(X, y, weights=weights, **options), X, y, weights=weights)


def numbers(found):
    return np.r_[found.reset_pvalue, found.breusch_pagan_pvalue, found.vif]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_regressions_by_statsmodels(rng, intercept, weighted):
    X, y = uneven(rng)
    X[:, 1] += X[:, 2]
    weights = rng.uniform(0.5, 2, len(y)) if weighted else np.ones(len(y))
    found = check(X, y, weights if weighted else None, intercept=intercept)
    design = with_constant(X, intercept)
    peer = sm.WLS(y, design, weights).fit()
    wider = np.column_stack([design, peer.fittedvalues**2, peer.fittedvalues**3])
    assert_close(found.reset_pvalue, sm.WLS(y, wider, weights).fit().compare_f_test(peer)[1])
    assert_close(found.breusch_pagan_pvalue, het_breuschpagan(peer.wresid, with_constant(X))[1])
    for j in range(3):
        others = with_constant(np.delete(X, j, axis=1), intercept)
        assert_close(found.vif[j], 1 / (1 - sm.WLS(X[:, j], others, weights).fit().rsquared))


def test_findings_name_each_fault_and_no_other(rng):
    x, other, noise = rng.uniform(1, 3, 400), rng.standard_normal(400), rng.standard_normal(400)
    plain, close = pd.DataFrame({"x": x, "z": other}), pd.DataFrame({"x": x, "z": x + other / 99})
    cases = {
        None: (plain, 3 * x + noise),
        "not linear": (plain, 3 * x**2 + noise),
        'cov="HC3"': (plain, 30 * x + x**2 * noise),
        "largely determine": (close, 3 * x + noise),
    }
    for fault, data in cases.items():
        text = " ".join(check(*data).findings)
        assert [words for words in cases if words and words in text] == [fault] * bool(fault)


@pytest.mark.filterwarnings("ignore:acorr_breusch_godfrey currently:FutureWarning")
def test_autocorrelation_agrees_with_statsmodels_across_pieces_and_gaps(rng, monkeypatch):
    monkeypatch.setattr("gramfit.sources.derived._PIECE_NUMBERS", 1)
    monkeypatch.setattr("gramfit.sources.derived._LEAST_PIECE_ROWS", 16)
    X, y = uneven(rng)
    X[:, 1] = X[:, 1].cumsum()
    Y = np.column_stack([y, y + rng.standard_normal(len(y)).cumsum()])
    present = ~np.isin(np.arange(len(y)), [0, 15, *range(30, 50), 119])
    X[~present] = np.nan
    found = check(X, Y, missing="drop")
    peers = [sm.OLS(each, with_constant(X[present])).fit() for each in Y[present].T]
    assert_close(found.breusch_godfrey_pvalue, [acorr_breusch_godfrey(p, 1)[1] for p in peers])
    assert "The noise in y1 has autocorrelation" in found.findings[5]
    assert "no sign of autocorrelation" in found.findings[2]


def test_autocorrelation_is_that_of_the_weighted_rows(rng):
    (X, y), weights = uneven(rng), rng.uniform(0.5, 2, 120)
    root = np.sqrt(weights)
    scaled = check(with_constant(X) * root[:, None], y * root, intercept=False)
    assert_close(check(X, y, weights).breusch_godfrey_pvalue, scaled.breusch_godfrey_pvalue)
    assert np.isnan(check(X, y, weights, weight_kind="frequency").breusch_godfrey_pvalue)


def test_pvalues_are_uniform_when_the_model_holds(rng):
    X = rng.standard_normal((150, 2))
    found = check(X, X[:, :1] + rng.standard_normal((150, 200)), refine=False)
    for pvalues in (found.reset_pvalue, found.breusch_pagan_pvalue, found.breusch_godfrey_pvalue):
        np.testing.assert_allclose(np.quantile(pvalues, [0.1, 0.5]), [0.1, 0.5], atol=0.08)


def test_units_offsets_and_solver_do_not_matter(rng):
    X, y = uneven(rng)
    expected = numbers(check(X, y))
    assert_close(numbers(check(X * [1e-100, 1, 1e100], y * 1e110)), expected)
    assert_close(numbers(check(X + 1e6, y + 1e6)), expected, 1e-6)
    assert_close(numbers(check(X, y, alpha=50)), expected)
    assert_close(numbers(check(X, y, solver="cg")), expected)


def test_weights_and_missing_rows(rng):
    X, y = uneven(rng)
    counts = rng.integers(0, 3, len(y))
    repeated = check(X.repeat(counts, axis=0), y.repeat(counts))
    present = check(X[counts > 0], y[counts > 0])
    X[counts == 0] = np.nan
    assert_close(numbers(check(X, y, counts, weight_kind="frequency")), numbers(repeated))
    assert_close(numbers(check(X, y, missing="drop")), numbers(present))
    assert_close(numbers(check(X, y, 2.0 * (counts > 0))), numbers(present))
    with pytest.raises(ValueError, match="Pass the weights"):
        gramfit.diagnose(gramfit.fit(X, y, weights=counts), X, y)


def test_targets_are_tested_apart_and_in_pieces(rng, monkeypatch):
    X, y = uneven(rng, 3000)
    Y = np.column_stack([y, X[:, 0] + rng.standard_normal(3000)])
    alone = [check(X, column) for column in Y.T]
    monkeypatch.setattr("gramfit.sources.derived._PIECE_NUMBERS", 1)
    both = check(pd.DataFrame(X), pd.DataFrame(Y))
    for name in ("reset_pvalue", "breusch_pagan_pvalue"):
        assert_close(getattr(both, name), [getattr(each, name) for each in alone])


def test_dependent_columns(rng):
    X, y = uneven(rng)
    wide = np.column_stack([X, X[:, 0] + 2])
    with pytest.warns(gramfit.RankWarning):
        fit = gramfit.fit(wide, y)
    expected = numbers(check(X, y))
    expected[2] = np.inf
    assert_close(numbers(gramfit.diagnose(fit, wide, y)), np.r_[expected, np.inf])


def test_tests_that_cannot_run_are_nan(rng):
    X, y = uneven(rng)
    for data in ((X, X @ [0.1, 0.2, 0.3] + 7), (X, np.ones(120)), (X[:4], y[:4])):
        found = check(*data)
        assert np.isnan(numbers(found)[:2]).all()
        assert all("cannot test" in sentence for sentence in found.findings[:3])
    assert np.isnan(check(np.arange(120) % 2, y).reset_pvalue)


def test_an_exact_curve_is_found():
    x = np.arange(30.0)
    assert check(x, x**2).reset_pvalue < 1e-100


def test_bad_input(rng):
    X, y = uneven(rng)
    fit = gramfit.fit(X, y)
    with pytest.raises(TypeError, match="needs a Fit"):
        gramfit.diagnose(X, y)
    with pytest.raises(ValueError, match="3 were fitted"):
        gramfit.diagnose(fit, X[:, :2], y)
    X[5, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at row 5, column 1"):
        gramfit.diagnose(fit, X, y)


def test_variance_inflation_is_centred_when_the_terms_span_a_constant(rng):
    X, y = rng.normal(100, 1, (60, 2)), rng.normal(size=60)
    found = check(with_constant(X), y, intercept=False)
    assert_close(found.vif, [1, *check(X, y).vif])

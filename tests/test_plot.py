import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import gramfit
from gramfit import Quadratic, plot
from support.problems import easy

matplotlib.use("agg")
BOWL = Quadratic([[3, 1], [1, 1]], [1, 2])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def render(ax):
    """Some faults, such as a label that does not parse, show only when a figure is drawn."""
    ax.figure.savefig(io.BytesIO(), dpi=20)
    return ax


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_one_feature_gives_the_points_and_the_line(either_backend, rng):
    X, y = easy(rng, d=1)
    fit = gramfit.fit(X, y)
    ax = render(plot.fit(fit, X, y))
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), np.c_[X, y])
    ends, heights = ax.lines[0].get_data()
    assert ends.tolist() == [X.min(), X.max()]
    np.testing.assert_allclose(heights, fit.predict(ends))


def test_two_features_give_a_plane_over_a_stated_sample(rng, monkeypatch):
    X, y = easy(rng, 2000, 2)
    fit, drawn = gramfit.fit(X, y), []
    ax = render(plot.fit(fit, X, y))
    assert (ax.get_zlabel(), ax.get_title()) == ("y", "1,500 of 2,000 rows")
    monkeypatch.setattr(ax, "plot_surface", lambda *grid, **_: drawn.extend(grid))
    plot.fit(fit, X, y, ax=ax)
    np.testing.assert_allclose(drawn[2].ravel(), fit.predict(np.c_[drawn[0].flat, drawn[1].flat]))


@pytest.mark.parametrize("solve", [gramfit.fit, gramfit.descend])
@pytest.mark.parametrize("d", [2, 5])
def test_flat_axes_show_observed_values_and_residuals_against_predictions(rng, solve, d):
    X, y = easy(rng, d=d)
    model, (left, right) = solve(X, y), Figure().subplots(1, 2)
    assert plot.fit(model, X, y, ax=left) is left
    assert plot.residuals(model, X, y, ax=right) is right
    assert not pyplot.get_fignums()
    predicted = model.predict(X)
    np.testing.assert_allclose(left.collections[0].get_offsets(), np.c_[predicted, y])
    np.testing.assert_allclose(right.collections[0].get_offsets(), np.c_[predicted, y - predicted])


def test_columns_and_targets_are_found_by_name_and_incomplete_rows_left_out(rng):
    X, y = easy(rng, 30, 3)
    frame = pd.DataFrame(np.c_[X, y, -y], columns=["a", "b", "c", "up", "down"])
    frame.loc[3, "a"] = frame.loc[7, ["up", "down"]] = np.nan
    fit = gramfit.fit(frame[["a", "b", "c"]], frame[["up", "down"]], missing="drop")
    ax = plot.fit(fit, frame.iloc[:, ::-1], frame[["down", "up"]], target="down")
    rows = frame.dropna()
    expected = np.c_[fit.predict(rows)[:, 1], rows["down"]]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), expected)
    assert ax.get_ylabel() == "observed down"


def test_a_formula_fit_takes_the_raw_frame(rng):
    frame = pd.DataFrame({"x": rng.random(40), "group": ["a", "b"] * 20, "y": rng.random(40) + 1})
    frame.loc[5, "x"] = np.nan
    fit = gramfit.fit_formula("log(y) ~ x + I(x**2) + group", frame, missing="drop")
    rows = frame.dropna()
    for ax in (plot.fit(fit, frame), plot.fit(fit, frame, np.log(frame["y"]))):
        drawn = ax.collections[0].get_offsets()
        np.testing.assert_allclose(drawn, np.c_[fit.predict(rows), np.log(rows["y"])])


def test_many_rows_become_a_density_that_an_outlier_cannot_flatten(rng):
    x = rng.standard_normal(300_000)
    y = x + (x**2 - 1) / 2 + rng.standard_normal(len(x))
    fit = gramfit.fit(x, y)
    y[0] = 1e9
    ax = render(plot.residuals(fit, x, y))
    assert ax.collections[0].get_array().sum() == len(x) - 1
    assert ax.get_title("right").startswith("1 far-off row")
    assert ax.get_ylim()[1] < 20
    (place, mean), (_, upper) = ax.lines[1].get_data(), ax.lines[2].get_data()
    np.testing.assert_allclose(mean, (place**2 - 1) / 2, atol=0.35)
    np.testing.assert_allclose(upper - mean, 1, atol=0.25)


@pytest.mark.parametrize("n", [1, 6000])
@pytest.mark.parametrize("draw", [plot.fit, plot.residuals])
def test_data_with_no_spread(draw, n):
    ax = render(draw(gramfit.fit([0, 1, 2], [0, 1, 2]), np.full(n, 4), np.full(n, 4)))
    assert ax.get_xlim()[0] < 4 < ax.get_xlim()[1]


def test_names_are_never_read_as_mathematics(rng):
    X, y = easy(rng, 30, 2)
    names = [r"$\frac$", "_cost in $ or $_"]
    frame, target = pd.DataFrame(X, columns=names), pd.Series(y, name="$^$")
    assert render(plot.fit(gramfit.fit(frame, target), frame, target)).get_xlabel() == names[0]
    for draw in (plot.fit, plot.residuals):
        render(draw(gramfit.fit(frame[names[:1]], target), frame, target))
    path, run = BOWL.path([0, 0], 0.1, 3), gramfit.descend(X, y)
    assert legend_of(render(plot.surface(BOWL, dict.fromkeys(names, path)))) == names
    assert legend_of(render(plot.convergence(dict.fromkeys(names, run)))) == names


def test_paths_lie_on_the_parabola_the_contours_and_the_bowl():
    line = Quadratic(2, 1)
    path = line.path(3, 0.8, 5)
    drawn = render(plot.surface(line, path)).lines[1].get_xydata()
    np.testing.assert_allclose(drawn, np.c_[path, path**2 - path])
    path = BOWL.path([3, 3], 0.5, 9)
    ax = render(plot.surface(BOWL, [path, path[:4]]))
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), path)
    np.testing.assert_array_equal(ax.lines[-1].get_xydata(), [BOWL.minimizer])
    ax = render(plot.surface(BOWL, path, ax=Figure().add_subplot(projection="3d")))
    np.testing.assert_array_equal(ax.lines[0].get_data_3d(), [*path.T, BOWL.value(path)])


def test_a_path_that_overflows_leaves_the_view():
    ax = render(plot.surface(BOWL, {"wild": BOWL.path([3, 3], 0.7, 3000)}))
    assert legend_of(ax) == ["wild (leaves the view)"]
    assert np.abs(ax.get_xlim()).max() < 20


def test_a_flat_surface_shows_only_its_minimizer():
    ax = render(plot.surface(Quadratic(np.zeros((2, 2)), 0)))
    assert ax.lines[0].get_xydata().tolist() == [[0, 0]]


def test_convergence_shows_the_losses_and_flags_divergence(rng):
    X, y = easy(rng)
    runs = gramfit.sweep(X, y, [0.1, 3, 1e200], tol=0, max_epochs=30)
    floor = gramfit.fit(X, y).loss
    ax = render(plot.convergence(runs, floor=floor))
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[1:31, runs[0].losses - floor])
    assert legend_of(ax) == ["lr = 0.1", "lr = 3 (diverged)", "lr = 1e+200 (diverged)"]
    assert ax.get_yscale() == "log"
    assert ax.get_ylim()[1] < 1000 * runs[0].losses[0]
    for alone in (*runs, gramfit.descend(X, 0 * y)):
        assert len(render(plot.convergence(alone)).lines) == 1


@pytest.mark.parametrize("bowl", [None, BOWL])
def test_learning_rates_shows_each_regime(bowl):
    titles = [
        panel.get_title().split()[0] for panel in render(plot.learning_rates(bowl)).child_axes
    ]
    assert titles == ["monotone", "one-step", "oscillating", "marginal", "divergent"]


def test_learning_rates_walks_the_given_rates_on_the_given_axes():
    ax, lrs = Figure().subplots(), np.linspace(0.1, 0.5, 7)
    assert plot.learning_rates(BOWL, lrs, start=[2, 1], steps=3, ax=ax) is ax
    for lr, panel in zip(lrs, ax.child_axes, strict=True):
        np.testing.assert_array_equal(panel.lines[0].get_xydata(), BOWL.path([2, 1], lr, 3))


def test_bad_input_opens_no_figure():
    x, y = [0, 1, 2], [1, 3, 4]
    fit, wild = gramfit.fit(x, y), gramfit.sweep(x, y, [9])[0]
    solid = Figure().add_subplot(projection="3d")
    for call, error, message in [
        (lambda: plot.fit(x, x, y), TypeError, "Fit or Descent"),
        (lambda: plot.fit(fit, x), ValueError, "Give y"),
        (lambda: plot.fit(wild, x, y), ValueError, "diverged"),
        (lambda: plot.fit(fit, np.eye(3), y), ValueError, "1 were fitted"),
        (lambda: plot.fit(fit, x, y, target=1), ValueError, "below 1"),
        (lambda: plot.fit(fit, x, y, target="z"), ValueError, "one of 'y'"),
        (lambda: plot.fit(fit, x, y, ax=solid), ValueError, "flat axes"),
        (lambda: plot.residuals(fit, x, y, ax=solid), ValueError, "flat axes"),
        (lambda: plot.residuals(fit, [0, np.inf, 1], y), ValueError, "X has inf at row 1"),
        (lambda: plot.residuals(fit, x, [np.nan] * 3), ValueError, "no complete row"),
        (lambda: plot.surface(fit), TypeError, "Quadratic.from_data"),
        (lambda: plot.surface(Quadratic(np.eye(3), 0)), ValueError, "one or two weights"),
        (lambda: plot.surface(BOWL, np.ones((4, 3))), ValueError, "Each path"),
        (lambda: plot.convergence([fit]), TypeError, "gramfit.descend"),
        (lambda: plot.learning_rates(BOWL, []), ValueError, "at least one"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(("extra", "library"), [("plot", "matplotlib"), ("sklearn", "sklearn")])
def test_a_missing_extra_says_what_to_install(extra, library):
    code = f"import sys; sys.modules['{library}'] = None; import gramfit.{extra}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in result.stderr


@pytest.fixture
def event(rng):
    data = pd.DataFrame({"unit": np.arange(80) // 4, "year": np.tile([1, 2, 5, 10], 20)})
    return data.assign(treated=data.unit % 2, x=rng.normal(size=80), y=rng.normal(size=80))


@pytest.mark.parametrize("term", ["year", "year:treated", "i(year, treated, ref=5)"])
def test_an_event_study_runs_along_its_levels(event, tmp_path, term):
    fit = gramfit.fit_formula("y ~ x + i(year, treated, ref=5) | unit + year", event)
    fit.save(tmp_path / "model")
    ax = render(plot.coefficients(gramfit.load(tmp_path / "model"), term, 0.9))
    np.testing.assert_allclose(ax.lines[0].get_xydata(), np.c_[[1, 2, 10], fit.params[1:]])
    assert ax.lines[1].get_xydata().tolist() == [[5, 0]]
    bars = np.array(ax.collections[0].get_segments())
    np.testing.assert_allclose(bars[:, :, 1], fit.conf_int(0.9)[1:])


def test_a_far_reference_is_out_of_view(event):
    event["since"] = np.where(event.treated, event.year, -1000)
    fit = gramfit.fit_formula("y ~ i(since, ref=[2, -1000]) | unit + year", event)
    assert render(plot.coefficients(fit, "since")).lines[1].get_xdata().tolist() == [2]


def test_an_expression_in_i_goes_by_the_name_in_its_terms(event):
    event["since"] = event.year.where(event.treated == 1)
    fit = gramfit.fit_formula("y ~ i(since.fillna(2), ref=2) | unit + year", event)
    assert fit.terms[0] == "since.fillna(2)[1]"
    assert fit.test("since.fillna(2)").df[0] == 3
    ax = render(plot.coefficients(fit, "since.fillna(2)"))
    assert ax.get_xlabel() == "since.fillna(2) (○ reference)"


def test_the_label_of_coefficients_fits_a_short_figure(event):
    fit = gramfit.fit_formula("log(unit + 1) ~ i(year)", event)
    _, ax = pyplot.subplots(figsize=(6, 3), layout="constrained")
    box = render(plot.coefficients(fit, "year", ax=ax)).yaxis.label.get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.figure.bbox.y1


def test_coefficients_by_name(event):
    event["$_$"] = event.pop("year").map("$_{}_$".format)
    fit = gramfit.fit(event[["x", "$_$"]], event.y, categorical="$_$")
    ax = render(plot.coefficients(fit))
    assert [label.get_text() for label in ax.get_yticklabels()] == list(fit.feature_names)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), fit.coef)
    ax = render(plot.coefficients(fit, "$_$"))
    assert len(ax.get_xticklabels()) == 4
    assert ax.lines[1].get_xydata().tolist() == [[0, 0]]
    ridge = gramfit.fit(event[["x"]], event.y, alpha=1.0)
    assert render(plot.coefficients(ridge, "x")).lines[0].get_xdata() == ridge.coef
    with pytest.raises(ValueError, match=r"one of .*'x'.*got 'q'"):
        plot.coefficients(fit, "q")


def test_a_path_compares_terms_on_one_scale_below_its_errors(rng):
    X = pd.DataFrame(rng.normal(size=(200, 2)) * [1, 1000], columns=["a", "b"])
    y = X.a + X.b / 300 + rng.normal(size=200)
    ridge, lasso = gramfit.ridge_cv(X, y, [0.0, 1.0, 100.0]), gramfit.lasso_cv(X, y)
    for path, order in ((ridge, 1), (lasso, -1)):
        ax = render(plot.path(path))
        assert legend_of(ax)[:2] == ["b", "a"]
        np.testing.assert_allclose(
            ax.lines[0].get_ydata(), path.coefs[::order, 1] * X.b.std(ddof=0)
        )
        np.testing.assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), path.cv_mse[::order])
    ax = render(plot.path(gramfit.lasso_cv(X, y, folds=None)))
    assert (legend_of(ax)[0], len(ax.figure.axes)) == ("b", 1)

"""missing="drop" says which columns cost the rows. Warnings are errors in these tests."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gramfit
import gramfit.dask
from gramfit.cli.main import main
from gramfit.sources import memory

pytestmark = pytest.mark.usefixtures("either_backend")

COUNTS = "missing values: 5 in 'b', 3 in 'y', 2 in weights"


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.uniform(1, 2, (200, 5)), columns=list("abyzw"))
    return frame.assign(g=np.arange(200.0) % 7)


def with_gaps(frame, **rows):
    return frame.assign(**{name: frame[name].mask(frame.index.isin(rows[name])) for name in rows})


@pytest.fixture
def holed(frame):
    """Row 10 has three gaps. Row 50 has weight 0, so its gaps cost nothing."""
    frame.loc[50, "w"] = 0
    return with_gaps(
        frame, b=[0, 10, 50, 60, 120, 199], y=[10, 50, 130, 131], w=[10, 140], g=[50, 140]
    )


def in_memory(frame, path, fit=gramfit.fit, **options):
    return fit(frame[["a", "b"]], frame.y, weights=frame.w, clusters=frame.g, **options)


def in_batches(frame, path, **options):
    # The second batch has only a dropped row, and the third its columns in another order.
    cuts = [(frame[:10], "ab"), (frame[10:11], "ab"), (frame[11:], "ba")]
    return gramfit.fit_batches([(f[list(x)], f.y, f.w, f.g) for f, x in cuts], **options)


def in_a_file(frame, path, **options):
    frame.to_csv(path, index=False)
    return gramfit.fit_file(path, "y", features=["a", "b"], weights="w", clusters="g", **options)


def on_dask(frame, path, **options):
    return in_memory(dd.from_pandas(frame, 3), path, gramfit.dask.fit, **options)


@pytest.mark.parametrize("fit_by", [in_memory, in_batches, in_a_file, on_dask])
def test_every_source_counts_by_column(holed, tmp_path, fit_by):
    fit = fit_by(holed, tmp_path / "rows.csv", missing="drop", cov="cluster")
    fit.save(tmp_path / "fit")
    assert fit.n_dropped == 8
    for each in (fit, gramfit.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert f"{COUNTS}, 1 in clusters." in notes(each)


def notes(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("options", [{}, {"solver": "cg"}, {"alpha": 1.0}, {"solver": "pinv"}])
@pytest.mark.parametrize("n", [6, 60])
@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
def test_every_solver_counts_unnamed_columns(rng, n, options):
    X, y = rng.standard_normal((n, 8)), rng.standard_normal(n)
    X[:2, 3] = y[1] = np.nan
    fit = gramfit.fit(X, y, missing="drop", **options)
    assert "missing values: 2 in X column 3, 1 in y." in notes(fit)


def test_moments_merge_counts_by_name(holed, tmp_path):
    first, second = (
        gramfit.Moments().update(f[list(x)], f.y, f.w, missing="drop")
        for f, x in [(holed[:100], "ab"), (holed[100:], "ba")]
    )
    second.save(tmp_path / "second")
    assert f"{COUNTS}." in notes((first + gramfit.load(tmp_path / "second")).fit())


@pytest.mark.parametrize("as_json", [False, True])
def test_the_command_line_shows_the_counts(holed, tmp_path, capsys, as_json):
    holed.to_csv(path := tmp_path / "rows.csv", index=False)
    flags = "--target y --features a,b --weights w --drop-missing" + " --json" * as_json
    assert main(["fit", str(path), *flags.split()]) == 0
    out = capsys.readouterr().out
    assert f"{COUNTS}." in (json.loads(out)["notes"][-1] if as_json else " ".join(out.split()))


def test_no_rows_left_names_the_columns(frame):
    frame = with_gaps(frame, a=range(80), b=range(70, 200))
    with pytest.raises(ValueError, match=r"No rows are left: all 200 .*130 in 'b', 80 in 'a'\.$"):
        gramfit.fit(frame[["a", "b"]], frame.y, missing="drop")


def test_many_columns_are_cut_short(rng):
    X = rng.standard_normal((60, 9))
    np.fill_diagonal(X, np.nan)
    fit = gramfit.fit(X, np.arange(60), missing="drop")
    assert "1 in X column 5, and some in 3 more." in notes(fit)


def test_a_loss_that_is_easy_to_overlook_warns(frame):
    frame = with_gaps(frame, b=range(185))
    with pytest.warns(UserWarning, match="Only 15 of 200 rows are left.* 185 in 'b'") as caught:
        gramfit.fit(frame[["a", "b"]], frame[["y", "z"]], missing="drop")
    assert [each.filename for each in caught] == [__file__]


def from_a_file(X, Y, path, **options):
    X.join(Y).to_csv(path, index=False)
    return gramfit.fit_file(path, ["y", "z"], **options)


ROUTES = {
    "frame": lambda X, Y, path, **o: gramfit.fit(X, Y, **o),
    "effects": lambda X, Y, path, **o: gramfit.fit(X, Y, absorb=X.index % 3, **o),
    "category": lambda X, Y, path, **o: gramfit.fit(X.assign(b=X.b > 1.5), Y, categorical="b", **o),
    "formula": lambda X, Y, path, **o: gramfit.fit_formula("y + z ~ a + b", X.join(Y), **o),
    "groups": lambda X, Y, path, **o: gramfit.fit_groups(X, Y, X.index % 3, **o),
    "windows": lambda X, Y, path, **o: gramfit.fit_rolling(X, Y, 50, **o),
    "moments": lambda X, Y, path, **o: gramfit.Moments().update(X, Y, **o),
    "stream": lambda X, Y, path, **o: gramfit.fit_batches(iter([(X, Y)]), **o),
    "file": from_a_file,
}


@pytest.mark.parametrize("route", ROUTES)
def test_targets_whose_gaps_differ_are_refused(frame, route, tmp_path):
    def fit(**rows):
        holed = with_gaps(frame, **rows)
        return ROUTES[route](
            holed[["a", "b"]], holed[["y", "z"]], tmp_path / "f.csv", missing="drop"
        )

    fit(y=[3, 70], z=[3, 90], a=[70, 90])
    with pytest.raises(ValueError, match=r"target 'y' is missing at .*, and 'z' is not"):
        fit(y=[3, 70], z=[3, 90])


@pytest.mark.parametrize(
    "rows",
    [
        {"a": range(60), "b": range(50, 150)},
        {"y": range(80), "z": range(80)},
        {"a": range(80), "z": range(80)},
        dict.fromkeys("abyz", range(190)),
    ],
    ids=["features", "both targets", "lost anyway", "blank rows"],
)
def test_ordinary_losses_do_not_warn(frame, rows):
    frame = with_gaps(frame, **rows)
    fit = gramfit.fit(frame[["a", "b"]], frame[["y", "z"]], missing="drop")
    assert fit.n_rows == len(frame.dropna())


def test_choosing_a_solver_seeks_no_gaps(rng, monkeypatch):
    searches, search = [], memory.drop_missing
    monkeypatch.setattr(memory, "drop_missing", lambda block: searches.append(1) or search(block))
    X = rng.normal(size=(1200, 513))
    fit = gramfit.fit(X, rng.normal(size=1200), alpha=1, missing="drop")
    assert len(searches) < fit.passes

"""Absorbed effects from every source and type of label, and what becomes of such a fit."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import gramfit
import gramfit.dask
from gramfit.cli.main import main
from support.panels import PANELS, columns_for, ring, without_singletons
from support.pieces import assert_same_statistics, everything

XS, SETS = ["a", "b"], ["worker", "firm"]


@pytest.fixture
def frame(rng):
    """Three components, singletons, a gap, and rows of weight zero."""
    labels = np.vstack([PANELS["islands"](rng), [[90, 0], [91, 92]]])[rng.permutation(50)]
    X, y = columns_for(rng, labels)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "w": rng.integers(8, size=50)})
    frame["worker"], frame["firm"] = labels[:, 0], [f"f{label}" for label in labels[:, 1]]
    frame.loc[5, "a"] = np.nan
    return frame


def fit_frame(frame, **options):
    return gramfit.fit(frame[XS], frame.y, absorb=frame[SETS], missing="drop", **options)


def predictions(fit, frame):
    return fit.predict(frame, missing="nan", unseen="nan")


@pytest.mark.parametrize("by", ["worker", "w"])
@pytest.mark.parametrize("kind", ["batches", "files", "dask", "dask dict"])
def test_every_source_gives_the_same_fit(either_backend, frame, tmp_path, kind, by):
    options = {"cov": "cluster", "missing": "drop"}
    parts = [frame[a:b] for a, b in [(0, 1), (1, 1), (1, 9), (9, 20), (20, 22), (22, 50)]]
    if kind == "batches":
        batches = [(p[XS], p.y, p.w, p[by], p[SETS]) for p in parts]
        fit = gramfit.fit_batches(batches, **options)
    elif kind == "files":
        paths = [tmp_path / f"{i}.csv" for i in range(2)]
        frame[:20].to_csv(paths[0], index=False)
        frame[20:].to_csv(paths[1], index=False)
        roles = {"features": XS, "weights": "w", "clusters": by, "absorb": SETS}
        fit = gramfit.fit_file(paths, target="y", **roles, **options)
    else:
        d = dd.from_pandas(frame, npartitions=3)
        sets = {"clusters": d[by], "absorb": d[SETS]}
        if kind == "dask dict":
            absorb = {"worker": d.worker.repartition(npartitions=2), "firm": frame.firm.tolist()}
            sets = {"clusters": {by: d[by]}, "absorb": absorb}
        fit = gramfit.dask.fit(d[XS], d.y, weights=d.w, **sets, **options)
    wanted = fit_frame(frame, weights=frame.w, cov="cluster", clusters=frame[by])
    assert_same_statistics(fit, wanted)
    assert fit.n_singletons == wanted.n_singletons > 0
    assert_allclose(predictions(fit, frame), predictions(wanted, frame))
    for name in SETS:
        assert fit.effects[name][0].tolist() == wanted.effects[name][0].tolist()
        assert_allclose(fit.effects[name][1], wanted.effects[name][1], atol=1e-12)


def test_a_set_is_not_nested_if_only_separate_batches_show_it(either_backend, frame):
    frame = frame.dropna().assign(half=lambda f: f.worker + 100 * (f.index > 25))
    batches = [(p[XS], p.y, None, p.half, p[SETS]) for p in (frame.loc[:25], frame.loc[26:])]
    wanted = fit_frame(frame, cov="cluster", clusters=frame.half)
    assert_same_statistics(gramfit.fit_batches(batches, cov="cluster"), wanted)


def test_batches_must_be_the_same_at_each_reading(frame, rng):
    frame = frame.dropna()
    with pytest.raises(ValueError, match=r"absorb.* reads the rows again"):
        gramfit.fit_batches(iter([(frame[XS + SETS], frame.y)]), absorb=SETS)
    with pytest.raises(ValueError, match="changed between readings"):
        gramfit.fit_batches(lambda: [(frame[XS + SETS], rng.random(49))], absorb=SETS)
    shifts = iter(range(9))
    with pytest.raises(ValueError, match="changed between readings"):
        gramfit.fit_batches(lambda: [(frame[XS], frame.y, None, None, frame.worker + next(shifts))])


LABELS = {
    "far apart": lambda codes: codes * 2**55 - 7,
    "uint64": lambda codes: codes.astype(np.uint64) + np.uint64(2**63),
    "float32": lambda codes: codes.astype(np.float32) / 10,
    "bool": lambda codes: codes > 2,
    "NumPy text": lambda codes: codes.astype(str),
    "times": lambda codes: codes.astype("M8[D]").astype("M8[ns]"),
    "dates": lambda codes: [datetime.date(2020, 1, 1 + code) for code in codes.tolist()],
    "mixed": lambda codes: [code if code % 2 else f"c{code}" for code in codes.tolist()],
    "tuples": lambda codes: pd.Series([divmod(code, 2) for code in codes.tolist()]),
    "unused levels": lambda codes: pd.Series(pd.Categorical(codes, range(500, -1, -1))),
    "polars": lambda codes: pl.Series(codes.astype(str)).cast(pl.Categorical),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_type_are_fitted_saved_and_matched(either_backend, rng, tmp_path, kind):
    codes = rng.integers(6, size=40)
    X, y = columns_for(rng, codes[:, None])
    plain = 1 * (codes > 2) if kind == "bool" else codes
    wanted = gramfit.fit(X, y, absorb=plain).predict(X, absorb=plain)
    fit = gramfit.fit(X, y, absorb=LABELS[kind](codes))
    fit.save(tmp_path / "model")
    for each in (fit, gramfit.load(tmp_path / "model")):
        assert_allclose(each.predict(X[::-1], absorb=LABELS[kind](codes[::-1])), wanted[::-1])


def test_a_saved_or_pickled_fit_is_the_same(frame, tmp_path):
    fit = fit_frame(frame, cov="cluster", clusters=frame.worker)
    fit.save(tmp_path / "model")
    for other in (gramfit.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit))):
        assert_equal(everything(other, frame), everything(fit, frame))
        assert_array_equal(predictions(other, frame), predictions(fit, frame))


def test_predict_names_what_it_cannot_give(frame):
    fit, row = fit_frame(frame), {"a": 1.0, "b": 2.0, "worker": 1, "firm": "f2"}
    (workers, first), (firms, second) = fit.effects.values()
    wanted = fit.coef @ [1, 2] + first[workers == 1] + second[firms == "f2"]
    for given in (row, pd.Series(row), row | {"worker": 1.0}, row | {"worker": "1"}):
        assert_allclose(fit.predict(given), wanted)
    assert_allclose(fit.predict([[1, 2]], absorb={"firm": "f2", "worker": 1}), wanted)
    for change, option, message in [
        ({"worker": 55}, "unseen", "level '55' of 'worker'"),
        ({"worker": 90}, "unseen", "singletons are not fitted"),
        ({"worker": 11}, "unseen", "does not identify"),
        ({"firm": None}, "missing", "no label in the absorbed set 'firm'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(row | change)
        assert np.isnan(fit.predict(row | change, **{option: "nan"})).all()


def test_labels_in_another_order_than_the_rows_are_refused(frame):
    with pytest.raises(ValueError, match="different pandas indexes"):
        fit_frame(frame).predict(frame[XS], absorb=frame[SETS][::-1], missing="nan", unseen="nan")


def test_a_formula_may_have_the_effects_alone(either_backend, frame, tmp_path):
    frame.to_csv(tmp_path / "data.csv", index=False)
    kept = without_singletons(frame[SETS].astype(str).to_numpy(str))
    y, dummies = frame.y.iloc[kept], pd.get_dummies(frame[SETS].iloc[kept].astype(str), dtype=float)
    coef, _, rank, _ = np.linalg.lstsq(dummies, y, rcond=None)
    formula = "y ~ 1 | worker + firm"
    gramfit.fit_file(tmp_path / "data.csv", formula=formula).save(tmp_path / "model")
    clustered = gramfit.fit_formula(formula, frame, cov="cluster", clusters=SETS)
    for fit in (clustered, gramfit.load(tmp_path / "model")):
        assert_allclose(predictions(fit, frame)[kept], dummies @ coef)
        assert_allclose(fit.r2, 1 - (y - dummies @ coef).var() / y.var())
        assert (fit.df_resid, fit.terms, len(fit.to_frame())) == (len(y) - rank, (), 0)
        assert "Absorbed levels of firm" in fit.summary()


def test_the_summary_shows_the_sets(frame):
    fit = fit_frame(frame)
    labels = frame.dropna()[SETS].astype(str).to_numpy(str)
    left = labels[without_singletons(labels)]
    words = " ".join(fit.summary().split())
    for fact in (
        f"Singletons removed {len(labels) - len(left)}",
        f"Absorbed levels of worker {len(set(left[:, 0]))}",
        f"Absorbed levels of firm {len(set(left[:, 1]))}",
        f"Within R-squared {fit.r2_within:.6g}",
    ):
        assert fact in words
    assert "intercept" not in words


def test_the_command_line_fits_and_predicts(frame, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = frame.dropna().drop(columns="w")
    frame.to_csv("data.csv", index=False)
    assert main(["fit", "data.csv", "-t", "y", "--absorb", "worker,firm", "--save", "model"]) == 0
    assert main(["predict", "model", "data.csv", "--allow-unseen", "-o", "out.csv"]) == 0
    found = pd.read_csv("out.csv", skip_blank_lines=False).prediction
    assert_allclose(found, predictions(fit_frame(frame), frame))
    unseen = "'55'"
    for worker, message in [(55, unseen), (11, "does not identify")]:
        (tmp_path / "new.csv").write_text(f"firm,b,a,worker\nf1,1,1,1\nf1,1,1,{worker}\n")
        capsys.readouterr()
        assert main(["predict", "model", "new.csv"]) != 0
        error = capsys.readouterr().err
        assert all(words in error for words in (message, "line 3", "--allow-unseen"))


def test_categories_and_a_lasso_beside_absorbed_effects(either_backend, frame):
    frame = frame.dropna().assign(kind=lambda f: pd.Categorical(f.w % 3))
    coded = pd.get_dummies(frame[[*XS, "kind"]], drop_first=True, dtype=float)
    fit = gramfit.fit(frame[[*XS, "kind"]], frame.y, absorb=frame[SETS])
    wanted = gramfit.fit(coded, frame.y, absorb=frame[SETS])
    assert_allclose(fit.stderr, wanted.stderr)
    rows = frame.join(coded.drop(columns=XS))
    assert_allclose(predictions(fit, rows), predictions(wanted, rows))
    within = frame[[*XS, "y"]] - frame.groupby("firm")[[*XS, "y"]].transform("mean")
    lasso = gramfit.fit(frame[XS], frame.y, absorb=frame.firm, l1=40.0)
    assert_allclose(lasso.coef, gramfit.fit(within[XS], within.y, l1=40.0).coef)


def test_the_thread_count_changes_no_bit(native, rng, monkeypatch):
    monkeypatch.setattr("gramfit._gramfit_core.instruments.always_share", True)
    labels = ring(rng, 14_000, 500)
    X, y = columns_for(rng, labels)
    results = set()
    for threads in (1, 3):
        with gramfit.config_context(n_threads=threads):
            fit = gramfit.fit(X, y, absorb=labels)
        results.add(fit.stderr.tobytes() + fit.effects["absorb1"][1].tobytes())
    assert len(results) == 1


def test_pieces_of_a_block_keep_their_own_labels(either_backend, rng, monkeypatch):
    labels = ring(rng, 500, 100, 7, share=0.3)[:, :2] + 5
    X, y = columns_for(rng, labels)
    options = {"absorb": labels, "cov": "cluster", "clusters": labels[:, 1]}
    wanted = gramfit.fit(X, y, **options)
    monkeypatch.setattr("gramfit.sources.derived._PIECE_NUMBERS", 1)
    assert_same_statistics(gramfit.fit(X, y, **options), wanted)
    monkeypatch.setattr("gramfit.effects.within._WIDEST_FUSED", 1)
    assert_same_statistics(gramfit.fit(X, y, **options), wanted)


@pytest.mark.filterwarnings("ignore")
def test_the_conventions_are_those_of_pyfixest(rng):
    import pyfixest

    labels = np.column_stack([rng.integers(size, size=500) for size in (150, 12, 5)])
    X, y = columns_for(rng, labels)
    frame = pd.DataFrame(labels, columns=[*SETS, "year"]).assign(a=X[:, 0], b=X[:, 1], y=y)
    frame["w"], frame["other"] = rng.uniform(1, 3, 500), rng.integers(20, size=500)
    theirs = pyfixest.feols("y ~ a + b | worker + firm + year", frame, weights="w")
    for vcov, options in [
        ("iid", {}),
        ("hetero", {"cov": "HC1"}),
        ({"CRV1": "worker"}, {"cov": "cluster", "clusters": frame.worker}),
        ({"CRV1": "other"}, {"cov": "cluster", "clusters": frame.other}),
    ]:
        fit = gramfit.fit(X, y, absorb=labels, weights=frame.w, **options)
        assert_allclose(fit.conf_int(), theirs.vcov(vcov).confint(), rtol=1e-6)
    assert fit.n_rows == theirs._N == len(without_singletons(labels)) < 500
    assert_allclose([fit.r2, fit.r2_within], [theirs._r2, theirs._r2_within], rtol=1e-6)

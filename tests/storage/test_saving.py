import json
import pickle
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gramfit
from gramfit import Moments
from gramfit.storage.container import read_container, write_container
from support.pieces import everything
from support.problems import assert_promise, conditioned, easy


def _problem(kind, rng):
    X, y = easy(rng, 40, 3)
    if kind == "frame":
        X[3, 1] = np.nan
        return pd.DataFrame(X, columns=["é\n", '"b"', "0"]), pd.Series(y, name="価格")
    return {
        "plain": lambda: (X, y),
        "two targets": lambda: (X, np.column_stack([y, y**2])),
        "column target": lambda: (X, y[:, None]),
        "dependent": lambda: (np.column_stack([X, X[:, 0] + 2, np.ones(40)]), y),
        "lone row": lambda: (np.column_stack([X, np.arange(40) == 7]), np.column_stack([y, y**2])),
        "constant": lambda: (np.ones(40), y),
        "one row": lambda: (X[:1], y[:1]),
        "hard": lambda: conditioned(rng, 40, 3, 1e9),
        "wide": lambda: easy(rng, 6, 520),
    }[kind]()


FITS = [
    ("plain", {}),
    ("plain", {"intercept": False, "weights": np.arange(40.0), "refine": False}),
    ("plain", {"weights": np.arange(40), "weight_kind": "frequency", "solver": "pinv"}),
    ("plain", {"alpha": 2, "refine": True}),
    ("plain", {"solver": "cg"}),
    ("plain", {"cov": "cluster", "clusters": np.arange(40) % 8}),
    ("frame", {"missing": "drop"}),
    ("two targets", {"cov": "HC3"}),
    ("two targets", {"solver": "cg", "alpha": 1.0}),
    ("column target", {}),
    ("dependent", {"cov": "HC1"}),
    ("dependent", {"alpha": 0.5}),
    ("lone row", {"cov": "HC3"}),
    ("hard", {"cov": "HC0", "intercept": False}),
    ("constant", {}),
    ("one row", {}),
    ("hard", {}),
    ("wide", {}),
    ("wide", {"alpha": 1.0}),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gramfit"


@pytest.fixture
def saved(rng, path):
    gramfit.fit(*easy(rng, 20, 2)).save(path)
    return path


@pytest.mark.parametrize(("kind", "options"), FITS)
def test_a_fit_keeps_every_public_value(either_backend, rng, path, kind, options):
    X, y = _problem(kind, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gramfit.RankWarning)
        fit = gramfit.fit(X, y, **options)
    assert (fit.solver == "dual") == (kind == "wide")
    fit.save(path)
    loaded = gramfit.load(str(path))
    for twin in (loaded, pickle.loads(pickle.dumps(fit))):
        np.testing.assert_equal(everything(twin, X[:3]), everything(fit, X[:3]))
    content = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == content


@pytest.mark.parametrize("kind", ["plain", "frame", "two targets", "column target"])
def test_moments_keep_every_public_value(either_backend, rng, path, kind):
    X, y = _problem(kind, rng)
    moments = Moments().update(X, y, np.arange(40), missing="drop")
    moments.save(path)
    loaded = gramfit.load(path)
    for each in (moments, loaded):
        each.update(X[10:], y[10:])
    for name in ("n_rows", "n_dropped", "feature_names"):
        assert getattr(loaded, name) == getattr(moments, name)
    np.testing.assert_equal(everything(loaded.fit(), X[:3]), everything(moments.fit(), X[:3]))


@pytest.mark.parametrize("moments", [Moments(), Moments().update(np.empty((0, 5)), [])])
def test_moments_of_no_rows(rng, path, moments):
    moments.save(path)
    loaded, (X, y) = gramfit.load(path), easy(rng)
    assert (loaded.n_rows, loaded.feature_names) == (0, moments.feature_names)
    assert_promise(loaded.update(X, y).fit(), X, y)


def test_a_file_opens_on_the_other_back_end(native, rng, tmp_path):
    X, y = easy(rng)
    for writer, reader in (("native", "numpy"), ("numpy", "native")):
        with gramfit.config_context(backend=writer):
            fit = gramfit.fit(X, y, cov="HC1")
            fit.save(tmp_path / "fit")
            expected = fit.stderr, fit.predict_interval(X)
            Moments().update(X[:70], y[:70]).save(tmp_path / "moments")
        with gramfit.config_context(backend=reader):
            loaded = gramfit.load(tmp_path / "fit")
            np.testing.assert_allclose(loaded.stderr, expected[0], rtol=1e-12)
            np.testing.assert_allclose(loaded.predict_interval(X), expected[1], atol=1e-12)
            assert_promise(gramfit.load(tmp_path / "moments").update(X[70:], y[70:]).fit(), X, y)


@pytest.mark.parametrize(
    "make",
    [
        lambda X, y: Moments().update(X, y),
        lambda X, y: gramfit.fit(X, y, cov="cluster", clusters=np.arange(len(y)) // 2),
    ],
)
def test_size_does_not_depend_on_the_rows(rng, path, make):
    sizes = set()
    for n in (20, 20_000):
        make(*easy(rng, n)).save(path)
        sizes.add(path.stat().st_size)
    assert len(sizes) == 1


def test_a_full_disk_leaves_the_old_file(rng, saved, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        gramfit.fit(*easy(rng)).save(saved)
    assert list(saved.parent.iterdir()) == [saved]
    assert saved.read_bytes() == before


def test_any_truncation_or_changed_byte_is_seen(saved):
    content = saved.read_bytes()
    for at in [*range(20), *range(20, len(content), 7), len(content) - 1]:
        flipped = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for damaged in (content[:at], flipped):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.gramfit' is .*truncated"):
                gramfit.load(saved)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", b"PK\x03\x04", pickle.dumps(Moments())])
def test_a_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="is not a gramfit file"):
        gramfit.load(path)


def test_a_newer_file(path):
    path.write_bytes(b"gramfit format 4\nanything")
    with pytest.raises(ValueError, match=r"version 4, from a newer gramfit.*Upgrade"):
        gramfit.load(path)


def _rewrite(path, edit):
    """Edit the header as another writer might, with a checksum to match."""
    first, text, rest = path.read_bytes().split(b"\n", 2)
    header = json.loads(text)
    edit(header)
    content = b"\n".join([first, json.dumps(header).encode(), rest[:-4]])
    path.write_bytes(content + zlib.crc32(content).to_bytes(4, "little"))


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "table"},
        {"n_features": 3},
        {"n_features": "2"},
        {"n_targets": 2},
        {"feature_names": ["a", "a"]},
        {"feature_names": [1, 2]},
        {"alpha": -1.0},
        {"cov": "HC9"},
        {"has_intercept": None},
        {"arrays": None},
        {"arrays": []},
        {"arrays": [["coef", "|O", [1]]]},
        {"arrays": [["coef", "<f8", [10**15]]]},
        {"arrays": [["coef", "<f8", [-1]]]},
    ],
    ids=str,
)
def test_fields_that_disagree(saved, change):
    _rewrite(saved, lambda header: header.update(change))
    with pytest.raises(ValueError, match="is truncated or corrupt"):
        gramfit.load(saved)


def test_an_unknown_field_is_ignored(saved):
    coef = gramfit.load(saved).coef
    _rewrite(saved, lambda header: header.update(note="from elsewhere", alpha=0))
    np.testing.assert_array_equal(gramfit.load(saved).coef, coef)


# The files in saved/ were written once from these rows, and must open for ever. Never rewrite them.
KEPT = Path(__file__).with_name("saved")
ROW = np.arange(30)
FEATURES = pd.DataFrame({"a": ROW % 7 + 1e6, "b": ROW**2 % 11 / 8, "c": ROW % 2 * 1.0})
TARGETS = pd.DataFrame({"u": 2 * (ROW % 7) + ROW**3 % 5, "v": ROW % 4 + ROW / 16})
WEIGHTS = ROW % 3 + 1
TRAP = FEATURES.assign(d=1 - FEATURES.c)
LONE = FEATURES.assign(d=ROW == 7)
KEPT_FITS = {
    "classical": (FEATURES, TARGETS.u, {"weights": WEIGHTS}),
    "cluster": (TRAP, TARGETS, {"cov": "cluster", "clusters": ROW // 3}),
    "ridge": (FEATURES, TARGETS.u, {"alpha": 2.0}),
    "cg": (FEATURES, TARGETS.u, {"solver": "cg"}),
}


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
@pytest.mark.parametrize("name", KEPT_FITS)
def test_a_version_1_fit_still_opens(either_backend, name):
    X, y, options = KEPT_FITS[name]
    loaded = everything(gramfit.load(KEPT / f"v1-{name}.gramfit"), X)
    for key, value in everything(gramfit.fit(X, y, **options), X).items():
        if np.asarray(value).dtype.kind == "f":
            np.testing.assert_allclose(loaded[key], value, rtol=1e-7, err_msg=key)
        elif key not in ("digits", "passes", "solver", "summary"):  # these tell how it was solved
            assert loaded[key] == value, key
    assert loaded["digits"] is None


def test_version_1_moments_still_open(either_backend):
    moments = gramfit.load(KEPT / "v1-moments.gramfit")
    assert (moments.n_rows, moments.feature_names) == (20, ("a", "b", "c"))
    moments.update(FEATURES[20:], TARGETS.u[20:], WEIGHTS[20:])
    assert_promise(moments.fit(), FEATURES, TARGETS.u, weights=WEIGHTS)


def test_one_version_is_written(path):
    for saved in (gramfit.fit(FEATURES, TARGETS), Moments(), gramfit.load(KEPT / "v1-cg.gramfit")):
        saved.save(path)
        assert path.read_bytes().startswith(b"gramfit format 3\n")


@pytest.mark.filterwarnings("ignore::gramfit.RankWarning")
def test_a_version_2_fit_and_its_pickle_still_open(either_backend):
    expected = gramfit.fit(LONE, TARGETS, cov="HC3").stderr
    assert np.isnan(expected[:, 0]).tolist() == [False] * 4 + [True]
    pickled = (KEPT.with_name("pickles") / "v2-lone-row.pickle").read_bytes()
    for fit in (gramfit.load(KEPT / "v2-lone-row.gramfit"), pickle.loads(pickled)):
        np.testing.assert_allclose(fit.stderr, expected, rtol=1e-7)


def test_a_negative_sum_of_squares_is_refused(saved):
    with saved.open("rb") as file:
        header, arrays = read_container(file, "saved")
    with saved.open("wb") as file:
        write_container(file, header, arrays | {"rss": -1 - arrays["rss"]})
    with pytest.raises(ValueError, match="is truncated or corrupt: 'rss'"):
        gramfit.load(saved)


def test_a_covariance_that_is_not_finite_has_no_f_test(either_backend, rng, tmp_path):
    fit = gramfit.fit(rng.normal(size=(20, 2)), rng.normal(size=20), cov="HC1")
    fit._results.robust_cov[0, 1, 1] = np.nan
    fit.save(tmp_path / "model")
    assert np.isnan(gramfit.load(tmp_path / "model").f_statistic)

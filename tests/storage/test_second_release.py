"""What the second release saved or pickled still opens, and gives the values that it gave."""

import json
import pickle

import joblib
import pytest

import gramfit
from support.second_release import FOLDER, observe
from support.stored import assert_values, needs

VALUES = json.loads((FOLDER / "values.json").read_text())


def samples(suffix):
    """A file names no library, but a pickle may."""
    for path in sorted(FOLDER.glob(f"*.{suffix}")):
        named = [name for name in ("numpy", "pandas") if name.encode() in path.read_bytes()]
        marks = [] if suffix == "gramfit" else list(map(needs, named))
        yield pytest.param(path, marks=marks, id=path.stem)


def check(path, thing):
    assert_values(observe, path.stem, thing, VALUES[path.stem])


@pytest.mark.parametrize("path", list(samples("pickle")))
def test_a_pickle_opens_and_pickles_again(path):
    thing = pickle.loads(path.read_bytes())
    again = pickle.dumps(thing)
    check(path, thing)
    check(path, pickle.loads(again))


@pytest.mark.parametrize("path", list(samples("gramfit")))
def test_a_file_opens_and_saves_again(either_backend, tmp_path, path):
    saved = gramfit.load(path)
    saved.save(tmp_path / "again")
    check(path, saved)
    check(path, gramfit.load(tmp_path / "again"))


@pytest.mark.parametrize("path", list(samples("joblib")))
def test_a_joblib_file_opens(path):
    check(path, joblib.load(path))


def test_every_sample_is_there():
    assert {path.stem for path in FOLDER.iterdir()} == {*VALUES, "values"}

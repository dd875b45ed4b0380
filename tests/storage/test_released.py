"""What the first release wrote still opens, and gives the values that it gave."""

import json
import pickle

import joblib
import pytest

import gramfit
from support import released
from support.interpreter import run_python
from support.released import PICKLES, SAVED
from support.stored import assert_values, needs

VALUES = json.loads((PICKLES / "values.json").read_text())


def sample(name):
    return pytest.param(name, marks=[needs("formulaic")] * name.startswith("formula"))


def unpickle(name):
    with open(PICKLES / f"{name}.pickle", "rb") as file:
        return pickle.load(file)


def assert_released_values(name, thing):
    assert_values(released.observe, name, thing, VALUES[name])


@needs("numpy")
@pytest.mark.parametrize("name", list(map(sample, VALUES)))
def test_a_pickle_opens_and_pickles_again(either_backend, name):
    assert_released_values(name, unpickle(name))
    assert_released_values(name, pickle.loads(pickle.dumps(unpickle(name))))


@needs("numpy")
@pytest.mark.parametrize("name", ["fit-cluster", "estimator-Ridge-partial"])
def test_a_joblib_file_opens(name):
    assert_released_values(name, joblib.load(PICKLES / f"{name}.joblib"))


@needs("numpy")
@pytest.mark.parametrize("name", [name for name in VALUES if name.startswith(("fit", "moments"))])
def test_a_saved_file_opens_and_its_pickle_saves_the_same(either_backend, tmp_path, name):
    kept, path = SAVED / f"v1-{name}.gramfit", tmp_path / "again"
    assert_released_values(name, gramfit.load(kept))
    unpickle(name).save(path)
    content = path.read_bytes()
    assert_released_values(name, gramfit.load(path))
    gramfit.load(kept).save(path)
    assert path.read_bytes() == content


@needs("numpy")
def test_a_fit_with_no_error_estimate_claims_no_digits():
    for fit in (unpickle("fit-hard"), gramfit.load(SAVED / "v1-fit-hard.gramfit")):
        assert fit.digits is None
        assert pickle.loads(pickle.dumps(fit)).digits is None


@needs("numpy")
@needs("formulaic")
@pytest.mark.parametrize("kind", ["categories", "contrasts", "scaled", "splines", "weights"])
def test_a_formula_fit_becomes_a_fit_that_saves(tmp_path, kind):
    fit = unpickle(name := f"formula-{kind}")
    assert type(fit) is gramfit.Fit
    fit.save(tmp_path / "model")
    assert_released_values(name, gramfit.load(tmp_path / "model"))


@needs("numpy")
def test_old_names_load_on_first_use_in_a_fresh_process():
    code = f"""
        import pickle, sys
        import gramfit
        print("gramfit.model" in sys.modules)
        with open({str(PICKLES / "moments-merged.pickle")!r}, "rb") as file:
            print(pickle.load(file).n_rows)
    """
    assert run_python(code).split() == ["False", "30"]
    code = f"""
        import pickle
        with open({str(PICKLES / "fit-cluster.pickle")!r}, "rb") as file:
            print(pickle.load(file).n_rows)
    """
    assert run_python(code) == "30"


@needs("numpy")
def test_a_pickle_opens_when_its_modules_have_lost_its_classes():
    code = f"""
        import pickle, sys
        import gramfit
        from gramfit.storage import migration
        for old, names in migration._OLD_NAMES.items():
            for name, place in names.items():
                if isinstance(place, type):
                    vars(sys.modules.get(f"gramfit.{{old}}", pickle)).pop(name, None)
        migration.answer_old_names()
        with open({str(PICKLES / "fit-cluster.pickle")!r}, "rb") as file:
            print(pickle.load(file).n_rows)
    """
    assert run_python(code) == "30"


def test_a_module_that_never_existed_is_not_found():
    with pytest.raises(ModuleNotFoundError, match=r"gramfit\.model\.absent"):
        import gramfit.model.absent  # noqa: F401

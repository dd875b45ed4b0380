"""New pickles hold the saved format, lose nothing and name no private class."""

import copy
import dataclasses
import io
import pickle
import pickletools
import warnings

import joblib
import numpy as np
import pytest

import gramfit
import gramfit.sklearn
from support import released
from support.released import X, Y

PUBLIC = {
    *(f"gramfit.{name}" for name in gramfit.__all__),
    *(f"gramfit.sklearn.{name}" for name in gramfit.sklearn.__all__),
    "gramfit.storage.pickles.restore",
}


def through_joblib(thing):
    joblib.dump(thing, file := io.BytesIO())
    file.seek(0)
    return joblib.load(file)


COPIES = {
    "pickle": lambda thing: pickle.loads(pickle.dumps(thing, pickle.HIGHEST_PROTOCOL)),
    "protocol 2": lambda thing: pickle.loads(pickle.dumps(thing, 2)),
    "joblib": through_joblib,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
}


@pytest.fixture(scope="module", params=["numpy", "native"])
def samples(request):
    if request.param == "native" and not gramfit.info()["available_isas"]:
        pytest.skip("this install has no compiled core")
    with gramfit.config_context(backend=request.param):
        return released.samples()


def names_in(thing):
    # Protocol 3 spells out each name where it is used.
    found = pickletools.genops(pickle.dumps(thing, 3))
    return {name.replace(" ", ".") for code, name, _ in found if code.name == "GLOBAL"}


def fields_of(value):
    """Every field, however deep and however private, but not what is cached."""
    if isinstance(value, gramfit.Fit):
        return fields_of(value._results)
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare]
        return {name: fields_of(getattr(value, name)) for name in names}
    if isinstance(value, tuple):
        return list(map(fields_of, value))
    if isinstance(value, np.ndarray) and not value.size:
        return []
    if type(value).__module__.startswith("gramfit"):
        return {name: fields_of(each) for name, each in vars(value).items() if name != "_factor"}
    return value


def test_no_private_name_is_pickled(samples):
    assert "gramfit.storage.pickles.restore" in names_in(samples["path-one"])
    for name, thing in samples.items():
        if name not in ("error-too-large", "error-estimator"):  # whose own classes are private
            assert {n for n in names_in(thing) if n.startswith("gramfit")} <= PUBLIC, name


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_every_field(samples, how):
    for name, thing in samples.items():
        if not name.startswith("functions"):
            twin = COPIES[how](thing)
            assert type(twin) is type(thing)
            np.testing.assert_equal(fields_of(twin), fields_of(thing), err_msg=name)


@pytest.mark.parametrize("how", ["pickle", "deepcopy"])
def test_a_formula_keeps_what_it_learnt(samples, how):
    rows = released.FRAME[4:9]
    for name, fit in samples.items():
        if name.startswith("formula"):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                expected, actual = fit.predict(rows), COPIES[how](fit).predict(rows)
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def test_a_pickle_holds_the_saved_file(samples, tmp_path):
    for name, thing in samples.items():
        if name.startswith(("fit", "moments")):
            thing.save(tmp_path / name)
            assert (tmp_path / name).read_bytes() in pickle.dumps(thing), name


class Tagged(gramfit.Moments):
    pass


def test_a_subclass_and_its_attributes_are_kept():
    moments = Tagged().update(X, Y)
    moments.tag = "east"
    twin = COPIES["pickle"](moments)
    assert (type(twin), twin.tag, twin.n_rows) == (Tagged, "east", len(X))


def test_pickling_leaves_an_estimator_as_it_was():
    model = gramfit.sklearn.Ridge().partial_fit(X, Y)
    before = fields_of(model)
    pickle.dumps(model)
    np.testing.assert_equal(fields_of(model), before)


def test_a_damaged_pickle_is_seen():
    content = pickle.dumps(gramfit.fit(X, Y)).replace(b'"precision"', b'"frequency"')
    with pytest.raises(ValueError, match="This pickle is truncated or corrupt"):
        pickle.loads(content)

"""The core gives labels the codes that the reference does, on any number of threads."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gramfit.backends.labels import Texts
from gramfit.backends.reference import ReferenceBackend

native = pytest.importorskip("gramfit.backends.native", reason="this install has no compiled core")
reference = ReferenceBackend()


def cores():
    return [native.NativeBackend("baseline", threads) for threads in (1, 2, 5)]


def near_twins():
    """Of each size that is read in its own way, and differing in each place."""
    changed = [f"{'a' * i}b{'a' * (size - i - 1)}" for size in range(35) for i in range(size)]
    return [*changed, *("a" * size for size in range(35)), "a\0b", "\xe9", "\u20ac", "\U0001f600"]


def in_chunks(kind):
    return lambda v: pa.chunked_array([pa.array(["x", *v[:9]], kind)[1:], [], v[9:]], kind)


FORMS = {
    "string": in_chunks(pa.string()),
    "large binary": in_chunks(pa.large_binary()),
    "view": in_chunks(pa.string_view()),
    "polars": lambda v: pl.concat([pl.Series(v[:9]), pl.Series(v[9:])], rechunk=False)[1:],
    "U": lambda v: np.array([each or "" for each in v], ">U35")[::2],
    "S": lambda v: np.array([(each or "").encode() for each in v]),
}


def assert_same(found, expected):
    assert_array_equal(found[0], expected[0], strict=True)
    assert found[1].split() == expected[1].split()


@pytest.fixture
def texts(rng):
    pool = np.array([*near_twins(), None], object)
    return rng.choice(pool, 3000).repeat(rng.integers(1, 4, 3000)).tolist()


@pytest.mark.parametrize("form", FORMS)
def test_text_in_each_layout(texts, form):
    columns = [FORMS[form](texts), Texts.of([b"new", b"", b"a\0"])]
    assert_same(cores()[0].code_texts(columns), reference.code_texts(columns))


def test_objects(texts):
    values = np.array([*texts, np.nan, "a\0"], object)
    assert_same(cores()[0].code_objects(values), reference.code_objects(values))
    for backend in cores()[0], reference:
        assert backend.code_objects(np.array(["a", 1.0], object)) is None


@pytest.mark.parametrize("count", [1, 7, 90_000])
def test_the_thread_count_changes_no_code(rng, count):
    values = rng.choice(rng.integers(-(2**63), 2**63 - 1, count), 340_000)
    values[100_000:200_000].sort()
    codes, levels = reference.code_integers(values)
    as_text = pa.chunked_array([pa.array(values, mask=codes == codes.max()).cast(pa.string())])
    for core in cores():
        for found, expected in zip(core.code_integers(values), (codes, levels), strict=True):
            assert_array_equal(found, expected, strict=True)
        assert_array_equal(core.code_texts([as_text])[0], np.where(codes == codes.max(), -1, codes))
        assert_array_equal(core.label_finder(levels[1:])(values), codes - 1)
        for pair in zip(
            core.narrow_integers(values), reference.narrow_integers(values), strict=True
        ):
            assert_array_equal(*pair)


def test_finding_text():
    known, labels = (Texts.of([v.encode() for v in near_twins()[::step]]) for step in (2, -1))
    assert_array_equal(
        cores()[0].label_finder(known)(labels), reference.label_finder(known)(labels)
    )


@pytest.mark.parametrize(
    "column",
    [
        (np.array([0, 3]), b"ab"),
        (np.array([1, 0]), b"ab"),
        (np.array([-1, 0]), b"ab"),
        (np.array([], np.int64), b""),
        (np.array([0, 1], np.int32), b"ab"),
        np.ones(3),
        np.ones(3, np.int32),
        np.ones(6, np.int64)[::2],
        np.array([["a"]]),
        pa.chunked_array([[1]]),
    ],
)
def test_wrong_columns_are_refused(column):
    engine = cores()[0].engine
    for call in lambda: engine.code_labels((column,)), lambda: engine.label_finder(column):
        with pytest.raises((TypeError, ValueError)):
            call()
    with pytest.raises((TypeError, ValueError)):
        engine.code_objects(column)

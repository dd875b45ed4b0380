from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse

import gramfit
from support.memory import peak_growth
from support.problems import assert_promise, easy

pytestmark = pytest.mark.usefixtures("backend")


def assert_same_fit(fit, expected):
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-11)
    np.testing.assert_allclose(fit.rss, expected.rss, rtol=1e-10)
    assert fit.n_rows == expected.n_rows


def unaligned(X):
    view = np.ndarray(X.shape, X.dtype, bytearray(X.nbytes + 1), offset=1)
    view[:] = X
    return view


VIEWS = {
    "fortran": np.asfortranarray,
    "reversed": lambda X: np.flip(np.flip(X).copy()),
    "offset": lambda X: np.pad(X, 3, constant_values=np.nan)[(slice(3, -3),) * X.ndim],
    "every other": lambda X: np.repeat(X, 2, axis=-1)[..., ::2],
    "unaligned": unaligned,
    "swapped bytes": lambda X: X.astype(X.dtype.newbyteorder()),
    "long double": lambda X: X.astype(np.longdouble),
    "objects": lambda X: X.astype(object),
    "masked with no gaps": np.ma.masked_invalid,
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_read_only_view_gives_the_fit_of_a_copy(rng, view):
    X, y = easy(rng, 333, 9)
    weights = rng.uniform(1, 2, 333)
    views = [VIEWS[view](values.copy()) for values in (X, y, weights)]
    for values in views:
        values.flags.writeable = False
    fit, expected = gramfit.fit(*views[:2], weights=views[2]), gramfit.fit(X, y, weights=weights)
    assert_same_fit(fit, expected)
    np.testing.assert_allclose(fit.predict(views[0]), expected.predict(X), rtol=1e-12)


@pytest.mark.parametrize("dtype", [*"bBhHiIlL", "?", "e", "f"])
def test_small_types_do_not_wrap_around(rng, dtype):
    top = np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 2
    X = (rng.uniform(0, 0.99, (300, 3)) * top).astype(int if dtype == "?" else dtype).astype(dtype)
    y = X[::-1, 0]
    assert_same_fit(gramfit.fit(X, y), gramfit.fit(X.astype(float), y.astype(float)))


def test_lists_and_one_feature():
    fit = gramfit.fit([1, 2, 3], [Decimal(3), 5, 7.0])
    assert (fit.coef.tolist(), fit.intercept) == ([2.0], 1.0)
    assert fit.predict([[4], [5]]).tolist() == fit.predict([4, 5]).tolist() == [9, 11]


def test_float32_far_from_zero(rng):
    X = (1000 + rng.standard_normal((300_000, 3))).astype(np.float32)
    y = (X @ [1, 2, 3] + rng.standard_normal(len(X))).astype(np.float32)
    expected = np.linalg.lstsq(np.c_[X - 1000.0, np.ones(len(X))], y - 6000.0, rcond=None)[0]
    np.testing.assert_allclose(gramfit.fit(X, y).coef, expected[:3], rtol=1e-11)


@pytest.mark.parametrize("order", ["C", "F"])
def test_offsets_past_two_to_the_31(rng, tmp_path, order):
    X, y = easy(rng, 40, 12)
    X, step = X.astype(np.float32), 2**31 // (8 if order == "F" else 32)
    shape = (40, step) if order == "C" else (step, 12)
    view = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=shape, order=order)[:40, :12]
    view[:] = X
    assert np.dot(view.strides, (39, 11)) > 4 * 2**31
    assert_same_fit(gramfit.fit(view, y), gramfit.fit(X, y))
    (tmp_path / "sparse").unlink()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, np.ma.masked])
@pytest.mark.parametrize(
    ("argument", "where"),
    [("X", "row 141, column 3"), ("y", "row 141"), ("weights", "row 141")],
)
@pytest.mark.parametrize("solver", ["auto", "cg"])
def test_bad_values_are_located(rng, value, argument, where, solver):
    data = dict(zip(("X", "y", "weights"), (*easy(rng), np.ones(200)), strict=True))
    if value is np.ma.masked:
        data[argument] = np.ma.array(data[argument])
    data[argument][(141, 3) if argument == "X" else 141] = value
    with pytest.raises(ValueError, match=f"^{argument} has (NaN|-?inf) at {where}"):
        gramfit.fit(**data, solver=solver)
    if value is not np.ma.masked and np.isinf(value):
        with pytest.raises(ValueError, match="inf"):
            gramfit.fit(**data, solver=solver, missing="drop")
        return
    fit = gramfit.fit(**data, solver=solver, missing="drop")
    assert fit.n_dropped == 1
    assert_same_fit(fit, gramfit.fit(*(np.delete(data[name], 141, axis=0) for name in "Xy")))


def test_a_list_of_masked_rows_keeps_its_masks(rng):
    X, y = easy(rng)
    rows = list(np.ma.masked_equal(X, X[0, 2]))
    assert_same_fit(gramfit.fit(rows, y, missing="drop"), gramfit.fit(X[1:], y[1:]))


def test_rows_of_weight_zero_may_hold_anything(rng):
    X, y = easy(rng)
    expected = gramfit.fit(X[1::2], y[1::2])
    X[::2], y[::4] = [np.nan, np.inf, 1e308, 0, 1], np.nan
    assert_same_fit(gramfit.fit(X, y, weights=np.arange(200) % 2), expected)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e160, 1e300])
@pytest.mark.parametrize("argument", ["X", "y"])
def test_squares_out_of_range_name_their_column(rng, scale, argument):
    X, y = easy(rng)
    (X[:, 2] if argument == "X" else y)[:] *= scale
    column = 2 if argument == "X" else 0
    with pytest.raises(ValueError, match=f"{argument} column {column} has values so"):
        gramfit.fit(X, y)


@pytest.mark.parametrize("scale", [1e-130, 1e130])
def test_extreme_units_within_range(rng, scale):
    X, y = easy(rng, 30, 3)
    X[:, 2] *= scale
    assert_promise(gramfit.fit(X, y), X, y)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": np.ones((3, 2), complex)}, TypeError, "complex"),
        ({"X": [["1", "2"]] * 3}, TypeError, "text"),
        ({"X": np.array([[1, "2"]] * 3, dtype=object)}, TypeError, "text"),
        ({"X": np.arange(3).astype("datetime64[D]")}, TypeError, "dates"),
        ({"y": scipy.sparse.eye(3)}, TypeError, "toarray"),
        ({"X": [[1, 2], [3], [4, 5]]}, ValueError, "different lengths"),
        ({"X": np.ones((3, 2, 2))}, ValueError, "1 or 2 dimensions"),
        ({"X": np.ones((3, 0))}, ValueError, "no columns"),
        ({"X": np.ones((0, 2)), "y": []}, ValueError, "no rows"),
        ({"y": [1, 2]}, ValueError, "X has 3 rows but y has 2"),
        ({"y": None}, TypeError, "y must be"),
        ({"y": [np.nan] * 3, "missing": "drop"}, ValueError, "all 3 have a missing value"),
        ({"weights": [1, -1, 1]}, ValueError, "negative value -1.0 at row 1"),
        ({"weights": [0, 0, 0]}, ValueError, "all weights are zero"),
        ({"weights": np.ones((3, 2))}, ValueError, "one number for each row"),
        ({"alpha": -1}, ValueError, "alpha"),
        ({"solver": "svd"}, ValueError, "solver"),
        ({"refine": "yes"}, ValueError, "refine"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        gramfit.fit(**{"X": [1.0, 2, 4], "y": [1.0, 3, 2], **change})


@pytest.mark.parametrize("kind", ["float32", "float16", "drop", "refine"])
@pytest.mark.sweep
def test_x_is_not_copied(kind):
    setup = f"""
        kind, X = {kind!r}, np.tile(rng.standard_normal((1000, 16)), (800, 1))
        y = X[:, 0] ** 2
        X = X.astype(kind if kind.startswith("float") else float)
        X[::1000, 3] = np.nan if kind == "drop" else 0
        options = dict(missing="drop" if kind == "drop" else "raise", refine=kind == "refine")
        gramfit.fit(X[:5000], y[:5000], **options)
    """
    # One copy in float32 would take twice this.
    assert peak_growth(setup, "gramfit.fit(X, y, **options)") < 800_000 * 16 * 2

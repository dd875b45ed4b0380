"""Comparing what a release stored with the values that it gave."""

import warnings
from importlib.metadata import version

import numpy as np
import pytest

# A pickle opens only with libraries as new as those that it names.
_MADE_WITH = {"numpy": (2, 0), "formulaic": (1, 2), "pandas": (3, 1)}


def _version(library):
    return tuple(map(int, version(library).split(".")[:2]))


def needs(library):
    too_old = _version(library) < _MADE_WITH[library]
    return pytest.mark.skipif(too_old, reason=f"the samples were pickled with a newer {library}")


def assert_values(observe, name, thing, released):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        values = observe(name, thing)
    assert values.keys() == released.keys()
    for key, expected in released.items():
        if isinstance(expected, dict) and np.asarray(expected["values"]).dtype.kind == "f":
            assert isinstance(values[key], dict), f"{key} raised {values[key]}"
            assert values[key]["shape"] == expected["shape"], key
            # Statistics are computed anew, and rounding in them grows with the condition number.
            rtol = 1e-6 if name.endswith("hard") else 1e-9
            # That key holds an interval, and older SciPy finds t's quantile only to 1e-8.
            atol = 1e-7 if key == "mean" and _version("scipy") < (1, 17) else 0
            np.testing.assert_allclose(
                values[key]["values"], expected["values"], rtol, atol, err_msg=key
            )
        else:
            assert values[key] == expected, key

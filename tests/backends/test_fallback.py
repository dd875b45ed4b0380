"""A copy of the package with its compiled core missing, or broken."""

import os
import shutil
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import gramfit
from support.interpreter import run_python

FITS = """
    import warnings
    import numpy as np
    import gramfit

    X = np.random.default_rng(0).standard_normal((250_000, 4))
    y = X @ [1, 2, 3, 4]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for rows in [100, len(X), len(X)]:
            assert np.allclose(gramfit.fit(X[:rows], y[:rows]).coef, [1, 2, 3, 4])
            print(len(caught), end=" ")
    print(gramfit.info()["backend"], gramfit.info()["available_isas"])
    for warning in caught:
        print(warning.category.__name__, warning.filename, warning.message)
"""


@pytest.fixture
def run_without_core(tmp_path):
    compiled = shutil.ignore_patterns(*(f"*{suffix}" for suffix in EXTENSION_SUFFIXES))
    shutil.copytree(Path(gramfit.__file__).parent, tmp_path / "gramfit", ignore=compiled)
    # -S keeps out the import hook of an editable install, which would find the real core.
    options = {"command": (sys.executable, "-S"), "PYTHONPATH": os.pathsep.join(sys.path)}
    return lambda code, **variables: run_python(code, folder=tmp_path, **options, **variables)


def test_the_first_large_fit_warns_once_and_says_what_to_do(run_without_core):
    counts, warning = run_without_core(FITS).splitlines()
    assert counts == "0 1 1 numpy []"
    assert warning.startswith("FallbackWarning <string> ")
    assert "pip install" in warning


def test_asking_for_numpy_silences_the_warning(run_without_core):
    assert run_without_core(FITS, GRAMFIT_BACKEND="numpy") == "0 0 0 numpy []"


def test_asking_for_the_missing_core_raises(run_without_core):
    with pytest.raises(AssertionError, match=r"ValueError: .* no compiled core"):
        run_without_core(FITS, GRAMFIT_BACKEND="native")


def test_a_broken_core_raises_rather_than_falls_back(run_without_core, tmp_path):
    (tmp_path / "gramfit" / f"_gramfit_core{EXTENSION_SUFFIXES[0]}").write_bytes(b"truncated")
    with pytest.raises(AssertionError, match=r"ImportError: .*_gramfit_core"):
        run_without_core("import gramfit")

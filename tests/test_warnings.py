"""In this suite our own warnings are errors, by one filter that needs them to share a class."""

import warnings

import pytest

import gramfit
from gramfit._errors import warn

OURS = [getattr(gramfit, name) for name in gramfit.__all__ if name.endswith("Warning")]


@pytest.mark.parametrize("category", [UserWarning, *OURS])
def test_our_warnings_are_errors(category):
    with pytest.raises(category):
        warn("Some words.", category)


@pytest.mark.parametrize("category", [UserWarning, DeprecationWarning, FutureWarning])
def test_those_of_other_libraries_are_errors_only_on_request(request, category):
    if request.config.getoption("pythonwarnings"):
        pytest.skip("-W was given")
    with warnings.catch_warnings(record=True) as caught:
        warnings.warn("Some words.", category, stacklevel=1)
    assert len(caught) == 1

import gc
import os
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

import gramfit

ISAS = gramfit.info()["available_isas"]


def in_full(config):
    return "sweep" in config.option.markexpr


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: has many slow cases, which `-m sweep` runs in full")
    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=30 if in_full(config) else 10,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected lives to the end, so the garbage collector can skip it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    """Unless sweeps are asked for, each keeps a fixed third of its cases."""
    if in_full(config):
        for item in items:
            if "seeds" in item.fixturenames or is_hypothesis_test(item.obj):
                item.add_marker("sweep")
        return
    sweeps = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sweep"):
            sweeps[item.function].append(item)
    left_out = {
        item
        for cases in sweeps.values()
        for item in random.Random(0).sample(cases, 2 * len(cases) // 3)
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def use(name):
    if name == "numpy":
        return gramfit.config_context(backend="numpy")
    return gramfit.config_context(backend="native", isa=name)


@pytest.fixture(params=["numpy", *ISAS])
def backend(request):
    """Runs a test on the NumPy back end and on each instruction set."""
    with use(request.param):
        yield request.param


@pytest.fixture(params=["numpy", *ISAS[:1]])
def either_backend(request):
    """For slow tests of code above the kernels: NumPy, and the best instruction set."""
    with use(request.param):
        yield request.param


@pytest.fixture(params=ISAS or [None])
def native(request):
    """Runs a test on each instruction set."""
    if request.param is None:
        pytest.skip("this install has no compiled core")
    with use(request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def seeds(request):
    """Like `range`, but only the first third unless sweeps are asked for."""
    return lambda count: range(count if in_full(request.config) else count // 3)


@pytest.fixture(scope="session")
def public_data():
    """The folder of NIST and real data sets, which are not ours to ship."""
    if named := os.environ.get("GRAMFIT_TEST_DATA"):
        assert Path(named).is_dir(), f"GRAMFIT_TEST_DATA names no folder: {named}"
        return Path(named)
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set GRAMFIT_TEST_DATA to their folder")
    return folder

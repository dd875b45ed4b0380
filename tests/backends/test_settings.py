import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import threadpoolctl

import gramfit
from gramfit import config_context, info
from gramfit.backends.reference import ReferenceBackend
from gramfit.backends.settings import current_backend
from support.interpreter import SETTINGS, run_python

ISAS = info()["available_isas"]
compiled = pytest.mark.skipif(not ISAS, reason="this install has no compiled core")


@pytest.fixture(autouse=True)
def _default_environment(monkeypatch):
    for name in SETTINGS:
        monkeypatch.delenv(name, raising=False)


def pool_sizes(api):
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == api}


@compiled
def test_the_default_is_the_best_instruction_set():
    assert ISAS in (
        ["avx512", "avx2", "baseline"],
        ["avx2", "baseline"],
        ["neon", "baseline"],
        ["baseline"],
    )
    wanted = {"backend": "native", "isa": ISAS[0], "version": gramfit.__version__}
    assert wanted.items() <= info().items()
    assert not isinstance(current_backend(), ReferenceBackend)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_thread_count_is_that_of_the_usable_cores(monkeypatch):
    monkeypatch.setattr("gramfit.backends.threads.cpu_quota", lambda: float("inf"))
    cores = os.sched_getaffinity(0)
    assert info()["n_threads"] == len(cores)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert info()["n_threads"] == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_the_environment_selects_numpy(monkeypatch):
    monkeypatch.setenv("GRAMFIT_BACKEND", " NumPy ")
    assert (info()["backend"], info()["isa"]) == ("numpy", None)
    assert isinstance(current_backend(), ReferenceBackend)


@pytest.mark.parametrize("isa", ISAS)
def test_the_environment_selects_an_instruction_set(monkeypatch, isa):
    monkeypatch.setenv("GRAMFIT_ISA", isa.upper())
    assert info()["isa"] == isa


@pytest.mark.parametrize(
    ("ours", "openmp", "wanted"), [("5", "7", 5), ("", "7", 7), ("", "7,2", 7), (" 5 ", "x", 5)]
)
def test_our_thread_variable_comes_before_openmp(monkeypatch, ours, openmp, wanted):
    monkeypatch.setenv("GRAMFIT_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert info()["n_threads"] == wanted


@pytest.mark.parametrize("value", ["0", "-1", "many", ""])
def test_an_unusable_openmp_variable_is_ignored(monkeypatch, value):
    default = info()["n_threads"]
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert info()["n_threads"] == default


@compiled
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GRAMFIT_BACKEND", "cuda"),
        ("GRAMFIT_ISA", "mmx"),
        ("GRAMFIT_NUM_THREADS", "0"),
        ("GRAMFIT_NUM_THREADS", "1.5"),
    ],
)
def test_a_bad_variable_is_named_with_its_value(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        gramfit.fit([0, 1, 2], [1, 3, 4])


@compiled
def test_contexts_nest_and_come_before_the_environment(monkeypatch):
    monkeypatch.setenv("GRAMFIT_BACKEND", "numpy")
    monkeypatch.setenv("GRAMFIT_NUM_THREADS", "5")
    before = info()
    with config_context(backend="native", n_threads=3):
        outer = info()
        assert (outer["backend"], outer["n_threads"]) == ("native", 3)
        with config_context(isa="baseline"):
            assert info() == outer | {"isa": "baseline"}
        assert info() == outer
    assert info() == before


def test_a_context_ends_with_an_error_too():
    before = info()
    with pytest.raises(KeyError), config_context(backend="numpy", n_threads=97):
        raise KeyError
    assert info() == before


def test_a_context_does_not_reach_other_threads():
    before = info()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(info).result()
        with config_context(backend="numpy"):
            assert pool.submit(info).result() == before


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("backend", "cuda", ValueError),
        ("isa", "mmx", ValueError),
        ("n_threads", 0, ValueError),
        ("n_threads", 1.5, TypeError),
        ("n_threads", True, TypeError),
    ],
)
def test_a_bad_argument_is_named(name, value, error):
    with pytest.raises(error, match=name), config_context(**{name: value}):
        pass


def test_on_numpy_a_context_limits_blas():
    before = pool_sizes("blas")
    if not before:
        pytest.skip("threadpoolctl cannot control this NumPy's BLAS")
    with config_context(backend="numpy", n_threads=1):
        assert pool_sizes("blas") == {1}
    assert pool_sizes("blas") == before


def test_a_blas_that_loads_later_is_limited_too():
    code = """
        import gramfit, threadpoolctl
        with gramfit.config_context("numpy", n_threads=1):
            import scipy.linalg
        with gramfit.config_context("numpy", n_threads=1):
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            print(all(pool["num_threads"] == 1 for pool in pools))
    """
    assert run_python(code, OPENBLAS_NUM_THREADS="2") == "True"


@compiled
@pytest.mark.parametrize("api", [None, "gramfit"])
def test_threadpoolctl_sees_and_limits_the_core(monkeypatch, api):
    monkeypatch.setenv("GRAMFIT_NUM_THREADS", "5")
    assert pool_sizes("gramfit") == {5}
    with threadpoolctl.threadpool_limits(1, api):
        assert info()["n_threads"] == 1
        with config_context(n_threads=3):
            assert info()["n_threads"] == 3
    monkeypatch.setenv("GRAMFIT_NUM_THREADS", "7")
    assert info()["n_threads"] == 7


@compiled
@pytest.mark.parametrize("value", ["0", "-1", "many"])
def test_a_bad_thread_variable_breaks_only_our_calls(monkeypatch, value):
    default = info()["n_threads"]
    monkeypatch.setenv("GRAMFIT_NUM_THREADS", value)
    with threadpoolctl.threadpool_limits(1):
        assert pool_sizes("gramfit") == {1}
    assert pool_sizes("gramfit") == {default}
    with pytest.raises(ValueError, match="GRAMFIT_NUM_THREADS"):
        gramfit.fit([0, 1, 2], [1, 3, 4])

"""Threads inside a call, and calls beside other threads, processes and signals."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gramfit
from support.interpreter import run_python
from support.problems import easy

compiled = pytest.mark.skipif(
    not gramfit.info()["available_isas"], reason="this install has no compiled core"
)

# One row seen 2**40 times: a call on it lasts for hours, and needs no memory.
ENDLESS = """
    import os, signal, threading, time
    import numpy as np
    import gramfit
    from gramfit._doubled import Doubled
    from gramfit.backends.protocol import Iterates, QuadraticForm, Regression, Rows
    from gramfit.backends.protocol import StepRule, StopRule
    from gramfit.backends.settings import current_backend

    def endless(d):
        return np.broadcast_to(np.arange(d, dtype=float), (2**40, d))

    def rows(d):
        return Rows(endless(d), endless(1), None), np.zeros(d + 1)
"""


@compiled
@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 16}, {"batch_size": 20_000}],
    ids=["full batch", "small batches", "shared batches"],
)
@pytest.mark.usefixtures("always_share")
def test_descent_gives_the_same_bits_for_any_thread_count(rng, options):
    X, y = easy(rng, 30_000, 33)
    results = set()
    for threads in [1, 2, 3, 8]:
        with gramfit.config_context(backend="native", n_threads=threads):
            runs = gramfit.sweep(X, y, np.geomspace(1e-3, 1e-2, 5), max_epochs=2, tol=0, **options)
        results.add(np.array([run.coef for run in runs]).tobytes())
    assert len(results) == 1


@compiled
def test_fits_from_several_python_threads_agree_with_fits_in_turn(rng):
    problems = [easy(rng, n, d) for n, d in [(100_000, 7), (2000, 170), (50, 3)]] * 4

    def coefficients(problem):
        with gramfit.config_context(backend="native", n_threads=3):
            return gramfit.fit(*problem).coef

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(coefficients, problems))
    for problem, coef in zip(problems, together, strict=True):
        assert_array_equal(coef, coefficients(problem))


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_fits_after_its_parent():
    code = """
        import os, signal
        import numpy as np
        import gramfit

        data = np.random.default_rng(0).standard_normal((100_000, 9))
        before = gramfit.fit(data[:, 1:], data[:, 0]).coef
        if os.fork() == 0:
            signal.alarm(100)
            os._exit(int((gramfit.fit(data[:, 1:], data[:, 0]).coef != before).any()))
        print(os.wait()[1])
    """
    assert run_python(code, GRAMFIT_NUM_THREADS="3") == "0"


@compiled
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_python_runs_on_while_a_call_uses_the_threads_asked_for():
    code = """
    def count():
        return len(os.listdir("/proc/self/task"))

    before = count()
    call = lambda: current_backend().moments(*rows(8), centre=True)
    threading.Thread(target=call, daemon=True).start()
    while count() < before + 3:
        time.sleep(0.01)
    time.sleep(0.2)
    print(count() - before)
    """
    assert run_python(ENDLESS + code, GRAMFIT_NUM_THREADS="3") == "3"


@compiled
@pytest.mark.skipif(sys.platform != "linux", reason="reads threads in /proc")
def test_threads_sleep_between_calls_and_end_before_a_fork():
    code = """
    def helpers():
        return set(os.listdir("/proc/self/task")) - others

    def call():
        current_backend().moments(Rows(X, X[:, :1], None), np.zeros(9), centre=True)
        return helpers()

    def comes_true(condition):
        return any(condition() or time.sleep(0.01) for _ in range(3000))

    def asleep(thread):
        with open(f"/proc/self/task/{thread}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "S"

    X, others = endless(8)[:500_000], set(os.listdir("/proc/self/task"))
    first = call()
    print(len(first), comes_true(lambda: all(map(asleep, first))), call() == first)
    if os.fork() == 0:
        others = set(os.listdir("/proc/self/task"))
        os._exit(len(call()))
    print(os.waitstatus_to_exitcode(os.wait()[1]), comes_true(lambda: not helpers()))
    call()
    os.sched_setaffinity(0, one := {min(os.sched_getaffinity(0))})
    call()
    print(comes_true(lambda: len(helpers()) == 2))
    print(all(os.sched_getaffinity(int(thread)) == one for thread in call()))
    """
    printed = run_python(ENDLESS + code, GRAMFIT_NUM_THREADS="3", OPENBLAS_NUM_THREADS="1")
    assert printed.split() == ["2", "True", "True", "2", "True", "True", "True"]


@compiled
@pytest.mark.parametrize("threads", ["1", "3"])
def test_ctrl_c_stops_a_long_call_and_leaves_the_core_usable(threads):
    code = """
    backend, first, one, ones = current_backend(), np.zeros(1, np.int64), np.ones(1), np.ones(999)
    models = Doubled(np.ones((1, 9)), np.zeros((1, 9)))
    form = QuadraticForm(np.eye(999), ones[None], one)
    iterates = Iterates(*np.zeros((3, 1, 999)), *np.zeros((3, 1), np.int64))
    rules = StepRule(one, ones, 0.0, 0.0), StopRule(ones, -one, one * np.inf)
    calls = [
        lambda: gramfit.fit(endless(8), endless(1)),
        lambda: backend.moments(*rows(8), centre=True),
        lambda: backend.moments(*rows(300), centre=True),
        lambda: backend.residual_sums(*rows(8), models, first),
        lambda: backend.cross_product(endless(8), endless(8)),
        lambda: backend.gradient(Regression(*rows(8)[0], np.zeros(9), first), np.ones((1, 8))),
        lambda: backend.descend_quadratic(form, *rules, iterates, 10**7),
    ]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stopped = 0
    for call in calls:
        try:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            call()
        except KeyboardInterrupt:
            stopped += 1
    print(stopped, gramfit.fit([0, 1, 2], [1, 3, 5]).coef.round(9))
    """
    assert run_python(ENDLESS + code, GRAMFIT_NUM_THREADS=threads) == "7 [2.]"


@compiled
@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_ctrl_c_reaches_a_child_that_another_thread_forked():
    code = """
    def fork():
        if os.fork():
            return print(os.waitstatus_to_exitcode(os.wait()[1]))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.alarm(100)
        try:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            current_backend().moments(*rows(8), centre=True)
        except KeyboardInterrupt:
            os._exit(7)

    thread = threading.Thread(target=fork)
    thread.start()
    thread.join()
    """
    assert run_python(ENDLESS + code) == "7"


@compiled
@pytest.mark.parametrize("rows", [200_000, 2**40])
def test_python_may_exit_while_a_daemon_thread_is_in_a_call(rows):
    code = f"""
    class SlowExit:
        def __del__(self, sleep=time.sleep):
            sleep(0.3)

    def work(backend, rows):
        started.set()
        while True:
            backend.moments(rows, np.zeros(9), centre=True)

    # Python is already shutting down when it deletes a module.
    import sys
    sys.modules["slow_exit"] = SlowExit()
    started, data = threading.Event(), Rows(endless(8)[:{rows}], endless(1)[:{rows}], None)
    threading.Thread(target=work, args=(current_backend(), data), daemon=True).start()
    print(started.wait())
    """
    assert run_python(ENDLESS + code) == "True"


@compiled
@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' CPUs")
@pytest.mark.parametrize("first", ["gramfit", "sklearn.ensemble"])
def test_openmp_binding_leaves_the_helpers_every_cpu(first):
    pytest.importorskip("sklearn", reason="scikit-learn brings the OpenMP library")
    code = f"""
        import os
        cpus = os.sched_getaffinity(0)
        import {first}, sklearn.ensemble, gramfit, numpy
        from gramfit._gramfit_core import instruments
        bound, others = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
        instruments.always_share = True
        with gramfit.config_context(n_threads=2):
            gramfit.gram(numpy.ones((100_000, 8)))
        (helper,) = set(os.listdir("/proc/self/task")) - others
        print(len(bound), os.sched_getaffinity(0) == bound, gramfit.info()["n_threads"])
        import time
        end = time.monotonic() + 30
        while os.sched_getaffinity(int(helper)) != cpus and time.monotonic() < end:
            time.sleep(0.01)
        print(os.sched_getaffinity(int(helper)) == cpus)
    """
    free = run_python("import gramfit; print(gramfit.info()['n_threads'])")
    assert run_python(code, OMP_PROC_BIND="true").split() == ["1", "True", free, "True"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_child_forked_while_a_thread_computes_a_statistic_can_compute_it():
    code = """
        import os, signal, threading
        import numpy as np
        import gramfit
        from gramfit.solve.factor.triangular import Factor

        rows = np.random.default_rng(0).standard_normal((50, 4))
        first, second = (gramfit.fit(rows[:, 1:], rows[:, 0]) for _ in range(2))
        inside, condition = threading.Event(), Factor.condition
        Factor.condition = lambda _: (inside.set(), threading.Event().wait())
        threading.Thread(target=lambda: first.condition, daemon=True).start()
        inside.wait()
        Factor.condition = condition
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(int(not second.condition > 1))
        print(os.wait()[1])
    """
    assert run_python(code) == "0"

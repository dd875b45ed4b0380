"""Work over span: how many cores a fit could keep busy, if memory and scheduling cost nothing.

This is a model, not a measurement of many cores. docs/development.md has the method.
"""

import time

import pytest

import gramfit
from gramfit.bench.problems import Shape

core = pytest.importorskip("gramfit._gramfit_core")

GOAL = 32
# Tiles are cut as for this many threads. None is started.
THREADS = 64
ROUNDS = 7


def work_and_span(call):
    core.instruments.off_span = 0.0
    start = time.thread_time()
    call()
    work = time.thread_time() - start
    return work, work - core.instruments.off_span


@pytest.mark.parametrize(
    ("n", "d"), [(5_000_000, 8), (2_000_000, 32), (500_000, 128), (100_000, 512), (20_000, 2048)]
)
def test_work_over_span(problem, report, monkeypatch, n, d):
    X, y = problem(Shape(n, d))
    expected = gramfit.fit(X, y).coef
    monkeypatch.setattr(core.instruments, "record_span", True)
    with gramfit.config_context(backend="native", n_threads=THREADS):
        assert (gramfit.fit(X, y).coef == expected).all()
        rounds = [work_and_span(lambda: gramfit.fit(X, y)) for _ in range(ROUNDS)]
    # An interruption only ever adds time, so the least of each is the nearest to the truth.
    work, span = map(min, zip(*rounds, strict=True))
    report(f"span of a fit, {Shape(n, d)}", span, "its work", work, at_least=GOAL)

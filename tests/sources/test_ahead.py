import threading

from gramfit.sources.ahead import map_ahead


def test_closing_an_unfinished_map_waits_for_no_thread():
    started, closed, finished = threading.Event(), threading.Event(), []

    def work(part):
        if part:
            started.set()
            closed.wait(10)
            finished.append(part)
        return part

    results = map_ahead(work, range(100))
    assert next(results) == 0
    assert started.wait(10)
    results.close()
    try:
        assert not finished
    finally:
        closed.set()

"""Work on parts side by side, for Arrow's routines, which let other threads run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from gramfit.backends.settings import info
from gramfit.sources.stream import Part, T

# Each thread holds a few parts' worth of memory.
_MOST_THREADS = 8


def map_ahead(work: Callable[[Part], T], parts: Iterable[Part]) -> Iterator[T]:
    """Map in order on several threads, only a few parts ahead of the consumer."""
    threads = min(info()["n_threads"], _MOST_THREADS)
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for part in parts:
            pending.append(pool.submit(work, part))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        pool.shutdown()
    finally:
        # After an error the garbage collector may close this, even inside the locks of `threading`.
        # Joining a thread there would deadlock.
        pool.shutdown(wait=False, cancel_futures=True)

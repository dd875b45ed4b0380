"""Tasks on top of Dask collections, as one layer: with a layer each, Dask takes quadratic time."""

import uuid
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, TypeAlias

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from gramfit._tables import spans
from gramfit.backends.settings import config_context, current_settings
from gramfit.sources.source import T

Key: TypeAlias = Any

# The results that one task merges, and so holds at once.
_FAN_IN = 8


def _given(value: object) -> object:
    return value


def _visit_partition(job: tuple[Any, ...], data: Any, **place: int) -> Any:
    visit, _, settings = job
    with config_context(*settings):
        return visit(data, **place)


def _merge_results(job: tuple[Any, ...], *results: Any) -> Any:
    _, merge, settings = job
    with config_context(*settings):
        return reduce(merge, results)


class TaskGraph:
    def __init__(self, base: "TaskGraph | None" = None) -> None:
        """It starts with all that `base` has, and leaves that as it is."""
        self._name = uuid.uuid4().hex
        self._tasks: dict[Key, Any] = dict(base._tasks) if base else {}
        self.collections: list[Any] = list(base.collections) if base else []

    def include(self, pieces: list[Delayed]) -> list[Key]:
        """Make the delayed partitions of one collection available to tasks."""
        self.collections.append(pieces[0])
        return [piece.key for piece in pieces]

    def call(self, function: Callable[..., Any], *inputs: Key | list[Key], **constants: Any) -> Key:
        key = (f"{function.__name__.strip('_')}-{self._name}", len(self._tasks))
        self._tasks[key] = (partial(function, **constants), *inputs)
        return key

    def constant(self, value: object) -> Key:
        return self.call(_given, value=value)

    def compute(self, key: Key) -> Any:
        graph = HighLevelGraph.from_collections(self._name, self._tasks, self.collections)
        return Delayed(key, graph, layer=self._name).compute()  # type: ignore[no-untyped-call]

    def run(
        self,
        visit: Callable[..., T],
        merge: Callable[[T, T], T],
        partitions: Iterable[tuple[Key | list[Key], dict[str, int]]],
    ) -> T:
        """A pass, as a tree reduction. `visit` gets a partition's data, and its keywords."""
        graph, settings = TaskGraph(self), current_settings()
        # Dask already runs a task on each core.
        settings = settings._replace(n_threads=settings.n_threads or 1)
        # It is one node of the graph, so a worker gets it once.
        job = graph.constant((visit, merge, settings))
        results = [graph.call(_visit_partition, job, data, **place) for data, place in partitions]
        while len(results) > 1:
            results = [
                graph.call(_merge_results, job, *results[group])
                for group in spans(len(results), _FAN_IN)
            ]
        # BLAS's thread limit is process-wide. Threaded tasks restore it in any order, so without
        # this outer context their limit could stay in force.
        with config_context(*settings):
            result: T = graph.compute(results[0])
        return result

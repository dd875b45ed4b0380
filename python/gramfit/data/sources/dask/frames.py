"""A Dask data frame as raw frames, whose passes are tree reductions."""

from collections.abc import Callable
from functools import partial

from gramfit._types import DataLike
from gramfit.data.source import T
from gramfit.data.sources.dask.task_graph import TaskGraph
from gramfit.data.sources.frames import Chunk, Frames, Needs


def _visit(visit: Callable[[Chunk], T], frame: DataLike, number: int) -> T:
    return visit(Chunk(frame, f"partition {number}"))


class DaskFrames(Frames):
    def __init__(self, frame: DataLike) -> None:
        if not (hasattr(type(frame), "divisions") and hasattr(type(frame), "columns")):
            raise TypeError(f"A formula needs a Dask data frame; got {type(frame).__name__}.")
        self._frame, self.names = frame, list(map(str, frame.columns))

    def start(self, needs: Needs) -> Chunk:
        wanted = {*needs.values, *needs.labels}
        columns = [name for name in self._frame.columns if str(name) in wanted]
        self._parts = self._frame[columns].to_delayed()
        return Chunk(self._parts[0].compute(), "partition 0")

    def run(self, visit: Callable[[Chunk], T], merge: Callable[[T, T], T]) -> T:
        graph = TaskGraph()
        partitions = [(key, {"number": i}) for i, key in enumerate(graph.include(self._parts))]
        return graph.run(partial(_visit, visit), merge, partitions)

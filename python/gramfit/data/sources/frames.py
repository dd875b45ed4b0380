"""What the files' frames need of a table, until a scan replaces them."""

from collections.abc import Mapping

from gramfit._types import DataLike
from gramfit.data.sources.table import Chunk as Chunk
from gramfit.data.sources.table import Needs as Needs
from gramfit.data.sources.table import SerialTable


class Frames(SerialTable):
    def choose(self, needs: Needs) -> None: ...

    def select(self, needs: Needs | None, beside: Mapping[str, DataLike]) -> None:
        super().select(needs, beside)
        assert needs is not None
        values = dict.fromkeys([*needs.values, *needs.numbers])
        self.choose(needs._replace(values=values, exact={*needs.exact, *needs.labels}))

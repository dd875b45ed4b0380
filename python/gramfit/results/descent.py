"""The result of `descend` and `sweep`."""

from dataclasses import dataclass, field
from typing import Any

from gramfit._errors import DivergenceError
from gramfit._types import DataLike, Floats
from gramfit.inference.predict import predict
from gramfit.results.fit import per_target
from gramfit.solve.solution import LinearPredictor
from gramfit.sources.source import Schema


@dataclass(frozen=True, eq=False)
class Descent:
    """Where descent ended. With a 2-D y, per-target values have a last axis of length k."""

    lr: float
    epochs: int
    converged: bool
    diverged: bool
    _losses: Floats = field(repr=False)
    _line: LinearPredictor = field(repr=False)
    _schema: Schema = field(repr=False)

    @property
    def coef(self) -> Any:
        """In the units of X, whether or not descent standardised."""
        return per_target(self._line.coef, self._schema.single_target)

    @property
    def intercept(self) -> Any:
        return per_target(self._line.intercept, self._schema.single_target)

    @property
    def losses(self) -> Any:
        """The quadratic loss after each epoch, the ridge penalty included."""
        return per_target(self._losses, self._schema.single_target)

    def predict(self, X: DataLike) -> Floats:
        if self.diverged:
            raise DivergenceError(f"Descent diverged at lr={self.lr:g}, so there is no model.")
        return predict(self._line, self._schema, X)

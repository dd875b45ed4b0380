"""The result of an exact fit."""

import math
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from gramfit._types import DataLike, Floats
from gramfit.model import predict
from gramfit.model.record import Record
from gramfit.solve.factor import Factor
from gramfit.solve.rank import factor_of_gram


def per_target(values: Floats, single_target: bool) -> Any:
    """Show values whose first axis is the target as users see them: read-only, that axis last."""
    if single_target and values.ndim == 1:
        return float(values[0])
    shown = values[0] if single_target else np.moveaxis(values, 0, -1)
    shown.flags.writeable = False
    return shown


class Fit:
    """A fitted linear model. It is immutable and holds no rows.

    With a 2-D y, each per-target value has a last axis of length k.
    """

    _record: Record

    def __init__(self, record: Record) -> None:
        self.__dict__["_record"] = record

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name} cannot be set.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"A Fit is immutable, so {name} cannot be deleted.")

    def __repr__(self) -> str:
        schema = self._record.schema
        return (
            f"<gramfit.Fit: {self.n_rows} rows, {schema.n_features} features, "
            f"{schema.n_targets} target(s), solver {self.solver!r}>"
        )

    def _show(self, values: Floats) -> Any:
        return per_target(values, self._record.schema.single_target)

    # The model

    @property
    def coef(self) -> Any:
        """(d,), or (d, k)."""
        return self._show(self._record.solution.line.coef)

    @property
    def intercept(self) -> Any:
        """0.0 if none was fitted."""
        return self._show(self._record.solution.line.intercept)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """A frame's column names, or x0, x1, ..."""
        return self._record.schema.labels()

    def predict(self, X: DataLike) -> Floats:
        """Predict each row of X. A frame's columns are matched by name, and others ignored."""
        return predict.predict(self._record.solution.line, self._record.schema, X)

    def score(self, X: DataLike, y: DataLike) -> Any:
        """R² on these rows, always about their mean."""
        return self._show(predict.score(self._record.solution.line, self._record.schema, X, y))

    # How it went

    @property
    def n_rows(self) -> int:
        """The rows used: those not dropped, and whose weight is not zero."""
        return self._record.n_rows

    @property
    def n_dropped(self) -> int:
        return self._record.n_dropped

    @property
    def solver(self) -> str:
        """What ran: "cholesky", "cholesky-qr", "pinv", "dual" or "cg"."""
        return self._record.solution.solver

    @property
    def passes(self) -> int:
        """How many times the solver went through the data."""
        return self._record.passes

    @cached_property
    def _factor(self) -> Factor | None:
        record = self._record
        if record.solution.gram is None:
            return record.solution.factor
        return factor_of_gram(record.solution.gram, record.squares, record.n_rows)

    @property
    def rank(self) -> int | None:
        """Of the features, the intercept not counted. None if the solver could not tell."""
        return self._factor.rank if self._factor else self._record.solution.rank

    @property
    def dependent(self) -> tuple[str, ...]:
        """The features that are constant, or that take part in a linear dependence."""
        flags = self._factor.dependent if self._factor else self._record.solution.dependent
        names = self.feature_names
        return () if flags is None else tuple(names[j] for j in np.flatnonzero(flags))

    @cached_property
    def condition(self) -> float:
        """Of centred, scaled X. Infinite if columns are dependent, and NaN if it is not known."""
        if self._factor:
            return self._factor.condition()
        return math.inf if self.dependent else math.nan

    # Loss

    @property
    def rss(self) -> Any:
        """The weighted sum of squared residuals."""
        return self._show(self._record.solution.rss)

    @property
    def mse(self) -> Any:
        """RSS over the total weight."""
        return self._show(self._record.solution.rss / self._record.weight)

    @property
    def loss(self) -> Any:
        """The quadratic loss, half of `mse`. The ridge penalty is not counted."""
        return self._show(self._record.solution.rss / (2 * self._record.weight))

    @property
    def r2(self) -> Any:
        """About the mean of y; about zero if there is no intercept. NaN if y does not vary."""
        total = self._record.squares[self._record.schema.n_features :]
        return self._show(1 - self._record.solution.rss / np.where(total > 0, total, np.nan))

"""A summary of rows that can grow, merge and be fitted."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gramfit._checks import check_choice
from gramfit._limits import check_memory
from gramfit._options import Options
from gramfit._spellings import answers_spellings
from gramfit._types import DataLike
from gramfit.api.fitting import fit_moments
from gramfit.columns.categories import Categorical, category_keys
from gramfit.design.categories import choose_terms
from gramfit.moments.checks import check_moments
from gramfit.moments.levels import Accumulated, accumulate, aligned, merge_accumulated
from gramfit.results.fit import Fit
from gramfit.sources.chunks import is_blank, open_chunk
from gramfit.storage.pickles import pack, restore
from gramfit.storage.saving import write

_WAY_OUT = 'Use gramfit.fit_batches with solver="cg", which needs no such matrix.'
# Sums within this are far inside float64's range, so each update is spared the full check.
_ORDINARY = 1e100
_accumulate, _merge = partial(accumulate, _WAY_OUT), partial(merge_accumulated, _WAY_OUT)


def _checked(accumulated: Accumulated) -> Accumulated:
    """Refuse sums that overflowed. More rows may yet cure too little weight, or tiny squares."""
    schema, moments = accumulated
    if moments.n_rows and not (moments.weight < _ORDINARY and moments.squares.max() < _ORDINARY):
        lenient = replace(
            moments, weight=max(moments.weight, 1), varies=np.zeros_like(moments.varies)
        )
        check_moments(lenient, schema, centred=True)
    return accumulated


class Moments:
    """The means and centred cross products of any number of rows, in O(d²) memory.

    `update` adds rows, `a + b` merges two summaries, and `fit` solves at any time.
    """

    def __init__(self) -> None:
        # Only ever replaced whole, so that a failure changes nothing and copies can share it.
        self._accumulated: Accumulated | None = None

    @classmethod
    def _holding(cls, accumulated: Accumulated | None) -> "Moments":
        moments = cls()
        moments._accumulated = accumulated
        return moments

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        state["_summary"] = pack(state.pop("_accumulated"))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._accumulated = restore(vars(self).pop("_summary"))

    def __repr__(self) -> str:
        return f"<gramfit.Moments: {self.n_rows} rows, {len(self.feature_names)} features>"

    @property
    def n_rows(self) -> int:
        """The rows added: those not dropped, and whose weight is not zero."""
        return self._accumulated.moments.n_rows if self._accumulated else 0

    @property
    def n_dropped(self) -> int:
        return self._accumulated.moments.n_dropped if self._accumulated else 0

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The first frame's column names, or x0, x1, ... Empty before the first update."""
        return self._accumulated.schema.columns.labels() if self._accumulated else ()

    def update(
        self,
        X: DataLike,
        y: DataLike,
        weights: DataLike = None,
        *,
        missing: str = "raise",
        categorical: Categorical = None,
    ) -> "Moments":
        """Add rows in place and return self. If this raises, nothing has changed.

        The arguments are those of `gramfit.fit`. A frame's columns are matched by name. The first
        update decides which are categories, and any update may bring new levels.
        """
        check_choice("missing", missing, ("raise", "drop"))
        old, keys = self._accumulated, category_keys(categorical)
        schema = old.schema.columns if old else None
        if not is_blank(X, y):
            chunk = open_chunk(schema, X, y, weights, categorical=keys, drop=missing == "drop")
            check_memory(chunk.schema.n_features, _WAY_OUT)
            new = chunk.run(_accumulate, _merge)
            self._accumulated = _checked(_merge(old, new) if old else new)
        return self

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        a, b = self._accumulated, other._accumulated
        if a is None or b is None:
            return Moments._holding(a or b)
        return Moments._holding(_checked(_merge(a, b)))

    def __radd__(self, other: int) -> "Moments":
        """`sum` starts from 0."""
        return self + Moments() if isinstance(other, int) and other == 0 else NotImplemented

    @answers_spellings
    def fit(
        self,
        *,
        intercept: bool = True,
        weight_kind: str = "precision",
        alpha: float = 0.0,
        l1: float = 0.0,
        bounds: DataLike = None,
        solver: str = "auto",
        refine: bool | str = "auto",
        cov: str | None = "classical",
    ) -> Fit:
        """Solve for the rows so far, with the options of `gramfit.fit`.

        The rows cannot be read again, so hard data gets an AccuracyWarning, and solver="cg",
        refine=True and robust covariances are refused.
        """
        options = Options.of(locals())
        options.check_one_pass(
            "Moments keeps none. Use gramfit.fit_batches with a list or a function."
        )
        if self._accumulated is None:
            raise ValueError("There is nothing to fit: these Moments have no rows. Call update.")
        schema, moments = self._accumulated
        if levels := [category.levels for category in schema.categories]:
            schema = choose_terms(schema.columns, levels, moments.n_rows, options)
            moments = aligned(self._accumulated, schema)
        return fit_moments(moments, schema, None, options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `gramfit.load`, whole or not at all."""
        write(self._accumulated, path)

"""The result of `fit_groups` and `fit_rolling`."""

import datetime
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gramfit._options import Options
from gramfit._types import Array, Floats, Ints
from gramfit.data.label_values import objects
from gramfit.data.source import Schema
from gramfit.inference.record import Record
from gramfit.moments.equations import rounding_noise
from gramfit.results.fit import Fit
from gramfit.results.page import short_html
from gramfit.solve.factor.triangular import Factor
from gramfit.solve.solution import Line, Solution


def describe(labels: Sequence[Array], i: int) -> str:
    """A group's label, for a message."""
    parts = [repr(str(each[i])) if isinstance(each[i], str) else str(each[i]) for each in labels]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that is already taken gains underscores."""
    taken: dict[str, None] = {}
    for name in names:
        own = name
        while own in taken:
            own += "_"
        taken[own] = None
    return list(taken)


def _key(label: Any, dtype: np.dtype[Any]) -> Any:
    """What `tolist` makes of the same label in a column of this type."""
    if dtype.kind not in "Mm":
        return label
    if getattr(label, "tzinfo", None):
        label = label.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    time = dtype.type(label.to_numpy() if hasattr(label, "to_numpy") else label)
    return time.astype(dtype).item() if time.astype(dtype) == time else None


def _factor(triangle: Floats, squares: Floats, inverse_norm: float) -> Factor:
    pivots, scale = triangle.diagonal(), np.sqrt(np.where(squares > 0, squares, 1))
    kept, dropped = np.flatnonzero(pivots > 0), np.flatnonzero(pivots < 0)
    unit = (np.tril(triangle, -1) + np.eye(len(scale)))[:, kept] / scale[:, None]
    lower, expansion = unit[kept] * np.sqrt(pivots[kept]), unit[dropped] * scale[kept]
    slack = -1 - pivots[dropped]
    return Factor(
        scale, kept, lower, inverse_norm, dropped, expansion, slack if slack.any() else None
    )


def _centred_total(record: Record, r2: Floats) -> Floats | None:
    """The table keeps only R-squared, which shows whether it was taken about the mean."""
    d, rss = record.schema.n_features, record.solution.rss
    with np.errstate(all="ignore"):
        if record.centred or np.array_equal(r2, 1 - rss / record.total, equal_nan=True):
            return None
        # Subtracting cancels for a large mean, and dividing does for a close fit.
        subtracted = record.total - record.weight * record.mean[d:] ** 2
        total = np.where(1 - r2 > subtracted / record.total, rss / (1 - r2), subtracted)
    return np.where(np.isnan(r2), 0, total)


class Fits:
    """m fits of the same terms: one for each group, or for the window that ends at each row.

    Each array is read-only, and its first axis counts the fits. With a 2-D y, each per-target array
    has a last axis of length k. What is not known is NaN.
    """

    def __init__(
        self,
        schema: Schema,
        options: Options,
        fields: dict[str, Array],
        *,
        labels: dict[str, Array] | None = None,
        alone: dict[int, Fit] | None = None,
        index: Any = None,
    ) -> None:
        """`fields` are those of `result_columns`. `alone` holds the fits that the ladder made."""
        self._schema, self._options, self._fields = schema, options, fields
        self._labels, self._alone, self._index = labels or {}, alone or {}, index
        for values in fields.values():
            values.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that private classes are free to change."""
        schema, options = self._schema, self._options
        shape = schema.n_features, schema.n_targets, schema.single_target
        return {
            "columns": (*shape, schema.feature_names, schema.target_names),
            "options": {key: getattr(options, key) for key in ("intercept", "alpha", "missing")},
            "fields": self._fields,
            "rest": {"labels": self._labels, "alone": self._alone, "index": self._index},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        schema, options = Schema(*state["columns"]), Options(**state["options"])
        Fits.__init__(self, schema, options, state["fields"], **state["rest"])

    def __len__(self) -> int:
        return len(self.n_rows)

    def __repr__(self) -> str:
        kind = "groups" if self._labels else "windows"
        return f"<gramfit.Fits: {len(self)} {kind}, {len(self.terms)} terms>"

    def _repr_html_(self) -> str:
        title = f"Fits of {len(self):,} {'groups' if self._labels else 'windows'}"
        columns = {"": range(len(self)), **self._columns()}
        return short_html(title, columns, ["to_frame() gives the whole table."])

    def _by_target(self, name: str) -> Floats:
        """(m, k, terms), or (m, k, 1)."""
        return self._fields[name].reshape(len(self), self._schema.n_targets, -1)

    def _show(self, values: Floats) -> Floats:
        shown = values[:, 0] if self._schema.single_target else np.moveaxis(values, 1, -1)
        shown.flags.writeable = False
        return shown

    @property
    def terms(self) -> tuple[str, ...]:
        """The features' names, after "intercept" if one was fitted."""
        return ("intercept",) * self._options.intercept + self._schema.labels()

    @property
    def params(self) -> Floats:
        """(m, terms)."""
        return self._show(self._by_target("params"))

    @property
    def coef(self) -> Floats:
        """(m, d)."""
        return self.params[:, int(self._options.intercept) :]

    @property
    def intercept(self) -> Floats:
        """(m,). Zero if none was fitted."""
        first = self._by_target("params")[:, :, 0]
        return self._show(first if self._options.intercept else first - first)

    @property
    def _why_no_stderr(self) -> str | None:
        unasked = None if "stderr" in self._fields else "pass stderr=True to fit_rolling."
        return self._options.why_no_inference("auto") or unasked

    @property
    def stderr(self) -> Floats:
        """(m, terms), classical. NaN for a term that is not identified."""
        if reason := self._why_no_stderr:
            raise ValueError(f"This statistic is not available: {reason}")
        return self._show(self._by_target("stderr"))

    @property
    def r2(self) -> Floats:
        """(m,). About the mean of y; about zero if the terms span no constant."""
        return self._show(self._fields["r2"])

    @property
    def n_rows(self) -> Ints:
        """(m,). The rows used: those not dropped, and whose weight is not zero."""
        return self._fields["n_rows"]

    @property
    def rank(self) -> Ints:
        """(m,). Of the features, the intercept not counted. 0 for a fit that is NaN."""
        return self._fields["rank"]

    # Groups

    def _label_sets(self) -> list[Array]:
        if not self._labels:
            raise TypeError("Rolling fits have no labels. Index their arrays by row: params[i].")
        return list(self._labels.values())

    @cached_property
    def labels(self) -> Array | None:
        """(m,), sorted; tuples if there were several columns. None for rolling fits."""
        if not (sets := list(self._labels.values())):
            return None
        columns = (list(each) if each.dtype.kind in "Mm" else each.tolist() for each in sets)
        labels = sets[0].view() if len(sets) == 1 else objects(list(zip(*columns, strict=True)))
        labels.flags.writeable = False
        return labels

    @cached_property
    def _places(self) -> dict[tuple[Any, ...], int]:
        keys = zip(*(each.tolist() for each in self._label_sets()), strict=True)
        return {key: i for i, key in enumerate(keys)}

    def _place(self, label: Any) -> int | None:
        sets, places = self._label_sets(), self._places
        try:
            several = len(sets) > 1 and isinstance(label, tuple)
            parts = zip(label if several else [label], sets, strict=True)
            return places.get(tuple(_key(part, each.dtype) for part, each in parts))
        except (TypeError, ValueError):
            return None

    def __iter__(self) -> Iterator[Any]:
        self._label_sets()
        return iter(() if self.labels is None else self.labels)

    def __contains__(self, label: Any) -> bool:
        return self._place(label) is not None

    def __getitem__(self, label: Any) -> Fit:
        """The `Fit` of one group, with all its statistics."""
        if (i := self._place(label)) is None:
            raise KeyError(label)
        own, d = (
            {name: np.array(each[i]) for name, each in self._fields.items()},
            self.coef.shape[1],
        )
        if np.isnan(own["params"]).any():
            reason = "see the warning about it" if own["n_rows"] else "it has no usable rows"
            raise ValueError(f"Group {describe(self._label_sets(), i)} has no fit: {reason}.")
        n_dropped = int(own["n_dropped"])
        if i in self._alone:
            return Fit(replace(self._alone[i]._record, n_dropped=n_dropped))
        options, mean, squares = self._options, own["mean"], own["squares"]
        params, error = own["params"].reshape(self._schema.n_targets, -1), own["error"].item()
        coef, origin = params[:, params.shape[1] - d :], mean * options.intercept
        rest = own["mean_error"] * options.intercept
        level = origin[d:] + (rest[d:] - coef @ rest[:d])
        line = Line(coef, params[:, 0] if options.intercept else level, origin[:d], level)
        triangle = np.zeros((d, d))
        triangle[np.tril_indices(d)] = own["triangle"]
        solution = Solution(line, own["rss"], "cholesky", error=error)
        if options.alpha:
            solution = replace(solution, gram=triangle + np.tril(triangle, -1).T)
        else:
            factor = _factor(triangle, squares[:d], own["inverse_norm"].item())
            solution = replace(
                solution,
                solver="cholesky" if factor.rank == d else "pinv",
                factor=factor,
                rank=factor.rank,
                dependent=factor.dependent,
                factor_error=error + rounding_noise(0, d) + factor.solve_error,
            )
        totals = own["weight"].item(), own["log_weight"].item(), int(own["n_rows"]), n_dropped
        known = self._schema, options, solution, mean, squares
        record = Record(*known, *totals, 1, mean_error=own["mean_error"])
        return Fit(replace(record, centred_total=_centred_total(record, own["r2"])))

    # Tables

    def _columns(self) -> dict[str, Array]:
        schema, m = self._schema, len(self)
        targets = schema.target_names or [f"y{t}" for t in range(schema.n_targets)]
        columns = list(self._labels.items())
        for t, target in enumerate(targets):
            prefix = "" if schema.single_target else f"{target}:"
            kinds = [("params", "")] + [("stderr", "stderr_")] * (not self._why_no_stderr)
            for field, kind in kinds:
                terms = (prefix + kind + term for term in self.terms)
                columns += zip(terms, self._by_target(field)[:, t].T, strict=True)
            columns.append((prefix + "r2", self._fields["r2"].reshape(m, -1)[:, t]))
        columns += [("n_rows", self.n_rows), ("rank", self.rank)]
        names, values = zip(*columns, strict=True)
        return dict(zip(_distinct(names), values, strict=True))

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each fit: its labels, each term, `stderr_` and each term, `r2`, `n_rows` and
        `rank`. Rolling fits are in the order of the rows, and keep a pandas index.

        `backend` is "pandas", "polars" or "pyarrow". In the last two, labels of mixed types
        become text.
        """
        import narwhals.stable.v2 as nw

        typed = not nw.Implementation.from_backend(backend).is_pandas_like()
        columns: dict[str, Any] = {}
        for name, each in self._columns().items():
            columns[name] = each.tolist() if each.dtype == object else each.copy()
            if typed and each.dtype == object and len(set(map(type, each))) > 1:
                columns[name] = list(map(str, each))
        frame = nw.from_dict(columns, backend=backend).to_native()
        if self._index is not None and hasattr(frame, "iloc"):
            frame.index = self._index
        return frame

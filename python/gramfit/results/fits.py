"""The result of `fit_groups` and `fit_rolling`."""

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gramfit._cached import cached_property
from gramfit._checks import check_choice
from gramfit._errors import InputError
from gramfit._options import Options
from gramfit._types import Array, DataLike, Floats, Ints
from gramfit.backends.many import Lines
from gramfit.columns.label_values import objects
from gramfit.columns.levels import Levels
from gramfit.columns.libraries import as_series
from gramfit.design.categories import design_for
from gramfit.design.protocol import Design
from gramfit.many.predict import Predictor, earlier_fits
from gramfit.many.rows import describe, sets_of
from gramfit.results import saving
from gramfit.results.applying import Applied, Request, by_group
from gramfit.results.fit import Fit
from gramfit.results.group_results import levels_at_means, results_of
from gramfit.results.page import short_html
from gramfit.results.row_order import RowOrder
from gramfit.results.summary import target_labels
from gramfit.sources.opening import is_lazy
from gramfit.sources.source import Schema


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that is already taken gains underscores."""
    taken: dict[str, None] = {}
    for name in names:
        unique = name
        while unique in taken:
            unique += "_"
        taken[unique] = None
    return list(taken)


class Fits:
    """m fits of the same terms: one for each group, or for the window that ends at each row.

    Each array is read-only, and its first axis counts the fits. With a 2-D y, each per-target array
    has a last axis of length k. What is not known is NaN.
    """

    def __init__(
        self,
        schema: Schema,
        options: Options,
        design: Design,
        fields: dict[str, Array],
        groups: Levels | None = None,
        set_names: Sequence[str] = (),
        *,
        alone: dict[int, Fit] | None = None,
        index: Any = None,
        order: RowOrder | None = None,
    ) -> None:
        """docs/format.md lists the `fields`. `alone` holds the groups fitted one by one."""
        design = design_for(schema, design)
        self._schema, self._options, self._design, self._fields = schema, options, design, fields
        self._groups, self._set_names = groups, tuple(set_names)
        self._alone, self._index, self._order = alone or {}, index, order or RowOrder({}, {})
        for values in fields.values():
            values.flags.writeable = False

    def __len__(self) -> int:
        return len(self._fields["params"])

    @property
    def _kind(self) -> str:
        return "windows" if self._groups is None else "groups"

    def __repr__(self) -> str:
        return f"<gramfit.Fits: {len(self)} {self._kind}, {len(self.terms)} terms>"

    def _repr_html_(self) -> str:
        columns = {"": range(len(self)), **self._columns()}
        notes = ["to_frame() gives the whole table."]
        return short_html(f"Fits of {len(self):,} {self._kind}", columns, notes)

    def _by_target(self, name: str) -> Floats:
        """(m, k, terms). A term that rests on a level which its fit lacks is NaN."""
        values = self._fields[name].reshape(len(self), self._schema.n_targets, -1)
        if "hidden" in self._fields:
            return np.where(self._fields["hidden"][:, None], np.nan, values)
        return values

    def _show(self, values: Floats) -> Floats:
        shown = values[:, 0] if self._schema.single_target else np.moveaxis(values, 1, -1)
        shown.flags.writeable = False
        return shown

    def _counts(self, name: str) -> Ints:
        counts = self._fields[name][:, 0].astype(np.int64)
        counts.flags.writeable = False
        return counts

    @property
    def terms(self) -> tuple[str, ...]:
        """The features' names, after "intercept" if one was fitted."""
        return ("intercept",) * self._options.intercept + self._schema.labels()

    @cached_property
    def _params(self) -> Floats:
        return self._by_target("params")

    @property
    def params(self) -> Floats:
        """(m, terms)."""
        return self._show(self._params)

    @property
    def coef(self) -> Floats:
        """(m, d)."""
        return self.params[:, int(self._options.intercept) :]

    @property
    def intercept(self) -> Floats:
        """(m,). Zero if none was fitted."""
        if self._options.intercept:
            return self._show(self._params[:, :, 0])
        first = self._fields["params"][:, :: len(self.terms)]
        return self._show(first - first)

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

    @cached_property
    def n_rows(self) -> Ints:
        """(m,). The rows used: those not dropped, and whose weight is not zero."""
        return self._counts("n_rows")

    @cached_property
    def rank(self) -> Ints:
        """(m,). Of the features, the intercept not counted. 0 for a fit that is NaN."""
        return self._counts("rank")

    # Rows

    @cached_property
    def _applied(self) -> Applied:
        fields, intercept, centres = self._fields, self._options.intercept, None
        models = fields["params"]
        if intercept and "mean" in fields:
            # About its means, a line keeps its digits when x is far from zero.
            lines = models.reshape(len(self), self._schema.n_targets, -1).copy()
            lines[:, :, 0] = levels_at_means(lines[:, :, 1:], fields["mean"], fields["mean_error"])
            models = lines.reshape(models.shape)
            centres = fields["mean"][:, : self._schema.n_features]
        predictors = Lines(models, intercept, centres, fields.get("remainder"))
        lacking = Lines(fields["lacking"].astype(np.float64), True) if "lacking" in fields else None
        return Applied(self._design, self._schema, Predictor(predictors, lacking))

    def _apply(self, X: DataLike, request: Request, y: DataLike, groups: DataLike) -> Any:
        if self._groups is not None:
            return by_group(self._applied, self._groups, self._set_names, X, request, y, groups)
        if groups is not None:
            raise InputError("A row's window is that of its position, so leave out groups.")
        return self._by_position(X, np.arange(len(self)), request, y)

    def _by_position(self, X: DataLike, codes: Ints, request: Request, y: DataLike) -> Floats:
        indexed = self._index is not None and hasattr(X, "iloc") and not is_lazy(X)
        if indexed and not X.index.equals(self._index):
            raise InputError(
                "X has another pandas index than the fitted rows, and a window belongs to a row by "
                "its position. Pass the same rows in the same order."
            )
        series = self._fields.get("series", np.broadcast_to(0, len(self)))
        return self._applied.by_position(X, codes, request, y, self._order, series)

    def _missing(self, missing: str | None) -> str:
        if missing is None:
            return "nan" if self._options.drop else "raise"
        check_choice("missing", missing, ("raise", "nan"))
        return missing

    def predict(
        self,
        X: DataLike,
        groups: DataLike = None,
        *,
        missing: str | None = None,
        unseen: str = "raise",
        progress: bool | None = False,
    ) -> Any:
        """Predict each row by its group's fit, or by the fit of the window that ends at it.

        For groups, X may be any table, and its labels are in `groups` or in the columns that held
        them when fitting. For windows, X has a row for each fitted row.

        With "nan" in place of "raise", a row gets NaN if it has a `missing` value, or a group or a
        level that is `unseen`. By default, `missing` is "nan" if the fit dropped such rows.
        """
        check_choice("unseen", unseen, ("raise", "nan"))
        request = Request(self._missing(missing), unseen, progress=progress)
        return self._apply(X, request, None, groups)

    def residuals(self, X: DataLike, y: DataLike = None, groups: DataLike = None) -> Any:
        """y less `predict`, and NaN for a row that has a missing value.

        y is by default the column that was fitted, or the left side of the formula.
        """
        return self._apply(X, Request("nan", "raise", residuals=True), y, groups)

    def forecast(self, X: DataLike) -> Any:
        """Predict each fitted row by the latest fit of its group that has not seen it.

        If `time` was given, that fit has seen no row of the same time either. A row gets NaN if
        there is no such fit, or if that fit lacks one of its levels.
        """
        if self._groups is not None:
            raise TypeError("A group's fit has seen all of its rows. Use fit_rolling to forecast.")
        if "unordered" in self._fields:
            raise ValueError("These fits are from gramfit 0.1, which kept no groups. Fit again.")
        codes = earlier_fits(len(self), self._fields.get("series"), self._fields.get("tied"))
        return self._by_position(X, codes, Request(self._missing(None), "nan"), None)

    # Groups

    def _levels(self) -> Levels:
        if self._groups is None:
            raise TypeError("Rolling fits have no labels. Index their arrays by row: params[i].")
        return self._groups

    @cached_property
    def labels(self) -> Array | None:
        """(m,), sorted; tuples if there were several columns. None for rolling fits."""
        if self._groups is None or not self._groups.parts:
            return None if self._groups is None else self._groups.values
        sets = (levels.values for levels in sets_of(self._groups))
        columns = (
            list(values) if values.dtype.kind in "Mm" else values.tolist() for values in sets
        )
        labels = objects(list(zip(*columns, strict=True)))
        labels.flags.writeable = False
        return labels

    def __iter__(self) -> Iterator[Any]:
        self._levels()
        return iter(() if self.labels is None else self.labels)

    def __contains__(self, label: Any) -> bool:
        return self._levels().position(label) is not None

    def __getitem__(self, label: Any) -> Fit:
        """The `Fit` of one group, with all its statistics."""
        if (i := self._levels().position(label)) is None:
            raise KeyError(label)
        row = {name: np.array(values[i]) for name, values in self._fields.items()}
        if np.isnan(row["params"]).any():
            reason = "see the warning about it" if row["n_rows"].item() else "it has no usable rows"
            raise ValueError(f"Group {describe(self._levels(), i)} has no fit: {reason}.")
        if i in self._alone:
            n_dropped = int(row["n_dropped"].item())
            results = replace(self._alone[i]._results, schema=self._schema, n_dropped=n_dropped)
        else:
            results = results_of(self._schema, self._options, row)
        if row.get("lacking", np.empty(0)).any():
            results = replace(results, lacking=row["lacking"], hidden=row["hidden"])
        return Fit(results, self._design)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fits of groups to a file that `gramfit.load` opens."""
        if self._groups is None:
            raise TypeError(
                "Rolling fits apply only to the fitted rows, so they are not saved as a model. "
                "Write to_frame() to a file, or pickle them."
            )
        saving.save(self, path)

    # Tables

    def _columns(self, library: str | None = None) -> dict[str, Any]:
        """The labels are columns of that library, or else arrays."""
        schema, sets = self._schema, [] if self._groups is None else sets_of(self._groups)
        labels = (as_series(levels, library) if library else levels.values for levels in sets)
        columns = list(zip(self._set_names, labels, strict=True))
        kinds = {"": self._params}
        if not self._why_no_stderr:
            kinds["stderr_"] = self._by_target("stderr")
        for t, target in enumerate(target_labels(schema)):
            prefix = "" if schema.single_target else f"{target}:"
            for kind, by_target in kinds.items():
                terms = (prefix + kind + term for term in self.terms)
                columns += zip(terms, by_target[:, t].T, strict=True)
            columns.append((prefix + "r2", self._fields["r2"][:, t]))
        columns += [("n_rows", self.n_rows), ("rank", self.rank)]
        names, values = zip(*columns, strict=True)
        return dict(zip(_distinct(names), values, strict=True))

    def to_frame(self, backend: Any = "pandas") -> Any:
        """A row for each fit: its labels, each term, `stderr_` and each term, `r2`, `n_rows` and
        `rank`. Rolling fits are in the order of the rows, and keep a pandas index.

        `backend` is "pandas", "polars" or "pyarrow". In the last two, what is not known is null,
        and labels of mixed types become text.
        """
        library = getattr(backend, "__name__", str(backend))
        check_choice("backend", library, ("pandas", "polars", "pyarrow"))
        module, columns = importlib.import_module(library), self._columns(library)
        if library == "pandas":
            return module.DataFrame(columns, index=self._index)
        if library == "polars":
            return module.DataFrame(columns, nan_to_null=True)
        with_nulls = partial(module.array, from_pandas=True)
        return module.table({name: with_nulls(column) for name, column in columns.items()})

"""The levels that each group or window lacks, and the terms and predictions that rest on them."""

from collections.abc import Callable

import numpy as np

from gramfit._tables import dense, pick_columns
from gramfit._types import Array, Flags, Floats, Table
from gramfit.design.cells import CellForms
from gramfit.many.predict import CANCELLED
from gramfit.many.solve import Batch


def _no_stderr(batch: Batch, table: Floats) -> Flags:
    """(fits, 1 + d). The constant counts as having none if it is no term."""
    d, intercept = batch.schema.n_features, batch.options.intercept
    flags = np.ones((len(table), 1 + d), np.bool_)
    flags[:, 1 - intercept :] = np.isnan(table[:, batch.columns["stderr"]][:, : d + intercept])
    return flags


def absent_from_groups(batch: Batch, table: Floats, cells: CellForms) -> Flags:
    """(groups, cells), from the means and sums of squares of the terms."""
    d, forms = batch.schema.n_features, cells.forms.T
    mean, squares = (table[:, batch.columns[name]][:, :d] for name in ("mean", "squares"))
    with np.errstate(all="ignore"):
        size = abs(mean) + np.sqrt(squares / table[:, batch.columns["weight"]])
        scale = abs(forms[0]) + size @ abs(forms[1:])
        zero_mean = abs(forms[0] + mean @ forms[1:]) <= CANCELLED * scale
    # Numbers of both signs can have a mean of zero by chance. A single term must have no size
    # either. Several, as a null vector, cost the fit rank and have no standard errors.
    null = (batch.field(table, "rank") < d)[:, None] & (~_no_stderr(batch, table) @ abs(forms) == 0)
    null &= np.count_nonzero(forms, axis=0) > 1
    return np.asarray(zero_mean & (cells.indicates | (scale == 0) | null))


def absent_from_windows(x: Table, cells: CellForms, never: Callable[[Flags], Flags]) -> Flags:
    """(windows, cells). `never` says which windows have none of the rows that it is given."""

    def in_cell(form: Floats) -> Flags:
        terms = np.flatnonzero(form[1:])
        values, slopes = dense(pick_columns(x, terms)), form[1 + terms]
        with np.errstate(all="ignore"):
            scale = abs(form[0]) + abs(values) @ abs(slopes)
            return np.asarray(abs(form[0] + values @ slopes) > CANCELLED * scale)

    return np.column_stack([never(in_cell(form)) for form in cells.forms])


def lacking_fields(
    batch: Batch, table: Floats, cells: CellForms, absent: Flags
) -> tuple[dict[str, Array], Floats]:
    """The fields `lacking` and `hidden`, and the rank that each fit loses by its `absent` cells."""
    intercept = batch.options.intercept
    n_rows, rank = batch.field(table, "n_rows"), batch.field(table, "rank")
    absent = absent & (n_rows > 0)[:, None]
    lost_rank = absent.sum(axis=1, dtype=np.float64)
    if not len(fits := np.flatnonzero(lost_rank)):
        return {}, lost_rank
    # Indicators cannot cancel in a sum. Irrational multiples keep the other forms from doing so.
    multiples = np.where(cells.indicates, 1, 1 / (np.pi + np.arange(len(cells.forms))))
    lacking = absent @ (multiples[:, None] * cells.forms)
    hidden = absent @ abs(cells.forms) > 0
    if not batch.options.alpha:
        # Other terms may stand in for what is lacking. Their standard errors show which.
        fits = fits[n_rows[fits] > rank[fits] + intercept]
        hidden[fits] |= _no_stderr(batch, table[fits])
    return {"lacking": lacking, "hidden": hidden[:, 1 - intercept :]}, lost_rank

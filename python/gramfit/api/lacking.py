"""The levels that each group or window lacks, and the terms and predictions that rest on them."""

import operator
from functools import partial

import numpy as np

from gramfit._errors import InputError
from gramfit._tables import dense, pick_columns, rows_of
from gramfit._types import Array, Flags, Floats, Ints, Table
from gramfit.columns.levels import Levels
from gramfit.design.cells import CellForms
from gramfit.many.groups import numbered, places_in
from gramfit.many.predict import CANCELLED
from gramfit.many.rows import plain_pieces
from gramfit.many.solve import Batch
from gramfit.sources.source import Block, Source


def in_cell(x: Table, form: Floats) -> Floats:
    """The size of a form at each row. A fit lacks a cell if that is 0 at all of its rows."""
    terms = np.flatnonzero(form[1:])
    values, slopes = dense(pick_columns(x, terms)), form[1 + terms]
    with np.errstate(all="ignore"):
        size, scale = abs(form[0] + values @ slopes), abs(form[0]) + abs(values) @ abs(slopes)
        return np.where(size > CANCELLED * scale, size, 0)


def _cells_in(groups: Levels, places: Ints, forms: Floats, block: Block) -> Flags:
    """Which forms are not zero in each of the groups that has a place."""
    found = np.zeros((places.max() + 1, len(forms)), np.bool_)
    for piece in plain_pieces(block):
        codes = places_in(piece, groups, places)
        index = np.flatnonzero(codes >= 0)
        x = rows_of(piece.x, index)
        for j, form in enumerate(forms):
            found[codes[index[in_cell(x, form) > 0]], j] = True
    return found


def absent_from_groups(
    batch: Batch, table: Floats, cells: CellForms, source: Source, groups: Levels
) -> tuple[Flags, Floats]:
    """(groups, cells), and how large each form gets. The moments settle most, and rows the rest."""
    d, forms = batch.schema.n_features, cells.forms.T
    mean, squares = (table[:, batch.columns[name]][:, :d] for name in ("mean", "squares"))
    with np.errstate(all="ignore"):
        size = abs(mean) + np.sqrt(squares / table[:, batch.columns["weight"]])
        scale = abs(forms[0]) + size @ abs(forms[1:])
        absent = abs(forms[0] + mean @ forms[1:]) <= CANCELLED * scale
    # Numbers of both signs can have a mean of zero by chance.
    doubted = absent & (scale > 0) & ~cells.indicates
    if doubted.any():
        if not source.rereadable:
            raise InputError(
                "A second pass must show whether a group lacks a level, and these rows can be read "
                "only once. Pass a table."
            )
        chosen, unsure = (np.flatnonzero(doubted.any(axis=axis)) for axis in (1, 0))
        visit = partial(_cells_in, groups, numbered(chosen, len(groups)), cells.forms[unsure])
        found: Flags = source.run(visit, operator.or_)
        absent[np.ix_(chosen, unsure)] = ~found
    return absent, np.fmax.reduce(scale, axis=0, initial=0)


def lacking_fields(
    batch: Batch, table: Floats, cells: CellForms, absent: Flags, sizes: Floats
) -> tuple[dict[str, Array], Floats]:
    """The fields `lacking` and `hidden`, and the rank that each fit loses by its `absent` cells."""
    intercept = batch.options.intercept
    n_rows, rank = batch.field(table, "n_rows"), batch.field(table, "rank")
    absent = absent & (n_rows > 0)[:, None]
    lost_rank = absent.sum(axis=1, dtype=np.float64)
    if not len(fits := np.flatnonzero(lost_rank)):
        return {}, lost_rank
    # Indicators cannot cancel in a sum. Irrational multiples keep the other forms from doing so.
    # They are in units of their `sizes`, so that none passes for the rounding of another.
    units = (np.pi + np.arange(len(sizes))) * np.where(sizes > 0, sizes, 1)
    forms = cells.forms / np.where(cells.indicates, 1, units)[:, None]
    lacking, magnitudes = absent @ forms, absent @ abs(forms)
    lacking[abs(lacking) <= CANCELLED * magnitudes] = 0
    hidden = magnitudes[:, 1 - intercept :] > 0
    if not batch.options.alpha:
        # Other terms may stand in for what is lacking. Their standard errors show which.
        fits = fits[n_rows[fits] > rank[fits] + intercept]
        hidden[fits] |= np.isnan(table[fits, batch.columns["stderr"]][:, : hidden.shape[1]])
    return {"lacking": lacking, "hidden": hidden}, lost_rank

"""Which columns cost the rows that missing="drop" left out."""

from typing import Protocol

import numpy as np

from gramfit._errors import InputError, Option, warn
from gramfit._tables import dense, rows_of, spans
from gramfit._types import Ints
from gramfit.backends.protocol import Rows
from gramfit.backends.settings import current_backend
from gramfit.sources.source import Block, Schema

_NUMBERS_AT_ONCE = 1 << 18
_NEARLY_ALL = 0.9
_MOST_NAMED = 6


class RowCounts(Protocol):
    """SampleMoments or FitResults."""

    @property
    def n_rows(self) -> int: ...
    @property
    def n_dropped(self) -> int: ...
    @property
    def gaps(self) -> Ints | None: ...


def add_gaps(a: Ints | None, b: Ints | None) -> Ints | None:
    return b if a is None else a if b is None else a + b


def _name(schema: Schema, column: int) -> str:
    if (past := column - schema.n_features - schema.n_targets) >= 0:
        roles = dict.fromkeys(role for role, _ in schema.label_sets)
        return ("weights", " or ".join(roles) or "labels")[past]
    if isinstance(key := schema.key(column), str):
        return repr(key)
    argument, name = schema.describe(column)
    return "y" if argument == "y" and schema.single_target else f"{argument} {name}"


def by_column(counts: RowCounts, schema: Schema) -> str:
    """A sentence with the largest counts first, or "" if there are none."""
    if (gaps := counts.gaps) is None:
        return ""
    schema = schema.columns
    order = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps)].tolist()
    shown = ", ".join(f"{gaps[j]:,} in {_name(schema, j)}" for j in order[:_MOST_NAMED])
    rest = f", and some in {len(order) - _MOST_NAMED:,} more" * (len(order) > _MOST_NAMED)
    return f"Rows were dropped for missing values: {shown}{rest}."


def check_target_gaps(block: Block, counts: Ints) -> None:
    """Targets share their rows, so a gap in only some would change the fits of the others.

    `counts` are those of `find_gaps`. A row that is lost for another reason costs nothing.
    """
    schema = block.schema.columns
    d, k = schema.n_features, schema.n_targets
    if k < 2 or not counts[d : d + k].any():
        return
    for part in spans(len(block), max(_NUMBERS_AT_ONCE // k, 1)):
        gaps = np.isnan(dense(block.y, part))
        if not (uneven := gaps.any(axis=1) & ~gaps.all(axis=1)).any():
            continue
        features = Rows(rows_of(block.x, part), np.empty((len(gaps), 0)), None)
        uneven &= ~current_backend().find_gaps(features)[0]
        uneven &= block.weights is None or block.weights[part] > 0
        for labels in block.labels:
            uneven &= ~labels[part].gaps()
        for row in np.flatnonzero(uneven)[:1].tolist():
            lacking, whole = d + int(gaps[row].argmax()), d + int(gaps[row].argmin())
            raise InputError(
                f"The target {_name(schema, lacking)} is missing at "
                f"{block.locate(part.start + row)}, and {_name(schema, whole)} is not. Targets "
                "share their rows, so ",
                Option("missing", "drop"),
                " would change the fit of one for the gaps of another. Fit each target by itself, "
                "or first remove the rows that any of them lacks.",
                row=block.first_row + part.start + row,
                column=schema.key(lacking),
            )


def warn_of_harm(counts: RowCounts, schema: Schema) -> None:
    """Dropping was asked for, so only a loss that is large and easy to overlook is pointed out."""
    if (gaps := counts.gaps) is None:
        return
    schema = schema.columns
    kept, total = counts.n_rows, counts.n_rows + counts.n_dropped
    if gaps[: schema.n_features + schema.n_targets].min() < _NEARLY_ALL * total <= gaps.max():
        warn(
            f"Only {kept:,} of {total:,} rows are left. Fill or leave out what is so often "
            f"missing. {by_column(counts, schema)}",
            UserWarning,
        )
